"""What a parity report holds, apart from how it is stored and shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surgery.parity.report.provenance import ModelInfo

if TYPE_CHECKING:  # an export without parity makes a report too, and must start fast
    from surgery.parity.differences.difference import Difference
    from surgery.parity.evidence import Finding, Verdict
    from surgery.parity.findings import Drift, StepResult
    from surgery.parity.outputs import Output
    from surgery.parity.type_audit import TypeNote


@dataclass(frozen=True)
class Section:
    """A further part of a report, such as a target's own run. All of it is plain text."""

    title: str
    text: str = ""
    verdict: Finding | None = None  # a "fail" or an "inconclusive" becomes the report's
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str | float | None]] = ()
    command: str = ""
    data: dict[str, Any] = field(default_factory=dict)  # for the JSON only


@dataclass(frozen=True, repr=False, eq=False)
class ReportContents:
    """The fields of a `Report`. docs/parity.md describes each."""

    verdict: Verdict
    reason: str
    before: ModelInfo
    after: ModelInfo
    basis: Sequence[str] = ()
    checked: bool = True
    exact: bool = True
    tolerance: float | None = None
    seed: int = 0
    interface: Sequence[str] = ()
    outputs: Sequence[Output] = ()
    steps: Sequence[StepResult] = ()
    drift: Drift = field(default_factory=list)
    types: Sequence[TypeNote] = ()
    inputs: Sequence[dict[str, Any]] = ()
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()
    command: str = ""
    files: Sequence[Path] = ()  # what an export wrote
    written: bool = False  # whether the model is among them
    differences: Sequence[Difference] = ()
    assumptions: Sequence[str] = ()

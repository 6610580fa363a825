"""The parity report."""

from __future__ import annotations

import dataclasses
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from surgery.errors import SurgeryError
from surgery.parity.report.provenance import ModelInfo
from surgery.run.measure import describe

if TYPE_CHECKING:  # an export without parity makes a Report too, and must start fast
    from surgery.parity.evidence import Case, Finding, Verdict
    from surgery.parity.findings import Drift, Findings, StepResult
    from surgery.parity.outputs import Output
    from surgery.parity.type_audit import TypeNote
    from surgery.run.settings import Settings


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
class Report:
    """`verdict` is "pass", "fail" or "inconclusive", and `reason` says why in one sentence."""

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
    _case: Case | None = None
    _versions: dict[str, str] | None = None  # those of a report that was read from its file

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Report:
        """Open a `*.parity.json` of this release or an earlier one."""
        from surgery.parity.report import stored

        return stored.read(path)

    @staticmethod
    def _of(found: Findings, before: ModelInfo, after: ModelInfo, settings: Settings, command: str) -> Report:
        verdict, reason, basis = found.verdict()
        if settings.tolerance is not None:
            reason = f"{reason[:-1]}, with the tolerance of {settings.tolerance:g} that you set."
        inputs = [
            {"source": trial.source, "tensors": {name: describe(value) for name, value in trial.feed.items()}}
            for trial in found.trials.runs
        ]
        return Report(
            verdict,
            reason,
            before,
            after,
            basis,
            exact=found.exact,
            tolerance=settings.tolerance,
            seed=settings.seed,
            interface=found.interface,
            outputs=found.ends.outputs,
            steps=found.steps,
            drift=found.drift,
            types=found.types,
            inputs=inputs,
            notes=[*found.notes, *found.ends.notes, *found.trials.notes],
            command=command,
            _case=found.case,
        )

    def _with_section(self, section: Section) -> Report:
        """A copy with one more section, and with its verdict if that is worse."""
        report, order = dataclasses.replace(self, sections=[*self.sections, section]), ["pass", "inconclusive", "fail"]
        if section.verdict in ("fail", "inconclusive") and order.index(section.verdict) > order.index(self.verdict):
            return dataclasses.replace(
                report, verdict=section.verdict, reason=f"{section.title}: {section.text}", basis=()
            )
        return report

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.reason}>"

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """The object in `*.parity.json`, as described in docs/parity.md."""
        from surgery.parity.report import stored

        return stored.to_dict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    def to_html(self) -> str:
        """One page that needs no network and runs no script."""
        from surgery.parity.report.page import render

        return render(self.to_dict(), whole=True)

    def _repr_html_(self) -> str:
        from surgery.parity.report.page import render

        return render(self.to_dict(), whole=False)

    def save_failure(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the smallest failing pair as `before.onnx` and `after.onnx`, each with an `.npz` of its inputs."""
        from surgery.run.emit import Mode, emit

        if self._case is None:
            raise SurgeryError(f"There is no failing pair of models to save ({self.verdict}: {self.reason})")
        target, written = Path(folder).expanduser(), []
        sides = zip(("before", "after"), (self._case.before, self._case.after), self._case.feeds, strict=True)
        try:
            target.mkdir(parents=True, exist_ok=True)
            for name, program, feed in sides:
                if program.weight_bytes > 2**31 - 2**26:
                    raise SurgeryError(
                        "The failure is the whole model's, which is too large to copy. Use stepwise=True."
                    )
                data = emit(program, Mode(emulate=False))
                assert isinstance(data, bytes)
                written += [target / f"{name}.onnx", target / f"{name}.npz"]
                onnx.save(_with_shapes(onnx.load_model_from_string(data), feed), written[-2])
                arrays = {key: feed[key] for key in program.inputs if isinstance(feed.get(key), np.ndarray)}
                np.savez(written[-1], **{k: v.astype(str) if v.dtype.kind == "O" else v for k, v in arrays.items()})
        except OSError as error:
            raise SurgeryError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from error
        return written


def _with_shapes(model: onnx.ModelProto, feed: dict[str, Any]) -> onnx.ModelProto:
    for value in model.graph.input:
        if isinstance(array := feed.get(value.name), np.ndarray) and value.type.HasField("tensor_type"):
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, array.shape))
    return onnx.shape_inference.infer_shapes(model, data_prop=True)

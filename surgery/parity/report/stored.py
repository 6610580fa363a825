"""The report as `*.parity.json`, written and read. docs/parity.md describes the format.

The TypedDicts declare the file's keys, in the order in which they are written. A field that is added to one of the
report's classes reaches the file only if it is added here.
"""

import math
import os
from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import numpy as np

from surgery.parity.differences.difference import Difference, Kind, State
from surgery.parity.evidence import Evidence, Finding, Verdict
from surgery.parity.findings import StepResult
from surgery.parity.outputs import Output
from surgery.parity.report.contents import ReportContents, Section
from surgery.parity.report.provenance import FileInfo, ModelInfo
from surgery.parity.type_audit import TypeNote
from surgery.stored import Format

FORMAT = Format("surgery-parity", 1, "is not a parity report", "Pass the .parity.json of an export.")
_LISTED = 64  # nodes and aims of one step
_LEFT_OUT_IF_EMPTY = ("assumptions", "reached", "missed")  # of a step
_Figure = int | float | None  # null where it was not measured, or has no bound


class _Output(TypedDict):
    name: str
    verdict: Finding
    reason: str
    type: str
    error: _Figure
    absolute_error: _Figure
    limit: _Figure
    noise: _Figure
    non_finite: list[int]
    histogram: list[int]
    top1: NotRequired[_Figure]
    top5: NotRequired[_Figure]


class _StepName(TypedDict):
    id: str
    rule: str
    title: str
    exact: bool


class _Evidence(TypedDict):
    verdict: Finding
    reason: str
    error: NotRequired[_Figure]
    limit: NotRequired[_Figure]
    tensor: NotRequired[str]
    regions: NotRequired[int]
    runs: NotRequired[int]
    nodes: NotRequired[list[str]]
    edited_nodes: NotRequired[list[str]]
    reached: NotRequired[list[str]]
    missed: NotRequired[list[str]]
    assumptions: NotRequired[list[str]]


class _Step(_StepName, _Evidence):
    pass


class _Difference(TypedDict):
    kind: Kind
    change: Literal["added", "removed", "changed"]
    state: State
    text: str
    subject: str
    place: str
    node: str
    edited_node: str
    rows: list[int]
    region: str


class _Drift(TypedDict):
    position: int
    tensor: str
    error: _Figure


class _TypeNote(TypedDict):
    kind: Literal["changed", "narrowed"]
    tensor: str
    node: str
    text: str
    new: NotRequired[bool]


class _Section(TypedDict):
    title: str
    text: NotRequired[str]
    verdict: NotRequired[Finding | None]
    columns: NotRequired[list[str]]
    rows: NotRequired[list[list[Any]]]
    command: NotRequired[str]
    data: NotRequired[dict[str, Any]]


class _File(TypedDict):
    name: str
    bytes: int
    sha256: str


class _Model(TypedDict):
    path: str | None
    files: list[_File]
    opset: int
    ops: int
    op_counts: dict[str, int]
    weight_bytes: int


class _Report(TypedDict):
    verdict: Verdict
    reason: str
    basis: NotRequired[list[str]]
    checked: NotRequired[bool]
    exact: NotRequired[bool]
    tolerance: NotRequired[_Figure]
    first_failure: NotRequired[Any]  # a copy of one of the steps
    interface: NotRequired[list[str]]
    outputs: list[_Output]
    steps: list[_Step]
    differences: NotRequired[list[_Difference]]
    assumptions: NotRequired[list[str]]
    drift: list[_Drift]
    types: list[_TypeNote]
    notes: NotRequired[list[str]]
    sections: list[_Section]
    before: _Model
    after: _Model
    inputs: NotRequired[list[dict[str, Any]]]
    seed: NotRequired[int]
    versions: dict[str, str]
    command: NotRequired[str]


class Made(NamedTuple):
    """What made a report."""

    versions: dict[str, str]
    lacks: frozenset[str] = frozenset()  # keys that its release did not write: an empty list there would be a claim


def to_dict(report: ReportContents, made: Made) -> dict[str, Any]:
    steps = [_step_to_dict(step) for step in report.steps]
    data = _fields(
        report,
        _Report,
        first_failure=next((step for step in steps if step["verdict"] == "fail"), None),
        outputs=[_fields(output, _Output) for output in report.outputs],
        steps=steps,
        differences=[_fields(difference, _Difference) for difference in report.differences],
        drift=[{"position": position, "tensor": name, "error": error} for position, name, error in report.drift],
        types=[_fields(note, _TypeNote) for note in report.types],
        sections=[_fields(section, _Section) for section in report.sections],
        before=_model_to_dict(report.before),
        after=_model_to_dict(report.after),
        versions=made.versions,
    )
    return FORMAT.header | {key: _plain(value) for key, value in data.items() if key not in made.lacks}


def _fields(source: object, keys: type, **given: Any) -> dict[str, Any]:
    """A value for each of the declared keys: the one given, or else the attribute of `source`."""
    return {key: given[key] if key in given else getattr(source, key) for key in keys.__annotations__}


def _step_to_dict(step: StepResult) -> dict[str, Any]:
    found = step.evidence
    listed = {key: getattr(found, key)[:_LISTED] for key in ("nodes", "edited_nodes", "reached", "missed")}
    fields = _fields(step, _StepName) | _fields(found, _Evidence, **listed)
    return {key: value for key, value in fields.items() if key not in _LEFT_OUT_IF_EMPTY or value}


def _model_to_dict(model: ModelInfo) -> dict[str, Any]:
    return _fields(model, _Model, files=[_fields(file, _File) for file in model.files])


def _plain(value: Any) -> Any:
    """The value in JSON's own types. JSON has no infinity, so an error without bound is null."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read(path: str | os.PathLike[str]) -> tuple[ReportContents, Made]:
    """The report in a file, and what made it. Keys that a later release has added are passed over."""
    found = FORMAT.read(path)
    with FORMAT.naming(path):
        data = FORMAT.convert(found, _Report)
    fields: dict[str, Any] = {key: value for key, value in data.items() if key not in ("first_failure", "versions")}
    fields.update(
        outputs=[_output(output) for output in data["outputs"]],
        steps=[_step(step) for step in data["steps"]],
        differences=[_difference(difference) for difference in data.get("differences", ())],
        drift=[(point["position"], point["tensor"], _unbounded(point["error"])) for point in data["drift"]],
        types=[TypeNote(**note) for note in data["types"]],
        sections=[Section(**section) for section in data["sections"]],
        before=_model(data["before"]),
        after=_model(data["after"]),
    )
    return ReportContents(**fields), Made(data["versions"], frozenset({"differences", "assumptions"} - data.keys()))


def _output(data: Mapping[str, Any]) -> Output:
    return Output(**{**data, "error": _unbounded(data["error"]), "absolute_error": _unbounded(data["absolute_error"])})


def _step(data: Mapping[str, Any]) -> StepResult:
    evidence = Evidence(**{key: value for key, value in data.items() if key in _Evidence.__annotations__})
    return StepResult(data["id"], data["rule"], data["title"], data["exact"], evidence)


def _difference(data: Mapping[str, Any]) -> Difference:
    return Difference(**{**data, "rows": tuple(data["rows"])})


def _model(data: Mapping[str, Any]) -> ModelInfo:
    return ModelInfo(**{**data, "files": tuple(FileInfo(**file) for file in data["files"])})


def _unbounded(error: float | None) -> float:
    return math.inf if error is None else error

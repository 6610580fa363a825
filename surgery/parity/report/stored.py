"""The report as `*.parity.json`, written and read. docs/parity.md describes the format."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from surgery.errors import SurgeryError
from surgery.parity.evidence import Evidence
from surgery.parity.findings import StepResult
from surgery.parity.outputs import Output
from surgery.parity.report.provenance import FileInfo, ModelInfo, versions
from surgery.parity.report.report import Report, Section
from surgery.parity.type_audit import TypeNote

FORMAT, VERSION = "surgery-parity", 1
_LISTED_NODES = 64
T = TypeVar("T")


def to_dict(report: Report) -> dict[str, Any]:
    steps = [_step(step) for step in report.steps]
    data = {
        "format": FORMAT,
        "version": VERSION,
        **{key: getattr(report, key) for key in ("verdict", "reason", "basis", "checked", "exact", "tolerance")},
        "first_failure": next((step for step in steps if step["verdict"] == "fail"), None),
        "interface": report.interface,
        "outputs": report.outputs,
        "steps": steps,
        "drift": [{"position": position, "tensor": name, "error": gap} for position, name, gap in report.drift],
        **{key: getattr(report, key) for key in ("types", "notes", "sections", "before", "after", "inputs", "seed")},
        "versions": report._versions or versions(),
        "command": report.command,
    }
    return {key: _plain(value) for key, value in data.items()}


def _step(step: StepResult) -> dict[str, Any]:
    found = step.evidence
    return {
        **{key: getattr(step, key) for key in ("id", "rule", "title", "exact")},
        **{key: getattr(found, key) for key in ("verdict", "reason", "error", "limit", "tensor", "regions", "runs")},
        "nodes": found.nodes[:_LISTED_NODES],
        "edited_nodes": found.edited_nodes[:_LISTED_NODES],
    }


def _plain(value: Any) -> Any:
    """As JSON has it. It has no infinity, so an error without bound is null."""
    if dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def read(path: str | os.PathLike[str]) -> Report:
    try:
        data = json.loads(Path(path).expanduser().read_bytes())
        if data["format"] != FORMAT or data["verdict"] not in ("pass", "fail", "inconclusive"):
            raise ValueError
        if data["version"] > VERSION:
            raise SurgeryError(
                f"{path} has version {data['version']}, and this surgery reads up to {VERSION}. Upgrade surgery."
            )
        return _report(data)
    except OSError as error:
        raise SurgeryError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, LookupError, TypeError, RuntimeError) as error:
        raise SurgeryError(f"{path} is not a whole parity report. Pass the .parity.json of an export.") from error


def _report(data: Mapping[str, Any]) -> Report:
    def model(side: Mapping[str, Any]) -> ModelInfo:
        return _record(ModelInfo, side, files=tuple(_record(FileInfo, file) for file in side["files"]))

    def output(each: Mapping[str, Any]) -> Output:
        return _record(Output, each, **{key: _unbounded(each[key]) for key in ("error", "absolute_error")})

    return _record(
        Report,
        data,
        before=model(data["before"]),
        after=model(data["after"]),
        outputs=list(map(output, data["outputs"])),
        steps=[_record(StepResult, step, evidence=_record(Evidence, step)) for step in data["steps"]],
        drift=[(point["position"], point["tensor"], _unbounded(point["error"])) for point in data["drift"]],
        types=[_record(TypeNote, note) for note in data["types"]],
        sections=[_record(Section, section) for section in data["sections"]],
        _versions=data["versions"],
    )


def _record(kind: type[T], data: Mapping[str, Any], **made: Any) -> T:
    """Keys that a later release has added within this version are passed over."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: data[name] for name in names if name in data} | made)


def _unbounded(error: float | None) -> float:
    return math.inf if error is None else error

"""The parity report."""

from __future__ import annotations

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from surgery.errors import SurgeryError
from surgery.parity.report.contents import ReportContents, Section
from surgery.parity.report.provenance import ModelInfo, versions
from surgery.run.measure import describe

if TYPE_CHECKING:  # an export without parity makes a Report too, and must start fast
    from surgery.parity.evidence import Case
    from surgery.parity.findings import Findings
    from surgery.parity.report.stored import Made
    from surgery.run.settings import Settings

_SEVERITY = {"pass": 0, "inconclusive": 1, "fail": 2}


@dataclass(frozen=True, repr=False, eq=False)
class Report(ReportContents):
    """`verdict` is "pass", "fail" or "inconclusive", and `reason` says why in one sentence."""

    _case: Case | None = None
    _made: Made | None = None  # of a report that was read from its file

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Report:
        """Open a `*.parity.json` of this release or an earlier one."""
        from surgery.parity.report import stored

        contents, made = stored.read(path)
        return Report(**vars(contents), _made=made)

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.reason}>"

    def __str__(self) -> str:
        return f"{self.verdict}: {self.reason}"

    def to_dict(self) -> dict[str, Any]:
        """The object in `*.parity.json`, as described in docs/parity.md."""
        from surgery.parity.report import stored

        return stored.to_dict(self, self._made or stored.Made(versions()))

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


def report_of(found: Findings, before: ModelInfo, after: ModelInfo, settings: Settings, command: str) -> Report:
    """The report of a finished check. `command` is the one that repeats it."""
    from surgery.parity.assumptions import assumption_notes, caveats, difference_notes
    from surgery.parity.differences.account import worst_first
    from surgery.parity.token_section import generation_section

    verdict, reason, basis = found.verdict()
    assumptions = found.all_assumptions
    noted = [*difference_notes(found.differences), *assumption_notes(assumptions)]
    if verdict == "pass" and (caveat := caveats(found.differences if found.unit == "region" else (), assumptions)):
        reason = f"{reason[:-1]}; {caveat}."
    if settings.tolerance is not None:
        reason = f"{reason[:-1]}, with the tolerance of {settings.tolerance:g} that you set."
    held = ((trial.source, trial.feed) for trial in found.trials.runs)
    inputs = [
        {"source": source, "tensors": {name: describe(value) for name, value in feed.items()}}
        for source, feed in (*held, *(("given", feed) for feed in found.trials.rest.outlines))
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
        notes=[*noted, *found.notes, *found.ends.notes, *found.trials.notes],
        sections=[generation_section(found.ends.tokens)] if found.ends.tokens else [],
        command=command,
        differences=[dataclasses.replace(each, ops=(None, None)) for each in worst_first(found.differences)],
        assumptions=assumptions,
        _case=found.case,
    )


def with_section(report: Report, section: Section) -> Report:
    """A copy with one more section, and with that section's verdict if it is worse."""
    report = dataclasses.replace(report, sections=[*report.sections, section])
    if section.verdict in ("fail", "inconclusive") and _SEVERITY[section.verdict] > _SEVERITY[report.verdict]:
        return dataclasses.replace(report, verdict=section.verdict, reason=f"{section.title}: {section.text}", basis=())
    if caveat := section.data.get("caveat"):  # what nobody who reads only the verdict may miss
        return dataclasses.replace(report, reason=f"{report.reason} {caveat}")
    return report


def _with_shapes(model: onnx.ModelProto, feed: dict[str, Any]) -> onnx.ModelProto:
    for value in model.graph.input:
        if isinstance(array := feed.get(value.name), np.ndarray) and value.type.HasField("tensor_type"):
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, array.shape))
    return onnx.shape_inference.infer_shapes(model, data_prop=True)

"""Run a model beside an outside reference, feed by feed. Only the outputs can be compared."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.parity.findings import Findings
from surgery.parity.outputs import EndToEnd, judge_outputs
from surgery.parity.outside.calling import Caller
from surgery.parity.outside.results import Stored, by_output, comparable
from surgery.parity.screening import Screen
from surgery.run.baseline import Baseline
from surgery.run.failure import Failure
from surgery.run.inputs.sources import is_path
from surgery.run.inputs.trial import Trial
from surgery.run.runner import Feed, Runner
from surgery.text import listing

_SCOPE = (
    "The reference has no graph, so only the outputs were compared, on these inputs alone. The limit is that of the "
    "narrower float type, or ten times the model's own rounding noise."
)


def is_outside(reference: Any) -> bool:
    """Whether it is a function or stored outputs, rather than a model."""
    if is_path(reference):
        path = Path(reference).expanduser()
        return path.suffix.lower() in (".npy", ".npz") or (path.is_dir() and any(path.glob("*.np[yz]")))
    if isinstance(reference, onnx.ModelProto | ir.Model | bytes | bytearray | memoryview) or hasattr(reference, "read"):
        return False
    return callable(reference) or hasattr(reference, "__iter__")


class _Outside:
    def __init__(self, reference: Any, baseline: Baseline) -> None:
        self.program, self.notes = baseline.program, dict[str, None]()
        self.caller = Caller(reference) if callable(reference) else None
        if self.caller is None and not baseline.given:
            raise SurgeryError("Stored outputs belong to the inputs that gave them. Pass those as inputs= (--inputs).")
        self.stored = None if self.caller else Stored(reference, len(baseline.given))
        self.name = f"the reference {self.caller.name}" if self.caller else "the stored outputs"

    def pairs(self, trial: Trial, got: Feed) -> dict[str, tuple[Any, Any]]:
        """The wanted and the model's value of each output that the reference gives."""
        names, number = list(dict.fromkeys(self.program.outputs)), trial.entry.number if trial.entry else 0
        if self.caller is not None:
            result = self.caller(self._passed(trial), trial.entry.origin if trial.entry else "a generated feed")
        else:
            assert self.stored is not None
            result = self.stored.result(number)
        wanted, note = by_output(result, names)
        self.notes[note] = None
        if self.stored is not None:
            wanted = {name: self.stored.share(name, want, got[name], number) for name, want in wanted.items()}
        return {name: comparable(want, got[name]) for name, want in wanted.items()}

    def _passed(self, trial: Trial) -> Feed:
        """The feed without the defaults that the user left alone."""
        supplied = {name for name, cell in trial.entry.cells.items() if cell.supplied} if trial.entry else set()
        return {n: trial.feed[n] for n in self.program.inputs if n in supplied or n not in self.program.weights}


def examine(runner: Runner, reference: Any, baseline: Baseline, tolerance: float | None) -> Findings:
    """`baseline` is the model to check, which gives the feeds and the rounding noise."""
    outside, trials = _Outside(reference, baseline), baseline.trials(runner)
    if baseline.given:  # a decoder's own further steps are not the user's feeds
        trials = replace(trials, runs=[trial for trial in trials.runs if trial.entry is not None])
    found = Findings(trials, ends := EndToEnd(), reference=outside.name)
    if trials.problem or len(trials.runs) + len(trials.rest) < len(baseline.given):
        ends.problem = f"the model was not run: {trials.problem or 'it did not finish on every input'}"
        return found
    runner.tell("Running the reference", 2)
    screen: Screen | None = None
    with outside.caller.evaluating() if outside.caller else contextlib.nullcontext(), baseline.further(runner) as rest:
        for count, trial in enumerate(itertools.chain(trials.runs, rest)):
            if isinstance(trial.outputs, Failure):
                ends.problem = f"the model did not finish on every input: {trial.outputs}"
                return found
            runner.check()
            pairs = outside.pairs(trial, trial.outputs)
            screen = screen or Screen(pairs)
            if pairs.keys() != screen.tallies.keys():
                raise SurgeryError("The reference gives other outputs for some feeds than for others. Make them alike.")
            wanted, got = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
            (screen.hold if count < len(trials.runs) else screen.add)(replace(trial, outputs=wanted), got)
    assert screen is not None
    ends.outputs = [output for output, _ in judge_outputs(runner, baseline, screen, tolerance)]
    ends.further, ends.notes = screen.streamed, [_SCOPE, *filter(None, outside.notes)]
    if lacking := [name for name in baseline.program.outputs if name not in screen.tallies]:
        ends.problem = f"the reference gives nothing for the output {listing(lacking)}; have it give that too"
    return found

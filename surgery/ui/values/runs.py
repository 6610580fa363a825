"""One feed's way through the edited model and through the original."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.history.baselines import current_baseline
from surgery.history.snapshot import Snapshot
from surgery.rewrite.profile import origins
from surgery.rewrite.stage import Stage
from surgery.run.baseline import memory_problem
from surgery.run.capture import Capture
from surgery.run.inputs.given import checked_feeds
from surgery.run.program import Program, pin_random
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner


@dataclass(frozen=True, eq=False)
class Dropped:
    """Feeds that the user gave to look at, for the inputs that the model had then."""

    labels: Sequence[str]
    feeds: Sequence[Feed]
    origins: Mapping[str, str]
    stages: Sequence[Stage]
    folder: str  # of the upload, if it was one


def leading_stages(snapshot: Snapshot) -> list[Stage]:
    """Those that change what an input means, such as preprocessing."""
    stages = (step.stage for step in snapshot.steps)
    return [stage for stage in stages if stage is not None and stage.leading and stage.former_names]


class Side(NamedTuple):
    """A tensor in one of the two models, or why it is not to be had."""

    value: Any = None
    missing: str = ""


class Run:
    """Tensors are computed when first asked for, and kept. Not thread-safe."""

    def __init__(
        self, snapshot: Snapshot, baseline: ir.Model | None, dropped: Dropped | None, number: int, runner: Runner
    ) -> None:
        """`baseline` is the model before the edits, or None if there is nothing to compare with."""
        program = snapshot.with_model(partial(read, inline=True))
        if problem := memory_problem(program):
            raise SurgeryError(f"The model cannot be run here: {problem.partition('. Free')[0]}.")
        self.origins = origins(snapshot.steps)
        self.label, self.number, self.count = "", 0, 1  # of the feed
        if dropped is None:
            feed = self._editors_feed(snapshot, program, number, runner)
        else:
            feed = self._dropped_feed(snapshot, program, dropped, number)
        original = program if baseline is None else read(baseline, inline=True)
        original, program = pin_random(original, program, 0)
        self.after = Capture(program, [feed])
        self.before: Capture | None = None
        self.no_before = ""
        if baseline is not None:
            try:
                self.before = Capture(original, [self._for_original(snapshot, original, feed)])
            except SurgeryError:
                self.no_before = "The original takes other inputs, so it was not run."

    def _dropped_feed(self, snapshot: Snapshot, program: Program, dropped: Dropped, number: int) -> Feed:
        self.count = len(dropped.feeds)
        self.number = number % self.count
        self.label = dropped.labels[self.number]
        now = {self.origins.get(name, name): name for name in program.inputs}
        feed = {dropped.origins.get(name, name): value for name, value in dropped.feeds[self.number].items()}
        if len(leading_stages(snapshot)) == len(dropped.stages):
            with contextlib.suppress(SurgeryError):
                return checked_feeds(program, {now[name]: value for name, value in feed.items() if name in now})[0]
        raise SurgeryError(f"The model's inputs have changed since {self.label} was read. Give it again.")

    def _editors_feed(self, snapshot: Snapshot, program: Program, number: int, runner: Runner) -> Feed:
        self.label = "your own inputs"
        with contextlib.suppress(SurgeryError):  # They may fit only the original, and the baseline carries them over.
            if feeds := checked_feeds(program, snapshot.inputs):
                feed = feeds[number % len(feeds)]
                self.count, self.number = len(feeds), number % len(feeds)
                return feed
        trials = current_baseline(snapshot, runner).trials(runner)
        if not trials.runs:
            raise SurgeryError(f"The model cannot be run, since {trials.problem}.")
        trial = next((trial for trial in trials.runs if trial.source == "opt-shape"), trials.runs[0])
        if trial.source != "given" or snapshot.inputs is None:
            self.label = "generated inputs"
        return trial.feed

    def _for_original(self, snapshot: Snapshot, original: Program, feed: Mapping[str, Any]) -> Feed:
        if leading_stages(snapshot):
            raise SurgeryError("An input now means something else.")
        renamed = {self.origins.get(name, name): value for name, value in feed.items()}
        return checked_feeds(original, {name: renamed[name] for name in original.inputs if name in renamed})[0]

    def edited(self, runner: Runner, name: str) -> Side:
        return _fetch(self.after, runner, name, "The edits have removed this tensor.")

    def original(self, runner: Runner, name: str) -> Side:
        if self.before is None:
            return Side(missing=self.no_before)
        return _fetch(self.before, runner, name, "The original has no tensor of this name.")


def _fetch(capture: Capture, runner: Runner, name: str, if_unknown: str) -> Side:
    capture.fetch(runner, [name])
    if 0 in (values := capture.get(name)):
        return Side(values[0])
    program = capture.program
    if not any(name in op.outputs or any(name in body.inputs for body in op.bodies.values()) for op in program.all_ops):
        return Side(missing=if_unknown)
    if capture.failures:
        op, failure = next(iter(capture.failures.items()))
        return Side(missing=f"The run stops at {op}: {failure}.")
    if any(name in op.outputs for op in program.ops):
        return Side(missing="ONNX Runtime cannot hand out a tensor of this type. Select one after its Cast.")
    return Side(missing="It lies in a branch or a loop that these inputs do not enter.")

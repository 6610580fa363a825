"""A snapshot's models with their feeds, for whatever runs them: checks, timings and edits that measure."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from surgery.history.session import Session
from surgery.history.snapshot import Snapshot
from surgery.parity.step_baselines import ModelHistory, StepBaselines, ends_stretch
from surgery.parity.steps import HistoryChecker
from surgery.run.baseline import Baseline
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Runner


class _ModelAfter:
    """The model after any number of steps, made by running their actions again."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.base, self.options, self.steps = snapshot.base, snapshot.options, snapshot.steps
        self.session: Session | None = None
        self.done = 0
        self.kept: dict[int, Program] = {}

    def __call__(self, count: int) -> Program:
        if count in self.kept:
            return self.kept[count]
        if self.session is None or count < self.done:
            self.session, self.done = Session(self.base, self.options), 0
        while self.done < count:
            done, self.done = self.done, len(self.steps) + 1  # if the action is interrupted, start again next time
            self.steps[done].action.run(self.session.scanner)
            self.done = done + 1
        program = read(self.session.workspace.model)
        if any(map(ends_stretch, self.steps[max(count - 1, 0) : count + 1])):
            self.kept[count] = program
        return program


def _current(snapshot: Snapshot, inline: bool) -> Program:
    return snapshot.with_model(partial(read, inline=inline))


@contextlib.contextmanager
def checking(
    snapshot: Snapshot, runner: Runner, seed: int | None = None
) -> Iterator[tuple[HistoryChecker, ModelHistory]]:
    """Wait for the Store's checker, which is renewed if its feeds no longer fit. Without a seed, any will do."""
    cache = snapshot.checks
    while not cache.lock.acquire(timeout=0.1):
        runner.check()
    try:
        checker, shapes = cache.checker, repr(snapshot.profile)
        if seed is None:
            seed = checker.baselines.seed if checker else 0
        if (
            checker is None
            or checker.baselines.lacked_resources
            or checker.baselines.inputs is not snapshot.inputs
            or (cache.shapes, checker.baselines.seed, checker.baselines.inputs_after)
            != (shapes, seed, snapshot.inputs_after)
        ):
            given = snapshot.profile, snapshot.inputs, snapshot.inputs_after
            checker = HistoryChecker(StepBaselines(snapshot.original, *given, seed))
        cache.checker, cache.shapes = checker, shapes
        yield checker, ModelHistory(snapshot.base, snapshot.steps, _ModelAfter(snapshot), partial(_current, snapshot))
    finally:
        cache.lock.release()


def current_baseline(snapshot: Snapshot, runner: Runner) -> Baseline:
    """The snapshot's model, on the user's inputs and shapes as far as they carry over renames and cuts."""
    program = snapshot.with_model(read)
    with checking(snapshot, runner, 0) as (checker, history):
        return checker.baselines.baseline(runner, history, program, len(history.steps))

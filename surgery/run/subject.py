"""A model that others are held against: its feeds, its outputs, its inner tensors and its rounding noise."""

from __future__ import annotations

import math
from collections.abc import Mapping

from surgery.run import measure, process
from surgery.run.capture import Capture
from surgery.run.emit import Mode
from surgery.run.inputs import synthetic
from surgery.run.inputs.feeds import Trial, Trials, find_trials
from surgery.run.inputs.given import Point
from surgery.run.program import Program, pin_random
from surgery.run.runner import Failure, Feed, Runner
from surgery.run.sketches import Sketches

_NOISE = (Mode(optimize=True), Mode(jitter=1), Mode(jitter=2))


def memory_problem(program: Program) -> str:
    """Why a whole program cannot be run here, or nothing. The runtime repacks weights, which takes as much again."""
    needed, free = 2 * program.weight_bytes + process.RESERVE, process.free_memory()
    if needed <= free:
        return ""
    return (
        f"running it takes about {needed / 2**30:.1f} GB of memory and {free / 2**30:.1f} GB are free. "
        "Free some, use a larger machine, or export with parity=False (--no-parity)"
    )


class Subject:
    """Everything is computed on first use and kept."""

    def __init__(self, program: Program, given: list[Feed], points: Mapping[str, Point], seed: int) -> None:
        self.program, self.seed = pin_random(program, program, seed)[0], seed
        self._given, self._points = given, points
        self._trials: Trials | None = None
        self._capture: Capture | None = None
        self._sketches: Sketches | None = None
        self._noise: list[dict[str, float]] = []

    @property
    def hampered(self) -> bool:
        runs = self._trials.runs if self._trials else ()
        return any(isinstance(run.outputs, Failure) and run.outputs.lost for run in runs)

    def counterpart(self, after: Program) -> Program:
        """`after`, drawing the same random numbers."""
        return pin_random(self.program, after, self.seed)[1]

    def beside(self, runner: Runner, program: Program) -> Subject:
        """Another program on the same feeds, for the sake of its inner tensors."""
        other = Subject(program, [], {}, self.seed)
        other._trials = Trials([Trial(t.source, t.feed, Failure("not run")) for t in self.trials(runner).runs])
        return other

    def trials(self, runner: Runner) -> Trials:
        if self._trials is None:
            problem = memory_problem(self.program)
            runner.tell(
                f"The whole model is not run: {problem}" if problem else "Finding inputs and running the original"
            )
            self._trials = find_trials(self.program, runner, self._given, self._points, self.seed, probe=not problem)
            self._trials.problem = self._trials.problem or problem
        return self._trials

    def capture(self, runner: Runner) -> Capture:
        self._capture = self._capture or Capture(self.program, self.trials(runner).feeds)
        return self._capture

    def sketches(self, runner: Runner) -> Sketches:
        self._sketches = self._sketches or Sketches(self.capture(runner), runner, keep=True)
        return self._sketches

    def freedom(self, name: str) -> synthetic.Range | None:
        bounds = synthetic.freedom(self.program, name)
        return (-math.inf, math.inf) if bounds and name in self.program.fed else bounds  # not ANY: never narrowed

    def noise(self, runner: Runner, name: str, enough: float) -> float:
        """How far an output moves with the runtime's optimisation on, or with last bits changed. Stops at `enough`."""
        while len(self._noise) < len(_NOISE) and max((n[name] for n in self._noise), default=-1) < enough:
            runner.tell("Measuring the model's own rounding noise")
            trials = self.trials(runner)
            results = runner.run(self.program, trials.feeds, _NOISE[len(self._noise)])
            pairs = [
                (trial.outputs, result)
                for trial, result in zip(trials.runs, results, strict=True)
                if not isinstance(result, Failure) and not isinstance(trial.outputs, Failure)
            ]
            self._noise.append({output: _largest_move(pairs, output) for output in self.program.outputs})
        return max(noise[name] for noise in self._noise)


def _largest_move(pairs: list[tuple[Feed, Feed]], name: str) -> float:
    moves = [measure.difference(want[name], got[name]) for want, got in pairs]
    return max((move.error for move in moves if "NaN" not in move.fault), default=0.0)

"""The model that an edited one is compared with: its feeds, outputs, inner tensors and rounding noise."""

from __future__ import annotations

import hashlib
import itertools
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from surgery.run import measure, process
from surgery.run.capture import Capture
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.inputs import synthetic
from surgery.run.inputs.feeds import Trial, Trials, find_trials, refuse_if_rejected
from surgery.run.inputs.given import Point
from surgery.run.inputs.prompts import Generation, left_padded
from surgery.run.inputs.stream import Entry
from surgery.run.program import Program, pin_random
from surgery.run.runner import Feed, Runner
from surgery.run.sketches import Sketches

_NOISE_MODES = (Mode(optimize=True), Mode(jitter=1), Mode(jitter=2))
_NEW_TOKENS = 8
_PROMPT_LENGTHS = ((9, 6, 2), (9,), (1, 1, 1), (1,))  # the first that the model takes


def memory_problem(program: Program) -> str:
    """A message if the program is too large to run, else "". The runtime copies weights, so they count twice."""
    needed, free = 2 * program.weight_bytes + process.RESERVE, process.free_memory()
    if needed <= free:
        return ""
    return (
        f"running it takes about {needed / 2**30:.1f} GB of memory and {free / 2**30:.1f} GB are free. "
        "Free some, use a larger machine, or export with parity=False (--no-parity)"
    )


class Baseline:
    """A program with the user's inputs and shapes. All that takes a run is computed on first use, and kept."""

    def __init__(self, program: Program, given: Sequence[Feed], points: Mapping[str, Point], seed: int) -> None:
        self.program, self.seed = pin_random(program, program, seed)[0], seed
        self.given, self.points = given, points
        self._trials: Trials | None = None
        self._capture: Capture | None = None
        self._sketches: Sketches | None = None
        self._generation: Generation | Failure | None = None
        self._refusals: dict[bytes, Failure | None] = {}
        self._noise: list[dict[str, float]] = []

    @property
    def lacked_resources(self) -> bool:
        """Whether a run was cut short by a crash, the time limit or a lack of memory."""
        runs = self._trials.runs if self._trials else ()
        return any(isinstance(run.outputs, Failure) and run.outputs.lost for run in runs)

    def counterpart(self, after: Program) -> Program:
        """`after`, seeded so that its random ops draw the same numbers as this program's."""
        return pin_random(self.program, after, self.seed)[1]

    def beside(self, runner: Runner, program: Program) -> Baseline:
        """A baseline for another program on the same feeds. It gives inner tensors, but no outputs."""
        other = Baseline(program, [], self.points, self.seed)
        other._trials = Trials([Trial(t.source, t.feed, Failure("not run"), t.draw) for t in self.trials(runner).runs])
        return other

    def trials(self, runner: Runner) -> Trials:
        """The feeds to compare on, each with this program's outputs."""
        if self._trials is None:
            problem = memory_problem(self.program)
            runner.tell(
                f"The whole model is not run: {problem}" if problem else "Finding inputs and running the original"
            )
            self._trials = find_trials(self.program, runner, self.given, self.points, self.seed, probe=not problem)
            self._trials.problem = self._trials.problem or problem
        return self._trials

    @contextmanager
    def further(self, runner: Runner, entries: Sequence[Entry] | None = None) -> Iterator[Iterator[Trial]]:
        """The feeds that `trials` does not hold, or these, each with this program's outputs as it is reached."""
        entries = self.trials(runner).rest.makers if entries is None else entries
        if not entries:
            yield iter(())
            return

        def attempt(number: int, entry: Entry) -> Trial:
            runner.tell(f"Running your further inputs: {number:,} of {len(entries):,}")
            refuse_if_rejected(trial := Trial("given", feed := entry(), run(feed), entry=entry))
            return trial

        with runner.session(self.program) as run:
            yield itertools.starmap(attempt, enumerate(entries, 1))

    def generation(self, runner: Runner) -> Generation | Failure | None:
        """A decoder's greedy continuation of the user's first prompt, or of made-up ones, padded on the left."""
        if (prompter := self.trials(runner).prompter) is None or prompter.decoder.logits is None:
            return None
        if self._generation is None or (isinstance(self._generation, Failure) and self._generation.lost):
            runner.tell("Generating with the original")
            given = list(itertools.islice(filter(prompter.is_prompt, self.given), 1))
            with runner.session(self.program) as run:
                for prompt in (*given, *(prompter.prefill(left_padded(each)) for each in _PROMPT_LENGTHS)):
                    self._generation = found = prompter.generate(run, prompt, _NEW_TOKENS)
                    if not isinstance(found, Failure) or found.lost:
                        break
        return self._generation

    def refusals(self, runner: Runner, feeds: Sequence[Feed]) -> list[Failure | None]:
        """Why the program stops on each feed, or None. Like regions of every layer ask about the same feeds."""
        keys = [hashlib.sha256(pickle.dumps(feed)).digest() for feed in feeds]
        new = {key: feed for key, feed in zip(keys, feeds, strict=True) if key not in self._refusals}
        results = runner.run(self.program, list(new.values())) if new else []
        found = {key: each if isinstance(each, Failure) else None for key, each in zip(new, results, strict=True)}
        self._refusals |= {key: each for key, each in found.items() if each is None or not each.lost}
        return [found[key] if key in found else self._refusals[key] for key in keys]

    def capture(self, runner: Runner) -> Capture:
        self._capture = self._capture or Capture(self.program, self.trials(runner).feeds)
        return self._capture

    def sketches(self, runner: Runner) -> Sketches:
        self._sketches = self._sketches or Sketches(self.capture(runner), runner, keep=True)
        return self._sketches

    def value_range(self, name: str) -> synthetic.Range | None:
        """The range from which to draw synthetic values for a tensor, or None if only captured ones will do."""
        bounds = synthetic.value_range(self.program, name)
        if bounds and name in self.program.fed:
            return -math.inf, math.inf  # not the object `ANY`, which may be narrowed: an input takes any value
        return bounds

    def noise(self, runner: Runner, name: str, enough: float) -> float:
        """How far an output moves with the runtime's optimisation on, or with last bits changed. Stops at `enough`."""
        while len(self._noise) < len(_NOISE_MODES) and max((n[name] for n in self._noise), default=-1) < enough:
            runner.tell("Measuring the model's own rounding noise")
            trials = self.trials(runner)
            results = runner.run(self.program, trials.feeds, _NOISE_MODES[len(self._noise)])
            pairs = [
                (trial.outputs, result)
                for trial, result in zip(trials.runs, results, strict=True)
                if not isinstance(result, Failure) and not isinstance(trial.outputs, Failure)
            ]
            self._noise.append({output: _largest_move(pairs, output) for output in self.program.outputs})
        return max(noise[name] for noise in self._noise)


def _largest_move(pairs: list[tuple[Feed, Feed]], name: str) -> float:
    moves = [measure.difference(want[name], got[name]) for want, got in pairs]
    non_finite = (measure.Fault.NEW_NON_FINITE, measure.Fault.LOST_NON_FINITE)
    return max((move.error for move in moves if move.fault not in non_finite), default=0.0)

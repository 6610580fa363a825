"""Run both sides of a region at the sizes aimed at, and confirm on the whole original where they differ."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np

from surgery.graph.sizes import Dims
from surgery.parity.regions.aiming.size_aims import REQUIRED_COST, Planner, SizeAim, Target
from surgery.parity.regions.aiming.size_confirming import captured, captured_in_iteration
from surgery.parity.regions.aiming.sized_region import SizedRegion
from surgery.parity.regions.region import Tensors
from surgery.run import measure
from surgery.run.adapt import typed_by
from surgery.run.failure import Failure
from surgery.run.inputs.resizing import feed_at
from surgery.run.inputs.size_conditions import distinct_shapes
from surgery.run.inputs.size_space import Point
from surgery.run.runner import Feed, Runner

_WHOLE_COST = 2**28  # elements in the largest tensor of a run of the whole original
_BATCH_COST = 2**23
_CLEAR = 1e-3  # an error that rounding does not explain, so that the search may stop
_GROSS = 0.5  # one on captured tensors that no tolerance excuses, so that no search is needed
_MOST_TRIALS = 3  # that differ, handed on to be judged
_SETTINGS = 8  # elements; a smaller input of fixed shape is a setting, such as a speed, and keeps its values
_FOUND_PER_FACTOR = 64  # a guess at a size that depends on data, on a usual feed, to bound the cost
_GAINS = (0.0, 1e-3, 30.0)  # of the inputs' values, to make a size that depends on them small or large


@dataclass
class SizeFindings:
    trials: dict[str, Tensors] = field(default_factory=dict)  # captured from the original at other sizes, by label
    reached: tuple[str, ...] = ()
    missed: tuple[str, ...] = ()


class Outcome(Enum):
    AGREES = auto()
    DIFFERS = auto()
    REFUSED = auto()  # by the original
    UNKNOWN = auto()  # it could not be run


class SizeSearch:
    """Trials on stand-ins only point to sizes. What is handed on was captured from the original, on a feed it took."""

    def __init__(self, runner: Runner, planner: Planner, aims: Sequence[SizeAim]) -> None:
        self.runner, self.planner, self.aims = runner, planner, aims
        self.sized: SizedRegion = planner.sized
        self.region, self.space = self.sized.region, self.sized.space
        self.outcomes: dict[Point, Outcome] = {}
        self.differing: dict[str, tuple[float, Tensors]] = {}
        self.branches: dict[str, Tensors] = {}
        self.usual_error = 0.0
        self.suspicious = False  # whether the original had to be asked, so that the findings are this region's alone

    def findings(self) -> SizeFindings:
        targets = {target.point: target for aim in self.aims for target in aim.targets}
        if not self._search(list(targets), first=True):
            self.suspicious = True
            return SizeFindings()
        required = {target.point for aim in self.aims if aim.required for target in aim.targets}
        switching = {target.point for aim in self.aims if aim.switches for target in aim.targets}
        settled = {p for p, outcome in self.outcomes.items() if outcome is Outcome.AGREES}
        doubtful = [p for p in targets if self.outcomes[p] is Outcome.DIFFERS or (p in required and p not in settled)]
        self._confirm([*doubtful, *switching.difference(doubtful)], switching)
        refused = [targets[point] for point in doubtful if self.outcomes[point] is Outcome.REFUSED]
        others = {point: target for target in refused for point in self._others(target) if point not in self.outcomes}
        if others and not self._decided:
            self._search(list(others))
            self._confirm([point for point in others if self.outcomes[point] is Outcome.DIFFERS], set())
        unknown = {point for point in doubtful if self.outcomes[point] is Outcome.UNKNOWN}
        unknown.update(target.point for point, target in others.items() if self.outcomes.get(point) is Outcome.UNKNOWN)
        return self._summary(unknown)

    def _summary(self, unknown: set[Point]) -> SizeFindings:
        reached, missed = [], []
        for aim in self.aims:
            points = [target.point for target in aim.targets]
            if aim.missed or unknown.intersection(points) or (aim.iteration and not self._try_iterations(aim)):
                missed.append(aim.goal)
            elif aim.iteration or any(self.outcomes[point] is not Outcome.REFUSED for point in points):
                reached.append(aim.goal)
        worst = sorted(self.differing, key=lambda label: -self.differing[label][0])[:_MOST_TRIALS]
        trials = self.branches | {label: self.differing[label][1] for label in worst}
        return SizeFindings(trials, tuple(dict.fromkeys(reached)), tuple(dict.fromkeys(missed)))

    @property
    def _decided(self) -> bool:
        return any(error > max(_CLEAR, self._quantised) for error, _ in self.differing.values())

    @property
    def _quantised(self) -> float:
        before = self.region.before
        return 5 * measure.QUANTISED_LIMIT if before.quantises or before.has_halves else 0.0

    def _batches(self, points: Iterable[Point], most: int) -> Iterator[list[Point]]:
        """The points from the cheapest on, in lists that fit in memory."""
        batch: list[Point] = []
        total = 0
        for cost, point in sorted((self.sized.cost(point), point) for point in points):
            if batch and (total + cost > _BATCH_COST or len(batch) >= most):
                yield batch
                batch, total = [], 0
            batch.append(point)
            total += cost
        yield from [batch] if batch else []

    def _search(self, points: list[Point], *, first: bool = False) -> bool:
        """Try the points on stand-ins. Returns False if the sides differ on captured tensors, and need no search."""
        for batch in self._batches(points, 64):
            trials = self.sized.tensors(self.runner, batch)
            if first and self.sized.reached:
                usual, *errors = self._errors([self.sized.captured, *trials], unfiltered=0)
                self.usual_error, first = usual if isinstance(usual, float) else 0.0, False
                if self.region.gated and self.usual_error > _GROSS:
                    return False
            else:
                errors = self._errors(trials)
            self.outcomes |= {point: self._outcome(error) for point, error in zip(batch, errors, strict=True)}
        return True

    def _outcome(self, error: float | Outcome) -> Outcome:
        if isinstance(error, Outcome):
            return error
        return Outcome.DIFFERS if error > measure.MARGIN * self.usual_error else Outcome.AGREES

    def _errors(self, trials: Sequence[Tensors | Failure], unfiltered: int | None = None) -> list[float | Outcome]:
        """How far the sides are apart on each trial. Except on trial `unfiltered`, rounding counts as 0."""
        found: list[float | Outcome] = [_refusal(t) if isinstance(t, Failure) else 0.0 for t in trials]
        tensors = {index: trial for index, trial in enumerate(trials) if not isinstance(trial, Failure)}
        before, after = self.region.before, self.region.after
        wanted = self._run(0, tensors)
        got = self._run(1, {index: tensors[index] for index in tensors if not isinstance(wanted[index], Failure)})
        for index, want in wanted.items():
            if isinstance(want, Failure):
                found[index] = _refusal(want)
            elif isinstance(have := got[index], Failure):
                found[index] = Outcome.UNKNOWN if have.lost else math.inf
            else:
                pairs = [(want[a], have[b]) for a, b in zip(before.outputs, after.outputs, strict=True)]
                errors = [(measure.difference(a, b).error, a) for a, b in pairs]
                counted = (e for e, a in errors if index == unfiltered or e > measure.precision(before, a).limit)
                found[index] = max(counted, default=0.0)
        return found

    def _run(self, side: int, trials: dict[int, Tensors]) -> dict[int, Feed | Failure]:
        program, feeds = self.region.job(side, trials.values())
        results = self.runner.run(typed_by(program, feeds[0]), feeds) if feeds else []
        return dict(zip(trials, results, strict=True))

    def _confirm(self, points: Sequence[Point], switching: set[Point]) -> None:
        """Replace the points' outcomes by those on the tensors that the original has there."""
        for batch in self._batches(points, 8):
            if self._decided:
                return
            self.suspicious = True
            self.outcomes |= {point: Outcome.UNKNOWN for point in batch if not self._affordable(point)}
            batch = list(filter(self._affordable, batch))
            feeds = [feed_at(self.space, point, self.sized.seed) for point in batch]
            real = self._captured(feeds)
            for point, feed, tensors, error in zip(batch, feeds, real, self._kept(feeds, real), strict=True):
                suspected, self.outcomes[point] = self.outcomes[point] is Outcome.DIFFERS, self._outcome(error)
                if isinstance(tensors, Failure):
                    continue
                if point in switching:
                    self.branches[self._label(feed)] = tensors
                if suspected and self.outcomes[point] is Outcome.AGREES and not self._decided:
                    self._confirm_with_other_values(point, feed, tensors)

    def _kept(
        self, feeds: Sequence[Feed], trials: Sequence[Tensors | Failure], when: str = ""
    ) -> list[float | Outcome]:
        """The errors on tensors that the original can have. Those that differ are kept."""
        errors = self._errors(trials)
        for feed, tensors, error in zip(feeds, trials, errors, strict=True):
            if (
                isinstance(error, float)
                and not isinstance(tensors, Failure)
                and self._outcome(error) is Outcome.DIFFERS
            ):
                self.differing.setdefault(self._label(feed) + when, (error, tensors))
        return errors

    def _label(self, feed: Feed) -> str:
        return f"inputs of shape {self.space.describe(feed)}"

    def _confirm_with_other_values(self, point: Point, feed: Feed, real: Tensors) -> None:
        """The stand-ins differed and the captured tensors do not: the values, or a size that they decide, matter."""
        region, (made,) = self.region, self.sized.tensors(self.runner, [point])
        if isinstance(made, Failure):
            return
        if all(np.shape(made[key]) == np.shape(real[key]) for key in real if isinstance(real[key], np.ndarray)):
            free = region.data_keys(0) if region.data_keys(0) == region.data_keys(1) else ()
            self._kept([feed], [real | {key: made[key] for key in free}])
            if self.differing or not self.planner.found_span:
                return
        if self.planner.found_span:
            for feeds in self._feeds_that_move_data(point):
                if not self._decided:
                    self._kept(feeds, self._captured(feeds))
            self.outcomes[point] = Outcome.DIFFERS if self.differing else Outcome.UNKNOWN

    def _feeds_that_move_data(self, point: Point) -> Iterator[list[Feed]]:
        """Feeds that may give a size which depends on data its value at this point: of other sizes, faint or loud."""
        space, planner = self.space, self.planner
        lengths = [axis for axis in planner.input_axes if not space.is_batch(axis)] or planner.input_axes
        for factor in (1, 4, 16, 64, 256) if point.found > planner.start.found else (1, 0.5, 0.25, 0):
            moved: Point | None = point
            for axis in lengths:
                size = round(point.sizes[axis[0]] * factor ** (1 / len(lengths)))
                moved = moved and space.nearest(
                    moved, axis, min(max(size, 1, space.span(axis)[0]), space.span(axis)[1])
                )
            expected = round(_FOUND_PER_FACTOR * max(factor, 1))
            if moved and self._affordable(space.moved(moved, space.found_axis, expected), REQUIRED_COST):
                feed = feed_at(space, moved, self.sized.seed)
                data = [n for n in space.input_dims if space.ports[n].role == "data" and measure.is_float(feed[n])]
                data = [n for n in data if feed[n].size > _SETTINGS or space.input_dims[n] != feed[n].shape]
                louder = [{name: (feed[name] * gain).astype(feed[name].dtype) for name in data} for gain in _GAINS]
                signed = [{name: np.asarray(sign * np.abs(feed[name])) for name in data} for sign in (-1, 1)]
                yield [feed, *(feed | changed for changed in (*louder, *signed) if changed)]

    def _try_iterations(self, aim: SizeAim) -> bool:
        """Run the region in a loop's iterations around the aim's. Returns False if the loop may get there unseen."""
        if (loop := self.sized.loop) is None:
            return False
        self.suspicious, passed = True, False
        for point in dict.fromkeys((self.sized.own, *(target.point for target in aim.targets))):
            feed = feed_at(self.space, point, self.sized.seed)
            if self._decided or not self._affordable(point) or isinstance(self._captured([feed])[0], Failure):
                continue
            for turn in (0, aim.iteration - 1, aim.iteration, aim.iteration + 1):
                tensors = captured_in_iteration(self.runner, self.sized, loop, feed, turn)
                (error,) = self._kept([feed], [tensors], f", in iteration {turn:,} of {loop},")
                passed |= turn > aim.iteration and isinstance(error, float)
        most = self.sized.origin.program.constant(loop.inputs[0], 1)
        return passed or (most is not None and most.item() <= aim.iteration + 1)

    def _captured(self, feeds: Sequence[Feed]) -> list[Tensors | Failure]:
        return captured(self.runner, self.sized, feeds)

    @cached_property
    def _all_shapes(self) -> list[Dims | None]:
        program = self.sized.origin.program
        return distinct_shapes(program, (*program.inputs, *program.producers))

    def _affordable(self, point: Point, budget: int = _WHOLE_COST) -> bool:
        """Whether the whole original may be run at a point."""
        return self.space.largest(self._all_shapes, point) <= budget

    def _others(self, target: Target) -> Iterator[Point]:
        """What the original may take in place of a point: rounder or smaller sizes, or the other axes as fed."""
        point, axis = target
        if not axis or not (size := point.sizes[axis[0]]):
            return
        own = self.sized.own
        units = (2, 4, 8, 16, 32, 64, max(own.sizes[axis[0]], 1))
        rounder = {unit * math.ceil(size / unit) for unit in units}
        smaller = {2**power for power in range(size.bit_length())[-3:]} | {size * 3 // 4}
        candidates = [self.space.moved(point, axis, n) for n in (*rounder, *smaller, size + 1, size + 2) if n > 0]
        for candidate in (self.space.moved(own, axis, size), *candidates):
            if self.space.takes(candidate) and self.sized.cost(candidate) <= REQUIRED_COST:
                yield candidate


def _refusal(failure: Failure) -> Outcome:
    return Outcome.UNKNOWN if failure.lost or not failure.loaded else Outcome.REFUSED

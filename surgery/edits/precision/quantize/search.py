"""Choose each layer's precision: the fastest and then the smallest mix that keeps the budget.

Each scheme is first tried on all layers. For those that could win, the layers are ranked by the harm that each does
alone, which orders the plans, and the plans around the budget are measured. Only the winner sees the held-out feeds.
"""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from surgery.edits.precision.harm import MOST_TRIALS, worst_first
from surgery.edits.precision.quantize.bench import Bench, Measured
from surgery.edits.precision.quantize.ladder import PACE, SIZE_WEIGHT, Option, Rung, rungs
from surgery.edits.precision.quantize.layers import Layer, Use
from surgery.edits.precision.quantize.precisions import BLOCK_BITS, WIDE, Precision
from surgery.edits.precision.quantize.probing import FlatModel
from surgery.edits.precision.quantize.record import Plan
from surgery.errors import SurgeryError
from surgery.graph import opset_of
from surgery.parity.loss import Parts
from surgery.run.failure import Failure
from surgery.targets.rig import NOT_RUN
from surgery.text import counted, sentences

ALIKE = 0.05  # times or sizes that differ by less count as equal
_WORTHWHILE = 0.1  # the share of the work that a scheme must reach for "auto" to try it
_RANKING_WORK, _RANKING_FEEDS, _LEAST_TRIALS = 6e11, 4, 24  # multiplications, feeds and runs to rank layers with
_MOST_RUNGS, _MOST_VETOES, _LEAST_POINTS = 7, 4, 4
_SIZE_IF_NAMED = 0.1  # who names a scheme wants it on as much of the work as can be, so bytes only break ties
_THIN_LAYERS = 0.85
_HALF_HARM = 1 / 256  # of float16 weights over int8 ones, for about four more bits
_RUINED = 1e6  # the harm of a layer that makes NaN or stops the model


class _OutOfTimeError(Exception):
    pass


class Search:
    """`wanted` is the user's scheme, or None for "auto". Layers whose numbers are in `fixed` stay in float32."""

    def __init__(
        self,
        bench: Bench,
        flat: FlatModel,
        parts: Parts,
        fixed: Mapping[int, str],
        wanted: Precision | None,
        budget: float | None,
        deadline: float,
    ) -> None:
        self.bench, self.flat, self.parts, self.fixed, self.wanted = bench, flat, parts, fixed, wanted
        self.layers, self.dialect, self.budget, self.deadline = bench.layers, bench.dialect, budget, deadline
        self.multiplications = sum(filter(None, flat.work)) or 1
        self.work = [(each or 0) / self.multiplications for each in flat.work]
        self.points: dict[Plan, Measured] = {}
        self.schemes: dict[Plan, Precision] = {}  # the scheme that led to each point
        self.harms: dict[Precision, list[float]] = {}
        self.notes: list[str] = []
        self._aim = math.inf if budget is None else budget  # lowered when the held-out feeds overrule a choice
        self._vetoed: dict[Plan, Measured] = {}
        self._out_of_time = False
        self._paces = dict(PACE)
        self._float_bytes = sum(layer.bytes_in(Precision.FLOAT, self.dialect) for layer in self.layers)

    def run(self) -> Measured:
        """The chosen plan, measured on the held-out feeds."""
        for turn in range(_MOST_VETOES + 1):
            try:
                self._explore()
            except _OutOfTimeError:
                self._out_of_time = True
            best = self._best() if turn < _MOST_VETOES else None
            if (point := best or self._safest()).plan in self._vetoed:
                break
            judged = self._judged(point)
            if max(judged.loss.mean, point.loss.mean) <= (self.budget or math.inf):
                with contextlib.suppress(_OutOfTimeError):
                    self._complete_curve(self.schemes[point.plan])
                self._note_detours()
                return judged
            self._vetoed[point.plan] = max(judged, point, key=lambda each: each.loss.mean)
            if best is None:
                break
            self._aim = min(self._aim, self._expected(best) or self._aim) * 0.7
        raise self._unmet()

    def _judged(self, point: Measured) -> Measured:
        if self.parts.judge is self.parts.search:
            return point
        self.bench.runner.tell("Judging the choice on the held-out feeds")
        return self.bench.measure(point.plan, self.parts.judge)

    def _explore(self) -> None:
        """Measure each scheme on all layers, and then search those that could still beat the best."""
        scouts = {scheme: self._scout(scheme) for scheme in self._schemes()}
        running = {scheme: scout for scheme, scout in scouts.items() if scout is not None}
        if self.wanted is None and (blocks := running.get(Precision.BLOCKS8)) is not None and blocks.time is not None:
            # They stand in for harmful layers of other schemes, and on some CPUs are slower than float.
            self._paces[Precision.BLOCKS8] = min(max(blocks.time, PACE[Precision.BLOCKS8]), 1)
        for scheme, scout in sorted(running.items(), key=lambda item: self._pace(item[1])):
            if self.budget is not None and self._could_win(scout):
                self._climb(scheme, scout)

    def _schemes(self) -> list[Precision]:
        if self.wanted is not None:
            return [self.wanted]

        def share(use: Use) -> float:
            return sum(
                w for layer, w in zip(self.layers, self.work, strict=True) if any(s.use is use for s in layer.sites)
            )

        dialect, products = self.dialect, share(Use.PRODUCT) >= _WORTHWHILE
        calibrated = bool(self.bench.ranges) and (share(Use.CONVOLUTION) >= _WORTHWHILE or not dialect.integer_products)
        blocks = products and dialect.first_opset(Precision.BLOCKS4) <= opset_of(self.bench.model)
        offered = {Precision.WEIGHTS: True, Precision.STATIC: calibrated, Precision.DYNAMIC: products}
        offered |= dict.fromkeys(BLOCK_BITS, blocks)
        return [scheme for scheme, worthwhile in offered.items() if worthwhile and dialect.has(scheme)]

    def _scout(self, scheme: Precision) -> Measured | None:
        plan = tuple(self._nearest(number, scheme) for number in range(len(self.layers)))
        try:
            return self._point(plan, scheme) if scheme in plan else None
        except NOT_RUN as error:
            if self.wanted is not None:
                raise SurgeryError(f"With {scheme} the model does not run in {self.bench.runtime}: {error}.") from None
            if (
                note := f"{scheme} was left out, since {self.bench.runtime} does not run it: {error}."
            ) not in self.notes:
                self.notes.append(note)
            return None

    def _nearest(self, number: int, precision: Precision) -> Precision:
        """What a layer gets when `precision` is asked of it."""
        able = (each for each in (precision, Precision.WEIGHTS) if self.layers[number].takes(each, self.dialect))
        return Precision.FLOAT if number in self.fixed else next(able, Precision.FLOAT)

    def _point(self, plan: Plan, scheme: Precision) -> Measured:
        if plan not in self.points:
            if self.points:
                self._check_time()
            count = f"{sum(each is scheme for each in plan)} of {counted(len(plan), 'layer')}"
            self._tell(f"Measuring {scheme} on {count}")
            self.points[plan] = self.bench.measure(plan, self.parts.search, self.budget and 3 * self.budget)
            self.schemes[plan] = scheme
        return self.points[plan]

    def _climb(self, scheme: Precision, scout: Measured) -> None:
        """Find the cheapest of a scheme's plans that keeps the budget."""
        ladder = self._ladder(scheme)
        if self._keeps_budget(scout):
            if self.wanted is None and len(ladder) > 1:  # the next rung costs next to nothing, and may err far less
                self._point(ladder[1].plan, scheme)
            return
        failing, passing, last, point = 0, len(ladder), 0, scout
        for _ in range(_MOST_RUNGS):
            if passing - failing <= 1:
                return
            margin = max(1, (passing - failing) // 8)
            last = min(max(self._guess(ladder, last, point), failing + margin), passing - margin)
            if self._keeps_budget(point := self._point(ladder[last].plan, scheme)):
                passing = last
            elif self._could_win(point):
                failing = last
            else:
                return
        if passing == len(ladder):
            self._point(ladder[-1].plan, scheme)

    def _guess(self, ladder: Sequence[Rung], known: int, point: Measured) -> int:
        """The first rung that should keep the budget, going by the loss at another."""
        if not 0 < (loss := self._expected(point)) < math.inf:
            return known
        allowed = ladder[known].harm * (self._aim / loss) ** (1 if self.bench.judge.quadratic else 2)
        return next((index for index, rung in enumerate(ladder) if rung.harm <= allowed), len(ladder))

    def _ladder(self, scheme: Precision) -> list[Rung]:
        in_blocks = scheme is Precision.BLOCKS4 or (scheme is Precision.DYNAMIC and self.wanted is None)
        blocks_gain = self.dialect.block_kernels and self._paces[Precision.BLOCKS8] < 1
        milder = Precision.BLOCKS8 if in_blocks and blocks_gain else Precision.WEIGHTS
        self.bench.hold_only(scheme, milder)
        options = [{Precision.FLOAT: 0.0} for _ in self.layers]
        for precision in [scheme] if scheme in (milder, Precision.BLOCKS8) else [scheme, milder]:
            for number, harm in enumerate(self._harms(precision, effort=1 if precision is scheme else 0.3)):
                options[number].setdefault(self._nearest(number, precision), harm)
        for number, harms in enumerate(options):
            if len(harms) > 1 and self.layers[number].takes(Precision.HALF, self.dialect):
                harms[Precision.HALF] = min(list(harms.values())[1:]) * _HALF_HARM
        priced = [[Option(p, self._cost(n, p), harm) for p, harm in each.items()] for n, each in enumerate(options)]
        return [rung for rung in rungs(priced) if self.wanted in (None, *rung.plan)]

    def _cost(self, number: int, precision: Precision) -> float:
        size = self.layers[number].bytes_in(precision, self.dialect) / self._float_bytes
        return self.work[number] * self._paces.get(precision, 1) + size * (
            SIZE_WEIGHT if self.wanted is None else _SIZE_IF_NAMED
        )

    def _harms(self, precision: Precision, effort: float) -> list[float]:
        """The harm that each layer does alone. A large model's are measured in groups of like layers."""
        if precision in self.harms:
            return self.harms[precision]
        self._check_time()
        self.bench.make_room()
        numbers = [n for n in range(len(self.layers)) if self._nearest(n, precision) is not Precision.FLOAT]
        runs = effort * min(max(_RANKING_WORK / self.multiplications, _LEAST_TRIALS), MOST_TRIALS)
        samples = list(self.parts.search[: min(max(1, int(runs / (len(numbers) or 1))), _RANKING_FEEDS)])
        groups = defaultdict(list)
        for number in numbers:
            groups[number if len(numbers) <= runs else _kind(self.layers[number])].append(number)
        program, switches = self.flat.switched(precision, self.dialect)
        program = self.bench.baseline.counterpart(program)
        harms, count = [0.0] * len(self.layers), 0
        with self.bench.runner.session(program, self.bench.mode) as run:

            def harm_of(group: Sequence[int]) -> float:
                nonlocal count
                self._check_time()
                self._tell(f"Ranking the layers in {precision}: trial {(count := count + 1)}")
                found = []
                for sample in samples:
                    got = run(switches.feed(sample.feed, group))
                    if isinstance(got, Failure) and (got.lost or not got.loaded):
                        raise SurgeryError(f"The layers could not be ranked in {precision}: {got}.")
                    found.append(_RUINED if isinstance(got, Failure) else self.bench.judge.harm(sample.outputs, got))
                return min(statistics.fmean(found), _RUINED)

            for group, harm in worst_first(groups.values(), harm_of, lambda: count < runs):
                for number in group:
                    harms[number] = harm / len(group)
        self.harms[precision] = harms
        return harms

    def _complete_curve(self, scheme: Precision) -> None:
        """Where the search took few steps, add safer points for the user to pick."""
        if self.budget is not None:
            ladder = self._ladder(scheme)
            for share in (0.125, 0.5, 0.25) if ladder else ():
                if sum(map(self._keeps_budget, self.points.values())) < _LEAST_POINTS:
                    self._point(ladder[int(share * len(ladder))].plan, scheme)

    def _expected(self, point: Measured) -> float:
        """A cautious estimate of the loss on other feeds.

        Where each feed is right or wrong, a few feeds say little. All points then share what they show about how
        the loss follows the noise in the outputs.
        """
        loss = point.loss
        if not all(set(each.losses) <= {0, 1} for each in self.points.values()):
            return loss.mean + 2 * loss.standard_error
        near = [each for each in self.points.values() if each.loss.mean < 0.5 and 0 < each.noise < math.inf]
        amplitude = sum(math.sqrt(each.noise) for each in near) or math.inf
        return max(loss.mean, 1.25 * math.sqrt(point.noise) * sum(each.loss.mean for each in near) / amplitude)

    def _keeps_budget(self, point: Measured) -> bool:
        return point.plan not in self._vetoed and self._expected(point) <= self._aim

    def _pace(self, point: Measured) -> float:
        """The measured time, or for a target that cannot run here, an estimate from the multiplications."""
        if point.time is not None:
            return point.time
        return sum(work * PACE.get(each, 1) for work, each in zip(self.work, point.plan, strict=True)) or 1

    def _least_pace(self, point: Measured) -> float:
        """The low end of its time's interval, so that a noisy clock does not decide between two points."""
        return self._pace(point) if point.ratio is None else point.ratio.low

    def _could_win(self, point: Measured) -> bool:
        """Whether this point, or a wider and so slower one, could be chosen."""
        if self.wanted is not None:
            return self.wanted in point.plan
        # Thin convolutions are slower in static int8, so a mix without them may be faster than this point.
        pace = self._least_pace(point) * (_THIN_LAYERS if self.schemes[point.plan] is Precision.STATIC else 1)
        if (best := self._best()) is None:
            return pace <= 1 or self.schemes[point.plan] is Precision.WEIGHTS
        ratio = pace / self._pace(best)
        same_scheme = self.schemes[point.plan] is self.schemes[best.plan]
        return same_scheme or ratio < 1 - ALIKE or (ratio <= 1 + ALIKE and point.size < best.size * (1 - ALIKE))

    def _best(self) -> Measured | None:
        passing = [point for point in self.points.values() if self._keeps_budget(point)]
        if self.wanted is not None:
            narrow = [point for point in passing if self.wanted in point.plan]
            return min(narrow, key=lambda point: sum(map(self._cost, range(len(point.plan)), point.plan)), default=None)
        if not (passing := [point for point in passing if not self._slower(point)]):
            return None
        fastest = min(map(self._pace, passing))
        passing = [point for point in passing if self._least_pace(point) <= fastest * (1 + ALIKE)]
        smallest = min(point.size for point in passing)
        return min((p for p in passing if p.size <= smallest * (1 + ALIKE)), key=lambda p: (self._expected(p), p.noise))

    def _slower(self, point: Measured) -> bool:
        """Whether it is slower than the float model. ONNX Runtime folds stored weights, and then runs that model."""
        folded = self.bench.portable and self.schemes[point.plan] is Precision.WEIGHTS
        return self._pace(point) > 1 + ALIKE * folded * 3

    def _note_detours(self) -> None:
        if self._vetoed:
            overruled = counted(len(self._vetoed), "earlier choice")
            self.notes.append(f"The held-out feeds overruled {overruled}, so their loss is a little optimistic.")
        if self._out_of_time:
            self.notes.append("The search stopped at its time limit, with the best that it had found.")

    def _safest(self) -> Measured:
        """The point with the least loss: the last resort, when none keeps the budget with a margin."""
        if not (found := [point for point in self.points.values() if self.wanted in (None, *point.plan)]):
            raise SurgeryError(sentences("No layer is left to quantise.", *self.notes))
        if not (found := [point for point in found if self.wanted is not None or not self._slower(point)]):
            raise SurgeryError("Every scheme makes this model slower here. Name a scheme to have it anyway.")
        return min(found, key=lambda point: (self._expected(point), point.noise))

    def _unmet(self) -> SurgeryError:
        best = min(self._vetoed.values(), key=lambda point: point.loss.mean)
        narrow = f"{sum(each not in WIDE for each in best.plan)} of {counted(len(best.plan), 'layer')}"
        way_out = "a longer time_limit or a larger budget" if self._out_of_time else "a larger budget or more inputs"
        return SurgeryError(
            f"No quantisation was found to keep the budget of {self.budget:g}"
            f"{' within the time limit' if self._out_of_time else ''}. The best has a loss of {best.loss}, with "
            f"{narrow} quantised and {best.size:.0%} of the size. Give {way_out}, or a metric that fits the task."
        )

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise _OutOfTimeError

    def _tell(self, text: str) -> None:
        steps = len(self.points) + 2 * len(self.harms)
        self.bench.runner.tell(text, int(100 * steps / (steps + 8)), 100)


def _kind(layer: Layer) -> object:
    """What layers in the same place of a repeated block have in common."""
    node = layer.nodes[0]
    makers = [maker.op_type for value in node.inputs[:1] if value is not None and (maker := value.producer())]
    readers = [(reader.op_type, slot) for value in node.outputs for reader, slot in value.uses()]
    return node.op_type, tuple(site.weight.shape for site in layer.sites), tuple(makers), tuple(sorted(readers))

"""Find the input sizes at which a region meets each of its limits."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from surgery.parity.regions.aiming.size_gauge import End, Gauge, crossing
from surgery.parity.regions.aiming.size_limits import Kind, Limit, Quantity
from surgery.parity.regions.aiming.sized_region import SizedRegion
from surgery.run.inputs.size_space import Axis, Point
from surgery.run.runner import Runner

# Elements in the largest tensor of a trial.
REQUIRED_COST, OPTIONAL_COST = 2**26, 2**21
_IDLE_COST = 2**18  # spent on an axis that has not moved the quantity so far
_MOST_REMAINDERS, _SOME_REMAINDERS = 64, 3


class Target(NamedTuple):
    point: Point
    axis: Axis  # along which it was found


@dataclass
class SizeAim:
    goal: str  # completes "No input reached ..."
    targets: list[Target] = field(default_factory=list)
    required: bool = True  # False if a size that the original's region refuses needs no second look
    switches: bool = False  # the sizes decide which branch runs
    iteration: int = 0  # of a loop around the region, at which the limit may be met
    missed: bool = False  # some are out of reach, though the model may take them


class Planner:
    """Turns a region's limits into aims. Each search moves one axis, from the smallest feed with a batch of 1."""

    def __init__(self, runner: Runner, sized: SizedRegion, fixed: set[int]) -> None:
        """`fixed` holds the places in a point that the edited model no longer lets vary."""
        self.runner, self.sized, self.space = runner, sized, sized.space
        self.seen: dict[str, dict[Point, Any]] = {}
        space = self.space
        self.input_axes = [axis for axis in space.axes if fixed.isdisjoint(axis)]
        self.start = space.shrunk(sized.own, filter(space.is_batch, self.input_axes))
        dims = [dim for shape in sized.shapes for dim in shape or ()]
        readers = filter(None, map(sized.shape_reader, sized.whole.inputs))
        dims += [dim for op in readers for dim in sized.dims(op.inputs[0]) or ()]
        bounds = space.found_bounds_of(dims)
        self.found_span = (min(low for low, _ in bounds), max(high for _, high in bounds)) if bounds else None
        self.axes = [*self.input_axes, *([space.found_axis] if bounds else [])]
        lengths = [axis for axis in self.input_axes if not space.is_batch(axis) or space.is_bounded(axis)]
        self.diagonal: Axis = tuple(index for axis in lengths for index in axis) if len(lengths) > 1 else ()
        self.least = space.shrunk(self.start, self.input_axes)
        self.usual_cost = 2 * sized.cost(sized.own)

    def aims(self, limits: Iterable[Limit]) -> list[SizeAim]:
        found = list(self._ordinary())
        for limit in limits:
            found.append(self._remainders(limit) if limit.kind is Kind.PERIOD else self._around(limit))
        return [aim for aim in found if aim.targets or aim.missed or aim.iteration]

    def _gauge(self, quantity: Quantity) -> contextlib.closing[Gauge]:
        return contextlib.closing(Gauge(self.runner, self.sized, quantity, self.seen.setdefault(quantity.tensor, {})))

    def _span(self, axis: Axis) -> tuple[int, int]:
        low, high = self.space.span(axis)
        if axis == self.space.found_axis and self.found_span:
            return self.found_span[0], int(min(self.found_span[1], high))
        return low, high

    def _budget(self, required: bool) -> int:
        return max(REQUIRED_COST if required else OPTIONAL_COST, self.usual_cost)

    def _near(self, start: Point, axis: Axis, size: int, step: int = 1) -> list[Target]:
        """The nearest point that the model may take, if there is one. Only the aim for it makes an axis empty."""
        low, high = self._span(axis)
        point = self.space.nearest(start, axis, size, step) if max(low, 1) <= size <= high else None
        return [Target(point, axis)] if point and all(point.sizes[index] for index in axis) else []

    def _ordinary(self) -> Iterator[SizeAim]:
        """The sizes that no number in the region points to: 0, 1, odd ones, and unequal ones that were equal."""
        space, start = self.space, self.start
        ones, odd = SizeAim("sizes of 1", [Target(self.least, self.diagonal)]), SizeAim("odd and even sizes")
        for quantity in self._input_sizes():
            with self._gauge(quantity) as gauge:
                for axis in filter(gauge.may_follow, self.axes):
                    end, size = self._crossing(gauge, start, axis, 1, required=False)
                    ones.targets += self._near(start, axis, max(size, 1)) if end is End.CROSSED else []
                    odd.targets += self._steps(gauge, axis, 2, 1, required=False)
        for axis in self.input_axes:  # also those that reach the region as a number, and not as a shape
            if any(map(self.sized.shape_reader, self.sized.whole.inputs)):
                ones.targets += self._near(start, axis, 1)
                odd.targets += [] if space.is_batch(axis) else self._near(start, axis, start.sizes[axis[0]] + 1)
        empty = [Target(space.moved(start, axis, 0), axis) for axis in self.axes if self._span(axis)[0] == 0]
        tied = [(index,) for axis in self.input_axes if len(axis) > 1 for index in axis]
        unequal = [Target(space.moved(self.sized.own, one, self.sized.own.sizes[one[0]] + 1), one) for one in tied]
        yield from (ones, odd)
        yield SizeAim("an empty axis", empty)
        yield SizeAim("unequal sizes", [target for target in unequal if space.takes(target.point)], required=False)

    def _input_sizes(self) -> Iterable[Quantity]:
        """One quantity for each distinct dynamic size of the region's inputs."""
        found: dict[Any, Quantity] = {}
        for key, name in self.sized.names.items():
            dims = self.sized.dims(name)
            rank = len(dims) if dims is not None else getattr(self.sized.captured.get(key), "ndim", 0)
            for axis in range(rank):
                if dims is None or not isinstance(dims[axis], int):
                    found.setdefault(dims[axis] if dims else (name, axis), Quantity(name, axis))
        return found.values()

    def _crossing(self, gauge: Gauge, start: Point, axis: Axis, target: float, *, required: bool) -> tuple[End, int]:
        def measure(size: int, growing: bool) -> float | None:
            budget = self._budget(required) if growing else max(_IDLE_COST, self.usual_cost)
            return gauge.at(self.space.moved(start, axis, size), budget)

        low, high = self._span(axis)
        first = min(max(start.sizes[index] for index in axis), high)
        return crossing(measure, first, (max(low, 1), high), target, 3 if gauge.dim is None else 8)

    def _steps(self, gauge: Gauge, axis: Axis, count: int, stride: int, *, required: bool) -> list[Target]:
        """Points at which a quantity takes its next `count` values, `stride` apart. At a range's end, the last ones."""
        targets: list[Target] = []
        point, budget = self.start, self._budget(required)
        while len(targets) < count and (value := gauge.at(point, budget)) is not None:
            end, size = self._crossing(gauge, self.start, axis, value + stride, required=required)
            if end is not End.CROSSED or not (found := self._near(self.start, axis, size)) or found[0].point == point:
                break
            targets += found
            point = found[0].point
        return targets

    def _remainders(self, limit: Limit) -> SizeAim:
        assert limit.quantity
        period = int(limit.number)
        aim = SizeAim(
            f"each remainder by {period} at {limit.op.kind}", required=limit.required, switches=limit.switches
        )
        count = min(period, _MOST_REMAINDERS if limit.required else _SOME_REMAINDERS)
        with self._gauge(limit.quantity) as gauge:
            for axis in filter(gauge.may_follow, self.axes):
                stride = math.ceil(period / _MOST_REMAINDERS) if limit.required else 1
                self._add(aim, self._steps(gauge, axis, count, stride, required=limit.required), required=False)
        return aim

    def _add(self, aim: SizeAim, targets: list[Target], *, required: bool) -> bool:
        """Add the targets that are cheap enough, and return whether all were."""
        cheap = [target for target in targets if self.sized.cost(target.point) <= self._budget(required)]
        aim.targets += cheap
        return len(cheap) == len(targets)

    def _around(self, limit: Limit) -> SizeAim:
        aim = SizeAim(_goal(limit), required=limit.required, switches=limit.switches)
        ends: set[End] = {End.UNKNOWN}
        if limit.ceiling and not self._may_exceed(limit.ceiling, limit.number):
            return aim
        if limit.quantity:
            with self._gauge(limit.quantity) as gauge:
                if gauge.reads_loop_state and limit.required and limit.number > 1:
                    aim.iteration = math.floor(limit.number)
                    aim.missed = not self._plainly(aim, limit, required=True)
                    return aim
                ends = {self._along(aim, limit, gauge, axis) for axis in self.axes if gauge.may_follow(axis)}
                if End.CROSSED not in ends and self.diagonal and gauge.may_follow(self.diagonal):
                    ends.add(self._along(aim, limit, gauge, self.diagonal))
                if limit.kind is Kind.CAP and (gauge.at(self.sized.own, REQUIRED_COST) or 0) >= limit.number:
                    ends.add(End.CROSSED)
        aim.missed = End.COSTLY in ends and (End.CROSSED not in ends or limit.kind is Kind.ROWS)
        if limit.kind is Kind.CAP:
            aim.missed = End.CROSSED not in ends
        elif ends == {End.UNKNOWN}:
            aim.missed = not self._plainly(aim, limit, required=limit.required)
        elif End.CROSSED not in ends and limit.required and limit.quantity and limit.quantity.axis is None:
            self._plainly(aim, limit, required=False)  # a number that no size reaches may still become an offset
        aim.missed &= limit.required
        return aim

    def _may_exceed(self, quantity: Quantity, number: float) -> bool:
        with self._gauge(quantity) as gauge:
            axes = [axis for axis in (*self.axes, self.diagonal) if axis and gauge.may_follow(axis)]
            ends = (self._crossing(gauge, self.start, axis, number + 1, required=True)[0] for axis in axes)
            now = gauge.at(self.sized.own, REQUIRED_COST)
            return now is None or now > number or any(end is not End.NEVER for end in ends)

    def _along(self, aim: SizeAim, limit: Limit, gauge: Gauge, axis: Axis) -> End:
        """Add the sizes just below, at and past a limit on one axis. If they cost too much, shrink the other axes."""
        end, number = End.NEVER, math.floor(limit.number)
        for start in dict.fromkeys((self.start, self.least)):
            end, at = self._crossing(gauge, start, axis, number, required=limit.required)
            if end is End.NEVER and limit.kind in (Kind.ROWS, Kind.CAP) and at > start.sizes[axis[0]]:
                self._add(aim, self._near(start, axis, at, -1), required=limit.required)
            if end is not End.CROSSED:
                if end is End.COSTLY:
                    continue
                return end
            targets = self._near(start, axis, at) or self._last_taken(start, axis, at)
            targets += self._near(start, axis, at - 1, -1) if limit.kind is Kind.THRESHOLD else []
            beyond, past = self._crossing(gauge, start, axis, number + 1, required=limit.required)
            targets += self._near(start, axis, past) if beyond is End.CROSSED else []
            if not self._add(aim, targets, required=limit.required) or beyond is End.COSTLY:
                end = End.COSTLY
                continue
            if limit.required and at > 2:  # a window may count from another place, and an effect may start small
                self._add(aim, self._near(start, axis, at + 2) + self._near(start, axis, 2 * at + 3), required=False)
            if limit.op.kind != "Equal" or gauge.at(self.space.moved(start, axis, at), REQUIRED_COST) == number:
                break
        return end

    def _last_taken(self, start: Point, axis: Axis, refused: int) -> list[Target]:
        """The largest size that the model may take, where it takes none from `refused` on."""
        taken = start.sizes[axis[0]]
        while refused - taken > 1:
            size = (taken + refused) // 2
            taken, refused = (size, refused) if self.space.nearest(start, axis, size) else (taken, size)
        return self._near(start, axis, taken, -1)

    def _plainly(self, aim: SizeAim, limit: Limit, *, required: bool) -> bool:
        """Set each axis itself around a number whose quantity is not known. Returns False if none was cheap enough."""
        number, cheap = abs(math.floor(limit.number)), []
        lengths = [axis for axis in self.axes if not self.space.is_batch(axis)] or self.axes
        for axis in lengths if number > 1 else ():
            for start in dict.fromkeys((self.start, self.least)):
                near = [target for size in range(number, number + 3) for target in self._near(start, axis, size)]
                near = near or (self._last_taken(start, axis, number) if limit.kind is Kind.ROWS else [])
                if enough := self._add(aim, near, required=required):
                    self._add(aim, self._near(start, axis, 2 * number + 3), required=False)
                    break
            cheap.append(enough)
        return not required or not cheap or (all(cheap) if limit.kind is Kind.ROWS else any(cheap))


def _goal(limit: Limit) -> str:
    op = limit.op
    number = f"{abs(limit.number):.10g}"
    if limit.kind is Kind.ROWS:
        return f"the last row of the table at {op.kind}"
    if limit.kind is Kind.CAP:
        return f"the cap of {number} at {op.kind}"
    return f"sizes around {number} at {op.kind}"

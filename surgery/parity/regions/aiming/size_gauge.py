"""Measure a quantity that follows the input sizes, and find the size at which it reaches a number."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import numpy as np

from surgery.graph.sizes import Dim
from surgery.parity.regions.aiming.size_limits import Quantity
from surgery.parity.regions.aiming.sized_region import SizedRegion, with_distinct_names
from surgery.run.adapt import typed_by
from surgery.run.failure import Failure
from surgery.run.inputs.size_space import Axis, Point
from surgery.run.program import upstream
from surgery.run.runner import Run, Runner


class End(Enum):
    """Why a search along an axis stopped."""

    CROSSED = auto()
    NEVER = auto()  # the quantity stops growing, or the model or the user's range ends, before the target
    COSTLY = auto()
    UNKNOWN = auto()  # the quantity cannot be measured


Measure = Callable[[int, bool], float | None]


def crossing(measure: Measure, start: int, span: tuple[int, int], target: float, patience: int) -> tuple[End, int]:
    """The least size at which a quantity that grows with it is at least `target`, or else the last size worth a try.

    `measure(size, growing)` gives None for a size that is refused, and infinity for one that costs too much.
    The quantity is taken to have stopped when it stays the same through `patience` steps of eight times the size.
    """
    if (value := measure(start, True)) is None or value == math.inf:
        return End.UNKNOWN, start
    if value >= target:
        return _narrowed(measure, (span[0] - 1, -math.inf), (start, value), target, 0.0)
    size, slope, idle, last_rise = start, 0.0, 0, start
    unit = max(start, 1)  # a multiple of a size that the model takes is the likeliest to be taken too
    while size < span[1] and idle < patience:
        expected = size + (target - value) / slope if slope else math.inf
        further = min(unit * math.ceil(min(max(expected, 1.2 * size, size + 1), 8 * size + 64) / unit), span[1])
        found = measure(further, bool(slope))
        while found == math.inf and not slope and further > size + unit:  # a shorter step may show that it grows
            further = size + unit * math.ceil((further - size) / unit / 2)
            found = measure(further, False)
        if found == math.inf and not slope:
            break
        if found is None or found >= target:
            return _narrowed(measure, (size, value), (further, found), target, slope)
        slope = max(found - value, 0) / (further - size)
        idle, last_rise = (0, further) if slope else (idle + 1, last_rise)
        size, value = further, found
    return End.NEVER, last_rise


def _narrowed(
    measure: Measure, low: tuple[int, float], high: tuple[int, float | None], target: float, slope: float
) -> tuple[End, int]:
    """Close in on the crossing between two sizes, each given with its measure: by a straight line, or by halving."""
    (below, least), (above, most), turn = low, high, 0
    while above - below > 1:
        size, turn = (below + above) // 2, turn + 1
        if most is not None and math.isfinite(most - least):
            slope = (most - least) / (above - below)
        if slope and turn % 3:
            size = min(max(below + math.ceil((target - least) / slope), below + 1), above - 1)
        value = measure(size, True)
        if value is None and most is not None:
            below = size  # one that is refused between two that are taken
        elif value is None or value >= target:
            above, most = size, value
        else:
            below, least = size, value
    if most is None:
        return End.NEVER, below
    return (End.COSTLY, below) if most == math.inf else (End.CROSSED, above)


class Gauge:
    """Measures one quantity: from its proven size if it has one, and else by running what computes it."""

    def __init__(self, runner: Runner, sized: SizedRegion, quantity: Quantity, seen: dict[Point, Any]) -> None:
        """`seen` keeps what is measured of the quantity's tensor, for other gauges of it."""
        self.runner, self.sized, self.space, self.quantity, self.seen = runner, sized, sized.space, quantity, seen
        self.stack = contextlib.ExitStack()
        dims = self.sized.dims(quantity.tensor) if quantity.axis is not None else None
        dim = dims[quantity.axis or 0] if dims and -len(dims) <= (quantity.axis or 0) < len(dims) else None
        self.dim: Dim | None = dim if dim is not None and self.space.indices(dim) is not None else None
        self.run: Run | None = None
        if self.dim is None:
            whole, maker = self.sized.whole, quantity.maker
            if maker:
                whole = whole.replace(ops=(*whole.ops, maker))
            self.program = with_distinct_names(upstream(whole, [quantity.tensor]))
            self.shapes = self.sized.shapes_in(self.program)

    def close(self) -> None:
        """End the session, if a measurement needed one."""
        self.stack.close()

    @property
    def reads_loop_state(self) -> bool:
        """Whether the quantity may change from one iteration to the next of a loop around the region."""
        origin = self.sized.origin.program
        leaves = self.program.inputs if self.dim is None else ()
        return any(name not in origin.fed and name not in origin.producers for name in leaves)

    def may_follow(self, axis: Axis) -> bool:
        if self.dim is not None:
            return self.space.follows(self.dim, axis)
        readers = [self.sized.shape_reader(name) for name in self.program.inputs]
        shapes = [*self.shapes, *(self.sized.dims(op.inputs[0]) for op in readers if op)]
        return any(self.space.follows(dim, axis) for dims in shapes for dim in dims or ()) or (
            axis != self.space.found_axis and not self.space.input_dims.keys().isdisjoint(self.program.inputs)
        )

    def at(self, point: Point, budget: int) -> float | None:
        if self.dim is not None:
            return self.space.size(self.dim, point)
        if point not in self.seen:
            if self.space.largest(self.shapes, point) > budget:
                return math.inf
            self.seen[point] = self._summary(self._tensor(point))
        return None if self.seen[point] is None else self._read(*self.seen[point])

    def _tensor(self, point: Point) -> Any:
        if (feed := self.sized.feed(self.program.inputs, point)) is None:
            return None
        if not self.program.ops:
            return feed.get(self.quantity.tensor)
        self.run = self.run or self.stack.enter_context(self.runner.session(typed_by(self.program, feed)))
        result = self.run(feed)
        return None if isinstance(result, Failure) else result[self.quantity.tensor]

    @staticmethod
    def _summary(value: Any) -> tuple[tuple[int, ...], Any] | None:
        """A tensor's shape, and its elements if they are few, else its least and its greatest."""
        if not isinstance(value, np.ndarray):
            return None
        if value.dtype.kind == "O":
            return value.shape, np.zeros(0)
        keep = value.size <= 8 or (value.ndim == 2 and value.shape[1] == 3)
        return value.shape, (value if keep else np.array([value.min(), value.max()])).astype(float)

    def _read(self, shape: tuple[int, ...], values: Any) -> float | None:
        quantity = self.quantity
        if quantity.axis is not None:
            return shape[quantity.axis] if -len(shape) <= quantity.axis < len(shape) else None
        if quantity.per_class:
            return int(np.unique(values.reshape(-1, 3)[:, :2], axis=0, return_counts=True)[1].max(initial=0))
        if quantity.element is not None and quantity.element < values.size:
            values = values.ravel()[quantity.element : quantity.element + 1]
        finite = values[np.isfinite(values)]
        return float((-finite if quantity.negated else finite).max()) if finite.size else None

"""The input sizes that a model may be given, and the sizes of its tensors at each, found without running it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from surgery.graph import sizes
from surgery.graph.sizes import Dim, Dims, Size
from surgery.run.inputs.given import Point as GivenShapes
from surgery.run.inputs.ports import axes_of, ports_of
from surgery.run.inputs.size_conditions import conditions_of, data_dependent_sizes, proven_dims
from surgery.run.program import Program
from surgery.run.runner import Feed

LONGEST = 2**24  # no axis is taken to be longer, so a larger number is no length
_FOUND = 8  # a size that depends on data, until one is chosen
_SCANNED = 130  # sizes tried in a row, in search of one that the model takes

Axis = tuple[int, ...]  # the places in `Point.sizes` that move together


class Point(NamedTuple):
    """One of the feeds, at other sizes."""

    feed: int
    sizes: tuple[int, ...]  # one for each dynamic size of the inputs, and last, one for those that depend on data

    @property
    def found(self) -> int:
        return self.sizes[-1]


class SizeSpace:
    """The dynamic sizes of a program's inputs: how they are tied, how far they go, and what follows from them."""

    def __init__(self, program: Program, feeds: Sequence[Feed], shapes: Iterable[GivenShapes]) -> None:
        self.program, self.feeds = program, feeds
        self.ports = {port.name: port for port in ports_of(program) if port.name not in program.weights}
        self.input_dims = {name: dims for name in self.ports if (dims := self._declared(name)) is not None}
        self.places: dict[Size, tuple[str, int]] = {}  # an input and an axis that has each size
        for name, dims in self.input_dims.items():
            self.places |= {d: (name, i) for i, d in enumerate(dims) if isinstance(d, Size) and d not in self.places}
        self.symbols = list(self.places)
        roles = axes_of(program, list(self.ports.values()))
        self.roles = [roles.get(str(symbol), "other") for symbol in self.symbols]
        self.own = [
            Point(index, (*(feed[name].shape[axis] for name, axis in self.places.values()), _FOUND))
            for index, feed in enumerate(feeds)
        ]
        self.found_axis: Axis = (len(self.symbols),)
        self.found_bounds = data_dependent_sizes(program)
        self.bounds = [*(self._bounds(index, list(shapes)) for index in range(len(self.symbols))), (0, LONGEST)]
        self._sums = dict(self._totals())
        # These go by a size's text, since comparing the sizes themselves is slow.
        self._indices = {symbol.value: len(self.symbols) for symbol in self.found_bounds}
        self._indices |= {symbol.value: index for index, symbol in enumerate(self.symbols)}
        self._parts: dict[str | None, list[tuple[Size, int]] | None] = {}
        self._values: dict[tuple[Any, ...], int | None] = {}
        self._taken: dict[tuple[int, ...], bool] = {}

    def _declared(self, name: str) -> Dims | None:
        values = [feed.get(name) for feed in self.feeds]
        if not values or not all(isinstance(value, np.ndarray) for value in values):
            return None
        if (dims := proven_dims(self.program, name)) is not None:
            return dims
        ranks = {np.ndim(value) for value in values}  # type: ignore[arg-type]
        return tuple(sizes.unknown(f"{name}[{axis}]", 1) for axis in range(ranks.pop())) if len(ranks) == 1 else None

    def _bounds(self, index: int, shapes: list[GivenShapes]) -> tuple[int, int]:
        """The range that the user gave. Without one, only a cache may be empty."""
        symbol = self.symbols[index]
        holders = [(name, dims.index(symbol)) for name, dims in self.input_dims.items() if symbol in dims]
        if given := [point[name][axis] for point in shapes for name, axis in holders if name in point]:
            return min(given), max(given)
        appended = any(
            op.kind == "Concat"
            and len(set(op.inputs)) > 1
            and op.get("axis") in (axis, axis - len(self.input_dims[name]))
            for name, axis in holders
            for op in self.program.readers.get(name, ())
        )
        return (0 if self.roles[index] == "past" or (appended and self.roles[index] != "batch") else 1), LONGEST

    def _totals(self) -> Iterator[tuple[int, tuple[int, int]]]:
        """Each size that is the sum of two others on every feed, as a decoder's mask spans its cache and its tokens."""
        count = range(len(self.symbols))
        pairs = [(a, b) for a in count for b in count if a != b and "batch" not in (self.roles[a], self.roles[b])]
        pairs.sort(key=lambda pair: (self.roles[pair[0]], self.roles[pair[1]]) != ("past", "sequence"))
        for total in (index for index in count if self.roles[index] == "total"):
            for a, b in pairs:
                if total not in (a, b) and all(p.sizes[total] == p.sizes[a] + p.sizes[b] for p in self.own):
                    yield total, (a, b)
                    break

    @cached_property
    def axes(self) -> list[Axis]:
        """The input sizes that can move, with those together that were equal on every feed."""
        groups: dict[Any, list[int]] = {}
        for index, role in enumerate(self.roles):
            if index not in self._sums and self.bounds[index][0] < self.bounds[index][1]:
                groups.setdefault((role == "batch", *(point.sizes[index] for point in self.own)), []).append(index)
        return [tuple(group) for group in groups.values()]

    def is_batch(self, axis: Axis) -> bool:
        return axis != self.found_axis and all(self.roles[index] == "batch" for index in axis)

    def is_bounded(self, axis: Axis) -> bool:
        return self.span(axis)[1] < LONGEST

    def follows(self, dim: Dim, axis: Axis) -> bool:
        """Whether moving along an axis may change a size. One that no point settles may follow any input's."""
        moving = {*axis, *(total for total, parts in self._sums.items() if set(parts) & set(axis))}
        indices = self.indices(dim)
        return axis != self.found_axis if indices is None else not indices.isdisjoint(moving)

    def found_bounds_of(self, dims: Iterable[Dim]) -> list[tuple[int, float]]:
        """The bounds of the sizes among these that depend on data."""
        symbols = {symbol for dim in dims if self.found_bounds for symbol in sizes.symbols(dim)}
        return [self.found_bounds[symbol] for symbol in symbols if symbol in self.found_bounds]

    def span(self, axis: Axis) -> tuple[int, int]:
        """The least and the greatest size on an axis."""
        return min(self.bounds[index][0] for index in axis), max(self.bounds[index][1] for index in axis)

    def moved(self, point: Point, axis: Axis, size: int) -> Point:
        """The point with the sizes on one axis set to `size`, as far as their ranges allow."""
        new = list(point.sizes)
        for index in axis:
            new[index] = min(max(size, self.bounds[index][0]), self.bounds[index][1])
        for total, (a, b) in self._sums.items():
            new[total] = new[a] + new[b]
        return Point(point.feed, tuple(new))

    def nearest(self, point: Point, axis: Axis, size: int, step: int = 1) -> Point | None:
        """The first point that the model may take, going up (or with a step of -1, down) an axis from `size`."""
        low, high = self.span(axis)
        tried = (n for n in range(size, size + step * _SCANNED, step) if low <= n <= high)
        return next(filter(self.takes, (self.moved(point, axis, n) for n in tried)), None)

    def shrunk(self, point: Point, axes: Iterable[Axis]) -> Point:
        """The point with these axes at the smallest sizes above 0 that the model may take."""
        for axis in axes:
            point = self.nearest(point, axis, max(1, self.span(axis)[0])) or point
        return point

    def takes(self, point: Point) -> bool:
        """False if the proven shapes show that some op refuses these sizes. True is no promise."""
        if point.sizes not in self._taken:
            holds = (condition.holds(lambda dim: self.size(dim, point)) for condition in self._conditions)
            self._taken[point.sizes] = all(holds)
        return self._taken[point.sizes]

    @cached_property
    def _conditions(self) -> list[Any]:
        """Those that the feeds meet: one that a feed breaks cannot be a condition of the model."""
        found = conditions_of(self.program)
        return [c for c in found if all(c.holds(lambda dim, p=p: self.size(dim, p)) for p in self.own)]  # type: ignore[misc]

    def indices(self, dim: Dim) -> set[int] | None:
        """The places in a point that settle a size, or None if no point does."""
        parts = [] if isinstance(dim, int) else self._parts_of(dim)
        return None if parts is None else {index for _, index in parts}

    def _parts_of(self, dim: Size) -> list[tuple[Size, int]] | None:
        if (text := dim.value) not in self._parts:
            symbols = [dim] if text in self._indices else sizes.symbols(dim)
            known = all(symbol.value in self._indices for symbol in symbols)
            self._parts[text] = [(symbol, self._indices[symbol.value]) for symbol in symbols] if known else None
        return self._parts[text]

    def size(self, dim: Dim, point: Point) -> int | None:
        """What a proven size comes to at a point, if the point settles it."""
        if isinstance(dim, int):
            return dim
        if dim.value in self._indices:
            return point.sizes[self._indices[dim.value]]
        if (parts := self._parts_of(dim)) is None:
            return None
        key = (dim.value, *(point.sizes[index] for _, index in parts))
        if key not in self._values:
            self._values[key] = sizes.evaluate(dim, {symbol: point.sizes[index] for symbol, index in parts})
        return self._values[key]

    def settles(self, dims: Dims | None) -> bool:
        return dims is not None and all(self.indices(dim) is not None for dim in dims)

    def shape(self, dims: Dims, point: Point) -> tuple[int, ...]:
        """A shape that the point settles. A size that is not positive there comes as 0."""
        return tuple(max(self.size(dim, point) or 0, 0) for dim in dims)

    def largest(self, shapes: Iterable[Dims | None], point: Point) -> int:
        """The elements in the largest of some tensors. One with no proven shape counts as 16 times the inputs."""
        guess = 16 * sum(math.prod(self.shape(dims, point)) for dims in self.input_dims.values())
        counts = (math.prod(self.shape(d, point)) if d is not None and self.settles(d) else guess for d in shapes)
        return max(counts, default=0)

    def describe(self, feed: Mapping[str, Any]) -> str:
        """The shapes of a feed's dynamic inputs, as in "'x' [1, 3, 75, 75]"."""
        dynamic = [name for name, dims in self.input_dims.items() if any(isinstance(dim, Size) for dim in dims)]
        shapes = [f"{name!r} {list(feed[name].shape)}" for name in dynamic or self.input_dims]
        return ", ".join(shapes[:4]) + (f" and {len(shapes) - 4} more" if len(shapes) > 4 else "")

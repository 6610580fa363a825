"""Stand-ins with elements, for a region that reads or gives empty tensors on the feeds.

The model may never give the region such sizes. So stand-ins can show that two sides agree, but cannot fail them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from surgery.graph import sizes
from surgery.parity.align.spelling import source_of
from surgery.parity.regions.aiming.aim import Run
from surgery.parity.regions.aiming.sides import Sides
from surgery.parity.regions.aiming.sized_region import SizedRegion
from surgery.parity.regions.aiming.sizes import space_of
from surgery.parity.regions.region import Tensors
from surgery.run.adapt import typed_by
from surgery.run.failure import Failure
from surgery.run.inputs.size_conditions import proven_dims
from surgery.run.inputs.size_space import Point

_LENGTHS = (8, 32, 128, 512, 2048)
_MOST_ELEMENTS = 2**22


def has_empty_tensors(sides: Sides, runs: Sequence[Run]) -> bool:
    """Whether the trials started from an empty input, or a result was empty in all of them."""
    results = ([run.values[0][name] for run in runs] for name in sides.region.before.outputs)
    return any(map(_is_empty, sides.like.values())) or any(all(map(_is_empty, each)) for each in results)


def never_filled(sides: Sides, runs: Sequence[Run]) -> str | None:
    """An input or result that was empty in all runs, along a size that other data may raise.

    It is None too if the sides compute the same op for op, since then there is nothing to try.
    """
    region, origin = sides.region, sides.region.origin
    if origin is None:
        return None
    tensors = [(side, name, origin.name(key)) for side in (0, 1) for name, key in sides.keys[side].items()]
    for side, name, outer in (*tensors, *((0, name, name) for name in region.before.outputs)):
        if outer and all(_is_empty(run.values[side].get(name)) for run in runs):
            dims, space = proven_dims(origin.program, outer) or (), space_of(sides.runner, origin)
            if space and 0 not in dims and space.found_bounds_of(dims):
                return None if _differ_only_by_copies(sides) else name
    return None


def non_empty_inputs(sides: Sides) -> Tensors | None:
    """Inputs whose sizes fit each other, and at which no input or result is empty. None if there are none."""
    runner, region = sides.runner, sides.region
    if not region.origin or not (space := space_of(runner, region.origin)):
        return None
    sized = SizedRegion(region, region.origin, space, sides.seed)
    if not all(sized.names.values()) or _count_data_dependent_sizes(sized) > 1:
        return None  # a point gives all such sizes one value, which would hide a mix-up of two
    for point in _larger_points(sized):
        (tensors,) = sized.tensors(runner, [point])
        if isinstance(tensors, Failure) or any(map(_is_empty, tensors.values())):
            continue
        tensors |= {key: _varied(tensors[key], sides.seed) for key, like in sides.like.items() if _is_empty(like)}
        feed = region.feed(0, tensors)
        (result,) = runner.run(typed_by(region.before, feed), [feed])
        if not isinstance(result, Failure) and not any(map(_is_empty, result.values())):
            return tensors
    return None


def _differ_only_by_copies(sides: Sides) -> bool:
    ours, theirs = (
        [numbers.get(source_of(program, name)) for name in program.outputs]
        for numbers, program in zip(sides.numbers, sides.programs, strict=True)
    )
    return ours == theirs and None not in ours


def _is_empty(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.size


def _varied(value: Any, seed: int) -> Any:
    """Different integers in place of a stand-in's zeros, which would hide a fault in indices."""
    if value.dtype.kind not in "iu" or value.any():
        return value
    return np.random.default_rng(seed).permutation(value.size).reshape(value.shape).astype(value.dtype)


def _count_data_dependent_sizes(sized: SizedRegion) -> int:
    readers = filter(None, map(sized.shape_reader, sized.whole.inputs))
    shapes = [*sized.shapes_in(sized.above), *(sized.dims(op.inputs[0]) for op in readers)]
    symbols = {symbol for shape in shapes for dim in shape or () for symbol in sizes.symbols(dim)}
    return len(symbols.intersection(sized.space.found_bounds))


def _larger_points(sized: SizedRegion) -> Iterator[Point]:
    """Ever larger sizes, unequal from axis to axis, as far as they are cheap."""
    space = sized.space
    axes = [space.found_axis, *space.axes]
    for length in _LENGTHS:
        for moving in (axes[:1], axes):
            point = sized.own
            for index, axis in enumerate(moving):
                point = space.nearest(point, axis, min(length + index, space.span(axis)[1])) or point
            if sized.cost(point) <= _MOST_ELEMENTS:
                yield point

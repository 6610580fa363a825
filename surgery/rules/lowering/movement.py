"""Other forms of the ops that only move elements."""

import itertools
import math

import numpy as np
import onnx_ir as ir

from surgery.graph import UNKNOWN, Dims, ops, sizes
from surgery.rewrite import Tensor
from surgery.rules.lowering.search import Lowering, form
from surgery.rules.lowering.transposes import rearranged

_MOST_PIECES = 16  # that a form may cut a tensor into, or repeat it


@form(" ".join(sorted(ops.RESHAPES - {"Reshape"})))
def _as_reshape(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    if y.shape != x.shape:
        return low.reshape(x, low.shape(y))
    return low.op("Reshape", x, np.zeros(len(low.shape(x)), np.int64)) if y.is_output else x


@form("Transpose")
def _transpose_as_reshape(low: Lowering, y: Tensor) -> Tensor:
    shape = low.shape(y.inputs[0])
    long = [axis for axis in y.param("perm") or range(len(shape))[::-1] if shape[axis] != 1]
    low.expect(long == sorted(long))
    return low.reshape(y.inputs[0], low.shape(y))


def _sliced(low: Lowering, x: Tensor, axis: int, start: int, end: int) -> Tensor:
    return low.op("Slice", x, starts=[start], ends=[end], axes=[axis])


@form("Split")
def _split_as_slices(low: Lowering, y: Tensor) -> list[Tensor]:
    x, parts = y.inputs[0], y.outputs
    low.expect(y.node is not None and len(parts) == len(y.node.outputs))
    axis = y.param("axis") % len(low.shape(x))
    ends = list(itertools.accumulate(low.fixed([low.shape(part)[axis] for part in parts]), initial=0))
    return [_sliced(low, x, axis, start, end) for start, end in itertools.pairwise(ends)]


def slice_ranges(low: Lowering, y: Tensor) -> dict[int, tuple[int, int, int]]:
    """For each axis that a Slice names, its start, end and step."""
    starts, ends, axes, steps = (y.param(name) for name in ("starts", "ends", "axes", "steps"))
    low.match.require(UNKNOWN not in (starts, ends, axes, steps), "the bounds of a Slice are computed at run time")
    rank, ranges = len(low.shape(y.inputs[0])), zip(starts, ends, steps or [1] * len(starts), strict=True)
    return {axis % rank: each for axis, each in zip(axes or range(len(starts)), ranges, strict=True)}


def _selections(low: Lowering, y: Tensor) -> dict[int, range]:
    """The positions that a Slice takes, on each axis that it changes."""
    found, shape = {}, low.shape(y.inputs[0])
    for axis, bounds in slice_ranges(low, y).items():
        size, count = low.fixed([shape[axis], low.shape(y)[axis]])
        low.expect(len(taken := range(size)[slice(*bounds)]) == count > 0)
        if taken != range(size):
            found[axis] = taken
    return found


@form("Slice")
def _slice_as_split(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    for axis, taken in _selections(low, y).items():
        low.expect(taken.step == 1)
        (size,) = low.fixed(low.shape(x)[axis : axis + 1])
        lengths = [length for length in (taken.start, len(taken), size - taken.stop) if length]
        x = low.node("Split", x, outputs=len(lengths), axis=axis, split=lengths)[taken.start > 0]
    return x


@form("Slice")
def _slice_as_gather(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    for axis, taken in _selections(low, y).items():
        x = low.op("Gather", x, list(taken), axis=axis)
    return x


@form("Gather")
def _gather_as_slices(low: Lowering, y: Tensor) -> Tensor:
    x, indices = y.inputs
    low.match.require(indices.is_constant, "its indices are computed at run time")
    axis = y.param("axis") % len(low.shape(x))
    size, runs = low.shape(x)[axis], list[list[int]]()
    for index in indices.array.reshape(-1).tolist():
        index += size if index < 0 and isinstance(size, int) else 0
        if runs and runs[-1][1] == index != 0:
            runs[-1][1] += 1
        else:
            runs.append([index, index + 1])
    low.expect(0 < len(runs) <= _MOST_PIECES)
    pieces = [_sliced(low, x, axis, start, end or np.iinfo(np.int64).max) for start, end in runs]
    joined = pieces[0] if len(pieces) == 1 else low.op("Concat", *pieces, axis=axis)
    return joined if indices.rank == 1 else low.reshape(joined, low.shape(y))


@form("Gather")
def _gather_as_transpose(low: Lowering, y: Tensor) -> Tensor:
    """A channel shuffle: the indices read a matrix column by column."""
    x, indices = y.inputs
    shape, order = low.shape(x), indices.array
    axis = y.param("axis") % len(shape)
    low.expect(order.shape == (shape[axis],) and order.size > 2 and order[1] > 1 and order.size % order[1] == 0)
    matrix = np.arange(order.size).reshape(-1, order[1])
    low.expect(np.array_equal(matrix.T.reshape(-1), order))
    split = [sizes.product(shape[:axis]), *matrix.shape, sizes.product(shape[axis + 1 :])]
    return low.reshape(rearranged(low, x, split, [0, 2, 1, 3]), shape)


def _repeats(low: Lowering, y: Tensor) -> tuple[Dims, list[int]]:
    """The operand's shape at the rank of an Expand's or a Tile's result, and how often each axis is repeated."""
    x, new = y.inputs[0], low.shape(y)
    old = (1,) * (len(new) - len(low.shape(x))) + tuple(low.shape(x))
    counts = [1 if was == now else sizes.exact_quotient(now, was) for was, now in zip(old, new, strict=True)]
    return old, low.fixed([low.match.given(count) for count in counts])


@form("Expand Tile")
def _as_product(low: Lowering, y: Tensor) -> Tensor:
    shape, counts = _repeats(low, y)
    low.expect(all(count == 1 or dim == 1 for count, dim in zip(counts, shape, strict=True)))
    low.expect(y.is_float or y.dtype in (ir.DataType.INT32, ir.DataType.INT64))
    return low.op("Mul", y.inputs[0], low.weight(lambda: np.ones(counts), y, counts))


@form("Expand")
def _expand_as_tile(low: Lowering, y: Tensor) -> Tensor:
    shape, counts = _repeats(low, y)
    return low.op("Tile", low.reshape(y.inputs[0], shape), counts)


@form("Expand Tile")
def _as_concat(low: Lowering, y: Tensor) -> Tensor:
    shape, counts = _repeats(low, y)
    x = low.reshape(y.inputs[0], shape)
    low.expect(min(counts, default=0) > 0 and max(counts) <= _MOST_PIECES)
    for axis, count in enumerate(counts):
        x = x if count == 1 else low.op("Concat", *[x] * count, axis=axis)
    return x


@form("Pad")
def _pad_as_concat(low: Lowering, y: Tensor) -> Tensor:
    x, pads, value = y.inputs[0], y.param("pads"), y.param("constant_value", y.param("value", 0))
    low.expect(y.param("mode") == "constant" and UNKNOWN not in (pads, value) and min(pads) >= 0)
    rank = len(low.shape(x))
    low.expect((axes := y.param("axes", list(range(rank)))) is not UNKNOWN)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):

        def border(width: int, x: Tensor = x, axis: int = axis % rank) -> list[Tensor]:
            shape = low.fixed([width if index == axis else dim for index, dim in enumerate(low.shape(x))])
            return [low.weight(lambda: np.full(shape, np.ravel(value)[0]), x, shape)] if width else []

        x = low.op("Concat", *border(before), x, *border(after), axis=axis) if before or after else x
    return x


@form("DepthToSpace")
def _depth_to_space(low: Lowering, y: Tensor) -> Tensor:
    x, block = y.inputs[0], y.param("blocksize")
    (batch, _, height, width), channels = low.shape(x), low.shape(y)[1]
    if y.param("mode", "DCR") == "DCR":
        moved = rearranged(low, x, [batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2])
    else:
        moved = rearranged(low, x, [batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3])
    return low.reshape(moved, low.shape(y))


@form("SpaceToDepth")
def _space_to_depth(low: Lowering, y: Tensor) -> Tensor:
    x, block = y.inputs[0], y.param("blocksize")
    (batch, channels, _, _), (_, _, height, width) = low.shape(x), low.shape(y)
    moved = rearranged(low, x, [batch, channels, height, block, width, block], [0, 3, 5, 1, 2, 4])
    return low.reshape(moved, low.shape(y))


def _repeated_pixels(low: Lowering, y: Tensor) -> tuple[Tensor, list[int]]:
    """The operand of a Resize that only repeats each pixel, and how often it does so down and across."""
    x = y.inputs[0]
    old, new = low.shape(x), low.shape(y)
    low.expect(len(old) == 4 and old[:2] == new[:2] and y.param("mode") == "nearest")
    factors = low.fixed([low.match.given(sizes.exact_quotient(new[axis], old[axis])) for axis in (2, 3)])
    scales = y.param("scales") or []  # 2.1 gives the size that 2 does, but samples other pixels
    low.expect(scales is not UNKNOWN and all(float(scale).is_integer() for scale in scales))
    grid, rounding = y.param("coordinate_transformation_mode", "asymmetric"), y.param("nearest_mode", "floor")
    centred = grid in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    low.expect(centred or (grid, rounding) == ("asymmetric", "floor"))
    low.expect(y.param("keep_aspect_ratio_policy", "stretch") == "stretch")
    y.allow("sizes axes")  # the proven shape tells them
    return x, factors


@form("Resize Upsample")
def _resize_as_conv_transpose(low: Lowering, y: Tensor) -> Tensor:
    x, factors = _repeated_pixels(low, y)
    low.expect(y.is_float and low.match.given(y.dtype).bitwidth <= 32)
    shape = [*low.fixed(low.shape(x)[1:2]), 1, *factors]
    ones = low.weight(lambda: np.ones(shape), x, shape)
    return low.op("ConvTranspose", x, ones, kernel_shape=factors, strides=factors, group=shape[0])


@form("Resize Upsample")
def _resize_as_depth_to_space(low: Lowering, y: Tensor) -> Tensor:
    x, factors = _repeated_pixels(low, y)
    low.expect(factors[0] == factors[1])
    return low.op("DepthToSpace", low.op("Tile", x, [1, math.prod(factors), 1, 1]), blocksize=factors[0])


@form("Resize Upsample")
def _resize_as_expand(low: Lowering, y: Tensor) -> Tensor:
    x, (down, across) = _repeated_pixels(low, y)
    *outer, width = low.shape(x)
    pixels = low.reshape(x, [sizes.product(outer), 1, width, 1])
    return low.reshape(low.op("Expand", pixels, [1, down, 1, across]), low.shape(y))

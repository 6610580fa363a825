"""Recognise a rotary position embedding, whichever way it pairs the features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from surgery.graph import Array, Dims, sizes
from surgery.graph.ops import RESHAPES
from surgery.rewrite import Tensor
from surgery.rules.recognise.heads import scaled_at, slice_entries, window_at
from surgery.rules.recognise.queries import is_call

_DEEPEST = 24
_TABLE_OPS = frozenset({"Cos", "Sin", "Cast", "Identity", "Neg"})  # the unary ops with which tables are computed


@dataclass(frozen=True)
class Rotation:
    """Each pair `(a, b)` on the last axis of `x` becomes `(a * cos - b * sin, b * cos + a * sin)`."""

    x: Tensor
    cos: Tensor
    sin: Tensor
    parts: tuple[Tensor, ...]  # the results of its ops
    width: int  # how many leading features rotate; the rest are unchanged
    interleaved: bool  # pairs are neighbours; otherwise they lie half the width apart
    doubled: bool  # the tables have a column for each feature; otherwise one for each pair

    @property
    def has_one_angle_for_each_pair(self) -> bool:
        """Whether both features of each pair provably turn by one angle, as the standard op requires."""
        return not self.doubled or all(_repeats(table, self.interleaved) for table in (self.cos, self.sin))


@dataclass(frozen=True)
class _Features:
    """For each element of a row, which feature of `x` it is, counted from 1, and negative where it is negated."""

    x: Tensor
    picks: Array
    parts: tuple[Tensor, ...]


def rotation_at(result: Tensor) -> Rotation | None:
    if not result.is_float or not result.shape or not isinstance(result.shape[-1], int):
        return None
    return _whole(result) or _partial(result)


def _whole(result: Tensor) -> Rotation | None:
    found = _with_doubled_tables(result) if result.op == "Add" else _pair_by_pair(result)
    return found if found is not None and found.x.rank == result.rank else None


def _partial(result: Tensor) -> Rotation | None:
    """`Concat(rotate(x[..., :width]), x[..., width:])`."""
    if result.op != "Concat" or len(result.inputs) != 2 or not _on_last_axis(result):
        return None
    front, rest = result.inputs
    if not front.shape or not isinstance(front.shape[-1], int) or (inner := _whole(front)) is None:
        return None
    last, size = len(front.shape) - 1, (result.shape or ())[-1]
    if window_at(inner.x) != (last, 0, inner.width) or window_at(rest) != (last, inner.width, size - inner.width):
        return None
    x = rest.inputs[0]
    if inner.x.inputs[0] != x or x.shape != result.shape:
        return None
    return replace(inner, x=x, parts=(*inner.parts, inner.x, rest, result))


def _on_last_axis(result: Tensor) -> bool:
    return result.rank is not None and result.param("axis") in (-1, result.rank - 1)


def _factors(product: Tensor) -> list[tuple[Tensor, Tensor]]:
    if product.op != "Mul" or is_call(product):
        return []
    first, second = product.inputs
    return [(first, second), (second, first)]


def _pairs(width: int, interleaved: bool) -> tuple[Array, Array]:
    features = np.arange(1, width + 1)
    return (features[::2], features[1::2]) if interleaved else (features[: width // 2], features[width // 2 :])


def _with_doubled_tables(result: Tensor) -> Rotation | None:
    """`x * cos + turned(x) * sin`."""
    width = (result.shape or ())[-1]
    if not isinstance(width, int) or width % 2:
        return None
    for straight, crossed in (result.inputs, result.inputs[::-1]):
        for turned, sin in _factors(crossed) if straight.op == "Mul" else ():
            for x, cos in _factors(straight) if turned.op in ("Concat", "Mul", *RESHAPES) else ():
                if {_width(each) for each in (x, cos, sin)} != {width} or (features := _features(turned, x)) is None:
                    continue
                for interleaved in (False, True):
                    a, b = _pairs(width, interleaved)
                    if np.array_equal(features.picks, np.stack([-b, a], int(interleaved)).reshape(-1)):
                        parts = (*features.parts, straight, crossed, result)
                        return Rotation(x, cos, sin, parts, width, interleaved, doubled=True)
    return None


def _width(table: Tensor) -> sizes.Dim | None:
    return table.shape[-1] if table.shape else None


def _pair_by_pair(result: Tensor) -> Rotation | None:
    """`Concat(a * cos - b * sin, b * cos + a * sin)`, or the two stacked and flattened."""
    shape, parts = result.shape or (), [result]
    joined = result.inputs[0] if result.op in RESHAPES else result
    if joined.op != "Concat" or len(joined.inputs) != 2 or not _on_last_axis(joined):
        return None
    halves, interleaved = joined.inputs, joined != result
    if interleaved:
        parts += [joined, *halves]
        if any(half.op not in RESHAPES or _width(half) != 1 for half in halves):
            return None
        halves = [half.inputs[0] for half in halves]
    real, imaginary = halves
    width = shape[-1]
    if (real.op, imaginary.op) != ("Sub", "Add") or not isinstance(width, int):
        return None
    if {real.shape, imaginary.shape} != {(*shape[:-1], width // 2)} or width % 2:
        return None
    for a, cos in _factors(real.inputs[0]):
        for b, sin in _factors(real.inputs[1]):
            crossed = {frozenset(product.inputs) for product in imaginary.inputs if _factors(product)}
            if crossed != {frozenset({b, cos}), frozenset({a, sin})} or {_width(cos), _width(sin)} != {width // 2}:
                continue
            for x in _ancestors(a, shape):
                found = [each for half in (a, b) if (each := _features(half, x)) is not None]
                if len(found) == 2 and np.array_equal([each.picks for each in found], _pairs(width, interleaved)):
                    parts += [*found[0].parts, *found[1].parts, *halves, *real.inputs, *imaginary.inputs]
                    return Rotation(x, cos, sin, tuple(parts), width, interleaved, doubled=False)
    return None


def _ancestors(tensor: Tensor, shape: Dims) -> Iterator[Tensor]:
    while tensor.op in ("Slice", "Split", "Gather", *RESHAPES) and not is_call(tensor):
        tensor = tensor.inputs[0]
        if tensor.shape == shape:
            yield tensor


def _features(tensor: Tensor, x: Tensor, depth: int = 0) -> _Features | None:
    """Run the ops between `x` and a tensor on feature numbers. They may touch only the last axis of `x`."""
    lead, shape = (x.shape or ())[:-1], tensor.shape
    if shape is None or shape[: len(lead)] != lead or depth > _DEEPEST:
        return None
    row = [dim for dim in shape[len(lead) :] if isinstance(dim, int)]
    if len(row) + len(lead) != len(shape) or not row:
        return None
    if tensor == x:
        return _Features(x, np.arange(1, row[0] + 1), ())
    if tensor.op not in ("Concat", "Neg", "Slice", "Split", "Gather", *RESHAPES) or is_call(tensor):
        if (signed := _signed(tensor)) is None:
            return None
        inner = _features(signed[0], x, depth + 1) if signed[0].shape == shape else None
        return inner and _Features(x, inner.picks * signed[1], (*inner.parts, tensor))
    operands = tensor.inputs if tensor.op == "Concat" else tensor.inputs[:1]
    found = [each for operand in operands[:2] if (each := _features(operand, x, depth + 1)) is not None]
    picks = _picked(tensor, [each.picks for each in found], len(lead)) if len(found) == len(operands) else None
    if picks is None or picks.size != np.prod(row):
        return None
    return _Features(x, picks.reshape(row), (*(part for each in found for part in each.parts), tensor))


def _signed(tensor: Tensor) -> tuple[Tensor, Array] | None:
    """The tensor of which this one only changes signs, with one sign for all features or one for each."""
    if (scaled := scaled_at(tensor)) is not None:
        source, signs = scaled[0], np.array(scaled[1])
    elif (
        pair := next((each for each in _factors(tensor) if each[1].is_constant and each[1].rank == 1), None)
    ) is not None:
        source, signs = pair[0], pair[1].array
    else:
        return None
    return (source, signs.astype(np.int64)) if (abs(signs) == 1).all() else None


def _picked(tensor: Tensor, rows: list[Array], lead: int) -> Array | None:
    rank = lead + rows[0].ndim
    if tensor.op in RESHAPES or tensor.op == "Neg":
        return -rows[0] if tensor.op == "Neg" else rows[0]
    if tensor.op == "Concat":
        axis = tensor.param("axis") % rank - lead
        return np.concatenate(rows, axis) if axis >= 0 else None
    if (window := window_at(tensor)) is not None:
        axis, start, length = window
        return rows[0].take(range(start, start + length), axis - lead) if axis >= lead else None
    if tensor.op == "Gather":
        axis, indices = tensor.param("axis") % rank - lead, tensor.inputs[1]
        is_listed = axis >= 0 and indices.is_constant and indices.rank == 1
        return rows[0].take(indices.array, axis, mode="wrap") if is_listed else None
    parts = slice_entries(tensor)
    if len(parts) != 1 or parts[0][0] % rank < lead or not all(isinstance(n, int) for n in parts[0]):
        return None
    axis, start, end, step = parts[0]
    axis = axis % rank - lead
    return rows[0].take(range(rows[0].shape[axis])[start:end:step], axis) if step > 0 else None


def _repeats(table: Tensor, interleaved: bool, depth: int = 0) -> bool:
    """Whether both features of every pair have the same number in a table."""
    width = _width(table)
    if width == 1 or table.rank == 0:
        return True
    if not isinstance(width, int) or depth > _DEEPEST:
        return False
    if table.is_constant:
        a, b = _pairs(width, interleaved)
        return bool(np.array_equal(table.array[..., a - 1], table.array[..., b - 1]))
    operands = table.inputs
    if table.op == "Concat" and _on_last_axis(table):
        return not interleaved and len(operands) == 2 and operands[0] == operands[1]
    if table.op in ("Add", "Sub", "Mul", "Div"):
        return all(_repeats(each, interleaved, depth + 1) for each in operands)
    if not operands or (before := operands[0].shape) is None:
        return False
    if table.op in RESHAPES and interleaved and before[-2:] == (width // 2, 2):
        source = operands[0]
        stacked = source.op == "Concat" and _on_last_axis(source) and len(set(source.inputs)) == 1
        return stacked or (source.op in ("Expand", "Tile") and _width(source.inputs[0]) == 1)
    if table.op == "Tile" and not interleaved and before[-1] == width // 2:
        return True
    if table.op == "Gather" and table.param("axis") % len(before) == len(before) - 1:
        return operands[1].is_constant and _width(operands[1]) == width and _repeats(operands[1], interleaved)
    if table.op == "Transpose":
        keeps_rows = (table.param("perm") or [0])[-1] == len(before) - 1
    elif table.op == "Slice":
        keeps_rows = _slices_other_axes(table, len(before))
    else:
        keeps_rows = table.op in _TABLE_OPS or table.op in RESHAPES or table.op in ("Gather", "Expand")
    return keeps_rows and before[-1:] == (width,) and _repeats(operands[0], interleaved, depth + 1)


def _slices_other_axes(table: Tensor, rank: int) -> bool:
    parts = slice_entries(table)
    return bool(parts) and all(axis % rank != rank - 1 or step == 1 for axis, _, _, step in parts)

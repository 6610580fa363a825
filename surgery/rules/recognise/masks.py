"""What an attention mask can hold, and how to hand it to the standard op so that every row keeps its result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx_ir as ir

from surgery.graph import Dim, Dims, ops
from surgery.rewrite import Builder, Match, Tensor
from surgery.rewrite.axes import LAYOUT_OPS, Factor, layout_after, source_of
from surgery.rules.recognise.size_vector import sizes_tensor

Bounds = tuple[float, float]
_Sides = tuple[float | None, float | None]
_UNKNOWN: _Sides = (None, None)
_ANYTHING: Bounds = (-math.inf, math.inf)
_COPY_FIRST_INPUT = ops.COPYING - {"Concat"}
_PLACING = "allowzero axes axis batch_dims blocksize ends mode perm split starts steps"  # they change no value
_DEEPEST = 24
_LARGEST_READ = 2**24  # elements
_ABSORBS_SCORES = -1e30  # a score that is added to this is rounded away
_HALF_PRECISION_SAFE = -32  # adding this or more rounds little of a half-precision score away
GIVES_ZERO_WEIGHT = -1e4  # beside any ordinary score, this one gets a weight of exactly 0


@dataclass(frozen=True)
class Mask:
    """`scores + tensor`, or with a `fill`, `Where(tensor == keeps, scores, fill)`, where it holds only 0 and 1."""

    tensor: Tensor
    fill: float | None = None
    keeps: bool = True

    def applied(self, build: Builder, scores: Tensor) -> Tensor:
        if self.fill is None:
            return build.op.Add(scores, self.tensor)
        return build.op.Where(self.condition(build), *((scores, self.fill) if self.keeps else (self.fill, scores)))

    def condition(self, build: Builder) -> Tensor:
        """The tensor of a mask with a `fill`, as booleans."""
        if self.tensor.dtype == ir.DataType.BOOL:
            return self.tensor
        return build.op.Cast(self.tensor, to=int(ir.DataType.BOOL))

    @property
    def changes_nothing(self) -> bool:
        """Whether it adds only zeros, or keeps every score. Filling with zero counts as a change."""
        low, high = bounds(self.tensor)
        return low == high == (0 if self.fill is None else self.keeps)

    @property
    def bounds(self) -> Bounds:
        """The limits of what it adds to the scores, or puts in their place."""
        low, high = bounds(self.tensor)
        if self.fill is None:
            return low, high
        return (0, 0) if low == high == self.keeps else (min(self.fill, 0), max(self.fill, 0))


def lowest(dtype: ir.DataType | None) -> float:
    """The most negative finite number of a float type."""
    assert dtype is not None
    return float(ml_dtypes.finfo(dtype.numpy()).min)  # type: ignore[no-untyped-call]


def bounds(tensor: Tensor, known: dict[Tensor, Bounds] | None = None, depth: int = 0) -> Bounds:
    """Proven limits of a tensor's values, with booleans as 0 and 1."""
    known = {} if known is None else known
    if tensor not in known:
        low, high = _ANYTHING if depth > _DEEPEST else _bounds(tensor, known, depth + 1)
        if tensor.dtype == ir.DataType.BOOL:
            low, high = max(low, 0), min(high, 1)
        elif tensor.is_float and tensor.dtype is not None:
            with np.errstate(over="ignore"):
                low, high = np.array([low, high], float).astype(tensor.dtype.numpy()).astype(float).tolist()
        elif tensor.dtype is not None and tensor.dtype.is_integer():
            low, high = max(low, int(tensor.dtype.min)), min(high, int(tensor.dtype.max))
        known[tensor] = (low, high) if low <= high else _ANYTHING
    return known[tensor]


def _bounds(tensor: Tensor, known: dict[Tensor, Bounds], depth: int) -> Bounds:
    def of(index: int) -> Bounds:
        return bounds(tensor.inputs[index], known, depth)

    if tensor.is_constant:
        readable = 0 < tensor.data.size <= _LARGEST_READ
        return (float(tensor.array.min()), float(tensor.array.max())) if readable else _ANYTHING
    if tensor.op in ops.COPYING:
        tensor.allow(_PLACING)
    if tensor.op in _COPY_FIRST_INPUT:
        return of(0)
    match tensor.op:
        case "Cast" | "CastLike" if tensor.is_float or tensor.inputs[0].dtype == ir.DataType.BOOL:
            return of(0)
        case "ConstantOfShape":
            number = 0.0 if (fill := tensor.param("value")) is None else float(fill.numpy().item())
            return number, number
        case "Range" if of(2)[0] > 0:
            return of(0)[0], math.inf
        case "GreaterOrEqual" if of(0)[0] >= of(1)[1] and not tensor.inputs[0].is_float and abs(of(1)[1]) < 2**53:
            return 1, 1
        case "Not":
            return 1 - of(0)[1], 1 - of(0)[0]
        case "And":
            return min(of(0)[0], of(1)[0]), min(of(0)[1], of(1)[1])
        case "Where" | "Concat":
            choices = range(len(tensor.inputs)) if tensor.op == "Concat" else {2 - int(each) for each in of(0)}
            return min(of(index)[0] for index in choices), max(of(index)[1] for index in choices)
        case "Add" | "Sub" | "Mul" if tensor.is_float:
            corners = [{"Add": a + b, "Sub": a - b, "Mul": a * b}[tensor.op] for a in of(0) for b in of(1)]
            return _ANYTHING if any(map(math.isnan, corners)) else (min(corners), max(corners))
    return _ANYTHING


def is_binary(tensor: Tensor) -> bool:
    """Whether a tensor is proven to hold only 0 and 1."""
    for _ in range(_DEEPEST):
        if tensor.dtype == ir.DataType.BOOL:
            return True
        if tensor.is_constant:
            return tensor.data.size <= _LARGEST_READ and bool(((tensor.array == 0) | (tensor.array == 1)).all())
        if tensor.op not in _COPY_FIRST_INPUT and tensor.op != "Cast":
            break
        tensor.allow(_PLACING)
        tensor = tensor.inputs[0]
    return False


def is_causal(mask: Mask, shape: Dims, dtype: ir.DataType | None, *, past: Dim = 0) -> bool:
    """Whether a mask does nothing but hide later keys, where the first `past` keys come before every query."""
    below, above = _triangle(mask.tensor, shape[-2:]) if shape[-1] == past + shape[-2] else _UNKNOWN
    if mask.fill is None:
        return below == 0 and above is not None and above <= max(-1e9, lowest(dtype))
    return (below, above) == (mask.keeps, not mask.keeps) and mask.fill <= GIVES_ZERO_WEIGHT


def removes_later_keys(mask: Mask, shape: Dims) -> bool:
    """Whether a mask gives every later key a score of minus infinity, whatever else it hides."""
    above = _triangle(mask.tensor, shape[-2:])[1]
    return above == -math.inf if mask.fill is None else mask.fill == -math.inf and above == (not mask.keeps)


def causal_parts(tensor: Tensor, square: Dims, depth: int = 0) -> list[Tensor]:
    """The results of the ops by which a mask is known to hide later keys."""
    if tensor.is_weight or not tensor.op or _triangle(tensor, square, depth)[1] is None:
        return []
    operands = (each for each in tensor.inputs if (each.shape or ())[-2:] == square)
    return [tensor, *(part for each in operands for part in causal_parts(each, square, depth + 1))]


def _triangle(tensor: Tensor, square: Dims, depth: int = 0) -> _Sides:
    """The one value that a tensor has on and below the diagonal, and the one that it has above; None if not proven.

    The diagonal ends in the last row and column.
    """
    low, high = bounds(tensor)
    if low == high:
        return low, high
    if tensor.shape is None or tensor.shape[-2:] != square or 0 in tensor.shape or depth > _DEEPEST:
        return _UNKNOWN
    past = square[1] - square[0]
    if tensor.is_constant:
        assert isinstance(past, int)
        array = tensor.array.astype(float)
        earlier = np.tri(*array.shape[-2:], past, dtype=bool)  # type: ignore[call-overload]
        below, above = array.reshape(-1)[0], array.reshape(-1)[array.shape[-1] - 1]
        return (below, above) if (np.where(earlier, below, above) == array).all() else _UNKNOWN
    if tensor.op in ops.INEQUALITIES:
        queries, keys = tensor.inputs[:: -1 if tensor.op in ("LessOrEqual", "Greater") else 1]
        if (_counts_along(queries, past, square[0]), _counts_along(keys, 0, square[1])) != (-2, -1):
            return _UNKNOWN
        return (1, 0) if tensor.op.endswith("Equal") else (0, 1)
    operands = tensor.inputs if tensor.op in ("Where", "Equal", "And") else tensor.inputs[:1]
    if tensor.op not in {"Where", "Equal", "And", "Not", "Cast", "Trilu", "Expand", *LAYOUT_OPS} - {"Transpose"}:
        return _UNKNOWN
    sides = [_triangle(operand, square, depth + 1) for operand in operands]
    first = sides[0]
    if tensor.op == "Trilu":
        kept: dict[tuple[int, Dim], _Sides] = {(1, past + 1): (0, first[1]), (0, past): (first[0], 0)}
        return kept.get((tensor.param("upper"), tensor.param("k", 0)), _UNKNOWN)
    if tensor.op == "Cast":
        return first if set(first) <= {0, 1, None} or tensor.dtype == operands[0].dtype else _UNKNOWN
    under, over = (_elementwise(tensor.op, values) for values in zip(*sides, strict=True))
    return under, over


def _elementwise(op_type: str, values: Sequence[float | None]) -> float | None:
    if op_type == "And" and 0 in values:
        return 0
    if op_type == "Where" and values[0] is not None:
        return values[1] if values[0] else values[2]
    if None in values:
        return None
    match op_type:
        case "Equal":
            return values[0] == values[1]
        case "And":
            return 1
    return not values[0] if op_type == "Not" else values[0]


def _counts_along(tensor: Tensor, start: Dim, length: Dim) -> int | None:
    """The axis, from the end, along which a tensor counts up from `start`."""
    source, chain = source_of(tensor)
    if source.op != "Range" or source.inputs[2].scalar != 1:
        return None
    if (first := source.inputs[0].content) is None or first.item() != start:
        return None
    axes = layout.axes if (layout := layout_after(source, chain)) is not None else ()
    return next((index - len(axes) for index, axis in enumerate(axes) if axis == (Factor(length, 1),)), None)


def is_additive(masks: Sequence[Mask], dtype: ir.DataType | None) -> bool:
    """Whether one added tensor can stand for these masks: each fill must hide the scores that it would be added to."""
    fills = [mask.fill for mask in masks if mask.fill is not None]
    if all(fill <= _ABSORBS_SCORES for fill in fills):
        return True
    return len(masks) == 1 and fills[0] <= GIVES_ZERO_WEIGHT and lowest(dtype) <= _ABSORBS_SCORES


def assume_hidden(match: Match, masks: Sequence[Mask], *, as_causal: bool) -> None:
    """State what it takes to turn these masks into a causal flag, or else their fills into one added tensor."""
    for mask in masks:
        number = mask.fill
        if number is None and as_causal:
            number = match.given(_triangle(mask.tensor, (mask.tensor.shape or ())[-2:])[1])
        if number is not None and number > _ABSORBS_SCORES:
            match.assume(f"attention scores lie far above {number:g}, the number that hides masked ones")


def may_round_scores_away(mask: Mask) -> bool:
    """Whether a half-precision mask may lower a whole row by a large finite number.

    Such a row gets equal weights if the sum is rounded to half precision, and its unmasked weights if the sum is
    taken in float32. ONNX Runtime on the CPU uses float32 for separate ops, but not inside Attention.
    """
    tensor = mask.tensor
    if mask.fill is not None or tensor.dtype not in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
        return False
    if tensor.is_constant and tensor.rank:
        return bool((tensor.array.astype(float).max(-1) < _HALF_PRECISION_SAFE).any())
    while tensor.op in _COPY_FIRST_INPUT and not tensor.is_constant:
        tensor = tensor.inputs[0]
    choices = tensor.inputs[1:] if tensor.op == "Where" else [tensor]
    return any(low < _HALF_PRECISION_SAFE and high > -math.inf for low, high in map(bounds, choices))


def additive(build: Builder, masks: Sequence[Mask], dtype: ir.DataType) -> Tensor:
    """One tensor to add to the scores, for masks that are `is_additive`."""
    total = None
    for mask in masks:
        if mask.fill is None:
            total = mask.tensor if total is None else build.op.Add(total, mask.tensor)
            continue
        zero, fill = (np.array(number, dtype.numpy()) for number in (0, min(mask.fill, _ABSORBS_SCORES)))
        pair = (zero if total is None else total, fill)
        total = build.op.Where(mask.condition(build), *(pair if mask.keeps else pair[::-1]))
    assert total is not None
    return total


def for_standard_op(build: Builder, masks: Sequence[Mask], dtype: ir.DataType, *, zero_rows: bool) -> Tensor:
    """The mask with which Attention gives what Softmax gave, also in rows that are masked throughout.

    Softmax weighs the keys evenly in a row of the type's lowest number, and gives NaN for a row of minus infinity,
    unless the model then sets that to zero (`zero_rows`). ONNX Runtime's Attention gives zeros for both.
    """
    mask, floor = additive(build, masks, dtype), lowest(dtype)
    low = bounds(mask)[0]
    if low > floor or (mask.is_constant and mask.rank and (mask.array.astype(float).max(-1) > floor).all()):
        return mask
    # This factor takes the lowest number to the next one.
    shrink = 1 - float(ml_dtypes.finfo(dtype.numpy()).epsneg)  # type: ignore[no-untyped-call]
    choices = [each.scalar for each in mask.inputs[1:]] if mask.op == "Where" else []
    scalars = [number for number in choices if number is not None]
    if len(scalars) == 2 and mask.inputs[0].shape == mask.shape:
        if low == floor:
            lifted = (np.array(max(number, floor * shrink), dtype.numpy()) for number in scalars)
            return build.op.Where(mask.inputs[0], *lifted)
        if zero_rows and 0 in scalars:
            return mask.inputs[0] if scalars[0] == 0 else build.op.Not(mask.inputs[0])
    if low == floor:
        return build.op.Max(mask, floor * shrink)
    if zero_rows:
        return build.op.Mul(mask, shrink)
    open_rows = build.op.Greater(build.op.ReduceMax(mask, axes=[-1]), -math.inf)
    return build.op.Mul(mask, build.op.Where(open_rows, np.array(shrink, dtype.numpy()), np.array(0, dtype.numpy())))


def expanded(match: Match, build: Builder, mask: Tensor, square: Dims, sized_like: Sequence[Tensor]) -> Tensor:
    """A mask with one row for each query and one column for each key: runtimes broadcast only the other axes."""
    if (mask.shape or ())[-2:] == square:
        return mask
    return build.op.Expand(mask, sizes_tensor(match, build, square, sized_like))

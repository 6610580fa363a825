"""Output sizes of the operators that carry dynamic sizes along.

Rewrites rely on these, so each claims only what holds on every run. A rule returns one shape for each output, with
None for a size or a rank that it cannot prove, or raises `UnprovenError` to leave the node to ONNX's own inference.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.graph import ops, sizes
from surgery.graph.facts import SMALL, content, dims
from surgery.graph.schema import UNKNOWN, named_input, param
from surgery.graph.sizes import Dim, Dims

Shapes = Sequence[Sequence[Dim | None] | None]
ShapeRule = Callable[[ir.Node], Shapes]
SHAPE_RULES: dict[str, ShapeRule] = {}

TO_THE_END = 2**31 - 1  # exporters write this, or more, for an open-ended Slice
OPEN_END = 2**63 - 1  # what we write for one
_TYPE_SOURCES = {"Where": 1, "CastLike": 1, "QLinearWhere": 1, "QLinearConv": 7, "QGemm": 8}  # by default, input 0


class UnprovenError(Exception):
    """A rule lacks a fact that it needs."""


def _rule(*op_types: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(function: ShapeRule) -> ShapeRule:
        SHAPE_RULES.update(dict.fromkeys(" ".join(op_types).split(), function))
        return function

    return register


def result_type(node: ir.Node, index: int) -> ir.DataType | None:
    """The element type of an output of an operator that has a rule of ours."""
    if node.op_type in ops.PREDICATES:
        return ir.DataType.BOOL
    match node.op_type:
        case "Shape" | "Size" | "NonZero":
            return ir.DataType.INT64
        case "MaxPool" if index == 1:
            return ir.DataType.INT64
        case "QGemm" if len(node.inputs) < 9 or node.inputs[8] is None:
            return ir.DataType.FLOAT
        case "MatMulInteger" | "ConvInteger":
            return ir.DataType.INT32
        case "Cast":
            return ir.DataType(param(node, "to"))
        case "ConstantOfShape":
            fill = param(node, "value")
            return ir.DataType.FLOAT if fill is None else ir.DataType(fill.dtype)
    source = node.inputs[2 if (node.op_type, index) == ("Attention", 2) else _TYPE_SOURCES.get(node.op_type, 0)]
    return None if source is None else source.dtype


def shape_of(node: ir.Node, index: int = 0) -> Dims:
    if (shape := dims(node.inputs[index])) is None:
        raise UnprovenError
    return shape


def known(node: ir.Node, name: str, default: Any = None) -> Any:
    """A parameter's value. Raises `UnprovenError` if it is computed at run time."""
    if (value := param(node, name, default)) is UNKNOWN:
        raise UnprovenError
    return value


def listed(node: ir.Node, name: str) -> list[Any] | None:
    """A list parameter, or None if it is omitted. Each item is a number, a dynamic size, or None if unknown."""
    if (value := named_input(node, name)) is None:
        given = known(node, name)
        return None if given is None else list(given)
    if (elements := content(value)) is not None:
        return list(elements.reshape(-1).tolist())
    shape = dims(value)
    if shape is None or not isinstance(count := sizes.product(shape), int) or count > SMALL:
        raise UnprovenError
    return [None] * count


def slice_window(size: Dim, start: Dim | None, end: Dim | None) -> tuple[Dim, Dim] | None:
    """The bounds that a forward Slice really uses, once they are wrapped and clamped."""

    def clamp(index: Dim | None) -> Dim | None:
        if index is None:
            return None
        if isinstance(index, int) and abs(index) >= TO_THE_END and not isinstance(size, int):
            return size if index > 0 else 0
        if sizes.least(index) >= 0:
            return sizes.minimum(index, size)
        return sizes.maximum(size + index, 0) if sizes.at_most(index, -1) else None

    first, last = clamp(start), clamp(end)
    return None if first is None or last is None else (first, last)


def backward_range(size: int, start: int, end: int, step: int) -> range:
    """The indices of a Slice with a negative step, whose start is clamped differently from Python's."""
    start, end = (index + size if index < 0 else index for index in (start, end))
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def disputed(end: int, step: int) -> bool:
    """Whether a Slice goes backwards to the largest integer: empty by the standard, but whole in ONNX Runtime."""
    return step < 0 and end >= TO_THE_END


def slice_parts(node: ir.Node) -> list[tuple[int, Any, Any, int]]:
    """A Slice as (axis, start, end, step) entries."""
    starts, ends = listed(node, "starts") or [], listed(node, "ends") or []
    axes, steps = known(node, "axes") or range(len(starts)), known(node, "steps") or [1] * len(starts)
    return list(zip(axes, starts, ends, steps, strict=True))


def extent(dim: Dim | None) -> Dim | None:
    """A requested size as the size of a result, which cannot be negative."""
    return None if dim is None else sizes.maximum(dim, 0)


@_rule(
    *ops.UNARY,
    *ops.NORMALISING - {"RMSNormalization"},  # whose result has the type of its scale
    "BatchNormalization CastLike CumSum RotaryEmbedding ScatterElements ScatterND Trilu",
)
def _same(node: ir.Node) -> Shapes:
    return [shape_of(node)]


@_rule(*ops.BROADCASTING - {"PRelu"})  # which broadcasts only its slope
def _broadcast(node: ir.Node) -> Shapes:
    if "broadcast" in node.attributes:  # before opset 7, axes were aligned another way
        raise UnprovenError
    return [sizes.broadcast_shapes(*(shape_of(node, index) for index in range(len(node.inputs))))]


@_rule("MatMul MatMulInteger")
def _matmul(node: ir.Node) -> Shapes:
    a, b = shape_of(node, 0), shape_of(node, 1)
    return [(*sizes.broadcast_shapes(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))]


@_rule("Gemm")
def _gemm(node: ir.Node) -> Shapes:
    return [(shape_of(node, 0)[bool(known(node, "transA"))], shape_of(node, 1)[not known(node, "transB")])]


@_rule("GlobalAveragePool GlobalMaxPool")
def _global_pool(node: ir.Node) -> Shapes:
    shape = shape_of(node)
    return [(*shape[:2], *[1] * (len(shape) - 2))]


@_rule(*ops.REDUCTIONS)
def _reduce(node: ir.Node) -> Shapes:
    shape, axes, keep = shape_of(node), known(node, "axes"), known(node, "keepdims")
    if not axes and known(node, "noop_with_empty_axes"):
        return [shape]
    reduced = {axis % len(shape) for axis in axes or range(len(shape))}
    return [[1 if axis in reduced else dim for axis, dim in enumerate(shape) if keep or axis not in reduced]]


@_rule("Reshape")
def _reshape(node: ir.Node) -> Shapes:
    source, target = dims(node.inputs[0]), listed(node, "shape") or []
    result: list[Dim | None] = []
    for axis, dim in enumerate(target):
        if dim == 0 and not known(node, "allowzero"):
            result.append(None if source is None else source[axis])
        elif dim is None or sizes.least(dim) < 0:  # a computed entry may be the -1
            result.append(None)
        else:  # or the 0, which copies the source's size
            copy_agrees = source is not None and source[axis : axis + 1] in ((), (dim,))
            result.append(dim if sizes.least(dim) >= 1 or copy_agrees or known(node, "allowzero") else None)
    if source is not None and result.count(None) == 1:
        left, divisors = list(source), []
        for dim in (dim for dim in result if dim is not None):
            if dim in left and dim != 0:
                left.remove(dim)
            else:
                divisors.append(dim)
        if 0 not in divisors:
            result[result.index(None)] = sizes.floor_divide(sizes.product(left), sizes.product(divisors))
    return [result]


@_rule("Flatten")
def _flatten(node: ir.Node) -> Shapes:
    shape, axis = shape_of(node), known(node, "axis")
    return [(sizes.product(shape[:axis]), sizes.product(shape[axis:]))]


@_rule("Transpose")
def _transpose(node: ir.Node) -> Shapes:
    shape, order = shape_of(node), known(node, "perm")
    return [[shape[axis] for axis in order] if order else shape[::-1]]


@_rule("Squeeze")
def _squeeze(node: ir.Node) -> Shapes:
    shape, axes = shape_of(node), known(node, "axes")
    if axes == []:  # ONNX drops no axis, and the runtime every one of size 1
        return [shape if all(sizes.least(dim) > 1 or dim == 0 for dim in shape) else None]
    if axes is None:
        if not all(isinstance(dim, int) for dim in shape):
            raise UnprovenError
        return [[dim for dim in shape if dim != 1]]
    dropped = {axis % len(shape) for axis in axes}
    return [[dim for axis, dim in enumerate(shape) if axis not in dropped]]


@_rule("Unsqueeze")
def _unsqueeze(node: ir.Node) -> Shapes:
    result, axes = list(shape_of(node)), known(node, "axes")
    axes = axes if isinstance(axes, list) else [axes]
    for axis in sorted(axis % (len(result) + len(axes)) for axis in axes):
        result.insert(axis, 1)
    return [result]


@_rule("Concat")
def _concat(node: ir.Node) -> Shapes:
    parts, axis = [shape_of(node, index) for index in range(len(node.inputs))], known(node, "axis")
    filled = [part for part in parts if sizes.least(part[axis]) >= 1]  # the runtime ignores an empty part's sizes
    result: list[Dim | None] = []
    for column in zip(*filled or parts, strict=True):
        simplest = min(column, key=lambda dim: 0 if isinstance(dim, int) else len(str(dim)))
        result.append(simplest if filled or len(set(column)) == 1 else None)
    result[axis] = sum(part[axis] for part in parts)
    return [result]


@_rule("Split")
def _split(node: ir.Node) -> Shapes:
    shape, parts, count = shape_of(node), listed(node, "split"), len(node.outputs)
    axis = known(node, "axis", 0) % len(shape)
    if not parts:
        part = sizes.floor_divide(shape[axis] + count - 1, count)
        parts = [*[part] * (count - 1), shape[axis] - part * (count - 1) if "num_outputs" in node.attributes else part]
    return [(*shape[:axis], extent(part), *shape[axis + 1 :]) for part in parts]


@_rule("Slice")
def _slice(node: ir.Node) -> Shapes:
    shape = shape_of(node)
    result: list[Dim | None] = list(shape)
    for axis, start, end, step in slice_parts(node):
        size, result[axis] = shape[axis], None
        if step > 0 and (window := slice_window(size, start, end)):
            result[axis] = sizes.floor_divide(sizes.maximum(window[1] - window[0], 0) + step - 1, step)
        elif step < 0 and isinstance(start, int) and isinstance(end, int) and not disputed(end, step):
            if isinstance(size, int):
                result[axis] = len(backward_range(size, start, end, step))
            elif (start, step) == (-1, -1) and end <= -TO_THE_END:
                result[axis] = size
    return [result]


@_rule("Gather")
def _gather(node: ir.Node) -> Shapes:
    shape = shape_of(node)
    axis = known(node, "axis") % len(shape)
    return [(*shape[:axis], *shape_of(node, 1), *shape[axis + 1 :])]


@_rule("Expand")
def _expand(node: ir.Node) -> Shapes:
    shape, target = shape_of(node), listed(node, "shape") or []
    rank = max(len(shape), len(target))
    pairs = zip([1] * (rank - len(shape)) + list(shape), [1] * (rank - len(target)) + target, strict=True)
    return [[_stretched(have, extent(want)) for have, want in pairs]]


def _stretched(have: Dim, want: Dim | None) -> Dim | None:
    if want is None:
        return have if isinstance(have, int) and have != 1 else None
    return sizes.broadcast(have, want)


@_rule("ConstantOfShape")
def _constant_of_shape(node: ir.Node) -> Shapes:
    return [[extent(dim) for dim in listed(node, "input") or []]]


@_rule("Shape")
def _shape(node: ir.Node) -> Shapes:
    return [(len(shape_of(node)[known(node, "start", 0) : known(node, "end")]),)]


@_rule("Size")
def _size(node: ir.Node) -> Shapes:
    return [()]


@_rule("Range")
def _range(node: ir.Node) -> Shapes:
    start, limit, delta = ((listed(node, name) or [None])[0] for name in ("start", "limit", "delta"))
    if isinstance(delta, float) and isinstance(start, float) and isinstance(limit, float):
        counts = {  # the runtime and ONNX round at different points
            max(math.ceil(quotient), 0)
            for length in (limit - start, float(np.float32(limit - start)))
            for quotient in (length / delta, float(np.float32(length / delta)))
        }
        return [(counts.pop() if len(counts) == 1 else None,)]
    if not isinstance(delta, int) or delta <= 0 or start is None or limit is None:
        raise UnprovenError
    return [(sizes.floor_divide(sizes.maximum(limit - start, 0) + delta - 1, delta),)]


@_rule("Pad")
def _pad(node: ir.Node) -> Shapes:
    shape, pads = shape_of(node), listed(node, "pads") or []
    result: list[Dim | None] = list(shape)
    axes = known(node, "axes") or range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        result[axis] = None if before is None or after is None else extent(shape[axis] + before + after)
    return [result]


@_rule("Tile")
def _tile(node: ir.Node) -> Shapes:
    pairs = zip(shape_of(node), listed(node, "repeats") or [], strict=True)
    return [[None if times is None else extent(dim * times) for dim, times in pairs]]


@_rule("NonZero")
def _non_zero(node: ir.Node) -> Shapes:
    return [(len(shape_of(node)) or None, None)]  # for a scalar, the runtime gives one row and ONNX none

"""Two ops in a row that one can do."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from surgery.graph import ops, sizes
from surgery.graph.facts import SMALL
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.queries import attributes_of, plain_op

_MERGED_REDUCTIONS = ops.REDUCTIONS - {"ReduceLogSum", "ReduceSumSquare"}
_MODERATE = 2.0**20  # factors between this and its reciprocal can be regrouped without overflow

Merger = Callable[[Builder, Tensor], Tensor | None]
_MERGERS: dict[str, list[Merger]] = {}


def _merges(*op_types: str) -> Callable[[Merger], Merger]:
    def register(merger: Merger) -> Merger:
        for op_type in " ".join(op_types).split():
            _MERGERS.setdefault(op_type, []).append(merger)
        return merger

    return register


def _unshared_op(tensor: Tensor) -> str:
    """The op that makes a tensor, if the tensor has one reader. Otherwise empty."""
    op_type = plain_op(tensor)
    return op_type if op_type and tensor.use_count == 1 else ""


def _axis(tensor: Tensor) -> int:
    axis: int = tensor.param("axis", 0)
    return axis % tensor.rank if tensor.rank else axis


@_merges("Concat")
def _flat_concat(build: Builder, y: Tensor) -> Tensor | None:
    parts = y.inputs
    if plain_op(parts[0]) == "Split" and parts == parts[0].outputs and _axis(parts[0]) == _axis(y):
        parts[0].allow("split")
        return parts[0].inputs[0]
    nested = {part for part in parts if plain_op(part) == "Concat" and part.use_count == 1 and _axis(part) == _axis(y)}
    flat = [each for part in parts for each in (part.inputs if part in nested else [part])]
    return build.op.Concat(*flat, axis=y.param("axis")) if nested and len(flat) <= SMALL else None


@_merges("Unsqueeze Squeeze")
def _kept_axes(build: Builder, y: Tensor) -> Tensor | None:
    reduced, keeps = y.inputs[0], y.op == "Unsqueeze"
    if _unshared_op(reduced) not in _MERGED_REDUCTIONS or bool(reduced.param("keepdims")) == keeps:
        return None
    x, axes, changed = reduced.inputs[0], reduced.param("axes"), y.param("axes")
    if not x.rank or not all(isinstance(each, list) and each for each in (axes, changed)):
        return None
    if sorted(axis % x.rank for axis in axes) != sorted(axis % x.rank for axis in changed):
        return None
    return build.node(reduced.op, x, axes=axes, keepdims=int(keeps))[0]


def _clamp(y: Tensor) -> tuple[Tensor, float, float] | None:
    """The input and the constant bounds of a Relu, Clip, Min or Max."""
    op_type, (x, *others) = plain_op(y), y.inputs or [y]
    if op_type == "Relu":
        return x, 0, math.inf
    if op_type == "Clip":
        low, high = y.param("min", -math.inf), y.param("max", math.inf)
        return (x, low, high) if isinstance(low, float) and isinstance(high, float) and low <= high else None
    if op_type in ("Min", "Max") and len(others) == 1:
        for operand, bound in ((x, others[0]), (others[0], x)):
            if bound.rank == 0 and (number := bound.scalar) is not None and not math.isnan(number):
                return (operand, number, math.inf) if op_type == "Max" else (operand, -math.inf, number)
    return None


@_merges("Relu Clip Min Max")
def _one_clip(build: Builder, y: Tensor) -> Tensor | None:
    if y.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16) or (outer := _clamp(y)) is None:
        return None
    if not _unshared_op(outer[0]) or (inner := _clamp(outer[0])) is None:
        return None
    low, high = (min(max(bound, outer[1]), outer[2]) for bound in inner[1:])
    # A Clip with an omitted bound would turn infinity into the largest finite number.
    return build.op.Clip(inner[0], min=float(low), max=float(high)) if math.isfinite(high - low) else None


def _factor(y: Tensor) -> tuple[Tensor, float] | None:
    if plain_op(y) not in ("Mul", "Div") or y.dtype not in (ir.DataType.FLOAT, ir.DataType.DOUBLE):
        return None
    for x, constant in (y.inputs, y.inputs[::-1]) if y.op == "Mul" else (y.inputs,):
        if constant.rank == 0 and (number := constant.scalar) is not None and 1 / _MODERATE < abs(number) < _MODERATE:
            return x, number if y.op == "Mul" else 1 / number
    return None


@_merges("Mul Div")
def _one_factor(build: Builder, y: Tensor) -> Tensor | None:
    if (outer := _factor(y)) is None or (inner := _factor(outer[0])) is None or not _unshared_op(outer[0]):
        return None
    # Rounding after a factor would turn a last-bit difference into a whole step.
    if y.use_count > SMALL or any(reader.op in ("Floor", "Ceil", "Round", "Cast") for reader in y.readers):
        return None
    return build.op.Mul(inner[0], inner[1] * outer[1])


@_merges("Add Sub Mul Div Pow And Or Xor Where", *sorted(ops.COMPARISONS))
def _without_expand(build: Builder, y: Tensor) -> Tensor | None:
    operands = y.inputs
    for index, operand in enumerate(operands):
        if _unshared_op(operand) == "Expand" and "broadcast" not in attributes_of(y.node):
            smaller = [*operands[:index], operand.inputs[0], *operands[index + 1 :]]
            shapes = [each.shape for each in smaller if each.shape is not None]
            if len(shapes) == len(smaller) and sizes.broadcast_shapes(*shapes) == y.shape:
                return build.node(y.op, *smaller)[0]
    return None


@_merges("Gemm")
def _transposing_gemm(build: Builder, y: Tensor) -> Tensor | None:
    operands = y.inputs
    for index, flag in enumerate(("transA", "transB")):
        operand = operands[index]
        if _unshared_op(operand) == "Transpose" and operand.param("perm", [1, 0]) == [1, 0]:
            operands[index] = operand.inputs[0]
            return build.op.Gemm(*operands, **attributes_of(y.node) | {flag: 1 - y.param(flag)})
    return None


@_merges("Cast")
def _filled_in_its_type(build: Builder, y: Tensor) -> Tensor | None:
    filled, types = y.inputs[0], ir.DataType
    if _unshared_op(filled) != "ConstantOfShape" or y.dtype is None:
        return None
    fill = filled.param("value")
    number = 0 if fill is None else fill.numpy().item()
    if number not in (0, 1) or y.dtype not in (types.BOOL, types.INT32, types.INT64, types.FLOAT16, types.FLOAT):
        return None
    return build.op.ConstantOfShape(filled.inputs[0], value=ir.Tensor(np.array([number], y.dtype.numpy())))


@rule(op[" ".join(_MERGERS)](...), title="Neighbours that one op can do", grouped=True)
def merge_neighbours(match: Match, build: Builder) -> Replacement | None:
    """Merge an op into its only reader, where one op does the work of both.

    Concat into Concat on the same axis; a Split that a Concat undoes; a reduction and the Squeeze or Unsqueeze of its
    axes; Relu, Clip, Min and Max into one Clip; two scalar factors; an Expand into an op that broadcasts anyway;
    Transpose into Gemm; and a Cast of zeros or ones. Sums of constants stay, since their order can matter.
    """
    mergers = _MERGERS.get(plain_op(match.root), [])
    return next((merged for merger in mergers if (merged := merger(build, match.root)) is not None), None)

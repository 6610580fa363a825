"""Scaling vectors to length 1."""

import math
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery.rewrite import Builder, Match, Tensor, only_with, op, rule
from surgery.rules.recognise.algebra import operands_below, over
from surgery.rules.recognise.curves import bounds_at
from surgery.rules.recognise.moments import reduction_at, square_at


@dataclass(frozen=True)
class _Length:
    """The length of `x` along `axes`, and the guards against a length of zero in the order in which they apply."""

    x: Tensor
    axes: tuple[int, ...]
    rooted: bool
    steps: tuple[tuple[str, float], ...]  # "Max", "Add", and "Sqrt" where it is not part of the reduction
    parts: tuple[Tensor, ...]


def _length_at(result: Tensor, depth: int = 0) -> _Length | None:
    if (norm := reduction_at(result, "ReduceL2")) is not None:
        return _Length(norm.x, norm.axes, True, (), (result,))
    if (total := reduction_at(result, "ReduceSumSquare")) is not None:
        return _Length(total.x, total.axes, False, (), (result,))
    if (total := reduction_at(result, "ReduceSum")) is not None:
        square = square_at(total.x)
        return None if square is None else _Length(square[0], total.axes, False, (), (*square[1], result))
    if depth > 4 or (step := _step_at(result)) is None or (inner := _length_at(step[0], depth + 1)) is None:
        return None
    _, kind, number = step
    inner = replace(inner, parts=(*inner.parts, result))
    if kind == "Expand":
        return inner if result.shape is not None and result.shape == inner.x.shape else None
    if kind == "Sqrt":
        steps = (*inner.steps, (kind, number)) if inner.steps else ()
        return None if inner.rooted else replace(inner, rooted=True, steps=steps)
    return replace(inner, steps=(*inner.steps, (kind, number)))


def _step_at(result: Tensor) -> tuple[Tensor, str, float] | None:
    if result.op in ("Sqrt", "Expand"):
        return result.inputs[0], result.op, 0
    if result.op == "Pow" and result.inputs[1].scalar == 0.5 and not result.inputs[1].rank:
        return result.inputs[0], "Sqrt", 0
    if result.op == "Add":
        operand, epsilon = sorted(result.inputs, key=lambda tensor: tensor.is_constant)
        number = epsilon.scalar
        return None if number is None or (epsilon.rank or 0) > (operand.rank or 0) else (operand, "Add", number)
    bounds = bounds_at(result)
    unbounded = bounds is not None and bounds[2] >= 3.4e38 and math.isfinite(bounds[1])  # old Clips stop at FLT_MAX
    return (bounds[0], "Max", bounds[1]) if bounds is not None and unbounded else None


@only_with("ReduceL2 ReduceSum ReduceSumSquare")
@rule(op["Div Mul"](...), title="L2 normalisation")
def l2_norm(match: Match, build: Builder) -> Tensor | None:
    """Fuse a division by a vector's length into one node.

    `y = x / sqrt(sum(x²))`, where an epsilon may be added or be a lower bound, under the root or outside it.
    LpNormalization has no epsilon, so only the bare form over one axis becomes that; the others become a function that
    keeps their guard.
    """
    for candidate in operands_below(match.root, 2):
        if (length := _length_at(candidate)) is None or not length.rooted:
            continue
        x = length.x
        quotient = over(match.root, x, candidate)
        if quotient is None or not quotient.equals({frozenset({(x, 1), (candidate, -1)}): 1}):
            continue
        match.take(*length.parts, *quotient.parts)
        axes = list(length.axes)
        match.detail = f"axis {', '.join(map(str, axes))}"
        if not length.steps and len(axes) == 1 and x.dtype != ir.DataType.BFLOAT16 and build.has("LpNormalization"):
            match.assume("no vector that is scaled to length 1 is all zeros, where the model gave NaN")
            return build.op.LpNormalization(x, axis=axes[0], p=2)
        apart = any(kind == "Sqrt" for kind, _ in length.steps)
        divisor = build.op.ReduceSumSquare(x, axes=axes) if apart else build.op.ReduceL2(x, axes=axes)
        for kind, number in length.steps:
            divisor = build.node(kind, divisor, *([] if kind == "Sqrt" else [number]))[0]
        return build.fuse("L2Normalize", build.op.Div(x, divisor), x=x)
    return None

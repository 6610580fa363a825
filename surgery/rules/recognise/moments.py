"""Recognise the statistics that norms are built from."""

from dataclasses import dataclass

from surgery.rewrite import Tensor
from surgery.rules.recognise.algebra import ONE, Polynomial, monomial, operands_below, over, past_no_ops, polynomial


@dataclass(frozen=True)
class Reduction:
    """A mean or sum of `x` that keeps its axes, or runs over all. They count from the end, so they need no rank."""

    x: Tensor
    axes: tuple[int, ...]
    result: Tensor


def reduction_at(result: Tensor, op_type: str = "ReduceMean") -> Reduction | None:
    if result.op == "GlobalAveragePool" and op_type == "ReduceMean" and result.rank is not None:
        return Reduction(result.inputs[0], tuple(range(2 - result.rank, 0)), result)
    if result.op != op_type or not isinstance(axes := result.param("axes", []), list):
        return None
    x = result.inputs[0]
    if not axes and not result.param("noop_with_empty_axes"):
        axes = list(range(x.rank or 0))
    if not axes or (x.rank is None and max(axes) >= 0):
        return None
    from_end = tuple(sorted({axis - (x.rank or 0) if axis >= 0 else axis for axis in axes}))
    # A scalar broadcasts as it would with all its axes kept.
    return Reduction(x, from_end, result) if result.param("keepdims") or len(from_end) == x.rank else None


@dataclass(frozen=True)
class Spread:
    """`(mean + epsilon) ** (power / 2)`, the standard deviation or its inverse."""

    result: Tensor
    mean: Reduction
    epsilon: float
    power: int
    parts: tuple[Tensor, ...]
    epsilon_outside: bool = False


def spread_at(result: Tensor) -> Spread | None:
    if result.op == "Add":
        root, epsilon = sorted(result.inputs, key=lambda tensor: tensor.is_constant)
        inner = spread_at(root) if root.op == "Sqrt" and epsilon.scalar is not None else None
        return None if inner is None else Spread(result, inner.mean, 0, 1, (*inner.parts, result), True)
    exponent = 0.5 if result.op == "Sqrt" else result.inputs[1].scalar if result.op == "Pow" else None
    if exponent not in (0.5, -0.5):
        return None
    for candidate in operands_below(result.inputs[0], 3):
        if (mean := reduction_at(candidate)) is not None and (total := over(result.inputs[0], candidate)) is not None:
            if total.has_only(monomial(candidate), ONE) and total[monomial(candidate)] == 1 and total[ONE] >= 0:
                return Spread(result, mean, total[ONE], 1 if exponent > 0 else -1, (candidate, *total.parts, result))
            break
    return None


def square_at(result: Tensor) -> tuple[Tensor, tuple[Tensor, ...]] | None:
    """The tensor that `result` is the square of, and the ops in between."""
    for base in operands_below(result, 3):
        if (square := over(result, base)) is not None and square.equals({monomial(base, base): 1}):
            base, skipped = past_no_ops(base)
            return base, (*skipped, *square.parts)
    return None


def centred_at(result: Tensor) -> tuple[Reduction, Polynomial] | None:
    """The mean and the difference, if `result` is `x - mean(x)` or `mean(x) - x`: both have the same square."""
    for candidate in operands_below(result, 2):
        if (mean := reduction_at(candidate)) is None:
            continue
        x, skipped = past_no_ops(mean.x)
        difference = polynomial(result, (x, candidate).__contains__)
        if difference and any(difference.equals({monomial(x): s, monomial(candidate): -s}) for s in (1, -1)):
            parts = (*skipped, candidate, *difference.parts)
            return Reduction(x, mean.axes, candidate), Polynomial(difference.terms, parts, difference.dtype)
    return None

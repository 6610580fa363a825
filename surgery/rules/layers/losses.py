"""Smooth L1 and Huber losses."""

from dataclasses import dataclass

from surgery.graph import ops
from surgery.rewrite import Builder, Match, Replacement, Tensor, only_with, op, rule
from surgery.rules.recognise.algebra import ONE, Polynomial, monomial, operands_below, over
from surgery.rules.recognise.curves import bounds_at
from surgery.rules.recognise.queries import only_reader


@dataclass(frozen=True)
class _Loss:
    """`slope * smooth_l1(difference, beta)`. Huber's slope is its threshold."""

    absolute: Tensor
    beta: float
    slope: float
    parts: tuple[Tensor, ...]
    flaw: str | None = None


def _chosen(result: Tensor) -> _Loss | None:
    """The form with a Where between the two branches."""
    condition, near, far = result.inputs
    if condition.op not in ops.INEQUALITIES:
        return None
    absolute, limit = condition.inputs
    if (absolute.scalar is not None) != condition.op.startswith("Greater"):
        near, far = far, near
    if absolute.scalar is not None:
        absolute, limit = limit, absolute
    if absolute.op != "Abs" or (beta := limit.scalar) is None or beta <= 0 or (limit.rank or 0) > (absolute.rank or 0):
        return None
    difference = absolute.inputs[0]
    curved, straight = over(near, absolute, difference), over(far, absolute)
    if curved is None or straight is None or not straight.has_only(monomial(absolute), ONE):
        return None
    squares = (monomial(absolute, absolute), monomial(difference, difference))
    if not curved.has_only(*squares) or not (slope := straight[monomial(absolute)]):
        return None
    joined = curved.close(sum(curved.terms.values()), slope / beta / 2) and curved.close(
        straight[ONE], -slope * beta / 2
    )
    flaw = None if joined else f"the two branches do not meet smoothly at {beta:.6g}"
    return _Loss(absolute, beta, slope, (absolute, condition, *curved.parts, *straight.parts, result), flaw)


def _clamped(result: Tensor) -> _Loss | None:
    """The form `0.5 q² + delta (|d| - q)` with `q = min(|d|, delta)`."""
    for clamp in operands_below(result, 4):
        if (bounds := bounds_at(clamp)) is None or bounds[0].op != "Abs" or bounds[1] > 0 or not 0 < bounds[2] < 1e30:
            continue
        absolute, _, beta = bounds
        whole: Polynomial | None = over(result, absolute, clamp)
        if whole is not None and (slope := whole[monomial(absolute)]):
            wanted = {monomial(absolute): slope, monomial(clamp): -slope, monomial(clamp, clamp): slope / beta / 2}
            return _Loss(absolute, beta, slope, (absolute, clamp, *whole.parts)) if whole.equals(wanted) else None
    return None


@only_with("Abs")
@rule(op["Where Add"](...), title="Smooth L1")
def smooth_l1(match: Match, build: Builder) -> Replacement:
    """Fuse a smooth L1 or Huber loss into one node.

    With `d = prediction - target`, the loss is `0.5 d² / beta` where `|d| < beta` and `|d| - 0.5 beta` elsewhere;
    Huber is `beta` times that. The branches are chosen by a Where or a Min. A Cast that widens an input and a mean or
    sum of the result are taken in, so mixed inputs give the wider type. It becomes a function.
    """
    loss = match.given(_chosen(match.root) if match.root.op == "Where" else _clamped(match.root))
    match.expect(match.root.is_float)
    match.take(*loss.parts)
    match.require(loss.flaw is None, loss.flaw or "", match.root)
    match.detail = f"beta {loss.beta:.6g}"
    difference = loss.absolute.inputs[0]
    inputs = {"difference": difference}
    if difference.op == "Sub" and difference.use_count <= 3 and set(difference.readers) <= set(loss.parts):
        match.take(difference, shared=True)
        sides = [_widened(match, build, side) for side in difference.inputs]
        inputs = {"prediction": sides[0][0], "target": sides[1][0]}
        difference = build.op.Sub(sides[0][1], sides[1][1])
    end, result = match.root, _written(build, build.op.Abs(difference), loss)
    reader = only_reader(end)
    if reader is not None and reader.op in ("ReduceMean", "ReduceSum") and reader.inputs[0] == end:
        match.take(reader)
        end, result = reader, build.copy([reader], {end: result})[reader]
    return {end: build.fuse("SmoothL1Loss" if loss.slope == 1 else "HuberLoss", result, **inputs)}


def _written(build: Builder, absolute: Tensor, loss: _Loss) -> Tensor:
    """The loss with a Where, or with a Min on a target that cannot choose."""
    chooses = build.has("Where") and build.has("Less")
    near = absolute if chooses else build.op.Min(absolute, loss.beta)
    curved = build.op.Mul(build.op.Mul(near, near), loss.slope / loss.beta / 2)
    straight = build.op.Sub(absolute, loss.beta / 2 if chooses else near)
    straight = straight if loss.slope == 1 else build.op.Mul(straight, loss.slope)
    if chooses:
        return build.op.Where(build.op.Less(absolute, loss.beta), curved, straight)
    return build.op.Add(curved, straight)


def _widened(match: Match, build: Builder, side: Tensor) -> tuple[Tensor, Tensor]:
    """An operand before a Cast that widens it, and that Cast built again."""
    source = side.inputs[0] if side.op == "Cast" else side
    if (
        not source.is_float
        or source.dtype is None
        or side.dtype is None
        or source.dtype.bitwidth >= side.dtype.bitwidth
    ):
        return side, side
    match.take(side, shared=True)
    return source, build.op.Cast(source, to=side.dtype)

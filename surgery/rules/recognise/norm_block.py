"""Recognise a spelled-out layer norm or RMS norm, with its scale and shift."""

from dataclasses import dataclass

import onnx_ir as ir

from surgery.rewrite import Match, Tensor, op
from surgery.rules.recognise.affine import Coefficient, is_vector, scale_and_shift
from surgery.rules.recognise.algebra import operands_below, polynomial
from surgery.rules.recognise.moments import Reduction, Spread, centred_at, spread_at, square_at
from surgery.rules.recognise.queries import only_reader

_HALF = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


NORM_ENDS = op["Add Sub Mul Div Cast"](...)


@dataclass(frozen=True)
class Norm:
    """`(x - mean) / spread * scale + shift`."""

    x: Tensor  # before the Cast to float, where the core is wider than the model
    core_type: ir.DataType | None
    mean: Reduction | None  # None for RMS norm
    spread: Spread
    scale: Coefficient
    shift: Coefficient
    parts: tuple[Tensor, ...]  # the results of its ops
    shared: tuple[Tensor, ...]  # those that other nodes may read too

    @property
    def axes(self) -> tuple[int, ...]:
        return self.spread.mean.axes


def norm_at(result: Tensor) -> Norm | None:
    """The norm that ends at `result`, if there is one."""
    if not result.is_float:
        return None
    for candidate in operands_below(result, 7, through_casts=True):
        if candidate == result or (spread := spread_at(candidate)) is None:
            continue
        if (square := square_at(spread.mean.x)) is None:
            return None
        centred = centred_at(square[0])
        if centred is not None and (
            norm := _with_scale_and_shift(result, spread, centred[0], (*centred[1].parts, *square[1]))
        ):
            return norm
        return _with_scale_and_shift(result, spread, None, square[1], square[0])
    return None


def _with_scale_and_shift(
    result: Tensor, spread: Spread, mean: Reduction | None, inner: tuple[Tensor, ...], x: Tensor | None = None
) -> Norm | None:
    x = mean.x if mean else x
    assert x is not None
    core = {x, spread.result, *([mean.result] if mean else [])}
    whole = polynomial(result, lambda tensor: tensor in core or is_vector(tensor), through_casts=True)
    inverse = (spread.result, -spread.power)
    normalised = {frozenset({(x, 1), inverse}): 1} | ({frozenset({(mean.result, 1), inverse}): -1} if mean else {})
    if whole is None or (affine := scale_and_shift(whole, normalised)) is None:
        return None
    axes, casts = spread.mean.axes, [t for t in whole.parts if t.op == "Cast" and t.dtype != t.inputs[0].dtype]
    weights = [weight for coefficient in affine for weight in coefficient.weights]
    if not all(coefficient.varies_only_along(axes) for coefficient in affine) or (mean is None and affine[1].terms):
        return None
    if any(weight.dtype != result.dtype or (weight.rank or 0) > (x.rank or -axes[0]) for weight in weights):
        return None
    source, shared = x, []
    if casts:  # only a float core in a half-precision model: one Cast up at the start, and one back
        if len(casts) > 1 or x.op != "Cast" or x.dtype != ir.DataType.FLOAT or result.dtype not in _HALF:
            return None
        source, shared = x.inputs[0], [x]
    if source.dtype != result.dtype:
        return None
    parts = (*inner, *spread.parts, *whole.parts)
    # A no-op right after `x` may well be read by the residual path too.
    shared += [part for part in parts if part.op in ("Cast", "Identity") and part.inputs[0] == x]
    return Norm(source, x.dtype, mean, spread, *affine, parts, tuple(shared))


def take_norm(match: Match, *, centred: bool) -> Norm:
    """The norm that ends at the root, with its ops taken. No match if the same norm goes on past the root."""
    norm = match.given(norm_at(match.root))
    match.expect((norm.mean is not None) == centred)
    reader = only_reader(match.root)
    longer = norm_at(reader) if reader is not None and reader.op in NORM_ENDS.roots else None
    match.expect(longer is None or longer.spread.result != norm.spread.result)
    match.take(*norm.parts)
    match.take(*norm.shared, shared=True)
    match.require(not norm.spread.epsilon_outside, "epsilon is added after the square root", norm.spread.result)
    if norm.mean is not None and norm.mean.axes != norm.axes:
        reason = f"the mean runs over axes {list(norm.mean.axes)}, and the variance over {list(norm.axes)}"
        match.refuse(reason, norm.spread.mean.result)
    widths = [norm.x.shape[axis] for axis in norm.axes] if norm.x.shape else []
    if widths and all(isinstance(width, int) for width in widths):
        match.detail = f"{' x '.join(map(str, widths))} features"
    return norm

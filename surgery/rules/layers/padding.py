"""An explicit Pad before an op that can pad by itself."""

import math

from surgery.graph import UNKNOWN
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.queries import attributes_of, plain_op

_WINDOW_OPS = ("Conv", "AveragePool", "MaxPool")
_FEW_READERS = 8


@rule(op[" ".join(_WINDOW_OPS)](op.Pad(...).named("padded"), ...), title="Pad into Conv or pool")
def fold_pad(match: Match, build: Builder, padded: Tensor) -> Replacement | None:
    """Fold a Pad into the Conv, AveragePool or MaxPool after it.

    The Pad adds a constant border to the spatial axes. It is zero before a Conv; zero before an AveragePool that has
    no padding or counts its own; and minus infinity before a MaxPool, or zero where a Relu comes first. A pool does not
    round its size up, and its padding stays narrower than its window.
    """
    y, kind = match.root, plain_op(match.root)
    if not kind or not plain_op(padded):
        return None
    pads = match.given(_spatial_pads(padded))
    mode = padded.param("mode")
    match.require(mode == "constant", f"the Pad's mode is {mode}, and {kind} pads only with a constant", padded)
    match.require(min(pads) >= 0, "the Pad also crops", padded)
    automatic = y.param("auto_pad").startswith("SAME")
    match.require(not automatic, f"the {kind} works out its own padding from the padded size", y)
    own = y.param("pads") or [0] * len(pads)
    attributes = attributes_of(y.node)
    attributes.update(pads=[a + b for a, b in zip(pads, own, strict=True)], auto_pad=None)
    _check_fill(match, padded, kind)
    if kind != "Conv":
        _check_pool(match, y, pads, own)
    if kind == "AveragePool":
        y.allow("count_include_pad")  # `_check_pool` has seen to the pool's own padding
        attributes["count_include_pad"] = 1
    if padded.use_count <= _FEW_READERS and padded.use_count == sum(r.op in _WINDOW_OPS for r in padded.readers):
        match.take(padded, shared=True)
    match.detail = f"{kind}, pads {pads}"
    return build.node(kind, padded.inputs[0], *y.inputs[1:], **attributes)[0]


def _spatial_pads(padded: Tensor) -> list[int] | None:
    """The pads as a Conv lists them. None where they are computed, all zero, or touch the batch or the channels."""
    pads, axes = padded.param("pads", UNKNOWN), padded.param("axes")
    if UNKNOWN in (pads, axes) or not any(pads) or (axes is not None and padded.rank is None):
        return None
    count = len(pads) // 2
    rank = padded.rank or count
    before, after = [0] * rank, [0] * rank
    for index, axis in enumerate(axes or range(count)):
        before[axis], after[axis] = pads[index], pads[index + count]
    return None if any(before[:2] + after[:2]) else before[2:] + after[2:]


def _check_fill(match: Match, padded: Tensor, kind: str) -> None:
    given = padded.input(2)
    fill = padded.param("value", 0.0) if given is None else given.scalar
    if fill is None:
        match.refuse("the Pad's value is computed at run time", padded)
    if kind != "MaxPool":
        match.require(fill == 0, f"the Pad fills with {fill:g}, and {kind} pads only with zeros", padded)
    elif fill != -math.inf and not (fill <= 0 and padded.inputs[0].op == "Relu"):
        match.refuse(f"the Pad's {fill:g} takes part in the maximum, and MaxPool's own padding does not", padded)


def _check_pool(match: Match, pool: Tensor, pads: list[int], own: list[int]) -> None:
    match.require(len(pool.outputs) == 1, "the MaxPool also gives indices, which count the padding", pool)
    match.require(not pool.param("ceil_mode"), "the pool rounds its size up, which depends on its own padding", pool)
    match.require(set(pool.param("dilations") or [1]) == {1}, "the pool's window is dilated", pool)
    narrow = all(a + b < size for a, b, size in zip(pads, own, pool.param("kernel_shape") * 2, strict=True))
    match.require(narrow, "the padding would be as wide as the pool's window", pool)
    if pool.op == "AveragePool" and any(own) and not pool.param("count_include_pad"):
        match.refuse("the Pad's zeros count towards the average, and the pool's own padding does not", pool)

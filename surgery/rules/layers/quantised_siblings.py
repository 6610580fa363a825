"""Block-quantised Linear layers that read one tensor, as one wider layer."""

from typing import Any

import numpy as np

from surgery.graph import Array
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.queries import attributes_of

_OP = "com.microsoft::MatMulNBits"
_WEIGHT, _SCALES, _ZERO_POINTS, _GROUPS, _BIAS = range(1, 6)  # its inputs


@rule(op[_OP](...), title="Sibling quantised Linears")
def quantised_siblings(match: Match, build: Builder) -> Replacement:
    """Let ONNX Runtime's MatMulNBits layers that read the same tensor share one product.

    `q, k, v = Split(MatMulNBits(x, [Wq Wk Wv]))`. Each output feature keeps its blocks, scales and zero points, so no
    weight is rounded again. The layers have the same bits, block size and accuracy level, and constant weights that
    nothing else reads.
    """
    root = match.root
    x, scheme = root.inputs[0], match.given(_scheme(root))
    siblings = [each for each in x.each_reader() if each.op == _OP and each.inputs[0] == x and _scheme(each) == scheme]
    match.expect(len(siblings) > 1 and siblings[0] == root and not x.is_weight)
    match.take(*siblings)
    widths: list[int] = [each.param("N") for each in siblings]
    match.detail = f"{root.param('K')} → " + " + ".join(map(str, widths))
    weights = [_joined(build, siblings, slot, widths) for slot in range(_WEIGHT, _BIAS + 1)]
    params = attributes_of(root.node) | {"N": sum(widths)}
    y = build.node("MatMulNBits", x, *weights, domain="com.microsoft", **params)[0]
    pieces = build.node("Split", y, outputs=len(widths), axis=(x.rank or 0) - 1, split=widths)
    return dict(zip(siblings, pieces, strict=True))


def _scheme(layer: Tensor) -> tuple[Any, ...] | None:
    """What two layers must agree on. None for one whose weights are not its own, with one row for each feature."""
    weights = [layer.input(slot) for slot in range(_WEIGHT, _BIAS + 1)]
    settings = attributes_of(layer.node)
    layer.allow(" ".join(settings))
    features = settings.pop("N", 0)
    if layer.input(_GROUPS) is not None or settings.get("weight_prepacked") or not features:
        return None
    if not all(each is None or (each.is_constant and each.use_count == 1 and each.data.size) for each in weights):
        return None
    rows = [each and (each.dtype, divmod(each.data.size, features)) for each in weights[:_ZERO_POINTS]]
    return None if any(row and row[1][1] for row in rows) else (settings, rows)


def _joined(build: Builder, siblings: list[Tensor], slot: int, widths: list[int]) -> Tensor | None:
    """The siblings' inputs at one slot, feature after feature. A bias that only some have is 0 for the others."""
    parts = [None if (each := sibling.input(slot)) is None else each.data for sibling in siblings]
    if (like := next((part for part in parts if part is not None), None)) is None:
        return None
    first, *rest = like.shape.numpy()
    shape = (first * sum(widths) // widths[[part is like for part in parts].index(True)], *rest)

    def compute() -> Array:
        pairs = zip(parts, widths, strict=True)
        return np.concatenate([np.zeros(n, like.dtype.numpy()) if p is None else p.numpy().ravel() for p, n in pairs])

    return build.weight(compute, like.dtype, shape)

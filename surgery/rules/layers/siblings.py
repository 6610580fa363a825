"""Linear layers that read one tensor, as one wider layer."""

from dataclasses import dataclass, replace

import numpy as np

from surgery.graph import Array, ops, stored
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import downstream
from surgery.rules.recognise.dense import Dense, bias_order, dense_at, per_feature, split_at, write_linear
from surgery.rules.recognise.queries import is_call, only_reader

_LONGEST_ACTIVATION = 8  # ops
_SMALL = 1024  # elements; storing a weight of this size twice costs nothing


@dataclass(frozen=True)
class _Sibling:
    dense: Dense
    result: Tensor
    between: tuple[Tensor, ...] = ()  # layout ops that come before the bias
    pieces: tuple[Tensor, ...] = ()  # the outputs of a Split that already divides its features

    @property
    def widths(self) -> list[int]:
        found = [(piece.shape or ())[-1] for piece in self.pieces]
        return [width for width in found if isinstance(width, int)] or [self.dense.features[1]]

    @property
    def cost(self) -> int:
        """How many ops the layer takes now, with functions inlined."""
        count = 1 if self.dense.parts[0].op == "Gemm" else len(self.dense.parts)
        return count + 1 if self.between or self.pieces else count


@rule(op["Add Gemm MatMul"](...), title="Sibling Linears")
def sibling_linears(match: Match, build: Builder) -> Replacement:
    """Let Linear layers that read the same tensor share one matrix product.

    `q, k, v = Split(x @ [Wq Wk Wv] + [bq bk bv])`. The weights are constants that nothing else reads, and a layer
    without a bias gets zeros. It is proposed where it leaves fewer ops, which two bare products do not, and for the
    gate and up products of `activation(x @ Wg) * (x @ Wu)`.
    """
    root = match.root
    x = match.given(dense_at(root)).x
    match.expect(not x.is_weight and x.use_count > 1 and x.value in match.given(root.node).inputs)
    match.given(_sibling(root, x))
    found = (sibling for reader in x.each_reader() if (sibling := _sibling(reader, x)) is not None)
    first = match.given(next(found, None))
    match.expect(root in (first.result, first.dense.parts[0]))
    siblings = [first, *found]
    match.expect(len(siblings) > 1)
    has_bias = any(sibling.dense.bias is not None for sibling in siblings)
    new_ops = 3 if has_bias and x.rank != 2 else 2  # MatMul and Add, or one product; and the Split
    match.expect(sum(sibling.cost for sibling in siblings) > new_ops or _is_gated(siblings))
    for sibling in siblings:
        match.take(*sibling.dense.parts, *sibling.between, sibling.result, *sibling.pieces)
    widths = [width for sibling in siblings for width in sibling.widths]
    inputs = siblings[0].dense.features[0]
    match.detail = f"{inputs} → " + " + ".join(map(str, widths))

    matrices = [sibling.dense.matrix() for sibling in siblings]
    vectors = [sibling.dense.vector() for sibling in siblings]

    def joined_bias() -> Array:
        return np.concatenate([vector().astype(np.float64) for vector in vectors])

    weight = build.weight(lambda: np.concatenate([matrix() for matrix in matrices], 1), x.dtype, (inputs, sum(widths)))
    bias = build.weight(joined_bias, x.dtype, (sum(widths),), name="bias") if has_bias else None
    axis = -1 if x.rank is None else x.rank - 1
    pieces = iter(
        build.node("Split", write_linear(build, x, weight, bias), outputs=len(widths), axis=axis, split=widths)
    )
    replacement = {old: next(pieces) for sibling in siblings for old in sibling.pieces or [sibling.result]}
    for sibling in (sibling for sibling in siblings if sibling.between):
        swap = {sibling.dense.parts[0]: replacement[sibling.result]}
        replacement[sibling.result] = build.copy(sibling.between, swap)[sibling.between[-1]]
    return replacement


def _is_gated(siblings: list[_Sibling]) -> bool:
    """Whether one of two layers is multiplied by an activation of the other."""
    for gate, up in (siblings, siblings[::-1]) if len(siblings) == 2 else ():
        if (product := only_reader(up.result)) is None or product.op != "Mul":
            continue
        level = set(product.inputs) - {up.result}
        for _ in range(_LONGEST_ACTIVATION):
            level = {x for each in level if each.op in ops.ELEMENTWISE for x in each.inputs}
            if gate.result in level:
                return True
    return False


def _sibling(reader: Tensor, x: Tensor) -> _Sibling | None:
    """The whole layer that starts at this reader of `x`."""
    dense = dense_at(reader)
    if dense is None or dense.x != x or not _is_private(dense.weight):
        return None
    sibling = _Sibling(dense, reader)
    if dense.bias is None and not is_call(reader):
        sibling = _with_bias(sibling)
    bias = sibling.dense.bias
    split = only_reader(sibling.result, ignoring_shape_readers=True)
    if (bias is not None and not bias.is_constant) or (split is not None and _folds_into(split, sibling)):
        return None
    if split is None or sibling.between or split.op != "Split" or is_call(split) or split.node is None:
        return sibling
    pieces = split.outputs
    widths = [piece.shape[-1] if piece.shape else None for piece in pieces]
    on_features = split.param("axis", 0) in (-1, (split.rank or 0) - 1) and len(pieces) == len(split.node.outputs)
    static = all(isinstance(width, int) for width in widths)
    return replace(sibling, pieces=tuple(pieces)) if on_features and static else sibling


def _with_bias(bare: _Sibling) -> _Sibling:
    product = bare.result
    total = only_reader([product, *downstream(product)][-1], ignoring_shape_readers=True)
    if total is None or is_call(total):
        return bare
    if (dense := dense_at(total)) is not None and dense.parts[0] == product:
        return _Sibling(dense, total) if dense.bias is not None and dense.bias.is_constant else bare
    if (found := split_at(total)) is None or not found[1] or not found[2].is_constant:
        return bare
    dense, between, bias = found
    order = bias_order(product, between, bias, dense.features[1])
    return bare if order is None else _Sibling(replace(dense, bias=bias, bias_order=order), total, tuple(between))


def _folds_into(reader: Tensor, sibling: _Sibling) -> bool:
    """Whether the next op can still go into the layer's weights, which a Split between them would prevent."""
    others = [each for each in reader.inputs if each != sibling.result]
    if is_call(reader) or sibling.between or not others or not all(each.is_constant for each in others):
        return False
    if reader.op == "BatchNormalization":
        return reader.rank == 2
    return reader.op == "Mul" and per_feature(others[0], sibling.dense.features[1], sibling.result.rank)


def _is_private(weight: Tensor) -> bool:
    """Whether a weight is a constant that can be copied without growing the model: it is small or not shared."""
    if not weight.is_constant:
        return False
    while weight.data.size > _SMALL:
        if weight.use_count > 1:
            return False
        if stored(weight.value) or not weight.inputs or not weight.inputs[0].is_constant:
            break
        weight = weight.inputs[0]
    return True

"""Recognise the core of an attention block: from the product of queries and keys to the product with the values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery.graph import Dims
from surgery.graph.ops import BROADCASTING, RESHAPES
from surgery.rewrite import Tensor, rounds_to
from surgery.rules.recognise.algebra import ONE, monomial, over
from surgery.rules.recognise.heads import scaled_at
from surgery.rules.recognise.masks import Mask, is_binary
from surgery.rules.recognise.queries import is_call

Order = tuple[int, ...]
_Masking = tuple[Tensor, Mask, tuple[Tensor, ...]]  # the scores, their mask, and the results of any further ops
_MOST_PARTS = 16
_MOST_UNKNOWN_OPS = 2  # up to this many unexpected ops make a block a near miss; with more it is no match


@dataclass(frozen=True)
class Product:
    """`left @ right`, each transposed by its order first. Transposing the result by `order` gives the op's own."""

    left: Tensor
    right: Tensor
    left_order: Order
    right_order: Order
    order: Order


@dataclass(frozen=True)
class Core:
    """`softmax(masks(softcap(scale * q @ k))) @ v`."""

    scores: Product
    context: Product
    parts: tuple[Tensor, ...]  # the results of its ops
    shapes: tuple[Dims, ...] = ()  # of the scores, at each op between the two products
    scale: float = 1.0
    softcap: float | None = None
    masks: tuple[tuple[Mask, Dims], ...] = ()  # each with the shape of the scores that it makes
    softmax_dtype: ir.DataType | None = None
    zero_rows: bool = False  # NaN weights, which a row of minus infinity gives, are set to zero
    flaw: tuple[str, Tensor] | None = None  # why it is only nearly attention, and where

    @property
    def is_regrouped(self) -> bool:
        """Whether a Reshape merges or splits the axes before the last two."""
        return any(_regroups(part) and part.shape != part.inputs[0].shape for part in self.parts)

    def flawed(self, reason: str, at: Tensor) -> "Core":
        return self if self.flaw else replace(self, flaw=(reason, at))


def core_at(result: Tensor) -> Core | None:
    """The core that ends at this product."""
    for context in _products(result):
        if context.right.is_weight:
            continue
        start = Core(context, context, (result,))
        if (core := _weights(context.left, start, _MOST_UNKNOWN_OPS)) is not None:
            return core
    return None


def _products(result: Tensor) -> Iterator[Product]:
    if result.op not in ("MatMul", "Einsum") or not result.is_float or len(operands := result.inputs) != 2:
        return
    ranks = [each.rank or 0 for each in (*operands, result)]
    if min(ranks) < 2:
        return
    if result.op == "MatMul":
        yield Product(operands[0], operands[1], *(tuple(range(rank)) for rank in ranks))
        return
    terms = result.param("equation").replace(" ", "").replace("->", ",").split(",")
    if len(terms) != 3 or any(not term.isalpha() or len(set(term)) != len(term) for term in terms):
        return
    for (left, a), (right, b) in [pairs := list(zip(operands, terms, strict=False)), pairs[::-1]]:
        rows, columns, inner = set(a) - set(b), set(b) - set(a), set(a) - set(terms[2])
        if len(rows) == len(columns) == len(inner) == 1 and inner <= set(b) and columns <= set(terms[2]):
            lead = "".join(letter for letter in a if letter not in rows | inner)
            i, j, k = rows.pop(), columns.pop(), inner.pop()
            orders = [tuple(map(a.index, lead + i + k)), tuple(map(b.index, lead + k + j))]
            yield Product(left, right, orders[0], orders[1], tuple(map((lead + i + j).index, terms[2])))


def _name(tensor: Tensor) -> str:
    return (tensor.node.name if tensor.node else None) or tensor.op


def _regroups(tensor: Tensor) -> bool:
    """Whether an op only merges or splits the axes before the last two."""
    if tensor.op not in RESHAPES or tensor.shape is None or (before := tensor.inputs[0].shape) is None:
        return False
    return before[-2:] == tensor.shape[-2:]


def _with(core: Core, tensor: Tensor) -> Core:
    return replace(core, parts=(*core.parts, tensor), shapes=(*core.shapes, tensor.shape or ()))


def _same_shaped_inputs(tensor: Tensor) -> list[Tensor]:
    """The inputs of an unknown op that could be the scores: those that have its result's shape, or may have it."""
    computed = [each for each in tensor.inputs if not each.is_weight]
    if tensor.op not in BROADCASTING:
        return [each for each in computed if each.shape == tensor.shape]
    return [each for each in computed if each.rank == tensor.rank and _may_match(each.shape or (), tensor.shape or ())]


def _weights(tensor: Tensor, core: Core, unknown_left: int) -> Core | None:
    """Walk back from the attention weights to the Softmax."""
    if len(core.parts) > _MOST_PARTS or tensor.shape is None or not tensor.op or is_call(tensor):
        return None
    core = _with(core, tensor)
    if tensor.op == "Softmax":
        return _softmax(tensor, core, unknown_left)
    first, dtype = (tensor.inputs or [tensor])[0], core.parts[0].dtype
    if (scaled := scaled_at(tensor)) is not None and scaled[1] == 1:
        return _weights(scaled[0], core, unknown_left)
    if _regroups(tensor) or (tensor.op == "Cast" and first.is_float and _holds(tensor.dtype, dtype)):
        return _weights(first, core, unknown_left)
    if tensor.op == "Where" and first.op == "IsNaN" and tensor.inputs[1].scalar == 0:
        weights = tensor.inputs[2]
        if first.inputs[0] == weights and weights.rank == tensor.rank:
            return _weights(weights, replace(_with(core, first), zero_rows=True), unknown_left)
    core = core.flawed(f"{_name(tensor)} changes the attention weights before they meet the values", tensor)
    return next(
        filter(None, (_weights(each, core, unknown_left - 1) for each in _same_shaped_inputs(tensor) if unknown_left)),
        None,
    )


def _holds(wide: ir.DataType | None, narrow: ir.DataType | None) -> bool:
    """Whether `wide` is the same type as `narrow`, or has more bits."""
    return wide is not None and narrow is not None and (wide == narrow or wide.bitwidth > narrow.bitwidth)


def _softmax(tensor: Tensor, core: Core, unknown_left: int) -> Core | None:
    rank, scores = tensor.rank or 0, tensor.inputs[0]
    if core.context.left_order != tuple(range(len(core.context.left_order))):
        return None
    if tensor.param("axis") % rank != rank - 1:
        core = core.flawed(f"{_name(tensor)} does not normalise over the keys", tensor)
    if tensor.dtype != (dtype := core.parts[0].dtype):
        if scores.op == "Cast" and scores.inputs[0].dtype == dtype and _holds(tensor.dtype, dtype):
            core, scores = replace(_with(core, scores), softmax_dtype=tensor.dtype), scores.inputs[0]
        else:
            reason = "its scores are worked out in another type than its values, and only the Softmax may be wider"
            core = core.flawed(reason, tensor)
    return _scores(scores, core, unknown_left)


def _scores(tensor: Tensor, core: Core, unknown_left: int) -> Core | None:
    """Walk back from the Softmax's input to the product of queries and keys."""
    if len(core.parts) > _MOST_PARTS or tensor.shape is None or not tensor.op or is_call(tensor):
        return None
    core = _with(core, tensor)
    for product in _products(tensor):
        if product.order == tuple(range(len(product.order))) and not product.right.is_weight:
            return replace(core, scores=product)
    if tensor.op in ("MatMul", "Einsum"):
        return None
    if (scaled := scaled_at(tensor)) is not None:
        return _scores(scaled[0], replace(core, scale=core.scale * scaled[1]), unknown_left)
    if _regroups(tensor):
        return _scores(tensor.inputs[0], core, unknown_left)
    if tensor.op == "Cast" and tensor.inputs[0].is_float:
        return _scores(tensor.inputs[0], core.flawed(f"{_name(tensor)} changes the scores' type", tensor), unknown_left)
    if tensor.op == "Tanh" and core.softcap is None and core.scale > 0:
        return _scores(tensor.inputs[0], replace(core, softcap=core.scale), unknown_left)
    for scores, mask, between in (*_multiplied_maskings(tensor), *_maskings(tensor)):
        masked = replace(core, masks=((mask, tensor.shape), *core.masks), parts=(*core.parts, *between))
        if core.softcap is not None or not rounds_to(core.scale, 1, ir.DataType.DOUBLE):
            masked = masked.flawed(f"the scores are scaled after {_name(tensor)} has masked them", tensor)
        if (found := _scores(scores, masked, unknown_left)) is not None:
            return found
    core = core.flawed(f"{_name(tensor)} changes the scores before the Softmax", tensor)
    return next(
        filter(None, (_scores(each, core, unknown_left - 1) for each in _same_shaped_inputs(tensor) if unknown_left)),
        None,
    )


def _maskings(tensor: Tensor) -> Iterator[_Masking]:
    """Each way to read an op as scores and their mask."""
    if tensor.op not in ("Add", "Where") or any(each.shape is None for each in tensor.inputs):
        return
    *condition, first, second = tensor.inputs
    for scores, other in ((first, second), (second, first)):
        if scores.rank != tensor.rank or not _may_match(scores.shape or (), tensor.shape or ()):
            continue
        if not condition:
            yield scores, Mask(other), ()
        elif (fill := other.scalar) is not None:
            yield scores, Mask(condition[0], fill, keeps=scores == first), ()


def _multiplied_maskings(tensor: Tensor) -> Iterator[_Masking]:
    """Each way to read an op as `scores * keep + fill * (1 - keep)`, where `keep` holds only 0 and 1."""
    if tensor.op not in ("Add", "Sub"):
        return
    first, second = tensor.inputs
    sign = 1 if tensor.op == "Add" else -1
    for kept, filled in ((first, second), (second, first)) if sign > 0 else ((first, second),):
        for scores, keep in (kept.inputs, kept.inputs[::-1]) if kept.op == "Mul" and not is_call(kept) else ():
            if keep.shape is None or scores.rank != tensor.rank or (line := over(filled, keep)) is None:
                continue
            is_fill = line[ONE] and line.terms == {ONE: line[ONE], monomial(keep): -line[ONE]}
            if is_fill and _may_match(scores.shape or (), tensor.shape or ()) and is_binary(keep):
                yield scores, Mask(keep, sign * line[ONE]), (kept,)


def _may_match(one: Dims, other: Dims) -> bool:
    """Whether a mask leaves the last two sizes as they are, or may do so."""
    return all(a == b or a != 1 for a, b in zip(one[-2:], other[-2:], strict=True))

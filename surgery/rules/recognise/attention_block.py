"""Describe an attention block in plain terms, whether it is spelled out, one of our functions or the standard op."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery.graph import Dim, Dims, sizes
from surgery.rewrite import Builder, Match, Tensor, op
from surgery.rewrite.axes import LAYOUT_OPS, Layout, downstream, source_of, upstream
from surgery.rules.recognise.heads import SWAP, Heads, ToHeads, heads_at, merged_layout
from surgery.rules.recognise.masks import Mask, is_causal, lowest
from surgery.rules.recognise.queries import is_call
from surgery.rules.recognise.rearranging import LayoutOp, steps_to
from surgery.rules.recognise.scores import Core, Order, core_at
from surgery.text import plural

# The ops at which a block can end. Reshape and Transpose are the last ops of our own function.
ATTENTION_ENDS = op["MatMul Einsum Attention Reshape Transpose"](...)


@dataclass(frozen=True)
class AttentionOutput:
    """The tensor at which a block ends, and where its elements lie in the two usual forms of the output."""

    tensor: Tensor
    parts: tuple[Tensor, ...]  # the results of the layout ops after the product
    shape: Dims  # [batch, heads, queries, value size]
    from_heads: Layout
    from_merged: Layout | None

    def split_steps(self) -> list[LayoutOp] | None:
        """The ops from [batch, heads, queries, value size] to the tensor."""
        return steps_to(self.shape, self.from_heads)

    def merge_steps(self) -> list[LayoutOp] | None:
        """The ops from [batch, queries, heads * value size] to the tensor. Most models need none."""
        batch, heads, length, size = self.shape
        return None if self.from_merged is None else steps_to((batch, length, heads * size), self.from_merged)


@dataclass(frozen=True)
class Cache:
    """Keys and values as [batch, heads, sequence, head size]: those of earlier tokens, and those of all so far."""

    past: tuple[Tensor, Tensor] | None  # None in a graph for the first step
    present: tuple[Tensor, Tensor]
    parts: tuple[Tensor, ...] = ()  # the results of the ops that make `present`, where the block's own op does not


@dataclass(frozen=True)
class AttentionBlock:
    """`softmax(masks(softcap(scale * q @ k.T))) @ v` for each head.

    `scale` includes the scales of `q` and `k`, and applies to their sources as they stand.
    """

    q: Heads
    k: Heads
    v: Heads
    result: AttentionOutput
    core: tuple[Tensor, ...]  # the results of the ops from the first product to the second
    scale: float
    masks: tuple[Mask, ...] = ()
    softcap: float | None = None
    softmax_dtype: ir.DataType | None = None  # where it is wider than the block's type
    zero_rows: bool = False  # a row that is masked with minus infinity throughout gives zeros, not NaN
    is_standard: bool = False  # it is the op Attention already, whose one mask may be boolean
    is_causal: bool = False  # the standard op's attribute; `masks.is_causal` judges a mask
    window: tuple[int | None, int | None] = (None, None)  # the standard op's: keys seen before and after a query
    rank: int = 4  # of the scores, which have no head axis at 3 and no batch axis either at 2
    cache: Cache | None = None  # with one, `k` and `v` are those of the new tokens

    @property
    def operands(self) -> tuple[Heads, Heads, Heads]:
        return self.q, self.k, self.v

    @property
    def summary(self) -> str:
        """As in "9 heads of 64, 3 for keys"."""
        heads, shared = self.q.shape[1], self.k.shape[1]
        text = f"{heads} {plural(heads, 'head')} of {self.q.shape[3]}"
        return text if shared == heads else f"{text}, {shared} for keys"

    @property
    def past(self) -> tuple[Tensor, ...]:
        """The keys and values of earlier tokens, or nothing."""
        return () if self.cache is None else self.cache.past or ()

    @property
    def past_length(self) -> Dim:
        return (self.past[0].shape or ())[2] if self.past else 0

    @property
    def scores_shape(self) -> Dims:
        return (*self.q.shape[:3], self.past_length + self.k.shape[2])

    def sources(self, build: Builder) -> list[Tensor]:
        """The sources of q, k and v, with packed ones split into their columns."""
        columns: dict[tuple[Tensor, int | None], Tensor] = {}
        for source, group in _packs(self.operands).items():
            widths = [each.source_shape[-1] for each in group]
            pieces = build.node("Split", source, outputs=len(group), axis=2, split=widths)
            columns |= {(source, each.column): piece for each, piece in zip(group, pieces, strict=True)}
        return [columns.get((each.source, each.column), each.source) for each in self.operands]


@dataclass(frozen=True)
class Flaw:
    """A block that is only nearly attention."""

    reason: str
    at: Tensor
    parts: tuple[Tensor, ...]


def attention_at(root: Tensor) -> AttentionBlock | Flaw | None:
    """The block whose second product, whose standard op or whose fused function gives `root`."""
    context, inside = source_of(root) if is_call(root) else (root, [])
    if context.op == "Attention":
        return None if is_call(root) else _standard(root)
    if is_call(root) and root.node is not None and not root.node.op_type.startswith("Attention"):
        return None
    if (root.op in LAYOUT_OPS and not inside) or (core := core_at(context)) is None:
        return None
    if core.flaw is not None:
        return Flaw(*core.flaw, core.parts)
    for lead, must_merge in _leading_axes(core):
        block = _spelled_out(core, lead, inside, downstream(root))
        if block is not None and (not must_merge or all(each.is_merged for each in block.operands)):
            return block
    if core.is_regrouped and len({len(shape) for mask, shape in core.masks if (mask.tensor.rank or 0) > 2}) > 1:
        return Flaw("its masks meet the scores in different groupings of batch and heads", context, core.parts)
    return Flaw("its axes cannot be read as batch, heads, sequence and head size", context, core.parts)


def _leading_axes(core: Core) -> Iterator[tuple[Dims, bool]]:
    """The ways to read the scores' leading axes as batch and heads, each with whether it needs merged operands."""
    shapes = [shape for shape in reversed(core.shapes) if len(shape) >= 2]
    if any(len(shape) == 4 for shape in shapes):
        yield next(shape[:2] for shape in shapes if len(shape) == 4), False
    elif len(shapes[0]) == 3:
        count, size = shapes[0][0], (core.context.right.shape or ())[core.context.right_order[-1]]
        widths = (each.shape[-1] for each, _ in upstream(core.context.right) if each.shape and each.rank == 3)
        heads = sizes.exact_quotient(next((width for width in widths if width != size), size), size)
        if isinstance(heads, int) and heads > 1 and (batch := sizes.exact_quotient(count, heads)) is not None:
            yield (batch, heads), True
        yield (count,), False
    elif len(shapes[0]) == 2:
        yield (), False


def _spelled_out(core: Core, lead: Dims, inside: list[Tensor], after: list[Tensor]) -> AttentionBlock | None:
    scores, context = core.scores, core.context
    key_order = (*scores.right_order[:-2], scores.right_order[-1], scores.right_order[-2])
    pairs = [(scores.left, scores.left_order), (scores.right, key_order), (context.right, context.right_order)]
    operands = _operands([(tensor, _to_heads(order, lead)) for tensor, order in pairs])
    if operands is None or not all(_fits(mask, len(shape), len(lead) + 2) for mask, shape in core.masks):
        return None
    if core.is_regrouped and any(shape[:-2] not in (lead, (sizes.product(lead),)) for shape in core.shapes):
        return None
    q, k, v = operands
    own = [(core.parts[0].shape or ())[context.order.index(axis)] for axis in range(len(context.order))]
    if (whole := _to_heads(tuple(range(len(own))), lead)(Layout.of(own))) is None:
        return None
    # A mask whose sizes differ from the scores' leaves the result's sizes unproven, unless a Reshape states them.
    assumed = (*q.shape[:3], v.shape[3])
    for shape, native in ((assumed, own if len(own) != 4 else assumed), (whole.shape, own)):
        if (result := _result(core.parts[0], shape, (tuple(native), context.order), inside, after)) is not None:
            break
    else:
        return None
    masks = tuple(mask for mask, _ in core.masks if not (mask.changes_nothing and _within(mask, q, k, len(lead) + 2)))
    scale = core.scale * q.scale * k.scale
    return AttentionBlock(
        q, k, v, result, core.parts, scale, masks, core.softcap, core.softmax_dtype, core.zero_rows, rank=len(lead) + 2
    )


def _within(mask: Mask, q: Heads, k: Heads, rank: int) -> bool:
    """Whether a mask broadcasts to the scores without enlarging them."""
    scores = (*q.shape[: rank - 2], q.shape[2], k.shape[2])
    return sizes.broadcast_shapes(mask.tensor.shape or (), scores) == scores


def _fits(mask: Mask, met: int, rank: int) -> bool:
    """Whether a mask that met scores of one rank means the same on scores of another."""
    shape = mask.tensor.shape or ()
    return met == rank or (len(shape) <= rank and all(dim == 1 for dim in shape[:-2]))


def _to_heads(order: Order, lead: Dims) -> ToHeads:
    def to_heads(layout: Layout) -> Layout | None:
        layout = layout.transposed(order)
        rank, own = len(order), layout.shape[:-2]
        if rank == 3 and len(lead) == 2 and own != (1,):
            return layout.reshaped((*lead, *layout.shape[-2:])) if own == (lead[0] * lead[1],) else None
        if rank > len(lead) + 2:
            return None
        *front, rows, columns = [()] * (len(lead) + 2 - rank) + list(layout.axes)
        return Layout((*front, *[()] * (2 - len(lead)), rows, columns))

    return to_heads


def _operands(wanted: Sequence[tuple[Tensor, ToHeads]]) -> list[Heads] | None:
    """The heads of q, k and v. They count as packed in one source only if together they use all of it."""
    for packed in (True, False):
        found = [heads_at(tensor, to_heads, packed=packed) for tensor, to_heads in wanted]
        if found[0] is not None and found[0].repeats != 1:
            found[0] = heads_at(*wanted[0], layout_only=True)
        if found[2] is not None and found[2].scale != 1:
            found[2] = heads_at(*wanted[2], layout_only=True)
        operands = [each for each in found if each is not None]
        if len(operands) == 3 and all(_cover(source, group) for source, group in _packs(operands).items()):
            return operands
    return None


def _packs(operands: Sequence[Heads]) -> dict[Tensor, list[Heads]]:
    """For each source that packs several operands, those operands in the order of their columns."""
    packs: dict[Tensor, list[Heads]] = {}
    for each in sorted((each for each in operands if each.column is not None), key=lambda each: each.column or 0):
        packs.setdefault(each.source, []).append(each)
    return packs


def _cover(source: Tensor, group: list[Heads]) -> bool:
    """Whether these operands lie side by side and cover the last axis of their source."""
    end = sizes.product([0])
    for each in group:
        if each.column != end:
            return False
        end = end + each.source_shape[-1]
    return len(group) > 1 and isinstance(end, int) and end == (source.shape or ())[-1]


def _result(
    product: Tensor, shape: Dims, native: tuple[Dims, Order], inside: list[Tensor], after: list[Tensor]
) -> AttentionOutput | None:
    """The block's output: where the heads are merged again, or else the first tensor that constant shapes reach."""
    starts = [start.reshaped(native[0]) for start in (Layout.of(shape), merged_layout(shape))]
    split, merged = (None if start is None else start.transposed(native[1]) for start in starts)
    chain, found = [*inside, *after], None
    for count, tensor in enumerate([product, *chain]):
        if count:
            split, merged = (None if each is None else each.through([tensor]) for each in (split, merged))
        if split is None:
            break
        in_order = merged is not None and merged.keeps_order
        if count < len(inside) or split.shape != tensor.shape or (found is not None and not in_order):
            continue
        result = AttentionOutput(tensor, tuple(chain[:count]), shape, split, merged)
        if result.split_steps() is not None:
            found = result
            if result.merge_steps() == []:
                break
    return found


def _standard(root: Tensor) -> AttentionBlock | None:
    inputs = root.inputs
    if root.node is None or root.shape is None:
        return None
    cache = cache_of(root, 4)
    if any(root.node.inputs[6 if cache else 4 :]) or (cache is None and len(root.outputs) != 1):
        return None
    counts = [root.param("q_num_heads"), *[root.param("kv_num_heads")] * 2]
    operands = _operands([(tensor, as_heads(count)) for tensor, count in zip(inputs, counts, strict=False)])
    if operands is None or ((mask := root.input(3)) is not None and mask.shape is None):
        return None
    q, k, v = operands
    shape = (*q.shape[:3], v.shape[3])
    chain, scale, precision = downstream(root), root.param("scale"), root.param("softmax_precision")
    if root.rank == 4:
        result = _result(root, shape, (shape, (0, 1, 2, 3)), [], chain)
    else:
        merged = Layout.of(shape).transposed(SWAP).reshaped(root.shape)
        result = None if merged is None else AttentionOutput(root, (), shape, merged, Layout.of(root.shape))
    if scale is None and isinstance(size := q.shape[3], int):
        scale = 1 / math.sqrt(size)
    if result is None or scale is None:
        return None
    scale *= q.scale * k.scale
    block = AttentionBlock(q, k, v, result, (root,), scale, zero_rows=True, is_standard=True, cache=cache)
    return replace(
        block,
        masks=() if mask is None else (Mask(mask, None if mask.is_float else -math.inf),),
        softcap=root.param("softcap") or None,
        softmax_dtype=None if precision is None else ir.DataType(precision),
        is_causal=bool(root.param("is_causal")),
        window=(_window_size(root, "left_window_size"), _window_size(root, "right_window_size")),
    )


def cache_of(root: Tensor, first: int) -> Cache | None:
    """The cache of an op that takes the past at the inputs `first` and `first + 1`, and gives only the present."""
    if (node := root.node) is None or len(node.outputs) != 3 or len(root.outputs) != 3:
        return None
    keys, values = root.input(first), root.input(first + 1)
    if keys is None or values is None or keys.rank != 4:
        return None
    return Cache((keys, values), (root.outputs[1], root.outputs[2]))


def _window_size(root: Tensor, name: str) -> int | None:
    size: int = root.param(name, -1)
    return None if size == -1 else size


def as_heads(count: int | None) -> ToHeads:
    """How attention ops read an operand: as it is at rank 4, and split into `count` heads at rank 3."""

    def to_heads(layout: Layout) -> Layout | None:
        if len(layout.axes) != 3:
            return layout if len(layout.axes) == 4 else None
        batch, length, width = layout.shape
        size = sizes.exact_quotient(width, count) if count else None
        split = None if size is None or not count else layout.reshaped((batch, length, count, size))
        return None if split is None else split.transposed(SWAP)

    return to_heads


def take_attention(match: Match) -> AttentionBlock:
    """The block at the root, with its ops taken; one that is only nearly attention is refused."""
    block = match.given(attention_at(match.root))
    if isinstance(block, Flaw):
        match.take(*block.parts)
        match.refuse(block.reason, block.at)
    match.take(*block.core, *block.result.parts)
    match.take(*(part for each in block.operands for part in each.parts), shared=True)
    return block


def is_only_causal(block: AttentionBlock) -> bool:
    shape, dtype = block.scores_shape, block.q.source.dtype
    return len(block.masks) == 1 and is_causal(block.masks[0], shape, dtype, past=block.past_length)


def may_hide_a_row(block: AttentionBlock) -> bool:
    """Whether the masks may make a whole row minus infinity. In float16, so may an overflow."""
    if (dtype := block.q.source.dtype) == ir.DataType.FLOAT16:
        return True
    if is_only_causal(block):
        return False
    return sum(min(mask.bounds[0], 0) for mask in block.masks) < lowest(dtype)

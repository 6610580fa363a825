"""Scaled dot-product attention as one node."""

import numpy as np
import onnx_ir as ir

from surgery.graph import sizes
from surgery.graph.facts import MERGED_HEADS
from surgery.graph.schema import first_opset
from surgery.rewrite import Builder, Match, Replacement, Tensor, only_with, rule
from surgery.rewrite.axes import Layout, downstream
from surgery.rules.recognise import masks
from surgery.rules.recognise.attention_block import (
    ATTENTION_ENDS,
    AttentionBlock,
    AttentionOutput,
    attention_at,
    is_only_causal,
    may_hide_a_row,
    take_attention,
)
from surgery.rules.recognise.cache import take_cache, with_cache
from surgery.rules.recognise.dense import dense_at
from surgery.rules.recognise.heads import SWAP, Heads
from surgery.rules.recognise.queries import data_readers, is_call
from surgery.rules.recognise.rearranging import LayoutOp, arranged, steps_to


@rule(ATTENTION_ENDS)
def attention(match: Match, build: Builder) -> Replacement:
    """Fuse scaled dot-product attention, with the splitting and merging of its heads, into one node.

    `y = softmax(scale * q @ kᵀ + mask) @ v`, as Attention from opset 23 and otherwise as the function `Attention`.
    The scale is a constant and may stand on `q`, on `k` or on the scores. Masks may be added, filled in with `Where`
    or, if proven to hold 0 and 1, multiplied in. The scores may be soft-capped, keys and values may be shared by groups
    of heads, and `q`, `k` and `v` may be packed in one tensor. The Softmax must run over the keys, and nothing else may
    read the scores or weights.
    A standard Attention takes in the splitting of its heads, and keeps its scale, cap, causal flag and window.

    A row that is masked throughout keeps its result: even weights for a finite mask, NaN for minus infinity, or
    zeros where the model replaces that NaN. For this the standard op gets a mask that is one rounding step above the
    type's lowest number, with a row for each query. A fill of -10,000 or less is taken to lie far below every score.
    The block stays a function where the standard op would have to broadcast the batch or compute in float64, and
    in half precision under a large finite mask, where a fully masked row depends on how the runtime rounds.
    """
    block = take_attention(match)
    match.detail = block.summary
    obstacle = _obstacle(block)
    if block.is_standard:
        match.expect(obstacle is None)
        parts = {part for each in (*block.operands, block.result) for part in each.parts}
        packs = {each.source for each in block.operands if each.column is not None}
        match.expect(len({part.node for part in parts}) > sum(map(len, _standard_steps(block)[1])) + len(packs))
    if block.is_standard or (obstacle is None and build.has("Attention")):
        return _standard_op(match, build, block)
    if obstacle is not None and match.opset >= (first_opset("Attention") or 0):
        match.detail += f"; a function, since {obstacle}"
    return {block.result.tensor: _function(match, build, block)}


@only_with("Concat")
@rule(ATTENTION_ENDS, title="Attention with its cache")
def attention_cache(match: Match, build: Builder) -> Replacement:
    """Give a decoder's Attention its cache of keys and values.

    `present = Concat(past, new)` and the attention over `present` become one Attention with past and present, from
    opset 23. The cache may be empty. A mask that only hides later tokens becomes the causal flag; any other, such as
    one with padding or a sliding window, stays as it is. See [Decoders](decoders.md).
    """
    found = attention_at(match.root)
    block = match.given(with_cache(found) if isinstance(found, AttentionBlock) else None)
    match.expect(block.past and build.has("Attention"))
    take_attention(match)
    take_cache(match, block)
    match.detail = block.summary
    match.require((obstacle := _obstacle(block)) is None, obstacle or "")
    match.require(
        not block.is_causal and block.window == (None, None),
        "its causal flag or window counts from the first key, and with a cache would count from the first new one",
    )
    return _standard_op(match, build, block)


def _obstacle(block: AttentionBlock) -> str | None:
    """Why the standard op cannot replace this block, or None if it can."""
    q, k, v = block.operands
    batch, heads, length, _ = q.shape
    dtype = q.source.dtype
    if k.shape[:2] != v.shape[:2] or sizes.exact_quotient(heads, k.shape[1]) is None:
        return "the keys and values do not have the same batch and heads"
    if k.shape[0] != batch or block.result.shape[:3] != (batch, heads, length):
        return "the queries, keys and mask are not proven to have one batch size"
    if block.scale <= 0:
        return "the scale is not positive"
    if block.is_standard:
        return None
    if ir.DataType.DOUBLE in (dtype, block.softmax_dtype):
        return "ONNX Runtime's Attention would work out a float64 Softmax in float32"
    if is_only_causal(block):
        return None
    if not masks.is_additive(block.masks, dtype):
        return "the number that fills masked scores is not low enough to be added to them instead"
    if any(map(masks.may_round_scores_away, block.masks)):
        return "in half precision, the mask may round a fully masked row's scores away"
    return None


def _standard_steps(block: AttentionBlock) -> tuple[bool, list[list[LayoutOp]]]:
    """Whether to give the op merged heads, and the layout steps for q, k, v and the result."""
    ends = (*block.operands, block.result)
    split = [each.split_steps() or [] for each in ends]
    merged = [steps for each in ends if (steps := each.merge_steps()) is not None]
    if len(merged) == len(ends) and sum(map(len, merged)) < sum(map(len, split)):
        return True, merged
    return False, split


def _standard_op(match: Match, build: Builder, block: AttentionBlock) -> Replacement:
    is_merged, steps = _standard_steps(block)
    q, k, v = (arranged(build, x, each) for x, each in zip(block.sources(build), steps, strict=False))
    dtype, mask, is_causal = q.dtype, None, block.is_causal
    assert dtype is not None
    if block.is_standard and not (block.past and is_only_causal(block)):
        mask = match.root.input(3)
    elif is_only_causal(block):
        masks.assume_hidden(match, block.masks, as_causal=True)
        is_causal = True
    elif block.masks:
        masks.assume_hidden(match, block.masks, as_causal=False)
        mask = masks.for_standard_op(build, block.masks, dtype, zero_rows=block.zero_rows)
        mask = masks.expanded(match, build, mask, block.scores_shape[2:], [q, k, *block.past])
        if block.rank == mask.rank == 3 and (mask.shape or ())[0] != 1:
            mask = build.op.Unsqueeze(mask, axes=[1])
    olds = block.cache.present if block.cache else ()
    y, *presents = build.node(
        "Attention",
        q,
        k,
        v,
        mask,
        *block.past,
        outputs=1 + len(olds),
        scale=block.scale,
        q_num_heads=block.q.shape[1] if is_merged else None,
        kv_num_heads=block.k.shape[1] if is_merged else None,
        is_causal=1 if is_causal else None,
        softcap=block.softcap,
        softmax_precision=None if block.softmax_dtype is None else int(block.softmax_dtype),
        left_window_size=block.window[0],
        right_window_size=block.window[1],
    )
    if is_merged:
        y.value.meta[MERGED_HEADS] = True
    return {block.result.tensor: arranged(build, y, steps[3]), **dict(zip(olds, presents, strict=True))}


def _function(match: Match, build: Builder, block: AttentionBlock) -> Tensor:
    sources = block.sources(build)
    q, k, v = (
        _operand(match, build, block, heads, x, transposed=heads is block.k)
        for heads, x in zip(block.operands, sources, strict=True)
    )
    # A scale that the model applies before the product keeps half-precision scores from overflowing.
    scale, early = block.scale / (block.softcap or 1), (block.q.scale, block.k.scale) != (1, 1)
    scores = build.op.MatMul(_times(build, q, scale), k) if early else _times(build, build.op.MatMul(q, k), scale)
    if block.softcap is not None:
        scores = _times(build, build.op.Tanh(scores), block.softcap)
    for mask in block.masks:
        scores = mask.applied(build, scores)
    if block.softmax_dtype is not None:
        scores = build.op.Cast(scores, to=int(block.softmax_dtype))
    weights = build.op.Softmax(scores, axis=block.rank - 1)
    if block.softmax_dtype is not None and q.dtype is not None:
        weights = build.op.Cast(weights, to=int(q.dtype))
    if block.zero_rows and (may_hide_a_row(block) or any(mask.bounds[0] == -np.inf for mask in block.masks)):
        weights = build.op.Where(build.op.IsNaN(weights), 0.0, weights)
    result = block.result
    layout, outside = result.from_heads, []
    if _is_flattened_for_a_linear(result):
        batch, count, length, size = result.shape
        layout = match.given(Layout.of(result.shape).transposed(SWAP).reshaped((batch, length, count * size)))
        outside = match.given(result.merge_steps())
    steps = steps_to(_without_axes(Layout.of(result.shape), block.rank).shape, layout)
    y = arranged(build, build.op.MatMul(weights, v), match.given(steps))
    names = ["mask", *(f"mask_{index}" for index in range(2, len(block.masks) + 1))]
    inputs = dict(zip(["q", "k", "v", *names], [*sources, *(mask.tensor for mask in block.masks)], strict=False))
    return arranged(build, build.fuse("Attention", y, **inputs), outside)


def _is_flattened_for_a_linear(result: AttentionOutput) -> bool:
    """Whether a layer reads the result as a matrix and restores the batch: `linear` drops both those Reshapes."""
    readers = data_readers(result.tensor)
    if result.tensor.rank != 2 or is_call(result.tensor) or len(readers) != 1 or dense_at(readers[0]) is None:
        return False
    return any((after.shape or ())[:-1] == result.shape[::2] for after in downstream(readers[0]))


def _operand(
    match: Match, build: Builder, block: AttentionBlock, heads: Heads, x: Tensor, *, transposed: bool
) -> Tensor:
    layout = heads.layout.transposed((0, 1, 3, 2)) if transposed else heads.layout
    steps = match.given(steps_to(heads.source_shape, _without_axes(layout, block.rank)))
    if len(steps) == 2 and block.rank == 4 and heads.is_merged and all(isinstance(d, int) for d in heads.shape[1::2]):
        # Converters and runtimes recognise the head split only as a Reshape and then a Transpose.
        order = [0, 2, 3, 1] if transposed else list(SWAP)
        steps = [LayoutOp("Reshape", {"shape": [0, 0, *heads.shape[1::2]]}), LayoutOp("Transpose", {"perm": order})]
    x = arranged(build, x, steps)
    count = heads.shape[1]
    if heads.repeats == 1 or (count == 1 and heads.repeats == block.q.shape[1]):  # one head is broadcast
        return x
    assert isinstance(count, int)
    return build.op.Gather(x, np.arange(count).repeat(heads.repeats), axis=1)


def _without_axes(layout: Layout, rank: int) -> Layout:
    return Layout((*layout.axes[: rank - 2], *layout.axes[2:]))


def _times(build: Builder, x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else build.op.Mul(x, factor)

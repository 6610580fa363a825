"""A decoder's attention, with its cache of keys and values."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from surgery import installed
from surgery.graph import sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, rule
from surgery.rules.recognise import masks
from surgery.rules.recognise.attention_block import (
    ATTENTION_ENDS,
    AttentionBlock,
    attention_at,
    is_only_causal,
    take_attention,
)
from surgery.rules.recognise.cache import take_cache, with_cache
from surgery.rules.recognise.heads import Heads
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import arranged
from surgery.rules.recognise.size_vector import sizes_tensor
from surgery.targets.onnxruntime.contrib import contrib
from surgery.targets.onnxruntime.masking import masking, obstacle, results, sized_like
from surgery.targets.onnxruntime.rotary import Rotated, rotated_at

GROUPS_FIRST = (0, 3, 1, 2, 4)  # from [batch, sequence, key heads, group, size], so that a group's queries are rows
_INT32 = int(ir.DataType.INT32)


def _take(match: Match) -> AttentionBlock:
    found = attention_at(match.root)
    block = match.given(with_cache(found) if isinstance(found, AttentionBlock) and not found.is_standard else None)
    take_attention(match)
    take_cache(match, block)
    match.detail = block.summary
    return block


@rule(ATTENTION_ENDS, name="ort-cached-attention", title="MultiHeadAttention with its cache")
def cached_attention(match: Match, build: Builder) -> Replacement:
    """Make attention and the Concats that extend its cache ONNX Runtime's MultiHeadAttention with past and present.

    It takes any mask, so padding on either side, a sliding window and a position bias are kept. Heads that share keys
    and values become further rows of one head, so the cache is neither repeated nor read more than once.
    """
    block = _take(match)
    if (reason := obstacle(block)) is not None:  # the standard op has a soft cap and a wider Softmax
        match.refuse(reason, opset=23 if (block.softcap or block.softmax_dtype) and match.opset < 23 else None)
    _, heads, _, size = block.q.shape
    count, width = block.k.shape[1], block.v.shape[3]
    group = match.given(sizes.exact_quotient(heads, count))
    match.require(size == width, "its keys and values differ in size")
    q, k, v = _merged(match, build, block.operands)
    hidden = masking(match, build, block, only_bias=group != 1 or bool(block.past and not is_only_causal(block)))
    bias = hidden.bias
    if group != 1:
        q = build.op.Transpose(build.op.Reshape(q, [0, 0, count, group, size]), perm=list(GROUPS_FIRST))
        q = build.op.Reshape(q, [0, -1, count * size])
    if group != 1 and bias is not None:
        if (bias.shape or ())[1] == 1:
            bias = build.op.Tile(bias, [1, 1, group, 1])
        else:
            bias = build.op.Reshape(bias, [0, count, -1, 0])
    inputs = [q, k, v, None, hidden.keys, bias, *block.past]
    like = [q, *match.given(block.cache).present]
    params = hidden.params(block) | {"num_heads": count}
    y, *present = contrib(build, "MultiHeadAttention", *inputs, like=like, **params)
    if group != 1:
        y = build.op.Reshape(y, [0, group, -1, count, size])
        y = build.op.Reshape(build.op.Transpose(y, perm=np.argsort(GROUPS_FIRST).tolist()), [0, 0, heads * size])
    return results(match, build, block, hidden, y, *present)


@rule(ATTENTION_ENDS, name="ort-group-query-attention", title="GroupQueryAttention")
def group_query_attention(match: Match, build: Builder) -> Replacement:
    """Make attention, its cache and its rotary embedding ONNX Runtime's GroupQueryAttention.

    The kernel never looks at later tokens, so the mask must be proven to remove them, in padded rows too. Padding and
    a sliding window go in as a bias, and each token keeps its own position, so a batch may be padded on the left.
    """
    block = _take(match)
    match.expect(suits_group_query(block))
    match.require((reason := group_query_obstacle(block)) is None, reason or "")
    is_causal = block.q.shape[2] == 1 or is_only_causal(block)
    match.require(
        is_causal or any(masks.removes_later_keys(mask, block.scores_shape) for mask in block.masks),
        "its mask is not proven to hide later tokens from a padded one, and GroupQueryAttention always does",
    )
    # With these ops in the block, its check tries only masks that they can give.
    for mask in block.masks:
        match.take(*masks.causal_parts(mask.tensor, block.scores_shape[2:]), shared=True)
    hidden = masking(match, build, block, only_bias=not is_only_causal(block))
    return results(match, build, block, hidden, *group_query(match, build, block, bias=hidden.bias))


def suits_group_query(block: AttentionBlock) -> bool:
    """Whether a block with a past has anything that GroupQueryAttention does and MultiHeadAttention does not."""
    is_grouped = block.q.shape[1] != block.k.shape[1]
    return bool(block.past) and (is_grouped or block.softcap is not None or _rotations(block) is not None)


def group_query_obstacle(block: AttentionBlock) -> str | None:
    if (reason := obstacle(block, has_softcap=True)) is not None:
        return reason
    if block.q.shape[2] != block.k.shape[2]:
        return "it is not proven to have one new key for each query"
    if block.k.shape[3] != block.v.shape[3] or sizes.exact_quotient(block.k.shape[3], 8) is None:
        return "GroupQueryAttention needs keys and values of one size, a multiple of 8"
    return None


def group_query(
    match: Match, build: Builder, block: AttentionBlock, *, bias: Tensor | None = None, window: int | None = None
) -> tuple[Tensor, ...]:
    """The outputs of a causal GroupQueryAttention for a block, which includes the rotation where it can."""
    batch, _, length, _ = block.q.shape
    heads, like = list(block.operands), sized_like(block)
    tables: list[Tensor | None] = [None] * 3
    if (rotations := _rotations(block)) is not None:
        match.take(*(part for each in rotations for part in each.parts), shared=True)
        match.detail += ", rotary"
        heads[:2] = (each.heads for each in rotations)
        like = [heads[0].source, *block.past, *like]
        cos, sin, places = rotations[0].operands(match, build)
        # The kernel wants a row for each key, though it reads only those of the new tokens.
        pads = sizes_tensor(match, build, (0, 0, block.scores_shape[3], 0), like)
        tables = [build.op.Pad(cos, pads), build.op.Pad(sin, pads), places]
    rows = sizes_tensor(match, build, (batch,), like)
    total, new = (
        build.op.Cast(sizes_tensor(match, build, (n,), like), to=_INT32) for n in (block.scores_shape[3], length)
    )
    lengths = [build.op.Expand(build.op.Sub(total, 1), rows), total]
    # Given the number of new tokens, it takes a batch of them on a cache, and each row's own positions.
    counts = [] if batch == 1 and rotations is None else [*[None] * 5, build.op.Expand(new, rows)]
    match.require(not counts or installed.release() >= (1, 32), "its GroupQueryAttention needs ONNX Runtime 1.32")
    return contrib(
        build,
        "GroupQueryAttention",
        *_packed(match, heads) or _merged(match, build, heads),
        *block.past,
        *lengths,
        *tables,
        bias,
        *counts,
        like=[block.result.tensor, *match.given(block.cache).present],
        num_heads=block.q.shape[1],
        kv_num_heads=block.k.shape[1],
        scale=float(block.scale),
        softcap=block.softcap,
        local_window_size=window,
        do_rotary=1 if rotations else None,
        rotary_interleaved=1 if rotations and rotations[0].interleaved else None,
    )


def _rotations(block: AttentionBlock) -> tuple[Rotated, Rotated] | None:
    """The rotations of the queries and the new keys, if they are alike and of sizes that the kernel takes."""
    q, k = rotated_at(block.q), rotated_at(block.k)
    if q is None or k is None or not q.is_like(k) or q.width % 16 or sizes.exact_quotient(block.q.shape[3], 16) is None:
        return None
    return q, k


def _merged(match: Match, build: Builder, operands: Sequence[Heads]) -> list[Tensor]:
    """Each operand as [batch, sequence, heads * head size]."""
    found = []
    for heads in operands:
        x = heads.source
        if heads.column is not None:
            x = build.op.Slice(x, starts=[heads.column], ends=[heads.column + heads.source_shape[-1]], axes=[2])
        found.append(arranged(build, x, match.given(heads.merge_steps())))
    return found


def _packed(match: Match, operands: list[Heads]) -> list[Tensor | None]:
    """The kernel's first three inputs, if the operands are all the pieces of one tensor. Otherwise nothing."""
    pieces = [each.source for each in operands]
    if plain_op(split := pieces[0]) != "Split" or split.outputs != pieces or split.param("axis") not in (2, -1):
        return []
    if not all(each.is_merged and each.column is None for each in operands):
        return []
    match.take(split, shared=True)
    split.allow("split num_outputs")  # the pieces' shapes show them
    return [split.inputs[0], None, None]

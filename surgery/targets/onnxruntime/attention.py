"""Attention without a cache."""

import numpy as np

from surgery.rewrite import Builder, Match, Replacement, rule
from surgery.rules.recognise.attention_block import ATTENTION_ENDS, AttentionBlock, attention_at, take_attention
from surgery.rules.recognise.cache import with_cache
from surgery.rules.recognise.dense import Dense, dense_at, operands
from surgery.rules.recognise.heads import Heads, window_at
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import arranged
from surgery.targets.onnxruntime.contrib import contrib
from surgery.targets.onnxruntime.masking import masking, obstacle, results


def _block_at(match: Match) -> AttentionBlock:
    """The block at the root. The standard op has a kernel, and stays."""
    found = attention_at(match.root)
    block = match.given(found if isinstance(found, AttentionBlock) and not found.is_standard else None)
    match.detail = f"{block.q.shape[1]} heads of {block.q.shape[3]}"
    return block


def _projection(heads: Heads) -> tuple[Dense, int] | None:
    """The Linear that gives an operand, and the operand's first column in it."""
    source, column = heads.source, heads.column or 0
    if plain_op(source) == "Split" and (window := window_at(source)) is not None and window[0] == 2:
        source, column = source.inputs[0], column + window[1]
    dense = dense_at(source)
    return (dense, column) if dense is not None and heads.is_merged and heads.repeats == 1 else None


@rule(ATTENTION_ENDS, name="ort-attention", title="Attention with its projections")
def packed_attention(match: Match, build: Builder) -> Replacement:
    """Make self-attention and the Linears that give its queries, keys and values ONNX Runtime's Attention.

    An integer padding mask that enters as `(1 - mask) * lowest` is taken to hold only 0 and 1, since other values
    overflow there. Any other mask is added to the scores as it is.
    """
    block = _block_at(match)
    match.expect(all(map(_projection, block.operands)) and obstacle(block) is None)  # the next rule gives the reason
    take_attention(match)
    q, k, v = block.operands
    layers = [match.given(_projection(each)) for each in block.operands]
    x, widths = layers[0][0].x, [each.source_shape[-1] for each in block.operands]
    match.expect(all(dense.x == x for dense, _ in layers) and q.shape == k.shape and x.rank == 3)
    denses = list(dict.fromkeys(dense for dense, _ in layers))
    match.expect(sum(dense.features[1] for dense in denses) == sum(widths))
    match.expect(all(len(each.source.readers) == 1 or each.column is not None for each in block.operands))
    match.take(*(each.source for each in block.operands), *(part for dense in denses for part in dense.parts))
    if len(denses) == 1 and [column for _, column in layers] == [0, widths[0], widths[0] + widths[1]]:
        weight, bias = operands(build, denses[0])
    else:
        pieces = [
            (d.matrix(), d.vector(), slice(at, at + width)) for (d, at), width in zip(layers, widths, strict=True)
        ]
        shape = (denses[0].features[0], sum(widths))
        weight = build.weight(lambda: np.hstack([matrix()[:, part] for matrix, _, part in pieces]), x.dtype, shape)
        bias = build.weight(lambda: np.hstack([vector()[at] for _, vector, at in pieces]), x.dtype, shape[1:], "bias")
    bias = bias or build.weight(np.zeros(denses[0].features[1], np.float32), name="bias")
    hidden = masking(match, build, block)
    params = hidden.params(block)
    params["qkv_hidden_sizes"] = widths if v.shape != q.shape else None
    y = contrib(build, "Attention", x, weight, bias, hidden.keys, None, hidden.bias, **params)[0]
    return results(match, build, block, hidden, y)


@rule(ATTENTION_ENDS, name="ort-multi-head-attention", title="MultiHeadAttention")
def multi_head_attention(match: Match, build: Builder) -> Replacement:
    """Make attention ONNX Runtime's MultiHeadAttention. Keys and values that heads share are repeated for it.

    Masks are treated as by `ort-attention`.
    """
    block = _block_at(match)
    take_attention(match)
    if (reason := obstacle(block)) is not None:
        match.expect(with_cache(block) is None)  # otherwise `ort-cached-attention` gives the reason
        match.refuse(reason)
    sources, shared = block.sources(build), block.k.shape[1] != block.q.shape[1]
    q = arranged(build, sources[0], match.given(block.q.merge_steps()))
    merged = not shared and block.k.is_merged and block.v.is_merged
    pair = []
    for heads, source in zip(block.operands[1:], sources[1:], strict=True):
        operand = source if merged else arranged(build, source, match.given(heads.split_steps()))
        if shared:
            count, wanted = heads.shape[1], block.q.shape[1]
            assert isinstance(count, int) and isinstance(wanted, int)
            operand = build.op.Gather(operand, np.arange(count).repeat(wanted // count), axis=1)
        pair.append(operand)
    match.require(merged or block.k.shape[3] == block.v.shape[3], "its keys and values differ in size")
    hidden = masking(match, build, block)
    y = contrib(build, "MultiHeadAttention", q, *pair, None, hidden.keys, hidden.bias, **hidden.params(block))[0]
    return results(match, build, block, hidden, y)

"""Attention and rotary embedding."""

from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from surgery.graph import Dim, sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import layout_after, source_of
from surgery.rules.recognise import masks
from surgery.rules.recognise.algebra import ONE, monomial, operands_below, over
from surgery.rules.recognise.attention_block import (
    ATTENTION_ENDS,
    AttentionBlock,
    attention_at,
    may_hide_a_row,
    take_attention,
)
from surgery.rules.recognise.dense import Dense, dense_at, operands
from surgery.rules.recognise.heads import SWAP, Heads, merged_layout, window_at
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import arranged, steps_to
from surgery.rules.recognise.rotary_operands import head_order, merged_source, pair_table, shape_at_rank_4
from surgery.rules.recognise.rotation import rotation_at
from surgery.targets.onnxruntime.contrib import contrib, expect_float32

_LOWEST = masks.lowest(ir.DataType.FLOAT)


class _Masking(NamedTuple):
    keys: Tensor | None = None  # int32 [batch, keys], 0 where a key is hidden
    bias: Tensor | None = None  # [batch or 1, heads or 1, queries, keys]
    causal: bool = False

    def params(self, block: AttentionBlock) -> dict[str, Any]:
        hides = self.causal or self.keys is not None
        return {
            "num_heads": block.q.shape[1],
            "scale": float(block.scale),
            "unidirectional": 1 if self.causal else None,
            "mask_filter_value": _LOWEST if hides else None,
        }


def _take(match: Match) -> AttentionBlock:
    """The block at the root, if ONNX Runtime's kernels can compute it. The standard op has a kernel, and stays."""
    expect_float32(match, match.root)
    match.expect(isinstance(found := attention_at(match.root), AttentionBlock) and not found.is_standard)
    block = take_attention(match)
    q, k, v = block.operands
    batch, heads, length, size = q.shape
    match.expect(all(isinstance(dim, int) for dim in (heads, size, k.shape[1], v.shape[3])))
    match.detail = f"{heads} heads of {size}"
    same = k.shape[:3] == v.shape[:3] and k.shape[0] == batch and block.result.shape[:3] == (batch, heads, length)
    match.require(
        same and sizes.exact_quotient(heads, k.shape[1]), "ONNX Runtime's kernel does not broadcast the batch"
    )
    match.require(block.softcap is None and block.softmax_dtype is None, "ONNX Runtime's kernel has a plain Softmax")
    match.require(block.scale > 0, "ONNX Runtime's kernel takes a positive scale")
    match.require(masks.is_additive(block.masks, ir.DataType.FLOAT), "its masks cannot be added to the scores")
    match.require(not (block.zero_rows and may_hide_a_row(block)), "it sets rows that are masked throughout to zero")
    return block


def _masking(match: Match, build: Builder, block: AttentionBlock, q: Tensor, k: Tensor) -> _Masking:
    if not block.masks:
        return _Masking()
    batch, _, queries, keys = block.scores_shape
    if len(block.masks) == 1 and masks.is_causal(block.masks[0], block.scores_shape, ir.DataType.FLOAT):
        masks.assume_hidden(match, block.masks, as_causal=True)
        return _Masking(causal=True)
    if len(block.masks) == 1 and block.rank == 4 and (padding := _padding(block.masks[0], batch, keys)) is not None:
        match.detail += f", taking {padding.name} to hold 0 and 1"
        if padding.dtype != ir.DataType.BOOL:
            match.assume(f"{padding.name!r} holds only 0 and 1")
        return _Masking(keys=build.op.Cast(padding, to=int(ir.DataType.INT32)))
    masks.assume_hidden(match, block.masks, as_causal=False)
    bias = masks.additive(build, block.masks, ir.DataType.FLOAT)
    rank = match.given(bias.rank)
    if missing := [1] if block.rank == rank == 3 else list(range(4 - rank)):
        bias = build.op.Unsqueeze(bias, axes=missing)
    shape = bias.shape or ()
    fits = len(shape) == 4 and all(dim in (1, whole) for dim, whole in zip(shape, block.scores_shape, strict=True))
    match.require(fits, "its mask's sizes cannot be shown to be those of the scores")
    if shape[2:] != (queries, keys):  # the kernel broadcasts only over the batch and the heads
        lengths = (_length(match, build, dim, operand) for dim, operand in ((queries, q), (keys, k)))
        bias = build.op.Expand(bias, build.op.Concat(*lengths, axis=0))
    return _Masking(bias=bias)


def _length(match: Match, build: Builder, dim: Dim, operand: Tensor) -> Tensor | list[int]:
    """One size as a vector. It is read from a model's input where possible, so that all layers share one mask."""
    if isinstance(dim, int):
        return [dim]
    inputs = [value for value in match.workspace.model.graph.inputs if match.workspace.can_read(value)]
    holder = match.given(next((each for each in (*match.tensors(inputs), operand) if dim in (each.shape or ())), None))
    return build.op.Gather(build.op.Shape(holder), [(holder.shape or ()).index(dim)])


def _padding(mask: masks.Mask, batch: Dim, keys: Dim) -> Tensor | None:
    """The integer tensor `m` of a mask `(1 - m) * lowest`, which gives usable scores only if `m` is 0 or 1."""
    if mask.fill is not None or mask.tensor.shape != (batch, 1, 1, keys):
        return None
    for below in operands_below(mask.tensor, 2):
        line = over(mask.tensor, below)
        if line is not None and line.equals({ONE: _LOWEST, monomial(below): -_LOWEST}):
            source, outer = source_of(below)
            source, inner = source_of(source.inputs[0]) if plain_op(source) == "Cast" else (source, [])
            layout = layout_after(source, [*inner, *outer])
            whole = source.dtype is not None and (source.dtype.is_integer() or source.dtype == ir.DataType.BOOL)
            return source if whole and source.shape == (batch, keys) and layout and layout.keeps_order else None
    return None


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
    found = attention_at(match.root)
    match.expect(isinstance(found, AttentionBlock) and all(map(_projection, found.operands)))
    block = _take(match)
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
    masking = _masking(match, build, block, x, x)
    params = masking.params(block)
    params["qkv_hidden_sizes"] = widths if v.shape != q.shape else None
    y = contrib(build, "Attention", x, weight, bias, masking.keys, None, masking.bias, **params)[0]
    return _result(match, build, block, y)


@rule(ATTENTION_ENDS, name="ort-multi-head-attention", title="MultiHeadAttention")
def multi_head_attention(match: Match, build: Builder) -> Replacement:
    """Make attention ONNX Runtime's MultiHeadAttention. Keys and values that heads share are repeated for it.

    Masks are treated as by `ort-attention`.
    """
    block = _take(match)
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
    masking = _masking(match, build, block, q, pair[0])
    y = contrib(build, "MultiHeadAttention", q, *pair, None, masking.keys, masking.bias, **masking.params(block))[0]
    return _result(match, build, block, y)


def _result(match: Match, build: Builder, block: AttentionBlock, y: Tensor) -> Replacement:
    batch, heads, length, size = block.result.shape
    y.value.type, y.value.shape = ir.TensorType(ir.DataType.FLOAT), ir.Shape([batch, length, heads * size])
    return {block.result.tensor: arranged(build, y, match.given(block.result.merge_steps()))}


@rule(op["Add Concat Reshape Flatten"](...), name="ort-rotary-embedding", title="Rotary embedding kernel")
def rotary_embedding(match: Match, build: Builder) -> Tensor:
    """Make a rotary embedding ONNX Runtime's RotaryEmbedding, where the whole batch shares its tables."""
    expect_float32(match, match.root)
    rotation = match.given(rotation_at(match.root))
    match.expect(not any((whole := rotation_at(each)) and match.root in whole.parts for each in match.root.readers))
    x, order = rotation.x, match.given(head_order(rotation))
    batch, count, length, size = shape = tuple((x.shape or ())[axis] for axis in order)
    tables = (rotation.cos, rotation.sin)
    match.expect(all((shape_at_rank_4(table)[0], shape_at_rank_4(table)[order[2]]) == (1, length) for table in tables))
    match.expect(match.root.shape == x.shape and rotation.has_one_angle_for_each_pair and isinstance(count, int))
    match.take(*rotation.parts)
    match.detail = f"{size} features"
    wanted = (1, length, rotation.width // 2)
    cos, sin = (build.op.Reshape(pair_table(match, build, rotation, t, order, wanted), [-1, wanted[2]]) for t in tables)
    params = {"num_heads": count, "interleaved": int(rotation.interleaved), "rotary_embedding_dim": rotation.width}
    heads = merged_source(x, order, set(rotation.parts))
    if heads is None and order != SWAP:
        return contrib(build, "RotaryEmbedding", x, [0], cos, sin, like=[x], **params)[0]
    match.take(*(heads.parts if heads else ()), shared=True)
    source = heads.source if heads else build.op.Reshape(x, [0, 0, count * size])
    y = contrib(build, "RotaryEmbedding", source, [0], cos, sin, like=[source], **params)[0]
    return arranged(
        build, y, match.given(steps_to((batch, length, count * size), merged_layout(shape).transposed(order)))
    )

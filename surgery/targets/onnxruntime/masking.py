"""What ONNX Runtime's attention kernels can compute, and a block's masks in the form that they take."""

import math
from typing import Any, NamedTuple

import onnx_ir as ir

from surgery.graph import Dim, sizes
from surgery.rewrite import Builder, Match, Tensor
from surgery.rewrite.axes import layout_after, source_of
from surgery.rules.recognise import masks
from surgery.rules.recognise.algebra import ONE, monomial, operands_below, over
from surgery.rules.recognise.attention_block import AttentionBlock, is_only_causal, may_hide_a_row
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import arranged
from surgery.rules.recognise.size_vector import sizes_tensor
from surgery.targets.onnxruntime.contrib import type_obstacle

_FLOAT = ir.DataType.FLOAT
_LOWEST = masks.lowest(_FLOAT)


class Masking(NamedTuple):
    keys: Tensor | None = None  # int32 [batch, keys], 0 where a key is hidden
    bias: Tensor | None = None  # [batch or 1, heads or 1, queries, keys]
    causal: bool = False
    open_rows: Tensor | None = None  # [batch or 1, queries or 1, 1], 0 where the model sets a query's result to zero

    def params(self, block: AttentionBlock) -> dict[str, Any]:
        """The attributes of Attention and MultiHeadAttention."""
        hides = self.causal or self.keys is not None
        return {
            "num_heads": block.q.shape[1],
            "scale": float(block.scale),
            "unidirectional": 1 if self.causal else None,
            "mask_filter_value": _LOWEST if hides else None,
        }


def obstacle(block: AttentionBlock, *, has_softcap: bool = False) -> str | None:
    """Why the kernels cannot compute a block, or None if they can."""
    q, k, v = block.operands
    batch, heads, length, size = q.shape
    same = k.shape[:3] == v.shape[:3] and k.shape[0] == batch and block.result.shape[:3] == (batch, heads, length)
    if (reason := type_obstacle(q.source)) is not None:
        return reason
    if not all(isinstance(dim, int) for dim in (heads, size, k.shape[1], v.shape[3])):
        return "the number and size of its heads are not fixed"
    if not same or not sizes.exact_quotient(heads, k.shape[1]):
        return "ONNX Runtime's kernel does not broadcast the batch"
    if block.softmax_dtype is not None or (block.softcap is not None and not has_softcap):
        return "ONNX Runtime's kernel has a plain Softmax"
    if block.scale <= 0:
        return "ONNX Runtime's kernel takes a positive scale"
    return None if masks.is_additive(block.masks, _FLOAT) else "its masks cannot be added to the scores"


def masking(match: Match, build: Builder, block: AttentionBlock, *, only_bias: bool = False) -> Masking:
    """A causal flag or a padding mask where the block has nothing else, and otherwise a bias."""
    if not block.masks:
        return Masking()
    if not only_bias and is_only_causal(block):
        masks.assume_hidden(match, block.masks, as_causal=True)
        return Masking(causal=True)
    batch, _, _, keys = block.scores_shape
    zeroes = block.zero_rows and may_hide_a_row(block)
    is_plain = len(block.masks) == 1 and block.rank == 4 and not (only_bias or zeroes)
    if is_plain and (padding := _padding(block.masks[0], batch, keys)) is not None:
        match.detail += f", taking {padding.name} to hold 0 and 1"
        if padding.dtype != ir.DataType.BOOL:
            match.assume(f"{padding.name!r} holds only 0 and 1")
        return Masking(keys=build.op.Cast(padding, to=int(ir.DataType.INT32)))
    bias = _bias(match, build, block)
    if not zeroes:
        return Masking(bias=bias)
    # The kernels would give NaN for such a row, so it runs unmasked and is multiplied by 0.
    match.require((bias.shape or ())[1] == 1, "it sets a head's rows that are masked throughout to zero")
    is_open = build.op.Greater(build.op.ReduceMax(bias, axes=[-1]), -math.inf)
    open_rows = build.op.Squeeze(build.op.Cast(is_open, to=int(_FLOAT)), axes=[1])
    return Masking(bias=build.op.Where(is_open, bias, 0.0), open_rows=open_rows)


def _bias(match: Match, build: Builder, block: AttentionBlock) -> Tensor:
    masks.assume_hidden(match, block.masks, as_causal=False)
    bias = masks.additive(build, block.masks, _FLOAT)
    rank = match.given(bias.rank)
    if missing := [1] if block.rank == rank == 3 else list(range(4 - rank)):
        bias = build.op.Unsqueeze(bias, axes=missing)
    shape, wanted = bias.shape or (), block.scores_shape
    # Any other number of columns than 1 or the keys' fails in the model's own product with the values.
    fits = len(shape) == 4 and all(dim in (1, whole) for dim, whole in zip(shape[:3], wanted, strict=False))
    match.require(fits, "its mask's sizes cannot be shown to be those of the scores")
    if shape[2:] == wanted[2:]:
        return bias
    # The kernels broadcast only over the batch and the heads.
    return build.op.Expand(bias, sizes_tensor(match, build, wanted[2:], sized_like(block)))


def sized_like(block: AttentionBlock) -> list[Tensor]:
    """The tensors from which a block's sizes can be read."""
    return [block.q.source, block.k.source, *block.past, *block.q.parts, *block.k.parts]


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


def results(
    match: Match, build: Builder, block: AttentionBlock, hidden: Masking, y: Tensor, *present: Tensor
) -> dict[Tensor, Tensor]:
    """The block's tensors, from a kernel's [batch, queries, heads * value size] and its cache."""
    batch, heads, length, size = block.result.shape
    y.value.type, y.value.shape = ir.TensorType(_FLOAT), ir.Shape([batch, length, heads * size])
    if hidden.open_rows is not None:
        y = build.op.Mul(y, hidden.open_rows)
    cache = zip(block.cache.present if block.cache else (), present, strict=True)
    return {block.result.tensor: arranged(build, y, match.given(block.result.merge_steps())), **dict(cache)}

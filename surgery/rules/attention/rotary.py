"""Rotary position embedding as one node."""

import numpy as np
import onnx_ir as ir

from surgery.graph import Dims, sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import layout_after, upstream
from surgery.rules.layout.chains import arranged, steps_to
from surgery.rules.recognise.heads import SWAP, Heads, data_readers, heads_at, is_call, merged_layout
from surgery.rules.recognise.rotation import Rotation, rotation_at
from surgery.rules.recognise.size_vector import sizes_tensor

_AS_IT_IS = (0, 1, 2, 3)


@rule(op["Add Concat Reshape Flatten RotaryEmbedding"](...))
def rotary_embedding(match: Match, build: Builder) -> Replacement:
    """Fuse the rotation of queries or keys by their position into one node.

    Each pair of features `(a, b)` becomes `(a * cos - b * sin, b * cos + a * sin)`, as RotaryEmbedding from opset 23
    and otherwise as the function `RotaryEmbedding`. Pairs may be neighbours or lie half the width apart, and the
    rotation may leave trailing features alone. The standard op needs tables that all heads share and that provably
    hold one angle for each pair; where they do not, or in float64, the block stays a function.
    """
    if match.root.op == "RotaryEmbedding":
        return _before_the_head_split(match, build)
    rotation = match.given(rotation_at(match.root))
    match.expect(not any((whole := rotation_at(each)) and match.root in whole.parts for each in match.root.readers))
    match.take(*rotation.parts)
    size = (rotation.x.shape or ())[-1]
    match.detail = f"{size} features" if size == rotation.width else f"{rotation.width} of {size} features"
    order = head_order(rotation) if match.root.shape == rotation.x.shape else None
    if order is not None and rotation.has_one_angle_for_each_pair and build.has("RotaryEmbedding"):
        return _standard_op(match, build, rotation, order)
    match.expect(not is_call(match.root))
    x = front = rotation.x
    axis, rest = (x.rank or 0) - 1, None
    if size != rotation.width:
        front, rest = build.node("Split", x, outputs=2, axis=axis, split=[rotation.width, size - rotation.width])
    y = _rotated(build, rotation, front, axis)
    y = y if rest is None else build.op.Concat(y, rest, axis=axis)
    return build.fuse("RotaryEmbedding", y, x=x, cos=rotation.cos, sin=rotation.sin)


def _rotated(build: Builder, rotation: Rotation, x: Tensor, axis: int) -> Tensor:
    ops, cos, sin, half = build.op, rotation.cos, rotation.sin, rotation.width // 2
    features = np.arange(rotation.width)
    if rotation.interleaved and rotation.doubled:
        turned = ops.Mul(ops.Gather(x, features ^ 1, axis=axis), [-1.0, 1.0] * half)
        return ops.Add(ops.Mul(x, cos), ops.Mul(turned, sin))
    if rotation.interleaved:
        a, b = (ops.Gather(x, features[first::2], axis=axis) for first in (0, 1))
    else:
        a, b = build.node("Split", x, outputs=2, axis=axis, split=[half, half])
    if rotation.doubled:
        return ops.Add(ops.Mul(x, cos), ops.Mul(ops.Concat(ops.Neg(b), a, axis=axis), sin))
    real, imaginary = ops.Sub(ops.Mul(a, cos), ops.Mul(b, sin)), ops.Add(ops.Mul(b, cos), ops.Mul(a, sin))
    y = ops.Concat(real, imaginary, axis=axis)
    return ops.Gather(y, features // 2 + features % 2 * half, axis=axis) if rotation.interleaved else y


def padded(table: Tensor) -> Dims:
    shape = table.shape or ()
    return (*[1] * (4 - len(shape)), *shape)


def head_order(rotation: Rotation) -> tuple[int, ...] | None:
    """The order that makes `x` [batch, heads, sequence, size], where the heads are the axis that the tables lack."""
    x = rotation.x
    if x.rank != 4 or x.dtype == ir.DataType.DOUBLE or sizes.exact_quotient((x.shape or ())[-1], 2) is None:
        return None
    for order in (_AS_IT_IS, SWAP):
        if all(padded(table)[order[1]] == 1 for table in (rotation.cos, rotation.sin)):
            return order if order == _AS_IT_IS or isinstance((x.shape or ())[2], int) else None
    return None


def _standard_op(match: Match, build: Builder, rotation: Rotation, order: tuple[int, ...]) -> Tensor:
    x = rotation.x
    batch, count, length, size = shape = tuple((x.shape or ())[axis] for axis in order)
    wanted = (batch, length, rotation.width // 2)
    cos, sin = (pair_table(match, build, rotation, table, order, wanted) for table in (rotation.cos, rotation.sin))
    params = {
        "interleaved": 1 if rotation.interleaved else None,
        "rotary_embedding_dim": None if size == rotation.width else rotation.width,
    }
    heads = merged_source(x, order, set(rotation.parts))
    if heads is None and order == _AS_IT_IS:
        return build.op.RotaryEmbedding(x, cos, sin, **params)
    if heads is None:
        source = build.op.Reshape(x, [0, 0, count * size])
    else:
        match.take(*heads.parts, shared=True)
        source = heads.source
    y = build.op.RotaryEmbedding(source, cos, sin, num_heads=count, **params)
    steps = steps_to((batch, length, count * size), merged_layout(shape).transposed(order))
    return arranged(build, y, match.given(steps))


def merged_source(x: Tensor, order: tuple[int, ...], block: set[Tensor]) -> Heads | None:
    """The [batch, sequence, heads * size] tensor that `x` is cut from for this block alone.

    Rotating that one puts the head split next to the attention, which absorbs it.
    """
    own = {part.node for part in block}
    if x.is_output or any(reader.node not in own for reader in data_readers(x)):
        return None
    heads = heads_at(x, lambda layout: layout.transposed(order), layout_only=True, readers=len(x.readers))
    return heads if heads is not None and heads.is_merged and isinstance(heads.shape[1], int) else None


def pair_table(
    match: Match, build: Builder, rotation: Rotation, table: Tensor, order: tuple[int, ...], wanted: Dims
) -> Tensor:
    """[batch, sequence, pairs]: runtimes broadcast none of these."""
    batch, _, length, width = (padded(table)[axis] for axis in order)
    for source, chain in upstream(table):
        layout = layout_after(source, chain)
        if layout is not None and layout.keeps_order and source.shape in ((batch, length, width), (length, width)):
            table = source
            break
    else:
        if table.rank == 4 or (table.rank == 3 and order == SWAP):
            table = build.op.Squeeze(table, axes=[order[1] - 4])
    if rotation.doubled:
        step = 2 if rotation.interleaved else 1
        table = build.op.Slice(table, [0], [rotation.width // 2 * step], [-1], [step])
    if table.shape == wanted:
        return table
    return build.op.Expand(table, sizes_tensor(match, build, (*wanted[:2], 1), [rotation.x]))


def _before_the_head_split(match: Match, build: Builder) -> Tensor:
    """Move a standard op that stands between a head split and an Attention, so that the Attention absorbs the split."""
    root = match.root
    x, *tables = root.inputs
    match.expect(x.rank == 4 and _feeds_attention(root))
    heads = match.given(merged_source(x, _AS_IT_IS, {root}))
    match.take(*heads.parts, shared=True)
    params = {name: root.param(name) or None for name in ("interleaved", "rotary_embedding_dim")}
    y = build.op.RotaryEmbedding(heads.source, *tables, num_heads=heads.shape[1], **params)
    return arranged(build, y, match.given(heads.split_steps()))


def _feeds_attention(tensor: Tensor) -> bool:
    """Directly, or through the layout ops that repeat heads."""
    while len(readers := data_readers(tensor)) == 1 and not tensor.is_output:
        tensor = readers[0]
        if tensor.op not in ("Unsqueeze", "Expand", "Reshape"):
            return tensor.op == "Attention" and tensor.rank == 4
    return False

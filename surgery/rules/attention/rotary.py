"""Rotary position embedding as one node."""

import numpy as np

from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.heads import merged_layout
from surgery.rules.recognise.queries import is_call, only_reader
from surgery.rules.recognise.rearranging import arranged, steps_to
from surgery.rules.recognise.rotary_operands import HEADS_FIRST, head_order, merged_source, pair_table
from surgery.rules.recognise.rotation import Rotation, rotation_at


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
    if heads is None and order == HEADS_FIRST:
        return build.op.RotaryEmbedding(x, cos, sin, **params)
    if heads is None:
        source = build.op.Reshape(x, [0, 0, count * size])
    else:
        match.take(*heads.parts, shared=True)
        source = heads.source
    y = build.op.RotaryEmbedding(source, cos, sin, num_heads=count, **params)
    steps = steps_to((batch, length, count * size), merged_layout(shape).transposed(order))
    return arranged(build, y, match.given(steps))


def _before_the_head_split(match: Match, build: Builder) -> Tensor:
    """Move a standard op that stands between a head split and an Attention, so that the Attention absorbs the split."""
    root = match.root
    x, *tables = root.inputs
    match.expect(x.rank == 4 and _feeds_attention(root))
    heads = match.given(merged_source(x, HEADS_FIRST, {root}))
    match.take(*heads.parts, shared=True)
    root.allow("num_heads")  # at rank 4 the shape gives it
    params = {name: root.param(name) or None for name in ("interleaved", "rotary_embedding_dim")}
    y = build.op.RotaryEmbedding(heads.source, *tables, num_heads=heads.shape[1], **params)
    return arranged(build, y, match.given(heads.split_steps()))


def _feeds_attention(tensor: Tensor) -> bool:
    """Whether only an Attention reads a tensor, directly or through the layout ops that repeat heads."""
    while (reader := only_reader(tensor, ignoring_shape_readers=True)) is not None:
        tensor = reader
        if tensor.op not in ("Unsqueeze", "Expand", "Reshape"):
            return tensor.op == "Attention" and tensor.rank == 4
    return False

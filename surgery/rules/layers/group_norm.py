"""Group norm, which exporters write as an instance norm of the regrouped channels."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery.graph import sizes
from surgery.rewrite import Builder, Match, Tensor, only_with, op, rule
from surgery.rules.recognise.affine import Coefficient, is_vector, scale_and_shift
from surgery.rules.recognise.algebra import monomial, operands_below, polynomial
from surgery.rules.recognise.queries import only_reader


@dataclass(frozen=True)
class _GroupNorm:
    x: Tensor
    instance: Tensor
    channels: int
    groups: int
    scale: Coefficient
    shift: Coefficient
    parts: tuple[Tensor, ...]


def _group_norm_at(result: Tensor) -> _GroupNorm | None:
    restored = next((tensor for tensor in operands_below(result, 3) if tensor.op == "Reshape"), None)
    if restored is None or (instance := restored.inputs[0]).op != "InstanceNormalization":
        return None
    grouped = instance.inputs[0]
    if grouped.op != "Reshape" or (x := grouped.inputs[0]).shape is None or len(x.shape) < 2 or not grouped.shape:
        return None
    channels, groups = x.shape[1], grouped.shape[1]
    if not isinstance(channels, int) or not isinstance(groups, int) or not groups or channels % groups:
        return None
    if restored.shape != x.shape or grouped.shape[0] != x.shape[0] or result.shape != x.shape:
        return None
    whole = polynomial(result, lambda tensor: tensor == restored or is_vector(tensor))
    affine = None if whole is None else scale_and_shift(whole, {monomial(restored): 1})
    if whole is None or affine is None or not all(each.varies_only_along((1 - len(x.shape),)) for each in affine):
        return None
    return _GroupNorm(x, instance, channels, groups, *affine, (grouped, instance, restored, *whole.parts))


@only_with("InstanceNormalization")
@rule(op["Add Mul Reshape"](...))
def group_norm(match: Match, build: Builder) -> Tensor:
    """Fuse Reshape, InstanceNormalization and Reshape, with the scale and bias after them, into one group norm.

    The first Reshape splits the channels into equal groups and keeps the batch, the second restores the shape, and
    the scale and bias hold one value for each channel. It becomes GroupNormalization from opset 21, and a function
    below that.
    """
    norm = match.given(_group_norm_at(match.root))
    reader = only_reader(match.root)
    match.expect(reader is None or reader.op not in ("Add", "Mul") or _group_norm_at(reader) is None)
    match.take(*norm.parts)
    match.detail = f"{norm.channels} channels, {norm.groups} groups"
    x, epsilon, (_, own_scale, own_bias) = norm.x, norm.instance.param("epsilon"), norm.instance.inputs
    assert x.shape is not None
    if x.dtype != ir.DataType.DOUBLE and build.has("GroupNormalization"):
        scale, shift, inner = norm.scale.function(), norm.shift.function(), (own_scale.data, own_bias.data)
        repeats, shape = norm.channels // norm.groups, (norm.channels,)
        gain = build.weight(lambda: scale().reshape(-1) * inner[0].numpy().repeat(repeats), x.dtype, shape, "scale")
        bias = build.weight(
            lambda: scale().reshape(-1) * inner[1].numpy().repeat(repeats) + shift().reshape(-1), x.dtype, shape, "bias"
        )
        return build.op.GroupNormalization(x, gain, bias, num_groups=norm.groups, epsilon=epsilon)
    result = build.op.InstanceNormalization(
        build.op.Reshape(x, [0, norm.groups, -1]), own_scale, own_bias, epsilon=epsilon
    )
    static = isinstance(sizes.product(x.shape[1:]), int)
    result = build.op.Reshape(result, np.array([0, *x.shape[1:]], np.int64) if static else build.op.Shape(x))
    outer_scale = None if norm.scale.is_one else norm.scale.write(build, x.dtype, "scale", None)
    outer_bias = norm.shift.write(build, x.dtype, "bias", None) if norm.shift.terms else None
    result = result if outer_scale is None else build.op.Mul(result, outer_scale)
    result = result if outer_bias is None else build.op.Add(result, outer_bias)
    weights = {"group_scale": own_scale, "group_bias": own_bias, "scale": outer_scale, "bias": outer_bias}
    return build.fuse("GroupNorm", result, x=x, **weights, groups=norm.groups, epsilon=epsilon)

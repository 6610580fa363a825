"""Layer norm and RMS norm."""

import onnx_ir as ir

from surgery.rewrite import Builder, Match, Tensor, only_with, rule
from surgery.rules.recognise.norm_block import NORM_ENDS, Norm, take_norm


def _write(build: Builder, norm: Norm, op_type: str, function: str) -> Tensor:
    x, dtype, count = norm.x, norm.x.dtype, len(norm.axes)
    shape = tuple(dim for dim in (x.shape or ())[-count:] if isinstance(dim, int))
    last_axes = norm.axes == tuple(range(-count, 0)) and len(shape) == count
    weights = [*norm.scale.weights, *norm.shift.weights]
    fits = all(dim in (1, size) for w in weights for dim, size in zip((w.shape or ())[::-1], shape[::-1], strict=False))
    # The standard ops take their statistics in float32 at most, and always over the last axes.
    if last_axes and fits and dtype != ir.DataType.DOUBLE and build.has(op_type):
        scale = norm.scale.write(build, dtype, "scale", shape)
        shifts = [norm.shift.write(build, dtype, "bias", shape)] if norm.shift.terms else []
        return build.node(op_type, x, scale, *shifts, axis=-count, epsilon=norm.spread.epsilon)[0]
    axes, widened = list(norm.axes), norm.core_type != dtype
    result = build.op.Cast(x, to=norm.core_type) if widened else x
    if norm.mean is not None:
        result = build.op.Sub(result, build.op.ReduceMean(result, axes=axes))
    variance = build.op.ReduceMean(build.op.Pow(result, 2.0), axes=axes)
    epsilon = norm.spread.epsilon
    result = build.op.Div(result, build.op.Sqrt(build.op.Add(variance, epsilon) if epsilon else variance))
    result = build.op.Cast(result, to=dtype) if widened else result
    gain = None if norm.scale.is_one else norm.scale.write(build, dtype, "scale", None)
    bias = norm.shift.write(build, dtype, "bias", None) if norm.shift.terms else None
    result = result if gain is None else build.op.Mul(result, gain)
    result = result if bias is None else build.op.Add(result, bias)
    return build.fuse(function, result, x=x, scale=gain, bias=bias, axes=axes, epsilon=float(epsilon))


@only_with("Sqrt Pow")
@rule(NORM_ENDS)
def layer_norm(match: Match, build: Builder) -> Tensor:
    """Fuse a spelled-out layer norm into one node.

    `y = (x - mean(x)) / sqrt(var(x) + epsilon) * scale + bias`, in any order and association, so also as TensorFlow's
    `x * inv + (bias - mean * inv)`. Mean and variance run over the same axes, and `scale` and `bias`, where present,
    vary only along those. The core may be float inside a half-precision model. Over the last axes it becomes
    LayerNormalization from opset 17; otherwise, and in float64, it is a function.
    """
    return _write(build, take_norm(match, centred=True), "LayerNormalization", "LayerNorm")


@only_with("Sqrt Pow")
@rule(NORM_ENDS, title="RMS norm")
def rms_norm(match: Match, build: Builder) -> Tensor:
    """Fuse a spelled-out RMS norm into one node.

    `y = x / sqrt(mean(x²) + epsilon) * scale`, in any order and association, with epsilon under the root. The core may
    be float inside a half-precision model. Over the last axes it becomes RMSNormalization from opset 23; otherwise, and
    in float64, it is a function.
    """
    return _write(build, take_norm(match, centred=False), "RMSNormalization", "RMSNorm")

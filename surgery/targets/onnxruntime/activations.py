"""Activations, alone or joined to the op before them."""

from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rules.recognise.curves import CurveKind, bounds_at, self_gated_at
from surgery.rules.recognise.dense import dense_at, operands
from surgery.rules.recognise.queries import attributes_of, is_call, plain_op
from surgery.targets.onnxruntime.contrib import contrib, require_float32

_PARAMETERS = {"Relu": (), "Sigmoid": (), "Tanh": (), "LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta")}


@rule(op[" ".join([*_PARAMETERS, "Clip"])](...), name="ort-fused-conv", title="FusedConv")
def fused_conv(match: Match, build: Builder) -> Tensor:
    """Join a convolution and its activation in ONNX Runtime's FusedConv.

    The activation is Relu, Sigmoid, Tanh, LeakyRelu, HardSigmoid or a Clip with constant bounds.
    """
    y = match.root
    conv = y.inputs[0]
    match.expect(not is_call(y) and plain_op(conv) == "Conv" and conv.use_count == 1)
    match.expect(all(weight.is_weight for weight in conv.inputs[1:]))  # quantised ones are fused in another way
    match.take(conv)
    require_float32(match, y)
    match.require(y.op != "Clip" or bounds_at(y), "the bounds of its Clip are not constants")
    numbers = match.given(bounds_at(y))[1:] if y.op == "Clip" else [y.param(name) for name in _PARAMETERS[y.op]]
    match.detail = f"Conv + {y.op}"
    params = {"activation": y.op, "activation_params": [float(number) for number in numbers] or None}
    return contrib(build, "FusedConv", *conv.inputs, like=[y], **attributes_of(conv.node), **params)[0]


@rule(op["Mul Div Add Gelu Swish"](...), name="ort-gelu", title="BiasGelu and its kin")
def gelu(match: Match, build: Builder) -> Tensor:
    """Make GELU or SiLU one kernel of ONNX Runtime's, which also adds the bias of a Linear before it.

    The erf form becomes BiasGelu or Gelu, the tanh form FastGelu, and `x * sigmoid(alpha * x)` QuickGelu.
    """
    y = match.root
    if plain_op(y) == "Gelu":
        x, kind, slope = (
            y.inputs[0],
            CurveKind.GELU_TANH if y.param("approximate") == "tanh" else CurveKind.GELU_ERF,
            1.0,
        )
    elif plain_op(y) == "Swish":
        x, kind, slope = y.inputs[0], CurveKind.SILU, y.param("alpha")
    else:
        curve = match.given(self_gated_at(y, frozenset({"Erf", "Tanh", "Sigmoid"})))
        match.expect(curve.flaw is None and curve.kind != CurveKind.MISH)
        match.take(*curve.parts)
        x, kind, slope = curve.x, curve.kind, curve.slope
    if kind in (CurveKind.SILU, CurveKind.GELU_SIGMOID):
        require_float32(match, y)
        match.detail = "QuickGelu"
        return contrib(build, "QuickGelu", x, like=[y], alpha=float(slope))[0]
    dense = dense_at(x) if x.op == "Add" and not x.is_output else None
    readers = {reader.node for reader in x.readers}
    if dense is None or dense.bias is None or not readers <= set(match.taken):
        match.expect(plain_op(y) != "Gelu")  # the standard op has a kernel of its own
        require_float32(match, y)
        match.detail = "Gelu" if kind == CurveKind.GELU_ERF else "FastGelu"
        return contrib(build, match.detail, x, like=[y])[0]
    match.take(*dense.parts)
    require_float32(match, y)
    weight, bias = operands(build, dense)
    match.detail = "BiasGelu" if kind == CurveKind.GELU_ERF else "FastGelu"
    return contrib(build, match.detail, build.op.MatMul(dense.x, weight), bias, like=[y])[0]

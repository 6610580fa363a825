"""Activations that exporters spell out as arithmetic."""

from surgery.rewrite import Builder, Match, Tensor, only_with, op, rule
from surgery.rules.recognise.curves import CurveKind, gate_at, is_unit, self_gated_at, standard_op, write

_PRODUCT = op["Mul Div"](...)
_FUNCTIONS = {
    CurveKind.HARD_SWISH: "HardSwish",
    CurveKind.SILU: "SiLU",
    CurveKind.MISH: "Mish",
    CurveKind.GELU_ERF: "Gelu",
    CurveKind.GELU_TANH: "GeluTanh",
    CurveKind.GELU_SIGMOID: "GeluSigmoid",
}
_GELU_FORMS = {CurveKind.GELU_ERF: "erf form", CurveKind.GELU_TANH: "tanh form", CurveKind.GELU_SIGMOID: "sigmoid form"}


def _fuse(match: Match, build: Builder, cores: str, *kinds: CurveKind) -> Tensor:
    curve = match.given(self_gated_at(match.root, frozenset(cores.split())))
    match.expect(curve.kind in kinds)
    match.take(*curve.parts)
    match.require(curve.flaw is None, curve.flaw or "", curve.core)
    match.detail = _GELU_FORMS.get(curve.kind) or _width(curve.x)
    return standard_op(build, curve, curve.x) or build.fuse(
        _FUNCTIONS[curve.kind], write(build, curve, curve.x), x=curve.x
    )


def _width(x: Tensor) -> str:
    channels = x.shape[1 if len(x.shape) > 3 else -1] if x.shape else None
    return f"{channels} channels" if isinstance(channels, int) else ""


@only_with("Clip HardSigmoid Min")
@rule(_PRODUCT, title="Hard-swish")
def hard_swish(match: Match, build: Builder) -> Tensor:
    """Fuse a spelled-out hard-swish into one node.

    `y = x * clip(x / 6 + 0.5, 0, 1)`, with the gate as HardSigmoid, Clip, or Min and Max, in any order and
    association. It becomes HardSwish from opset 14, and a function of two ops below that.
    """
    return _fuse(match, build, "Clip HardSigmoid Min Max", CurveKind.HARD_SWISH)


@only_with("Clip Min")
@rule(op["Mul Div Add Clip Min Max"](...), title="Hard-sigmoid")
def hard_sigmoid(match: Match, build: Builder) -> Tensor | None:
    """Fuse a spelled-out hard sigmoid into one HardSigmoid.

    `y = clip(alpha * x + beta, 0, 1)` with any slope and offset, also written as `relu6(x + 3) / 6`. Not in float64.
    """
    gate = match.given(gate_at(match.root))
    match.expect(gate.kind == CurveKind.HARD_SIGMOID and is_unit(gate) and len(gate.parts) > 1)
    match.expect(all(part.op != "HardSigmoid" for part in gate.parts[-2:]))
    match.take(*gate.parts)
    match.detail = f"slope {gate.slope:.4g}"
    return standard_op(build, gate, gate.x)


@only_with("Sigmoid")
@rule(_PRODUCT, title="SiLU")
def silu(match: Match, build: Builder) -> Tensor:
    """Fuse SiLU, also called swish, into one node.

    `y = x * sigmoid(alpha * x)`, where both `x` are the same tensor. It becomes Swish at opset 24, the only one at
    which ONNX Runtime loads it, and otherwise a function.
    """
    return _fuse(match, build, "Sigmoid", CurveKind.SILU)


@only_with("Softplus Log")
@rule(_PRODUCT)
def mish(match: Match, build: Builder) -> Tensor:
    """Fuse a spelled-out Mish into one node.

    `y = x * tanh(softplus(x))`, with softplus as one op or as `log(1 + exp(x))`. It becomes Mish from opset 18, and a
    function below that.
    """
    return _fuse(match, build, "Tanh", CurveKind.MISH)


@only_with("Erf Tanh Sigmoid")
@rule(op["Mul Div Add"](...), title="GELU")
def gelu(match: Match, build: Builder) -> Tensor:
    """Fuse a spelled-out GELU into one node, which stays the form that it is.

    `y = 0.5 x (1 + erf(x / √2))`, `y = 0.5 x (1 + tanh(√(2/π) (x + 0.044715 x³)))` or `y = x * sigmoid(1.702 x)`, in
    any order and association, with constants right to the model's precision. The first two become Gelu from opset 20
    and the last Swish at opset 24; otherwise, and in float64, each is a function.
    """
    return _fuse(match, build, "Erf Tanh Sigmoid", *_GELU_FORMS)

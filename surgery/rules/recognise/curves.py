"""Recognise and write activation functions, for their own rules and for the blocks that contain one."""

import enum
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from surgery.graph import ops
from surgery.graph.opsets import activations
from surgery.graph.opsets.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE
from surgery.rewrite import Builder, Tensor
from surgery.rules.recognise.algebra import ONE, Polynomial, monomial, operands_below, over, past_no_ops, read_only_by

GELU_SIGMOID_SLOPE = 1.702
_CLAMPS = frozenset({"Clip", "HardSigmoid", "Min", "Max"})
_CORES = _CLAMPS | {"Sigmoid", "Erf", "Tanh"}
_SINGLE_OPS = ops.names("Celu Clip Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus Swish Tanh")


class CurveKind(enum.Enum):
    HARD_SWISH = enum.auto()
    HARD_SIGMOID = enum.auto()
    SIGMOID = enum.auto()
    SILU = enum.auto()
    MISH = enum.auto()
    GELU_ERF = enum.auto()
    GELU_TANH = enum.auto()
    GELU_SIGMOID = enum.auto()
    OTHER_OP = enum.auto()  # any activation that is one op already


@dataclass(frozen=True)
class Curve:
    """An elementwise function of `x`."""

    kind: CurveKind
    x: Tensor
    parts: tuple[Tensor, ...]
    slope: float = 1.0
    offset: float = 0.0
    height: float = 1.0  # of a gate that does not end at 1
    flaw: str | None = None  # why it is only nearly this function
    core: Tensor | None = None


@dataclass(frozen=True)
class _Clamp:
    """`clip(argument * slope + offset, low, high)`."""

    argument: Tensor
    parts: tuple[Tensor, ...]
    low: float
    high: float
    slope: float = 1.0
    offset: float = 0.0


def _clamp_at(result: Tensor) -> _Clamp | None:
    if result.op == "HardSigmoid":
        return _Clamp(result.inputs[0], (result,), 0, 1, result.param("alpha"), result.param("beta"))
    low, high, tensor = -math.inf, math.inf, result
    parts: tuple[Tensor, ...] = ()
    while len(parts) < 2 and not (math.isfinite(low) and math.isfinite(high)):
        if (bounds := bounds_at(tensor)) is None or (parts and (bounds[1] >= high or bounds[2] <= low)):
            return None
        parts, tensor, low, high = (tensor, *parts), bounds[0], max(low, bounds[1]), min(high, bounds[2])
    return _Clamp(tensor, parts, low, high) if -1e30 < low < high < 1e30 else None


def bounds_at(result: Tensor) -> tuple[Tensor, float, float] | None:
    """The operand of an op that bounds it by constants, with its lower and upper bound."""
    if result.op == "Relu":
        return result.inputs[0], 0, math.inf
    if result.op == "Clip":
        low, high = result.param("min", -math.inf), result.param("max", math.inf)
        return (result.inputs[0], low, high) if isinstance(low, float) and isinstance(high, float) else None
    if result.op in ("Min", "Max") and len(result.inputs) == 2:
        for x, limit in (result.inputs, result.inputs[::-1]):
            if (number := limit.scalar) is not None and (limit.rank or 0) <= (x.rank or 0):
                return (x, number, math.inf) if result.op == "Max" else (x, -math.inf, number)
    return None


def _cores(result: Tensor, wanted: frozenset[str]) -> Iterator[Tensor]:
    return (tensor for tensor in operands_below(result, 4) if tensor.op in wanted) if result.is_float else iter(())


def gate_at(result: Tensor) -> Curve | None:
    """A sigmoid, or a hard sigmoid with any slope and offset, times a constant `height`."""
    for core in _cores(result, _CLAMPS | {"Sigmoid"}):
        if (outer := over(result, core)) is None or not outer.has_only(monomial(core), ONE):
            continue
        scale = outer[monomial(core)]
        if core.op == "Sigmoid" and not outer[ONE]:
            return Curve(CurveKind.SIGMOID, core.inputs[0], (core, *outer.parts), height=scale)
        if (clamp := _clamp_at(core)) is not None and outer.close(-outer[ONE], scale * clamp.low):
            best = None
            for x in operands_below(clamp.argument, 3):
                inner = over(clamp.argument, x)
                if inner is not None and inner.has_only(monomial(x), ONE):
                    parts = (*inner.parts, *clamp.parts, *outer.parts)
                    if read_only_by(inner.parts, parts):
                        slope, offset = _line(clamp, inner, x)
                        best = Curve(CurveKind.HARD_SIGMOID, x, parts, slope, offset, scale * (clamp.high - clamp.low))
            return best
    return None


def _line(clamp: _Clamp, inner: Polynomial, x: Tensor) -> tuple[float, float]:
    """The slope and offset of the same clamp, scaled to run from 0 to 1."""
    width = clamp.high - clamp.low
    return inner[monomial(x)] * clamp.slope / width, (inner[ONE] * clamp.slope + clamp.offset - clamp.low) / width


def self_gated_at(result: Tensor, cores: frozenset[str] = _CORES) -> Curve | None:
    """`x` times a gate of `x`: hard-swish, SiLU, Mish or a GELU. One with a `flaw` has a wrong constant inside."""
    flawed = None
    for core in _cores(result, cores):
        clamp = _clamp_at(core) if core.op in _CLAMPS else None
        if core == result or (core.op in _CLAMPS and clamp is None):
            continue
        argument = clamp.argument if clamp else core.inputs[0]
        softplus = _softplus_at(argument) if core.op == "Tanh" else None
        for x in [softplus[0]] if softplus else operands_below(argument, 6):
            outer = over(result, x, core)
            if outer is None or not outer.has_only(monomial(x), monomial(x, core)):
                continue
            if softplus:
                curve = Curve(CurveKind.MISH, x, softplus[1]) if outer.equals({monomial(x, core): 1}) else None
            elif (inner := over(argument, x)) is not None:
                curve = _hard_swish(x, core, clamp, outer, inner) if clamp else _smooth(x, core, outer, inner)
            else:
                continue
            if curve is not None:
                curve = replace(
                    curve, parts=(*curve.parts, *(clamp.parts if clamp else [core]), *outer.parts), core=core
                )
                if curve.flaw is None:
                    return curve
                flawed = flawed or curve
    return flawed


def _hard_swish(x: Tensor, core: Tensor, clamp: _Clamp, outer: Polynomial, inner: Polynomial) -> Curve | None:
    width = clamp.high - clamp.low
    if not outer.equals({monomial(x, core): 1 / width, monomial(x): -clamp.low / width}):
        return None
    if not inner.has_only(monomial(x), ONE):
        return None
    slope, offset = _line(clamp, inner, x)
    # HardSigmoid's attributes are float32 in every model.
    rounding = replace(inner, dtype=ir.DataType.FLOAT) if inner.dtype == ir.DataType.DOUBLE and clamp.offset else inner
    if rounding.close(slope, 1 / 6) and rounding.close(offset, 0.5):
        return Curve(CurveKind.HARD_SWISH, x, inner.parts)
    flaw = f"the gate has slope {slope:.6g} and offset {offset:.6g}, where hard-swish has 1/6 and 0.5"
    return Curve(CurveKind.HARD_SWISH, x, inner.parts, flaw=flaw)


def _smooth(x: Tensor, core: Tensor, outer: Polynomial, inner: Polynomial) -> Curve | None:
    linear, cubic = monomial(x), monomial(x, x, x)
    slope = inner[linear]
    if core.op == "Sigmoid":
        if not outer.equals({monomial(x, core): 1}) or not inner.has_only(linear):
            return None
        kind = CurveKind.GELU_SIGMOID if inner.close(slope, GELU_SIGMOID_SLOPE) else CurveKind.SILU
        return Curve(kind, x, inner.parts, slope)
    if not outer.equals({linear: 0.5, monomial(x, core): 0.5}):
        return None
    if core.op == "Erf":
        flaw = f"Erf reads x times {slope:.7g}, where GELU has 1/√2 = 0.7071068"
        right = inner.equals({linear: math.sqrt(0.5)})
        return (
            Curve(CurveKind.GELU_ERF, x, inner.parts, flaw=None if right else flaw) if inner.has_only(linear) else None
        )
    if not inner.has_only(linear, cubic) or not inner[cubic]:
        return None
    flaw = f"Tanh reads {slope:.7g} x + {inner[cubic]:.7g} x³, where GELU has 0.7978846 x + 0.03567741 x³"
    right = inner.equals({linear: GELU_TANH_SCALE, cubic: GELU_TANH_SCALE * GELU_TANH_CUBIC})
    return Curve(CurveKind.GELU_TANH, x, inner.parts, flaw=None if right else flaw)


def _softplus_at(result: Tensor) -> tuple[Tensor, tuple[Tensor, ...]] | None:
    result, skipped = past_no_ops(result)
    if result.op == "Softplus":
        return result.inputs[0], (result, *skipped)
    if result.op == "Log":
        for power in _cores(result.inputs[0], frozenset({"Exp"})):
            if (total := over(result.inputs[0], power)) is not None and total.equals({monomial(power): 1, ONE: 1}):
                return power.inputs[0], (power, *total.parts, result, *skipped)
    return None


def activation_at(result: Tensor) -> Curve | None:
    """Any activation that ends at `result`, as one op or spelled out."""
    if (curve := self_gated_at(result)) is not None:
        return curve if curve.flaw is None else None
    if (gate := gate_at(result)) is not None and is_unit(gate):
        return gate
    scalar_slope = result.op == "PRelu" and result.inputs[1].scalar is not None and (result.inputs[1].rank or 0) <= 1
    if result.op in _SINGLE_OPS or scalar_slope:
        return Curve(CurveKind.OTHER_OP, result.inputs[0], (result,))
    return None


def is_unit(gate: Curve) -> bool:
    return Polynomial({}, (), gate.x.dtype).close(gate.height, 1)


def standard_op(build: Builder, curve: Curve, x: Tensor) -> Tensor | None:
    """The curve as one standard op, where the opset has it. Runtimes have none of these in float64."""
    if curve.kind == CurveKind.OTHER_OP:
        return build.copy(curve.parts, {curve.x: x})[curve.parts[-1]]
    if curve.kind == CurveKind.SIGMOID:
        return build.op.Sigmoid(x)
    forms: dict[CurveKind, tuple[str, dict[str, object]]] = {
        CurveKind.HARD_SIGMOID: ("HardSigmoid", {"alpha": curve.slope, "beta": curve.offset}),
        CurveKind.HARD_SWISH: ("HardSwish", {}),
        CurveKind.SILU: ("Swish", {"alpha": curve.slope}),
        CurveKind.GELU_SIGMOID: ("Swish", {"alpha": curve.slope}),
        CurveKind.MISH: ("Mish", {}),
        CurveKind.GELU_ERF: ("Gelu", {}),
        CurveKind.GELU_TANH: ("Gelu", {"approximate": "tanh"}),
    }
    op_type, params = forms[curve.kind]
    if x.dtype == ir.DataType.DOUBLE or not build.has(op_type):
        return None
    return getattr(build.op, op_type)(x, **params)  # type: ignore[no-any-return]


def write(build: Builder, curve: Curve, x: Tensor) -> Tensor:
    """The curve of `x` in the fewest ops that the opset allows, spelled as runtimes' own optimisers expect it."""
    if (result := standard_op(build, curve, x)) is not None:
        return result
    op = build.op

    def add_op(op_type: str, *inputs: Any, **params: Any) -> Tensor:
        return build.node(op_type, *inputs, **params)[0]

    match curve.kind:
        case CurveKind.HARD_SIGMOID:
            return op.Clip(op.Add(op.Mul(x, curve.slope), curve.offset), min=0.0, max=1.0)
        case CurveKind.HARD_SWISH if x.dtype == ir.DataType.DOUBLE or not build.has("HardSigmoid"):
            return op.Div(op.Mul(x, op.Clip(op.Add(x, 3), min=0.0, max=6.0)), 6)
        case CurveKind.HARD_SWISH:
            return activations.hard_swish(add_op, x)
        case CurveKind.MISH if x.dtype == ir.DataType.DOUBLE and any(part.op == "Log" for part in curve.parts):
            return op.Mul(x, op.Tanh(op.Log(op.Add(op.Exp(x), 1))))  # ONNX Runtime has no Softplus in float64
        case CurveKind.MISH:
            return activations.mish(add_op, x)
        case CurveKind.GELU_ERF:
            return activations.gelu(add_op, x)
        case CurveKind.GELU_TANH:
            return activations.gelu_tanh(add_op, x, halve_first=True)
    return activations.swish(add_op, x, curve.slope)

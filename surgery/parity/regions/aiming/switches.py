"""The values at which an op changes what it does: bounds, thresholds, kinks and the limits of a type."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType

from surgery.graph.ops import COMPARISONS, names
from surgery.parity.regions.aiming.domain import Domain
from surgery.run.program import Op

NO_BOUND = 1e30  # exporters write "no bound" as the type's largest value
_EXP_LIMIT = 105.0  # beyond it, Exp overflows or gives 0 in float32

_KINKED = names("Relu LeakyRelu PRelu Abs Elu Selu Celu")
_SATURATING = names("Sigmoid Tanh Erf Softplus Exp Softsign Mish Gelu")
_WHOLE_UP_TO = {DataType.FLOAT16: 2**11, DataType.BFLOAT16: 2**8, DataType.FLOAT: 2**24}


@dataclass(frozen=True, eq=False)
class Switch:
    """An op does one thing where `tensor` is below `level`, and another above it."""

    op: Op
    tensor: str
    level: Any  # a number, an array, or the name of a tensor
    jumps: bool = False  # the result is not continuous there, so the level itself is a case of its own
    sample: bool = False  # the op has many such levels or a gradual one, so this one need not be reached


def switches_of(domain: Domain, side: int, op: Op) -> Iterator[Switch]:
    """Those of an op's switches that the values of the model's inputs can move."""
    if op.domain not in ("", "ai.onnx.ml") or not op.inputs:
        return
    for switch in _switches(domain, side, op):
        if isinstance(switch.level, str) and not domain.roots(side, switch.tensor):
            switch = Switch(op, switch.level, switch.tensor, switch.jumps, switch.sample)
        if domain.roots(side, switch.tensor):
            yield switch


def _switches(domain: Domain, side: int, op: Op) -> Iterator[Switch]:
    kind, x = op.kind, op.inputs[0]
    if kind in COMPARISONS or kind in ("Min", "Max", "Clip"):
        yield from (Switch(op, x, other, kind in COMPARISONS) for other in op.inputs[1:] if other)
        yield from (Switch(op, x, op.get(name)) for name in ("min", "max") if name in op.attributes)
    elif kind == "Mod":
        yield from (Switch(op, x, level, jumps=True) for level in (0.0, op.inputs[1]))
    elif kind in ("Cast", "CastLike"):
        dtypes = domain.sides.programs[side].dtypes
        yield from _of_cast(op, dtypes.get(x), dtypes.get(op.outputs[0]), domain.sides.programs[1 - side].has_halves)
    elif kind == "QuantizeLinear":
        yield from (Switch(op, x, level, sample=True) for level in _saturation(domain, side, op))
    elif kind in _SATURATING:
        yield from (Switch(op, x, level, sample=True) for level in (-1.0, 1.0))
        if kind == "Exp" and side and not any(other.kind == "Exp" for other in domain.sides.programs[0].all_ops):
            yield from (Switch(op, x, level, sample=True) for level in (-_EXP_LIMIT, _EXP_LIMIT))
    elif kind in ("Round", "Floor", "Ceil"):
        levels = (-1.5, -0.5, 0.5, 1.5) if kind == "Round" else (-1.0, 1.0, 2.0)
        yield from (Switch(op, x, level, jumps=True, sample=True) for level in levels)
    else:
        yield from (Switch(op, x, level) for level in _kinks(op))
        yield from (Switch(op, x, level, jumps=True) for level in _jumps(op))


def _kinks(op: Op) -> tuple[float, ...]:
    if op.kind == "HardSigmoid" and (slope := op.get("alpha", 0.2)):
        return -op.get("beta", 0.5) / slope, (1 - op.get("beta", 0.5)) / slope
    if op.kind == "HardSwish":
        return -3.0, 3.0
    return (0.0,) if op.kind in _KINKED else ()


def _jumps(op: Op) -> tuple[float, ...]:
    if op.kind == "Shrink":
        return -op.get("lambd", 0.5), op.get("lambd", 0.5)
    if op.kind == "Imputer":
        level = (
            op.get("replaced_value_int64", 0) if op.get("imputed_value_int64s") else op.get("replaced_value_float", 0.0)
        )
        return () if np.isnan(level) else (level,)
    levels = {"Sign": 0.0, "ThresholdedRelu": op.get("alpha", 1.0), "Binarizer": op.get("threshold", 0.0)}
    return (levels[op.kind],) if op.kind in levels else ()


def _of_cast(op: Op, source: DataType | None, target: DataType | None, both_in_halves: bool) -> Iterator[Switch]:
    x = op.inputs[0]
    if target is None or source in (target, DataType.BOOL, DataType.STRING):
        return
    from_integer = source is not None and source.is_integer()
    if target == DataType.BOOL:
        yield Switch(op, x, 0.0, jumps=True)
    elif target.is_integer():
        yield from (Switch(op, x, float(level)) for level in (target.min, target.max) if abs(float(level)) < 2**62)
        if not from_integer:
            yield from (Switch(op, x, level, jumps=True, sample=True) for level in (-1.0, 1.0))
    elif from_integer and target in _WHOLE_UP_TO:
        yield Switch(op, x, float(_WHOLE_UP_TO[target]))
    elif target == DataType.FLOAT16 and not both_in_halves:
        yield from (Switch(op, x, level) for level in (-65504.0, 65504.0))


def _saturation(domain: Domain, side: int, op: Op) -> tuple[float, ...]:
    scale, zero = (domain.sides.constant(side, name) for name in (*op.inputs, "")[1:3])
    if scale is None or zero is None or scale.size != 1 or zero.dtype.kind not in "iu":
        return ()
    limits = np.iinfo(zero.dtype)
    return tuple((limit - zero.item()) * float(scale.item()) for limit in (limits.min, limits.max))

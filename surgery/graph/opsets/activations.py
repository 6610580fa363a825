"""Activation functions in elementary ops, as exporters write them and as runtimes' optimisers expect them.

Each takes a function `op(op_type, *inputs, **params)` that adds one op, so rules and expansion share the formulas.
"""

import math
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

GELU_TANH_SCALE = math.sqrt(2 / math.pi)
GELU_TANH_CUBIC = 0.044715


def gelu(op: Callable[..., T], x: T) -> T:
    return _half_gated(op, x, op("Erf", op("Div", x, math.sqrt(2))))


def gelu_tanh(op: Callable[..., T], x: T, *, halve_first: bool) -> T:
    """Exporters write both `(x * 0.5) * (tanh + 1)` and `(x * (tanh + 1)) * 0.5`."""
    inner = op("Mul", op("Add", x, op("Mul", op("Pow", x, 3.0), GELU_TANH_CUBIC)), GELU_TANH_SCALE)
    if halve_first:
        return op("Mul", op("Mul", x, 0.5), op("Add", op("Tanh", inner), 1.0))
    return _half_gated(op, x, op("Tanh", inner))


def _half_gated(op: Callable[..., T], x: T, curve: T) -> T:
    return op("Mul", op("Mul", x, op("Add", curve, 1.0)), 0.5)


def hard_swish(op: Callable[..., T], x: T) -> T:
    return op("Mul", x, op("HardSigmoid", x, alpha=1 / 6, beta=0.5))


def mish(op: Callable[..., T], x: T) -> T:
    return op("Mul", x, op("Tanh", op("Softplus", x)))


def swish(op: Callable[..., T], x: T, slope: float) -> T:
    return op("Mul", x, op("Sigmoid", x if slope == 1 else op("Mul", x, slope)))

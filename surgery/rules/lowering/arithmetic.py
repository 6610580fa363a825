"""Other forms of arithmetic and of activation functions."""

import functools
import math

import numpy as np
import onnx_ir as ir

from surgery.graph import UNKNOWN
from surgery.graph.opsets.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE
from surgery.rewrite import Tensor
from surgery.rules.lowering.search import Lowering, form

_HIGHEST_POWER = 8


def negated(low: Lowering, x: Tensor) -> Tensor:
    return low.mapped(x, np.negative) if x.is_constant else low.op("Neg", x)


def scaled(low: Lowering, x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    return low.mapped(x, lambda data: data * factor) if x.is_constant else low.op("Mul", x, factor)


def _signed(low: Lowering, result: Tensor) -> list[Tensor]:
    """The operands, of a type that has negative numbers."""
    low.expect(result.dtype is not None and result.dtype.is_signed())
    return result.inputs


@form("Sub")
def _sub_as_add(low: Lowering, y: Tensor) -> Tensor:
    a, b = _signed(low, y)
    return low.op("Add", a, negated(low, b))


@form("Add")
def _add_as_sub(low: Lowering, y: Tensor) -> Tensor:
    a, b = sorted(_signed(low, y), key=lambda operand: operand.is_constant)
    return low.op("Sub", a, negated(low, b))


@form("Neg")
def _neg_as_mul(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Mul", y.inputs[0], -1)


@form("Neg")
def _neg_as_sub(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Sub", 0, y.inputs[0])


@form("Div", exact_in_halves=False)  # the reciprocal of a small divisor overflows
def _div_as_reciprocal(low: Lowering, y: Tensor) -> Tensor:
    a, b = y.inputs
    low.expect(y.is_float and not b.is_constant)
    return low.op("Mul", a, low.op("Reciprocal", b))


@form("Div")
def _div_as_mul(low: Lowering, y: Tensor) -> Tensor:
    a, b = y.inputs
    low.expect(y.is_float and b.is_constant)
    with np.errstate(all="ignore"):
        inverse = 1 / b.array
    low.expect(np.isfinite(inverse).all() and (abs(inverse) >= np.finfo(inverse.dtype).tiny).all())
    return low.op("Mul", a, low.mapped(b, lambda data: inverse))


@form("Reciprocal")
def _reciprocal_as_div(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Div", 1.0, y.inputs[0])


@form("Reciprocal Sqrt")
def _as_pow(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Pow", y.inputs[0], 0.5 if y.op == "Sqrt" else -1.0)


@form("Pow")
def _pow_as_mul(low: Lowering, y: Tensor) -> Tensor:
    """Whole and half powers, by repeated squaring."""
    x, exponent = y.inputs
    power = low.match.given(exponent.scalar)
    low.expect(y.rank == x.rank and 0 < abs(power) <= _HIGHEST_POWER and (2 * power).is_integer())
    low.expect(y.is_float or (power > 0 and power.is_integer()))
    factors, square, whole = [low.op("Sqrt", x)] if power % 1 else [], x, int(abs(power))
    while whole:
        if whole & 1:
            factors.append(square)
        if whole := whole >> 1:
            square = low.op("Mul", square, square)
    product = functools.reduce(lambda a, b: low.op("Mul", a, b), factors)
    return product if power > 0 else low.op("Reciprocal", product)


@form("Sum Mean")
def _as_adds(low: Lowering, y: Tensor) -> Tensor:
    total = functools.reduce(lambda a, b: low.op("Add", a, b), y.inputs)
    return total if y.op == "Sum" else scaled(low, total, 1 / len(y.inputs))


@form("Max Min")
def _as_clip(low: Lowering, y: Tensor) -> Tensor:
    low.expect(len(y.inputs) == 2 and y.is_float)
    x, bound = sorted(y.inputs, key=lambda operand: operand.is_constant)
    low.expect(bound.scalar is not None and x.rank == y.rank)
    return low.op("Clip", x, **{"min" if y.op == "Max" else "max": bound.scalar})


@form("Max Min")
def _as_the_other(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Neg", low.op("Min" if y.op == "Max" else "Max", *(negated(low, x) for x in _signed(low, y))))


def _bounds(low: Lowering, y: Tensor) -> tuple[float, float]:
    """A Clip's bounds. Before opset 11 a missing one is the largest float."""
    lower, upper = y.param("min", -math.inf), y.param("max", math.inf)
    low.expect(UNKNOWN not in (lower, upper) and y.is_float)
    lower, upper = (float(np.ravel(bound)[0]) for bound in (lower, upper))
    largest = float(np.finfo(np.float32).max)
    return -math.inf if lower == -largest else lower, math.inf if upper == largest else upper


@form("Clip")
def _clip_as_max_and_min(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    for op_type, name, index, bound in zip(("Max", "Min"), ("min", "max"), (1, 2), (-math.inf, math.inf), strict=True):
        if (given := y.input(index)) is not None:
            x = low.op(op_type, x, given)
        elif y.is_float and y.param(name) is not None and _bounds(low, y)[index - 1] != bound:
            x = low.op(op_type, x, y.param(name))
    return x


@form("Clip")
def _clip_as_relu(low: Lowering, y: Tensor) -> Tensor:
    """`relu(x) - relu(relu(x) - high)`, which rounds nothing while `high` is a whole number."""
    lower, upper = _bounds(low, y)
    low.expect(lower == 0 and (upper == math.inf or (upper > 0 and upper.is_integer())))
    positive = low.op("Relu", y.inputs[0])
    return positive if upper == math.inf else low.op("Sub", positive, low.op("Relu", low.op("Sub", positive, upper)))


@form("Relu")
def _relu_as_clip(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Clip", y.inputs[0], min=0.0)


@form("Relu")
def _relu_as_max(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Max", y.inputs[0], 0)


@form("Abs")
def _abs_as_max(low: Lowering, y: Tensor) -> Tensor:
    (x,) = _signed(low, y)
    return low.op("Max", x, low.op("Neg", x))


@form("Abs")
def _abs_as_relus(low: Lowering, y: Tensor) -> Tensor:
    (x,) = _signed(low, y)
    return low.op("Add", low.op("Relu", x), low.op("Relu", low.op("Neg", x)))


def _slope(y: Tensor) -> Tensor | float:
    return y.inputs[1] if y.op == "PRelu" else float(y.param("alpha"))


@form("LeakyRelu")
def _leaky_as_prelu(low: Lowering, y: Tensor) -> Tensor:
    return low.op("PRelu", y.inputs[0], [y.param("alpha")] if y.rank else y.param("alpha"))


@form("PRelu")
def _prelu_as_leaky(low: Lowering, y: Tensor) -> Tensor:
    return low.op("LeakyRelu", y.inputs[0], alpha=low.match.given(y.inputs[1].scalar))


@form("LeakyRelu PRelu")
def _leaky_as_max(low: Lowering, y: Tensor) -> Tensor:
    x, slope = y.inputs[0], _slope(y)
    values = slope.array if isinstance(slope, Tensor) else np.array(slope)
    low.expect(((values > 0) & (values <= 1)).all())
    return low.op("Max", x, low.op("Mul", x, slope))


@form("LeakyRelu PRelu")
def _leaky_as_relu(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    positive = low.op("Relu", x)
    return low.op("Add", positive, low.op("Mul", low.op("Sub", x, positive), _slope(y)))


@form("HardSigmoid")
def _hard_sigmoid(low: Lowering, y: Tensor) -> Tensor:
    line = low.op("Add", low.op("Mul", y.inputs[0], y.param("alpha")), y.param("beta"))
    return low.op("Clip", line, min=0.0, max=1.0)


@form("Sigmoid")
def _sigmoid_as_exp(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Reciprocal", low.op("Add", low.op("Exp", low.op("Neg", y.inputs[0])), 1.0))


@form("Sigmoid", exact=False)
def _sigmoid_as_tanh(low: Lowering, y: Tensor) -> Tensor:
    """Equal on paper, but the sum loses the digits of a small result."""
    return low.op("Add", low.op("Mul", low.op("Tanh", low.op("Mul", y.inputs[0], 0.5)), 0.5), 0.5)


@form("Tanh", exact=False)
def _tanh_as_sigmoid(low: Lowering, y: Tensor) -> Tensor:
    """Equal on paper, but the subtraction loses the digits of a small result."""
    return low.op("Sub", low.op("Mul", low.op("Sigmoid", low.op("Mul", y.inputs[0], 2.0)), 2.0), 1.0)


@form("Softplus", exact=False)
def _softplus(low: Lowering, y: Tensor) -> Tensor:
    """`relu(x) + log(1 + exp(-|x|))`, in which nothing overflows, but a result below 1e-7 is lost."""
    x = y.inputs[0]
    tail = low.op("Log", low.op("Add", low.op("Exp", low.op("Neg", low.op("Abs", x))), 1.0))
    return low.op("Add", low.op("Relu", x), tail)


@form("Elu Selu", exact_in_halves=False)  # exp(x) - 1 loses a small result
def _elu(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    positive = low.op("Relu", x)
    negative = scaled(low, low.op("Sub", low.op("Exp", low.op("Sub", x, positive)), 1.0), y.param("alpha"))
    return scaled(low, low.op("Add", positive, negative), y.param("gamma", 1))


@form("Erf", exact=False)
def _erf_as_tanh(low: Lowering, y: Tensor) -> Tensor:
    """The curve inside GELU's tanh form, which is within 0.0004 of erf."""
    x, linear = y.inputs[0], GELU_TANH_SCALE * math.sqrt(2)
    factor = low.op("Add", low.op("Mul", low.op("Mul", x, x), 2 * GELU_TANH_CUBIC * linear), linear)
    return low.op("Tanh", low.op("Mul", x, factor))


@form("GreaterOrEqual LessOrEqual")
def _as_not(low: Lowering, y: Tensor) -> Tensor:
    low.expect(not y.inputs[0].is_float)  # a NaN fails both comparisons
    return low.op("Not", low.op("Less" if y.op == "GreaterOrEqual" else "Greater", *y.inputs))


@form("Greater Less")
def _mirrored(low: Lowering, y: Tensor) -> Tensor:
    return low.op("Less" if y.op == "Greater" else "Greater", *y.inputs[::-1])


def _as_number(low: Lowering, flag: Tensor, dtype: ir.DataType | None) -> Tensor:
    """1 for true and 0 for false."""
    if flag.is_constant:
        return low.build.weight(flag.data.numpy, dtype, low.fixed(low.shape(flag)))
    return low.op("Cast", flag, to=dtype)


@form("And Or Xor Not")
def _logic_as_arithmetic(low: Lowering, y: Tensor) -> Tensor:
    numbers = [_as_number(low, flag, ir.DataType.FLOAT) for flag in y.inputs]
    op_type = {"And": "Mul", "Or": "Add"}.get(y.op, "Sub")
    return low.op("Cast", low.op(op_type, *numbers, *[1.0] * (y.op == "Not")), to=ir.DataType.BOOL)


@form("Where")
def _where_of_constants(low: Lowering, y: Tensor) -> Tensor:
    low.expect(all(branch.is_constant for branch in y.inputs[1:]))
    return _where_as_arithmetic(low, y)


@form("Where", exact=False)
def _where_as_arithmetic(low: Lowering, y: Tensor) -> Tensor:
    """`mask * a + (1 - mask) * b`, which is NaN wherever the value that is not selected is not finite."""
    condition, a, b = y.inputs
    low.expect(y.is_float)
    for branch in (a, b):
        low.match.require(not branch.is_constant or np.isfinite(branch.array).all(), "it selects an infinite value")
    mask = _as_number(low, condition, y.dtype)
    others = low.mapped(mask, lambda data: 1 - data) if mask.is_constant else low.op("Sub", 1.0, mask)
    return low.op("Add", low.op("Mul", a, mask), low.op("Mul", b, others))

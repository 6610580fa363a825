"""Bounds on the values of a program's tensors. They may be too wide, but a value outside them cannot occur."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx_ir import DataType

from surgery.graph.ops import COMPARISONS, ELEMENTWISE, names
from surgery.run.program import KEEPS_VALUES, Op, Program

INF = math.inf
LARGEST_SIZE = 2.0**24  # of an axis, a count or a position
_PER_ELEMENT = 2**12  # a constant up to this size keeps a bound for each element
_LARGEST_PRODUCT = 2**18  # a larger weight is not read, and leaves its product unbounded


@dataclass(frozen=True)
class Range:
    """`low` and `high` are numbers, or arrays that broadcast to the tensor."""

    low: Any = -INF
    high: Any = INF
    step: float = 0.0  # if not 0, every value is a multiple of it
    ends_only: bool = False  # every value is `low` or `high`, as in a mask

    @property
    def hull(self) -> Range:
        """The same with one bound for all elements."""
        if isinstance(self.low, float) and isinstance(self.high, float):
            return self
        ends_only = self.ends_only and np.size(self.low) == np.size(self.high) == 1
        return Range(float(np.min(self.low)), float(np.max(self.high)), self.step, ends_only)

    @property
    def magnitude(self) -> float:
        return float(max(-self.hull.low, self.hull.high))

    def holds(self, values: Any) -> Any:
        """Which of the values may occur."""
        with np.errstate(invalid="ignore"):
            inside = (self.low <= values) & (values <= self.high)
            if self.ends_only:
                return inside & ((values == self.low) | (values == self.high))
            return inside & (np.mod(values, self.step) == 0) if self.step >= 1 else inside


FLAG = Range(0.0, 1.0, 1.0, ends_only=True)
_SIZE = Range(0.0, LARGEST_SIZE, 1.0)

_RISING: dict[str, Callable[[Any], Any]] = {
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(0, x),
    "Softsign": lambda x: 1 / (1 / np.abs(x) + 1) * np.sign(x),
    "Erf": np.vectorize(math.erf),
    "Sqrt": lambda x: np.sqrt(np.maximum(x, 0)),
    "Log": lambda x: np.log(np.maximum(x, 0)),
    "Tanh": np.tanh,
    "Exp": np.exp,
    "Atan": np.arctan,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.round,
    "Sign": np.sign,
}
_FIXED = {
    **dict.fromkeys(names("Softmax HardSigmoid"), Range(0.0, 1.0)),
    **dict.fromkeys(names("Sin Cos LpNormalization"), Range(-1.0, 1.0)),
    **dict.fromkeys(names("ReduceL1 ReduceL2 ReduceSumSquare GlobalLpPool LpPool"), Range(0.0)),
    **dict.fromkeys(names("Shape Size NonZero NonMaxSuppression"), _SIZE),
    **dict.fromkeys(names("Hardmax Binarizer OneHotEncoder"), FLAG),
    "LogSoftmax": Range(-INF, 0.0),
}
_DIPS = {"HardSwish": -0.375, "Gelu": -0.171, "Mish": -0.309}  # each lies between this and max(x, 0)
_SELECTS = KEEPS_VALUES | names("MaxPool GlobalMaxPool ReduceMax ReduceMin TopK Compress ArrayFeatureExtractor")
_AVERAGES = names("GlobalAveragePool ReduceMean")


def union(parts: Iterable[Range]) -> Range:
    """A range that holds all of these."""
    hulls = [part.hull for part in parts]
    low, high = min(part.low for part in hulls), max(part.high for part in hulls)
    ends = all((p.ends_only or p.low == p.high) and {p.low, p.high} <= {low, high} for p in hulls)
    steps = {part.step for part in hulls}
    return Range(low, high, steps.pop() if len(steps) == 1 else 0.0, ends)


def of_type(dtype: DataType | None) -> Range:
    if dtype == DataType.BOOL:
        return FLAG
    return Range(float(dtype.min), float(dtype.max), 1.0) if dtype is not None and dtype.is_integer() else Range()


def of_array(array: Any) -> Range:
    if array.dtype.kind in "OUS" or not array.size:
        return Range()
    if array.size > _PER_ELEMENT:
        low, high = float(array.min()), float(array.max())
        return Range() if math.isnan(low) else Range(low, high, float(array.dtype.kind in "iub"))
    values = array.astype(np.float64).reshape(()) if array.size == 1 else array.astype(np.float64)
    whole = bool((values == np.round(values)).all())
    return Range() if np.isnan(values).any() else Range(values, values, float(whole), ends_only=True)


class Ranges:
    """The range of each tensor of a program, given those of its inputs."""

    def __init__(self, program: Program, given: Mapping[str, Range]) -> None:
        self.program, self._known = program, dict(given)
        with np.errstate(all="ignore"):
            self._block(program.ops)

    def __getitem__(self, name: str) -> Range:
        if name not in self._known:
            weight = self._weight(name)
            self._known[name] = of_type(self.program.dtypes.get(name)) if weight is None else of_array(weight)
        return self._known[name]

    def _weight(self, name: str) -> Any:
        return None if name in self.program.fed else self.program.constant(name, 2**62)

    def _block(self, ops: Sequence[Op]) -> None:
        for op in ops:
            try:
                results = self._of_subgraphs(op) if op.bodies else self._of_op(op)
            except ValueError:  # constants that do not broadcast: running the op will report it
                results = []
            for index, name in enumerate(op.outputs):
                found = results[index] if index < len(results) else Range()
                self._known[name] = _within_type(found, self.program.dtypes.get(name))

    def _of_subgraphs(self, op: Op) -> list[Range]:
        if op.kind != "Loop":
            for body in op.bodies.values():
                self._block(body.ops)
            results = zip(*(body.outputs for body in op.bodies.values()), strict=False)
            return [union(self[name] for name in result) for result in results] if op.kind == "If" else []
        body = op.bodies["body"]
        trips = min(self[op.inputs[0]].hull.high, LARGEST_SIZE) if op.inputs[0] else LARGEST_SIZE
        self._known[body.inputs[0]] = Range(0.0, max(trips - 1, 0.0), 1.0)
        state = [self[name].hull for name in op.inputs[2:]]
        while True:  # a bound that an iteration moves is given up, so this ends
            self._known.update(zip(body.inputs[2:], state, strict=False))
            self._block(body.ops)
            grown = [_widened(old, self[name].hull) for old, name in zip(state, body.outputs[1:], strict=False)]
            if grown == state:
                return [*state, *(self[name].hull for name in body.outputs[1 + len(state) :])]
            state = grown

    def _of_op(self, op: Op) -> list[Range]:
        kind = op.kind
        if op.domain not in ("", "ai.onnx.ml") or not op.inputs:
            return []
        if kind in _FIXED:
            return [_FIXED[kind]]
        if kind in ("ArgMax", "ArgMin"):
            return [self._position(op, op.get("axis", 0))]
        if kind in _SELECTS:
            kept = union(self[name] for name in op.inputs[: None if kind == "Concat" else 1])
            if kind == "Split":
                return [kept] * len(op.outputs)
            return [kept, self._position(op, op.get("axis", -1))] if kind == "TopK" else [kept]
        if kind in ELEMENTWISE or kind == "CastLike":
            return [self._elementwise(op)]
        return [self._other(op)]

    def _position(self, op: Op, axis: int) -> Range:
        dims = self.program.dims(op.inputs[0])
        size = dims[axis] if dims and -len(dims) <= axis < len(dims) else None
        return Range(0.0, size - 1.0, 1.0) if isinstance(size, int) else _SIZE

    def _operand(self, op: Op, slot: int, default: float) -> Range:
        if slot < len(op.inputs) and op.inputs[slot]:
            return self[op.inputs[slot]]
        return Range(default, default, float(not math.isfinite(default) or default == round(default)), ends_only=True)

    def _elementwise(self, op: Op) -> Range:
        kind, x = op.kind, self[op.inputs[0]]
        if kind in _RISING:
            step = 1.0 if kind in ("Floor", "Ceil", "Round", "Sign") else x.step if kind == "Relu" else 0.0
            return Range(_RISING[kind](x.low), _RISING[kind](x.high), step, x.ends_only)
        if kind in _DIPS:
            return Range(np.where(x.low >= 0, 0, _DIPS[kind]), np.maximum(x.high, 0))
        if kind in ("Cast", "CastLike"):
            return _cast(x, self.program.dtypes.get(op.outputs[0]))
        if kind == "Neg":
            return replace(x, low=-x.high, high=-x.low)
        if kind == "Abs":
            return _absolute(x)
        if kind == "Reciprocal":
            return _reciprocal(x)
        if kind == "LeakyRelu":
            return union([x, _product(x, of_array(np.array(op.get("alpha", 0.01))))])
        if kind == "Clip":
            low, high = self._operand(op, 1, op.get("min", -INF)), self._operand(op, 2, op.get("max", INF))
            return _paired(np.minimum, _paired(np.maximum, x, low), high)
        if kind == "Not":
            return Range(1 - x.high, 1 - x.low, 1.0, ends_only=True)
        if kind == "Where":
            chosen = [op.inputs[1]] if x.hull.low == 1 else [op.inputs[2]] if x.hull.high == 0 else op.inputs[1:]
            return union(self[name] for name in chosen)
        return self._combined(op, [self[name] for name in op.inputs]) if len(op.inputs) > 1 else Range()

    def _combined(self, op: Op, parts: list[Range]) -> Range:
        kind, (x, y) = op.kind, parts[:2]
        if kind in ("Add", "Sum", "Max", "Min", "And", "Or"):
            function = {"Add": np.add, "Sum": np.add, "Max": np.maximum, "Or": np.maximum}.get(kind, np.minimum)
            return reduce(lambda a, b: _paired(function, a, b), parts)
        if kind == "Sub":
            return _paired(np.add, x, replace(y, low=-y.high, high=-y.low))
        if kind in COMPARISONS:
            return _compared(kind, x, y)
        if kind == "Mul":
            return _product(_absolute(x), _absolute(x)) if op.inputs[0] == op.inputs[1] else _product(x, y)
        if kind == "Div":
            return _cast(_product(x, _reciprocal(y)), self.program.dtypes.get(op.outputs[0]))
        if kind == "Pow" and y.hull.low == y.hull.high > 0 and (y.hull.low % 2 == 0 or x.hull.low >= 0):
            return Range(_absolute(x).low ** y.hull.low, _absolute(x).high ** y.hull.low)
        if kind == "Mod":
            signed = x.hull.low < 0 if op.get("fmod", 0) else y.hull.low < 0
            top = y.magnitude - (x.step >= 1 and y.step >= 1)
            return Range(-top if signed else 0.0, top)
        return Range()

    def _other(self, op: Op) -> Range:
        kind = op.kind
        if kind == "ConstantOfShape":
            return self._fill(op)
        if kind == "LabelEncoder" and (values := op.get("values_int64s")):
            return of_array(np.array([*values, op.get("default_int64", -1)])).hull
        if kind == "Range":
            return replace(union(self[name] for name in op.inputs[:2]), step=0.0, ends_only=False)
        if kind == "OneHot":
            return self[op.inputs[2]].hull
        x = self[op.inputs[0]].hull
        if kind in _AVERAGES or (kind == "Resize" and op.get("mode") != b"cubic" and not op.get("extrapolation_value")):
            return Range(min(x.low, 0.0), max(x.high, 0.0)) if kind == "Resize" else Range(x.low, x.high)
        if kind == "AveragePool":
            return Range(min(x.low, 0.0), max(x.high, 0.0))
        if kind in ("Pad", "Trilu"):
            return union([x, self._operand(op, 2, op.get("value", 0.0))])
        if kind in ("ReduceSum", "CumSum"):
            count = LARGEST_SIZE if x.step else INF
            return Range(0.0 if x.low >= 0 else x.low * count, 0.0 if x.high <= 0 else x.high * count, x.step)
        if kind == "DequantizeLinear":
            zero = self._operand(op, 2, 0.0).hull
            return _product(Range(x.low - zero.high, x.high - zero.low, 1.0), self[op.inputs[1]].hull)
        if kind == "LayerNormalization":
            return self._normalised(op)
        return self._weighted(op, x) if kind in ("MatMul", "Conv", "Gemm") else Range()

    def _fill(self, op: Op) -> Range:
        return of_array(onnx.numpy_helper.to_array(op.get("value")) if op.get("value") else np.zeros(()))

    def _normalised(self, op: Op) -> Range:
        dims = (self.program.dims(op.inputs[0]) or [None])[op.get("axis", -1) :]
        if not all(isinstance(dim, int) for dim in dims):
            return Range()
        reach = math.sqrt(math.prod(dims)) * self[op.inputs[1]].magnitude + self._operand(op, 2, 0.0).magnitude  # type: ignore[arg-type]
        return Range(-reach, reach)

    def _weighted(self, op: Op, x: Range) -> Range:
        small = op.inputs[1] not in self.program.fed and math.isfinite(x.magnitude)
        weight = self.program.constant(op.inputs[1], _LARGEST_PRODUCT) if small else None
        if weight is None or weight.ndim < 2 or not weight.size or op.get("alpha", 1) != 1 or op.get("beta", 1) != 1:
            return Range()
        rows = weight.reshape(len(weight), -1) if op.kind == "Conv" or op.get("transB") else weight.swapaxes(-1, -2)
        plus, minus = np.maximum(rows, 0).sum(-1, dtype=float), np.minimum(rows, 0).sum(-1, dtype=float)
        low, high, bias = min(x.low, 0), max(x.high, 0), self._operand(op, 2, 0.0).hull  # padding brings zeros
        return Range((plus * low + minus * high).min() + bias.low, (plus * high + minus * low).max() + bias.high)


def _within_type(found: Range, dtype: DataType | None) -> Range:
    if math.isnan(np.min(found.low)) or math.isnan(np.max(found.high)):
        found = Range()
    if dtype is None or not (dtype.is_integer() or dtype == DataType.BOOL):
        return found
    limits = of_type(dtype)
    if found.hull.low < limits.low or found.hull.high > limits.high:  # it may wrap around
        return limits
    return replace(found, step=max(found.step, 1.0), ends_only=found.ends_only or dtype == DataType.BOOL)


def _widened(old: Range, new: Range) -> Range:
    low, high = old.low if new.low >= old.low else -INF, old.high if new.high <= old.high else INF
    return Range(float(low), float(high), old.step if new.step == old.step else 0.0)


def _is_one_number(x: Range) -> bool:
    return bool(np.all(x.low == x.high))


def _keeps_ends(x: Range, y: Range) -> bool:
    return (x.ends_only and _is_one_number(y)) or (y.ends_only and _is_one_number(x))


def _paired(function: Callable[[Any, Any], Any], x: Range, y: Range) -> Range:
    """The range of a function that rises with both operands."""
    step = float(x.step >= 1 and y.step >= 1 and x.step % 1 == y.step % 1 == 0)
    return Range(function(x.low, y.low), function(x.high, y.high), step, _keeps_ends(x, y))


def _product(x: Range, y: Range) -> Range:
    corners = [np.where((a == 0) | (b == 0), 0.0, a * b) for a in (x.low, x.high) for b in (y.low, y.high)]
    step = x.step * abs(float(y.low)) if np.ndim(y.low) == 0 and _is_one_number(y) else x.step * y.step
    step = step if math.isfinite(step) else 0.0
    return Range(reduce(np.minimum, corners), reduce(np.maximum, corners), step, _keeps_ends(x, y))


def _absolute(x: Range) -> Range:
    return Range(np.maximum(np.maximum(x.low, -x.high), 0), np.maximum(-x.low, x.high), x.step)


def _reciprocal(x: Range) -> Range:
    if x.hull.low >= 0:
        return Range(np.divide(1, np.abs(x.high)), np.divide(1, np.abs(x.low)), ends_only=x.ends_only)
    return Range(np.divide(1, x.high), np.divide(1, x.low), ends_only=x.ends_only) if x.hull.high < 0 else Range()


def _cast(x: Range, dtype: DataType | None) -> Range:
    if dtype == DataType.BOOL:
        return Range(1.0 * ((x.low > 0) | (x.high < 0)), 1.0 * ((x.low != 0) | (x.high != 0)), 1.0, ends_only=True)
    if dtype is None or not dtype.is_integer():
        return x
    slack = 0 if x.step >= 1 else 1e-6  # a rounded quotient may fall on either side of a whole number
    low, high = np.trunc(x.low * (1 - slack * np.sign(x.low))), np.trunc(x.high * (1 + slack * np.sign(x.high)))
    return Range(low, np.minimum(high, 2.0**62) if dtype.bitwidth == 64 else high, 1.0, x.ends_only and x.step >= 1)


def _compared(kind: str, x: Range, y: Range) -> Range:
    if kind.startswith("Less"):
        x, y = y, x
    if kind == "Equal":
        always, sometimes = (x.low == y.high) & (x.high == y.low), (x.low <= y.high) & (y.low <= x.high)
    elif kind.endswith("OrEqual"):
        always, sometimes = x.low >= y.high, x.high >= y.low
    else:
        always, sometimes = x.low > y.high, x.high > y.low
    return Range(1.0 * always, 1.0 * sometimes, 1.0, ends_only=True)

"""Read the lengths, caps, windows and strides that a region's behaviour may depend on."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.graph.ops import COMPARISONS, RESHAPES, SHAPE_READERS
from surgery.parity.regions.aiming.sized_region import Marks, SizedRegion
from surgery.run.inputs.size_space import LONGEST
from surgery.run.program import Op, upstream

_FEW = 8  # elements in a constant whose every element may be a limit
_EXACT_UP_TO = {  # the greatest whole number below which a type holds them all
    ir.DataType.INT8: 127,
    ir.DataType.UINT8: 255,
    ir.DataType.INT16: 2**15 - 1,
    ir.DataType.UINT16: 2**16 - 1,
    ir.DataType.FLOAT16: 2**11,
    ir.DataType.BFLOAT16: 2**8,
}
POSITION_TABLES = {"RotaryEmbedding": (1, 2), "GroupQueryAttention": (7,), "EmbedLayerNormalization": (3,)}


class Kind(Enum):
    THRESHOLD = auto()  # behaviour may change where the quantity passes the number
    PERIOD = auto()  # it may depend on the quantity's remainder
    ROWS = auto()  # the quantity picks rows of a table, which has that many
    CAP = auto()  # the quantity stops at the number, if the data let it get there


@dataclass(frozen=True)
class Quantity:
    """A number that follows the input sizes: the size of a tensor's axis, or else its greatest value."""

    tensor: str
    axis: int | None = None
    element: int | None = None  # the one element that counts, of a list of sizes
    negated: bool = False  # the greatest of the negated values
    per_class: bool = False  # the most rows that a NonMaxSuppression's result has for one class
    maker: Op | None = None  # computes the tensor, if the region does not


@dataclass(frozen=True)
class Limit:
    kind: Kind
    number: float
    op: Op
    quantity: Quantity | None  # None if it is not known what the number is compared with
    required: bool = True  # False if both sides hold it alike
    switches: bool = False  # it decides which branch runs
    ceiling: Quantity | None = None  # of a cap: what the quantity never exceeds


def limits_of(sized: SizedRegion, marks: Marks) -> list[Limit]:
    """The limits in both sides, and in the ops that compute sizes, positions and masks for them."""
    reader = _Reader(sized, marks)
    found = [[limit for op in side.all_ops for limit in reader.limits(op)] for side in sized.sides]
    counts = [Counter(map(reader.likeness, side)) for side in found]
    limits = [
        dataclasses.replace(limit, required=counts[side][mark] > counts[1 - side][mark])
        for side in (0, 1)
        for limit, mark in ((limit, reader.likeness(limit)) for limit in found[side])
    ]
    unseen = set(upstream(sized.whole, _unseen_inputs(sized)).all_ops)
    light = (op for op in sized.above.all_ops if sized.activations.isdisjoint(op.outputs))
    limits += [dataclasses.replace(limit, required=op in unseen) for op in light for limit in reader.limits(op)]
    branching = [op.inputs[0] for side in sized.sides for op in side.all_ops if op.kind == "If"]
    deciding = set(upstream(sized.whole, [*branching, *sized.switches], sized.activations.__contains__).all_ops)
    limits = [dataclasses.replace(x, required=True, switches=True) if x.op in deciding else x for x in limits]
    limits.sort(key=lambda limit: (limit.switches, limit.required))
    return list({reader.likeness(limit): limit for limit in limits if abs(limit.number) < LONGEST}.values())


def _unseen_inputs(sized: SizedRegion) -> list[str]:
    """The inputs that only one side reads, and the conditions that were the same everywhere on the feeds."""
    ours, theirs = map(set, sized.region.keys)
    flags = [key for key, value in sized.captured.items() if isinstance(value, np.ndarray) and value.dtype == bool]
    seen = {key: np.concatenate([v.ravel() for v in sized.region.captured(key).values()]) for key in flags}
    uniform = {key for key, values in seen.items() if values.all() or not values.any()}
    return [name for key in (ours ^ theirs) | uniform if (name := sized.names[key]) not in sized.activations]


class _Reader:
    def __init__(self, sized: SizedRegion, marks: Marks) -> None:
        self.sized, self.whole, self.marks = sized, sized.whole, marks
        self.following = self._following()
        self.tensor_marks = marks.along(self.whole, self.whole.ops, self._leaf)

    def _leaf(self, name: str) -> Hashable:
        if name in self.whole.weights and name not in self.whole.fed:
            few = self.whole.weights[name].size <= _FEW
            picked = any(op.kind in POSITION_TABLES or op.inputs[0] == name for op in self.whole.readers.get(name, ()))
            return self.marks.of_weight(self.whole, name, by_values=few or picked)
        return name

    def _following(self) -> set[str]:
        """The tensors whose values follow from sizes: shapes, positions, counts, and masks made of these."""
        ports = self.sized.space.ports
        found = {name for name in self.whole.inputs if name in ports and ports[name].role in ("positions", "length")}
        found.update(name for name in self.whole.inputs if self.sized.shape_reader(name))
        holders = (op for program in (self.whole, self.sized.origin.program) for op in program.all_ops if op.bodies)
        state = {name for op in holders for body in op.bodies.values() for name in body.inputs}
        found.update(name for name in state if self.whole.dtypes.get(name) in (ir.DataType.INT64, ir.DataType.INT32))
        for op in self.whole.all_ops:
            counts = op.kind in ("CumSum", "ReduceSum", "NonZero", "Trilu") or op.kind in SHAPE_READERS
            read = op.inputs[:1] if op.kind in ("Reshape", "Expand", "Tile") else op.reads
            if (counts or not found.isdisjoint(read)) and self.sized.activations.isdisjoint(op.outputs):
                found.update(filter(None, op.outputs))
        return found

    def likeness(self, limit: Limit) -> Hashable:
        """What two limits share if they do the same to the same sizes."""
        op, quantity, dim = limit.op, limit.quantity, None
        if quantity and quantity.axis is not None:
            dims = self.sized.dims(quantity.tensor)
            dim = dims[quantity.axis] if dims and self.sized.space.settles(dims) else quantity.axis
        if op.kind.endswith("Conv"):  # whatever its weights and its activation are
            return limit.kind, limit.number, dim, geometry(self.whole.dims(op.inputs[1]), op)
        operands = [self.tensor_marks.get(name) for name in op.inputs if name not in self.sized.activations]
        form = quantity and (quantity.element, quantity.negated, quantity.axis is None)
        return limit.kind, limit.number, dim, form, self.marks.of_op(op), *operands

    def constant(self, name: str) -> Any:
        """The elements of a small constant, also where it is reshaped, cast, negated or filled in."""
        op = self.whole.producers.get(name)
        if op is None:
            value = self.whole.constant(name, _FEW)
            return None if value is None or value.dtype.kind in "OSUb" else value.astype(float).ravel()
        if op.kind == "ConstantOfShape" and "value" in op.attributes:
            return ir.from_proto(op.get("value")).numpy().astype(float).ravel()
        if op.kind not in RESHAPES | {"Cast", "CastLike", "Expand", "Neg"}:
            return None
        value = self.constant(op.inputs[0])
        return -value if op.kind == "Neg" and value is not None else value

    def operand(self, op: Op, slot: int, attribute: str = "") -> list[float]:
        """A constant input, or the attribute that older opsets have in its place. It is empty if there is neither."""
        if attribute in op.attributes:
            return list(np.ravel(op.get(attribute)).tolist())
        value = self.constant(op.inputs[slot]) if slot < len(op.inputs) and op.inputs[slot] else None
        return [] if value is None else list(value.tolist())

    def limits(self, op: Op) -> Iterator[Limit]:
        if op.kind in ("Slice", "Gather", "GatherElements"):
            yield from self._picking(op)
        elif op.kind.endswith(("Conv", "Pool")) or op.kind in ("ConvTranspose", "ConvInteger"):
            yield from self._windows(op)
        elif op.kind in COMPARISONS or op.kind in ("Min", "Max", "Clip", "Add", "Sub", "Mul", "Div", "Mod"):
            yield from self._arithmetic(op)
        elif op.kind in ("Cast", "CastLike") and op.inputs[0] in self.following:
            if most := _EXACT_UP_TO.get(self.whole.dtypes.get(op.outputs[0], ir.DataType.UNDEFINED)):
                yield Limit(Kind.THRESHOLD, most, op, Quantity(op.inputs[0]))
                yield Limit(Kind.THRESHOLD, most, op, Quantity(op.inputs[0], negated=True))
        elif op.kind == "Trilu":
            diagonals = (abs(k) for k in self.operand(op, 1) if k)
            yield from (Limit(Kind.THRESHOLD, k, op, Quantity(op.inputs[0], a)) for k in diagonals for a in (-2, -1))
        elif op.kind in ("Resize", "Upsample"):
            scales = self.operand(op, 1 if len(op.inputs) < 3 else 2, "scales")
            for axis, scale in zip(op.get("axes") or range(len(scales)), scales, strict=False):
                if (period := _period(scale)) > 1:
                    yield Limit(Kind.PERIOD, period, op, Quantity(op.inputs[0], axis))
        elif op.kind == "Split" and len(op.inputs) == 1 and "split" not in op.attributes:
            yield Limit(Kind.PERIOD, len(op.outputs), op, Quantity(op.inputs[0], op.get("axis", 0)))
        elif op.kind == "Range":
            yield from (
                Limit(Kind.PERIOD, abs(n), op, Quantity(op.inputs[1])) for n in self.operand(op, 2) if abs(n) > 1
            )
            starts = (n for n in self.operand(op, 0) if n > 1 and op.inputs[1] in self.following)
            yield from (Limit(Kind.THRESHOLD, n, op, Quantity(op.inputs[1])) for n in starts)
        elif op.kind == "NonMaxSuppression":
            boxes, kept = Quantity(op.inputs[0], 1), Quantity(op.outputs[0], per_class=True)
            yield from (Limit(Kind.CAP, cap, op, kept, ceiling=boxes) for cap in self.operand(op, 2) if cap > 0)
        elif op.kind == "Loop":
            yield from self._trips(op)
        yield from self._attention(op)

    def _picking(self, op: Op) -> Iterator[Limit]:
        """A Slice's ends and steps on a dynamic axis, and the rows of a table that is read by position."""
        data, dims = op.inputs[0], self.sized.dims(op.inputs[0])
        bounds = [self.operand(op, 1, "starts"), self.operand(op, 2, "ends")] if op.kind == "Slice" else []
        axes = self.operand(op, 3, "axes") or range(max(1, *map(len, bounds))) if bounds else [op.get("axis", 0)]
        for index, axis in enumerate(map(int, axes)):
            size = dims[axis] if dims and -len(dims) <= axis < len(dims) else None
            if not isinstance(size, int) and bounds:
                ends = [abs(values[index]) for values in bounds if index < len(values)]
                ends += [sum(ends)] if len(ends) == 2 else []  # where a start meets an end counted from the back
                yield from (Limit(Kind.THRESHOLD, end, op, Quantity(data, axis)) for end in ends if end > 1)
                steps = (abs(step) for step in self.operand(op, 4)[index : index + 1])
                yield from (Limit(Kind.PERIOD, step, op, Quantity(data, axis)) for step in steps if step > 1)
            elif isinstance(size, int) and data not in self.following:
                for name in self.following.intersection(op.inputs[1:3]):
                    element = index if bounds and len(axes) > 1 else None
                    yield Limit(Kind.ROWS, size if bounds else size - 1, op, Quantity(name, element=element))
                    yield Limit(Kind.ROWS, size, op, Quantity(name, element=element, negated=True))

    def _windows(self, op: Op) -> Iterator[Limit]:
        weights = self.whole.dims(op.inputs[3 if op.kind == "QLinearConv" else 1]) if "Conv" in op.kind else None
        kernel = op.get("kernel_shape") or (weights or [])[2:]
        for axis, stride in enumerate(op.get("strides", ()) if op.kind != "ConvTranspose" else (), 2):
            if stride > 1:
                yield Limit(Kind.PERIOD, stride, op, Quantity(op.inputs[0], axis))
        for axis, (size, dilation) in enumerate(zip(kernel, op.get("dilations") or [1] * len(kernel), strict=False), 2):
            if isinstance(size, int) and size > 1:
                yield Limit(Kind.THRESHOLD, (size - 1) * dilation + 1, op, Quantity(op.inputs[0], axis))

    def _arithmetic(self, op: Op) -> Iterator[Limit]:
        """The constants that sizes or positions are compared with, bounded by, moved by or divided by."""
        constants = [self.operand(op, slot) for slot in range(len(op.inputs))]
        constants += [self.operand(op, 3, bound) for bound in ("min", "max") if op.kind == "Clip"]
        for name in self.following.intersection(op.inputs):
            for values in constants:
                for index, number in enumerate(values):
                    element = index if self.sized.dims(name) in ((len(values),), None) and len(values) > 1 else None
                    up, down = Quantity(name, element=element), Quantity(name, element=element, negated=True)
                    if not abs(number) < LONGEST:
                        continue
                    if op.kind in ("Div", "Mod", "Mul"):
                        period = _period(number if op.kind == "Mul" else 1 / (number or 1))
                        if period > 1:
                            yield Limit(Kind.PERIOD, period, op, up)
                            yield Limit(Kind.THRESHOLD, period, op, up)
                    elif op.kind in ("Add", "Sub"):
                        if abs(number) > 1:
                            yield from (Limit(Kind.THRESHOLD, abs(number), op, quantity) for quantity in (up, down))
                    elif (op.kind, number) != ("Equal", -1):  # exporters compare each size of an Expand with -1
                        yield Limit(Kind.THRESHOLD, number, op, up)
                        yield Limit(Kind.THRESHOLD, -number, op, down)

    def _trips(self, op: Op) -> Iterator[Limit]:
        """The most iterations of a loop that may also end sooner. A copy of the loop lists its iterations."""
        body, trips = op.bodies["body"], f"{op.outputs[0]}/trips"
        condition = body.outputs[0]
        while (maker := self.whole.producers.get(condition)) and maker.kind == "Identity":
            condition = maker.inputs[0]
        if maker:
            listing = dataclasses.replace(body, outputs=(*body.outputs, body.inputs[0]))
            copy = dataclasses.replace(op, outputs=(*op.outputs, trips), bodies={"body": listing})
            kind = Kind.CAP if condition in self.sized.activations else Kind.THRESHOLD
            yield from (Limit(kind, most, op, Quantity(trips, 0, maker=copy)) for most in self.operand(op, 0))

    def _attention(self, op: Op) -> Iterator[Limit]:
        """Windows given as attributes, and the position tables of ops that look positions up themselves."""
        for name, attribute in op.attributes.items():
            if "window" in name and attribute.i > 0:
                yield Limit(Kind.THRESHOLD, attribute.i, op, None)
        for slot in POSITION_TABLES.get(op.kind, ()):
            dims = self.sized.dims(op.inputs[slot]) if slot < len(op.inputs) else None
            if dims and len(dims) == 2 and isinstance(dims[0], int):
                yield Limit(Kind.ROWS, dims[0], op, None)


def _period(factor: float) -> int:
    """After how many whole numbers the fractional part of their multiples repeats, or 1 if it never does."""
    fraction = Fraction(factor).limit_denominator(2**16) if abs(factor) < LONGEST else Fraction(1)
    simple = abs(fraction.numerator) == 1 or fraction.denominator <= 100
    return fraction.denominator if simple and abs(fraction - factor) <= 1e-6 * abs(factor) else 1


def geometry(weights: Any, op: Op) -> Hashable:
    """Where a convolution's or a pool's windows lie, given the sizes of its weights, if it has any."""
    kernel = tuple(op.get("kernel_shape") or (weights or ())[2:])
    defaults = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0, "output_shape": 0}
    lists = [tuple(op.get(key)) if set(op.get(key, ())) - {usual} else None for key, usual in defaults.items()]
    flags = op.get("auto_pad", b"NOTSET"), op.get("ceil_mode", 0), op.get("count_include_pad", 0)
    return op.kind.removeprefix("Fused"), kernel, *lists, *flags

"""Which inputs of a region a trial may change, and to what: the values that the model can produce there."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from onnx_ir import DataType

from surgery.graph.ops import COMPARISONS, PRODUCTS, RESHAPES, SHAPE_READERS, UNARY
from surgery.parity.regions.aiming.inlining import inlined
from surgery.parity.regions.aiming.ranges import FLAG, LARGEST_SIZE, Range, Ranges, of_type
from surgery.parity.regions.aiming.sides import Sides
from surgery.parity.regions.region import Origin, Tensors
from surgery.run import measure
from surgery.run.inputs import synthetic
from surgery.run.inputs.ports import Port, ports_of
from surgery.run.program import KEEPS_VALUES, Program
from surgery.run.runner import Feed

_SIGN_TESTS = COMPARISONS | {"Abs", "Relu", "Sign", "Max", "Clip"}
_NEAR = 64  # tensors looked at upstream of an input, to see whether it is tied to another


class _Model:
    """What the whole original tells about its tensors."""

    def __init__(self, program: Program, feeds: Sequence[Feed], signed_ids: bool) -> None:
        self.program, self.feeds, self.signed_ids = program, feeds, signed_ids

    @cached_property
    def data(self) -> set[str]:
        """The tensors that depend on the values of an input or on a loop's iteration, and not just on sizes."""
        found = set(self.program.inputs)
        found.update(name for op in self.program.all_ops for body in op.bodies.values() for name in body.inputs)
        for op in self.program.all_ops:
            reads = (*op.inputs, *(name for body in op.bodies.values() for name in body.outputs))
            if op.random or (op.kind not in SHAPE_READERS and not found.isdisjoint(reads)):
                found.update(filter(None, op.outputs))
        return found

    @cached_property
    def ranges(self) -> Ranges:
        program = inlined(self.program)
        return Ranges(program, self.given)

    @cached_property
    def given(self) -> dict[str, Range]:
        """The range of each input. One that the user's feeds contradict gives way to that of the type."""
        program, found = inlined(self.program), {}
        for port in ports_of(program):
            bounds = _of_input(program, port, self.signed_ids)
            fed = (feed[port.name] for feed in self.feeds if isinstance(feed.get(port.name), np.ndarray))
            fits = bounds == of_type(port.dtype) or all(bounds.holds(value).all() for value in fed)
            found[port.name] = bounds if fits else of_type(port.dtype)
        return found

    def near(self, name: str) -> set[str]:
        """A tensor and those that it follows from, up to the nearest products."""
        found = [name]
        for each in found:
            if (op := self.program.producers.get(each)) and op.kind not in PRODUCTS and len(found) < _NEAR:
                found += [source for source in op.reads if source in self.data and source not in found]
        return set(found)

    def is_whole(self, near: set[str]) -> bool:
        """Whether a result of `near` goes all the way back to the model's inputs."""
        makers = [self.program.producers.get(name) for name in near - self.program.fed]
        return len(near) < _NEAR and all(op and op.kind not in PRODUCTS for op in makers)


_MODELS: WeakKeyDictionary[Origin, dict[bool, _Model]] = WeakKeyDictionary()


def _of_input(program: Program, port: Port, signed_ids: bool) -> Range:
    """An input's range by its role, unless the model tests it for values that the role rules out."""
    tested = list(_tested_values(program, port.name))
    only_flags = all(0 <= value <= 1 for _, value in tested)
    if port.role == "mask" and only_flags:
        return FLAG
    if port.bound is not None:
        signed = signed_ids or any(value < 0 or (value == 0 and kind != "Equal") for kind, value in tested)
        return Range(-float(port.bound) if signed else 0.0, port.bound - 1.0, 1.0)
    counts = port.role in ("positions", "length", "count") and only_flags
    return Range(0.0, LARGEST_SIZE, 1.0) if counts else of_type(port.dtype)


def _tested_values(program: Program, name: str) -> Iterator[tuple[str, float]]:
    """The numbers that a tensor or a copy of it is compared with, each with the kind of op."""
    for op in program.readers.get(name, ()):
        if op.kind in COMPARISONS | {"Clip", "Max", "Min"}:
            constants = (program.constant(other) for other in op.inputs)
            numbers = (each for each in constants if each is not None and each.dtype.kind not in "OUS")
            yield from ((op.kind, float(value)) for each in numbers for value in each.flat)
        elif op.kind in KEEPS_VALUES | {"Cast"} and op.inputs[0] == name:
            yield from _tested_values(program, op.outputs[0])


def _tests_signs(sides: Sides) -> bool:
    """Whether one side's own ops treat negative integers apart. A table takes such ids, counted from its end."""
    for side, op in sides.each_own():
        dtype = sides.programs[side].dtypes.get(op.inputs[0]) if op.kind in _SIGN_TESTS else None
        if dtype is not None and dtype.is_integer():
            return True
    return False


class Domain:
    """Size-like inputs stay as captured: the aims at sizes change those, through the whole model."""

    def __init__(self, sides: Sides) -> None:
        self.sides, self.region, self.like = sides, sides.region, sides.like
        origin = sides.region.origin
        self._model: _Model | None = None
        if origin:
            signed, feeds = _tests_signs(sides), origin.baseline.trials(sides.runner).feeds
            models = _MODELS.setdefault(origin.grown_from or origin, {})
            self._model = models.setdefault(signed, _Model(origin.program, feeds, signed))
        self._names = {key: name for key in self.like if origin and (name := origin.name(key))}
        self._ranges: dict[int, Ranges] = {}

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.sides.seed)

    @cached_property
    def data(self) -> list[Hashable]:
        """The inputs whose values are read, and follow from the values of the model's inputs."""
        read = self.read[0] | self.read[1]
        return [key for key in self.like if key in read and (key not in self._names or self.is_data(self._names[key]))]

    def near(self, name: str) -> set[str]:
        """A tensor of the whole original and those that it follows from, up to the nearest products."""
        return self._model.near(name) if self._model else {name}

    def is_data(self, name: str) -> bool:
        """Whether a tensor of the whole original follows from more than sizes and weights."""
        return self._model is None or name in self._model.data

    @cached_property
    def read(self) -> list[set[Hashable]]:
        """For each side, the inputs of which it uses more than the shape."""
        pairs = zip(self.sides.programs, self.sides.keys, strict=True)
        return [{key for name, key in keys.items() if synthetic.reads_values(program, name)} for program, keys in pairs]

    @cached_property
    def variable(self) -> list[Hashable]:
        """The inputs that a trial may change. One that only one side reads may be tied to the others."""
        arrays = [key for key in self.data if isinstance(self.like[key], np.ndarray) and self.like[key].size]
        extra = [[key for key in self.data if key not in self.read[1 - side]] for side in (0, 1)]
        if not any(extra):
            return arrays
        if not self._model or not self._names.keys() >= set(self.data):
            return []
        near = {key: self._model.near(self._names[key]) for key in self.data}
        known = all(map(self._model.is_whole, near.values()))

        def is_free(key: Hashable) -> bool:
            if key in extra[0] or key in extra[1]:
                others = (other for other in self.data if other != key)
                return (known or not all(extra)) and all(near[key].isdisjoint(near[other]) for other in others)
            return all(near[key].isdisjoint(near[other]) for other in (*extra[0], *extra[1]))

        return list(filter(is_free, arrays))

    @cached_property
    def reals(self) -> list[Hashable]:
        """The variable inputs that hold real-valued data, and so can be scaled."""
        return [key for key in self.variable if key in self.region.free and synthetic.is_maskless(self.like[key])]

    @cached_property
    def _roots(self) -> list[dict[str, frozenset[Hashable]]]:
        found = []
        for program, keys in zip(self.sides.programs, self.sides.keys, strict=True):
            roots = {name: frozenset([key]) for name, key in keys.items() if key in self.data}
            everything = frozenset(self.data)
            roots |= {n: everything for op in program.all_ops for body in op.bodies.values() for n in body.inputs}
            for op in program.all_ops:
                reads = (*op.inputs, *(name for body in op.bodies.values() for name in body.outputs))
                parts = [roots[name] for name in reads if name in roots and op.kind not in SHAPE_READERS]
                roots |= dict.fromkeys(filter(None, op.outputs), frozenset().union(*parts))
            found.append(roots)
        return found

    def roots(self, side: int, *names: str) -> frozenset[Hashable]:
        """The data inputs that some tensors follow from."""
        return frozenset().union(*(self._roots[side].get(name, ()) for name in names))

    def of_key(self, key: Hashable) -> Range:
        """The values that the model can give an input."""
        like = self.like[key]
        if not isinstance(like, np.ndarray) or like.dtype.kind in "OUS":
            return Range()
        if self._model and key in self._names:
            found = self._model.ranges[self._names[key]]
        else:
            found = (
                Range(*self.region.free[key]) if key in self.region.free else of_type(DataType.from_numpy(like.dtype))
            )
        if like.dtype == np.float16 and not found.ends_only:
            found = replace(found, low=np.maximum(found.low, -65504.0), high=np.minimum(found.high, 65504.0))
        return found

    def range(self, side: int, name: str) -> Range:
        """The values that can arrive at a tensor of the region."""
        if side not in self._ranges:
            given = {name: self.of_key(key) for name, key in self.sides.keys[side].items()}
            self._ranges[side] = Ranges(self.sides.programs[side], given)
        return self._ranges[side][name]

    @property
    def assumptions(self) -> list[str]:
        """What the ranges that were asked for take for granted about the model's inputs."""
        if not (model := self._model) or not self._ranges:
            return []
        near = {name for key in self.data if key in self._names for name in model.near(self._names[key])}
        inputs = {name: model.given[name] for name in model.program.inputs if name in near}
        wide = {name: bounds for name, bounds in inputs.items() if bounds != of_type(model.program.dtypes.get(name))}
        return [
            f"'{name}' holds only 0 and 1" if bounds == FLAG else f"'{name}' holds no negative values"
            for name, bounds in wide.items()
            if bounds.low == 0
        ]

    def fitted(self, key: Hashable, values: Any) -> Any:
        """The nearest values that the model can give an input, in its type."""
        dtype, bounds = self.like[key].dtype, self.of_key(key)
        if dtype.kind in "OUS":
            return np.asarray(values, object)
        if np.shape(values) != self.like[key].shape:
            bounds = bounds.hull
        if np.asarray(values).dtype == dtype and bounds.holds(values).all():
            return np.asarray(values)
        with np.errstate(all="ignore"):
            values = np.asarray(values, np.float64)
            if bounds.ends_only:
                low, high = np.maximum(bounds.low, -1e4), np.minimum(bounds.high, 1e4)
                values = np.where(np.abs(values - low) < np.abs(values - high), bounds.low, bounds.high)
            elif step := bounds.step or float(not measure.is_float(self.like[key])):
                values = np.round(np.nan_to_num(values) / step) * step
            values = np.clip(values, bounds.low, bounds.high)
            return np.asarray(values if measure.is_float(self.like[key]) else np.clip(values, -(2**62), 2**62)).astype(
                dtype
            )

    def tensors(self, changed: Mapping[Hashable, Any], base: Tensors | None = None) -> Tensors:
        """The tensors of a trial in which some inputs take the nearest possible to the given values."""
        return (base or self.like) | {key: self.fitted(key, values) for key, values in changed.items()}

    def drawn(self, key: Hashable, width: float = 1.0) -> Any:
        """Random values for an input: all over its range if that is narrow, else of about `width`."""
        bounds, shape = self.of_key(key).hull, self.like[key].shape
        if bounds.ends_only:
            return self.rng.choice([bounds.low, bounds.high], shape)
        if bounds.step and bounds.magnitude < LARGEST_SIZE:
            return self.rng.uniform(bounds.low - 0.5, bounds.high + 0.5, shape)
        return width * self.rng.standard_normal(shape)

    def most_selected(self, key: Hashable) -> float:
        """The largest k of the TopK that picked an input's elements. It is infinite if none did."""
        if not self._model or key not in self._names:
            return math.inf
        producers = self._model.program.producers
        op = producers.get(self._names[key])
        while op and op.kind in RESHAPES | UNARY | {"Transpose", "Gather", "GatherElements"}:
            op = producers.get(op.inputs[1 if op.kind.startswith("Gather") else 0])
        picks = op is not None and op.kind == "TopK" and len(op.inputs) > 1
        return float(self._model.ranges[op.inputs[1]].hull.high) if op and picks else math.inf

    def is_possible(self, key: Hashable, value: Any) -> bool:
        """Whether a drawn tensor stays within the bounds of its input."""
        bounds = self.of_key(key).hull
        return not measure.is_float(value) or not ((value < bounds.low) | (value > bounds.high)).any()

    def can_grow(self, key: Hashable, axis: int) -> bool:
        """Whether an axis of an input is declared dynamic."""
        names = (name for name, each in self.sides.keys[0].items() if each == key)
        dims = self.sides.programs[0].dims(next(names, ""))
        return bool(dims) and not isinstance(dims[axis], int)  # type: ignore[index]

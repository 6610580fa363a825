"""Build a small random model around one operator, with feeds at several sizes."""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from surgery.graph import runtime
from surgery.graph.schema import signature

GENERATORS = {}  # by operator, as in "Conv" or "com.microsoft::Gelu"
FEEDS = 5
_SIZES = (1, 2, 3, 4, 5, 7, 10, 13)
_OTHER_OPSETS = {"com.microsoft": 1, "ai.onnx.ml": 3}


def generates(*op_types, domain=""):
    """Register `function(case)`, which adds the operator to the case."""

    def register(function):
        for op_type in " ".join(op_types).split():
            GENERATORS[f"{domain}::{op_type}" if domain else op_type] = function
        return function

    return register


@dataclass(frozen=True)
class Dynamic:
    """A size that the model knows only by name, with its value in each feed."""

    name: str
    values: tuple[int, ...]


def at(size, feed):
    return size.values[feed] if isinstance(size, Dynamic) else size


class Case:
    """With `known`, the tensors are small and hold constants or dynamic sizes, so that contents get proven too."""

    def __init__(self, operator, seed, known=False):
        self.domain, _, self.op_type = operator.rpartition("::")
        self.random, self.numbers = random.Random(f"{operator} {seed}"), np.random.default_rng(seed)
        self.known = known
        opsets = range(9 if known else 7, runtime.LAST_OPSET.get(self.op_type, runtime.NEWEST_OPSET) + 1)
        self.opset = self.pick(*([each for each in opsets if signature(self.op_type, each)] or [17]))
        self.graph = onnx.GraphProto(name="case")
        self.feeds = [{} for _ in range(FEEDS)]
        self._share_dynamic = 0 if known else self.pick(0, 0.5, 1)
        self._count = 0
        GENERATORS[operator](self)

    def model(self):
        opsets = [helper.make_opsetid(*entry) for entry in {"": self.opset, **_OTHER_OPSETS}.items()]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=10)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share=0.5):
        return self.random.random() < share

    def maybe(self, value):
        return value if self.chance() else None

    def between(self, low, high, count=None):
        return self.random.randint(low, high) if count is None else [self.between(low, high) for _ in range(count)]

    def axis(self, rank):
        return self.between(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.random.sample(range(rank), self.between(min(least, rank), rank))
        return [axis - rank * self.between(0, int(self.opset >= 11)) for axis in chosen]

    def dynamic(self, multiple=1):
        values = [self.pick(1, *_SIZES) * multiple for _ in range(FEEDS)]
        return Dynamic(self._name("n"), (multiple, *values[1:]))

    def size(self, multiple=1):
        if self.chance(self._share_dynamic):
            return self.dynamic(multiple)
        return multiple * (self.between(1, 3) if self.known else self.pick(*_SIZES))

    def derived(self, function, *sizes):
        """A size that follows from others, under a name of its own."""
        values = tuple(function(*(at(size, feed) for size in sizes)) for feed in range(FEEDS))
        return Dynamic(self._name("n"), values) if any(isinstance(size, Dynamic) for size in sizes) else values[0]

    def shape(self, low=1, high=4, empty=False):
        rank = self.between(low, min(high, max(low, 3)) if self.known else high)
        return [self._emptied(self.size()) if empty and self.chance(0.12) else self.size() for _ in range(rank)]

    def _emptied(self, size):
        return self.derived(lambda number: self.pick(0, number), size)

    def broadcastable(self, shape):
        """A shape that broadcasts to this one, where a dynamic size may be the 1 in only some feeds."""
        kept = shape[self.between(0, len(shape)) if self.chance() else 0 :]
        return [self.pick(size, size, 1, self.derived(lambda n: self.pick(1, n), size)) for size in kept]

    def number_type(self):
        return self.pick("f4", "i8", "i8", "i4") if self.known else "f4"

    def tensor(self, *shape, dtype="f4", low=-3, high=3):
        """An operand. It is an input, unless the case is of known contents."""
        if not self.known or any(isinstance(size, Dynamic) for size in shape):
            return self.input(shape, dtype, lambda feed: self._draw([at(size, feed) for size in shape], low, high))
        if dtype != "i8" or low >= 0 or self.chance(0.3):
            return self.constant(self._draw(shape, low, high), dtype)
        sizes = self.ints(
            [self.dynamic(), self.dynamic(), self.between(-2, 4), self.pick(-1, 3, 2**63 - 1)], opaque=False
        )
        pool = self.node("Concat", sizes, self.node("Sub", sizes, self.constant(self.between(1, 3))), axis=0)
        return self.node("Gather", pool, self.constant(self.numbers.integers(0, 8, shape)))

    def _draw(self, shape, low, high):
        return np.round(self.numbers.uniform(low, high, shape) * 4) / 4

    def input(self, shape, dtype, values):
        """A tensor with these values in each feed. Proofs take inputs not to be empty, so an empty one is sliced."""
        name = self._name("x")
        cut = [axis for axis, size in enumerate(shape) if isinstance(size, Dynamic) and 0 in size.values]
        stated = [size.name if isinstance(size, Dynamic) else size for size in shape]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(name, kind, None if self.chance(0.02) else stated))
        for index, feed in enumerate(self.feeds):
            array = np.asarray(values(index)).astype(dtype)
            feed[name] = np.pad(array, [(0, int(axis in cut)) for axis in range(array.ndim)]) if cut else array
        if not cut:
            return name
        bounds = {"starts": [0] * len(cut), "ends": [-1] * len(cut), "axes": cut}
        if self.opset < 10:
            return self.node("Slice", name, **bounds)
        return self.node("Slice", name, *map(self.constant, bounds.values()))

    def constant(self, values, dtype="i8"):
        name = self._name("c")
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values).astype(dtype), name))
        return name

    def ints(self, items, opaque=True):
        """A list of numbers and dynamic sizes. With `opaque`, some may come from inputs that nothing is known of."""
        share_hidden = self.pick(0, 0, 0, 0.4) if opaque and not self.known else 0
        if not items or not (share_hidden or any(isinstance(item, Dynamic) for item in items)):
            return self.constant(items)
        parts = []
        for item in items:
            if self.chance(share_hidden):
                parts.append(self.input([1], "i8", lambda feed, item=item: [at(item, feed)]))
            elif isinstance(item, Dynamic):
                parts.append(self.node("Shape", self.tensor(item)))
            else:
                parts.append(self.constant([item]))
        return self.node("Concat", *parts, axis=0)

    def node(self, op_type, *inputs, outputs=1, domain="", **attributes):
        names = [self._name("y") for _ in range(outputs)]
        inputs = [name or "" for name in inputs]
        while inputs and not inputs[-1]:
            inputs.pop()
        node = helper.make_node(op_type, inputs, names, domain=domain)
        for key, value in attributes.items():
            if value is not None:
                kind = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
                node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        self.graph.node.append(node)
        return names[0]

    def op(self, *inputs, outputs=1, **params):
        """Add the operator under test. Each parameter goes where this opset has it, or is left out if it has none."""
        inputs, known = list(inputs), signature(self.op_type, self.opset)
        if self.domain or known is None:
            return self.node(self.op_type, *inputs, outputs=outputs, domain=self.domain, **params)
        attributes = {}
        for name, value in params.items():
            if name in known.attribute_types:
                attributes[name] = [at(item, 1) for item in value] if isinstance(value, list) else value
            elif name in known.inputs and value is not None:
                inputs += [None] * (known.inputs.index(name) + 1 - len(inputs))
                inputs[known.inputs.index(name)] = self._operand(value)
        return self.node(self.op_type, *inputs, outputs=min(outputs, known.schema.max_output), **attributes)

    def _operand(self, value):
        if isinstance(value, str):
            return value
        if isinstance(value, list) and not any(isinstance(item, float) for item in value):
            return self.ints(value)
        return self.constant(value, "i8" if isinstance(value, int) else "f4")

    def _name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"

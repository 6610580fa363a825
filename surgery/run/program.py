"""A light, read-only view of a model, cheap to cut into pieces and to join again.

Tensors are plain names, unique in the whole program, and every constant sits in one table of weights.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import onnx
from onnx_ir import DataType, Shape, TensorProtocol, TypeProtocol

from surgery.graph.io.body_ports import BodyPorts
from surgery.graph.ops import COPYING, QUANTISING, RANDOM, SHAPE_READERS
from surgery.graph.weights import Array

HALVES = frozenset({DataType.FLOAT16, DataType.BFLOAT16})
FLOATS = HALVES | {DataType.FLOAT, DataType.DOUBLE}
KEEPS_VALUES = COPYING | {"Dropout"}  # they compute no new value, and so round nothing
_EMBEDDINGS = {"Gather", "GatherBlockQuantized", "EmbedLayerNormalization"}


class Call(NamedTuple):
    """Where an op stands in a model's functions."""

    node: str  # the outermost call
    indices: tuple[int, ...]  # of the further calls and then the op, each among all nodes of its function
    function: str  # the innermost one
    label: str  # the op's name there in quotes, or its number


@dataclass(eq=False)
class Op:
    name: str
    kind: str
    inputs: tuple[str, ...]  # "" where an optional one is left out
    outputs: tuple[str, ...]
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # all but the subgraphs
    bodies: Mapping[str, Block] = field(default_factory=dict)
    domain: str = ""
    overload: str = ""
    call: Call | None = None  # for an op that was read out of a function's body

    @property
    def node(self) -> str:
        """The name of the model's node that this op is, or whose function holds it."""
        return self.call.node if self.call else self.name

    @cached_property
    def reads(self) -> tuple[str, ...]:
        """The inputs, and the outer tensors that the subgraphs use."""
        outer = (name for body in self.bodies.values() for name in needs(body.ops, body.outputs, body.inputs))
        return tuple(dict.fromkeys(filter(None, (*self.inputs, *outer))))

    def get(self, name: str, default: Any = None) -> Any:
        return onnx.helper.get_attribute_value(self.attributes[name]) if name in self.attributes else default

    @property
    def random(self) -> bool:
        return self.kind in RANDOM

    def __str__(self) -> str:
        if self.call:
            return f"{self.kind} {self.call.label} in the function {self.call.function} of '{self.call.node}'"
        return f"{self.kind} '{self.name}'"


@dataclass(frozen=True, eq=False)
class Block:
    inputs: tuple[str, ...]
    ops: tuple[Op, ...]
    outputs: tuple[str, ...]
    ports: BodyPorts | None = field(default=None, compare=False)  # for an op that finds them by name


def walk(ops: Iterable[Op]) -> Iterator[Op]:
    """Every op in running order, those of a subgraph just before the op that holds them."""
    for op in ops:
        for body in op.bodies.values():
            yield from walk(body.ops)
        yield op


def needs(ops: Sequence[Op], outputs: Iterable[str] = (), given: Iterable[str] = ()) -> list[str]:
    """The tensors that `ops` and `outputs` use and do not make."""
    made = {*given, *(name for op in ops for name in op.outputs)}
    used = dict.fromkeys((*(name for op in ops for name in op.reads), *outputs))
    return [name for name in used if name not in made]


@dataclass(frozen=True, eq=False)
class Program:
    inputs: tuple[str, ...]  # one that is also in `weights` has that default
    ops: tuple[Op, ...]
    outputs: tuple[str, ...]
    weights: Mapping[str, TensorProtocol]
    dtypes: Mapping[str, DataType]
    types: Mapping[str, TypeProtocol | onnx.TypeProto]  # only of what is not a plain tensor
    shapes: Mapping[str, Shape]
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    seeds: Mapping[str, int] = field(default_factory=dict)  # by each random op's output
    contents: Mapping[str, Array] = field(default_factory=dict)  # of small computed tensors, as `graph.content` has it
    metadata: Mapping[str, str] = field(default_factory=dict)

    def replace(self, **changes: Any) -> Program:
        return dataclasses.replace(self, **changes)

    def part(self, ops: Sequence[Op], outputs: Sequence[str]) -> Program:
        """These ops alone. What they read, weights aside, becomes an input."""
        inputs = tuple(name for name in needs(ops, outputs) if name not in self.weights or name in self.fed)
        return self.replace(inputs=inputs, ops=tuple(ops), outputs=tuple(outputs))

    def reaching(self, outputs: Sequence[str], inputs: Sequence[str]) -> Program:
        """The part that computes `outputs` from `inputs`. Any other tensor that it needs becomes a further input."""
        given, kept = set(inputs), []
        wanted = set(outputs) - given
        for op in reversed(self.ops):
            if not wanted.isdisjoint(op.outputs):
                unused = tuple(f"{name}/unused" if name in given else name for name in op.outputs)
                kept.append(op if unused == op.outputs else dataclasses.replace(op, outputs=unused))
                wanted.update(name for name in op.reads if name not in given)
        kept.reverse()
        further = [name for name in needs(kept, outputs, given) if name not in self.weights]
        return self.replace(inputs=(*inputs, *further), ops=tuple(kept), outputs=tuple(outputs))

    @cached_property
    def fed(self) -> frozenset[str]:
        return frozenset(self.inputs)

    @cached_property
    def all_ops(self) -> tuple[Op, ...]:
        return tuple(walk(self.ops))

    @cached_property
    def producers(self) -> dict[str, Op]:
        return {name: op for op in self.all_ops for name in op.outputs if name}

    @cached_property
    def readers(self) -> dict[str, list[Op]]:
        readers: dict[str, list[Op]] = {}
        for op in self.all_ops:
            for name in dict.fromkeys(op.inputs):
                readers.setdefault(name, []).append(op)
        return readers

    @cached_property
    def positions(self) -> dict[Op, int]:
        return {op: index for index, op in enumerate(self.all_ops)}

    @cached_property
    def used_weights(self) -> list[str]:
        return [name for name in needs(self.ops, self.outputs, self.inputs) if name in self.weights]

    @cached_property
    def weight_bytes(self) -> int:
        tensors = (self.weights[name] for name in self.used_weights)
        return sum(t.nbytes * (2 if t.dtype in HALVES else 1) for t in tensors if t.dtype != DataType.STRING)

    @cached_property
    def random_ops(self) -> list[Op]:
        def trains(op: Op) -> bool:
            flag = op.inputs[2] if op.kind == "Dropout" and len(op.inputs) > 2 else ""
            return bool(flag) and (flag in self.fed or flag not in self.weights or bool(self.constant(flag)))

        return [op for op in self.all_ops if op.random or trains(op)]

    @cached_property
    def has_halves(self) -> bool:
        return any(self.dtypes.get(name) in HALVES for name in (*self.inputs, *self.used_weights, *self.producers))

    @cached_property
    def quantises(self) -> bool:
        return any(op.kind in QUANTISING for op in self.all_ops)

    @cached_property
    def activations(self) -> frozenset[str]:
        """Tensors that carry real-valued data, as against sizes, masks, positions and constants."""
        varying = set(self.inputs)
        carrying = {name for name in self.inputs if self.dtypes.get(name) in (*FLOATS, DataType.UINT8, DataType.INT8)}
        for op in self.all_ops:
            for body in op.bodies.values():
                varying.update(body.inputs)
                carrying.update(name for name in body.inputs if self.dtypes.get(name) in FLOATS)
        for op in self.all_ops:
            if op.kind in SHAPE_READERS:
                continue
            reads = (*op.inputs, *(name for body in op.bodies.values() for name in body.outputs))
            if any(name in varying for name in reads):
                varying.update(op.outputs)
                looks_up = op.kind in _EMBEDDINGS and (op.kind != "Gather" or op.inputs[0] not in varying)
                if looks_up and self.dtypes.get(op.outputs[0]) not in (DataType.INT64, DataType.INT32, DataType.BOOL):
                    carrying.update(op.outputs)
            if op.random or any(name in carrying for name in reads):
                carrying.update(op.outputs)
        return frozenset(carrying - {""})

    @cached_property
    def varying(self) -> frozenset[str]:
        """Tensors that may differ from run to run, or from one turn of a loop to the next."""
        varying = {*self.inputs, *(name for op in self.all_ops for body in op.bodies.values() for name in body.inputs)}
        random = set(self.random_ops)
        for op in self.all_ops:
            static = op.kind in SHAPE_READERS and all(isinstance(d, int) for d in self.dims(op.inputs[0]) or [None])
            if not (static or varying.isdisjoint(op.reads)) or not random.isdisjoint(walk([op])):
                varying.update(op.outputs)
        return frozenset(varying - {""})

    def constant(self, name: str, largest: int = 64) -> Any:
        """A small weight as an array, or None."""
        tensor = self.weights.get(name)
        return tensor.numpy() if tensor is not None and tensor.size <= largest else None

    def dims(self, name: str) -> list[int | str | None] | None:
        shape = self.weights[name].shape if name in self.weights else self.shapes.get(name)
        return None if shape is None else [dim if isinstance(dim, int) else dim.value for dim in shape]


def upstream(program: Program, outputs: Sequence[str], given: Callable[[str], bool] = lambda _: False) -> Program:
    """The ops that compute `outputs` from the tensors that are `given`. Those inside a branch are taken out of it."""
    ops, stack = set[Op](), list(outputs)
    while stack:
        name = stack.pop()
        if (op := program.producers.get(name)) and op not in ops and not given(name):
            ops.add(op)
            stack += op.reads
    ops -= {inner for op in ops for body in op.bodies.values() for inner in walk(body.ops)}
    return program.part(sorted(ops, key=program.positions.__getitem__), outputs)


def pin_random(before: Program, after: Program, seed: int) -> tuple[Program, Program]:
    """Give each random op its own seed, and its counterpart the same: by name where it has kept it, else in order."""
    ours = {op.outputs[0]: seed + 1 + index for index, op in enumerate(before.random_ops)}
    names = [op.outputs[0] for op in after.random_ops]
    spare = iter([number for name, number in ours.items() if name not in names])
    theirs = {name: ours.get(name) or next(spare, seed + 1 + len(ours) + index) for index, name in enumerate(names)}
    return before.replace(seeds=ours) if ours else before, after.replace(seeds=theirs) if theirs else after

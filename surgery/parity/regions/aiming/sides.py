"""The two sides of a region, as aim finders read them: which ops are alike, and which only one side has."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import onnx
from onnx_ir import TensorProtocol

from surgery.graph.ops import COMMUTATIVE
from surgery.graph.schema import schema_at
from surgery.parity.regions.aiming.inlining import inlined
from surgery.parity.regions.region import RegionInputs, Tensors
from surgery.run.failure import Failure
from surgery.run.program import Op
from surgery.run.runner import Runner

_SAMPLED = 2**12  # a larger weight is told from others by a sample first, and read whole only if that is equal


class Sides:
    """Side 0 is the original and side 1 the edited form, both with their function calls inlined."""

    def __init__(self, runner: Runner, plan: RegionInputs, seed: int) -> None:
        self.runner, self.plan, self.region, self.seed = runner, plan, plan.region, seed
        self.programs = inlined(plan.region.before), inlined(plan.region.after)
        self.like: Tensors = plan.like  # the smallest captured tensors, or stand-ins: a trial starts from these
        self.keys = tuple(
            dict(zip(program.inputs, keys, strict=True))
            for program, keys in zip(self.programs, plan.region.keys, strict=True)
        )  # of each side's inputs, by name
        self._numbers: dict[Hashable, int] = {}
        self._weights: dict[Hashable, list[Any]] = {}
        self._attributes: dict[Op, dict[str, bytes]] = {}
        self._weight_numbers: dict[int, int] = {}

    def constant(self, side: int, name: str) -> Any:
        """A weight of any size as an array, or None."""
        program = self.programs[side]
        return program.weights[name].numpy() if name in program.weights and name not in program.fed else None

    def computed_constant(self, side: int, name: str) -> Any:
        """A weight, or a tensor that follows from weights alone, as an array. None for any other."""
        program = self.programs[side]
        if name not in program.producers:
            return self.constant(side, name)
        part = program.reaching([name], ())
        if part.inputs or part.random_ops or not program.fed.isdisjoint(part.used_weights):
            return None
        (result,) = self.runner.run(part, [{}])
        return None if isinstance(result, Failure) else result[name]

    def attributes(self, side: int, op: Op) -> dict[str, bytes]:
        """A digest of each attribute that is not at its default."""
        if op not in self._attributes:
            schema = schema_at(op.kind, self.programs[side].opsets.get(op.domain, 1), op.domain)
            formals = schema.attributes if schema and op.attributes else {}
            defaults = {name: formals[name].default_value for name in op.attributes if name in formals}
            plain = {name: _content(value) for name, value in defaults.items() if value.type}
            stated = {name: _content(value) for name, value in op.attributes.items()}
            self._attributes[op] = {name: value for name, value in stated.items() if plain.get(name) != value}
        return self._attributes[op]

    @cached_property
    def numbers(self) -> tuple[dict[str, int], dict[str, int]]:
        """A number for each tensor. Two tensors that the same ops compute from the same inputs have the same."""
        return self._numbered(0), self._numbered(1)

    @property
    def identical(self) -> bool:
        """Whether both sides compute their outputs in the same way, op for op."""
        ours, theirs = ([n.get(name) for name in p.outputs] for n, p in zip(self.numbers, self.programs, strict=True))
        return ours == theirs and None not in ours

    @cached_property
    def proved_equal(self) -> bool:
        """Whether the sides are `identical`, and each op means the same on both."""
        ours, theirs = self.programs
        domains = {op.domain for op in ours.all_ops}
        same_opsets = all(ours.opsets.get(domain) == theirs.opsets.get(domain) for domain in domains)
        return same_opsets and not ours.random_ops and ours.fed.isdisjoint(ours.weights) and self.identical

    @cached_property
    def differing(self) -> tuple[list[Op], list[Op]]:
        """Each side's ops whose result the other side does not compute in the same way."""

        def of(side: int) -> list[Op]:
            ours, theirs = self.numbers[side], set(self.numbers[1 - side].values())
            return [op for op in self.programs[side].all_ops if any(n and ours[n] not in theirs for n in op.outputs)]

        return of(0), of(1)

    @cached_property
    def own(self) -> tuple[list[Op], list[Op]]:
        """Of `differing`, the ops that the other side does not hold as often with the same attributes and constants."""
        marks = [{op: self.likeness(side, op) for op in self.differing[side]} for side in (0, 1)]
        counts = [Counter(side.values()) for side in marks]
        ours, theirs = ([op for op, m in marks[s].items() if counts[s][m] > counts[1 - s][m]] for s in (0, 1))
        return ours, theirs

    def each_differing(self) -> Iterator[tuple[int, Op]]:
        return ((side, op) for side in (0, 1) for op in self.differing[side])

    def each_op(self) -> Iterator[tuple[int, Op]]:
        """The differing ops, and once those that both sides share: one side may read past such an op."""
        return chain(((0, op) for op in self.programs[0].all_ops), ((1, op) for op in self.differing[1]))

    def must_reach(self, side: int, op: Op) -> bool:
        """Whether an op's cases have to be seen: it is one side's own, or only the wiring differs."""
        return op in self.own[side] or not any(self.own)

    def each_own(self) -> Iterator[tuple[int, Op]]:
        return ((side, op) for side in (0, 1) for op in self.own[side])

    def partner(self, side: int, op: Op) -> Op | None:
        """The own op of the other side that has the same kind, and the same place among those of its kind."""
        ours, theirs = (
            [o for o in self.own[s] if (o.domain, o.kind) == (op.domain, op.kind)] for s in (side, 1 - side)
        )
        return theirs[ours.index(op)] if op in ours and len(ours) == len(theirs) else None

    def likeness(self, side: int, op: Op) -> Hashable:
        """What an op is apart from its wiring: its kind, attributes and constants."""
        return self.settings(side, op), _ordered(op, [self.weight_number(side, name) for name in op.inputs])

    def settings(self, side: int, op: Op) -> Hashable:
        return op.domain, op.kind, tuple(sorted(self.attributes(side, op).items()))

    def weight_number(self, side: int, name: str) -> int:
        """A number that equal weights share. It is -1 for a computed tensor, and -2 for an input that is left out."""
        program = self.programs[side]
        if name not in program.weights or name in program.fed:
            return -1 if name else -2
        tensor = program.weights[name]
        if id(tensor) not in self._weight_numbers:
            form = tensor.dtype, tensor.shape.dims
            needs_reading = self._weights_by_form.get(form) != {id(tensor)}
            self._weight_numbers[id(tensor)] = self._number((form, needs_reading and self._by_values(tensor)))
        return self._weight_numbers[id(tensor)]

    @cached_property
    def _weights_by_form(self) -> dict[Hashable, set[int]]:
        """The ids of the weights of each type and shape. One that is alone there can equal no other."""
        found: dict[Hashable, set[int]] = {}
        for tensor in (program.weights[name] for program in self.programs for name in program.used_weights):
            found.setdefault((tensor.dtype, tensor.shape.dims), set()).add(id(tensor))
        return found

    def _by_values(self, tensor: TensorProtocol) -> Hashable:
        array = tensor.numpy()
        sample = array.flat[:: array.size // _SAMPLED + 1]
        mark = tensor.dtype, array.shape, str(sample.tolist()) if array.dtype.kind == "O" else sample.tobytes()
        seen = self._weights.setdefault(mark, [])
        index = next((i for i, other in enumerate(seen) if array.size < _SAMPLED or _equal(array, other)), len(seen))
        seen[index : index + 1] = [array]
        return mark, index

    def _number(self, mark: Hashable) -> int:
        return self._numbers.setdefault(mark, len(self._numbers))

    def _numbered(self, side: int) -> dict[str, int]:
        numbers = {name: self._number(("input", key)) for name, key in self.keys[side].items()}

        def of(name: str) -> int:
            if name not in numbers:
                numbers[name] = self.weight_number(side, name)
            return numbers[name]

        def visit(ops: Sequence[Op], depth: int) -> None:
            for op in ops:
                head = self._number((self.settings(side, op), _ordered(op, [of(name) for name in op.inputs]), depth))
                for body in op.bodies.values():
                    numbers.update({name: self._number((head, "carried", i)) for i, name in enumerate(body.inputs)})
                    visit(body.ops, depth + 1)
                results = tuple((key, *map(of, body.outputs)) for key, body in sorted(op.bodies.items()))
                for index, name in enumerate(op.outputs):
                    if name:
                        numbers[name] = self._number((head, results, index, len(op.outputs)))

        visit(self.programs[side].ops, 0)
        for name in self.programs[side].outputs:
            of(name)
        return numbers


def _ordered(op: Op, numbers: list[int]) -> tuple[int, ...]:
    while numbers and numbers[-1] == -2:
        numbers.pop()
    return tuple(sorted(numbers) if op.kind in COMMUTATIVE and len(numbers) == 2 else numbers)


def _content(attribute: onnx.AttributeProto) -> bytes:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(value)
        value = array.dtype, array.tolist()
    return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()


def _equal(first: Any, second: Any) -> bool:
    return bool(np.array_equal(first, second)) or (first.dtype.kind != "O" and first.tobytes() == second.tobytes())

"""Hashable keys under which the equal ops and constants of two programs compare equal."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping

import onnx_ir as ir

from surgery.graph.ops import COMMUTATIVE
from surgery.parity.align.spelling import Form, forms_of
from surgery.run.program import Op, Program
from surgery.run.sketches import Sketches, weight_digest

_LARGE = 4096  # elements
_HASHED = 2**16  # elements
_SAMPLE_STEP = 1021  # bytes


def constant_keys(before: Program, after: Program) -> tuple[dict[str, Hashable], dict[str, Hashable]]:
    """A key for each weight's values. Weights are read one at a time, and a large one that both share not at all."""
    ours, theirs = ({name: side.weights[name] for name in side.used_weights} for side in (before, after))
    shared = {id(tensor) for tensor in ours.values() if tensor.size > _LARGE} & set(map(id, theirs.values()))
    keys: dict[int, Hashable] = {number: number for number in shared}
    by_sample: dict[Hashable, list[ir.TensorProtocol]] = {}
    for tensor in (*ours.values(), *theirs.values()):
        if id(tensor) not in keys:
            hashed = tensor.size <= _HASHED or tensor.dtype == ir.DataType.STRING
            keys[id(tensor)] = weight_digest(tensor) if hashed else id(_first_equal(tensor, by_sample))
    return {name: keys[id(t)] for name, t in ours.items()}, {name: keys[id(t)] for name, t in theirs.items()}


def _first_equal(tensor: ir.TensorProtocol, by_sample: dict[Hashable, list[ir.TensorProtocol]]) -> ir.TensorProtocol:
    """The first weight seen that has the same bytes. Comparing them is several times faster than hashing."""
    data = tensor.tobytes()
    alike = by_sample.setdefault((tensor.dtype, tensor.shape.numpy(), data[::_SAMPLE_STEP]), [])
    if (equal := next((other for other in alike if other.tobytes() == data), None)) is not None:
        return equal
    alike.append(tensor)
    return tensor


class KeyedProgram:
    """One of the two programs. A class is a number that tensors share when they are equal."""

    def __init__(self, program: Program, constants: Mapping[str, Hashable]) -> None:
        self.program, self.constants = program, constants
        self.sketches: Sketches | None = None
        self.forms = {op: forms_of(program, op) for op in program.all_ops}

    def form(self, op: Op) -> Form:
        return self.forms[op][0]

    def likeness(self, op: Op) -> Hashable:
        """A key for an op's kind, attributes and constant inputs."""
        form = self.form(op)
        constants = [self.constants.get(name) for name in form.operands]
        return form.kind, (frozenset(constants) if commutes(op) else tuple(constants))

    def keys(self, op: Op, classes: Mapping[str, int]) -> list[Hashable]:
        """Keys for what `op` computes, one for each of its forms whose operands all have a class."""
        results = [name for key in sorted(op.bodies) for name in op.bodies[key].outputs]
        keys: list[Hashable] = []
        for form in self.forms[op]:
            operands = [classes.get(name) if name else -1 for name in (*form.operands, *results)]
            if None not in operands:
                keys.append((form.kind, frozenset(operands) if commutes(op) else tuple(operands)))
        return keys

    def events(self, ops: Collection[Op], depth: int = 0) -> Iterator[tuple[Op, int]]:
        """Each op in running order, with 0. A loop comes once more before its body, with how deep that is nested."""
        for op in ops:
            for body in op.bodies.values():
                if body.inputs:
                    yield op, depth + 1
                yield from self.events(body.ops, depth + bool(body.inputs))
            yield op, 0

    def entries(self, op: Op, depth: int, classes: Mapping[str, int]) -> Iterator[tuple[str, Hashable]]:
        """Each input of a loop's body, with a key for the values that the loop starts from."""
        start = self.form(op).kind, depth, tuple(classes.get(name, -2) if name else -1 for name in op.inputs)
        for key, body in op.bodies.items():
            yield from ((name, (start, key, index)) for index, name in enumerate(body.inputs))


def commutes(op: Op) -> bool:
    return op.kind in COMMUTATIVE and len(op.inputs) == 2 and not op.domain and not op.attributes

"""Hold an edited program against the rewrites that are said to lead to it.

Exact rewrites keep what each name means. So each op of the result, and each that a rewrite says it replaced, must be
an op of the start or one that a rewrite wrote, but for names that a rewrite made equal.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from surgery.parity.differences.tensors import tensor_change
from surgery.rewrite import Change
from surgery.rewrite.fragment import Fragment, FragmentOp
from surgery.run.program import Program


class _Definition(NamedTuple):
    """An op with all that its results depend on."""

    operator: tuple[str, str, str]
    attributes: frozenset[bytes]
    reads: tuple[str, ...]  # its inputs, and the inputs and outputs of its subgraphs
    outputs: tuple[str, ...]


def explains(start: Program, changes: Sequence[Change], end: Program) -> bool:
    """Whether `changes` account for every op, weight and function in which `end` differs from `start`."""
    written = [*_of_program(start), *(op for change in changes for op in _of_fragment(change.after.ops))]
    claimed = [*_of_program(end), *(op for change in changes for op in _of_fragment(change.before.ops))]
    weights = [*start.weights.items(), *(item for change in changes for item in _weights(change.after))]
    names = _EqualNames(written)
    known = {key for op in written for key in names.keys(op)}
    return (
        all(known.issuperset(names.keys(op)) for op in claimed)
        and _weights_are_known(end, weights, names)
        and _functions_are_known(end, start, changes)
    )


class _EqualNames:
    """The sets of names that Identity ops join. A rewrite that bypasses an op describes itself with one."""

    def __init__(self, ops: Iterable[_Definition]) -> None:
        self.parents: dict[str, str] = {}
        for op in ops:
            if op.operator[:2] == ("", "Identity") and (copy := self.first(op.outputs[0])) != self.first(op.reads[0]):
                self.parents[copy] = self.first(op.reads[0])

    def first(self, name: str) -> str:
        path = []
        while name in self.parents:
            path.append(name)
            name = self.parents[name]
        self.parents |= dict.fromkeys(path, name)
        return name

    def keys(self, op: _Definition) -> Iterator[Hashable]:
        """A key for each result. An op that stays for one output's sake gives up the names of the others."""
        reads = tuple(map(self.first, op.reads))
        return ((op.operator, op.attributes, reads, at, self.first(name)) for at, name in enumerate(op.outputs) if name)


def _of_program(program: Program) -> Iterator[_Definition]:
    read = {*program.readers, *program.outputs}
    read.update(name for op in program.all_ops for body in op.bodies.values() for name in body.outputs)
    for op in program.all_ops:
        inner = (name for key in sorted(op.bodies) for name in (*op.bodies[key].inputs, *op.bodies[key].outputs))
        outputs = tuple(name if name in read or len(op.outputs) == 1 else "" for name in op.outputs)
        yield _Definition(
            (op.domain, op.kind, op.overload), _bytes(op.attributes.values()), (*op.inputs, *inner), outputs
        )


def _of_fragment(ops: Iterable[FragmentOp]) -> Iterator[_Definition]:
    for op in ops:
        inner: list[str] = []
        for body in sorted(op.bodies, key=lambda body: body.attribute):
            inner += [*(port.name for port in body.inputs), *body.outputs]
            yield from _of_fragment(body.ops)
        if op.op_type != "Constant":
            attributes = _bytes(map(ir.serde.serialize_attribute, op.attributes))
            outputs = tuple(port.name for port in op.outputs)
            yield _Definition((op.domain, op.op_type, op.overload), attributes, (*op.inputs, *inner), outputs)


def _bytes(attributes: Iterable[onnx.AttributeProto]) -> frozenset[bytes]:
    return frozenset(attribute.SerializeToString() for attribute in attributes)


def _weights(fragment: Fragment) -> Iterator[tuple[str, ir.TensorProtocol]]:
    yield from fragment.weights.items()
    pending = list(fragment.ops)
    while pending:
        for body in pending.pop().bodies:
            yield from body.weights.items()
            pending += body.ops


def _weights_are_known(end: Program, weights: Iterable[tuple[str, ir.TensorProtocol]], names: _EqualNames) -> bool:
    known: dict[str, list[ir.TensorProtocol]] = {}
    for name, tensor in weights:
        known.setdefault(names.first(name), []).append(tensor)

    def is_known(name: str) -> bool:
        tensor, others = end.weights[name], known.get(names.first(name), ())
        return any(other is tensor for other in others) or any(not tensor_change(other, tensor) for other in others)

    return all(is_known(name) for name in (*end.used_weights, *end.inputs) if name in end.weights)


def _functions_are_known(end: Program, start: Program, changes: Sequence[Change]) -> bool:
    written = {function.identifier(): function for change in changes for function in change.after.functions}
    return all(
        start.functions.get(key) == function
        or (key in written and ir.serde.serialize_function(written[key]) == function)
        for key, function in end.functions.items()
    )

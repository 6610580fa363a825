"""The register of what a node needs when its operator changes version, beyond what the two schemas tell."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph.facts import dims
from surgery.graph.operands import with_operand
from surgery.graph.schema import UNKNOWN, param
from surgery.graph.sizes import Dims
from surgery.graph.write import NodeWriter, set_inputs

# It gets the writer, the node and its first input. It returns the values that replace the node's outputs, or None if
# the node stays, perhaps changed. `param` reads the node as the old opset does, and the writer has the new one.
Change = Callable[[NodeWriter, ir.Node, ir.Value], list[ir.Value] | None]
Results = list[ir.Value] | None

_CHANGES: dict[tuple[str, bool], list[tuple[int, Change]]] = {}


class CannotWriteError(SurgeryError):
    """A node has no form at the model's opset, or no parts."""

    def __init__(self, node: ir.Node, reason: str) -> None:
        super().__init__(f"{node.op_type} {node.name!r} {reason}")
        self.node, self.reason = node, reason


def up_to(version: int, *op_types: str) -> Callable[[Change], Change]:
    """Register a change for nodes that go from below this opset to it or past it."""
    return _register(version, op_types, upwards=True)


def down_from(version: int, *op_types: str) -> Callable[[Change], Change]:
    """Register a change for nodes that go from this opset or a later one to below it."""
    return _register(version, op_types, upwards=False)


def _register(version: int, op_types: tuple[str, ...], *, upwards: bool) -> Callable[[Change], Change]:
    def register(change: Change) -> Change:
        for op_type in op_types:
            _CHANGES.setdefault((op_type, upwards), []).append((version, change))
        return change

    return register


def between(op_type: str, source: int, target: int) -> list[Change]:
    """The changes on the way from one opset to another, in the order in which they are met."""
    met = sorted(_CHANGES.get((op_type, source < target), ()), key=lambda entry: entry[0], reverse=target < source)
    return [change for version, change in met if min(source, target) < version <= max(source, target)]


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def set_operand(node: ir.Node, index: int, value: ir.Value | None) -> None:
    set_inputs(node, with_operand(node.inputs, index, value))


def set_attributes(node: ir.Node, **values: Any) -> None:
    """Set attributes, and remove those that are given as None."""
    for name, value in values.items():
        if value is None:
            node.attributes.pop(name, None)
        else:
            node.attributes[name] = ir.convenience.convert_attribute(name, value)


def fixed(node: ir.Node, name: str, opset: int) -> Any:
    """A parameter's value. The node is refused if it is computed at run time."""
    if (value := param(node, name)) is UNKNOWN:
        raise CannotWriteError(node, f"computes its {name}, which must be fixed at opset {opset}")
    return value


def ranked(node: ir.Node, x: ir.Value | None, opset: int) -> Dims:
    """A value's sizes. The node is refused if even the rank is unknown."""
    if (shape := dims(x)) is None:
        raise CannotWriteError(node, f"needs its input's rank at opset {opset}, and that is unknown")
    return shape


def static(node: ir.Node, x: ir.Value, axis: int, opset: int) -> int:
    """The size of an axis. The node is refused if it is dynamic."""
    if not isinstance(size := ranked(node, x, opset)[axis], int):
        raise CannotWriteError(node, f"needs a fixed size on axis {axis} of its input at opset {opset}")
    return size


def size_of(write: NodeWriter, x: ir.Value, axis: int) -> ir.Value:
    """The size of an axis, as a scalar."""
    shape = dims(x)
    if shape is not None and isinstance(shape[axis], int):
        return write.constant(shape[axis])
    return write.op("Gather", write.op("Shape", x), write.constant(axis if shape is None else axis % len(shape)))


def cast(write: NodeWriter, x: ir.Value, dtype: ir.DataType | None) -> ir.Value:
    return x if dtype in (None, x.dtype) else write.op("Cast", x, to=dtype)

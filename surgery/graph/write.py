"""Add, rewire and remove nodes, and pass a name from one tensor to another."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.graph.facts import DECLARED, FLOATS, STORED_NAME, undeclare
from surgery.graph.names import rename_value, unused
from surgery.graph.operands import literal_type, place_parameters
from surgery.graph.schema import opset_of, signature
from surgery.graph.shapes.inference import Inference
from surgery.graph.walk import all_nodes, all_values, reads, set_input, subgraphs, use_count


def names_in(graph: ir.Graph) -> set[str]:
    return {node.name or "" for node in all_nodes(graph)} | {value.name or "" for value in all_values(graph)}


class NodeWriter:
    """Puts nodes just before `place`, or at the end of a graph, under names that start with `stem`."""

    def __init__(
        self, model: ir.Model, place: ir.Node | ir.Graph, stem: str, taken: set[str], opset: int | None = None
    ) -> None:
        graph = place if isinstance(place, ir.Graph) else place.graph
        assert graph is not None
        self.model, self.graph, self.stem, self.taken = model, graph, stem, taken
        self.opset = opset or opset_of(model)
        self.inference = Inference({**model.opset_imports, "": self.opset}, model.functions)
        self.written: list[ir.Node] = []
        self._place = place

    def fresh(self, suffix: str) -> str:
        name = unused(f"{self.stem}/{suffix}", self.taken)
        self.taken.add(name)
        return name

    def add(self, node: ir.Node) -> ir.Node:
        """Place a node that is already named."""
        if isinstance(self._place, ir.Graph):
            self.graph.append(node)
        else:
            self.graph.insert_before(self._place, node)
        self.written.append(node)
        return node

    def node(
        self,
        op_type: str,
        inputs: Iterable[ir.Value | None],
        attributes: Iterable[ir.Attr] = (),
        outputs: int = 1,
        domain: str = "",
    ) -> ir.Node:
        node = ir.Node(domain, op_type, list(inputs), list(attributes), num_outputs=outputs, name=self.fresh(op_type))
        for index, value in enumerate(node.outputs):
            value.name = self.fresh(f"{op_type}_output_{index}")
        self.inference.node(self.add(node))
        return node

    def constant(self, values: Any, dtype: ir.DataType | None = ir.DataType.INT64) -> ir.Value:
        return self.tensor(ir.tensor(np.array(values, None if dtype is None else dtype.numpy())))

    def tensor(self, tensor: ir.TensorProtocol) -> ir.Value:
        """A value that holds this tensor: a Constant's, or an initializer where Constant holds only floats."""
        if self.opset >= 9 or tensor.dtype in FLOATS:
            return self.node("Constant", [], [ir.AttrTensor("value", tensor)]).outputs[0]
        kind, shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=self.fresh("Constant_output_0"), type=kind, shape=shape, const_value=tensor)
        self.graph.initializers.add(value)
        return value

    def op(self, op_type: str, *inputs: ir.Value | float | None, **params: Any) -> ir.Value:
        """Add a standard op, and return its result.

        A number becomes a constant of the type that the op needs there. A keyword becomes an attribute or an int64
        input, whichever the opset wants.
        """
        known = signature(op_type, self.opset)
        assert known is not None, f"opset {self.opset} has no {op_type}"
        dtypes = [item.dtype if isinstance(item, ir.Value) else None for item in inputs]
        values = [
            self.constant(item, literal_type(known, index, dtypes, np.asarray(item)))
            if isinstance(item, int | float)
            else item
            for index, item in enumerate(inputs)
        ]
        return self.node(op_type, *place_parameters(known, values, params, self.constant)).outputs[0]


def set_inputs(node: ir.Node, operands: Sequence[ir.Value | None]) -> None:
    node.resize_inputs(len(operands))
    for index, value in enumerate(operands):
        node.replace_input_with(index, value)


def hand_over(old: ir.Value, new: ir.Value) -> None:
    """Make all that reads `old` read `new`. If `new` has the same name, it also gets what the file said about it."""
    if new.name == old.name:
        new.meta.update({key: old.meta[key] for key in (DECLARED, STORED_NAME) if key in old.meta})
    for reader, index in old.uses():
        set_input(reader, index, new)
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def take_over(old: ir.Value, new: ir.Value) -> None:
    """Make a new node's output stand for `old`, under its name. Afterwards, remove `old` or call `give_up_name`."""
    rename_value(new, old.name or "")
    if new.type is None or (new.shape is None and new.type == old.type):
        new.type, new.shape = old.type, old.shape
    hand_over(old, new)


def give_up_name(value: ir.Value, suffix: str, taken: set[str]) -> None:
    """Rename a value that stays in the graph after another has taken its name and annotation."""
    rename_value(value, name := unused(f"{value.name}/{suffix}", taken))
    taken.add(name)
    undeclare(value)


def remove(nodes: Iterable[ir.Node]) -> None:
    """Remove nodes that nothing else reads, and then whatever only they were reading."""
    freed = []
    for node in nodes:
        freed += _detach(node)
    drop_unread(freed)


def drop_unread(values: Iterable[ir.Value]) -> None:
    """Remove those of these values that are no longer read, with the nodes and weights that only they need."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if (node := value.producer()) is not None:
            if node.graph is not None and not any(map(is_read, node.outputs)):
                pending += _detach(node)
        elif value.is_initializer() and not (is_read(value) or value.is_graph_input()):
            assert value.graph is not None
            del value.graph.initializers[value.name or ""]


def is_read(value: ir.Value) -> bool:
    return bool(use_count(value)) or value.is_graph_output()


def _detach(node: ir.Node) -> list[ir.Value]:
    was_read = reads(node)
    for each in (node, *(inner for body in subgraphs(node) for inner in all_nodes(body))):
        for index in range(len(each.inputs)):
            each.replace_input_with(index, None)
    assert node.graph is not None
    node.graph.remove(node)
    return was_read

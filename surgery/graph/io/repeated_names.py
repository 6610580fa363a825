"""Names that a file uses more than once: told apart on loading, and given back on saving where they mean the same."""

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from surgery.graph.facts import STORED_NAME, constant, stored
from surgery.graph.names import unused
from surgery.graph.walk import all_graphs, own_values, reads, subgraphs

_READ_BESIDE = "surgery.read_beside"  # on a body's value: in the file, another body read the outer one that it hides


def separate_weights(graph: onnx.GraphProto, taken: set[str]) -> dict[str, str]:
    """Rename the spare copies of weights that a graph defines more than once. Returns each new name's old one.

    ONNX Runtime gives every reader the last definition. Where all are alike, the first stands for it, which keeps the
    nodes in order.
    """
    definitions: dict[str, list[onnx.TensorProto | onnx.NodeProto]] = {}
    for tensor in graph.initializer:
        definitions.setdefault(tensor.name, []).append(tensor)
    for node in graph.node:
        if node.op_type == "Constant" and not node.domain and node.output and node.attribute:
            definitions.setdefault(node.output[0], []).append(node)
    renamed = {}
    for name, copies in definitions.items():
        if len(copies) == 1:
            continue
        for index, spare in enumerate(copies[1:] if len(set(map(_numbers, copies))) == 1 else copies[:-1], 2):
            fresh = unused(f"{name}_{index}", taken)
            taken.add(fresh)
            renamed[fresh] = name
            if isinstance(spare, onnx.NodeProto):
                spare.output[0] = fresh
            else:
                spare.name = fresh
    return renamed


def _numbers(definition: onnx.TensorProto | onnx.NodeProto) -> bytes:
    if isinstance(definition, onnx.NodeProto) and not definition.attribute[0].HasField("t"):
        return definition.attribute[0].SerializeToString()
    nameless = onnx.TensorProto()
    nameless.CopyFrom(definition if isinstance(definition, onnx.TensorProto) else definition.attribute[0].t)
    nameless.ClearField("name")
    return nameless.SerializeToString()


def note_hidden_reads(top: ir.Graph) -> None:
    """Mark each value of a body that hides an outer one which the node that holds the body also reads."""
    for body, holder in _holders(top):
        if hiding := [value for value in own_values(body) if STORED_NAME in value.meta.data]:
            captured = {value.meta.data.get(STORED_NAME, value.name) for value in _captured(holder)}
            for value in hiding:
                if value.meta[STORED_NAME] in captured:
                    value.meta[_READ_BESIDE] = True


def restorable_names(top: ir.Graph) -> dict[ir.Value, str]:
    """The file's own name for each renamed value, unless an edit has made it clash with another of that name."""
    values = [value for graph in all_graphs(top) for value in own_values(graph)]
    renamed = [value for value in values if STORED_NAME in value.meta.data]
    if not renamed:
        return {}
    scopes = _Scopes(top)
    bearers = {value.name: [value] for value in values}
    names = {}
    for value in renamed:
        others = bearers.setdefault(value.meta[STORED_NAME], [])
        if all(scopes.may_share_name(value, other) for other in others):
            names[value] = value.meta[STORED_NAME]
            others.append(value)
    return names


class _Scopes:
    def __init__(self, top: ir.Graph) -> None:
        self._holders = dict(_holders(top))
        self._positions = {node: index for graph in all_graphs(top) for index, node in enumerate(graph)}

    def may_share_name(self, a: ir.Value, b: ir.Value) -> bool:
        if a.graph is b.graph:
            return _same_weight(a, b)
        return self._may_hide(a, b) and self._may_hide(b, a)

    def _may_hide(self, inner: ir.Value, outer: ir.Value) -> bool:
        """Whether `inner` can have the name of `outer`. It always can if its graph is not within that of `outer`."""
        body = inner.graph
        assert body is not None
        holder = self._holders.get(body)
        while holder is not None and holder.graph is not outer.graph:
            holder = self._holders.get(holder.graph) if holder.graph is not None else None
        if holder is None:
            return True
        if inner.producer() is not None:  # a node may not define a name that is already in scope
            maker = outer.producer()
            return maker is not None and self._positions[maker] >= self._positions[holder]
        if any(outer in reads(node) for node in body):
            return False
        # ONNX Runtime lets the outer value win if a sibling body reads it, so no edit may bring that about.
        return _READ_BESIDE in inner.meta.data or outer not in _captured(self._holders[body])


def _holders(top: ir.Graph) -> Iterator[tuple[ir.Graph, ir.Node]]:
    return ((body, node) for graph in all_graphs(top) for node in graph for body in subgraphs(node))


def _captured(holder: ir.Node) -> set[ir.Value]:
    return {value for body in subgraphs(holder) for node in body for value in reads(node) if value.graph is not body}


def _same_weight(a: ir.Value, b: ir.Value) -> bool:
    one, other = constant(a), constant(b)
    if one is None or other is None or not (stored(a) and stored(b)):
        return False
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    if one.dtype == ir.DataType.STRING:
        return bool((one.numpy() == other.numpy()).all())
    return one.tobytes() == other.tobytes()

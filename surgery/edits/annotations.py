"""Keep what the saved file says about types and shapes true after an edit."""

from collections.abc import Collection, Sequence

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.graph import sizes
from surgery.graph.facts import DECLARED, annotation

Stated = list[int | str | None]


class UnknownRankError(SurgeryError):
    def __init__(self, tensor: str) -> None:
        super().__init__(
            f"The rank of {tensor!r} is known only at run time, and an input or output must state it. "
            f"Give its shape to `cut` or `expose`, as in shapes={{{tensor!r}: ['batch', None]}}."
        )
        self.tensor = tensor


def stated_shape(info: onnx.ValueInfoProto | None) -> Stated | None:
    if info is None or not info.type.tensor_type.HasField("shape"):
        return None
    shape = info.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in shape]


def proven_shape(value: ir.Value) -> Stated | None:
    shape = graph.dims(value)
    return None if shape is None else [dim if isinstance(dim, int) else sizes.public_name(dim) for dim in shape]


def shown(shape: Sequence[object] | None) -> str:
    return "of unknown rank" if shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"


def facts(value: ir.Value | None) -> object:
    return None if value is None else (value.type, graph.dims(value))


def declare_port(value: ir.Value, shape: Stated | None = None) -> None:
    """State the type and shape that an input or output of the model must have in its file."""
    if value.type is None:
        raise SurgeryError(
            f"The type of {value.name!r} is unknown, so it cannot be an input or output. Choose another."
        )
    if not isinstance(value.type, ir.TensorType):
        value.meta[DECLARED] = annotation(value)
        return
    shape = next((each for each in (shape, merged_shape(value)) if each is not None), None)
    if shape is None:
        raise UnknownRankError(value.name or "")
    graph.declare(value, value.type.dtype, shape)


def merged_shape(value: ir.Value) -> Stated | None:
    """The proven shape, with the file's names for the sizes that have none."""
    proven, stated = proven_shape(value), stated_shape(graph.declared(value))
    if stated is None or (proven is not None and len(proven) != len(stated)):
        return proven
    names = [dim if isinstance(dim, str) else None for dim in stated]
    return [name if dim is None else dim for dim, name in zip(proven or names, names, strict=True)]


def refresh(before: ir.Model, after: ir.Model, touched: Collection[ir.Node]) -> list[ir.Value]:
    """Drop or renew each annotation that the edit may have made false. Returns the outputs, to be declared anew."""
    old = {value.name: value for value in graph.all_values(before.graph)}
    stale = {value for value in after.graph.inputs if facts(value) != facts(old.get(value.name))}

    def mark_if_stale(value: ir.Value, downstream: bool) -> None:
        shape = proven_shape(value)
        settled = shape is not None and None not in shape
        if facts(value) != facts(old.get(value.name)) or (downstream and not settled):
            stale.add(value)

    def visit(body: ir.Graph) -> None:
        for value in body.initializers.values():
            mark_if_stale(value, False)
        for node in body:
            downstream = node in touched or not stale.isdisjoint(graph.reads(node))
            for inner in graph.subgraphs(node):
                for value in inner.inputs:
                    mark_if_stale(value, downstream)
                visit(inner)
                downstream |= not stale.isdisjoint(inner.outputs)
            for value in node.outputs:
                mark_if_stale(value, downstream)

    visit(after.graph)
    outputs = []
    for value in stale:
        if graph.declared(value) is None or (value.graph is after.graph and value.is_graph_input()):
            continue
        if not isinstance(value.type, ir.TensorType):
            continue
        if value.graph is after.graph and value.is_graph_output():
            if value.name in {port.name for port in before.graph.outputs}:  # a new one was declared by the edit
                outputs.append(value)
        elif value.is_graph_input() or value.is_graph_output() or _of_unknown_op(value):
            graph.declare(value, value.type.dtype, merged_shape(value))
        else:
            graph.undeclare(value)
    return outputs


def _of_unknown_op(value: ir.Value) -> bool:
    """Whether an op without a schema makes this value, whose type may then be known only from the annotation."""
    node = value.producer()
    return node is not None and node.domain not in ("", graph.DOMAIN)

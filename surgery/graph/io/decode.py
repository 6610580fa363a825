"""Turn a ModelProto into a sorted, uniquely named model, keeping aside what onnx-ir would drop."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import onnx
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph.facts import DECLARED, STORED_NAME
from surgery.graph.io.repeated_names import note_hidden_reads, separate_weights
from surgery.graph.io.validate import check_nodes, check_tensor, check_texts
from surgery.graph.names import make_unique
from surgery.graph.walk import all_graphs, own_values, subgraphs
from surgery.graph.weights import FileWeight, SparseWeight

MOST_NODES = 2_000_000
DEEPEST_NESTING = 24  # protobuf itself stops a little past 30 nested graphs
_ORIGIN = "surgery.origin"
# Details that mean nothing, kept so that an unedited model saves to the bytes that it came from.
BLANK_FIELDS = "surgery.blank_fields"
ANNOTATION_ORDER = "surgery.annotation_order"
_NODE_TEXTS: tuple[Literal["name", "domain", "doc_string"], ...] = ("name", "domain", "doc_string")

Stash = list[ir.TensorProtocol]  # tensors that a proto holds only as stubs, which give their index here


@dataclass(frozen=True)
class Origin:
    """What a model needs from its file besides the graph."""

    files: tuple[Path, ...] = ()  # the model's file, then its data files
    external: bool = False
    header: onnx.ModelProto = field(default_factory=onnx.ModelProto, repr=False)  # all but graph and functions
    listed_inputs: tuple[str, ...] = ()  # before IR version 4: the inputs in order, weights included


def origin(model: ir.Model) -> Origin:
    found: Origin = model.graph.meta.get(_ORIGIN, Origin())
    return found


def set_origin(model: ir.Model, value: Origin) -> None:
    model.graph.meta[_ORIGIN] = value


def stub(proto: onnx.TensorProto, tensor: ir.TensorProtocol, stash: Stash) -> None:
    """Make `proto` stand for `tensor`, in a form that ONNX's tools pass along."""
    name = proto.name
    proto.Clear()
    if name:
        proto.name = name
    proto.data_type = tensor.dtype
    proto.dims.extend(tensor.shape.numpy())
    proto.data_location = onnx.TensorProto.EXTERNAL
    proto.external_data.add(key="location", value=str(len(stash)))
    stash.append(tensor)


def decode(proto: onnx.ModelProto, path: Path | None = None, stash: Stash | None = None) -> ir.Model:
    """The model, with no shapes inferred yet. `proto` is modified. With a `stash`, its external tensors are stubs."""
    check_texts(*(entry.domain for entry in proto.opset_import), *(function.name for function in proto.functions))
    bodies = list(_bodies(proto))
    if (count := sum(len(body.node) for body in bodies)) > MOST_NODES:
        raise SurgeryError(f"The model has {count:,} nodes, and the limit is {MOST_NODES:,}. Split it into parts.")
    folders = list(dict.fromkeys([path.parent.resolve(), path.resolve().parent])) if path else []
    stubbed, stash = stash is not None, stash or []
    # The graphs within functions come after the first function. They are saved as onnx-ir reads them.
    outside = itertools.takewhile(lambda body: isinstance(body, onnx.GraphProto), bodies)
    graph_protos = [body for body in outside if isinstance(body, onnx.GraphProto)]
    taken = {name for body in bodies for node in body.node for name in node.output}
    taken.update(info.name for body in graph_protos for info in body.input)
    taken.update(tensor.name for body in graph_protos for tensor in body.initializer)
    spares = {new: old for body in graph_protos for new, old in separate_weights(body, taken).items()}
    in_function = False
    for body in bodies:
        in_function |= isinstance(body, onnx.FunctionProto)  # the functions come last
        if not stubbed:
            check_nodes(body, in_function=in_function)
            for tensor in tensors_of(body):
                check_tensor(tensor)
                if tensor.data_location == onnx.TensorProto.EXTERNAL:
                    stub(tensor, FileWeight(tensor, folders), stash)
        _stub_sparse(body, stash)
    annotations = [_take_annotations(body) for body in graph_protos]
    with _quiet_library():
        model = ir.serde.deserialize_model(proto)

    graphs = list(all_graphs(model.graph))
    for graph, graph_proto, stated in zip(graphs, graph_protos, annotations, strict=True):
        _restore(graph, graph_proto, stated)
        for value in own_values(graph) if spares else ():
            if value.name in spares:
                value.meta[STORED_NAME] = spares[value.name]
    for graph in [*graphs, *(g for function in model.functions.values() for g in all_graphs(function.graph))]:
        _unstub(graph, stash)
    listed = tuple(value.name or "" for value in model.graph.inputs) if proto.ir_version < 4 else ()
    if listed:
        model.graph.inputs[:] = [value for value in model.graph.inputs if not value.is_initializer()]
    _sort(model.graph)
    make_unique(model.graph)
    note_hidden_reads(model.graph)
    data_files = dict.fromkeys(tensor.path for tensor in stash if isinstance(tensor, FileWeight))
    files = (path, *data_files) if path else ()
    set_origin(model, Origin(files, bool(data_files), _header(proto), listed))
    return model


@contextlib.contextmanager
def _quiet_library() -> Iterator[None]:
    """Silence onnx-ir's warning about an undefined name, for which we raise an error ourselves."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("onnx_ir.serde")
    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)


def _header(proto: onnx.ModelProto) -> onnx.ModelProto:
    fields = {each.name: value for each, value in proto.ListFields() if each.name not in ("graph", "functions")}
    return onnx.ModelProto(**fields)


Body = onnx.GraphProto | onnx.FunctionProto


def _bodies(proto: onnx.ModelProto) -> Iterator[Body]:
    def below(body: Body, depth: int) -> Iterator[Body]:
        if depth > DEEPEST_NESTING:
            raise SurgeryError(f"The model nests graphs more than {DEEPEST_NESTING} deep. Flatten its control flow.")
        yield body
        for node in body.node:
            for attribute in node.attribute:
                if attribute.type == onnx.AttributeProto.GRAPH:
                    yield from below(attribute.g, depth + 1)
                elif attribute.type == onnx.AttributeProto.GRAPHS:
                    for graph in attribute.graphs:
                        yield from below(graph, depth + 1)

    yield from below(proto.graph, 0)
    for function in proto.functions:
        yield from below(function, 0)


def tensors_of(body: Body) -> Iterator[onnx.TensorProto]:
    if isinstance(body, onnx.GraphProto):
        yield from body.initializer
    for node in body.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from attribute.tensors


def _stub_sparse(body: Body, stash: Stash) -> None:
    if isinstance(body, onnx.GraphProto):
        for sparse in body.sparse_initializer:
            stub(body.initializer.add(name=sparse.values.name), SparseWeight(sparse), stash)
        del body.sparse_initializer[:]
    for node in body.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.SPARSE_TENSOR:
                stub(attribute.t, SparseWeight(attribute.sparse_tensor), stash)
                attribute.ClearField("sparse_tensor")
                attribute.type = onnx.AttributeProto.TENSOR


def _take_annotations(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    stated = {}
    for info in (*graph.value_info, *graph.output, *graph.input):
        stated[info.name] = onnx.ValueInfoProto()
        stated[info.name].CopyFrom(info)
        info.ClearField("type")
    del graph.value_info[:]
    return stated


def _restore(graph: ir.Graph, proto: onnx.GraphProto, stated: dict[str, onnx.ValueInfoProto]) -> None:
    outputs = [value for node in graph for value in node.outputs]
    for value in (*graph.inputs, *graph.initializers.values(), *outputs):
        if value.name in stated:
            value.meta[DECLARED] = stated[value.name]
    for node, node_proto in zip(graph, proto.node, strict=True):
        node.name = node_proto.name  # onnx-ir has made up the missing ones
        if blank := [key for key in _NODE_TEXTS if node_proto.HasField(key) and not getattr(node_proto, key)]:
            node.meta[BLANK_FIELDS] = blank
    graph.meta[ANNOTATION_ORDER] = {name: index for index, name in enumerate(stated)}


def _unstub(graph: ir.Graph, stash: Stash) -> None:
    def real(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return stash[int(str(tensor.location))] if isinstance(tensor, ir.ExternalTensor) else tensor

    if not stash:
        return
    for value in graph.initializers.values():
        assert value.const_value is not None
        value.const_value = real(value.const_value)
    for node in graph:
        for name, attribute in list(node.attributes.items()):
            if isinstance(attribute.value, ir.ExternalTensor):
                node.attributes[name] = ir.AttrTensor(name, real(attribute.value))
            elif attribute.type is ir.AttributeType.TENSORS and not attribute.is_ref():
                node.attributes[name] = ir.AttrTensors(name, [real(tensor) for tensor in attribute.value])


def _sort(graph: ir.Graph) -> None:
    seen: set[ir.Node] = set()

    def in_order(body: ir.Graph) -> bool:
        ordered = True
        for node in body:
            for value in node.inputs:
                if value is not None and value.producer() not in seen:
                    _require_source(value, f"The node {node.name or node.op_type!r} reads")
                    ordered &= value.producer() is None
            ordered &= all([in_order(inner) for inner in subgraphs(node)])  # noqa: C419  (each must be checked)
            seen.add(node)
        for value in body.outputs:
            _require_source(value, f"The graph {body.name!r} outputs")
        return ordered

    if not in_order(graph):
        try:
            graph.sort()
        except ValueError as error:
            raise SurgeryError("The graph has a cycle, so no runtime can run it. Export the model again.") from error


def _require_source(value: ir.Value, subject: str) -> None:
    if value.producer() is None and not (value.is_graph_input() or value.is_initializer()):
        raise SurgeryError(f"{subject} {value.name!r}, which nothing produces. Export the model again.")

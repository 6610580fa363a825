"""Turn a model back into a ModelProto that says what its file said. The model is only read."""

from collections.abc import Callable, Iterable

import onnx
import onnx_ir as ir

from surgery.graph.facts import MERGED_HEADS, STORED_NAME, annotation, declared
from surgery.graph.io.decode import ANNOTATION_ORDER, BLANK_FIELDS, origin
from surgery.graph.io.repeated_names import restorable_names
from surgery.graph.walk import all_graphs, all_nodes, own_values
from surgery.graph.weights import SparseWeight

LARGE = 1024  # bytes; the caller decides where a larger tensor is stored
PlaceTensor = Callable[[onnx.TensorProto, ir.TensorProtocol], None]
_BODIES_AND_TENSORS = {
    ir.AttributeType.GRAPH,
    ir.AttributeType.GRAPHS,
    ir.AttributeType.TENSOR,
    ir.AttributeType.TENSORS,
}


def embed(proto: onnx.TensorProto, tensor: ir.TensorProtocol) -> None:
    """Put a tensor's numbers into `proto`, which keeps its name."""
    name = proto.name
    if isinstance(tensor, ir.serde.TensorProtoTensor):
        proto.CopyFrom(tensor.raw)
    elif tensor.dtype == ir.DataType.STRING:
        ir.serde.serialize_tensor_into(proto, tensor)
    else:
        describe(proto, tensor)
        proto.raw_data = tensor.tobytes()
    if name:
        proto.name = name


def describe(proto: onnx.TensorProto, tensor: ir.TensorProtocol) -> None:
    """Put all of a tensor but its numbers into `proto`."""
    proto.data_type = tensor.dtype
    proto.dims.extend(tensor.shape.numpy())
    if tensor.name and not proto.name:
        proto.name = tensor.name
    if tensor.doc_string:
        proto.doc_string = tensor.doc_string
    for key, value in tensor.metadata_props.items():
        proto.metadata_props.add(key=key, value=value)


def encode(model: ir.Model, place: PlaceTensor = embed, *, working_copy: bool = False) -> onnx.ModelProto:
    """Serialise a model. A working copy, made for ONNX's tools, has our unique names and proven shapes instead."""
    header = ir.Model(
        ir.Graph([], [], nodes=[], opset_imports=model.opset_imports),
        ir_version=needed_ir_version(model),
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        domain=model.domain,
        model_version=model.model_version,
        doc_string=model.doc_string,
        metadata_props=model.metadata_props,
        device_configurations=model.device_configurations,
    )
    proto = ir.serde.serialize_model(header)
    _restore_header(proto, origin(model).header)
    _Encoder(model, place, working_copy).graph(proto.graph, model.graph)
    proto.functions.extend(ir.serde.serialize_function(function) for function in model.functions.values())
    if proto.ir_version < 4:
        _list_weights_as_inputs(proto.graph, model)
    return proto


def _restore_header(proto: onnx.ModelProto, stored: onnx.ModelProto) -> None:
    proto.training_info.extend(stored.training_info)
    for field, value in stored.ListFields():
        if not field.is_repeated and not value and not proto.HasField(field.name):
            setattr(proto, field.name, value)
    if any(not entry.HasField("domain") for entry in stored.opset_import):
        for entry in (entry for entry in proto.opset_import if not entry.domain):
            entry.ClearField("domain")
    order = {entry.key: index for index, entry in enumerate(stored.metadata_props)}
    proto.metadata_props.sort(key=lambda entry: order.get(entry.key, len(order)))


def needed_ir_version(model: ir.Model) -> int:
    if model.functions:
        return max(model.ir_version, 8)
    if model.ir_version < 4 and any(g.initializers for g in all_graphs(model.graph) if g is not model.graph):
        return 4
    return model.ir_version


def _list_weights_as_inputs(graph: onnx.GraphProto, model: ir.Model) -> None:
    infos = {info.name: info for info in graph.input}
    for name, value in model.graph.initializers.items():
        infos.setdefault(name, _named(declared(value) or annotation(value), name))
    listed = [name for name in origin(model).listed_inputs if name in infos]
    unmoved = [name for name in listed if name not in model.graph.initializers] == [i.name for i in graph.input]
    ordered = [_named(infos[name], name) for name in dict.fromkeys([*(listed if unmoved else []), *infos])]
    inner = [_named(info, info.name) for info in graph.value_info if info.name not in infos]
    del graph.input[:], graph.value_info[:]
    graph.input.extend(ordered)
    graph.value_info.extend(inner)


def _needs_its_width(node: ir.Node) -> bool:
    """Whether a node is an Attention that a rule wrote. ONNX's check fails unless it knows the width of its values."""
    return node.op_type == "Attention" and bool(node.outputs) and MERGED_HEADS in node.outputs[0].meta.data


def _named(info: onnx.ValueInfoProto, name: str) -> onnx.ValueInfoProto:
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(info)
    copy.name = name
    return copy


class _Encoder:
    def __init__(self, model: ir.Model, place: PlaceTensor, working_copy: bool) -> None:
        self._place = place
        self._working_copy = working_copy
        self._stored_names = {} if working_copy else restorable_names(model.graph)
        if model.ir_version < 4:  # each weight is also an input there, and those cannot repeat
            for value in model.graph.initializers.values():
                self._stored_names.pop(value, None)
        self._ir_version = model.ir_version

    def graph(self, proto: onnx.GraphProto, graph: ir.Graph) -> None:
        proto.name = graph.name or "graph"
        if graph.doc_string:
            proto.doc_string = graph.doc_string
        for key, text in graph.metadata_props.items():
            proto.metadata_props.add(key=key, value=text)
        proto.input.extend(self._info(value) for value in graph.inputs)
        proto.output.extend(self._info(value) for value in graph.outputs)
        for value in graph.initializers.values():
            if isinstance(value.const_value, SparseWeight) and not self._working_copy:
                proto.sparse_initializer.append(value.const_value.sparse)
                proto.sparse_initializer[-1].values.name = self._name(value)
            elif value.const_value is not None:
                self._tensor(proto.initializer.add(name=self._name(value)), value.const_value)
        for node in graph:
            self._node(proto.node.add(), node)
        needed = {node.inputs[2] for node in all_nodes(graph) if _needs_its_width(node)}
        for value in own_values(graph):
            inner = not (value.is_graph_input() or value.is_graph_output())
            stated = declared(value) is not None or value in needed
            if inner and (value.type is not None if self._working_copy else stated):
                proto.value_info.append(self._info(value))
            if scales := value.meta.data.get("quant_parameter_tensor_names"):
                entry = proto.quantization_annotation.add(tensor_name=self._name(value))
                for key, text in scales.items():
                    entry.quant_parameter_tensor_names.add(key=key, value=text)
        order = graph.meta.get(ANNOTATION_ORDER, {})
        proto.value_info.sort(key=lambda info: order.get(info.name, len(order)))

    def _name(self, value: ir.Value | None) -> str:
        return "" if value is None else self._stored_names.get(value) or value.name or ""

    def _info(self, value: ir.Value) -> onnx.ValueInfoProto:
        stated = declared(value)
        if stated is None or (self._working_copy and isinstance(value.type, ir.TensorType)):
            stated = annotation(value)
        return _named(stated, self._name(value))

    def _tensor(self, proto: onnx.TensorProto, tensor: ir.TensorProtocol) -> None:
        large = tensor.dtype != ir.DataType.STRING and tensor.nbytes > LARGE
        (self._place if large else embed)(proto, tensor)

    def _node(self, proto: onnx.NodeProto, node: ir.Node) -> None:
        proto.input.extend([self._name(value) for value in node.inputs])
        proto.output.extend([self._name(value) for value in node.outputs])
        name = node.name if self._working_copy else node.meta.data.get(STORED_NAME, node.name)
        blank = node.meta.data.get(BLANK_FIELDS, ())
        texts = {"name": name, "op_type": node.op_type, "domain": node.domain, "overload": node.overload}
        for field, text in (*texts.items(), ("doc_string", node.doc_string)):
            if text or field in blank:
                setattr(proto, field, text or "")
        for key, text in node.metadata_props.items():
            proto.metadata_props.add(key=key, value=text)
        for attribute in node.attributes.data.values():
            self._attribute(proto.attribute.add(), attribute)
        if node.device_configurations:
            whole = onnx.NodeProto()
            ir.serde.serialize_node_into(whole, node, model_ir_version=self._ir_version)
            proto.device_configurations.extend(whole.device_configurations)

    def _attribute(self, proto: onnx.AttributeProto, attribute: ir.Attr) -> None:
        if attribute.type not in _BODIES_AND_TENSORS:
            ir.serde.serialize_attribute_into(proto, attribute)
            return
        proto.name, proto.type = attribute.name, attribute.type.value  # type: ignore[assignment]
        if attribute.doc_string:
            proto.doc_string = attribute.doc_string
        if attribute.type is ir.AttributeType.GRAPH:
            self.graph(proto.g, attribute.value)
        elif attribute.type is ir.AttributeType.GRAPHS:
            for graph in attribute.value:
                self.graph(proto.graphs.add(), graph)
        elif attribute.type is ir.AttributeType.TENSORS:
            for tensor in attribute.value:
                self._tensor(proto.tensors.add(), tensor)
        elif isinstance(attribute.value, SparseWeight):
            proto.type = onnx.AttributeProto.SPARSE_TENSOR
            proto.sparse_tensor.CopyFrom(attribute.value.sparse)
        else:
            self._tensor(proto.t, attribute.value)


def stored_tensors(model: ir.Model) -> Iterable[ir.TensorProtocol]:
    """Every tensor that saving the model writes, functions aside."""
    for graph in all_graphs(model.graph):
        yield from (value.const_value for value in graph.initializers.values() if value.const_value is not None)
    for node in all_nodes(model.graph):
        for attribute in node.attributes.data.values():
            if attribute.type is ir.AttributeType.TENSOR:
                yield attribute.value

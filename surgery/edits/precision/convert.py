"""Carry out a plan: halve the weights, and put a Cast wherever the precision changes."""

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import stated_shape
from surgery.edits.precision.plan import LARGE, PrecisionPlan, is_float32, takes_half
from surgery.graph import ops
from surgery.graph.facts import KNOWN
from surgery.graph.shapes.inference import Inference
from surgery.graph.write import NodeWriter, give_up_name, take_over
from surgery.rewrite.functions import variant

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16


def convert(model: ir.Model, plan: PrecisionPlan, taken: set[str], *, keep_io_types: bool = True) -> None:
    _Converter(model, plan, taken).run(keep_io_types)


class _Converter:
    def __init__(self, model: ir.Model, plan: PrecisionPlan, taken: set[str]) -> None:
        self.model, self.plan, self.taken = model, plan, taken
        self.inference = Inference(model.opset_imports, model.functions)
        self.wide = dict.fromkeys(value for value in graph.all_values(model.graph) if is_float32(value))

    def run(self, keep_io_types: bool) -> None:
        main = self.model.graph
        for node in graph.all_nodes(main):
            if node in self.plan.half:
                _retype(self.model, node)
        for value in self.wide:
            if graph.stored(value) and self._stores_half(value):
                _halve_weight(value)
        for value in () if keep_io_types else main.inputs:
            if value in self.wide and not value.is_initializer() and not self._read_wide(value):
                value.type = ir.TensorType(HALF)
        self._graph(main, {}, keep_outputs=keep_io_types)
        for value in self.wide:
            if value.dtype == HALF and (info := graph.declared(value)) is not None:
                graph.declare(value, HALF, stated_shape(info))

    def _read_wide(self, value: ir.Value) -> bool:
        return any(reader in self.plan.reasons for reader in value.consumers())

    def _stores_half(self, value: ir.Value) -> bool:
        data, uses = graph.constant(value), value.uses()
        assert data is not None
        if value.is_graph_output() or not uses:
            return False
        if all(reader in self.plan.half and takes_half(reader, slot) for reader, slot in uses):
            return True
        return data.size > LARGE and not any(reader in self.plan.full_weights for reader, _ in uses)

    def _graph(self, body: ir.Graph, outer: dict[ir.Value, ir.Value], *, keep_outputs: bool = True) -> None:
        twins = dict(outer)  # each tensor in the other precision
        for node in list(body):
            follows = node.op_type in ops.SHAPE_READERS and not node.domain
            for slot, value in enumerate(node.inputs):
                wanted = HALF if node in self.plan.half and takes_half(node, slot) else FLOAT
                if value is not None and value in self.wide and value.dtype != wanted and not follows:
                    twins[value] = twins.get(value) or self._cast(node, value, wanted)
                    node.replace_input_with(slot, twins[value])
            for inner in graph.subgraphs(node):
                self._graph(inner, twins)
            if node in self.plan.half:
                self.inference.node(node)
        for value in dict.fromkeys(body.outputs if keep_outputs else ()):
            if value in self.wide and value.dtype == HALF:
                self._widen_output(body, value, twins.get(value))

    def _cast(self, place: ir.Node | ir.Graph, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        write = NodeWriter(self.model, place, value.name or "", self.taken)
        if graph.stored(value) and (data := graph.constant(value)) is not None and data.size <= LARGE:
            return write.constant(data.numpy(), dtype)
        return write.op("Cast", value, to=dtype)

    def _widen_output(self, body: ir.Graph, value: ir.Value, twin: ir.Value | None) -> None:
        """The output keeps its name and type, and whatever else reads the half tensor goes on doing so."""
        twin = twin if twin is not None and twin.graph is body else self._cast(body, value, FLOAT)
        uses = value.uses()
        take_over(value, twin)
        for reader, slot in uses:
            reader.replace_input_with(slot, value)
        give_up_name(value, "half", self.taken)


def _halved(data: ir.TensorProtocol) -> ir.TensorProtocol:
    return graph.derived(data.numpy, HALF, data.shape.numpy())


def _halve_weight(value: ir.Value) -> None:
    data = graph.constant(value)
    assert data is not None
    if (node := value.producer()) is None:
        value.const_value = _halved(data)
    else:
        node.attributes.clear()
        node.attributes["value"] = ir.AttrTensor("value", _halved(data))
        value.meta[KNOWN] = node.attributes["value"].value
    value.type = ir.TensorType(HALF)


def _retype(model: ir.Model, node: ir.Node) -> bool:
    """Make the float32 types and constants in a node's attributes or function float16. Returns whether it had any."""
    if (function := model.functions.get(node.op_identifier())) is not None:
        body = Inference(model.opset_imports, model.functions).body_of_call(node, function)
        if not any([_retype(model, inner) for inner in body]):  # noqa: C419  (each must be changed)
            return False
        node.op_type = variant(model, function, body, f"{function.name}_fp16").name
        node.attributes.clear()
    elif node.domain or not is_float32(node.outputs[0]):
        return False
    elif node.op_type == "Constant":
        _halve_weight(node.outputs[0])
        node.outputs[0].type = ir.TensorType(FLOAT)  # calls further down the body are still read as they were
    elif node.op_type == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", HALF)
    elif node.op_type == "ConstantOfShape":
        fill = node.attributes["value"].value.numpy() if "value" in node.attributes else np.zeros(1)
        node.attributes["value"] = ir.AttrTensor("value", ir.Tensor(fill.astype(np.float16)))
    else:
        return False
    return True

"""Read an `onnx_ir` model as a Program."""

from __future__ import annotations

from functools import cache

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.graph.ops import RANDOM
from surgery.graph.schema import schema_at
from surgery.run.program import HALVES, Block, Op, Program


def read(model: ir.Model) -> Program:
    """Take a snapshot: later changes to `model` do not show in it. Weights are shared, not copied."""
    program = _Reader(model).program
    inner = (node.op_type for function in program.functions.values() for node in function.node)
    if program.functions and (program.has_halves or not RANDOM.isdisjoint(inner)):
        return _Reader(graph.inline(model, only_ours=False)).program  # seeds and roundings must reach the ops inside
    return program


class _Reader:
    def __init__(self, model: ir.Model) -> None:
        self.weights: dict[str, ir.TensorProtocol] = {}
        self.dtypes: dict[str, ir.DataType] = {}
        self.types: dict[str, ir.TypeProtocol | onnx.TypeProto] = {}
        self.shapes: dict[str, ir.Shape] = {}
        self.opsets = dict(model.opset_imports)
        main = self._block(model.graph)
        functions = {key: ir.serde.serialize_function(function) for key, function in model.functions.items()}
        for function in functions.values():
            self.opsets = {opset.domain: opset.version for opset in function.opset_import} | self.opsets
        self.program = Program(
            main.inputs,
            main.ops,
            main.outputs,
            self.weights,
            self.dtypes,
            self.types,
            self.shapes,
            self.opsets,
            functions,
        )

    def _block(self, source: ir.Graph) -> Block:
        for name, value in source.initializers.items():
            if value.const_value is not None:
                self._keep(name, value.const_value)
        inputs = tuple(self._note(value) for value in source.inputs)
        ops = tuple(filter(None, map(self._op, source)))
        return Block(inputs, ops, tuple(value.name or "" for value in source.outputs))

    def _keep(self, name: str, tensor: ir.TensorProtocol) -> None:
        self.weights[name], self.dtypes[name] = tensor, tensor.dtype

    def _note(self, value: ir.Value) -> str:
        name = value.name or ""
        if value.type is not None:
            if value.dtype:
                self.dtypes[name] = value.dtype
            if not isinstance(value.type, ir.TensorType):
                self.types[name] = value.type
        elif (stated := graph.declared(value)) is not None and not stated.type.HasField("tensor_type"):
            self.types[name] = stated.type  # a map, which onnx-ir has no type for
        if value.shape is not None:
            self.shapes[name] = value.shape
        return name

    def _op(self, node: ir.Node) -> Op | None:
        if node.op_type == "Constant" and not node.domain and (tensor := graph.constant(node.outputs[0])) is not None:
            self._keep(node.outputs[0].name or "", tensor)
            return None
        attributes, bodies = {}, {}
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                bodies[name] = self._block(attribute.value)
            else:
                attributes[name] = ir.serde.serialize_attribute(attribute)
        inputs = tuple((value.name or "") if value is not None else "" for value in node.inputs)
        outputs = tuple(self._note(value) for value in node.outputs)
        op = Op(node.name or outputs[0], node.op_type, inputs, outputs, attributes, bodies, node.domain, node.overload)
        self._derive_types(op)
        return op

    def _derive_types(self, op: Op) -> None:
        """Work out element types afresh: a wrong rewrite's output may only claim the type of the one it replaced."""
        if op.kind == "Cast" and not op.domain:
            self.dtypes[op.outputs[0]] = ir.DataType(op.get("to"))
            return
        sources = _type_sources(op.domain, op.kind, self.opsets.get(op.domain, 1))
        for index, name in enumerate(op.outputs):
            source = sources[min(index, len(sources) - 1)] if sources else None
            if name and source is not None and source < len(op.inputs) and op.inputs[source] in self.dtypes:
                self.dtypes[name] = self.dtypes[op.inputs[source]]
        if op.kind == "ConstantOfShape" and "value" in op.attributes and op.get("value").data_type in HALVES:
            self.dtypes[op.outputs[0]] = ir.DataType(op.get("value").data_type)


@cache
def _type_sources(domain: str, kind: str, opset: int) -> tuple[int | None, ...]:
    """For each output, the input whose element type it has by the op's schema."""
    if (schema := schema_at(kind, opset, domain)) is None:
        return ()
    names = [formal.type_str if formal.is_homogeneous else None for formal in schema.inputs]
    return tuple(names.index(out.type_str) if out.type_str in names else None for out in schema.outputs)

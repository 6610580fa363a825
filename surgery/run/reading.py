"""Read an `onnx_ir` model as a Program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.graph.io.body_ports import ports_of
from surgery.graph.ops import RANDOM
from surgery.graph.schema import schema_at
from surgery.graph.shapes.inference import Inference
from surgery.run.program import HALVES, Block, Call, Op, Program

_DEEPEST_CALL = 32


def read(model: ir.Model, *, inline: bool = False) -> Program:
    """Take a snapshot: later changes to `model` do not show in it. Weights are shared, not copied.

    With `inline`, each call of one of the model's functions is read as the ops of its body.
    """
    program = _Reader(model, inline).program
    inner = (node.op_type for function in program.functions.values() for node in function.node)
    if program.functions and (program.has_halves or not RANDOM.isdisjoint(inner)):
        return _Reader(graph.inline(model, only_ours=False), False).program  # seeds and roundings must get inside
    return program


@dataclass(frozen=True)
class _Scope:
    """The main graph, or a function's body at one call."""

    inference: Inference
    prefix: str = ""  # makes the names in a body unique
    calls: Mapping[ir.Node, Call] = field(default_factory=dict)


class _Reader:
    def __init__(self, model: ir.Model, inline: bool) -> None:
        self.weights: dict[str, ir.TensorProtocol] = {}
        self.dtypes: dict[str, ir.DataType] = {}
        self.types: dict[str, ir.TypeProtocol | onnx.TypeProto] = {}
        self.shapes: dict[str, ir.Shape] = {}
        self.contents: dict[str, graph.Array] = {}
        self.names: dict[ir.Value, str] = {}  # of the values in functions' bodies
        self.inlined = model.functions if inline else {}
        self.opsets = dict(model.opset_imports)
        for function in model.functions.values():
            self.opsets = dict(function.opset_imports) | self.opsets
        main = self._block(model.graph, _Scope(Inference(model.opset_imports, model.functions)))
        kept = {} if inline else model.functions
        functions = {key: ir.serde.serialize_function(function) for key, function in kept.items()}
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
            contents=self.contents,
            metadata={**model.graph.metadata_props, **model.metadata_props},
        )

    def _block(self, source: ir.Graph, scope: _Scope) -> Block:
        for value in source.initializers.values():
            if value.const_value is not None:
                self._keep(self._name(value), value.const_value)
        inputs = tuple(self._note(value) for value in source.inputs)
        ops = tuple(op for node in source for op in self._ops(node, scope))
        return Block(inputs, ops, tuple(map(self._name, source.outputs)))

    def _name(self, value: ir.Value | None) -> str:
        return "" if value is None else self.names.get(value, value.name or "")

    def _keep(self, name: str, tensor: ir.TensorProtocol) -> None:
        self.weights[name], self.dtypes[name] = tensor, tensor.dtype

    def _note(self, value: ir.Value) -> str:
        name = self._name(value)
        if value.type is not None:
            if value.dtype:
                self.dtypes[name] = value.dtype
            if not isinstance(value.type, ir.TensorType):
                self.types[name] = value.type
        elif (stated := graph.declared(value)) is not None and not stated.type.HasField("tensor_type"):
            self.types[name] = stated.type  # a map, which onnx-ir has no type for
        if value.shape is not None:
            self.shapes[name] = value.shape
        if (content := graph.content(value)) is not None:
            self.contents[name] = content
        return name

    def _ops(self, node: ir.Node, scope: _Scope) -> list[Op]:
        """The op that a node is: none for a constant, and those of the body for a call that is inlined."""
        if node.op_type == "Constant" and not node.domain and (tensor := graph.constant(node.outputs[0])) is not None:
            self._keep(self._name(node.outputs[0]), tensor)
            return []
        call = scope.calls.get(node)
        if call:
            name = f"{scope.prefix}{call.indices[-1]}/{node.name or node.op_type}"
        else:
            name = node.name or node.outputs[0].name or ""
        if self.inlined and (function := self.inlined.get(node.op_identifier())) is not None:
            return self._call(node, name, function, scope)
        attributes, bodies = {}, {}
        for key, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                bodies[key] = replace(self._block(attribute.value, scope), ports=ports_of(node, attribute.value))
            else:
                attributes[key] = ir.serde.serialize_attribute(attribute)
        inputs, outputs = tuple(map(self._name, node.inputs)), tuple(map(self._note, node.outputs))
        op = Op(name, node.op_type, inputs, outputs, attributes, bodies, node.domain, node.overload, call)
        self._derive_types(op)
        return [op]

    def _call(self, node: ir.Node, name: str, function: ir.Function, scope: _Scope) -> list[Op]:
        outer = scope.calls.get(node) or Call(name, (), function.name, "")
        if len(outer.indices) > _DEEPEST_CALL:
            raise SurgeryError(f"The function {function.name!r} calls itself, which ONNX forbids. Export it again.")
        body = scope.inference.body_of_call(node, function)
        calls = {
            each: Call(
                outer.node, (*outer.indices, index), function.name, f"'{each.name}'" if each.name else f"#{index}"
            )
            for index, each in enumerate(graph.all_nodes(body))
        }
        for index, value in enumerate(graph.all_values(body)):
            self.names[value] = f"{name}/{index}/{value.name}" if value.name else ""
        given = dict(zip(body.inputs, map(self._name, node.inputs), strict=False))
        results = [pair for pair in zip(body.outputs, map(self._note, node.outputs), strict=False) if pair[1]]
        self.names |= dict(results) | given
        inner = _Scope(scope.inference.inside(node, function), f"{name}/", calls)
        ops = [op for each in body for op in self._ops(each, inner)]
        copies = ((self.names[value], output) for value, output in results if self.names[value] != output)
        return ops + [Op(f"{name}/{new}", "Identity", (old,), (new,), call=outer) for old, new in copies]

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

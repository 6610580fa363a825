"""Prove each value's type, shape and small content, from the model's inputs and weights alone.

The file's own annotations may be stale, so they are consulted only for the outputs of operators with no shape rule.
"""

import logging
from collections.abc import Collection, Mapping, Sequence

import onnx
import onnx_ir as ir

from surgery.graph import sizes
from surgery.graph.facts import KNOWN, constant, content, copy_facts, declared, dims
from surgery.graph.schema import param
from surgery.graph.shapes import library_shapes
from surgery.graph.shapes.caches import cache_axes
from surgery.graph.shapes.content_rules import evaluate, literal
from surgery.graph.shapes.layer_rules import LAYER_RULES
from surgery.graph.shapes.shape_rules import SHAPE_RULES, UnprovenError, result_type
from surgery.graph.sizes import Dim
from surgery.graph.walk import subgraphs

RULES = SHAPE_RULES | LAYER_RULES

_log = logging.getLogger(__name__)
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
_NO_NAME = {"", "?", "-1", "*", "none", "null", "unk", "unknown", "dynamic"}  # exporters' words for "any size"
_DEEPEST_CALL = 32


def infer(model: ir.Model) -> None:
    """Set the facts of every value in the model, replacing any that it had."""
    infer_inputs(model)
    Inference(model.opset_imports, model.functions).graph(model.graph)


def infer_inputs(model: ir.Model) -> None:
    stated = {value: info.type for value in model.graph.inputs if (info := declared(value)) is not None}
    shapes = {value: _input_shape(value, kind) for value, kind in stated.items()}
    may_be_0 = {shape[axis] for value, axis in cache_axes(model) if (shape := shapes[value]) is not None}
    for value, kind in stated.items():
        value.type, value.shape = library_shapes.type_of(kind), _input_shape(value, kind, may_be_0)


def _input_shape(value: ir.Value, stated: onnx.TypeProto, may_be_0: Collection[object] = ()) -> ir.Shape | None:
    if not stated.tensor_type.HasField("shape"):
        return None
    shape: list[Dim] = []
    for axis, dim in enumerate(stated.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
        elif dim.dim_param.lower() in _NO_NAME or sizes.symbol(dim.dim_param) in shape:
            # Runtimes do not hold two axes of one name to one size, and users do write [N, 3, size, size].
            key = f"{value.name}[{axis}]"
            shape.append(sizes.unknown(key, least=0 if sizes.unknown(key) in may_be_0 else 1))
        else:
            shape.append(sizes.symbol(dim.dim_param, least=0 if sizes.symbol(dim.dim_param) in may_be_0 else 1))
    return ir.Shape(shape)


class Inference:
    def __init__(
        self, opsets: Mapping[str, int], functions: Mapping[ir.OperatorIdentifier, ir.Function], scope: str = ""
    ) -> None:
        self._opsets = opsets
        self._functions = functions
        self._scope = scope  # tells apart the unknown sizes inside two calls of one function

    def graph(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if (tensor := constant(value)) is not None:
                value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        for node in graph:
            self.node(node)

    def node(self, node: ir.Node) -> None:
        """Set the facts of a node's outputs from those of its inputs."""
        node.version = self._opsets.get(node.domain, 1)
        for value in node.outputs:
            value.type = value.shape = None
            value.meta.data.pop(KNOWN, None)
        try:
            self._outputs(node)
        except _MALFORMED as error:  # a broken node is shown like any other, and nothing is proven past it
            _log.debug("no shape for %s: %r", node.name, error)
        for value in node.outputs:
            if value.type is None and (info := declared(value)) is not None:
                value.type = library_shapes.type_of(info.type)
                if value.shape is None and info.type.tensor_type.HasField("shape"):
                    self._set(value, value.type, [None] * len(info.type.tensor_type.shape.dim))

    def _outputs(self, node: ir.Node) -> None:
        if (function := self._functions.get(node.op_identifier())) is not None:
            self._call(node, function)
        elif bodies := subgraphs(node):
            self._control_flow(node, bodies)
        elif node.op_type == "Constant" and not node.domain:
            if (tensor := literal(node)) is not None:
                self._set(node.outputs[0], ir.TensorType(tensor.dtype), tensor.shape.numpy())
                node.outputs[0].meta[KNOWN] = tensor
        else:
            if not self._by_rule(node):
                for value, (kind, shape) in zip(node.outputs, library_shapes.infer(node, self._opsets), strict=False):
                    self._set(value, kind, shape)
            if not node.domain and len(node.outputs) == 1 and (known := evaluate(node, self._scope)) is not None:
                node.outputs[0].meta[KNOWN] = known

    def _by_rule(self, node: ir.Node) -> bool:
        rule = RULES.get(name := library_shapes.operator(node))
        first = node.inputs[0] if node.inputs else None
        if rule is None or first is None or not isinstance(first.type, ir.TensorType):
            return False
        try:
            shapes = rule(node)
        except UnprovenError:
            if name not in LAYER_RULES:
                return False
            shapes = [None] * len(node.outputs)
        dtypes = [dtype for index in range(len(shapes)) if (dtype := result_type(node, index)) is not None]
        if not len(shapes) == len(dtypes) == len(node.outputs):
            return False
        for value, dtype, shape in zip(node.outputs, dtypes, shapes, strict=True):
            self._set(value, ir.TensorType(dtype), shape)
        return True

    def _set(self, value: ir.Value, kind: ir.TypeProtocol | None, shape: Sequence[Dim | None] | None) -> None:
        value.type = kind
        value.shape = None
        if shape is not None and isinstance(kind, ir.TensorType):
            value.shape = ir.Shape(
                [
                    sizes.unknown(f"{self._scope}{value.name}[{axis}]") if dim is None else dim
                    for axis, dim in enumerate(shape)
                ]
            )

    def _call(self, node: ir.Node, function: ir.Function) -> None:
        if self._scope.count("\0") <= _DEEPEST_CALL:
            for value, result in zip(node.outputs, self.body_of_call(node, function).outputs, strict=False):
                value.type, value.shape = result.type, result.shape

    def body_of_call(self, node: ir.Node, function: ir.Function) -> ir.Graph:
        """A private copy of a function's body, with the facts that it has at this call."""
        body = function.graph.clone()
        _resolve_attributes(body, {**function.attributes, **node.attributes})
        for index, formal in enumerate(body.inputs):
            if (actual := node.inputs[index] if index < len(node.inputs) else None) is None:
                for reader, slot in formal.uses():
                    reader.replace_input_with(slot, None)
            else:
                copy_facts(actual, formal)
        self.inside(node, function).graph(body)
        return body

    def inside(self, call: ir.Node, function: ir.Function) -> "Inference":
        opsets = {**self._opsets, **function.opset_imports}
        return Inference(opsets, self._functions, f"{self._scope}{call.outputs[0].name}\0")

    def _control_flow(self, node: ir.Node, bodies: list[ir.Graph]) -> None:
        for body in bodies:
            for value in body.inputs:
                if (info := declared(value)) is not None:
                    value.type, value.shape = library_shapes.type_of(info.type), None
        if not node.domain and node.op_type == "Loop":
            self._loop(node, bodies[0])
        elif not node.domain and node.op_type == "Scan" and (node.version or 0) >= 9:
            self._scan(node, bodies[0])
        else:
            for body in bodies:
                self.graph(body)
            if not node.domain and node.op_type == "If":
                self._if(node)

    def _if(self, node: ir.Node) -> None:
        branches = [param(node, "then_branch"), param(node, "else_branch")]
        if (condition := content(node.inputs[0])) is not None:
            branches = [branches[0 if condition.item() else 1]] * 2
        for value, one, other in zip(node.outputs, *(branch.outputs for branch in branches), strict=True):
            self._set(value, one.type or other.type, _common(dims(one), dims(other)))

    def _loop(self, node: ir.Node, body: ir.Graph) -> None:
        for value, dtype in zip(body.inputs, (ir.DataType.INT64, ir.DataType.BOOL), strict=False):
            info = declared(value)
            stated = info.type.tensor_type if info is not None else onnx.TypeProto.Tensor()
            rank = len(stated.shape.dim) if stated.HasField("shape") else None
            self._set(value, ir.TensorType(dtype), [1] * rank if rank in (0, 1) else None)  # as the runtime feeds it
        carried = len(node.inputs) - 2
        self._carry(node, body, node.inputs[2:], body.inputs[2:], body.outputs[1:])
        for value, result in zip(node.outputs[carried:], body.outputs[1 + carried :], strict=False):
            # A loop that never runs gives an empty result, whose other sizes are up to the runtime.
            shape = dims(result)
            self._set(value, result.type, None if shape is None else [None, *map(_static, shape)])

    def _scan(self, node: ir.Node, body: ir.Graph) -> None:
        carried = len(node.inputs) - param(node, "num_scan_inputs")
        axes, length = param(node, "scan_input_axes") or [0] * len(node.inputs), None
        for formal, actual, axis in zip(body.inputs[carried:], node.inputs[carried:], axes, strict=False):
            assert actual is not None
            rest = None if (shape := dims(actual)) is None else list(shape)
            length = length if rest is None else rest.pop(axis)
            self._set(formal, actual.type, rest)
        self._carry(node, body, node.inputs[:carried], body.inputs, body.outputs)
        axes = param(node, "scan_output_axes") or [0] * len(node.outputs)
        for value, result, axis in zip(node.outputs[carried:], body.outputs[carried:], axes, strict=False):
            stacked: list[Dim | None] | None = None if (shape := dims(result)) is None else list(shape)
            if stacked is not None:
                stacked.insert(axis % (len(stacked) + 1), length)
            self._set(value, result.type, stacked)

    def _carry(
        self,
        node: ir.Node,
        body: ir.Graph,
        starts: Sequence[ir.Value | None],
        formals: Sequence[ir.Value],
        results: Sequence[ir.Value],
    ) -> None:
        """Assume that the carried values keep their first sizes, and give up each size that an iteration changes."""
        assumed: list[list[Dim | None] | None] = [_common(dims(start), dims(start)) for start in starts]
        while True:
            for formal, start, shape in zip(formals, starts, assumed, strict=False):
                self._set(formal, (start.type if start else None) or formal.type, shape)
            self.graph(body)
            kept = [_common(shape, dims(result)) for shape, result in zip(assumed, results, strict=False)]
            if kept == assumed:
                break
            assumed = kept
        for value, formal, shape in zip(node.outputs, formals, assumed, strict=False):
            self._set(value, formal.type, shape)


def _static(dim: Dim) -> int | None:
    return dim if isinstance(dim, int) else None


def _common(a: Sequence[Dim | None] | None, b: Sequence[Dim | None] | None) -> list[Dim | None] | None:
    if a is None or b is None or len(a) != len(b):
        return None
    return [one if one == other else None for one, other in zip(a, b, strict=True)]


def _resolve_attributes(body: ir.Graph, given: Mapping[str, ir.Attr]) -> None:
    for node in body.all_nodes():
        for name, attribute in list(node.attributes.items()):
            if attribute.is_ref():
                source = given.get(attribute.ref_attr_name or "")
                if source is None or source.value is None:
                    del node.attributes[name]
                else:
                    node.attributes[name] = ir.Attr(name, source.type, source.value)

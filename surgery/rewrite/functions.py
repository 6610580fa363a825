"""The model's `surgery` functions: one name for each distinct body, kept only while something calls it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from surgery.graph import DOMAIN, all_nodes, all_values, constant, reads
from surgery.graph.names import unused
from surgery.graph.schema import DOMAIN_VERSION
from surgery.rewrite.fragment import FragmentOp


class FunctionLibrary:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._bodies: dict[ir.Function, bytes] = {}
        self._calls: Counter[ir.OperatorIdentifier] = Counter()
        for graph in (model.graph, *(function.graph for function in model.functions.values())):
            self._calls.update(node.op_identifier() for node in all_nodes(graph) if node.domain == DOMAIN)

    def define(
        self,
        name: str,
        nodes: Sequence[ir.Node],
        formals: Mapping[ir.Value, str],
        literals: Collection[ir.Value],
        outputs: Sequence[ir.Value],
        pending: Sequence[ir.Function],
        notes: Callable[[Sequence[ir.Value]], Mapping[str, str]] = lambda actuals: {},
    ) -> tuple[list[ir.Value], ir.Function]:
        """The values to pass, and a function of these nodes: the model's own if it has one with the same body.

        `notes` gives the function's metadata, for the values that it is passed.
        """
        actuals, graph = self._body(nodes, formals, literals, outputs)
        function = ir.Function(DOMAIN, name, graph=graph, attributes=[])
        function.metadata_props.update(notes(actuals))
        body, taken = _serialised(function), set()
        for other in (*self._model.functions.values(), *pending):
            taken.add(other.name)
            suffix = other.name.removeprefix(name)
            if other.domain == DOMAIN and (not suffix or (suffix[0] == "_" and suffix[1:].isdecimal())):
                if other not in self._bodies:
                    self._bodies[other] = _serialised(other)
                if self._bodies[other] == body:
                    return actuals, other
        function.name = unused(name, taken)
        return actuals, function

    def _body(
        self,
        nodes: Sequence[ir.Node],
        formals: Mapping[ir.Value, str],
        literals: Collection[ir.Value],
        outputs: Sequence[ir.Value],
    ) -> tuple[list[ir.Value], ir.Graph]:
        """Copy the nodes under names that depend on their structure alone, so that equal blocks get equal bodies."""
        own = set(nodes)
        outer = dict.fromkeys(value for node in nodes for value in reads(node) if value.producer() not in own)
        actuals = [value for value in formals if value in outer]
        actuals += [value for value in outer if value not in formals and value not in literals]
        scope = {value.name or "": ir.Value(name=formals.get(value, f"input_{i}")) for i, value in enumerate(actuals)}
        inputs, body = list(scope.values()), []
        for value in outer:
            if value.name not in scope:
                tensor = constant(value)
                assert tensor is not None
                body.append(ir.Node("", "Constant", [], [ir.AttrTensor("value", ir.Tensor(tensor.numpy()))]))
                scope[value.name or ""] = body[-1].outputs[0]
        body += [FragmentOp.of(node).make(scope, bare=True) for node in nodes]
        results = [scope[value.name or ""] for value in outputs]
        graph = ir.Graph(inputs, results, nodes=body)
        for index, node in enumerate(all_nodes(graph)):
            node.name = f"{node.op_type}_{index}"
            graph.opset_imports[node.domain] = self._model.opset_imports.get(node.domain, 1)
            for slot, value in enumerate(node.outputs):
                if node.graph is graph:
                    value.type = value.shape = None
                value.meta.clear()
                if value.name:
                    value.name = f"{node.op_type.lower()}_{index}" + (f"_{slot}" if slot else "")
        for index, value in enumerate(results):
            value.name = unused("y" if len(results) == 1 else f"y_{index}", set(formals.values()))
        return actuals, graph

    def add(self, functions: Iterable[ir.Function], callers: Iterable[ir.Node]) -> None:
        """Count these new nodes' calls, and install those of `functions` that they need."""
        available = {function.identifier(): function for function in functions}
        for node in callers:
            if node.domain == DOMAIN:
                key = node.op_identifier()
                self._calls[key] += 1
                if key not in self._model.functions and key in available:
                    self.add(available.values(), all_nodes(available[key].graph))
                    self._model.functions[key] = available[key]
                    self._model.opset_imports[DOMAIN] = DOMAIN_VERSION
                    for domain, version in available[key].opset_imports.items():
                        self._model.opset_imports.setdefault(domain, version)

    def release(self, callers: Iterable[ir.Node]) -> None:
        """Forget these removed nodes' calls, and drop each function that is left without any."""
        for node in callers:
            if node.domain == DOMAIN:
                key = node.op_identifier()
                self._calls[key] -= 1
                if not self._calls[key] and key in self._model.functions:
                    self.release(all_nodes(self._model.functions.pop(key).graph))
                    if not any(self._calls.values()) and all(other[0] != DOMAIN for other in self._model.functions):
                        self._model.opset_imports.pop(DOMAIN, None)


def variant(model: ir.Model, function: ir.Function, body: ir.Graph, name: str) -> ir.Function:
    """Add a function like another, with a changed copy of its body; or find the one that the model has already."""
    for value in all_values(body):
        value.type, value.shape = None if value.graph is body else value.type, None
        value.meta.clear()
    body.opset_imports.update(function.opset_imports)
    made = ir.Function(function.domain, name, function.overload, graph=body, attributes=[])
    made.metadata_props.update(function.metadata_props)
    serialised = _serialised(made)
    for other in model.functions.values():
        if other.name.startswith(name) and _serialised(other) == serialised:
            return other
    made.name = unused(name, {other.name for other in model.functions.values()})
    model.functions[made.identifier()] = made
    return made


def _serialised(function: ir.Function) -> bytes:
    proto = ir.serde.serialize_function(function, create_value_info=False)
    proto.ClearField("name")
    for node in proto.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                attribute.t.ClearField("name")
    return proto.SerializeToString(deterministic=True)

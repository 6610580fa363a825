"""Immutable descriptions of a piece of a graph, which outlive the nodes that they were taken from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import onnx_ir as ir

from surgery.graph import DOMAIN, constant, reads, stored
from surgery.graph.facts import KNOWN


class Port(NamedTuple):
    """A value with its facts."""

    name: str
    type: ir.TypeProtocol | None
    shape: ir.Shape | None
    meta: Mapping[str, Any]

    @staticmethod
    def of(value: ir.Value) -> Port:
        return Port(value.name or "", value.type, value.shape, dict(value.meta.data))

    @property
    def dtype(self) -> ir.DataType | None:
        return None if self.type is None else self.type.dtype

    def make(self, *, bare: bool) -> ir.Value:
        """A new value like this one. A bare one leaves out what the model's file said about it."""
        value = ir.Value(name=self.name, type=self.type, shape=self.shape)
        value.meta.data.update({key: item for key, item in self.meta.items() if key == KNOWN or not bare})
        return value


class Body(NamedTuple):
    attribute: str
    name: str | None
    inputs: tuple[Port, ...]
    weights: Mapping[str, ir.TensorProtocol]
    ops: tuple[FragmentOp, ...]
    outputs: tuple[str, ...]


class FragmentOp(NamedTuple):
    """A node, wired by name."""

    name: str
    domain: str
    op_type: str
    overload: str
    version: int | None
    inputs: tuple[str, ...]
    outputs: tuple[Port, ...]
    attributes: tuple[ir.Attr, ...]
    bodies: tuple[Body, ...]

    @staticmethod
    def of(node: ir.Node) -> FragmentOp:
        attributes, bodies = [], []
        for attribute in node.attributes.data.values():
            if attribute.type is ir.AttributeType.GRAPH:
                bodies.append(_body(attribute.name, attribute.value))
            else:
                attributes.append(attribute)
        return FragmentOp(
            node.name or "",
            *node.op_identifier(),
            node.version,
            tuple("" if value is None else value.name or "" for value in node.inputs),
            tuple(map(Port.of, node.outputs)),
            tuple(attributes),
            tuple(bodies),
        )

    def make(self, scope: dict[str, ir.Value], *, bare: bool = False) -> ir.Node:
        """A new node that reads its inputs from `scope` and adds its outputs to it."""
        attributes = list(self.attributes)
        for body in self.bodies:
            inputs = [port.make(bare=bare) for port in body.inputs]
            graph = make_graph(inputs, body.weights, body.ops, body.outputs, dict(scope), body.name, bare=bare)
            attributes.append(ir.AttrGraph(body.attribute, graph))
        node = ir.Node(
            self.domain,
            self.op_type,
            [scope[name] if name else None for name in self.inputs],
            attributes,
            overload=self.overload,
            outputs=[port.make(bare=bare) for port in self.outputs],
            version=self.version,
            name=self.name,
        )
        scope.update({value.name: value for value in node.outputs if value.name})
        return node


def _body(attribute: str, graph: ir.Graph) -> Body:
    weights = {name: value.const_value for name, value in graph.initializers.items() if value.const_value is not None}
    outputs = tuple(value.name or "" for value in graph.outputs)
    return Body(
        attribute, graph.name, tuple(map(Port.of, graph.inputs)), weights, tuple(map(FragmentOp.of, graph)), outputs
    )


def weight_value(name: str, tensor: ir.TensorProtocol) -> ir.Value:
    shape = ir.Shape(tensor.shape.numpy())
    return ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)


def make_graph(
    inputs: Sequence[ir.Value],
    weights: Mapping[str, ir.TensorProtocol],
    ops: Iterable[FragmentOp],
    outputs: Iterable[str],
    scope: dict[str, ir.Value],
    name: str | None,
    *,
    bare: bool,
) -> ir.Graph:
    initializers = [weight_value(key, tensor) for key, tensor in weights.items()]
    scope.update({value.name or "": value for value in (*inputs, *initializers)})
    nodes = [each.make(scope, bare=bare) for each in ops]
    return ir.Graph(inputs, [scope[key] for key in outputs], nodes=nodes, initializers=initializers, name=name)


@dataclass(frozen=True, eq=False)
class Fragment:
    """A region of a model, with all that it needs to run alone."""

    inputs: Mapping[str, Port]
    weights: Mapping[str, ir.TensorProtocol]
    ops: tuple[FragmentOp, ...]
    outputs: tuple[str, ...]
    functions: tuple[ir.Function, ...]
    opsets: Mapping[str, int]
    ir_version: int

    @staticmethod
    def of(
        model: ir.Model, nodes: Sequence[ir.Node], outputs: Iterable[ir.Value], functions: Iterable[ir.Function] = ()
    ) -> Fragment:
        """Describe these nodes, given in order. What they read from elsewhere becomes an input or a weight."""
        outputs = list(outputs)
        nodes = [node for node in nodes if not (node.op_type == "Constant" and stored(node.outputs[0]))]
        own = {value.name for node in nodes for value in node.outputs}
        inputs, weights = {}, {}
        for value in (*(value for node in nodes for value in reads(node)), *outputs):
            if value.name not in own:
                if (tensor := constant(value)) is None:
                    inputs[value.name or ""] = Port.of(value)
                else:
                    weights[value.name or ""] = tensor
        return Fragment(
            inputs,
            weights,
            tuple(map(FragmentOp.of, nodes)),
            tuple(value.name or "" for value in outputs),
            (*model.functions.values(), *functions),
            dict(model.opset_imports),
            model.ir_version,
        )

    def to_model(self) -> ir.Model:
        inputs = [port.make(bare=True) for port in self.inputs.values()]
        graph = make_graph(inputs, self.weights, self.ops, self.outputs, {}, "region", bare=True)
        available = {function.identifier(): function for function in self.functions}
        called: dict[ir.OperatorIdentifier, ir.Function] = {}
        graph.opset_imports.update(self.opsets)
        pending = [graph]
        while pending:
            for node in pending.pop().all_nodes():
                graph.opset_imports.setdefault(node.domain, 1)
                if (key := node.op_identifier()) in available and key not in called:
                    called[key] = available[key]
                    pending.append(available[key].graph)
        if not called:
            graph.opset_imports.pop(DOMAIN, None)
        functions = [function.clone() for function in reversed(called.values())]
        return ir.Model(graph, ir_version=max(self.ir_version, 4), functions=functions)


@dataclass(frozen=True, eq=False)
class Change:
    """One region before and after an edit.

    After a rule, the two sides have the same outputs, and deleted dead code has none. A hand edit may change their
    number, types and shapes.
    """

    label: str
    nodes: tuple[str, ...]
    scope: tuple[tuple[str, str], ...]  # (control-flow node, attribute) from the main graph down to the region
    before: Fragment
    after: Fragment
    assumptions: tuple[str, ...] = ()  # what must be true for the sides to agree, as in "'mask' holds only 0 and 1"

    @property
    def comparable(self) -> bool:
        """Whether the sides can be run against each other: no output was lost or added, and no input frozen."""
        return self.before.outputs == self.after.outputs and self.before.inputs.keys().isdisjoint(self.after.weights)

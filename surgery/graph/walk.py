"""Ways through a graph and the graphs nested in it."""

from collections.abc import Iterator

import onnx_ir as ir

_GRAPH, _GRAPHS = ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS
_MANY_INPUTS = 64


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    """The bodies that a node holds, such as the branches of an If."""
    found: list[ir.Graph] = []
    for attribute in node.attributes.data.values():
        if attribute.type is _GRAPH and attribute.value is not None:
            found.append(attribute.value)
        elif attribute.type is _GRAPHS and attribute.value is not None:
            found.extend(attribute.value)
    return found


def all_nodes(graph: ir.Graph) -> Iterator[ir.Node]:
    """Every node, each followed by the nodes of its bodies."""
    for node in graph:
        yield node
        for body in subgraphs(node):
            yield from all_nodes(body)


def all_graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    yield graph
    for node in graph:
        for body in subgraphs(node):
            yield from all_graphs(body)


def own_values(graph: ir.Graph) -> Iterator[ir.Value]:
    """The values that this graph defines, each once. Omitted outputs and the values of bodies are left out."""
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    yield from (value for node in graph for value in node.outputs if value.name)


def all_values(graph: ir.Graph) -> Iterator[ir.Value]:
    for each in all_graphs(graph):
        yield from own_values(each)


def reads(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, and the outer values that its bodies capture; one entry for each use."""
    values = [value for value in node.inputs if value is not None]
    for body in subgraphs(node):
        values += [value for inner in body for value in reads(inner) if value.graph is not body]
    return values


def use_count(value: ir.Value) -> int:
    """How many input slots read a value. `uses()` copies them all, which is quadratic on a wide fan-out."""
    return len(value._uses)


def set_input(node: ir.Node, index: int, value: ir.Value | None) -> None:
    """Replace one input. onnx-ir's `replace_input_with` loops over all of them, which is slow on a huge Concat."""
    inputs = node._inputs
    if len(inputs) < _MANY_INPUTS:
        node.replace_input_with(index, value)
        return
    node._inputs = inputs[:index] + (value,) + inputs[index + 1 :]  # noqa: RUF005  (unpacking is the slow way)
    if (old := inputs[index]) is not None:
        old._remove_usage(node, index)
    if value is not None:
        value._add_usage(node, index)


def count_ops(model: ir.Model) -> int:
    """Nodes other than Constant, bodies included. A function call counts as one."""
    return sum(node.op_type != "Constant" for node in all_nodes(model.graph))

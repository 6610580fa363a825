"""Describe what a local hand edit changed, in the form that rules use."""

from collections.abc import Collection, Iterator, Sequence

import onnx_ir as ir

from surgery import graph
from surgery.edits.draft import Draft
from surgery.rewrite import Change, Fragment


def changes_of(draft: Draft) -> tuple[Change, ...]:
    """One `Change` for each graph or subgraph in which the finished edit added, removed, changed or rewired a node."""
    return tuple(_compare(draft, draft.before.graph, draft.graph, ()))


def _compare(draft: Draft, old: ir.Graph, new: ir.Graph, scope: tuple[tuple[str, str], ...]) -> Iterator[Change]:
    olds, touched = {node.name: node for node in old}, set(draft.touched)
    unchanged = {
        node.name: node
        for node in new
        if node not in touched and node.name in olds and _wiring(node) == _wiring(olds[node.name])
    }
    before = [node for node in old if node.name not in unchanged]
    after = [node for node in new if node.name not in unchanged]
    if before or after:
        results = _results(before)
        order = {value.name: index for index, value in enumerate(results)}
        new_results = sorted(_results(after), key=lambda value: order.get(value.name, len(order)))
        yield Change(
            draft.detail,
            _names(before),
            scope,
            Fragment.of(draft.before, before, results),
            Fragment.of(draft.model, after, new_results),
        )
    for name, node in unchanged.items():
        for key, attribute in node.attributes.items():
            if attribute.type is ir.AttributeType.GRAPH:
                was = olds[name].attributes[key].as_graph()
                yield from _compare(draft, was, attribute.as_graph(), (*scope, (name or "", key)))


def _wiring(node: ir.Node) -> tuple[object, ...]:
    """What a node reads and writes. An input that was frozen keeps its name, so being an input counts too."""
    inputs = [None if value is None else (value.name, value.is_graph_input()) for value in node.inputs]
    return inputs, [value.name for value in node.outputs]


def _results(block: Sequence[ir.Node]) -> list[ir.Value]:
    """The tensors of a block that the rest of the model reads."""
    inside = {*block, *(inner for node in block for body in graph.subgraphs(node) for inner in graph.all_nodes(body))}
    made = (value for node in block for value in node.outputs)
    return [value for value in made if value.is_graph_output() or not inside.issuperset(value.consumers())]


def _names(block: Collection[ir.Node]) -> tuple[str, ...]:
    computing = [node for node in block if node.op_type != "Constant"]
    return tuple(node.name or "" for node in computing or block)

"""Which graph is on show, and how: inside which nodes, collapsed or not, alone or against another."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from surgery.analysis.constants import is_constant_node
from surgery.errors import SurgeryError
from surgery.graph import all_nodes, count_ops, subgraphs
from surgery.graph.scopes import Scope, scopes_by_tensor
from surgery.ui.drawing import diff, folding, text
from surgery.ui.drawing.items import Item, ItemMaker, bodies, captured
from surgery.ui.drawing.scene import Placed, TiledDrawing

if TYPE_CHECKING:
    from surgery.parity.differences.difference import Difference
    from surgery.ui.drawing.model_diff import ModelDiff

Trail = tuple[tuple[str, str], ...]  # each node that was opened, and the attribute or "function" that was entered
MOST_LISTED = 200  # differences of the models as a whole


@dataclass
class _GraphView:
    """What is remembered about one graph of the model."""

    folded: bool = False
    opened: set[str] = field(default_factory=set)
    drawings: dict[tuple[bool, bool], TiledDrawing] = field(default_factory=dict)


class Viewer:
    """Draws `model`. The diff is against `baseline`, whose names also keep fused nodes in their layer.

    With `edited`, the model was made from the baseline, and the diff also shows what an edit only spelled another way.
    """

    def __init__(self, model: ir.Model, baseline: ir.Model, *, edited: bool = False) -> None:
        self.model, self._edited = model, edited
        self._diff: ModelDiff | None = None
        self.trail: Trail = ()
        self.shows_diff = False
        self.items: dict[str, Item] = {}
        self._baseline = baseline
        self._views: dict[Trail, _GraphView] = {}
        self._makers: dict[tuple[bool, ir.Graph], ItemMaker] = {}
        self._labels: list[str] = []
        self._baseline_graph = baseline.graph  # the counterpart of the one on show

    def update(self, model: ir.Model, touched: Collection[ir.Node] | None) -> None:
        """Show `model` from now on. `touched` are the nodes that changed, or None if any may have."""
        if touched is None or touched or model is not self.model:
            self._diff = None
        for (of_baseline, graph), maker in list(self._makers.items()):
            if touched is not None:
                maker.forget(touched)
            elif not of_baseline:
                del self._makers[of_baseline, graph]
        self.model = model

    @property
    def _view(self) -> _GraphView:
        return self._views.setdefault(self.trail, _GraphView())

    @cached_property
    def _scopes(self) -> dict[str, Scope]:
        return scopes_by_tensor(all_nodes(self._baseline.graph))

    def draw(self, as_far_as: Collection[str] = ()) -> list[Placed]:
        _, self._labels = _follow(self.model, self.trail)
        self.trail = self.trail[: len(self._labels)]  # An edit may have removed the node that was open.
        items, view = self._items(), self._view
        members = items
        if self.shows_diff:
            items = self._merged(items)
        elif view.folded:
            items = folding.collapse(folding.find_layers(items, self._scopes), view.opened)
        self.items = {item.id: item for item in chain(members, items)}
        return view.drawings.setdefault((self.shows_diff, view.folded), TiledDrawing()).draw(items, as_far_as)

    def _items(self) -> list[Item]:
        graph, labels = _follow(self.model, self.trail)
        return self._items_of(graph, of_baseline=False) if len(labels) == len(self.trail) else []

    def _items_of(self, graph: ir.Graph, *, of_baseline: bool) -> list[Item]:
        model = self._baseline if of_baseline else self.model
        return self._makers.setdefault((of_baseline, graph), ItemMaker(model.opset_imports, model.functions)).items(
            graph
        )

    def _merged(self, items: list[Item]) -> list[Item]:
        from surgery.ui.drawing.model_diff import ModelDiff, Place

        self._diff = self._diff or ModelDiff(self._baseline, self.model)
        old: Place | None = Place(self._baseline, self._baseline.graph)
        new = Place(self.model, self.model.graph)
        for name, part in self.trail:
            node = _named(new.graph, name)
            inner = node and new.enter(node, part)
            assert inner
            old, new = self._diff.enter(old, inner), inner
        self._baseline_graph = old.graph if old else self._baseline.graph
        olds = self._items_of(old.graph, of_baseline=True) if old else []
        return diff.Merger(self._diff, old, new, self._edited).merge(olds, items)

    @property
    def model_differences(self) -> list[Difference]:
        """In a diff, the first of those that belong to no node."""
        return self._diff.of_model[:MOST_LISTED] if self.shows_diff and self._diff else []

    def describe(self) -> dict[str, Any]:
        folded = self._view.folded and not self.shows_diff
        view: dict[str, Any] = {"id": repr(self.trail), "trail": self._labels, "diff": self.shows_diff}
        view["modelDifferences"] = [
            [each.kind.value, each.change, text.clip(each.text, 400)] for each in self.model_differences
        ]
        return view | {"folded": folded, "opened": len(self._view.opened), "inFunction": self.is_in_function}

    def count_ops(self) -> int:
        """The model's ops. The drawn main graph gives them without another walk through a large model."""
        if self.trail or self.shows_diff:
            return count_ops(self.model)
        drawn = [item for item in self.items.values() if item.facts.get("op", "Constant") != "Constant"]
        controls = [item.node for item in drawn if "opens" in item.facts and item.node]
        inner = (node for control in controls for body in subgraphs(control) for node in all_nodes(body))
        return len(drawn) + sum(not is_constant_node(node) for node in inner)

    @property
    def graph(self) -> ir.Graph:
        """The graph on show."""
        return _follow(self.model, self.trail)[0]

    @property
    def is_in_function(self) -> bool:
        return any(part == "function" for _, part in self.trail)

    def item(self, name: str) -> Item:
        if name not in self.items:
            raise SurgeryError(f"The node {name!r} is no longer in this graph. Select another.")
        return self.items[name]

    def value(self, name: str) -> ir.Value:
        """A tensor of the graph on show, or one that only the other side of a diff has."""
        for model in (self.model, self._baseline):
            graph = self.graph if model is self.model else self._baseline_graph
            near = (value for node in graph for value in (*node.outputs, *node.inputs, *captured(node)))
            for value in chain(graph.inputs, graph.outputs, near):
                if value is not None and value.name == name.removeprefix(diff.REMOVED):
                    return value
        raise SurgeryError(f"The tensor {name!r} is no longer in this graph. Select another.")

    def open(self, name: str, part: str) -> None:
        item = self.item(name)
        if item.kind == "group":
            self._view.opened.add(name)
        elif name.startswith(diff.REMOVED):
            raise SurgeryError("A removed node cannot be opened. Show the model that has it on its own.")
        else:
            self.trail += ((name, part),)

    def back(self, depth: int) -> None:
        self.trail = self.trail[:depth]

    def fold(self, folded: bool) -> None:
        if folded and not any(isinstance(p, folding.Layer) for p in folding.find_layers(self._items(), self._scopes)):
            raise SurgeryError("This graph has no name scopes or repeated layers to collapse.")
        self._view.folded, self._view.opened, self.shows_diff = folded, set(), False

    def reveal(self, name: str) -> None:
        """Go to the graph that holds a node, and expand the layers around it."""
        if name not in self.items:
            found = next((trail for trail, node in _walk(self.model.graph, ()) if node.name == name), None)
            if found is None:
                raise SurgeryError(f"The node {name!r} is no longer in the model.")
            self.trail = found
        self._expand_layers_around(name)

    def go_to(self, trail: Trail, name: str) -> None:
        """Like `reveal`, for a node whose graph is known. In a function, only that tells nodes of one name apart."""
        graph, labels = _follow(self.model, trail)
        if len(labels) < len(trail) or _named(graph, name) is None:
            raise SurgeryError(f"The node {name!r} is no longer in the model.")
        self.trail = trail
        self._expand_layers_around(name)

    def _expand_layers_around(self, name: str) -> None:
        if self._view.folded:
            self._view.opened.update(folding.layers_around(folding.find_layers(self._items(), self._scopes), name))


def node_id(node: ir.Node, position: int) -> str:
    """The id of a node's box. Those in a function may have no name."""
    return node.name or f"{node.op_type} #{position}"


def _follow(model: ir.Model, trail: Trail) -> tuple[ir.Graph, list[str]]:
    """The graph that a trail leads to, as far as it exists, and a label for each level."""
    graph, labels = model.graph, []
    for name, part in trail:
        node = _named(graph, name)
        if node is not None and part == "function" and node.op_identifier() in model.functions:
            graph = model.functions[node.op_identifier()].graph
            labels.append(text.clip(node.op_type, 40))
        elif node is not None and part in bodies(node):
            graph = bodies(node)[part]
            labels.append(text.clip(f"{node.op_type} {part}", 40))
        else:
            break
    return graph, labels


def _named(graph: ir.Graph, name: str) -> ir.Node | None:
    return next((node for at, node in enumerate(graph) if node_id(node, at) == name), None)


def _walk(graph: ir.Graph, trail: Trail) -> Iterator[tuple[Trail, ir.Node]]:
    for node in graph:
        yield trail, node
        for part, body in bodies(node).items():
            yield from _walk(body, (*trail, (node.name or "", part)))

"""A model under edit, with the indexes that keep each rewrite's cost independent of the model's size."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from surgery.graph import DOMAIN, all_nodes, clone, constant, opset_of, stored, subgraphs
from surgery.graph.facts import KNOWN
from surgery.graph.shapes.inference import Inference
from surgery.graph.walk import own_values
from surgery.rewrite.functions import FunctionLibrary
from surgery.rewrite.limits import Limits
from surgery.rewrite.reading import Reading

if TYPE_CHECKING:
    Listener = Callable[[Iterable[ir.Value], Iterable[ir.Value]], None]

Position = tuple[int, ...]
_LEAST_GROWTH = 2**17
_DEEPEST_CALL = 8
_WIDE = 16  # readers, from which sorting them is worth remembering


@dataclass(frozen=True)
class SavedWorkspace:
    """A model, with what a workspace knows about its past. All else can be indexed again."""

    model: ir.Model
    revision: int
    names_ever: frozenset[str]
    former_names: Mapping[str, str]
    op_types: frozenset[str]
    allowed_growth: int

    def copy(self) -> SavedWorkspace:
        return replace(self, model=clone(self.model))


class Workspace:
    def __init__(
        self,
        model: ir.Model,
        target: Any = "onnx",
        withheld_ops: frozenset[str] = frozenset(),
        limits: Limits | None = None,
    ) -> None:
        self.model = model
        self.target = target  # as `targets.load` takes it
        self.limits = limits
        self.keeps_lowerings = True  # no built-in rule may undo what a user's rule has lowered
        self.withheld_ops = withheld_ops  # standard ops that rules must not introduce for this target
        self.revision = 0
        self.names_ever: set[str] = set()  # a name is never given to a second tensor
        self.former_names: dict[ir.Value, str] = {}  # of values that took over an output's name
        self.listeners: list[Listener] = []  # each hears which values changed, and whose readers did
        # What the running match has looked at, which says when to try it again.
        self.graph_in_focus = model.graph
        self.seen: set[ir.Value] = set()
        self.counted: set[ir.Value] = set()
        self.renewed: set[ir.Value] = set()  # other roots at which it asks for its rule to be tried again
        self.reading = Reading()
        self.reindex()

    def adopt(self, model: ir.Model, renames: Mapping[str, str]) -> None:
        """Go on with an edited copy of the model. A renamed tensor's proposals keep their ids."""
        former = self._former_by_name()
        for old, new in renames.items():
            former[new] = former.pop(old, old)
        self.model, self.graph_in_focus = model, model.graph
        self.reindex()
        self.former_names = {self.values[name]: was for name, was in former.items() if name in self.values}

    def save(self) -> SavedWorkspace:
        """A copy that later edits leave alone."""
        names, op_types = frozenset(self.names_ever), frozenset(self.op_types)
        former = self._former_by_name()
        return SavedWorkspace(clone(self.model), self.revision, names, former, op_types, self.allowed_growth)

    @staticmethod
    def resume(saved: SavedWorkspace, target: Any, withheld_ops: frozenset[str], limits: Limits | None) -> Workspace:
        """A workspace that goes on as the saved one would have. It edits `saved.model` itself."""
        workspace = Workspace(saved.model, target, withheld_ops, limits)
        workspace.revision, workspace.allowed_growth = saved.revision, saved.allowed_growth
        workspace.names_ever |= saved.names_ever
        workspace.op_types |= saved.op_types
        workspace.former_names = {workspace.values[name]: was for name, was in saved.former_names.items()}
        return workspace

    def _former_by_name(self) -> dict[str, str]:
        return {value.name or "": name for value, name in self.former_names.items() if self.holds(value)}

    def reindex(self) -> None:
        """Rebuild the indexes, after a change that did not go through `apply`."""
        self.revision += 1
        self.values: dict[str, ir.Value] = {}
        self.position: dict[ir.Node, Position] = {}
        self.owner: dict[ir.Graph, ir.Node] = {}
        self.memos: dict[object, Any] = {}
        self.library = FunctionLibrary(self.model)
        self.outdated: set[ir.Node] = set()  # nodes whose inputs are now better known
        self._bodies: dict[ir.Node, ir.Graph] = {}
        self._calls: dict[ir.Graph, ir.Node] = {}
        self.actuals: dict[ir.Value, ir.Value] = {}  # for an input of a body that rules look into, the caller's value
        self._sorted_readers: tuple[ir.Value | None, int, list[ir.Node]] = None, 0, []
        # Every op type that is or was in the model.
        self.op_types = {node.op_type for each in self.model.functions.values() for node in all_nodes(each.graph)}
        self.register(own_values(self.model.graph))
        self.place(self.model.graph, ())
        self.journal = list(self.values.values())  # every value, and again each time that it changes, moves or goes
        stored_bytes = sum(tensor.nbytes for value in self.journal if (tensor := _stored_numbers(value)) is not None)
        self.allowed_growth = max(_LEAST_GROWTH, stored_bytes // 100)  # bytes that one rewrite may add

    @property
    def opset(self) -> int:
        return opset_of(self.model)

    def inference(self) -> Inference:
        return Inference(self.model.opset_imports, self.model.functions, f"{self.revision}:")

    def register(self, values: Iterable[ir.Value]) -> None:
        for value in values:
            if value.name:
                self.values[value.name] = value
                self.names_ever.add(value.name)

    def place(self, nodes: Iterable[ir.Node], prefix: Position) -> None:
        """Number nodes, and those of their bodies, under a prefix that sorts where they stand."""
        for index, node in enumerate(with_bodies(nodes)):
            self.position[node] = (*prefix, index)
            self.names_ever.add(node.name or "")
            self.op_types.add(node.op_type)
            for body in subgraphs(node):
                self.owner[body] = node
                self.register(own_values(body))

    def in_order(self, nodes: Iterable[ir.Node]) -> list[ir.Node]:
        return sorted(nodes, key=self.position.__getitem__)

    def holds(self, value: ir.Value) -> bool:
        return self.values.get(value.name or "") is value

    def path_to(self, graph: ir.Graph) -> tuple[tuple[str, str], ...]:
        if (node := self.owner.get(graph)) is None:
            return ()
        attribute = next((name for name, item in node.attributes.items() if item.value is graph), "")
        assert node.graph is not None
        return (*self.path_to(node.graph), (node.name or "", attribute))

    def can_read(self, value: ir.Value) -> bool:
        """Whether a node in the graph in focus can have this value as an input."""
        graph: ir.Graph | None = self.graph_in_focus
        while graph is not None and value.graph is not graph:
            owner = self.owner.get(graph)
            if owner is None or value.producer() is owner:
                return False
            graph = owner.graph
        return graph is not None

    def sorted_readers(self, value: ir.Value) -> list[ir.Node]:
        """The model's nodes that read a value, in order."""
        if self._sorted_readers[:2] != (value, self.revision):
            nodes = self.in_order(node for node in value.consumers() if node in self.position)
            if len(nodes) < _WIDE:
                return nodes
            self._sorted_readers = value, self.revision, nodes
        return self._sorted_readers[2]

    def outermost(self, node: ir.Node) -> ir.Node:
        while node.graph in self._calls:
            node = self._calls[node.graph]
        return node

    def inner_value(self, value: ir.Value) -> ir.Value:
        """For the result of one of our functions, the same tensor inside a private copy of its body."""
        while (node := value.producer()) is not None and node.domain == DOMAIN and len(node.outputs) == 1:
            function = self.model.functions.get(node.op_identifier())
            if function is None or node.graph is None or self._depth(node) > _DEEPEST_CALL:
                break
            if node not in self._bodies:
                body = self._bodies[node] = self.inference().body_of_call(node, function)
                self._calls[body] = node
                for formal, actual in zip(body.inputs, node.inputs, strict=False):
                    if actual is not None:
                        self.actuals[formal] = self.actuals.get(actual, actual)
            results = self._bodies[node].outputs
            if len(results) != 1 or results[0].producer() is None:
                break
            value = results[0]
        return value

    def last_op(self, call: ir.Node) -> ir.Node:
        """The op that `inner_value` would end at, without the cost of a private copy."""
        for _ in range(_DEEPEST_CALL + 1):
            function = self.model.functions.get(call.op_identifier()) if call.domain == DOMAIN else None
            if function is None or len(function.outputs) != 1 or (last := function.outputs[0].producer()) is None:
                break
            call = last
        return call

    def _depth(self, node: ir.Node) -> int:
        return 1 + self._depth(self._calls[node.graph]) if node.graph in self._calls else 0

    def announce(self, nodes: Iterable[ir.Node], values: Iterable[ir.Value], recounted: Collection[ir.Value]) -> None:
        """Say that these nodes and values are new, gone or different, and that `recounted` have other readers."""
        changed = list(values)
        for node in nodes:
            changed += node.outputs
            if (body := self._bodies.pop(node, None)) is not None:
                del self._calls[body]
                for formal in body.inputs:
                    self.actuals.pop(formal, None)
        self.journal += changed
        for listener in self.listeners:
            listener(changed, recounted)

    def touched_since(self, entry: int) -> set[ir.Node]:
        """The nodes that were added, removed, rewired or inferred again since the journal had this length."""
        return {node for value in self.journal[entry:] if (node := value.producer()) is not None}

    def settle(self) -> None:
        """Carry facts that an edit has sharpened down the graph, as far as they change anything."""
        queue = [(self.position[node], id(node), node) for node in self.outdated if node in self.position]
        heapq.heapify(queue)
        inference = Inference(self.model.opset_imports, self.model.functions)
        while queue:
            node = heapq.heappop(queue)[2]
            self.outdated.discard(node)
            inside = list(with_bodies([node]))
            old = {value: _facts(value) for each in inside for value in each.outputs}
            inference.node(node)
            changed = [value for value, facts in old.items() if _facts(value) != facts]
            self.announce(inside, changed, ())
            for value in (value for value in changed if value.producer() is node):
                for reader in self.affected_by(value) - self.outdated:
                    self.outdated.add(reader)
                    heapq.heappush(queue, (self.position[reader], id(reader), reader))
        self.outdated.clear()

    def affected_by(self, value: ir.Value) -> set[ir.Node]:
        """The nodes whose facts follow from a value's."""
        nodes = set(value.consumers())
        if value.is_graph_output() and value.graph in self.owner:
            nodes.add(self.owner[value.graph])
        return nodes


def with_bodies(nodes: Iterable[ir.Node]) -> Iterator[ir.Node]:
    for node in nodes:
        yield node
        for body in subgraphs(node):
            yield from all_nodes(body)


def _stored_numbers(value: ir.Value) -> ir.TensorProtocol | None:
    return constant(value) if stored(value) and value.dtype != ir.DataType.STRING else None


def _facts(value: ir.Value) -> tuple[object, ...]:
    known = value.meta.data.get(KNOWN)
    return value.type, value.shape, constant(value) is None, known.tolist() if isinstance(known, np.ndarray) else None

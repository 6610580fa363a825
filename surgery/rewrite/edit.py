"""A rewrite that is planned but not yet made, and the legality checks that every rule's result goes through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import onnx_ir as ir

from surgery.graph import constant, dims, is_random, reads, rename_value, stored, subgraphs
from surgery.graph.facts import KNOWN, copy_facts
from surgery.graph.walk import use_count
from surgery.rewrite.build import Builder
from surgery.rewrite.empty_tensors import check_empty_caches, non_empty_assumptions
from surgery.rewrite.fragment import Change, Fragment
from surgery.rewrite.match import Match
from surgery.rewrite.refusal import NoMatchError, RefusalError
from surgery.rewrite.shared_sizes import equal_size_assumptions
from surgery.rewrite.tensor import Tensor
from surgery.rewrite.unread import check_nothing_is_dropped

if TYPE_CHECKING:
    from surgery.rewrite.workspace import Workspace

# What a rule returns: the root's replacement, or one for each of several tensors (None deletes an unread one).
Replacement = Tensor | Mapping[Tensor, Tensor | None]


@dataclass(frozen=True, eq=False)
class Edit:
    """One planned rewrite. It can be applied only to the revision of the model that it was planned on."""

    workspace: Workspace
    revision: int
    root: ir.Value
    graph: ir.Graph
    detail: str
    replaced: Mapping[ir.Value, ir.Value | None]  # the model's value -> a built value or a stand-in
    built: Builder
    new_nodes: list[ir.Node]
    taken: list[ir.Node]
    removed: list[ir.Node]
    anchor: ir.Node | None  # the new nodes go right after it
    hoisted: list[ir.Node]  # later nodes that the new ones read, which move up with them
    assumptions: tuple[str, ...]  # those that the rule states
    measured: frozenset[ir.Value]  # the values whose sizes or elements the rule got

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        """The names of the block's nodes, in graph order."""
        block = self.workspace.in_order({*self.taken, *self.removed})
        return tuple(node.name or "" for node in [node for node in block if node.op_type != "Constant"] or block)

    @property
    def describable(self) -> bool:
        """Whether `change` can still be had: it was taken in time, or the block is still in the model."""
        return "change" in self.__dict__ or all(
            node in self.workspace.position for node in (*self.taken, *self.removed)
        )

    @cached_property
    def change(self) -> Change:
        workspace, sources = self.workspace, self.built.sources
        kept = [old for old, new in self.replaced.items() if new is not None]
        # A shared node of the block belongs to both sides, which makes their inputs the same.
        shared = set(self.taken) - set(self.removed)
        used = [*(v for node in self.new_nodes for v in reads(node)), *self.replaced.values()]
        context = _ancestors([sources[value] for value in used if value in sources], shared)
        before = {*self.removed, *_ancestors([*kept, *(v for node in self.removed for v in reads(node))], shared)}
        links, results = [], []
        for old in kept:
            new = self.replaced[old]
            assert new is not None
            if new.name != old.name:
                source = copy_facts(new, ir.Value(name=new.name))
                named = copy_facts(old, ir.Value(name=old.name))
                links.append(ir.Node("", "Identity", [source], outputs=[named], name=f"{old.name}/same"))
                new = named
            results.append(new)
        after = [*workspace.in_order(context), *self.new_nodes, *links]
        return Change(
            self.detail or self.root.name or "",
            self.nodes,
            workspace.path_to(self.graph),
            Fragment.of(workspace.model, workspace.in_order(before), kept),
            Fragment.of(workspace.model, after, results, self.built.functions),
            (
                *self.assumptions,
                *equal_size_assumptions(workspace, self.measured),
                *non_empty_assumptions(workspace.model, self.removed, self.built.with_contents(self.new_nodes)),
            ),
        )


def plan(match: Match, build: Builder, replacement: Replacement) -> Edit:
    """Check a rule's result. Raises `RefusalError` with the reason where it may not replace the block."""
    workspace, graph = match.workspace, match.root.value.graph
    assert graph is not None
    measured = frozenset(workspace.reading.measured | workspace.reading.evaluated)
    pairs = {match.root: replacement} if isinstance(replacement, Tensor) else replacement
    replaced: dict[ir.Value, ir.Value | None] = {}
    for old, new in pairs.items():
        match.expect(old.value.graph is graph and not old.value.is_graph_input() and old != new)
        match.expect(new is not None or not old.use_count)
        replaced[old.value] = (
            None if new is None else _checked(match, old, _fit_for_output(old, new, build, replaced), build)
        )
    match.expect(replaced)
    new_nodes = build.needed(value for value in replaced.values() if value is not None)
    read = [*(value for node in new_nodes for value in reads(node)), *replaced.values()]
    sources = [build.sources[value] for value in read if value in build.sources]
    removed = _left_unread(replaced, sources, graph)
    match.expect(not _same_again(removed, new_nodes, build))
    _check_readers(match, replaced, set(removed))
    check_nothing_is_dropped(
        match, build, [old for old, new in replaced.items() if new is not None], new_nodes, sources
    )
    check_empty_caches(workspace.model, removed, build.with_contents(new_nodes))
    anchor, hoisted = _placement(workspace, graph, replaced, sources, new_nodes)
    _inherit_names(replaced, build, set(removed), new_nodes)
    taken = [node for node in match.taken if node.graph is graph]
    root, detail = match.root.value, match.detail
    return Edit(
        workspace,
        workspace.revision,
        root,
        graph,
        detail,
        replaced,
        build,
        new_nodes,
        taken,
        removed,
        anchor,
        hoisted,
        tuple(match.assumptions),
        measured,
    )


def _fit_for_output(old: Tensor, new: Tensor, build: Builder, replaced: Mapping[ir.Value, ir.Value | None]) -> Tensor:
    """An output keeps its name, so its replacement must be a node's result that is free to take that name."""
    if not old.is_output:
        return new
    value = build.local(new)
    source = build.sources.get(value, value)
    free = source.producer() is not None and not source.is_graph_output() and value not in replaced.values()
    if free and (source is value or source.graph is old.value.graph):
        return new
    if value.const_value is not None and source is value and not (old.node and old.node.op_type == "Constant"):
        return build.op.Constant(value=value.const_value)
    return build.op.Identity(new)


def _checked(match: Match, old: Tensor, new: Tensor, build: Builder) -> ir.Value:
    if old.dtype is not None and new.dtype is not None and old.dtype != new.dtype:
        raise RefusalError(f"the result would be {new.dtype.name.lower()}, where it is {old.dtype.name.lower()}")
    if (was := dims(old.value)) is not None and (now := dims(new.value)) is not None:
        if was == now:  # proven to be kept, so the rule need not have read it
            match.workspace.reading.measured.add(old.value)
        pairs = zip(was, now, strict=False)
        if old.rank != new.rank or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
            raise RefusalError(f"the result's shape would be {new.value.shape}, where it is {old.value.shape}")
    return build.local(new)


def _left_unread(replaced: Iterable[ir.Value], sources: Iterable[ir.Value], graph: ir.Graph) -> list[ir.Node]:
    """The nodes that nothing reads once the replacement is in. Outer graphs lose only constants."""
    gone, lost = set(replaced), Counter[ir.Value]()
    lost.subtract(sources)

    def unread(value: ir.Value) -> bool:
        return value in gone or (use_count(value) == lost[value] and not value.is_graph_output())

    removed: dict[ir.Node, None] = {}
    pending = list(replaced)
    while pending:
        value = pending.pop()
        node = value.producer()
        if node is None or node in removed or not all(map(unread, node.outputs)):
            continue
        if node.graph is graph or constant(value) is not None:
            removed[node] = None
            read = reads(node)
            lost.update(read)
            pending += read
    return list(removed)


def _same_again(removed: list[ir.Node], new_nodes: list[ir.Node], build: Builder) -> bool:
    """Whether one node would be replaced by its own copy."""
    old_ops = [node for node in removed if node.op_type != "Constant"] or removed
    if len(old_ops) != 1 or len(new_nodes) != 1 or subgraphs(old_ops[0]):
        return False
    old, new = old_ops[0], new_nodes[0]
    if old.op_identifier() != new.op_identifier() or len(old.inputs) != len(new.inputs):
        return False
    if [value if value is None else build.sources.get(value) for value in new.inputs] != list(old.inputs):
        return False
    return {k: a.value for k, a in old.attributes.items()} == {k: a.value for k, a in new.attributes.items()}


def _check_readers(match: Match, replaced: Mapping[ir.Value, object], removed: set[ir.Node]) -> None:
    workspace = match.workspace
    for node, shared in match.taken.items():
        if shared and not is_random(node):
            continue
        workspace.counted.update(node.outputs)
        if node in removed or constant(node.outputs[0]) is not None:
            continue
        if node.graph is not match.root.value.graph:
            raise RefusalError(f"{node.name} lies outside the body that holds the rest of the block", node)
        for value in (value for value in node.outputs if value not in replaced):
            if value.is_graph_output():
                raise RefusalError(f"the output of {node.name} is also an output of the graph", node)
            for reader in workspace.in_order(value.consumers()):
                if reader not in removed and reader not in match.taken:
                    raise RefusalError(f"the output of {node.name} is also read by {reader.name}", node)


def _placement(
    workspace: Workspace,
    graph: ir.Graph,
    replaced: Mapping[ir.Value, object],
    sources: list[ir.Value],
    new_nodes: list[ir.Node],
) -> tuple[ir.Node | None, list[ir.Node]]:
    producers = {node for value in replaced if (node := value.producer()) is not None}
    if len(producers) < len(replaced) and any(value.producer() is None for value in replaced):
        if new_nodes or any(value.producer() is not None for value in sources):
            raise NoMatchError  # an initializer is read from anywhere, so only another can stand for it
        return None, []
    anchor = min(producers, key=workspace.position.__getitem__)
    late: set[ir.Node] = set()
    pending = list(sources)
    while pending:
        node = pending.pop().producer()
        if node is None or node in late or workspace.position[node] < workspace.position[anchor]:
            continue
        if node in producers or node.graph is not graph:
            raise RefusalError(f"the block would have to read its own result, through {node.name}", node)
        late.add(node)
        pending += reads(node)
    return anchor, workspace.in_order(late)


def _inherit_names(
    replaced: Mapping[ir.Value, ir.Value | None], build: Builder, removed: set[ir.Node], new_nodes: list[ir.Node]
) -> None:
    """Give each new value the name of the tensor that it replaces, and the facts that inference did not find again."""
    successors = {new: old for new, old in build.twins.items() if old.producer() in removed and old not in replaced}
    successors |= {
        new: old for old, new in reversed(list(replaced.items())) if new is not None and new not in build.sources
    }
    kept = set(new_nodes)
    for new, old in successors.items():
        if (node := new.producer()) is not None and node not in kept:
            continue
        rename_value(new, old.name or "")
        if not sharper(new, old):
            new.type, new.shape = old.type or new.type, old.shape if old.shape is not None else new.shape
            if KNOWN in old.meta.data and not stored(new) and constant(old) is None:
                new.meta.setdefault(KNOWN, old.meta[KNOWN])


def sharper(new: ir.Value, old: ir.Value) -> bool:
    """Whether more is proven about `new`, so that its readers are worth inferring again."""

    def unknowns(value: ir.Value) -> tuple[bool, bool, bool, int]:
        shape = dims(value)
        dynamic = sum(not isinstance(dim, int) for dim in shape or ())
        return constant(value) is None, value.type is None, shape is None, dynamic

    return unknowns(new) < unknowns(old)


def _ancestors(values: list[ir.Value], among: set[ir.Node]) -> set[ir.Node]:
    found: set[ir.Node] = set()
    pending = list(values)
    while pending:
        if (node := pending.pop().producer()) in among and node not in found:
            assert node is not None
            found.add(node)
            pending += reads(node)
    return found

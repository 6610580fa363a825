"""Fusion groups, as the rule that the strategy "groups" adds."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from surgery.graph import DOMAIN, all_graphs, reads, stored
from surgery.rewrite import Builder, Match, Replacement, Workspace, rule, var
from surgery.rewrite.tensor import anchor
from surgery.rules.recognise.op_kinds import GROUP_SUFFIX, elements, is_group, results
from surgery.rules.recognise.partition import FusionGroup, partition, traffic
from surgery.text import in_bytes


@dataclass
class _CachedPartition:
    """The groups at one revision. Fusing one of them keeps the rest valid; after any other edit they are recomputed."""

    groups: dict[ir.Value, FusionGroup] = field(default_factory=dict)  # by the first output of the last node
    changed: set[ir.Value] = field(default_factory=set)
    revision: int = -1
    last_planned: str = ""  # the root of the group that was planned last


def _current_partition(workspace: Workspace) -> _CachedPartition:
    cached: _CachedPartition = workspace.memos.setdefault(_CachedPartition, _CachedPartition())
    if cached.revision == workspace.revision:
        return cached
    maker = value.producer() if (value := workspace.values.get(cached.last_planned)) is not None else None
    ours = maker is not None and maker.domain == DOMAIN and is_group(maker.op_type)
    if not ours or cached.revision + 1 != workspace.revision:
        found = (
            group
            for graph in all_graphs(workspace.model.graph)
            for group in partition(graph, workspace.model.functions)
        )
        groups = {anchor(workspace.in_order(group.nodes)[-1]): group for group in found}
        cached.changed |= {root for root in {*groups, *cached.groups} if groups.get(root) != cached.groups.get(root)}
        cached.groups = groups
    cached.revision, cached.last_planned = workspace.revision, ""
    return cached


def _changed_roots(workspace: Workspace) -> Iterable[ir.Value]:
    cached = _current_partition(workspace)
    changed, cached.changed = cached.changed, set()
    return changed


@rule(var("root"), name="fusion-group")
def _group(match: Match, build: Builder) -> Replacement:
    """Make one function of ops that a compiler would run as one kernel.

    Producers are fused into their consumers, groups are then merged horizontally and vertically, and cheap producers
    are computed again in each consumer. This gives structure, and speed only on a runtime that compiles functions.
    """
    workspace = match.workspace
    cached = _current_partition(workspace)
    group = match.given(cached.groups.get(match.root.value))
    match.expect(all(node in workspace.position for node in (*group.nodes, *group.copied)))
    nodes = workspace.in_order(group.nodes | group.copied)
    needed = [value for value in results(group.nodes) if value.producer() in group.nodes]
    outputs = match.tensors(value for node in nodes for value in node.outputs if value in needed)
    match.expect(outputs)
    for node in nodes:
        match.take(match.tensor(anchor(node)), shared=node in group.copied)
    match.detail = f"{group.kind}, {_saving(nodes, group.copied, needed)}"
    copies = build.copy_nodes(nodes)
    name = group.kind.name.title().replace("_", "") + GROUP_SUFFIX
    cached.last_planned = outputs[0].name
    return dict(zip(outputs, build.fuse_many(name, [copies[each] for each in outputs]), strict=True))


def _saving(nodes: Collection[ir.Node], copied: Collection[ir.Node], outputs: Collection[ir.Value]) -> str:
    """A phrase for the memory traffic that fusing saves: unfused, each op reads and writes all its tensors.

    Weights are not counted, since they are read either way.
    """
    read = [value for node in nodes for value in dict.fromkeys(reads(node)) if not stored(value)]
    own = [value for node in nodes if node not in copied for value in (*dict.fromkeys(reads(node)), *node.outputs)]
    apart = sum(traffic(value) for value in own if not stored(value))
    apart += sum(traffic(value) for node in copied for value in node.outputs)
    saved = max(apart - sum(map(traffic, {*outputs, *(value for value in read if value.producer() not in nodes)})), 0)
    share = f"{saved / max(apart, 1):.0%} of its memory traffic"
    if all(isinstance(elements(value), int) for value in (*read, *outputs)):
        return f"saves {in_bytes(saved) if saved >= 1000 else f'{saved} bytes'}, {share}"
    return f"saves about {share}"


fusion_group = replace(_group, phase=2, survey=_changed_roots)

"""Divide a graph into fusion groups: op fusion, then horizontal and vertical merges, then recompute."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery.graph import constant, ops, reads, sizes
from surgery.rules.recognise.op_kinds import FusionKind, elements, is_one_kernel, kind_of, results

_LARGEST = 32  # nodes in a group
_MOST_SIBLINGS = 16  # readers of one tensor that are tried in pairs
_MOST_COPIED = 2  # nodes in a producer that is recomputed
_CHEAP = ops.names("Abs Add And Cast Clip Max Min Mul Neg Not Or Relu Sub")  # ops that may be recomputed


@dataclass(frozen=True)
class FusionGroup:
    """Nodes that a compiler would run as one kernel."""

    nodes: frozenset[ir.Node]
    copied: frozenset[ir.Node]  # producers that it computes again, as other groups do
    kind: FusionKind


@dataclass(eq=False)
class _Cluster:
    """Nodes that are merged so far. `rank` is a topological order: it exceeds that of every cluster in `before`."""

    nodes: dict[ir.Node, None]
    rank: int
    before: dict[_Cluster, None] = field(default_factory=dict)
    after: dict[_Cluster, None] = field(default_factory=dict)
    copied: dict[ir.Node, None] = field(default_factory=dict)


def partition(graph: ir.Graph, functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> list[FusionGroup]:
    """The groups of two or more nodes, in the order of their first nodes."""
    partitioner = _Partitioner(graph, functions)
    partitioner.fuse_producers()
    while partitioner.merge_vertically() | partitioner.merge_horizontally():
        pass
    partitioner.recompute()
    return [
        FusionGroup(
            frozenset(each.nodes),
            frozenset(each.copied),
            max(partitioner.kinds[n] for n in (*each.nodes, *each.copied)),
        )
        for each in partitioner.clusters()
        if len(each.nodes) + len(each.copied) > 1
    ]


class _Partitioner:
    """Starts with one cluster for each node. Each `merge_` method returns whether it merged any."""

    def __init__(self, graph: ir.Graph, functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> None:
        self.graph = graph
        self.kinds = {node: kind_of(node, functions) for node in graph}
        self.cluster_of = {node: _Cluster({node: None}, rank) for rank, node in enumerate(graph)}
        for node, cluster in self.cluster_of.items():
            for maker in (value.producer() for value in reads(node)):
                if maker is not None and maker in self.cluster_of:
                    cluster.before[self.cluster_of[maker]] = self.cluster_of[maker].after[cluster] = None

    def clusters(self) -> list[_Cluster]:
        return list(dict.fromkeys(self.cluster_of.values()))

    def fuse_producers(self) -> None:
        """From the outputs back, a producer joins the group that holds all its readers."""
        for node in reversed(self.graph):
            if len((cluster := self.cluster_of[node]).after) == 1:
                self._merge(cluster, next(iter(cluster.after)))

    def merge_vertically(self) -> bool:
        """Merge a producer that has several consumers with one of them, unless recomputing it in each is cheaper."""
        merged = False
        for maker, reader in self._edges():
            merged |= not self._is_worth_copying(self.cluster_of[maker]) and self._merge(
                self.cluster_of[maker], self.cluster_of[reader]
            )
        return merged

    def merge_horizontally(self) -> bool:
        """Merge equally large readers of one tensor, so that it is read once."""
        merged = False
        for value in (*self.graph.inputs, *(value for node in self.graph for value in node.outputs)):
            readers = [
                node for node in value.consumers() if self.kinds.get(node, FusionKind.OPAQUE) < FusionKind.OUT_FUSIBLE
            ]
            if len(readers) > 1 and constant(value) is None and elements(value) != 1:
                readers.sort(key=lambda node: (self.cluster_of[node].rank, node.name or ""))
                for a, b in itertools.combinations(readers[:_MOST_SIBLINGS], 2):
                    merged |= self._merge(self.cluster_of[a], self.cluster_of[b])
        return merged

    def recompute(self) -> None:
        """Copy each cheap producer into its consumers. A copy is not copied again."""
        dissolved = set[_Cluster]()
        for cluster in self.clusters():
            if self._is_worth_copying(cluster) and dissolved.isdisjoint([*cluster.after, *cluster.before]):
                dissolved.add(cluster)
                for reader in cluster.after:
                    reader.copied |= cluster.nodes
        for cluster in dissolved:
            cluster.nodes = {}

    def _is_worth_copying(self, cluster: _Cluster) -> bool:
        """Whether each consumer can compute the cluster in its own kernel, and doing so moves fewer bytes."""
        nodes, count = cluster.nodes, len(cluster.after)
        if count < 2 or len(nodes) > _MOST_COPIED or any(n.op_type not in _CHEAP or n.domain for n in nodes):
            return False
        made = results(nodes)
        if len(made) != 1 or made[0].is_graph_output():
            return False
        if any(
            self.kinds.get(node, FusionKind.OPAQUE) > FusionKind.REDUCTION for node in (*nodes, *made[0].consumers())
        ):
            return False
        sources = {value for node in nodes for value in reads(node) if value.producer() not in nodes}
        return (count - 1) * sum(map(traffic, sources)) < (count + 1) * traffic(made[0])

    def _edges(self) -> Iterator[tuple[ir.Node, ir.Node]]:
        for node in self.graph:
            if self.kinds[node] != FusionKind.OPAQUE:
                makers = (value.producer() for value in reads(node))
                yield from ((maker, node) for maker in makers if maker is not None and maker in self.cluster_of)

    def _merge(self, a: _Cluster, b: _Cluster) -> bool:
        first, last = (a, b) if a.rank <= b.rank else (b, a)
        nodes = first.nodes | last.nodes
        if a is b or len(nodes) > _LARGEST or not is_one_kernel(nodes, self.kinds) or _has_detour(first, last):
            return False
        last.nodes = nodes
        self.cluster_of.update(dict.fromkeys(first.nodes, last))
        for other in first.before:
            del other.after[first]
            other.after[last] = last.before[other] = None
        for other in first.after:
            del other.before[first]
            if other is not last:
                other.before[last] = last.after[other] = None
        self._rank_after(last)
        return True

    def _rank_after(self, merged: _Cluster) -> None:
        pending = [merged]
        while pending:
            for other in (cluster := pending.pop()).after:
                if other.rank <= cluster.rank:
                    other.rank = cluster.rank + 1
                    pending.append(other)


def _has_detour(first: _Cluster, last: _Cluster) -> bool:
    """Whether a third cluster lies on a path between two, so that merging them would make a cycle."""
    pending = [other for other in first.after if other is not last]
    seen = set(pending)
    while pending:
        cluster = pending.pop()
        if last in cluster.after:
            return True
        onward = [other for other in cluster.after if other.rank < last.rank and other not in seen]
        seen.update(onward)
        pending += onward
    return False


def traffic(value: ir.Value) -> int:
    """The bytes that reading or writing a tensor moves, with 128 standing in for each dynamic size."""
    count = elements(value)
    width = 4 if value.dtype is None or value.dtype == ir.DataType.STRING else value.dtype.itemsize
    return 0 if count is None else int(sizes.estimate(count, 128) * width)

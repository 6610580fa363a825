"""The account of two models' differences, by the nodes that are drawn."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery.graph import all_nodes
from surgery.parity.align.pairing import Matcher
from surgery.parity.differences.counterparts import Counterparts
from surgery.parity.differences.difference import Difference
from surgery.parity.differences.nodes import NodeDifferences
from surgery.parity.differences.whole import model_differences
from surgery.run.program import Op
from surgery.run.reading import read
from surgery.ui.drawing.items import bodies

Address = tuple[str | int, ...]  # a node's name; in a function, that of the call and then its number in each body


@dataclass(frozen=True)
class Place:
    """One graph of a model: the main one, a subgraph, or a function's body at one call."""

    model: ir.Model
    graph: ir.Graph
    holder: Address = ()  # of the node that was opened
    part: str = ""
    call: Address = ()
    numbers: dict[ir.Node, int] = field(default_factory=dict)

    def address(self, node: ir.Node) -> Address:
        return (*self.call, self.numbers[node]) if self.call else (node.name or node.outputs[0].name or "",)

    def enter(self, node: ir.Node, part: str) -> Place | None:
        address = self.address(node)
        if part == "function" and (function := self.model.functions.get(node.op_identifier())) is not None:
            numbers = {each: number for number, each in enumerate(all_nodes(function.graph))}
            return Place(self.model, function.graph, address, part, address, numbers)
        body = bodies(node).get(part)
        return None if body is None else Place(self.model, body, address, part, self.call, self.numbers)


class ModelDiff:
    """Index 0 stands for the old model and 1 for the new."""

    def __init__(self, old: ir.Model, new: ir.Model) -> None:
        before, after = read(old, inline=True), read(new, inline=True)
        matcher = Matcher(before, after)
        self._pairs = Counterparts(matcher, matcher.pair())
        self.originals = self._original_nodes()
        self.of_model = model_differences(before, after)
        self.own: tuple[dict[Address, list[Difference]], ...] = {}, {}
        self.inner: tuple[dict[Address, list[Difference]], ...] = {}, {}  # in a node's subgraphs or function
        for difference in NodeDifferences(self._pairs):
            if not any(difference.ops):
                self.of_model.append(difference)
            for side, op in enumerate(difference.ops):
                if op:
                    self.own[side].setdefault(_address(op), []).append(difference)
                    for address in dict.fromkeys(self._around(op)):
                        self.inner[side].setdefault(address, []).append(difference)

    def _original_nodes(self) -> dict[Address, Address]:
        """The old node for each new one that has a counterpart. Two calls are paired by the ops in their bodies."""
        originals: dict[Address, Address] = {}
        taken: set[Address] = set()
        for new, old in self._pairs.originals.items():
            ours, theirs = _address(old), _address(new)
            levels = len(ours) if len(ours) == len(theirs) else min(len(ours), len(theirs)) - 1
            for level in range(1, levels + 1):
                if theirs[:level] not in originals and ours[:level] not in taken:
                    originals[theirs[:level]] = ours[:level]
                    taken.add(ours[:level])
        return originals

    def _around(self, op: Op) -> Iterator[Address]:
        """The calls and the control-flow nodes that hold an op."""
        address = _address(op)
        yield from (address[:level] for level in range(1, len(address)))
        if holder := self._pairs.holders.get(op):
            yield _address(holder[0])
            yield from self._around(holder[0])

    def same_tensor(self, old: str, new: str) -> bool:
        return self._pairs.classes.get(new, -1) == self._pairs.matcher.classes.get(old)

    def enter(self, old: Place | None, new: Place) -> Place | None:
        """The old model's graph for `new`, given its graph for the one around that."""
        address = self.originals.get(new.holder)
        node = next((node for node in old.graph if old.address(node) == address), None) if old else None
        return old.enter(node, new.part) if old and node else None


def _address(op: Op) -> Address:
    return (op.call.node, *op.call.indices) if op.call else (op.name,)

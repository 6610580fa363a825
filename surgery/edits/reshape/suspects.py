"""Find the numbers in a node that would still run at the new sizes, but may have been worked out from the old ones."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import onnx_ir as ir

from surgery import graph
from surgery.edits.reshape import positions
from surgery.edits.reshape.choices import Certainty, Suspect, is_typed
from surgery.edits.reshape.divisors import Divisors
from surgery.edits.reshape.resizing import Resizing
from surgery.edits.reshape.targets import Targets
from surgery.graph import ops


class SuspectFinder:
    """Goes through a graph in order: ask `of` a node, mend it, and then `note` it."""

    def __init__(self, resizing: Resizing, inputs: Collection[ir.Value], *, in_function: bool) -> None:
        self._resizing = resizing
        self._divisors = Divisors(resizing, () if in_function else inputs)
        self._targets = Targets(resizing, inputs)
        # Computed from a tensor whose size within a sample has changed, with no Resize to a fixed size since.
        self._reached = {value.name for value in inputs if resizing.changed_in_sample(value)}
        self._past_weights = {value.name for value in inputs if in_function}

    def of(self, node: ir.Node) -> list[Suspect]:
        found = [] if node.domain else list(self._find(node))
        if not is_typed(node):
            return found
        meant = {"certainty": Certainty.LIKELY, "follows": False}
        return [each if each.certainty is Certainty.SURE else replace(each, **meant) for each in found]  # type: ignore[arg-type]

    def note(self, node: ir.Node) -> None:
        read, made = {value.name for value in graph.reads(node)}, [value.name for value in node.outputs]
        is_changed = any(map(self._resizing.changed_in_sample, node.outputs))
        sets_size = node.op_type == "Resize" and self._resizing.changed_in_sample(node.inputs[0])
        if is_changed or not (sets_size or self._reached.isdisjoint(read)):
            self._reached.update(made)
        if (
            node.op_type in ops.PRODUCTS | ops.QUANTISED - ops.QDQ
            or node.domain
            or not self._past_weights.isdisjoint(read)
        ):
            self._past_weights.update(made)
        self._divisors.note(node)
        self._targets.note(node.outputs)

    def _find(self, node: ir.Node) -> Iterator[Suspect]:
        read = {value.name for value in node.inputs if value is not None}
        reached, past_weights = (not names.isdisjoint(read) for names in (self._reached, self._past_weights))
        match node.op_type:
            case "Resize":
                yield from self._targets.resize(node, past_weights=past_weights, reached=reached)
            case "Slice":
                yield from positions.slice_bounds(self._resizing, node)
            case _ if not reached:
                return
            case "Gather" | "GatherElements" | "GatherND" | "Scatter" | "ScatterElements" | "ScatterND":
                yield from positions.indices(self._resizing, node)
            case "TopK":
                yield from positions.top_k(self._resizing, node)
            case "AveragePool" | "MaxPool" | "LpPool":
                yield from positions.pool_window(self._resizing, node)
            case "Reshape":
                yield from positions.open_reshape(self._resizing, node)
            case "Expand" | "Tile":
                yield from self._targets.repeats(node)
            case _:
                yield from self._divisors.suspects(node, past_weights=past_weights)

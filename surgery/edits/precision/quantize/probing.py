"""Run a model to learn about its layers: the ranges of their tensors, their work, and the harm of rounding each."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from surgery import graph
from surgery.edits.precision.harm import Switches, flattened
from surgery.edits.precision.quantize.layers import Layer, Site, Use, sites_in
from surgery.edits.precision.quantize.precisions import Dialect, Precision
from surgery.edits.precision.quantize.rounding import Weights
from surgery.edits.precision.quantize.static import Ranges
from surgery.edits.precision.quantize.unfuse import unfused
from surgery.edits.precision.quantize.write import Choices, at_needed_opset, quantized
from surgery.graph.write import NodeWriter, names_in
from surgery.run.capture import Capture
from surgery.run.program import Block, Op, Program, upstream
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner

_FEEDS_AT_ONCE = 8  # the tensors between two pieces of the model are held for this many


class FlatModel:
    """The model with each site in a plain op of its own, and the way back to its layers."""

    def __init__(self, model: ir.Model, layers: Sequence[Layer], weights: Weights) -> None:
        self.weights, self.count = weights, len(layers)
        self.model, owners = flattened(model)
        nodes, taken = list(graph.all_nodes(model.graph)), names_in(self.model.graph)
        self._numbers = {node.name or "": number for number, layer in enumerate(layers) for node in layer.nodes}
        self.sites: dict[Site, str] = {}  # each with the name of the model's node that holds it
        for node in list(graph.all_nodes(self.model.graph)):
            if found := sites_in(self.model, node, weights):
                owner, parts = nodes[owners[node.name or ""]].name or "", unfused(self.model, found[0], taken)
                if owner in self._numbers:
                    self.sites |= {site: owner for part in parts for site in sites_in(self.model, part, weights)}
        self.ranges: dict[Site, Ranges] = {}
        self.work: list[float | None] = [None] * self.count  # multiplications in a run; None if no feed reaches it

    def ranges_by_node(self) -> dict[str, list[Ranges | None]]:
        found = defaultdict(list)
        for site, owner in self.sites.items():
            found[owner].append(self.ranges.get(site))
        return {owner: ranges for owner, ranges in found.items() if any(ranges)}

    def observe(self, runner: Runner, feeds: Sequence[Feed], *, ranges: bool) -> None:
        """Fill in `work`, and `ranges` if asked. Tensors are reduced inside the model, so none is held."""
        watched = graph.clone(self.model)
        taken, twins = names_in(watched.graph), {node.name: node for node in graph.all_nodes(watched.graph)}
        sizes: dict[Site, str] = {}
        ends: dict[Site, list[str]] = {}
        for site in self.sites:
            node = twins[site.node.name]
            assert node.graph is not None
            x, y = node.inputs[0], next(value for value in node.outputs if value.name)
            write = NodeWriter(watched, node.graph, y.name or "", taken)
            sizes[site] = write.op("Size", x if node.op_type == "ConvTranspose" else y).name or ""
            if ranges and site.use in (Use.CONVOLUTION, Use.PRODUCT):
                reduced = (write.op(op, each, keepdims=0) for each in (x, y) for op in ("ReduceMin", "ReduceMax"))
                ends[site] = [value.name or "" for value in reduced]
        if not (ranges or any(site.node.graph is not self.model.graph for site in self.sites)):
            feeds = feeds[:1]
        seen: dict[str, list[float]] = defaultdict(list)

        def visit(name: str, _: int, value: Any) -> None:
            if math.isfinite(value):
                seen[name].append(float(value))

        program, names = read(watched), [*sizes.values(), *(name for four in ends.values() for name in four)]
        for start in range(0, len(feeds), _FEEDS_AT_ONCE):
            runner.tell(f"Calibrating: feed {start + 1} of {len(feeds)}" if ranges else "Counting multiplications")
            Capture(program, list(feeds[start : start + _FEEDS_AT_ONCE])).sweep(runner, visit, keep=False, only=names)
        self.work = [None] * self.count
        for site, owner in self.sites.items():
            if elements := sum(seen[sizes[site]]):
                number = self._numbers[owner]
                self.work[number] = (self.work[number] or 0) + elements / len(feeds) * _work_for_each(site)
            if site in ends and all(found := [seen[name] for name in ends[site]]):
                floor, ceiling = _what_matters(site.node.outputs[0])
                output = max(min(found[2]), floor), min(max(found[3]), ceiling)
                self.ranges[site] = Ranges((min(found[0]), max(found[1])), output)

    def switched(self, precision: Precision, dialect: Dialect) -> tuple[Program, Switches]:
        """A program in which each layer's switch chooses between its float op and its real quantised ones."""
        wide = at_needed_opset(self.model, [precision], dialect)
        ranges = defaultdict(list)
        for site in self.sites:
            ranges[site.node.name or ""].append(self.ranges.get(site))
        choices = Choices(dict.fromkeys(ranges, precision), ranges)
        narrow, _ = quantized(wide, choices, dialect, self.weights, set(), isolated=True)
        before, after, switches = read(wide), read(narrow), Switches(self.count)
        numbers = {site.node.name or "": self._numbers[owner] for site, owner in self.sites.items()}

        def gated(op: Op) -> Op:
            outputs = [name for name in op.outputs if name]
            quantised = upstream(after, outputs, lambda name: name not in outputs and name in before.producers)
            on, off = _branch(quantised.ops, outputs, f"{op.name}/on"), _branch([op], outputs, f"{op.name}/off")
            return switches.gate(numbers[op.name], outputs, on, off)

        ops = _mapped(before.ops, lambda op: gated(op) if op.name in numbers else op)
        joined = after.replace(
            ops=ops, weights={**before.weights, **after.weights}, dtypes={**before.dtypes, **after.dtypes}
        )
        return switches.added_to(joined), switches


def _work_for_each(site: Site) -> float:
    """The multiplications for each element of the op's result, or of a ConvTranspose's input."""
    if site.node.op_type in ("Gather", "EmbedLayerNormalization"):
        return 0
    return site.weight.size / (
        site.tensor.shape.numpy()[0] if site.node.op_type == "ConvTranspose" else site.weight.shape[0]
    )


def _what_matters(value: ir.Value) -> tuple[float, float]:
    """The range outside which the activation that reads `value` gives the same result anyway."""
    readers = sorted(value.consumers(), key=lambda node: node.op_type)
    if not value.is_graph_output() and not any(node.domain for node in readers):
        match [node.op_type for node in readers]:
            case ["Relu"]:
                return 0, math.inf
            case ["HardSwish"]:
                return -3, math.inf
            case ["Clip"]:
                low, high = (graph.param(readers[0], name) for name in ("min", "max"))
                if graph.UNKNOWN not in (low, high):
                    return -math.inf if low is None else float(low), math.inf if high is None else float(high)
            case ["HardSigmoid", "Mul"] if readers[0].outputs[0] in readers[1].inputs:
                alpha, beta = (graph.param(readers[0], name) for name in ("alpha", "beta"))
                return (-beta / alpha if alpha > 0 else -math.inf), math.inf
    return -math.inf, math.inf


def _branch(ops: Sequence[Op], outputs: Sequence[str], prefix: str) -> Block:
    """These ops as a subgraph, in which all that they make has a name of its own."""
    names: Mapping[str, str] = {name: f"{prefix}/{name}" for op in ops for name in op.outputs if name}

    def renamed(tensors: Sequence[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in tensors)

    inner = (
        dataclasses.replace(op, name=f"{prefix}/{op.name}", inputs=renamed(op.inputs), outputs=renamed(op.outputs))
        for op in ops
    )
    return Block((), tuple(inner), renamed(outputs))


def _mapped(ops: Sequence[Op], change: Callable[[Op], Op]) -> tuple[Op, ...]:
    def inside(op: Op) -> Op:
        bodies = {key: dataclasses.replace(body, ops=_mapped(body.ops, change)) for key, body in op.bodies.items()}
        return dataclasses.replace(op, bodies=bodies)

    return tuple(inside(op) if op.bodies else change(op) for op in ops)

"""Static int8: a QuantizeLinear and a DequantizeLinear around each tensor, which runtimes fuse into integer kernels."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.precision.quantize.layers import Site, Use
from surgery.edits.precision.quantize.precisions import Dialect, Precision
from surgery.edits.precision.quantize.rounding import by_channel
from surgery.edits.precision.quantize.storage import Storage
from surgery.graph import ops
from surgery.graph.write import NodeWriter, drop_unread, give_up_name, take_over

_BRIDGES = ops.names("Add MaxPool AveragePool GlobalAveragePool Concat")  # they have integer kernels, and no weight
_LARGEST_BIAS = 2**30


class Ranges(NamedTuple):
    """The least and the greatest value of an op's input and of its output."""

    input: tuple[float, float]
    output: tuple[float, float]


RangeRow = tuple[int, int, float, float, float, float]  # as a `Record` holds them


def rows_of(ranges: Mapping[str, Sequence[Ranges | None]], model: ir.Model) -> list[RangeRow]:
    return [
        (number, site, *each.input, *each.output)
        for number, node in enumerate(graph.all_nodes(model.graph))
        for site, each in enumerate(ranges.get(node.name or "", ()))
        if each is not None
    ]


def ranges_of(rows: Sequence[RangeRow], model: ir.Model) -> dict[str, list[Ranges | None]]:
    names, found = dict(enumerate(graph.all_nodes(model.graph))), dict[str, list[Ranges | None]]()
    for number, site, low, high, least, most in sorted(row for row in rows if row[0] in names):
        sites = found.setdefault(names[number].name or "", [])
        sites += [*[None] * (site - len(sites)), Ranges((low, high), (least, most))]
    return found


class StaticWriter:
    """With `isolated`, no op shares a node with another, so that each can be switched on alone."""

    def __init__(self, storage: Storage, dialect: Dialect, *, isolated: bool) -> None:
        self.storage, self.dialect, self.isolated = storage, dialect, isolated
        self._twins: dict[ir.Value, tuple[ir.Value, float]] = {}  # each tensor on its grid, and the grid's step

    def layer(self, write: NodeWriter, site: Site, ranges: Ranges) -> None:
        node, grid = site.node, site.grid(Precision.STATIC, self.dialect)
        x, weight, bias = [*node.inputs, None][:3]
        assert x is not None and weight is not None
        if self.isolated or x not in self._twins or self._twins[x][0].graph is not node.graph:
            self._twins[x] = self._rounded(node if self.isolated else _after(x, node), x, ranges.input)
        twin, step = self._twins[x]
        node.replace_input_with(0, twin)
        rounded, offsets = site.weight.rounded(grid), graph.constant(bias)
        # Runtimes with zero points fuse an op only if its bias and result are integers too. Others want neither.
        if self.dialect.zero_points and offsets is not None and offsets.shape == rounded.scales.shape:
            least = np.abs(offsets.numpy()) / (step * _LARGEST_BIAS)
            rounded = rounded if (least <= rounded.scales).all() else by_channel(site.weight.channels(), grid, least)
            scales = rounded.scales * np.float32(step)
            whole = self.storage.add(f"{write.stem}/bias", np.rint(offsets.numpy() / scales).astype(np.int32))
            steps = self.storage.add(f"{write.stem}/bias_scale", scales)
            node.replace_input_with(2, write.op("DequantizeLinear", whole, steps, axis=0))
        node.replace_input_with(1, self.storage.dequantized(write, rounded, site.axis))
        drop_unread(dict.fromkeys(filter(None, [weight, bias])))
        if self.dialect.zero_points and site.use is Use.CONVOLUTION:
            self._round_result(node.outputs[0] if self.isolated else _past_clamp(node.outputs[0]), ranges.output)

    def bridge(self, kept: Collection[str]) -> None:
        """Keep in integers the sums and pools between int8 layers, which would otherwise go to float and back."""
        if self.isolated or not self.dialect.zero_points:
            return
        for node in list(graph.all_nodes(self.storage.model.graph)):
            if node.op_type not in _BRIDGES or node.domain or node.name in kept:
                continue
            twins = [self._twins[value][0] for value in node.inputs if value in self._twins]
            result = _past_clamp(node.outputs[0])
            if len(twins) < len(node.inputs) or result not in self._twins or result.is_graph_output():
                continue
            if any(value.graph is not node.graph for value in (*twins, self._twins[result][0])):
                continue
            for slot, twin in enumerate(twins):
                node.replace_input_with(slot, twin)
            for reader, slot in result.uses():
                if reader.op_type != "QuantizeLinear" and reader.name not in kept:
                    reader.replace_input_with(slot, self._twins[result][0])

    def _round_result(self, value: ir.Value, span: tuple[float, float]) -> None:
        """Make everything read `value` on a grid, under its own name."""
        twin, step = self._rounded(_after(value, None), value, span)
        (quantize,) = [reader for reader in value.consumers() if twin in _readers_results(reader)]
        take_over(value, twin)
        quantize.replace_input_with(0, value)
        give_up_name(value, "float", self.storage.taken)
        self._twins[twin] = twin, step

    def _rounded(self, place: ir.Node | ir.Graph, value: ir.Value, span: tuple[float, float]) -> tuple[ir.Value, float]:
        low, high = min(span[0], 0), max(span[1], 0)
        if self.dialect.zero_points:
            step = np.float32((high - low) / 255) or np.float32(1)
            point: np.generic = np.uint8(round(-low / step))
        else:
            step, point = np.float32(max(high, -low) / 127) or np.float32(1), np.int8(0)
        write = NodeWriter(self.storage.model, place, value.name or "", self.storage.taken)
        grid = (
            self.storage.add(f"{write.stem}/scale", np.array(step)),
            self.storage.add(f"{write.stem}/zero", np.array(point)),
        )
        return write.op("DequantizeLinear", write.op("QuantizeLinear", value, *grid), *grid), float(step)


def _readers_results(node: ir.Node) -> list[ir.Value]:
    return [result for reader in node.outputs[0].consumers() for result in reader.outputs]


def _after(value: ir.Value, reader: ir.Node | None) -> ir.Node | ir.Graph:
    """The first place at which `value` can be read, in the reader's graph."""
    maker = value.producer()
    if reader is not None and (maker is None or maker.graph is not reader.graph):
        assert reader.graph is not None
        return reader.graph[0]
    assert maker is not None and maker.graph is not None
    nodes = iter(maker.graph)
    next(node for node in nodes if node is maker)
    return next(nodes, maker.graph)


def _past_clamp(value: ir.Value) -> ir.Value:
    """The result of the Relu or Clip that alone reads `value`, which an integer kernel gets for free; or `value`."""
    if len(readers := value.consumers()) != 1 or value.is_graph_output() or readers[0].graph is not value.graph:
        return value
    clamps = readers[0].op_type in ("Relu", "Clip") and not readers[0].domain and readers[0].inputs[0] is value
    return readers[0].outputs[0] if clamps else value

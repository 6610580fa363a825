"""Give each chosen node its precision, in the form that the target takes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery import graph
from surgery.edits.precision.harm import expanded
from surgery.edits.precision.quantize.layers import Site, Use, sites_in
from surgery.edits.precision.quantize.precisions import BLOCK_BITS, CONTRIB, STORED_ONLY, Dialect, Precision
from surgery.edits.precision.quantize.rounding import Weights
from surgery.edits.precision.quantize.static import Ranges, StaticWriter
from surgery.edits.precision.quantize.storage import Storage
from surgery.edits.precision.quantize.unfuse import unfuse_residual_norms, unfused
from surgery.graph.opsets.expand import replace
from surgery.graph.opsets.ir_version import oldest_ir_version
from surgery.graph.write import NodeWriter, drop_unread, names_in

_INT8_ACTIVATIONS = 4  # MatMulNBits' accuracy_level


@dataclass(frozen=True)
class Choices:
    """By the names of nodes: their precision, and for each of their sites the ranges, if any feed reached it."""

    precisions: Mapping[str, Precision]
    ranges: Mapping[str, Sequence[Ranges | None]] = field(default_factory=dict)
    kept: Collection[str] = ()


def at_needed_opset(model: ir.Model, precisions: Collection[Precision], dialect: Dialect) -> ir.Model:
    """A copy at the model's own opset, or at the first that has these precisions."""
    return graph.convert_opset(model, max([graph.opset_of(model), *map(dialect.first_opset, precisions)]))


def quantized(
    source: ir.Model, choices: Choices, dialect: Dialect, weights: Weights, taken: set[str], *, isolated: bool = False
) -> tuple[ir.Model, dict[str, list[ir.Node]]]:
    """A quantised copy, and for each chosen node those that now do its work. New names are added to `taken`."""
    model = at_needed_opset(source, set(choices.precisions.values()), dialect)
    taken |= names_in(model.graph)
    writer = _Writer(model, dialect, weights, taken, isolated)
    parts = {
        name: [part for node in nodes for part in writer.opened(node, choices.precisions[name])]
        for name, nodes in _counterparts(source, model, choices.precisions).items()
    }
    made = {name: writer.write(parts[name], choices.precisions[name], choices.ranges.get(name, ())) for name in parts}
    writer.static.bridge(choices.kept)
    if Precision.DYNAMIC in choices.precisions.values() and not isolated:
        unfuse_residual_norms(model, taken, choices.kept)
    model.ir_version = max(model.ir_version, oldest_ir_version(model), 4)
    return model, made


def _counterparts(source: ir.Model, model: ir.Model, names: Collection[str]) -> dict[str, list[ir.Node]]:
    """What the named nodes are in `model`. A new opset may have expanded one, between the same tensors."""
    order = {node: number for number, node in enumerate(graph.all_nodes(model.graph))}
    makers = {value.name: node for node in order for value in node.outputs if value.name}
    found = {}
    for node in (node for node in graph.all_nodes(source.graph) if node.name in names):
        inputs, parts = {value.name for value in graph.reads(node)}, set[ir.Node]()
        pending = [value.name for value in node.outputs]
        while pending:
            if (
                (name := pending.pop()) not in inputs
                and (part := makers.get(name or "")) is not None
                and part not in parts
            ):
                parts.add(part)
                pending += [value.name for value in graph.reads(part)]
        found[node.name or ""] = sorted(parts, key=order.__getitem__)
    return found


class _Writer:
    def __init__(self, model: ir.Model, dialect: Dialect, weights: Weights, taken: set[str], isolated: bool) -> None:
        self.model, self.dialect, self.weights, self.taken = model, dialect, weights, taken
        self.storage = Storage(model, taken)
        self.static = StaticWriter(self.storage, dialect, isolated=isolated)

    def opened(self, node: ir.Node, wanted: Precision) -> list[ir.Node]:
        """The node, or its parts if it is a call or a fused op whose insides have to change."""
        sites = sites_in(self.model, node, self.weights)
        stored_only = all(site.form(wanted, self.dialect) in STORED_ONLY for site in sites)
        if stored_only and all(_slots(node, site) for site in sites):
            return [node]
        parts = []
        for part in expanded(self.model, node, self.taken):
            own = sites_in(self.model, part, self.weights)
            computes = own and own[0].form(wanted, self.dialect) not in STORED_ONLY
            parts += unfused(self.model, own[0], self.taken) if computes else [part]
        return parts

    def write(self, parts: Sequence[ir.Node], wanted: Precision, ranges: Sequence[Ranges | None]) -> list[ir.Node]:
        made = list(parts)
        sites = [(part, site) for part in parts for site in sites_in(self.model, part, self.weights)]
        for number, (part, site) in enumerate(sites):
            form, slots = site.form(wanted, self.dialect), _slots(part, site)
            if form is Precision.FLOAT or not slots:
                continue
            weight = part.inputs[slots[0]]
            assert weight is not None
            write = NodeWriter(self.model, part, weight.name or "", self.taken)
            if form is Precision.STATIC and number < len(ranges) and (found := ranges[number]) is not None:
                self.static.layer(write, site, found)
            elif form is Precision.DYNAMIC:
                self._replace(write, site, self._dynamic(write, site))
            elif form in BLOCK_BITS:
                self._replace(write, site, self._in_blocks(write, site, form))
            elif (
                form is Precision.WEIGHTS
                and site.use is Use.LOOKUP
                and site.node is part
                and self.dialect.folds_weights
            ):
                self._replace(write, site, self._looked_up(write, site, wanted))
            else:
                cast = self.dialect.folds_weights or form is Precision.HALF
                restore = self.storage.scaled if cast else self.storage.dequantized
                restored = restore(write, site.weight.rounded(site.stored_as(wanted, self.dialect)), site.axis)
                for slot in slots:
                    part.replace_input_with(slot, restored)
                drop_unread([weight])
            made += write.written
        return [node for node in made if node.graph is not None and node.op_type != "Constant"]

    def _replace(self, write: NodeWriter, site: Site, result: ir.Value) -> None:
        """Let `result` stand for the site's op, once a Gemm's bias is added, or looked-up rows are made columns."""
        if site.use is Use.LOOKUP and site.axis and (rank := len(graph.dims(site.node.inputs[1]) or ())):
            result = write.op("Transpose", result, perm=[rank, *range(rank)])
        if (bias := [*site.node.inputs, None][2]) is not None:
            result = write.op("Add", result, bias)
        replace(write, site.node, [result])

    def _looked_up(self, write: NodeWriter, site: Site, wanted: Precision) -> ir.Value:
        """Only the rows that are looked up are widened, so the table stays small in memory too."""
        rounded, indices = site.weight.rounded(site.stored_as(wanted, self.dialect)), site.node.inputs[1]
        rows = write.op("Gather", self.storage.by_channel(write, rounded, 0), indices)
        scales = write.op("Gather", self.storage.scales(write, rounded, 1), indices)
        return write.op("Mul", write.op("Cast", rows, to=int(ir.DataType.FLOAT)), scales)

    def _dynamic(self, write: NodeWriter, site: Site) -> ir.Value:
        rounded = site.weight.rounded(site.grid(Precision.DYNAMIC, self.dialect))
        x, step, point = write.node("DynamicQuantizeLinear", site.node.inputs[:1], outputs=3).outputs
        product = write.op("MatMulInteger", x, self.storage.by_channel(write, rounded, 1), point)
        real = write.op("Cast", product, to=int(ir.DataType.FLOAT))
        return write.op("Mul", real, write.op("Mul", step, self.storage.scales(write, rounded)))

    def _in_blocks(self, write: NodeWriter, site: Site, precision: Precision) -> ir.Value:
        grid, inputs = site.grid(precision, self.dialect), site.node.inputs
        rounded = site.weight.rounded(grid)
        if not self.dialect.block_kernels:
            return write.op("MatMul", inputs[0], self.storage.dequantized_blocks(write, site, rounded, grid.bits))
        self.model.opset_imports.setdefault(CONTRIB, 1)
        values, *rest = self.storage.blocks(write, rounded, grid.bits)
        (rows, columns), numbers = site.weight.shape, {"bits": grid.bits, "block_size": grid.block}
        if site.use is Use.LOOKUP:
            op_type, operands = "GatherBlockQuantized", [write.op("Flatten", values), inputs[1], *rest]
        else:
            op_type, operands = "MatMulNBits", [inputs[0], values, *rest]
            numbers |= {"K": columns, "N": rows, "accuracy_level": _INT8_ACTIVATIONS}
        attributes = [ir.AttrInt64(name, number) for name, number in numbers.items()]
        return write.node(op_type, operands, attributes, domain=CONTRIB).outputs[0]


def _slots(node: ir.Node, site: Site) -> list[int]:
    """The inputs of a node, or of a call, at which the site's weight enters."""
    if site.node is node:
        return [site.slot]
    return [slot for slot, value in enumerate(node.inputs) if graph.constant(value) is site.tensor]

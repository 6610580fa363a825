"""A model at a glance: its interface, its size, its cost and its health."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.analysis import costs, health
from surgery.analysis.contents import without_functions
from surgery.analysis.memory import peak_bytes
from surgery.graph.facts import annotation
from surgery.tables import as_text, first_rows, text_table
from surgery.text import counted, in_bytes, listing, sentences

_LARGEST = 5  # layers by operations, and as many by parameters


class Port(NamedTuple):
    """An input or an output. A dynamic size is its name or None, and the shape is None if the rank is unknown."""

    name: str
    dtype: str
    shape: list[int | str | None] | None


class Layer(NamedTuple):
    name: str
    op: str
    parameters: int
    flops: int | None


class Summary:
    """The counts come from shapes, with no run. `problems` reads the weights and runs the model when first asked."""

    def __init__(self, name: str, model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> None:
        """`model` is a private copy."""
        self.name = name
        self.inputs = [_port(value) for value in model.graph.inputs if not value.is_initializer()]
        self.outputs = [_port(value) for value in model.graph.outputs]
        self.opset = graph.opset_of(model)
        self.ir_version = model.ir_version
        self.producer = sentences(model.producer_name or "", model.producer_version or "")
        nodes = [node for node in graph.all_nodes(model.graph) if node.op_type != "Constant"]
        self.op_counts = dict(Counter(node.op_type for node in nodes).most_common())
        bodies = [node for function in model.functions.values() for node in function.graph]
        self.parameters, self.weight_bytes = costs.weight_totals([*model.graph, *bodies])

        sized, self.shapes = costs.at_shapes(model, shapes)
        by_node = costs.flops_by_node(sized)
        self.largest = _largest(nodes, by_node)
        flat = without_functions(sized)
        by_node = costs.flops_by_node(flat)
        self.flops = sum(by_node[node.name or ""] or 0 for node in flat.graph)
        self.peak_bytes = peak_bytes(flat.graph)
        self._uncounted = [node.op_type for node in graph.all_nodes(flat.graph) if by_node[node.name or ""] is None]
        self._loops = any(node.op_type in ("Loop", "Scan") for node in graph.all_nodes(flat.graph))
        self._model = model

    @cached_property
    def _health(self) -> tuple[list[str], list[str]]:
        return health.problems(without_functions(graph.clone(self._model)))

    @property
    def problems(self) -> list[str]:
        return list(self._health[0])

    @property
    def notes(self) -> list[str]:
        """What the counts assume or leave out."""
        notes = []
        if self.shapes:
            notes.append(f"Counted at {costs.shapes_text(self.shapes)}; give `shapes` for other sizes.")
        if self._uncounted:
            ops = listing(dict.fromkeys(self._uncounted), 4)
            notes.append(f"Left out, for an unknown op or size: {counted(len(self._uncounted), 'node')} ({ops}).")
        if self._loops:
            notes.append("A loop's body is counted once.")
        return [*notes, *self._health[1]]

    def to_dict(self) -> dict[str, Any]:
        plain = (
            "name opset ir_version producer op_counts parameters weight_bytes flops peak_bytes shapes problems notes"
        )
        tables = {key: [row._asdict() for row in getattr(self, key)] for key in ("inputs", "outputs", "largest")}
        return {key: getattr(self, key) for key in plain.split()} | tables

    def _headline(self) -> str:
        made = f", from {self.producer}" if self.producer else ""
        ops = counted(sum(self.op_counts.values()), "op")
        return f"{self.name}: {ops} at opset {self.opset}, IR version {self.ir_version}{made}"

    def _tables(self) -> list[list[list[str]]]:
        figures = [
            ["Parameters", "Weights", "Operations", "Peak activations"],
            [
                f"{self.parameters:,}",
                in_bytes(self.weight_bytes),
                f"{costs.quantity(self.flops, 'FLOPs')} ({costs.quantity(self.flops / 2, 'MACs')})",
                in_bytes(self.peak_bytes),
            ],
        ]
        ports = [
            [[side, "Type", "Shape"], *([port.name, port.dtype, _shape_text(port.shape)] for port in ports)]
            for side, ports in (("Input", self.inputs), ("Output", self.outputs))
        ]
        layers = [["Largest layers", "Op", "Parameters", "FLOPs", "Share"]]
        for layer in self.largest:
            flops = "?" if layer.flops is None else costs.quantity(layer.flops)
            share = f"{layer.flops / self.flops:.1%}" if layer.flops and self.flops else ""
            layers.append([layer.name, layer.op, f"{layer.parameters:,}", flops, share])
        return [table for table in (figures, *ports, layers) if len(table) > 1]

    def _ops_text(self) -> str:
        return ", ".join(f"{op} {count:,}" for op, count in self.op_counts.items()) or "none"

    def __str__(self) -> str:
        problems = "\n".join(f"Problem: {problem}" for problem in self.problems) or "No problem found."
        parts = [self._headline(), *map(text_table, self._tables()), f"Ops: {self._ops_text()}", problems]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes)]))

    def __repr__(self) -> str:
        return f"<Summary of {self._headline()}>"

    def _repr_html_(self) -> str:
        def paragraph(label: str, text: str) -> str:
            return f"<p><b>{html.escape(label)}</b> {html.escape(text)}</p>"

        tables = [first_rows(rows[0], rows[1:], len(rows) - 1, "") for rows in self._tables()]
        problems = [paragraph("Problem:", text) for text in self.problems] or [paragraph("No problem found.", "")]
        ending = [paragraph("Ops:", self._ops_text()), *problems, paragraph("", " ".join(self.notes))]
        return as_text("".join([paragraph(self._headline(), ""), *tables, *ending]))


def _largest(nodes: Sequence[ir.Node], flops: Mapping[str, int | None]) -> list[Layer]:
    layers = [
        Layer(node.name or "", node.op_type, costs.weight_totals([node])[0], flops[node.name or ""])
        for node in nodes
        if not graph.subgraphs(node)
    ]
    by_flops = sorted((layer for layer in layers if layer.flops), key=lambda layer: -(layer.flops or 0))
    by_size = sorted((layer for layer in layers if layer.parameters), key=lambda layer: -layer.parameters)
    largest = dict.fromkeys([*by_flops[:_LARGEST], *by_size[:_LARGEST]])
    return sorted(largest, key=lambda layer: -(layer.flops or 0))


def _port(value: ir.Value) -> Port:
    """What the file states, or else what is proven."""
    stated, proven = graph.declared(value), annotation(value)
    kind = stated.type if stated is not None and stated.type.WhichOneof("value") else proven.type
    shaped = next((each.tensor_type for each in (kind, proven.type) if each.tensor_type.HasField("shape")), None)
    return Port(value.name or "", _type_text(kind), None if shaped is None else list(map(_size, shaped.shape.dim)))


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return None if dim.dim_param in ("", "?") else dim.dim_param


def _type_text(kind: onnx.TypeProto) -> str:
    match which := kind.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            dtype = ir.DataType(getattr(kind, which).elem_type)
            return dtype.name.lower() if dtype in (ir.DataType.STRING, ir.DataType.UNDEFINED) else dtype.numpy().name
        case "sequence_type" | "optional_type":
            return f"{which.removesuffix('_type')} of {_type_text(getattr(kind, which).elem_type)}"
        case "map_type":
            return f"map of {_type_text(kind.map_type.value_type)}"
    return "unknown"


def _shape_text(shape: Sequence[int | str | None] | None) -> str:
    return "" if shape is None else f"[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"

"""A graph as the boxes to draw. Constants are rows of the nodes that read them, not boxes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from surgery.analysis import kinds
from surgery.analysis.constants import is_constant_node, stored_tensor
from surgery.graph import FLOATS, content
from surgery.ui.drawing import ops, text

HEADER_HEIGHT = 26
ROW_HEIGHT = 15
MOST_ROWS = 6


@dataclass(eq=False)
class Item:
    """One box. `writes` maps each tensor that it makes to the label of its edges; `facts` go to the browser as is."""

    id: str
    title: str
    kind: str
    reads: tuple[str, ...]
    writes: dict[str, str]
    rows: list[tuple[str, str]] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    node: ir.Node | None = None

    def size(self) -> tuple[int, int]:
        rows = (text.width(key, 10.5) + text.width(value, 10.5) + 28 for key, value in self.rows)
        widest = max(64, text.width(self.title, 12.5) + (44 if "opens" in self.facts else 24), *rows)
        return math.ceil(widest / 8) * 8, HEADER_HEIGHT + (len(self.rows) * ROW_HEIGHT + 7 if self.rows else 0)


def bodies(node: ir.Node) -> dict[str, ir.Graph]:
    """The subgraphs of an If, Loop or Scan, by attribute."""
    return {n: a.value for n, a in node.attributes.items() if a.type == ir.AttributeType.GRAPH and not a.is_ref()}


def captured(node: ir.Node) -> Iterator[ir.Value]:
    """The values that a node's subgraphs read from outside."""
    for body in bodies(node).values():
        inner = [value for child in body for value in (*child.inputs, *captured(child))]
        yield from (value for value in (*inner, *body.outputs) if value is not None and value.graph is not body)


class ItemMaker:
    """Makes a graph's items, and keeps each until it is told to forget it."""

    def __init__(self, opsets: Mapping[str, int], functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> None:
        self._opsets = opsets
        self._functions = functions
        self._known: dict[ir.Node, Item | None] = {}  # None for a constant
        self._terminals: dict[tuple[str, ir.Value, str | None], Item] = {}

    def forget(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self._known.pop(node, None)

    def items(self, graph: ir.Graph) -> list[Item]:
        """The boxes in an order where each follows those that it reads."""
        known, had_items = self._known, bool(self._known)
        nodes: list[Item] = []
        for index, node in enumerate(graph):
            if node not in known:
                hidden = is_constant_node(node) and stored_tensor(node.outputs[0]) is not None
                known[node] = None if hidden else self._node(node, node.name or f"{node.op_type} #{index}")
            if (item := known[node]) is not None:
                nodes.append(item)
                if item.kind == "control":  # Its bodies can change without it.
                    del known[node]
        inputs = [self._terminal("input", value) for value in graph.inputs if value.const_value is None]
        outputs = [self._terminal("output", value) for value in dict.fromkeys(graph.outputs)]
        made = {tensor for item in (*inputs, *nodes) for tensor in item.writes}
        missing = {tensor for item in (*nodes, *outputs) for tensor in item.reads} - made
        if missing:
            read = [value for node in graph for value in (*node.inputs, *captured(node))] + list(graph.outputs)
            outer = dict.fromkeys(value for value in read if value is not None and value.name in missing)
            if had_items and missing - {value.name for value in outer}:  # A kept item reads a tensor by its old name.
                self._known = {}
                return self.items(graph)
            inputs += [self._terminal("outer", value) for value in outer]
        return inputs + nodes + outputs

    def _terminal(self, role: str, value: ir.Value) -> Item:
        key = role, value, value.name
        if key not in self._terminals:
            name, (full, short) = value.name or "", text.type_texts(value)
            item = Item(f"⟨{role}⟩{name}", text.clip(name, 28), role, (), {}, facts={"tensor": name})
            if role == "output":
                item.reads, item.facts["ins"] = (name,) if stored_tensor(value) is None else (), [[role, name, full]]
            else:
                item.writes, item.facts["outs"] = {name: short}, [[role, name, full]]
            self._terminals[key] = item
        return self._terminals[key]

    def _node(self, node: ir.Node, name: str) -> Item:
        op, version = node.op_type, self._opsets.get(node.domain)
        function = self._functions.get(node.op_identifier())
        in_slots = ops.slots(node.domain, op, version, "inputs", len(node.inputs))
        if function is not None and len(function.inputs) >= len(node.inputs):
            in_slots = tuple(value.name or "" for value in function.inputs)
        reads, rows, ins, outs, writes = [], [], [], [], {}
        for slot, value in zip(in_slots, node.inputs, strict=False):
            if value is None or not value.name:
                continue
            tensor = stored_tensor(value)
            if tensor is None:
                reads.append(value.name)
                ins.append([slot, value.name, text.type_texts(value)[0]])
            else:
                shown = text.tensor_text(tensor)
                ins.append([slot, value.name, text.tensor_type(tensor), text.clip_values(shown, 80)])
                if tensor.size:
                    rows.append((slot, shown))
        if len(rows) > 2 and len({shown for _, shown in rows}) == 1:  # A normalisation's four vectors take one row.
            rows = [(" ".join(slot for slot, _ in rows), rows[0][1])]
        out_slots = ops.slots(node.domain, op, version, "outputs", len(node.outputs))
        for slot, value in zip(out_slots, node.outputs, strict=True):
            if value.name:
                full, writes[value.name] = text.type_texts(value)
                outs.append([slot, value.name, full])
        attributes = {a.name: text.attribute_text(a) for a in node.attributes.values()}
        rows += [(a.name, attributes[a.name]) for a in node.attributes.values() if ops.is_informative(node, a, version)]
        facts: dict[str, Any] = {"op": op, "ins": ins, "outs": outs}
        if attributes:
            facts["attrs"] = [[key, text.clip_values(value, 200)] for key, value in attributes.items()]
        kind = "function" if function is not None else kinds.kind(op)
        if not any(value.dtype in FLOATS or content(value) is None for value in node.outputs):
            kind = "shape"  # Nodes that only compute sizes are grey, so that the others stand out.
        if opens := ["function"] if function is not None else list(bodies(node)):
            facts["opens"] = opens
            reads += [value.name or "" for value in captured(node) if stored_tensor(value) is None]
            kind = "function" if function is not None else "control"
        if len(rows) > MOST_ROWS:
            rows[MOST_ROWS - 1 :] = [("", f"{len(rows) - MOST_ROWS + 1} more")]
        rows = [(text.clip(key, 22), text.clip_values(value, 26)) for key, value in rows]
        return Item(name, text.clip(op, 30), kind, tuple(dict.fromkeys(reads)), writes, rows, facts, node)

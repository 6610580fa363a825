"""Search what is not drawn: other graphs, the bodies of functions, and collapsed layers. The page searches the rest."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from surgery.analysis import kinds
from surgery.analysis.constants import is_constant_node, stored_tensor
from surgery.ui.drawing import text
from surgery.ui.drawing.items import bodies
from surgery.ui.viewer import Trail, Viewer, node_id


def hidden_matches(viewer: Viewer, query: str) -> Iterator[dict[str, Any]]:
    """Each node or tensor that matches, with the `trail` to its graph and the `node` to show there."""
    needle = query.lower()
    shape = _sizes(needle) if re.search(rf"[\d?,{text.TIMES}]", needle) else None
    collapsed = {name: item.title for item in viewer.items.values() for name in item.facts.get("members", ())}
    ports = (
        item.facts.get(side, ()) for item in viewer.items.values() if item.node is None for side in ("ins", "outs")
    )
    drawn = {port[1] for side in ports for port in side}
    seen: set[ir.Value] = set()
    for trail, where, graph in _graphs(viewer.model, viewer.model.graph, (), "the main graph", set()):
        is_on_show = graph is viewer.graph
        for at, node in enumerate(graph):
            name = node_id(node, at)
            if is_constant_node(node) or (is_on_show and name not in collapsed):
                continue
            place = {"trail": viewer.trail if is_on_show else trail, "node": name}
            place["note"] = f"in {collapsed[name] if is_on_show else where}"
            if is_found := needle in name.lower() or needle in node.op_type.lower():
                yield place | {"kind": kinds.kind(node.op_type), "title": node.op_type, "name": name, "isTensor": False}
            sources = (
                each
                for each in node.inputs
                if each is not None and (each.producer() is None or stored_tensor(each) is not None)
            )
            for value in (*node.outputs, *sources):
                if not value.name or value in seen or (is_on_show and value.name in drawn):
                    continue
                lowered = value.name.lower()
                fits = shape is not None and shape in _sizes(text.type_texts(value)[0].lower())
                if fits or lowered == needle or (needle in lowered and not is_found):
                    seen.add(value)
                    title = "tensor" if stored_tensor(value) is None else "weight"
                    yield place | {"kind": "outer", "title": title, "name": value.name, "isTensor": True}


def _sizes(shape: str) -> str:
    """A shape as x-separated sizes, as static/panels/search.js compares them."""
    return "x" + re.sub(rf"\s*[,{text.TIMES}]\s*", "x", re.sub(r"^\w*\[|\]$", "", shape)) + "x"


def _graphs(
    model: ir.Model, graph: ir.Graph, trail: Trail, where: str, entered: set[ir.OperatorIdentifier]
) -> Iterator[tuple[Trail, str, ir.Graph]]:
    """A graph and all those inside it. A function's body comes once, by way of its first call."""
    yield trail, where, graph
    for at, node in enumerate(graph):
        for part, body in bodies(node).items():
            yield from _graphs(model, body, (*trail, (node_id(node, at), part)), part, entered)
        if (key := node.op_identifier()) in model.functions and key not in entered:
            entered.add(key)
            inner = (*trail, (node_id(node, at), "function"))
            yield from _graphs(model, model.functions[key].graph, inner, node.op_type, entered)

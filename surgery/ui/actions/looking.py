"""Actions that move around a model and read it."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.text import choose
from surgery.ui import details, overlays
from surgery.ui.actions.registry import action
from surgery.ui.context import Desk, Job
from surgery.ui.drawing.items import Item, stored


@action(redraws=True)
def open_(desk: Desk, node: str, part: str) -> None:
    desk.viewer.open(node, part)


@action(redraws=True)
def back(desk: Desk, depth: int) -> None:
    desk.viewer.back(depth)


@action(redraws=True)
def fold(desk: Desk, folded: bool) -> None:
    if desk.against is not None:
        raise SurgeryError("A diff cannot be collapsed. Show one of the models on its own for that.")
    desk.viewer.fold(folded)


@action(redraws=True)
def diff(desk: Desk, shown: bool) -> None:
    desk.viewer.shows_diff = shown


@action(redraws=True)
def reveal(desk: Desk, node: str) -> None:
    desk.viewer.reveal(node)


@action()
def search(desk: Desk, query: str) -> list[dict[str, str]]:
    return desk.viewer.search_hidden(query)


@action()
def model(desk: Desk) -> dict[str, Any]:
    return details.model_details(desk.editor._model)


@action()
def node(desk: Desk, id: str) -> dict[str, Any]:
    item = desk.viewer.item(id)
    if item.node is None:
        return {"contents": details.contents(_nodes(desk, item))}
    return details.node_details(item.node, desk.editor._model) | {"editable": desk.can_edit}


@action(in_background=True)
def cost(desk: Desk, job: Job, id: str | None) -> list[tuple[str, str]]:
    """The parameters and FLOPs of a node, a collapsed layer or the whole model."""
    flops = None if desk.viewer.is_in_function else desk.flops()
    with desk.editor._lock:
        nodes = list(desk.editor._model.graph) if id is None else _nodes(desk, desk.viewer.item(id))
        is_removed = id is not None and desk.viewer.item(id).facts.get("status") == "removed"
        return details.cost_facts(nodes, None if is_removed else flops)


@action(in_background=True)
def tensor(desk: Desk, job: Job, name: str) -> dict[str, Any]:
    with desk.editor._lock:
        value = desk.viewer.value(name)
        weight = stored(value)
        answer = details.tensor_details(value, desk.editor._model) | {"editable": desk.can_edit}
        if (ranges := desk.editor.ranges) is not None and name in ranges and not desk.viewer.is_in_function:
            answer["range"] = [
                ("Sizes", str(ranges[name])),
                *[("Note", "collected before the last change")] * ranges.stale,
            ]
    return answer | ({} if weight is None else details.weight_details(weight))


@action(in_background=True)
def overlay(desk: Desk, job: Job, name: str) -> overlays.Overlay:
    return overlays.BY_NAME[choose("overlay", name, list(overlays.BY_NAME))](desk)


def _nodes(desk: Desk, item: Item) -> list[ir.Node]:
    members = [desk.viewer.item(name) for name in item.facts.get("members", ())] or [item]
    return [member.node for member in members if member.node is not None]

"""Actions that move around a model and read it."""

from __future__ import annotations

from typing import Any

import onnx_ir as ir

from surgery.analysis.constants import stored_tensor
from surgery.errors import SurgeryError
from surgery.text import choose
from surgery.ui import details, layer_overlays, overlays
from surgery.ui.actions.registry import action
from surgery.ui.context import Context, Job
from surgery.ui.drawing.items import Item
from surgery.ui.search import hidden_matches


@action(redraws=True)
def open_(context: Context, node: str, part: str) -> None:
    context.viewer.open(node, part)


@action(redraws=True)
def back(context: Context, depth: int) -> None:
    context.viewer.back(depth)


@action(redraws=True)
def fold(context: Context, folded: bool) -> None:
    if context.against is not None:
        raise SurgeryError("A diff cannot be collapsed. Show one of the models on its own for that.")
    context.viewer.fold(folded)


@action(redraws=True)
def diff(context: Context, shown: bool) -> None:
    context.viewer.shows_diff = shown


@action(redraws=True)
def reveal(context: Context, node: str) -> None:
    context.viewer.reveal(node)


@action()
def search(context: Context, query: str, most: int) -> dict[str, Any]:
    hits = list(hidden_matches(context.viewer, query))
    return {"hits": hits[:most], "total": len(hits)}


@action(redraws=True)
def go_to(context: Context, graphs: list[str], parts: list[str], node: str) -> None:
    """`graphs` are the nodes to open on the way, and `parts` what to enter in each."""
    context.viewer.go_to(tuple((str(name), str(part)) for name, part in zip(graphs, parts, strict=False)), node)


@action()
def model(context: Context) -> dict[str, Any]:
    return details.model_details(context.store.model)


@action()
def node(context: Context, id: str) -> dict[str, Any]:
    item = context.viewer.item(id)
    if item.node is None:
        return {"contents": details.contents(_nodes(context, item))}
    return details.node_details(item.node, context.store.model) | {"editable": context.can_edit}


@action(in_background=True)
def cost(context: Context, job: Job, id: str | None) -> list[tuple[str, str]]:
    """The parameters and FLOPs of a node, a collapsed layer or the whole model."""
    flops = None if context.viewer.is_in_function else context.flops()
    with context.store.lock:
        nodes = list(context.store.model.graph) if id is None else _nodes(context, context.viewer.item(id))
        is_removed = id is not None and context.viewer.item(id).facts.get("status") == "removed"
        return details.cost_facts(nodes, None if is_removed else flops)


@action(in_background=True)
def tensor(context: Context, job: Job, name: str) -> dict[str, Any]:
    with context.store.lock:
        value = context.viewer.value(name)
        weight = stored_tensor(value)
        answer: dict[str, Any] = details.tensor_details(value, context.store.model) | {"editable": context.can_edit}
        if (ranges := context.editor.ranges) is not None and name in ranges and not context.viewer.is_in_function:
            answer["range"] = [("Sizes", str(ranges[name]))]
            if ranges.stale:
                answer["range"].append(("Note", "collected before the last change"))
    return answer | ({} if weight is None else details.weight_details(weight))


@action(in_background=True)
def overlay(context: Context, job: Job, name: str) -> overlays.Overlay:
    makers = overlays.BY_NAME | {
        "precision": layer_overlays.precision,
        "harm": layer_overlays.harm,
        "values": lambda _: _value_ranges(context, job),
    }
    return makers[choose("overlay", name, list(makers))](context)


def _value_ranges(context: Context, job: Job) -> overlays.Overlay:
    from surgery.ui.values import ranges

    with context.looking.run(job.cancel) as (run, runner):
        return ranges.overlay(run, runner, {} if context.viewer.is_in_function else context.viewer.items)


def _nodes(context: Context, item: Item) -> list[ir.Node]:
    members = [context.viewer.item(name) for name in item.facts.get("members", ())] or [item]
    return [member.node for member in members if member.node is not None]

"""Actions that decide on proposals, and show what they would do."""

from __future__ import annotations

from typing import Any

from surgery.graph import content, count_ops
from surgery.rewrite.fragment import Fragment
from surgery.ui import history
from surgery.ui.actions.registry import action
from surgery.ui.context import Context
from surgery.ui.drawing.items import ItemMaker
from surgery.ui.drawing.scene import thumbnail

MOST_IN_FULL = 18


@action(redraws=True)
def scan(context: Context) -> None:
    """Asked once after a large model's first drawing. The redraw that follows finds the other proposals."""
    if context.autosave is not None:
        context.autosave.prepare()


@action(redraws=True)
def approve(context: Context, id: str) -> None:
    context.editor.approve(id)


@action(redraws=True)
def reject(context: Context, id: str) -> None:
    context.editor.reject(id)


@action(redraws=True)
def restore(context: Context, id: str) -> None:
    context.editor.restore(id)


@action(redraws=True)
def approve_all(context: Context, rule: str | None) -> dict[str, Any]:
    """Returns how many proposals were approved, and the ids of those that a rejection held back."""
    approved = context.editor.approve_all(rule)
    left = (proposal for proposal in context.editor.proposals if proposal.exact and rule in (None, proposal.rule))
    return {"approved": len(approved), "heldBack": [proposal.id for proposal in left if proposal.held_back_by]}


@action(redraws=True)
def undo(context: Context) -> str | None:
    """Returns what was taken back, in words."""
    words = history.in_words(context.store.next_undo())
    context.editor.undo()
    return words


@action(redraws=True)
def undo_step(context: Context, id: str) -> None:
    context.editor.undo(id)


@action(redraws=True)
def redo(context: Context) -> str | None:
    """Returns what came back, in words."""
    words = history.in_words(context.store.next_redo())
    context.editor.redo()
    return words


@action()
def dependents(context: Context, id: str) -> list[dict[str, str]]:
    return [{"title": step.title, "detail": step.detail} for step in context.editor.dependents(id)]


@action(redraws=True)
def set_opset(context: Context, opset: int) -> int:
    """Returns how many steps no longer apply."""
    return len(context.editor.set_opset(opset))


@action()
def preview(context: Context, id: str, is_step: bool, part: int) -> dict[str, Any]:
    subject = context.subject(id, is_step)
    if not (changes := subject.changes):
        return {"parts": 0, "nodes": subject.nodes}
    change = changes[part % len(changes)]
    return {
        "before": _thumbnail(change.before),
        "after": _thumbnail(change.after),
        "label": change.label,
        "parts": len(changes),
        "nodes": [op.name for op in change.after.ops] if is_step else change.nodes,
    }


def _thumbnail(fragment: Fragment) -> dict[str, Any]:
    model = fragment.to_model()
    items = ItemMaker(model.opset_imports, model.functions).items(model.graph)
    sizes = [item for item in items if item.node and all(content(value) is not None for value in item.node.outputs)]
    # A large block is easier to recognise without the nodes that only compute sizes.
    left_out = set(sizes) if len(items) > MOST_IN_FULL and len(sizes) < count_ops(model) - 2 else set()
    items = [item for item in items if item not in left_out]
    for item in items:
        if item.node is None:
            item.title, item.kind = "in" if item.writes else "out" if item.reads else "constant", "outer"
    return thumbnail(items) | {"ops": count_ops(model), "leftOut": len(left_out)}

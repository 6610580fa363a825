"""Actions that decide on proposals, and show what they would do."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

from surgery.errors import SurgeryError
from surgery.graph import content, count_ops
from surgery.history.rows import Row
from surgery.rewrite.fragment import Fragment
from surgery.text import choose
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
    """Returns how many were approved, and the ids of those left because of a rejection or a failed check."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the page says it
        approved = context.editor.approve_all(rule)
    left = [proposal for proposal in context.editor.proposals if proposal.exact and rule in (None, proposal.rule)]
    failed = context.store.failed_rules
    return {
        "approved": len(approved),
        "heldBack": [proposal.id for proposal in left if proposal.held_back_by],
        "failed": [proposal.id for proposal in left if proposal.rule in failed],
    }


@action(redraws=True)
def undo(context: Context, expected: str | None = None) -> dict[str, str | None]:
    """Returns what was taken back, in words, and its proposal if it had just one."""
    rows = context.store.next_undo()
    words = _as_expected(rows, expected, "undone")
    context.editor.undo()
    return {"words": words, "proposal": rows[0].id if len(rows) == 1 else None}


@action(redraws=True)
def redo(context: Context, expected: str | None = None) -> dict[str, str | None]:
    """Returns what came back, in words."""
    words = _as_expected(context.store.next_redo(), expected, "redone")
    context.editor.redo()
    return {"words": words}


def _as_expected(rows: Sequence[Row], expected: str | None, verb: str) -> str | None:
    """The rows in words. A click waits while a cell runs, so they may not be those that its button named."""
    words = history.in_words(rows)
    if expected not in (None, words):
        raise SurgeryError(f"Nothing was {verb}: the history has changed, and {expected} is no longer next.")
    return words


@action(redraws=True)
def undo_step(context: Context, id: str, dropping: str = "") -> dict[str, Any] | None:
    """Returns a question, and changes nothing, if later steps would go too."""
    if question := history.unless_agreed(context.editor.dependents(id), dropping):
        return question
    context.editor.undo(id)
    return None


class _NotAgreedError(Exception):
    """Rolls a transaction back."""


@action(redraws=True)
def set_option(context: Context, name: str, value: str | int, dropping: str = "") -> dict[str, Any] | None:
    """Change the opset, target or strategy. Returns a question, and changes nothing, if steps would be lost."""
    option, question = choose("option", name, ["opset", "target", "strategy"]), None
    with contextlib.suppress(_NotAgreedError), context.store.changing() as transaction:
        if question := history.unless_agreed(transaction.set_options(**{option: value}), dropping):
            raise _NotAgreedError
    return question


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

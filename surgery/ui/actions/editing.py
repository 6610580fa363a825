"""Actions that edit by hand, and that carry a review over to another day or another export."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from surgery.errors import SurgeryError
from surgery.ui.actions.registry import action
from surgery.ui.context import Context, Job

if TYPE_CHECKING:
    from surgery.history.recipe.replay import Replay

HAND_EDITS = {
    *("cut", "expose", "set_inputs", "set_outputs", "rename", "set_shape", "freeze", "set_metadata"),
    *("set_attribute", "set_weight", "bypass", "delete", "insert", "replace", "fuse", "expand"),
}


@action(in_background=True, redraws=True)
def edit(context: Context, job: Job, call: str, arguments: list[Any]) -> dict[str, Any]:
    """In the background, because some edits run the model to prove themselves."""
    if call not in HAND_EDITS:
        raise SurgeryError(f"{call} is not a hand edit.")
    method = getattr(context.editor, call)
    try:
        inspect.signature(method).bind(*arguments)
    except TypeError as error:
        raise SurgeryError(f"{call} was not given what it takes: {error}.") from None
    step = method(*arguments)
    return {"title": step.title, "detail": step.detail, "exact": step.exact, "nodes": list(step.nodes)}


@action(in_background=True, redraws=True)
def to_fp16(context: Context, job: Job, budget: str, weights_only: bool, keep_io_types: bool) -> dict[str, Any]:
    try:
        limit = float(budget) if budget.strip() else None
    except ValueError:
        raise SurgeryError(f"The error budget is a number such as 0.02, not {budget!r}.") from None
    step = context.editor.to_fp16(
        limit, weights_only=weights_only, keep_io_types=keep_io_types, progress=job.progress, cancel=job.cancel
    )
    return {"detail": step.detail, "wide": len(step.notes)}


@action()
def script(context: Context) -> str:
    return context.editor.to_python()


@action(in_background=True, redraws=True)
def replay(context: Context, job: Job, path: str, partial: bool) -> dict[str, Any]:
    return _outcome(context.editor.replay(path.strip(), partial=partial, progress=job.progress, cancel=job.cancel))


@action(in_background=True, redraws=True)
def resume(context: Context, job: Job, accept: bool) -> dict[str, Any] | None:
    """Answer the offer to restore the decisions of an earlier kernel."""
    if context.autosave is None:
        raise SurgeryError("A comparison has no decisions to restore.")
    if accept:
        return _outcome(context.autosave.restore())
    context.autosave.discard()
    return None


def _outcome(replayed: Replay) -> dict[str, Any]:
    return {"steps": len(replayed.steps), "problems": [str(problem) for problem in replayed.problems]}

"""Actions that edit by hand, and that carry a review over to another day or another export."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from surgery.errors import SurgeryError
from surgery.text import choose
from surgery.ui import state
from surgery.ui.actions.registry import action
from surgery.ui.context import Context, Job
from surgery.ui.wording import for_page

if TYPE_CHECKING:
    import onnx_ir as ir

    from surgery.edits.reshape.choices import Suspect
    from surgery.history.autosave import Autosave
    from surgery.history.recipe.replay import Replay


@action(in_background=True, redraws=True)
def edit(context: Context, job: Job, call: str, arguments: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """The step, or a question whose answers go into `keywords`. In the background, since some edits run the model."""
    from surgery.edits import EDITS
    from surgery.edits.annotations import UnknownRankError
    from surgery.edits.reshape.choices import FollowError

    if call not in EDITS or not EDITS[call].offered:
        raise SurgeryError(f"{call} is not a hand edit.")
    method = getattr(context.editor, call)
    for keyword in keywords:
        choose(f"argument of {call} called", keyword, list(EDITS[call].kinds))
    try:
        inspect.signature(method).bind(*arguments, **keywords)
    except TypeError as error:
        raise SurgeryError(f"{call} was not given what it takes: {error}.") from None
    try:
        step = method(*arguments, **keywords)
    except FollowError as error:
        return {"undecided": [_undecided(node, suspects) for node, suspects in error.questions.items()]}
    except UnknownRankError as error:
        if "shapes" in EDITS[call].kinds:
            return {"unranked": error.tensor}
        raise SurgeryError(f"The rank of {error.tensor!r} is not known. Expose it as an output first.") from None
    return {"id": step.id, "title": step.title, "detail": step.detail, "exact": step.exact, "nodes": list(step.nodes)}


@action()
def halves(context: Context, name: str) -> tuple[dict[str, list[str]], ...]:
    """The arguments of the cuts that leave the front and the back, if the model is split after this tensor."""
    from surgery.edits.building.split import cuts_after
    from surgery.edits.draft import Draft

    return cuts_after(Draft(context.store.workspace), [name])


def _undecided(node: ir.Node, suspects: list[Suspect]) -> dict[str, Any]:
    what = " and ".join(dict.fromkeys(each.what for each in suspects))
    return {"node": node.name, "op": node.op_type, "what": what, "canFollow": all(each.mend for each in suspects)}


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


@action()
def saved_reviews(context: Context) -> list[dict[str, Any]]:
    return state.saved_reviews(_autosave(context))


@action(in_background=True, redraws=True)
def restore_review(context: Context, job: Job, id: str) -> dict[str, Any]:
    """Make a saved review's decisions again, as far as they still apply. The review stays saved."""
    autosave = _autosave(context)
    replayed = context.editor.replay(autosave.find(id).recipe, partial=True, progress=job.progress, cancel=job.cancel)
    autosave.offers_restore = False
    return _outcome(replayed)


@action(redraws=True)
def discard_review(context: Context, id: str) -> list[dict[str, Any]]:
    """Returns the reviews that are left."""
    _autosave(context).discard(id)
    return saved_reviews(context)


@action(redraws=True)
def dismiss_offer(context: Context) -> None:
    _autosave(context).offers_restore = False


def _autosave(context: Context) -> Autosave:
    if context.autosave is None:
        raise SurgeryError("A comparison has no saved reviews.")
    return context.autosave


def _outcome(replayed: Replay) -> dict[str, Any]:
    return {"steps": len(replayed.steps), "problems": [for_page(str(problem)) for problem in replayed.problems]}

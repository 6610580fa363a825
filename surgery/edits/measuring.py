"""The edits that run the model when they are first made. Undo and redo repeat them without running anything."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from surgery import graph
from surgery.edits.annotations import UnknownRankError
from surgery.edits.definition import HandEdit
from surgery.edits.draft import Draft
from surgery.edits.precision.search import Search
from surgery.edits.precision.to_fp16 import structure_digest, weights_digest
from surgery.edits.reshape.trial_runs import Changes, prove
from surgery.errors import SurgeryError
from surgery.run.runner import Runner
from surgery.run.settings import Settings
from surgery.run.subject import Subject

Subjects = Callable[[Runner], Subject]  # gives the model before the edit, with its feeds


def proved(action: HandEdit, draft: Draft, subjects: Subjects, settings: Settings) -> HandEdit:
    changes = Changes(draft.before, draft.model)
    if not changes.old:
        return action
    with Runner(settings) as runner:
        return replace(action, remark=prove(runner, subjects(runner), draft.model, changes))


def ranked(action: HandEdit, unknown: UnknownRankError, subjects: Subjects, settings: Settings) -> HandEdit:
    """A cut or exposure with the rank that one more of its tensors has on every feed."""
    with Runner(settings) as runner:
        capture = subjects(runner).capture(runner)
        capture.fetch(runner, [unknown.tensor])
    if len(ranks := {value.ndim for value in capture.get(unknown.tensor).values()}) != 1:
        raise unknown
    shapes = {**(action.get("shapes") or {}), unknown.tensor: [None] * ranks.pop()}
    return replace(action, arguments={**action.arguments, "shapes": shapes})


def measured(action: HandEdit, draft: Draft, subjects: Subjects, settings: Settings) -> HandEdit:
    """`to_fp16` with its measurements, which are kept if they were made on these very weights."""
    model, budget = draft.model, action.get("budget")
    digests = {"structure": structure_digest(model), "weights": weights_digest(model)}
    if (old := action.get("measured")) is not None and all(old[key] == digests[key] for key in digests):
        return action
    kept = [draft.node(name) for name in action.get("keep")]
    with Runner(settings) as runner:
        search = Search(model, runner, subjects(runner), action.get("weights_only"))
        for node in kept:
            search.keep(node, "it was listed in `keep`")
        search.check_weights()
        remark = _run(search, budget)
    entries = [
        {"node": node.name, "number": number, "weights": node in search.full, "why": search.wide[node]}
        for number, node in enumerate(graph.all_nodes(model.graph))
        if node in search.wide
    ]
    return replace(action, arguments={**action.arguments, "measured": {**digests, "float32": entries}}, remark=remark)


def _run(search: Search, budget: float | None) -> str:
    if problem := search.trials.problem:
        if budget is not None:
            raise SurgeryError(
                f"Half precision is checked by running the model, and {problem}. "
                "With budget=None, only the weights are checked."
            )
        return "the activations were not measured, since the model does not run here"
    if not search.weights_only:
        search.check_ranges()
    return f"error {search.error() if budget is None else search.meet(budget):.1e}"

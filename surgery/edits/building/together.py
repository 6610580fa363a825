"""Several edits as one step, for those that leave a valid model only as a whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from surgery import graph
from surgery.edits.definition import EDIT_LIST, HandEdit, edit
from surgery.edits.draft import Draft, ModelCopy
from surgery.edits.interface import measure_ranks
from surgery.edits.still_runs import run_if_at_risk
from surgery.errors import SurgeryError

_SHARED_CHECKS = (None, run_if_at_risk, measure_ranks)  # the one run at the end stands in for these


def refuse_if_alone(part: HandEdit) -> None:
    if part.definition.prepare not in _SHARED_CHECKS or part.parts:
        raise SurgeryError(f"{part.name} measures the model by itself. Call it before or after the `together` block.")


@edit("Several edits", local=True, since=2, prepare=run_if_at_risk, offered=False, edits=EDIT_LIST)
def together(draft: Draft, edits: Sequence[Mapping[str, Any]]) -> None:
    whole = HandEdit("together", {"edits": edits}, observed=draft.observed)
    parts, pieces = whole.parts, list[Draft]()
    start, done = ModelCopy(draft.before, draft.taken, draft.target), 0
    while done < len(parts):
        piece, done = _next_piece(start, whole, done, len(parts))
        pieces.append(piece)
        start = ModelCopy(piece.model, {*piece.taken, *piece.values, *piece.nodes}, draft.target)
    draft.model, draft.graph = start.model, start.model.graph
    draft.index()
    for piece in pieces:
        draft.touched += [draft.nodes[name] for node in piece.touched if (name := node.name or "") in draft.nodes]
        draft.warnings += piece.warnings
        draft.renames = _one_after_another(draft.renames, piece.renames)
    unranked = {value.name for piece in pieces for value in piece.unranked}
    draft.unranked += [value for value in draft.graph.outputs if value.name in unranked]
    draft.exact = all(piece.exact for piece in pieces)
    draft.subject, draft.detail = pieces[0].subject, "; ".join(piece.detail for piece in pieces)
    if any(piece.stage or piece.reference for piece in pieces):
        draft.parts = [(whole.step_of(piece), piece.model) for piece in pieces]


def _next_piece(start: ModelCopy, whole: HandEdit, first: int, end: int) -> tuple[Draft, int]:
    """The finished draft of as many edits from `first` on as are checked as one, and the index of the next.

    An edit that parity holds against a reference of its own is a piece by itself.
    """
    piece, parts, subject, details = Draft(start, whole.observed), whole.parts, "", []
    tensors, renames = set(piece.values), dict[str, str]()
    for index in range(first, end):
        _make(piece, parts[index], f"Edit {index + 1} of {len(parts)}")
        renames, piece.renames = _one_after_another(renames, piece.renames), {}
        subject = subject or piece.subject
        details.append(f"{parts[index].name} {piece.detail}")
        if piece.stage or piece.reference:
            if index > first:
                return _next_piece(start, whole, first, index)
            break
    piece.renames = {old: new for old, new in renames.items() if old in tensors}
    piece.subject, piece.detail, piece.reshapes = subject, "; ".join(details), True
    piece.finish()
    if not piece.stage:
        _declare_new_outputs(piece, {piece.renames.get(name, name) for name in tensors})
    return piece, first + len(details)


def _make(piece: Draft, part: HandEdit, label: str) -> None:
    try:
        refuse_if_alone(part)
        part.definition.function(piece, **part.arguments)
    except SurgeryError as error:
        error.args = (f"{label}, {part.name}: {error}",)
        raise
    graph.infer(piece.model)
    piece.index()


def _declare_new_outputs(piece: Draft, tensors_before: set[str]) -> None:
    """An edit may have changed the type or shape of an output that an earlier one declared."""
    old = {piece.renames.get(value.name or "", value.name) for value in piece.before.graph.outputs}
    for value in piece.graph.outputs:
        if value.name not in old and not value.is_graph_input():
            piece.declare_output(value)
        if value.name not in tensors_before:
            piece.exact = False


def _one_after_another(first: Mapping[str, str], then: Mapping[str, str]) -> dict[str, str]:
    renames = {old: then.get(new, new) for old, new in first.items()}
    renames |= {old: new for old, new in then.items() if old not in first.values()}
    return {old: new for old, new in renames.items() if old != new}

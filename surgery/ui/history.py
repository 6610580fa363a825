"""The history as the History tab lists it, and in the words that Undo and Redo use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from surgery.history.rows import Row, place_in
from surgery.rewrite.step import Step
from surgery.text import counted

_VERBS = {"rejection": "Rejected", "restore": "Reopened", "dropped": "Dropped"}
_NOUNS = {"step": "step", "rejection": "rejection", "dropped": "dropped decision"}
_WHOLE_MODEL = "the whole model"


def place_of(name: str) -> str:
    """Where a proposal or a step is, from its id."""
    return _short(place_in(name))


def _short(place: str) -> str:
    return place.removesuffix("_output_0")  # PyTorch's exporter ends nearly every name so


def listed(rows: Sequence[Row], steps: Sequence[Step]) -> list[dict[str, Any]]:
    """Each row as the `Decision` of static/types.d.ts."""
    index = {step.id: at for at, step in enumerate(steps)}
    decisions = []
    for row in rows:
        at = index.get(row.id) if row.kind == "step" and row.in_force else None
        title, detail, place = row.title, row.detail, _short(row.place) or _WHOLE_MODEL
        if row.kind in _VERBS:
            title, detail = f"{_VERBS[row.kind]} {title}", ""
        elif row.kind == "profile":
            detail, place = "", detail  # which names the inputs
        decisions.append(
            {
                "kind": "edit" if at is not None and steps[at].by_hand else row.kind,
                "call": row.call,
                "title": title,
                "detail": detail,
                "place": place,
                "inForce": row.in_force,
                "step": at,
                "proposal": row.id if row.kind in ("rejection", "restore") else None,
            }
        )
    return decisions


def unless_agreed(steps: Sequence[Step], agreed: str) -> dict[str, Any] | None:
    """The question to ask before these steps are lost. None if there are none, or the user agreed to just these.

    The page agrees by sending the question's `dropping` back.
    """
    dropping = repr([step.id for step in steps])
    if not steps or dropping == agreed:
        return None
    lost = [{"title": step.title, "detail": step.detail, "place": place_of(step.id)} for step in steps]
    return {"lost": lost, "dropping": dropping}


def in_words(rows: Sequence[Row]) -> str | None:
    """What one call decided, to follow "Undo" or "Redo". None if there are no rows."""
    if len(rows) <= 1:
        return _phrase(rows[0]) if rows else None
    if rows[0].kind == "replay":
        return _phrase(rows[0])
    kinds: Counter[str] = Counter(row.kind for row in rows)
    parts = [_phrase(row) for row in rows if row.kind in ("option", "profile")]
    parts += [counted(kinds[kind], noun) for kind, noun in _NOUNS.items() if kinds[kind]]
    return " and ".join(parts or [counted(len(rows), "decision")])


def _phrase(row: Row) -> str:
    where = f"at {_short(row.place)}" if row.place != "everywhere" else row.place
    subject = f"{row.title} {where}" if row.place else row.title
    match row.kind:
        case "rejection":
            return f"the rejection of {subject}"
        case "restore":
            return f"the reopening of {subject}"
        case "option":
            return f"the change of {row.id} to {row.detail}"
        case "profile":
            return "the change of the shape profile"
        case "replay":
            return f"the replay of the recipe for {row.detail}"
    return subject

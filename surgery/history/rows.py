"""The history as rows to show, one for each decision."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from surgery.history.decisions import Decision, Dropped, Made, OptionSet, ProfileSet, Rejected, Replayed, Restored
from surgery.history.proposal import EVERYWHERE
from surgery.rewrite.step import Step


@dataclass(frozen=True)
class Row:
    kind: Literal["step", "rejection", "restore", "option", "profile", "replay", "dropped"]
    call: int  # shared by the rows that `undo` takes back together
    id: str  # of the step or the proposal, or the option's name
    title: str
    detail: str
    place: str = ""
    nodes: tuple[str, ...] = ()
    exact: bool = True
    in_force: bool = True  # false for a step that was dropped, and a rejection that was restored or lost its place


def rows_of(log: Sequence[Decision], made: Mapping[Made, Step], in_force: Collection[Rejected]) -> list[Row]:
    def row(decision: Decision) -> Row:
        call = decision.call
        match decision:
            case Made():
                step = made.get(decision, decision.step)
                shown = step.id, step.title, step.detail, place_in(step.id), step.nodes
                return Row("step", call, *shown, step.exact, decision in made)
            case Rejected(proposal=name):
                shown = name, decision.title, decision.detail, place_in(name), decision.nodes
                return Row("rejection", call, *shown, in_force=decision in in_force)
            case Restored():
                return replace(row(decision.rejection), kind="restore", call=call, in_force=True)
            case Dropped():
                return replace(row(decision.decision), kind="dropped", call=call, in_force=True)
            case Replayed():
                return Row("replay", call, "replay", "Replay of a recipe", decision.model)
            case OptionSet(name="blocks", value=blocks):
                return Row("option", call, "blocks", "Rule from an example", blocks[-1].name)
            case OptionSet(name=name, value=value):
                return Row("option", call, name, name.capitalize(), "the file's own" if value is None else str(value))
        assert isinstance(decision, ProfileSet)
        return Row("profile", call, "shapes", "Shape profile", profile_text(decision.shapes))

    return [row(decision) for decision in log]


def place_in(name: str) -> str:
    """The tensor or node in the id of a step or a proposal."""
    place = name.partition("@")[2]
    stem, _, repeat = place.rpartition("#")
    if stem and repeat.isdecimal():
        place = stem
    return "everywhere" if place == EVERYWHERE else place


def profile_text(shapes: Mapping[str, Sequence[object]] | None) -> str:
    if not shapes:
        return "none"
    return "; ".join(f"{name}: {np.asarray(shape).tolist()}" for name, shape in shapes.items())

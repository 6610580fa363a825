"""The entries of the history. The model is always the untouched base with the standing steps run in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from surgery import targets
from surgery.history.options import Options
from surgery.rewrite.step import Step

if TYPE_CHECKING:
    from surgery.analysis.ranges import ShapeRanges


@dataclass(frozen=True, eq=False)
class Decision:
    call: int  # shared by all that one call decided, which `undo` takes back together


@dataclass(frozen=True, eq=False)
class Made(Decision):
    """An approval or a hand edit."""

    step: Step  # as it was first made; a session has it as it turned out on its own model


@dataclass(frozen=True, eq=False)
class Rejected(Decision):
    proposal: str  # its id
    title: str
    detail: str = ""
    nodes: tuple[str, ...] = ()
    by_tuning: bool = False  # the next tuning may take it back


@dataclass(frozen=True, eq=False)
class Restored(Decision):
    rejection: Rejected


@dataclass(frozen=True, eq=False)
class OptionSet(Decision):
    name: str  # a field of `Options`
    value: Any


@dataclass(frozen=True, eq=False)
class ProfileSet(Decision):
    shapes: Any
    former_shapes: Any
    former_ranges: ShapeRanges | None


@dataclass(frozen=True, eq=False)
class Replayed(Decision):
    """The start of a replay. The decisions that it made follow, in the same call."""

    model: str  # the one that the recipe was made on


@dataclass(frozen=True, eq=False)
class Dropped(Decision):
    """An earlier decision that another option or a tuning has put out of force."""

    decision: Made | Rejected


# What a session runs: the decisions about places in the model.
Placed = Made | Rejected | Restored


def standing(log: Sequence[Decision]) -> tuple[Placed, ...]:
    """The decisions about places that have not been dropped, in order."""
    dropped = {each.decision for each in log if isinstance(each, Dropped)}
    return tuple(each for each in log if isinstance(each, Placed) and each not in dropped)


def options_after(opened_with: Options, log: Iterable[Decision]) -> Options:
    return replace(opened_with, **{each.name: each.value for each in log if isinstance(each, OptionSet)})


def own_targets(options: Options, log: Iterable[Decision]) -> list[targets.Choice]:
    """The user's own targets that a review has had, the latest of each name."""
    chosen = [each.value for each in log if isinstance(each, OptionSet) and each.name == "target"]
    return list(
        {str(each): each for each in (options.first_target, *chosen) if each not in (None, *targets.NAMES)}.values()
    )

"""An aim is something that a trial has to reach before two sides may be called equal."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from surgery.parity.regions.region import Tensors
from surgery.run.failure import Failure
from surgery.run.program import Op


@dataclass(frozen=True, eq=False)
class Trial:
    """Tensors for every input of a region, which the model can produce there."""

    label: str  # completes "On ... 'y' differs", as in "values around 255"
    tensors: Tensors
    tie: Callable[[Run], bool] | None = None  # whether its run met a jump exactly, so that noise excuses nothing
    strict: bool = False  # the original's NaN and Inf count too, as they do on captured tensors
    captured: bool = False  # the original computed these tensors on one of its feeds


@dataclass(frozen=True, eq=False)
class Run:
    """A trial that the original side ran, with each side's inputs, outputs and watched tensors by name.

    A watched tensor is missing if its branch was not taken, or if the edited side did not run.
    """

    trial: Trial
    values: tuple[Mapping[str, Any], Mapping[str, Any]]
    failure: Failure | None = None  # of the edited side


class Aim(ABC):
    """One thing to reach. A finder leaves out the aims that it can show to be unreachable, or gives a `Settled`."""

    goal: str  # completes "No input reached ...", as in "values above 255 at Clip 'clip'"
    advice = "Pass inputs= that lead there."
    watched: tuple[Collection[str], Collection[str]] = ((), ())  # inner tensors of each side that `Run` must hold
    covers: Collection[Op] = ()  # ops whose differences this aim understands, so that they need no other account
    required = True  # False if it is worth a try, but leaves nothing open when it is missed

    @abstractmethod
    def reached(self, runs: Sequence[Run]) -> bool:
        """Whether the values that arrived in these runs, captured and synthetic ones included, meet the aim."""

    @abstractmethod
    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        """Trials that may reach it. It is asked with attempt 0, 1, ... until it is reached or the attempts run out."""


class Settled(Aim):
    """Ops whose differences are shown to be harmless, or out of the model's reach."""

    def __init__(self, *ops: Op) -> None:
        self.goal, self.covers = "", ops

    def reached(self, runs: Sequence[Run]) -> bool:
        return True

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        return ()

"""The table of actions, by the names that the browser uses."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

Run = TypeVar("Run", bound=Callable[..., object])


@dataclass(frozen=True)
class Action:
    run: Callable[..., object]
    redraws: bool
    in_background: bool


ACTIONS: dict[str, Action] = {}


def action(*, redraws: bool = False, in_background: bool = False) -> Callable[[Run], Run]:
    """Register `run(desk, **arguments)`, which is called with the editor's lock held.

    A background action is `run(desk, job, **arguments)`, on a thread of its own and without the lock.
    """

    def register(run: Run) -> Run:
        ACTIONS[run.__name__.rstrip("_")] = Action(run, redraws, in_background)
        return run

    return register

"""The table of actions, by the names that the browser uses."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from surgery.errors import SurgeryError

_UNREADABLE = "The kernel cannot read what the page sent. Run the cell again."
Run = TypeVar("Run", bound=Callable[..., object])


@dataclass(frozen=True)
class Handler:
    run: Callable[..., object]
    redraws: bool
    in_background: bool

    def check(self, arguments: object) -> None:
        """Refuse arguments that `run` does not take. What is inside a list or a dict is its own to judge."""
        hints = typing.get_type_hints(self.run)
        given = list(inspect.signature(self.run).parameters.values())[1 + self.in_background :]
        if not isinstance(arguments, dict) or not arguments.keys() <= {parameter.name for parameter in given}:
            raise SurgeryError(_UNREADABLE)
        for parameter in given:
            hint = hints[parameter.name]
            kind = typing.get_origin(hint) if typing.get_origin(hint) in (list, dict) else hint
            if not isinstance(arguments.get(parameter.name, parameter.default), kind or hint):
                raise SurgeryError(_UNREADABLE)


class Actions(dict[str, Handler]):
    def register(self, *, redraws: bool = False, in_background: bool = False) -> Callable[[Run], Run]:
        """Register `run(context, **arguments)`, which is called with the store's lock held.

        A background action is `run(context, job, **arguments)`, on a thread of its own and without the lock.
        """

        def register(run: Run) -> Run:
            self[run.__name__.rstrip("_")] = Handler(run, redraws, in_background)
            return run

        return register

    def find(self, name: str, arguments: object) -> Handler:
        if name not in self:
            raise SurgeryError(_UNREADABLE)
        self[name].check(arguments)
        return self[name]


_ACTIONS = Actions()
action, action_for = _ACTIONS.register, _ACTIONS.find

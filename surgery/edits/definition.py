"""A hand edit as data: the name of an edit and its checked arguments."""

from __future__ import annotations

import inspect
import os
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from surgery.edits.arguments import Kind, Space
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.rewrite import Scanner
from surgery.rewrite.step import Step
from surgery.text import choose

Function = TypeVar("Function", bound=Callable[..., None])


@dataclass(frozen=True)
class Definition:
    title: str
    function: Callable[..., None]
    kinds: Mapping[str, Kind]
    defaults: Mapping[str, Any]


EDITS: dict[str, Definition] = {}


def edit(title: str, /, **kinds: Kind) -> Callable[[Function], Function]:
    """Register a function `(draft, <arguments>)` under its name, which is also the Editor's method's."""

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        EDITS[function.__name__] = Definition(title, function, kinds, defaults)
        return function

    return register


@dataclass(frozen=True, eq=False)
class HandEdit:
    name: str
    arguments: Mapping[str, Any]  # those that differ from their defaults
    remark: str = ""  # what was measured when it was first made
    files: Mapping[str, str] = field(default_factory=dict)  # the file that an argument was read from

    @staticmethod
    def of(name: object, given: Mapping[str, Any]) -> HandEdit:
        name = choose("edit", name, list(EDITS))
        definition, arguments = EDITS[name], {}
        for key in given:
            choose(f"argument of {name} called", key, list(definition.kinds))
        for key, kind in definition.kinds.items():
            if key not in given and key not in definition.defaults:
                raise SurgeryError(f"{name} needs `{key}`.")
            try:
                value = kind.read(given[key]) if key in given else definition.defaults[key]
            except ValueError as error:
                raise SurgeryError(f"The `{key}` of {name} must be {error}, not {reprlib.repr(given[key])}.") from None
            if key not in definition.defaults or not _same(value, definition.defaults[key]):
                arguments[key] = value
        paths = {key: item for key, item in given.items() if isinstance(item, str | os.PathLike)}
        files = {key: os.fspath(item) for key, item in paths.items() if isinstance(arguments.get(key), np.ndarray)}
        return HandEdit(name, arguments, files=files)

    def get(self, key: str) -> Any:
        return self.arguments.get(key, EDITS[self.name].defaults.get(key))

    def run(self, scanner: Scanner) -> Step:
        return self.commit(scanner, self.attempt(scanner))

    def attempt(self, scanner: Scanner) -> Draft:
        """Make the edit on a copy of the model, and check it."""
        draft = Draft(scanner.workspace)
        EDITS[self.name].function(draft, **self.arguments)
        draft.finish()
        return draft

    def commit(self, scanner: Scanner, draft: Draft) -> Step:
        scanner.workspace.adopt(draft.model, draft.renames)
        scanner.restart()
        return Step(
            f"{self.name}@{draft.subject}",
            self.name,
            EDITS[self.name].title,
            "; ".join(filter(None, [draft.detail, self.remark])),
            draft.exact,
            (),
            self,
            renames=draft.renames,
            budget=draft.budget,
            notes=draft.notes,
            own_nodes=tuple(node.name or "" for node in draft.touched if node.graph is not None),
        )

    def translated(self, translate: Callable[[Space, str], str]) -> HandEdit:
        """The same edit with other names for the tensors and nodes that it refers to."""

        def mapped(space: Space, value: Any) -> Any:
            if isinstance(value, list):
                return [mapped(space, item) for item in value]
            if isinstance(value, dict):
                return {translate(space, name): item for name, item in value.items()}
            return translate(space, value) if isinstance(value, str) else value

        arguments = dict(self.arguments)
        for key, value in arguments.items():
            space = EDITS[self.name].kinds[key].space
            if key == "old" and self.get("kind") != "tensor":
                space = "node" if self.get("kind") == "node" else None
            arguments[key] = value if space is None else mapped(space, value)
        return replace(self, arguments=arguments)


def _same(value: Any, default: Any) -> bool:
    if default == ():
        return isinstance(value, list | tuple) and not value
    return type(value) is type(default) and value == default

"""A hand edit as data: the name of an edit and its checked arguments."""

from __future__ import annotations

import inspect
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import numpy as np

from surgery import graph
from surgery.analysis.contents import Node
from surgery.edits.annotations import UnknownRankError, stated_shape
from surgery.edits.arguments import Kind, Space
from surgery.edits.building.arguments import NODE_OR_NODES
from surgery.edits.changes import changes_of
from surgery.edits.draft import Draft, ModelCopy, Observed
from surgery.errors import SurgeryError
from surgery.rewrite import Scanner, Workspace
from surgery.rewrite.step import Step
from surgery.run.settings import Settings
from surgery.text import choose

if TYPE_CHECKING:
    from surgery.run.baseline import Baseline
    from surgery.run.runner import Runner

Function = TypeVar("Function", bound=Callable[..., None])
Subjects = Callable[["Runner"], "Baseline"]  # gives the model before the edit, with its feeds
# Slow work that comes before an edit. It touches only private copies, and returns the edit to start in its place.
Measurement = Callable[[Subjects, Settings], "HandEdit"]
Preparation = Callable[["HandEdit", Workspace], Draft | Measurement]


@dataclass(frozen=True)
class Definition:
    """All that the rest of the program knows about one kind of edit. See `edit`."""

    title: str
    function: Callable[..., None]
    kinds: Mapping[str, Kind]
    defaults: Mapping[str, Any]
    prepare: Preparation | None
    script: Callable[..., list[Any]] | None
    offered: bool
    local: bool
    since: int


EDITS: dict[str, Definition] = {}


def edit(
    title: str,
    /,
    *,
    prepare: Preparation | None = None,
    script: Callable[..., list[Any]] | None = None,
    offered: bool = True,
    local: bool = False,
    since: int = 1,
    **kinds: Kind,
) -> Callable[[Function], Function]:
    """Register a function `(draft, <arguments>)` under its name, which is also the Editor's method's.

    `kinds` says how each argument is checked and stored.
    `prepare` is for an edit that may have to run the model first. It returns the finished draft or a `Measurement`.
    `script` turns the required arguments into those that a generated script passes, where they differ.
    `offered` says whether the workbench's edit forms may call it.
    `local` says that it changes one region, so that its step shows that region before and after.
    `since` is the first version of the recipe format that has it.
    """

    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        if any(each.kind is each.VAR_KEYWORD for each in parameters):  # what it takes as **options may be left out
            defaults |= dict.fromkeys(kinds.keys() - {each.name for each in parameters})
        EDITS[function.__name__] = Definition(title, function, kinds, defaults, prepare, script, offered, local, since)
        return function

    return register


@dataclass(frozen=True, eq=False)
class HandEdit:
    name: str
    arguments: Mapping[str, Any]  # those that differ from their defaults
    remark: str = ""  # what was measured when it was first made
    files: Mapping[str, str] = field(default_factory=dict)  # the file that an argument was read from
    prepared: bool = False  # whether its measurement has been made
    observed: Observed = field(default_factory=Observed)
    replayed: bool = False  # it comes from a recipe, so nobody is there to answer a question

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
                value = kind.read(_by_name(given[key], kind)) if key in given else definition.defaults[key]
            except ValueError as error:
                raise SurgeryError(f"The `{key}` of {name} must be {error}, not {reprlib.repr(given[key])}.") from None
            if key not in definition.defaults or not _same(value, definition.defaults[key]):
                arguments[key] = value
        paths = {key: item for key, item in given.items() if isinstance(item, str | os.PathLike)}
        files = {key: os.fspath(item) for key, item in paths.items() if isinstance(arguments.get(key), np.ndarray)}
        return HandEdit(name, arguments, files=files)

    @staticmethod
    def from_recipe(name: object, given: Mapping[str, Any], note: object) -> HandEdit:
        """Like `of`, but no file is read, and the note is kept where the measurement behind it is stored too."""
        kinds = EDITS[choose("edit", name, list(EDITS))].kinds
        for key, kind in kinds.items():
            if kind.reads_files and isinstance(given.get(key), str):
                raise SurgeryError(f"A recipe holds its numbers itself, and names no file. Give the `{key}` as a list.")
        made = replace(HandEdit.of(name, given), replayed=True)
        if isinstance(note, str) and any(kinds[key].measured for key in made.arguments):
            return replace(made, remark=note)
        return made

    @property
    def definition(self) -> Definition:
        return EDITS[self.name]

    @property
    def recipe_version(self) -> int:
        """The lowest version of the recipe format that can hold this edit."""
        kinds = self.definition.kinds
        several = any(kinds[key] is NODE_OR_NODES and isinstance(value, list) for key, value in self.arguments.items())
        return max(self.definition.since, 2 if several else 1, *(kinds[key].since for key in self.arguments))

    @property
    def parts(self) -> list[HandEdit]:
        """The edits that this one makes together, if any."""
        entries = (entry for key in self._part_lists for entry in self.arguments[key])
        return [HandEdit(entry["edit"], {k: v for k, v in entry.items() if k != "edit"}) for entry in entries]

    @property
    def _part_lists(self) -> list[str]:
        return [key for key in self.arguments if self.definition.kinds[key] is EDIT_LIST]

    def as_entry(self) -> dict[str, Any]:
        """The edit as one of an `EDIT_LIST`."""
        return {"edit": self.name, **self.arguments}

    def get(self, key: str) -> Any:
        return self.arguments.get(key, self.definition.defaults.get(key))

    def start(self, scanner: Scanner) -> Step | Measurement:
        """Make the edit for the first time, or change nothing and return the slow work that has to come first."""
        if self.definition.prepare is None or self.prepared:
            return self.run(scanner)
        found = self.definition.prepare(self, scanner.workspace)
        return self._commit(scanner, found) if isinstance(found, Draft) else found

    def run(self, scanner: Scanner) -> Step:
        """Make the edit without measuring anything, as undo and redo do."""
        return self._commit(scanner, self.attempt(scanner.workspace))

    def attempt(self, workspace: Workspace | ModelCopy) -> Draft:
        """Make the edit on a copy of the model, and check it."""
        draft = Draft(workspace, self.observed)
        self.definition.function(draft, **self.arguments)
        draft.finish()
        return draft

    def _commit(self, scanner: Scanner, draft: Draft) -> Step:
        for value in draft.unranked:
            if stated_shape(graph.declared(value)) is None:
                raise UnknownRankError(value.name or "")
        step = self.step_of(draft)
        scanner.workspace.adopt(draft.model, draft.renames)
        scanner.restart()
        return step

    def step_of(self, draft: Draft) -> Step:
        """The step that this edit's finished draft is."""
        return Step(
            f"{self.name}@{draft.subject}",
            self.name,
            self.definition.title,
            "; ".join(filter(None, [draft.detail, self.remark, *draft.warnings])),
            draft.exact,
            changes_of(draft) if self.definition.local else (),
            self,
            renames=draft.renames,
            budget=draft.budget,
            notes=draft.notes,
            warnings=tuple(draft.warnings),
            own_nodes=tuple(node.name or "" for node in draft.touched if node.graph is not None),
            by_hand=True,
            baked_sizes=self.observed.baked if draft.touched else {},
            stage=draft.stage,
            reference=draft.reference,
            parts=tuple(draft.parts),
        )

    def as_call(self) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments with which a script calls the Editor's method."""
        definition = self.definition
        given = {
            key: self.files.get(key, value)
            for key, value in self.arguments.items()
            if not definition.kinds[key].measured
        }
        required = [value for key, value in given.items() if key not in definition.defaults]
        keywords = {key: value for key, value in given.items() if key in definition.defaults}
        return (definition.script(*required) if definition.script else required), keywords

    def new_names(self) -> list[tuple[Space, str]]:
        """The names that the edit's arguments give to tensors and nodes."""
        names = [name for part in self.parts for name in part.new_names()]
        for key, value in self.arguments.items():
            if self.definition.kinds[key].new_name and (space := self._space(key)) is not None:
                names += [(space, name) for name in ([value] if isinstance(value, str) else value)]
        return names

    def _space(self, key: str) -> Space | None:
        kind = self.definition.kinds[key]
        space = kind.space if kind.space_from is None else self.get(kind.space_from)
        return space if space in get_args(Space) else None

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
            if (space := self._space(key)) is not None and not self.definition.kinds[key].new_name:
                arguments[key] = mapped(space, value)
        for key in self._part_lists:
            arguments[key] = [part.translated(translate).as_entry() for part in self.parts]
        return replace(self, arguments=arguments)


def _edit_list(value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not value or not all(isinstance(item, Mapping) for item in value):
        raise ValueError("a list of edits, each as a recipe has it")
    given = ((item.get("edit"), {k: v for k, v in item.items() if k not in ("edit", "note")}) for item in value)
    return [HandEdit.from_recipe(name, arguments, None).as_entry() for name, arguments in given]


EDIT_LIST = Kind(_edit_list)


def _by_name(value: Any, kind: Kind) -> Any:
    """The argument, with names in place of the nodes that `editor.nodes()` returns."""
    if kind.space != "node" and kind.space_from is None:
        return value
    if isinstance(value, Node):
        if value.call is not None:
            raise SurgeryError(
                f"{value.name!r} is inside the function that {value.call!r} calls, and other calls may share it. "
                f"Open the call first, with `expand({value.call!r})`."
            )
        return value.name
    if isinstance(value, Mapping):
        return {_by_name(node, kind): item for node, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | Iterator):
        items = [_by_name(item, kind) for item in value]
        return sorted(items, key=str) if isinstance(value, set | frozenset) else items
    return value


def _same(value: Any, default: Any) -> bool:
    if default == ():
        return isinstance(value, list | tuple) and not value
    return type(value) is type(default) and value == default

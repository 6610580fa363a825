"""Carry the names in a recipe from the model that it was made on to another export of it.

A name is one of the original's, one that a step derived from it by adding `/suffix`, or one that the user gave.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Literal

import onnx_ir as ir

from surgery.edits import HandEdit
from surgery.edits.arguments import Space
from surgery.history.approval import Approval
from surgery.history.proposal import EVERYWHERE
from surgery.history.recipe.document import Entry
from surgery.history.recipe.places import Index
from surgery.text import listing


class LostError(Exception):
    def __init__(self, kind: Literal["missing", "ambiguous"], reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class _Names:
    def __init__(self, original: ir.Model, base: ir.Model) -> None:
        self._models = [original] if base is original else [original, base]  # a new opset brings names of its own
        self._given: dict[Space, set[str]] = {"tensor": set(), "node": set()}

    def _indexes(self) -> Iterator[Index]:
        return map(Index.of, self._models)

    def _original(self, space: Space, name: str) -> str | None:
        """What a name of the original is here, or None if it is not one."""
        raise NotImplementedError

    def carry(self, entry: Entry) -> Entry:
        if isinstance(entry, HandEdit):
            try:
                return entry.translated(self._name)
            finally:
                for space, name in entry.new_names():
                    self._given[space].add(name)
        rule, _, root = entry.proposal.partition("@")
        if root != EVERYWHERE:
            return replace(entry, proposal=f"{rule}@{self._place(root)}")
        if isinstance(entry, Approval):
            return replace(entry, spared=tuple(map(self._place, entry.spared)))
        return entry

    def _place(self, root: str) -> str:
        """The place in a proposal's id is a tensor's first name, whatever it has been renamed to."""
        return self._original("tensor", root) or self._name("tensor", root)

    def _name(self, space: Space, name: str) -> str:
        if name in self._given[space]:
            return name
        if (found := self._original(space, name)) is not None:
            return found
        if space == "node" and (found := self._original("tensor", name)) is not None:
            return found  # a node may be named by its output
        stem = name
        while (stem := stem.rpartition("/")[0]) and stem not in self._given["tensor"]:
            if (found := self._original("tensor", stem)) is not None:
                return found + name.removeprefix(stem)
        return name


class Recorder(_Names):
    """Notes the place of each name that the entries use."""

    def __init__(self, original: ir.Model, base: ir.Model) -> None:
        super().__init__(original, base)
        self.places: dict[str, dict[str, str]] = {"tensor": {}, "node": {}}

    def _original(self, space: Space, name: str) -> str | None:
        for index in self._indexes():
            tensor = name if space == "tensor" else index.outputs.get(name, "")
            if tensor in index:
                self.places[space][name] = index.place(tensor)
                return name
        return None


class Finder(_Names):
    """`renamed` gives the present name of a tensor that was renamed before the replay."""

    def __init__(
        self, original: ir.Model, base: ir.Model, places: Mapping[str, Mapping[str, str]], renamed: Callable[[str], str]
    ) -> None:
        super().__init__(original, base)
        self._places, self._renamed = places, renamed

    def _name(self, space: Space, name: str) -> str:
        found = super()._name(space, name)
        return self._renamed(found) if space == "tensor" and name not in self._given[space] else found

    def _original(self, space: Space, name: str) -> str | None:
        if (place := self._places[space].get(name)) is None:
            return None
        whole = place.partition(" ")[0]
        indexes = list(self._indexes())
        if space == "tensor" and name in indexes[0].interface:
            return name
        searches = [(index, keys) for keys in (whole, place) for index in indexes]
        index, tensors = next(((i, found) for i, keys in searches if (found := i.candidates(keys))), (indexes[0], []))
        names = tensors if space == "tensor" else [index.makers.get(tensor, tensor) for tensor in tensors]
        if name in names and index.candidates(whole):  # twins that nothing tells apart, in the very same model
            return name
        if not names:
            raise LostError("missing", f"this model has nothing in the place of {name!r}")
        if len(names) > 1:
            raise LostError("ambiguous", f"{name!r} could be any of {listing(names, 4)}")
        return names[0]

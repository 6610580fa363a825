"""The user's feeds, read one at a time, and the choice of the few that stay in memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from surgery.run.runner import Feed
from surgery.run.spool import Lazy, spread
from surgery.run.tensor_store import size_of

_MOST_HELD, _LEAST_HELD, _HELD_BYTES = 10, 2, 2**26


class Cell(NamedTuple):
    """One input's value in one feed."""

    read: Callable[[], Any]
    outline: Any  # has the value's type and shape, and takes no memory
    supplied: bool = True  # by the user, and not as the input's default

    @staticmethod
    def of(read: Callable[[], Any], *, supplied: bool = True) -> Cell:
        return Cell(read, _outline(read()), supplied)


def blank(shape: Sequence[int], dtype: Any) -> Any:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _outline(value: Any) -> Any:
    if isinstance(value, list):
        return [_outline(item) for item in value]
    return blank(value.shape, value.dtype) if isinstance(value, np.ndarray) else value


@dataclass(frozen=True, eq=False)
class Entry:
    """One feed, which a call reads."""

    number: int  # its place among the user's feeds, from 0
    origin: str  # a file's name, or "feed 3"
    cells: Mapping[str, Cell]

    def __call__(self) -> Feed:
        return {name: cell.read() for name, cell in self.cells.items()}

    @property
    def outline(self) -> Feed:
        return {name: cell.outline for name, cell in self.cells.items()}


class Feeds(Lazy[Feed]):
    makers: Sequence[Entry]

    @property
    def outlines(self) -> list[Feed]:
        return [entry.outline for entry in self.makers]

    def supply(self, name: str) -> bool:
        """Whether the user gave this input a value in any feed."""
        return any(entry.cells[name].supplied for entry in self.makers)

    def only(self, names: Collection[str]) -> Feeds:
        return Feeds([replace(entry, cells={name: entry.cells[name] for name in names}) for entry in self.makers])

    def without(self, entries: Collection[Entry | None]) -> Feeds:
        return Feeds([entry for entry in self.makers if entry not in entries])

    def few(self) -> list[Entry]:
        """The feeds to hold: some at even distances, and those at which an axis is shortest or longest."""
        sizes = [sum(map(size_of, outline.values())) for outline in self.outlines]
        room = _HELD_BYTES * len(sizes) // max(sum(sizes), 1)
        held = set(spread(self.makers, min(max(room, _LEAST_HELD), _MOST_HELD)))
        axes: dict[tuple[str, int], dict[Entry, int]] = {}
        for entry in self.makers:
            for name, cell in entry.cells.items():
                for axis, size in enumerate(getattr(cell.outline, "shape", ()) if cell.supplied else ()):
                    axes.setdefault((name, axis), {})[entry] = size
        for lengths in axes.values():
            for end in (min(lengths.values()), max(lengths.values())):
                if all(lengths.get(entry) != end for entry in held):
                    held.add(next(entry for entry, length in lengths.items() if length == end))
        return [entry for entry in self.makers if entry in held]

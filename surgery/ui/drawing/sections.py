"""Cut a graph into sections that Graphviz lays out quickly, and keep the cuts in place across edits."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from surgery.ui.drawing.items import Item
from surgery.ui.drawing.order import LONG_HUB_EDGE, Edge, Sources, crossings, depth_first, long_edges, sources_of

SMALLEST, LARGEST = 40, 110

Place = tuple[int, int]  # a section's number, and a position in it


class Wire(NamedTuple):
    source: str
    tensor: str
    label: str
    reader: str


@dataclass
class Section:
    """Items, and each edge that touches them. An edge is whole, crosses one seam, or is a pair of stubs."""

    items: list[Item] = field(default_factory=list)
    inner: list[Wire] = field(default_factory=list)
    from_above: list[Wire] = field(default_factory=list)
    to_below: list[Wire] = field(default_factory=list)
    from_afar: list[Wire] = field(default_factory=list)
    to_afar: list[Wire] = field(default_factory=list)

    @cached_property
    def key(self) -> tuple[object, ...]:
        return tuple(tuple(part) for part in vars(self).values())


class Partition:
    """Remembers each tensor's section, so that an edit disturbs only the sections that it touches."""

    def __init__(self) -> None:
        self._places: dict[str, Place] = {}  # by an item's key, which its replacement inherits
        self._at: dict[Item, Place] = {}
        self._makers: dict[str, Item] = {}
        self._readers: dict[str, list[Item]] = defaultdict(list)
        self._long: set[tuple[str, Item]] = set()  # a tensor and its reader
        self._sections: dict[int, Section] = {}

    def sections(self, items: Sequence[Item]) -> list[Section]:
        order = {item: index for index, item in enumerate(items)}
        added, removed = [item for item in items if item not in self._at], self._at.keys() - order.keys()
        is_small = self._at and len(added) + len(removed) <= LARGEST
        stale = self._patch(added, removed) if is_small else None
        if stale is None:
            stale = self._place_all(items)
        members: dict[int, list[Item]] = {number: [] for number in stale}
        for item, place in self._at.items():
            if place[0] in members:
                members[place[0]].append(item)
        ranks = {number: rank for rank, number in enumerate(self._sections)}
        for number, inside in members.items():
            self._sections[number] = self._wired(inside, order, ranks)
        return list(self._sections.values())

    def _place_all(self, items: Sequence[Item]) -> set[int]:
        sources = sources_of(items)
        # Between collapsed layers one rank stands for many.
        long = long_edges(sources, 0 if any(item.kind == "group" for item in items) else LONG_HUB_EDGE)
        places = self._inherit(list(map(_key, items)), sources)
        if places is None:
            places, self._places = _cut(sources, long), {}
        self._at, self._makers, self._readers = {}, {}, defaultdict(list)
        for item, place in zip(items, places, strict=True):
            self._enter(item, place)
        self._long = {(tensor, items[reader]) for _, reader, tensor in long}
        self._sections = {number: Section() for number in sorted({place[0] for place in places})}
        return set(self._sections)

    def _enter(self, item: Item, place: Place) -> None:
        self._at[item] = self._places[_key(item)] = place
        self._makers.update(dict.fromkeys(item.writes, item))
        for tensor in item.reads:
            self._readers[tensor].append(item)

    def _patch(self, added: list[Item], removed: set[Item]) -> set[int] | None:
        """Swap a few items, and name the sections that this touches. None if they all have to be placed again."""
        stale = {self._at[near][0] for item in removed for near in self._around(item)}
        was_long = {tensor for item in removed for tensor in item.reads if (tensor, item) in self._long}
        for item in removed:
            del self._at[item]
            for tensor in item.writes:
                self._makers.pop(tensor, None)
            for tensor in item.reads:
                self._readers[tensor].remove(item)
        for item in reversed(added):
            readers = [self._at[reader] for tensor in item.writes for reader in self._readers[tensor]]
            place = self._places.get(_key(item)) or min(readers, default=None)
            if place is None or place[0] not in self._sections or place > min(readers, default=place):
                return None
            self._enter(item, place)
            self._long.update((tensor, item) for tensor in was_long.intersection(item.reads))
        makers = ((self._makers.get(tensor), item) for item in added for tensor in item.reads)
        if any(maker is not None and self._at[maker] > self._at[item] for maker, item in makers):
            return None
        sizes = Counter(number for number, _ in self._at.values())
        if len(sizes) < len(self._sections) or not _is_balanced(sizes):
            return None
        return stale | {self._at[near][0] for item in added for near in self._around(item)}

    def _around(self, item: Item) -> list[Item]:
        makers = (self._makers[tensor] for tensor in item.reads if tensor in self._makers)
        return [item, *makers, *(reader for tensor in item.writes for reader in self._readers[tensor])]

    def _wired(self, items: list[Item], order: dict[Item, int], ranks: dict[int, int]) -> Section:
        def position(item: Item) -> tuple[Place, int]:
            return self._at[item], order[item]

        def seams(maker: Item, tensor: str, reader: Item) -> int:
            """How many section borders an edge crosses, with 2 for any that is drawn as stubs."""
            count = ranks[self._at[reader][0]] - ranks[self._at[maker][0]]
            return count if count in (0, 1) and (tensor, reader) not in self._long else 2

        section = Section(sorted(items, key=position))
        arriving, leaving = (section.inner, section.from_above, section.from_afar), (section.to_below, section.to_afar)
        for item in section.items:
            for tensor in item.reads:
                if (maker := self._makers.get(tensor)) is not None:
                    arriving[seams(maker, tensor, item)].append(Wire(maker.id, tensor, maker.writes[tensor], item.id))
            for tensor, label in item.writes.items():
                for reader in sorted(self._readers[tensor], key=position):
                    if count := seams(item, tensor, reader):
                        leaving[count - 1].append(Wire(item.id, tensor, label, reader.id))
        return section

    def _inherit(self, keys: list[str], sources: Sources) -> list[Place] | None:
        """The old places, with new nodes beside their readers; None when the graph has changed too much."""
        known = [self._places.get(key) for key in keys]
        if 2 * known.count(None) > len(keys):
            return None
        for index in reversed(range(len(keys))):
            for source, _ in sources[index] if known[index] else ():
                known[source] = known[source] or known[index]
        places = [place or (0, 0) for place in known]
        for index, reads in enumerate(sources):
            for source, _ in reads:
                if source < index and places[source] > places[index]:
                    places[index] = places[source]
        return places if _is_balanced(Counter(place[0] for place in places)) else None


def _key(item: Item) -> str:
    return next(iter(item.writes), item.id)


def _is_balanced(sizes: Counter[int]) -> bool:
    return max(sizes.values(), default=0) <= 2 * LARGEST and sizes.total() >= (len(sizes) - 1) * SMALLEST / 2


def _cut(sources: Sources, long: set[Edge]) -> list[Place]:
    """Each item's section and position, cutting where the fewest edges cross."""
    order = depth_first(sources)
    widths = crossings(order, sources, long)
    places = [(0, 0)] * len(order)
    start = 0
    while start < len(order):
        end = len(order)
        if end - start > LARGEST:
            # Blocks tend to end where two edges join, and a seam after one splits no proposal.
            options = range(start + SMALLEST, min(start + LARGEST, end - 10))
            end = min(options, key=lambda at: (widths[at], len(sources[order[at - 1]]) < 2, -at))
        for at in range(start, end):
            places[order[at]] = (start, at)
        start = end
    return places

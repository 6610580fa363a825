"""Cut a graph into sections that Graphviz lays out quickly, and keep the cuts in place across edits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from surgery.ui.drawing.items import Item

SMALLEST, LARGEST = 40, 110
LONG_EDGE = 40
HUB_READERS, LONG_HUB_EDGE = 6, 12

Sources = list[list[tuple[int, str]]]
Edge = tuple[int, int, str]  # the maker's index, the reader's, and the tensor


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

    def key(self) -> tuple[object, ...]:
        return tuple(tuple(part) for part in vars(self).values())


def sources_of(items: Sequence[Item]) -> Sources:
    """For each item, the index of the maker and the name of each tensor that it reads."""
    maker = {tensor: index for index, item in enumerate(items) for tensor in item.writes}
    return [[(maker[tensor], tensor) for tensor in item.reads if tensor in maker] for item in items]


def depth_first(sources: Sources) -> list[int]:
    """An order that keeps each branch together and puts side computations just before their reader."""
    depth = [0] * len(sources)
    for index, reads in enumerate(sources):
        depth[index] = 1 + max((depth[source] for source, _ in reads), default=0)
    is_read = {source for reads in sources for source, _ in reads}
    roots = sorted(range(len(sources)), key=lambda i: (i in is_read, depth[i]))
    order: list[int] = []
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        index, is_finished = stack.pop()
        if is_finished:
            order.append(index)
        elif index not in seen:
            seen.add(index)
            stack.append((index, True))
            stack += [(source, False) for source, _ in sorted(sources[index], key=lambda read: depth[read[0]])]
    return order


def long_edges(sources: Sources, hub_span: int = LONG_HUB_EDGE) -> set[Edge]:
    """The edges that span too many ranks to draw, with each node ranked as late as possible."""
    height = [0] * len(sources)
    readers = Counter(tensor for reads in sources for _, tensor in reads)
    for index in reversed(range(len(sources))):
        above = height[index] + 1
        for source, _ in sources[index]:
            if height[source] < above:
                height[source] = above
    return {
        (source, index, tensor)
        for index, reads in enumerate(sources)
        for source, tensor in reads
        if source >= index
        # An output has height 0 wherever its maker is, and Graphviz puts it right below.
        or (
            height[index]
            and height[source] - height[index] > (hub_span if readers[tensor] >= HUB_READERS else LONG_EDGE)
        )
    }


def crossings(order: list[int], sources: Sources, ignored: set[Edge]) -> list[int]:
    """How many nodes before each position of `order` are still read at or after it."""
    position = {index: at for at, index in enumerate(order)}
    last_read = {s: position[i] for i in order for s, tensor in sources[i] if (s, i, tensor) not in ignored}
    change = [0] * (len(order) + 1)
    for source, last in last_read.items():
        change[position[source] + 1] += 1
        change[last + 1] -= 1
    return list(accumulate(change))


class Partition:
    """Remembers each tensor's section, so that an edit disturbs only the sections that it touches."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, int]] = {}

    def sections(self, items: Sequence[Item]) -> list[Section]:
        sources = sources_of(items)
        # Between collapsed layers one rank stands for many.
        long = long_edges(sources, 0 if any(item.kind == "group" for item in items) else LONG_HUB_EDGE)
        keys = [next(iter(item.writes), item.id) for item in items]
        places = self._inherit(keys, sources)
        if places is None:
            places, self._places = _cut(sources, long), {}
        self._places.update(zip(keys, places, strict=True))
        numbers = {number: at for at, number in enumerate(sorted({place[0] for place in places}))}
        home = [numbers[place[0]] for place in places]
        sections = [Section() for _ in numbers]
        for index in sorted(range(len(items)), key=places.__getitem__):
            item, here = items[index], sections[home[index]]
            here.items.append(item)
            for source, tensor in sources[index]:
                wire = Wire(items[source].id, tensor, items[source].writes[tensor], item.id)
                distance = home[index] - home[source]
                if distance not in (0, 1) or (source, index, tensor) in long:
                    sections[home[source]].to_afar.append(wire)
                    here.from_afar.append(wire)
                elif distance:
                    sections[home[source]].to_below.append(wire)
                    here.from_above.append(wire)
                else:
                    here.inner.append(wire)
        return sections

    def _inherit(self, keys: list[str], sources: Sources) -> list[tuple[int, int]] | None:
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
        sizes = Counter(place[0] for place in places)
        is_balanced = max(sizes.values(), default=0) <= 2 * LARGEST and len(keys) >= (len(sizes) - 1) * SMALLEST / 2
        return places if is_balanced else None


def _cut(sources: Sources, long: set[Edge]) -> list[tuple[int, int]]:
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

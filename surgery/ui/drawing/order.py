"""The order and the ranks of a graph's boxes, by their indices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate

from surgery.ui.drawing.items import Item

LONG_EDGE = 40
HUB_READERS, LONG_HUB_EDGE = 6, 12

Sources = list[list[tuple[int, str]]]
Edge = tuple[int, int, str]  # the maker's index, the reader's, and the tensor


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

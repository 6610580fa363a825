"""Collapse name scopes, or repeated runs of ops where a model has no scopes, into single boxes.

A layer is always a stretch of one topological order, so collapsing it cannot make a cycle.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surgery.graph.scopes import Scope, scope_of
from surgery.ui.drawing import text
from surgery.ui.drawing.items import Item
from surgery.ui.drawing.order import crossings, depth_first, long_edges, sources_of

SMALLEST_LAYER = 3
SHORTEST_PERIOD, LONGEST_PERIOD = 4, 400


@dataclass
class Layer:
    """`parts` are its children, and `members` all the items below it."""

    id: str
    title: str
    members: list[Item]
    parts: list[Item | Layer]


def find_layers(items: Sequence[Item], inherited: Mapping[str, Scope]) -> list[Item | Layer]:
    terminals = [item for item in items if item.node is None]
    nodes = _constants_last([item for item in items if item.node is not None], terminals)
    scopes = {item: inherited.get(next(iter(item.writes), "")) or scope_of(item.node) for item in nodes if item.node}
    parts = _by_scope(nodes, scopes, 0, len(nodes))
    if 2 * sum(len(part.members) for part in parts if isinstance(part, Layer)) < len(nodes):
        parts = min(parts, _by_repetition(nodes), key=len)
    return [*(item for item in terminals if item.writes), *parts, *(item for item in terminals if not item.writes)]


def collapse(parts: Sequence[Item | Layer], opened: Collection[str]) -> list[Item]:
    """The items to draw: one for each layer that is not opened."""
    shown = _visible(parts, opened)
    holder = {item: part for part in shown for item in (part.members if isinstance(part, Layer) else [part])}
    maker = {tensor: part for item, part in holder.items() for tensor in item.writes}
    shared = {tensor for item, part in holder.items() for tensor in item.reads if maker.get(tensor) is not part}
    return [_as_item(part, shared) if isinstance(part, Layer) else part for part in shown]


def layers_around(parts: Sequence[Item | Layer], name: str) -> list[str]:
    """The layers to open so that a node shows."""
    for part in parts:
        if isinstance(part, Layer) and any(item.id == name for item in part.members):
            return [part.id, *layers_around(part.parts, name)]
    return []


def _visible(parts: Sequence[Item | Layer], opened: Collection[str]) -> list[Item | Layer]:
    shown: list[Item | Layer] = []
    for part in parts:
        shown += _visible(part.parts, opened) if isinstance(part, Layer) and part.id in opened else [part]
    return shown


def _as_item(layer: Layer, shared: set[str]) -> Item:
    members = layer.members
    made = {tensor for item in members for tensor in item.writes}
    reads = dict.fromkeys(tensor for item in members for tensor in item.reads if tensor not in made)
    writes = {tensor: label for item in members for tensor, label in item.writes.items() if tensor in shared}
    notable = Counter(item.title for item in members if item.kind in ("layer", "function", "norm", "pool", "control"))
    common = (notable or Counter(item.title for item in members)).most_common(3)
    rows = [("nodes", f"{len(members):,}"), *((text.clip(op, 22), f"{text.TIMES}{number}") for op, number in common)]
    facts = {
        "members": [item.id for item in members],
        "opens": ["layer"],
        "ins": [*{p[1]: ["", *p[1:]] for item in members for p in item.facts["ins"] if p[1] in reads}.values()],
        "outs": [["", *port[1:]] for item in members for port in item.facts["outs"] if port[1] in writes],
    }
    return Item(layer.id, text.clip(layer.title, 30), "group", tuple(reads), writes, rows, facts)


def _constants_last(nodes: list[Item], terminals: list[Item]) -> list[Item]:
    """The file's order, but with work on constants moved down to its first reader, whose layer it belongs to."""
    varying = {tensor for item in terminals for tensor in item.writes}
    waiting: dict[str, Item] = {}
    position = {item: at for at, item in enumerate(nodes)}
    order: dict[Item, None] = {}
    for item in nodes:
        if varying.isdisjoint(item.reads):
            waiting.update(dict.fromkeys(item.writes, item))
            continue
        varying.update(item.writes)
        needed = [item]
        for reader in needed:
            needed += [waiting.pop(tensor) for tensor in reader.reads if tensor in waiting]
        order.update(dict.fromkeys(sorted(needed, key=position.__getitem__)))
    return [*order, *(item for item in nodes if item not in order)]


def _by_scope(nodes: list[Item], scopes: Mapping[Item, Scope | None], depth: int, total: int) -> list[Item | Layer]:
    parts: list[Item | Layer] = []
    for name, run in _runs(nodes, scopes, depth):
        if name is None or len(run) < SMALLEST_LAYER:
            parts += run
            continue
        inner = _by_scope(run, scopes, depth + 1, total)
        # A wrapper around most of the model, or around one other scope, would only cost a click.
        if 2 * len(run) > total:
            parts += inner
        else:
            only = inner[0] if len(inner) == 1 else None
            path = "/".join((scopes[run[0]] or ())[: depth + 1])
            parts.append(
                Layer(f"⟨layer⟩{path} from {run[0].id}", name, run, only.parts if isinstance(only, Layer) else inner)
            )
    return parts


def _runs(nodes: list[Item], scopes: Mapping[Item, Scope | None], depth: int) -> list[tuple[str | None, list[Item]]]:
    """Stretches in one scope. Nodes outside any scope join a stretch that goes on after them."""
    runs: list[tuple[str | None, list[Item]]] = []
    for item in nodes:
        scope = scopes[item] or ()
        name = scope[depth] if depth < len(scope) else None
        if name is not None and len(runs) > 1 and runs[-1][0] is None and runs[-2][0] == name:
            between = runs.pop()[1]
            runs[-1][1].extend(between)
        if not runs or runs[-1][0] != name:
            runs.append((name, []))
        runs[-1][1].append(item)
    return runs


def _by_repetition(nodes: list[Item]) -> list[Item | Layer]:
    sources = sources_of(nodes)
    order = depth_first(sources)
    widths = crossings(order, sources, long_edges(sources))
    nodes = [nodes[index] for index in order]
    codes: dict[str, int] = {}
    ops = np.array([codes.setdefault(item.title, len(codes)) for item in nodes])
    ends: dict[int, int] = {}
    is_taken = np.zeros(len(nodes), bool)
    for length, period, start in sorted(_repeats(ops), key=lambda repeat: (-repeat[0], repeat[1])):
        if is_taken[start : start + length].all():
            continue
        # Of the ways to cut the stretch into periods, take the one that the fewest edges cross.
        start = min(range(start, start + length % period + 1), key=widths.__getitem__)
        free = [
            at for at in range(start, start + length // period * period, period) if not is_taken[at : at + period].any()
        ]
        for at in free if len(free) > 1 else ():
            ends[at], is_taken[at : at + period] = at + period, True
    parts: list[Item | Layer] = []
    numbers = {start: number for number, start in enumerate(sorted(ends), 1)}
    for at, item in enumerate(nodes):
        if at in ends:
            run = nodes[at : ends[at]]
            parts.append(Layer(f"⟨layer⟩from {item.id}", f"Block {numbers[at]}", run, list(run)))
        elif not is_taken[at]:
            parts.append(item)
    return parts


def _repeats(ops: np.ndarray) -> Iterable[tuple[int, int, int]]:
    """The length, period and start of each stretch that repeats at least once."""
    for period in range(SHORTEST_PERIOD, min(LONGEST_PERIOD, len(ops) // 2) + 1):
        edges = np.flatnonzero(np.diff(np.r_[False, ops[period:] == ops[:-period], False]))
        starts, lengths = edges[::2], edges[1::2] - edges[::2]
        for start, length in zip(starts[lengths >= period], lengths[lengths >= period], strict=True):
            yield int(length) + period, period, int(start)

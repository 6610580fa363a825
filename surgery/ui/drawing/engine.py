"""Graphviz in a subprocess, because it holds the GIL and may never finish."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from surgery.workers import Supervisor, WorkerLost

POINTS_PER_INCH = 72
RANK_GAP = 42
NODE_GAP = 34
PATIENCE_SECONDS = 5.0
MOST_CAREFUL_LINKS = 600
_HURRY = {"nslimit": "0", "nslimit1": "0", "mclimit": "0.05", "splines": "line"}


@dataclass(frozen=True)
class Sketch:
    """A graph without any text, so that repeated layers share one layout. Links run from low to high index."""

    sizes: tuple[tuple[int, int], ...]
    links: tuple[tuple[int, int], ...]
    top: tuple[int, ...] = ()
    bottom: tuple[int, ...] = ()
    gaps: tuple[int, int] = (RANK_GAP, NODE_GAP)


@dataclass(frozen=True)
class Geometry:
    """The centre of each box, and each link as the flat x, y list of a cubic Bézier spline. y grows downwards."""

    width: float
    height: float
    centres: list[tuple[float, float]]
    curves: list[list[float]]


class LayoutProcess(Supervisor):
    def __init__(self) -> None:
        super().__init__("surgery.ui.drawing.worker", "Graphviz")

    def run(self, dot: str) -> str | None:
        """Return the layout in Graphviz's plain format, or None if Graphviz failed or took too long."""
        try:
            succeeded, plain = self.ask((dot,), PATIENCE_SECONDS)
        except (WorkerLost, OSError):
            return None
        return str(plain) if succeeded else None


PROCESS = LayoutProcess()


@lru_cache(maxsize=4096)
def lay_out(sketch: Sketch) -> Geometry:
    """Place a sketch with Graphviz, then with a hurried Graphviz, and in plain rows if both fail."""
    for hurry in ({}, _HURRY) if len(sketch.links) <= MOST_CAREFUL_LINKS else (_HURRY,):
        plain = PROCESS.run(_to_dot(sketch, hurry))
        if plain is not None:
            return _parse(plain, sketch)
    return _in_rows(sketch)


def _to_dot(sketch: Sketch, options: dict[str, str]) -> str:
    import graphviz  # here, so that the worker's start does not wait for it

    dot = graphviz.Digraph(
        graph_attr={"ranksep": _inches(sketch.gaps[0]), "nodesep": _inches(sketch.gaps[1]), **options},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"dir": "none"},
    )
    # These are all numbers, and the library's quoting of each would take longer than the layout.
    dot.body += [f"{i} [width={_inches(w)} height={_inches(h)}]\n" for i, (w, h) in enumerate(sketch.sizes)]
    straight = _columns(sketch)
    dot.body += [f"{link[0]} -> {link[1]} [weight={straight.get(link, 1)}]\n" for link in sketch.links]
    for rank, members in (("source", sketch.top), ("sink", sketch.bottom)):
        if members:
            dot.subgraph(graphviz.Digraph(graph_attr={"rank": rank}, body=[f"{i}\n" for i in members]))
    return str(dot.source)


def _columns(sketch: Sketch) -> dict[tuple[int, int], int]:
    """Link weights that keep the longest paths straight, so that the main path does not drift at each skip link."""
    above, below = [0] * len(sketch.sizes), [0] * len(sketch.sizes)
    for tail, head in sorted(sketch.links):
        above[head] = max(above[head], above[tail] + 1)
    for tail, head in sorted(sketch.links, reverse=True):
        below[tail] = max(below[tail], below[head] + 1)
    weights: dict[tuple[int, int], int] = {}
    tails, heads = set(), set()
    for tail, head in sorted(sketch.links, key=lambda link: -above[link[0]] - below[link[1]]):
        if tail not in tails and head not in heads:
            weights[tail, head] = 40 if above[head] == above[tail] + 1 == above[tail] + below[tail] - below[head] else 2
            tails.add(tail)
            heads.add(head)
    return weights


def _inches(points: float) -> str:
    return f"{points / POINTS_PER_INCH:.4f}"


def _parse(plain: str, sketch: Sketch) -> Geometry:
    lines = [line.split() for line in plain.splitlines()]
    width, height = (float(word) * POINTS_PER_INCH for word in lines[0][2:4])

    def point(x: str, y: str) -> tuple[float, float]:
        return round(float(x) * POINTS_PER_INCH, 1), round(height - float(y) * POINTS_PER_INCH, 1)

    centres = [(0.0, 0.0)] * len(sketch.sizes)
    routes: dict[tuple[int, int], list[list[float]]] = defaultdict(list)
    for words in lines:
        if words[0] == "node":
            centres[int(words[1])] = point(words[2], words[3])
        elif words[0] == "edge":
            numbers = words[4 : 4 + 2 * int(words[3])]
            curve = [c for x, y in zip(numbers[::2], numbers[1::2], strict=True) for c in point(x, y)]
            routes[int(words[1]), int(words[2])].append(curve)
    # Graphviz drops an edge that it cannot route.
    curves = [routes[link].pop() if routes[link] else _direct(sketch, centres, *link) for link in sketch.links]
    return Geometry(round(width), round(height), centres, curves)


def _direct(sketch: Sketch, centres: list[tuple[float, float]], tail: int, head: int) -> list[float]:
    (x0, y0), (x1, y1) = centres[tail], centres[head]
    y0, y1 = y0 + sketch.sizes[tail][1] / 2, y1 - sketch.sizes[head][1] / 2
    return [x0, y0, x0, (y0 + y1) / 2, x1, (y0 + y1) / 2, x1, y1]


def _in_rows(sketch: Sketch) -> Geometry:
    ranks = [0 if i in sketch.top else 1 for i in range(len(sketch.sizes))]
    for tail, head in sorted(sketch.links):
        ranks[head] = max(ranks[head], ranks[tail] + 1)
    last = max(ranks) + 1
    rows: dict[int, list[int]] = defaultdict(list)
    for i, rank in enumerate(ranks):
        rows[last if i in sketch.bottom else rank].append(i)
    centres = [(0.0, 0.0)] * len(ranks)
    width = y = 0.0
    for _, row in sorted(rows.items()):
        height = max(sketch.sizes[i][1] for i in row)
        for i, right in zip(row, accumulate(sketch.sizes[i][0] + NODE_GAP for i in row), strict=True):
            centres[i] = (right - NODE_GAP - sketch.sizes[i][0] / 2, y + height / 2)
            width = max(width, right - NODE_GAP)
        y += height + RANK_GAP
    return Geometry(width, y - RANK_GAP, centres, [_direct(sketch, centres, *link) for link in sketch.links])

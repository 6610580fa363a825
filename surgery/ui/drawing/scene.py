"""Lay out sections and stack them into the scene that the browser draws."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from surgery.text import counted
from surgery.ui.drawing import text
from surgery.ui.drawing.engine import NODE_GAP, RANK_GAP, Sketch, lay_out
from surgery.ui.drawing.items import Item
from surgery.ui.drawing.sections import Partition, Section, Wire

PORT = (2, 2)
STUB_HEIGHT = 18
COMPACT_HEIGHT, COMPACT_GAPS = 18, (12, 10)
DRIFT_ALLOWED, DRIFT_STEP = 400, 90


@dataclass(frozen=True)
class Tile:
    """A section with its geometry. `key` is a digest of `encoded`, which is `data` as JSON."""

    key: str
    data: dict[str, Any]
    encoded: str


@dataclass(frozen=True)
class Placed:
    tile: Tile
    x: float
    y: float


def encode(data: object) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


class TiledDrawing:
    """Draws successive versions of one graph, redoing only the sections that changed."""

    def __init__(self) -> None:
        self._partition = Partition()
        self._tiles: dict[object, Tile] = {}

    def draw(self, items: Sequence[Item], as_far_as: Collection[str] = ()) -> list[Placed]:
        """Given `as_far_as`, the drawing ends one section below the last of those nodes."""
        sections = self._partition.sections(items)
        wanted = set(as_far_as)
        holding = [at for at, section in enumerate(sections) if wanted and any(i.id in wanted for i in section.items)]
        tiles: dict[object, Tile] = {}
        for section in sections[: holding[-1] + 2 if holding else None]:
            tiles[section.key] = self._tiles.get(section.key) or _tile(section)
        self._tiles = tiles
        return _stack(list(tiles.values()))


def thumbnail(items: Sequence[Item]) -> dict[str, Any]:
    """A small graph in small boxes without rows, as the browser takes it."""
    bare = [replace(item, rows=[], facts={"tensor": ""} if "tensor" in item.facts else {}) for item in items]
    placed = _stack([_tile(section, compact=True) for section in Partition().sections(bare)])
    return {"layout": [[p.tile.key, p.x, p.y] for p in placed], "tiles": {p.tile.key: p.tile.data for p in placed}}


def _stack(tiles: list[Tile]) -> list[Placed]:
    """Put each tile below the last with their shared edges in line, easing back to the middle when that drifts."""
    placed: list[Placed] = []
    for tile in tiles:
        x, y = -tile.data["w"] / 2, 0.0
        if placed:
            above, gap = placed[-1], 2.0 * RANK_GAP
            shifts = [above.x + above.tile.data["bottom"][tensor][0] - at[0] for tensor, at in tile.data["top"].items()]
            if shifts:
                drift = median(shifts) - x
                x += drift
                if abs(drift) > DRIFT_ALLOWED:
                    x -= max(-DRIFT_STEP, min(DRIFT_STEP, drift / 2))
                gap = min(160.0, 4 * max(abs(shift - x) for shift in shifts) ** 0.5)
            y = above.y + above.tile.data["h"] + gap
        placed.append(Placed(tile, round(x, 1), round(y, 1)))
    return placed


class _TileBuilder:
    """Collects a section's boxes and links, each with the record that will get its geometry."""

    def __init__(self) -> None:
        self.sizes: list[tuple[int, int]] = []
        self.links: list[tuple[int, int]] = []
        self.edges: list[dict[str, Any]] = []
        self.stubs: dict[int, dict[str, Any]] = {}

    def box(self, size: tuple[int, int]) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def stub(self, label: str, wire: Wire, owner: str, ends: list[str]) -> int:
        index = self.box((int(text.width(label, 10) / 16 + 2) * 16, STUB_HEIGHT))
        self.stubs[index] = {"text": label, "tensor": wire.tensor, "owner": owner, "ends": ends}
        return index

    def link(self, tail: int, head: int, wire: Wire, part: str) -> None:
        self.links.append((tail, head))
        reader = None if part in ("to-seam", "to-stub") else wire.reader
        self.edges.append({"from": wire.source, "to": reader, "tensor": wire.tensor, "label": wire.label, "part": part})


def _by_tensor(wires: list[Wire]) -> dict[str, list[Wire]]:
    groups = defaultdict(list)
    for wire in wires:
        groups[wire.tensor].append(wire)
    return groups


def _compact_size(item: Item) -> tuple[int, int]:
    return int(text.width(item.title, 10.5) / 4 + 4) * 4, COMPACT_HEIGHT


def _tile(section: Section, compact: bool = False) -> Tile:
    builder = _TileBuilder()
    top = {tensor: builder.box(PORT) for tensor in _by_tensor(section.from_above)}
    arrivals = [builder.stub(f"↑ {_tail(wire.tensor)}", wire, wire.reader, [wire.source]) for wire in section.from_afar]
    at = {item.id: builder.box(_compact_size(item) if compact else item.size()) for item in section.items}
    for wire in section.inner:
        builder.link(at[wire.source], at[wire.reader], wire, "whole")
    for wire in section.from_above:
        builder.link(top[wire.tensor], at[wire.reader], wire, "from-seam")
    for wire, stub in zip(section.from_afar, arrivals, strict=True):
        builder.link(stub, at[wire.reader], wire, "from-stub")
    for wires in _by_tensor(section.to_afar).values():
        first, readers = wires[0], [wire.reader for wire in wires]
        stub = builder.stub(f"↓ {counted(len(readers), 'reader')}", first, first.source, readers)
        builder.link(at[first.source], stub, first, "to-stub")
    bottom = {}
    for tensor, wires in _by_tensor(section.to_below).items():
        bottom[tensor] = builder.box(PORT)
        builder.link(at[wires[0].source], bottom[tensor], wires[0], "to-seam")
    gaps = COMPACT_GAPS if compact else (RANK_GAP, NODE_GAP)
    geometry = lay_out(Sketch((*builder.sizes,), (*builder.links,), (*top.values(),), (*bottom.values(),), gaps))

    def frame(index: int) -> dict[str, float]:
        (x, y), (w, h) = geometry.centres[index], builder.sizes[index]
        return {"x": round(x - w / 2, 1), "y": round(y - h / 2, 1), "w": w, "h": h}

    for edge, (tail, head), curve in zip(builder.edges, builder.links, geometry.curves, strict=True):
        points = edge["points"] = list(curve)
        # An edge meets a seam upright and at its port's centre, so that both halves join smoothly.
        if edge["part"] == "from-seam":
            x, y = geometry.centres[tail]
            points[:4] = [x, y, x, max(points[3], y + 16)]
        elif edge["part"] == "to-seam":
            x, y = geometry.centres[head]
            points[-4:] = [x, min(points[-3], y - 16), x, y]
    data = {
        "w": geometry.width,
        "h": geometry.height,
        "nodes": [
            {"id": item.id, "title": item.title, "kind": item.kind, "rows": item.rows} | item.facts | frame(at[item.id])
            for item in section.items
        ],
        "edges": builder.edges,
        "stubs": [stub | frame(index) for index, stub in builder.stubs.items()],
        "top": {tensor: geometry.centres[index] for tensor, index in top.items()},
        "bottom": {tensor: geometry.centres[index] for tensor, index in bottom.items()},
    }
    encoded = encode(data)
    return Tile(hashlib.blake2b(encoded.encode(), digest_size=8).hexdigest(), data, encoded)


def _tail(name: str) -> str:
    """The end of a tensor's name, which is the part that tells it from others."""
    return text.clip(name.rsplit("/", 1)[-1].removesuffix("_output_0") or name, 16)

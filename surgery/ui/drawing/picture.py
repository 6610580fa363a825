"""A still picture of part of the graph, for a notebook that is read without its kernel."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from xml.etree import ElementTree

from surgery.ui.drawing import text
from surgery.ui.drawing.items import HEADER_HEIGHT, ROW_HEIGHT
from surgery.ui.drawing.scene import Placed

WIDTH, HEIGHT, PANEL = 960, 560, 300
INK, MUTED, ACCENT = "#1b2029", "#5f6876", "#4f46e5"
_TONES = {
    "layer": "#2c64b8",
    "activation": "#c2492f",
    "norm": "#2d7f4f",
    "pool": "#0f7c8a",
    "layout": "#8d6a35",
    "function": "#7b3fc4",
    "input": INK,
    "output": INK,
    "added": "#1f8547",
    "removed": "#c53b3b",
    "changed": "#a86400",
}


def _add(parent: ElementTree.Element, tag: str, content: str = "", **attributes: object) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()})
    element.text = text.clip(content, 44)
    return element


def picture(placed: Sequence[Placed], focus: Collection[str], lines: Sequence[str]) -> str:
    """The graph around the nodes in `focus`, or its start, beside `lines` of summary."""
    boxes = [(p.x + node["x"], p.y + node["y"], node) for p in placed for node in p.tile.data["nodes"]]
    chosen = [box for box in boxes if box[2]["id"] in focus] or sorted(boxes, key=lambda box: box[1])[:8]
    top = min((y for _, y, _ in chosen), default=0) - 50
    chosen = [box for box in chosen if box[1] < top + 2 * HEIGHT]
    scale = max(0.55, min(1, HEIGHT / (max((y + node["h"] for _, y, node in chosen), default=0) + 50 - top)))
    middle = sum(x + node["w"] / 2 for x, _, node in chosen) / max(len(chosen), 1)

    svg = ElementTree.Element("svg", {"xmlns": "http://www.w3.org/2000/svg", "font-family": "Inter, sans-serif"})
    svg.attrib |= {"width": str(WIDTH), "height": str(HEIGHT), "viewBox": f"0 0 {WIDTH} {HEIGHT}"}
    _add(svg, "rect", width=WIDTH, height=HEIGHT, fill="#f7f8fa")
    world = _add(svg, "g", transform=f"translate({(WIDTH + PANEL) / 2 - middle * scale} {-top * scale}) scale({scale})")
    for above, here in zip([None, *placed], placed, strict=False):
        if here.y + here.tile.data["h"] > top and here.y - 200 < top + HEIGHT / scale:
            _draw_tile(_add(world, "g", transform=f"translate({here.x} {here.y})"), here, above, focus, top, scale)
    _add(svg, "rect", width=PANEL, height=HEIGHT, fill="#fff")
    for number, line in enumerate(lines[:24]):
        style = {"font_size": 13, "fill": MUTED} if number else {"font_size": 15, "font_weight": 600, "fill": INK}
        _add(svg, "text", line if number else text.clip(line, 30), x=18, y=32 + 22 * number, **style)
    _add(svg, "rect", x=0.5, y=0.5, width=WIDTH - 1, height=HEIGHT - 1, fill="none", stroke="#cbd0d8")
    return ElementTree.tostring(svg, encoding="unicode")


def _draw_tile(
    group: ElementTree.Element, here: Placed, above: Placed | None, focus: Collection[str], top: float, scale: float
) -> None:
    data = here.tile.data
    start, end = top - here.y, top - here.y + HEIGHT / scale
    curves = [edge["points"] for edge in data["edges"] if edge["points"][-1] > start and edge["points"][1] < end]
    path = "".join(f"M{points[0]} {points[1]}C{' '.join(map(str, points[2:]))}" for points in curves)
    for tensor, (x, y) in data["top"].items():
        assert above is not None
        x0, y0 = above.tile.data["bottom"][tensor]
        path += f"M{x0 + above.x - here.x:.1f} {y0 + above.y - here.y:.1f}L{x} {y}"
    _add(group, "path", d=path, fill="none", stroke="#8791a0", stroke_width=1.3)
    for node in (*data["nodes"], *data["stubs"]):
        w, h = node["w"], node["h"]
        if node["y"] + h < start or node["y"] > end:
            continue
        box = _add(group, "g", transform=f"translate({node['x']} {node['y']})", font_size=10.5)
        if "text" in node:
            _add(box, "text", node["text"], x=w / 2, y=13, text_anchor="middle", fill=MUTED)
            continue
        tone = _TONES.get(node.get("status") or node["kind"], "#4a5568")
        if node["id"] in focus:
            _add(box, "rect", x=-6, y=-6, width=w + 12, height=h + 12, rx=10, fill="#e0defb", stroke=ACCENT)
        _add(box, "rect", width=w, height=h, rx=6, fill="#fff", stroke=tone)
        _add(box, "rect", width=w, height=HEADER_HEIGHT, rx=6, fill=tone)
        _add(box, "text", node["title"], x=w / 2, y=17, text_anchor="middle", font_size=12.5, fill="#fff")
        for number, (key, value) in enumerate(node["rows"], 1):
            _add(box, "text", key, x=10, y=HEADER_HEIGHT + number * ROW_HEIGHT - 1, fill=MUTED)
            _add(box, "text", value, x=w - 10, y=HEADER_HEIGHT + number * ROW_HEIGHT - 1, text_anchor="end", fill=INK)

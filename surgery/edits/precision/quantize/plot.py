"""Loss against size and against time, as SVG that takes the notebook's colours."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import NamedTuple

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 380, 250, 52, 16, 24, 38
_CHOSEN, _BUDGET = "#2f8cf0", "#d9534f"


class Dot(NamedTuple):
    label: str
    loss: float
    size: float
    time: float | None
    chosen: bool
    hint: str


def plot(dots: Sequence[Dot], budget: float | None, title: str) -> str:
    """The loss is on a logarithmic axis. A loss of 0 lies on its floor, and an infinite one at its top."""
    losses = [each for each in (budget, *(dot.loss for dot in dots)) if each and 0 < each < math.inf] or [0.01]
    has_zero = any(dot.loss <= 0 for dot in dots)
    decades = range(math.ceil(math.log10(min(losses))) - 1 - has_zero, math.ceil(math.log10(max(losses))) + 1)
    panels = {"size": [(dot.size, dot) for dot in dots], "time": [(d.time, d) for d in dots if d.time is not None]}
    drawn = (_panel(name, placed, decades, has_zero, budget, title) for name, placed in panels.items() if placed)
    return f"<div>{''.join(drawn)}</div>"


def _panel(
    name: str, placed: Sequence[tuple[float, Dot]], decades: range, has_zero: bool, budget: float | None, title: str
) -> str:
    least, most = min(value for value, _ in placed), max(value for value, _ in placed)
    step = next((each for each in (0.02, 0.05, 0.1, 0.2, 0.5) if most - least <= 5 * each), math.ceil(most / 5))
    ticks = [step * count for count in range(math.floor(least / step - 0.2), math.ceil(most / step + 0.2) + 1)]
    right, floor = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM

    def x(value: float) -> float:
        return _LEFT + (right - _LEFT) * (value - ticks[0]) / (ticks[-1] - ticks[0])

    def y(loss: float) -> float:
        height = (math.log10(loss) - decades[0]) / (len(decades) - 1) if loss > 0 else 0
        return floor - (floor - _TOP) * min(height, 1)

    parts = [_text(4, 12, title, "start"), _text((_LEFT + right) / 2, _HEIGHT - 4, f"{name} over the float model's")]
    for decade in decades:
        label, level = "0" if has_zero and decade == decades[0] else f"{10.0**decade:g}", y(10.0**decade)
        parts += [_level(level, 'stroke="currentColor" opacity="0.15"'), _text(_LEFT - 6, level + 4, label, "end")]
    parts += [_text(x(tick), floor + 18, f"{tick:.0%}") for tick in ticks]
    if budget is not None:
        parts.append(_level(y(budget), f'stroke="{_BUDGET}" stroke-dasharray="5 4"'))
        parts.append(_text(right, y(budget) - 4, "budget", "end", _BUDGET))
    for value, dot in sorted(placed, key=lambda pair: pair[1].chosen):
        at = f'cx="{x(value):.1f}" cy="{y(dot.loss):.1f}"'
        look = f'r="5.5" fill="{_CHOSEN}"' if dot.chosen else 'r="3.5" fill="currentColor" opacity="0.55"'
        parts.append(f"<circle {at} {look}><title>{html.escape(f'{dot.label}: {dot.hint}')}</title></circle>")
    labels: dict[tuple[float, float], list[Dot]] = {}  # dots that lie too close for a label each share one
    for value, dot in sorted(placed, key=lambda pair: -pair[0]):
        near = (at for at in labels if abs(at[0] - x(value)) < 16 and abs(at[1] - y(dot.loss)) < 10)
        labels.setdefault(next(near, (x(value), y(dot.loss))), []).insert(0, dot)
    for (across, down), group in labels.items():
        colour = _CHOSEN if any(dot.chosen for dot in group) else "currentColor"
        parts.append(_text(across + 6, down - 6, ", ".join(dot.label for dot in group), "start", colour))
    frame = f'width="{_WIDTH}" height="{_HEIGHT}" viewBox="0 0 {_WIDTH} {_HEIGHT}" font-size="11" role="img"'
    return f'<svg {frame} aria-label="{html.escape(title)} against {name}">{"".join(parts)}</svg>'


def _level(y: float, look: str) -> str:
    return f'<line x1="{_LEFT}" x2="{_WIDTH - _RIGHT}" y1="{y:.1f}" y2="{y:.1f}" {look}/>'


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "currentColor") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{html.escape(words)}</text>'

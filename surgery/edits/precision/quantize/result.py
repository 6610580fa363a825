"""The step that a quantisation is, with all that a review of it needs as plain data."""

from __future__ import annotations

import html
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from surgery.edits.precision.quantize.plot import Dot, plot
from surgery.edits.precision.quantize.precisions import WIDE, Precision
from surgery.edits.precision.quantize.record import LayerFacts
from surgery.parity.loss import LossyStep
from surgery.run.metrics import Loss
from surgery.tables import Listing, Rows, as_text, html_table, text_table
from surgery.text import counted

_SHOWN_LAYERS = 12


@dataclass(frozen=True)
class QuantizedLayer:
    name: str  # of its node before the step
    op: str
    nodes: tuple[str, ...]  # that do its work now
    parameters: int
    work: float  # its share of the multiplications by weights
    precision: str
    choices: tuple[str, ...]  # the precisions that it can have
    harm: float | None  # its share of the harm if every layer had the scheme's precision; None if not measured
    reason: str  # why it does not have that precision, or else empty


@dataclass(frozen=True)
class Point:
    """A mix that the search measured, on the feeds that it searched on. Size and time are ratios to the float model."""

    number: int
    precisions: Mapping[str, str] = field(repr=False)  # by layer
    loss: Loss
    size: float
    time: float | None
    chosen: bool

    @property
    def mix(self) -> str:
        return mix_of(list(self.precisions.values()))


class Layers(Listing[QuantizedLayer]):
    header, nothing = ("Layer", "Op", "Weights", "Work", "Harm", "Precision", "Why"), "No layers."

    def row(self, item: QuantizedLayer) -> Sequence[str]:
        harm = "" if item.harm is None else f"{item.harm:.1%}"
        return [item.name, item.op, f"{item.parameters:,}", f"{item.work:.1%}", harm, item.precision, item.reason]


class Points(Listing[Point]):
    header, nothing = ("Point", "Layers", "Loss", "Size", "Time"), "Nothing was searched."

    def row(self, item: Point) -> Sequence[str]:
        time = "" if item.time is None else f"{item.time:.2f}"
        return [
            f"{item.number}{' (chosen)' if item.chosen else ''}",
            item.mix,
            str(item.loss),
            f"{item.size:.2f}",
            time,
        ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Quantization(LossyStep):
    """Made by `Editor.quantize`. `size` and `time` are ratios to the model before the step."""

    scheme: str
    metric_name: str
    loss: Loss
    judged_on: str  # "held-out", "single" or "generated" feeds
    size: float
    time: float | None  # None for a target that does not run here
    layers: Layers
    points: Points
    cautions: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """JSON data. The end of an interval that has none is None."""

        def loss(found: Loss) -> dict[str, float | None]:
            return {key: None if value == float("inf") else value for key, value in asdict(found).items()}

        return {
            **{key: getattr(self, key) for key in ("id", "detail", "scheme", "budget", "judged_on", "size", "time")},
            "metric": self.metric_name,
            "loss": loss(self.loss),
            "cautions": list(self.cautions),
            "layers": [asdict(layer) for layer in self.layers],
            "points": [asdict(point) | {"loss": loss(point.loss), "mix": point.mix} for point in self.points],
        }

    def _worst(self) -> tuple[Rows, str]:
        """The layers that matter most to a review, and what to say about the rest."""
        shown = sorted(self.layers, key=lambda layer: (-(layer.harm or 0), not layer.reason))[:_SHOWN_LAYERS]
        rest = f"The {len(shown)} most harmful of {len(self.layers)} layers. `.layers` has them all."
        return [Layers.header, *map(self.layers.row, shown)], rest if len(shown) < len(self.layers) else ""

    def __repr__(self) -> str:
        rows, rest = self._worst()
        points = text_table([Points.header, *map(self.points.row, self.points)]) if self.points else ""
        head = "\n".join([f"Quantised: {self.detail}.", *self.cautions])
        return "\n\n".join(filter(None, [head, points, f"{text_table(rows)}\n{rest}".rstrip()]))

    def _repr_html_(self) -> str:
        dots = [Dot(str(p.number), p.loss.mean, p.size, p.time, p.chosen, p.mix) for p in self.points]
        cautions = "".join(f"<li>{html.escape(text)}</li>" for text in self.cautions)
        head = f"<p><b>Quantised:</b> {html.escape(self.detail)}.</p>{f'<ul>{cautions}</ul>' if cautions else ''}"
        curve = ""
        if dots:
            how = "On the feeds of the search. editor.requantize(point=N) takes another point."
            table = html_table([Points.header, *map(self.points.row, self.points)], how)
            curve = plot(dots, self.budget, f"loss by {self.metric_name}") + table
        return as_text(head + curve + html_table(*self._worst()))


def mix_of(precisions: Sequence[str]) -> str:
    """As in "40 int8, 3 float32"."""
    return ", ".join(f"{count} {precision}" for precision, count in Counter(precisions).most_common())


def reason_for(precision: Precision, scheme: Precision, facts: LayerFacts, choices: Sequence[str], op: str) -> str:
    """Why a layer does not have the scheme's precision."""
    if facts.searched is not None and precision is not facts.searched:
        return f"it was set by hand; the search chose {facts.searched}"
    if precision is scheme:
        return ""
    if facts.fixed:
        return facts.fixed
    if scheme not in choices and Precision.WEIGHTS not in choices:
        return "its weights are too few to be worth it"
    if scheme not in choices and precision not in WIDE:
        return f"this {op} has no form in {scheme}"
    if facts.harm is None:
        return "it was given so"
    narrow = scheme if scheme in choices else Precision.WEIGHTS
    gain = "" if narrow is Precision.WEIGHTS else f", for {facts.work:.1%} of the work"
    return f"in {narrow} it does {facts.harm:.1%} of the harm{gain}"


def headline(
    precisions: Sequence[str], loss: str, budget: float | None, over: bool, size: float, time: float | None
) -> str:
    limit = "" if budget is None else f", {'OVER' if over else 'within'} the budget of {budget:g}"
    speed = "" if time is None else f", time {time:.0%}"
    return f"{counted(len(precisions), 'layer')} ({mix_of(precisions)}); size {size:.0%}{speed}; {loss}{limit}"

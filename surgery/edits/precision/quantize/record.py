"""What was measured for a quantisation, as the plain data that a recipe holds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from surgery.edits.precision.quantize.precisions import Dialect, Precision
from surgery.run.metrics import Loss

Plan = tuple[Precision, ...]  # one for each layer
_LETTERS = dict(zip(Precision, "fhwsd84", strict=True))
_ENDLESS = 1e30  # JSON has no infinity


@dataclass(frozen=True)
class Figures:
    """One plan's measurements. Size and time are ratios to the model before the step."""

    letters: str  # the plan
    stored_loss: Loss  # with a finite number for an infinite one
    size: float
    time: float | None

    @staticmethod
    def of(plan: Plan, loss: Loss, size: float, time: float | None) -> Figures:
        finite = replace(loss, mean=min(loss.mean, _ENDLESS), high=min(loss.high, _ENDLESS))
        return Figures("".join(_LETTERS[each] for each in plan), finite, size, time)

    @property
    def plan(self) -> Plan:
        known = {letter: precision for precision, letter in _LETTERS.items()}
        return tuple(known[letter] for letter in self.letters)

    @property
    def loss(self) -> Loss:
        mean, high = (math.inf if each >= _ENDLESS else each for each in (self.stored_loss.mean, self.stored_loss.high))
        return replace(self.stored_loss, mean=mean, high=high)


@dataclass(frozen=True)
class LayerFacts:
    work: float  # its share of the multiplications by weights
    harm: float | None = None  # its share of the harm, if all layers had the scheme's precision
    searched: Precision | None = None  # what the search gave it
    fixed: str = ""  # why it was no candidate


@dataclass(frozen=True)
class Record:
    structure: str
    weights: str
    dialect: Dialect
    runtime: str  # that the figures are from
    portable: bool  # whether that is ONNX Runtime
    metric: str
    budget: float | None
    scheme: Precision  # the narrowest precision that was on offer
    source: Literal["held-out", "single", "generated"]
    chosen: Figures
    layers: list[LayerFacts]
    points: list[Figures] = field(default_factory=list)  # on the feeds of the search
    # For static int8: the node's number, the site's number in it, and the ends of its input and of its output.
    ranges: list[tuple[int, int, float, float, float, float]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    waived: bool = False  # the user chose a plan that is over the budget

    def __post_init__(self) -> None:
        for figures in (self.chosen, *self.points):
            if len(figures.letters) != len(self.layers) or not set(figures.letters) <= set(_LETTERS.values()):
                raise ValueError("a plan does not fit the layers")

    @staticmethod
    def read(data: Mapping[str, Any]) -> Record:
        try:
            return msgspec.convert(data, Record, strict=False)
        except msgspec.ValidationError:
            raise ValueError("as it was written, or left out so that it is measured again") from None

    def to_json(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])

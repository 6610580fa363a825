"""The overlay of each node's range of values in one run, and of the first that is not finite."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from surgery.run import measure
from surgery.run.runner import Runner
from surgery.ui.drawing.items import Item
from surgery.ui.overlays import Overlay, scale, with_layers
from surgery.ui.values.runs import Run

_NOTHING_HERE = "Nothing here has a range: it is a branch that these inputs do not take, a function, or has no floats."


class Spread(NamedTuple):
    low: float  # of the finite values
    high: float
    has_nan: bool
    has_inf: bool

    @staticmethod
    def of(value: Any) -> Spread:
        numbers = measure.widen(value)
        finite = numbers[np.isfinite(numbers)]
        ends = (float(finite.min()), float(finite.max())) if finite.size else (np.inf, -np.inf)
        return Spread(*ends, bool(np.isnan(numbers).any()), bool(np.isinf(numbers).any()))

    @staticmethod
    def joined(spreads: Iterable[Spread]) -> Spread:
        lows, highs, nans, infs = zip(*spreads, strict=True)
        return Spread(min(lows), max(highs), any(nans), any(infs))

    def __str__(self) -> str:
        finite = f"{self.low:.3g} to {self.high:.3g}" * (self.low <= self.high)
        return ", ".join(filter(None, ["NaN" * self.has_nan, "Inf" * self.has_inf, finite]))


def overlay(run: Run, runner: Runner, items: Mapping[str, Item]) -> Overlay:
    capture, spreads = run.after, dict[str, Spread]()

    def see(name: str, _feed: int, value: Any) -> None:
        if measure.is_float(value) and value.size:
            spread = Spread.of(value)
            # Dequantised weights would take up most of the scale.
            if name in capture.program.varying or spread.has_nan:
                spreads[name] = spread

    for name, value in capture.feeds[0].items():
        see(name, 0, value)
    capture.sweep(runner, see, keep=False)
    by_item = {}
    for name, item in items.items():
        tensors = item.reads if item.kind == "output" else item.writes
        if own := [spreads[tensor] for tensor in tensors if tensor in spreads]:
            by_item[name] = Spread.joined(own)
    for name, item in items.items():
        if own := [by_item[member] for member in item.facts.get("members", ()) if member in by_item]:
            by_item[name] = Spread.joined(own)
    sizes = {name: max(-spread.low, spread.high, 0) for name, spread in by_item.items()}
    found = scale("Largest magnitude", items, with_layers(items, sizes, max), lambda size: f"{size:.3g}", "")
    alarm = len(found["legend"])
    paint = {
        name: (alarm if by_item[name].has_nan else at, str(by_item[name])) for name, (at, _) in found["paint"].items()
    }
    has_nan = any(spread.has_nan for spread in spreads.values())
    notes = [f"On {run.label}.", *(f"The run stops at {op}: {why}." for op, why in list(capture.failures.items())[:1])]
    notes += [] if has_nan else ["No NaN."]
    is_reached = any(items[name].node is not None for name in by_item)
    notes += ["Grey nodes gave no floats that depend on the inputs." if is_reached else _NOTHING_HERE]
    return found | {
        "legend": [*found["legend"], *["holds NaN"] * has_nan],
        "alarm": alarm,
        "paint": paint,
        "first": _firsts(run, spreads, items),
        "note": " ".join(notes),
    }


def _firsts(run: Run, spreads: Mapping[str, Spread], items: Mapping[str, Item]) -> list[tuple[str, str, str]]:
    """The first NaN and the first Inf in running order: the label, the box and its op."""
    boxes = {tensor: name for name, item in items.items() if item.node is None for tensor in item.writes}
    program = run.after.program
    places = [(name, boxes.get(name, name), f"input {name}") for name in program.inputs]
    places += [(name, op.node, op.kind) for op in program.all_ops for name in op.outputs]
    nans = [("First NaN", node, op) for name, node, op in places if name in spreads and spreads[name].has_nan]
    infs = [("First Inf", node, op) for name, node, op in places if name in spreads and spreads[name].has_inf]
    return nans[:1] + infs[:1]

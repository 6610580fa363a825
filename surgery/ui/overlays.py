"""Colour the drawn nodes by a number or a class, with a legend."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any

from surgery.analysis import costs
from surgery.errors import SurgeryError
from surgery.ui.context import Context
from surgery.ui.drawing.items import Item
from surgery.ui.state import figure

STEPS = 5
MOST_CLASSES = 6
MOST_LISTED = 8
Overlay = dict[str, Any]


def with_layers(
    items: Mapping[str, Item], values: Mapping[str, float], combine: Callable[[Iterable[float]], float] = sum
) -> dict[str, float]:
    """The values of this graph's items, with each collapsed layer standing in for its members."""
    known = {name: value for name, value in values.items() if name in items}
    for item in items.values():
        if members := [known.pop(name) for name in item.facts.get("members", ()) if name in known]:
            known[item.id] = combine(members)
    return known


def scale(
    title: str, items: Mapping[str, Item], values: Mapping[str, float], show: Callable[[float], str], note: str
) -> Overlay:
    """Five steps, a power of ten apart or closer, that end at the largest value."""
    finite = [value for value in values.values() if 0 < value < math.inf]
    bounds: list[float] = []
    if finite:
        ratio = min(10.0, (max(finite) / min(finite)) ** (1 / STEPS))
        bounds = sorted({float(f"{max(finite) / ratio**step:.1g}") for step in range(1, STEPS)})
    legend = [f"{show(low)} to {show(high)}" for low, high in pairwise(bounds)]
    legend = [f"under {show(bounds[0])}", *legend, f"{show(bounds[-1])} or more"] if bounds else ["measured"]
    largest = sorted(values, key=values.__getitem__, reverse=True)[:MOST_LISTED]
    return {
        "title": title,
        "ordered": True,
        "legend": legend if values else [],
        "paint": {name: (bisect_right(bounds, value), show(value)) for name, value in values.items()},
        "top": [(name, items[name].title, show(values[name])) for name in largest],
        "note": note,
    }


def classes(title: str, labels: Mapping[str, str]) -> Overlay:
    counts = Counter(labels.values()).most_common()
    index = {label: min(at, MOST_CLASSES - 1) for at, (label, _) in enumerate(counts)}
    legend = [f"{label} ({number:,})" for label, number in counts]
    if len(legend) > MOST_CLASSES:
        legend[MOST_CLASSES - 1 :] = ["other"]
    paint = {name: (index[label], label) for name, label in labels.items()}
    return {"title": title, "ordered": False, "legend": legend, "paint": paint, "top": [], "note": ""}


def element_types(context: Context) -> Overlay:
    """Each box by the type of its first result."""
    items = context.viewer.items
    hidden = {name for item in items.values() for name in item.facts.get("members", ())}
    ports = {
        name: item.facts.get("outs") or item.facts.get("ins") for name, item in items.items() if name not in hidden
    }
    types = {name: found[0][2].partition("[")[0] for name, found in ports.items() if found}
    return classes("Element type", {name: dtype for name, dtype in types.items() if dtype != "?"})


def flops(context: Context) -> Overlay:
    counted, items = context.flops(), context.viewer.items
    values = {} if context.viewer.is_in_function else {name: count for name, count in counted.by_node.items() if count}
    note = (f"At {counted.assuming}. " if counted.assuming else "") + "Grey nodes only move data, or cannot be counted."
    return scale("FLOPs", items, with_layers(items, values), costs.quantity, note)


def parameter_bytes(context: Context) -> Overlay:
    with context.store.lock:
        items = context.viewer.items
        sizes = {name: costs.weight_totals([item.node])[1] for name, item in items.items() if item.node is not None}
    values = with_layers(items, {name: size for name, size in sizes.items() if size})
    return scale("Parameter bytes", items, values, lambda size: costs.quantity(size, "B"), "")


def parity_error(context: Context) -> Overlay:
    """A rewritten node by its step's own error, and any other by how far its tensor has drifted from the original's."""
    if context.check is None:
        raise SurgeryError("Check parity first, to have errors to show.")
    report, items = context.check.result, context.viewer.items
    drift = {tensor: error for _, tensor, error in report.drift}
    values = {
        name: drift[tensor] for name, item in items.items() if item.node for tensor in item.writes if tensor in drift
    }
    for found in (step.evidence for step in report.steps):
        if found.error is not None:
            values |= dict.fromkeys(found.edited_nodes, found.error)
    note = "Relative to the original. Grey nodes were not measured." if values else "No step has changed this graph."
    return scale(
        "Parity error",
        items,
        with_layers(items, values, max),
        figure,
        note + _staleness_note(context, context.check.revision),
    )


def latency(context: Context) -> Overlay:
    if context.timing is None:
        raise SurgeryError("Time the nodes first, to have latencies to show.")
    times, items = context.timing.result, context.viewer.items
    note = f"{_duration(times.total)} in all. {times.note}{_staleness_note(context, context.timing.revision)}"
    return scale("Latency", items, with_layers(items, times.milliseconds), _duration, note)


def _duration(milliseconds: float) -> str:
    return f"{milliseconds * 1000:.3g} µs" if milliseconds < 0.9995 else f"{float(f'{milliseconds:.3g}'):g} ms"


def _staleness_note(context: Context, revision: int) -> str:
    return "" if revision == context.store.revision else " The model has changed since."


BY_NAME: dict[str, Callable[[Context], Overlay]] = {
    "flops": flops,
    "bytes": parameter_bytes,
    "dtype": element_types,
    "error": parity_error,
    "latency": latency,
}

"""Colour a quantised model's layers by their precision, or by the harm that quantising them does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from surgery.ui.context import Context
from surgery.ui.drawing.items import Item
from surgery.ui.overlays import Overlay, scale, with_layers
from surgery.ui.quantized import harm_of, quantization_of, share

if TYPE_CHECKING:
    from surgery.edits.precision.quantize.result import QuantizedLayer


def _by_main_node(layers: Iterable[QuantizedLayer], items: Mapping[str, Item]) -> dict[str, QuantizedLayer]:
    """The layers of the graph on show, each under the node that multiplies, so that it is counted once."""
    shown = ((layer, [node for node in layer.nodes if node in items]) for layer in layers)
    return {min(nodes, key=lambda node: items[node].kind != "layer"): layer for layer, nodes in shown if nodes}


def precision(context: Context) -> Overlay:
    step, items = quantization_of(context), context.viewer.items
    counts = Counter(layer.precision for layer in step.layers)
    order = [name for name, _ in counts.most_common()]
    layers = {node: layer for layer in step.layers for node in layer.nodes if node in items}
    paint = {node: (order.index(layer.precision), layer.precision) for node, layer in layers.items()}
    for node, layer in _by_main_node(step.layers, items).items():
        if harm_of(layer) is not None:
            paint[node] = (paint[node][0], f"{layer.precision}, harm {share(layer.harm)}")
    for item in items.values():  # a collapsed layer takes its rarest precision, which is the one to look at
        if held := {layers[node].precision for node in item.facts.get("members", ()) if node in layers}:
            paint[item.id] = (max(map(order.index, held)), ", ".join(sorted(held)))
    legend = [f"{name} ({counts[name]:,})" for name in order]
    note = "Grey nodes belong to no layer with weights."
    return {"title": "Precision", "ordered": False, "legend": legend, "paint": paint, "top": [], "note": note}


def _percent(part: float) -> str:
    """Unlike `share`, this can bound a step of the legend."""
    return f"{float(f'{100 * part:.3g}'):g}%"


def harm(context: Context) -> Overlay:
    step, items = quantization_of(context), context.viewer.items
    layers = _by_main_node(step.layers, items)
    shares = {node: part for node, layer in layers.items() if (part := harm_of(layer)) is not None}
    note = (
        f"Each layer's share of the harm, if all were {step.scheme}."
        if any(layer.harm is not None for layer in step.layers)
        else "The search ranked no layers."
    )
    return scale("Layer harm", items, with_layers(items, shares), _percent, note)

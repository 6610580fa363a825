"""A quantisation as the page reviews it: its figures, its layers and its overlays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from surgery.errors import SurgeryError
from surgery.rewrite.step import Step
from surgery.ui.context import Context
from surgery.ui.wording import for_page

if TYPE_CHECKING:
    from surgery.edits.precision.quantize.result import Quantization, QuantizedLayer


def quantization_among(steps: Iterable[Step]) -> Quantization | None:
    if not (lossy := [step for step in steps if not step.exact]):
        return None  # Every drawing asks, and most can do without the import.
    from surgery.edits.precision.quantize.result import Quantization

    return next((step for step in reversed(lossy) if isinstance(step, Quantization)), None)


def quantization_of(context: Context) -> Quantization:
    if (step := quantization_among(context.editor.steps)) is None:
        raise SurgeryError('The model is not quantised. Use "Quantise" in the Deploy tab first.')
    return step


def share(part: float | None) -> str:
    return "not measured" if part is None else "under 0.1%" if 0 < part < 0.001 else f"{part:.1%}"


def harm_of(layer: QuantizedLayer) -> float | None:
    """A layer that the scheme has no form for was never tried, so its 0 is no measurement."""
    return layer.harm or None


def _ratio(ratio: float | None) -> str:
    return "not measured" if ratio is None else f"{ratio:.0%}"


def figures(step: Quantization) -> dict[str, Any]:
    from surgery.edits.precision.quantize.result import mix_of
    from surgery.edits.precision.quantize.search import ALIKE
    from surgery.parity.loss import described

    return {
        "loss": f"{step.loss.mean:.2g}",
        "size": _ratio(step.size),
        "time": _ratio(step.time),
        "mix": mix_of([layer.precision for layer in step.layers]),
        "measured": described(step.loss, step.metric_name, step.judged_on),  # type: ignore[arg-type]
        "budget": None if step.budget is None else f"{step.budget:g}",
        "isOver": step.budget is not None and step.loss.mean > step.budget,
        "isSlower": step.time is not None and step.time > 1 + ALIKE,
    }


def layer_facts(layer: QuantizedLayer) -> dict[str, Any]:
    return {
        "name": layer.name,
        "op": layer.op,
        "nodes": layer.nodes,
        "parameters": f"{layer.parameters:,}",
        "work": share(layer.work),
        "harm": share(harm_of(layer)),
        "precision": layer.precision,
        "choices": layer.choices,
        "reason": for_page(layer.reason),
    }


def review(step: Quantization) -> dict[str, Any]:
    from surgery.edits.precision.quantize.plot import Dot, plot

    dots = [Dot(str(p.number), p.loss.mean, p.size, p.time, p.chosen, p.mix) for p in step.points]
    return figures(step) | {
        "scheme": step.scheme,
        "cautions": [for_page(text) for text in step.cautions],
        "plot": plot(dots, step.budget, f"loss by {step.metric_name}") if dots else "",
        "points": [
            {"number": p.number, "chosen": p.chosen, "cells": [p.mix, str(p.loss), _ratio(p.size), _ratio(p.time)]}
            for p in step.points
        ],
        "layers": [layer_facts(layer) for layer in sorted(step.layers, key=lambda layer: -(layer.harm or 0))],
    }

"""Actions that quantise, and review the result."""

from __future__ import annotations

from typing import Any

from surgery.errors import SurgeryError
from surgery.ui import quantized
from surgery.ui.actions.registry import action
from surgery.ui.context import Context, Job


@action(in_background=True, redraws=True)
def quantize(context: Context, job: Job, scheme: str, budget: str, metric: str, time_limit: str) -> dict[str, Any]:
    step = context.editor.quantize(
        scheme,
        _limit(budget, "The budget is a loss above 0, such as 0.02"),
        metric,
        time_limit=_limit(time_limit, "The time limit is a number of seconds above 0"),
        progress=job.progress,
        cancel=job.cancel,
    )
    return quantized.review(step)


def _limit(text: str, rule: str) -> float | None:
    try:
        if not text.strip():
            return None
        if 0 < (number := float(text)) < float("inf"):
            return number
    except ValueError:
        pass
    raise SurgeryError(f"{rule}, not {text.strip()!r}. Leave it empty for no limit.")


@action(in_background=True, redraws=True)
def requantize(context: Context, job: Job, point: int | None, layers: dict[str, str]) -> dict[str, Any]:
    """The new review, with the figures that it replaces."""
    before = quantized.figures(quantized.quantization_of(context))
    step = context.editor.requantize(point, layers, progress=job.progress, cancel=job.cancel)
    return quantized.review(step) | {"before": before}


@action()
def quantization(context: Context) -> dict[str, Any]:
    return quantized.review(quantized.quantization_of(context))


@action()
def quantized_layer(context: Context, node: str) -> dict[str, Any] | None:
    """The layer that a node is part of, if any."""
    step = quantized.quantization_of(context)
    layer = next((layer for layer in step.layers if node in layer.nodes), None)
    return None if layer is None else quantized.layer_facts(layer) | {"scheme": step.scheme}

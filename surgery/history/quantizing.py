"""Quantise, and replace a quantisation by another mix. Each is one entry for undo."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from surgery.edits import HandEdit
from surgery.edits.building.together import refuse_if_alone
from surgery.edits.precision.quantize.edit import LAYERS
from surgery.edits.precision.quantize.making import QuantizeEdit
from surgery.edits.precision.quantize.precisions import Precision
from surgery.edits.precision.quantize.result import Point, Quantization
from surgery.errors import SurgeryError
from surgery.history.baselines import current_baseline
from surgery.history.hand_edits import is_collecting
from surgery.history.snapshot import Snapshot
from surgery.history.store import Store
from surgery.history.transaction import Transaction
from surgery.rewrite.step import Step
from surgery.run.metrics import METRICS, Metric
from surgery.run.settings import Settings
from surgery.text import did_you_mean, listing, sentences


def quantize(store: Store, arguments: Mapping[str, Any], time_limit: float | None, settings: Settings) -> Quantization:
    if time_limit is not None and (
        isinstance(time_limit, bool) or not isinstance(time_limit, int | float) or not time_limit > 0
    ):
        raise SurgeryError(f"time_limit must be a number of seconds above 0, or None, not {time_limit!r}.")
    edit, snapshot = _edit(arguments, time_limit=time_limit or math.inf), store.snapshot()
    if any(isinstance(step, Quantization) for step in snapshot.steps):
        raise SurgeryError("The model is quantised already. Undo that step, or change it with `requantize`.")
    return _commit(store, snapshot, snapshot.transaction(), edit, settings)


def requantize(
    store: Store,
    point: Point | int | None,
    layers: Mapping[str, str] | None,
    metric: str | Metric | None,
    settings: Settings,
) -> Quantization:
    snapshot = store.snapshot()
    found = [(decision, step) for decision, step in snapshot.made.items() if isinstance(step, Quantization)]
    if not found:
        raise SurgeryError("The model is not quantised. Call `quantize` first.")
    decision, step = found[-1]
    if (metric := metric or step.metric) is None:
        raise SurgeryError(f"The step was measured by {step.metric_name}, which no recipe holds. Pass it as metric=.")
    assert isinstance(step.action, HandEdit)
    plan = {**_point(step, point), **_overruled(step, layers or {})}
    narrow = [layer for layer in step.layers if plan[layer.name] != Precision.FLOAT]
    freed = {name for layer in narrow for name in (layer.name, *layer.nodes)}
    keep = [name for name in step.action.get("keep") if name not in freed]
    arguments = {**step.action.arguments, "layers": plan, "keep": keep, "metric": metric, "budget": step.budget}
    transaction = snapshot.transaction()
    if later := transaction.drop([decision]):
        raise SurgeryError(
            f"Later steps need the quantised model: {listing(each.id for each in later)}. Undo them first."
        )
    return _commit(store, snapshot, transaction, _edit(arguments, by_choice=True), settings)


def _point(step: Quantization, point: Point | int | None) -> Mapping[str, str]:
    if point is None:
        return {layer.name: layer.precision for layer in step.layers}
    for each in step.points:
        if each.number == (point.number if isinstance(point, Point) else point):
            return each.precisions
    known = (
        f"They are numbered from 1 to {len(step.points)}." if step.points else "Its layers were given, not searched."
    )
    raise SurgeryError(f"The quantisation has no point {point!r}. {known}")


def _overruled(step: Quantization, layers: object) -> dict[str, str]:
    """The precisions by the layers' names. A layer may also be named by a node that it has become."""
    try:
        given = LAYERS.read(layers)
    except ValueError as error:
        raise SurgeryError(f"`layers` must be {error}.") from None
    names = {name: layer.name for layer in step.layers for name in (*layer.nodes, layer.name)}
    for name in given.keys() - names.keys():
        hint = did_you_mean(name, (layer.name for layer in step.layers))
        raise SurgeryError(sentences(f"The quantisation has no layer {name!r}.", hint, "Its `layers` lists them."))
    return {names[name]: precision for name, precision in given.items()}


def _edit(arguments: Mapping[str, Any], **extras: Any) -> QuantizeEdit:
    metric = arguments["metric"]
    name = next((name for name, known in METRICS.items() if known is metric), metric)
    checked = HandEdit.of("quantize", {**arguments, "metric": None if callable(name) else name})
    return QuantizeEdit(checked.name, checked.arguments, function=name if callable(name) else None, **extras)


def _commit(store: Store, snapshot: Snapshot, private: Transaction, edit: HandEdit, settings: Settings) -> Quantization:
    if is_collecting(store):
        refuse_if_alone(edit)
    while not isinstance(result := private.start(edit), Step):
        edit = result(partial(current_baseline, snapshot.after(private)), settings)
    store.commit(private, snapshot, "the quantisation")
    assert isinstance(result, Quantization)
    return result

"""Turn a request to quantise into a measured edit, and that into a step."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from surgery import graph, targets
from surgery.edits.definition import HandEdit, Measurement, Subjects
from surgery.edits.draft import Draft
from surgery.edits.precision.quantize.layers import Layer, find_layers
from surgery.edits.precision.quantize.measuring import Request, measure
from surgery.edits.precision.quantize.precisions import AUTO, Dialect, Precision
from surgery.edits.precision.quantize.record import Plan, Record
from surgery.edits.precision.quantize.result import (
    Layers,
    Point,
    Points,
    Quantization,
    QuantizedLayer,
    headline,
    reason_for,
)
from surgery.edits.precision.quantize.rounding import Rounded, Weights
from surgery.edits.precision.quantize.static import ranges_of
from surgery.edits.precision.quantize.write import Choices, quantized
from surgery.edits.precision.to_fp16 import structure_digest, weights_digest
from surgery.errors import SurgeryError
from surgery.parity.loss import described
from surgery.rewrite import Scanner, Workspace
from surgery.rewrite.step import DoesNotApplyError, Step
from surgery.run.metrics import METRICS, Metric, metric_of
from surgery.run.settings import Settings
from surgery.targets.target import Target

TIME_LIMIT = 600.0
_NO_LAYERS = (
    "The model has no float32 weight of a convolution, a matrix product or an embedding. "
    "If it is in float16, call to_fp32() first. If its weights are listed as inputs, take them out with set_inputs. "
    "If it is quantised already, start from the float model."
)


@dataclass(frozen=True, eq=False)
class QuantizeEdit(HandEdit):
    """The edit with what a recipe cannot hold."""

    function: Metric | None = None  # the user's own metric
    time_limit: float = TIME_LIMIT
    by_choice: bool = False  # the user picked this plan, so it stands even if it is over the budget
    rounded: Sequence[Rounded] = ()  # held so that making the step again need not round the weights again

    def run(self, scanner: Scanner) -> Quantization:
        draft = Draft(scanner.workspace, self.observed)
        record, layers = make(draft, self.get("keep"), self.get("measured"))
        draft.finish()
        step, names = self._commit(scanner, draft), [layer.name for layer in layers]
        points = (
            Point(
                n,
                dict(zip(names, map(str, p.plan), strict=True)),
                p.loss,
                p.size,
                p.time,
                p.plan == record.chosen.plan,
            )
            for n, p in enumerate(record.points, 1)
        )
        return Quantization(
            **{each.name: getattr(step, each.name) for each in fields(Step)},
            metric=self.function or (METRICS[record.metric] if self.get("metric") == record.metric else None),
            optimize=record.dialect.integer_products,
            binding=record.portable and not record.waived,
            claim=f"When it was made, its {_described(record)} was measured in {record.runtime}.",
            scheme=str(record.scheme),
            metric_name=record.metric,
            loss=record.chosen.loss,
            judged_on=record.source,
            size=record.chosen.size,
            time=record.chosen.time,
            layers=Layers(layers),
            points=Points(points),
            cautions=tuple(record.notes),
        )


def measurement(action: HandEdit, workspace: Workspace) -> Measurement:
    if not isinstance(action, QuantizeEdit):
        action = QuantizeEdit(**{each.name: getattr(action, each.name) for each in fields(HandEdit)})
    return partial(_measured, action, Draft(workspace), targets.load(workspace.target))


def _measured(action: QuantizeEdit, draft: Draft, target: Target, subjects: Subjects, settings: Settings) -> HandEdit:
    """The edit with its choices and measurements. A recipe's are kept if they were made on these very weights."""
    model, weights, dialect = draft.model, Weights(), Dialect.of(target)
    if not (layers := find_layers(model, weights)):
        raise SurgeryError(_NO_LAYERS)
    kept = [draft.node(name).name or "" for name in action.get("keep")]
    plan = None if action.get("layers") is None else _plan(draft, layers, action.get("layers"), kept, dialect)
    digests = {"structure": structure_digest(model), "weights": weights_digest(model)}
    stored = action.get("measured") and Record.read(action.get("measured"))
    fits = stored and [stored.structure, stored.weights, len(stored.layers)] == [*digests.values(), len(layers)]
    earlier = stored if fits and replace(stored.dialect, saturates=False) == dialect else None
    if action.replayed and earlier is not None and earlier.chosen.plan == plan:
        terms = (action.get("budget"), earlier.budget), (action.get("metric"), earlier.metric)
        if all(asked in (None, measured) for asked, measured in terms):  # unless the recipe was edited
            return replace(action, prepared=True)
    scheme = None if action.get("scheme") == AUTO else Precision(action.get("scheme"))
    metric, budget = action.function or metric_of(action.get("metric")), action.get("budget")
    request = Request(
        model, target, layers, weights, digests, scheme, budget, metric, kept, plan, earlier, action.time_limit
    )
    record = measure(request, subjects, settings)
    record = replace(record, waived=action.by_choice and _is_over(record))
    if action.replayed and stored and stored.metric != record.metric:
        lost = f"The choices were made by {stored.metric}, a function that the recipe does not hold."
        record = replace(record, notes=[f"{lost} To measure by it, call requantize(metric=...).", *record.notes])
    chosen = zip(layers, record.chosen.plan, strict=True)
    arguments = {
        **action.arguments,
        "budget": None if action.function or record.waived else budget,
        "metric": None if action.function else record.metric,
        "layers": {layer.name: str(precision) for layer, precision in chosen if precision is not Precision.FLOAT},
        "measured": record.to_json(),
    }
    used = zip(layers, record.chosen.plan, strict=True)
    held = [s.weight.held.get(s.stored_as(each, record.dialect)) for layer, each in used for s in layer.sites]
    checked = HandEdit.of(action.name, arguments).arguments
    return replace(action, arguments=checked, prepared=True, rounded=list(filter(None, held)))


def _plan(
    draft: Draft, layers: Sequence[Layer], given: Mapping[str, str], kept: Sequence[str], dialect: Dialect
) -> Plan:
    holders = {node: layer for layer in layers for node in layer.nodes}
    plan = dict.fromkeys(layers, Precision.FLOAT)
    for name, precision in given.items():
        if (layer := holders.get(draft.node(name))) is None:
            raise SurgeryError(f"{name!r} holds no weight that can be quantised. Name one of the step's `layers`.")
        if precision not in (choices := _choices(layer, dialect)):
            raise SurgeryError(f"{name!r} has no form in {precision} here. Choose one of: {', '.join(choices)}.")
        if precision != Precision.FLOAT and any(node.name in kept for node in layer.nodes):
            raise SurgeryError(f"{name!r} is in both `keep` and `layers`. Take it out of one.")
        plan[layer] = Precision(precision)
    if set(plan.values()) == {Precision.FLOAT}:
        raise SurgeryError("That leaves every layer in float32. Give one another precision, or undo the step.")
    return tuple(plan.values())


def _choices(layer: Layer, dialect: Dialect) -> tuple[str, ...]:
    return tuple(each.value for each in Precision if layer.takes(each, dialect))


def make(draft: Draft, keep: Sequence[str], measured: Mapping[str, Any] | None) -> tuple[Record, list[QuantizedLayer]]:
    """Write a record's plan into the draft."""
    record, weights = Record.read(measured) if measured else None, Weights()
    layers = find_layers(draft.model, weights)
    if record is None or (record.structure, len(record.layers)) != (structure_digest(draft.model), len(layers)):
        raise DoesNotApplyError("The quantisation was measured on another graph. Call `quantize` again.")
    plan, dialect = record.chosen.plan, record.dialect
    chosen = zip(layers, plan, strict=True)
    choices = Choices(
        {node.name or "": each for layer, each in chosen for node in layer.nodes if each is not Precision.FLOAT},
        ranges_of(record.ranges, draft.model),
        [draft.node(name).name or "" for name in keep],
    )
    draft.model, made = quantized(draft.model, choices, dialect, weights, draft.taken)
    draft.graph = draft.model.graph
    present = {node.name or "": node for node in graph.all_nodes(draft.graph)}
    results = []
    for layer, precision, facts in zip(layers, plan, record.layers, strict=True):
        names = [each.name or "" for node in layer.nodes for each in made.get(node.name or "", [node])]
        op, able = layer.nodes[0].op_type, _choices(layer, dialect)
        reason = reason_for(precision, record.scheme, facts, able, op)
        nodes = tuple(name for name in names if name in present)
        results.append(
            QuantizedLayer(
                layer.name, op, nodes, layer.parameters, facts.work, str(precision), able, facts.harm, reason
            )
        )
    draft.touched += [present[name] for layer in results if layer.precision != Precision.FLOAT for name in layer.nodes]
    draft.notes = {n: each.reason for each in results if each.precision == Precision.FLOAT for n in each.nodes}
    draft.exact, draft.budget, draft.reshapes = False, record.budget, False
    size, time = record.chosen.size, record.chosen.time
    draft.detail = headline(plan, _described(record), record.budget, _is_over(record), size, time)
    return record, results


def _is_over(record: Record) -> bool:
    return record.chosen.loss.mean > (record.budget or math.inf)


def _described(record: Record) -> str:
    return described(record.chosen.loss, record.metric, record.source)

"""All that is run before a quantisation is made: from the user's request to its `Record`."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery import graph
from surgery.edits.definition import Subjects
from surgery.edits.precision.quantize.bench import Bench
from surgery.edits.precision.quantize.layers import Layer, Use
from surgery.edits.precision.quantize.precisions import WIDE, Dialect, Precision
from surgery.edits.precision.quantize.probing import FlatModel
from surgery.edits.precision.quantize.record import Figures, LayerFacts, Plan, Record
from surgery.edits.precision.quantize.rounding import Weights
from surgery.edits.precision.quantize.search import ALIKE, Search
from surgery.edits.precision.quantize.static import ranges_of, rows_of
from surgery.errors import SurgeryError
from surgery.parity.loss import Parts
from surgery.run.metrics import Metric, Outputs, loss_of, name_of
from surgery.run.runner import Runner
from surgery.run.settings import Settings
from surgery.targets.rig import NOT_RUN, rig
from surgery.targets.target import Target

_NEEDS_DATA = (
    "Static int8 is calibrated on real data, and the editor has none. "
    'Open the model with inputs= (--inputs), or choose a scheme that needs none, such as "int8-weights".'
)


@dataclass(frozen=True)
class Request:
    model: ir.Model
    target: Target
    layers: Sequence[Layer]
    weights: Weights
    digests: Mapping[str, str]
    scheme: Precision | None  # None for "auto"
    budget: float | None
    metric: Metric
    kept: Sequence[str]  # nodes
    plan: Plan | None  # if the user or a recipe gives it
    earlier: Record | None  # of a search on this very model
    time_limit: float


def measure(request: Request, subjects: Subjects, settings: Settings) -> Record:
    deadline, target = time.monotonic() + request.time_limit, request.target
    _refuse_missing_forms(request)
    with Runner(settings) as runner, contextlib.ExitStack() as stack:
        baseline = subjects(runner)
        if problem := baseline.trials(runner).problem:
            raise SurgeryError(f"A quantisation is judged by running the model, and {problem}.")
        parts = Parts.of(baseline, runner)
        _refuse_a_score(request, parts.search[0].outputs)
        runs_here = target.deploy is not None and not target.missing
        on = stack.enter_context(rig(target, runner)) if runs_here else None
        try:
            bench = Bench(runner, on, target, request.model, baseline, request.layers, request.weights, request.metric)
            bench.kept = request.kept
            record = (
                _searched(request, bench, parts, deadline) if request.plan is None else _given(request, bench, parts)
            )
        except NOT_RUN as error:
            raise SurgeryError(
                f"The model does not run in {target.title}: {error}. `editor.obstacles` lists what the target lacks."
            ) from None
        runner.finish()
    return replace(record, notes=[*record.notes, *_cautions(record, bench)])


def _refuse_missing_forms(request: Request) -> None:
    dialect = Dialect.of(request.target)
    if not any(dialect.has(each) for each in Precision if each not in WIDE):
        raise SurgeryError(
            f"{request.target.title} has no op that reads an int8 weight. If it runs QuantizeLinear and "
            "DequantizeLinear, add them to its ops; a scale for each channel needs opset 13."
        )
    for precision in filter(None, {request.scheme, *(request.plan or ())}):
        if not dialect.has(precision):
            others = ", ".join(each for each in Precision if each not in WIDE and dialect.has(each))
            raise SurgeryError(f"{request.target.title} has no form for {precision}. Choose one of: {others}.")
    scheme = request.scheme if request.plan is None else None
    if scheme is not None and not any(layer.takes(scheme, dialect) for layer in request.layers):
        raise SurgeryError(f'No layer of this model has a form in {scheme}. Choose another scheme, or "auto".')


def _refuse_a_score(request: Request, outputs: Outputs) -> None:
    if request.budget is not None and (own := loss_of(request.metric, outputs, outputs)) > max(request.budget, 1e-4):
        raise SurgeryError(
            f"The metric {name_of(request.metric)} gives {own:.3g} for the float model against itself. "
            "It must be a loss, which is 0 there: for an accuracy, return one minus it."
        )


def _observed(request: Request, bench: Bench, parts: Parts, *, calibrate: bool) -> FlatModel:
    if calibrate and parts.source == "generated":
        raise SurgeryError(_NEEDS_DATA)
    flat = FlatModel(request.model, request.layers, request.weights)
    flat.observe(bench.runner, parts.search_feeds, ranges=calibrate)
    bench.ranges = flat.ranges_by_node()
    return flat


def _searched(request: Request, bench: Bench, parts: Parts, deadline: float) -> Record:
    convolves = any(site.use is Use.CONVOLUTION for layer in request.layers for site in layer.sites)
    of_use = bench.dialect.has(Precision.STATIC) and (convolves or not bench.dialect.integer_products)
    may_calibrate = request.scheme is None and parts.source != "generated" and of_use
    flat = _observed(request, bench, parts, calibrate=may_calibrate or request.scheme is Precision.STATIC)
    fixed = {number: "no feed reaches it, so its harm is unknown" for number, w in enumerate(flat.work) if w is None}
    for number, layer in enumerate(request.layers):
        if any(node.name in request.kept for node in layer.nodes):
            fixed[number] = "it was listed in `keep`"
    search = Search(bench, flat, parts, fixed, request.scheme, request.budget, deadline)
    chosen = search.run()
    scheme = search.schemes[chosen.plan]
    harms = search.harms.get(scheme)
    facts = [
        LayerFacts(work, None if harms is None or n in fixed else harms[n] / (sum(harms) or 1), given, fixed.get(n, ""))
        for n, (work, given) in enumerate(zip(search.work, chosen.plan, strict=True))
    ]
    points = sorted((point.figures for point in search.points.values()), key=lambda figures: figures.size)
    return replace(_record(request, bench, parts, scheme, chosen.figures, facts), points=points, notes=search.notes)


def _given(request: Request, bench: Bench, parts: Parts) -> Record:
    """Measure a plan without a search. What an earlier search found about the layers and the points is kept."""
    plan, earlier = request.plan, request.earlier
    assert plan is not None
    if earlier is not None and (earlier.ranges or Precision.STATIC not in plan):
        bench.ranges, facts = ranges_of(earlier.ranges, request.model), earlier.layers
    else:
        work = _observed(request, bench, parts, calibrate=Precision.STATIC in plan).work
        shares = [LayerFacts((each or 0) / (sum(filter(None, work)) or 1)) for each in work]
        facts = earlier.layers if earlier else shares
    for layer, precision in zip(request.layers, plan, strict=True):
        if precision is Precision.STATIC and not any(node.name in bench.ranges for node in layer.nodes):
            raise SurgeryError(f"No feed reaches {layer.name!r}, so it cannot be calibrated. Add inputs that do.")
    bench.runner.tell("Measuring the loss")
    narrowest = max(plan, key=list(Precision).index)
    scheme = earlier.scheme if earlier else request.scheme or narrowest
    record = _record(request, bench, parts, scheme, bench.measure(plan, parts.judge).figures, facts)
    return replace(record, points=earlier.points) if earlier and earlier.metric == record.metric else record


def _record(
    request: Request, bench: Bench, parts: Parts, scheme: Precision, chosen: Figures, layers: list[LayerFacts]
) -> Record:
    return Record(
        request.digests["structure"],
        request.digests["weights"],
        bench.dialect,
        bench.runtime,
        bench.portable,
        name_of(request.metric),
        request.budget,
        scheme,
        parts.source,
        chosen,
        layers,
        ranges=rows_of(bench.ranges, request.model),
    )


def _cautions(record: Record, bench: Bench) -> list[str]:
    plan, ratio = record.chosen.plan, record.chosen.time
    multiplies_bytes = bench.rig is not None and not {Precision.STATIC, Precision.DYNAMIC}.isdisjoint(plan)
    opset = max(map(record.dialect.first_opset, plan))
    cautions = {
        "The loss is from generated inputs, and may say little about real data. Pass inputs= to measure it there.": (
            record.source == "generated"
        ),
        "With one feed nothing is held out, so the loss is optimistic. Pass more inputs.": record.source == "single",
        "Nearly all of the loss comes from one feed, so on other data it may be far higher. Pass more inputs.": (
            record.source == "held-out" and record.chosen.loss.rests_on_one_feed
        ),
        f"{bench.target.title} does not run here, so the loss is from ONNX Runtime and no time was measured.": (
            bench.rig is None
        ),
        f"It is slower than the float model in {record.runtime} on this CPU.": ratio is not None and ratio > 1 + ALIKE,
        "This CPU's int8 kernels saturate, so their weights keep to 7 bits.": multiplies_bytes
        and bench.dialect.saturates,
        "An x86 CPU without VNNI may saturate on these weights. To ship to one, quantise on one.": (
            multiplies_bytes and not bench.dialect.saturates
        ),
        f"The opset was raised to {opset}, the first that has this form.": opset > graph.opset_of(bench.model),
    }
    return [text for text, holds in cautions.items() if holds]

"""Time models on a target."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from surgery import graph, targets
from surgery.errors import SurgeryError
from surgery.graph.io.decode import origin, set_origin
from surgery.graph.scopes import scopes_by_tensor
from surgery.history.baselines import current_baseline
from surgery.history.snapshot import Snapshot
from surgery.rewrite.profile import origins
from surgery.run.baseline import Baseline
from surgery.run.inputs.feeds import Trials
from surgery.run.inputs.given import Inputs, Shapes, checked_feeds, checked_points
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner
from surgery.run.settings import Progress, Settings
from surgery.run.timing import workload
from surgery.run.timing.latency import LEAST_ROUNDS, Latency
from surgery.run.timing.node_times import NodeTimes, time_nodes
from surgery.run.timing.tokens import with_token_times
from surgery.targets.rig import NOT_RUN, Rig, check_threads, rig
from surgery.targets.runtimes import OnnxRuntime


def check_seconds(name: str, seconds: object) -> None:
    if not isinstance(seconds, int | float) or isinstance(seconds, bool) or not 0 < seconds < math.inf:
        raise SurgeryError(f"{name} must be a number of seconds above 0, not {seconds!r}.")


def bench(
    *models: graph.Source,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    threads: int = 1,
    target: str = "onnxruntime",
    optimize: bool = True,
    seconds: float = 3,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Latency:
    """Time one model, or several in turn on the same feed, with each one's ratio to the first.

    The feed is the first of `inputs`, or is made for the opt point of `shapes`. `optimize` is ONNX Runtime's own
    graph optimisation.
    """
    if not models:
        raise SurgeryError("bench needs at least one model.")
    check_seconds("seconds", seconds)
    chosen = targets.load(targets.chosen(target))
    paths = [Path(model) if isinstance(model, str | os.PathLike) else None for model in models]
    stems = [path.name if path else f"model {index + 1}" for index, path in enumerate(paths)]
    named: dict[str, ir.Model] = {}
    for model, path, stem in zip(models, paths, stems, strict=True):
        name = stem if stems.count(stem) == 1 else str(path)
        named[graph.names.unused(name, named)] = graph.load(model)
    program = read(next(iter(named.values())))
    points = checked_points(program, shapes)
    points = {"opt": points["opt"]} if "opt" in points else points
    baseline = Baseline(program, checked_feeds(program, inputs)[:1], points, 0)
    with Runner(Settings(progress=progress, cancel=cancel)) as runner, rig(chosen, runner, threads) as on:
        feed = workload.usual(runner, baseline)
        return _interleaved(on, named, feed, baseline.trials(runner), seconds, optimize=optimize)


def before_and_after(snapshot: Snapshot, threads: int, seconds: float, settings: Settings) -> Latency:
    check_seconds("seconds", seconds)
    models = {"before": with_current_names(snapshot), "after": snapshot.with_model(graph.clone)}
    with Runner(settings) as runner, rig(targets.load(snapshot.options.target), runner, threads) as on:
        feed = workload.usual(runner, baseline := current_baseline(snapshot, runner))
        alone = not takes(models["before"], feed)  # it was cut, or an input's type or layout was changed
        if alone:
            del models["before"]
        found = _interleaved(on, models, feed, baseline.trials(runner), seconds, edited="after")
    return replace(found, remark="The original is not timed, since it does not take these inputs.") if alone else found


def with_current_names(snapshot: Snapshot) -> ir.Model:
    """The original, or a copy whose inputs and outputs have the names that steps have given them."""
    names = {old: new for new, old in origins(snapshot.steps).items()}
    if not any(value.name in names for value in (*snapshot.original.graph.inputs, *snapshot.original.graph.outputs)):
        return snapshot.original
    copy = graph.clone(snapshot.original)
    set_origin(copy, replace(origin(copy), files=()))  # its file has the old names
    taken = {value.name or "" for value in graph.all_values(copy.graph)} | set(names.values())
    for value in list(graph.all_values(copy.graph)):
        if (name := value.name or "") in names:
            graph.rename_value(value, names[name])
        elif name in names.values():  # its tensor was gone when the name was given again
            graph.rename_value(value, graph.names.unused(name, taken))
    return copy


def takes(model: ir.Model, feed: Feed) -> bool:
    try:
        checked_feeds(read(model), feed)
    except SurgeryError:
        return False
    return True


def own_trials(model: ir.Model, trials: Trials, runner: Runner) -> Trials:
    """These trials if the model takes their feeds. After an edit of its inputs it does not, and gets generated ones."""
    if all(takes(model, feed) for feed in trials.feeds):
        return trials
    return Baseline(read(model), [], {}, runner.settings.seed).trials(runner)


def _interleaved(
    on: Rig,
    models: Mapping[str, ir.Model],
    feed: Feed,
    trials: Trials,
    seconds: float,
    *,
    optimize: bool = True,
    edited: str = "",
) -> Latency:
    runner, slots = on.stage.runner, {}
    feed = on.target.suit(next(iter(models.values())), [feed])[0]
    for index, (name, model) in enumerate(models.items()):
        runner.tell(f"Loading {name}", index, len(models) + 1)
        try:
            runtime = on.prepare(model, [feed], unedited=name != edited)
            if not optimize and not isinstance(runtime, OnnxRuntime):
                raise SurgeryError("Only ONNX Runtime can run without its own optimisation. Leave `optimize` on.")
            slots[name] = on.stage.load(
                replace(runtime, optimize=optimize) if isinstance(runtime, OnnxRuntime) else runtime
            )
            on.stage.run(slots[name], feed)
        except NOT_RUN as error:
            raise SurgeryError(
                f"{name} does not run on the target {on.target.name}: {error}. "
                "Models that are timed together must take the same inputs, and `editor.obstacles` lists what a "
                "target lacks."
            ) from error
    runner.tell("Timing", len(models))
    found = with_token_times(on.stage.time(slots, feed, seconds, LEAST_ROUNDS), on.stage, slots, feed, trials, seconds)
    runner.finish()
    return found


def node_times(snapshot: Snapshot, optimize: bool, threads: int, settings: Settings) -> NodeTimes:
    check_threads(threads)
    model = snapshot.with_model(graph.clone)
    with Runner(settings) as runner:
        feed = workload.usual(runner, current_baseline(snapshot, runner))
        scopes = scopes_by_tensor(graph.all_nodes(snapshot.original.graph))
        found = time_nodes(runner, model, feed, optimize, threads, scopes)
        runner.finish()
    return found

"""Answers about a snapshot that need its inputs: its summary, and the values of its tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from surgery import graph
from surgery.analysis.contents import find_tensor
from surgery.analysis.summary import Summary
from surgery.errors import SurgeryError
from surgery.history.baselines import current_baseline
from surgery.history.snapshot import Snapshot
from surgery.run.baseline import memory_problem
from surgery.run.capture import Capture
from surgery.run.failure import Failure
from surgery.run.inputs.given import checked_feeds, checked_points
from surgery.run.measure import is_float, widen
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner
from surgery.run.settings import Settings
from surgery.tables import first_rows


class Tensors(dict[str, Any]):
    """Arrays by name, which a notebook shows as a table of their statistics."""

    def _repr_html_(self) -> str:
        header = ("Tensor", "Type", "Shape", "Min", "Mean", "Max", "NaN or Inf")
        return first_rows(
            header, ([name, *_statistics(value)] for name, value in self.items()), len(self), "No tensors."
        )


def _statistics(value: Any) -> list[str]:
    if not isinstance(value, np.ndarray):
        return [type(value).__name__, "", "", "", "", ""]
    kind = [value.dtype.name, str(list(value.shape))]
    if not is_float(value) and value.dtype.kind not in "iub":
        return [*kind, "", "", "", ""]
    numbers = widen(value)
    finite = numbers[np.isfinite(numbers)]
    spread = [f"{each:.5g}" for each in (finite.min(), finite.mean(), finite.max())] if finite.size else ["", "", ""]
    return [*kind, *spread, f"{value.size - finite.size:,}"]


def summary(snapshot: Snapshot) -> Summary:
    model = snapshot.with_model(graph.clone)
    return Summary(snapshot.name, model, _usual_shapes(snapshot, read(model)))


def _usual_shapes(snapshot: Snapshot, program: Program) -> Mapping[str, Sequence[int]]:
    """The profile's usual point, else the shapes of the first feed. Neither counts once it no longer fits the model."""
    try:
        if points := checked_points(program, snapshot.shapes):
            return points.get("opt") or points["given"]
        feed = next(iter(checked_feeds(program, snapshot.inputs).outlines), {})
    except SurgeryError:
        return {}
    return {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}


def run(snapshot: Snapshot, feed: Any, tensors: str | Iterable[str] | None, settings: Settings) -> Tensors:
    """The outputs or these tensors, on one feed: the given one, else the first of the editor's or a generated one."""
    model = snapshot.with_model(graph.clone)
    asked = [] if tensors is None else list(tensors) if isinstance(tensors, Iterable) else [tensors]
    asked = [tensors] if isinstance(tensors, str) else asked
    known = {value.name for value in graph.all_values(model.graph)}
    names = [name if isinstance(name, str) and name in known else find_tensor(model, name).name or "" for name in asked]
    program = read(model)
    if problem := memory_problem(program):
        raise SurgeryError(f"The model cannot be run here: {problem.partition('. Free')[0]}.")
    with Runner(settings) as runner:
        one = _first_feed(snapshot, runner) if feed is None else _only_feed(program, feed)
        found = _outputs(runner, program, one) if tensors is None else _inner(runner, program, one, names)
        runner.finish()
    return found


def feeds_from(snapshot: Snapshot, source: Any) -> Sequence[Feed]:
    """The feeds in a picture, an array file or a folder, for the model as it is now. Each is read when it is used."""
    return checked_feeds(snapshot.with_model(read), source)


def _first_feed(snapshot: Snapshot, runner: Runner) -> Feed:
    trials = current_baseline(snapshot, runner).trials(runner)
    if not trials.runs:
        raise SurgeryError(f"The model cannot be run, since {trials.problem}.")
    return next((trial for trial in trials.runs if trial.source == "opt-shape"), trials.runs[0]).feed


def _only_feed(program: Program, feed: Any) -> Feed:
    feeds = checked_feeds(program, feed)
    if len(feeds) > 1:
        raise SurgeryError(f"`run` takes one feed, and this holds {len(feeds):,}. Call it once for each.")
    return feeds[0]


def _outputs(runner: Runner, program: Program, feed: Feed) -> Tensors:
    (result,) = runner.run(program, [feed])
    if isinstance(result, Failure):
        raise SurgeryError(_failed(result))
    return Tensors(result)


def _failed(failure: Failure) -> str:
    if not failure.loaded:
        return f"ONNX Runtime cannot load the model: {failure}. Run it in a runtime that has these operators."
    return f"The model does not run on this feed: {failure}. Give sizes and values that it can take."


def _inner(runner: Runner, program: Program, feed: Feed, names: Sequence[str]) -> Tensors:
    capture = Capture(program, [feed])
    capture.fetch(runner, names)
    found = Tensors()
    for name in names:
        if 0 not in (values := capture.get(name)):
            raise SurgeryError(_why_missing(capture, name))
        found[name] = values[0].copy() if isinstance(values[0], np.ndarray) else values[0]
    return found


def _why_missing(capture: Capture, name: str) -> str:
    if failure := next(iter(capture.failures.values()), None):
        return _failed(failure)
    if any(name in op.outputs for op in capture.program.ops):
        return f"{name!r} has a type that ONNX Runtime cannot hand to Python. Ask for a tensor after its Cast."
    return f"{name!r} lies in a branch or a loop that this feed does not enter. Give a feed that does."

"""Choose the inputs to time a model on."""

import contextlib
import math

import numpy as np

from surgery.errors import SurgeryError
from surgery.run.baseline import Baseline
from surgery.run.inputs.feeds import Trial, Trials
from surgery.run.inputs.given import Point
from surgery.run.inputs.ports import axes_of, ports_of
from surgery.run.runner import Feed, Runner

_USUAL = {"sequence": 128, "height": 256, "width": 320}


def plainest(trials: Trials) -> Feed:
    """The user's first feed, else the one at the profile's opt point, else the one with the smallest batch."""

    def rank(trial: Trial) -> tuple[int, int]:
        order = {"given": 0, "opt-shape": 1, "given-shape": 1}.get(trial.source, 2)
        batch = sum(value.shape[0] for value in trial.feed.values() if isinstance(value, np.ndarray) and value.ndim)
        return order, batch if order == 2 else 0

    return min(trials.runs, key=rank).feed


def usual(runner: Runner, baseline: Baseline) -> Feed:
    """Like `plainest`, but where the user gave no sizes, with parity's small ones raised to those of real work."""
    trials = baseline.trials(runner)
    if trials.problem:
        raise SurgeryError(f"The model cannot be timed: {trials.problem}.")
    feed = plainest(trials)
    if any(trial.source != "generated" for trial in trials.runs):
        return feed
    ports = [
        p for p in ports_of(baseline.program) if p.dims and not p.wrappers and p.name not in baseline.program.weights
    ]
    axes = axes_of(baseline.program, ports)
    if "total" in axes.values():  # a mask's length is then tied to two other sizes
        return feed
    tried = [{port.name: feed[port.name].shape for port in ports}]
    for raised in (_USUAL, {"width": _USUAL["width"]}):  # a text recogniser takes one height only
        point: Point = {}
        for port in ports:
            pairs = zip(port.dims or (), feed[port.name].shape, strict=True)
            point[port.name] = tuple(_raised(size, raised.get(axes.get(str(dim), ""), 0)) for dim, size in pairs)
        if point not in tried:
            tried.append(point)
            with contextlib.suppress(SurgeryError):
                if not (
                    found := Baseline(baseline.program, [], {"usual": point}, baseline.seed).trials(runner)
                ).problem:
                    return found.feeds[0]
    return feed


def _raised(size: int, wanted: int) -> int:
    """A size of at least `wanted`. For a picture's side it is a multiple of `size`, which is known to work."""
    if size >= wanted:
        return size
    return wanted if wanted == _USUAL["sequence"] else size * math.ceil(wanted / size)

"""Choose the inputs to time a model on."""

import contextlib
import itertools
import math

import numpy as np

from surgery.errors import SurgeryError
from surgery.run.baseline import Baseline
from surgery.run.failure import Failure
from surgery.run.inputs.feeds import Trial, Trials
from surgery.run.inputs.given import Point
from surgery.run.inputs.ports import axes_of, ports_of
from surgery.run.inputs.prompts import left_padded
from surgery.run.runner import Feed, Run, Runner

PROMPT_LENGTH = 128
_USUAL = {"sequence": 128, "height": 256, "width": 320}


def plainest(trials: Trials) -> Feed:
    """The user's first feed, else the one at the profile's opt point, else the one with the smallest batch."""

    def rank(trial: Trial) -> tuple[int, int]:
        order = {"given": 0, "opt-shape": 1, "given-shape": 1}.get(trial.source, 2)
        batch = sum(value.shape[0] for value in trial.feed.values() if isinstance(value, np.ndarray) and value.ndim)
        return order, batch if order == 2 else 0

    return min(trials.runs, key=rank).feed


def usual(runner: Runner, baseline: Baseline) -> Feed:
    """Like `plainest`, but where the user gave no sizes, with parity's small ones raised to those of real work.

    For a decoder that is one token on the cache of a prompt.
    """
    trials = baseline.trials(runner)
    if trials.problem:
        raise SurgeryError(f"The model cannot be timed: {trials.problem}.")
    feed = plainest(trials)
    if _has_own_sizes(trials):
        return feed
    if trials.prompter is not None:
        with runner.session(baseline.program) as run:
            return feeds[1] if (feeds := prompt_and_step(trials, run)) else feed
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


def prompt_and_step(trials: Trials, run: Run, length: int = PROMPT_LENGTH) -> tuple[Feed, Feed] | None:
    """A decoder's first run, and one token after it. The prompt is the user's, or one row of up to `length` tokens."""
    if (plain := trials.prompter) is None:
        return None
    feed, masks = plainest(trials), [left_padded([each]) for each in (length, length // 4, 4)]
    if _has_own_sizes(trials):
        ports = [port for port in plain.decoder.ports if port.dims and not port.wrappers]
        pairs = (pair for port in ports for pair in zip(port.dims or (), feed[port.name].shape, strict=True))
        sized = plain.resized({dim: size for dim, size in pairs if isinstance(dim, str) and size})
        masks = [plain.mask_of(feed), *masks] if plain.is_prompt(feed) else masks
    else:
        sized = plain.resized(dict.fromkeys(plain.axes, _USUAL["sequence"]))  # an encoder's output, say
    for each, mask in itertools.product((sized, plain), masks):
        prompt, step = each.prefill(mask), each.on_cache(run, mask, 1)
        if not isinstance(step, Failure) and not any(isinstance(run(one), Failure) for one in (step, prompt)):
            return prompt, step
    return None


def _has_own_sizes(trials: Trials) -> bool:
    return any(trial.source != "generated" for trial in trials.runs)


def _raised(size: int, wanted: int) -> int:
    """A size of at least `wanted`. For a picture's side it is a multiple of `size`, which is known to work."""
    if size >= wanted:
        return size
    return wanted if wanted == _USUAL["sequence"] else size * math.ceil(wanted / size)

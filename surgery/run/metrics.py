"""Losses between an original's outputs and a lossy model's, and their mean over feeds with its uncertainty."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from surgery.errors import SurgeryError
from surgery.run import measure
from surgery.run.measure import Array
from surgery.text import choose

Outputs = Mapping[str, Any]
Metric = Callable[[Outputs, Outputs], float]  # of the original's outputs and the other model's, for one feed

_MASKED = 1e30  # a larger magnitude stands for minus infinity, as in attention scores
_ONE_FEED = 0.75  # the least share of the total that it then has, roughly
_Z = 1.96  # a 95% interval
_STUDENT = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)  # the same, by degrees of freedom


def error(want: Outputs, got: Outputs) -> float:
    """max |difference| / max |reference|, of the output where it is largest."""
    return max(measure.difference(want[name], got[name]).error for name in want)


def top1(want: Outputs, got: Outputs) -> float:
    """The share of rows of the first float output whose largest entry is another one."""
    a, b = _class_scores(want, got, "top1")
    return float(np.mean((a.argmax(-1) != b.argmax(-1)) | np.isnan(b).any(-1)))


def cosine(want: Outputs, got: Outputs) -> float:
    """One minus the cosine similarity of the first float output, averaged over its first axis."""
    a, b = _first_floats(want, got, "cosine")
    a, b = (x.reshape(len(x) if x.ndim > 1 else 1, -1).astype(np.float64) for x in (a, b))
    lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
    with np.errstate(all="ignore"):
        similar = np.where(lengths == 0, (a == b).all(1), (a * b).sum(1) / lengths)
    return float(np.maximum(1 - similar.mean(), 0))


def kl(want: Outputs, got: Outputs) -> float:
    """The mean KL divergence in nats along the first float output's last axis, which holds logits or probabilities."""
    a, b = _class_scores(want, got, "kl")
    if are_probabilities(a):
        a, b = (np.log(np.maximum(x, 1e-30)) for x in (a, b))
    with np.errstate(all="ignore"):
        p, q = _log_softmax(a), _log_softmax(b)
        terms = np.where(np.isneginf(p), 0, np.exp(p) * (p - q))
    return float(np.maximum(terms.sum(-1, dtype=np.float64).mean(), 0))


def noise(want: Outputs, got: Outputs) -> float:
    """The power of the difference over the reference's, averaged over the float outputs.

    Unlike a task's loss it is smooth, and adds up over independent causes, so it serves to rank layers.
    Probabilities are compared by their square roots, or a few uncertain rows would decide alone.
    """
    shares = []
    for name in want:
        for a, b in zip(measure.leaves(want[name]), measure.leaves(got[name]), strict=False):
            if not (measure.is_float(a) and a.size):
                continue
            if a.shape != b.shape:
                return math.inf
            a, b = measure.widen(a), measure.widen(b)
            if are_probabilities(a):
                a, b = np.sqrt(a), np.sqrt(np.abs(b))
            shares.append(power_ratio(a, b))
    return statistics.fmean(shares) if shares else error(want, got)


def power_ratio(want: Array, got: Array) -> float:
    """The power of the difference over the reference's, without the reference's NaN, Inf and mask values."""
    if want.shape != got.shape:
        return math.inf
    a, b = measure.widen(want), measure.widen(got)
    if not (counts := np.abs(a) < _MASKED).all():
        a, b = a[counts], b[counts]
    with np.errstate(all="ignore"):
        found = float(np.square(a - b).sum() / (np.square(a).sum() or 1))
    return math.inf if math.isnan(found) else found


METRICS: dict[str, Metric] = {"error": error, "top1": top1, "cosine": cosine, "kl": kl}


def metric_of(given: str | Metric | None) -> Metric:
    """The metric that a user means by a name, a function or None, which is "error"."""
    return given if callable(given) else METRICS[choose("metric", "error" if given is None else given, list(METRICS))]


def name_of(metric: Metric) -> str:
    return getattr(metric, "__name__", type(metric).__name__).strip("<>")


def loss_of(metric: Metric, want: Outputs, got: Outputs) -> float:
    """One feed's loss. NaN counts as infinite, and a fault in a user's function becomes an error that names it."""
    try:
        found = metric(want, got)
    except SurgeryError:
        raise
    except Exception as fault:  # the user's own code may raise anything
        raise SurgeryError(
            f"The metric {name_of(metric)} raised {type(fault).__name__}: {fault}. It is called as metric(want, got), "
            f"with two dicts from each output's name to its array, such as {next(iter(want), '')!r}."
        ) from fault
    number = np.asarray(found)
    if number.size != 1 or number.dtype.kind not in "biuf":
        raise SurgeryError(f"The metric {name_of(metric)} must return one number, not {measure.describe(number)}.")
    return math.inf if math.isnan(number.item()) else float(number.item())


@dataclass(frozen=True)
class Loss:
    """A mean over `count` feeds, with its 95% interval. One feed gives no interval, so `high` is then infinite."""

    mean: float
    low: float
    high: float
    count: int
    standard_error: float = 0.0

    @staticmethod
    def of(losses: Sequence[float]) -> Loss:
        count, mean = len(losses), statistics.fmean(losses)
        if count == 1 or not math.isfinite(mean):
            return Loss(mean, min(0.0, mean), math.inf, count)
        spread = statistics.stdev(losses) / math.sqrt(count)
        if set(losses) <= {0.0, 1.0}:  # Wilson's interval, since no miss in a few feeds proves little
            centre, reach = mean + _Z**2 / (2 * count), _Z * math.sqrt(mean * (1 - mean) / count + _Z**2 / 4 / count**2)
            low, high = ((centre + side * reach) / (1 + _Z**2 / count) for side in (-1, 1))
        else:
            factor = _STUDENT[count - 2] if count - 2 < len(_STUDENT) else _Z + 2.6 / (count - 1)
            low, high = mean - factor * spread, mean + factor * spread
        return Loss(mean, min(mean, max(low, 0.0)), max(mean, high), count, spread)

    @property
    def rests_on_one_feed(self) -> bool:
        """Whether one feed has most of the total, which makes the standard error about as large as the mean."""
        return self.count > 2 and self.standard_error > _ONE_FEED * self.mean > 0

    def __str__(self) -> str:
        if math.isinf(self.high):
            return f"{self.mean:.2g}"
        return f"{self.mean:.2g} (95%: {self.low:.2g} to {self.high:.2g})"


def are_probabilities(values: Array) -> bool:
    """Whether each row along the last axis is a distribution."""
    return bool(values.ndim and values.size and values.min() >= 0 and np.allclose(values.sum(-1), 1, atol=1e-2))


def _first_floats(want: Outputs, got: Outputs, metric: str) -> tuple[Array, Array]:
    name = next((name for name, value in want.items() if measure.is_float(value) and value.size), None)
    if name is None:
        raise SurgeryError(f'The metric "{metric}" needs a float output. Use "error", or a function of your own.')
    if want[name].shape != np.shape(got[name]):
        raise SurgeryError(
            f'The metric "{metric}" cannot compare {name!r}, whose shape depends on the values: '
            f"{measure.describe(want[name])} became {measure.describe(got[name])}. Use a function of your own."
        )
    return measure.widen(want[name]), measure.widen(got[name])


def _class_scores(want: Outputs, got: Outputs, metric: str) -> tuple[Array, Array]:
    """The first float output without trailing axes of size 1, as a classifier that ends in a convolution has."""
    a, b = _first_floats(want, got, metric)
    while a.ndim > 2 and a.shape[-1] == 1:
        a, b = a[..., 0], b[..., 0]
    if not a.ndim or a.shape[-1] < 2:
        raise SurgeryError(
            f'The metric "{metric}" needs scores for two classes or more, and the first float output is '
            f'{measure.describe(a)}. Use "error", or a function of your own.'
        )
    return a, b


def _log_softmax(scores: Array) -> Array:
    shifted = scores - scores.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))

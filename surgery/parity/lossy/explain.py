"""Measure a lossy model against its original on the kernels that ship, and rank its layers."""

from __future__ import annotations

import contextlib
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from surgery.errors import SurgeryError
from surgery.graph import ops
from surgery.parity.lossy.effects import rank_layers
from surgery.parity.lossy.result import LayerEffects, LossyComparison, decibels
from surgery.run import measure, metrics
from surgery.run.baseline import Baseline
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.inputs.decoder import decoder_of
from surgery.run.inputs.trial import Trial
from surgery.run.program import HALVES, Program
from surgery.run.runner import Feed, Runner
from surgery.text import counted, listing

T = TypeVar("T")
_RANKING_FEEDS, _FEWER_FEEDS, _HEAVY = 8, 2, 2**25  # each layer costs a run for each feed
_SATURATED = 3  # decibels that the optimised kernels lose beyond the plain ones


def is_lossy(before: Program, after: Program) -> bool:
    """Whether the second program has quantised or half-precision ops or weights that the first has not."""

    def narrow(program: Program) -> int:
        kinds = sum(op.kind in ops.QUANTISED for op in program.all_ops)
        casts = (op.inputs[0] for op in program.all_ops if op.kind == "Cast" and op.inputs[0] in program.weights)
        bytewise = sum(program.weights[name].dtype.bitwidth <= 8 and program.weights[name].size > 64 for name in casts)
        return kinds + bytewise + sum(program.weights[name].dtype in HALVES for name in program.used_weights)

    return narrow(after) > narrow(before)


def explain(runner: Runner, baseline: Baseline, after: Program, file: Path | None) -> LossyComparison:
    """`after` has the baseline's interface, and comes from `file`."""
    before, after, trials = baseline.program, baseline.counterpart(after), baseline.trials(runner)
    runs = [run for run in trials.runs if run.source == "given"] or trials.runs
    if failure := trials.problem or next((run.outputs for run in runs if isinstance(run.outputs, Failure)), None):
        raise SurgeryError(f"The original does not run: {str(failure).rstrip('.')}.")
    caches = {cache.present for cache in decoder.caches} if (decoder := decoder_of(before)) else set()
    outputs = [name for name in before.outputs if name not in caches] or list(before.outputs)
    samples = list(_samples(runs, outputs))
    count = min(len(samples), _FEWER_FEEDS if before.weight_bytes > _HEAVY else _RANKING_FEEDS)
    places = [index * len(samples) // count for index in range(count)]
    few = [samples[place] for place in places]

    runner.tell("Running the lossy model", 2)
    losses: dict[str, list[float]] = defaultdict(list)
    with baseline.further(runner) as further:
        every = itertools.chain(samples, _samples(further, outputs))
        for found in _results(runner, after, every, Mode(optimize=True), None if after.random_ops else file, _losses):
            for name, loss in found:
                losses[name].append(loss)
    total, ranking_noise = len(losses["noise"]), statistics.fmean(losses["noise"][place] for place in places)
    plain = statistics.fmean(_results(runner, after, few, Mode(), None, metrics.noise))
    runner.tell("Ranking the layers", 3)
    ranking = rank_layers(runner, before, after, [feed for feed, _ in few], outputs, ranking_noise)

    notes = [f"Each layer's effect is measured with that layer alone lossy, on {counted(count, 'feed')}."]
    if generated := runs[0].source != "given":
        notes.append("Generated inputs lie far from a model's calibration. Pass inputs= (--inputs) for its real loss.")
    if after.quantises and plain and (gap := decibels(plain) - decibels(ranking_noise)) > _SATURATED:
        notes.append(
            f"The optimised kernels are {gap:.0f} dB worse than the graph as written. Integer kernels can saturate on "
            "a CPU without VNNI: quantise the weights to 7 bits (reduce_range), or to uint8."
        )
    if ranking.unmeasured:
        notes.append(f"These layers do not run by themselves, and are not ranked: {listing(ranking.unmeasured)}.")
    first = next((name for name in outputs if measure.is_float(samples[0][1][name])), outputs[0])
    figures = {name: metrics.Loss.of(losses[name]) for name in ("top1", "cosine", "kl") if len(losses[name]) == total}
    noise = statistics.fmean(losses["power"])
    return LossyComparison(first, figures, noise, total, generated, LayerEffects(ranking.layers), notes)


def _samples(trials: Iterable[Trial], outputs: Sequence[str]) -> Iterator[tuple[Feed, Feed]]:
    for trial in trials:
        if isinstance(trial.outputs, Failure):
            raise SurgeryError(f"The original does not run: {str(trial.outputs).rstrip('.')}.")
        yield trial.feed, {name: trial.outputs[name] for name in outputs}


def _results(
    runner: Runner,
    program: Program,
    samples: Iterable[tuple[Feed, Feed]],
    mode: Mode,
    file: Path | None,
    reduce: Callable[[Feed, Feed], T],
) -> list[T]:
    """What `reduce` makes of the wanted outputs and the program's, for each feed."""
    found = []
    with runner.session(program, mode, None if program.has_halves else file) as run:
        for feed, want in samples:
            if isinstance(got := run(feed), Failure):
                raise SurgeryError(f"The second model does not run: {str(got).rstrip('.')}.")
            found.append(reduce(want, got))
    return found


def _losses(want: Feed, got: Feed) -> list[tuple[str, float]]:
    """One feed's losses. A metric that does not fit the output is left out, and so are classes for a picture."""
    floats = [name for name, value in want.items() if measure.is_float(value) and value.size]
    noise = metrics.noise(want, got)
    power = statistics.fmean([metrics.power_ratio(want[name], got[name]) for name in floats] or [noise])
    losses = [("noise", noise), ("power", power)]
    is_picture = bool(floats) and want[floats[0]].ndim > 3 and want[floats[0]].shape[-1] > 1
    for name in ("cosine",) if is_picture else ("top1", "cosine", "kl"):
        with contextlib.suppress(SurgeryError):
            losses.append((name, metrics.loss_of(metrics.METRICS[name], want, got)))
    return losses

"""Run a model at its new input shapes, and name the node that fails or gives other results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.edits.reshape.axes import SAMPLES, ResizedAxes
from surgery.edits.still_runs import Sizes, culprit, other_runs, resized, says_nothing
from surgery.errors import SurgeryError
from surgery.run import measure
from surgery.run.baseline import Baseline
from surgery.run.capture import Capture
from surgery.run.failure import Failure
from surgery.run.inputs.samples import LARGEST_FEED
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner

_SELECTING = {"NonMaxSuppression", "NonZero", "Unique", "Compress"}  # their results do not stack sample by sample


class _CannotTellError(Exception):
    """A run failed for a reason that says nothing about the model."""


def try_sizes(runner: Runner, baseline: Baseline, model: ir.Model, axes: ResizedAxes) -> str:
    """Return what the runs showed, in words. `baseline` is the model with its old shapes."""
    trials, program = baseline.trials(runner), baseline.counterpart(read(model))
    if trials.problem:
        return f"not proved by running, since the model did not run before: {trials.problem}"
    pinned = _fixed_sizes(trials.feeds[0], program)
    if (count := _elements(trials.feeds[0], {**pinned, **axes.batch, **axes.other})) > LARGEST_FEED:
        return f"not proved by running, since an input would hold {count:,} elements"
    try:
        if not axes.old:
            return _try_pinned(runner, program, trials.feeds[0], pinned)
        feeds = [resized(feed, {**pinned, **axes.old}) for feed in trials.feeds]
        return _try_resized(runner, baseline, program, feeds, axes)
    except _CannotTellError as error:
        return f"not proved by running: {error}"


def _try_pinned(runner: Runner, program: Program, feed: Feed, pinned: Sizes) -> str:
    """Sizes that were dynamic are fixed. The other dynamic sizes may have to change with them."""
    if not (new := {place: size for place, size in pinned.items() if feed[place[0]].shape[place[1]] != size}):
        return ""
    (result,) = runner.run(program, [resized(feed, new)])
    if isinstance(result, Failure) and (says_nothing(result) or not other_runs(runner, program, [resized(feed, new)])):
        _ran(program, result, new)
    return f"runs at {shown_sizes(new)}"


def _try_resized(runner: Runner, baseline: Baseline, program: Program, feeds: Sequence[Feed], axes: ResizedAxes) -> str:
    shown = []
    with runner.session(program) as run:
        if axes.other:
            larger = {**axes.batch, **axes.other}
            _ran(program, run(resized(feeds[0], larger)), larger)
            shown.append(f"runs at {shown_sizes(axes.other)}")
            if axes.smaller and isinstance(result := run(resized(feeds[0], larger | axes.smaller)), Failure):
                shown.append(f"does not run at {shown_sizes(axes.other | axes.smaller)}: {result}")
        if axes.fixed:
            return "; ".join(shown)
        samples = _samples(feeds, axes.batch)
        together = resized(_stacked(samples, axes.batch), axes.batch)
        got = _ran(program, run(together), axes.batch or axes.old)
    singles = runner.run(baseline.program, samples)
    where = f"batch {max(axes.batch.values())}" if axes.batch else "the old size"
    selects = axes.batch and any(op.kind in _SELECTING for op in program.all_ops)
    if program.random_ops or any(isinstance(single, Failure) for single in singles):
        return "; ".join([*shown, f"runs at {where}, where its results could not be compared"])
    wanted = [single for single in singles if not isinstance(single, Failure)]
    errors = {name: _error([each[name] for each in wanted], got[name]) for name in got}
    if wrong := [name for name, error in errors.items() if error > _limit(program, got[name])]:
        if selects:
            return "; ".join([*shown, f"runs at {where}; {wrong[0]!r} is a selection, which was not compared"])
        first = _first_to_differ(runner, baseline.program, program, samples, together) or f"The output {wrong[0]!r}"
        raise SurgeryError(
            f"{first} is in the way: at {where} it does not give what it gives for each sample alone. "
            "Replace that node, or export the model with this shape."
        )
    how = f" with {len(samples)} single runs" if axes.batch else ""
    error = max(errors.values())
    return "; ".join([*shown, f"agrees at {where}{how}, {f'to {error:.1e}' if error else 'bit for bit'}"])


def shown_sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}[{axis}] = {size}" for (name, axis), size in list(sizes.items())[:4])


def _ran(program: Program, result: Feed | Failure, sizes: Sizes) -> Feed:
    if isinstance(result, Failure):
        if says_nothing(result):
            raise _CannotTellError(result)
        raise SurgeryError(
            f"{culprit(program, result)} is in the way: with {shown_sizes(sizes)} it fails: {result}. "
            "If other inputs share that size, set them together, as in set_shape({'a': [...], 'b': [...]}); "
            "otherwise replace that node."
        )
    return result


def _fixed_sizes(feed: Feed, program: Program) -> Sizes:
    shapes = {name: program.dims(name) or () for name in program.inputs if isinstance(feed.get(name), np.ndarray)}
    ranked = [name for name, shape in shapes.items() if len(shape) == feed[name].ndim]
    return {(name, axis): dim for name in ranked for axis, dim in enumerate(shapes[name]) if isinstance(dim, int)}


def _elements(feed: Feed, sizes: Sizes) -> int:
    """How many the largest of the resized inputs has."""
    shapes = {name: np.shape(feed[name]) for name, _ in sizes if name in feed}
    counts = (math.prod(sizes.get((name, i), dim) for i, dim in enumerate(shape)) for name, shape in shapes.items())
    return max(counts, default=0)


def _samples(feeds: Sequence[Feed], batch: Sizes) -> list[Feed]:
    """Feeds that differ in the batched inputs alone."""
    samples = [dict(feeds[0]) for _ in range(SAMPLES if batch else 1)]
    for name, _ in batch:
        for turn, sample in enumerate(samples[1:], 1):
            data = feeds[turn % len(feeds)][name]
            data = np.roll(data if data.shape == sample[name].shape else sample[name], turn)
            sample[name] = (data * (1 - turn / 4)).astype(data.dtype) if measure.is_float(data) else data
    return samples


def _stacked(samples: Sequence[Feed], batch: Sizes) -> Feed:
    axes = dict(batch.keys())
    return samples[0] | {name: np.concatenate([each[name] for each in samples], axes[name]) for name in axes}


def _limit(program: Program, result: Any) -> float:
    return 5 * measure.QUANTISED_LIMIT if program.quantises else measure.precision(program, result).ceiling


def _error(singles: Sequence[Any], together: Any) -> float:
    """How far a batch's result is from its samples' results, stacked along the axis that has grown."""
    if isinstance(together, list) and all(isinstance(each, list) for each in singles):
        if len(together) != len(singles[0]):
            return measure.difference([item for each in singles for item in each][: len(together)], together).error
        return max((_error(parts, item) for *parts, item in zip(*singles, together, strict=False)), default=0)
    if np.shape(singles[0]) == np.shape(together):
        return max(measure.difference(each, together).error for each in singles)
    grown = [axis for axis, (a, b) in enumerate(zip(singles[0].shape, together.shape, strict=False)) if a != b]
    if len(grown) != 1 or any(each.shape != singles[0].shape for each in singles) or singles[0].ndim != together.ndim:
        return np.inf
    (axis,) = grown
    blocks = np.concatenate(singles, axis)
    interleaved = np.stack(singles, axis + 1).reshape(blocks.shape)  # as after merging [time, batch]
    rows = np.arange(together.shape[axis])
    return min(measure.difference(each.take(rows, axis, mode="wrap"), together).error for each in (blocks, interleaved))


def _first_to_differ(runner: Runner, before: Program, after: Program, samples: Sequence[Feed], together: Feed) -> str:
    """The first op whose result for the batch is not its results for the samples."""
    indices = (ir.DataType.INT64, ir.DataType.INT32)  # sizes and positions rightly differ with the batch
    names = [name for name in after.producers if name in before.producers and after.dtypes.get(name) not in indices]
    alone, stacked = Capture(before, samples), Capture(after, [together])
    alone.fetch(runner, names)
    stacked.fetch(runner, names)
    for name in names:
        singles, got = list(alone.get(name).values()), stacked.get(name).get(0)
        if singles and got is not None and _error(singles, got) > _limit(after, got):
            return str(after.producers[name])
    return ""

"""Run a model at its new input shapes, and name the node that fails or gives other results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.run import measure
from surgery.run.baseline import Baseline
from surgery.run.capture import Capture
from surgery.run.failure import Failure
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner

Sizes = Mapping[tuple[str, int], int]  # by input and axis
_SAMPLES = 3
_BATCH_NAMES = ("b", "bs", "n")
_SELECTING = {"NonMaxSuppression", "NonZero", "Unique", "Compress"}  # their results do not stack sample by sample


class ResizedAxes:
    """The axes that had a fixed size and now have another one, or any."""

    def __init__(self, before: ir.Model, after: ir.Model) -> None:
        self.old: dict[tuple[str, int], int] = {}
        self.batch: dict[tuple[str, int], int] = {}
        self.other: dict[tuple[str, int], int] = {}
        self.fixed = False  # whether the old size of an axis other than the batch is no longer allowed
        named: dict[graph.Dim, tuple[str, int]] = {}
        for was, port in zip(before.graph.inputs, after.graph.inputs, strict=True):
            shape = graph.dims(port) or ()
            for axis, (old, new) in enumerate(zip(graph.dims(was) or (), shape, strict=False)):
                if isinstance(old, int) and old != new:
                    place, name = (port.name or "", axis), (graph.sizes.public_name(new) or "").lower()
                    leads = axis == 0 and (old == 1 or (len(shape) > 1 and not name))
                    is_batch = "batch" in name or leads or (axis == 0 and name in _BATCH_NAMES)
                    size = new if isinstance(new, int) else old * (_SAMPLES if is_batch else 2)
                    self.old[place], (self.batch if is_batch else self.other)[place] = old, size
                    self.fixed |= isinstance(new, int) and not is_batch
                    named.setdefault(new, place)
        for port in after.graph.inputs:  # an axis that already had the name goes along
            for axis, dim in enumerate(graph.dims(port) or ()):
                if not isinstance(dim, int) and dim in named and (place := (port.name or "", axis)) not in self.old:
                    group = self.batch if named[dim] in self.batch else self.other
                    self.old[place], group[place] = self.old[named[dim]], group[named[dim]]


def try_sizes(runner: Runner, baseline: Baseline, model: ir.Model, axes: ResizedAxes) -> str:
    """Return what the runs showed, in words. `baseline` is the model with its old shapes."""
    trials, program = baseline.trials(runner), baseline.counterpart(read(model))
    if trials.problem:
        return f"not proved by running, since the model did not run before: {trials.problem}"
    feeds = [_resized(_pinned(feed, program), axes.old) for feed in trials.feeds]
    shown = []
    with runner.session(program) as run:
        if axes.other:
            _ran(run(_resized(feeds[0], {**axes.batch, **axes.other})), {**axes.batch, **axes.other})
            shown.append(f"runs at {_sizes(axes.other)}")
        if axes.fixed:
            return shown[0]
        samples = _samples(feeds, axes.batch)
        together = _resized(_stacked(samples, axes.batch), axes.batch)
        got = _ran(run(together), axes.batch or axes.old)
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
        culprit = _culprit(runner, baseline.program, program, samples, together) or f"The output {wrong[0]!r}"
        raise SurgeryError(
            f"{culprit} is in the way: at {where} it does not give what it gives for each sample alone. "
            "Replace that node, or export the model with this shape."
        )
    how = f" with {len(samples)} single runs" if axes.batch else ""
    error = max(errors.values())
    return "; ".join([*shown, f"agrees at {where}{how}, {f'to {error:.1e}' if error else 'bit for bit'}"])


def _sizes(sizes: Sizes) -> str:
    return ", ".join(f"{name}[{axis}] = {size}" for (name, axis), size in list(sizes.items())[:4])


def _ran(result: Feed | Failure, sizes: Sizes) -> Feed:
    if isinstance(result, Failure):
        culprit = f"The node {result.node!r}" if result.node else "The model"
        raise SurgeryError(
            f"{culprit} is in the way: with {_sizes(sizes)} it fails: {result}. If other inputs share that size, "
            "set them together, as in set_shape({'a': [...], 'b': [...]}); otherwise replace that node."
        )
    return result


def _resized(feed: Feed, sizes: Sizes) -> Feed:
    feed = dict(feed)
    for (name, axis), size in sizes.items():
        if name in feed:
            feed[name] = np.take(feed[name], np.arange(size), axis, mode="wrap")
    return feed


def _pinned(feed: Feed, program: Program) -> Feed:
    shapes = {name: program.dims(name) or () for name in program.inputs if isinstance(feed.get(name), np.ndarray)}
    fixed = {(name, axis): dim for name in shapes for axis, dim in enumerate(shapes[name]) if isinstance(dim, int)}
    return _resized(feed, fixed)


def _samples(feeds: Sequence[Feed], batch: Sizes) -> list[Feed]:
    """Feeds that differ in the batched inputs alone."""
    samples = [dict(feeds[0]) for _ in range(_SAMPLES if batch else 1)]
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


def _culprit(runner: Runner, before: Program, after: Program, samples: Sequence[Feed], together: Feed) -> str:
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

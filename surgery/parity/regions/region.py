"""A region in its old and new form, and the tensors to run both on."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from surgery.run import measure
from surgery.run.baseline import Baseline
from surgery.run.batching import Job
from surgery.run.inputs import synthetic
from surgery.run.inputs.synthetic import Range
from surgery.run.program import FLOATS, Program
from surgery.run.runner import Feed
from surgery.run.tensor_store import size_of

Tensors = dict[Hashable, Any]

_GUESSED_SIZE = 8


@dataclass(frozen=True, eq=False)
class Origin:
    """The model around some regions, which tells what values and sizes can arrive at them. They share one."""

    baseline: Baseline
    program: Program  # computes every input of the regions from the model's inputs
    name: Callable[[Any], str | None]  # of a key's tensor in `program`
    grown_from: Origin | None = None  # the origin of the same program whose analysis this one shares


@dataclass(frozen=True, eq=False)
class Region:
    """Two programs whose outputs should agree in order. Inputs with the same key get the same tensor."""

    before: Program
    after: Program
    keys: tuple[Sequence[Hashable], Sequence[Hashable]]  # of each side's inputs
    captured: Callable[[Any], Mapping[int, Any]]  # a key's tensor on each feed that computes it
    free: Mapping[Any, Range]  # the keys that may take synthetic values
    nodes: tuple[str, ...]
    edited_nodes: tuple[str, ...]
    only: Collection[int] | None = None  # the feeds that lead here
    gated: bool = True  # False if it is meant to change results, and so is measured without a limit
    origin: Origin | None = None
    assumptions: tuple[str, ...] = ()

    def feed(self, side: int, tensors: Tensors) -> Feed:
        program = (self.before, self.after)[side]
        return {name: tensors[key] for name, key in zip(program.inputs, self.keys[side], strict=True)}

    def job(self, side: int, trials: Iterable[Tensors]) -> Job:
        return (self.before, self.after)[side], [self.feed(side, tensors) for tensors in trials]

    def data_keys(self, side: int) -> set[Hashable]:
        """The free inputs whose values one side reads."""
        program = (self.before, self.after)[side]
        pairs = zip(program.inputs, self.keys[side], strict=True)
        return {key for name, key in pairs if key in self.free and synthetic.reads_values(program, name)}


class Source(NamedTuple):
    """Where the tensors of one run come from: the model on one of its feeds, or random values at one scale."""

    label: str  # for messages
    feed: int | None = None

    @property
    def captured(self) -> bool:
        return self.feed is not None


@dataclass(eq=False)
class RegionInputs:
    region: Region
    trials: dict[Source, Tensors] = field(default_factory=dict)
    like: Tensors = field(default_factory=dict)  # the smallest captured tensors, or stand-ins for them
    reached: bool = True  # some feed of the model leads to the region
    certain: bool = True  # the trials' shapes are ones that the model can have
    ranges: dict[Hashable, Range] = field(default_factory=dict)  # of the inputs that get synthetic values

    def add_synthetic(self, seed: int) -> None:
        """Add trials of the same shapes as `like`, at several scales."""
        drawn = synthetic.drawn(self.like, self.ranges, seed) if self.ranges else {}
        self.trials |= {Source(f"{scale} values"): tensors for scale, tensors in drawn.items()}


def inputs_for(region: Region, further: Mapping[str, Tensors], *, stand_ins: Tensors | None = None) -> RegionInputs:
    """The region's inputs as captured on each feed, and the ranges from which to draw synthetic ones.

    `further` holds tensors captured on other feeds, by label. Trials start from `stand_ins`, if these are given.
    """
    plan, keys = RegionInputs(region), list(dict.fromkeys((*region.keys[0], *region.keys[1])))
    values = {key: region.captured(key) for key in keys}
    indices = sorted(set.intersection(*map(set, values.values()))) if keys else [0]
    for index in indices:
        if region.only is None or index in region.only or not keys:
            plan.trials[Source("captured values", index)] = {key: values[key][index] for key in keys}
    plan.trials |= {Source(label, -1): tensors for label, tensors in further.items()}
    if stand_ins:
        like = plan.trials[Source("stand-ins")] = stand_ins
    elif plan.trials:
        like = min(plan.trials.values(), key=_with_elements_then_small)
    else:
        plan.reached = False
        if (guess := _stand_ins(plan, values)) is None:
            return plan
        like = guess
    plan.like, data = like, region.data_keys(0)
    # Inputs that only one side reads may be tied to the others, so they keep their captured values.
    if data and data == region.data_keys(1):
        drawable = (key for key in keys if key in data and synthetic.is_maskless(like[key]))
        plan.ranges = {key: _narrowed(region.free[key], values[key]) for key in drawable}
    return plan


def _with_elements_then_small(tensors: Tensors) -> tuple[int, int]:
    """An empty cache is the smallest, but no value can be aimed at in it."""
    sizes = list(map(size_of, tensors.values()))
    return sizes.count(0), sum(sizes)


def _narrowed(bounds: Range, values: Mapping[int, Any]) -> Range:
    """The bounds, raised to 0 for a computed tensor whose captured values are never negative."""
    arrays = [measure.widen(value) for value in values.values() if measure.is_float(value) and value.size]
    seen = sum(array.size for array in arrays) >= 32 and all(array.min() >= 0 for array in arrays)
    return (0, bounds[1]) if seen and bounds is synthetic.ANY else bounds


def _stand_ins(plan: RegionInputs, values: Mapping[Hashable, Mapping[int, Any]]) -> Tensors | None:
    """Tensors of the declared shapes, for a region that no feed reaches."""
    region, tensors = plan.region, Tensors()
    for side, program in enumerate((region.before, region.after)):
        for name, key in zip(program.inputs, region.keys[side], strict=True):
            dims, dtype = program.dims(name), program.dtypes.get(name)
            if key in tensors:  # with no values to go by, two tensors of different ranks may have been paired
                plan.certain &= dims is None or len(dims) == tensors[key].ndim
                continue
            if key not in region.free or dims is None or dtype is None or dtype not in FLOATS or name in program.types:
                return None
            plan.certain &= all(isinstance(dim, int) for dim in dims) or (
                len(values) == 1 and all(re.fullmatch(r"[\w.]+", str(dim)) for dim in dims)
            )
            shape = [dim if isinstance(dim, int) else _GUESSED_SIZE for dim in dims]
            if math.prod(shape) > 2**26:
                return None
            tensors[key] = np.zeros(shape, dtype.numpy())
    return tensors

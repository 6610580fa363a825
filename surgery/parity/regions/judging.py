"""Compare a region's two sides on some runs, and tell a difference from the original's own rounding noise."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.graph.ops import ATTENTIONS, PRODUCTS
from surgery.parity.regions.aiming.aim import Run, Trial
from surgery.parity.regions.aiming.sides import Sides
from surgery.parity.regions.one_number import changed_number
from surgery.parity.regions.region import Tensors
from surgery.run import measure
from surgery.run.batching import run_jobs
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.inputs import synthetic
from surgery.run.measure import NotFinite
from surgery.run.program import FLOATS, Program

_NOISE_RUNS = 3
_FLIPPED_SHARE = 0.1  # of a quantised result's elements may sit one step away


@dataclass(frozen=True)
class Comparison:
    """How one output of the two sides compares on one run."""

    run: Run
    output: int
    difference: measure.Difference
    limit: float
    noisy: bool = False  # rounding alone moves the output too much for the comparison to tell anything

    @property
    def exceeds_limit(self) -> bool:
        return bool(self.difference.fault) or self.difference.error > self.limit


class Judge:
    def __init__(self, sides: Sides, tolerance: float | None) -> None:
        self.sides, self.region, self.tolerance = sides, sides.region, tolerance

    def compare(self, runs: Sequence[Run]) -> list[Comparison]:
        """Each output on each run, with the limit that holds for it."""
        seen = [self._compare(run, index) for run in runs for index in range(len(self.region.before.outputs))]
        if not self.region.gated:
            return seen
        if any(one.difference.error for one in seen) and self.changed_number:
            return [replace(one, limit=0.0) for one in seen]
        return self._against_noise(seen)

    @cached_property
    def changed_number(self) -> str | None:
        """The one number in which the sides differ, in words. Rounding then explains no difference at all."""
        if self.tolerance is not None:
            return None
        (before, after), (ours, theirs) = self.sides.programs, self.sides.keys
        names = {key: name for name, key in ours.items()}
        return changed_number(before, after, {name: names[key] for name, key in theirs.items() if key in names})

    def overflows(self, trial: Trial) -> bool:
        """Whether a trial's finite values overflow inside the original, which makes its result no reference."""
        if NotFinite.PLUS_INF in self._stated:
            return False
        program, feed = self.sides.programs[0], self.region.feed(0, trial.tensors)
        inner = tuple(name for op in program.ops for name in op.outputs if program.dtypes.get(name) in FLOATS)
        ((result,),) = run_jobs(self.sides.runner, [(program.replace(outputs=inner), [feed])])
        return not isinstance(result, Failure) and _any_infinite(result.values()) and not _any_infinite(feed.values())

    def pair(self, run: Run, index: int) -> tuple[Any, Any]:
        return run.values[0][self.region.before.outputs[index]], run.values[1][self.region.after.outputs[index]]

    def _accidental(self, trial: Trial) -> set[NotFinite]:
        """What made-up values may cause in the original, and the edit need not repeat.

        One that the region states or is given is meant, as a mask's minus infinity is, and so is a NaN that follows.
        """
        if trial.captured or trial.strict:
            return set()
        if not (meant := self._stated | NotFinite.in_any(trial.tensors.values())):
            return set(NotFinite)
        # An attention op gives a row that is masked throughout a result, where a plain Softmax gives NaN.
        fuses_attention = any(op.kind in ATTENTIONS for op in self.sides.own[1])
        return set(NotFinite) - meant - (set() if fuses_attention else {NotFinite.NAN})

    @cached_property
    def _stated(self) -> set[NotFinite]:
        program = self.sides.programs[0]
        fills = [op.get("value") for op in program.all_ops if op.kind == "ConstantOfShape" and "value" in op.attributes]
        weights = (program.weights[name].numpy() for name in program.used_weights if _may_mask(program, name))
        return NotFinite.in_any([*(ir.from_proto(fill).numpy() for fill in fills), *weights])

    def _compare(self, run: Run, index: int) -> Comparison:
        want, have = self.pair(run, index)
        before = self.region.before
        difference = measure.difference(want, have, skipping=self._accidental(run.trial))
        limit = max(measure.precision(before, want).limit, self.tolerance or 0)
        if before.quantises and not difference.fault and difference.error > limit:
            errors = measure.element_errors(want, have)
            if measure.is_float(want) and (errors > limit).mean() <= _FLIPPED_SHARE:
                limit = max(limit, measure.QUANTISED_LIMIT)
            elif not measure.is_float(want) and np.abs(want.astype(np.int64) - have).max() <= 1:
                limit = max(limit, 2 / want.size, 1e-3)
        return Comparison(run, index, difference, limit)

    def _against_noise(self, seen: list[Comparison]) -> list[Comparison]:
        """The comparisons, with each exceeded limit raised to a multiple of the original's own rounding noise."""
        doubtful = [one for one in seen if one.exceeds_limit and not one.difference.fault]
        captured = [one for one in doubtful if one.run.trial.captured]
        if captured and len(doubtful) > 1:
            worst = max(captured, key=lambda one: one.difference.error)
            if (judged := self._with_noise([worst], [worst])[0]).exceeds_limit:  # it fails, whatever the others' noise
                return [judged, *(one for one in seen if one not in doubtful)]
        return self._with_noise(seen, doubtful)

    def _with_noise(self, seen: list[Comparison], doubtful: list[Comparison]) -> list[Comparison]:
        runs = list(dict.fromkeys(one.run for one in doubtful))
        noise = dict.fromkeys(((one.run, one.output) for one in doubtful), 0.0)
        for seed in range(1, 1 + _NOISE_RUNS) if runs else ():
            rng = np.random.default_rng(seed)
            job = self.region.job(0, [self._nudged(run.trial, rng) for run in runs])
            (results,) = run_jobs(self.sides.runner, [job], Mode(jitter=seed))
            for run, index in noise:
                if not isinstance(result := results[runs.index(run)], Failure):
                    want, name = self.pair(run, index)[0], self.region.before.outputs[index]
                    error = measure.difference(want, result[name], skipping=list(NotFinite)).error
                    noise[run, index] = max(noise[run, index], error)

        def allowed(one: Comparison) -> Comparison:
            level = noise.get((one.run, one.output), 0.0)
            ceiling = measure.precision(self.region.before, self.pair(one.run, one.output)[0]).ceiling
            if (tie := one.run.trial.tie) and level > ceiling and tie(one.run):
                level = ceiling  # a nudge breaks the tie, and that is no rounding
            return replace(one, limit=max(one.limit, measure.MARGIN * level), noisy=level > ceiling)

        return [allowed(one) if one.exceeds_limit else one for one in seen]

    def _nudged(self, trial: Trial, rng: np.random.Generator) -> Tensors:
        data = self.region.data_keys(0)
        return {
            key: synthetic.nudged(value, rng) if key in data and synthetic.is_maskless(value) else value
            for key, value in trial.tensors.items()
        }


def _may_mask(program: Program, weight: str) -> bool:
    """False for the weights of products, which are large and never hold a fill."""
    return any(op.kind not in PRODUCTS for op in program.readers.get(weight, ()))


def _any_infinite(tensors: Iterable[Any]) -> bool:
    return NotFinite.PLUS_INF in NotFinite.in_any(tensors)

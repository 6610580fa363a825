"""Run the old and the new form of a region on the same tensors, captured and synthetic."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from surgery.parity.evidence import Case, Evidence, Finding, capitalised, figure, uncapitalised
from surgery.parity.regions.one_number import changed_number
from surgery.parity.regions.region import Region, RegionInputs, Source, inputs_for
from surgery.run import measure
from surgery.run.adapt import typed_by
from surgery.run.batching import run_jobs
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.inputs import synthetic
from surgery.run.runner import Result, Runner
from surgery.run.tensor_store import size_of
from surgery.text import plural

_BATCH_JOBS, _BATCH_BYTES = 400, 2**26
_NOISE_RUNS = 3
_FLIPPED_SHARE = 0.1  # of a quantised result's elements may sit one step away


@dataclass(frozen=True)
class _Comparison:
    """How one output of the two sides compares on one trial."""

    trial: Source
    output: int
    difference: measure.Difference
    limit: float
    noisy: bool = False  # rounding alone moves the output too much for the comparison to tell anything

    @property
    def exceeds_limit(self) -> bool:
        return bool(self.difference.fault) or self.difference.error > self.limit


def check_regions(runner: Runner, regions: Sequence[Region], seed: int, tolerance: float | None) -> list[Evidence]:
    """The evidence for each region, in order."""
    found: dict[Region, Evidence] = {}
    for batch in _batches(inputs_for(region, seed) for region in regions):
        if len(regions) > 1:
            runner.tell(f"Checking regions: {len(found)} of {len(regions)}")
        sides = [run_jobs(runner, [plan.region.job(side, plan.trials.values()) for plan in batch]) for side in (0, 1)]
        for plan, wanted, got in zip(batch, *sides, strict=True):
            evidence = _RegionVerdict(runner, plan, wanted, got, tolerance).evidence()
            found[plan.region] = replace(evidence, nodes=plan.region.nodes, edited_nodes=plan.region.edited_nodes)
    return [found[region] for region in regions]


def _batches(plans: Iterable[RegionInputs]) -> Iterator[list[RegionInputs]]:
    batch: list[RegionInputs] = []
    size = 0
    for plan in plans:
        batch.append(plan)
        size += plan.region.before.weight_bytes + sum(size_of(v) for t in plan.trials.values() for v in t.values())
        if len(batch) >= _BATCH_JOBS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class _RegionVerdict:
    """Turns the results of a region's two sides into its evidence."""

    def __init__(
        self, runner: Runner, plan: RegionInputs, wanted: list[Result], got: list[Result], tolerance: float | None
    ) -> None:
        self.runner, self.plan, self.region, self.tolerance = runner, plan, plan.region, tolerance
        self.failure = next((result for result in wanted if isinstance(result, Failure)), None)
        self.wanted = {t: r for t, r in zip(plan.trials, wanted, strict=True) if not isinstance(r, Failure)}
        self.got = dict(zip(plan.trials, got, strict=True))

    def evidence(self) -> Evidence:
        region, plan = self.region, self.plan
        if not region.before.outputs:
            return Evidence("pass", "It removes only what nothing reads.", 0.0, 0.0)
        if not self.wanted:
            cause = f"The original region does not run ({self.failure})" if self.failure else "No input reached it"
            advice = "" if plan.reached else " Pass inputs= that lead there."
            return Evidence("inconclusive", f"{cause}.{advice}", unreached=not plan.reached)
        seen: list[_Comparison] = []
        for trial in self.wanted:
            if not isinstance(got := self.got[trial], Failure):
                seen += [self._compare(trial, index) for index in range(len(region.before.outputs))]
            elif got.lost or not plan.certain:
                return Evidence("inconclusive", f"The new region did not run ({got}).", unreached=not plan.reached)
            else:
                return Evidence("fail", f"The new region does not run ({got}).", case=self._case(trial), runs=1)
        if not region.gated:
            return self._measured(seen)
        if self.tolerance is None and any(one.difference.error for one in seen) and (change := self._changed_number()):
            found = self._failure(replace(max(seen, key=lambda one: one.difference.error), limit=0.0))
            return replace(found, reason=f"{capitalised(change)}, and {uncapitalised(found.reason)}")
        seen = self._against_noise(seen)
        if failed := [one for one in seen if one.exceeds_limit]:
            return self._failure(max(failed, key=lambda one: (one.trial.captured, one.difference.error)))
        return self._success(seen)

    def _changed_number(self) -> str | None:
        before, after, (ours, theirs) = self.region.before, self.region.after, self.region.keys
        names = dict(zip(ours, before.inputs, strict=True))
        return changed_number(
            before, after, {n: names[key] for n, key in zip(after.inputs, theirs, strict=True) if key in names}
        )

    def _pair(self, trial: Source, index: int) -> tuple[Any, Any]:
        got = self.got[trial]
        assert not isinstance(got, Failure)
        return self.wanted[trial][self.region.before.outputs[index]], got[self.region.after.outputs[index]]

    def _compare(self, trial: Source, index: int) -> _Comparison:
        want, have = self._pair(trial, index)
        difference = measure.difference(want, have, where_finite=not trial.captured)
        limit = max(measure.precision(self.region.before, want).limit, self.tolerance or 0)
        if self.region.before.quantises and not difference.fault and difference.error > limit:
            errors = measure.element_errors(want, have)
            if measure.is_float(want) and (errors > limit).mean() <= _FLIPPED_SHARE:
                limit = max(limit, measure.QUANTISED_LIMIT)
            elif not measure.is_float(want) and np.abs(want.astype(np.int64) - have).max() <= 1:
                limit = max(limit, 2 / want.size, 1e-3)
        return _Comparison(trial, index, difference, limit)

    def _against_noise(self, seen: list[_Comparison]) -> list[_Comparison]:
        """The comparisons, with each exceeded limit raised to a multiple of the original's own rounding noise."""
        doubtful = [one for one in seen if one.exceeds_limit and not one.difference.fault]
        trials = list(dict.fromkeys(one.trial for one in doubtful))
        noise = dict.fromkeys(((one.trial, one.output) for one in doubtful), 0.0)
        data = self.region.data_keys(0)
        noise_runs = _NOISE_RUNS if trials else 0
        for seed in range(1, 1 + noise_runs):
            rng = np.random.default_rng(seed)
            moved = [
                {
                    k: synthetic.nudged(v, rng) if k in data and synthetic.is_maskless(v) else v
                    for k, v in tensors.items()
                }
                for tensors in map(self.plan.trials.__getitem__, trials)
            ]
            (results,) = run_jobs(self.runner, [self.region.job(0, moved)], Mode(jitter=seed))
            for trial, index in noise:
                if not isinstance(result := results[trials.index(trial)], Failure):
                    want, name = self._pair(trial, index)[0], self.region.before.outputs[index]
                    error = measure.difference(want, result[name], where_finite=True).error
                    noise[trial, index] = max(noise[trial, index], error)

        def allowed(one: _Comparison) -> _Comparison:
            level = noise.get((one.trial, one.output), 0.0)
            ceiling = measure.precision(self.region.before, self._pair(one.trial, one.output)[0]).ceiling
            return replace(one, limit=max(one.limit, measure.MARGIN * level), noisy=level > ceiling)

        return [allowed(one) if one.exceeds_limit else one for one in seen]

    def _case(self, trial: Source) -> Case:
        first, second = (self.region.feed(side, self.plan.trials[trial]) for side in (0, 1))
        return Case(typed_by(self.region.before, first), typed_by(self.region.after, second), (first, second))

    def _evidence_from(self, verdict: Finding, reason: str, one: _Comparison, **more: Any) -> Evidence:
        tensor, limit = self.region.before.outputs[one.output], one.limit if self.region.gated else None
        return Evidence(verdict, reason, one.difference.error, limit, tensor, runs=len(self.wanted), **more)

    def _failure(self, one: _Comparison) -> Evidence:
        if one.difference.fault:
            effect = f"is wrong: {one.difference.fault_text}"
        else:
            effect = f"differs by {figure(one.difference.error)} (limit {figure(one.limit)})"
        reason = f"On {one.trial.label} values '{self.region.before.outputs[one.output]}' {effect}."
        if not self.plan.certain and one.difference.fault is measure.Fault.TYPE_OR_SHAPE:
            return self._evidence_from("inconclusive", f"{reason} The sizes were guessed.", one, unreached=True)
        return self._evidence_from("fail", reason, one, case=self._case(one.trial))

    def _measured(self, seen: list[_Comparison]) -> Evidence:
        worst = max([one for one in seen if one.trial.captured] or seen, key=lambda s: s.difference.error)
        effect = worst.difference.fault_text or f"the region's result moves by {figure(worst.difference.error)}"
        return self._evidence_from("measured", f"Meant to change results: {effect}.", worst)

    def _success(self, seen: list[_Comparison]) -> Evidence:
        before, unreached = self.region.before, not self.plan.reached
        quiet = [one for one in seen if not one.noisy]
        worst = max(quiet or seen, key=lambda one: one.difference.error / (one.limit or 1))
        for index, name in enumerate(before.outputs):
            results = [self.wanted[one.trial][name] for one in quiet if one.output == index]
            if not results:
                reason = (
                    f"Rounding alone moves '{name}' by {figure(worst.limit / measure.MARGIN)}, so a fault could hide."
                )
                return self._evidence_from("inconclusive", reason, worst, unreached=unreached)
            if self.region.data_keys(0) and name in before.activations and not measure.responds(results, 0.0):
                reason = f"'{name}' is the same on every input tried, so a fault would not show."
                return self._evidence_from("inconclusive", reason, worst, unreached=unreached)
        captured = sum(trial.captured for trial in self.wanted)
        counts = {"captured": captured, "synthetic": len(self.wanted) - captured}
        inputs = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        inputs += f" {plural(len(self.wanted), 'input')}"
        reason = f"Error {figure(worst.difference.error)} (limit {figure(worst.limit)}) on {inputs}."
        return self._evidence_from("pass", reason, worst)

"""Run the old and the new form of a region on the same tensors, captured and synthetic."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from surgery.parity.evidence import Case, Evidence, figure
from surgery.parity.regions.one_number import retuned
from surgery.run import measure
from surgery.run.capture import size_of
from surgery.run.emit import Mode, joined, typed_by
from surgery.run.inputs import synthetic
from surgery.run.inputs.synthetic import Range
from surgery.run.program import FLOATS, Program
from surgery.run.runner import Failure, Feed, Result, Runner

Tensors = dict[Hashable, Any]
Job = tuple[Program, Sequence[Feed]]

_BATCH_JOBS, _BATCH_BYTES = 400, 2**26
_NOISE_RUNS = 3
_FLIPPED_SHARE = 0.1  # of a quantised result's elements may sit one step away
_GUESSED_SIZE = 8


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
    gated: bool = True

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


@dataclass(eq=False)
class _Plan:
    region: Region
    trials: dict[str, Tensors] = field(default_factory=dict)
    reached: bool = True
    certain: bool = True  # the trials' shapes are ones that the model can have


@dataclass(frozen=True)
class _Seen:
    trial: str
    output: int
    difference: measure.Difference
    limit: float
    noisy: bool = False

    @property
    def over(self) -> bool:
        return bool(self.difference.fault) or self.difference.error > self.limit


def check_regions(runner: Runner, regions: Sequence[Region], seed: int, tolerance: float | None) -> list[Evidence]:
    found: dict[Region, Evidence] = {}
    for batch in _batches(_plan(region, seed) for region in regions):
        if len(regions) > 1:
            runner.tell(f"Checking regions: {len(found)} of {len(regions)}")
        sides = [run_jobs(runner, [plan.region.job(side, plan.trials.values()) for plan in batch]) for side in (0, 1)]
        for plan, wanted, got in zip(batch, *sides, strict=True):
            evidence = _Judge(runner, plan, wanted, got, tolerance).evidence()
            found[plan.region] = replace(evidence, nodes=plan.region.nodes, edited_nodes=plan.region.edited_nodes)
    return [found[region] for region in regions]


def _plan(region: Region, seed: int) -> _Plan:
    plan, keys = _Plan(region), list(dict.fromkeys((*region.keys[0], *region.keys[1])))
    values = {key: region.captured(key) for key in keys}
    indices = sorted(set.intersection(*map(set, values.values()))) if keys else [0]
    for index in indices:
        if region.only is None or index in region.only or not keys:
            plan.trials[f"captured {index}"] = {key: values[key][index] for key in keys}
    if plan.trials:
        like = min(plan.trials.values(), key=lambda tensors: sum(map(size_of, tensors.values())))
    else:
        plan.reached = False
        if (guess := _stand_ins(plan, values)) is None:
            return plan
        like = guess
    data = region.data_keys(0)
    # Inputs that only one side reads may be tied to the others, so only their real values are fair.
    if data and data == region.data_keys(1):
        ranges = {k: _narrowed(region.free[k], values[k]) for k in keys if k in data and synthetic.is_maskless(like[k])}
        plan.trials |= synthetic.drawn(like, ranges, seed) if ranges else {}
    return plan


def _narrowed(bounds: Range, values: Mapping[int, Any]) -> Range:
    """A computed tensor that was never negative in all its captured values is probably never negative."""
    arrays = [measure.widen(value) for value in values.values() if measure.is_float(value) and value.size]
    seen = sum(array.size for array in arrays) >= 32 and all(array.min() >= 0 for array in arrays)
    return (0, bounds[1]) if seen and bounds is synthetic.ANY else bounds


def _stand_ins(plan: _Plan, values: Mapping[Hashable, Mapping[int, Any]]) -> Tensors | None:
    """Tensors of the declared shapes, for a region that no feed reaches."""
    region, tensors = plan.region, {}
    for side, program in enumerate((region.before, region.after)):
        for name, key in zip(program.inputs, region.keys[side], strict=True):
            dims, dtype = program.dims(name), program.dtypes.get(name)
            if key in tensors:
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


def _batches(plans: Iterable[_Plan]) -> Iterator[list[_Plan]]:
    batch: list[_Plan] = []
    size = 0
    for plan in plans:
        batch.append(plan)
        size += plan.region.before.weight_bytes + sum(size_of(v) for t in plan.trials.values() for v in t.values())
        if len(batch) >= _BATCH_JOBS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def run_jobs(runner: Runner, jobs: Sequence[Job], mode: Mode | None = None) -> list[list[Result]]:
    """Run small programs, as many as can share one session side by side."""
    groups: dict[Hashable, list[int]] = {}
    functions: dict[Hashable, Any] = {}
    for index, (program, feeds) in enumerate(jobs):
        clash = any(functions.setdefault(key, body) != body for key, body in program.functions.items())
        alone = clash or bool(program.random_ops)
        if feeds and program.outputs:
            groups.setdefault((len(feeds), program.opsets.get(""), alone and index + 1), []).append(index)
    results: list[list[Result]] = [[{} for _ in feeds] for _, feeds in jobs]
    for indices in groups.values():
        for index, result in zip(indices, _together(runner, [jobs[i] for i in indices], mode), strict=True):
            results[index] = result
    return results


def _together(runner: Runner, jobs: Sequence[Job], mode: Mode | None) -> list[list[Result]]:
    programs = [typed_by(program, feeds[0]) for program, feeds in jobs]
    if len(jobs) == 1:
        return [runner.run(programs[0], jobs[0][1], mode)]
    turns = zip(*(feeds for _, feeds in jobs), strict=True)
    merged = [{f"{n}:{name}": value for n, feed in enumerate(turn) for name, value in feed.items()} for turn in turns]
    results = runner.run(joined(programs), merged, mode)
    good = [result for result in results if not isinstance(result, Failure)]
    if len(good) < len(results):
        return _together(runner, jobs[: len(jobs) // 2], mode) + _together(runner, jobs[len(jobs) // 2 :], mode)
    return [[{name: r[f"{n}:{name}"] for name in p.outputs} for r in good] for n, p in enumerate(programs)]


class _Judge:
    def __init__(
        self, runner: Runner, plan: _Plan, wanted: list[Result], got: list[Result], tolerance: float | None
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
        seen: list[_Seen] = []
        for trial in self.wanted:
            if not isinstance(got := self.got[trial], Failure):
                seen += [self._look(trial, index) for index in range(len(region.before.outputs))]
            elif got.lost or not plan.certain:
                return Evidence("inconclusive", f"The new region did not run ({got}).", unreached=not plan.reached)
            else:
                return Evidence("fail", f"The new region does not run ({got}).", case=self._case(trial), runs=1)
        if not region.gated:
            return self._measured(seen)
        if self.tolerance is None and any(one.difference.error for one in seen) and (change := self._retuned()):
            found = self._failure(replace(max(seen, key=lambda one: one.difference.error), limit=0.0))
            return replace(
                found, reason=f"{change[0].upper()}{change[1:]}, and {found.reason[0].lower()}{found.reason[1:]}"
            )
        seen = self._against_noise(seen)
        if failed := [one for one in seen if one.over]:
            return self._failure(max(failed, key=lambda one: (one.trial.startswith("captured"), one.difference.error)))
        return self._success(seen)

    def _retuned(self) -> str | None:
        before, after, (ours, theirs) = self.region.before, self.region.after, self.region.keys
        names = dict(zip(ours, before.inputs, strict=True))
        return retuned(
            before, after, {n: names[key] for n, key in zip(after.inputs, theirs, strict=True) if key in names}
        )

    def _pair(self, trial: str, index: int) -> tuple[Any, Any]:
        got = self.got[trial]
        assert not isinstance(got, Failure)
        return self.wanted[trial][self.region.before.outputs[index]], got[self.region.after.outputs[index]]

    def _look(self, trial: str, index: int) -> _Seen:
        want, have = self._pair(trial, index)
        difference = measure.difference(want, have, where_finite=not trial.startswith("captured"))
        limit = max(measure.precision(self.region.before, want).limit, self.tolerance or 0)
        if self.region.before.quantises and not difference.fault and difference.error > limit:
            errors = measure.element_errors(want, have)
            if measure.is_float(want) and (errors > limit).mean() <= _FLIPPED_SHARE:
                limit = max(limit, measure.QUANTISED_LIMIT)
            elif not measure.is_float(want) and np.abs(want.astype(np.int64) - have).max() <= 1:
                limit = max(limit, 2 / want.size, 1e-3)
        return _Seen(trial, index, difference, limit)

    def _against_noise(self, seen: list[_Seen]) -> list[_Seen]:
        """Where the fixed limit is passed, see how much the original itself moves when its last bits do."""
        doubtful = [one for one in seen if one.over and not one.difference.fault]
        trials = list(dict.fromkeys(one.trial for one in doubtful))
        noise = dict.fromkeys(((one.trial, one.output) for one in doubtful), 0.0)
        data = self.region.data_keys(0)
        for seed in range(1, 1 + _NOISE_RUNS * bool(trials)):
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

        def allowed(one: _Seen) -> _Seen:
            level = noise.get((one.trial, one.output), 0.0)
            ceiling = measure.precision(self.region.before, self._pair(one.trial, one.output)[0]).ceiling
            return replace(one, limit=max(one.limit, measure.MARGIN * level), noisy=level > ceiling)

        return [allowed(one) if one.over else one for one in seen]

    def _case(self, trial: str) -> Case:
        first, second = (self.region.feed(side, self.plan.trials[trial]) for side in (0, 1))
        return Case(typed_by(self.region.before, first), typed_by(self.region.after, second), (first, second))

    def _found(self, verdict: Any, reason: str, one: _Seen, **more: Any) -> Evidence:
        tensor, limit = self.region.before.outputs[one.output], one.limit if self.region.gated else None
        return Evidence(verdict, reason, one.difference.error, limit, tensor, runs=len(self.wanted), **more)

    def _failure(self, one: _Seen) -> Evidence:
        tensor, values = self.region.before.outputs[one.output], one.trial.split()[0]
        size = f"differs by {figure(one.difference.error)} (limit {figure(one.limit)})"
        reason = (
            f"On {values} values '{tensor}' {f'is wrong: {one.difference.fault}' if one.difference.fault else size}."
        )
        if not self.plan.certain and "became" in one.difference.fault:
            return self._found("inconclusive", f"{reason} The sizes were guessed.", one, unreached=True)
        return self._found("fail", reason, one, case=self._case(one.trial))

    def _measured(self, seen: list[_Seen]) -> Evidence:
        worst = max([one for one in seen if one.trial.startswith("captured")] or seen, key=lambda s: s.difference.error)
        effect = worst.difference.fault or f"the region's result moves by {figure(worst.difference.error)}"
        return self._found("measured", f"Meant to change results: {effect}.", worst)

    def _success(self, seen: list[_Seen]) -> Evidence:
        before, unreached = self.region.before, not self.plan.reached
        quiet = [one for one in seen if not one.noisy]
        worst = max(quiet or seen, key=lambda one: one.difference.error / (one.limit or 1))
        for index, name in enumerate(before.outputs):
            results = [self.wanted[one.trial][name] for one in quiet if one.output == index]
            if not results:
                reason = (
                    f"Rounding alone moves '{name}' by {figure(worst.limit / measure.MARGIN)}, so a fault could hide."
                )
                return self._found("inconclusive", reason, worst, unreached=unreached)
            if self.region.data_keys(0) and name in before.activations and not measure.responds(results, 0.0):
                reason = f"'{name}' is the same on every input tried, so a fault would not show."
                return self._found("inconclusive", reason, worst, unreached=unreached)
        captured = sum(trial.startswith("captured") for trial in self.wanted)
        counts = {"captured": captured, "synthetic": len(self.wanted) - captured}
        inputs = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        inputs += " input" if len(self.wanted) == 1 else " inputs"
        reason = f"Error {figure(worst.difference.error)} (limit {figure(worst.limit)}) on {inputs}."
        return self._found("pass", reason, worst)

"""Run the old and the new form of a region on the same tensors: captured, synthetic, and aimed at what differs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from surgery.parity.evidence import Evidence
from surgery.parity.regions.aiming.sides import Sides
from surgery.parity.regions.aiming.sizes import SizeFindings, aim_at_sizes
from surgery.parity.regions.empty_tensors import has_empty_tensors, non_empty_inputs
from surgery.parity.regions.examination import Examination
from surgery.parity.regions.region import Region, Tensors, inputs_for
from surgery.parity.regions.running import run_orders
from surgery.parity.regions.untying import narrowed_case, untied
from surgery.run.program import Program
from surgery.run.runner import Runner
from surgery.run.tensor_store import size_of

_BATCH_JOBS, _BATCH_BYTES = 400, 2**26


def check_regions(runner: Runner, regions: Sequence[Region], seed: int, tolerance: float | None) -> list[Evidence]:
    """The evidence for each region, in order."""
    found = dict(_plain_failures(runner, regions, seed, tolerance))
    left = [region for region in regions if region not in found]
    at_sizes = dict(zip(left, aim_at_sizes(runner, left, seed), strict=True))
    for batch in _batches(_prepared(runner, region, seed, at_sizes[region].trials) for region in left):
        if len(regions) > 1:
            runner.tell(f"Checking regions: {len(found)} of {len(regions)}")
        examinations = [Examination(sides, at_sizes[sides.region], tolerance) for sides in batch]
        _finish(runner, examinations)
        again = {
            each: Examination(_prepared(runner, grown, seed, {}), each.at_sizes, tolerance)
            for each in examinations
            if each.has_tied_inputs and (grown := untied(each.domain))
        }
        _finish(runner, list(again.values()))
        for each in examinations:
            found[each.region] = each.evidence()
            if each in again and ((wider := again[each].evidence()).verdict != "inconclusive" or wider.missed):
                found[each.region] = replace(wider, case=wider.case and narrowed_case(runner, wider.case, each.region))
        unsettled = {e.region: again.get(e, e) for e in examinations if found[e.region].verdict == "inconclusive"}
        found |= _passes_with_elements(runner, unsettled, tolerance)
    return [replace(found[region], nodes=region.nodes, edited_nodes=region.edited_nodes) for region in regions]


def _plain_failures(
    runner: Runner, regions: Sequence[Region], seed: int, tolerance: float | None
) -> Iterator[tuple[Region, Evidence]]:
    """The regions that round on one side only and fail on captured tensors. Most such do, and then need no aims."""

    def rounding(side: Program) -> tuple[bool, bool]:
        return side.quantises, side.has_halves

    likely = (region for region in regions if region.gated and rounding(region.before) != rounding(region.after))
    for batch in _batches(Sides(runner, inputs_for(region, {}), seed) for region in likely):
        examinations = [Examination(sides, SizeFindings(), tolerance, aimed=False) for sides in batch]
        _finish(runner, examinations)
        yield from ((e.region, e.decided) for e in examinations if e.decided and e.decided.verdict == "fail")


def _passes_with_elements(
    runner: Runner, unsettled: Mapping[Region, Examination], tolerance: float | None
) -> dict[Region, Evidence]:
    """The regions that were open because of empty tensors, and pass the whole check on stand-ins that have elements."""
    again = {}
    for region, first in unsettled.items():
        if first.decided or first.at_sizes.missed or not (region.gated and first.plan.reached):
            continue
        if has_empty_tensors(first.sides, first.runs) and (tensors := non_empty_inputs(first.sides)):
            plan = inputs_for(first.region, first.at_sizes.trials, stand_ins=tensors)
            plan.add_synthetic(first.sides.seed)
            again[region] = Examination(Sides(runner, plan, first.sides.seed), first.at_sizes, tolerance)
    _finish(runner, list(again.values()))
    return {region: found for region, each in again.items() if (found := each.evidence()).verdict == "pass"}


def _prepared(runner: Runner, region: Region, seed: int, further: Mapping[str, Tensors]) -> Sides:
    """The region with its ordinary trials. Trials add nothing to a proof, so then one shows that it runs."""
    sides = Sides(runner, inputs_for(region, further), seed)
    plan = sides.plan
    if plan.reached and sides.proved_equal:
        plan.trials = {source: tensors for source, tensors in plan.trials.items() if tensors is plan.like}
    else:
        plan.add_synthetic(seed)
    return sides


def _finish(runner: Runner, examinations: Sequence[Examination]) -> None:
    while orders := {each: order for each in examinations if (order := each.next_order())}:
        for each, runs in zip(orders, run_orders(runner, list(orders.values())), strict=True):
            each.take(runs)


def _batches(regions: Iterable[Sides]) -> Iterator[list[Sides]]:
    batch: list[Sides] = []
    size = 0
    for sides in regions:
        batch.append(sides)
        plan = sides.plan
        size += plan.region.before.weight_bytes + sum(size_of(v) for t in plan.trials.values() for v in t.values())
        if len(batch) >= _BATCH_JOBS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch

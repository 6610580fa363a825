"""Run trials on both sides of many regions, and hand back the inner tensors that aims watch."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from onnx_ir import DataType

from surgery.parity.regions.aiming.aim import Aim, Run, Trial
from surgery.parity.regions.aiming.sides import Sides
from surgery.run.batching import Job, run_jobs
from surgery.run.capture import Capture
from surgery.run.failure import Failure
from surgery.run.program import FLOATS, Program
from surgery.run.runner import Feed, Result, Runner


class Order(NamedTuple):
    sides: Sides
    trials: Sequence[Trial]
    aims: Sequence[Aim]

    def watched(self, side: int) -> list[str]:
        made = self.sides.programs[side].producers
        inner = {name for op in made.values() for body in op.bodies.values() for name in body.inputs}
        names = (name for aim in self.aims for name in aim.watched[side] if name in made or name in inner)
        dtypes = self.sides.programs[side].dtypes  # the runtime cannot hand over float8 and 4-bit tensors
        return sorted({n for n in names if n not in dtypes or dtypes[n] in FLOATS or dtypes[n] <= DataType.UINT64})


def run_orders(runner: Runner, orders: Sequence[Order]) -> list[list[Run | Failure]]:
    """For each trial of each order, its run, or why the original side refused it."""
    ours, theirs = (_results(runner, orders, side) for side in (0, 1))
    return [
        [_run(*parts) for parts in zip(order.trials, wanted, got, strict=True)]
        for order, wanted, got in zip(orders, ours, theirs, strict=True)
    ]


def _run(trial: Trial, want: Result, got: Result) -> Run | Failure:
    if isinstance(want, Failure):
        return want
    return Run(trial, (want, {}), got) if isinstance(got, Failure) else Run(trial, (want, got))


def _results(runner: Runner, orders: Sequence[Order], side: int) -> list[list[Result]]:
    watched = [order.watched(side) for order in orders]
    jobs = [_job(order, side, names) for order, names in zip(orders, watched, strict=True)]
    found = []
    for names, (program, feeds), results in zip(watched, jobs, run_jobs(runner, jobs), strict=True):
        inner = _inside_subgraphs(runner, program, feeds, set(names) - set(program.outputs))
        parts = zip(feeds, inner, results, strict=True)
        found.append([result if isinstance(result, Failure) else feed | more | result for feed, more, result in parts])
    return found


def _job(order: Order, side: int, watched: Collection[str]) -> Job:
    program, feeds = order.sides.region.job(side, [trial.tensors for trial in order.trials])
    if set(watched) <= set(program.outputs):
        return program, feeds
    program = order.sides.programs[side]
    outer = (name for op in program.ops for name in op.outputs if name in watched and name not in program.outputs)
    return program.replace(outputs=(*program.outputs, *outer)), feeds


def _inside_subgraphs(runner: Runner, program: Program, feeds: Sequence[Feed], names: set[str]) -> list[dict[str, Any]]:
    if not names:
        return [{} for _ in feeds]
    capture = Capture(program, feeds)
    capture.fetch(runner, names)
    values = {name: capture.get(name) for name in names}
    return [{name: value[index] for name, value in values.items() if index in value} for index in range(len(feeds))]

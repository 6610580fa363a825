"""Run many small programs in few sessions, since opening a session costs more than running one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from surgery.run.adapt import joined, typed_by
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.program import Program
from surgery.run.runner import Feed, Result, Runner

Job = tuple[Program, Sequence[Feed]]


def run_jobs(runner: Runner, jobs: Sequence[Job], mode: Mode | None = None) -> list[list[Result]]:
    """Each job's result on each of its feeds. Jobs that can share a session are run side by side in one."""
    groups: dict[Hashable, list[int]] = {}
    functions: dict[Hashable, Any] = {}
    for index, (program, feeds) in enumerate(jobs):
        clash = any(functions.setdefault(key, body) != body for key, body in program.functions.items())
        alone = clash or bool(program.random_ops)
        if feeds and program.outputs:
            groups.setdefault((len(feeds), program.opsets.get(""), index if alone else None), []).append(index)
    results: list[list[Result]] = [[{} for _ in feeds] for _, feeds in jobs]
    for indices in groups.values():
        for index, result in zip(indices, _together(runner, [jobs[i] for i in indices], mode), strict=True):
            results[index] = result
    return results


def _together(runner: Runner, jobs: Sequence[Job], mode: Mode | None) -> list[list[Result]]:
    """Run the jobs as one program. If that fails, halve them until each failure is one job's own."""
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

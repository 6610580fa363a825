"""Run many small programs in few sessions, since opening a session costs more than running one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from surgery.run.adapt import joined, typed_by
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.program import Op, Program
from surgery.run.runner import Feed, Result, Runner
from surgery.run.tensor_store import size_of

Job = tuple[Program, Sequence[Feed]]

_WORTH_SHARING = 2**17  # bytes in a feed; on fewer, a run costs less than comparing two programs


def run_jobs(runner: Runner, jobs: Sequence[Job], mode: Mode | None = None) -> list[list[Result]]:
    """Each job's result on each of its feeds. The same ops on the same large arrays are run only once."""
    firsts: dict[Hashable, tuple[int, int]] = {}  # the job that runs a computation, and on which of its feeds
    distinct: list[Job] = []
    sources: list[list[tuple[int, int]]] = []
    for index, (program, feeds) in enumerate(jobs):
        large = any(sum(map(size_of, feed.values())) > _WORTH_SHARING for feed in feeds[:1])
        form = _form(program) if large and not (mode and mode.jitter) else None
        own: list[Feed] = []
        sources.append([])
        for feed in feeds:
            place = index, len(own)
            source = firsts.setdefault((form, *(id(feed.get(n)) for n in program.inputs)), place) if form else place
            own += [feed] if source == place else []
            sources[-1].append(source)
        distinct.append((program, own))
    results = _in_few_sessions(runner, distinct, mode)
    found = [
        [_named_for(program, jobs[job][0], results[job][turn]) for job, turn in places]
        for (program, _), places in zip(jobs, sources, strict=True)
    ]
    for index, places in enumerate(sources):
        if any(job != index and isinstance(results[job][turn], Failure) for job, turn in places):
            (found[index],) = _together(runner, [jobs[index]], mode)  # so that the failure names this job's own op
    return found


def _form(program: Program) -> Hashable:
    """What two programs share if they differ only in names. None for one that is not compared."""
    if program.random_ops or any(op.bodies for op in program.ops):
        return None
    names = ("", *program.inputs, *program.used_weights, *program.producers, *program.outputs)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    if not program.types.keys().isdisjoint(numbers) or not program.fed.isdisjoint(program.weights):
        return None

    def numbered(*lists: Sequence[str]) -> Hashable:
        return tuple(tuple(numbers[name] for name in each) for each in lists)

    def of_op(op: Op) -> Hashable:
        attributes = tuple(attribute.SerializeToString() for attribute in op.attributes.values())
        return op.domain, op.kind, op.overload, attributes, numbered(op.inputs, op.outputs)

    def of_weight(name: str) -> Hashable:
        array = program.constant(name)
        return id(program.weights[name]) if array is None or array.dtype.hasobject else (array.shape, array.tobytes())

    return (
        numbered(program.inputs, program.outputs),
        tuple(map(of_op, program.ops)),
        tuple(map(of_weight, program.used_weights)),
        tuple(map(program.dtypes.get, numbers)),
        tuple(program.opsets.items()),
        tuple(function.SerializeToString() for function in program.functions.values()),
    )


def _named_for(program: Program, ran: Program, result: Result) -> Result:
    """The result of `ran` as that of `program`, which differs from it at most in names."""
    if program is ran or isinstance(result, Failure):
        return result
    return {name: result[other] for name, other in zip(program.outputs, ran.outputs, strict=True)}


def _in_few_sessions(runner: Runner, jobs: Sequence[Job], mode: Mode | None) -> list[list[Result]]:
    """Jobs that can share a session are run side by side in one."""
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

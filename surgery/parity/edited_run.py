"""Run the edited model as it will ship, and with seeded random ops and rounded half types where it has them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.run.emit import Mode
from surgery.run.failure import Cause, Failure
from surgery.run.measure import is_float
from surgery.run.program import FLOATS, Program
from surgery.run.runner import Feed, Result, Run, Runner

Files = tuple[Path | None, Path | None]  # the original's and the edited model's, where they have one
_AS_IT_IS = Mode(emulate=False)


def run_edited(
    runner: Runner, before: Program, after: Program, feeds: Sequence[Feed], files: Files, notes: list[str]
) -> list[Result]:
    """The edited model's result on each feed. What a reader should know about how it ran is added to `notes`."""
    original, file = files
    if not after.has_halves and not after.random_ops:
        results = _as_it_is(runner, after, file, feeds)
        if file is None or not isinstance(results[0], Failure) or results[0].loaded:
            return _with_lost_functions(results, before, after)
    elif after.has_halves or file is not None:
        results = _as_it_is(runner, after, file, feeds if after.has_halves else ())
    else:
        results = []
    failures = [(index, result) for index, result in enumerate(results) if isinstance(result, Failure)]
    for index, failure in failures:
        if not _excused(runner, before, original, failure, feeds[index]):
            return _with_lost_functions([failure if i == index else {} for i in range(len(feeds))], before, after)
        if not failure.loaded:
            break
    results = runner.run(after, feeds)
    if failures and not isinstance(results[0], Failure):
        failure = failures[0][1]
        action = "run" if failure.loaded else "load"
        notes.append(
            f"ONNX Runtime on the CPU does not {action} the edited model as it is ({failure}); its graph was run."
        )
    if after.has_halves:
        notes.append("Half-precision ops were computed in float32 and rounded after each op, as hardware rounds them.")
    return _with_lost_functions(results, before, after)


@contextmanager
def edited_session(runner: Runner, after: Program, file: Path | None, known: Feed) -> Iterator[Run]:
    """For further feeds: a session of the kind in which `run_edited` has run the `known` one."""
    if not after.has_halves and not after.random_ops:
        with runner.session(after, _AS_IT_IS, file) as run:

            def typed(feed: Mapping[str, Any]) -> Result:
                return run({name: as_type(value, after.dtypes.get(name)) for name, value in feed.items()})

            if not isinstance(result := typed(known), Failure) or result.loaded:
                yield typed
                return
    with runner.session(after) as run:
        yield run


def _as_it_is(runner: Runner, program: Program, file: Path | None, feeds: Sequence[Feed]) -> list[Result]:
    """The results on the runtime's own kernels. A model that is given no feed, or can take none, is only loaded."""
    ports = (*program.inputs, *program.outputs)
    exchangeable = all(program.dtypes.get(name) != ir.DataType.BFLOAT16 for name in ports)
    with runner.session(program, _AS_IT_IS, file) as run:
        if feeds and exchangeable:
            return [run({name: as_type(v, program.dtypes.get(name)) for name, v in feed.items()}) for feed in feeds]
        result = run({})
    return [result] if isinstance(result, Failure) and not result.loaded else []


def as_type(value: Any, dtype: ir.DataType | None) -> Any:
    """The value in the float type that the input has, since a step may have changed its width."""
    if isinstance(value, list):
        return [as_type(item, dtype) for item in value]
    if dtype is None or dtype not in FLOATS or not is_float(value):
        return value
    with np.errstate(over="ignore"):
        return value.astype(dtype.numpy(), copy=False)


def _excused(runner: Runner, before: Program, original: Path | None, failure: Failure, feed: Feed) -> bool:
    """A model that fails as it is, is at fault, unless the runtime lacks a half kernel or fails on the original too."""
    if failure.lost:
        return False
    if failure.cause is Cause.NO_KERNEL and not failure.loaded:
        return True  # if the missing kernel is not a half type's, the run of the graph fails as well
    if original is None and not before.has_halves:
        return False
    results = _as_it_is(runner, before, original, [feed] if failure.loaded else ())
    return any(isinstance(result, Failure) and not result.lost for result in results)


def _with_lost_functions(results: list[Result], before: Program, after: Program) -> list[Result]:
    """The results, with the blame on the model if the op that the runtime lacks is a function that the edit dropped."""
    defined = {name for _, name, _ in before.functions} | {op.call.function for op in before.all_ops if op.call}
    lost = {op.kind for op in after.all_ops if op.kind in defined and op.domain in before.opsets}
    return [replace(r, lacks_op=False) if isinstance(r, Failure) and r.op in lost else r for r in results]

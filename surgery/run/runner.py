"""Run programs in the worker process, with progress, cancelling and a time limit."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from surgery.graph.runtime import kernels
from surgery.run import missing_ops, process
from surgery.run.debug import log
from surgery.run.emit import Mode, emit
from surgery.run.failure import Cause, Failure, classify
from surgery.run.program import HALVES, Program
from surgery.run.scratch import temporary_folder, temporary_space
from surgery.run.settings import TIMEOUT_SECONDS, Settings
from surgery.run.weight_file import WeightFile

Feed = dict[str, Any]

_HALF_ARRAYS = frozenset(dtype.numpy() for dtype in HALVES)
_MAPPED = 2**20  # weights above this go to the worker in a file, which it maps
_LARGE = 2**25  # and above this get several threads
_SLOW_UNLESS_PACKED = {"MatMulNBits", "QMoE"}


Result = Feed | Failure
Run = Callable[[Mapping[str, Any]], Result]


class Runner:
    """Holds one worker process for the length of a check. Use it in a `with` block."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings = settings or Settings()
        self.timeout, self.check, self._progress = settings.timeout, settings.stop_if_cancelled, settings.progress
        self._worker: process.Worker | None = None
        self._done, self._total = 0, 1
        self._open_sessions = 0
        self._weights: WeightFile | None = None
        self._files = ExitStack()

    def __enter__(self) -> Self:
        self.check()
        self._worker = process.borrow()  # it starts up while the caller prepares
        return self

    def __exit__(self, *_: object) -> None:
        if self._worker:
            process.give_back(self._worker)
        self._worker = self._weights = None
        self._files.close()

    def finish(self) -> None:
        self.tell("Done", self._total)

    def tell(self, text: str, done: int | None = None, total: int | None = None) -> None:
        """Report what happens next, and how far the check has come."""
        self._total = total or self._total
        self._done = min(max(self._done, done or 0), self._total)
        log(text)
        if self._progress:
            self._progress(self._done, self._total, text)
        self.check()

    def run(self, program: Program, feeds: Sequence[Mapping[str, Any]], mode: Mode | None = None) -> list[Result]:
        with self.session(program, mode) as run:
            return [run(feed) for feed in feeds]

    @contextmanager
    def session(self, program: Program, mode: Mode | None = None, file: Path | None = None) -> Iterator[Run]:
        """Load `program`, or the `file` that it came from, and give a function from a feed to its outputs.

        Sessions can be nested.
        """
        mode, large = mode or Mode(), program.weight_bytes > _LARGE
        threads = max(1, min(8, (os.cpu_count() or 1) // 2)) if large else 1
        slot, packed = self._open_sessions, any(op.kind in _SLOW_UNLESS_PACKED for op in program.all_ops)
        model = file or self._emitted(program, mode, slot)
        load = ("load", slot, model, mode.optimize, threads, packed, bool(program.random_ops) and file is None)
        problem: Failure | None = self._ask(load)
        host = self._worker
        if problem and problem.cause in missing_ops.MAY_BE_MISSING:
            problem = missing_ops.explained(problem, program, kernels())
        restarted = False

        def run(feed: Mapping[str, Any]) -> Result:
            nonlocal problem, restarted, host
            if self._worker is not host and not problem:
                problem, restarted = self._ask(load), True  # one new start after a crash or a hang
                host = self._worker
            if problem:
                return replace(problem, loaded=False)
            given = {name: feed[name] for name in program.inputs if name in feed}
            given = {name: _widen(value) for name, value in given.items()} if mode.emulate else given
            answer = self._ask(("run", given, slot))
            if isinstance(answer, Failure):
                problem = answer if answer.lost and restarted else None
                return answer
            return {n: _narrow(v, program, n) for n, v in zip(dict.fromkeys(program.outputs), answer, strict=False)}

        self._open_sessions += 1
        try:
            yield run
        finally:
            self._open_sessions -= 1
            if self._worker and self._worker.alive:
                self._worker.ask(("unload", slot), TIMEOUT_SECONDS, lambda: None)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What a module-level function returns in the worker, or a `Failure`."""
        return self._ask(("call", function, *arguments))

    def _emitted(self, program: Program, mode: Mode, slot: int) -> bytes | Path:
        if program.weight_bytes <= _MAPPED:
            return emit(program, mode)
        self._weights = self._weights or WeightFile(self._files.enter_context(temporary_folder()))
        with temporary_space():
            if not self._open_sessions:
                self._weights.release()
            path = self._weights.path.with_name(f"{slot}.onnx")
            path.write_bytes(emit(program, mode, self._weights))
        return path

    def _ask(self, request: tuple[Any, ...]) -> Any:
        self.check()
        if self._worker is None or not self._worker.alive:
            self._worker = process.borrow()
        try:
            limit = self.timeout if request[0] == "run" else max(self.timeout, TIMEOUT_SECONDS)
            ok, answer = self._worker.ask(request, limit, self.check)
        except process.WorkerLost as lost:
            self._worker = None
            return Failure(str(lost).rstrip("."), Cause.INTERRUPTED)
        if ok:
            return answer
        log(answer)
        return classify(answer)


def _widen(value: Any) -> Any:
    """Half types cross to the worker as float32: `emit` has rewritten the model to match."""
    if isinstance(value, list):
        return [_widen(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype in _HALF_ARRAYS:
        return value.astype(np.float32)
    return value


def _narrow(value: Any, program: Program, name: str) -> Any:
    dtype = program.dtypes.get(name)
    if dtype is None or dtype not in HALVES:
        return value
    if isinstance(value, list):
        return [_narrow(item, program, name) for item in value]
    with np.errstate(over="ignore"):
        return value.astype(dtype.numpy()) if isinstance(value, np.ndarray) else value

"""The workers that hold ONNX Runtime: watch their memory, and keep one for the next check."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from surgery.errors import debugging
from surgery.workers import Answer, Supervisor, WorkerTimedOut
from surgery.workers import WorkerLost as WorkerLost

RESERVE = 256 * 2**20  # a worker is stopped before it takes the machine's last bytes


def free_memory() -> int:
    """Bytes that a new process could take, within the container's limit if there is one."""
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError, KeyError):
        group = Path("/sys/fs/cgroup")
        limit = int((group / "memory.max").read_text())
        usage = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        free = min(free, limit - int(usage["anon"]))
    return free


def _widen_pipes(process: subprocess.Popen[bytes]) -> None:
    """Tensors cross several times faster through a larger pipe, where the system allows one."""
    if sys.platform == "linux":
        import fcntl

        for pipe in filter(None, (process.stdin, process.stdout)):
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)


class Worker(Supervisor):
    """A running worker, which is also stopped when the machine runs out of memory."""

    def __init__(self) -> None:
        super().__init__("surgery.run.worker", "ONNX Runtime", {"OPENBLAS_NUM_THREADS": "1"})
        self.debug = debugging()
        _widen_pipes(self.start())

    def ask(self, request: tuple[Any, ...], timeout: float, check: Callable[[], None] = lambda: None) -> Answer:
        def check_with_memory() -> None:
            check()
            if free_memory() < RESERVE:
                raise WorkerLost("ONNX Runtime ran out of memory")

        try:
            return super().ask(request, timeout, check_with_memory)
        except WorkerTimedOut as error:
            raise WorkerTimedOut(f"{error} (see timeout=)") from None


_idle: list[Worker] = []  # `pop` and `append` are atomic, so there is no lock for a fork to inherit


def borrow() -> Worker:
    """The idle worker if it is still of use, or else a new one."""
    with contextlib.suppress(IndexError):
        worker = _idle.pop()
        if worker.alive and worker.debug == debugging():
            return worker
        worker.stop()
    return Worker()


def give_back(worker: Worker) -> None:
    """Keep one worker for the next check, unless it has grown: only exiting returns all its memory."""
    with contextlib.suppress(psutil.Error):
        if worker.alive and not _idle and psutil.Process(worker.process.pid).memory_info().rss < 2 * RESERVE:
            _idle.append(worker)
            return
    worker.stop()

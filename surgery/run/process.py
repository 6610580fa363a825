"""Start, watch and reuse the worker processes."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from surgery.errors import debugging

RESERVE = 256 * 2**20  # a worker is stopped before it takes the machine's last bytes
_POLL_SECONDS = 0.1


class WorkerLost(Exception):
    """The worker crashed, hung or ran out of memory, and is gone."""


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


class Worker:
    """One child process, and the thread that reads its answers."""

    def __init__(self) -> None:
        self.owner, self.debug = os.getpid(), debugging()
        paths = [*filter(None, sys.path), str(Path(__file__).parents[2])]  # the last, if we were found in the cwd
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "surgery.run.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if self.debug else subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"},
        )
        _widen_pipes(self.process)
        self._answers: queue.SimpleQueue[tuple[bool, Any] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True, name="surgery-parity").start()

    @property
    def alive(self) -> bool:
        return self.owner == os.getpid() and self.process.poll() is None

    def ask(self, request: tuple[Any, ...], timeout: float, check: Callable[[], None]) -> tuple[bool, Any]:
        """Send a request and wait for its answer, calling `check`, which may raise, meanwhile."""
        assert self.process.stdin
        try:
            with contextlib.suppress(OSError):  # a dead worker is reported by the reader
                pickle.dump(request, self.process.stdin, protocol=5)
                self.process.stdin.flush()
            return self._wait(timeout, check)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self.owner == os.getpid():
            self.process.kill()
            self.process.wait()
            with contextlib.suppress(OSError):
                assert self.process.stdin
                self.process.stdin.close()

    def _wait(self, timeout: float, check: Callable[[], None]) -> tuple[bool, Any]:
        deadline = time.monotonic() + timeout
        while True:
            try:
                answer = self._answers.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                check()
                if time.monotonic() > deadline:
                    raise WorkerLost(f"ONNX Runtime did not finish within {timeout:g} s (see timeout=)") from None
                if free_memory() < RESERVE:
                    raise WorkerLost("ONNX Runtime ran out of memory") from None
                continue
            if answer is None:
                raise WorkerLost(f"ONNX Runtime crashed (exit status {self.process.wait()})")
            return answer

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as source, contextlib.suppress(Exception):
            while True:
                self._answers.put(pickle.load(source))
        self.process.kill()
        self._answers.put(None)


_idle: list[Worker] = []
_lock = threading.Lock()


def borrow() -> Worker:
    with _lock:
        while _idle:
            worker = _idle.pop()
            if worker.alive and worker.debug == debugging():
                return worker
            worker.stop()
    return Worker()


def give_back(worker: Worker) -> None:
    """Keep one worker for the next check, unless it has grown: only exiting returns all its memory."""
    with _lock, contextlib.suppress(psutil.Error):
        if worker.alive and not _idle and psutil.Process(worker.process.pid).memory_info().rss < 2 * RESERVE:
            _idle.append(worker)
            return
    worker.stop()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()

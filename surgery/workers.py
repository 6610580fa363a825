"""Worker processes, for native code that may crash, hang or hold the GIL: the parent's side and the child's.

Requests and answers are pickled, over the child's stdin and stdout. Nothing heavy is imported here, so that a worker
can be started before the model is loaded.
"""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from surgery.errors import debugging

Answer = tuple[bool, Any]  # True and the result, or False and the text of the error

_POLL_SECONDS = 0.1
_START_SECONDS = 30.0


class WorkerLost(Exception):
    """The worker crashed, hung or ran out of memory, and is gone."""


class WorkerTimedOut(WorkerLost):
    """The worker was killed at its time limit."""


class Supervisor:
    """Runs a module that calls `serve` in a child process, and starts it again after it was lost.

    A fork of this process starts its own child, and leaves the parent's alone.
    """

    def __init__(self, module: str, title: str, environment: dict[str, str] | None = None) -> None:
        self._module, self._title, self._environment = module, title, environment or {}
        self._owner: int | None = None  # the process that started the child
        self._locks: dict[int, threading.RLock] = {}  # by process: a fork may inherit one that is held
        self._end: Callable[[], object] = lambda: None

    @property
    def alive(self) -> bool:
        return self._owner == os.getpid() and self.process.poll() is None

    def start(self) -> "subprocess.Popen[bytes]":
        """Return the running child. A new one gets ready in the background."""
        with self._lock():
            if not self.alive:
                self.stop()
                self.process: subprocess.Popen[bytes] = _launch(self._module, self._environment)
                self._owner, self._is_ready = os.getpid(), False
                self._end = weakref.finalize(self, _kill, self.process, self._owner)  # which also runs at exit
                self._answers: queue.SimpleQueue[Answer | None] = queue.SimpleQueue()
                listening = (self.process, self._answers)
                threading.Thread(target=_read_answers, args=listening, daemon=True, name=self._module).start()
            return self.process

    def ask(self, request: tuple[Any, ...], timeout: float, check: Callable[[], None] = lambda: None) -> Answer:
        """Return the answer to a request, or raise `WorkerLost`. The child's start does not count towards `timeout`.

        `check` is called while waiting. If it raises, the child is killed.
        """
        with self._lock():
            requests = self.start().stdin
            assert requests
            try:
                if not self._is_ready:
                    self._is_ready, _ = self._wait(max(timeout, _START_SECONDS), check)
                with contextlib.suppress(OSError):  # a dead child is reported by the reader
                    _send(request, requests)
                return self._wait(timeout, check)
            except BaseException:  # also an interrupt: a late answer would be taken for the next request's
                self.stop()
                raise

    def stop(self) -> None:
        self._end()

    def _lock(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _wait(self, timeout: float, check: Callable[[], None]) -> Answer:
        deadline = time.monotonic() + timeout
        while True:
            try:
                answer = self._answers.get(timeout=min(timeout, _POLL_SECONDS))
            except queue.Empty:
                check()
                if time.monotonic() >= deadline:
                    raise WorkerTimedOut(f"{self._title} did not finish within {timeout:g} s") from None
                continue
            if answer is None:
                raise WorkerLost(f"{self._title} crashed (exit status {self.process.wait()})")
            return answer


def _launch(module: str, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
    paths = [*filter(None, sys.path), str(Path(__file__).parents[1])]  # the last, if we were found in the cwd
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if debugging() else subprocess.DEVNULL,
        env=os.environ | environment | {"PYTHONPATH": os.pathsep.join(paths)},
        creationflags=0 if debugging() else getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )


def _kill(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
        with contextlib.suppress(OSError):
            assert process.stdin
            process.stdin.close()


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def _read_answers(process: "subprocess.Popen[bytes]", answers: "queue.SimpleQueue[Answer | None]") -> None:
    assert process.stdout
    with process.stdout as source, contextlib.suppress(Exception):
        while True:
            answers.put(pickle.load(source))
    process.kill()
    process.wait()  # a Jupyter kernel that shuts down ends its children, and waits until none is left
    answers.put(None)


def serve(handle: Callable[..., Any]) -> None:
    """In the child: answer each request with `handle(*request)`, until the parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group, and is the parent's
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what native code prints must not get into the answers
    requests: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    _send((True, "ready"), answers)
    while True:
        try:
            answer = (True, handle(*requests.get()))
        except Exception as error:  # native libraries' errors share no narrower base class
            answer = (False, str(error) or type(error).__name__)
        _send(answer, answers)
        del answer  # it may hold large tensors


def _read_requests(requests: "queue.SimpleQueue[tuple[Any, ...]]") -> None:
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)  # the parent is gone: stop, even in the middle of an endless Loop

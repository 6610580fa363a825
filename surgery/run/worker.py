"""The child process that holds ONNX Runtime, so that a crash or a hang there costs the parent nothing.

It reads pickled requests from its parent on stdin and answers each with `(ok, payload)` on stdout.
It holds one session at a time.
"""

import os
import pickle
import queue
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from surgery.graph.runtime import session


class Host:
    """The requests that a parent can make."""

    def __init__(self) -> None:
        self.unload()

    def unload(self) -> None:
        self.session: Any = None
        self.reload: tuple[bytes | Path, bool, int] | None = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a module-level function here, such as one that drives another runtime."""
        return function(*arguments)

    def load(self, model: bytes | Path, optimize: bool, threads: int, stateful: bool) -> None:
        self.unload()
        self.session = session(model, optimize=optimize, threads=threads, thrifty=True)
        self.reload = (model, optimize, threads) if stateful else None
        self.used = False

    def run(self, feed: dict[str, Any]) -> list[Any]:
        if self.reload and self.used:  # a seeded random op starts its stream again only in a new session
            self.load(*self.reload, stateful=True)
        self.used = True
        return list(self.session.run(None, feed))


def _listen(requests: "queue.SimpleQueue[tuple[Any, ...]]", source: BinaryIO) -> None:
    try:
        while True:
            requests.put(pickle.load(source))
    finally:
        os._exit(0)  # the parent is gone: stop, even in the middle of an endless Loop


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a kernel prints must not get into the answers
    requests: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, sys.stdin.buffer), daemon=True).start()
    host = Host()
    while True:
        name, *arguments = requests.get()
        try:
            answer = (True, getattr(host, name)(*arguments))
        except Exception as error:  # the runtime's errors share no narrower base class
            answer = (False, str(error) or type(error).__name__)
        pickle.dump(answer, answers, protocol=5)
        answers.flush()
        del answer, arguments


if __name__ == "__main__":
    main()

"""The child process that holds ONNX Runtime, so that a crash or a hang there costs the parent nothing.

A request is the name of a method of `Host`, and its arguments.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from surgery.graph.runtime import session
from surgery.workers import serve


class _Loaded:
    """A session. A `stateful` one is made anew for each run: only then does a seeded random op start again."""

    def __init__(self, model: bytes | Path, optimize: bool, threads: int, packed: bool, stateful: bool) -> None:
        # Packing the weights for the kernels costs more than it saves on a few runs.
        entries = {"session.disable_prepacking": "0" if packed else "1", "session.intra_op.allow_spinning": "0"}
        self.open = functools.partial(session, model, optimize, threads, entries, thrifty=True)
        self.session, self.stateful = self.open(), stateful

    def run(self, feed: dict[str, Any]) -> list[Any]:
        loaded = self.session or self.open()
        self.session = None if self.stateful else loaded
        return list(loaded.run(None, feed))


class Host:
    """The requests that a parent can make."""

    def __init__(self) -> None:
        self.sessions: dict[int, _Loaded] = {}

    def handle(self, request: str, *arguments: Any) -> Any:
        return getattr(self, request)(*arguments)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a module-level function here, such as one that drives another runtime."""
        return function(*arguments)

    def load(self, slot: int, *options: Any) -> None:
        self.sessions[slot] = _Loaded(*options)

    def run(self, feed: dict[str, Any], slot: int) -> list[Any]:
        return self.sessions[slot].run(feed)

    def unload(self, slot: int) -> None:
        self.sessions.pop(slot, None)


if __name__ == "__main__":
    serve(Host().handle)

"""The child process that holds ONNX Runtime, so that a crash or a hang there costs the parent nothing.

A request is the name of a method of `Host`, and its arguments. It holds one session at a time.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from surgery.graph.runtime import session
from surgery.workers import serve


class Host:
    """The requests that a parent can make."""

    def __init__(self) -> None:
        self.unload()

    def handle(self, request: str, *arguments: Any) -> Any:
        return getattr(self, request)(*arguments)

    def unload(self) -> None:
        self.session: Any = None
        self.reload: tuple[bytes | Path, bool, int, bool] | None = None

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a module-level function here, such as one that drives another runtime."""
        return function(*arguments)

    def load(self, model: bytes | Path, optimize: bool, threads: int, packed: bool, stateful: bool) -> None:
        """Packing the weights for the kernels costs more than it saves on a few runs, unless `packed` says so."""
        self.unload()
        entries = {"session.disable_prepacking": "0" if packed else "1", "session.intra_op.allow_spinning": "0"}
        self.session = session(model, optimize, threads, entries, thrifty=True)
        self.reload = (model, optimize, threads, packed) if stateful else None
        self.used = False

    def run(self, feed: dict[str, Any]) -> list[Any]:
        if self.reload and self.used:  # a seeded random op starts its stream again only in a new session
            self.load(*self.reload, stateful=True)
        self.used = True
        return list(self.session.run(None, feed))


if __name__ == "__main__":
    serve(Host().handle)

"""Answers to the page, on hosts that lose whatever a thread other than the kernel's own sends (Colab).

The latest message about each background request is kept, and a page that is still waiting asks for it again.
"""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

PROGRESS_SECONDS = 0.1  # Jupyter drops messages that come too fast.
MOST_KEPT = 50


@dataclass(frozen=True)
class WithBytes:
    """An action's result, and bytes that travel beside it in place of JSON. The page finds them in its `data`."""

    fields: dict[str, Any]
    data: bytes


class Channel:
    def __init__(self, send: Callable[..., None]) -> None:
        self._send = send
        self._latest: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def replier(self, request: object, *, keep: bool) -> Callable[..., None]:
        """A function that sends its keywords to the page, as news of one request."""

        def reply(**content: Any) -> None:
            message = {"id": request, **content}
            if isinstance(result := content.get("result"), WithBytes):
                self._send(message | {"result": result.fields}, [result.data])
                return
            if keep:
                with self._lock:
                    self._latest.pop(str(request), None)  # so that work that still reports is the last to go
                    self._latest[str(request)] = message
                    if len(self._latest) > MOST_KEPT:
                        del self._latest[next(iter(self._latest))]
            self._send(message)

        return able_to_send(reply)

    def latest(self, requests: Iterable[object]) -> list[dict[str, Any]]:
        with self._lock:
            return [self._latest[key] for key in map(str, requests) if key in self._latest]


def able_to_send(work: Callable[..., None]) -> Callable[..., None]:
    """Work for another thread, with this one's context variables. In ipykernel 7.0, sending raises without them."""
    context = contextvars.copy_context()
    return lambda *arguments, **keywords: context.copy().run(work, *arguments, **keywords)


def throttled(reply: Callable[..., None]) -> Callable[[int, int, str], None]:
    """A progress callback that passes on only as many reports as Jupyter takes."""
    last = 0.0

    def progress(done: int, total: int, text: str) -> None:
        nonlocal last
        if time.monotonic() - last > PROGRESS_SECONDS:
            last = time.monotonic()
            reply(progress={"done": done, "total": total, "text": text})

    return progress

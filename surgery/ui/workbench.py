"""The widget: it publishes the review's state to the browser, and runs the requests that come back."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from surgery.editor import Editor
from surgery.errors import SurgeryError
from surgery.startup import collector_paused
from surgery.ui import bundle
from surgery.ui.actions import action_for
from surgery.ui.context import Context, Job
from surgery.ui.drawing.picture import picture
from surgery.ui.drawing.scene import Placed, encode
from surgery.ui.state import describe, summary
from surgery.ui.wording import for_page

_log = logging.getLogger(__name__)
SETTLE_SECONDS = 0.15  # A loop in a cell may make hundreds of edits, and need not be drawn after each.
PROGRESS_SECONDS = 0.1  # Jupyter drops messages that come too fast.
MOST_LOOSE_TILES = 8
SCANNED_AT_ONCE = 200  # ops. A larger model is drawn as far as its first proposal, and the page asks for the rest.


class Workbench(anywidget.AnyWidget):
    """A view of one `Editor`. Clicks here and calls on `editor` change the same model."""

    _esm = bundle.script()
    _css = bundle.styles()
    # Everything drawn is in these two, so a reloaded page needs no request. `_tiles` is large and seldom sent:
    # `_state` carries the tiles that have changed since.
    _tiles = traitlets.Bytes(b"{}").tag(sync=True)
    _state = traitlets.Bytes(b"{}").tag(sync=True)

    def __init__(self, load: Callable[[], tuple[Editor, Editor | None]]) -> None:
        """`load` gives the editor, and one to compare it with. Meanwhile the page loads our script."""
        super().__init__()
        try:
            self._start(*load())
        except BaseException:
            super().close()
            raise

    def _start(self, editor: Editor, against: Editor | None) -> None:
        self._context = Context(editor, against)
        self._placed: list[Placed] = []
        self._sent_tiles: set[str] = set()
        self._timer: threading.Timer | None = None
        self._unsubscribe = self._context.store.observe(self._publish_soon)
        if against is None and self._context.baseline_ops > SCANNED_AT_ONCE and _is_interactive():
            self._context.first_proposal = self._context.store.first_proposal()
        if focus := self._first_nodes():
            self._context.viewer.reveal(focus[0])  # It may be inside an If.
        self._send_drawing()
        self.on_msg(lambda _widget, message, _buffers: self._receive(message))

    @property
    def editor(self) -> Editor:
        return self._context.editor

    def close(self) -> None:
        """Stop following the editor, and remove the widget from the page."""
        if getattr(self, "comm", None) is not None:
            self._unsubscribe()
            self._context.close()
        super().close()

    def __repr__(self) -> str:
        with self._context.store.lock:
            self._catch_up()
            return "\n".join(summary(self._context))

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        with self._context.store.lock:
            self._catch_up()
            shown = super()._repr_mimebundle_(**kwargs)
            if shown is not None:
                lines = summary(self._context, with_advice=False)
                shown[0]["image/svg+xml"] = picture(self._placed, set(self._first_nodes()), lines)
            return shown

    def _first_nodes(self) -> tuple[str, ...]:
        with self._context.store.lock:
            if self._context.first_proposal is not None:
                return self._context.first_proposal.nodes
            proposals = [] if self._context.against else self.editor.proposals
            return proposals[0].nodes if proposals else ()

    def _drawing(self) -> dict[str, bytes]:
        """The new values of the traits."""
        with self._context.store.lock:
            self._placed = self._context.draw()
            state = describe(self._context) | {"layout": [[p.tile.key, p.x, p.y] for p in self._placed]}
        traits = {}
        tiles = {p.tile.key: p.tile.encoded for p in self._placed}
        loose = {key: encoded for key, encoded in tiles.items() if key not in self._sent_tiles}
        if not self._sent_tiles or len(loose) > max(MOST_LOOSE_TILES, len(tiles) // 4):
            traits["_tiles"], self._sent_tiles, loose = _json_object(tiles).encode(), set(tiles), {}
        fields = {key: encode(value) for key, value in state.items()}
        return traits | {"_state": _json_object(fields | {"tiles": _json_object(loose)}).encode()}

    def _send_drawing(self) -> None:
        with self.hold_sync():
            for name, value in self._drawing().items():
                setattr(self, name, value)

    def _publish(self) -> None:
        with self._context.store.lock:
            self._context.first_proposal = None
            self._send_drawing()

    def _catch_up(self) -> None:
        with self._context.store.lock:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            if not self._context.is_drawn:
                self._publish()

    def _publish_soon(self) -> None:
        with self._context.store.lock:
            if self._timer is None:
                self._timer = threading.Timer(SETTLE_SECONDS, self._catch_up)
                self._timer.daemon = True
                self._timer.start()

    def _receive(self, message: object) -> None:
        fields = message if isinstance(message, dict) else {}
        name, arguments = str(fields.get("action")), fields.get("args", {})

        def send(**content: object) -> None:
            self.send({"id": fields.get("id"), **content})

        try:
            action = action_for(name, arguments)
        except SurgeryError as error:
            send(error=str(error))
            return

        def answer(work: Callable[[], object]) -> None:
            try:
                try:
                    result = work()
                finally:
                    if action.redraws:
                        self._publish()
                send(result=result)
            except SurgeryError as error:
                send(error=for_page(str(error)))
            except Exception as error:  # The page must hear of it, or its click would wait for ever.
                _log.exception("the workbench's %s failed", name)
                send(error=f"Surgery hit a bug: {type(error).__name__}: {error}. Jupyter's log has the traceback.")

        if action.in_background:
            send(started=True)
            job = Job(_throttled(lambda progress: send(progress=progress)))
            work = self._context.background(name, job, lambda: action.run(self._context, job, **arguments))
            threading.Thread(target=answer, args=(work,), daemon=True, name=f"surgery {name}").start()
        else:
            with self._context.store.lock, collector_paused():
                if action.redraws:
                    send(started=True)
                answer(lambda: action.run(self._context, **arguments))


def _is_interactive() -> bool:
    """Whether a person ran this cell in a notebook. Batch runners and terminals keep only the first output."""
    request = getattr(get_ipython(), "parent_header", None) or {}
    return bool(request.get("content", {}).get("allow_stdin"))


def _json_object(encoded: dict[str, str]) -> str:
    """An object from values that are JSON already."""
    return "{" + ",".join(f'"{key}":{value}' for key, value in encoded.items()) + "}"


def _throttled(send: Callable[[dict[str, object]], None]) -> Callable[[int, int, str], None]:
    last = 0.0

    def progress(done: int, total: int, text: str) -> None:
        nonlocal last
        if time.monotonic() - last > PROGRESS_SECONDS:
            last = time.monotonic()
            send({"done": done, "total": total, "text": text})

    return progress

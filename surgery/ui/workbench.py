"""The widget: it publishes the review's state to the browser, and runs the requests that come back."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

from surgery.editor import Editor
from surgery.errors import SurgeryError
from surgery.startup import collector_paused
from surgery.ui import bundle, session
from surgery.ui.actions import action_for
from surgery.ui.actions.registry import Handler
from surgery.ui.channel import Channel, able_to_send, throttled
from surgery.ui.context import Context, Job
from surgery.ui.publisher import Publisher
from surgery.ui.wording import for_page

_log = logging.getLogger(__name__)
_NO_MODEL = "A surgery workbench with no model yet. Open one in it, or pass one to surgery.show()."


class Workbench(anywidget.AnyWidget):
    """A view of one `Editor`. Clicks here and calls on `editor` change the same model."""

    _esm = bundle.script()
    _css = bundle.styles()
    # Everything drawn is in these two, so a reloaded page needs no request. `_tiles` is large and seldom sent:
    # `_state` carries the tiles that have changed since.
    _tiles = traitlets.Bytes(b"{}").tag(sync=True)
    _state = traitlets.Bytes(b"{}").tag(sync=True)
    _opened = traitlets.Int(0).tag(sync=True)  # counts the models that were shown; 0 is the start screen
    _serial = traitlets.Int(0).tag(sync=True)  # counts the drawings, so that a page can tell that it has missed one

    def __init__(self, load: Callable[[], tuple[Editor, Editor | None]] | None, options: dict[str, Any]) -> None:
        """`load` gives the editor, and one to compare it with. Meanwhile the page loads our script.

        `options` are those of `surgery.open`, for the models that are opened in the page.
        """
        super().__init__()
        self._session = session.Session(options, self._show)
        self._channel = Channel(lambda *message: self.send(*message))
        self._publisher: Publisher | None = None
        self._traits_lock = threading.Lock()
        self._tiles_serial = self._announced_serial = 0
        try:
            if load is not None:
                self._session.switch_to(Context(*load()), in_parts=_is_interactive())
        except BaseException:
            super().close()
            raise
        self.on_msg(lambda _widget, message, buffers: self._receive(message, buffers))
        self._shell = get_ipython()
        if self._shell is not None:
            self._shell.events.register("post_run_cell", self._announce)

    @property
    def editor(self) -> Editor:
        """That of the model on show."""
        return self._session.context.editor

    def close(self) -> None:
        """Stop following the editor, and remove the widget from the page."""
        if getattr(self, "comm", None) is not None:
            if self._publisher is not None:
                self._publisher.stop()
            self._session.close()
            if self._shell is not None:
                self._shell.events.unregister("post_run_cell", self._announce)
        super().close()

    def __repr__(self) -> str:
        return _NO_MODEL if self._publisher is None else self._publisher.text()

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        if (shown := super()._repr_mimebundle_(**kwargs)) is None:
            return None
        picture = {} if self._publisher is None else {"image/svg+xml": self._publisher.still_picture()}
        return shown[0] | picture, shown[1] | {"surgery": {"workbench": True}}  # The lab extension looks for this.

    def _show(self, context: Context, number: int, in_parts: bool) -> None:
        publisher = Publisher(context, partial(self._set_traits, number), in_parts=in_parts)
        if self._publisher is not None:
            self._publisher.stop()
        self._publisher = publisher

    def _set_traits(self, number: int, traits: dict[str, bytes]) -> None:
        with self._traits_lock, self.hold_sync():
            if number < self._opened:
                return  # Work on a model that was set aside has ended.
            self._opened, self._serial = number, self._serial + 1
            if "_tiles" in traits:
                self._tiles_serial = self._serial
            for name, value in traits.items():
                setattr(self, name, value)

    def _announce(self, _result: object) -> None:
        """Say that a cell has changed the model. Its drawing is sent from a timer's thread, and so may be lost."""
        context = self._session.current
        if context is not None and context.has_new_inputs and self._publisher is not None:
            self._publisher.catch_up_unless_busy()
        if context is not None and (not context.is_drawn or self._announced_serial != self._serial):
            self._announced_serial = self._serial
            self.send({"changed": True})

    def _send_again(self, view: object, serial: object, requests: object) -> None:
        """Repeat what a page may have missed: the drawing, and then the last word on each of its requests."""
        messages = self._channel.latest(requests if isinstance(requests, list) else ())
        if self._publisher is not None:
            self._publisher.catch_up_unless_busy()
        with self._traits_lock:
            if isinstance(serial, int) and serial < self._serial:
                self.send_state(["_opened", "_serial", "_state", *(["_tiles"] if serial < self._tiles_serial else [])])
        self.send({"id": view, "repeated": messages})

    def _receive(self, message: object, buffers: Sequence[bytes] = ()) -> None:
        fields = message if isinstance(message, dict) else {}
        if "waiting" in fields:
            self._send_again(fields.get("id"), fields.get("serial"), fields["waiting"])
            return
        name, arguments = str(fields.get("action")), fields.get("args", {})
        if buffers and isinstance(arguments, dict):
            arguments = arguments | {"data": bytes(buffers[0])}
        try:
            if name in session.ACTIONS:
                handler, context = session.ACTIONS.find(name, arguments), None
            else:
                handler, context = action_for(name, arguments), self._session.context_at(fields.get("opened"))
        except SurgeryError as error:
            self._channel.replier(fields.get("id"), keep=False)(error=str(error))
            return
        self._run(name, handler, context, arguments, fields.get("id"))

    def _run(self, name: str, handler: Handler, context: Context | None, arguments: Any, request: object) -> None:
        """Run an action on a model's context, or with none on the session."""
        reply, publisher = self._channel.replier(request, keep=handler.in_background), self._publisher
        run = partial(handler.run, context or self._session, **arguments)

        def answer(work: Callable[[], object]) -> None:
            try:
                try:
                    result = work()
                finally:
                    if handler.redraws and publisher is not None:
                        publisher.publish()
                reply(result=result)
            except SurgeryError as error:
                reply(error=for_page(str(error)))
            except Exception as error:  # The page must hear of it, or its click would wait for ever.
                _log.exception("the workbench's %s failed", name)
                reply(error=f"Surgery hit a bug: {type(error).__name__}: {error}. Jupyter's log has the traceback.")

        if handler.in_background:
            reply(started=True, inBackground=True)
            job = Job(throttled(reply))
            work = partial(run, job) if context is None else context.background(name, job, partial(run, job))
            threading.Thread(target=able_to_send(answer), args=(work,), daemon=True, name=f"surgery {name}").start()
        else:
            with contextlib.nullcontext() if context is None else context.store.lock, collector_paused():
                if handler.redraws:
                    reply(started=True)
                answer(run)


def _is_interactive() -> bool:
    """Whether a person ran this cell in a notebook. Batch runners and terminals keep only the first output."""
    request = getattr(get_ipython(), "parent_header", None) or {}
    return bool(request.get("content", {}).get("allow_stdin"))

"""Draws one model for the page, and again whenever it changes."""

from __future__ import annotations

import threading
from collections.abc import Callable

from surgery.ui.channel import able_to_send
from surgery.ui.context import Context
from surgery.ui.drawing.picture import picture
from surgery.ui.drawing.scene import Placed, encode
from surgery.ui.state import describe, summary

SETTLE_SECONDS = 0.15  # A loop in a cell may make hundreds of edits, and need not be drawn after each.
MOST_LOOSE_TILES = 8
SCANNED_AT_ONCE = 200  # ops. A larger model is drawn as far as its first proposal, and the page asks for the rest.


class Publisher:
    def __init__(self, context: Context, send: Callable[[dict[str, bytes]], None], *, in_parts: bool) -> None:
        """`send` gets the new values of the widget's traits. `in_parts` says that a page will ask for the rest."""
        self._context, self._send = context, send
        self._placed: list[Placed] = []
        self._sent_tiles: set[str] = set()
        self._timer: threading.Timer | None = None
        with context.store.lock:
            if in_parts and context.against is None and context.baseline_ops > SCANNED_AT_ONCE:
                context.first_proposal = context.store.first_proposal()
            if focus := self._first_nodes():
                context.viewer.reveal(focus[0])  # It may be inside an If.
            send(self._drawing())
            self.stop = context.store.observe(self._publish_soon)

    def publish(self) -> None:
        with self._context.store.lock:
            self._context.first_proposal = None
            self._send(self._drawing())

    def catch_up(self) -> None:
        """Publish now what has changed and is not drawn yet."""
        with self._context.store.lock:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            if not self._context.is_drawn:
                self.publish()

    def catch_up_unless_busy(self) -> None:
        if self._context.store.lock.acquire(blocking=False):
            try:
                self.catch_up()
            finally:
                self._context.store.lock.release()

    def text(self) -> str:
        with self._context.store.lock:
            self.catch_up()
            return "\n".join(summary(self._context))

    def still_picture(self) -> str:
        with self._context.store.lock:
            self.catch_up()
            return picture(self._placed, set(self._first_nodes()), summary(self._context, with_advice=False))

    def _first_nodes(self) -> tuple[str, ...]:
        if self._context.first_proposal is not None:
            return self._context.first_proposal.nodes
        proposals = [] if self._context.against else self._context.editor.proposals
        return proposals[0].nodes if proposals else ()

    def _drawing(self) -> dict[str, bytes]:
        self._placed = self._context.draw()
        state = describe(self._context) | {"layout": [[p.tile.key, p.x, p.y] for p in self._placed]}
        traits = {}
        tiles = {p.tile.key: p.tile.encoded for p in self._placed}
        loose = {key: encoded for key, encoded in tiles.items() if key not in self._sent_tiles}
        if not self._sent_tiles or len(loose) > max(MOST_LOOSE_TILES, len(tiles) // 4):
            traits["_tiles"], self._sent_tiles, loose = _json_object(tiles).encode(), set(tiles), {}
        fields = {key: encode(value) for key, value in state.items()}
        return traits | {"_state": _json_object(fields | {"tiles": _json_object(loose)}).encode()}

    def _publish_soon(self) -> None:
        with self._context.store.lock:
            if self._timer is None:
                self._timer = threading.Timer(SETTLE_SECONDS, able_to_send(self.catch_up))
                self._timer.daemon = True
                self._timer.start()


def _json_object(encoded: dict[str, str]) -> str:
    """An object from values that are JSON already."""
    return "{" + ",".join(f'"{key}":{value}' for key, value in encoded.items()) + "}"

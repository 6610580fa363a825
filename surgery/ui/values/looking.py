"""What a workbench runs the model on, and the run that it has at hand."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

from surgery.run.settings import Settings

if TYPE_CHECKING:
    import onnx_ir as ir

    from surgery.history.store import Store
    from surgery.run.runner import Runner
    from surgery.ui.values.runs import Dropped, Run


class Looking:
    def __init__(self, store: Store, against: ir.Model | None) -> None:
        self._store, self._against = store, against
        self.dropped: Dropped | None = None  # without any, the editor's inputs are used, or else generated ones
        self._number = self._choices = 0
        self._lock = threading.Lock()
        self._kept: tuple[object, object, Run] | None = None

    def choose(self, dropped: Dropped | None, number: int = 0) -> None:
        self.dropped, self._number, self._choices = dropped, number, self._choices + 1

    @property
    def key(self) -> str:
        """Changes when the feed does."""
        return f"{self._choices} {id(self._store.inputs)}"

    @contextlib.contextmanager
    def run(self, cancel: threading.Event) -> Iterator[tuple[Run, Runner]]:
        """Call this without the store's lock. Callers take turns."""
        from surgery.run.runner import Runner
        from surgery.ui.values.runs import Run

        with self._lock, Runner(Settings(cancel=cancel)) as runner:
            runner.check()
            snapshot = self._store.snapshot()
            key = snapshot.revision, self._choices, repr(snapshot.shapes)
            if self._kept is None or self._kept[0] != key or self._kept[1] is not snapshot.inputs:
                self._kept = None  # frees its tensors first
                is_edited = bool(snapshot.steps) or snapshot.base is not snapshot.original
                baseline = self._against or (snapshot.original if is_edited else None)
                self._kept = key, snapshot.inputs, Run(snapshot, baseline, self.dropped, self._number, runner)
            yield self._kept[2], runner
            runner.finish()

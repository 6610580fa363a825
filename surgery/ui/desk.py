"""All that one workbench holds in the kernel, apart from the widget."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from surgery.editor import Editor, Proposal, Step
from surgery.errors import SurgeryError
from surgery.graph import clone, count_ops, highest_opset
from surgery.ui import costs
from surgery.ui.drawing.scene import Placed
from surgery.ui.viewer import Viewer

if TYPE_CHECKING:
    from surgery.parity import Report

T = TypeVar("T")


@dataclass(eq=False)
class Job:
    """Long work on a thread of its own."""

    progress: Callable[[int, int, str], None]
    cancel: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class Measured(Generic[T]):
    """A result, and the editor's revision that it is about."""

    result: T
    revision: int


class Desk:
    """Its methods are called with the editor's lock held, unless they say otherwise."""

    def __init__(self, editor: Editor, against: Editor | None) -> None:
        self.editor = editor
        self.against = against
        with (against or editor).lock:
            self.baseline = editor.original if against is None else clone(against.model)
        self.baseline_ops = count_ops(self.baseline)
        self.highest_opset = highest_opset(editor.original)
        self.viewer = Viewer(editor.model, self.baseline)
        self.viewer.shows_diff = against is not None
        self.export_path = f"{Path(editor.name).stem}.fused.onnx"
        self.check: Measured[Report] | None = None
        self.evidence_turn = threading.Lock()
        self.newest_evidence: Job | None = None
        self._drawn_revision = -1
        self._drawn_steps = 0
        self._jobs: dict[Job, str] = {}
        self._flops: Measured[costs.Flops] | None = None

    @property
    def is_drawn(self) -> bool:
        return self._drawn_revision == self.editor.revision

    def draw(self) -> list[Placed]:
        steps = self.editor.steps
        # Only a rule's step says what it changed. A hand edit may alter any node, and an undo replaces the model.
        self.viewer.update(self.editor.model, only_rewired=all(step.changes for step in steps[self._drawn_steps :]))
        self._drawn_revision, self._drawn_steps = self.editor.revision, len(steps)
        return self.viewer.draw()

    @property
    def can_edit(self) -> bool:
        return not self.viewer.shows_diff and not self.viewer.is_in_function

    def subject(self, name: str, is_step: bool) -> Proposal | Step:
        """A proposal or a step. The two can share an id, when a place can be rewritten again."""
        editor = self.editor
        subjects: list[Proposal | Step] = [*editor.steps] if is_step else [*editor.proposals, *editor.rejected]
        if (found := next((subject for subject in subjects if subject.id == name), None)) is None:
            raise SurgeryError(f"{name} is no longer a proposal or a step.")
        return found

    def flops(self) -> costs.Flops:
        """Call this without the lock: it counts on a copy, so that a large model holds up no click."""
        with self.editor.lock:
            revision = self.editor.revision
            if self._flops is not None and self._flops.revision == revision:
                return self._flops.result
            model = clone(self.editor.model)
        counted = costs.count_flops(model, {})
        self._flops = Measured(counted, revision)
        return counted

    def background(self, name: str, job: Job, work: Callable[[], T]) -> Callable[[], T]:
        """Wrap work so that `cancel` finds it until it ends. Needs no lock."""
        self._jobs[job] = name

        def run() -> T:
            try:
                return work()
            finally:
                del self._jobs[job]

        return run

    def cancel(self, name: str | None = None) -> None:
        """Stop the jobs of one action, or all. Needs no lock."""
        for job, action in list(self._jobs.items()):
            if name in (None, action):
                job.cancel.set()

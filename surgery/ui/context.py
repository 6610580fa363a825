"""All that one workbench holds in the kernel, apart from the widget."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np
import onnx_ir as ir

from surgery.analysis import costs
from surgery.editor import Editor, store_of
from surgery.errors import SurgeryError
from surgery.graph import clone, count_ops, highest_opset
from surgery.history.autosave import Autosave
from surgery.history.proposal import Proposal
from surgery.rewrite.step import Step
from surgery.ui.downloads import Downloads
from surgery.ui.drawing.scene import Placed
from surgery.ui.uploads import Uploads
from surgery.ui.values.looking import Looking
from surgery.ui.viewer import Viewer

if TYPE_CHECKING:
    from surgery.parity.report.report import Report
    from surgery.run.timing.node_times import NodeTimes

T = TypeVar("T")


@dataclass(eq=False)
class Job:
    """Long work on a thread of its own. It keeps its progress and outcome for a page that is loaded meanwhile."""

    tell: Callable[[int, int, str], None]
    cancel: threading.Event = field(default_factory=threading.Event)
    last_progress: tuple[int, int, str] | None = None
    outcome: Future[object] = field(default_factory=Future)

    def progress(self, done: int, total: int, text: str) -> None:
        self.last_progress = done, total, text
        self.tell(done, total, text)


@dataclass(frozen=True)
class Measured(Generic[T]):
    """A result, and the store's revision that it is about."""

    result: T
    revision: int


def _copy_of_model(editor: Editor) -> ir.Model:
    store = store_of(editor)
    with store.lock:
        return clone(store.model)


class Context:
    """Its methods are called with the store's lock held, unless they say otherwise."""

    def __init__(self, editor: Editor, against: Editor | None) -> None:
        self.editor = editor
        self.store = store = store_of(editor)
        self.against = against
        self.baseline = store.original if against is None else _copy_of_model(against)
        self.baseline_ops = count_ops(self.baseline)
        self.highest_opset = highest_opset(store.original)
        self.viewer = Viewer(store.model, self.baseline, edited=against is None)
        self.viewer.shows_diff = against is not None
        self.export_path = f"{Path(editor.name).stem}.fused.onnx"
        self.check: Measured[Report] | None = None
        self.export_check: Measured[Report] | None = None  # which may be for another opset or target
        self.is_export_unseen = False  # from an export's start until a page has shown how it ended
        self.newest_jobs: dict[str, Job] = {}  # by action
        self.timing: Measured[NodeTimes] | None = None
        self.looking = Looking(store, None if against is None else self.baseline)
        self.uploads, self.downloads = Uploads(), Downloads()  # A Session puts its own here, which outlast the model.
        self.autosave = Autosave(store) if against is None else None
        self.first_proposal: Proposal | None = None  # set until a large model has been scanned in full
        self.evidence_lock = threading.Lock()
        self.newest_evidence: Job | None = None
        self._drawn_revision, self._drawn_inputs = -1, store.inputs
        self._drawn_journal: tuple[object, int] = None, 0
        self._jobs: dict[Job, str] = {}
        self._flops: Measured[costs.Flops] | None = None

    @property
    def is_drawn(self) -> bool:
        return self._drawn_revision == self.store.revision and not self.has_new_inputs

    @property
    def has_new_inputs(self) -> bool:
        """Setting `editor.inputs` makes no revision, so the store does not announce it."""
        return self._drawn_inputs is not self.store.inputs

    def draw(self) -> list[Placed]:
        workspace, (journal, read) = self.store.workspace, self._drawn_journal
        # A hand edit or an undo starts a new journal, and may have altered any node.
        self.viewer.update(workspace.model, workspace.touched_since(read) if journal is workspace.journal else None)
        self._drawn_revision, self._drawn_journal = self.store.revision, (workspace.journal, len(workspace.journal))
        self._drawn_inputs = self.store.inputs
        return self.viewer.draw(as_far_as=self.first_proposal.nodes if self.first_proposal else ())

    @property
    def can_edit(self) -> bool:
        return not self.viewer.shows_diff and not self.viewer.is_in_function

    def subject(self, name: str, is_step: bool) -> Proposal | Step:
        """A proposal or a step. The two can share an id, when a place can be rewritten again."""
        editor = self.editor
        if self.first_proposal and self.first_proposal.id == name and not is_step:
            return self.first_proposal
        subjects = editor.steps if is_step else [*editor.proposals, *editor.rejected]
        if (found := next((subject for subject in subjects if subject.id == name), None)) is None:
            raise SurgeryError(f"{name} is no longer a proposal or a step.")
        return found

    def shape_points(self) -> dict[str, list[list[int]]]:
        """The min, opt and max shape of each input that has a profile."""
        given = {name: list(points) for name, points in (self.editor.shapes or {}).items()}
        return {name: p if p and np.ndim(p[0]) else [p] * 3 for name, p in given.items()}

    def flops(self) -> costs.Flops:
        """Call this without the lock: it counts on a copy, so that a large model holds up no click."""
        with self.store.lock:
            revision = self.store.revision
            if self._flops is not None and self._flops.revision == revision:
                return self._flops.result
            model = clone(self.store.model)
            shapes = {name: points[1] for name, points in self.shape_points().items()}
        flops = costs.count_flops(model, shapes)
        self._flops = Measured(flops, revision)
        return flops

    def background(self, name: str, job: Job, work: Callable[[], T]) -> Callable[[], T]:
        """Wrap work so that `cancel` finds it until it ends. Needs no lock."""
        self._jobs[job], self.newest_jobs[name] = name, job

        def run() -> T:
            try:
                result = work()
            except BaseException as error:
                job.outcome.set_exception(error)
                raise
            else:
                job.outcome.set_result(result)
                return result
            finally:
                del self._jobs[job]

        return run

    def close(self) -> None:
        self.cancel()
        if self.autosave is not None:
            self.autosave.close()

    def cancel(self, name: str | None = None) -> None:
        """Stop the jobs of one action, or all. Needs no lock."""
        for job, action in list(self._jobs.items()):
            if name in (None, action):
                job.cancel.set()

"""Parity for an Editor. Its state is copied under its lock, and the slow work happens outside it."""

from __future__ import annotations

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import onnx_ir as ir

from surgery import graph, targets
from surgery.errors import SurgeryError, debugging
from surgery.history.options import Options
from surgery.history.proposal import Proposal
from surgery.history.session import Session
from surgery.rewrite.step import Step
from surgery.run.settings import Progress, Settings

if TYPE_CHECKING:
    from surgery.editor import Editor
    from surgery.parity import Evidence, Report, Section
    from surgery.parity.steps import Examiner, History
    from surgery.rewrite import Change
    from surgery.run.inputs.feeds import Trials
    from surgery.run.program import Program
    from surgery.run.runner import Runner
    from surgery.run.subject import Subject


@dataclass(frozen=True)
class Checked:
    """A finished model on disk, with what parity found, for a target to check further."""

    model: ir.Model
    file: Path  # an export keeps whatever else is written beside it
    destination: Path | None  # where an export will put it
    trials: Trials  # the feeds, each with the original's outputs
    report: Report
    runner: Runner
    ncnn_files: bool


@dataclass(frozen=True)
class Hooks:
    finish: Callable[[ir.Model], ir.Model] = lambda model: model  # on a private copy, just before it is saved
    sections: Callable[[Checked], Iterable[Section]] = lambda checked: ()


def hooks_for(editor: Editor) -> Hooks:
    target, original = targets.load(editor.target), editor._original
    profiled = editor.shapes is not None or editor.inputs is not None
    with_ranges = editor.ranges is not None or any(np.ndim(shape) == 2 for shape in (editor.shapes or {}).values())

    def sections(checked: Checked) -> Iterable[Section]:
        from surgery.deploy.target_checks import TargetChecks

        return TargetChecks(target, original, profiled, with_ranges)(checked)

    return Hooks(target.finish, sections)


class _Replay:
    """The model after any number of steps, made by running their actions again."""

    def __init__(self, base: ir.Model, options: Options, steps: Sequence[Step]) -> None:
        self.base, self.options, self.steps = base, options, steps
        self.session: Session | None = None
        self.done = 0
        self.kept: dict[int, Program] = {}

    def __call__(self, count: int) -> Program:
        from surgery.run.reading import read

        if count in self.kept:
            return self.kept[count]
        if self.session is None or count < self.done:
            self.session, self.done = Session(self.base, self.options), 0
        while self.done < count:
            done, self.done = self.done, len(self.steps) + 1  # if the action is interrupted, start again next time
            self.steps[done].action.run(self.session.scanner)
            self.done = done + 1
        program = read(self.session.workspace.model)
        if any(not (step.exact and step.changes) for step in self.steps[max(count - 1, 0) : count + 1]):
            self.kept[count] = program
        return program


class _Memory:
    """What one Editor's checks keep from call to call."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.examiner: Examiner | None = None
        self.shapes = ""


_memories: WeakKeyDictionary[Editor, _Memory] = WeakKeyDictionary()


class Snapshot:
    """An Editor's history at one moment. Make it while holding `editor._lock`."""

    def __init__(self, editor: Editor) -> None:
        self.original, self.base, self.steps = editor._original, editor._base, editor.steps
        self.shapes, self.inputs = editor.shapes, editor.inputs
        self.hooks = hooks_for(editor)
        self._options = editor._session.options
        self._memory = _memories.setdefault(editor, _Memory())

    @contextlib.contextmanager
    def examining(self, runner: Runner, seed: int | None = None) -> Iterator[tuple[Examiner, History]]:
        from surgery.parity.steps import Examiner, History

        memory = self._memory
        while not memory.lock.acquire(timeout=0.1):
            runner.check()
        try:
            old, shapes = memory.examiner, repr(self.shapes)
            if seed is None:  # any will do, so keep what has been captured
                seed = old.seed if old else 0
            if (
                old is None
                or old.hampered
                or old.inputs is not self.inputs
                or (memory.shapes, old.seed) != (shapes, seed)
            ):
                old = Examiner(self.original, self.shapes, self.inputs, seed)
            memory.examiner, memory.shapes = old, shapes
            yield old, History(self.base, self.steps, _Replay(self.base, self._options, self.steps))
        finally:
            memory.lock.release()

    def check(
        self, model: ir.Model, files: Sequence[Path], settings: Settings, destination: Path | None = None
    ) -> Report:
        """Check the finished `model`, which has been saved as `files`."""
        from surgery.parity import Report
        from surgery.parity.report.provenance import ModelInfo, repeating, runnable_file
        from surgery.run.reading import read
        from surgery.run.runner import Runner

        stepwise = debugging() if settings.stepwise is None else settings.stepwise
        with Runner(settings) as runner:
            with self.examining(runner, settings.seed) as (examiner, history):
                own = runnable_file(self.original), files[0]
                found = examiner.examine(runner, history, read(model), settings.tolerance, stepwise=stepwise, files=own)
            models = ModelInfo.of(self.original), ModelInfo.of(model, files if destination else (), destination)
            report = Report._of(found, *models, settings, repeating(*models, self.shapes, self.inputs, settings))
            checked = Checked(model, files[0], destination, found.trials, report, runner, settings.ncnn_files)
            for section in self.hooks.sections(checked):
                report = report._with_section(section)
            runner.finish()
        return report


def current_subject(editor: Editor, runner: Runner) -> Subject:
    """The model as it is now, on the user's inputs and shapes as far as they carry over renames and cuts."""
    from surgery.run.reading import read

    with editor._lock:
        snapshot, program = Snapshot(editor), read(editor._model)
    with snapshot.examining(runner, 0) as (examiner, history):
        return examiner.subject(runner, history, program, len(history.steps))


def check_given(editor: Editor) -> None:
    """Refuse shapes and inputs that do not fit the model, as soon as they are given."""
    if editor.shapes is not None or editor.inputs is not None:
        from surgery.run.inputs.given import checked_feeds, checked_points
        from surgery.run.reading import read

        program = read(editor._model)
        checked_points(program, editor.shapes)
        checked_feeds(program, editor.inputs)


def parity(editor: Editor, settings: Settings) -> Report:
    from surgery.run.runner import temporary_space

    with editor._lock:
        snapshot, model = Snapshot(editor), graph.clone(editor._model)
    model = snapshot.hooks.finish(model)
    with tempfile.TemporaryDirectory(prefix="surgery-", ignore_cleanup_errors=True) as folder:
        with temporary_space():
            files = graph.save(model, Path(folder) / "edited.onnx")
        return snapshot.check(model, files, settings)


@dataclass(frozen=True, eq=False)
class _Pending:
    """A proposal as it was when the snapshot was taken."""

    id: str
    rule: str
    title: str
    exact: bool
    changes: tuple[Change, ...]


def evidence(
    editor: Editor, item: Proposal | Step | str, progress: Progress | None, cancel: threading.Event | None
) -> Evidence:
    from surgery.run.runner import Runner

    name = getattr(item, "id", item)
    with editor._lock:
        snapshot = Snapshot(editor)
        step: Step | _Pending | None = next((each for each in snapshot.steps if each.id == name), None)
        proposals = [] if step and isinstance(item, Step) else [*editor.proposals, *editor.rejected]
        if (found := next((each for each in proposals if each.id == name), None)) is not None:
            step = _Pending(found.id, found.rule, found.title, found.exact, found.changes)
        if step is None:
            raise SurgeryError(f"{name!r} is neither a proposal nor a step. See `editor.proposals` and `editor.steps`.")
        # The next cards are likely to be of the same rule, and capturing their tensors now costs no further run.
        alike = [each for each in proposals if each.rule == step.rule][:100]
        soon = [tensor for each in alike for change in each.changes for tensor in change.before.inputs]
    settings = Settings(progress=progress, cancel=cancel)
    with Runner(settings) as runner, snapshot.examining(runner) as (examiner, history):
        return examiner.evidence(runner, history, step, soon=soon)

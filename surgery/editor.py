"""The Editor: a model, its proposals, and the user's decisions about them."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.deploy import verify
from surgery.deploy.deploying import Deploying
from surgery.edits.by_hand import HandEdits
from surgery.errors import SurgeryError
from surgery.history.decisions import Approval, Decision
from surgery.history.options import Options
from surgery.history.proposal import Proposal
from surgery.history.session import Session
from surgery.rewrite import NearMiss, Rule
from surgery.rewrite.step import Action, DoesNotApplyError, Step
from surgery.run.settings import TIMEOUT_SECONDS, Progress, Settings
from surgery.text import choose

if TYPE_CHECKING:
    from surgery.history.recipe.replay import Replay
    from surgery.parity import Evidence, Report


class Editor(HandEdits, Deploying):
    """Made by `surgery.open`. The source model is never changed."""

    def __init__(
        self,
        model: graph.Source,
        opset: int | None = None,
        target: str = "onnx",
        strategy: str = "patterns",
        shapes: Any = None,
        inputs: Any = None,
        rules: Rule | Iterable[Rule] = (),
    ) -> None:
        options = Options(opset, target, strategy, tuple(rules) if isinstance(rules, Iterable) else (rules,))
        self._original = graph.load(model)
        self.name = Path(model).name if isinstance(model, str | os.PathLike) else self._original.graph.name or "model"
        self.shapes = shapes
        self.inputs = inputs
        self._lock = threading.RLock()  # held while the model changes
        self._revision = 0  # grows with every change of the model or the decisions
        self._session = Session(self._converted(opset), options)
        self._undone: list[list[Decision]] = []
        self._batches = itertools.count()
        self._observers: list[Callable[[], None]] = []
        self._findings: tuple[list[Proposal], list[NearMiss]] | None = None
        self._depth = 0
        self._batch = 0
        verify.check_given(self)

    def __repr__(self) -> str:
        ops = f"{graph.count_ops(self._original)} → {graph.count_ops(self._model)} ops"
        return f"<Editor {self.name}: {ops}, {len(self.steps)} steps, {len(self.proposals)} proposals>"

    @property
    def _model(self) -> ir.Model:
        """The current model, to read only."""
        return self._session.workspace.model

    @property
    def _base(self) -> ir.Model:
        """The original at the chosen opset, before any step."""
        return self._session.base

    @property
    def opset(self) -> int:
        return graph.opset_of(self._model)

    @property
    def target(self) -> str:
        return self._session.options.target

    @property
    def strategy(self) -> str:
        return self._session.options.strategy

    @property
    def steps(self) -> list[Step]:
        return self._session.steps

    @property
    def proposals(self) -> list[Proposal]:
        """The rewrites that are neither approved nor rejected."""
        rejected = self._session.rejected_ids
        return [proposal for proposal in self._scan()[0] if proposal.id not in rejected]

    @property
    def rejected(self) -> list[Proposal]:
        rejected = self._session.rejected_ids
        return [proposal for proposal in self._scan()[0] if proposal.id in rejected]

    @property
    def near_misses(self) -> list[NearMiss]:
        return list(self._scan()[1])

    @property
    def rules(self) -> list[str]:
        """The names of the rules in use."""
        return list(self._session.scanner.rules)

    @property
    def rule_errors(self) -> dict[str, str]:
        """For each rule that has raised or looped so far, what happened. The other rules go on."""
        return dict(self._session.scanner.errors)

    @property
    def can_undo(self) -> bool:
        return bool(self._session.decisions)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    def approve(self, proposal: Proposal | str) -> Step:
        """Make one rewrite. Proposals that overlap it are retired or renewed."""
        with self._changing():
            name = _id_of(proposal)
            try:
                step = self._run(Approval(name))
            except DoesNotApplyError:
                raise self._not_offered(name) from None
            self._forget_rejection(name)
            return step

    def reject(self, proposal: Proposal | str) -> None:
        """Keep a proposal out of `proposals` and `approve_all`, until `restore`."""
        with self._changing():
            if not self._session.offers(name := _id_of(proposal)):
                raise self._not_offered(name)
            if name not in self._session.rejected_ids:
                self._session.decisions.append(Decision(self._batch, rejected=name))
                self._undone.clear()

    def restore(self, proposal: Proposal | str) -> None:
        """Take back a rejection."""
        with self._changing():
            if (name := _id_of(proposal)) not in self._session.rejected_ids:
                raise SurgeryError(f"{name} is not rejected. `editor.rejected` lists those that are.")
            self._forget_rejection(name)
            self._undone.clear()

    def approve_all(
        self, rule: str | Iterable[str] | None = None, *, progress: Callable[[Step], None] | None = None
    ) -> list[Step]:
        """Approve the exact, unrejected proposals of one rule, several or all, until none is left."""
        names = self.rules if rule is None else [rule] if isinstance(rule, str) else list(rule)
        wanted = {choose("rule", name, self.rules) for name in names}
        with self._changing():
            session, done = self._session, len(self.steps)
            rules = [each for each in session.scanner.rules.values() if each.name in wanted and each.exact]
            session.approve_all(rules, self._batch, progress or (lambda step: None))
            if steps := self.steps[done:]:
                self._undone.clear()
            return steps

    def undo(self, step: Step | str | None = None) -> list[Step]:
        """Take back the last call that decided anything, or any one step and those that depend on it.

        Returns the steps that were taken back.
        """
        with self._changing():
            decisions = self._session.decisions
            if step is not None:
                kept = self._without(step)
            else:
                kept = [decision for decision in decisions if decision.batch != decisions[-1].batch]
            if len(kept) == len(decisions):
                return []
            before, history = self.steps, list(decisions)
            self._replay(kept)
            self._undone.append(history)
            left = {each.id for each in self.steps}
            return [each for each in before if each.id not in left]

    def redo(self) -> list[Step]:
        """Take back the last `undo`. Returns the steps that came back."""
        with self._changing():
            if not self._undone:
                return []
            before = {step.id for step in self.steps}
            self._replay(self._undone[-1])
            self._undone.pop()
            return [step for step in self.steps if step.id not in before]

    def dependents(self, step: Step | str) -> list[Step]:
        """The later steps that would go if this one were undone."""
        with self._lock:
            return Session(self._base, self._session.options, self._without(step)).dropped

    def set_opset(self, opset: int | None) -> list[Step]:
        """Convert the original and replay the steps on it. Returns those that no longer apply, which are dropped."""
        return self._set_options(replace(self._session.options, opset=opset))

    def to_proto(self) -> onnx.ModelProto:
        with self._lock:
            return graph.to_proto(self._model)

    def evidence(
        self, item: Proposal | Step | str, *, progress: Progress | None = None, cancel: threading.Event | None = None
    ) -> Evidence:
        """Run a proposal's or a step's region before and after, on the same tensors. The result is kept."""
        return verify.evidence(self, item, progress, cancel)

    def parity(
        self,
        tolerance: float | None = None,
        *,
        stepwise: bool | None = None,
        seed: int = 0,
        timeout: float = TIMEOUT_SECONDS,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Report:
        """Check each step, and the edited model against the original.

        `stepwise` also runs the whole model after every step, and stops at the first that breaks it; the default is
        to do so when `SURGERY_DEBUG=1`. The other options are those of `surgery.compare`.
        """
        return verify.parity(self, Settings(tolerance, seed, timeout, stepwise, progress, cancel))

    def export(
        self,
        path: str | os.PathLike[str],
        inline: bool = False,
        force: bool = False,
        overwrite: bool = True,
        parity: bool = True,
        *,
        ncnn_files: bool = False,
        tolerance: float | None = None,
        stepwise: bool | None = None,
        seed: int = 0,
        timeout: float = TIMEOUT_SECONDS,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Report:
        """Write the model with its `.parity.html`, `.parity.json` and `.recipe.json`; `report.files` lists them.

        A model that fails parity is written only with `force`, and its report always. `inline` expands our
        functions, and `ncnn_files` adds ncnn's `.param` and `.bin`. The other options are those of `parity()`.
        """
        from surgery.deploy.export import export

        settings = Settings(tolerance, seed, timeout, stepwise, progress, cancel, ncnn_files)
        return export(self, path, settings, inline=inline, force=force, overwrite=overwrite, parity=parity)

    def _check_destination(self, path: str | os.PathLike[str]) -> None:
        from surgery.deploy.export import check_destination

        check_destination(self, path)

    def recipe(self) -> dict[str, Any]:
        """The options and decisions as JSON data, which `replay` takes."""
        from surgery.history.recipe.replay import record

        return record(self)

    def replay(
        self,
        recipe: str | os.PathLike[str] | Mapping[str, Any],
        partial: bool = False,
        *,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Replay:
        """Make a recipe's decisions on this model, finding each place by its structure. One `undo` takes them back.

        If a step is missing or ambiguous, the error lists each and nothing changes. With `partial`, the other steps
        are made, and the result's `problems` has the list.
        """
        from surgery.history.recipe.replay import replay

        return replay(self, recipe, partial, Settings(progress=progress, cancel=cancel))

    def to_python(self) -> str:
        """A short script that makes the same decisions on the same file."""
        from surgery.history.recipe.script import to_python

        return to_python(self)

    def _observe(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call `callback()` after every change. Returns a function that stops it."""
        self._observers.append(callback)
        return lambda: self._observers.remove(callback) if callback in self._observers else None

    def _run(self, action: Action) -> Step:
        """Run an action as the next step."""
        with self._changing():
            step = self._session.record(action.run(self._session.scanner), self._batch)
            self._undone.clear()
            return step

    def _edit(self, name: str, arguments: Mapping[str, Any], settings: Settings | None = None) -> Step:
        from surgery.edits import HandEdit
        from surgery.edits.making import make

        return make(self, HandEdit.of(name, arguments), settings or Settings())

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Make what happens inside one entry for `undo` and one notice to observers."""
        with self._lock:
            if not self._depth:
                self._batch = next(self._batches)
            self._depth += 1
            session, decisions = self._session, list(self._session.decisions)
            revision = session.workspace.revision
            try:
                yield
            except BaseException:
                if self._session is session and session.workspace.revision != revision and self._depth == 1:
                    self._session = Session(session.base, session.options, decisions)  # it stopped half-way
                raise
            finally:
                self._depth -= 1
                changed = self._session is not session or session.decisions != decisions
                if changed:
                    self._findings = None
                    self._revision += 1
        if changed and not self._depth:
            for callback in list(self._observers):
                callback()

    def _set_options(self, options: Options) -> list[Step]:
        with self._changing():
            old = self._session
            base = old.base if options.opset == old.options.opset else self._converted(options.opset)
            self._session = Session(base, options, old.decisions)
            if self._session.dropped:
                self._undone.append(list(old.decisions))
            return self._session.dropped

    def _converted(self, opset: int | None) -> ir.Model:
        same = opset is None or opset == graph.opset_of(self._original)
        return self._original if same or opset is None else graph.convert_opset(self._original, opset)

    def _replay(self, decisions: list[Decision]) -> None:
        if [decision.step.id for decision in decisions if decision.step] == [step.id for step in self.steps]:
            rejections_only = iter(self.steps)
            self._session.decisions = [replace(d, step=next(rejections_only)) if d.step else d for d in decisions]
        else:
            self._session = Session(self._base, self._session.options, decisions)

    def _without(self, step: Step | str) -> list[Decision]:
        name, decisions = _id_of(step), self._session.decisions
        kept = [decision for decision in decisions if decision.step is None or decision.step.id != name]
        if len(kept) == len(decisions):
            raise SurgeryError(f"There is no step {name!r}. `editor.steps` lists those that can be undone.")
        return kept

    def _scan(self) -> tuple[list[Proposal], list[NearMiss]]:
        with self._lock:
            if self._findings is None:
                self._findings = self._session.findings()
            return self._findings

    def _first_proposal(self) -> Proposal | None:
        """For a view to show while the other places wait. None if all are known by now, or as good as."""
        with self._lock:
            if self._findings is not None or self._session.rejected_ids:
                return None
            return self._session.first_block()

    def _not_offered(self, name: str) -> SurgeryError:
        done = any(step.id == name for step in self.steps)
        why = "is already approved" if done else "is not a proposal for the model as it is now"
        return SurgeryError(f"{name} {why}. `editor.proposals` lists the open ones.")

    def _forget_rejection(self, name: str) -> None:
        self._session.decisions = [decision for decision in self._session.decisions if decision.rejected != name]


def _id_of(item: Proposal | Step | str) -> str:
    if isinstance(item, Proposal | Step):
        return item.id
    if not isinstance(item, str):
        raise SurgeryError(f"Expected a proposal, a step or an id, not {type(item).__name__}.")
    return item

"""The one owner of a model's decisions: it commits them, undoes and redoes them, and tells its observers."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from surgery import targets
from surgery.errors import SurgeryError
from surgery.history.checkpoints import Checkpoints
from surgery.history.decisions import (
    Decision,
    Dropped,
    Made,
    OptionSet,
    ProfileSet,
    options_after,
    own_targets,
    standing,
)
from surgery.history.held_back import HeldBack
from surgery.history.options import Options
from surgery.history.proposal import Proposal
from surgery.history.rows import Row, rows_of
from surgery.history.session import Session
from surgery.history.snapshot import CheckCache, Snapshot
from surgery.history.transaction import Transaction
from surgery.rewrite import NearMiss, Scanner, Workspace
from surgery.rewrite.profile import Profile, declared, origins
from surgery.rewrite.step import Step
from surgery.text import listing

if TYPE_CHECKING:
    from surgery.analysis.ranges import ShapeRanges


@dataclass(frozen=True)
class Findings:
    proposals: list[Proposal]  # neither approved nor rejected
    rejected: list[Proposal]
    near_misses: list[NearMiss]


@dataclass(frozen=True)
class _Undone:
    """What one `undo` took out of the log."""

    last_call: Sequence[Decision]
    earlier: dict[Decision | None, Decision]  # each by the one that it followed

    @property
    def decisions(self) -> list[Decision]:
        return [*self.earlier.values(), *self.last_call]

    def put_back(self, log: Sequence[Decision]) -> list[Decision]:
        merged = list(self._following(None))
        for decision in log:
            merged += [decision, *self._following(decision)]
        return [*merged, *self.last_call]

    def _following(self, decision: Decision | None) -> Iterator[Decision]:
        while (decision := self.earlier.get(decision)) is not None:
            yield decision


class Store:
    def __init__(self, original: ir.Model, name: str, options: Options, shapes: Any, inputs: Any) -> None:
        self.original = original  # never changed
        self.name = name
        self._profile = Profile.of(shapes, original)
        self._inputs = inputs
        self.inputs_after = frozenset[str]()  # as in `Snapshot`
        self.ranges: ShapeRanges | None = None
        self.lock = threading.RLock()  # held while the model changes; hold it to read the model
        self.revision = 0  # grows with every change of the history
        self._opened_with = options
        self._log: list[Decision] = []
        self._undone: list[_Undone] = []
        self._calls = itertools.count()
        self._checkpoints = Checkpoints(original)
        self._session, _ = self._checkpoints.session_for(options, ())
        self._open: Transaction | None = None
        self._observers: list[Callable[[], None]] = []
        self._checks = CheckCache()
        self._held_back = HeldBack()
        self._suspects: dict[str, set[str]] = {}
        self._findings: Findings | None = None
        self._structure: str | None = None

    # Reading

    @property
    def _current(self) -> Session:
        transaction = self._open
        return self._session if transaction is None else transaction.session

    @property
    def workspace(self) -> Workspace:
        return self._current.workspace

    @property
    def scanner(self) -> Scanner:
        return self._current.scanner

    @property
    def model(self) -> ir.Model:
        """The current model, to read only."""
        return self.workspace.model

    @property
    def base(self) -> ir.Model:
        """The original at the chosen opset, before any step."""
        return self._session.base

    @property
    def options(self) -> Options:
        return self._session.options

    @property
    def own_targets(self) -> list[targets.Choice]:
        return own_targets(self.options, self._log)

    @property
    def steps(self) -> list[Step]:
        return self._current.steps

    @property
    def shapes(self) -> Any:
        """The shape profile, for the inputs that the model has now."""
        with self.lock:
            return self._profile.shapes_for(declared(self.model), origins(self.steps))

    @shapes.setter
    def shapes(self, shapes: Any) -> None:
        with self.lock:
            self._profile = Profile.of(shapes, self.model, self.steps)

    @property
    def inputs(self) -> Any:
        return self._inputs

    @inputs.setter
    def inputs(self, inputs: Any) -> None:
        with self.lock:
            self._inputs = inputs
            self.inputs_after = frozenset(step.id for step in self.steps if step.converts_inputs)

    @property
    def can_undo(self) -> bool:
        return bool(self._log)

    @property
    def can_redo(self) -> bool:
        return bool(self._undone)

    @property
    def failed_rules(self) -> dict[str, str]:
        """For each rule whose evidence has failed, the id of a proposal or step where it did."""
        return dict(self._checks.failed_rules)

    def findings(self) -> Findings:
        with self.lock:
            if self._findings is None:
                session = self._current
                (found, near_misses), rejections = session.findings(), session.rejections
                proposals = [each for each in found if each.id not in rejections]
                rejected = [each for each in found if each.id in rejections]
                self._held_back.mark(session, proposals, rejected, self._suspects)
                self._findings = Findings(proposals, rejected, near_misses)
            return self._findings

    def first_proposal(self) -> Proposal | None:
        """One proposal for a view to show before the whole model is scanned. None if it has been scanned."""
        with self.lock:
            if self._findings is not None or self._session.rejections:
                return None
            return self._session.first_block()

    def structure(self) -> str:
        """A hash of the current model, against which shape ranges are held."""
        from surgery.analysis.ranges import structure_of

        with self.lock:
            if self._structure is None:
                self._structure = structure_of(self.model)
            return self._structure

    def history(self) -> list[Row]:
        """Every decision, oldest first."""
        with self.lock:
            return self._rows(self._log)

    def next_undo(self) -> list[Row]:
        """What `undo` would take back."""
        with self.lock:
            return self._rows(self._last_call())

    def next_redo(self) -> list[Row]:
        """What `redo` would bring back."""
        with self.lock:
            return self._rows(self._undone[-1].decisions if self._undone else [])

    def _rows(self, decisions: Sequence[Decision]) -> list[Row]:
        return rows_of(decisions, self._session.made, set(self._session.rejections_in_force().values()))

    def dependents(self, step: str) -> list[Step]:
        """The later steps that would go if this one were undone."""
        with self.lock:
            decision, made = self._decision_for(step), self._session.made
            kept = tuple(each for each in self._session.decisions if each is not decision)
            _, left_out = self._checkpoints.copy().session_for(self.options, kept, base=self.base)
            return [made[each] for each in left_out if isinstance(each, Made)]

    def snapshot(self) -> Snapshot:
        with self.lock:
            session = self._current
            return Snapshot(
                self.name,
                self.original,
                session.base,
                session.options,
                tuple(self._log if self._open is None else self._open.log),
                dict(session.made),
                session.rejections_in_force(),
                self.shapes,
                self.inputs,
                self.ranges,
                self.revision,
                self._checks,
                self._checkpoints.copy(),
                next(self._calls),
                self.lock,
                session.model_while_unchanged(),
                self._profile,
                self.inputs_after,
            )

    def observe(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Call `callback()` after every change. Returns a function that stops it."""
        self._observers.append(callback)
        return lambda: self._observers.remove(callback) if callback in self._observers else None

    # Changing

    @contextmanager
    def changing(self, since: Snapshot | None = None, work: str = "") -> Iterator[Transaction]:
        """Make what is decided inside one entry for `undo`. An error leaves everything as it was.

        Slow `work` that was done on the snapshot `since` is refused if anything has been decided in the meantime.
        """
        with self._transaction() as transaction:
            if since is not None and since.revision != self.revision:
                raise SurgeryError(f"The model was changed during {work}, so the result was dropped. Try again.")
            start = len(transaction.log)
            yield transaction
            new = transaction.log[start:]
            # Undone steps outlast a change of options, since they can be made with the new ones too.
            if new and not (_only_sets_options(new) and not self._has_undone_options()):
                self._undone.clear()

    def commit(self, private: Transaction, since: Snapshot, work: str) -> None:
        """Take over the decisions that were made on `since.transaction()`."""
        with self.changing(since, work) as transaction:
            if private.log != transaction.log:
                transaction.session, transaction.log = private.session, private.log
                transaction.checkpoints, transaction.suspects = private.checkpoints, private.suspects

    def set_profile(self, shapes: Any, since: Snapshot) -> None:
        with self.changing(since, "the check of the profile") as transaction:
            if repr(shapes) != repr(self.shapes):
                transaction.log.append(ProfileSet(transaction.call, shapes, self._profile, self.ranges))
                self.shapes, self.ranges = shapes, None

    def set_ranges(self, ranges: ShapeRanges) -> ShapeRanges:
        self.ranges = ranges.following(self.structure)
        return self.ranges

    def undo(self, step: str | None = None) -> list[Step]:
        """Take back the last call, or one step and all that needs it. Returns the steps that went."""
        with self._transaction() as transaction:
            log, before = transaction.log, dict(transaction.session.made)
            last_call = self._last_call() if step is None else []
            gone: set[Decision] = set(last_call) if step is None else {self._decision_for(step)}
            if not gone:
                return []
            transaction.log = [each for each in log if each not in gone]
            gone.update(transaction.rebuild(options_after(self._opened_with, transaction.log)))
            transaction.log = [each for each in log if each not in gone]
            earlier = gone.difference(last_call)
            pairs = zip([None, *log], log, strict=False)
            self._undone.append(_Undone(last_call, {former: each for former, each in pairs if each in earlier}))
            for decision in last_call:
                if isinstance(decision, ProfileSet):
                    self._profile, self.ranges = decision.former_shapes, decision.former_ranges
            return [each for decision, each in before.items() if decision not in transaction.session.made]

    def redo(self) -> list[Step]:
        """Take back the last `undo`, whole or not at all. Returns the steps that came back."""
        with self._transaction() as transaction:
            if not self._undone:
                return []
            before, undone = set(transaction.session.made), self._undone[-1]
            transaction.checkpoints.save_if_due(transaction.session)
            transaction.log = undone.put_back(transaction.log)
            if left_out := transaction.rebuild(options_after(self._opened_with, transaction.log)):
                names = listing(row.id for row in rows_of(left_out, {}, ()))
                raise SurgeryError(
                    f"Nothing was redone, because {names} cannot be made with the options that were set since. "
                    "Set the opset, the target and the strategy back, and redo again."
                )
            self._undone.pop()
            for decision in undone.last_call:
                if isinstance(decision, ProfileSet):
                    self.shapes, self.ranges = decision.shapes, None
            return [each for decision, each in transaction.session.made.items() if decision not in before]

    @contextmanager
    def _transaction(self) -> Iterator[Transaction]:
        """The one place where the history changes. A transaction inside another is part of it."""
        with self.lock:
            if self._open is not None:
                yield self._open
                return
            session = self._session
            edits, count = session.workspace.revision, len(session.decisions)
            transaction = self._open = Transaction(session, self._log, self._checkpoints, next(self._calls))
            try:
                yield transaction
            except BaseException:
                if session.workspace.revision != edits or len(session.decisions) != count:  # it stopped half-way
                    decisions = standing(self._log)
                    self._session, _ = self._checkpoints.session_for(session.options, decisions, base=session.base)
                    self._findings = self._structure = None
                raise
            finally:
                self._open = None
            if changed := transaction.log != self._log or transaction.session is not session:
                self._findings = self._structure = None
                self.revision += 1
            self._session, self._log, self._checkpoints = transaction.session, transaction.log, transaction.checkpoints
            self._suspects |= transaction.suspects
        if changed:
            for callback in list(self._observers):
                callback()

    def _last_call(self) -> list[Decision]:
        latest = itertools.takewhile(lambda each: each.call == self._log[-1].call, reversed(self._log))
        return list(latest)[::-1]

    def _decision_for(self, step: str) -> Made:
        found = next((decision for decision, made in self._session.made.items() if made.id == step), None)
        if found is None:
            raise SurgeryError(f"There is no step {step!r}. `editor.steps` lists those that can be undone.")
        return found

    def _has_undone_options(self) -> bool:
        return any(isinstance(each, OptionSet | ProfileSet) for undone in self._undone for each in undone.last_call)


def _only_sets_options(decisions: Sequence[Decision]) -> bool:
    first, others = decisions[0], decisions[1:]
    return isinstance(first, OptionSet | ProfileSet) and all(isinstance(each, OptionSet | Dropped) for each in others)

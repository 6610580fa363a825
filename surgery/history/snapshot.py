"""A Store at one moment: what services work on, outside its lock."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import onnx_ir as ir

from surgery.history.checkpoints import Checkpoints
from surgery.history.decisions import Decision, Made, Rejected, standing
from surgery.history.options import Options
from surgery.history.transaction import Transaction
from surgery.rewrite.profile import Profile
from surgery.rewrite.step import Step

if TYPE_CHECKING:
    from surgery.analysis.ranges import ShapeRanges
    from surgery.parity.steps import HistoryChecker

T = TypeVar("T")


class CheckCache:
    """The feeds, captured tensors and evidence that one Store's checks keep from call to call."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # held for a whole check
        self.checker: HistoryChecker | None = None
        self.shapes = ""  # those that the checker was made for, as text, since the user may change the dict
        self.failed_rules: dict[str, str] = {}  # for each rule whose evidence has failed, the id of one such place


@dataclass(frozen=True, eq=False)
class Snapshot:
    name: str
    original: ir.Model
    base: ir.Model  # the original at the chosen opset
    options: Options
    log: tuple[Decision, ...]
    made: Mapping[Made, Step]
    rejections: Mapping[str, Rejected]  # those in force
    shapes: Any  # the profile, for the inputs that the model has now
    inputs: Any
    ranges: ShapeRanges | None
    revision: int
    checks: CheckCache
    _checkpoints: Checkpoints
    _call: int
    _lock: threading.RLock
    _live_model: Callable[[], ir.Model | None]  # the Store's model, for as long as it is this one
    profile: Profile  # as it was given, to be fitted to the model at any step
    inputs_after: frozenset[str]  # the ids of the steps that had converted an input when `inputs` were given

    @property
    def steps(self) -> list[Step]:
        return list(self.made.values())

    @property
    def decisions(self) -> list[Made | Rejected]:
        """The steps and the rejections that are in force, in order."""
        in_force = {*self.made, *self.rejections.values()}
        return [each for each in self.log if isinstance(each, Made | Rejected) and each in in_force]

    def with_model(self, read: Callable[[ir.Model], T]) -> T:
        """What `read` makes of the model. It must be quick, change nothing, and copy what it keeps."""
        with self._lock:
            if (model := self._live_model()) is not None:
                return read(model)
        return read(self.transaction().session.workspace.model)

    def transaction(self) -> Transaction:
        """A private copy to make further decisions on. `Store.commit` makes them the Store's."""
        checkpoints = self._checkpoints.copy()
        session, _ = checkpoints.session_for(self.options, standing(self.log), base=self.base)
        session.made = dict(self.made)
        return Transaction(session, self.log, checkpoints, self._call)

    def after(self, transaction: Transaction) -> Snapshot:
        """The snapshot that a private transaction has led to so far."""
        session = transaction.session
        return replace(
            self,
            base=session.base,
            options=session.options,
            log=tuple(transaction.log),
            made=dict(session.made),
            rejections=session.rejections_in_force(),
            _checkpoints=transaction.checkpoints.copy(),
            _live_model=session.model_while_unchanged(),
        )

"""Copies of the model along the history, so that undoing a step repeats only the few steps before it.

A copy is made once the steps since the last one would take as long to repeat as the model takes to copy. Their
number is bounded by the model's size, and they lie closest together at the end of the history.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.history.decisions import Made, Placed
from surgery.history.options import Options
from surgery.history.session import Checkpoint, Session

_NODE_BUDGET = 50_000  # in all checkpoints together, which share their weights with the model
_FEWEST, _MOST = 2, 64


class Checkpoints:
    def __init__(self, original: ir.Model, saved: Iterable[Checkpoint] = ()) -> None:
        self._original = original
        self._saved = list(saved)

    def __len__(self) -> int:
        return len(self._saved)

    def copy(self) -> Checkpoints:
        return Checkpoints(self._original, self._saved)

    def save_if_due(self, session: Session) -> None:
        size = max(len(session.workspace.position), 1)
        if session.unsaved_work < size or _continues_a_survey(session):
            return
        new, session.unsaved_work = session.checkpoint(), 0
        # One with other options is there for undoing the change of options.
        kept = [old for old in self._saved if old.options != new.options or _leads_to(old.decisions, new.decisions)]
        kept.sort(key=lambda old: len(old.decisions))
        self._saved = [*kept, new]
        while len(self._saved) > min(max(_NODE_BUDGET // size, _FEWEST), _MOST):
            del self._saved[_least_useful([len(each.decisions) for each in self._saved])]

    def session_for(
        self,
        options: Options,
        decisions: tuple[Placed, ...],
        current: Session | None = None,
        base: ir.Model | None = None,
    ) -> tuple[Session, list[Placed]]:
        """A session with these decisions, and those that it had to leave out because their place is gone.

        `current` is changed and returned, unless one of its steps has to go. `base` saves converting the opset.
        """
        own = graph.opset_of(self._original)
        if current is not None and graph.opset_of(current.base) == options.opset_for(own):
            base = current.base
        if current is not None and current.options != options:
            current = None
        had = () if current is None else tuple(current.decisions[: current.last_step_count])
        if current is not None and _leads_to(had, decisions):
            session = current
            session.set_decisions(had)
        else:
            session = self._nearest(options, decisions, base)
        last_step = max((index for index, each in enumerate(decisions) if isinstance(each, Made)), default=-1)
        going_back = session is not current and _leads_to(decisions[: last_step + 1], had)
        stops = _stops(decisions, len(session.decisions), every_step=going_back)
        left_out = []
        for index in range(len(session.decisions), len(decisions)):
            if index in stops:
                self.save_if_due(session)
            if not session.repeat(decisions[index]):
                left_out.append(decisions[index])
        if going_back and current is not None:  # the very same steps, with the evidence that is kept for them
            session.made = {decision: current.made[decision] for decision in session.made}
        return session, left_out

    def _nearest(self, options: Options, decisions: tuple[Placed, ...], base: ir.Model | None) -> Session:
        usable = [each for each in self._saved if each.options == options and _leads_to(each.decisions, decisions)]
        if usable:
            return Session.resume(max(usable, key=lambda each: len(each.decisions)).copy())
        if base is not None:
            return Session(base, options)
        return Session(self._base_for(options), options)

    def _base_for(self, options: Options) -> ir.Model:
        own = graph.opset_of(self._original)
        try:
            opset = options.opset_for(own)
            return self._original if opset == own else graph.convert_opset(self._original, opset)
        except SurgeryError:
            if options.opset is not None:
                raise
            return self._original  # the target alone asked for it, and has an obstacle that says so


def _leads_to(start: tuple[Placed, ...], decisions: tuple[Placed, ...]) -> bool:
    return decisions[: len(start)] == start


def _continues_a_survey(session: Session) -> bool:
    """Whether the last step's rule plans for the whole graph. Its next step follows that plan, which no copy holds."""
    last = next(reversed(session.made.values()), None)
    return last is not None and not last.by_hand and session.scanner.rules[last.rule].survey is not None


def _stops(decisions: Sequence[Placed], start: int, *, every_step: bool) -> set[int]:
    """The decisions before which a checkpoint serves the next undos: the last call, the 2nd last, the 4th last, ..."""
    starts = [
        index
        for index in range(start, len(decisions))
        if every_step or index == start or decisions[index].call != decisions[index - 1].call
    ]
    return {starts[-(2**power)] for power in range(len(starts).bit_length())}


def _least_useful(positions: Sequence[int]) -> int:
    """The index of the checkpoint whose loss leaves the smallest gap for its distance from the last."""

    def gap(index: int) -> float:
        before = positions[index - 1] if index else 0
        return (positions[index + 1] - before) / (abs(positions[-1] - positions[index]) + 1)

    return min(range(len(positions) - 1), key=gap)

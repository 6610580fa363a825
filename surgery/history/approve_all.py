"""Approve everything, but make no step after which a rejected proposal is gone.

Only trying shows whether a rewrite does that. So a run watches the rejected proposals and notes each rewrite that
takes one away. If there was any, the caller goes back and runs again without them. One run finds them for all
rejections at once, so the number of runs follows how many rules overlap at one place, not how many places there are.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from surgery.history.approval import approve_edit, clean_up, offered_edit
from surgery.history.proposal import EVERYWHERE, proposal_id
from surgery.history.session import Session
from surgery.rewrite import Rule, Scanner
from surgery.rewrite.step import Step

_MOST_ROUNDS = 50


def why_not_approved(rule: str) -> str:
    """The warning for a rule that was asked for by name and is not exact."""
    return (
        f"Nothing of the rule {rule!r} was approved: it changes results, and only exact rules are approved in bulk. "
        "Approve its proposals one by one, in the workbench or with `editor.approve`; a recipe can then replay them."
    )


def why_left_out(rule: str, place: str) -> str:
    """The warning for a rule whose evidence has failed."""
    return (
        f"Nothing of the rule {rule!r} was approved, because its evidence failed at {place}. "
        "Mend the rule, or approve its proposals one by one."
    )


@dataclass
class Holds:
    """What earlier runs have found."""

    proposals: dict[str, set[str]] = field(default_factory=dict)  # for each proposal, the rejections that hold it
    places: dict[str, dict[str, set[str]]] = field(default_factory=dict)  # the same by clean-up and place
    check_all: bool = False  # a proposal went though nothing near it changed, so look at each after every step

    def by_proposal(self) -> dict[str, set[str]]:
        """For each proposal that is held back whole or in part, the rejections that hold it."""
        found = {name: set(held) for name, held in self.proposals.items()}
        for name, places in self.places.items():
            found.setdefault(name, set()).update(*places.values())
        return found


class _Watch:
    """Tells which rejected proposals have gone, looking again only at those whose tensors have changed."""

    def __init__(self, scanner: Scanner, rejected: Iterable[str]) -> None:
        self._scanner = scanner
        self.absent = set(rejected)  # not offered so far, though a step may bring them
        self.present: set[str] = set()
        self._suspect: set[str] = set()
        self._saw: dict[ir.Value, set[str]] = {}
        self._counted: dict[ir.Value, set[str]] = {}

    def hear(self, changed: Iterable[ir.Value], recounted: Iterable[ir.Value]) -> None:
        for value in changed:
            self._suspect.update(self._saw.pop(value, ()), self._counted.pop(value, ()))
        for value in recounted:
            self._suspect.update(self._counted.pop(value, ()))

    def add_those_offered(self, names: Iterable[str]) -> None:
        found = {name for name in names if self._follow(name)}
        self.present |= found
        self.absent -= found

    def gone(self, *, check_all: bool = False) -> set[str]:
        """The proposals that have gone since the last call."""
        names, self._suspect = self.present if check_all else self._suspect & self.present, set()
        gone = {name for name in names if not self._follow(name)}
        self.present -= gone
        return gone

    def _follow(self, name: str) -> bool:
        """Whether a proposal is offered. If so, note the tensors that its match depends on."""
        scanner = self._scanner
        if (edit := offered_edit(scanner, name, afresh=True)) is None:
            return False
        for value in (edit.root, *scanner.workspace.seen):
            self._saw.setdefault(value, set()).add(name)
        for value in scanner.workspace.counted:
            self._counted.setdefault(value, set()).add(name)
        return True


class Run:
    """One attempt. It stands if `harmed` is false when its steps are through."""

    def __init__(self, session: Session, rules: Sequence[Rule], holds: Holds) -> None:
        self._scanner, self._holds = session.scanner, holds
        self._rules = sorted(rules, key=lambda rule: rule.phase)
        self._rejected = set(session.rejections)
        self._watch = _Watch(session.scanner, self._rejected)
        self.harmed = False

    def make(self, made: Callable[[Step], None]) -> None:
        listeners = self._scanner.workspace.listeners
        if self._rejected:
            listeners.append(self._watch.hear)
        try:
            self._watch.add_those_offered(self._rejected)
            for step in self._steps():
                made(step)
        finally:
            if self._rejected:
                listeners.remove(self._watch.hear)

    def _steps(self) -> Iterator[Step]:
        for _ in range(_MOST_ROUNDS):
            busy: list[Rule] = []
            for rule in self._rules:
                if busy and rule.phase > busy[-1].phase:
                    break
                revision = self._scanner.workspace.revision
                yield from self._clean_up(rule) if rule.grouped else self._blocks(rule)
                if self._scanner.workspace.revision != revision:
                    busy.append(rule)
                    self._check_all()
                if self.harmed and not self._watch.present:
                    return  # nothing more can be learnt from this run
            if not busy:
                return
        for rule in busy:  # these keep undoing one another's work
            self._scanner.stop(rule)

    def _is_open(self, name: str) -> bool:
        return name not in self._rejected and name not in self._holds.proposals

    def _blocks(self, rule: Rule) -> Iterator[Step]:
        for edit in self._scanner.sweep(rule):
            if self._is_open(proposal_id(rule, edit)):
                step = approve_edit(rule, edit)
                self._hold_if_harmful(step.id)
                yield step

    def _clean_up(self, rule: Rule) -> Iterator[Step]:
        if not self._is_open(name := f"{rule.name}@{EVERYWHERE}"):
            return
        spared = self._holds.places.get(name, {})
        culprits: dict[str, str] = {}  # for each rejected proposal that has gone, the place whose edit took it

        def made(place: str) -> None:
            culprits.update(dict.fromkeys(self._watch.gone(), place))

        if (step := clean_up(self._scanner, rule, spared, made)) is None:
            return
        self._watch.add_those_offered(culprits)  # a later edit of the same step may have brought it back
        for rejected in culprits.keys() - self._watch.present:
            self._holds.places.setdefault(name, {}).setdefault(culprits[rejected], set()).add(rejected)
            self.harmed = True
        self._hold_if_harmful(name)  # by the facts that it has sharpened, which no one place answers for
        yield step

    def _hold_if_harmful(self, name: str) -> None:
        if gone := self._watch.gone(check_all=self._holds.check_all):
            self._holds.proposals[name] = gone
            self.harmed = True

    def _check_all(self) -> None:
        """A rule that plans for the whole graph can lose a proposal through a change anywhere."""
        if self._watch.gone(check_all=True):
            self._holds.check_all = self.harmed = True
        self._watch.add_those_offered(self._watch.absent)

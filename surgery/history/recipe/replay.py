"""Write a snapshot's decisions as a recipe, and make a recipe's decisions again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial as bind
from typing import Any, Literal

from surgery.edits import HandEdit
from surgery.errors import SurgeryError
from surgery.history.approval import Approval, find, grouped_rule
from surgery.history.decisions import Made, Rejected, Replayed
from surgery.history.options import Options
from surgery.history.proposal import proposal_id
from surgery.history.recipe.document import OPTIONS, Entry, Recipe, Rejection, Source, read
from surgery.history.recipe.names import Finder, LostError, Recorder
from surgery.history.recipe.script import call_of
from surgery.history.snapshot import Snapshot
from surgery.history.store import Store
from surgery.history.teaching import with_blocks
from surgery.history.transaction import Transaction
from surgery.rewrite import Edit, Scanner
from surgery.rewrite.step import DoesNotApplyError, Step
from surgery.run.settings import Cancelled, Settings
from surgery.text import choose, counted

Kind = Literal["missing", "ambiguous", "refused", "already made"]


@dataclass(frozen=True)
class Problem:
    """A step of the recipe that was not made."""

    number: int
    step: str
    kind: Kind
    reason: str

    def __str__(self) -> str:
        return f"step {self.number}, {self.step}, is {self.kind}: {self.reason}"


@dataclass(frozen=True)
class Replay:
    steps: list[Step] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    idle: list[str] = field(default_factory=list)  # clean-ups of "every place" that found none in this model

    def __repr__(self) -> str:
        lines = [f"Replayed {counted(len(self.steps), 'step')}."]
        if self.idle:
            lines.append(f"Nothing was left to do for {', '.join(self.idle)}: already made, or not needed here.")
        return "\n".join([*lines, *(f"Left out: {problem}" for problem in self.problems)])


def record(snapshot: Snapshot) -> dict[str, Any]:
    """The recipe, as JSON data. A rejection whose proposal is gone is left out."""
    entries = [_entry_of(decision) for decision in snapshot.decisions]
    recorder = Recorder(snapshot.original, snapshot.base)
    for entry in entries:
        recorder.carry(entry)
    options = {name: getattr(snapshot.options, name) for name in OPTIONS}
    return Recipe(snapshot.name, options, entries, recorder.places, snapshot.options.blocks).to_json()


def _entry_of(decision: Made | Rejected) -> Entry:
    entry = Rejection(decision.proposal) if isinstance(decision, Rejected) else decision.step.action
    assert isinstance(entry, Entry)
    return entry


def replay(store: Store, source: Source, partial: bool = False, settings: Settings | None = None) -> Replay:
    """Try the recipe on a private copy, and commit it as one call."""
    recipe, snapshot = read(source), store.snapshot()
    transaction = snapshot.transaction()
    transaction.log.append(Replayed(transaction.call, recipe.model))
    # An option that the recipe leaves at its default stays as it is.
    chosen = {name: value for name, value in recipe.options.items() if value != getattr(Options, name)}
    if dropped := transaction.set_options(**chosen, blocks=with_blocks(snapshot.options, recipe.blocks)):
        lost = ", ".join(step.id for step in dropped)
        raise SurgeryError(f"With the recipe's options, these steps no longer apply: {lost}. Undo them first.")
    result = _Replayer(snapshot, transaction, recipe, settings or Settings()).run()
    if result.problems and not partial:
        raise SurgeryError(_summary(result, len(recipe.entries)))
    if len(transaction.log) > len(snapshot.log) + 1:
        store.commit(transaction, snapshot, "the replay")
    return result


class _Replayer:
    def __init__(self, snapshot: Snapshot, transaction: Transaction, recipe: Recipe, settings: Settings) -> None:
        self.snapshot, self.transaction, self.recipe, self.settings = snapshot, transaction, recipe, settings
        self.earlier = transaction.session.steps
        self.result = Replay()

    def run(self) -> Replay:
        entries, finder = self.recipe.entries, self._finder(self._present_name)
        repeated, still_in_effect = self._made_before()
        for number, entry in enumerate(entries, 1):
            self.settings.stop_if_cancelled()
            if self.settings.progress:
                self.settings.progress(number - 1, len(entries), f"Replaying {_title(entry)}")
            failure: tuple[Kind, str] | None = None
            try:
                carried = finder.carry(entry)
                if not (number in repeated and still_in_effect and isinstance(entry, HandEdit)):
                    self._decide(carried)
                    continue
            except Cancelled:
                raise
            except LostError as lost:
                failure = lost.kind, f"{lost}."
            except SurgeryError as error:
                failure = "missing" if isinstance(error, DoesNotApplyError) else "refused", str(error)
            if failure is None or number in repeated:
                self.result.problems.append(Problem(number, _title(entry), "already made", "`editor.steps` has it."))
            else:
                self.result.problems.append(Problem(number, _title(entry), *failure))
        return self.result

    def _finder(self, renamed: Callable[[str], str]) -> Finder:
        return Finder(self.snapshot.original, self.transaction.session.base, self.recipe.places, renamed)

    def _present_name(self, name: str) -> str:
        for step in self.earlier:
            name = step.renames.get(name, name)
        return name

    def _made_before(self) -> tuple[set[int], bool]:
        """The numbers of the entries that earlier steps have made, and whether no other hand edit came after them.

        After another hand edit it can make sense to make one again, as to set a weight back.
        """
        unmatched = Counter(call_of(step.action) for step in self.earlier)
        finder, numbers, calls = self._finder(lambda name: name), set(), set()
        for number, entry in enumerate(self.recipe.entries if self.earlier else (), 1):
            with suppress(LostError):
                carried = finder.carry(entry)
                if not isinstance(carried, Rejection) and unmatched[call := call_of(carried)]:
                    unmatched[call] -= 1
                    numbers.add(number)
                    calls.add(call)
        last_edit = next((step for step in reversed(self.earlier) if step.by_hand), None)
        return numbers, last_edit is None or call_of(last_edit.action) in calls

    def _decide(self, entry: Entry) -> None:
        if isinstance(entry, HandEdit):
            self._edit(entry)
            return
        scanner = self.transaction.session.scanner
        name = _as_offered(scanner, entry.proposal)
        if isinstance(entry, Rejection):
            self._reject(name)
            return
        choose("rule", name.partition("@")[0], list(scanner.rules))
        try:
            self.result.steps.append(self.transaction.approve(replace(entry, proposal=name)))
        except DoesNotApplyError:
            if grouped_rule(scanner, name) is None:
                raise
            self.result.idle.append(name)

    def _edit(self, edit: HandEdit) -> None:
        while not isinstance(result := self.transaction.start(edit), Step):
            from surgery.history.baselines import current_baseline

            baselines = bind(current_baseline, self.snapshot.after(self.transaction))
            edit = result(baselines, Settings(cancel=self.settings.cancel))
        self.result.steps.append(result)

    def _reject(self, name: str) -> None:
        session, (rule, _, place) = self.transaction.session, name.partition("@")
        if (proposal := find(session.scanner, name)) is not None:
            self.transaction.reject([proposal])
        elif not session.has_had_place(name):
            raise DoesNotApplyError(f"this model has no tensor {place!r}.")
        elif name not in session.rejections:  # a later step may bring the proposal
            title = session.scanner.rules[rule].title if rule in session.scanner.rules else rule
            self.transaction.add(Rejected(self.transaction.call, name, title))


def _as_offered(scanner: Scanner, name: str) -> str:
    """A block with several results is named after the first, which another order of the nodes makes another one."""
    rule, root = scanner.rules.get(name.partition("@")[0]), scanner.workspace.values.get(name.partition("@")[2])
    if rule is None or rule.grouped or root is None or find(scanner, name) is not None:
        return name
    edits = [found for found in scanner.findings(rule) if isinstance(found, Edit) and root in found.replaced]
    return proposal_id(rule, edits[0]) if len(edits) == 1 else name


def _title(entry: Entry) -> str:
    if not isinstance(entry, HandEdit):
        return f"{'approve' if isinstance(entry, Approval) else 'reject'} {entry.proposal}"
    names = [value for value in entry.arguments.values() if isinstance(value, str | list)]
    return f"{entry.name}({', '.join(repr(value)[:80] for value in names[:2])})"


def _summary(result: Replay, total: int) -> str:
    problems: Sequence[Problem] = result.problems
    lines = "".join(f"\n  {problem}" for problem in problems)
    way_out = "Remove those steps from the recipe, or call replay(recipe, partial=True) to make the others."
    if all(problem.kind == "already made" for problem in problems):
        if not result.steps:
            return "The recipe's steps are already made in this editor, so nothing was changed. See `editor.steps`."
        return f"Of the recipe's {total} steps, some are already made, so nothing was changed:{lines}\n{way_out}"
    if not any(step.changes and not step.by_hand for step in result.steps):
        way_out += " If this is the exported model, its steps are already made: replay it on the original."
    return (
        f"The recipe does not fit this model in {len(problems)} of its {total} steps, so nothing was changed:{lines}\n"
        f"{way_out}"
    )

"""The evidence for one proposal or step."""

from __future__ import annotations

from dataclasses import dataclass

from surgery.errors import SurgeryError
from surgery.history.baselines import checking
from surgery.history.proposal import Proposal
from surgery.history.snapshot import Snapshot
from surgery.history.store import Store
from surgery.parity.evidence import Evidence
from surgery.rewrite import Change
from surgery.rewrite.step import Step
from surgery.run.runner import Runner
from surgery.run.settings import Settings

_MOST_PREFETCHED = 100  # proposals


@dataclass(frozen=True, eq=False)
class _Pending:
    """A proposal's regions, which stay as they are when the model changes."""

    id: str
    rule: str
    exact: bool
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class Question:
    snapshot: Snapshot
    subject: Step | _Pending
    soon: list[str]  # the tensors that the rule's other proposals read, which cost no further run to capture now

    @staticmethod
    def about(store: Store, item: Proposal | Step | str) -> Question:
        name = getattr(item, "id", item)
        with store.lock:
            snapshot = store.snapshot()
            step = next((each for each in snapshot.steps if each.id == name), None)
            if step is not None and isinstance(item, Step):
                return Question(snapshot, step, [])
            proposals = [*store.findings().proposals, *store.findings().rejected]
            if (found := next((each for each in proposals if each.id == name), step)) is None:
                raise SurgeryError(
                    f"{name!r} is neither a proposal nor a step. See `editor.proposals` and `editor.steps`."
                )
            alike = [each for each in proposals if each.rule == found.rule][:_MOST_PREFETCHED]
            soon = [tensor for each in alike for change in each.changes for tensor in change.before.inputs]
            subject = found if isinstance(found, Step) else _Pending(found.id, found.rule, found.exact, found.changes)
            return Question(snapshot, subject, soon)

    def answer(self, settings: Settings) -> Evidence:
        with Runner(settings) as runner, checking(self.snapshot, runner) as (checker, history):
            found = checker.evidence(runner, history, self.subject, soon=self.soon)
        if found.verdict == "fail":
            self.snapshot.checks.failed_rules.setdefault(self.subject.rule, self.subject.id)
        return found

"""One call's decisions, made on a session. They count once the Store has committed them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from surgery import targets
from surgery.errors import SurgeryError
from surgery.history.approval import Approval, find, offered_edit
from surgery.history.approve_all import Holds, Run, why_left_out, why_not_approved
from surgery.history.checkpoints import Checkpoints
from surgery.history.decisions import (
    Decision,
    Dropped,
    Made,
    OptionSet,
    Placed,
    Rejected,
    Restored,
    own_targets,
    standing,
)
from surgery.history.options import Options
from surgery.history.proposal import Proposal
from surgery.history.session import Session
from surgery.rewrite import Edit, Rule
from surgery.rewrite.step import DoesNotApplyError, Step
from surgery.run.settings import check_callback

if TYPE_CHECKING:
    from surgery.edits import HandEdit, Measurement


class Transaction:
    def __init__(self, session: Session, log: Iterable[Decision], checkpoints: Checkpoints, call: int) -> None:
        self.session = session
        self.log = list(log)
        self.checkpoints = checkpoints
        self.call = call
        self.suspects: dict[str, set[str]] = {}  # for each proposal that `approve_all` held back, the rejections
        self._has_steps = False

    def approve(self, approval: Approval) -> Step:
        """Raises `DoesNotApplyError` if the model does not offer it."""
        self._save_before_first_step()
        return self._record(approval.run(self.session.scanner))

    def start(self, edit: HandEdit) -> Step | Measurement:
        """Make a hand edit, or return the measurement that has to come first."""
        self._save_before_first_step()
        with self._following_rejections():
            result = edit.start(self.session.scanner)
            return self._record(result) if isinstance(result, Step) else result

    def approve_offered(self, name: str) -> Step:
        try:
            with self._following_rejections():
                return self.approve(Approval(name))
        except DoesNotApplyError:
            raise self._not_offered(name) from None

    def reject_offered(self, name: str) -> None:
        if (proposal := find(self.session.scanner, name)) is None:
            raise self._not_offered(name)
        self.reject([proposal])

    def reject(self, proposals: Iterable[Proposal], *, by_tuning: bool = False) -> None:
        for each in proposals:
            if each.id not in self.session.rejections:
                self.add(Rejected(self.call, each.id, each.title, each.detail, each.nodes, by_tuning))

    def restore(self, name: str) -> None:
        if (rejection := self.session.rejections.get(name)) is None:
            raise SurgeryError(f"{name} is not rejected. `editor.rejected` lists those that are.")
        self.add(Restored(self.call, rejection))

    def add(self, decision: Rejected | Restored) -> None:
        self.session.note(decision)
        self.log.append(decision)

    def approve_all(
        self,
        names: str | Iterable[str] | None = None,
        progress: Callable[[Step], object] | None = None,
        check: Callable[[], object] | None = None,
        failed: Mapping[str, str] | None = None,
    ) -> list[Step]:
        """Approve these rules' exact proposals, but none that a rejection holds back.

        `progress` hears of each step that stays. `check` is called after every attempt, and may raise to stop.
        `failed` has the rules to leave out, each with a place where its evidence failed.
        """
        check_callback(progress, "step")
        named = self.session.options.named_rules(names)
        if names is not None and len(named) < len(self.session.options.rules()):
            for rule in named:
                if not rule.exact:
                    warnings.warn(why_not_approved(rule.name), stacklevel=3)
        wanted, holds = {rule.name for rule in named if rule.exact}, Holds()
        for name, place in (failed or {}).items():
            if name in wanted:
                wanted.remove(name)
                warnings.warn(why_left_out(name, place), stacklevel=3)
        self._save_before_first_step()
        start, done = len(self.log), len(self.session.made)
        final = not self.session.rejections  # no run can harm anything

        def made(step: Step) -> None:
            step = self._record(step)
            if check is not None:
                check()
            if progress is not None and final:
                progress(step)

        while True:
            rules = [rule for rule in self.session.scanner.rules.values() if rule.name in wanted]
            (run := Run(self.session, rules, holds)).make(made)
            if not run.harmed:
                break
            self.go_back_to(start)
        self.suspects |= holds.by_proposal()
        steps = self.session.steps[done:]
        if progress is not None and not final:
            for step in steps:
                progress(step)
        return steps

    def set_options(self, **chosen: Any) -> list[Step]:
        """Make the steps again with other options. Returns those that no longer apply, which are dropped."""
        old = self.session.options
        if "target" in chosen:
            chosen["target"] = targets.chosen(chosen["target"], own_targets(old, self.log))
        if (options := replace(old, **chosen)) == old:
            return []
        self._save_before_first_step()
        self.log += [OptionSet(self.call, name, value) for name, value in chosen.items() if value != getattr(old, name)]
        return self._drop_what_is_left_out(options)

    def drop(self, decisions: Collection[Made | Rejected]) -> list[Step]:
        """Put earlier decisions out of force. Returns the further steps that went because they needed them."""
        self._save_before_first_step()
        self.log += [Dropped(self.call, decision) for decision in decisions]
        return self._drop_what_is_left_out(self.session.options)

    def repeat(self, decision: Made) -> None:
        """Make a step of another history."""
        if self.session.repeat(decision):
            self.log.append(decision)

    def go_back_to(self, length: int) -> None:
        """Take back the steps that were made since the log had this length."""
        del self.log[length:]
        self.rebuild(self.session.options)

    def rebuild(self, options: Options) -> list[Placed]:
        """Bring the session into line with the log. Returns the decisions whose place is not in the model."""
        self.session, left_out = self.checkpoints.session_for(options, standing(self.log), self.session)
        return left_out

    def _drop_what_is_left_out(self, options: Options) -> list[Step]:
        made, left_out = self.session.made, self.rebuild(options)
        self.log += [Dropped(self.call, each) for each in left_out if not isinstance(each, Restored)]
        return [made[each] for each in left_out if isinstance(each, Made)]

    def _record(self, step: Step) -> Step:
        self.log.append(decision := self.session.record(step, self.call))
        return decision.step

    def _save_before_first_step(self) -> None:
        """Undo takes a call back whole, so only the state before it is worth a checkpoint."""
        if not self._has_steps:
            self._has_steps = True
            self.checkpoints.save_if_due(self.session)

    @contextmanager
    def _following_rejections(self) -> Iterator[None]:
        """Where the step gives a rejected block another id, as by handing its result's name on, reject that too."""
        scanner, rejected = self.session.scanner, dict(self.session.rejections)
        blocks = [name for name in rejected if (rule := scanner.rules.get(name.partition("@")[0])) and not rule.grouped]
        nodes = {name: edit.nodes for name in blocks if (edit := offered_edit(scanner, name)) is not None}
        yield
        for name, before in nodes.items():
            edit = offered_edit(scanner, name)
            if (edit is None or set(before).isdisjoint(edit.nodes)) and name in self.session.rejections:
                heirs = self._blocks_among(scanner.rules[name.partition("@")[0]], before)
                self.reject(heirs, by_tuning=rejected[name].by_tuning)

    def _blocks_among(self, rule: Rule, nodes: Sequence[str]) -> list[Proposal]:
        edits = (outcome for outcome in self.session.scanner.findings(rule) if isinstance(outcome, Edit))
        return [Proposal(rule, [edit]) for edit in edits if set(nodes).issuperset(edit.nodes)]

    def _not_offered(self, name: str) -> SurgeryError:
        done = any(step.id == name for step in self.session.steps)
        why = "is already approved" if done else "is not a proposal for the model as it is now"
        return SurgeryError(f"{name} {why}. `editor.proposals` lists the open ones.")

"""One model with the decisions that made it. The Store swaps it for another when it undoes a step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import onnx_ir as ir

from surgery import targets
from surgery.errors import SurgeryError
from surgery.graph import clone
from surgery.history.approval import Approval, offered_edit
from surgery.history.decisions import Made, Placed, Rejected, Restored
from surgery.history.options import Options
from surgery.history.proposal import EVERYWHERE, Proposal
from surgery.rewrite import Edit, NearMiss, Scanner, Workspace
from surgery.rewrite.step import Step
from surgery.rewrite.workspace import SavedWorkspace

_NODES_A_BLOCK = 40  # making one block again takes about as long as copying this many nodes


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A session as it was right after one of its steps."""

    base: ir.Model
    options: Options
    decisions: tuple[Placed, ...]
    made: Mapping[Made, Step]
    workspace: SavedWorkspace

    def copy(self) -> Checkpoint:
        return replace(self, workspace=self.workspace.copy())


class Session:
    def __init__(self, base: ir.Model, options: Options, saved: SavedWorkspace | None = None) -> None:
        self.base = base  # the original at the chosen opset, which is never changed
        self.options = options
        target = targets.load(options.target)
        if saved is None:
            self.workspace = Workspace(clone(base), options.target, target.withheld_ops, target.limits)
        else:
            self.workspace = Workspace.resume(saved, options.target, target.withheld_ops, target.limits)
        self.scanner = Scanner(self.workspace, options.rules())
        self.decisions: list[Placed] = []
        self.made: dict[Made, Step] = {}
        self.rejections: dict[str, Rejected] = {}  # by proposal id, also where the model does not offer it at present
        self.unsaved_work = 0  # what making the steps since the last checkpoint again would cost, in nodes copied
        self._step_ids: set[str] = set()
        self._proposals: dict[tuple[Edit, ...], Proposal] = {}

    @staticmethod
    def resume(checkpoint: Checkpoint) -> Session:
        """Go on from a checkpoint, which is used up."""
        session = Session(checkpoint.base, checkpoint.options, checkpoint.workspace)
        session.made = dict(checkpoint.made)
        session.set_decisions(checkpoint.decisions)
        session._step_ids = {step.id for step in session.made.values()}
        return session

    def checkpoint(self) -> Checkpoint:
        decisions = tuple(self.decisions[: self.last_step_count])
        return Checkpoint(self.base, self.options, decisions, dict(self.made), self.workspace.save())

    def model_while_unchanged(self) -> Callable[[], ir.Model | None]:
        """A function that gives the model as it is now, or None once a step has changed it."""
        workspace, revision = self.workspace, self.workspace.revision
        return lambda: workspace.model if workspace.revision == revision else None

    @property
    def last_step_count(self) -> int:
        """How many decisions there are up to and including the last step."""
        count = len(self.decisions)
        while count and not isinstance(self.decisions[count - 1], Made):
            count -= 1
        return count

    @property
    def steps(self) -> list[Step]:
        return list(self.made.values())

    def rejections_in_force(self) -> dict[str, Rejected]:
        """Those of `rejections` whose proposal is still there."""
        return {name: each for name, each in self.rejections.items() if offered_edit(self.scanner, name) is not None}

    def record(self, step: Step, call: int) -> Made:
        """Add a step that has run. A place that is rewritten again gets `#2` after its id."""
        name, count = step.id, 1
        while step.id in self._step_ids:
            count += 1
            step = replace(step, id=f"{name}#{count}")
        self._add(decision := Made(call, step), step)
        return decision

    def repeat(self, decision: Placed) -> bool:
        """Make a decision again. Returns False, and changes nothing, if its place is not in the model."""
        if isinstance(decision, Made):
            try:
                step = decision.step.action.run(self.scanner)
            except SurgeryError:
                return False
            self._add(decision, replace(step, id=decision.step.id))
        elif isinstance(decision, Rejected) and not self.has_had_place(decision.proposal):
            return False
        else:
            self.note(decision)
        return True

    def note(self, decision: Placed) -> None:
        """Add a decision to the list. Approving a rejected proposal overrules its rejection."""
        self.decisions.append(decision)
        if isinstance(decision, Rejected):
            self.rejections[decision.proposal] = decision
        elif isinstance(decision, Restored):
            self.rejections.pop(decision.rejection.proposal, None)
        elif isinstance(decision.step.action, Approval):
            self.rejections.pop(decision.step.action.proposal, None)

    def set_decisions(self, decisions: Iterable[Placed]) -> None:
        """Replace the list by one with the same steps."""
        self.decisions, self.rejections = [], {}
        for decision in decisions:
            self.note(decision)

    def has_had_place(self, proposal: str) -> bool:
        """Whether the tensor in a proposal's id is in the model, or was after an earlier step."""
        place = proposal.partition("@")[2]
        return place == EVERYWHERE or place in self.workspace.names_ever

    def _add(self, decision: Made, step: Step) -> None:
        self.note(decision)
        self.made[decision] = step
        self._step_ids.add(step.id)
        one_block = isinstance(step.action, Approval) and not self.scanner.rules[step.rule].grouped
        self.unsaved_work += _NODES_A_BLOCK if one_block else len(self.workspace.position)

    def first_block(self) -> Proposal | None:
        """The first proposal that is not a clean-up, found without a scan of the whole model."""
        for rule in self.scanner.rules.values():
            if not rule.grouped and (edit := self.scanner.first(rule)) is not None:
                return Proposal(rule, [edit])
        return None

    def findings(self) -> tuple[list[Proposal], list[NearMiss]]:
        """Every proposal, rejected ones too, and every near miss. Blocks come before clean-ups."""
        known: dict[tuple[Edit, ...], Proposal] = {}
        misses: list[NearMiss] = []
        for rule in sorted(self.scanner.rules.values(), key=lambda rule: rule.grouped):
            found = self.scanner.findings(rule)
            edits = [outcome for outcome in found if isinstance(outcome, Edit)]
            for group in [tuple(edits)] if rule.grouped and edits else [(edit,) for edit in edits]:
                known[group] = self._proposals.get(group) or Proposal(rule, group)
            if len(edits) < len(found):
                misses += _uncovered((miss for miss in found if isinstance(miss, NearMiss)), edits)
        self._proposals = known
        return list(known.values()), list(dict.fromkeys(misses))


def _uncovered(misses: Iterable[NearMiss], edits: Iterable[Edit]) -> list[NearMiss]:
    """The near misses that are not just parts of blocks which the same rule can rewrite whole."""
    covered = {name for edit in edits for name in edit.nodes}
    return [miss for miss in misses if not covered.issuperset(miss.nodes)]

"""One model with the decisions that made it: what an Editor swaps for another when it undoes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import clone
from surgery.history.decisions import Approval, Decision, approve_edit, grouped_rule, locate
from surgery.history.options import Options
from surgery.history.proposal import EVERYWHERE, Proposal, proposal_id
from surgery.rewrite import Edit, NearMiss, Rule, Scanner, Workspace
from surgery.rewrite.step import DoesNotApplyError, Step

_MOST_ROUNDS = 50


class Session:
    def __init__(self, base: ir.Model, options: Options, decisions: Iterable[Decision] = ()) -> None:
        """Replay `decisions` on a copy of `base`. The steps that no longer apply are left out, in `dropped`."""
        self.base = base
        self.options = options
        self.workspace = Workspace(clone(base), options.target, options.withheld_ops)
        self.scanner = Scanner(self.workspace, options.rules())
        self.decisions: list[Decision] = []
        self.dropped: list[Step] = []
        self._ids: Counter[str] = Counter()
        self._proposals: dict[tuple[Edit, ...], Proposal] = {}
        for decision in decisions:
            if decision.step is None:
                self.decisions.append(decision)
                continue
            try:
                step = decision.step.action.run(self.scanner)
            except SurgeryError:
                self.dropped.append(decision.step)
            else:
                name, _, repeat = decision.step.id.rpartition("#")
                name, count = (name, int(repeat)) if name == step.id else (decision.step.id, 1)
                self._ids[name] = max(self._ids[name], count)
                self.decisions.append(Decision(decision.batch, replace(step, id=decision.step.id)))

    @property
    def steps(self) -> list[Step]:
        return [decision.step for decision in self.decisions if decision.step is not None]

    @property
    def rejected_ids(self) -> set[str]:
        return {decision.rejected for decision in self.decisions if decision.rejected is not None}

    def record(self, step: Step, batch: int) -> Step:
        """Add a step that has run. A place that is rewritten again gets `#2` after its id."""
        self._ids[step.id] += 1
        if (count := self._ids[step.id]) > 1:
            step = replace(step, id=f"{step.id}#{count}")
        self.decisions.append(Decision(batch, step))
        return step

    def offers(self, proposal: str) -> bool:
        if (rule := grouped_rule(self.scanner, proposal)) is not None:
            return any(isinstance(outcome, Edit) for outcome in self.scanner.findings(rule))
        return locate(self.scanner, proposal) is not None

    def first_block(self) -> Proposal | None:
        """The first of the proposals, unless that is a clean-up."""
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
            # A part of a block that the same rule can rewrite whole is no news.
            if len(edits) < len(found):
                covered = {name for edit in edits for name in edit.nodes}
                misses += [miss for miss in found if isinstance(miss, NearMiss) and not covered.issuperset(miss.nodes)]
        self._proposals = known
        return list(known.values()), list(dict.fromkeys(misses))

    def approve_all(self, rules: list[Rule], batch: int, progress: Callable[[Step], None]) -> None:
        rejected = self.rejected_ids
        for _ in range(_MOST_ROUNDS):
            before = len(self.decisions)
            phase = 0
            for rule in sorted(rules, key=lambda rule: rule.phase):
                if rule.phase > phase and len(self.decisions) > before:
                    break
                phase = rule.phase
                for step in self._approve_rule(rule, rejected):
                    progress(self.record(step, batch))
            if len(self.decisions) == before:
                return
        for step in self.steps[before - len(self.decisions) :]:  # these rules keep undoing one another's work
            self.scanner.stop(self.scanner.rules[step.rule])

    def _approve_rule(self, rule: Rule, rejected: set[str]) -> Iterator[Step]:
        if not rule.grouped:
            edits = self.scanner.sweep(rule)
            yield from (approve_edit(rule, edit) for edit in edits if proposal_id(rule, edit) not in rejected)
        elif (name := f"{rule.name}@{EVERYWHERE}") not in rejected:
            try:
                yield Approval(name).run(self.scanner)
            except DoesNotApplyError:
                return

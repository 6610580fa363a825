"""The decisions made so far. The model is always the untouched base with their actions run in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from surgery.history.proposal import EVERYWHERE, describe, proposal_id
from surgery.rewrite import Change, Edit, Rule, Scanner, apply
from surgery.rewrite.step import DoesNotApplyError, Step


@dataclass(frozen=True)
class Approval:
    proposal: str  # its id

    def run(self, scanner: Scanner) -> Step:
        if (found := locate(scanner, self.proposal)) is not None:
            return approve_edit(*found)
        rule = grouped_rule(scanner, self.proposal)
        if rule is None or not (changes := [apply(edit) for edit in scanner.sweep(rule)]):
            raise DoesNotApplyError(f"{self.proposal} does not match the model as it is now.")
        return _step(rule, self.proposal, [change.label for change in changes], changes)


def grouped_rule(scanner: Scanner, proposal: str) -> Rule | None:
    """The rule of which this id names all the matches."""
    name, _, place = proposal.partition("@")
    rule = scanner.rules.get(name)
    return rule if rule is not None and rule.grouped and place == EVERYWHERE else None


def locate(scanner: Scanner, proposal: str) -> tuple[Rule, Edit] | None:
    """The one match that this id names, planned on the model as it is now."""
    name, _, place = proposal.partition("@")
    workspace, rule = scanner.workspace, scanner.rules.get(name)
    renamed = (value for value, was in workspace.former_names.items() if was == place and workspace.holds(value))
    if rule is None or rule.grouped or (root := next(renamed, None) or workspace.values.get(place)) is None:
        return None
    edit = scanner.fresh(rule, root)
    return (rule, edit) if isinstance(edit, Edit) else None


def approve_edit(rule: Rule, edit: Edit) -> Step:
    name = proposal_id(rule, edit)
    change = apply(edit)
    edit.workspace.settle()
    return _step(rule, name, [edit.detail], [change])


def _step(rule: Rule, name: str, details: Sequence[str], changes: Sequence[Change]) -> Step:
    return Step(name, rule.name, rule.title, describe(rule, details), rule.exact, tuple(changes), Approval(name))


@dataclass(frozen=True, eq=False)
class Decision:
    """An entry of the history: a step, or the id of a rejected proposal. One call's decisions share a `batch`."""

    batch: int
    step: Step | None = None
    rejected: str | None = None

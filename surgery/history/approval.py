"""Find a proposal by its id, and make its rewrite."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from surgery.history.proposal import EVERYWHERE, Proposal, describe, place_of, proposal_id
from surgery.rewrite import Change, Edit, Rule, Scanner, apply
from surgery.rewrite.lowered import has_lowerings
from surgery.rewrite.step import DoesNotApplyError, Step


@dataclass(frozen=True)
class Approval:
    """The action of an approved proposal."""

    proposal: str  # its id
    spared: tuple[str, ...] = ()  # the places that a clean-up leaves alone

    def run(self, scanner: Scanner) -> Step:
        step = self._made(scanner)
        workspace = scanner.workspace
        if step is None and has_lowerings(workspace.position):  # what is asked for by name may undo a lowering
            workspace.keeps_lowerings = False
            scanner.restart()
            try:
                step = self._made(scanner)
            finally:
                workspace.keeps_lowerings = True
                scanner.restart()
        if step is None:
            raise DoesNotApplyError(f"{self.proposal} does not match the model as it is now.")
        return step

    def _made(self, scanner: Scanner) -> Step | None:
        if (rule := grouped_rule(scanner, self.proposal)) is not None:
            return clean_up(scanner, rule, set(self.spared))
        if (site := _site(scanner, self.proposal)) is not None and isinstance(edit := scanner.fresh(*site), Edit):
            return approve_edit(site[0], edit)
        return None


def grouped_rule(scanner: Scanner, proposal: str) -> Rule | None:
    """The rule of which this id names all the matches."""
    name, _, place = proposal.partition("@")
    rule = scanner.rules.get(name)
    return rule if rule is not None and rule.grouped and place == EVERYWHERE else None


def _site(scanner: Scanner, proposal: str) -> tuple[Rule, ir.Value] | None:
    """The rule and the root tensor that the id of a single block names."""
    name, _, place = proposal.partition("@")
    workspace, rule = scanner.workspace, scanner.rules.get(name)
    renamed = (value for value, was in workspace.former_names.items() if was == place and workspace.holds(value))
    if rule is None or rule.grouped or (root := next(renamed, None) or workspace.values.get(place)) is None:
        return None
    return rule, root


def find(scanner: Scanner, proposal: str) -> Proposal | None:
    """The proposal that an id names, without a scan of the other rules. A tensor's new name will do as well."""
    if (rule := grouped_rule(scanner, proposal)) is not None:
        edits = [outcome for outcome in scanner.findings(rule) if isinstance(outcome, Edit)]
        return Proposal(rule, edits) if edits else None
    if (site := _site(scanner, proposal)) is not None and isinstance(edit := scanner.at(*site), Edit):
        return Proposal(site[0], [edit])
    return None


def offered_edit(scanner: Scanner, proposal: str, *, afresh: bool = False) -> Edit | None:
    """An edit of the proposal that has exactly this id, or None if the model offers no such proposal.

    With `afresh` the rule is tried last at that edit's place, so the workspace has what the match looked at.
    """
    if (rule := grouped_rule(scanner, proposal)) is not None:
        edit = scanner.any_edit(rule)
        site = None if edit is None else (rule, edit.root)
    else:
        site = _site(scanner, proposal)
    if site is None:
        return None
    outcome = scanner.fresh(*site) if afresh else scanner.at(*site)
    return outcome if isinstance(outcome, Edit) and proposal_id(site[0], outcome) == proposal else None


def approve_edit(rule: Rule, edit: Edit) -> Step:
    action = Approval(proposal_id(rule, edit))
    change = apply(edit)
    edit.workspace.settle()
    return _step(rule, action, [edit.detail], [change])


def clean_up(
    scanner: Scanner, rule: Rule, spared: Container[str], made: Callable[[str], None] = lambda place: None
) -> Step | None:
    """Make all of a grouped rule's edits but those at the `spared` places. Returns None if there are none."""
    changes, skipped = [], {}
    for edit in scanner.sweep(rule):
        if (place := place_of(edit)) in spared:
            skipped[place] = True
        else:
            changes.append(apply(edit))
            made(place)
    if not changes:
        return None
    action = Approval(f"{rule.name}@{EVERYWHERE}", tuple(skipped))
    return _step(rule, action, [change.label for change in changes], changes)


def _step(rule: Rule, action: Approval, details: Sequence[str], changes: Sequence[Change]) -> Step:
    detail = describe(rule, details)
    if action.spared:
        detail += f"; {len(action.spared):,} held back by a rejection"
    return Step(action.proposal, rule.name, rule.title, detail, rule.exact, tuple(changes), action)

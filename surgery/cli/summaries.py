"""What the commands print."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from surgery.cli.terminal import say
from surgery.text import counted

if TYPE_CHECKING:
    from surgery import Editor, Proposal, Report

_LISTED = 4  # proposals of one rule
_COLOURS = {"pass": "green", "fail": "red", "inconclusive": "yellow"}
_PROPOSAL_FIELDS = ("id", "rule", "title", "detail", "nodes", "exact", "becomes", "better_opset")


def findings(editor: Editor) -> dict[str, Any]:
    return {
        "proposals": [{field: getattr(each, field) for field in _PROPOSAL_FIELDS} for each in editor.proposals],
        "near_misses": [dataclasses.asdict(miss) for miss in editor.near_misses],
        "obstacles": [dataclasses.asdict(each) for each in editor.obstacles],
    }


def print_findings(editor: Editor) -> None:
    from surgery.editor import store_of
    from surgery.graph import count_ops

    proposals, misses = editor.proposals, editor.near_misses
    found = f"{counted(len(proposals), 'proposal')}, {counted(len(misses), 'near miss', 'near misses')}"
    ops = counted(count_ops(store_of(editor).model), "op")
    say(f"{editor.name}: {ops} at opset {editor.opset}; {found}", bold=True)
    by_rule: dict[str, list[Proposal]] = {}
    for proposal in proposals:
        by_rule.setdefault(proposal.rule, []).append(proposal)
    for rule, group in by_rule.items():
        say(f"\n{rule} ({len(group)}){'' if group[0].exact else ', changes results'}", bold=True)
        say(f"  {group[0].becomes}")
        shown = group if len(group) <= _LISTED + 1 else group[:_LISTED]
        for proposal in shown:
            say(f"  {proposal.id}  {proposal.detail}".rstrip())
        if len(shown) < len(group):
            say(f"  and {len(group) - len(shown)} more; --json lists them all")
    if misses:
        say("\nNear misses", bold=True)
    for miss in misses:
        say(f"  {miss.rule} at {miss.culprit}: {miss.reason}")
    if editor.obstacles:
        say(f"\nObstacles on {editor.target}", bold=True)
    _print_obstacles([dataclasses.asdict(each) for each in editor.obstacles], "  ")


def _print_obstacles(obstacles: Sequence[Mapping[str, Any]], indent: str) -> None:
    """One line for each reason, with the first node that it concerns."""
    places: dict[str, list[str]] = {}
    for each in obstacles:
        places.setdefault(f"{each['reason']}. {each['remedy']}.", []).append(each["node"] or "The model")
    for text, (first, *others) in places.items():
        say(f"{indent}{first}{f' and {len(others)} more' if others else ''}: {text}")


def print_rule_errors(editor: Editor) -> None:
    for message in editor.rule_errors.values():
        say(f"Warning: {message}", colour="yellow", error=True)


def print_steps(editor: Editor, report: Report) -> None:
    say(f"{editor.name}: {report.before.ops:,} → {counted(report.after.ops, 'op')} at opset {editor.opset}", bold=True)
    places: Counter[str] = Counter()
    for step in editor.steps:
        places[step.rule] += len(step.changes) or 1
    for rule, count in places.items():
        say(f"{count:>7,}  {rule}")
    say()


def print_held_back(editor: Editor, rules: Collection[str]) -> None:
    for proposal in editor.proposals:
        if proposal.held_back_by and proposal.exact and proposal.rule in rules:
            say(f"Held back {proposal.id}, since the recipe rejects {', '.join(proposal.held_back_by)}.")


def print_report(report: Report) -> None:
    if report.checked:
        say(f"{report.verdict.upper()}: {report.reason}", bold=True, colour=_COLOURS[report.verdict])
    else:
        say(report.reason)
    for note in report.notes:
        say(f"  {note}")
    for section in report.sections:
        if (line := f"{section.title}: {section.text}") != report.reason:
            say(f"  {line}".rstrip(": "))
        _print_obstacles(section.data.get("obstacles", ()), "    ")
        if section.command:
            say(f"    {section.command}")
    for file in report.files:
        say(f"Wrote {file}")

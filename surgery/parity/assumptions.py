"""What a comparison takes for granted, and what it found that no verdict turns on, as notes for the report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from surgery.graph import Size
from surgery.graph.ops import SHAPE_READERS
from surgery.graph.sizes import public_name
from surgery.parity.differences.difference import Difference, Kind
from surgery.parity.differences.tensors import clipped
from surgery.parity.evidence import capitalised
from surgery.run.program import Program
from surgery.text import counted, listing

_MOST_NOTES = 8  # of one kind
_EQUAL_SIZES = re.compile(r"(the sizes named '.*?') in .* are equal")


def shared_size_assumptions(before: Program, after: Program, differences: Sequence[Difference]) -> list[str]:
    """A clause for each size that several inputs call by one name, if a difference has to do with their sizes.

    Proofs and feeds both take such sizes to be equal, as the model declares, but no runtime holds a caller to it.
    """
    holders: dict[str, list[str]] = {}
    for name in before.inputs:
        for dim in before.shapes.get(name) or ():
            if isinstance(dim, Size) and (label := public_name(dim)):
                holders.setdefault(label, []).append(name)
    if not (shared := {label: names for label, names in holders.items() if len(names) > 1}):
        return []
    involved: set[str] = set()
    for index, side in enumerate((before, after)):
        ops = (op for difference in differences if (op := difference.ops[index]))
        sized = _following_sizes(side)
        involved |= _inputs_behind(side, (n for op in ops for n in op.outputs if not sized.isdisjoint((*op.inputs, n))))
    equated = {label: [name for name in names if name in involved] for label, names in shared.items()}
    return [f"the sizes named '{label}' in {_joined(names)} are equal" for label, names in equated.items() if names[1:]]


def merged(assumptions: Iterable[str]) -> list[str]:
    """Each once. Clauses on one size name, for different sets of inputs, become the one that covers them all."""
    groups: dict[str, set[str]] = {}
    for clause in assumptions:
        found = _EQUAL_SIZES.fullmatch(clause)
        groups.setdefault(f"{found[1]} in the inputs are equal" if found else clause, set()).add(clause)
    return [general if len(clauses) > 1 else clauses.pop() for general, clauses in groups.items()]


def _following_sizes(program: Program) -> set[str]:
    """The tensors that are computed from sizes, up to where they meet data."""
    sized: set[str] = set()
    for op in program.all_ops:
        if op.kind in SHAPE_READERS or not sized.isdisjoint(op.inputs):
            sized.update(name for name in op.outputs if op.kind in SHAPE_READERS or name not in program.activations)
    return sized


def _inputs_behind(program: Program, tensors: Iterable[str]) -> set[str]:
    reached = set(tensors)
    for op in reversed(program.all_ops):
        if not reached.isdisjoint(op.outputs):
            reached.update(op.reads)
    return reached & program.fed


def _joined(names: Sequence[str]) -> str:
    return f"{names[0]!r} and {names[1]!r}" if len(names) == 2 else listing(names, 4)


def caveats(differences: Sequence[Difference], assumptions: Sequence[str]) -> str:
    """A clause for a pass's reason on changed metadata and on what it assumes, or "" if there is neither."""
    keys = [each.subject for each in differences if each.kind is Kind.METADATA and each.change != "added"]
    parts = [f"the metadata {listing(map(clipped, keys), 2)} is lost or changed"] if keys else []
    if len(assumptions) > 1:
        parts.append(f"it rests on {len(assumptions)} assumptions, such as that {assumptions[0]}")
    elif assumptions:
        parts.append(f"it assumes that {assumptions[0]}")
    return ", and ".join(parts)


def assumption_notes(assumptions: Sequence[str]) -> list[str]:
    return _few([f"The verdict assumes that {clause}." for clause in assumptions], "assumption")


def difference_notes(differences: Sequence[Difference]) -> list[str]:
    """Sentences on lost or changed metadata, and on inputs with a default."""
    lost = [each.subject for each in differences if each.kind is Kind.INPUT and each.change == "removed"]
    gained = [each.subject for each in differences if each.kind is Kind.INPUT and each.change == "added"]
    metadata = [each for each in differences if each.kind is Kind.METADATA and each.change != "added"]
    notes = _few([f"{capitalised(each.text)}." for each in metadata], "metadata key")
    notes += _few([f"{capitalised(each.text)}." for each in differences if each.kind is Kind.DEFAULT], "default")
    if lost:
        inputs = counted(len(lost), "input")
        notes.append(
            f"{inputs} with a default can no longer be overridden ({listing(lost, 3)}); the defaults were used."
        )
    if gained:
        inputs = counted(len(gained), "input")
        notes.append(f"The edited model gained {inputs} with a default ({listing(gained, 3)}); the defaults were used.")
    return notes


def _few(notes: list[str], noun: str) -> list[str]:
    if len(notes) <= _MOST_NOTES:
        return notes
    return [*notes[:_MOST_NOTES], f"The JSON report lists {counted(len(notes) - _MOST_NOTES, f'more {noun}')}."]

"""What a check of one step or region found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from surgery.run.program import Program
from surgery.run.runner import Feed

Verdict = Literal["pass", "fail", "inconclusive"]
Finding = Literal["pass", "fail", "inconclusive", "measured"]


@dataclass(frozen=True, eq=False)
class Case:
    """The smallest pair of programs that shows a failure, each with its feed."""

    before: Program
    after: Program
    feeds: tuple[Feed, Feed]


@dataclass(frozen=True)
class Evidence:
    """`verdict` is "measured" for a step that is meant to change results, and has no `limit` then."""

    verdict: Finding
    reason: str
    error: float | None = None
    limit: float | None = None
    tensor: str = ""  # where `error` was found
    nodes: tuple[str, ...] = ()  # the region of that tensor, before
    edited_nodes: tuple[str, ...] = ()  # and after
    regions: int = 1
    runs: int = 0
    unreached: bool = False  # no input led there, so the outputs say nothing about it either
    case: Case | None = field(default=None, repr=False, compare=False)
    reached: tuple[str, ...] = ()  # what the trials were aimed at and did reach, such as "row 101 of 'table'"
    missed: tuple[str, ...] = ()  # what no trial reached, though an input of the model may
    assumptions: tuple[str, ...] = ()  # what the verdict rests on, such as "'mask' holds only 0 and 1"
    outputs_can_tell: bool = False  # it is inconclusive on its own, but the whole model's runs exercise it

    @property
    def open(self) -> bool:
        """Whether a difference was neither proved harmless nor exercised. Equal outputs cannot make up for that."""
        return self.verdict == "inconclusive" and (self.unreached or bool(self.missed) or not self.outputs_can_tell)


def figure(error: float | None) -> str:
    """An error with two digits, as in "1.2e-5"."""
    if error is None:
        return "not measured"
    return "0" if error == 0 else f"{error:.1e}".replace("e-0", "e-").replace("e+0", "e+")


def combined(parts: Sequence[Evidence]) -> Evidence:
    """The evidence for several regions: the first failure, else the first inconclusive one, else the worst pass."""
    if not parts:
        return Evidence("pass", "It changes nothing that is computed.", 0.0, 0.0, regions=0)
    failed = [part for part in parts if part.verdict == "fail"]
    unsure = sorted((part for part in parts if part.verdict == "inconclusive"), key=lambda part: not part.open)
    if troubled := failed or unsure:
        worst, lead = troubled[0], f"{len(troubled)} of {len(parts)} regions; the first"
    else:
        worst = max(parts, key=lambda part: (part.error or 0) / (part.limit or 1))
        lead = f"The worst of {len(parts)} regions"
    reason = f"{lead}: {uncapitalised(worst.reason)}" if len(parts) > 1 else worst.reason
    return replace(
        worst,
        reason=reason,
        regions=sum(part.regions for part in parts),
        runs=sum(part.runs for part in parts),
        reached=tuple(dict.fromkeys(aim for part in parts for aim in part.reached)),
        missed=tuple(dict.fromkeys(aim for part in parts for aim in part.missed)),
        assumptions=tuple(dict.fromkeys(text for part in parts for text in part.assumptions)),
    )


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]

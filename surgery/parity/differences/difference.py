"""One thing that differs between two models, and what became of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from surgery.run.program import Op


class Kind(StrEnum):
    OP = "op"
    WIRING = "wiring"
    ATTRIBUTE = "attribute"
    WEIGHT = "weight"
    DEFAULT = "default"
    INPUT = "input"
    OUTPUT = "output"
    OPSET = "opset"
    METADATA = "metadata"


class State(StrEnum):
    """From the worst to the best."""

    FAILED = "failed"
    OPEN = "open"  # neither proved harmless nor exercised
    EXERCISED = "exercised"  # inputs reached it, and the results agree
    PROVED = "proved"  # harmless, with no run


@dataclass(frozen=True)
class Difference:
    kind: Kind
    change: Literal["added", "removed", "changed"]
    text: str  # what differs, as in "alpha: 0.2 → 0.3"
    subject: str = ""  # the name of the attribute, weight, input, output, domain or metadata key
    place: str = ""  # the op in words, with the subgraphs and the function around it; empty for the model as a whole
    node: str = ""  # in the original
    edited_node: str = ""
    rows: tuple[int, ...] = ()  # the first of a weight's rows that differ
    state: State = State.OPEN
    region: str = ""  # the id of the region that decided the state
    ops: tuple[Op | None, Op | None] = field(default=(None, None), repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.place}: {self.text}" if self.place else self.text

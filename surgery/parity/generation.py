"""Generate with both decoders, and find where their tokens first part."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surgery.parity.evidence import Finding, figure
from surgery.run.inputs.prompts import Generation
from surgery.run.measure import Array


class Parting(NamedTuple):
    row: int
    step: int  # from 0, for the first new token
    before: int
    after: int
    margin: float  # by which the original's logit for its own token is the higher


@dataclass(frozen=True)
class TokenCheck:
    """The tokens that each model chose, as [row, step], after the original's tokens so far."""

    before: Array
    after: Array
    padding: list[int]  # of each prompt
    parting: Parting | None
    verdict: Finding  # on the logits
    error: float
    limit: float | None

    @staticmethod
    def of(
        want: Generation, got: Generation, mask: Array, verdict: Finding, error: float, limit: float | None
    ) -> TokenCheck:
        before, after, parting = want.tokens, got.tokens, None
        if len(places := np.argwhere(before.T != after.T)):
            step, row = map(int, places[0])
            old, new, logits = int(before[row, step]), int(after[row, step]), want.logits[row, step]
            parting = Parting(row, step, old, new, float(logits[old] - logits[new % len(logits)]))
        return TokenCheck(before, after, (mask == 0).sum(1).tolist(), parting, verdict, error, limit)

    @property
    def clause(self) -> str:
        if self.parting is None:
            return f"greedy generation gives the same {self.before.size} tokens"
        row, step, before, after, margin = self.parting
        tie = f", which tie to within rounding ({figure(margin)} apart)" if self.verdict == "pass" else ""
        return f"greedy generation first parts at new token {step + 1} of row {row}, with {after} for {before}{tie}"

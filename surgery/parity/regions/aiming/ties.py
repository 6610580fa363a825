"""Aim at equal values, where an op has to choose among them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from surgery.parity.regions.aiming.aim import Aim, Run, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.steering import Path
from surgery.run.program import Op

_CHOOSING = {"ArgMax": 0, "ArgMin": 0, "TopK": -1, "Hardmax": -1}  # each with its default axis
_ROUNDING = 1e-5


def tie_aims(domain: Domain) -> Iterator[Aim]:
    sides = domain.sides
    choices = [(s, op) for s, op in sides.each_differing() if op.kind in _CHOOSING and domain.roots(s, op.inputs[0])]
    for side, op in choices:
        yield Tie(domain, side, op, choices)


class Tie(Aim):
    def __init__(self, domain: Domain, side: int, op: Op, choices: list[tuple[int, Op]]) -> None:
        self.domain, self.side, self.op, self.choices, self.goal = domain, side, op, choices, f"a tie at {op}"
        own, partner = op in domain.sides.own[side], domain.sides.partner(side, op)
        self.required = own and (partner is not None or Path(domain, side, op.inputs[0]).key is not None)
        self.covers = (op,) if op.kind != "TopK" else ()
        ours, theirs = ([each.inputs[0] for where, each in choices if where == s] for s in (0, 1))
        self.watched = ours, theirs

    def reached(self, runs: Sequence[Run]) -> bool:
        steps = [found for run in runs if (found := _steps(run, self.side, self.op)) is not None]
        aimed = [found for run in runs if run.trial.tie and (found := _steps(run, self.side, self.op)) is not None]
        return any((found == 0).any() for found in aimed) or (bool(steps) and not any(found.size for found in steps))

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        domain = self.domain
        keys = [key for key in domain.variable if key in domain.roots(self.side, self.op.inputs[0])]
        keys = [key for key in keys if domain.like[key].dtype.kind not in "OUS"]
        for levels in ([0.0, 1.0], [1.0], [0.0]) if keys and attempt == 0 else ():
            changed = {key: domain.rng.choice(levels, domain.like[key].shape) for key in keys}
            yield Trial(self.goal, domain.tensors(changed), tie=self._is_clean)

    def _is_clean(self, run: Run) -> bool:
        """Whether rounding decided nothing: both sides see ties in the same places, and other values are far apart."""
        ties = []
        for side, op in self.choices:
            if (steps := _steps(run, side, op)) is not None:
                if ((steps > 0) & (steps < _ROUNDING)).any():
                    return False
                ties.append(bool((steps == 0).any()))
        return len(set(ties)) == 1


def _steps(run: Run, side: int, op: Op) -> Any:
    """The relative gaps between the values that an op has to put in order."""
    if (values := run.values[side].get(op.inputs[0])) is None:
        return None
    ordered = np.sort(np.moveaxis(values.astype(np.float64), op.get("axis", _CHOOSING[op.kind]), -1))
    with np.errstate(invalid="ignore"):
        steps = np.diff(ordered) / (np.abs(ordered).max(initial=0) or 1)
    return steps if op.kind == "TopK" else steps[..., :1] if op.kind == "ArgMin" else steps[..., -1:]

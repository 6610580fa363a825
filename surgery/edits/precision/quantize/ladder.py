"""Order the plans from the narrowest to float32, so that each next one removes the most harm for what it costs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from surgery.edits.precision.quantize.precisions import Precision
from surgery.edits.precision.quantize.record import Plan

# A rough time for each multiplication. It only orders the layers: plans are compared by their measured time.
PACE = {Precision.STATIC: 0.4, Precision.DYNAMIC: 0.4, Precision.BLOCKS8: 0.5, Precision.BLOCKS4: 0.3}
SIZE_WEIGHT = 2  # quantising leaves about half of the time and a quarter of the bytes, so a byte then counts double
_RUNGS = 64


class Option(NamedTuple):
    precision: Precision
    cost: float  # its share of the float model's time, plus its weighted share of the bytes
    harm: float


class Rung(NamedTuple):
    plan: Plan
    harm: float  # the sum of its layers'


def rungs(options: Sequence[Sequence[Option]]) -> list[Rung]:
    """Given each layer's options, plans at even steps of cost. The first is the cheapest, and float32 is left out."""
    state = [min(each, key=lambda option: option.cost) for each in options]
    moves = [(gain, number, option) for number, each in enumerate(options) for gain, option in _moves(each)]
    moves.sort(key=lambda move: -move[0])
    span = sum(max(option.cost for option in each) - now.cost for each, now in zip(options, state, strict=True))
    found, spent, passed = [_rung(state)], 0.0, 0
    for _, number, option in moves:
        spent += option.cost - state[number].cost
        if (reached := int(_RUNGS * spent / span)) > passed:
            found.append(_rung(state))
            passed = reached
        state[number] = option
    distinct = {rung.plan: rung for rung in (*found, _rung(state))}
    return [rung for plan, rung in distinct.items() if set(plan) != {Precision.FLOAT}]


def _rung(state: Sequence[Option]) -> Rung:
    return Rung(tuple(option.precision for option in state), sum(option.harm for option in state))


def _moves(options: Sequence[Option]) -> list[tuple[float, Option]]:
    """A layer's way from its cheapest option to its dearest, with the harm that each move removes for its cost."""
    now, moves = min(options, key=lambda option: option.cost), []
    while dearer := [option for option in options if option.cost > now.cost]:
        gain, now = max(((now.harm - each.harm) / (each.cost - now.cost), each) for each in dearer)
        moves.append((gain, now))
    return moves

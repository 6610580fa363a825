"""List the differences between two models, and say what became of each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from surgery.parity.align.pairing import Matcher, Pairing
from surgery.parity.differences.counterparts import Counterparts
from surgery.parity.differences.difference import Difference, State
from surgery.parity.differences.nodes import NodeDifferences
from surgery.parity.evidence import Evidence
from surgery.parity.regions.region import Region
from surgery.run.program import Op

_WORST_FIRST = list(State)


def node_differences(matcher: Matcher, pairing: Pairing) -> list[Difference]:
    return list(NodeDifferences(Counterparts(matcher, pairing)))


def settled(differences: Iterable[Difference], regions: Mapping[str, tuple[Region, Evidence]]) -> list[Difference]:
    """The differences, each open one in the state of the worst region that holds it. `regions` go by their id.

    The regions hold all that the outputs depend on and the pairing has not proved equal, so one that is in no region
    is harmless: nothing reads it, or it gives a constant, sizes or a tensor that the other model has too.
    """
    holding: dict[Op | str, list[str]] = {}
    for name, (region, _) in regions.items():
        sides = region.before, region.after
        parts: list[Op | str] = [op for side in sides for op in side.all_ops]
        parts += [tensor for side in sides for tensor in (*side.outputs, *side.used_weights)]
        for part in parts:
            holding.setdefault(part, []).append(name)
    states = {name: _state(evidence) for name, (_, evidence) in regions.items()}

    def settle(difference: Difference) -> Difference:
        parts: Sequence[Op | str] = [op for op in difference.ops if op] or [difference.subject]
        names = (name for part in parts for name in holding.get(part, ()))
        worst = min(names, key=lambda name: _WORST_FIRST.index(states[name]), default="")
        return replace(difference, state=states.get(worst, State.PROVED), region=worst)

    return [settle(difference) if difference.state is State.OPEN else difference for difference in differences]


def worst_first(differences: Iterable[Difference]) -> list[Difference]:
    """By state, and within each those of the model as a whole first."""
    return sorted(differences, key=lambda each: (_WORST_FIRST.index(each.state), bool(each.place)))


def _state(evidence: Evidence) -> State:
    if evidence.verdict == "fail":
        return State.FAILED
    return State.OPEN if evidence.open else State.EXERCISED

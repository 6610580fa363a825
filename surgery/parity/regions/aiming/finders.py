"""The list of functions that read aims at values from the two sides of a region."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from surgery.parity.regions.aiming.aim import Aim
from surgery.parity.regions.aiming.backstop import unexplained_aims
from surgery.parity.regions.aiming.boxes import box_aims
from surgery.parity.regions.aiming.conditions import condition_aims
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.lookups import lookup_aims
from surgery.parity.regions.aiming.magnitudes import magnitude_aims
from surgery.parity.regions.aiming.thresholds import threshold_aims
from surgery.parity.regions.aiming.ties import tie_aims
from surgery.parity.regions.aiming.trees import tree_aims

Finder = Callable[[Domain], Iterable[Aim]]

FINDERS: tuple[Finder, ...] = (
    threshold_aims,
    condition_aims,
    lookup_aims,
    tie_aims,
    tree_aims,
    box_aims,
    magnitude_aims,
)


def find_aims(domain: Domain) -> list[Aim]:
    """All that trials have to reach in a region, sizes aside."""
    if not domain.data or domain.sides.identical:
        return []
    aims = [aim for finder in FINDERS for aim in finder(domain)]
    return [*aims, *unexplained_aims(domain, {op for aim in aims for op in aim.covers})]

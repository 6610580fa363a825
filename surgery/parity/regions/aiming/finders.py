"""The list of functions that read aims from the two sides of a region."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from surgery.parity.regions.aiming.aim import Aim
from surgery.parity.regions.aiming.sides import Sides

Finder = Callable[[Sides], Iterable[Aim]]

FINDERS: tuple[Finder, ...] = ()


def find_aims(sides: Sides) -> list[Aim]:
    """All that trials have to reach in a region."""
    return [aim for finder in FINDERS for aim in finder(sides)]

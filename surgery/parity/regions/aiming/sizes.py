"""Aim at sizes and shapes, for many regions at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from surgery.parity.regions.region import Region, Tensors
from surgery.run.runner import Runner


@dataclass
class SizeFindings:
    trials: dict[str, Tensors] = field(default_factory=dict)  # captured from the original at other sizes, by label
    reached: tuple[str, ...] = ()
    missed: tuple[str, ...] = ()


def aim_at_sizes(runner: Runner, regions: Sequence[Region], seed: int) -> list[SizeFindings]:
    return [SizeFindings() for _ in regions]

"""Run a larger region on the tensors that made a part of it fail.

The larger region's own trials may never hold those values, and then its pass says nothing about the failure.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from surgery.parity.evidence import Case
from surgery.parity.regions.region import Region, Tensors


@dataclass(frozen=True)
class Counterexample:
    """Tensors on which a region fails, and that none of the model's feeds gives it."""

    tensors: Tensors
    feed: int | None  # one on which the region's inputs have these shapes

    @staticmethod
    def of(region: Region, case: Case | None) -> Counterexample | None:
        """None if the region fails on a feed's own tensors, which any larger region is run on too."""
        if case is None:
            return None
        sides = zip((region.before, region.after), region.keys, case.feeds, strict=True)
        tensors = {key: feed[name] for side, keys, feed in sides for name, key in zip(side.inputs, keys, strict=True)}
        captured = {key: region.captured(key) for key in tensors}
        feeds = sorted(set.intersection(*map(set, captured.values()))) if captured else []
        alike = [i for i in feeds if all(_shape(value) == _shape(captured[key][i]) for key, value in tensors.items())]
        if not tensors or any(all(_equal(value, captured[key][i]) for key, value in tensors.items()) for i in alike):
            return None
        return Counterexample(tensors, alike[0] if alike else None)

    def replay(self, region: Region) -> Region | None:
        """`region` with these tensors as its only trial, or None if its other inputs have no values that fit them."""
        keys = {*region.keys[0], *region.keys[1]}
        others = {key: region.captured(key) for key in keys - self.tensors.keys()}
        feed = -1 if self.feed is None else self.feed
        if not all(feed in values for values in others.values()):
            return None
        tensors = self.tensors | {key: values[feed] for key, values in others.items()}
        return replace(region, captured=lambda key: {0: tensors[key]}, free={}, only=None, origin=None)


def _shape(value: Any) -> tuple[int, ...] | None:
    return value.shape if isinstance(value, np.ndarray) else None


def _equal(a: Any, b: Any) -> bool:
    return not isinstance(a, np.ndarray) or a is b or np.array_equal(a, b, equal_nan=a.dtype.kind == "f")

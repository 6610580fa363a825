"""Figures that describe an output in the report. No verdict depends on them."""

from typing import Any

import numpy as np

from surgery.run import measure

DECADES = range(-9, 0)  # a histogram counts exact elements, those up to each of these powers of ten, and the rest
_EDGES = np.array([0.0, *(10.0**power for power in DECADES)])


def count_non_finite(values: list[Any]) -> int:
    floats = (leaf for value in values for leaf in measure.leaves(value) if measure.is_float(leaf))
    return sum(int(np.count_nonzero(~np.isfinite(measure.widen(leaf)))) for leaf in floats)


class Tally:
    """One output's figures over any number of feeds."""

    def __init__(self) -> None:
        self.non_finite = (0, 0)  # before and after
        self._counts = np.zeros(len(_EDGES) + 1, np.int64)
        self._are_scores = True
        self._firsts, self._fives = np.zeros(2), np.zeros(2)  # each a sum, and the number of rows

    def add(self, want: Any, got: Any) -> None:
        self.non_finite = self.non_finite[0] + count_non_finite([want]), self.non_finite[1] + count_non_finite([got])
        if measure.difference(want, got).fault is measure.Fault.TYPE_OR_SHAPE:
            return
        bins = np.searchsorted(_EDGES, measure.element_errors(want, got))
        self._counts += np.bincount(bins, minlength=len(self._counts))
        self._are_scores = self._are_scores and _are_class_scores(want)
        if self._are_scores:
            ours, theirs = (measure.widen(side).reshape(-1, want.shape[-1])[:256] for side in (want, got))
            self._firsts += int((ours.argmax(-1) == theirs.argmax(-1)).sum()), len(ours)
            if want.shape[-1] > 5:
                ours, theirs = (np.argpartition(-side, 4)[:, :5] for side in (ours, theirs))
                self._fives += sum(len({*a} & {*b}) for a, b in zip(ours, theirs, strict=True)) / 5, len(ours)

    @property
    def histogram(self) -> tuple[int, ...]:
        """How many elements have an error in each of the bins that `DECADES` bounds."""
        return tuple(map(int, self._counts))

    @property
    def top_k_agreement(self) -> tuple[float | None, float | None]:
        """For an output that looks like class scores: how often the best class agrees, and the best five."""
        first, five = (
            float(n / rows) if rows and self._are_scores else None for n, rows in (self._firsts, self._fives)
        )
        return first, five


def _are_class_scores(value: Any) -> bool:
    if not measure.is_float(value) or not value.size or value.shape[-1:] < (2,) or value.ndim not in (2, 3):
        return False
    return value.ndim == 2 or value.shape[-1] > 1024 or bool(np.allclose(measure.widen(value).sum(-1), 1, atol=1e-2))

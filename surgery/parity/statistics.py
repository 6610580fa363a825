"""Figures that describe an output in the report. No verdict depends on them."""

from typing import Any

import numpy as np

from surgery.run import measure

DECADES = range(-9, 0)  # a histogram counts exact elements, those up to each of these powers of ten, and the rest


def count_non_finite(values: list[Any]) -> int:
    floats = (leaf for value in values for leaf in measure.leaves(value) if measure.is_float(leaf))
    return sum(int(np.count_nonzero(~np.isfinite(measure.widen(leaf)))) for leaf in floats)


def error_histogram(pairs: list[tuple[Any, Any]]) -> tuple[int, ...]:
    """How many elements have an error in each of the bins that `DECADES` bounds."""
    edges = np.array([0.0, *(10.0**power for power in DECADES)])
    counts = np.zeros(len(edges) + 1, np.int64)
    for pair in pairs:
        counts += np.bincount(np.searchsorted(edges, measure.element_errors(*pair)), minlength=len(counts))
    return tuple(map(int, counts))


def top_k_agreement(pairs: list[tuple[Any, Any]]) -> tuple[float | None, float | None]:
    """For an output that looks like class scores: how often the best class agrees, and the best five."""
    firsts, fives = [], []
    for want, got in pairs:
        if not measure.is_float(want) or not want.size or want.shape[-1:] < (2,) or want.ndim not in (2, 3):
            return None, None
        if want.ndim == 3 and want.shape[-1] <= 1024 and not np.allclose(measure.widen(want).sum(-1), 1, atol=1e-2):
            return None, None
        rows = (measure.widen(side).reshape(-1, want.shape[-1])[:256] for side in (want, got))
        ours, theirs = rows
        firsts += list(ours.argmax(-1) == theirs.argmax(-1))
        ours, theirs = (np.argpartition(-side, min(4, side.shape[-1] - 1))[:, :5] for side in (ours, theirs))
        fives += [len({*a} & {*b}) / 5 for a, b in zip(ours, theirs, strict=True) if want.shape[-1] > 5]
    return float(np.mean(firsts)) if firsts else None, float(np.mean(fives)) if fives else None

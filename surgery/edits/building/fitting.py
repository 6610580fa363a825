"""How a picture of any size is fitted to the size that a model takes, and the same in NumPy for parity."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from surgery.graph import Array

FITTING = "surgery.fitting"  # in the `meta` of an input that `preprocess` resizes: its `Fitting`


@dataclass(frozen=True)
class Fitting:
    mode: str  # "stretch", "letterbox" or "crop"
    size: tuple[int, int]  # the model's height and width
    height_axis: int  # of the caller's picture; the width follows it
    crop_fraction: float = 1.0
    fill: float = 0.0
    antialias: bool = True

    @property
    def frame(self) -> tuple[int, int]:
        """The size that the resized picture fills, fits into or covers."""
        height, width = (math.floor(size / self.crop_fraction + 1e-6) for size in self.size)
        return height, width

    def placement(self, height: int, width: int) -> tuple[list[int], list[int]]:
        """The size of the resized picture, and where its first pixel lies in the model's input."""
        ratios = Fraction(self.frame[0], height), Fraction(self.frame[1], width)
        if self.mode == "letterbox":
            resized = [max(1, round(size * min(ratios))) for size in (height, width)]
        elif self.mode == "crop":
            resized = [math.floor(size * max(ratios)) for size in (height, width)]
        else:
            resized = list(self.size)
        return resized, [math.trunc((size - new) / 2) for size, new in zip(self.size, resized, strict=True)]

    def apply(self, pictures: Array) -> Array:
        """Fit pictures whose last two axes are the height and the width."""
        for axis, size, resized, start in zip((-2, -1), self.size, *self.placement(*pictures.shape[-2:]), strict=True):
            lines = np.moveaxis(pictures, axis, 0)
            fitted = np.full((size, *lines.shape[1:]), self.fill, np.float64)
            for index in range(max(start, 0), min(start + resized, size)):
                fitted[index] = self._sample(lines, index - start, len(lines) / resized)
            pictures = np.moveaxis(fitted, 0, axis)
        return pictures

    def _sample(self, lines: Array, index: int, step: float) -> Array:
        """One resized line: a triangle over the old ones, as wide as a step when it smooths."""
        centre, reach = (index + 0.5) * step, max(step, 1) if self.antialias else 1
        first, end = max(math.floor(centre - reach), 0), min(math.ceil(centre + reach), len(lines))
        weights = np.maximum(1 - np.abs(np.arange(first, end) + 0.5 - centre) / reach, 0)
        return np.asarray(np.average(lines[first:end], axis=0, weights=weights))

    def to_picture(self, boxes: Array, height: int, width: int) -> Array:
        """Corners x1, y1, x2, y2 in the model's input, as they lie in the caller's picture."""
        (rows, columns), (top, left) = self.placement(height, width)
        moved = (boxes - [left, top] * 2) * ([width / columns, height / rows] * 2)
        return np.asarray(np.clip(moved, 0, [width, height] * 2))

"""A tensor's planes as small pictures: feature maps, or the heat maps of attention."""

from __future__ import annotations

import base64
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from surgery.graph import Array
from surgery.run.program import KEEPS_VALUES, Program

NOT_FINITE = 255  # the levels below it are the colour scale
_PASSING = KEEPS_VALUES | {"Cast", "Where", "QuantizeLinear", "DequantizeLinear"}


def title_of(program: Program, name: str, rank: int) -> str:
    if rank >= 3 and _is_attention(program, name):
        return "Attention"
    return "Feature maps" if rank == 4 and any("Conv" in op.kind for op in program.all_ops) else "Heat map"


def _is_attention(program: Program, name: str) -> bool:
    """Whether a tensor is the result of a Softmax that weighs the rows of a matrix product."""
    op = program.producers.get(name)
    names = [name] if op is not None and op.kind == "Softmax" else []
    while names:
        for reader in program.readers.get(names.pop(), ()):
            if reader.kind in ("MatMul", "Einsum", "FusedMatMul"):
                return True
            names += reader.outputs if reader.kind in _PASSING else ()
    return False


def plane_axes(shape: Sequence[int], title: str) -> tuple[int, int] | None:
    """The two axes that a map spans, or None if the tensor is no more than a list of numbers."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    if len(long) < 2 or 0 in shape:
        return None
    channels_last = len(shape) == 4 and (shape[3] <= 4 < min(shape[1:3]) or shape[1] == shape[2] != shape[3] > 1)
    return (1, 2) if title == "Feature maps" and channels_last and shape[2] > 1 else (long[-2], long[-1])


def maps(sides: Sequence[Array], axes: tuple[int, int], start: int, count: int, pixels: int) -> dict[str, Any]:
    """Some planes of tensors of one shape. Each plane has a scale of its own, which its sides share."""
    moved = [np.moveaxis(side, axes, (-2, -1)) for side in sides]
    *leading, height, width = moved[0].shape
    total = math.prod(leading)
    start = max(0, min(start, total - 1))
    strides = [math.ceil(size / pixels) for size in (height, width)]
    planes = []
    for number in range(start, min(start + count, total)):
        index = np.unravel_index(number, leading) if leading else ()
        values = [side[index].astype(np.float64) for side in moved]
        finite = np.concatenate([each[np.isfinite(each)] for each in values])
        low, usual, high = (finite.min(), float(np.median(finite)), finite.max()) if finite.size else (0.0, 0.0, 0.0)
        others = iter(index)
        planes.append(
            {
                "number": number,
                "index": f"[{', '.join(':' if a in axes else str(next(others)) for a in range(sides[0].ndim))}]",
                "low": f"{low:.4g}",
                "high": f"{high:.4g}",
                "levels": [_levels(_shrunk(each, strides, usual), low, high) for each in values],
                "isFinite": finite.size == sum(each.size for each in values),
            }
        )
    size = [math.ceil(width / strides[1]), math.ceil(height / strides[0])]
    return {"planes": planes, "total": total, "size": size, "shape": [height, width], "shrunk": max(strides) > 1}


def _shrunk(plane: Array, strides: Sequence[int], usual: float) -> Array:
    """The value of each block that is farthest from the usual one, so that no peak, dark stroke or NaN is lost."""
    highest = lowest = plane
    for axis, stride in enumerate(strides):
        starts = np.arange(0, plane.shape[axis], stride)
        highest, lowest = np.maximum.reduceat(highest, starts, axis), np.minimum.reduceat(lowest, starts, axis)
    with np.errstate(all="ignore"):
        return np.where(usual - lowest > highest - usual, lowest, highest)


def _levels(plane: Array, low: float, high: float) -> str:
    with np.errstate(all="ignore"):
        levels = np.rint((plane / 2 - low / 2) / (high / 2 - low / 2 or 1) * (NOT_FINITE - 1))
    return base64.b64encode(np.where(np.isfinite(plane), levels, NOT_FINITE).astype(np.uint8).tobytes()).decode()

"""A weight's values as pages of a table, and as a file."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from surgery.errors import SurgeryError
from surgery.graph import Array

ROWS, COLUMNS = 16, 5
_LONGEST_TEXT = 60


def _trimmed(array: Array) -> Array:
    """Without the last axes of size 1, which would make a 1x1 convolution's weight one long column."""
    while array.ndim > 1 and array.shape[-1] == 1:
        array = array[..., 0]
    return array


def page(array: Array, row: int, column: int) -> dict[str, Any]:
    """The page that holds a cell. The last long axis runs along the columns, and those before it down the rows."""
    array = _trimmed(array)
    leading, width = array.shape[:-1], array.shape[-1] if array.ndim else 1
    if array.ndim == 1:  # a vector is folded into rows, so that a page is not a single line
        height, width = math.ceil(array.size / COLUMNS), min(width, COLUMNS)
    else:
        height = math.prod(leading)
    row, column = (max(0, min(at, end - 1)) // n * n for at, end, n in ((row, height, ROWS), (column, width, COLUMNS)))
    rows, columns = range(row, min(row + ROWS, height)), range(column, min(column + COLUMNS, width))

    def line(at: int) -> list[str]:
        if array.ndim < 2:
            return [str(at * width) if array.ndim else "", *map(_text, array.reshape(-1)[at * width :][:width])]
        index = np.unravel_index(at, leading)
        return [", ".join(map(str, index)), *map(_text, array[index][columns.start : columns.stop])]

    return {
        "head": ["", *(f"+{at}" if array.ndim == 1 else str(at) for at in columns)],
        "rows": [line(at) for at in rows],
        "at": [row, column],
        "size": [height, width],
        "step": [ROWS, COLUMNS],
    }


def cell_at(array: Array, index: str) -> tuple[int, int]:
    """The row and column of a typed index. Axes that are left out are at 0."""
    try:
        given = [int(part) for part in index.strip(" []()").replace(",", " ").split()]
        place = [range(size)[at] for size, at in zip(array.shape, given + [0] * (array.ndim - len(given)), strict=True)]
    except (ValueError, IndexError):
        last = ", ".join(str(size - 1) for size in array.shape)
        raise SurgeryError(f"{index.strip()!r} is not an index of this weight. The last one is {last}.") from None
    array = _trimmed(array)
    place = place[: array.ndim]
    if array.ndim < 2:
        return divmod(sum(place), COLUMNS)
    return int(np.ravel_multi_index(place[:-1], array.shape[:-1])), place[-1]


def _text(value: Any) -> str:
    """A float has the fewest digits that give it back."""
    if isinstance(value, np.generic):
        value = _in_a_numpy_type(np.asarray(value))[()]
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:_LONGEST_TEXT]


def _in_a_numpy_type(array: Array) -> Array:
    """A `.npy` file cannot name bfloat16, float8 or a 4-bit type. The wider type holds each value exactly."""
    if array.dtype.type.__module__ == "numpy":
        return array.astype(bytes) if array.dtype.kind == "O" else array
    return array.astype(np.float32 if "float" in array.dtype.name else np.uint8 if "u" in array.dtype.name else np.int8)


def save(array: Array, file: Path) -> str:
    """Returns what to say about the file's type, if that is not the weight's."""
    try:
        np.save(file, saved := _in_a_numpy_type(array), allow_pickle=False)
    except OSError as error:
        raise SurgeryError(f"Cannot write {file}: {error.strerror}. Check the disk's free space.") from error
    widened = saved.dtype != array.dtype and array.dtype.kind != "O"
    return f"NumPy has no {array.dtype.name}, so the file holds the same values as {saved.dtype}." if widened else ""

"""Keep captured tensors in memory, or in a temporary file once they are many."""

from __future__ import annotations

import tempfile
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from surgery.run.measure import Array, leaves
from surgery.run.scratch import temporary_space

MEMORY = 2**28  # bytes of tensors kept in memory; the rest go to a temporary file


class TensorStore:
    """Tensors by name and feed."""

    def __init__(self) -> None:
        self.values: dict[str, dict[int, Any]] = {}
        self.size = 0
        self._file: _SpillFile | None = None

    @property
    def has_room(self) -> bool:
        return self.size < MEMORY

    def put(self, name: str, index: int, value: Any) -> None:
        if self.size > MEMORY and isinstance(value, np.ndarray) and value.nbytes > 2**16 and value.dtype.kind != "O":
            with temporary_space():
                self._file = self._file or _SpillFile()
                value = self._file.write(value)
        else:
            self.size += size_of(value)
        self.values.setdefault(name, {})[index] = value

    def get(self, name: str) -> dict[int, Any]:
        found = self.values.get(name, {})
        return {index: value.read() if isinstance(value, _OnDisk) else value for index, value in found.items()}

    def first_feed(self) -> TensorStore:
        """A store that shares this one's tensors of the first feed."""
        first = TensorStore()
        first.values = {name: {0: values[0]} for name, values in self.values.items() if 0 in values}
        return first


class _SpillFile:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="surgery-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, value: Array) -> _OnDisk:
        offset = self.file.seek(0, 2)
        self.file.write(value.ravel().view(np.uint8).data)
        self.file.flush()
        return _OnDisk(self, offset, value.dtype, value.shape, value.nbytes)


@dataclass(frozen=True)
class _OnDisk:
    place: _SpillFile
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    nbytes: int

    def read(self) -> Array:
        self.place.file.seek(self.offset)
        return np.frombuffer(self.place.file.read(self.nbytes), self.dtype).reshape(self.shape)


def size_of(value: Any) -> int:
    return value.nbytes if isinstance(value, np.ndarray) else sum(leaf.nbytes for leaf in leaves(value))

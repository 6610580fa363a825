"""Keep captured tensors in memory, or in a temporary file once they are many."""

from __future__ import annotations

import mmap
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

    def of_feed(self, index: int) -> TensorStore:
        """A store that shares this one's tensors of one feed, as those of its only feed."""
        one = TensorStore()
        one.values = {name: {0: values[index]} for name, values in self.values.items() if index in values}
        return one


class _SpillFile:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(prefix="surgery-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self._mapped: mmap.mmap | None = None

    def mapped(self, end: int) -> mmap.mmap:
        """The file up to `end` at least. Mapping it costs nothing for a tensor of which only the shape is read."""
        if self._mapped is None or len(self._mapped) < end:
            self._mapped = mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._mapped

    def write(self, value: Array) -> _OnDisk:
        offset = self.file.seek(-self.file.seek(0, 2) % 64, 2)  # aligned for any element type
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
        data = self.place.mapped(self.offset + self.nbytes)
        return np.frombuffer(data, self.dtype, self.nbytes // self.dtype.itemsize, self.offset).reshape(self.shape)


def size_of(value: Any) -> int:
    return value.nbytes if isinstance(value, np.ndarray) else sum(leaf.nbytes for leaf in leaves(value))

"""Keep captured tensors in memory, or in a temporary file once they are many."""

from __future__ import annotations

import tempfile
from typing import IO, Any

import numpy as np

from surgery.run.measure import leaves
from surgery.run.scratch import temporary_space

MEMORY = 2**28  # bytes of tensors kept in memory; the rest go to a temporary file


class TensorStore:
    """Tensors by name and feed."""

    def __init__(self) -> None:
        self.values: dict[str, dict[int, Any]] = {}
        self.size = 0
        self._file: IO[bytes] | None = None

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    @property
    def has_room(self) -> bool:
        return self.size < MEMORY

    def put(self, name: str, index: int, value: Any) -> None:
        if self.size > MEMORY and isinstance(value, np.ndarray) and value.nbytes > 2**16 and value.dtype.kind != "O":
            with temporary_space():
                self._file = self._file or tempfile.TemporaryFile(prefix="surgery-")  # noqa: SIM115
                offset = self._file.seek(0, 2)
                self._file.write(value.tobytes())
                self._file.flush()
            value = _OnDisk(offset, value.dtype, value.shape, value.nbytes)
        else:
            self.size += size_of(value)
        self.values.setdefault(name, {})[index] = value

    def get(self, name: str) -> dict[int, Any]:
        return {index: self._read(value) for index, value in self.values.get(name, {}).items()}

    def _read(self, value: Any) -> Any:
        if not isinstance(value, _OnDisk):
            return value
        assert self._file
        self._file.seek(value.offset)
        return np.frombuffer(self._file.read(value.nbytes), value.dtype).reshape(value.shape)


class _OnDisk:
    def __init__(self, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...], nbytes: int) -> None:
        self.offset, self.dtype, self.shape, self.nbytes = offset, dtype, shape, nbytes


def size_of(value: Any) -> int:
    return value.nbytes if isinstance(value, np.ndarray) else sum(leaf.nbytes for leaf in leaves(value))

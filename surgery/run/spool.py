"""Keep values in a temporary file, and sequences whose items are made only when they are read."""

from __future__ import annotations

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar, overload

from surgery.run.scratch import temporary_space

T = TypeVar("T")


class Spool:
    """A file without a name, which goes when the last of its values does."""

    def __init__(self) -> None:
        with temporary_space():
            self._file = tempfile.TemporaryFile(prefix="surgery-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def put(self, value: object) -> Spooled:
        with self._lock, temporary_space():
            offset = self._file.seek(0, 2)
            pickle.dump(value, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        return Spooled(self, offset)

    def read(self, offset: int) -> Any:
        with self._lock:
            self._file.seek(offset)
            return pickle.load(self._file)


class Spooled:
    def __init__(self, spool: Spool, offset: int) -> None:
        self._spool, self._offset = spool, offset

    def __call__(self) -> Any:
        return self._spool.read(self._offset)


class Lazy(Sequence[T], Generic[T]):
    """Each item is made anew whenever it is read, and none is kept."""

    def __init__(self, makers: Sequence[Callable[[], T]] = ()) -> None:
        self.makers = makers

    def __len__(self) -> int:
        return len(self.makers)

    def __iter__(self) -> Iterator[T]:
        return (make() for make in self.makers)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> T | Self:
        return type(self)(self.makers[index]) if isinstance(index, slice) else self.makers[index]()


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """At most that many items, at even distances from the first on."""
    return items if len(items) <= most else [items[index * len(items) // most] for index in range(most)]


def batches(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))

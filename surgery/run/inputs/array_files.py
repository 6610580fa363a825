"""Read `.npy` and `.npz` files. Large arrays are mapped, so that a sample costs the memory of a sample."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import threading
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from surgery.errors import SurgeryError
from surgery.run.measure import Array
from surgery.run.scratch import temporary_space

UNNAMED = "arr_0"  # what `numpy.savez` calls an array that it is given without a name
_LARGE = 2**23  # bytes
_ADVICE = "Save the arrays with numpy.savez(path, name=array, ...)"
_DAMAGE = (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


class ArrayFiles:
    """Keeps the file that was read last, since its samples are asked for one after the other."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._arrays: dict[str, Array | Path] = {}
        self._folder: Path | None = None
        self._lock = threading.RLock()

    def names(self, path: Path) -> list[str]:
        """The one array of an `.npy` file is `UNNAMED`."""
        with self._lock, _reading(path):
            if path != self._path:
                self._arrays, self._path = self._open(path), path
            return list(self._arrays)

    def array(self, path: Path, name: str) -> Array:
        with self._lock, _reading(path):
            if name not in self.names(path):
                raise SurgeryError(f"{path} no longer holds {name!r}. Give the inputs again.")
            found = self._arrays[name]
            return np.load(found, mmap_mode="r") if isinstance(found, Path) else found

    def _open(self, path: Path) -> dict[str, Array | Path]:
        with path.open("rb") as file:
            if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
                return {UNNAMED: path if path.stat().st_size > _LARGE else np.load(path, allow_pickle=False)}
            if not zipfile.is_zipfile(file):
                raise SurgeryError(f"{path} is not an .npz file, an .npy file or a picture. {_ADVICE}.")
            with zipfile.ZipFile(file) as archive:
                self._clear()
                return {each.filename.removesuffix(".npy"): self._member(archive, each) for each in archive.infolist()}

    def _member(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array | Path:
        with archive.open(member) as source:
            if member.file_size <= _LARGE:
                return np.lib.format.read_array(source, allow_pickle=False)
            with temporary_space():
                if self._folder is None:
                    self._folder = Path(tempfile.mkdtemp(prefix="surgery-"))
                    weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
                with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as copy:
                    shutil.copyfileobj(source, copy)
        return Path(copy.name)

    def _clear(self) -> None:
        self._path = None
        for copy in self._folder.iterdir() if self._folder else ():
            with contextlib.suppress(OSError):  # Windows keeps a file that is still mapped
                copy.unlink()


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SurgeryError(f"Cannot read the arrays in {path}: {error.strerror or error}. Check the path.") from error
    except _DAMAGE as error:
        pickled = "pickle" in str(error) or "Python objects" in str(error)
        cause = "holds pickled objects, which are never loaded" if pickled else f"is damaged ({error})"
        raise SurgeryError(f"{path} {cause}. {_ADVICE}, with plain arrays.") from error

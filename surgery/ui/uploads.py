"""Files that the page sends in chunks. Each drop gets a new folder, so an upload never replaces anything."""

from __future__ import annotations

import itertools
import shutil
import weakref
from pathlib import Path

from surgery.errors import SurgeryError

FOLDER = "surgery-uploads"


class Uploads:
    def __init__(self) -> None:
        self._unfinished: set[str] = set()
        # This also runs when the kernel ends, for what a closed page has left behind.
        self.close = weakref.finalize(self, _delete, self._unfinished)

    def begin(self, name: str) -> str:
        """A new folder for the file of this name, and any that come with it, under the working one."""
        stem = Path(_plain(name)).stem.strip(". ") or "model"
        for number in itertools.count(1):
            folder = Path.cwd() / FOLDER / (stem if number == 1 else f"{stem}-{number}")
            try:
                folder.parent.mkdir(exist_ok=True)
                if not folder.exists():
                    folder.mkdir()
                    break
            except OSError as error:
                raise SurgeryError(f"Cannot create {folder}: {error.strerror}. Work in another folder.") from error
        self._unfinished.add(str(folder))
        return str(folder)

    def write(self, folder: str, name: str, offset: int, size: int, data: bytes) -> None:
        """Add a chunk to a file, which gets its own name only once all `size` bytes are there."""
        file = self.path(folder, name)
        partial = file.with_name(".partial")
        try:
            with partial.open("ab" if offset else "wb") as opened:
                if opened.tell() != offset:
                    raise SurgeryError(f"A part of {name} was lost on the way. Drop it again.")
                opened.write(data)
            if offset + len(data) == size:
                partial.replace(file)
        except OSError as error:
            raise SurgeryError(f"Cannot write {file}: {error.strerror}. Check the disk's free space.") from error

    def path(self, folder: str, name: str) -> Path:
        if folder not in self._unfinished:
            raise SurgeryError("That upload has ended. Drop the files again.")
        return Path(folder, _plain(name))

    def keep(self, folder: str) -> None:
        self._unfinished.discard(folder)

    def discard(self, folder: str) -> None:
        """Delete an upload that was not kept."""
        if folder in self._unfinished:
            self._unfinished.remove(folder)
            shutil.rmtree(folder, ignore_errors=True)


def _delete(folders: set[str]) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _plain(name: str) -> str:
    if Path(name).name != name or name in ("", "..") or "\0" in name:
        raise SurgeryError(f"{name!r} is not a file's name. Rename it, and drop it again.")
    return name

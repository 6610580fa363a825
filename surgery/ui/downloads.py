"""The files that a workbench has written, which are the only ones that its page may download."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from surgery.errors import SurgeryError

CHUNK_BYTES = 4 * 2**20  # Jupyter drops a message to the kernel of over 10 MB.


class Downloads:
    def __init__(self) -> None:
        self._versions: dict[str, tuple[int, int, int]] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def scratch_file(self, name: str) -> Path:
        """A path for a file that is written only to be downloaded. Write it, then `offer` it. `close` deletes it."""
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="surgery-downloads-")
        return Path(tempfile.mkdtemp(dir=self._scratch.name), name)

    def close(self) -> None:
        if self._scratch is not None:
            self._scratch.cleanup()

    def offer(self, files: Iterable[Path]) -> None:
        """Let the page download these files, for as long as they stay as they are now."""
        for file in files:
            self._versions[str(file)] = _version(file.stat())

    def read(self, file: str, offset: int) -> tuple[int, bytes]:
        """The size of an offered file, and one chunk of it."""
        if file not in self._versions:
            raise SurgeryError(f"This workbench did not write {file}, so it cannot be downloaded here.")
        try:
            with Path(file).open("rb") as opened:
                status = os.fstat(opened.fileno())
                if _version(status) != self._versions[file]:
                    raise SurgeryError(f"{file} has changed since it was exported. Export again.")
                opened.seek(min(max(offset, 0), status.st_size))
                return status.st_size, opened.read(CHUNK_BYTES)
        except OSError as error:
            raise SurgeryError(f"Cannot read {file}: {error.strerror}. Export again.") from error


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns

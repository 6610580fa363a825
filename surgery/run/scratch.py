"""Temporary files, with a clear error where the temporary folder is full or gone."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from surgery.errors import SurgeryError


@contextmanager
def temporary_space() -> Iterator[None]:
    """Turn an error in writing a temporary file into a `SurgeryError`."""
    try:
        yield
    except OSError as error:
        gone = isinstance(error, FileNotFoundError)
        way_out = "Create it again and repeat the call" if gone else "Free some space there"
        raise SurgeryError(
            f"The check cannot write to {tempfile.gettempdir()}: {error.strerror or error}. "
            f"{way_out}, or set TMPDIR to a folder with room."
        ) from error


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A new folder, which is removed at the end of the block."""
    with temporary_space():
        folder = tempfile.TemporaryDirectory(prefix="surgery-", ignore_cleanup_errors=True)
    with folder as name:
        yield Path(name)

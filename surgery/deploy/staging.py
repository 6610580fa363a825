"""The hidden folder in which an export is written and checked, before it is moved into place."""

import contextlib
import hashlib
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

_PREFIX = ".surgery-export-"
_ABANDONED_SECONDS = 7 * 24 * 3600


@contextlib.contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A new folder beside `path`. Those that killed exports left behind are removed."""
    for old in path.parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if _is_abandoned(old):
                shutil.rmtree(old)
    folder = path.with_name(f"{_PREFIX}{os.getpid()}-{_process_space()}-{secrets.token_hex(4)}")
    # Not one of tempfile's: on Windows, files keep its owner-only permissions when they are moved out.
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _is_abandoned(folder: Path) -> bool:
    """A process id means nothing in another container or on another machine, so there only age can tell."""
    import psutil

    if owner := re.fullmatch(rf"{re.escape(_PREFIX)}(\d+)-{_process_space()}-\w+", folder.name):
        return not psutil.pid_exists(int(owner[1]))
    return time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS


def _process_space() -> str:
    """A name for the processes that share their ids with this one."""
    parts = [platform.node()]
    with contextlib.suppress(OSError):  # only Linux has these
        parts += [str(Path("/proc/self/ns/pid").readlink()), Path("/proc/sys/kernel/random/boot_id").read_text()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]

"""Hand memory that is no longer used back to the system."""

import contextlib
import ctypes
import gc
import sys


def release_unused() -> None:
    """glibc keeps freed blocks for the process, which after reading a large model is hundreds of megabytes."""
    gc.collect()
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # other C libraries lack it
            ctypes.CDLL(None).malloc_trim(0)

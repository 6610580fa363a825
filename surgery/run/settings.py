"""How a caller wants a check to be run."""

import inspect
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

from surgery.errors import SurgeryError

Progress = Callable[[int, int, str], object]
TIMEOUT_SECONDS = 600.0


class Cancelled(SurgeryError):
    """The caller stopped the work."""


@dataclass(frozen=True)
class Settings:
    tolerance: float | None = None
    seed: int = 0
    timeout: float = TIMEOUT_SECONDS  # for one run of a model
    stepwise: bool | None = None  # None: as SURGERY_DEBUG says
    progress: Progress | None = None
    cancel: threading.Event | None = None
    ncnn_files: bool = False  # an export for ncnn keeps the .param and .bin that it checks
    engine: bool = False  # an export for TensorRT keeps the engine that it builds

    def __post_init__(self) -> None:
        if self.tolerance is not None and not _is_amount(self.tolerance):
            raise SurgeryError(f"The tolerance must be a relative error such as 1e-3, not {self.tolerance!r}.")
        if not (_is_amount(self.seed) and isinstance(self.seed, int)):
            raise SurgeryError(f"The seed must be a whole number from 0 up, not {self.seed!r}.")
        if not (_is_amount(self.timeout) and self.timeout):
            raise SurgeryError(f"The timeout must be a number of seconds above 0, not {self.timeout!r}.")
        check_callback(self.progress, "done", "total", "text")
        if self.cancel is not None and not hasattr(self.cancel, "is_set"):
            raise SurgeryError(f"cancel must be a threading.Event, not {self.cancel!r}.")

    def stop_if_cancelled(self) -> None:
        if self.cancel is not None and self.cancel.is_set():
            raise Cancelled("Cancelled. Nothing was changed or written.")


def check_callback(progress: object, *arguments: str) -> None:
    """Refuse a `progress` that cannot be called with these arguments, before any work is done."""
    if not progress:
        return
    try:
        inspect.signature(progress).bind(*arguments)  # type: ignore[arg-type]
    except ValueError:  # a built-in function, such as print, need not have a signature
        return
    except TypeError:
        raise SurgeryError(
            f"progress must be a function that can be called as progress({', '.join(arguments)}), not {progress!r}."
        ) from None


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf

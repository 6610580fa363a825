"""Evidence that an edited model computes what the original does."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from surgery.parity.comparison import compare
    from surgery.parity.evidence import Evidence
    from surgery.parity.report.contents import Section
    from surgery.parity.report.report import Report
    from surgery.run.settings import Cancelled

__all__ = ["Cancelled", "Evidence", "Report", "Section", "compare"]

# Loaded on first use, since the worker process imports this package too.
_HOMES = {
    "Cancelled": "run.settings",
    "Evidence": "parity.evidence",
    "Report": "parity.report.report",
    "Section": "parity.report.report",
    "compare": "parity.comparison",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"surgery.{_HOMES[name]}"), name)

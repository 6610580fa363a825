"""Keep the first call short: most of it would go to imports and to the garbage collector."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

# onnx-ir imports these for its own arithmetic on sizes, which we do not use. They take as long as all the rest.
_ON_DEMAND = ("sympy", "onnx_ir._symbolic_shapes")


class _StandIn(ModuleType):
    """Imports the module of its name when it is first used."""

    def __getattr__(self, attribute: str) -> Any:
        _withdraw(self)
        return getattr(importlib.import_module(self.__name__), attribute)


def _withdraw(stand_in: _StandIn) -> None:
    if sys.modules.get(stand_in.__name__) is stand_in:
        del sys.modules[stand_in.__name__]


def import_libraries() -> None:
    """Import onnx-ir without SymPy. Only onnx-ir keeps the stand-ins: any other import gets the real module."""
    if "onnx_ir" in sys.modules:
        return
    stand_ins = [_StandIn(name) for name in _ON_DEMAND if name not in sys.modules]
    sys.modules.update({each.__name__: each for each in stand_ins})
    try:
        with collector_paused(all_stays=True):
            importlib.import_module("onnx_ir")
    finally:
        for each in stand_ins:
            _withdraw(each)


@contextlib.contextmanager
def collector_paused(*, all_stays: bool = False) -> Iterator[None]:
    """A graph is very many small objects, and one sweep over them takes longer than a click may.

    `all_stays` says that what is made inside is not garbage, which spares it the sweeps for young objects too.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if all_stays and not gc.get_freeze_count():
            gc.freeze()  # With the next line, this moves every object to the oldest generation.
            gc.unfreeze()
        if was_enabled:
            gc.enable()

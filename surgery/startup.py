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


class _LazyModule(ModuleType):
    """Imports the module of its name when it is first used."""

    def __getattr__(self, attribute: str) -> Any:
        _unregister(self)
        return getattr(importlib.import_module(self.__name__), attribute)


def _unregister(lazy: _LazyModule) -> None:
    if sys.modules.get(lazy.__name__) is lazy:
        del sys.modules[lazy.__name__]


def import_libraries() -> None:
    """Import onnx-ir without SymPy. Only onnx-ir keeps the lazy modules: any other import gets the real module."""
    if "onnx_ir" in sys.modules:
        return
    lazy_modules = [_LazyModule(name) for name in _ON_DEMAND if name not in sys.modules]
    sys.modules.update({each.__name__: each for each in lazy_modules})
    try:
        with collector_paused(all_stays=True):
            importlib.import_module("onnx_ir")
    finally:
        for each in lazy_modules:
            _unregister(each)


@contextlib.contextmanager
def collector_paused(*, all_stays: bool = False) -> Iterator[None]:
    """Pause the garbage collector, since one pass over a graph's many small objects is a delay that a user notices.

    `all_stays` says that the objects made inside are long-lived, so the passes over young objects skip them too.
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

"""What the worker process does for `LoadedModels`: hold several loaded models, run them and time them."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from surgery.graph.runtime import session

Feed = Mapping[str, Any]


class Loadable(Protocol):
    """A model, and the runtime that is to run it."""

    @property
    def title(self) -> str: ...
    @property
    def threads(self) -> int: ...
    def open(self) -> Callable[[Feed], dict[str, Any]]: ...


_loaded: dict[int, Callable[[Feed], dict[str, Any]]] = {}


def load(slot: int, model: Loadable) -> None:
    _loaded[slot] = model.open()


def unload(slots: Sequence[int]) -> None:
    for slot in slots:
        _loaded.pop(slot, None)
    gc.collect()


def run(slot: int, feed: Feed) -> dict[str, Any]:
    return _loaded[slot](feed)


def rounds(
    slots: Sequence[int], feed: Feed, cpu: bool, seconds: float, least: int, most: int
) -> list[dict[int, float]]:
    """Seconds for each slot, round after round. The order turns, so that no model always follows the same other."""
    clock = time.process_time if cpu else time.perf_counter
    deadline, found = time.monotonic() + seconds, list[dict[int, float]]()
    while len(found) < least or (len(found) < most and time.monotonic() < deadline):
        turn = len(found) % len(slots) if len(slots) > 2 else 0
        times = {}
        for slot in [*slots[turn:], *slots[:turn]]:
            start = clock()
            _loaded[slot](feed)
            times[slot] = clock() - start
        found.append(times)
    return found


def trace(file: Path, feed: Feed, optimize: bool, threads: int, seconds: float) -> tuple[Path, Path]:
    """Run under ONNX Runtime's profiler. Returns its trace, and the graph that it really ran."""
    ran = file.with_name("ran.onnx")
    loaded = session(
        file,
        optimize,
        threads,
        {"session.optimized_model_external_initializers_file_name": "ran.data"},
        enable_profiling=True,
        profile_file_prefix=str(file.with_name("trace")),
        optimized_model_filepath=str(ran),
    )
    deadline = time.monotonic() + seconds
    for count in range(20):
        if count < 3 or time.monotonic() < deadline:
            loaded.run(None, feed)
    return Path(loaded.end_profiling()), ran

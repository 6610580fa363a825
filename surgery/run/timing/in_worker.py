"""What the worker process does for `LoadedModels`: hold several loaded models, run them and time them."""

import gc
import random
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from surgery.graph.runtime import session

Feed = Mapping[str, Any]

_QUICK = 0.005  # seconds for one run


class Loadable(Protocol):
    """A model, and the runtime that is to run it."""

    @property
    def title(self) -> str: ...
    @property
    def threads(self) -> int: ...
    def open(self) -> Callable[[Feed], dict[str, Any]]: ...


_loaded: dict[int, Callable[[Feed], dict[str, Any]]] = {}


def load(slot: int, model: Loadable) -> float:
    """Returns the CPU seconds that it took."""
    start = time.process_time()
    _loaded[slot] = model.open()
    return time.process_time() - start


def reload(models: Mapping[int, Loadable]) -> None:
    """Make new sessions in this order, once the old ones are gone."""
    for slot in models:
        del _loaded[slot]
    _loaded.update({slot: model.open() for slot, model in models.items()})


def unload(slots: Sequence[int]) -> None:
    for slot in slots:
        _loaded.pop(slot, None)
    gc.collect()


def run(slot: int, feed: Feed) -> dict[str, Any]:
    return _loaded[slot](feed)


def rounds(
    slots: Sequence[int], feed: Feed, cpu: bool, seconds: float, least: int, most: int
) -> list[dict[int, float]]:
    """Seconds for each slot, round after round.

    A fixed order would give one model the same place in whatever repeats, such as the allocator's turns, so it is
    shuffled. A quick model runs once more before it is timed, to have the processor's caches as it has them alone.
    """
    clock = time.process_time if cpu else time.perf_counter
    deadline, found = time.monotonic() + seconds, list[dict[int, float]]()
    rng, order = random.Random(0), list(slots)
    while len(found) < least or (len(found) < most and time.monotonic() < deadline):
        if len(found) % 2:
            order.reverse()
        else:
            rng.shuffle(order)
        times, quick = {}, bool(found) and max(found[-1].values()) < _QUICK
        for slot in order:
            if quick:
                _loaded[slot](feed)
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

"""Load models side by side in the worker process, in any runtime, to run or to time them."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from surgery.errors import SurgeryError
from surgery.run.failure import Failure
from surgery.run.measure import describe
from surgery.run.runner import Feed, Runner
from surgery.run.timing import in_worker
from surgery.run.timing.latency import Latency, Timing

_slots = itertools.count()
MOST_ROUNDS = 300
_MOST_SESSIONS = 4


class RuntimeFailedError(SurgeryError):
    """A runtime did not load or run a model."""


class LoadedModels:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._models: dict[int, in_worker.Loadable] = {}
        self._load_seconds: dict[int, float] = {}
        self._warm: set[tuple[int, int]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(SurgeryError):
            self.unload(*self._models)

    def load(self, model: in_worker.Loadable) -> int:
        slot = next(_slots)
        self._load_seconds[slot] = self._call(model.title, in_worker.load, slot, model)
        self._models[slot] = model
        return slot

    def unload(self, *slots: int) -> None:
        if held := [slot for slot in slots if self._models.pop(slot, None)]:
            self.runner.call(in_worker.unload, held)

    def run(self, slot: int, feed: Feed) -> Feed:
        results: Feed = self._call(self._models[slot].title, in_worker.run, slot, feed)
        self._warm.add((slot, id(feed)))
        return results

    def time(
        self, slots: Mapping[str, int], feed: Feed, seconds: float, least: int, most: int = MOST_ROUNDS
    ) -> Latency:
        """Warm up, then time the named models in turn: for `seconds`, within these numbers of rounds.

        Where a session's memory lies makes it a little faster or slower for as long as it lives. So models that load
        quickly are timed in several sessions, which are made in the opposite order each time.
        """
        order = list(slots.values())
        first = self._models[order[0]]
        # One thread's CPU time is its latency, without what other programs add. Windows counts it in steps of 16 ms.
        cpu = first.threads == 1 and os.name != "nt"
        count, sessions = self._session_count(order, seconds, least), []
        for turn in range(count):
            if turn:
                anew = {slot: self._models[slot] for slot in (order[::-1] if turn % 2 else order)}
                self._call(first.title, in_worker.reload, anew)
            cold = bool(turn) or any((slot, id(feed)) not in self._warm for slot in order)
            self._call(first.title, in_worker.rounds, order, feed, cpu, seconds / count / 10, int(cold), 5)
            limits = math.ceil(least / count), math.ceil(most / count)
            sessions.append(self._call(first.title, in_worker.rounds, order, feed, cpu, seconds / count, *limits))
        self._warm.update((slot, id(feed)) for slot in order)
        timings = [
            Timing(name, tuple(1e3 * times[slot] for each in sessions for times in each), tuple(map(len, sessions)))
            for name, slot in slots.items()
        ]
        optimised = getattr(first, "optimize", True)
        runtime = first.title + ("" if optimised else " without its graph optimisation")
        inputs = {name: describe(value) for name, value in feed.items()}
        return Latency(tuple(timings), runtime, first.threads, "CPU" if cpu else "wall-clock", inputs)

    def _session_count(self, slots: Sequence[int], seconds: float, least: int) -> int:
        """An even number, so that no model is loaded first more often than last, or else 1."""
        cost = sum(self._load_seconds[slot] for slot in slots)
        counts = (count for count in (_MOST_SESSIONS, 2) if (count - 1) * cost <= seconds / 2 and count <= least)
        return next(counts, 1) if len(slots) > 1 else 1

    def _call(self, title: str, function: Callable[..., Any], *arguments: Any) -> Any:
        answer = self.runner.call(function, *arguments)
        if isinstance(answer, Failure):
            message = answer.message.replace("ONNX Runtime", title) if answer.lost else answer.message
            raise RuntimeFailedError(message)
        return answer

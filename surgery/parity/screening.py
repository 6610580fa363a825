"""Compare outputs feed by feed, and keep only what a verdict needs: the worst feed of each output, and totals."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from surgery.parity.statistics import Tally
from surgery.run import measure
from surgery.run.failure import Failure
from surgery.run.inputs.trial import Trial
from surgery.run.runner import Feed

Pair = tuple[Any, Any]  # one output on one feed: as wanted, and as it came


def severity(found: measure.Difference) -> tuple[bool, float]:
    """A new NaN fails even where a step is meant to change results, so it ranks above any other fault."""
    return found.fault is measure.Fault.NEW_NON_FINITE, found.error


class Screen:
    """With `any_width`, a float output may have another width than the wanted one."""

    def __init__(self, names: Iterable[str], *, any_width: bool = False) -> None:
        self.tallies = {name: Tally() for name in names}
        self.any_width, self.streamed = any_width, 0
        self._held: dict[Trial, Feed] = {}
        self._worst: dict[str, tuple[tuple[bool, float], Trial, Feed]] = {}

    def hold(self, trial: Trial, got: Feed) -> None:
        self._held[trial] = got
        for name, tally in self.tallies.items():
            tally.add(*self.pair(name, trial, got))

    def add(self, trial: Trial, got: Feed) -> None:
        """Count a feed, which stays in memory only as long as it is the worst for some output."""
        self.streamed += 1
        for name, tally in self.tallies.items():
            tally.add(*(pair := self.pair(name, trial, got)))
            rank = severity(measure.difference(*pair))
            if name not in self._worst or rank > self._worst[name][0]:
                self._worst[name] = rank, trial, got

    @property
    def worst(self) -> dict[Trial, Feed]:
        """Of the feeds that were added."""
        return {trial: got for _, trial, got in self._worst.values()}

    @property
    def results(self) -> dict[Trial, Feed]:
        return self._held | self.worst

    def pair(self, name: str, trial: Trial, got: Feed) -> Pair:
        assert not isinstance(trial.outputs, Failure)
        a, b = trial.outputs[name], got[name]
        return a, b.astype(a.dtype) if self.any_width and measure.is_float(a) and measure.is_float(b) else b

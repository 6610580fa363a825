"""Measured times, and what can be concluded from them."""

from __future__ import annotations

import itertools
import json
import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from surgery.tables import html_table, text_table
from surgery.text import counted, sentences

FORMAT, VERSION = "surgery-latency", 1
# Two sessions of one file can differ for as long as they live, which more rounds do not average out.
SESSION_NOISE = 0.02
LEAST_ROUNDS = 6  # with fewer, no interval reaches 95%
COLUMNS = ("Model", "Min ms", "Max ms", "Average ms", "Median ms", "Ratio", "95% interval", "Finding")


@dataclass(frozen=True)
class Ratio:
    """The median of one model's time over another's in the same round, with a 95% interval for it."""

    median: float
    low: float
    high: float
    rounds: int

    @property
    def finding(self) -> str:
        if self.rounds < LEAST_ROUNDS:
            return "too few runs to tell"
        if self.low <= 1 <= self.high or abs(self.median - 1) < SESSION_NOISE:
            return "within the noise"
        return "faster" if self.median < 1 else "slower"

    def __str__(self) -> str:
        return f"{self.median:.3f} ({self.low:.3f} to {self.high:.3f})"


@dataclass(frozen=True)
class Timing:
    name: str
    milliseconds: tuple[float, ...]
    sessions: tuple[int, ...] = ()  # how many of the runs, in order, each session of the model made

    @property
    def min(self) -> float:
        return min(self.milliseconds)

    @property
    def max(self) -> float:
        return max(self.milliseconds)

    @property
    def average(self) -> float:
        return statistics.fmean(self.milliseconds)

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)

    def over(self, other: Timing) -> Ratio:
        """The interval is the sign test's, which assumes nothing about the shape of the noise.

        It is widened to hold each session's own median, since a difference has to show in all of them.
        """
        ratios = [max(a, 1e-9) / max(b, 1e-9) for a, b in zip(self.milliseconds, other.milliseconds, strict=True)]
        ends = itertools.pairwise([0, *itertools.accumulate(self.sessions)])
        medians = [statistics.median(ratios[start:end]) for start, end in ends]
        ratios.sort()
        count, outside = len(ratios), 0  # `outside` ratios lie beyond each end of the interval
        tail = 1 + count  # of the 2**count patterns of signs, those with at most `outside + 1` on one side
        while 40 * tail <= 2**count:  # 2.5% at each end
            outside += 1
            tail += math.comb(count, outside + 1)
        low, high = min([ratios[outside], *medians]), max([ratios[-1 - outside], *medians])
        return Ratio(statistics.median(ratios), low, high, count)


@dataclass(frozen=True)
class TokenTimes:
    """A decoder's two kinds of run: a prompt on an empty cache, and one token on a full one."""

    first: Latency
    next: Latency
    prompt_length: int
    cache_length: int
    batch: int

    @property
    def first_ms(self) -> list[float]:
        """For each model, the time to the first token."""
        return [timing.median for timing in self.first.timings]

    @property
    def per_second(self) -> list[float]:
        """For each model, the tokens a second after the first, over all rows of the batch."""
        return [1e3 * self.batch / max(timing.median, 1e-9) for timing in self.next.timings]

    def __str__(self) -> str:
        runs = {
            f"The first token, for a prompt of {self.prompt_length}": self.first,
            f"Each further one, on a cache of {self.cache_length}": self.next,
        }
        return " ".join(f"{what}: {_medians(latency)}" for what, latency in runs.items())

    def to_dict(self) -> dict[str, Any]:
        sizes = {"prompt_length": self.prompt_length, "cache_length": self.cache_length, "batch": self.batch}
        return sizes | {"first": self.first.to_dict()["models"], "next": self.next.to_dict()["models"]}


@dataclass(frozen=True, repr=False)
class Latency:
    """Made by `surgery.bench`. Ratios are to the first model."""

    timings: tuple[Timing, ...]
    runtime: str
    threads: int
    clock: str
    inputs: Mapping[str, str]
    tokens: TokenTimes | None = None  # of a decoder
    remark: str = ""
    interleaved: bool = True

    @property
    def ratios(self) -> list[Ratio]:
        """One for each model after the first. Models that were timed apart have none: the machine may have changed."""
        return [timing.over(self.timings[0]) for timing in self.timings[1:] if self.interleaved]

    def followed_by(self, later: Latency) -> Latency:
        """The two measurements in one table."""
        tokens = None
        if self.tokens is not None and later.tokens is not None:
            first, following = (
                self.tokens.first.followed_by(later.tokens.first),
                self.tokens.next.followed_by(later.tokens.next),
            )
            tokens = replace(later.tokens, first=first, next=following)
        return replace(later, timings=self.timings + later.timings, tokens=tokens, interleaved=False)

    def _with_ratios(self) -> Iterator[tuple[Timing, Ratio | None]]:
        return zip(self.timings, itertools.chain([None], self.ratios, itertools.repeat(None)), strict=False)

    @property
    def method(self) -> str:
        inputs = ", ".join(f"{name} {text}" for name, text in list(self.inputs.items())[:6]) or "no inputs"
        if len(self.inputs) > 6:
            inputs += f" and {len(self.inputs) - 6} more"
        runs = "interleaved runs" if self.ratios else "runs"
        measured = f"{self.clock} time, {len(self.timings[0].milliseconds)} {runs} after a warm-up"
        return f"{self.runtime}, {counted(self.threads, 'thread')}, {measured}, on {inputs}."

    def table(self) -> list[list[str]]:
        """The heading, then a row for each model."""
        rows = [list(COLUMNS)]
        for timing, ratio in self._with_ratios():
            times = [_figure(time) for time in (timing.min, timing.max, timing.average, timing.median)]
            compared = [f"{ratio.median:.3f}", f"{ratio.low:.3f} to {ratio.high:.3f}", ratio.finding] if ratio else []
            rows.append([timing.name, *times, *(compared or ["", "", ""])])
        rows = rows if self.ratios else [row[:5] for row in rows]
        if self.tokens is None:
            return rows
        figures = zip(self.tokens.first_ms, self.tokens.per_second, strict=True)
        added = [["First token ms", "Tokens/s"], *([_figure(first), f"{rate:.1f}"] for first, rate in figures)]
        return [[*row, *cells] for row, cells in zip(rows, added, strict=True)]

    @property
    def notes(self) -> str:
        """What goes under the table."""
        return sentences(str(self.tokens or ""), self.method, self.remark)

    def to_dict(self) -> dict[str, Any]:
        models = [
            {
                "name": timing.name,
                **{f"{key}_ms": getattr(timing, key) for key in ("min", "max", "average", "median")},
                "ratio": ratio and ratio.median,
                "interval": ratio and [ratio.low, ratio.high],
                "finding": ratio and ratio.finding,
            }
            for timing, ratio in self._with_ratios()
        ]
        if self.tokens is not None:
            for model, first, rate in zip(models, self.tokens.first_ms, self.tokens.per_second, strict=True):
                model |= {"first_token_ms": first, "tokens_per_second": rate}
        how = {"runtime": self.runtime, "threads": self.threads, "clock": self.clock, "inputs": dict(self.inputs)}
        return {
            "format": FORMAT,
            "version": VERSION,
            **how,
            "runs": len(self.timings[0].milliseconds),
            "models": models,
            **({"tokens": self.tokens.to_dict()} if self.tokens else {}),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def __str__(self) -> str:
        return f"{text_table(self.table())}\n{self.notes}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html_table(self.table(), self.notes)


def headline(latency: Latency) -> str:
    """The result in words. For a decoder, its token times come first."""
    if latency.tokens is None:
        return _medians(latency)
    return (
        str(latency.tokens)
        if latency.tokens.next.timings == latency.timings
        else f"{latency.tokens} On the feed below: {_medians(latency)}"
    )


def _medians(latency: Latency) -> str:
    """The medians, and what the last ratio shows."""
    medians = " and ".join(f"{_figure(timing.median)} ms {timing.name}" for timing in latency.timings)
    if not (ratios := latency.ratios):
        return f"{medians}."
    return f"{medians}; {ratios[-1].finding}, at a ratio of {ratios[-1]}."


def _figure(milliseconds: float) -> str:
    return f"{milliseconds:.{3 if milliseconds < 10 else 1}f}"

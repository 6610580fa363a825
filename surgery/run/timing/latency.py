"""Measured times, and what can be concluded from them."""

from __future__ import annotations

import html
import json
import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from surgery.text import counted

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
        """The interval is the sign test's, which assumes nothing about the shape of the noise."""
        ratios = sorted(max(a, 1e-9) / max(b, 1e-9) for a, b in zip(self.milliseconds, other.milliseconds, strict=True))
        count, outside = len(ratios), 0  # `outside` ratios lie beyond each end of the interval
        tail = 1 + count  # of the 2**count patterns of signs, those with at most `outside + 1` on one side
        while 40 * tail <= 2**count:  # 2.5% at each end
            outside += 1
            tail += math.comb(count, outside + 1)
        return Ratio(statistics.median(ratios), ratios[outside], ratios[-1 - outside], count)


@dataclass(frozen=True, repr=False)
class Latency:
    """Made by `surgery.bench`. Ratios are to the first model."""

    timings: tuple[Timing, ...]
    runtime: str
    threads: int
    clock: str
    inputs: Mapping[str, str]

    @property
    def ratios(self) -> list[Ratio]:
        """One for each model after the first."""
        return [timing.over(self.timings[0]) for timing in self.timings[1:]]

    @property
    def method(self) -> str:
        inputs = ", ".join(f"{name} {text}" for name, text in list(self.inputs.items())[:6]) or "no inputs"
        if len(self.inputs) > 6:
            inputs += ", ..."
        runs = "interleaved runs" if len(self.timings) > 1 else "runs"
        measured = f"{self.clock} time, {len(self.timings[0].milliseconds)} {runs} after a warm-up"
        return f"{self.runtime}, {counted(self.threads, 'thread')}, {measured}, on {inputs}."

    def table(self) -> list[list[str]]:
        """The heading, then a row for each model."""
        rows = [list(COLUMNS)]
        for timing, ratio in zip(self.timings, [None, *self.ratios], strict=True):
            times = [_figure(time) for time in (timing.min, timing.max, timing.average, timing.median)]
            compared = [f"{ratio.median:.3f}", f"{ratio.low:.3f} to {ratio.high:.3f}", ratio.finding] if ratio else []
            rows.append([timing.name, *times, *(compared or ["", "", ""])])
        return rows if self.ratios else [row[:5] for row in rows]

    def to_dict(self) -> dict[str, Any]:
        models = [
            {
                "name": timing.name,
                **{f"{key}_ms": getattr(timing, key) for key in ("min", "max", "average", "median")},
                "ratio": ratio and ratio.median,
                "interval": ratio and [ratio.low, ratio.high],
                "finding": ratio and ratio.finding,
            }
            for timing, ratio in zip(self.timings, [None, *self.ratios], strict=True)
        ]
        how = {"runtime": self.runtime, "threads": self.threads, "clock": self.clock, "inputs": dict(self.inputs)}
        return {
            "format": FORMAT,
            "version": VERSION,
            **how,
            "runs": len(self.timings[0].milliseconds),
            "models": models,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"

    def __str__(self) -> str:
        return f"{text_table(self.table())}\n{self.method}"

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html_table(self.table(), self.method)


def headline(latency: Latency) -> str:
    """The medians, and what the last ratio shows."""
    medians = " and ".join(f"{_figure(timing.median)} ms {timing.name}" for timing in latency.timings)
    if not (ratios := latency.ratios):
        return f"{medians}."
    return f"{medians}; {ratios[-1].finding}, at a ratio of {ratios[-1]}."


def _figure(milliseconds: float) -> str:
    return f"{milliseconds:.{3 if milliseconds < 10 else 1}f}"


def text_table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def html_table(rows: list[list[str]], note: str) -> str:
    def line(cells: list[str], tag: str) -> str:
        return "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{line(row, 'td')}</tr>" for row in rows[1:])
    return (
        f"<table><thead><tr>{line(rows[0], 'th')}</tr></thead><tbody>{body}</tbody></table><p>{html.escape(note)}</p>"
    )

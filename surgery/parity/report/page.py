"""The report as HTML. The template escapes all text, since names come from the model."""

from __future__ import annotations

import math
from collections import Counter
from functools import cache
from typing import Any

import jinja2

from surgery.parity.evidence import figure
from surgery.parity.findings import StepKind
from surgery.parity.statistics import DECADES

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 520, 190, 44, 10, 34
_LISTED = 400  # rows of steps that hold; the JSON has them all


def render(report: dict[str, Any], *, whole: bool) -> str:
    before, after = (Counter(report[side]["op_counts"]) for side in ("before", "after"))
    ops = sorted(before | after, key=lambda op: (-abs(after[op] - before[op]), op))
    steps = report["steps"]
    differences: dict[str, list[dict[str, Any]]] = {}
    for difference in report.get("differences", ()):
        differences.setdefault(difference["state"], []).append(difference)
    return _template().render(
        r=report,
        whole=whole,
        differences=differences,
        unit="region" if steps and _is_region(steps[0]) else "step",
        attention=[step for step in steps if step["verdict"] in ("fail", "inconclusive")],
        measured=[step for step in steps if step["verdict"] == "measured"],
        groups=_groups([step for step in steps if step["verdict"] == "pass"]),
        ops=[(op, before[op], after[op]) for op in ops if before[op] != after[op]],
        drift=_drift(report),
        histogram=_histogram(report["outputs"]),
        listed=_LISTED,
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("surgery.parity.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda error: "—" if error is None else figure(error)
    environment.filters["count"] = "{:,}".format
    return environment.get_template("report.html")


def _is_region(step: dict[str, Any]) -> bool:
    """Whether an entry comes from comparing two files. Those are numbered, which tells them from a rule's steps."""
    return bool(step["rule"] == StepKind.REGION.value and step["id"].isdigit())


def _groups(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    by_rule: dict[str, list[dict[str, Any]]] = {}
    for step in steps:
        by_rule.setdefault(step["rule"], []).append(step)
    return [
        {
            "title": "Regions that agree" if _is_region(members[0]) else members[0]["title"],
            "steps": members,
            "error": max(step["error"] or 0 for step in members),
        }
        for members in by_rule.values()
    ]


def _drift(report: dict[str, Any]) -> dict[str, Any] | None:
    """A log plot. An error of exactly 0 sits on the axis."""
    points = [point for point in report["drift"] if point["error"] is not None]
    if len(points) < 2:
        return None
    points = points[:: -(len(points) // 400 + 1)][::-1]
    high = min(2, max(-4, math.ceil(math.log10(max(point["error"] for point in points) or 1e-9))))
    low, last = -9, max(points[-1]["position"], 1)

    def y(error: float) -> float:
        power = min(high, max(low + 0.3, math.log10(error))) if error else low
        return round(_TOP + (high - power) / (high - low) * (_HEIGHT - _TOP - _BOTTOM), 1)

    def x(position: float) -> float:
        return round(_LEFT + position / last * (_WIDTH - _LEFT - 16), 1)

    powers = range(high, low, -1 if high - low <= 6 else -2)
    return {
        "points": [point | {"x": x(point["position"]), "y": y(point["error"])} for point in points],
        "rows": [*((y(10.0**power), f"1e{power}" if power else "1") for power in powers), (y(0), "0")],
        "columns": [(x(position), position) for position in sorted({round(last * part / 4) for part in range(5)})],
    }


def _histogram(outputs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    counts = [sum(column) for column in zip(*(output["histogram"] for output in outputs), strict=True)]
    if not any(counts):
        return []
    labels, step = ["0", *(f"1e{power}" for power in DECADES), "more"], (_WIDTH - 20) / len(counts)
    bars = []
    for index, (label, count) in enumerate(zip(labels, counts, strict=True)):
        height = max(count / max(counts) * (_HEIGHT - _TOP - _BOTTOM - 14), 1.5 if count else 0.0)
        share = count / sum(counts)
        text = "" if not count else "<1%" if share < 0.01 else f"{share:.0%}"
        top = round(_HEIGHT - _BOTTOM - height, 1)
        bars.append({"x": round(10 + step * (index + 0.5), 1), "y": top, "height": round(height, 1)})
        bars[-1] |= {"label": label, "count": count, "share": text}
    return bars

"""Actions about where the model will run: the target, the strategy, shape profiles and latency."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from surgery import targets
from surgery.errors import SurgeryError
from surgery.run.settings import Settings
from surgery.shape_text import fixed_shape
from surgery.tables import Rows
from surgery.ui.actions.registry import action
from surgery.ui.context import Context, Job, Measured
from surgery.ui.drawing import text


@action()
def deployment(context: Context) -> dict[str, Any]:
    from surgery.history import measuring_again

    editor, target, snapshot = context.editor, targets.load(context.editor.target), context.store.snapshot()
    points = context.shape_points()
    inputs = [
        {
            "name": value.name,
            "type": text.type_texts(value)[0],
            "points": ["x".join(map(str, shape)) for shape in points.get(value.name or "", ())],
        }
        for value in context.store.model.graph.inputs
        if value.const_value is None and (value.name in points or value.shape is None or not value.shape.is_static())
    ]
    ranges = None if editor.ranges is None else "stale" if editor.ranges.stale else "fresh"
    return {
        "title": target.title,
        "summary": target.summary,
        "missing": target.missing,
        "inputs": inputs,
        "ranges": ranges,
        "outOfDate": [step.title for step in measuring_again.out_of_date(snapshot)],
        "tuningOutOfDate": measuring_again.tuning_is_out_of_date(snapshot),
    }


@action(in_background=True)
def compare_strategies(context: Context, job: Job) -> dict[str, Any]:
    found = context.editor.compare_strategies()
    rows = [[name.capitalize(), *(f"{counts[name]:,}" for counts in found.values())] for name in found["patterns"]]
    return {"head": ["With everything approved", *found], "rows": rows}


@action(in_background=True, redraws=True)
def set_profile(context: Context, job: Job, shapes: dict[str, list[str]]) -> None:
    """Each input has three texts. Those left empty take the value of a neighbour."""
    profile = {}
    for name, texts in shapes.items():
        if not isinstance(texts, list) or len(texts) != 3 or not all(isinstance(entry, str) for entry in texts):
            raise SurgeryError(f"Give {name} its min, opt and max shape.")
        low, usual, high = (fixed_shape(name, entry) if entry.strip() else None for entry in texts)
        if (usual := usual or high or low) is not None:
            profile[name] = [low or usual, usual, high or usual]
    with _quietly():
        context.editor.set_profile(profile or None, progress=job.progress, cancel=job.cancel)


@action(in_background=True, redraws=True)
def profile_from(context: Context, job: Job, path: str) -> None:
    with _quietly():
        context.editor.profile_from(path.strip(), progress=job.progress, cancel=job.cancel)


def _quietly() -> warnings.catch_warnings[None]:
    """The Deploy tab itself says which measurements are out of date."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


@action(in_background=True, redraws=True)
def measure_again(context: Context, job: Job) -> str:
    from surgery.history import measuring_again

    steps = measuring_again.measure_again(context.store, Settings(progress=job.progress, cancel=job.cancel))
    return "; ".join(step.detail for step in steps)


@action(in_background=True, redraws=True)
def collect_ranges(context: Context, job: Job) -> int:
    return len(context.editor.collect_ranges(progress=job.progress, cancel=job.cancel))


@action(in_background=True)
def time_nodes(context: Context, job: Job) -> None:
    revision = context.store.revision
    context.timing = Measured(context.editor.time_nodes(progress=job.progress, cancel=job.cancel), revision)


@action(in_background=True)
def time_totals(context: Context, job: Job) -> dict[str, Any]:
    if context.timing is None or context.timing.revision != context.store.revision:
        time_nodes(context, job)
    assert context.timing is not None
    return _tables(context.timing.result.tables()[1:], context.timing.result.note)


@action(in_background=True)
def bench(context: Context, job: Job) -> dict[str, Any]:
    found = context.editor.bench(progress=job.progress, cancel=job.cancel)
    by_column = list(zip(*found.table(), strict=True))  # two models fit a narrow dialog; ten figures do not
    return _tables([by_column], found.notes)


def _tables(tables: Sequence[Rows], note: str) -> dict[str, Any]:
    return {"tables": [{"head": head, "rows": rows} for head, *rows in tables], "note": note}


@action(in_background=True, redraws=True)
def tune(context: Context, job: Job, budget: str) -> str:
    try:
        seconds = float(budget)
    except ValueError:
        raise SurgeryError(f"The time budget is a number of seconds, not {budget!r}.") from None
    return str(context.editor.tune(budget=seconds, progress=job.progress, cancel=job.cancel))

"""A shape profile, and the ranges that follow from it."""

from __future__ import annotations

import warnings
from typing import Any

from surgery.analysis import ranges
from surgery.errors import SurgeryError
from surgery.history.baselines import current_baseline
from surgery.history.measuring_again import measured_steps
from surgery.history.recipe.script import call_of
from surgery.history.snapshot import Snapshot
from surgery.run.baseline import Baseline
from surgery.run.inputs.feeds import Trials
from surgery.run.inputs.given import POINTS, checked_feeds, checked_points
from surgery.run.inputs.pictures import UnpreparedPictureError
from surgery.run.inputs.sources import check_pictures
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.run.settings import Settings


def checked(snapshot: Snapshot, shapes: Any, settings: Settings) -> dict[str, Any] | None:
    """The profile to keep, after the model has run at each of its points. None if it has no points."""
    program = snapshot.with_model(read)
    if points := checked_points(program, shapes):
        with Runner(settings) as runner:
            Baseline(program, [], points, 0).trials(runner)  # it refuses a size that the model cannot take
    profile = dict(shapes) if points else None
    for step in measured_steps(snapshot) if repr(profile) != repr(snapshot.shapes) else ():
        warnings.warn(
            f"{step.title} was measured with other shapes, and may miss its budget with these. To measure it again: "
            f"editor.undo({step.id!r}); editor.{call_of(step.action)}",
            stacklevel=3,
        )
    return profile


def check_given(snapshot: Snapshot) -> None:
    """Refuse shapes and inputs that do not fit the model."""
    program = snapshot.with_model(read)
    checked_points(program, snapshot.shapes)
    try:
        checked_feeds(program, snapshot.inputs)
    except UnpreparedPictureError:  # `preprocess` may follow; if it does not, the first run says so
        check_pictures(snapshot.inputs)


def spanning(snapshot: Snapshot, inputs: Any) -> dict[str, list[ranges.Shape]]:
    if inputs is None:
        raise SurgeryError("A profile is collected from real feeds. Pass dicts of arrays, files or a folder.")
    program = snapshot.with_model(read)
    profile = ranges.profile_of(checked_feeds(program, inputs).outlines)
    return {name: three for name, three in profile.items() if name not in program.weights}


def collect(snapshot: Snapshot, settings: Settings) -> ranges.ShapeRanges:
    structure = snapshot.with_model(ranges.structure_of)
    with Runner(settings) as runner:
        baseline = current_baseline(snapshot, runner)
        if (trials := baseline.trials(runner)).problem:
            raise SurgeryError(f"Shape ranges come from running the model, and {trials.problem}.")
        found = ranges.collect(runner, baseline.program, trials.all_feeds, structure)
        runner.finish()
    return found


def exported(trials: Trials) -> dict[str, list[ranges.Shape]]:
    """The profile that parity ran: its own three points if it has them, else what its feeds span."""
    if not trials.runs:
        return {}
    at = {trial.source: trial.feed for trial in trials.runs}
    if all(f"{point}-shape" in at for point in POINTS):
        names = ranges.profile_of(trials.feeds)
        return {name: [at[f"{point}-shape"][name].shape for point in POINTS] for name in names}
    return ranges.profile_of(trials.all_feeds.outlines)

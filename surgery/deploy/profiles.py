"""An Editor's shape profile, and the ranges that follow from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from surgery.analysis import ranges
from surgery.deploy.verify import current_subject
from surgery.errors import SurgeryError
from surgery.run.inputs.feeds import Trials
from surgery.run.inputs.given import POINTS, checked_feeds, checked_points
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.run.settings import Settings
from surgery.run.subject import Subject

if TYPE_CHECKING:
    from surgery.editor import Editor


def set_profile(editor: Editor, shapes: Any, settings: Settings) -> None:
    with editor._lock:
        program = read(editor._model)
    if points := checked_points(program, shapes):
        with Runner(settings) as runner:
            Subject(program, [], points, 0).trials(runner)  # it refuses a size that the model cannot take
    with editor._lock:
        editor.shapes = dict(shapes) if points else None
        editor._ranges = None
        editor._revision += 1
    for callback in list(editor._observers):
        callback()


def spanning(editor: Editor, inputs: Any) -> dict[str, list[ranges.Shape]]:
    if inputs is None:
        raise SurgeryError("A profile is collected from real feeds. Pass dicts of arrays, or .npz paths.")
    with editor._lock:
        program = read(editor._model)
    profile = ranges.profile_of(checked_feeds(program, inputs))
    return {name: three for name, three in profile.items() if name not in program.weights}


def collect(editor: Editor, settings: Settings) -> ranges.ShapeRanges:
    with Runner(settings) as runner:
        while True:  # until the model has stayed the same while it was read
            revision, structure = editor._revision, editor._current_structure()
            subject = current_subject(editor, runner)
            if revision == editor._revision:
                break
        if (trials := subject.trials(runner)).problem:
            raise SurgeryError(f"Shape ranges come from running the model, and {trials.problem}.")
        found = ranges.collect(runner, subject.program, trials.feeds, structure)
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
    return ranges.profile_of(trials.feeds)

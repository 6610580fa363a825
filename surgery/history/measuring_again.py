"""Steps that were chosen by measuring the model, such as half precision, and a profile that has changed since."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from surgery.edits import HandEdit
from surgery.errors import SurgeryError
from surgery.history.baselines import current_baseline
from surgery.history.decisions import Decision, ProfileSet
from surgery.history.snapshot import Snapshot
from surgery.history.store import Store
from surgery.rewrite.step import Step
from surgery.run.settings import Settings
from surgery.text import listing


def measured_steps(snapshot: Snapshot) -> list[Step]:
    """The steps that change results by as much as a measurement on the editor's inputs allowed."""
    return [step for step in snapshot.steps if not step.exact and _measurements(step)]


def out_of_date(snapshot: Snapshot) -> list[Step]:
    """Those that were measured with another profile."""
    measured = measured_steps(snapshot)
    return [step for made, step in snapshot.made.items() if step in measured and _profile_changed(snapshot, made)]


def tuning_is_out_of_date(snapshot: Snapshot) -> bool:
    return any(each.by_tuning and _profile_changed(snapshot, each) for each in snapshot.rejections.values())


def measure_again(store: Store, settings: Settings) -> list[Step]:
    """Put newly measured steps in place of those that are out of date, as one entry for undo."""
    snapshot = store.snapshot()
    if not (old := out_of_date(snapshot)):
        raise SurgeryError("Every step was measured with this profile.")
    private, new = snapshot.transaction(), []
    if later := private.drop([made for made, step in snapshot.made.items() if step in old]):
        raise SurgeryError(f"These later steps would be lost: {listing(each.id for each in later)}. Undo them first.")
    for step in old:
        assert isinstance(step.action, HandEdit)
        arguments = {key: value for key, value in step.action.arguments.items() if key not in _measurements(step)}
        edit = replace(step.action, arguments=arguments, remark="", prepared=False)
        while not isinstance(result := private.start(edit), Step):
            edit = result(partial(current_baseline, snapshot.after(private)), settings)
        new.append(result)
    store.commit(private, snapshot, "the measurement")
    return new


def _measurements(step: Step) -> list[str]:
    """The arguments of a step that hold what was measured."""
    if not isinstance(edit := step.action, HandEdit):
        return []
    return [key for key in edit.arguments if edit.definition.kinds[key].measured]


def _profile_changed(snapshot: Snapshot, since: Decision) -> bool:
    later = (each for each in snapshot.log[snapshot.log.index(since) :] if isinstance(each, ProfileSet))
    return (first := next(later, None)) is not None and repr(first.former_shapes.given) != repr(snapshot.profile.given)

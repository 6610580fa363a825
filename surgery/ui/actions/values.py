"""Actions that read the numbers inside a model."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from surgery.analysis.constants import stored_tensor
from surgery.errors import SurgeryError
from surgery.ui.actions.registry import action
from surgery.ui.context import Context, Job
from surgery.ui.values import pages

if TYPE_CHECKING:
    from surgery.graph import Array
    from surgery.ui.values.tensors import Sides

MOST_MAPS, MOST_PIXELS = 32, 512


def _sides(context: Context, job: Job, name: str) -> Sides:
    from surgery.ui.values.tensors import Sides, place_of

    with context.store.lock:
        place = place_of(context.viewer, name)
    with context.looking.run(job.cancel) as (run, runner):
        return Sides(run, runner, place)


@action(in_background=True)
def values(context: Context, job: Job, name: str) -> dict[str, Any]:
    return _sides(context, job, name).describe()


@action(in_background=True)
def value_maps(context: Context, job: Job, name: str, start: int, count: int, pixels: int) -> dict[str, Any]:
    from surgery.ui.values.maps import maps

    sides = _sides(context, job, name)
    if sides.axes is None:
        raise SurgeryError("This tensor has no two axes to draw.")
    limits = min(count, MOST_MAPS), max(1, min(pixels, MOST_PIXELS))
    return maps(list(sides.mapped.values()), sides.axes, start, *limits) | {"sides": list(sides.mapped)}


@action(in_background=True, redraws=True)
def use_inputs(
    context: Context, job: Job, folder: str, names: list[str], preparation: dict[str, Any], for_checks: bool
) -> dict[str, Any]:
    """Look at tensors on the files of an upload, or with no folder on a path. `for_checks` makes them the editor's."""
    from surgery.ui.values.feeds import use

    return use(context, folder, names, preparation, for_checks)


@action(redraws=True)
def forget_inputs(context: Context) -> None:
    """Check and quantise on generated inputs again."""
    context.editor.inputs, context.check = None, None


@action(redraws=True)
def choose_feed(context: Context, number: int | None) -> None:
    """Look at another of the feeds, or with None go back from the user's files to the editor's inputs."""
    dropped = context.looking.dropped
    context.looking.choose(None if number is None else dropped, number or 0)
    if number is None and dropped is not None:
        context.uploads.discard(dropped.folder)


def _weight(context: Context, name: str) -> Array:
    with context.store.lock:
        tensor = stored_tensor(context.viewer.value(name))
    if tensor is None:
        raise SurgeryError(f"{name!r} is not a weight. Select one among a node's inputs.")
    return tensor.numpy()


@action(in_background=True)
def weight_page(context: Context, job: Job, name: str, row: int, column: int, index: str = "") -> dict[str, Any]:
    """The page at a row and a column, or else the one that holds a typed index."""
    array = _weight(context, name)
    cell = pages.cell_at(array, index) if index.strip() else None
    return pages.page(array, *(cell or (row, column))) | {"cell": cell}


@action(in_background=True)
def save_weight(context: Context, job: Job, name: str) -> dict[str, str]:
    array, stem = _weight(context, name), re.sub(r"[^\w.-]+", "_", name).strip("._")[-60:] or "weight"
    file = context.downloads.scratch_file(f"{stem}.npy")
    note = pages.save(array, file)
    context.downloads.offer([file])
    return {"file": str(file), "name": file.name, "note": note}

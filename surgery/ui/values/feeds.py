"""Take the files that a user gives in the page as the model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surgery.edits.building.pictures import pictures
from surgery.errors import SurgeryError
from surgery.rewrite.profile import origins
from surgery.run.inputs.given import checked_feeds
from surgery.run.inputs.pictures import Pictures, UnpreparedPictureError
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.ui.context import Context
from surgery.ui.values.runs import Dropped, leading_stages


def use(
    context: Context, folder: str, names: Sequence[str], preparation: Mapping[str, Any], for_checks: bool
) -> dict[str, Any]:
    """The number of feeds and the input to show first, or else what to ask about the pictures."""
    if not names or not all(isinstance(name, str) and name.strip() and "\0" not in name for name in names):
        raise SurgeryError("Choose some files, or give a path on the server.")
    paths = [context.uploads.path(folder, name) if folder else Path(name.strip()) for name in names]
    snapshot = context.store.snapshot()
    program = snapshot.with_model(read)
    source = _prepared(paths, preparation) if preparation else paths
    try:
        feeds = checked_feeds(program, source)
    except UnpreparedPictureError:
        if preparation:
            raise SurgeryError("Choose a convention, or give the scale, mean and deviation.") from None
        return {"asks": "numbers"}
    except SurgeryError as error:
        if not preparation and _fit_once_resized(program, paths):
            return {"asks": "resize"}
        raise SurgeryError(str(error).replace(str(Path(folder, "x"))[:-1], "") if folder else str(error)) from None
    looking, replaced = context.looking, context.looking.dropped
    if for_checks:
        context.uploads.keep(folder)
        context.editor.inputs, context.check = source, None
        looking.choose(None)
    else:
        labels = [Path(entry.origin).name for entry in feeds.makers]
        looking.choose(Dropped(labels, feeds, origins(snapshot.steps), leading_stages(snapshot), folder))
    if replaced is not None and replaced.folder != folder:
        context.uploads.discard(replaced.folder)
    return {"feeds": len(feeds), "input": next(iter(program.inputs), "")}


def _prepared(paths: Sequence[Path], preparation: Mapping[str, Any]) -> Pictures:
    keys = "resize", "size", "crop_fraction", "scale", "mean", "std"
    typed = {key: str(preparation.get(key, "")).strip() for key in keys}
    said: dict[str, Any] = {key: text for key, text in typed.items() if text}
    return pictures(list(paths), **said, swap_channels=bool(preparation.get("swap_channels")))


def _fit_once_resized(program: Program, paths: Sequence[Path]) -> bool:
    try:
        checked_feeds(program, pictures(list(paths), resize="stretch"))
    except SurgeryError:
        return False
    return True

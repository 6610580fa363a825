"""Take the files that a user gives in the page as the model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from surgery.errors import SurgeryError
from surgery.parity.profile import origins
from surgery.run.inputs.given import checked_feeds
from surgery.run.reading import read
from surgery.ui.context import Context
from surgery.ui.values.runs import Dropped, leading_stages


def use(
    context: Context, folder: str, names: Sequence[str], preparation: Mapping[str, Any], for_checks: bool
) -> dict[str, Any]:
    """The number of feeds and the input to show first, or nothing if pictures need a `preparation`."""
    if not names or not all(isinstance(name, str) and name.strip() and "\0" not in name for name in names):
        raise SurgeryError("Choose some files, or give a path on the server.")
    paths = [context.uploads.path(folder, name) if folder else Path(name.strip()) for name in names]
    snapshot = context.store.snapshot()
    program = snapshot.with_model(read)
    source = paths
    try:
        feeds = checked_feeds(program, source)
        first = feeds[0]
    except SurgeryError as error:
        raise SurgeryError(str(error).replace(str(Path(folder, "x"))[:-1], "") if folder else str(error)) from None
    looking, replaced = context.looking, context.looking.dropped
    if for_checks:
        context.uploads.keep(folder)
        context.editor.inputs, context.check = source, None
        looking.choose(None)
    else:
        labels = [path.name for path in paths] if len(paths) == len(feeds) else [paths[0].name] * len(feeds)
        looking.choose(Dropped(labels, feeds, origins(snapshot.steps), leading_stages(snapshot), folder))
    if replaced is not None and replaced.folder != folder:
        context.uploads.discard(replaced.folder)
    return {"feeds": len(feeds), "input": next(iter(first), "")}

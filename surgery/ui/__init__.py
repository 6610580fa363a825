"""The workbench: a Jupyter widget to look at a model and review its rewrites."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from surgery.errors import SurgeryError
from surgery.startup import collector_paused, import_libraries

if TYPE_CHECKING:
    from surgery.editor import Editor
    from surgery.graph import Source
    from surgery.ui.workbench import Workbench

__all__ = ["show"]


def show(model: Source | Editor, *, against: Source | Editor | None = None, **options: Any) -> Workbench:
    """Open the workbench on a model, or on an `Editor`. `options` are those of `surgery.open`.

    With `against`, draw how `model` differs from that other model instead, and change neither.
    """
    from surgery.ui.drawing.engine import PROCESS

    PROCESS.start()  # Graphviz gets ready while the model loads.
    with collector_paused(all_stays=True):
        import_libraries()
        from surgery.ui.workbench import Workbench

        return Workbench(lambda: _editors(model, against, options))


def _editors(
    model: Source | Editor, against: Source | Editor | None, options: dict[str, Any]
) -> tuple[Editor, Editor | None]:
    from surgery.editor import Editor

    if isinstance(model, Editor) and options:
        raise SurgeryError(f"The editor is open already, so {', '.join(options)} cannot apply. Pass them to open().")
    editor = model if isinstance(model, Editor) else Editor(model, **options)
    return editor, against if against is None or isinstance(against, Editor) else Editor(against)

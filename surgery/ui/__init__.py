"""The workbench: a Jupyter widget to look at a model and review its rewrites."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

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

    from surgery.editor import Editor
    from surgery.errors import SurgeryError
    from surgery.ui.workbench import Workbench

    if isinstance(model, Editor) and options:
        raise SurgeryError(f"The editor is open already, so {', '.join(options)} cannot apply. Pass them to open().")
    editor = model if isinstance(model, Editor) else Editor(model, **options)
    return Workbench(editor, against if against is None or isinstance(against, Editor) else Editor(against))

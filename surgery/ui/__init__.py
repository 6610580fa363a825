"""The workbench: a Jupyter widget to look at a model and review its rewrites."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from surgery.errors import SurgeryError
from surgery.startup import collector_paused, import_libraries

if TYPE_CHECKING:
    from surgery.editor import Editor
    from surgery.graph import Source
    from surgery.ui.workbench import Workbench

__all__ = ["show"]


def show(model: Source | Editor | None = None, *, against: Source | Editor | None = None, **options: Any) -> Workbench:
    """Open the workbench on a model, or on an `Editor`. `options` are those of `surgery.open`.

    With no model, it starts on the screen that opens one.
    With `against`, draw how `model` differs from that other model instead, and change neither.
    """
    from surgery.ui.drawing.engine import PROCESS

    PROCESS.start()  # Graphviz gets ready while the model loads.
    with collector_paused(all_stays=True):
        import_libraries()
        from surgery.editor import Editor
        from surgery.ui.session import FOR_ANY_MODEL
        from surgery.ui.workbench import Workbench

        if model is not None:
            for_any_model = {name: options[name] for name in FOR_ANY_MODEL if name in options}
            return Workbench(lambda: _editors(model, against, options), for_any_model)
        if against is not None:
            raise SurgeryError("`against` is compared with a model, so pass that too: show(model, against=other).")
        inspect.signature(Editor).bind(None, **options)  # A misspelt option is an error now, and not at each Open.
        return Workbench(None, options)


def _editors(
    model: Source | Editor, against: Source | Editor | None, options: dict[str, Any]
) -> tuple[Editor, Editor | None]:
    from surgery.editor import Editor

    if isinstance(model, Editor) and options:
        raise SurgeryError(f"The editor is open already, so {', '.join(options)} cannot apply. Pass them to open().")
    editor = model if isinstance(model, Editor) else Editor(model, **options)
    return editor, against if against is None or isinstance(against, Editor) else Editor(against)

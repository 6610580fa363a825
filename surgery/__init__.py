"""ONNX model surgery in Jupyter: see each rewrite, approve it, and export with evidence."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from surgery.errors import SurgeryError
from surgery.startup import import_libraries
from surgery.version import __version__ as __version__

if TYPE_CHECKING:
    from collections.abc import Iterable

    from surgery.deploy.timing import bench
    from surgery.editor import Editor, join
    from surgery.edits.building.pictures import pictures
    from surgery.graph import Source
    from surgery.history.proposal import Proposal
    from surgery.parity.comparison import compare
    from surgery.parity.report.report import Report
    from surgery.rewrite.pattern import const, op, optional, scalar, var
    from surgery.rewrite.rule import NearMiss, Rule, rule
    from surgery.rewrite.step import Step
    from surgery.sample_model import sample
    from surgery.targets import Given
    from surgery.targets.own.description import Target
    from surgery.ui import show

__all__ = [
    "Editor",
    "NearMiss",
    "Proposal",
    "Report",
    "Rule",
    "Step",
    "SurgeryError",
    "Target",
    "bench",
    "compare",
    "const",
    "join",
    "op",
    "open",
    "optional",
    "pictures",
    "rule",
    "sample",
    "scalar",
    "show",
    "var",
]

# Loaded on first use, so that `import surgery` costs nothing.
_HOMES = {
    "editor": ("Editor", "join"),
    "rewrite.step": ("Step",),
    "history.proposal": ("Proposal",),
    "deploy.timing": ("bench",),
    "edits.building.pictures": ("pictures",),
    "parity.comparison": ("compare",),
    "parity.report.report": ("Report",),
    "rewrite": ("NearMiss", "Rule", "const", "op", "optional", "rule", "scalar", "var"),
    "sample_model": ("sample",),
    "targets.own.description": ("Target",),
    "ui": ("show",),
}


def open(
    model: Source,
    opset: int | None = None,
    target: Given = "onnx",
    strategy: str = "patterns",
    shapes: Any = None,
    inputs: Any = None,
    *,
    rules: Rule | Iterable[Rule] = (),
) -> Editor:
    """Open a model (a path, bytes or a ModelProto) for editing, without a widget.

    `shapes` maps an input to one shape or to `[min, opt, max]`, and `inputs` is a feed, an array file, a picture, a
    folder or any iterable of them; parity runs on them. `rules` are your own, used beside the built-in ones. `target`
    is a name, a `Target` or the path of a TOML file.
    """
    import_libraries()
    from surgery.editor import Editor

    return Editor(model, opset, target, strategy, shapes, inputs, rules)


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            if home != "ui":  # `show` has something to start first
                import_libraries()
            return getattr(importlib.import_module(f"surgery.{home}"), name)
    raise AttributeError(f"module 'surgery' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

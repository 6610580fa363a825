"""Give inputs other shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, shown
from surgery.edits.arguments import SHAPES
from surgery.edits.definition import HandEdit, Measurement, Subjects, edit
from surgery.edits.draft import Draft
from surgery.edits.reshape.baked_sizes import update_sizes
from surgery.errors import SurgeryError
from surgery.rewrite import Workspace
from surgery.run.settings import Settings
from surgery.text import counted


def _try_new_sizes(action: HandEdit, workspace: Workspace) -> Draft | Measurement:
    """Where a fixed size changes, the model is run at the new size first."""
    from surgery.edits.reshape.trial_runs import ResizedAxes, try_sizes
    from surgery.run.runner import Runner

    draft = action.attempt(workspace)
    resized = ResizedAxes(draft.before, draft.model)

    def measure(subjects: Subjects, settings: Settings) -> HandEdit:
        with Runner(settings) as runner:
            return replace(action, remark=try_sizes(runner, subjects(runner), draft.model, resized), prepared=True)

    return measure if resized.old else draft


def _script(shapes: Mapping[str, Stated]) -> list[Any]:
    """One input is written as `set_shape(name, shape)`."""
    return list(*shapes.items()) if len(shapes) == 1 else [shapes]


@edit("Set the shape", prepare=_try_new_sizes, script=_script, input=SHAPES)
def set_shape(draft: Draft, input: Mapping[str, Stated]) -> None:
    ports = {draft.input(name): shape for name, shape in input.items()}
    freed = False
    for port, shape in ports.items():
        old = graph.dims(port)
        if port.dtype is None or not isinstance(port.type, ir.TensorType):
            raise SurgeryError(f"{port.name!r} is not a plain tensor, so it has no shape to set.")
        if old is not None and len(old) != len(shape):
            raise SurgeryError(
                f"{port.name!r} has {len(old)} axes, and {shown(shape)} has {len(shape)}. Give each one."
            )
        if port.const_value is not None and not _holds(shape, port.const_value.shape.numpy()):
            raise SurgeryError(f"The default of {port.name!r} is {shown(port.const_value.shape.dims)}. Keep that size.")
        # First only the sizes that were dynamic, which no constant can have baked in.
        same = [was if isinstance(was, int) else dim for was, dim in zip(old or shape, shape, strict=True)]
        graph.declare(port, port.dtype, same)
        freed |= same != shape
    if freed:
        graph.infer(draft.model)
        baked = graph.clone(draft.model)
        for port, shape in ports.items():
            assert port.dtype is not None
            graph.declare(port, port.dtype, shape)
        draft.touched += update_sizes(baked, draft.model, draft.taken)
    draft.subject = next(iter(input))
    draft.detail = ", ".join(f"{name} {shown(shape)}" for name, shape in input.items())
    if draft.touched:
        draft.detail += f"; {counted(len(draft.touched), 'node')} updated"


def _holds(shape: Stated, sizes: Sequence[int]) -> bool:
    return all(dim == size for dim, size in zip(shape, sizes, strict=False) if isinstance(dim, int))

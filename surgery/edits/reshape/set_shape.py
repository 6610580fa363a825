"""Give inputs other shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, shown, stated_shape
from surgery.edits.arguments import NODE_FLAGS, SHAPES
from surgery.edits.building.nms import refuse_a_new_batch
from surgery.edits.definition import HandEdit, Measurement, Subjects, edit
from surgery.edits.draft import Draft, ModelCopy, Observed
from surgery.edits.reshape.axes import ResizedAxes, dynamic_axes
from surgery.edits.reshape.baked_sizes import update_sizes
from surgery.edits.reshape.choices import Choices, UndecidedError
from surgery.errors import SurgeryError
from surgery.graph.write import drop_unread
from surgery.rewrite import Workspace
from surgery.run.settings import Cancelled, Settings
from surgery.text import counted

Follow = bool | Mapping[str, bool] | None


def _try_new_sizes(action: HandEdit, workspace: Workspace) -> Measurement:
    """The model is run at the new sizes first. What needs no run to be refused is refused at once."""
    ports = _ports(Draft(workspace), action.get("input"))
    if not action.replayed:  # a stored recipe may hold one
        _refuse_empty_axes(ports)
    if not dynamic_axes(workspace.model, ports):
        action, _ = _attempt(action, workspace)
    return partial(_measure, action, ModelCopy.of(workspace))


def _refuse_empty_axes(ports: Mapping[ir.Value, Stated]) -> None:
    for port, shape in ports.items():
        for axis, (old, new) in enumerate(zip(graph.dims(port) or [None] * len(shape), shape, strict=True)):
            if new == 0 and old != 0:
                raise SurgeryError(
                    f"A size of 0 on axis {axis} would leave {port.name!r} without elements. Give a size from 1 up, "
                    "or a name to make it dynamic. For an input that is always empty, use `freeze`."
                )


def _attempt(action: HandEdit, model: Workspace | ModelCopy) -> tuple[HandEdit, Draft]:
    """A recipe that leaves a question open gets the default answer, which the returned edit then holds."""
    try:
        return action, action.attempt(model)
    except UndecidedError as undecided:
        if not action.replayed:
            raise
        follow = {**(action.get("follow") or {}), **undecided.defaults}
        return _attempt(replace(action, arguments={**action.arguments, "follow": follow}), model)


def _measure(action: HandEdit, copy: ModelCopy, subjects: Subjects, settings: Settings) -> HandEdit:
    from surgery.edits.reshape.stuck_axes import readings
    from surgery.edits.reshape.trial_runs import try_sizes
    from surgery.run.runner import Runner

    errors = []
    with Runner(settings) as runner:
        baseline = subjects(runner)
        axes = dynamic_axes(copy.model, _ports(Draft(copy), action.get("input")))
        for baked, caveat in readings(runner, baseline, copy.model, axes):
            try:
                made, draft = _attempt(replace(action, observed=Observed(baked=baked)), copy)
                remark = try_sizes(runner, baseline, draft.model, ResizedAxes(draft.before, draft.model, baked))
            except Cancelled:
                raise
            except SurgeryError as error:
                errors.append(error)
            else:
                return replace(made, remark="; ".join(filter(None, [remark, caveat])), prepared=True)
    raise errors[0]


def _script(shapes: Mapping[str, Stated]) -> list[Any]:
    """One input is written as `set_shape(name, shape)`."""
    return list(*shapes.items()) if len(shapes) == 1 else [shapes]


@edit("Set the shape", prepare=_try_new_sizes, script=_script, input=SHAPES, follow=NODE_FLAGS.or_none())
def set_shape(draft: Draft, input: Mapping[str, Stated], follow: Follow = None) -> None:
    shapes, baked = _ports(draft, input), draft.observed.baked
    for name, _ in baked:  # an input that shares a baked size keeps its shape, but has to be mended for too
        shapes.setdefault(port := draft.input(name), stated_shape(graph.declared(port)) or [])
    if isinstance(follow, Mapping):
        follow = {draft.node(name).name or "": answer for name, answer in follow.items()}
    # First only the sizes that were dynamic, which no constant can have baked in.
    old = {
        port: [
            was if isinstance(was, int) else baked.get((port.name or "", axis), dim)
            for axis, (was, dim) in enumerate(zip(graph.dims(port) or shape, shape, strict=True))
        ]
        for port, shape in shapes.items()
    }
    _declare(old)
    choices = Choices(follow)
    if old != shapes:
        _mend(draft, old, shapes, follow, choices)
    refuse_a_new_batch(draft.before, draft.model)
    draft.subject = next(iter(input))
    clauses = [", ".join(f"{name} {shown(shape)}" for name, shape in input.items())]
    if draft.touched:
        clauses.append(f"{counted(len(draft.touched), 'node')} updated")
    draft.detail = "; ".join([*clauses, *choices.summary()])


def _ports(draft: Draft, input: Mapping[str, Stated]) -> dict[ir.Value, Stated]:
    ports = {draft.input(name): shape for name, shape in input.items()}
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
    return ports


def _holds(shape: Stated, sizes: Sequence[int]) -> bool:
    return all(dim == size for dim, size in zip(shape, sizes, strict=False) if isinstance(dim, int))


def _declare(shapes: Mapping[ir.Value, Stated]) -> None:
    for port, shape in shapes.items():
        assert port.dtype is not None
        graph.declare(port, port.dtype, shape)


def _mend(
    draft: Draft, old: Mapping[ir.Value, Stated], new: Mapping[ir.Value, Stated], follow: Follow, choices: Choices
) -> None:
    graph.infer(draft.model)
    before = graph.clone(draft.model)
    _declare(new)
    pairs = [pair for port in new for pair in zip(old[port], new[port], strict=True)]
    grows = {was < now for was, now in pairs if isinstance(was, int) and isinstance(now, int) and was != now}
    # From 8 x 8 to 4 x 16, a merged axis keeps its size and hides the change. Named sizes keep it in sight.
    hidden = (
        len(grows) == 2 and update_sizes(before, graph.clone(draft.model), set(draft.taken), Choices(follow)).hidden
    )
    if hidden:
        _declare({port: _named(old[port], new[port]) for port in new})
    draft.touched += update_sizes(before, draft.model, draft.taken, choices).nodes
    choices.raise_questions()
    if hidden:
        _declare(new)
        graph.infer(draft.model)
        _fold_sizes(draft)


def _named(old: Stated, new: Stated) -> Stated:
    """`new`, with a name for each fixed size that differs from the old one."""
    return [
        f"{'batch' if (axis, was) == (0, 1) else 'size'}_{was}_to_{now}" if isinstance(now, int) and was != now else now
        for axis, (was, now) in enumerate(zip(old, new, strict=True))
    ]


def _fold_sizes(draft: Draft) -> None:
    """Write as constants the sizes that the mended nodes work out, where they are fixed."""
    for node in draft.touched:
        for slot, value in enumerate(node.inputs):
            if value is None or value.name in draft.values or graph.stored(value):
                continue
            if (known := graph.constant(value)) is not None:
                node.replace_input_with(slot, draft.writer(node, node.outputs[0]).constant(known.numpy(), known.dtype))
                drop_unread([value])

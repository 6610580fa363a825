"""Change what goes into a model and what comes out."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, UnknownRankError, declare_port, proven_shape, shown, stated_shape
from surgery.edits.arguments import SHAPES, TENSOR, TENSORS
from surgery.edits.definition import HandEdit, Measurement, Subjects, edit
from surgery.edits.draft import Draft
from surgery.edits.still_runs import run_if_at_risk
from surgery.errors import SurgeryError
from surgery.graph.write import drop_unread, give_up_name, is_read
from surgery.rewrite import Workspace
from surgery.run.settings import Settings
from surgery.text import counted, listing


def measure_ranks(action: HandEdit, workspace: Workspace) -> Draft | Measurement:
    """A new input or output must state its rank. One that inference cannot find is taken from runs."""
    try:
        return action.attempt(workspace)
    except UnknownRankError as unknown:
        return partial(_with_rank, action, unknown)


def _with_rank(action: HandEdit, unknown: UnknownRankError, subjects: Subjects, settings: Settings) -> HandEdit:
    from surgery.run.runner import Runner

    with Runner(settings) as runner:
        capture = subjects(runner).capture(runner)
        capture.fetch(runner, [unknown.tensor])
    if len(ranks := {value.ndim for value in capture.get(unknown.tensor).values()}) != 1:
        raise unknown
    shapes = {**(action.get("shapes") or {}), unknown.tensor: [None] * ranks.pop()}
    return replace(action, arguments={**action.arguments, "shapes": shapes})


@edit("Cut", prepare=measure_ranks, inputs=TENSORS.or_none(), outputs=TENSORS.or_none(), shapes=SHAPES.or_none())
def cut(
    draft: Draft,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    shapes: Mapping[str, Stated] | None = None,
) -> None:
    if not inputs and not outputs:
        raise SurgeryError("A cut needs `inputs`, `outputs` or both: the tensors at which the model starts and ends.")
    main, ops = draft.graph, graph.count_ops(draft.model)
    starts, ends = _distinct(draft, inputs or ()), _distinct(draft, outputs or ()) or list(main.outputs)
    given = _given_shapes(draft, shapes, [*starts, *ends])
    needed = upstream(ends, stop=starts)
    if unread := [value.name for value in starts if value not in needed]:
        raise SurgeryError(f"The outputs do not depend on {listing(unread)} once it is cut. Leave it out of `inputs`.")
    kept = [value for value in main.inputs if value in needed and value not in starts]
    earlier = upstream(starts, stop=())
    if bypassed := [value.name for value in kept if value in earlier and not value.is_initializer()]:
        raise SurgeryError(
            f"The outputs also depend on {listing(bypassed)}, by a path around {listing(inputs or ())}. "
            "Add it, or a tensor on that path, to `inputs`."
        )
    _set_outputs(draft, ends, given)
    names: dict[graph.Dim, str] = {}
    new_inputs = [_as_input(draft, value, given.get(value), names) for value in starts]
    dropped = [value for value in main.inputs if value not in kept and value not in new_inputs]
    _set_inputs(main, [*new_inputs, *kept])
    drop_unread([*dropped, *main.initializers.values(), *(value for node in main for value in node.outputs)])
    draft.subject = (outputs or inputs or [""])[0]
    ports = (listing(value.name for value in side) for side in (main.inputs, main.outputs))
    draft.detail = "from {} to {}: {} fewer".format(*ports, counted(ops - graph.count_ops(draft.model), "op"))


@edit("Expose", prepare=measure_ranks, tensor=TENSOR, shapes=SHAPES.or_none())
def expose(draft: Draft, tensor: str, shapes: Mapping[str, Stated] | None = None) -> None:
    if (value := draft.outer_tensor(tensor)).is_graph_output():
        raise SurgeryError(f"{tensor!r} is already an output.")
    _set_outputs(draft, [*draft.graph.outputs, value], _given_shapes(draft, shapes, [value]))
    draft.subject, draft.detail = tensor, f"{tensor} {shown(stated_shape(graph.declared(value)))}"


@edit("Set the outputs", prepare=run_if_at_risk, names=TENSORS)
def set_outputs(draft: Draft, names: Sequence[str]) -> None:
    if not names:
        raise SurgeryError("A model needs an output. Name at least one.")
    _set_outputs(draft, _distinct(draft, names), None)
    draft.detail = listing(names)


@edit("Set the inputs", names=TENSORS)
def set_inputs(draft: Draft, names: Sequence[str]) -> None:
    chosen = _distinct(draft, [draft.input(name).name or "" for name in names])
    dropped = [value for value in draft.graph.inputs if value not in chosen]
    for value in dropped:
        if is_read(value) and not value.is_initializer():
            reader = next((f"{node.name!r} reads" for node in value.consumers()), "an output is")
            raise SurgeryError(f"{reader} the input {value.name!r}, so it must stay. Use `freeze` to give it a value.")
    _set_inputs(draft.graph, chosen)
    drop_unread(dropped)
    draft.detail = listing(names)


def _set_inputs(main: ir.Graph, values: Sequence[ir.Value]) -> None:
    main.inputs.clear()
    main.inputs.extend(values)


def _set_outputs(draft: Draft, values: Sequence[ir.Value], shapes: Mapping[ir.Value, Stated] | None) -> None:
    """`shapes` is None for an edit that takes none."""
    old = list(draft.graph.outputs)
    for value in values:
        is_new = not (value.is_graph_output() or value.is_graph_input())
        if shapes is None and is_new:
            draft.declare_output(value)
        elif shapes is not None and (value in shapes or is_new):
            declare_port(value, shapes.get(value))
    draft.graph.outputs.clear()
    draft.graph.outputs.extend(values)
    drop_unread(old)


def _distinct(draft: Draft, names: Sequence[str]) -> list[ir.Value]:
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise SurgeryError(f"{listing(twice)} is listed twice. List each tensor once.")
    return [draft.outer_tensor(name) for name in names]


def _given_shapes(draft: Draft, shapes: Mapping[str, Stated] | None, ports: list[ir.Value]) -> dict[ir.Value, Stated]:
    given = {draft.tensor(name): shape for name, shape in (shapes or {}).items()}
    for value, shape in given.items():
        if value not in ports or value.is_graph_input():
            raise SurgeryError(f"{value.name!r} is not a new input or output, so leave it out of `shapes`.")
        proven = proven_shape(value) or shape
        pairs = zip(proven, shape, strict=False)
        if len(proven) != len(shape) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
            raise SurgeryError(f"{value.name!r} is {shown(proven)}, not {shown(shape)}. Leave it out of `shapes`.")
    return given


def upstream(ends: Iterable[ir.Value], stop: Iterable[ir.Value]) -> set[ir.Value]:
    """These tensors and all that they are computed from, as far back as `stop`."""
    found, boundary, pending = set[ir.Value](), set(stop), list(ends)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if value not in boundary and (node := value.producer()) is not None:
                pending += graph.reads(node)
    return found


def _as_input(draft: Draft, old: ir.Value, shape: Stated | None, names: dict[graph.Dim, str]) -> ir.Value:
    """An input in the place of a tensor. Sizes that were proven equal keep one name."""
    if old.is_graph_input():
        return old
    name = old.name or ""
    new = ir.Value(name=name, type=old.type, shape=old.shape)
    if (info := graph.declared(old)) is not None:
        new.meta[graph.facts.DECLARED] = info
    if shape is None and (proven := proven_shape(old)) is not None:
        plain = "".join(letter if letter.isalnum() else "_" for letter in name).strip("_")
        sized = enumerate(zip(proven, graph.dims(old) or (), strict=True))
        shape = [names.setdefault(size, f"{plain}_dim{i}") if dim is None else dim for i, (dim, size) in sized]
    declare_port(new, shape)
    give_up_name(old, "unused", draft.taken)
    draft.graph.inputs.append(new)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    return new

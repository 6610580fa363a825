"""Find positions, counts and windows that may have been worked out from an axis's old size."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.reshape.choices import Certainty, Suspect
from surgery.edits.reshape.resizing import Resizing
from surgery.errors import SurgeryError
from surgery.graph import Dim
from surgery.graph.schema import named_input
from surgery.graph.shapes.shape_rules import TO_THE_END
from surgery.graph.write import NodeWriter, remove, set_inputs


def _near_the_end(position: int, size: int) -> bool:
    """Whether a position is more likely counted from the end of its axis than from the start."""
    return position > 1 and 0 < size - position <= max(1, size // 4)


def _baked_list(resizing: Resizing, node: ir.Node, name: str) -> list[Dim] | None:
    if name in node.attributes:
        return list(np.ravel(graph.param(node, name)).tolist())
    return resizing.baked(named_input(node, name))


def slice_bounds(resizing: Resizing, node: ir.Node) -> Iterator[Suspect]:
    data, axes, steps = node.inputs[0], graph.param(node, "axes"), graph.param(node, "steps")
    starts, ends = (_baked_list(resizing, node, name) for name in ("starts", "ends"))
    if graph.UNKNOWN in (axes, steps) or not (count := len(starts or ends or ())):
        return
    changed, inside, rank = resizing.changed(data), resizing.changed_in_sample(data), len(graph.dims(data) or (1,))
    for entry, axis in enumerate(axis % rank for axis in axes or range(count)):
        old, new = changed.get(axis, (None, None))
        start, end = (bounds[entry] if bounds else None for bounds in (starts, ends))
        if not isinstance(old, int) or new is None:
            continue
        step, moved = steps[entry] if steps else 1, dict[str, int | None]()  # None stands for the middle
        if end == old and step > 0:
            moved["ends"] = TO_THE_END
        for name, bound in (("starts", start), ("ends", end)) if axis in inside else ():
            is_tail = (
                name == "starts"
                and isinstance(bound, int)
                and isinstance(end, int)
                and old < 2 * bound < 2 * old <= 2 * end
            )
            if isinstance(bound, int) and (is_tail or _near_the_end(bound, old)):
                moved[name] = bound - old
            elif isinstance(bound, int) and bound > 1 and 2 * bound == old:
                moved[name] = None
        whole = (start, end) == (0, old)
        if not moved or (not whole and moved == {"ends": TO_THE_END} and isinstance(new, int) and new <= old):
            continue
        mend = partial(_move_bounds, resizing, node, entry, moved, new)
        before = {"starts": _bound_text(start), "ends": _bound_text(end)}
        after = before | {name: "half" if to is None else _bound_text(to) for name, to in moved.items()}
        written, meaning = (":".join(bounds.values()) for bounds in (before, after))
        what = f"takes [{written}] of an axis that had {old}, which may stand for [{meaning}]"
        if axis not in inside:
            yield Suspect(what, mend, Certainty.SURE, follows=True)
        else:
            yield Suspect(what, mend, Certainty.LIKELY if whole else Certainty.UNKNOWN, follows=whole)


def _bound_text(bound: Dim | None) -> str:
    return str(bound) if isinstance(bound, int) and abs(bound) < TO_THE_END else ""


def _move_bounds(
    resizing: Resizing, node: ir.Node, entry: int, moved: dict[str, int | None], size: Dim, write: NodeWriter
) -> None:
    for name, to in moved.items():
        bound = resizing.scaled(write, node, size, 1, 2) if to is None else to
        if (value := named_input(node, name)) is None:
            bounds = list(graph.param(node, name))
            bounds[entry] = _fixed(node, bound)
            node.attributes[name] = ir.AttrInt64s(name, bounds)
            continue
        content = graph.content(value)
        assert content is not None
        entries = [bound if index == entry else dim for index, dim in enumerate(content.tolist())]
        if all(isinstance(dim, int) for dim in entries):
            written = write.constant(entries, value.dtype)
        else:
            written = resizing.vector(write, node, entries)
            written = written if value.dtype == written.dtype else write.op("Cast", written, to=value.dtype)
        node.replace_input_with(1 if name == "starts" else 2, written)


def _fixed(node: ir.Node, size: Dim | ir.Value) -> int:
    if not isinstance(size, int):
        raise SurgeryError(f"{node.op_type} {node.name!r} takes only fixed sizes at this opset. Use `set_opset` first.")
    return size


def indices(resizing: Resizing, node: ir.Node) -> Iterator[Suspect]:
    """Of a Gather, a Scatter and their relatives."""
    inside, rank = resizing.changed_in_sample(node.inputs[0]), len(graph.dims(node.inputs[0]) or (1,))
    if not inside or (tensor := graph.constant(node.inputs[1])) is None or not tensor.size:
        return
    if graph.content(node.inputs[1]) is not None and resizing.baked(node.inputs[1]) is None:
        return
    given = tensor.numpy()
    if node.op_type.endswith("ND"):
        columns = dict(enumerate(np.moveaxis(given, -1, 0), graph.param(node, "batch_dims", 0)))
    else:
        columns = {graph.param(node, "axis", 0) % rank: given}
    for axis in columns.keys() & inside.keys():
        column, old = columns[axis], inside[axis][0]
        if not _near_the_end(last := int(column.max()), old):
            continue
        late = {position for position in np.unique(column).tolist() if position > 1}
        if (
            node.op_type != "Gather"
            or not all(_near_the_end(position, old) for position in late)
            or old <= 3 <= column.size
        ):
            yield Suspect(f"has fixed positions up to {last} on an axis that had {old}", None)
            continue
        from_end = np.where(given > 1, given - old, given)
        yield Suspect(
            f"takes position {last} of an axis that had {old}, which may stand for {last - old}",
            partial(_set_constant, node, 1, from_end),
        )


def _set_constant(node: ir.Node, slot: int, values: graph.Array, write: NodeWriter) -> None:
    node.replace_input_with(slot, write.constant(values, None))


def top_k(resizing: Resizing, node: ir.Node) -> Iterator[Suspect]:
    data = node.inputs[0]
    old, new = resizing.changed_in_sample(data).get(graph.param(node, "axis") % len(graph.dims(data) or (1,)), (0, 0))

    def mend(write: NodeWriter) -> None:
        if "k" in node.attributes:
            node.attributes["k"] = ir.AttrInt64("k", _fixed(node, new))
        else:
            node.replace_input_with(1, resizing.size(write, node, new))

    if old > 1 and _baked_list(resizing, node, "k" if "k" in node.attributes else "K") == [old]:
        yield Suspect(f"takes the top {old} of an axis that had {old}, which may be a whole sort", mend)


def pool_window(resizing: Resizing, node: ir.Node) -> Iterator[Suspect]:
    """An adaptive pool is exported with the window that it had at the old size."""
    old, kernel = resizing.was(node.inputs[0]) or (), graph.param(node, "kernel_shape")
    result, inside = resizing.was(node.outputs[0]) or (), resizing.changed_in_sample(node.inputs[0])
    whole = [
        axis
        for axis, size in enumerate(kernel, 2)
        if old[axis : axis + 1] == (size,) and result[axis : axis + 1] == (1,)
    ]
    if not any(axis in inside and inside[axis][0] > 1 for axis in whole) or any(graph.param(node, "pads") or ()):
        return

    def mend(write: NodeWriter) -> None:
        average = node.op_type == "AveragePool"
        if len(whole) == len(kernel):
            like = write.op("GlobalAveragePool" if average else "GlobalMaxPool", node.inputs[0]).producer()
        else:
            like = write.op("ReduceMean" if average else "ReduceMax", node.inputs[0], axes=whole).producer()
        assert like is not None
        node.op_type = like.op_type
        node.attributes.clear()
        node.attributes.update(like.attributes)
        set_inputs(node, like.inputs)
        remove([like])

    strides = graph.param(node, "strides") or [1] * len(kernel)
    plain = all(axis in whole or sizes == (1, 1) for axis, sizes in enumerate(zip(kernel, strides, strict=True), 2))
    can_follow = plain and len(node.outputs) == 1 and node.op_type != "LpPool"
    window = " x ".join(map(str, kernel))
    yield Suspect(f"has a window of {window}, which may stand for its whole input", mend if can_follow else None)


def open_reshape(resizing: Resizing, node: ir.Node) -> Iterator[Suspect]:
    """A Reshape that splits a changed axis, and whose -1 puts the difference on an axis that had 1, as a batch has."""
    target, inside = (
        resizing.baked(node.inputs[1] if len(node.inputs) > 1 else None),
        resizing.changed_in_sample(node.inputs[0]),
    )
    olds = {old for old, _ in inside.values()}
    if (
        target
        and target[0] == -1
        and len(target) > 1
        and olds
        and 1 not in olds
        and resizing.changed_in_sample(node.outputs[0]).get(0, (0,))[0] == 1
    ):
        yield Suspect(f"makes the shape {target}, so that the new size would end up on its first axis", None)

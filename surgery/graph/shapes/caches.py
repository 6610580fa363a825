"""Find the axes of a model's inputs that may be empty: those along which it appends to a cache."""

import re
from collections.abc import Iterator, Mapping, Sequence

import onnx
import onnx_ir as ir

from surgery.graph.facts import declared
from surgery.graph.ops import RESHAPES
from surgery.graph.schema import param

Functions = Mapping[ir.OperatorIdentifier, ir.Function]
_Axes = Sequence[int] | None  # for each axis of a tensor, the input's axis that it is; None once that is lost

# The slots in which attention ops take a cache. Its length is the last axis but one.
PAST_SLOTS = {
    ("", "Attention"): (4, 5),
    ("com.microsoft", "Attention"): (4,),
    ("com.microsoft", "QAttention"): (8,),
    ("com.microsoft", "MultiHeadAttention"): (6, 7),
    ("com.microsoft", "GroupQueryAttention"): (3, 4),
}
_CARRYING = RESHAPES | {"Transpose", "Cast", "Gather", "Split", "Slice"}
_DEEPEST = 8
_IDS_AND_MASKS = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)


def cache_axes(model: ir.Model) -> set[tuple[ir.Value, int]]:
    """Each input and dynamic axis that holds a cache's length, which is 0 on the first run."""
    stated = {value: info.type.tensor_type for value in model.graph.inputs if (info := declared(value)) is not None}
    appended = {
        value: set(_appended(value, range(len(kind.shape.dim)), model.functions, _is_named(value.name)))
        for value, kind in stated.items()
        if len(kind.shape.dim) > 1 and any(map(_is_dynamic, kind.shape.dim)) and kind.elem_type not in _IDS_AND_MASKS
    }
    others = {dim.dim_param for value, kind in stated.items() if not appended.get(value) for dim in kind.shape.dim}
    found = set()
    for value, axes in appended.items():
        shape = stated[value].shape.dim
        free = [axis for axis, dim in enumerate(shape) if _is_dynamic(dim)]
        for axis in free:
            name = shape[axis].dim_param if shape[axis].dim_param.isidentifier() else ""
            batch = "batch" in name.lower() or free == [0]
            joined = axis in axes or (None in axes and axis == free[-1])
            if not batch and (
                _is_named(name) or (joined and (_is_named(value.name) or not name or name not in others))
            ):
                found.add((value, axis))
    return found


def _is_named(name: str | None) -> bool:
    """Whether the name of an input or a size says that it is a cache's."""
    return bool(re.search("past|cache", name or "", re.IGNORECASE))


def _is_dynamic(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return not dim.HasField("dim_value") or dim.dim_value < 0


def _appended(value: ir.Value, axes: _Axes, functions: Functions, named: bool, depth: int = 0) -> Iterator[int | None]:
    """The input's axes along which something is joined to this copy of it, with None for one that is not known.

    A cache is the first part of its Concat. Only an input that is `named` as one counts in any place.
    """
    for node, slot in value.uses() if depth < _DEEPEST else ():
        if (function := functions.get(node.op_identifier())) is not None:
            for formal in function.inputs[slot : slot + 1]:
                yield from _appended(formal, axes, functions, named, depth + 1)
        elif slot in PAST_SLOTS.get((node.domain, node.op_type), ()):
            yield _axis(axes, -2)
        elif node.op_type == "Concat" and (slot == 0 or named) and len(set(node.inputs)) > 1:
            yield _axis(axes, param(node, "axis"))
        elif node.op_type in _CARRYING and slot == 0 and not node.domain:
            for result in node.outputs:
                yield from _appended(result, _after(node, axes), functions, named, depth + 1)


def _axis(axes: _Axes, axis: object) -> int | None:
    return axes[axis] if axes is not None and isinstance(axis, int) and -len(axes) <= axis < len(axes) else None


def _after(node: ir.Node, axes: _Axes) -> _Axes:
    if axes is None or node.op_type in ("Identity", "Cast", "Split", "Slice"):
        return axes
    if node.op_type == "Transpose":
        order = param(node, "perm") or range(len(axes))[::-1]
        return [axes[axis] for axis in order] if sorted(order) == list(range(len(axes))) else None
    return None

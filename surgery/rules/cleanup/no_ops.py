"""Ops that give back what they were given."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from surgery.graph import FLOATS, UNKNOWN, sizes
from surgery.graph.shapes.shape_rules import TO_THE_END
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.queries import plain_op

_LARGEST_READ = 2**20  # elements of a constant that is read to see whether it is neutral

Finder = Callable[[Tensor], Tensor | None]  # from an op's result to the earlier tensor that equals it
_FINDERS: dict[str, Finder] = {}

_T = ir.DataType
# For each type, those that hold all its values.
_HOLDS_ALL = {
    _T.BOOL: {_T.UINT8, _T.INT8, _T.INT16, _T.INT32, _T.INT64, *FLOATS},
    _T.UINT8: {_T.INT16, _T.INT32, _T.INT64, *FLOATS},
    _T.INT8: {_T.INT16, _T.INT32, _T.INT64, *FLOATS},
    _T.INT16: {_T.INT32, _T.INT64, _T.FLOAT, _T.DOUBLE},
    _T.INT32: {_T.INT64, _T.DOUBLE},
    _T.FLOAT16: {_T.FLOAT, _T.DOUBLE},
    _T.BFLOAT16: {_T.FLOAT, _T.DOUBLE},
    _T.FLOAT: {_T.DOUBLE},
}


def _finds(op_types: str) -> Callable[[Finder], Finder]:
    def register(finder: Finder) -> Finder:
        _FINDERS.update(dict.fromkeys(op_types.split(), finder))
        return finder

    return register


def _input_if(y: Tensor, condition: object) -> Tensor | None:
    return y.inputs[0] if condition else None


def _same_shape(x: Tensor, y: Tensor) -> bool:
    return x.shape is not None and x.shape == y.shape


def _all_equal(tensor: Tensor, number: int) -> bool:
    return tensor.is_constant and 0 < tensor.data.size <= _LARGEST_READ and bool(np.all(tensor.array == number))


@_finds("Identity Sum Mean Max Min")
def _of_one_input(y: Tensor) -> Tensor | None:
    return _input_if(y, len(y.inputs) == 1)


@_finds("Split")
def _in_one_part(y: Tensor) -> Tensor | None:
    y.allow("axis split")
    return _input_if(y, y.node is not None and len(y.node.outputs) == 1)


@_finds("Cast CastLike")
def _to_own_type(y: Tensor) -> Tensor | None:
    return _input_if(y, y.dtype is not None and y.dtype == y.inputs[0].dtype)


@_finds("Dropout")
def _not_training(y: Tensor) -> Tensor | None:
    return _input_if(y, not y.param("training_mode") and not any(mask.use_count for mask in y.outputs[1:]))


@_finds("Reshape Flatten Squeeze Unsqueeze Expand Tile")
def _to_own_shape(y: Tensor) -> Tensor | None:
    return _input_if(y, _same_shape(y.inputs[0], y))


@_finds("Transpose")
def _in_own_order(y: Tensor) -> Tensor | None:
    order = y.param("perm")
    return _input_if(y, order == sorted(order) if order else y.rank in (0, 1))


@_finds("Slice")
def _whole(y: Tensor) -> Tensor | None:
    starts, ends, steps = y.param("starts"), y.param("ends"), y.param("steps", [])
    if steps is UNKNOWN or set(steps) - {1}:
        return None
    y.allow("axes")
    open_ended = UNKNOWN not in (starts, ends) and not any(starts) and all(end >= TO_THE_END for end in ends)
    return _input_if(y, open_ended or _same_shape(y.inputs[0], y))


@_finds("Gather")
def _every_index(y: Tensor) -> Tensor | None:
    x, indices = y.inputs
    if not _same_shape(x, y) or indices.rank != 1 or not indices.is_constant:
        return None
    y.allow("axis")
    return _input_if(y, np.array_equal(indices.array, np.arange(indices.data.size)))


@_finds("Pad")
def _by_nothing(y: Tensor) -> Tensor | None:
    pads = y.param("pads", UNKNOWN)
    y.allow("mode value constant_value axes")
    return _input_if(y, pads is not UNKNOWN and not any(pads))


@_finds("MaxPool AveragePool")
def _window_of_one(y: Tensor) -> Tensor | None:
    y.allow("auto_pad ceil_mode count_include_pad dilations")
    single = set(y.param("kernel_shape")) | set(y.param("strides", [])) == {1}
    return _input_if(y, single and not any(y.param("pads", [])) and len(y.outputs) == 1)


@_finds("Add Sub Mul Div Pow And Or")
def _with_neutral(y: Tensor) -> Tensor | None:
    neutral, (first, second) = int(y.op in ("Mul", "Div", "Pow", "And")), y.inputs
    for x, other in [(first, second)] if y.op in ("Sub", "Div", "Pow") else [(first, second), (second, first)]:
        if other.is_constant and (other.rank == 0 or _same_shape(x, y)) and _all_equal(other, neutral):
            return x
    return None


@_finds("Where")
def _one_side(y: Tensor) -> Tensor | None:
    condition, *sides = y.inputs
    for side, chosen in zip(sides, (1, 0), strict=True):
        if _same_shape(side, y) and (sides[0] == sides[1] or _all_equal(condition, chosen)):
            return side
    return None


@_finds("Not Neg")
def _undone(y: Tensor) -> Tensor | None:
    x = y.inputs[0]
    return _input_if(x, plain_op(x) == y.op)


@_finds("Relu Abs Floor Ceil Round Sign")
def _done_already(y: Tensor) -> Tensor | None:
    return _input_if(y, plain_op(y.inputs[0]) == y.op)


@rule(op[" ".join([*_FINDERS, "Concat"])](...), title="No-ops", grouped=True)
def no_op(match: Match, build: Builder) -> Replacement | None:
    """Remove the ops that change nothing.

    Identity, Dropout at inference, `x + 0`, `x * 1`, a Cast to the same type or through one that holds every value,
    a layout op, Slice, Pad, Expand or pool that keeps every element in place, an empty part of a Concat, and the like.
    The shape must be proven to stay the same for every dynamic size.
    """
    y = match.root
    if not (op_type := plain_op(y)):
        return None
    if op_type == "Concat":
        return _without_empty_parts(build, y)
    same = _FINDERS[op_type](y)
    return _direct_cast(build, y) if same is None and op_type == "Cast" else same


def _without_empty_parts(build: Builder, y: Tensor) -> Tensor | None:
    parts, axis = y.inputs, y.param("axis")
    filled = [part for part in parts if part.shape is None or not sizes.at_most(part.shape[axis], 0)]
    if len(filled) == 1:
        return filled[0]
    return build.op.Concat(*filled, axis=axis) if 0 < len(filled) < len(parts) else None


def _direct_cast(build: Builder, y: Tensor) -> Tensor | None:
    middle = y.inputs[0]
    if plain_op(middle) != "Cast" or (x := middle.inputs[0]).dtype is None:
        return None
    if middle.dtype not in _HOLDS_ALL.get(x.dtype, ()):
        return None
    if x.dtype == y.dtype:
        return x
    # Out of range, a float and an integer become different integers.
    defined = y.is_float or y.dtype == _T.BOOL or y.dtype in _HOLDS_ALL[x.dtype]
    return build.op.Cast(x, to=y.param("to")) if defined and middle.use_count == 1 else None

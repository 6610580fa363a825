"""Changes on the way down to an older opset, as far as 11."""

import numpy as np
import onnx_ir as ir

from surgery.graph import ops
from surgery.graph.facts import FLOATS, content, dims
from surgery.graph.opsets.changes import (
    CannotWriteError,
    Results,
    cast,
    down_from,
    fixed,
    operand,
    ranked,
    set_attributes,
    set_operand,
    size_of,
)
from surgery.graph.schema import UNKNOWN, param
from surgery.graph.shapes.content_rules import literal
from surgery.graph.sizes import least
from surgery.graph.write import NodeWriter, is_read, set_inputs

_END = 2**31 - 1


@down_from(28, "Mod")
def _sign_of_the_divisor(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if x.dtype not in FLOATS or param(node, "fmod"):
        return None
    divisor = node.inputs[1]
    rest = write.op("Mod", x, divisor, fmod=1)
    opposite = write.op("Less", write.op("Mul", write.op("Sign", rest), write.op("Sign", divisor)), 0)
    return [write.op("Where", opposite, write.op("Add", rest, divisor), rest)]


@down_from(28, "SpaceToDepth")
def _channels_first(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if param(node, "mode") == "DCR":
        return None
    size = param(node, "blocksize")
    blocks = write.op("SpaceToDepth", x, blocksize=size)
    split = write.op("Concat", write.constant([0, size * size, -1]), _plane(write, blocks), axis=0)
    by_channel = write.op("Transpose", write.op("Reshape", blocks, split), perm=[0, 2, 1, 3, 4])
    return [write.op("Reshape", by_channel, write.op("Shape", blocks))]


def _plane(write: NodeWriter, x: ir.Value) -> ir.Value:
    return write.op("Slice", write.op("Shape", x), starts=[2], ends=[4])


@down_from(24, "Cast", "CastLike")
def _round_mode(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_attributes(node, round_mode=None)  # it acts only on a type that came with it


@down_from(19, "Cast", "CastLike", "QuantizeLinear")
def _saturate(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_attributes(node, saturate=None)  # likewise


@down_from(20, "GridSample")
def _mode_names(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if len(dims(x) or range(4)) != 4:
        raise CannotWriteError(node, "samples only pictures before opset 20")
    mode = param(node, "mode")
    set_attributes(node, mode=mode if mode == "nearest" else f"bi{mode}")


@down_from(20, "DFT")
def _default_axis(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if operand(node, 2) is None:
        set_attributes(node, axis=-2)


@down_from(19, "Pad")
def _wrap(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if param(node, "mode") != "wrap":
        return None
    pads = np.reshape(fixed(node, "pads", write.opset), (2, -1)).tolist()
    if np.min(pads) < 0:
        raise CannotWriteError(node, "crops and wraps around, which came with opset 19")
    for axis, before, after in zip(fixed(node, "axes", write.opset) or range(len(pads[0])), *pads, strict=True):
        if before or after:
            size = size_of(write, x, axis)
            places = write.op("Range", write.constant(-before), write.op("Add", size, after), 1)
            x = write.op("Gather", x, write.op("Mod", places, size), axis=axis)
    return [x]


@down_from(18, "Pad")
def _pads_for_all_axes(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if (axes := fixed(node, "axes", write.opset)) is None:
        return
    places = np.full((2, len(ranked(node, x, write.opset))), 2 * len(axes))  # of a zero after the given pads
    places[:, axes] = np.arange(2 * len(axes)).reshape(2, -1)
    if (pads := param(node, "pads")) is UNKNOWN:
        given = write.op("Concat", node.inputs[1], write.constant([0]), axis=0)
        full = write.op("Gather", given, write.constant(places.reshape(-1)))
    else:
        full = write.constant(np.array([*pads, 0])[places.reshape(-1)])
    set_inputs(node, [x, full, node.inputs[2]])


@down_from(13, "ReduceSum")
@down_from(18, *sorted(ops.REDUCTIONS - {"ReduceSum"}))
def _no_axes(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    axes = operand(node, 1)
    if axes is not None and dims(axes) == (0,):
        set_operand(node, 1, None)
    if param(node, "noop_with_empty_axes") and not fixed(node, "axes", write.opset):
        # What the op does to each element still happens, as on an axis of size 1.
        return [write.op(node.op_type, write.op("Unsqueeze", x, axes=[0]), axes=[0], keepdims=0)]
    set_attributes(node, noop_with_empty_axes=None)
    return None


@down_from(18, "Split")
def _smaller_last_part(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if node.attributes.pop("num_outputs", None) is None:
        return None
    count, axis, shape = len(node.outputs), param(node, "axis"), dims(x)
    if isinstance(size := None if shape is None else shape[axis], int):
        if size % count:
            part = size // count + 1
            set_operand(node, 1, write.constant([*[part] * (count - 1), size - part * (count - 1)]))
        return None
    total = write.op("Unsqueeze", size_of(write, x, axis), axes=[0])
    each = write.op("Div", write.op("Add", total, count - 1), count)
    if write.opset >= 13:
        last = write.op("Sub", total, write.op("Mul", each, count - 1))
        set_operand(node, 1, write.op("Concat", *[each] * (count - 1), last, axis=0))
        return None
    edges = [write.op("Mul", each, index) for index in range(count + 1)]
    return [write.op("Slice", x, *edges[index : index + 2], axes=[axis]) for index in range(count)]


@down_from(18, "ScatterElements", "ScatterND")
def _reduction(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if (reduction := param(node, "reduction")) in ("max", "min"):
        raise CannotWriteError(node, f"reduces by {reduction}, which came with opset 18")


@down_from(18, "OptionalHasElement", "OptionalGetElement")
def _not_optional(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    given = operand(node, 0)
    if given is not None and (given.type is None or isinstance(given.type, ir.OptionalType)):
        return None
    return [x if node.op_type == "OptionalGetElement" else write.constant(given is not None, ir.DataType.BOOL)]


@down_from(16, "RoiAlign")
def _shifted_boxes(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if param(node, "coordinate_transformation_mode") != "output_half_pixel":
        raise CannotWriteError(node, "shifts its boxes by half a pixel, which came with opset 16")
    set_attributes(node, coordinate_transformation_mode=None)


@down_from(15, "Shape")
def _part_of_a_shape(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    start, end = param(node, "start"), param(node, "end", _END)
    if not start and "end" not in node.attributes:
        return None
    return [write.op("Slice", write.op("Shape", x), starts=[start], ends=[end])]


@down_from(14, "Reshape")
def _allow_zero(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    target = content(node.inputs[1])
    if target is not None and all(dim == -1 or least(dim) > 0 for dim in target.tolist()):
        set_attributes(node, allowzero=None)


@down_from(14, "Relu")
def _integer_relu(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    return [_extreme(write, "Max", x, write.constant(0, x.dtype))] if x.dtype and x.dtype.is_integer() else None


@down_from(13, "Softmax", "LogSoftmax", "Hardmax")
def _last_axis(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    """Before opset 13 these work on all the axes from `axis` on, so only the last axis means the same."""
    if (axis := param(node, "axis")) == -1:
        return None
    order = list(range(len(ranked(node, x, write.opset))))
    order[axis], order[-1] = order[-1], order[axis]
    if order == sorted(order):
        return None
    return [write.op("Transpose", write.op(node.op_type, write.op("Transpose", x, perm=order), axis=-1), perm=order)]


@down_from(12, "ArgMax", "ArgMin")
def _last_index(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if not param(node, "select_last_index"):
        return None
    axis = param(node, "axis")
    backwards = write.op("Slice", x, starts=[-1], ends=[-_END], axes=[axis], steps=[-1])
    found = write.op(node.op_type, backwards, axis=axis, keepdims=param(node, "keepdims"))
    return [write.op("Sub", write.op("Sub", size_of(write, x, axis), 1), found)]


@down_from(12, "Max", "Min", "Clip")
def _integer_extremes(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if x.dtype is None or not x.dtype.is_integer():
        return None
    kinds = ["Max", "Min"] if node.op_type == "Clip" else [node.op_type] * len(node.inputs)
    for kind, other in zip(kinds, node.inputs[1:], strict=False):
        x = x if other is None else _extreme(write, kind, x, other)
    return [x]


def _extreme(write: NodeWriter, op_type: str, a: ir.Value, b: ir.Value) -> ir.Value:
    if write.opset >= 12:
        return write.op(op_type, a, b)
    return write.op("Where", write.op("Greater" if op_type == "Max" else "Less", a, b), a, b)


@down_from(12, "Pow")
def _one_type(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    exponent = node.inputs[1]
    if (
        exponent is None
        or x.dtype is None
        or exponent.dtype is None
        or (x.dtype == exponent.dtype and x.dtype in FLOATS)
    ):
        return None
    known = content(exponent)
    if x.dtype in FLOATS and known is not None and np.array_equal(known.astype(x.dtype.numpy()), known):
        set_operand(node, 1, write.constant(known, x.dtype))
        return None
    if x.dtype == ir.DataType.INT64:  # float64 does not hold every result
        return None
    wide = [cast(write, value, ir.DataType.DOUBLE) for value in (x, exponent)]
    return [cast(write, write.op("Pow", *wide), x.dtype)]


@down_from(12, "Dropout")
def _not_training(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    ratio = param(node, "ratio")
    if ratio != 0 and param(node, "training_mode"):
        raise CannotWriteError(node, "may run in training mode, which came with opset 12")
    if len(node.outputs) > 1 and is_read(node.outputs[1]):  # only from opset 12 is the mask sure to be all true
        ones = write.op("Expand", write.constant(1, ir.DataType.FLOAT), write.op("Shape", x))
        return [x, write.op("Cast", ones, to=ir.DataType.BOOL)]
    set_inputs(node, [x])
    set_attributes(node, seed=None, ratio=ratio if isinstance(ratio, float) else None)
    return None


@down_from(12, "Constant")
def _tensor_attribute(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if (tensor := literal(node)) is not None:
        node.attributes.clear()
        node.attributes["value"] = ir.AttrTensor("value", tensor)

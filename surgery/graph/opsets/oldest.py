"""Changes on the way down from opset 11. That way is taken one opset at a time, so each writes for the next lower."""

import numpy as np
import onnx_ir as ir

from surgery.graph import ops
from surgery.graph.facts import FLOATS, constant, dims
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
    static,
)
from surgery.graph.schema import UNKNOWN, param
from surgery.graph.shapes.content_rules import literal
from surgery.graph.write import NodeWriter, is_read, set_inputs

_WITH_AXIS = ops.names(
    "ArgMax ArgMin Compress Concat Flatten Gather Hardmax LogSoftmax ScatterElements Softmax Split TopK"
)


@down_from(11, *sorted(_WITH_AXIS | ops.REDUCTIONS), "OneHot", "Slice", "Squeeze", "Unsqueeze")
def _axes_from_the_front(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    name = "axis" if node.op_type in _WITH_AXIS or node.op_type == "OneHot" else "axes"
    given = param(node, name)
    if given is UNKNOWN or not given or np.min(given) >= 0 or (given == -1 and node.op_type in ("OneHot", "TopK")):
        return
    added = np.size(given) if node.op_type in ("OneHot", "Unsqueeze") else 0
    axes = np.where(np.less(given, 0), np.add(given, len(ranked(node, x, write.opset)) + added), given).tolist()
    if node.op_type == "Slice":
        set_operand(node, 3, write.constant(axes, node.inputs[3].dtype if node.inputs[3] else None))
    else:
        set_attributes(node, **{name: axes})


@down_from(11, "Squeeze", "Unsqueeze")
def _axes_in_order(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_attributes(node, axes=sorted(param(node, "axes") or ()) or None)


@down_from(11, "Scan")
def _scan_axes(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    for name, values in (("scan_input_axes", node.inputs), ("scan_output_axes", node.outputs)):
        if (axes := param(node, name)) and min(axes) < 0:
            ranks = [len(ranked(node, value, write.opset)) for value in values[-len(axes) :]]
            set_attributes(node, **{name: np.mod(axes, ranks).tolist()})


@down_from(11, "Gather", "ScatterElements")
def _indices_from_the_front(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if (tensor := constant(node.inputs[1])) is not None and (negative := (indices := tensor.numpy()) < 0).any():
        axis = param(node, "axis")
        if isinstance(size := ranked(node, x, write.opset)[axis], int):
            set_operand(node, 1, write.constant(indices + negative * size, tensor.dtype))
        else:
            offsets = write.op("Mul", write.constant(negative), size_of(write, x, axis))
            set_operand(node, 1, write.op("Add", write.constant(indices), offsets))
    if node.op_type == "ScatterElements":
        node.op_type = "Scatter"


@down_from(11, "OneHot")
def _negative_classes(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """From opset 11 a negative index counts from the end. Before, it selects nothing."""
    if (tensor := constant(x)) is None or (tensor.numpy() < 0).any():
        depth = write.op("Reshape", write.op("Cast", node.inputs[1], to=x.dtype), write.constant([]))
        wrapped = write.op("Add", x, depth)
        negative, beyond = (write.op("Less", cast(write, each, ir.DataType.FLOAT), 0) for each in (x, wrapped))
        wraps = cast(write, write.op("Xor", negative, beyond), x.dtype)
        set_operand(node, 0, write.op("Add", x, write.op("Mul", wraps, depth)))


@down_from(11, "Clip")
def _bounds_as_attributes(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    bounds = [param(node, "min"), param(node, "max")]
    given = [np.ravel(bound)[0] for bound in bounds if bound is not None]
    if UNKNOWN not in bounds and x.dtype != ir.DataType.DOUBLE and sorted(given) == given:
        return None
    for op_type, bound in zip(("Max", "Min"), node.inputs[1:], strict=False):
        x = x if bound is None else write.op(op_type, x, bound)
    return [x]


@down_from(11, "Pad")
def _value_as_attribute(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    given = np.ravel(fixed(node, "constant_value", write.opset) or 0)[0]
    if np.float32(given) != given and not np.isnan(given):
        raise CannotWriteError(node, f"pads with {given}, which must fit float32 before opset 11")
    set_operand(node, 2, None)
    set_attributes(node, value=float(given) or None)


@down_from(11, "Gemm")
def _bias(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if operand(node, 2) is None:
        set_operand(node, 2, write.constant([0], x.dtype or ir.DataType.FLOAT))


@down_from(11, "DepthToSpace")
def _depth_first(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if param(node, "mode") == "CRD":
        order = np.arange(static(node, x, 1, write.opset)).reshape(-1, param(node, "blocksize") ** 2).T
        set_operand(node, 0, write.op("Gather", x, write.constant(order.reshape(-1)), axis=1))
    set_attributes(node, mode=None)


@down_from(11, "TopK")
def _smallest(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    set_attributes(node, sorted=None)  # sorted is one of the orders that unsorted allows
    if param(node, "largest") or x.dtype not in FLOATS:
        return None
    axis = ir.AttrInt64("axis", param(node, "axis"))
    values, indices = write.node("TopK", [write.op("Neg", x), node.inputs[1]], [axis], outputs=2).outputs
    return [write.op("Neg", values), indices]


@down_from(11, "Equal")
def _equal_floats(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if x.dtype not in FLOATS:
        return None
    apart = write.op("Or", write.op("Less", *node.inputs), write.op("Greater", *node.inputs))
    return [write.op("Not", write.op("Or", apart, write.op("Or", *(write.op("IsNaN", each) for each in node.inputs))))]


@down_from(11, "Range")
def _range(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    """Count by the places of the ones in a list of the right length."""
    if constant(node.outputs[0]) is not None:
        return None
    span = cast(write, write.op("Sub", node.inputs[1], x), ir.DataType.DOUBLE)
    step = write.op("Cast", node.inputs[2], to=ir.DataType.DOUBLE)
    steps = write.op("Div", span, step)
    whole = cast(write, steps, ir.DataType.INT64)
    partial, positive = write.op("Greater", steps, cast(write, whole, steps.dtype)), write.op("Greater", steps, 0)
    count = write.op(
        "Mul", write.op("Add", whole, cast(write, partial, whole.dtype)), cast(write, positive, whole.dtype)
    )
    ones = write.op("Expand", write.constant(1, ir.DataType.FLOAT), write.op("Reshape", count, shape=[1]))
    places = write.op("Cast", write.op("Squeeze", write.op("NonZero", ones), axes=[0]), to=x.dtype)
    return [write.op("Add", write.op("Mul", places, node.inputs[2]), x)]


@down_from(11, "Round")
def _round(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    below = write.op("Floor", x)
    rest, half = write.op("Sub", x, below), write.op("Mul", below, 0.5)
    odd = write.op("Greater", half, write.op("Floor", half))
    tie_goes_up = write.op("And", odd, write.op("Not", write.op("Less", rest, 0.5)))
    up = write.op("Or", write.op("Greater", rest, 0.5), tie_goes_up)
    return [write.op("Add", below, write.op("Cast", up, to=x.dtype))] if x.dtype else None


@down_from(10, "Slice")
def _steps(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    starts, ends, axes, steps = (fixed(node, name, write.opset) for name in ("starts", "ends", "axes", "steps"))
    if set(steps or ()) <= {1}:
        set_operand(node, 4, None)
        return None
    source = x
    for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps, strict=True):
        if step == 1:
            x = write.op("Slice", x, starts=[start], ends=[end], axes=[axis])
        else:
            size = static(node, source, axis, write.opset)
            end = -size - 1 if step < 0 and end in (2**31 - 1, 2**63 - 1) else end  # as ONNX Runtime reads it
            x = write.op("Gather", x, write.constant(range(size)[max(start, -size) : end : step]), axis=axis)
    return [x]


@down_from(10, "TopK")
def _count_as_attribute(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_attributes(node, k=fixed(node, "K", write.opset)[0])
    set_operand(node, 1, None)


@down_from(10, "Dropout")
def _mask_as_float(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if len(node.outputs) > 1 and is_read(node.outputs[1]):
        raise CannotWriteError(node, "gives its mask, which is not bool before opset 10")
    node.resize_outputs(1)


@down_from(10, "IsInf")
def _is_inf(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if x.dtype is None:
        return None
    high = x.dtype.max if param(node, "detect_positive") else np.inf
    low = x.dtype.min if param(node, "detect_negative") else -np.inf
    return [write.op("Or", write.op("Greater", x, float(high)), write.op("Less", x, float(low)))]


@down_from(9, "Constant")
def _only_floats(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    tensor = literal(node)
    return None if tensor is None or tensor.dtype in FLOATS else [write.tensor(tensor)]


@down_from(9, "ConstantOfShape")
def _filled(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    value = param(node, "value") or ir.tensor(np.zeros(1, np.float32))
    return [write.op("Expand", write.constant(value.numpy().reshape(()), value.dtype), x)]


@down_from(9, "Scan")
def _scan(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    raise CannotWriteError(node, "has no batch axis, which it needs before opset 9")


@down_from(8, "Expand")
def _expand(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    return [_broadcast(write, x, fixed(node, "shape", write.opset))]


def _broadcast(write: NodeWriter, x: ir.Value, shape: list[int]) -> ir.Value:
    """Multiply by ones along each axis in turn, which needs no large constant."""
    for axis, size in enumerate(shape):
        if size != 1 or not axis:
            ones = write.constant(np.ones([size, *[1] * (len(shape) - axis - 1)]), x.dtype)
            x = write.op("And" if x.dtype == ir.DataType.BOOL else "Mul", x, ones)
    return x


@down_from(8, "Max", "Min", "Mean", "Sum")
def _no_broadcasting(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if len(node.inputs) == 1 or (dims(x) is not None and all(dims(value) == dims(x) for value in node.inputs)):
        return None
    if node.op_type in ("Mean", "Sum"):
        for value in node.inputs[1:]:
            x = write.op("Add", x, value)
        return [x if node.op_type == "Sum" else write.op("Div", x, len(node.inputs))]
    shape = [static(node, node.outputs[0], axis, write.opset) for axis in range(len(ranked(node, node.outputs[0], 7)))]
    set_inputs(
        node,
        [each if not each or dims(each) == tuple(shape) else _broadcast(write, each, shape) for each in node.inputs],
    )
    return None

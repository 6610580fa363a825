"""Changes on the way up to a newer opset."""

import numpy as np
import onnx_ir as ir

from surgery.graph.facts import constant, dims
from surgery.graph.opsets.changes import (
    CannotWriteError,
    Results,
    down_from,
    set_attributes,
    set_operand,
    size_of,
    up_to,
)
from surgery.graph.schema import param
from surgery.graph.write import NodeWriter, is_read


@up_to(9, "BatchNormalization")
def _statistics_for_each_position(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if param(node, "spatial") or len(dims(node.inputs[1]) or ()) == 1:
        set_attributes(node, spatial=None)
        return None
    _statistics_as_outputs(write, node, x)
    flat = [write.op("Reshape", value, shape=[-1]) for value in node.inputs[1:]]
    y = write.op("BatchNormalization", write.op("Flatten", x), *flat, epsilon=param(node, "epsilon"))
    return [write.op("Reshape", y, write.op("Shape", x))]


@up_to(14, "BatchNormalization")
def _statistics_as_outputs(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """Before opset 14, a node trains if it has more than one output."""
    if len(node.outputs) == 1:
        return
    if write.opset < 14 or any(map(is_read, node.outputs[3:])):
        raise CannotWriteError(node, f"gives training statistics that it lacks at opset {write.opset}")
    node.resize_outputs(3)
    set_attributes(node, training_mode=1)


@up_to(9, "Scan")
def _scan_over_a_batch(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    """The first Scan has a batch axis on every tensor, so it becomes a Scan over that axis around a plain one."""
    if node.inputs[0] is not None:
        raise CannotWriteError(node, "has the input sequence_lens, which it lacks from opset 9")
    given = [value for value in node.inputs if value is not None]
    rows = [ir.Value(name=write.fresh("row"), type=value.type) for value in given]
    set_attributes(node, scan_input_directions=param(node, "directions"), directions=None)
    inner = ir.Node("", "Scan", rows, node.attributes.values(), num_outputs=len(node.outputs), name=write.fresh("Scan"))
    node.attributes.clear()
    for value in inner.outputs:
        value.name = write.fresh("row")
    body = ir.Graph(rows, inner.outputs, nodes=[inner], name=write.fresh("batch"))
    attributes = [ir.AttrGraph("body", body), ir.AttrInt64("num_scan_inputs", len(given))]
    return list(write.node("Scan", given, attributes, len(node.outputs)).outputs)


@up_to(10, "TopK")
def _count_as_input(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_operand(node, 1, write.constant([node.attributes.pop("k").value]))


@up_to(10, "Dropout")
@up_to(12, "Dropout")
def _mask(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if len(node.outputs) > 1 and is_read(node.outputs[1]):
        raise CannotWriteError(node, "gives its mask, which has no set value before opset 12")
    node.resize_outputs(1)


@up_to(11, "Clip", "Pad")
def _bounds_as_inputs(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    for index, name in enumerate(("min", "max") if node.op_type == "Clip" else ("pads", "value"), 1):
        if (given := node.attributes.pop(name, None)) is not None:
            dtype = ir.DataType.INT64 if name == "pads" else x.dtype or node.outputs[0].dtype or ir.DataType.FLOAT
            with np.errstate(over="ignore"):
                set_operand(node, index, write.constant(given.value, dtype))


@up_to(11, "Scatter")
def _scatter(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    node.op_type = "ScatterElements"


@up_to(12, "Dropout")
def _ratio_as_input(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_operand(node, 1, write.constant(param(node, "ratio"), ir.DataType.FLOAT))
    set_attributes(node, ratio=None)


@up_to(13, "Softmax", "LogSoftmax", "Hardmax")
def _one_axis(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    """Before opset 13 these work on all the axes from `axis` on."""
    axis, shape = param(node, "axis"), dims(x)
    if axis == -1 or (shape is not None and axis == len(shape) - 1):
        set_attributes(node, axis=-1)
        return None
    flat = write.op(node.op_type, write.op("Flatten", x, axis=axis), axis=-1)
    return [write.op("Reshape", flat, write.op("Shape", x))]


@up_to(13, "MeanVarianceNormalization")
def _stated_axes(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_attributes(node, axes=param(node, "axes"))  # from here on, ONNX's checker fails on the default


@up_to(16, "RoiAlign")
def _unshifted_boxes(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_attributes(node, coordinate_transformation_mode="output_half_pixel")


@up_to(18, "Split")
def _equal_parts(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if not param(node, "split"):
        set_operand(node, 1, None)
        set_attributes(node, split=None, num_outputs=len(node.outputs))


@up_to(20, "GridSample")
def _mode_names(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_attributes(node, mode=param(node, "mode").removeprefix("bi"))


@up_to(20, "DFT")
def _axis_as_input(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_attributes(node, axis=param(node, "axis"))  # the default changes too


@up_to(21, "GroupNormalization")
def _scale_for_each_channel(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """The first version has a scale and a bias for each group."""
    groups, channels = param(node, "num_groups"), (dims(x) or (None, None))[1]
    for index in (1, 2):
        if (tensor := constant(node.inputs[index])) is not None and isinstance(channels, int):
            spread = write.constant(np.repeat(tensor.numpy(), channels // tensor.size), tensor.dtype)
        else:
            each = write.op("Unsqueeze", write.op("Div", size_of(write, x, 1), groups), axes=[0])
            column = write.op("Reshape", node.inputs[index], shape=[-1, 1])
            spread = write.op("Reshape", write.op("Expand", column, each), shape=[-1])
        set_operand(node, index, spread)
    if x.dtype == ir.DataType.DOUBLE:
        set_attributes(node, stash_type=int(x.dtype))


def gives_masked_scores(node: ir.Node) -> bool:
    is_attention = not node.domain and node.op_type == "Attention"
    return is_attention and len(node.outputs) > 3 and node.attributes.get_int("qk_matmul_output_mode") == 2


@up_to(25, "Attention")
@down_from(25, "Attention")
def _masked_scores(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """Refusing here has the op written as its parts, which keep the old value."""
    if gives_masked_scores(node):
        raise CannotWriteError(node, "gives masked scores, which ONNX Runtime makes -inf only from opset 25")

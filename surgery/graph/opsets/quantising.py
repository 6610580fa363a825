"""QuantizeLinear and DequantizeLinear at opsets that lack their scales for each axis or block, or their types."""

import onnx_ir as ir

from surgery.graph.facts import dims
from surgery.graph.opsets.changes import (
    CannotWriteError,
    Results,
    cast,
    down_from,
    operand,
    ranked,
    set_attributes,
    set_operand,
    size_of,
    up_to,
)
from surgery.graph.schema import param
from surgery.graph.write import NodeWriter

_BOTH = ("QuantizeLinear", "DequantizeLinear")
_FLOAT = ir.DataType.FLOAT


@up_to(23, "QuantizeLinear")
def _divides_in_float(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """ONNX Runtime divides in float32 before opset 23, and from there in the scale's type unless it is told."""
    if _precision(node) not in (None, _FLOAT):
        set_attributes(node, precision=int(_FLOAT))


@down_from(23, "QuantizeLinear")
def _divides_in_half(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if _precision(node) not in (None, _FLOAT):
        return _arithmetic(write, node, x, _precision(node))
    set_attributes(node, precision=None)
    return None


def _precision(node: ir.Node) -> ir.DataType | None:
    scale, given = node.inputs[1], param(node, "precision")
    return ir.DataType(given) if given else None if scale is None else scale.dtype


@down_from(23, "DequantizeLinear")
def _type_of_the_scale(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if (scale := node.inputs[1]) is not None and param(node, "output_dtype") == scale.dtype:
        set_attributes(node, output_dtype=None)


@down_from(21, *_BOTH)
def _blocks_and_16_bits(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if param(node, "block_size") or _grid(node) in (ir.DataType.INT16, ir.DataType.UINT16):
        return _arithmetic(write, node, x)
    if node.op_type == "QuantizeLinear" and param(node, "output_dtype"):
        if operand(node, 2) is None:
            zeros = write.op("Expand", write.constant(0, ir.DataType.INT32), write.op("Shape", node.inputs[1]))
            single = dims(node.inputs[1]) == ()
            set_operand(node, 2, write.constant(0, _grid(node)) if single else cast(write, zeros, _grid(node)))
        set_attributes(node, output_dtype=None)
    return None


@down_from(19, *_BOTH)
def _float_scale(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    scale = node.inputs[1]
    if scale is None or scale.dtype in (None, _FLOAT):
        return None
    first = cast(write, x, _FLOAT) if node.op_type == "QuantizeLinear" else x
    if write.opset < 13 and not _one_scale(node):
        return _arithmetic(write, node, x)
    axis = param(node, "axis") if write.opset >= 13 else None
    result = write.op(node.op_type, first, cast(write, scale, _FLOAT), operand(node, 2), axis=axis)
    return [cast(write, result, node.outputs[0].dtype)]


@down_from(13, *_BOTH)
def _scale_for_each_axis(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if not _one_scale(node):
        return _arithmetic(write, node, x)
    set_attributes(node, axis=None)
    return None


def _one_scale(node: ir.Node) -> bool:
    return dims(node.inputs[1]) in ((), (1,))


def _grid(node: ir.Node) -> ir.DataType | None:
    """The type of the quantised side."""
    value = node.outputs[0] if node.op_type == "QuantizeLinear" else node.inputs[0]
    return None if value is None else value.dtype


def _arithmetic(write: NodeWriter, node: ir.Node, x: ir.Value, precision: ir.DataType | None = None) -> list[ir.Value]:
    grid = _grid(node)
    if grid is None or not grid.is_integer() or grid.bitwidth < 8:
        raise CannotWriteError(node, f"has types that it lacks at opset {write.opset}")

    def spread(value: ir.Value | None) -> ir.Value:
        """A scale or a zero point, as floats that broadcast to the input."""
        assert value is not None
        value, axis = cast(write, value, _FLOAT), param(node, "axis")
        if size := param(node, "block_size"):
            places = write.op("Range", write.constant(0), size_of(write, x, axis), 1)
            return write.op("Gather", value, write.op("Div", places, size), axis=axis)
        if _one_scale(node):
            return write.op("Reshape", value, write.constant([]))
        rank = len(ranked(node, x, write.opset))
        return write.op("Reshape", value, shape=[-1, *[1] * (rank - 1 - axis % rank)])

    y, scale, zero = cast(write, x, _FLOAT), spread(node.inputs[1]), operand(node, 2)
    if node.op_type == "DequantizeLinear":
        y = write.op("Mul", y if zero is None else write.op("Sub", y, spread(zero)), scale)
    else:
        y = write.op("Round", cast(write, cast(write, write.op("Div", y, scale), precision), _FLOAT))
        y = write.op("Clip", y if zero is None else write.op("Add", y, spread(zero)), int(grid.min), int(grid.max))
    return [cast(write, y, node.outputs[0].dtype)]

"""Pooling at opsets that lack `ceil_mode` or `dilations`."""

import numpy as np
import onnx_ir as ir

from surgery.graph.facts import dims
from surgery.graph.opsets.changes import (
    CannotWriteError,
    Results,
    down_from,
    ranked,
    set_attributes,
    set_operand,
    static,
)
from surgery.graph.schema import param
from surgery.graph.write import NodeWriter


@down_from(19, "AveragePool")
@down_from(18, "LpPool")
@down_from(10, "MaxPool")
def _dilations(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    """A dilated sum is a convolution of each channel with ones."""
    if set(dilations := param(node, "dilations") or ()) <= {1}:
        set_attributes(node, dilations=None)
        return None
    if node.op_type == "MaxPool" or param(node, "auto_pad").startswith("SAME"):
        raise CannotWriteError(node, f"sets dilations, which it lacks at opset {write.opset}")
    kernel, channels = param(node, "kernel_shape"), static(node, x, 1, write.opset)
    pads, extra = _pads(node), _ceil_pads(write, node, x)
    window = {"strides": param(node, "strides"), "dilations": dilations, "group": channels}
    ones = write.constant(np.ones([channels, 1, *kernel]), x.dtype)

    def sums(values: ir.Value, padding: list[int]) -> ir.Value:
        return write.op("Conv", values, ones, pads=np.add(padding, extra).tolist(), **window)

    if node.op_type == "LpPool":
        power = param(node, "p")
        return [write.op("Pow", sums(write.op("Pow", write.op("Abs", x), float(power)), pads), 1 / power)]
    counted = write.op("Expand", write.constant(1, x.dtype), write.op("Shape", x))
    if param(node, "count_include_pad"):
        counted = write.op("Pad", counted, write.constant(_on_all_axes(pads)), write.constant(1, x.dtype))
        return [write.op("Div", sums(x, pads), sums(counted, [0] * len(pads)))]
    return [write.op("Div", sums(x, pads), write.op("Max", sums(counted, pads), 1))]


@down_from(18, "LpPool")
@down_from(10, "AveragePool", "MaxPool")
def _ceil_mode(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """Rounding up is more padding at the end, which no average counts."""
    pads, extra = _pads(node), _ceil_pads(write, node, x)
    set_attributes(node, ceil_mode=None)
    if not any(extra):
        return
    if param(node, "count_include_pad"):
        if any(pads):
            set_operand(node, 0, write.op("Pad", x, pads=_on_all_axes(pads)))
        set_attributes(node, count_include_pad=None)
        pads = [0] * len(pads)
    set_attributes(node, auto_pad=None, pads=np.add(pads, extra).tolist())


@down_from(22, "AveragePool", "LpPool", "MaxPool")
def _window_in_the_padding(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """Before opset 22, ONNX's shapes count a last window that starts in the padding, which no runtime computes."""
    shape, kernel, pads = dims(x), param(node, "kernel_shape"), _pads(node)
    if not param(node, "ceil_mode") or shape is None or not all(isinstance(size, int) for size in shape[2:]):
        return
    spans = (np.array(kernel) - 1) * (param(node, "dilations") or 1) + 1
    strides, ends = param(node, "strides") or 1, np.array(shape[2:]) + pads[: len(kernel)]
    if (np.ceil((ends + pads[len(kernel) :] - spans) / strides) * strides >= ends).any():
        _ceil_mode(write, node, x)


@down_from(12, "MaxPool")
def _integers(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """They are pooled as floats from here on, where ONNX Runtime refuses the negative padding that SAME may ask for."""
    skips = np.greater(param(node, "strides") or 1, param(node, "kernel_shape")).any()
    if skips and param(node, "auto_pad").startswith("SAME") and x.dtype is not None and x.dtype.is_integer():
        raise CannotWriteError(node, "pools integers with SAME padding and gaps, which came with opset 12")


def _pads(node: ir.Node) -> list[int]:
    return list(param(node, "pads") or [0] * 2 * len(param(node, "kernel_shape")))


def _on_all_axes(pads: list[int]) -> list[int]:
    return [0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]]


def _ceil_pads(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[int]:
    """The padding to add, so that rounding down gives the windows that the node has."""
    kernel, pads = param(node, "kernel_shape"), _pads(node)
    extra, ones = [0] * len(pads), [1] * len(kernel)
    if not param(node, "ceil_mode") or param(node, "auto_pad").startswith("SAME"):
        return extra
    for axis, (stride, dilation) in enumerate(
        zip(param(node, "strides") or ones, param(node, "dilations") or ones, strict=True)
    ):
        span, before, after = (kernel[axis] - 1) * dilation + 1, pads[axis], pads[len(kernel) + axis]
        if after + stride <= span and not isinstance(ranked(node, x, write.opset)[2 + axis], int):
            extra[len(kernel) + axis] = stride - 1  # at no size can a window start in the padding
            continue
        size = static(node, x, 2 + axis, write.opset)
        last_start = -(-(size + before + after - span) // stride) * stride
        if last_start < size + before:
            extra[len(kernel) + axis] = last_start + span - (size + before + after)
    return extra

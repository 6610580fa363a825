"""Output sizes of the layers on which ONNX's own inference, its specification and ONNX Runtime do not always agree.

Where the specification and the runtime give different sizes, a rule claims neither. No node is left to ONNX.
"""

import math
import re
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.graph import sizes
from surgery.graph.facts import dims
from surgery.graph.shapes.shape_rules import ShapeRule, Shapes, UnprovenError, extent, known, listed, shape_of
from surgery.graph.sizes import Dim


def _window(node: ir.Node) -> Shapes:
    batch, channels, *spatial = shape_of(node)
    count, padding = len(spatial), known(node, "auto_pad", "NOTSET")
    if node.op_type.endswith("Pool"):
        kernel = known(node, "kernel_shape")
    else:
        first, second, *kernel = shape_of(node, 3 if node.op_type == "QLinearConv" else 1)
        channels = second * known(node, "group") if node.op_type == "ConvTranspose" else first
    strides, dilations = (known(node, name) or [1] * count for name in ("strides", "dilations"))
    pads = known(node, "pads") or [0] * 2 * count
    result: list[Dim | None] = []
    for axis, (size, stride) in enumerate(zip(spatial, strides, strict=True)):
        span = (kernel[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[axis + count]
        if padding != "NOTSET" and "pads" in node.attributes and (before or after or padding != "VALID"):
            result.append(None)  # the specification forbids both at once
        elif node.op_type == "ConvTranspose":
            result.append(_transposed(node, axis, count, (size - 1) * stride + span - before - after))
        elif padding.startswith("SAME"):
            disputed = span != kernel[axis] or (known(node, "ceil_mode") and not sizes.at_most(stride, span))
            result.append(None if disputed else sizes.floor_divide(size - 1, stride) + 1)
        elif known(node, "ceil_mode"):
            result.append(_rounded_up(node, size + before, after, span, stride))
        elif node.op_type.endswith("Pool"):
            result.append(sizes.window_count(size + before + after - span, stride))
        else:  # a convolution fails on an input that is smaller than its kernel
            result.append(sizes.floor_divide(size + before + after - span, stride) + 1)
    return [(batch, channels, *result)] * len(node.outputs)


def _transposed(node: ir.Node, axis: int, count: int, size: Dim) -> Dim | None:
    if stated := known(node, "output_shape"):
        return int(stated[axis]) if len(stated) == count else None
    if known(node, "auto_pad").startswith("SAME"):
        return None
    padded: Dim = size + (known(node, "output_padding") or [0] * count)[axis]
    return padded


def _rounded_up(node: ir.Node, size: Dim, after: int, span: int, stride: int) -> Dim | None:
    """The size of a pool with `ceil_mode`. `size` includes the padding before the input."""
    if known(node, "auto_pad") == "VALID" and stride > 1:  # the specification does not round this one up
        return None
    count = sizes.window_count(size + after - span + stride - 1, stride)
    if count is None or stride + after <= span:
        return count
    if not isinstance(count, int) or not isinstance(size, int):
        return None
    if (count - 1) * stride < size:
        return count
    # The runtime drops a last window that starts in the padding. The specification does so from opset 22.
    return count - 1 if (node.version or 0) >= 22 else None


def _resize(node: ir.Node) -> Shapes:
    shape = shape_of(node)
    axes = known(node, "axes") or range(len(shape))
    result: list[Dim | None] = list(shape)
    try:
        target = listed(node, "sizes")
        scales = [] if target else listed(node, "scales") or []
    except UnprovenError:
        return [[None] * len(shape)]
    if target:
        stretched = known(node, "keep_aspect_ratio_policy", "stretch") == "stretch"
        for axis, size in zip(axes, target, strict=True):
            result[axis] = extent(size) if stretched else None
        return [result]
    cropped = known(node, "coordinate_transformation_mode") == "tf_crop_and_resize"  # only the specification crops
    for axis, scale in zip(axes, scales, strict=True):
        result[axis] = None if scale is None or cropped else _scaled(shape[axis], scale)
    return [result]


def _scaled(size: Dim, scale: float) -> Dim | None:
    if not isinstance(size, int):
        return size * int(scale) if scale == int(scale) else None
    exact = math.floor(size * scale)
    return exact if exact == int(np.float32(size) * np.float32(scale)) else None  # as the runtime multiplies


def _einsum(node: ir.Node) -> Shapes:
    left, arrow, right = known(node, "equation").replace(" ", "").partition("->")
    found: dict[str, Dim] = {}
    batch: tuple[Dim, ...] = ()
    for index, term in enumerate(left.split(",")):
        shape, (head, _, tail) = shape_of(node, index), term.partition("...")
        end = len(shape) - len(tail)
        batch = sizes.broadcast_shapes(batch, shape[len(head) : end])
        for letter, size in zip(head + tail, (*shape[: len(head)], *shape[end:]), strict=True):
            found[letter] = sizes.broadcast(found.get(letter, 1), size)
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in found if left.count(letter) == 1))
    return [[size for part in re.findall(r"\.\.\.|.", right) for size in (batch if part == "..." else [found[part]])]]


def _attention(node: ir.Node) -> Shapes:
    def by_head(index: int, heads: Any) -> tuple[Dim, ...]:
        shape = shape_of(node, index)
        return shape if len(shape) == 4 else (shape[0], heads, shape[1], sizes.floor_divide(shape[2], heads))

    batch, heads, queries, width = by_head(0, known(node, "q_num_heads"))
    _, kv_heads, keys, value_width = by_head(2, known(node, "kv_num_heads"))
    total: Dim | None = keys
    if len(node.inputs) > 4 and node.inputs[4] is not None:
        total = None if (past := dims(node.inputs[4])) is None else keys + past[2]
    flat = len(shape_of(node)) == 3
    return [
        (batch, queries, heads * value_width) if flat else (batch, heads, queries, value_width),
        (batch, kv_heads, total, width),
        (batch, kv_heads, total, value_width),
        (batch, heads, queries, total),
    ][: len(node.outputs)]


def _prelu(node: ir.Node) -> Shapes:
    shape, slope = shape_of(node, 0), dims(node.inputs[1])
    if slope is None or len(slope) > len(shape):  # the runtime also broadcasts the input to the slope
        return [None]
    both = sizes.broadcast_shapes(shape, slope)
    return [[None if own == 1 and size != 1 else size for own, size in zip(shape, both, strict=True)]]


def _quantised_broadcast(node: ir.Node) -> Shapes:
    operands = (0, 1, 4) if node.op_type == "QLinearWhere" else (0, 3)
    return [sizes.broadcast_shapes(*(shape_of(node, index) for index in operands))]


def _quantised_global_pool(node: ir.Node) -> Shapes:
    shape = shape_of(node)
    pooled = [1] * (len(shape) - 2)
    return [(shape[0], *pooled, shape[-1]) if known(node, "channels_last") else (*shape[:2], *pooled)]


def _quantised_gemm(node: ir.Node) -> Shapes:
    return [(shape_of(node, 0)[bool(known(node, "transA"))], shape_of(node, 3)[not known(node, "transB")])]


def _fused_matmul(node: ir.Node) -> Shapes:
    def operand(index: int, side: str) -> list[Dim]:
        shape = list(shape_of(node, index))
        if len(shape) < 2:
            raise UnprovenError
        if known(node, f"transBatch{side}"):
            shape.insert(len(shape) - 2, shape.pop(0))
        return [*shape[:-2], shape[-1], shape[-2]] if known(node, f"trans{side}") else shape

    a, b = operand(0, "A"), operand(1, "B")
    return [(*sizes.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])]


LAYER_RULES: dict[str, ShapeRule] = {
    **dict.fromkeys(["Conv", "ConvInteger", "QLinearConv", "ConvTranspose"], _window),
    **dict.fromkeys(["MaxPool", "AveragePool", "LpPool"], _window),
    "Resize": _resize,
    "Upsample": _resize,
    "Einsum": _einsum,
    "Attention": _attention,
    "PRelu": _prelu,
    "com.microsoft::FusedConv": _window,
    "com.microsoft::QLinearAdd": _quantised_broadcast,
    "com.microsoft::QLinearMul": _quantised_broadcast,
    "com.microsoft::QLinearWhere": _quantised_broadcast,
    "com.microsoft::QLinearGlobalAveragePool": _quantised_global_pool,
    "com.microsoft::QGemm": _quantised_gemm,
    "com.microsoft::FusedMatMul": _fused_matmul,
    "com.microsoft::TransposeMatMul": _fused_matmul,
}

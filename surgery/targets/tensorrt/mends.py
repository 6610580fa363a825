"""Exact rewrites of forms that TensorRT refuses."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rules.recognise.queries import plain_op


def is_too_large(window: Sequence[int]) -> bool:
    """Whether a pool's window has more elements than TensorRT takes."""
    return math.prod(window) >= (100_000_000 if len(window) == 3 else 100_000)


@rule(op["AveragePool MaxPool"](...), title="Pool with a large window")
def large_pool(match: Match, build: Builder) -> Tensor:
    """Replace a pool whose window is too large for TensorRT.

    A window that covers the whole input gives a global pool. One that fits inside it gives a pool for each axis.
    """
    y = match.root
    kind, x, window = plain_op(y), y.inputs[0], y.param("kernel_shape")
    match.expect(kind and is_too_large(window) and len(y.outputs) == 1)
    match.require(set(y.param("dilations") or [1]) == {1}, "the window is dilated", y)
    match.require(not any(y.param("pads") or ()) and not y.param("auto_pad").startswith("SAME"), "the pool pads", y)
    strides, rounds_up = y.param("strides") or [1] * len(window), y.param("ceil_mode")
    y.allow("count_include_pad storage_order")  # there is no padding, and there are no indices
    extents = x.shape[2:] if x.shape is not None else [None] * len(window)
    if all(isinstance(extent, int) and extent <= size for extent, size in zip(extents, window, strict=True)):
        match.expect(y.shape is not None and all(size == 1 for size in y.shape[2:]))
        match.detail = f"Global{kind}"
        return build.node(f"Global{kind}", x)[0]
    match.require(not rounds_up, "its window may reach past the input, whose size is not fixed", y)
    match.detail = f"one {kind} for each axis"
    for axis in range(len(window)):
        size, step = ([each[axis] if i == axis else 1 for i in range(len(window))] for each in (window, strides))
        match.require(not is_too_large(size), "the window is too large along a single axis", y)
        x = build.node(kind, x, kernel_shape=size, strides=step)[0]
    return x


@rule(op.Cast(...), title="Cast to DequantizeLinear", grouped=True)
def dequantize_cast(match: Match, build: Builder) -> Tensor:
    """Read an int8 weight with a DequantizeLinear of scale 1, since TensorRT refuses a Cast of it."""
    y = match.root
    weight = y.inputs[0]
    match.expect(plain_op(y) and weight.is_weight and weight.dtype == ir.DataType.INT8)
    match.expect(y.param("to") in (ir.DataType.FLOAT, ir.DataType.FLOAT16))
    return build.op.DequantizeLinear(weight, build.weight(1, y.dtype, name="scale"))

"""Other forms of matrix products, convolutions, pools and norms."""

import math

import numpy as np

from surgery.graph import UNKNOWN, Array, Dim, sizes
from surgery.rewrite import Tensor
from surgery.rewrite.settings import pads_nothing
from surgery.rules.lowering.arithmetic import scaled
from surgery.rules.lowering.search import Lowering, form

_POOLS = {"ReduceMean": "AveragePool", "ReduceMax": "MaxPool"}
_REDUCTIONS = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}


def _gemm_operands(low: Lowering, y: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """`a`, `b` and `c`, for `a @ b + c`."""
    a, b = (low.transpose(x, [1, 0]) if y.param(f"trans{name}") else x for x, name in zip(y.inputs, "AB", strict=False))
    bias = y.input(2)
    low.expect(y.is_float or (y.param("alpha"), y.param("beta")) == (1, 1))
    bias = None if bias is None or y.param("beta") == 0 else scaled(low, bias, y.param("beta"))
    return a, scaled(low, b, y.param("alpha")), bias


@form("Gemm")
def _gemm_as_matmul(low: Lowering, y: Tensor) -> Tensor:
    a, b, bias = _gemm_operands(low, y)
    product = low.op("MatMul", a, b)
    return product if bias is None else low.op("Add", product, bias)


@form("Gemm")
def _gemm_as_conv(low: Lowering, y: Tensor) -> Tensor:
    a, b, bias = _gemm_operands(low, y)
    low.expect(bias is not None and low.shape(bias) in (low.shape(y)[1:], (1, *low.shape(y)[1:])))
    return _pointwise(low, a, b, low.reshape(low.match.given(bias), low.shape(y)[1:]), y)


def _rows(low: Lowering, y: Tensor) -> tuple[Tensor, Tensor]:
    """A MatMul's operands, where the second is one matrix."""
    a, b = y.inputs
    low.expect(len(low.shape(a)) >= 2 and len(low.shape(b)) >= 2 and set(low.shape(b)[:-2]) <= {1})
    return a, low.reshape(b, low.shape(b)[-2:])


@form("MatMul")
def _matmul_as_gemm(low: Lowering, y: Tensor) -> Tensor:
    a, b = _rows(low, y)
    *outer, inner = low.shape(a)
    low.expect(y.is_float)
    bias = None if low.match.opset >= 11 else [0.0]
    return low.reshape(low.op("Gemm", low.reshape(a, [sizes.product(outer), inner]), b, bias), low.shape(y))


@form("MatMul")
def _matmul_as_conv(low: Lowering, y: Tensor) -> Tensor:
    return _pointwise(low, *_rows(low, y), None, y)


def _pointwise(low: Lowering, x: Tensor, matrix: Tensor, bias: Tensor | None, y: Tensor) -> Tensor:
    """`x @ matrix + bias` as a 1x1 Conv, for which each row of `x` is a picture of one pixel."""
    low.match.require(matrix.is_constant, "a Conv takes the place of a product only where one side is a weight")
    low.expect(y.is_float and low.match.given(y.dtype).bitwidth <= 32)
    inputs, outputs = low.fixed(low.shape(matrix))
    pixels = low.reshape(x, [sizes.product(low.shape(x)[:-1]), inputs, 1, 1])
    kernel = low.mapped(matrix, np.transpose, [outputs, inputs, 1, 1])
    return low.reshape(low.op("Conv", pixels, kernel, bias, kernel_shape=[1, 1]), low.shape(y))


def _is_plain_window(y: Tensor) -> bool:
    """Whether a Conv or a pool has neither padding nor dilation."""
    return y.node is not None and pads_nothing(y.node) and set(y.param("dilations") or ()) <= {1}


@form("Conv")
def _conv_as_matmul(low: Lowering, y: Tensor) -> Tensor:
    x, kernel, *bias = y.inputs
    (batch, channels, *space), (outputs, _, *window) = low.shape(x), low.shape(kernel)
    low.expect(set(window) == {1} and set(y.param("strides") or ()) <= {1} and y.param("group") == 1)
    low.expect(_is_plain_window(y))
    columns = low.reshape(x, [batch, channels, sizes.product(space)])
    product = low.op("MatMul", low.reshape(kernel, [outputs, channels]), columns)
    product = low.op("Add", product, low.reshape(bias[0], [outputs, 1])) if bias else product
    return low.reshape(product, low.shape(y))


@form("ConvTranspose")
def _conv_transpose_as_conv(low: Lowering, y: Tensor) -> Tensor:
    """Where the windows just tile the result, a 1x1 Conv computes each tile, and DepthToSpace lays it out."""
    x, kernel, *bias = y.inputs
    inputs, outputs, *window = low.fixed(low.shape(kernel))
    low.expect(len(window) == 2 and window[0] == window[1] and window == y.param("strides", [1, 1]))
    low.expect(_is_plain_window(y) and y.param("group") == 1)
    low.expect(not any(y.param("output_padding") or ()) and not y.param("output_shape"))
    tiles = window[0] ** 2
    weight = low.mapped(kernel, lambda data: data.transpose(2, 3, 1, 0), [tiles * outputs, inputs, 1, 1])
    offsets = [low.mapped(each, lambda data: np.tile(data, tiles), [tiles * outputs]) for each in bias]
    return low.op("DepthToSpace", low.op("Conv", x, weight, *offsets, kernel_shape=[1, 1]), blocksize=window[0])


@form("GlobalAveragePool GlobalMaxPool")
def _global_pool_as_pool(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    return low.op(y.op.removeprefix("Global"), x, kernel_shape=low.fixed(low.shape(x)[2:]))


@form("GlobalAveragePool GlobalMaxPool")
def _global_pool_as_reduction(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    return low.op(_REDUCTIONS[y.op], x, axes=list(range(2, len(low.shape(x)))))


@form("AveragePool")
def _pool_as_global_pool(low: Lowering, y: Tensor) -> Tensor:
    """A window may reach past the input, as in EfficientNet. What lies there is no padding, and does not count."""
    x = y.inputs[0]
    pairs = zip(low.shape(x)[2:], y.param("kernel_shape"), strict=True)
    low.expect(_is_plain_window(y) and all(isinstance(size, int) and size <= window for size, window in pairs))
    low.expect(set(low.shape(y)[2:]) == {1})
    y.allow("strides ceil_mode")  # there is one window
    return low.op("GlobalAveragePool", x)


@form("AveragePool")
def _pool_as_conv(low: Lowering, y: Tensor) -> Tensor:
    x, window = y.inputs[0], y.param("kernel_shape")
    low.expect(not y.param("ceil_mode") and (_is_plain_window(y) or y.param("count_include_pad")))
    low.expect(y.param("auto_pad") in ("NOTSET", "VALID"))
    (channels,) = low.fixed(low.shape(x)[1:2])
    shape = [channels, 1, *window]
    kernel = low.weight(lambda: np.full(shape, 1 / math.prod(window)), x, shape)
    shared = {name: y.param(name) for name in ("strides", "pads", "dilations")}
    return low.op("Conv", x, kernel, kernel_shape=window, group=channels, **shared)


def reduced_axes(low: Lowering, y: Tensor) -> list[int]:
    axes, rank = y.param("axes"), len(low.shape(y.inputs[0]))
    low.expect(axes is not UNKNOWN and rank and (axes or not y.param("noop_with_empty_axes")))
    return sorted({axis % rank for axis in axes or range(rank)})


def _as_rows(low: Lowering, y: Tensor) -> tuple[Tensor, list[Dim], list[Dim]]:
    """A reduction's operand with the reduced axes last, the sizes of the others, and theirs."""
    x, axes = y.inputs[0], reduced_axes(low, y)
    shape = low.shape(x)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    low.expect(y.is_float)
    return low.transpose(x, [*others, *axes]), [shape[axis] for axis in others], [shape[axis] for axis in axes]


def _as_picture(low: Lowering, y: Tensor) -> Tensor:
    """A reduction's operand in four axes, of which the last two are reduced."""
    x, kept, reduced = _as_rows(low, y)
    low.expect(low.match.given(y.dtype).bitwidth <= 32)
    return low.reshape(x, [*_in_two(kept), *_in_two(reduced)])


def _in_two(dims: list[Dim]) -> list[Dim]:
    return [dims[0], sizes.product(dims[1:])] if dims else [1, 1]


@form("ReduceMean ReduceMax")
def _reduction_as_global_pool(low: Lowering, y: Tensor) -> Tensor:
    return low.reshape(low.op(f"Global{_POOLS[y.op]}", _as_picture(low, y)), low.shape(y))


@form("ReduceMean ReduceSum")
def _reduction_as_matmul(low: Lowering, y: Tensor) -> Tensor:
    x, kept, reduced = _as_rows(low, y)
    count = math.prod(low.fixed(reduced))
    low.expect(count)
    share = 1 / count if y.op == "ReduceMean" else 1
    column = low.weight(lambda: np.full(count, share), y, [count, 1])
    return low.reshape(low.op("MatMul", low.reshape(x, [*kept, count]), column), low.shape(y))


@form("ReduceMean ReduceSum", exact_in_halves=False)  # the sum may overflow, and a small mean loses its digits
def _mean_and_sum(low: Lowering, y: Tensor) -> Tensor:
    x, axes = y.inputs[0], reduced_axes(low, y)
    count = math.prod(low.fixed([low.shape(x)[axis] for axis in axes]))
    low.expect(y.is_float and count)
    other, factor = ("ReduceSum", 1 / count) if y.op == "ReduceMean" else ("ReduceMean", count)
    return scaled(low, low.op(other, x, axes=axes, keepdims=y.param("keepdims")), factor)


@form("ReduceMin")
def _min_as_max(low: Lowering, y: Tensor) -> Tensor:
    low.expect(y.is_float)
    flipped = low.op("Neg", y.inputs[0])
    return low.op("Neg", low.op("ReduceMax", flipped, axes=reduced_axes(low, y), keepdims=y.param("keepdims")))


@form("ReduceL2 ReduceSumSquare")
def _sum_of_squares(low: Lowering, y: Tensor) -> Tensor:
    x = y.inputs[0]
    low.expect(y.is_float and low.match.given(y.dtype).bitwidth >= 32)  # a kernel squares halves in float32
    total = low.op("ReduceSum", low.op("Mul", x, x), axes=reduced_axes(low, y), keepdims=y.param("keepdims"))
    return low.op("Sqrt", total) if y.op == "ReduceL2" else total


def normalised_axes(low: Lowering, y: Tensor) -> list[int]:
    """Those of a Softmax, which before opset 13 runs over all axes from its own."""
    rank = len(low.shape(y.inputs[0]))
    axis = y.param("axis") % rank
    return [axis] if low.match.opset >= 13 else list(range(axis, rank))


@form("Softmax LogSoftmax")
def _softmax(low: Lowering, y: Tensor) -> Tensor:
    x, axes = y.inputs[0], normalised_axes(low, y)
    shifted = low.op("Sub", x, low.op("ReduceMax", x, axes=axes))
    powers = low.op("Exp", shifted)
    total = low.op("ReduceSum", powers, axes=axes)
    return low.op("Div", powers, total) if y.op == "Softmax" else low.op("Sub", shifted, low.op("Log", total))


def _batch_norm_terms(low: Lowering, y: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The factor and the offset for each channel: the first with `rank` axes, the second with as many or one."""
    x, *statistics = y.inputs
    low.expect(len(y.outputs) == 1 and not y.param("training_mode") and y.param("spatial", 1))
    data, epsilon = [each.data for each in statistics], y.param("epsilon")

    def terms() -> tuple[Array, Array]:
        gain, bias, mean, variance = (each.numpy().astype(np.float64) for each in data)
        factor = gain / np.sqrt(variance + epsilon)
        return factor, bias - mean * factor

    shape = [data[0].size, *[1] * (rank - 1)]
    return low.weight(lambda: terms()[0], x, shape), low.weight(lambda: terms()[1], x, shape)


@form("BatchNormalization")
def _batch_norm_as_arithmetic(low: Lowering, y: Tensor) -> Tensor:
    factor, offset = _batch_norm_terms(low, y, len(low.shape(y)) - 1)
    return low.op("Add", low.op("Mul", y.inputs[0], factor), offset)


@form("BatchNormalization")
def _batch_norm_as_conv(low: Lowering, y: Tensor) -> Tensor:
    low.expect(y.rank == 4 and low.match.given(y.dtype).bitwidth <= 32)
    factor, offset = _batch_norm_terms(low, y, 4)
    channels = factor.data.size
    return low.op("Conv", y.inputs[0], factor, low.reshape(offset, [channels]), kernel_shape=[1, 1], group=channels)


@form("InstanceNormalization GroupNormalization")
def _norm_in_groups(low: Lowering, y: Tensor) -> Tensor:
    x, gain, bias = y.inputs
    (batch, channels, *space), groups = low.shape(x), y.param("num_groups")
    low.expect(y.is_float and low.match.given(y.dtype).bitwidth >= 32 and low.shape(gain) == (channels,))
    y.allow("stash_type")
    if groups is not None:
        x = low.reshape(x, [batch, groups, low.fixed([channels])[0] // groups * sizes.product(space)])
    axes = list(range(2, len(low.shape(x))))
    deviation = low.op("Sub", x, low.op("ReduceMean", x, axes=axes))
    variance = low.op("ReduceMean", low.op("Mul", deviation, deviation), axes=axes)
    standard = low.op("Div", deviation, low.op("Sqrt", low.op("Add", variance, y.param("epsilon"))))
    each = [channels, *[1] * len(space)]
    return low.op(
        "Add", low.op("Mul", low.reshape(standard, low.shape(y)), low.reshape(gain, each)), low.reshape(bias, each)
    )

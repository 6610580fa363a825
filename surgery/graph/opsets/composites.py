"""The common composite ops, written out as exporters write them, at any opset from 11.

ONNX's own definitions of these flatten their input, take the variance as E[x²] - E[x]², or need newer ops.
"""

import onnx_ir as ir

from surgery.graph.opsets import activations
from surgery.graph.opsets.changes import Change, cast
from surgery.graph.schema import param
from surgery.graph.write import NodeWriter

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def _attribute(node: ir.Node, name: str, default: float) -> float:
    return node.attributes[name].value if name in node.attributes else default


def layer_norm(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value] | None:
    axis, centred = int(_attribute(node, "axis", -1)), node.op_type == "LayerNormalization"
    if axis >= 0 and x.shape is None:
        return None
    axes = list(range(axis if axis < 0 else axis - len(x.shape or ()), 0))
    stash, scale = ir.DataType(int(_attribute(node, "stash_type", 1))), node.inputs[1]
    assert scale is not None
    wide = write.op("Cast", x, to=stash) if x.dtype in _HALVES and x.dtype != stash else x
    statistics = [write.op("ReduceMean", wide, axes=axes)] if centred else []
    deviation = write.op("Sub", wide, statistics[0]) if centred else wide
    variance = write.op("ReduceMean", write.op("Pow", deviation, write.constant(2, wide.dtype)), axes=axes)
    epsilon = write.constant(_attribute(node, "epsilon", 1e-5), wide.dtype)
    spread = write.op("Sqrt", write.op("Add", variance, epsilon))
    y = write.op("Div", deviation, spread)
    y = write.op("Mul", y if scale.dtype in (None, y.dtype) else write.op("Cast", y, to=scale.dtype), scale)
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        y = write.op("Add", y, node.inputs[2])
    statistics.append(write.op("Reciprocal", spread))
    return [y, *(value if value.dtype == stash else write.op("Cast", value, to=stash) for value in statistics)]


def _gelu(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value]:
    if node.attributes.get_string("approximate", "none") == "tanh":
        return [activations.gelu_tanh(write.op, x, halve_first=False)]
    return [activations.gelu(write.op, x)]


def _hard_swish(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value]:
    return [activations.hard_swish(write.op, x)]


def _mish(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value]:
    return [activations.mish(write.op, x)]


def _swish(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value]:
    return [activations.swish(write.op, x, _attribute(node, "alpha", 1))]


def _cast_like(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value] | None:
    like = node.inputs[1]
    if like is None or like.dtype is None or not _attribute(node, "saturate", 1):
        return None
    return [write.op("Cast", x, to=like.dtype)]


def _trilu(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value]:
    def indices(axis: int) -> ir.Value:
        return write.op("Range", write.constant(0), write.op("Gather", shape, write.constant(axis)), write.constant(1))

    shape = write.op("Shape", x)
    diagonals = write.op("Sub", indices(-1), write.op("Unsqueeze", indices(-2), axes=[1]))
    offset = [*node.inputs, None][1] or write.constant(0)
    outside = write.op("Less" if _attribute(node, "upper", 1) else "Greater", diagonals, offset)
    if x.dtype == ir.DataType.BOOL:
        return [write.op("And", x, write.op("Not", outside))]
    return [write.op("Where", outside, write.constant(0, x.dtype), x)]


def standardised(write: NodeWriter, x: ir.Value, axes: list[int]) -> ir.Value:
    """`x` less its mean, over its standard deviation. There is no epsilon, as in ONNX Runtime."""
    deviation = write.op("Sub", x, write.op("ReduceMean", x, axes=axes))
    return write.op(
        "Div", deviation, write.op("Sqrt", write.op("ReduceMean", write.op("Mul", deviation, deviation), axes=axes))
    )


def _mean_variance(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value] | None:
    return None if "epsilon" in node.attributes else [standardised(write, x, param(node, "axes"))]


def _affine_grid(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value] | None:
    """The offset, plus for each axis its coordinates times its column of the matrix."""
    size = node.inputs[1]
    assert size is not None
    rank = None if size.shape is None else size.shape[0]
    if not isinstance(rank, int):
        return None
    count = rank - 2

    def column(index: int) -> ir.Value:
        return write.op("Reshape", write.op("Gather", x, write.constant(index), axis=2), shape=[0, *[1] * count, count])

    grid = column(count)
    for axis in range(count):
        length = write.op("Gather", size, write.constant(2 + axis))
        places, length = (
            cast(write, each, x.dtype) for each in (write.op("Range", write.constant(0), length, 1), length)
        )
        doubled = write.op("Mul", places, 2)
        if param(node, "align_corners"):
            shares = write.op("Div", doubled, write.op("Max", write.op("Sub", length, 1), 1))
        else:
            shares = write.op("Div", write.op("Add", doubled, 1), length)
        line = write.op("Reshape", write.op("Sub", shares, 1), shape=[-1, *[1] * (count - axis)])
        grid = write.op("Add", grid, write.op("Mul", line, column(count - 1 - axis)))
    return [grid]


DEFINITIONS: dict[str, Change] = {
    "LayerNormalization": layer_norm,
    "RMSNormalization": layer_norm,
    "Gelu": _gelu,
    "HardSwish": _hard_swish,
    "Mish": _mish,
    "Swish": _swish,
    "AffineGrid": _affine_grid,
    "MeanVarianceNormalization": _mean_variance,
    "Trilu": _trilu,
    "CastLike": _cast_like,
}

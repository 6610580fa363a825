"""The common composite ops, written out as exporters write them, at any opset from 11.

ONNX's own definitions of these flatten their input, take the variance as E[x²] - E[x]², or need newer ops.
"""

from collections.abc import Callable

import onnx_ir as ir

from surgery.graph.opsets import activations
from surgery.graph.write import NodeWriter

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
Definition = Callable[[NodeWriter, ir.Node, ir.Value], list[ir.Value] | None]


def _attribute(node: ir.Node, name: str, default: float) -> float:
    return node.attributes[name].value if name in node.attributes else default


def _layer_norm(write: NodeWriter, node: ir.Node, x: ir.Value) -> list[ir.Value] | None:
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


DEFINITIONS: dict[str, Definition] = {
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _layer_norm,
    "Gelu": _gelu,
    "HardSwish": _hard_swish,
    "Mish": _mish,
    "Swish": _swish,
    "Trilu": _trilu,
    "CastLike": _cast_like,
}

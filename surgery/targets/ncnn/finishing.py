"""The last changes to an export: exact other spellings of nodes that pnnx leaves unconverted or gets wrong."""

import functools
import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.graph import UNKNOWN, constant, dims, ops, param
from surgery.graph.opsets.expand import replace, writer
from surgery.graph.schema import named_input
from surgery.graph.write import NodeWriter, drop_unread, is_read, names_in, set_inputs
from surgery.targets.target import inlined

LARGEST_POWER = 8
_MOST_SLICES = 64


def finish(model: ir.Model) -> ir.Model:
    model = inlined(model)
    taken, opset = names_in(model.graph), graph.opset_of(model)
    for node in list(model.graph):
        if node.graph is not None and not node.domain and node.op_type in _MENDS:
            write = writer(model, node, taken, opset)
            if (result := _MENDS[node.op_type](write, node)) is not None:
                replace(write, node, [result])
    graph.infer(model)
    return model


def needs_opset_17(node: ir.Node) -> bool:
    """Whether pnnx converts this node only as it was written before its `axes` became an input."""
    return node.op_type in ("ReduceMax", "ReduceMin") and named_input(node, "axes") is not None


def few_indices(gather: ir.Node) -> list[int] | None:
    """The indices of a Gather that picks a short, fixed list out of a computed tensor, which Slices can do."""
    data, indices = gather.inputs[0], constant(gather.inputs[1])
    if data is None or constant(data) is not None or data.dtype not in graph.FLOATS or indices is None:
        return None
    fits = len(indices.shape) == 1 and 1 < indices.size <= _MOST_SLICES and indices.numpy().min() >= 0
    return [int(index) for index in indices.numpy()] if fits else None


def _swap(node: ir.Node, index: int, new: ir.Value | None) -> None:
    old = node.inputs[index]
    node.replace_input_with(index, new)
    drop_unread(filter(None, [old]))


def _resize(write: NodeWriter, node: ir.Node) -> None:
    """With an unused `roi`, the node stays unconverted."""
    if named_input(node, "roi") and param(node, "coordinate_transformation_mode") != "tf_crop_and_resize":
        _swap(node, 1, write.constant([], ir.DataType.FLOAT) if write.opset < 13 else None)  # optional from 13


def _pad(write: NodeWriter, node: ir.Node) -> None:
    node.attributes.add(ir.AttrString("mode", param(node, "mode")))  # pnnx does not know the default


def _transpose(write: NodeWriter, node: ir.Node) -> None:
    if "perm" not in node.attributes and (shape := dims(node.inputs[0])):
        node.attributes.add(ir.AttrInt64s("perm", range(len(shape))[::-1]))


def _slice(write: NodeWriter, node: ir.Node) -> None:
    starts = param(node, "starts")
    if write.opset >= 10 and named_input(node, "axes") is None and starts is not UNKNOWN:
        set_inputs(node, [*node.inputs[:3], write.constant(range(len(starts))), *node.inputs[4:]])


def _split(write: NodeWriter, node: ir.Node) -> None:
    """Without its sizes, a Split crashes ncnn or rounds otherwise."""
    sizes = [shape[param(node, "axis")] if (shape := dims(value)) else None for value in node.outputs]
    fixed = [size for size in sizes if isinstance(size, int)]
    if param(node, "split") is not None or len(fixed) < len(sizes):
        return
    node.attributes.pop("num_outputs", None)
    if write.opset < 13:
        node.attributes.add(ir.AttrInt64s("split", fixed))
    else:
        set_inputs(node, [node.inputs[0], write.constant(fixed)])


def _reduction(write: NodeWriter, node: ir.Node) -> None:
    """pnnx reads an `axes` input of one element as no axes. It does take one axis that is named twice."""
    axes = param(node, "axes")
    if named_input(node, "axes") is None or axes is UNKNOWN:
        return
    if len(axes) == 1:
        _swap(node, 1, write.constant([*axes, *axes]))
    elif not axes and not param(node, "noop_with_empty_axes"):
        _swap(node, 1, None)
        node.resize_inputs(1)


def _sum_of_squares(write: NodeWriter, node: ir.Node) -> ir.Value | None:
    x, axes = node.inputs[0], param(node, "axes")
    if axes is UNKNOWN or param(node, "noop_with_empty_axes"):
        return None
    stated = [*axes, *axes] if len(axes or ()) == 1 and write.opset >= 13 else axes or None  # see `_reduction`
    return write.op("ReduceSum", write.op("Mul", x, x), axes=stated, keepdims=param(node, "keepdims"))


def _gather(write: NodeWriter, node: ir.Node) -> ir.Value | None:
    if (indices := few_indices(node)) is None:
        return None
    x, axis = node.inputs[0], param(node, "axis")
    slices = {i: write.op("Slice", x, starts=[i], ends=[i + 1], axes=[axis]) for i in dict.fromkeys(indices)}
    return write.op("Concat", *(slices[index] for index in indices), axis=axis)


def _extreme(write: NodeWriter, node: ir.Node) -> ir.Value | None:
    """ReduceMax and ReduceMin are converted over one axis or all."""
    x, axes = node.inputs[0], param(node, "axes")
    if "axes" not in node.attributes or len(axes) < 2 or (shape := dims(x)) is None:
        return None
    for axis in sorted({axis % len(shape) for axis in axes}, reverse=True):
        x = write.op(node.op_type, x, axes=[axis], keepdims=param(node, "keepdims"))
    return x


def _norm(write: NodeWriter, node: ir.Node) -> ir.Value | None:
    """A norm is converted over its last axis, and a layer norm only with a bias."""
    x, *weights = filter(None, node.inputs)
    shape, lacks_bias = dims(x), node.op_type == "LayerNormalization" and len(weights) == 1
    if not shape or any(map(is_read, node.outputs[1:])):
        return None
    kept = param(node, "axis") % len(shape)
    sizes = [size for size in shape[kept:] if isinstance(size, int)]
    if len(sizes) < len(shape) - kept or (len(sizes) == 1 and not lacks_bias):
        return None
    if any(dims(weight) != tuple(sizes) for weight in weights):
        return None
    if len(sizes) > 1:
        x = write.op("Reshape", x, shape=[0] * kept + [math.prod(sizes)])
        weights = [write.op("Reshape", weight, shape=[-1]) for weight in weights]
    if lacks_bias:
        weights.append(write.constant(np.zeros(math.prod(sizes)), weights[0].dtype))
    y = write.op(node.op_type, x, *weights, axis=-1, **{key: param(node, key) for key in ("epsilon", "stash_type")})
    return write.op("Reshape", y, shape=[0] * kept + sizes) if len(sizes) > 1 else y


def _gemm(write: NodeWriter, node: ir.Node) -> None:
    """A bias is converted only as a vector."""
    bias, shape = constant(named_input(node, "C")), dims(node.outputs[0])
    if bias is None or not shape or not isinstance(width := shape[-1], int) or bias.shape.numpy() == (width,):
        return
    if bias.size == 1 or bias.shape.numpy() == (1, width):
        _swap(node, 2, write.constant(np.broadcast_to(bias.numpy().reshape(-1), [width]), bias.dtype))


def _power(write: NodeWriter, node: ir.Node) -> ir.Value | None:
    """ncnn takes the logarithm of the base, which gives NaN for a negative one."""
    x, exponent = node.inputs[0], constant(node.inputs[1])
    if x is None or exponent is None or exponent.size != 1 or len(exponent.shape) > len(dims(x) or ()):
        return None
    if (count := exponent.numpy().item()) not in range(3, LARGEST_POWER + 1):
        return None
    return functools.reduce(functools.partial(write.op, "Mul"), [x] * int(count))


def _pairwise(write: NodeWriter, node: ir.Node) -> ir.Value | None:
    """pnnx drops the operands of Max and Min after the second."""
    return functools.reduce(functools.partial(write.op, node.op_type), node.inputs) if len(node.inputs) > 2 else None


# Each changes the node itself, or returns what takes its place.
_MENDS: dict[str, Callable[[NodeWriter, ir.Node], ir.Value | None]] = {
    **dict.fromkeys(ops.REDUCTIONS, _reduction),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _norm),
    **dict.fromkeys(("Max", "Min"), _pairwise),
    "Gather": _gather,
    "Gemm": _gemm,
    "Pad": _pad,
    "Pow": _power,
    "ReduceSumSquare": _sum_of_squares,
    "Resize": _resize,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}

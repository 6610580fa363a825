"""The ops that ONNX Runtime accepts in the default domain although the standard lacks them there, in standard ops."""

from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.graph.opsets.changes import Change, Results
from surgery.graph.opsets.composites import layer_norm, standardised
from surgery.graph.write import NodeWriter


def _given(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def _norm(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    centred = node.op_type == "LayerNormalization"
    one_type = all(value is None or x.dtype is None or value.dtype in (None, x.dtype) for value in node.inputs)
    if centred and write.opset >= 17 and one_type:
        return None
    if not centred and write.opset >= 23 and one_type and not any(value.name for value in node.outputs[1:]):
        node.op_type = "RMSNormalization"
        node.resize_outputs(1)
        return None
    return layer_norm(write, node, x)


def _affine(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    return [write.op("Add", write.op("Mul", x, _given(node, "alpha", 1.0)), _given(node, "beta", 0.0))]


def _scaled_curve(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    curve = write.op(
        "Tanh" if node.op_type == "ScaledTanh" else "Softplus", write.op("Mul", x, _given(node, "beta", 1.0))
    )
    return [write.op("Mul", curve, _given(node, "alpha", 1.0))]


def _scale(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    y = write.op("Mul", x, _given(node, "scale", 1.0))
    if bias := _given(node, "bias"):
        y = write.op("Add", y, write.constant(np.reshape(bias, (-1, 1, 1)), x.dtype or ir.DataType.FLOAT))
    return [y]


def _crop(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    left, top, right, bottom = _given(node, "border")
    size = _given(node, "scale")
    ends = [top + size[0], left + size[1]] if size else [-bottom or 2**31 - 1, -right or 2**31 - 1]
    return [write.op("Slice", x, starts=[top, left], ends=ends, axes=[2, 3])]


def _dynamic_slice(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    return [write.op("Slice", *node.inputs)]


def _thresholded_relu(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    return [write.op("ThresholdedRelu", x, alpha=_given(node, "alpha"))]


def _mean_variance(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    axes = [0, 1, 2, 3] if _given(node, "across_channels") else [0, 2, 3]
    if _given(node, "normalize_variance", 1):
        return [standardised(write, x, axes)]
    return [write.op("Sub", x, write.op("ReduceMean", x, axes=axes))]


def _copy(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    return [x]


# Each applies where the model's opset has no standard op of that name. The writer's opset is 11 or later.
RUNTIME_OPS: dict[str, Change] = {
    "Affine": _affine,
    "Crop": _crop,
    "DynamicSlice": _dynamic_slice,
    "ImageScaler": _scale,
    "LayerNormalization": _norm,
    "MeanVarianceNormalization": _mean_variance,
    "MemcpyFromHost": _copy,
    "MemcpyToHost": _copy,
    "ParametricSoftplus": _scaled_curve,
    "Scale": _scale,
    "ScaledTanh": _scaled_curve,
    "SimplifiedLayerNormalization": _norm,
    "ThresholdedRelu": _thresholded_relu,
}

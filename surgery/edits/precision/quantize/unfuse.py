"""Take apart the fused ops that stand in the way of integer kernels. Only plain products have integer forms."""

from collections.abc import Collection

import onnx_ir as ir

from surgery import graph
from surgery.edits.precision.quantize.layers import Site, Use
from surgery.edits.precision.quantize.precisions import CONTRIB
from surgery.graph.opsets.composites import layer_norm
from surgery.graph.opsets.expand import replace
from surgery.graph.write import NodeWriter, drop_unread, is_read

_ACTIVATION = ("activation", "activation_params")
_ATTENTION = ("num_heads", "scale", "unidirectional", "mask_filter_value")
_NORM_OPSET, _SKIP_EPSILON = 17, 1e-12


def unfused(model: ir.Model, site: Site, taken: set[str]) -> list[ir.Node]:
    """Replace the site's op by its parts if it is a fused one. Returns the nodes that stand for it."""
    node = site.node
    if node.domain != CONTRIB or site.use is Use.OTHER:
        return [node]
    write = NodeWriter(model, node, node.outputs[0].name or "", taken)
    replace(write, node, [_convolution(write, node) if site.use is Use.CONVOLUTION else _attention(write, site)])
    return write.written


def unfuse_residual_norms(model: ir.Model, taken: set[str], kept: Collection[str]) -> None:
    """Write each SkipLayerNormalization as a sum and a norm.

    Its CPU kernel takes about three times as long as those two, which counts once the products are quick.
    """
    for node in list(graph.all_nodes(model.graph)):
        is_norm = (node.domain, node.op_type) == (CONTRIB, "SkipLayerNormalization")
        if not is_norm or node.name in kept or any(map(is_read, node.outputs[1:3])):
            continue
        write = NodeWriter(model, node, node.outputs[0].name or "", taken)
        x, skip, scale, shift, bias = [*node.inputs, None, None][:5]
        total = write.op("Sum", x if bias is None else write.op("Add", x, bias), skip)  # an Add would be fused again
        epsilon = ir.AttrFloat32("epsilon", node.attributes.get_float("epsilon", _SKIP_EPSILON))
        norm = write.node("LayerNormalization", [total, scale, *filter(None, [shift])], [epsilon])
        y = norm.outputs[0]
        if write.opset < _NORM_OPSET and (spelled := layer_norm(write, norm, total)):
            y, _, inverse = spelled
            drop_unread([inverse, *norm.outputs])
        for unread in node.outputs[1:3]:
            unread.name = ""
        replace(write, node, [y, y, y, total])


def _convolution(write: NodeWriter, node: ir.Node) -> ir.Value:
    attributes = [each for name, each in node.attributes.items() if name not in _ACTIVATION]
    y = write.node("Conv", node.inputs[:3], attributes).outputs[0]
    activation, numbers = node.attributes.get_string("activation"), node.attributes.get_floats("activation_params", ())
    names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
    if activation == "Clip" and write.opset >= 11:
        return write.op("Clip", y, *numbers)
    return write.op(activation, y, **dict(zip(names, numbers, strict=False))) if activation else y


def _attention(write: NodeWriter, site: Site) -> ir.Value:
    node = site.node
    x, weight, bias, mask, _, score_bias = [*node.inputs, *[None] * 6][:6]
    widths = list(node.attributes.get_ints("qkv_hidden_sizes", [site.weight.shape[0] // 3] * 3))
    projected = write.op("MatMul", x, weight)
    if write.opset >= 13:
        split = write.node("Split", [projected, write.constant(widths)], [ir.AttrInt64("axis", 2)], outputs=3)
    else:
        split = write.node("Split", [projected], [ir.AttrInt64("axis", 2), ir.AttrInt64s("split", widths)], outputs=3)
    attributes = [each for name, each in node.attributes.items() if name in _ATTENTION]
    operands = [*split.outputs, bias, mask, score_bias]
    return write.node("MultiHeadAttention", operands, attributes, domain=CONTRIB).outputs[0]

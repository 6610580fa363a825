"""What the drawing knows about operators: their kind, their slots' names and their dull attributes."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import onnx
import onnx_ir as ir

_KINDS = {
    "layer": "Conv ConvTranspose ConvInteger DeformConv FusedConv Gemm FusedGemm MatMul FusedMatMul MatMulInteger "
    "MatMulNBits QLinearConv QLinearMatMul Einsum LSTM GRU RNN Attention MultiHeadAttention GroupQueryAttention",
    "activation": "Relu LeakyRelu PRelu Elu Selu Celu Gelu BiasGelu FastGelu QuickGelu Sigmoid HardSigmoid HardSwish "
    "Swish Mish Tanh Softmax LogSoftmax Hardmax Softplus Softsign ThresholdedRelu Clip Erf",
    "norm": "LRN RotaryEmbedding",
    "pool": "ArgMax ArgMin TopK CumSum Resize Upsample RoiAlign GridSample NonMaxSuppression",
    "layout": "Reshape Transpose Flatten Squeeze Unsqueeze Concat Split Slice Pad Tile Expand DepthToSpace "
    "SpaceToDepth Compress Trilu OneHot",
    "shape": "Shape Size ConstantOfShape Constant Range Identity Dropout Cast CastLike NonZero EyeLike",
    "control": "If Loop Scan SequenceMap",
}
_KIND_OF_OP = {op: kind for kind, ops in _KINDS.items() for op in ops.split()}
_KIND_OF_WORD = {
    "Normalization": "norm",
    "Pool": "pool",
    "Reduce": "pool",
    "Gather": "layout",
    "Scatter": "layout",
    "uantize": "quant",
}
# Values that the schema gives as defaults only in prose, and attributes that a weight's shape or training explains.
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_UNINFORMATIVE = {"momentum", "cubic_coeff_a", "stash_type"}


@lru_cache(maxsize=1024)
def kind(op: str) -> str:
    return _KIND_OF_OP.get(op) or next((kind for word, kind in _KIND_OF_WORD.items() if word in op), "math")


@lru_cache(maxsize=1024)
def schema(domain: str, op: str, version: int | None) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op, domain) if version is None else onnx.defs.get_schema(op, version, domain)
    except onnx.defs.SchemaError:
        return None


@lru_cache(maxsize=4096)
def slots(domain: str, op: str, version: int | None, side: str, number: int) -> tuple[str, ...]:
    """Names for the first `number` of an op's "inputs" or "outputs"."""
    found = schema(domain, op, version)
    formal = getattr(found, side) if found else []
    names = [p.name for p in formal if p.option != onnx.defs.OpSchema.FormalParameterOption.Variadic]
    return tuple(names[i] if i < len(names) else str(i) for i in range(number))


@lru_cache(maxsize=1024)
def defaults(domain: str, op: str, version: int | None) -> dict[str, Any]:
    found = schema(domain, op, version)
    attributes = found.attributes.items() if found else ()
    values = {name: onnx.helper.get_attribute_value(a.default_value) for name, a in attributes if a.default_value.type}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def is_informative(node: ir.Node, attribute: ir.Attr, version: int | None) -> bool:
    """Whether an attribute deserves a row on the node."""
    name, value = attribute.name, attribute.value
    if name in _UNINFORMATIVE or (name == "kernel_shape" and "Conv" in node.op_type):
        return False
    if name in _NEUTRAL and attribute.type == ir.AttributeType.INTS and value is not None:
        return any(v != _NEUTRAL[name] for v in value)
    known = defaults(node.domain, node.op_type, version)
    return name not in known or bool(value != known[name])

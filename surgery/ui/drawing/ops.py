"""What the drawing knows about operators: their kind, their slots' names and the attributes worth showing."""

from __future__ import annotations

from functools import lru_cache

import onnx
import onnx_ir as ir

from surgery.graph.ops import COPYING, PRODUCTS, RECURRENT, REDUCTIONS, SHAPE_READERS, names
from surgery.graph.schema import schema_at, signature

# A kind is a colour. Of two kinds that list an op, the later one has it.
_KINDS = {
    "layer": PRODUCTS
    | RECURRENT
    | names(
        """ConvInteger DeformConv FusedConv FusedGemm FusedMatMul MatMulInteger MatMulNBits QLinearConv QLinearMatMul
        Attention MultiHeadAttention GroupQueryAttention"""
    ),
    "activation": names(
        """Relu LeakyRelu PRelu Elu Selu Celu Gelu BiasGelu FastGelu QuickGelu Sigmoid HardSigmoid HardSwish Swish Mish
        Tanh Softmax LogSoftmax Hardmax Softplus Softsign ThresholdedRelu Clip Erf"""
    ),
    "norm": names("LRN RotaryEmbedding"),
    "pool": REDUCTIONS | names("ArgMax ArgMin TopK CumSum Resize Upsample RoiAlign GridSample NonMaxSuppression"),
    "layout": COPYING | names("Pad Compress Trilu OneHot"),
    "shape": SHAPE_READERS | names("ConstantOfShape Constant Range Identity Dropout Cast CastLike NonZero EyeLike"),
    "control": names("If Loop Scan SequenceMap"),
}
_KIND_OF_OP = {op: kind for kind, ops in _KINDS.items() for op in ops}
_KIND_OF_WORD = {
    "Normalization": "norm",
    "Pool": "pool",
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


@lru_cache(maxsize=4096)
def slots(domain: str, op: str, version: int | None, side: str, number: int) -> tuple[str, ...]:
    """Names for the first `number` of an op's "inputs" or "outputs"."""
    found = schema_at(op, version, domain)
    formal = getattr(found, side) if found else []
    fixed = [p.name for p in formal if p.option != onnx.defs.OpSchema.FormalParameterOption.Variadic]
    return tuple(fixed[i] if i < len(fixed) else str(i) for i in range(number))


def is_informative(node: ir.Node, attribute: ir.Attr, version: int | None) -> bool:
    """Whether an attribute deserves a row on the node."""
    name, value = attribute.name, attribute.value
    if name in _UNINFORMATIVE or (name == "kernel_shape" and "Conv" in node.op_type):
        return False
    if name in _NEUTRAL and attribute.type == ir.AttributeType.INTS and value is not None:
        return any(v != _NEUTRAL[name] for v in value)
    known = signature(node.op_type, version or 1, node.domain)
    if known is None or name not in known.defaults:
        return True
    return bool((list(value) if isinstance(value, tuple) else value) != known.defaults[name])

"""The broad kind of an operator, which decides how its cost is counted and what colour it is drawn in."""

from functools import lru_cache

from surgery.graph.ops import COPYING, PRODUCTS, RECURRENT, SHAPE_READERS, names

ATTENTION = names("Attention MultiHeadAttention GroupQueryAttention")
_PRODUCT_VARIANTS = names(
    "ConvInteger DeformConv FusedConv QLinearConv FusedGemm FusedMatMul MatMulInteger MatMulNBits QLinearMatMul"
)
_KINDS = {
    "layer": PRODUCTS | _PRODUCT_VARIANTS | RECURRENT | ATTENTION,
    "activation": names(
        """Relu LeakyRelu PRelu Elu Selu Celu Gelu BiasGelu FastGelu QuickGelu Sigmoid HardSigmoid HardSwish Swish Mish
        Tanh Softmax LogSoftmax Hardmax Softplus Softsign ThresholdedRelu Clip Erf"""
    ),
    "norm": names("LRN RotaryEmbedding"),
    "pool": names("ArgMax ArgMin TopK CumSum Resize Upsample RoiAlign GridSample NonMaxSuppression"),
    "layout": (COPYING - {"Identity"}) | names("Pad Compress Trilu OneHot"),
    "shape": SHAPE_READERS | names("ConstantOfShape Constant Range Identity Dropout Cast CastLike NonZero EyeLike"),
    "control": names("If Loop Scan SequenceMap"),
}
_KIND_OF_OP = {op: kind for kind, members in _KINDS.items() for op in members}
# For the other ops, those of unknown domains too.
_KIND_OF_WORD = {
    "normalization": "norm",
    "pool": "pool",
    "reduce": "pool",
    "gather": "layout",
    "scatter": "layout",
    "quantize": "quant",
}


@lru_cache(maxsize=1024)
def kind(op: str) -> str:
    """One of layer, activation, norm, pool, layout, shape, control, quant and, for all the rest, math."""
    return _KIND_OF_OP.get(op) or next((kind for word, kind in _KIND_OF_WORD.items() if word in op.lower()), "math")

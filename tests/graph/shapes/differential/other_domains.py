"""Generators for ONNX Runtime's own operators, and for those of classical machine learning."""

import functools

from tests.graph.shapes.differential.arithmetic import grid
from tests.graph.shapes.differential.case import generates
from tests.graph.shapes.differential.layers import window

microsoft = functools.partial(generates, domain="com.microsoft")
classical = functools.partial(generates, domain="ai.onnx.ml")


def quantised(c, *shape):
    return c.tensor(*shape, dtype="u1", low=0), *grid(c)


def zeros(c, *shape, dtype="i4"):
    return c.tensor(*shape, dtype=dtype, low=0, high=0)


@microsoft("Gelu QuickGelu FastGelu BiasGelu")
def gelu(c):
    shape = c.shape()
    c.op(c.tensor(*shape), c.tensor(shape[-1]) if c.op_type in ("FastGelu", "BiasGelu") else None)


@microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def skip_norm(c):
    shape = c.shape(2, 3)
    skip = c.pick(shape, shape[-2:], [1, *shape[-2:]])
    c.op(c.tensor(*shape), c.tensor(*skip), c.tensor(shape[-1]), outputs=c.pick(1, 4))


@microsoft("EmbedLayerNormalization")
def embedding(c):
    ids, width = c.shape(2, 2), c.size()
    weights = c.tensor(3, width), c.tensor(16, width), None, c.tensor(width), c.tensor(width)
    c.op(zeros(c, *ids), None, *weights, c.maybe(zeros(c, *ids)), outputs=c.between(2, 3))


@microsoft("Attention QAttention")
def packed_attention(c):
    batch, length, width, before = c.shape(4, 4)
    past = c.maybe(c.tensor(2, batch, 2, before, 2))
    if c.op_type == "QAttention":
        (x, x_scale, _), (weight, weight_scale, _) = quantised(c, batch, length, width), quantised(c, width, 12)
        operands = x, weight, c.tensor(12), x_scale, weight_scale, None, None, None, past
        c.op(*operands, outputs=2 if past else 1, num_heads=2)
        return
    widths = None if past else c.maybe([4, 4, c.pick(2, 6)])
    total = sum(widths or [12])
    operands = c.tensor(batch, length, width), c.tensor(width, total), c.tensor(total), None, past
    c.op(*operands, outputs=2 if past else c.between(1, 2), num_heads=2, qkv_hidden_sizes=widths)


@microsoft("MultiHeadAttention")
def multi_head(c):
    (batch, queries, keys, before), width = c.shape(4, 4), c.pick(2, 3)
    if c.chance(0.3):
        operands = c.tensor(batch, 2, keys, 2), c.tensor(batch, 2, keys, width)
    else:
        past = [c.tensor(batch, 2, before, 2), c.tensor(batch, 2, before, width)] if c.chance() else []
        operands = c.tensor(batch, keys, 4), c.tensor(batch, keys, 2 * width), None, None, None, *past
    c.op(c.tensor(batch, queries, 4), *operands, outputs=c.pick(1, 3), num_heads=2)


@microsoft("GroupQueryAttention")
def grouped(c):
    length, before, kv_heads = c.size(), c.pick(0, c.size(), c.size()), c.between(1, 2)
    total = c.derived(lambda a, b: a + b, length, before)
    room = c.pick(before, c.derived(lambda n: n + 3, total))  # the cache may be a buffer with room to spare
    widths = c.pick([16, 8 * kv_heads, 8 * kv_heads], [16 + 16 * kv_heads, None, None])
    operands = [width and c.tensor(1, length, width) for width in widths]
    cache = [c.tensor(1, kv_heads, room, 8) if room else None for _ in range(2)]
    counted = c.node("Cast", c.ints([total]), to=6)
    last = c.node("Sub", counted, c.constant(1, "i4"))
    c.op(*operands, *cache, last, counted, outputs=3, num_heads=2, kv_num_heads=kv_heads)


@microsoft("RotaryEmbedding")
def rotary(c):
    batch, length = c.shape(2, 2)
    x = c.tensor(batch, length, 8) if c.chance() else c.tensor(batch, 2, length, 4)
    c.op(x, zeros(c, batch, length, dtype="i8"), c.tensor(16, 2), c.tensor(16, 2))


@microsoft("MatMulNBits")
def blocked_product(c):
    columns, bits = c.between(1, 5), c.pick(4, 8)
    weight = c.tensor(columns, 1, 4 * bits, dtype="u1", low=0)
    c.op(c.tensor(*c.shape(0, 3), 32), weight, c.tensor(columns), K=32, N=columns, bits=bits, block_size=32)


@microsoft("FusedMatMul TransposeMatMul")
def fused_product(c):
    batch, (rows, inner, columns) = c.shape(0, 2), c.shape(3, 3)
    operands, flags = [], {}
    for side, matrix in (("A", [rows, inner]), ("B", [inner, columns])):
        flags[f"trans{side}"] = flipped = c.between(0, 1)
        first, last = matrix[:: 1 - 2 * flipped]
        if c.op_type == "FusedMatMul" and batch and c.chance(0.3):
            flags[f"transBatch{side}"] = 1
            operands.append(c.tensor(first, *batch, last))
        else:
            operands.append(c.tensor(inner) if c.chance(0.1) else c.tensor(*c.broadcastable(batch), first, last))
    c.op(*operands, **flags)


@microsoft("FusedConv")
def fused_convolution(c):
    spatial, group = c.shape(1, 3), c.between(1, 2)
    attributes = window(c, len(spatial))
    x, weight = c.tensor(c.size(), 2 * group, *spatial), c.tensor(c.size(group), 2, *attributes["kernel_shape"])
    attributes["kernel_shape"] = c.maybe(attributes["kernel_shape"])
    c.op(x, weight, group=group, activation="Relu", **attributes)


@microsoft("QGemm")
def quantised_gemm(c):
    (rows, inner, columns), (flip_a, flip_b) = c.shape(3, 3), c.between(0, 1, 2)
    a, b = quantised(c, *[rows, inner][:: 1 - 2 * flip_a]), quantised(c, *[inner, columns][:: 1 - 2 * flip_b])
    c.op(*a, *b, None, *(grid(c) if c.chance() else ()), transA=flip_a, transB=flip_b)


@microsoft("QLinearAdd QLinearMul")
def quantised_pair(c):
    shape = c.shape()
    c.op(*quantised(c, *c.broadcastable(shape)), *quantised(c, *c.broadcastable(shape)), *grid(c))


@microsoft("QLinearWhere")
def quantised_choice(c):
    shape = c.shape()
    choices = *quantised(c, *c.broadcastable(shape)), *quantised(c, *c.broadcastable(shape))
    c.op(c.tensor(*c.broadcastable(shape), dtype="?"), *choices, *grid(c))


@microsoft("QLinearSigmoid QLinearLeakyRelu QLinearSoftmax QLinearGlobalAveragePool")
def quantised_unary(c):
    attributes = {"QLinearSoftmax": {"opset": 13}, "QLinearGlobalAveragePool": {"channels_last": c.between(0, 1)}}
    c.op(*quantised(c, *c.shape(3, 4)), *grid(c), **attributes.get(c.op_type, {}))


@microsoft("QLinearConcat")
def quantised_concat(c):
    shape = c.shape(0, 2)
    c.op(*grid(c), *quantised(c, c.size(), *shape), *quantised(c, c.size(), *shape), axis=c.pick(0, -1 - len(shape)))


@classical("Binarizer Normalizer Scaler Imputer LabelEncoder OneHotEncoder")
def preprocessing(c):
    attributes = {
        "Scaler": {"offset": [1.0], "scale": [2.0]},
        "Imputer": {"imputed_value_floats": [1.0]},
        "LabelEncoder": {"keys_floats": [1.0], "values_int64s": [2]},
        "OneHotEncoder": {"cats_int64s": list(range(c.between(1, 4)))},
    }
    c.op(c.tensor(*c.shape(1, 2)), **attributes.get(c.op_type, {}))


@classical("ArrayFeatureExtractor")
def feature_extractor(c):
    c.op(c.tensor(*c.shape(1, 3)), zeros(c, *c.shape(0, 2), dtype="i8"))


def _rows(c, width):
    return c.tensor(*c.shape(0, 1), width)


@classical("LinearClassifier")
def linear_classifier(c):
    count = c.between(1, 3)
    weights = {"coefficients": [0.5] * 2 * count, "intercepts": [0.5] * count}
    c.op(_rows(c, 2), outputs=2, classlabels_ints=list(range(max(count, 2))), **weights)


@classical("TreeEnsembleClassifier TreeEnsembleRegressor")
def trees(c):
    stump = {"treeids": [0, 0, 0], "nodeids": [0, 1, 2], "featureids": [0, 0, 0], "values": [0.5, 0.0, 0.0]}
    stump |= {"modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0]}
    count, classifies = c.between(2, 3), c.op_type == "TreeEnsembleClassifier"
    leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, c.between(0, count - 1)], "weights": [0.25, 0.75]}
    attributes = {f"nodes_{key}": value for key, value in stump.items()}
    attributes |= {f"{'class' if classifies else 'target'}_{key}": value for key, value in leaves.items()}
    attributes |= {"classlabels_int64s": list(range(count))} if classifies else {"n_targets": count}
    c.op(_rows(c, 2), outputs=2 if classifies else 1, **attributes)

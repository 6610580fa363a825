"""Random nodes for every op that has more than one version, or that an older opset lacks.

A generator returns a node's inputs and its parameters, for all versions at once: a parameter becomes an attribute or an
input as the schema has it, and is left out where the schema has neither. An input given as `{op: tensor}`
is that op's result. The runtime decides which draws are valid.
"""

import numpy as np
import onnx
from onnx import helper

GENERATORS = {}
DTYPES = "float double float16 int32 int64 int8 uint8 int16 uint16 uint32 uint64 bool".split()  # noqa: SIM905


class Draw:
    """Random choices for one node."""

    def __init__(self, rng, op, opset, schema):
        self.rng, self.op, self.opset, self.outputs = rng, op, opset, 1
        allowed = schema.inputs[op == "Where"].types if schema and schema.inputs else ()
        names = [name for name in DTYPES if f"tensor({name})" in allowed] or ["float"]
        name = names[0] if self.maybe() else self.pick(*names)
        self.dtype = np.dtype({"float": "float32"}.get(name, name))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def maybe(self):
        return self.pick(False, True)

    def flag(self):
        return self.pick(None, 0, 1)

    def number(self):
        return self.pick(None, 0.25, 1.5)

    def ints(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def shape(self, least=1, most=4):
        return self.ints(1, 5, self.rng.integers(least, most + 1))

    def axis(self, rank, extra=0):
        return int(self.rng.integers(-rank if self.opset >= 11 else 0, rank + extra))

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.rng.integers(1, rank + 1)].tolist()
        return [axis - rank * (self.opset >= 11 and self.maybe()) for axis in chosen]

    def x(self, *shape, dtype=None, low=-3, high=3):
        dtype = np.dtype(dtype or self.dtype)
        values = self.rng.uniform(0 if dtype.kind == "u" and low < 0 else low, high, shape)
        if dtype.kind == "f":
            return np.asarray(np.round(values * 2) / 2 if low < 0 and self.maybe() else values, dtype)  # for ties
        return np.asarray(values > 0 if dtype.kind == "b" else np.round(values * (1 + (high == 3) * 12)), dtype)

    def any(self, least=1, most=4, **settings):
        return self.x(*self.shape(least, most), **settings)

    def like(self, x, **settings):
        """A tensor that broadcasts to `x`."""
        return self.x(*[self.pick(size, size, 1) for size in x.shape[self.rng.integers(x.ndim + 1) :]], **settings)

    def indices(self, size, *shape):
        return self.rng.integers(0, size, shape)


def makes(names, generator=None):
    def register(generator):
        GENERATORS.update(dict.fromkeys(names.split(), generator))
        return generator

    return register if generator is None else register(generator)


def tensor_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def body(text):
    return onnx.parser.parse_graph(text)


makes(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Floor HardSwish Identity Log Mish Neg
    NonZero Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Size Softplus Softsign Sqrt Tan Tanh Optional
    SequenceConstruct MemcpyFromHost MemcpyToHost""",
    lambda d: ([d.any()], {}),
)
makes(
    "Affine Celu Elu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu Scale",
    lambda d: ([d.any()], {name: d.number() for name in ("alpha", "beta", "gamma", "bias", "lambd", "scale")}),
)
makes("ScaledTanh ParametricSoftplus", lambda d: ([d.any()], {"alpha": d.pick(0.5, 2.0), "beta": d.pick(0.3, 1.0)}))
makes("Gelu", lambda d: ([d.any()], {"approximate": d.pick(None, "tanh")}))
makes(
    "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or PRelu Sub Xor",
    lambda d: ([x := d.any(), d.like(x)], {}),
)
makes(
    "Div Mod",
    lambda d: ([x := d.any(), (d.like(x, low=1, high=4) * d.pick(1, np.int8(-1))).astype(d.dtype)], {"fmod": d.flag()}),
)
makes(
    "BitShift", lambda d: ([x := d.any(), d.like(x, low=0, high=d.pick(4, 70))], {"direction": d.pick("LEFT", "RIGHT")})
)
makes("Where", lambda d: ([d.like(x := d.any(), dtype=bool), x, d.like(x)], {}))
makes("Det", lambda d: ([d.x(2, 3, 3)], {}))
makes("MatMul", lambda d: ([d.x(2, 3, 4), d.x(4, 2)], {}))
makes("Einsum", lambda d: ([d.x(3, 4), d.x(4, 2)], {"equation": d.pick("ij,jk->ik", "ij,jk", "ij,jk->kj")}))
makes("Expand", lambda d: ([d.like(x := d.any())], {"shape": list(x.shape)}))
makes("Tile", lambda d: ([x := d.any()], {"repeats": d.ints(1, 2, x.ndim)}))
makes("Transpose", lambda d: ([x := d.any()], {"perm": d.pick(None, d.rng.permutation(x.ndim).tolist())}))
makes("Flatten", lambda d: ([x := d.any()], {"axis": d.pick(None, d.axis(x.ndim, 1))}))
makes("Concat", lambda d: ([x := d.any(), d.x(*x.shape)], {"axis": d.axis(x.ndim)}))
makes("Softmax LogSoftmax Hardmax", lambda d: ([x := d.any(2)], {"axis": d.pick(None, d.axis(x.ndim))}))
makes("LpNormalization", lambda d: ([x := d.any()], {"axis": d.axis(x.ndim), "p": d.pick(None, 1)}))
makes("Shape", lambda d: ([d.any()], {"start": d.pick(None, 1, -2, 9), "end": d.pick(None, 0, 2, -1)}))
makes("Trilu", lambda d: ([d.any(2)], {"k": d.pick(None, -1, 2), "upper": d.flag()}))
makes("EyeLike", lambda d: ([d.any(2, 2)], {"k": d.pick(None, 1), "dtype": d.pick(None, 1, 7)}))
makes("GlobalAveragePool GlobalMaxPool GlobalLpPool", lambda d: ([d.any(3)], {"p": d.pick(None, 1)}))
makes("LRN", lambda d: ([d.any(4)], {"size": 3, "alpha": d.number(), "bias": d.number()}))
makes("InstanceNormalization", lambda d: ([d.x(2, 3, 4), d.x(3), d.x(3)], {"epsilon": d.number()}))
makes(
    "CumSum CumProd", lambda d: ([x := d.any()], {"axis": d.axis(x.ndim), "exclusive": d.flag(), "reverse": d.flag()})
)
makes("Compress", lambda d: ([x := d.any(), np.array([True])], {"axis": d.pick(None, d.axis(x.ndim))}))
makes("Range", lambda d: ([np.array(v, d.dtype) for v in d.pick((1, 9, 2), (7, -2, -3), (3, 3, 1), (0, 80, 1))], {}))
makes("ReverseSequence", lambda d: ([d.x(3, 3, 2), np.array([1, 3, 2])], d.pick({}, {"batch_axis": 0, "time_axis": 1})))
makes("SpaceToDepth DepthToSpace", lambda d: ([d.x(2, 8, 2, 4)], {"blocksize": 2, "mode": d.pick(None, "DCR", "CRD")}))
makes("Squeeze", lambda d: ([d.x(1, 3, 1, 2)], {"axes": d.pick(None, [0], [2, 0], [-2] if d.opset >= 11 else [2])}))
makes("Unsqueeze", lambda d: ([d.any(2)], {"axes": d.pick([0], [3, 1], [-1, 0] if d.opset >= 11 else [2])}))
makes("Reshape", lambda d: ([d.x(2, 3, 4)], {"shape": d.pick([0, -1], [4, 6], [-1, 2]), "allowzero": d.flag()}))
makes(
    "Cast",
    lambda d: (
        [d.any(low=0)],
        {"to": d.pick(1, 6, 7, 9, 10, 11), "saturate": d.flag(), "round_mode": d.pick(None, "down")},
    ),
)
makes("CastLike", lambda d: ([d.any(low=0), d.any(dtype=d.pick("f4", "i8"))], {"saturate": d.flag()}))
makes("BitCast", lambda d: ([d.any(dtype="f4")], {"to": 6}))
makes(
    "ConstantOfShape",
    lambda d: ([], {"input": d.shape(), "value": d.pick(None, d.x(1, dtype=d.pick("f4", "i8", "?")))}),
)
makes("OptionalGetElement OptionalHasElement", lambda d: ([d.pick({"Optional": d.any()}, d.any())], {}))
makes("SplitToSequence", lambda d: ([x := d.any()], {"axis": d.axis(x.ndim), "keepdims": d.flag()}))
makes("RandomNormal RandomUniform", lambda d: ([], {"shape": d.shape(), "seed": 1.0}))
makes("RandomNormalLike RandomUniformLike Multinomial", lambda d: ([d.any(2, 2)], {"seed": 1.0}))
makes("Bernoulli", lambda d: ([d.any(low=0, high=1).round()], {"seed": 1.0}))
makes("BlackmanWindow HammingWindow HannWindow", lambda d: ([], {"size": d.pick(5, 8), "periodic": d.flag()}))
makes("CenterCropPad", lambda d: ([d.x(4, 5)], {"shape": d.ints(2, 7, 2)}))
makes("Col2Im", lambda d: ([d.x(1, 4, 4)], {"image_shape": [3, 3], "block_shape": [2, 2]}))
makes(
    "DFT",
    lambda d: (
        [d.x(2, 4, 3, d.pick(1, 2))],
        {"axis": d.pick(None, 1, 2, -2), "inverse": d.flag(), "dft_length": d.pick(None, 4)},
    ),
)
makes(
    "AffineGrid",
    lambda d: ([d.x(2, n := d.pick(2, 3), n + 1)], {"size": [2, 1, *d.ints(2, 4, n)], "align_corners": d.flag()}),
)
makes("DeformConv", lambda d: ([d.x(1, 1, 3, 3), d.x(1, 1, 2, 2), d.x(1, 8, 2, 2)], {}))
makes("MaxRoiPool", lambda d: ([d.x(1, 2, 6, 6), np.array([[0, 1, 1, 4, 5]], d.dtype)], {"pooled_shape": [2, 2]}))
makes("MaxUnpool", lambda d: ([d.x(1, 1, 2), np.array([[[1, 2]]])], {"kernel_shape": [2], "strides": [2]}))
makes("ImageScaler", lambda d: ([d.x(2, 3, 2, 2)], {"scale": 0.5, "bias": [1.0, 2.0, -1.0]}))
makes("Crop", lambda d: ([d.x(1, 2, 7, 8)], {"border": d.ints(0, 2, 4), "scale": d.pick(None, [2, 3])}))
makes("DynamicSlice", lambda d: ([d.x(4, 5)], {"starts": [1], "ends": [-1], "axes": d.pick(None, [1])}))
makes("TensorScatter", lambda d: ([d.x(2, 4, 3), d.x(2, 1, 3), np.array([1, 2])], {}))
makes(
    "RotaryEmbedding",
    lambda d: ([d.x(2, 2, 3, 4), d.x(5, 2), d.x(5, 2), d.indices(5, 2, 3)], {"interleaved": d.flag()}),
)
makes("SwiGLU", lambda d: ([x := d.any(), d.x(*x.shape)], {"alpha": d.number()}))
makes(
    "NonMaxSuppression",
    lambda d: ([d.x(1, 6, 4), d.x(1, 2, 6, low=0)], {"max_output_boxes_per_class": [3], "center_point_box": d.flag()}),
)
makes("GatherND", lambda d: ([d.x(2, 3, 4), d.indices(2, 2, d.pick(1, 2))], {"batch_dims": d.flag()}))
makes("GatherElements", lambda d: ([d.x(3, 3), d.indices(3, 2, 3)], {"axis": d.axis(2)}))
makes(
    "MeanVarianceNormalization",
    lambda d: (
        [d.x(2, 3, 4, 5, low=0)],
        {"axes": d.pick(None, [1, 2], [3]), "across_channels": d.flag(), "normalize_variance": d.flag()},
    ),
)


@makes("IsInf IsNaN")
def special_values(d):
    x = np.array([np.inf, -np.inf, np.nan, 0, np.finfo(d.dtype).max, np.finfo(d.dtype).min], d.dtype)
    return [x], {"detect_negative": d.flag(), "detect_positive": d.flag()}


@makes("Constant")
def constant(d):
    forms = [{"value": d.any(dtype=d.pick("f4", "f8", "i8", "?"))}, {"value_ints": [1, 2]}, {"value_float": 2.0}]
    return [], d.pick(*forms[: 3 if d.opset >= 12 else 1])


@makes("Max Min Mean Sum")
def variadic(d):
    x, broadcast = d.any(), d.opset >= 8 and d.maybe()
    return [x, *(d.like(x) if broadcast else d.x(*x.shape) for _ in range(d.pick(0, 1, 2)))], {}


@makes("Pow")
def power(d):
    x = d.any(low=1, high=4)
    return [x, d.like(x, low=0, high=2, dtype=d.pick(None, "f4", "i8") if d.opset >= 12 else None)], {}


@makes("Clip")
def clip(d):
    bounds = {name: d.pick(None, d.x()) for name in ("min", "max")}
    return [d.any()], bounds


@makes("ArgMax ArgMin")
def arg_extreme(d):
    x = d.any()
    return [x], {"axis": d.pick(None, d.axis(x.ndim)), "keepdims": d.flag(), "select_last_index": d.flag()}


@makes(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
)
def reduction(d):
    x = d.any(most=3, low=0.5 if "Log" in d.op else -2, high=2)
    axes = d.pick(None, d.axes(x.ndim), d.axes(x.ndim), np.zeros(0, np.int64) if d.opset >= 18 else None)
    return [x], {"axes": axes, "keepdims": d.flag(), "noop_with_empty_axes": d.flag()}


@makes("TopK")
def top_k(d):
    x = d.any()
    axis = d.pick(None, d.axis(x.ndim))
    d.outputs, k = 2, min(2, x.shape[-1 if axis is None else axis])
    return [x], {"k": k, "K": [k], "axis": axis, "largest": d.flag()}


@makes("Unique")
def unique(d):
    d.outputs = d.pick(1, 4)
    return [d.any()], {"sorted": d.flag()}


@makes("Dropout")
def dropout(d):
    d.outputs = d.pick(1, 1, 2)
    return [d.any()], {
        "ratio": d.pick(None, np.float32(0.3)),
        "training_mode": d.pick(None, False),
        "seed": d.pick(None, 3),
    }


@makes("Split")
def split(d):
    d.outputs, axis = d.pick(2, 3), d.pick(None, 1, d.axis(2))
    if d.maybe():
        return [d.x(6, 6)], {"axis": axis, "split": [[1, 5], [3, 1, 2]][d.outputs - 2]}
    return [d.x(*[d.pick(5, 6) if d.opset >= 18 else 6] * 2)], {"axis": axis, "num_outputs": d.outputs}


@makes("Slice")
def slice_(d):
    x = d.any()
    axes = d.axes(x.ndim)
    starts, ends = ([d.pick(-9, -2, 0, 1, 3, far) for _ in axes] for far in (7, 2**63 - 1))
    steps = d.pick(None, [d.pick(1, 1, 2, -1, -2) for _ in axes])
    return [x], {"starts": starts, "ends": ends, "axes": d.pick(axes, axes, None), "steps": steps}


@makes("Gather")
def gather(d):
    x = d.any()
    axis = d.axis(x.ndim)
    return [x], {
        "indices": d.indices(x.shape[axis], *d.shape(0, 2)) - d.pick(0, x.shape[axis] * (d.opset >= 11)),
        "axis": axis,
    }


@makes("Scatter ScatterElements ScatterND")
def scatter(d):
    places = np.array([[2], [0]]) if d.op == "ScatterND" else np.array([[2, 0, 1]]) - d.pick(0, 3 * (d.opset >= 11))
    reduction = d.pick(None, "none", "add", "mul", *["max"] * (d.opset >= 18))
    return [d.x(3, 3), places, d.x(len(places), 3)], {"axis": d.axis(2), "reduction": reduction}


@makes("OneHot")
def one_hot(d):
    indices = d.indices(12, 2, 3) - 6 * (d.opset >= 11)
    return [indices, np.array(d.pick(4, [4])), d.x(2, dtype=d.pick("f4", "i8"))], {"axis": d.pick(None, d.axis(3))}


@makes("Pad")
def pad(d):
    x = d.x(*d.ints(3, 5, d.pick(1, 2, 3)))
    axes = d.pick(None, d.axes(x.ndim)) if d.opset >= 18 else None
    mode, value = d.pick(None, "constant", "reflect", "edge", *["wrap"] * (d.opset >= 19)), d.pick(None, d.x())
    pads = d.ints(0 if mode else -1, 2, 2 * len(axes or x.shape))
    return [x], {"pads": pads, "mode": mode, "axes": axes, "value": value, "constant_value": value}


@makes("Gemm")
def gemm(d):
    bias = d.pick(d.x(3), d.x(3, 3), None if d.opset >= 11 else d.x(1))
    return [d.x(3, 3), d.x(3, 3), bias], {
        "alpha": d.number(),
        "beta": d.number(),
        "transA": d.flag(),
        "transB": d.flag(),
    }


def window(d, rank):
    padding = d.pick(
        {},
        {"pads": d.ints(0, 1, 2 * rank)},
        {"pads": d.ints(0, 1, 2 * rank)},
        {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID")},
    )
    dilations = d.pick(None, None, [1] * rank, d.ints(1, 2, rank))
    return {
        "kernel_shape": d.ints(2, 3, rank),
        "strides": d.pick(None, d.ints(1, 3, rank)),
        "dilations": dilations,
        **padding,
    }


@makes("AveragePool LpPool MaxPool")
def pool(d):
    rank = d.pick(1, 2, 3)
    d.outputs = d.pick(1, 1, 2) if d.op == "MaxPool" and d.opset >= 8 else 1
    extras = {"ceil_mode": d.flag(), "count_include_pad": d.flag(), "p": d.pick(None, 1, 3), "storage_order": d.flag()}
    return [d.x(1, 2, *d.ints(5, 8, rank))], window(d, rank) | extras


@makes("Conv ConvTranspose ConvInteger")
def convolution(d):
    settings, group = window(d, rank := d.pick(1, 2)), d.pick(1, 2)
    return [d.x(1, 2, *d.ints(5, 8, rank)), d.x(2, 2 // group, *settings["kernel_shape"])], settings | {"group": group}


@makes("Resize Upsample")
def resize(d):
    x, mode = d.x(1, 2, *d.ints(2, 7, 2)), d.pick(None, "nearest", "linear", "cubic" if d.opset >= 11 else "linear")
    scales = [1, 1, *(d.pick(1, 2, 3, 1.5, 2.3, *[0.5, 0.6, 0.75] * (d.op == "Resize")) for _ in "hw")]
    if d.opset < 11:
        return [x], {"mode": mode, "scales": np.float32(scales)}
    axes, empty = d.pick(None, [2, 3], [-1, 2]) if d.opset >= 18 else None, np.float32([]) if d.opset < 13 else None
    start = 2 if axes else 0
    ways = ["half_pixel", "asymmetric", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize"]
    way = d.pick(None, *ways, *["half_pixel_symmetric"] * (d.opset >= 19), *["tf_half_pixel_for_nn"] * (d.opset < 13))
    roi = np.float32([[0, 0, 0.1, 0.2], [1, 1, 0.9, 0.7]])[:, start:].ravel() if way == "tf_crop_and_resize" else empty
    extent = d.pick(
        {"scales": np.float32(scales[start:])}, {"scales": empty, "sizes": [1, 2, *d.ints(1, 12, 2)][start:]}
    )
    return [x], extent | {
        "mode": mode,
        "roi": roi,
        "axes": axes,
        "coordinate_transformation_mode": way,
        "nearest_mode": d.pick(None, "floor", "ceil", "round_prefer_ceil"),
        "antialias": d.pick(None, None, None, 1),
        "keep_aspect_ratio_policy": d.pick(None, None, "not_larger", "not_smaller") if axes else None,
        "cubic_coeff_a": d.pick(None, -0.5),
    }


@makes("GridSample")
def grid_sample(d):
    mode = d.pick(None, "nearest", *(("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")))
    settings = {"mode": mode, "padding_mode": d.pick(None, "border", "reflection"), "align_corners": d.flag()}
    return [d.x(1, 2, 4, 4), d.x(1, 3, 3, 2, low=-1.2, high=1.2)], settings


@makes("RoiAlign")
def roi_align(d):
    settings = {"output_height": 2, "sampling_ratio": d.pick(None, 2), "spatial_scale": d.pick(None, 0.5)}
    settings["coordinate_transformation_mode"] = d.pick(None, "half_pixel", "output_half_pixel")
    return [d.x(1, 2, 6, 6), np.array([[1, 1, 4, 5], [2, 2, 2.5, 2.5]], d.dtype), np.array([0, 0])], settings


@makes("BatchNormalization")
def batch_norm(d):
    spatial = d.flag() if d.opset < 9 else None
    shape = (3, 4) if spatial == 0 else (3,)
    d.outputs = d.pick(1, 1, 1, 3) if d.opset >= 14 else 1
    settings = {"spatial": spatial, "epsilon": d.number(), "training_mode": int(d.outputs > 1)}
    return [d.x(2, 3, 4), d.x(*shape), d.x(*shape), d.x(*shape), d.x(*shape, low=1)], settings


@makes("GroupNormalization")
def group_norm(d):
    groups = d.pick(1, 2, 4)
    count = groups if d.opset < 21 else 4
    return [d.x(2, 4, 3, 3), d.x(count), d.x(count)], {"num_groups": groups, "epsilon": d.number()}


@makes("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(d):
    x, axis = d.x(2, 3, 6), d.pick(None, 1, -2, 2)
    centred, shape = d.op == "LayerNormalization", x.shape[axis or -1 :]
    d.outputs = d.pick(1, 3) if centred else d.pick(1, 2) if "Simplified" in d.op else 1
    return [x, d.x(*shape), d.x(*shape) if centred and d.maybe() else None], {"axis": axis, "epsilon": d.number()}


@makes("RNN GRU LSTM")
def recurrent(d):
    rows, ways = {"RNN": 2, "GRU": 6, "LSTM": 8}[d.op], d.pick(1, 2)
    d.outputs = d.pick(1, 2)
    settings = {"hidden_size": 2, "direction": "bidirectional" if ways == 2 else None, "layout": d.pick(None, 0)}
    return [d.x(3, 2, 4), d.x(ways, rows, 4), d.x(ways, rows, 2)], settings


@makes("QuantizeLinear DequantizeLinear")
def quantise(d):
    grid, real = (
        d.pick("u1", "i1", *["i2", "u2"] * (d.opset >= 21)),
        d.pick("f4", "f4", "f2" if d.opset >= 19 else "f4"),
    )
    kinds = [((), {}), ((), {}), ((4,), {"axis": d.pick(None, -2)}), ((2, 2, 3), {"axis": 1, "block_size": 2})]
    shape, settings = d.pick(*kinds[: 2 + (d.opset >= 13) + (d.opset >= 21)])
    scale, zero = d.x(*shape, dtype=real, low=0.01, high=0.1), d.pick(None, d.x(*shape, dtype=grid))
    if d.op == "DequantizeLinear":
        return [d.x(2, 4, 3, dtype=grid), scale, zero], settings | {"output_dtype": d.pick(None, tensor_type(real))}
    return [d.x(2, 4, 3, dtype=real), scale, zero], settings | {
        "output_dtype": d.pick(None, tensor_type(grid)),
        "saturate": d.flag(),
    }


@makes("DynamicQuantizeLinear")
def dynamic_quantise(d):
    d.outputs = 3
    return [d.x(3, 4)], {}


@makes("QLinearMatMul")
def quantised_product(d):
    grid = [np.array(0.1, "f4"), np.array(3, "u1")]
    return [d.x(2, 3, dtype="u1"), *grid, d.x(3, 2, dtype="u1"), *grid, *grid], {}


@makes("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    settings = {"reduction": d.pick(None, "sum", "none"), "ignore_index": d.pick(None, 1)}
    return [d.x(4, 3), d.indices(3, 4), d.pick(None, d.x(3, low=1))], settings


@makes("Attention")
def attention(d):
    heads, past = d.pick(1, 2), d.pick(0, 2)
    d.outputs = d.pick(3, 4) if past else d.pick(1, (True, False, False, True))
    mask = d.pick(None, d.x(3, 3 + past), np.tri(3, 3 + past, dtype=bool))
    cache = [d.x(2, heads, past, 4) if past else None for _ in "kv"]
    settings = {"is_causal": d.flag(), "scale": d.number(), "softcap": d.pick(None, None, 2.0)}
    settings |= {"qk_matmul_output_mode": d.pick(None, 1, 2, 3), "left_window_size": d.pick(None, None, 1)}
    return [d.x(2, 2, 3, 4), d.x(2, heads, 3, 4), d.x(2, heads, 3, 4), mask, *cache], settings


@makes("CausalConvWithState")
def causal_convolution(d):
    d.outputs = 2
    inputs = [d.x(2, 3, 5), d.x(3, 1, 3), d.pick(None, d.x(3)), d.pick(None, d.x(2, 3, 2))]
    return inputs, {"activation": d.pick(None, "silu")}


@makes("LinearAttention")
def linear_attention(d):
    d.outputs = 2
    return [d.x(2, 3, 4) for _ in "qkv"], {
        "q_num_heads": 2,
        "kv_num_heads": 2,
        "update_rule": "linear",
        "scale": d.number(),
    }


@makes("SequenceMap")
def sequence_map(d):
    return [{"SplitToSequence": d.x(3, 2, dtype="f4")}], {
        "body": body("g (float[1,2] a) => (float[1,2] b) {b = Neg(a)}")
    }


@makes("If")
def branch(d):
    then, other = (
        body(f"g () => (float[2] {n}) {{ {n} = Constant <value = float[2] {{1, {v}}}> () }}") for n, v in ("p2", "q3")
    )
    return [np.array(d.maybe())], {"then_branch": then, "else_branch": other}


@makes("Loop")
def loop(d):
    d.outputs = 2
    text = """g (int64 i, bool c, float[2] s) => (bool e, float[2] t, float[2] u) {
        e = Identity(c)  t = Add(s, s)  u = Neg(t) }"""
    return [np.array(3), np.array(True), d.x(2, dtype="f4")], {"body": body(text)}


@makes("Scan")
def scan(d):
    d.outputs, batch = 2, [3] * (d.opset < 9)
    settings = {"num_scan_inputs": 1, "directions": d.pick(None, [1]), "scan_input_directions": d.pick(None, [1])}
    settings |= {"scan_input_axes": [d.axis(2)], "scan_output_axes": [d.axis(2)]}
    settings["body"] = body("g (float[2] s, float[2] r) => (float[2] t, float[2] u) { t = Add(s, r) u = Neg(t) }")
    return [*[None] * len(batch), d.x(*batch, 2, dtype="f4"), d.x(*batch, 2, 2, dtype="f4")], settings

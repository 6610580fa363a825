"""What TensorRT takes, node by node. `benchmarks/operator_lists.py` holds this against the real parser."""

from collections.abc import Callable

import onnx_ir as ir

from surgery.graph import FLOATS, UNKNOWN, constant, dims, ops, param, sizes, stored
from surgery.graph.schema import named_input
from surgery.targets.target import Objection, lacking
from surgery.targets.tensorrt.mends import is_too_large

TITLE = "TensorRT"
# From docs/operators.md of onnx/onnx-tensorrt for 10.15. Swish came with 11.0.
OPS = ops.names("""
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool BatchNormalization BlackmanWindow
    Cast CastLike Ceil Celu Clip Concat Constant ConstantOfShape Conv ConvTranspose Cos Cosh CumSum DeformConv
    DepthToSpace DequantizeLinear Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather
    GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample
    GroupNormalization HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If ImageScaler
    InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax Loop
    LpNormalization LpPool MatMul Max MaxPool Mean MeanVarianceNormalization Min Mish Mod Mul Neg NonMaxSuppression
    NonZero Not OneHot Or PRelu Pad ParametricSoftplus Pow QuantizeLinear RMSNormalization RNN RandomNormal
    RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign
    RotaryEmbedding Round STFT ScaledTanh Scan Scatter ScatterElements ScatterND Selu Shape Shrink Sigmoid Sign Sin Sinh
    Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh TensorScatter
    ThresholdedRelu Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
""")
_PLUGINS = ops.names("CoordConvAC CropAndResize CropAndResizeDynamic ModulatedDeformConv2d Proposal ProposalDynamic")
_NO_TYPES = ops.names(
    "STRING COMPLEX64 COMPLEX128 INT16 UINT16 UINT32 UINT64 INT2 UINT2 FLOAT8E4M3FNUZ FLOAT8E5M2 FLOAT8E5M2FNUZ"
    " UINT4 FLOAT8E8M0 FLOAT6E2M3 FLOAT6E3M2"
)
_READING_UINT8 = ops.names("Cast CastLike Constant Identity Shape Size") | ops.QDQ
_RESIZE_MODES = ops.names("half_pixel pytorch_half_pixel tf_half_pixel_for_nn asymmetric align_corners")
_SET = "Set the attribute if the model allows it, or replace the node"
_FOLD = "Approve the clean-ups, and freeze the input or fix the sizes that it comes from"


def is_plugin(name: str) -> bool:
    return name in _PLUGINS or name.endswith(("_TRT", "Plugin", "PluginDynamic")) or name.startswith("TRT_")


def _pool(node: ir.Node) -> Objection | None:
    if any(step != 1 for step in param(node, "dilations", [])):
        return Objection("pools without dilation only")
    if node.op_type == "LpPool" and param(node, "p") not in (1, 2):
        return Objection("takes LpPool only with p=1 or p=2", _SET)
    if is_too_large(param(node, "kernel_shape", [])):
        return Objection("takes no pool with so large a window", "Approve `large-pool`, which may need fixed sizes")
    return _first_output(node)


def _first_output(node: ir.Node) -> Objection | None:
    read = any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
    return Objection(f"gives only the first output of {node.op_type}") if read else None


def _loop(node: ir.Node) -> Objection | None:
    body = param(node, "body")
    for before, after in zip(body.inputs[2:], body.outputs[1:], strict=False):
        steps = [new - old for old, new in zip(dims(before) or (), dims(after) or (), strict=False)]
        if any(sizes.least(step) > 0 or sizes.least(-step) > 0 for step in steps):
            remedy = "Make it a scan output, or carry a tensor of the full size"
            return Objection(f"needs each tensor that a Loop carries to keep its shape, unlike {before.name}", remedy)
    return None


def _product(node: ir.Node) -> Objection | None:
    ranks = [None if (shape := dims(value)) is None else len(shape) for value in node.inputs[:2]]
    if node.op_type == "Gemm" and set(ranks) - {2, None}:
        return Objection("takes Gemm at rank 2 only", "Choose opset 24")
    if ranks[0] == 1 and (ranks[1] or 0) > 2:
        return Objection("does not multiply a vector by a stack of matrices", "Unsqueeze the vector first")
    return None


def _not_on(*dtypes: ir.DataType) -> Callable[[ir.Node], Objection | None]:
    def judge(node: ir.Node) -> Objection | None:
        dtype = None if node.inputs[0] is None else node.inputs[0].dtype
        if dtype is None or dtype not in dtypes:
            return None
        return Objection(f"has no {node.op_type} on {dtype.name.lower()}", "Insert Casts around it")

    return judge


def _mod(node: ir.Node) -> Objection | None:
    return _only(fmod=1)(node) if node.outputs[0].dtype in FLOATS else _not_on(ir.DataType.INT8)(node)


def _reduction(node: ir.Node) -> Objection | None:
    return _constant("axes")(node) or _not_on(ir.DataType.BOOL)(node)


def _scatter(node: ir.Node) -> Objection | None:
    known = param(node, "reduction", "none") in ("none", "add", "mul", "min", "max")
    return None if known else Objection(f"has no ScatterElements with reduction={param(node, 'reduction')}", _SET)


def _eight_bits(node: ir.Node) -> Objection | None:
    for value in filter(None, node.inputs):
        if value.dtype == ir.DataType.UINT8 and node.op_type not in _READING_UINT8:
            return Objection(f"{TITLE} only casts and dequantises uint8 tensors", "Cast it to another type first")
        if value.dtype == ir.DataType.INT8 and stored(value) and node.op_type == "Cast":
            return Objection(f"{TITLE} reads int8 weights only with DequantizeLinear", "Approve `dequantize-cast`")
    return None


def _resize(node: ir.Node) -> Objection | None:
    allowed = {
        "mode": ("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": _RESIZE_MODES,
        "keep_aspect_ratio_policy": ("stretch",),
        "antialias": (0,),
    }
    wrong = [name for name, values in allowed.items() if param(node, name) not in (None, *values)]
    return Objection(f"has no Resize with {wrong[0]}={param(node, wrong[0])}", _SET) if wrong else None


def _zero_point(node: ir.Node) -> Objection | None:
    point = constant(node.inputs[2]) if len(node.inputs) > 2 else None
    if point is not None and point.numpy().any():
        return Objection("quantises with a zero point of 0 only", "Quantise the float model symmetrically, to int8")
    return None


def _top_k(node: ir.Node) -> Objection | None:
    count = constant(named_input(node, "K"))
    if not param(node, "sorted", 1) or (count is not None and count.numpy().max() >= 3840):
        return Objection("takes TopK only sorted and with K under 3840", _SET)
    return None


def _only(**wanted: object) -> Callable[[ir.Node], Objection | None]:
    def judge(node: ir.Node) -> Objection | None:
        wrong = [name for name, value in wanted.items() if param(node, name, value) != value]
        return Objection(f"takes {node.op_type} only with {wrong[0]}={wanted[wrong[0]]}", _SET) if wrong else None

    return judge


def _constant(*names: str) -> Callable[[ir.Node], Objection | None]:
    def judge(node: ir.Node) -> Objection | None:
        wrong = [name for name in names if param(node, name) is UNKNOWN]
        return Objection(f"needs the {wrong[0]} of {node.op_type} as a constant", _FOLD) if wrong else None

    return judge


def _rank_4(node: ir.Node) -> Objection | None:
    return Objection(f"takes {node.op_type} at rank 4 only") if len(dims(node.inputs[0]) or range(4)) != 4 else None


def _branches(node: ir.Node) -> Objection | None:
    pairs = zip(param(node, "then_branch").outputs, param(node, "else_branch").outputs, strict=False)
    if any(None not in (a.shape, b.shape) and len(a.shape) != len(b.shape) for a, b in pairs):
        return Objection("needs both branches of an If to give the same rank", _FOLD)
    return None


_RESTRICTIONS: dict[str, Callable[[ir.Node], Objection | None]] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    **dict.fromkeys(ops.QDQ, _zero_point),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), _constant("axes")),
    **dict.fromkeys(ops.REDUCTIONS, _reduction),
    **dict.fromkeys(("Celu", "Range"), _not_on(ir.DataType.FLOAT16, ir.DataType.BFLOAT16)),
    **dict.fromkeys(("Gemm", "MatMul"), _product),
    "BatchNormalization": _only(training_mode=0),
    "Clip": _not_on(ir.DataType.INT8),
    "CumSum": _constant("axis"),
    "Dropout": _only(training_mode=False),
    "If": _branches,
    "LSTM": _only(input_forget=0, layout=0),
    "LayerNormalization": _first_output,
    "Loop": _loop,
    "Mod": _mod,
    "OneHot": _constant("depth"),
    "Resize": _resize,
    "STFT": _constant("frame_step", "window"),
    "ScatterElements": _scatter,
    "ScatterND": _only(reduction="none"),
    "TensorScatter": lambda node: _rank_4(node) or _only(mode="linear")(node),
    "TopK": _top_k,
}


def judge_node(node: ir.Node) -> Objection | None:
    if is_plugin(node.op_type):
        return None
    if node.domain or node.op_type not in OPS:
        objection = lacking(TITLE, node)
        return objection._replace(remedy=f"{objection.remedy}; a plugin named {node.op_type} would also do")
    if (found := _RESTRICTIONS.get(node.op_type, lambda node: None)(node)) is not None:
        return found._replace(reason=f"{TITLE} {found.reason}")
    if any(value is not None and value.type and type(value.type) is not ir.TensorType for value in node.inputs):
        return Objection(f"{TITLE} has no sequences or optionals")
    types = {value.dtype.name for value in (*node.inputs, *node.outputs) if value is not None and value.dtype}
    if foreign := sorted(types & _NO_TYPES):
        return Objection(f"{TITLE} has no {foreign[0].lower()} tensors", "Cut the model there, or use a type it has")
    if "DOUBLE" in types and node.op_type != "Constant":
        return Objection(f"{TITLE} computes float64 in float32", "Check that float32 is enough", blocking=False)
    return _eight_bits(node)

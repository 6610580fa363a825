"""TensorRT, as described by its ONNX parser's documents and source. Nothing here has been run in TensorRT."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import UNKNOWN, all_nodes, constant, dims, ops, param
from surgery.graph.names import unused
from surgery.graph.schema import named_input, standard_ops
from surgery.rules.layout.early_select import early_select
from surgery.targets.target import Objection, Target, lacking, late

VERSION = "10.15"
_TITLE = f"TensorRT {VERSION}"
# From docs/operators.md of onnx/onnx-tensorrt for that version.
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
    Size Slice Softmax Softplus Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh TensorScatter ThresholdedRelu
    Tile TopK Transpose Trilu Unsqueeze Upsample Where Xor
""")
_PLUGINS = ops.names("CoordConvAC CropAndResize CropAndResizeDynamic ModulatedDeformConv2d Proposal ProposalDynamic")
_NO_TYPES = ops.names("STRING COMPLEX64 COMPLEX128 INT16 UINT16 UINT32 UINT64")
_RESIZE_MODES = ops.names("half_pixel pytorch_half_pixel tf_half_pixel_for_nn asymmetric align_corners")
_SET = "Set the attribute if the model allows it, or replace the node"
_FOLD = "Approve the clean-ups, and freeze the input or fix the sizes that it comes from"


def _is_plugin(name: str) -> bool:
    return name in _PLUGINS or name.endswith(("_TRT", "Plugin", "PluginDynamic")) or name.startswith("TRT_")


def _pool(node: ir.Node) -> Objection | None:
    if any(step != 1 for step in param(node, "dilations", [])):
        return Objection("pools without dilation only")
    return _first_output(node)


def _first_output(node: ir.Node) -> Objection | None:
    read = any(value.uses() or value.is_graph_output() for value in node.outputs[1:])
    return Objection(f"gives only the first output of {node.op_type}") if read else None


def _attention(node: ir.Node) -> Objection | None:
    remedy = "Expand the node, or choose opset 22"
    if any(value is not None and len(dims(value) or range(4)) != 4 for value in node.inputs[:4]):
        return Objection("takes Attention only with Q, K, V and mask of rank 4", remedy)
    if any(node.inputs[4:]) or param(node, "softcap") or _first_output(node):
        return Objection("takes Attention without a cache, a soft cap or further outputs only", remedy)
    return None


def _resize(node: ir.Node) -> Objection | None:
    allowed = {
        "mode": ("nearest", "linear"),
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
    **dict.fromkeys(("Squeeze", "Unsqueeze", *ops.REDUCTIONS), _constant("axes")),
    "Attention": _attention,
    "CumSum": _constant("axis"),
    "Dropout": _only(training_mode=False),
    "GridSample": _rank_4,
    "If": _branches,
    "LSTM": _only(input_forget=0, layout=0),
    "LayerNormalization": _first_output,
    "OneHot": _constant("depth"),
    "Resize": _resize,
    "STFT": _constant("frame_step", "window"),
    "ScatterND": _only(reduction="none"),
    "TensorScatter": _rank_4,
    "TopK": _top_k,
}


def _judge(node: ir.Node) -> Objection | None:
    if _is_plugin(node.op_type):
        return None
    if node.domain or node.op_type not in OPS:
        objection = lacking(_TITLE, node)
        return objection._replace(remedy=f"{objection.remedy}; a plugin named {node.op_type} would also do")
    if (found := _RESTRICTIONS.get(node.op_type, lambda node: None)(node)) is not None:
        return found._replace(reason=f"{_TITLE} {found.reason}")
    types = {value.dtype.name for value in (*node.inputs, *node.outputs) if value is not None and value.dtype}
    if foreign := sorted(types & _NO_TYPES):
        return Objection(f"{_TITLE} has no {foreign[0].lower()} tensors", "Cut the model there, or use a type it has")
    if "DOUBLE" in types and node.op_type != "Constant":
        return Objection(f"{_TITLE} computes float64 in float32", "Check that float32 is enough", blocking=False)
    return None


def _finish(model: ir.Model) -> ir.Model:
    """Rename each function that has the name of an op, a plugin or another function: the parser ignores domains."""
    taken, seen = {function.name for function in model.functions.values()}, set[str]()
    renamed = {}
    for key, function in model.functions.items():
        if function.name in seen | OPS | standard_ops() or _is_plugin(function.name):
            renamed[key] = unused(f"Local{function.name}Block", taken)
            taken.add(renamed[key])
        seen.add(function.name)
    for body in (model.graph, *(function.graph for function in model.functions.values())):
        for node in all_nodes(body):
            node.op_type = renamed.get(node.op_identifier(), node.op_type)
    functions = dict(model.functions)
    model.functions.clear()
    for key, function in functions.items():
        function.name = renamed.get(key, function.name)
        model.functions[function.identifier()] = function
    return model


def trtexec(file: str, profile: Mapping[str, Sequence[Sequence[int]]], *, windows: bool = os.name == "nt") -> str:
    """The command that builds an engine, quoted for the shell. `profile` has [min, opt, max] for each dynamic input."""
    for name in profile:
        if any(mark in name for mark in ",'*") or not name.isprintable() or (windows and set(name) & set('"%!$`')):
            raise SurgeryError(f"trtexec cannot be given an input named {name!r}. Rename the input.")
    arguments = [f"--onnx={file}", f"--saveEngine={file.removesuffix('.onnx')}.engine"]
    for index, point in enumerate(("min", "opt", "max") if profile else ()):
        shapes = (f"{_quoted(name)}:{'x'.join(map(str, three[index]))}" for name, three in profile.items())
        arguments.append(f"--{point}Shapes={','.join(shapes)}")
    if not windows:
        return shlex.join(["trtexec", *arguments])
    # Always in double quotes, in which cmd and PowerShell leave commas, & and single quotes alone.
    return " ".join(["trtexec", *(f'"{each}"' for each in arguments)])


def _quoted(name: str) -> str:
    return f"'{name}'" if ":" in name else name


TARGET = Target(
    "tensorrt",
    _TITLE,
    f"Ops and opset are held against the operator list of {_TITLE}. Nothing is run in TensorRT.",
    _judge,
    rules=late(early_select),
    withheld_ops=standard_ops() - OPS | {"Attention"},  # it takes that op only in forms that we cannot try out
    opsets=range(9, 25),
    finish=_finish,
)

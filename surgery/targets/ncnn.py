"""ncnn, by way of its converter pnnx."""

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.graph import constant, content, dims, ops, param
from surgery.graph.names import unused
from surgery.graph.schema import named_input
from surgery.rules.layers.siblings import sibling_linears
from surgery.targets import pnnx
from surgery.targets.target import Objection, Target, inlined, lacking

# What pnnx 20261020 turns into layers that ncnn loads.
OPS = ops.names("""
    Abs Acos Acosh Add Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Celu Clip Concat Constant Conv
    ConvTranspose Cos Cosh CumSum DepthToSpace Div Dropout Einsum Elu Erf Exp Expand Flatten Floor GRU Gather Gelu Gemm
    GlobalAveragePool GlobalMaxPool GridSample GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization
    LRN LSTM LayerNormalization LeakyRelu Log LogSoftmax MatMul Max MaxPool Min Mish Mod Mul Neg PRelu Pad Pow
    RMSNormalization RNN Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum Relu Reshape Resize Round Selu Shape Shrink Sigmoid Sign Sin Sinh Slice Softmax Softplus SpaceToDepth
    Split Sqrt Squeeze Sub Sum Tan Tanh Tile Transpose Unsqueeze Upsample
""")
_CHECK = "Export with ncnn installed, which measures the difference"


def _judge(node: ir.Node) -> Objection | None:
    if all(constant(value) is not None or content(value) is not None for value in node.outputs):
        return None  # pnnx works out constants and sizes itself
    if node.domain or node.op_type not in OPS:
        return lacking("ncnn", node)
    if any(len(dims(value) or ()) > 5 for value in node.outputs):
        return Objection("ncnn's tensors have four axes at most, besides the batch")
    if any(value.uses() for value in node.outputs[1:]) and node.op_type in ("MaxPool", "LayerNormalization"):
        return Objection(f"ncnn gives only the first output of {node.op_type}")
    if node.op_type == "Gather" and constant(node.inputs[0]) is None and dims(node.inputs[1]) != ():
        return Objection("ncnn gathers from a constant table, or at one constant index")
    if node.op_type == "Cast" and node.inputs[0] is not None and node.inputs[0].dtype not in graph.FLOATS:
        return Objection("ncnn computes in floats only", "Make the tensor an input of type float")
    if node.op_type.endswith("Pool"):
        return _pool(node)
    return _resize(node) if node.op_type == "Resize" else None


def _pool(node: ir.Node) -> Objection | None:
    if any(step != 1 for step in param(node, "dilations", [])):
        return Objection("ncnn pools without dilation only")
    if node.op_type == "AveragePool" and param(node, "auto_pad", "").startswith("SAME"):
        return Objection("ncnn averages otherwise at a SAME border", "Set `pads` in place of `auto_pad`", False)
    return None


def _resize(node: ir.Node) -> Objection | None:
    mode, grid = param(node, "mode"), param(node, "coordinate_transformation_mode", "asymmetric")
    rounding = param(node, "nearest_mode", "floor")
    if grid == "tf_crop_and_resize" or param(node, "axes") or (mode == "nearest" and "ceil" in rounding):
        return Objection("ncnn has no Resize with a crop, with `axes`, or that rounds up")
    if mode == "nearest":
        scales = constant(named_input(node, "scales"))
        whole = scales is not None and scales.size and not (scales.numpy() % 1).any()
        exact = (grid, rounding) == ("asymmetric", "floor") or (whole and "half" in grid and rounding != "floor")
    else:
        exact = grid in ("half_pixel", "pytorch_half_pixel", "align_corners") and not param(node, "antialias")
    reason = f"ncnn approximates this {mode} Resize ({grid}) with its own sampling grid"
    return None if exact else Objection(reason, _CHECK, blocking=False)


def _finish(model: ir.Model) -> ir.Model:
    """Inline functions, and empty each Resize's unused `roi`: with one, pnnx leaves the node unconverted."""
    model = inlined(model)
    taken = {value.name or "" for value in graph.all_values(model.graph)}
    empty = ir.val(unused("no_roi", taken), const_value=ir.Tensor(np.zeros(0, np.float32)))
    for node in list(model.graph):
        roi = named_input(node, "roi") if node.op_type == "Resize" else None
        if roi is None or param(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
            continue
        if graph.opset_of(model) < 13:  # where the input is not optional yet
            model.graph.initializers.add(empty)
        node.replace_input_with(1, empty if graph.opset_of(model) < 13 else None)
        if not roi.uses() and graph.stored(roi) and not roi.is_graph_output():
            if (maker := roi.producer()) is None:
                del model.graph.initializers[roi.name or ""]
            else:
                model.graph.remove(maker)
    graph.infer(model)
    return model


TARGET = Target(
    "ncnn",
    "ncnn",
    "A form that pnnx converts. Parity also runs it in ncnn, and export can write the .param and .bin files.",
    _judge,
    withheld_ops=ops.names("Attention RotaryEmbedding Swish LpNormalization"),
    withheld_rules=frozenset({sibling_linears.name}),  # pnnx finds MultiHeadAttention by its three projections
    opsets=range(7, 24),
    finish=_finish,
    deploy=pnnx.convert,
    suit=pnnx.one_at_a_time,
    packages=("ncnn", "pnnx"),
    install="pip install --no-deps ncnn pnnx",
)

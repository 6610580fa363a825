"""What ncnn takes, node by node. `benchmarks/operator_lists.py` holds this against pnnx and ncnn themselves."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from surgery.graph import UNKNOWN, constant, content, dims, ops, param
from surgery.graph.schema import named_input
from surgery.graph.write import is_read
from surgery.targets.ncnn.finishing import LARGEST_POWER, few_indices, needs_opset_17
from surgery.targets.target import Objection, lacking

# What pnnx 20261020 turns into layers that ncnn loads.
OPS = ops.names("""
    Abs Acos Acosh Add Asin Asinh Atan Atanh AveragePool BatchNormalization Cast Ceil Celu Clip Concat Constant Conv
    ConvTranspose Cos Cosh DepthToSpace Div Dropout Einsum Elu Erf Exp Expand Flatten Floor GRU Gather Gelu Gemm
    GlobalAveragePool GlobalMaxPool GridSample GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization
    LRN LSTM LayerNormalization LeakyRelu Log LogSoftmax MatMul Max MaxPool Min Mish Mod Mul Neg PRelu Pad Pow
    RMSNormalization RNN Reciprocal ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare Relu Reshape Resize Round Selu Shape Sigmoid Sign Sin Sinh Slice Softmax Softplus
    SpaceToDepth Split Sqrt Squeeze Sub Sum Tan Tanh Transpose Unsqueeze Upsample
""")
_CHECK = "Export with ncnn installed, which measures the difference"
_SET = "Set the attribute if the model allows it, or replace the node"
_PADS = "Set `pads` in its place"
_FIRST_OUTPUT_ONLY = ops.names("BatchNormalization Dropout LayerNormalization MaxPool")


def judge_node(node: ir.Node) -> Objection | None:
    if all(constant(value) is not None or content(value) is not None for value in node.outputs):
        return None  # pnnx works out constants and sizes itself
    if node.domain or node.op_type not in OPS:
        return lacking("ncnn", node)
    if any(len(dims(value) or ()) > 5 for value in node.outputs):
        return Objection("ncnn's tensors have four axes at most, besides the batch")
    if any(0 in (dims(value) or ()) for value in (node.inputs[0], *node.outputs)):
        return Objection("ncnn has no empty tensors")
    if node.op_type in _FIRST_OUTPUT_ONLY and any(map(is_read, node.outputs[1:])):
        return Objection(f"ncnn gives only the first output of {node.op_type}")
    dtype = node.outputs[0].dtype
    if dtype not in (None, ir.DataType.FLOAT, ir.DataType.FLOAT16) and node.op_type not in ops.COPYING | {"Cast"}:
        remedy = "Start from a float32 model, with inputs of type float"
        return Objection(f"ncnn computes in float32, not in {dtype.name.lower()}", remedy, dtype != ir.DataType.DOUBLE)
    return _RESTRICTIONS.get(node.op_type, lambda node: None)(node)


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
        exact &= param(node, "cubic_coeff_a", -0.75) == -0.75 and not param(node, "exclude_outside")
    reason = f"ncnn approximates this {mode} Resize ({grid}) with its own sampling grid"
    return None if exact else Objection(reason, _CHECK, blocking=False)


def _only(remedy: str, **wanted: tuple[object, ...]) -> Callable[[ir.Node], Objection | None]:
    def judge(node: ir.Node) -> Objection | None:
        wrong = [name for name, values in wanted.items() if param(node, name) not in (None, *values)]
        return Objection(f"ncnn has no {node.op_type} with this {wrong[0]}", remedy) if wrong else None

    return judge


def _gather(node: ir.Node) -> Objection | None:
    if constant(node.inputs[0]) is None and dims(node.inputs[1]) not in ((), (1,)) and not few_indices(node):
        return Objection("ncnn gathers from a constant table, or at a few constant indices")
    return None


def _cast(node: ir.Node) -> Objection | None:
    if node.inputs[0] is not None and node.inputs[0].dtype != node.outputs[0].dtype:
        return Objection("pnnx converts no Cast", "Start from a float32 model, with inputs of type float")
    return None


def _extreme(node: ir.Node) -> Objection | None:
    if not needs_opset_17(node):
        return None
    reason = f"pnnx converts {node.op_type} only up to opset 17, so surgery gives it a copy at that opset"
    return Objection(reason, "To run pnnx yourself, choose opset 17", blocking=False)


def _gemm(node: ir.Node) -> Objection | None:
    if any(len(shape) != 2 for shape in map(dims, node.inputs[:2]) if shape is not None):
        return Objection("pnnx takes Gemm at rank 2 only", "Replace it by a MatMul and an Add")
    rows = (dims(node.inputs[2]) or ())[:-1] if len(node.inputs) > 2 and constant(node.inputs[2]) is not None else ()
    if rows not in ((), (1,)) and (param(node, "alpha"), param(node, "beta")) == (1, 1):
        return Objection("pnnx converts a Gemm only with one bias for all rows", "Add the bias with an Add")
    return None


def _grid_sample(node: ir.Node) -> Objection | None:
    if "linear" not in param(node, "mode") or param(node, "padding_mode") == "reflection":
        return Objection("ncnn samples otherwise at ties and borders, unless it is linear", _CHECK, blocking=False)
    return None


def _pad(node: ir.Node) -> Objection | None:
    pads = param(node, "pads")
    if param(node, "mode") == "wrap" or named_input(node, "axes") or pads is UNKNOWN or min(pads, default=0) < 0:
        return Objection("ncnn pads by fixed amounts of 0 or more, with no `axes` and no wrapping")
    return None


def _power(node: ir.Node) -> Objection | None:
    exponent = constant(node.inputs[1])
    if exponent is None or not (exponent.numpy() % 1 == 0).any():
        return None
    if exponent.size == 1 and 1 <= exponent.numpy().item() <= LARGEST_POWER:
        return None  # it is a square, or `finish` multiplies it out
    return Objection("ncnn's Pow gives NaN where the base is negative", _CHECK, blocking=False)


def _prelu(node: ir.Node) -> Objection | None:
    shape, slope = dims(node.inputs[0]), dims(node.inputs[1])
    if (
        shape is not None
        and slope
        and any(size != 1 for at, size in enumerate(slope, len(shape) - len(slope)) if at != 1)
    ):
        return Objection("ncnn's PRelu has one slope, or one for each channel")
    return None


def _recurrent(node: ir.Node) -> Objection | None:
    readers = {reader.op_type for reader in node.outputs[0].consumers()}
    if not readers or readers - {"Squeeze", "Transpose", "Reshape"} or node.outputs[0].is_graph_output():
        reason = f"pnnx converts {node.op_type} only together with the op that takes away its axis of directions"
        return Objection(reason, "Squeeze that axis of its first output")
    return _only(_SET, layout=(0,), linear_before_reset=(1,), direction=("forward", "bidirectional"))(node)


def _slice(node: ir.Node) -> Objection | None:
    steps = param(node, "steps")
    if steps is UNKNOWN or any(step != 1 for step in steps or ()):
        return Objection("pnnx converts no Slice with a step", "Replace it by a Reshape and a Slice, or a strided Conv")
    return None


def _space_to_depth(node: ir.Node) -> Objection | None:
    if (dims(node.inputs[0]) or (0, 0))[1] != 1:
        return Objection("pnnx converts SpaceToDepth to another order of channels", "Replace it by a strided Conv")
    return None


_RESTRICTIONS: dict[str, Callable[[ir.Node], Objection | None]] = {
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    **dict.fromkeys(("ReduceMax", "ReduceMin"), _extreme),
    **dict.fromkeys(ops.RECURRENT, _recurrent),
    "BatchNormalization": _only(_SET, training_mode=(0,)),
    "Cast": _cast,
    "Conv": _only(_PADS, auto_pad=("NOTSET", "VALID", "SAME_UPPER")),
    "ConvTranspose": _only(_PADS, auto_pad=("NOTSET",), output_shape=()),
    "DepthToSpace": _only("Reorder the channels in the layer before it, and set mode=CRD", mode=("CRD",)),
    "Dropout": _only(_SET, training_mode=(False,)),
    "Gather": _gather,
    "Gemm": _gemm,
    "GridSample": _grid_sample,
    "PRelu": _prelu,
    "Pad": _pad,
    "Pow": _power,
    "Resize": _resize,
    "Selu": lambda node: Objection("pnnx converts Selu only with its usual constants") if _is_odd_selu(node) else None,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
}


def _is_odd_selu(node: ir.Node) -> bool:
    return not np.allclose([param(node, "alpha"), param(node, "gamma")], [1.6732632, 1.0507010])

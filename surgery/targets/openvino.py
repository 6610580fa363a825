"""OpenVINO, which refuses local functions."""

import onnx_ir as ir

from surgery.graph import dims, ops
from surgery.rules.layout.early_select import early_select
from surgery.targets.runtimes import OpenVino
from surgery.targets.target import Job, Objection, Target, inlined, lacking, late

VERSION = "2026.5"
# The ops for which that version has a conversion rule. The tests compare these lists with the installed one.
OPS = {
    "": ops.names("""
        Abs Acos Acosh Add Affine AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention AveragePool
        BatchNormalization BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil Celu
        CenterCropPad Clip Col2Im Compress Concat Constant ConstantOfShape Conv ConvInteger ConvTranspose Cos Cosh Crop
        CumSum DFT DeformConv DepthToSpace DequantizeLinear Div Dropout DynamicQuantizeLinear Einsum Elu Equal Erf Exp
        Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalLpPool
        GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid
        HardSwish Hardmax Identity If ImageScaler InstanceNormalization IsInf IsNaN LRN LSTM LayerNormalization
        LeakyRelu Less LessOrEqual Log LogSoftmax Loop LpNormalization LpPool MatMul MatMulInteger Max MaxPool
        MaxRoiPool MaxUnpool Mean MeanVarianceNormalization Min Mish Mod Mul Multinomial Neg NegativeLogLikelihoodLoss
        NonMaxSuppression NonZero Not OneHot Or PRelu Pad Pow QLinearConv QLinearMatMul QuantizeLinear RMSNormalization
        RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal ReduceL1 ReduceL2
        ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Relu Reshape
        Resize ReverseSequence RoiAlign RotaryEmbedding Round STFT Scan Scatter ScatterElements ScatterND Selu Shape
        Shrink Sigmoid Sign SimplifiedLayerNormalization Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus
        Softsign SpaceToDepth Split Sqrt Squeeze Sub Sum Swish Tan Tanh TensorScatter ThresholdedRelu Tile TopK
        Transpose Trilu Unique Unsqueeze Upsample Where Xor
    """),
    "ai.onnx.ml": ops.names("Normalizer"),
    "com.microsoft": ops.names("""
        Attention BiasAdd BiasGelu BifurcationDetector DequantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul
        EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul GatherBlockQuantized GatherND Gelu GroupNorm
        GroupQueryAttention MatMulIntegerToFloat MatMulNBits MultiHeadAttention Pad QLinearAdd QLinearAveragePool
        QLinearConcat QLinearLeakyRelu QLinearMul QLinearReduceMean QLinearSigmoid QLinearSoftmax QLinearWhere
        QuantizeLinear QuickGelu Range RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization Trilu
    """),
}


def _judge(node: ir.Node) -> Objection | None:
    if not node.domain and "Sequence" in node.op_type and node.op_type not in ("ReverseSequence", "SequenceMap"):
        reason = "OpenVINO has no sequences, and takes this op only where it can resolve the sequence on loading"
        return Objection(reason, "Export with the runtime installed to find out", blocking=False)
    if node.op_type not in OPS.get(node.domain, ()):
        return lacking(f"OpenVINO {VERSION}", node)
    if node.op_type == "If" and any(dims(value) is None for value in node.outputs):
        reason = "OpenVINO's CPU plugin needs the rank of every tensor, and this If's branches may differ in it"
        return Objection(reason, "Freeze the input or fix the sizes that decide the branch", blocking=False)
    return None


def _deploy(job: Job) -> OpenVino:
    return OpenVino(job.file, tuple(value.name or "" for value in job.model.graph.outputs), job.threads)


TARGET = Target(
    "openvino",
    "OpenVINO",
    "Every function is inlined on export, and parity also runs the export in OpenVINO.",
    _judge,
    rules=late(early_select),
    withheld_ops=ops.names("HardSigmoid"),  # it fuses a hard-swish into the convolution only when written with Clip
    finish=inlined,
    deploy=_deploy,
    packages=("openvino",),
    install="pip install openvino",
)

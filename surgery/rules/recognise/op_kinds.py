"""Classify ops as deep-learning compilers do, and say which may share a kernel."""

import enum
from collections.abc import Collection, Mapping

import onnx_ir as ir

from surgery.graph import DOMAIN, Dim, constant, content, dims, sizes, subgraphs


class Kind(enum.IntEnum):
    """A group's kind is that of its highest member."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2  # an index remap
    REDUCTION = 3
    OUT_FUSIBLE = 4  # a convolution or a product, which takes an elementwise tail
    OPAQUE = 5

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


GROUP = "Group"  # ends the name of a group's function, before any number
CHEAP = frozenset({"Abs", "Add", "And", "Cast", "Clip", "Max", "Min", "Mul", "Neg", "Not", "Or", "Relu", "Sub"})
_KINDS = {
    op_type: kind
    for kind, op_types in {
        Kind.ELEMENTWISE: """
            Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast Ceil
            Celu Clip Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity
            IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow Reciprocal Relu
            Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where
            Xor""",
        Kind.BROADCAST: "BatchNormalization Expand",
        Kind.INJECTIVE: """
            Concat DepthToSpace Flatten Gather GatherElements GatherND Pad Reshape Resize RotaryEmbedding Slice
            SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze""",
        Kind.REDUCTION: """
            ArgMax ArgMin GlobalAveragePool GlobalMaxPool GroupNormalization InstanceNormalization LayerNormalization
            LogSoftmax LpNormalization RMSNormalization ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax
            ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Softmax""",
        Kind.OUT_FUSIBLE: "AveragePool Conv ConvTranspose Gemm MatMul MaxPool",
    }.items()
    for op_type in op_types.split()
}


def is_group(name: str) -> bool:
    return name.partition("_")[0].endswith(GROUP)


def is_elementwise(node: ir.Node) -> bool:
    return not node.domain and _KINDS.get(node.op_type) == Kind.ELEMENTWISE


def kind_of(node: ir.Node, functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> Kind:
    """Arithmetic on sizes and constants is opaque: a compiler does it before any kernel runs."""
    if any(dims(v) is None or constant(v) is not None or content(v) is not None for v in node.outputs):
        return Kind.OPAQUE
    kind = _by_type(node, functions)
    if kind == Kind.ELEMENTWISE:
        operands = [value for value in node.inputs if value is not None and elements(value) != 1]
        return Kind.BROADCAST if any(dims(value) != dims(node.outputs[0]) for value in operands) else kind
    return kind


def _by_type(node: ir.Node, functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> Kind:
    if not node.domain:
        return Kind.OPAQUE if subgraphs(node) else _KINDS.get(node.op_type, Kind.OPAQUE)
    function = functions.get(node.op_identifier())
    if node.domain != DOMAIN or function is None or is_group(node.op_type):
        return Kind.OPAQUE
    kinds = [_by_type(inner, functions) for inner in function if inner.op_type != "Constant"]
    if Kind.OUT_FUSIBLE in kinds and sum(kind > Kind.BROADCAST for kind in kinds) > 1:
        return Kind.OPAQUE
    return max(kinds, default=Kind.OPAQUE)


def elements(value: ir.Value | None) -> Dim | None:
    return None if (shape := dims(value)) is None else sizes.product(shape)


def results(nodes: Collection[ir.Node]) -> list[ir.Value]:
    """The outputs that are needed outside these nodes."""
    outputs = (value for node in nodes for value in node.outputs)
    return [v for v in outputs if v.is_graph_output() or any(reader not in nodes for reader in v.consumers())]


def is_one_kernel(nodes: Collection[ir.Node], kinds: Mapping[ir.Node, Kind]) -> bool:
    """Whether one loop nest can compute all that these nodes give."""
    kind = max(kinds[node] for node in nodes)
    leaders = [node for node in nodes if kinds[node] == kind]
    written = {elements(value) for value in results(nodes)}
    if kind == Kind.OUT_FUSIBLE:
        is_tail = all(kinds[node] <= Kind.BROADCAST for node in nodes if node is not leaders[0])
        is_first = all(value is None or value.producer() not in nodes for value in leaders[0].inputs)
        return is_tail and is_first and written <= {elements(leaders[0].outputs[0])}
    if kind == Kind.REDUCTION:
        spans = {(dims(node.inputs[0]), dims(node.outputs[0])) for node in leaders}
        return len(spans) == 1 and written <= {elements(leaders[0].inputs[0]), elements(leaders[0].outputs[0])}
    return kind != Kind.OPAQUE and len(written) <= 1

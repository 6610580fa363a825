"""Shapes for operators with no rule of ours: from ONNX, or from onnx-shape-inference for runtimes' own operators.

Both get some sizes wrong, so we take sizes only for the operators that our tests hold against ONNX Runtime. Of any
other we take the type and the rank.
"""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from surgery.graph import ops
from surgery.graph.facts import SMALL, annotation, constant, dims
from surgery.graph.schema import signature_of
from surgery.graph.shapes.shape_rules import SHAPE_RULES
from surgery.graph.sizes import Dim

Result = tuple[ir.TypeProtocol | None, list[Dim | None] | None]

_STANDARD = ops.names(
    """AffineGrid ArgMax ArgMin BlackmanWindow CenterCropPad Col2Im Compress ConcatFromSequence CumProd DFT DepthToSpace
    Det Dropout DynamicQuantizeLinear EyeLike GatherElements GatherND GlobalLpPool GridSample HammingWindow HannWindow
    Hardmax LRN MeanVarianceNormalization NonMaxSuppression OneHot QLinearMatMul RMSNormalization ReverseSequence
    RoiAlign STFT Scatter SequenceAt SequenceLength SimplifiedLayerNormalization SpaceToDepth TensorScatter TopK
    Unique"""
)
_CLASSICAL = ops.names(
    """ArrayFeatureExtractor Binarizer Imputer LabelEncoder LinearClassifier Normalizer OneHotEncoder Scaler
    TreeEnsembleClassifier TreeEnsembleRegressor"""
)
_WITH_CACHE = ops.names("Attention GroupQueryAttention MultiHeadAttention QAttention")  # only the first output is right
_MICROSOFT = _WITH_CACHE | ops.names(
    """BiasGelu EmbedLayerNormalization FastGelu Gelu MatMulNBits QLinearConcat QLinearLeakyRelu QLinearSigmoid
    QLinearSoftmax QuickGelu RotaryEmbedding SkipLayerNormalization SkipSimplifiedLayerNormalization"""
)
CHECKED = frozenset(
    [
        *SHAPE_RULES,  # for the nodes that the rule leaves
        *_STANDARD | ops.RANDOM | ops.RECURRENT | ops.QDQ,
        *(f"ai.onnx.ml::{name}" for name in _CLASSICAL),
        *(f"com.microsoft::{name}" for name in _MICROSOFT),
    ]
)


def operator(node: ir.Node) -> str:
    """A node's operator as the tables of rules name it: `Conv`, or `com.microsoft::Gelu`."""
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def type_of(stated: onnx.TypeProto) -> ir.TypeProtocol | None:
    try:
        return ir.serde.deserialize_type_proto_for_type(stated)
    except ir.serde.SerdeError:  # onnx-ir has no map or opaque types
        return None


def infer(node: ir.Node, opsets: Mapping[str, int]) -> list[Result]:
    """The type and shape of each output. A dynamic size is kept only where it is one of the inputs' own."""
    results = _by_library(node, opsets)
    trusted = _trusted_outputs(node)
    ranks: list[Result] = [(kind, None if shape is None else [None] * len(shape)) for kind, shape in results[trusted:]]
    return results[:trusted] + ranks


def _trusted_outputs(node: ir.Node) -> int:
    """For how many of a node's outputs the library's sizes can be taken."""
    if operator(node) not in CHECKED:
        return 0
    if node.op_type not in _WITH_CACHE:
        return len(node.outputs)
    # It guesses the result's width unless those of the first three inputs are stated.
    shapes = [dims(value) for value in node.inputs[:3] if value is not None]
    return 1 if all(shape and isinstance(shape[-1], int) for shape in shapes) else 0


def _by_library(node: ir.Node, opsets: Mapping[str, int]) -> list[Result]:
    inputs = [value for value in node.inputs if value is not None]
    if any(value.type is None for value in inputs):
        return []
    symbols = {str(dim): dim for value in inputs for dim in dims(value) or ()}
    small = {value: tensor for value in inputs if (tensor := constant(value)) is not None and tensor.size <= SMALL}
    if (known := signature_of(node)) is None:
        return _from_symbolic_library(node, opsets, symbols, small)
    try:
        types = onnx.shape_inference.infer_node_outputs(
            known.schema,
            ir.serde.serialize_node(node),
            {value.name or "": annotation(value, every_symbol=True).type for value in inputs},
            {value.name or "": ir.serde.serialize_tensor(tensor) for value, tensor in small.items()},
            opset_imports=[onnx.helper.make_opsetid(*entry) for entry in opsets.items()],
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError):
        return []
    return [_result(types.get(value.name or "", onnx.TypeProto()), symbols) for value in node.outputs]


def _result(stated: onnx.TypeProto, symbols: Mapping[str, Dim]) -> Result:
    if not stated.tensor_type.HasField("shape"):
        return type_of(stated), None
    shape = stated.tensor_type.shape.dim
    return type_of(stated), [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbols.get(dim.dim_param)
        for dim in shape
    ]


def _from_symbolic_library(
    node: ir.Node, opsets: Mapping[str, int], symbols: Mapping[str, Dim], small: Mapping[ir.Value, ir.TensorProtocol]
) -> list[Result]:
    import onnx_shape_inference as library

    library.registry.collect()
    if (rule := library.registry.get(node.domain, node.op_type, version=node.version or 1)) is None:
        return []
    # It parses the names of sizes and writes into the values that it sees, so it gets plain stand-ins.
    aliases = {text: f"size{index}" for index, text in enumerate(symbols)}
    meanings = {alias: symbols[text] for text, alias in aliases.items()}

    def stand_in(value: ir.Value) -> ir.Value:
        shape = dims(value)
        plain = None if shape is None else ir.Shape([d if isinstance(d, int) else aliases[str(d)] for d in shape])
        return ir.Value(name=value.name, type=value.type, shape=plain, const_value=small.get(value))

    inputs = [None if value is None else stand_in(value) for value in node.inputs]
    twin = ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), num_outputs=len(node.outputs))
    rule(library.ShapeInferenceContext(opsets), twin)
    return [
        (
            out.type,
            None if out.shape is None else [d if isinstance(d, int) else meanings.get(str(d)) for d in out.shape],
        )
        for out in twin.outputs
    ]

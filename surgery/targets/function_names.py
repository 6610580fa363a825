"""Our functions, as the next tool meets them. Many tools read a node's op type and ignore its domain."""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from surgery.graph import DOMAIN, all_nodes, clone, constant, dims, ops, to_proto
from surgery.graph.names import unused
from surgery.graph.schema import standard_ops
from surgery.text import counted

# Those of ONNX Runtime's own ops after which a block might be named.
_RUNTIME_OPS = ops.names("""
    BiasAdd BiasGelu BiasSoftmax BiasSplitGelu DecoderAttention EmbedLayerNormalization FastGelu FusedConv FusedGemm
    FusedMatMul GatedRMSNorm GemmFastGelu GroupNorm GroupQueryAttention MoE MultiHeadAttention PagedAttention QuickGelu
    SimplifiedLayerNormalization SkipGroupNorm SkipLayerNormalization SkipSimplifiedLayerNormalization SparseAttention
""")
_LAYERS = ops.names("Conv ConvTranspose Gemm MatMul")


def without_op_names(model: ir.Model, original: ir.Model) -> ir.Model:
    """The model, in which each new function that was named after an op now has `Block` in its name."""
    rename_functions(model, _safe_names(model, original))
    return model


def proto_of(model: ir.Model, original: ir.Model) -> onnx.ModelProto:
    """The model with the function names of an export. It is not changed itself."""
    return to_proto(without_op_names(clone(model), original) if _safe_names(model, original) else model)


def _safe_names(model: ir.Model, original: ir.Model) -> dict[ir.OperatorIdentifier, str]:
    taken, names = {function.name for function in model.functions.values()}, {}
    for key, function in model.functions.items():
        stem, mark, variant = function.name.partition("_")
        if function.domain == DOMAIN and key not in original.functions and stem in standard_ops() | _RUNTIME_OPS:
            names[key] = unused(f"{stem}Block{mark}{variant}", taken)
            taken.add(names[key])
    return names


def rename_functions(model: ir.Model, names: Mapping[ir.OperatorIdentifier, str]) -> None:
    if not names:
        return
    for node in _every_node(model):
        node.op_type = names.get(node.op_identifier(), node.op_type)
    functions = dict(model.functions)
    model.functions.clear()
    for key, function in functions.items():
        function.name = names.get(key, function.name)
        model.functions[function.identifier()] = function


def hidden_layer_notes(model: ir.Model) -> list[str]:
    """A note if functions hold layers with weights, which a quantiser that reads only the main graph would miss."""
    calls = [node for node in all_nodes(model.graph) if node.op_identifier() in model.functions]
    count = sum(_layers_in(call, model, [_is_matrix(value) for value in call.inputs]) for call in calls)
    if not count:
        return []
    return [
        f"Functions hold {counted(count, 'layer')} with weights, and ONNX Runtime's quantisers do not look inside "
        "functions. For such tools, export with inline=True (--inline)."
    ]


def _layers_in(call: ir.Node, model: ir.Model, is_weight: list[bool]) -> int:
    function = model.functions[call.op_identifier()]
    weights = {formal for formal, flag in zip(function.inputs, is_weight, strict=False) if flag}
    count = 0
    for node in all_nodes(function.graph):
        flags = [value in weights for value in node.inputs]
        if node.op_identifier() in model.functions and any(flags):
            count += _layers_in(node, model, flags)
        else:
            count += node.op_type in _LAYERS and any(flags)
    return count


def _is_matrix(value: ir.Value | None) -> bool:
    return constant(value) is not None and len(dims(value) or ()) > 1


def _every_node(model: ir.Model) -> list[ir.Node]:
    bodies = (model.graph, *(function.graph for function in model.functions.values()))
    return [node for body in bodies for node in all_nodes(body)]

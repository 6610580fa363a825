"""What ONNX Runtime runs on the CPU but not on CUDA, read from its source and from the kernels in its GPU wheel."""

import onnx_ir as ir

from surgery.graph import dims, ops, param
from surgery.targets.target import Objection

_NO_KERNEL = ops.names("""
    ConvInteger DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul FusedGemm MatMulIntegerToFloat QGemm
    QEmbedLayerNormalization
""")
_SLOWER = "so it runs on the CPU, between two copies"


def refused_by_cuda(node: ir.Node) -> Objection | None:
    """Why a session on CUDA cannot be made, or cannot be trusted, with this node."""
    if (node.domain, node.op_type) == ("com.microsoft", "FusedConv") and (kind := param(node, "activation")) != "Relu":
        reason = f"FusedConv with {kind} runs on the CPU only, and does not load on CUDA"
        return Objection(reason, "For a GPU, fuse the original with the target onnxruntime-cuda")
    if (node.domain, node.op_type) == ("com.microsoft", "MultiHeadAttention") and _has_folded_queries(node):
        reason = "MultiHeadAttention with a cache takes more queries than new keys on the CPU only"
        return Objection(reason, "For a GPU, fuse the original with the target onnxruntime-cuda, or choose opset 23")
    return None


def _has_folded_queries(node: ir.Node) -> bool:
    """CUDA's kernel extends the cache by the number of queries."""
    queries, keys = (dims(value) for value in (*node.inputs, None)[:2])
    return any(node.inputs[6:8]) and queries is not None and keys is not None and queries[1] != keys[1]


def left_to_the_cpu(node: ir.Node) -> Objection | None:
    """Why a session on CUDA gives this node to the CPU."""
    if node.op_type in _NO_KERNEL or node.op_type.startswith("QLinear"):
        reason = f"CUDA has no kernel for {node.op_type}, {_SLOWER}"
        return Objection(reason, "Start from the float model, and use float16 or quantise its weights alone", False)
    if node.op_type == "GroupQueryAttention" and node.outputs[0].dtype == ir.DataType.FLOAT:
        return Objection(f"CUDA has no GroupQueryAttention in float32, {_SLOWER}", "Convert to float16", False)
    return None


def warning(node: ir.Node) -> Objection | None:
    """For a model that is meant for the CPU: a node that keeps it from loading on CUDA too."""
    return found._replace(blocking=False) if (found := refused_by_cuda(node)) else None

"""ONNX Runtime on the CPU, with its own fused operators."""

import onnx_ir as ir

from surgery.graph import runtime
from surgery.graph.schema import signature_of
from surgery.rules.layers.upsampled_conv import upsampled_conv
from surgery.rules.layout.early_select import early_select
from surgery.targets import cuda_forms
from surgery.targets.onnxruntime import activations, attention, cached_attention, norms, rotary, unpadded
from surgery.targets.runtimes import OnnxRuntime
from surgery.targets.target import Objection, Target, late, spelled
from surgery.targets.typed_outputs import with_typed_outputs


def _judge(node: ir.Node) -> Objection | None:
    """Why the installed runtime has no CPU kernel for a node, or None if it has one."""
    known = signature_of(node)
    version = known.schema.since_version if known else node.version or 1
    kernels = runtime.kernels().get((node.domain, node.op_type), [])
    usable = [types for first, last, types in kernels if first <= version <= last]
    if not usable:
        definitions = ("has_function", "has_context_dependent_function")  # it runs such ops as their function's body
        if node.op_type == "Constant" or (known and any(getattr(known.schema, name) for name in definitions)):
            return None
        if any(last < version for _, last, _ in kernels):
            reason = f"ONNX Runtime has no CPU kernel for version {version} of {node.op_type}"
            return Objection(reason, f"Choose opset {version - 1}")
        remedy = "Register a custom op library or another execution provider that has it, or replace the node"
        return Objection(f"ONNX Runtime has no CPU kernel for {spelled(node)}", remedy)
    if known is None:
        return None
    given = {
        formal.type_str: f"tensor({value.dtype.name.lower()})"
        for formal, value in zip(known.schema.inputs, node.inputs, strict=False)
        if value is not None and isinstance(value.type, ir.TensorType) and value.dtype is not None
    }
    widened = {key: kind.replace("(float16", "(float") for key, kind in given.items()}  # it adds those Casts itself
    for form in (given, widened):
        if any(all(kind in types.get(key, [kind]) for key, kind in form.items()) for types in usable):
            return None
    kinds = ", ".join(dict.fromkeys(kind[7:-1] for kind in given.values()))
    return Objection(f"ONNX Runtime has no CPU kernel for {node.op_type} on {kinds}", "Insert Casts around it")


TARGET = Target(
    "onnxruntime",
    "ONNX Runtime",
    "Blocks become ONNX Runtime's own fused operators, which other runtimes may lack.",
    lambda node: _judge(node) or cuda_forms.warning(node),
    rules=late(
        early_select,
        upsampled_conv,
        cached_attention.cached_attention,  # faster on the CPU than the next, which has fewer ops
        cached_attention.group_query_attention,
        rotary.rotary_embedding,
        attention.packed_attention,
        attention.multi_head_attention,
        norms.embed_layer_norm,
        norms.skip_layer_norm,
        activations.gelu,
        activations.fused_conv,
        unpadded.unpadded_attention,
    ),
    opsets=range(7, runtime.NEWEST_OPSET + 1),
    runs_parity=True,
    finish=with_typed_outputs,
    deploy=lambda job: OnnxRuntime(job.file, job.threads),
)

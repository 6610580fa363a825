"""The portable default: standard ops, and functions made of them."""

import onnx_ir as ir

from surgery.graph.schema import first_opset, signature_of
from surgery.targets.runtimes import OnnxRuntime
from surgery.targets.target import Objection, Target, spelled


def _judge(node: ir.Node) -> Objection | None:
    if signature_of(node) is not None:
        return None
    if not node.domain and (opset := first_opset(node.op_type)) is not None:
        return Objection(f"ONNX has {node.op_type} from opset {opset} only", f"Choose opset {opset}")
    remedy = "Choose the target that has it, or replace it by standard ops"
    return Objection(f"{spelled(node)} is not part of ONNX, so only some runtimes have it", remedy)


TARGET = Target(
    "onnx",
    "ONNX",
    "Standard ops where the opset has them, and local functions otherwise.",
    _judge,
    portable=True,
    deploy=lambda job: OnnxRuntime(job.file, job.threads),
)

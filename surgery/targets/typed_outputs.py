"""State the types that ONNX's own inference cannot find, without which ONNX Runtime's quantisers stop."""

import onnx_ir as ir

from surgery.graph import DOMAIN, all_nodes, declare, declared


def with_typed_outputs(model: ir.Model) -> ir.Model:
    """The model with an element type on each result of a runtime's own op."""
    for node in all_nodes(model.graph):
        for value in node.outputs if node.domain not in ("", DOMAIN) else ():
            is_tensor = type(value.type) is ir.TensorType
            if value.name and value.dtype and is_tensor and declared(value) is None and not value.is_graph_output():
                declare(value, value.dtype, None)
    return model

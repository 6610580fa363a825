"""The tensors that a model's file holds."""

import numpy as np
import onnx_ir as ir

from surgery.graph import constant

MOST_INLINE_ELEMENTS = 8  # up to here a constant is shown by its values, and one of integers is no weight
_LITERALS = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}


def is_constant_node(node: ir.Node) -> bool:
    return node.op_type == "Constant" and not node.domain


def stored_tensor(value: ir.Value) -> ir.TensorProtocol | None:
    """The tensor of an initializer or a Constant node, also in a function's body, where nothing is inferred."""
    node = value.producer()
    if node is None:
        return value.const_value
    if is_constant_node(node):
        if (known := constant(value)) is not None:
            return known
        for name, attribute in node.attributes.items():
            if name == "value" and not attribute.is_ref():
                return attribute.as_tensor()
            if name in _LITERALS and not attribute.is_ref():
                return ir.Tensor(np.array(attribute.value, _LITERALS[name]))
    return None

"""Small questions that many rules ask of a tensor. They leave the inside of a fused block alone."""

from typing import Any

import onnx_ir as ir

from surgery.rewrite import Tensor

QUANTISED_OPS = frozenset(
    "QuantizeLinear DequantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul ConvInteger MatMulInteger".split()  # noqa: SIM905
)


def plain_op(tensor: Tensor) -> str:
    """The standard op that makes a tensor. Empty for an input, an initializer or a function's result."""
    node = tensor.node
    return "" if node is None or node.domain else node.op_type


def only_reader(tensor: Tensor) -> Tensor | None:
    """The one node that reads a tensor, if only once or twice, as `x * x` does."""
    if tensor.use_count > 2 or tensor.is_output or len(tensor.value.consumers()) != 1:
        return None
    return next(tensor.each_reader(), None)


def static_shape(tensor: Tensor) -> tuple[int, ...] | None:
    shape = tensor.shape
    static = tuple(dim for dim in shape or () if isinstance(dim, int))
    return static if static == shape else None


def attributes_of(node: ir.Node | None) -> dict[str, Any]:
    """As keywords for `build.op`."""
    return {} if node is None else {name: attribute.value for name, attribute in node.attributes.items()}


def in_bytes(count: float) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"

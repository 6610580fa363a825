"""Find where a rewrite writes an op that fails on an empty tensor, which the old ops may have taken."""

from collections.abc import Iterable

import onnx_ir as ir

from surgery.graph import DOMAIN, dims, param

_NEED_ELEMENTS = frozenset({"Attention", "MultiHeadAttention", "GlobalAveragePool", "GroupNormalization"})


def non_empty_assumptions(old: Iterable[ir.Node], new: Iterable[ir.Node]) -> list[str]:
    """The one clause, unless an old op of the same type would fail on an empty tensor too."""
    if _failing(new) <= _failing(old):
        return []
    return ["no dynamic size is 0 at the rewritten nodes"]


def _failing(nodes: Iterable[ir.Node]) -> set[str]:
    return {node.op_type for node in nodes if _fails_when_empty(node)}


def _fails_when_empty(node: ir.Node) -> bool:
    if node.op_type == "Reshape":  # beside a size of 0, -1 could be any size
        target = param(node, "shape")
        if not isinstance(target, list) or -1 not in target:
            return False
        shape = dims(node.inputs[0])
        copied = [axis for axis, entry in enumerate(target) if entry == 0]
        return any(shape is None or not all(isinstance(dim, int) for dim in shape[axis : axis + 1]) for axis in copied)
    if node.op_type not in _NEED_ELEMENTS or node.domain == DOMAIN:
        return False
    shapes = [dims(value) for value in node.inputs if value is not None]
    return any(shape is None or not all(isinstance(dim, int) for dim in shape) for shape in shapes)

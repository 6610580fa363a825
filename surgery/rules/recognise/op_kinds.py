"""Classify ops as deep-learning compilers do, and say which may share a kernel."""

import enum
from collections.abc import Collection, Mapping

import onnx_ir as ir

from surgery.graph import DOMAIN, Dim, constant, content, dims, ops, sizes, subgraphs


class FusionKind(enum.IntEnum):
    """How hard an op is to fuse, from easiest to impossible. A group has the highest kind among its ops."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2  # copies each element from a computed index
    REDUCTION = 3
    OUT_FUSIBLE = 4  # a convolution or a product, which elementwise ops may follow in one kernel
    OPAQUE = 5  # never fused

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


GROUP_SUFFIX = "Group"  # ends the name of a group's function, before any number
_OPS_OF_KIND = {
    FusionKind.ELEMENTWISE: ops.ELEMENTWISE,
    FusionKind.BROADCAST: ops.names("BatchNormalization Expand"),
    FusionKind.INJECTIVE: (ops.COPYING - {"Identity", "Expand"}) | ops.names("Pad Resize RotaryEmbedding Trilu"),
    FusionKind.REDUCTION: ops.REDUCTIONS | ops.NORMALISING | ops.names("ArgMax ArgMin GlobalAveragePool GlobalMaxPool"),
    FusionKind.OUT_FUSIBLE: (ops.PRODUCTS - {"Einsum"}) | ops.names("AveragePool MaxPool"),
}
_KINDS = {op_type: kind for kind, op_types in _OPS_OF_KIND.items() for op_type in op_types}


def is_group(name: str) -> bool:
    """Whether this is the name of a fusion group's function."""
    return name.partition("_")[0].endswith(GROUP_SUFFIX)


def kind_of(node: ir.Node, functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> FusionKind:
    """A node's kind. Arithmetic on sizes and constants is opaque: a compiler does it before any kernel runs."""
    if any(dims(v) is None or constant(v) is not None or content(v) is not None for v in node.outputs):
        return FusionKind.OPAQUE
    kind = _by_type(node, functions)
    if kind == FusionKind.ELEMENTWISE:
        operands = [value for value in node.inputs if value is not None and elements(value) != 1]
        return FusionKind.BROADCAST if any(dims(value) != dims(node.outputs[0]) for value in operands) else kind
    return kind


def _by_type(node: ir.Node, functions: Mapping[ir.OperatorIdentifier, ir.Function]) -> FusionKind:
    if not node.domain:
        return FusionKind.OPAQUE if subgraphs(node) else _KINDS.get(node.op_type, FusionKind.OPAQUE)
    function = functions.get(node.op_identifier())
    if node.domain != DOMAIN or function is None or is_group(node.op_type):
        return FusionKind.OPAQUE
    kinds = [_by_type(inner, functions) for inner in function if inner.op_type != "Constant"]
    if FusionKind.OUT_FUSIBLE in kinds and sum(kind > FusionKind.BROADCAST for kind in kinds) > 1:
        return FusionKind.OPAQUE
    return max(kinds, default=FusionKind.OPAQUE)


def elements(value: ir.Value | None) -> Dim | None:
    """How many elements a tensor has, or None if its shape is unknown."""
    return None if (shape := dims(value)) is None else sizes.product(shape)


def results(nodes: Collection[ir.Node]) -> list[ir.Value]:
    """The outputs that are needed outside these nodes."""
    outputs = (value for node in nodes for value in node.outputs)
    return [v for v in outputs if v.is_graph_output() or any(reader not in nodes for reader in v.consumers())]


def is_one_kernel(nodes: Collection[ir.Node], kinds: Mapping[ir.Node, FusionKind]) -> bool:
    """Whether one loop nest can compute all the results of these nodes."""
    kind = max(kinds[node] for node in nodes)
    hardest = [node for node in nodes if kinds[node] == kind]
    written = {elements(value) for value in results(nodes)}
    if kind == FusionKind.OUT_FUSIBLE:
        is_tail = all(kinds[node] <= FusionKind.BROADCAST for node in nodes if node is not hardest[0])
        is_first = all(value is None or value.producer() not in nodes for value in hardest[0].inputs)
        return is_tail and is_first and written <= {elements(hardest[0].outputs[0])}
    if kind == FusionKind.REDUCTION:
        spans = {(dims(node.inputs[0]), dims(node.outputs[0])) for node in hardest}
        return len(spans) == 1 and written <= {elements(hardest[0].inputs[0]), elements(hardest[0].outputs[0])}
    return kind != FusionKind.OPAQUE and len(written) <= 1

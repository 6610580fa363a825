"""Compute only the row that a later Gather or Slice picks."""

import heapq

import onnx_ir as ir

from surgery.graph import DOMAIN, Dim, constant, dims, ops, param, reads
from surgery.graph.shapes.shape_rules import OPEN_END, slice_window
from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rules.recognise.heads import slice_entries

_ALONG_AN_AXIS = ("LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax")


@rule(op["Gather Slice"](...), title="Early selection")
def early_select(match: Match, build: Builder) -> Tensor:
    """Pick a token before the layers that treat each token alone, not after them.

    A classifier reads only the first token of its last layer, and a language model only the last. The Linears, norms
    and elementwise ops between the last attention and that Gather or Slice then run on one token.
    """
    y = match.root
    x = y.inputs[0]
    match.expect(y.node is not None and not y.node.domain and x.shape and x.use_count == 1)
    rank, shape = len(x.shape or ()), x.shape or ()
    axis, start, end = _picked(match, y)
    axis = axis % rank - rank
    match.expect(axis < -1 and shape[axis] != 1 and not x.is_constant)
    nodes = _region(match, x, axis, shape[axis])
    match.expect(any(map(_is_product, nodes)))
    match.expect(not any(_is_matrix(t, nodes) for n in nodes if not _is_product(n) for t in match.tensors(n.inputs)))
    swap = {}
    for source in match.tensors(value for node in nodes for value in reads(node) if value.producer() not in nodes):
        if source not in swap and _size(source.value, axis) != 1 and not _is_matrix(source, nodes):
            place = (source.rank or 0) + axis
            swap[source] = build.op.Slice(source, starts=[start], ends=[end], axes=[place])
    match.take(*match.tensors(node.outputs[0] for node in nodes))
    rows = f"index {start}" if y.op == "Gather" else f"a slice from {start}"
    match.detail = f"{rows} of axis {rank + axis}, {len(nodes)} nodes earlier"
    row = build.copy_nodes(nodes, swap)[x]
    return row if y.op == "Slice" else build.op.Gather(row, y.inputs[1].array * 0, axis=rank + axis)


def _picked(match: Match, y: Tensor) -> tuple[int, int, int]:
    """The axis, and the constant bounds of what is taken from it."""
    if y.op == "Gather":
        index = int(match.given(y.inputs[1].scalar))
        return y.param("axis"), index, index + 1 or OPEN_END
    shape = y.inputs[0].shape or ()
    cuts = [
        cut for cut in slice_entries(y) if slice_window(shape[cut[0]], *cut[1:3]) != (0, shape[cut[0]]) or cut[3] != 1
    ]
    match.expect(len(cuts) == 1)
    axis, start, end, step = cuts[0]
    match.expect(isinstance(start, int) and isinstance(end, int) and step == 1)
    return axis, start, end


def _is_product(node: ir.Node) -> bool:
    return node.op_type in ("MatMul", "MatMulNBits") or node.op_type.startswith("Linear")


def _is_matrix(source: Tensor, nodes: list[ir.Node]) -> bool:
    return any(
        _is_product(node) and source.value in node.inputs[1 : None if node.op_type == "MatMulNBits" else 2]
        for node in nodes
    )


def _size(value: ir.Value | None, axis: int) -> Dim | None:
    shape = dims(value)
    return None if shape is None else shape[axis] if len(shape) >= -axis else 1


def _region(match: Match, x: Tensor, axis: int, length: Dim) -> list[ir.Node]:
    """The row-wise nodes before `x` that nothing else needs, in graph order."""
    workspace, inside = match.workspace, {match.root.node}
    pending: list[tuple[list[int], int, ir.Node]] = []

    def consider(value: ir.Value) -> None:
        if (node := value.producer()) is not None and node.graph is x.value.graph and constant(value) is None:
            heapq.heappush(pending, ([*(-part for part in workspace.position[node]), 1 << 62], id(node), node))

    consider(x.value)
    found = []
    while pending:
        node = heapq.heappop(pending)[2]
        result, *more = match.tensors(node.outputs)
        private = all(
            t.use_count and not t.is_output and inside.issuperset(t.value.consumers()) for t in (result, *more)
        )
        if (
            node not in inside
            and private
            and _size(result.value, axis) == length
            and _row_wise(match, node, axis, length)
        ):
            inside.add(node)
            found.append(node)
            for value in reads(node):
                consider(value)
    return found[::-1]


def _row_wise(match: Match, node: ir.Node, axis: int, length: Dim) -> bool:
    """Whether row `i` of the result takes only row `i` of each input that has the axis."""
    if (node.domain, node.op_type) == ("", "Split") and (whole := dims(node.inputs[0])):
        return bool(param(node, "axis") % len(whole) - len(whole) > axis)
    if len(node.outputs) != 1:
        return False
    if node.domain == DOMAIN and (function := match.workspace.model.functions.get(node.op_identifier())) is not None:
        body = match.workspace.inference().body_of_call(node, function)
        products = any(inner.op_type == "MatMul" for inner in body)
        plain = all(inner.op_type == "Constant" or _row_wise(match, inner, axis, length) for inner in body)
        return plain and products == _is_product(node)
    if (node.domain, node.op_type) == ("com.microsoft", "MatMulNBits"):
        return _size(node.inputs[0], axis) == length
    if node.domain or (shape := dims(node.inputs[0]) if node.inputs else None) is None:
        return False
    if node.op_type == "MatMul":
        matrix = constant(node.inputs[1])
        return matrix is not None and len(matrix.shape) == 2 and _size(node.inputs[0], axis) == length
    if node.op_type in _ALONG_AN_AXIS or node.op_type == "ReduceMean":
        axes = param(node, "axes") if node.op_type == "ReduceMean" else [param(node, "axis")]
        later = isinstance(axes, list) and bool(axes) and all(each % len(shape) - len(shape) > axis for each in axes)
        return later and bool(param(node, "keepdims", 1))
    return node.op_type in ops.ELEMENTWISE and all(_size(value, axis) in (1, length) for value in reads(node))

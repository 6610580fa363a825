"""An embedding table that the model also stores transposed, for its output layer."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from surgery.graph import stored
from surgery.graph.facts import SMALL
from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rules.recognise.queries import plain_op, static_shape
from surgery.text import in_bytes

_COMPARED = "surgery.transposes"  # key of a tensor's `meta`: other tensors, each with whether it is the transpose
_ROWS = 256  # compared at a time


@rule(op.Gather(...), title="Tied embedding")
def tied_embedding(match: Match, build: Builder) -> Tensor:
    """Store a tied embedding once, where the exporter has stored it again, transposed, for the output layer.

    `table[ids]` becomes `transpose(head[:, ids])`. The product with `head`, which is where the time goes, stays as it
    is. The two weights agree bit for bit, and nothing but lookups reads the table.
    """
    y = match.root
    table, ids = y.inputs
    match.expect(plain_op(y) and table.rank == 2 and stored(table.value) and table.data.size > SMALL)
    match.expect(y.param("axis") in (0, -2) and not ids.is_constant and table.use_count and not table.is_output)
    match.expect(all(node.op_type == "Gather" and slot == 0 for node, slot in table.value.uses()))
    head = match.given(next((each for each in _heads(match, table) if _is_transpose(table.data, each.data)), None))
    rank = match.given(ids.rank)
    match.detail = f"{in_bytes(table.data.nbytes)} less"
    columns = build.op.Gather(head, ids, axis=1)
    return build.op.Transpose(columns, perm=[*range(1, rank + 1), 0]) if rank else columns


def _heads(match: Match, table: Tensor) -> Iterator[Tensor]:
    """The initializers beside a table that have its transposed shape and are the matrix of a MatMul."""
    shape, graph = match.given(static_shape(table))[::-1], match.given(table.value.graph)
    for value in graph.initializers.values():
        if value.shape == shape and value.dtype == table.dtype and value is not table.value:
            head = match.tensor(value)
            is_matrix = any(slot == 1 and node.op_type.startswith(("MatMul", "Linear")) for node, slot in value.uses())
            if head.is_constant and is_matrix:
                yield head


def _is_transpose(table: ir.TensorProtocol, head: ir.TensorProtocol) -> bool:
    """The answer is kept on the tensor, which all the copies of a model share."""
    compared: list[tuple[ir.TensorProtocol, bool]] = table.meta.setdefault(_COMPARED, [])
    if not any(other is head for other, _ in compared):
        rows, columns = (each.numpy().view(f"u{each.dtype.itemsize:.0f}") for each in (table, head))
        blocks = (slice(start, start + _ROWS) for start in range(0, len(rows), _ROWS))
        compared.append((head, all(np.array_equal(rows[block], columns[:, block].T) for block in blocks)))
    return next(same for other, same in compared if other is head)

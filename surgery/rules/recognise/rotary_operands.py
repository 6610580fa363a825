"""Bring a rotation's input and tables into the shapes that a RotaryEmbedding op takes."""

import onnx_ir as ir

from surgery.graph import Dims, sizes
from surgery.rewrite import Builder, Match, Tensor
from surgery.rewrite.axes import layout_after, upstream
from surgery.rules.recognise.heads import SWAP, Heads, heads_at
from surgery.rules.recognise.queries import data_readers
from surgery.rules.recognise.rotation import Rotation
from surgery.rules.recognise.size_vector import sizes_tensor

HEADS_FIRST = (0, 1, 2, 3)  # the order of a tensor that is [batch, heads, sequence, size] already


def shape_at_rank_4(table: Tensor) -> Dims:
    """A table's shape with the leading 1s that broadcasting adds."""
    shape = table.shape or ()
    return (*[1] * (4 - len(shape)), *shape)


def head_order(rotation: Rotation) -> tuple[int, ...] | None:
    """The order that makes `x` [batch, heads, sequence, size], where the heads are the axis that the tables lack."""
    x = rotation.x
    if x.rank != 4 or x.dtype == ir.DataType.DOUBLE or sizes.exact_quotient((x.shape or ())[-1], 2) is None:
        return None
    for order in (HEADS_FIRST, SWAP):
        if all(shape_at_rank_4(table)[order[1]] == 1 for table in (rotation.cos, rotation.sin)):
            return order if order == HEADS_FIRST or isinstance((x.shape or ())[2], int) else None
    return None


def merged_source(x: Tensor, order: tuple[int, ...], block: set[Tensor]) -> Heads | None:
    """The [batch, sequence, heads * size] tensor that `x` is cut from for this block alone.

    Rotating that one puts the head split next to the attention, which absorbs it.
    """
    own = {part.node for part in block}
    if x.is_output or any(reader.node not in own for reader in data_readers(x)):
        return None
    heads = heads_at(x, lambda layout: layout.transposed(order), layout_only=True, readers=len(x.readers))
    return heads if heads is not None and heads.is_merged and isinstance(heads.shape[1], int) else None


def pair_table(
    match: Match, build: Builder, rotation: Rotation, table: Tensor, order: tuple[int, ...], wanted: Dims
) -> Tensor:
    """A cos or sin table as [batch, sequence, pairs] in full, since runtimes broadcast none of these axes."""
    batch, _, length, width = (shape_at_rank_4(table)[axis] for axis in order)
    for source, chain in upstream(table):
        layout = layout_after(source, chain)
        if layout is not None and layout.keeps_order and source.shape in ((batch, length, width), (length, width)):
            table = source
            break
    else:
        if table.rank == 4 or (table.rank == 3 and order == SWAP):
            table = build.op.Squeeze(table, axes=[order[1] - 4])
    if rotation.doubled:
        step = 2 if rotation.interleaved else 1
        table = build.op.Slice(table, [0], [rotation.width // 2 * step], [-1], [step])
    if table.shape == wanted:
        return table
    return build.op.Expand(table, sizes_tensor(match, build, (*wanted[:2], 1), [rotation.x]))

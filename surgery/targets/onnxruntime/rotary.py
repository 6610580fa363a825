"""Rotary embedding, as a kernel of its own or for the attention kernel that includes it."""

from dataclasses import dataclass

from surgery.graph import Dim
from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rewrite.axes import Layout
from surgery.rules.recognise.attention_block import as_heads
from surgery.rules.recognise.heads import SWAP, Heads, heads_at, merged_layout
from surgery.rules.recognise.queries import data_readers, plain_op
from surgery.rules.recognise.rearranging import arranged, steps_to
from surgery.rules.recognise.rotary_operands import head_order, merged_source, pair_table, shape_at_rank_4
from surgery.rules.recognise.rotation import Rotation, rotation_at
from surgery.rules.recognise.size_vector import sizes_tensor
from surgery.targets.onnxruntime.contrib import contrib, require_float32


@rule(op["Add Concat Reshape Flatten"](...), name="ort-rotary-embedding", title="Rotary embedding kernel")
def rotary_embedding(match: Match, build: Builder) -> Tensor:
    """Make a rotary embedding ONNX Runtime's RotaryEmbedding.

    The kernel gets the model's own cosines and sines, so any positions and any scaling of them are kept.
    """
    rotation = match.given(rotation_at(match.root))
    match.expect(not any((whole := rotation_at(each)) and match.root in whole.parts for each in match.root.readers))
    match.take(*rotation.parts)
    require_float32(match, match.root)
    x, order = rotation.x, head_order(rotation)
    if order is None or match.root.shape != x.shape or not isinstance((x.shape or ())[order[1]], int):
        match.refuse("ONNX Runtime's kernel needs a fixed number of heads that all share the tables")
    match.require(rotation.has_one_angle_for_each_pair, "the two features of a pair may turn by different angles")
    batch, count, length, size = shape = tuple((x.shape or ())[axis] for axis in order)
    match.detail = f"{size} features"
    is_shared = all(shape_at_rank_4(table)[0] == 1 for table in (rotation.cos, rotation.sin))
    tables = _rows(match, build, rotation, order, 1 if is_shared else batch)
    places = [0] if is_shared else token_numbers(match, build, batch, length, [x])
    params = {"num_heads": count, "interleaved": int(rotation.interleaved), "rotary_embedding_dim": rotation.width}
    heads = merged_source(x, order, set(rotation.parts))
    if heads is None and order != SWAP:
        return contrib(build, "RotaryEmbedding", x, places, *tables, like=[x], **params)[0]
    match.take(*(heads.parts if heads else ()), shared=True)
    source = heads.source if heads else build.op.Reshape(x, [0, 0, count * size])
    y = contrib(build, "RotaryEmbedding", source, places, *tables, like=[source], **params)[0]
    steps = steps_to((batch, length, count * size), merged_layout(shape).transposed(order))
    return arranged(build, y, match.given(steps))


def _rows(match: Match, build: Builder, rotation: Rotation, order: tuple[int, ...], batch: Dim) -> list[Tensor]:
    """The cosines and sines as [batch * sequence, pairs]."""
    wanted = (batch, (rotation.x.shape or ())[order[2]], rotation.width // 2)
    tables = (pair_table(match, build, rotation, table, order, wanted) for table in (rotation.cos, rotation.sin))
    return [build.op.Reshape(table, [-1, wanted[2]]) for table in tables]


def token_numbers(match: Match, build: Builder, batch: Dim, length: Dim, sized_like: list[Tensor]) -> Tensor:
    """0, 1, 2 and so on as [batch, sequence]: each token's row in tables that have one for each token."""
    shape = sizes_tensor(match, build, (batch, length), sized_like)
    count = shape[0] * shape[1] if isinstance(shape, list) else build.op.ReduceProd(shape, keepdims=0)
    return build.op.Reshape(build.op.Range(0, count, 1), shape)


@dataclass(frozen=True)
class Rotated:
    """Heads before their rotation, which is spelled out, the standard op or ONNX Runtime's."""

    heads: Heads
    parts: tuple[Tensor, ...]  # the results of the ops from those heads on
    width: int
    interleaved: bool
    tables: tuple[Tensor, ...]  # cos and sin, as the rotation has them
    places: Tensor | None = None  # each token's row in the tables, where an op takes that
    rotation: Rotation | None = None  # where it is spelled out

    def is_like(self, other: "Rotated") -> bool:
        """Whether both turn the same pairs by the same angles."""
        one, two = ((each.width, each.interleaved, each.tables, each.places) for each in (self, other))
        return one == two

    def operands(self, match: Match, build: Builder) -> list[Tensor]:
        """The cosines and sines as [rows, pairs], and each token's row as [batch, sequence]."""
        batch, _, length, _ = self.heads.shape
        if self.places is not None and self.places.rank == 2:
            return [*self.tables, self.places]
        if self.places is not None:  # the row of the first token
            first = token_numbers(match, build, 1, length, [self.heads.source])
            shape = sizes_tensor(match, build, (batch, length), [self.heads.source])
            return [*self.tables, build.op.Expand(build.op.Add(first, self.places), shape)]
        if self.rotation is None:
            tables = [build.op.Reshape(table, [-1, self.width // 2]) for table in self.tables]
        else:
            tables = _rows(match, build, self.rotation, match.given(head_order(self.rotation)), batch)
        return [*tables, token_numbers(match, build, batch, length, [self.heads.source])]


def rotated_at(heads: Heads) -> Rotated | None:
    """The rotation that gives these heads and nothing else."""
    y = heads.source
    if heads.column is not None or y.is_output or len(data_readers(y)) > 1 or y.shape is None:
        return None
    if plain_op(y) == "RotaryEmbedding" or y.op == "com.microsoft::RotaryEmbedding":
        return _as_one_op(heads)
    if (rotation := rotation_at(y)) is None or (order := head_order(rotation)) is None or y.shape != rotation.x.shape:
        return None
    if heads.layout != Layout.of(y.shape).transposed(order) or not rotation.has_one_angle_for_each_pair:
        return None
    x, own = rotation.x, {part.node for part in rotation.parts}
    readers = sum(reader.node in own for reader in x.readers)
    if (before := heads_at(x, lambda layout: layout.transposed(order), layout_only=True, readers=readers)) is None:
        return None
    tables, parts = (rotation.cos, rotation.sin), (*before.parts, *rotation.parts)
    return Rotated(before, parts, rotation.width, rotation.interleaved, tables, rotation=rotation)


def _as_one_op(heads: Heads) -> Rotated | None:
    y, size = heads.source, heads.shape[3]
    to_heads = as_heads(y.param("num_heads"))
    if heads.layout != to_heads(Layout.of(y.shape or ())) or not isinstance(size, int):
        return None
    x, *rest = y.inputs
    tables, places = (rest[:2], y.input(3)) if plain_op(y) else (rest[1:], rest[0])
    width = y.param("rotary_embedding_dim") or size
    if any((table.shape or (0,))[-1] * 2 != width for table in tables):
        return None
    if (before := heads_at(x, to_heads, layout_only=True)) is None:
        return None
    return Rotated(before, (*before.parts, y), width, bool(y.param("interleaved")), tuple(tables), places)

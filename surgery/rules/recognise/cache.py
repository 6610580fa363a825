"""Find the cache of an attention block: the keys and values of earlier tokens, which it extends and hands on."""

from dataclasses import replace

from surgery.rewrite import Match, Tensor
from surgery.rewrite.axes import LAYOUT_OPS, Layout, downstream, layout_after
from surgery.rules.recognise.attention_block import AttentionBlock, Cache
from surgery.rules.recognise.heads import Heads, heads_at
from surgery.rules.recognise.queries import data_readers, plain_op

_Half = tuple[Heads, Tensor | None, Tensor, tuple[Tensor, ...]]  # the new heads, past, present, and the ops between


def with_cache(block: AttentionBlock) -> AttentionBlock | None:
    """The block together with the ops that make its cache, so that `k` and `v` are those of the new tokens alone.

    A later step joins past and new with a Concat. A first step has no past, and returns its keys and values.
    """
    if block.cache is not None or block.rank != 4 or block.k.source == block.v.source:
        return None
    for find in (_extended, _started):
        keys, values = find(block.k), find(block.v)
        if keys is not None and values is not None and keys[0].shape[:3] == values[0].shape[:3]:
            past = None if keys[1] is None or values[1] is None else (keys[1], values[1])
            return replace(block, k=keys[0], v=values[0], cache=Cache(past, (keys[2], values[2]), keys[3] + values[3]))
    return None


def take_cache(match: Match, block: AttentionBlock) -> None:
    """Count the ops that `with_cache` has added as part of the match."""
    match.take(*match.given(block.cache).parts, *block.k.parts, *block.v.parts, shared=True)


def _is_unchanged(heads: Heads) -> bool:
    """Whether the source is [batch, heads, sequence, head size] already."""
    return heads.source.rank == 4 and heads.layout == Layout.of(heads.source.shape or ())


def _extended(heads: Heads) -> _Half | None:
    present = heads.source
    if plain_op(present) != "Concat" or len(present.inputs) != 2 or not _is_unchanged(heads):
        return None
    past, new = present.inputs
    is_kept = present.is_output or len(data_readers(present)) > 1
    if present.param("axis") not in (2, -2) or not is_kept or past.rank != 4:
        return None
    found = heads_at(new, lambda layout: layout, layout_only=True)
    return None if found is None else (found, past, present, (present,))


def _started(heads: Heads) -> _Half | None:
    source = heads.source
    if source.is_output and _is_unchanged(heads):
        found = heads_at(source, lambda layout: layout, layout_only=True, replaced=True)
        return None if found is None or not found.parts else (found, None, source, ())
    for reader in data_readers(source) if heads.is_merged and heads.column is None else ():
        chain = [reader, *downstream(reader)]
        if plain_op(reader) in LAYOUT_OPS and chain[-1].is_output and layout_after(source, chain) == heads.layout:
            return replace(heads, repeats=1), None, chain[-1], tuple(chain)
    return None

"""A Shape that reads attention scores, which a fused block no longer has."""

import numpy as np

from surgery.graph import Dim
from surgery.rewrite import Builder, Match, Tensor, only_with, op, rule
from surgery.rules.recognise.attention_block import AttentionBlock, attention_at
from surgery.rules.recognise.queries import data_readers, plain_op
from surgery.rules.recognise.scores import core_at

_FARTHEST = 16
_FEW_READERS = 16


@only_with("Softmax")
@rule(op.Shape(...), title="Sizes of attention scores", grouped=True)
def score_sizes(match: Match, build: Builder) -> Tensor:
    """Read the sizes of attention scores from the queries and keys, so that the block can be fused.

    GPT-2 and its relatives measure the scores to cut their causal mask to size.
    """
    y = match.root
    match.expect(plain_op(y) and not y.is_constant and y.inputs[0].is_float)
    block = match.given(_block_around(y.inputs[0]))
    wanted: list[Dim] = match.given(y.content).tolist()
    candidates = [
        *(each.source for each in (block.q, block.k)),
        *(part for each in (block.q, block.k) for part in each.parts),
        *(mask.tensor for mask in block.masks),
    ]
    holders = dict.fromkeys(
        match.given(next((each for each in candidates if dim in (each.shape or ())), None))
        for dim in wanted
        if not isinstance(dim, int)
    )
    have = [dim for holder in holders for dim in holder.shape or ()]
    fixed = [dim for dim in dict.fromkeys(wanted) if dim not in have]
    pieces = [*map(build.op.Shape, holders), *([np.array(fixed, np.int64)] if fixed else [])]
    joined = build.op.Concat(*pieces, axis=0) if len(pieces) > 1 else pieces[0]
    return build.op.Gather(joined, [[*have, *fixed].index(dim) for dim in wanted])


def _block_around(scores: Tensor) -> AttentionBlock | None:
    """The attention block that has this tensor between its two products."""
    tensor = scores
    for _ in range(_FARTHEST):
        if tensor.use_count > _FEW_READERS or tensor.is_output:
            return None
        readers = [reader for reader in data_readers(tensor) if reader.op != "IsNaN"]
        if len(readers) != 1 or not plain_op(tensor := readers[0]):
            return None
        if tensor.op in ("MatMul", "Einsum"):
            core = core_at(tensor)  # far cheaper than the whole block, and most Shapes read its operands
            block = attention_at(tensor) if core is not None and scores in core.parts else None
            return block if isinstance(block, AttentionBlock) else None
    return None

"""Chains of ops that only move elements around."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import LAYOUT_OPS, layout_after
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import LayoutOp, arranged, chains_to, reshape_steps, steps_to, transpose_steps

_FEW_READERS = 8


@rule(op[" ".join(LAYOUT_OPS - {"Identity"})](...), title="Chains of layout ops", grouped=True)
def layout_chain(match: Match, build: Builder) -> Replacement | None:
    """Shorten a chain of Reshape, Transpose, Squeeze, Unsqueeze and Flatten.

    The chain is followed by what it does to each axis, and becomes the shortest of nothing, one of these ops, a
    Transpose with a Reshape on one side, or one with a Reshape on each, that is the same for every dynamic size.
    """
    return _shortened(match, build, math.inf)


def _shortened(match: Match, build: Builder, highest_rank: float) -> Replacement | None:
    best: tuple[int, Tensor, list[LayoutOp]] | None = None
    for source, chain in chains_to(match.root):
        freed = _freed(chain)
        if (steps := _shortest(source, chain)) is None:
            continue
        ranks = [len(order) for step in steps if isinstance(order := step.params.get("perm"), list)]
        if max(ranks, default=0) > max(highest_rank, *(each.rank or 0 for each in (source, *chain))):
            continue
        # Bypassing a shared op gains nothing at once, and frees it when each of its readers has done so.
        gain = freed - len(steps)
        if (gain > 0 or (freed == len(steps) == 1 and _all_bypass(chain))) and (best is None or gain >= best[0]):
            best = gain, source, steps
    if best is None:
        return None
    return arranged(build, *best[1:])


# For a target on which a chain may not get a fifth axis.
layout_chain_at_rank_4 = replace(layout_chain, function=partial(_shortened, highest_rank=4))


def _freed(chain: Sequence[Tensor]) -> int:
    """How many ops at the end of a chain have no reader outside it."""
    count = 1
    while count < len(chain) and chain[-1 - count].use_count == 1:
        count += 1
    return count


def _all_bypass(chain: Sequence[Tensor]) -> bool:
    """Whether every reader of the first of two ops can skip it, with at most one op of its own."""
    shared = chain[0]
    if len(chain) != 2 or shared.use_count > _FEW_READERS or shared.use_count != len(shared.readers):
        return False
    for reader in shared.readers:
        steps = _shortest(shared.inputs[0], [shared, reader]) if plain_op(reader) in LAYOUT_OPS else None
        if steps is None or len(steps) > 1 or reader.inputs[0] != shared:
            return False
    return True


def _shortest(source: Tensor, chain: list[Tensor]) -> list[LayoutOp] | None:
    last, transposes = chain[-1], [tensor for tensor in chain if tensor.op == "Transpose"]
    if len(transposes) == len(chain) and all(tensor.param("perm") for tensor in chain):
        order = chain[0].param("perm")
        for tensor in chain[1:]:
            order = [order[axis] for axis in tensor.param("perm")]
        return transpose_steps(order)
    if not transposes:
        return reshape_steps(source.shape, last.shape, last)
    layout = layout_after(source, chain)
    return None if layout is None or source.shape is None else steps_to(source.shape, layout, last)

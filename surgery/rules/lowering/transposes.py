"""Make a Transpose of many axes with Transposes of few."""

import functools
import itertools
from collections.abc import Sequence

from surgery.graph import Dim, sizes
from surgery.rewrite import Tensor
from surgery.rewrite.refusal import RefusalError
from surgery.rules.lowering.search import Lowering

Blocks = tuple[tuple[int, ...], ...]  # neighbouring axes that move as one
_MOST_BLOCKS = 5  # in one step; more would only make the search long


def rearranged(low: Lowering, x: Tensor, shape: Sequence[Dim], order: Sequence[int]) -> Tensor:
    """The elements of `x`, seen in `shape`, with the axes in this order. The result's own shape is left open."""
    wanted = tuple(axis for axis in order if shape[axis] != 1)
    for blocks, moves in _steps(wanted, low.limits.max_rank or len(shape)):
        merged = [sizes.product(shape[axis] for axis in block) for block in blocks]
        x = low.op("Transpose", low.reshape(x, merged), perm=list(moves))
    return x


@functools.cache
def _steps(wanted: tuple[int, ...], max_rank: int) -> list[tuple[Blocks, tuple[int, ...]]]:
    """Each step cuts the axes into blocks and reorders those, so that as many axes as can be meet their neighbour."""
    steps: list[tuple[Blocks, tuple[int, ...]]] = []
    axes = tuple(sorted(wanted))
    while len(runs := _runs(axes, wanted)) > 1:
        if len(runs) <= max_rank:
            moves = sorted(range(len(runs)), key=lambda index: wanted.index(runs[index][0]))
            return [*steps, (runs, tuple(moves))]
        choices = (
            (tuple(sum(runs[a:b], ()) for a, b in itertools.pairwise((0, *cuts, len(runs)))), moves)
            for count in range(2, min(max_rank, _MOST_BLOCKS) + 1)
            for cuts in itertools.combinations(range(1, len(runs)), count - 1)
            for moves in itertools.permutations(range(count))
        )
        best = min(choices, key=lambda step: len(_runs(_after(*step), wanted)), default=None)
        if best is None or len(_runs(axes := _after(*best), wanted)) >= len(runs):
            raise RefusalError(f"its axes cannot be put in order by Transposes of rank {max_rank}")
        steps.append(best)
    return steps


def _after(blocks: Blocks, moves: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis for index in moves for axis in blocks[index])


def _runs(axes: Sequence[int], wanted: Sequence[int]) -> Blocks:
    """The axes, cut wherever two neighbours are not neighbours in the wanted order."""
    runs = itertools.groupby(enumerate(axes), lambda entry: wanted.index(entry[1]) - entry[0])
    return tuple(tuple(axis for _, axis in run) for _, run in runs)

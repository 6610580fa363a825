"""Tensors that are computed only to have their shape read."""

import numpy as np

from surgery.graph import Dim
from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rules.recognise.queries import plain_op

_FARTHEST = 16


@rule(op.Shape(...), title="Tensors that are only measured", grouped=True)
def measured_only(match: Match, build: Builder) -> Tensor | None:
    """Read sizes from an earlier tensor, where a tensor is computed for nothing but its shape.

    Fusing a block can leave such ops behind. The earlier tensor must have each of the dynamic sizes, and reading them
    there must take no more ops than are saved.
    """
    y = match.root
    match.expect(plain_op(y) and not y.is_constant)
    wanted: list[Dim] = match.given(y.content).tolist()
    x, reader, best = y.inputs[0], y, None
    for saved in range(1, _FARTHEST):
        if not plain_op(x) or not x.inputs or not _serves_only(x, reader):
            break
        x, reader = x.inputs[0], x
        have = list(x.shape or ())
        fixed = [dim for dim in dict.fromkeys(wanted) if dim not in have]
        added = [have != wanted, bool(fixed)].count(True)  # a Gather, and a Concat
        if all(isinstance(dim, int) for dim in fixed) and added <= saved:
            best = x, have, fixed
    if best is None:
        return None
    x, have, fixed = best
    sizes = build.op.Concat(build.op.Shape(x), np.array(fixed, np.int64), axis=0) if fixed else build.op.Shape(x)
    return sizes if have == wanted else build.op.Gather(sizes, [[*have, *fixed].index(dim) for dim in wanted])


def _serves_only(x: Tensor, reader: Tensor) -> bool:
    return sum(each.use_count for each in x.outputs) == sum(each == x for each in reader.inputs)

"""Slices that together cover a tensor, as one Split."""

from itertools import pairwise

from surgery.graph.shapes.shape_rules import slice_window
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule, var
from surgery.rules.recognise.queries import plain_op

_MOST_READERS = 64


@rule(op.Slice(var("x"), ...), title="Slices as one Split", grouped=True)
def sibling_slices(match: Match, build: Builder, x: Tensor) -> Replacement | None:
    """Replace the Slices that cut a tensor into adjacent parts by one Split.

    The parts have constant bounds on one axis of a fixed size, and together cover it.
    """
    if x.is_constant or x.content is not None or (first := _part(match.root, x)) is None or first[1] != 0:
        return None
    axis, size = first[0], match.given(x.shape)[first[0]]
    match.expect(x.use_count <= _MOST_READERS)
    by_start = {part[1]: (part[2], y) for y in x.readers[::-1] if (part := _part(y, x)) and part[0] == axis}
    ends, parts = [0, first[2]], [match.root]
    while ends[-1] in by_start:
        end, result = by_start[ends[-1]]
        ends.append(end)
        parts.append(result)
    match.expect(ends[-1] == size and len(parts) > 1)
    match.take(*parts)
    widths = [end - start for start, end in pairwise(ends)]
    return dict(zip(parts, build.node("Split", x, outputs=len(parts), axis=axis, split=widths), strict=True))


def _part(y: Tensor, x: Tensor) -> tuple[int, int, int] | None:
    """The axis, start and end of a Slice that takes one run of a fixed axis."""
    if plain_op(y) != "Slice" or y.inputs[0] != x or not x.shape or y.param("steps", [1]) != [1]:
        return None
    bounds = [y.param("axes", [0]), y.param("starts"), y.param("ends")]
    if not all(isinstance(each, list) and len(each) == 1 for each in bounds):
        return None
    (axis,), (start,), (end,) = bounds
    if not isinstance(x.shape[axis], int):
        return None
    first, last = slice_window(x.shape[axis], start, end) or (0, 0)
    return (
        (axis % len(x.shape), first, last)
        if isinstance(first, int) and isinstance(last, int) and first < last
        else None
    )

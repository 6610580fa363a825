"""Indexing that picks every element in order, as transformers do to spread a padding mask."""

from surgery.graph import Dim, Dims, sizes
from surgery.graph.ops import RESHAPES
from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rewrite.axes import Layout, layout_after, upstream
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import arranged, steps_to

Slopes = tuple[Dim, ...]  # for each axis, what one step along it adds to a tensor whose first element is 0
_DEEPEST = 16


@rule(op["Gather GatherND"](...), title="Indexing that keeps every element", grouped=True)
def whole_index(match: Match, build: Builder) -> Tensor | None:
    """Replace a Gather or GatherND that takes every element once and in order with a Reshape.

    `x[arange(B)[:, None], arange(S)]` is `x`. The indices are sums of multiples of `Range(0, n, 1)`, and must count
    through the leading axes of `x` for every dynamic size.
    """
    y = match.root
    match.expect(plain_op(y) and not y.param("axis", 0) and not y.param("batch_dims", 0))
    x, indices = y.inputs
    shape, grid, columns = match.given(x.shape), match.given(indices.shape), [indices]
    if y.op == "GatherND":
        match.expect(indices.op == "Concat" and indices.param("axis") in (-1, len(grid) - 1))
        grid, columns = (*grid[:-1], 1), indices.inputs
    indexed = shape[: len(columns)]
    match.expect(sizes.product(grid) == sizes.product(indexed) and all(each.shape == grid for each in columns))
    total: Slopes = (0,) * len(grid)
    for axis, column in enumerate(columns):
        stride = sizes.product(indexed[axis + 1 :])
        total = tuple(a + b * stride for a, b in zip(total, match.given(_slopes(column)), strict=True))
    match.expect(total == tuple(axis[0].stride if axis else 0 for axis in Layout.of(grid).axes))
    for source, chain in reversed(list(upstream(x))):
        layout = layout_after(source, chain) if all(map(plain_op, chain)) else None
        layout = layout and layout.reshaped(match.given(y.shape))
        if layout is not None and (steps := steps_to(source.shape or (), layout)) is not None and len(steps) < 2:
            return arranged(build, source, steps)
    return None


def _slopes(tensor: Tensor, depth: int = 0) -> Slopes | None:
    shape = tensor.shape
    if shape is None or depth > _DEEPEST:
        return None
    if tensor.op == "Range":
        start, _, step = tensor.inputs
        return (int(shape != (1,)),) if (start.scalar, step.scalar) == (0, 1) else None
    if tensor.op == "Add":
        first, second = (_broadcast(each, shape, depth) for each in tensor.inputs)
        return None if first is None or second is None else tuple(a + b for a, b in zip(first, second, strict=True))
    for x, other in (tensor.inputs, tensor.inputs[::-1]) if tensor.op == "Mul" else ():
        if (factor := other.content) is not None and factor.size == 1 and (slopes := _broadcast(x, shape, depth)):
            return tuple(slope * factor.reshape(-1).tolist()[0] for slope in slopes)
    if tensor.op == "Expand":
        return _broadcast(tensor.inputs[0], shape, depth)
    if tensor.op not in RESHAPES or (slopes := _slopes(tensor.inputs[0], depth + 1)) is None:
        return None
    kept = [(dim, slope) for dim, slope in zip(tensor.inputs[0].shape or (), slopes, strict=True) if dim != 1]
    if [dim for dim, _ in kept] != [dim for dim in shape if dim != 1]:
        return None
    return tuple(0 if dim == 1 else kept.pop(0)[1] for dim in shape)


def _broadcast(tensor: Tensor, shape: Dims, depth: int) -> Slopes | None:
    """A tensor's slopes after broadcasting to `shape`.

    None if a dynamic size differs from the result's, since only the run would tell whether it is 1.
    """
    own, slopes = tensor.shape or (), _slopes(tensor, depth + 1)
    added = len(shape) - len(own)
    if slopes is None or any(dim not in (1, wanted) for dim, wanted in zip(own, shape[added:], strict=True)):
        return None
    return (*[0] * added, *slopes)

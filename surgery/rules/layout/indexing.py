"""Indexing that picks elements in order, as transformers do to spread a padding mask or to assign to one."""

import numpy as np

from surgery.graph import Dim, Dims, sizes
from surgery.graph.ops import RESHAPES
from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rewrite.axes import Layout, layout_after, upstream
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import arranged, reshape_steps, steps_to
from surgery.rules.recognise.size_vector import sizes_tensor

Slopes = tuple[Dim, ...]  # for each axis, what one step along it adds to a tensor whose first element is 0
_DEEPEST = 16


@rule(op["Gather GatherND"](...), title="Indexing that keeps every element", grouped=True)
def whole_index(match: Match, build: Builder) -> Tensor | None:
    """Replace a Gather or GatherND that takes every element once and in order with a Reshape.

    `x[arange(B)[:, None], arange(S)]` is `x`. The indices are sums of multiples of `Range(0, n, 1)`, and must count
    through the leading axes of `x` for every dynamic size.
    """
    y = match.root
    grid, indexed, slopes = _indexing(match, y)
    match.expect(sizes.product(grid) == sizes.product(indexed) and slopes == _in_order(grid))
    x = y.inputs[0]
    for source, chain in reversed(list(upstream(x))):
        layout = layout_after(source, chain) if all(map(plain_op, chain)) else None
        layout = layout and layout.reshaped(match.given(y.shape))
        if layout is not None and (steps := steps_to(source.shape or (), layout)) is not None and len(steps) < 2:
            return arranged(build, source, steps)
    return None


@rule(op["Gather GatherND"](...), title="Indexing that keeps the start of each row", grouped=True)
def row_index(match: Match, build: Builder) -> Tensor:
    """Take the first columns of a matrix with one Gather, where the model computes the place of each element.

    `x[arange(B)[:, None], arange(T)]` is `x[:, arange(T)]`, and a decoder reads its padding mask in this way.
    """
    y = match.root
    grid, indexed, slopes = _indexing(match, y)
    matrices = ((x, chain) for x, chain in upstream(y.inputs[0]) if x.rank == 2 and (x.shape or ())[-1] != 1)
    x, chain = match.given(next(matrices, None))
    rows, width = match.given(x.shape)
    match.expect(all(map(plain_op, chain)) and match.given(layout_after(x, chain)).keeps_order)
    match.expect(sizes.product(indexed) == rows * width and not x.is_constant)
    axes = [(dim, slope) for dim, slope in zip(grid, slopes, strict=True) if dim != 1]
    match.expect(len(axes) == 2 and axes[0] == (rows, width) and axes[1][1] == 1 and axes[1][0] != width)
    vector = sizes_tensor(match, build, (axes[1][0],), [])
    count = vector[0] if isinstance(vector, list) else build.op.Squeeze(vector, axes=[0])
    columns = build.op.Gather(x, build.op.Range(0, count, 1), axis=1)
    return arranged(build, columns, match.given(reshape_steps((rows, axes[1][0]), y.shape, None)))


@rule(op.ScatterND(...), title="Assignments to every element", grouped=True)
def whole_assignment(match: Match, build: Builder) -> Tensor:
    """Replace a ScatterND that overwrites every element, in order, with its updates.

    PyTorch exports `mask[:, :, :, :length] = ...` in this way, with an index for each element.
    """
    y = match.root
    match.expect(plain_op(y) and y.param("reduction", "none") == "none" and y.inputs[2].shape == y.shape)
    grid, indexed, slopes = _indexing(match, y)
    match.expect(sizes.product(grid) == sizes.product(indexed) and slopes == _in_order(grid))
    return y.inputs[2]


def _indexing(match: Match, y: Tensor) -> tuple[Dims, Dims, Slopes]:
    """The shape of an op's indices, the axes that they index, and the slopes of the place in those that they name."""
    match.expect(plain_op(y) and not y.param("axis", 0) and not y.param("batch_dims", 0))
    x, indices = y.inputs[:2]
    shape, grid, columns = match.given(x.shape), match.given(indices.shape), [indices]
    if y.op != "Gather":
        match.expect(indices.op == "Concat" and indices.param("axis") in (-1, len(grid) - 1))
        grid, columns = (*grid[:-1], 1), indices.inputs
    indexed = shape[: len(columns)]
    match.expect(all(each.shape == grid for each in columns))
    total: Slopes = (0,) * len(grid)
    for axis, column in enumerate(columns):
        stride = sizes.product(indexed[axis + 1 :])
        total = tuple(a + b * stride for a, b in zip(total, match.given(_slopes(column)), strict=True))
    return grid, indexed, total


def _in_order(grid: Dims) -> Slopes:
    return tuple(axis[0].stride if axis else 0 for axis in Layout.of(grid).axes)


def _slopes(tensor: Tensor, depth: int = 0) -> Slopes | None:
    shape = tensor.shape
    if shape is None or depth > _DEEPEST:
        return None
    if tensor.scalar == 0:
        return (0,) * len(shape)
    if tensor.is_constant and len(shape) == 1:
        return (1,) if np.array_equal(tensor.array, np.arange(tensor.data.size)) else None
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

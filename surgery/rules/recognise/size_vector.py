"""Compute dynamic sizes that a new op needs as an input."""

from collections.abc import Sequence

from surgery.graph import Dim, Dims
from surgery.rewrite import Builder, Match, Tensor


def sizes_tensor(match: Match, build: Builder, dims: Dims, sized_like: Sequence[Tensor]) -> Tensor | list[int]:
    """These sizes as a vector. Each dynamic one is read from an input or from `sized_like`, or is the sum of two such.

    The model's inputs are tried first, so that every layer computes the same vector and one copy can serve them all.
    """
    if all(isinstance(dim, int) for dim in dims):
        return [dim for dim in dims if isinstance(dim, int)]
    inputs = [value for value in match.workspace.model.graph.inputs if match.workspace.can_read(value)]
    holders: dict[Dim, Tensor] = {}
    for each in (*match.tensors(inputs), *sized_like):
        holders = dict.fromkeys(each.shape or (), each) | holders
    pieces: dict[Dim, Tensor | list[int]] = {}

    def piece(dim: Dim) -> Tensor | list[int]:
        if dim not in pieces:
            pieces[dim] = [dim] if isinstance(dim, int) else read(dim)
        return pieces[dim]

    def read(dim: Dim) -> Tensor:
        if (holder := holders.get(dim)) is None:
            dynamic = (each for each in holders if not isinstance(each, int))
            part = match.given(next((a for a in dynamic if isinstance(dim - a, int) or dim - a in holders), None))
            return build.op.Add(piece(part), piece(dim - part))
        axis = (holder.shape or ()).index(dim)
        if match.opset < 15:
            return build.op.Gather(build.op.Shape(holder), [axis])
        return build.op.Shape(holder, start=axis, end=axis + 1)

    return piece(dims[0]) if len(dims) == 1 else build.op.Concat(*map(piece, dims), axis=0)

"""Compute dynamic sizes that a new op needs as an input."""

from collections.abc import Sequence

from surgery.graph import Dims, sizes
from surgery.rewrite import Builder, Match, Tensor


def sizes_tensor(match: Match, build: Builder, dims: Dims, sized_like: Sequence[Tensor]) -> Tensor | list[int]:
    """These sizes as a vector, at opset 15 or later. Each dynamic one is read from an input or from `sized_like`.

    The model's inputs are tried first, so that every layer computes the same vector and one copy can serve them all.
    """
    if all(isinstance(dim, int) for dim in dims):
        return [dim for dim in dims if isinstance(dim, int)]
    inputs = [value for value in match.workspace.model.graph.inputs if match.workspace.can_read(value)]
    candidates = [*match.tensors(inputs), *sized_like]
    pieces: dict[sizes.Dim, Tensor | list[int]] = {}
    for dim in dict.fromkeys(dims):
        if isinstance(dim, int):
            pieces[dim] = [dim]
        else:
            holder = match.given(next((each for each in candidates if dim in (each.shape or ())), None))
            axis = (holder.shape or ()).index(dim)
            pieces[dim] = build.op.Shape(holder, start=axis, end=axis + 1)
    return build.op.Concat(*(pieces[dim] for dim in dims), axis=0)

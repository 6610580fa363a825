"""Relate proven facts to the sizes of a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from surgery.graph import sizes
from surgery.graph.facts import content, dims
from surgery.graph.sizes import Size
from surgery.graph.weights import Array


def bind(inputs: Iterable[ir.Value], shapes: Mapping[str, Sequence[int]]) -> dict[Size, int]:
    """The number that each dynamic size of these values stands for, when they have these shapes.

    A size that the shapes give two numbers is left out, since nothing that is proven about it then holds.
    """
    seen: dict[Size, set[int]] = {}
    for value in inputs:
        for dim, number in zip(dims(value) or (), shapes.get(value.name or "", ()), strict=False):
            if isinstance(dim, Size):
                seen.setdefault(dim, set()).add(int(number))
    return {dim: numbers.pop() for dim, numbers in seen.items() if len(numbers) == 1}


def dims_at(value: ir.Value, given: Mapping[Size, int]) -> tuple[int | None, ...] | None:
    """A tensor's shape at these sizes, with None for an axis that they do not settle. None if its rank is unknown."""
    shape = dims(value)
    return None if shape is None else tuple(sizes.evaluate(dim, given) for dim in shape)


def content_at(value: ir.Value, given: Mapping[Size, int]) -> Array | None:
    """A small tensor's elements at these sizes, or None unless they settle all of them."""
    elements = content(value)
    if elements is None or elements.dtype != object:
        return elements
    numbers = [sizes.evaluate(element, given) for element in elements.flat]
    assert value.dtype is not None
    return None if None in numbers else np.array(numbers).astype(value.dtype.numpy()).reshape(elements.shape)

"""Relate proven facts to the sizes of a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from surgery.graph import sizes
from surgery.graph.facts import KNOWN, content, dims
from surgery.graph.sizes import Size
from surgery.graph.walk import reads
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


class SharedSizes:
    """The sizes that several inputs of a graph call by one name.

    Proofs take these to be equal, but no runtime holds a caller to it.
    """

    def __init__(self, graph: ir.Graph) -> None:
        holders: dict[Size, list[ir.Value]] = {}
        for value in graph.inputs:
            for dim in dims(value) or ():
                if isinstance(dim, Size):
                    holders.setdefault(dim, []).append(value)
        self._holders = {dim: values for dim, values in holders.items() if len(values) > 1}
        self._inputs = list(graph.inputs)
        self._sources = {value: frozenset([value]) for value in graph.inputs}

    def behind(self, values: Iterable[ir.Value | None]) -> dict[str, list[str]]:
        """Each shared name that a proof about these values may rest on, with the inputs that it equates.

        That is a name which is in their shapes or contents, and which reaches them from more than one input.
        """
        present = [value for value in values if value is not None]
        used = {symbol for value in present for symbol in _symbols(value)} if self._holders else set()
        if not used & self._holders.keys():
            return {}
        sources = frozenset[ir.Value]().union(*map(self._inputs_before, present))
        equated = {
            sizes.public_name(dim) or str(dim): [value.name or "" for value in holders if value in sources]
            for dim, holders in self._holders.items()
            if dim in used
        }
        return {name: inputs for name, inputs in equated.items() if len(inputs) > 1}

    def _inputs_before(self, last: ir.Value) -> frozenset[ir.Value]:
        pending = [last]
        while pending:
            value = pending.pop()
            if value in self._sources:
                continue
            operands = self._operands(value)
            if waiting := [operand for operand in operands if operand not in self._sources]:
                pending += [value, *waiting]
            else:
                self._sources[value] = frozenset[ir.Value]().union(*(self._sources[each] for each in operands))
        return self._sources[last]

    def _operands(self, value: ir.Value) -> list[ir.Value]:
        if (node := value.producer()) is not None:
            return reads(node)
        return self._inputs if value.is_graph_input() else []  # a body's input may come from any of the model's


def _symbols(value: ir.Value) -> set[Size]:
    known = value.meta.data.get(KNOWN)
    elements = known.flat if isinstance(known, np.ndarray) else ()
    return {symbol for dim in (*(dims(value) or ()), *elements) for symbol in sizes.symbols(dim)}

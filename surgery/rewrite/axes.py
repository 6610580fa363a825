"""Follow what layout ops do to a tensor's axes, so that rules need not list chains of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from surgery.graph import Dim, Dims, sizes
from surgery.graph.ops import RESHAPES, SHAPE_READERS
from surgery.rewrite.tensor import Tensor

LAYOUT_OPS = RESHAPES | {"Transpose"}
_LONGEST_CHAIN = 16


class Factor(NamedTuple):
    """A run of `size` elements that lie `stride` apart in the source."""

    size: Dim
    stride: Dim


@dataclass(frozen=True)
class Layout:
    """Where each element of a tensor lies in the source that layout ops made it from.

    Each axis is a product of factors, outermost first; an axis of size 1 has none. Two layouts that compare equal
    arrange the source alike for every dynamic size.
    """

    axes: tuple[tuple[Factor, ...], ...]

    @staticmethod
    def of(shape: Sequence[Dim]) -> Layout:
        """The layout of the source itself."""
        strides = [sizes.product(shape[axis + 1 :]) for axis in range(len(shape))]
        return Layout(tuple(() if dim == 1 else (Factor(dim, by),) for dim, by in zip(shape, strides, strict=True)))

    @property
    def shape(self) -> Dims:
        return tuple(sizes.product(factor.size for factor in axis) for axis in self.axes)

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The order of the elements, whatever the shape."""
        return _merged(factor for axis in self.axes for factor in axis)

    @property
    def keeps_order(self) -> bool:
        """Whether one Reshape of the source gives this."""
        factors = self.factors
        return len(factors) <= 1 and all(factor.stride == 1 for factor in factors)

    def transposed(self, order: Sequence[int] | None) -> Layout:
        return Layout(tuple(self.axes[axis] for axis in order) if order else self.axes[::-1])

    def reshaped(self, shape: Sequence[Dim]) -> Layout | None:
        """The layout after a Reshape. None unless each new axis provably merges or splits the factors."""
        left, axes = list(self.factors)[::-1], []
        for dim in shape:
            axis = []
            while dim != 1:
                if not left:
                    return None
                size, stride = left.pop()
                if (rest := sizes.exact_quotient(dim, size)) is not None and dim != 0:
                    axis.append(Factor(size, stride))
                    dim = rest
                elif (rest := sizes.exact_quotient(size, dim)) is not None:
                    axis.append(Factor(dim, stride * rest))
                    left.append(Factor(rest, stride))
                    dim = 1
                else:
                    return None
            axes.append(tuple(axis))
        return None if left else Layout(tuple(axes))

    def through(self, results: Iterable[Tensor]) -> Layout | None:
        """This layout after the layout ops that make `results`, first to last."""
        layout: Layout | None = self
        for result in results:
            if layout is None or result.shape is None:
                return None
            transposes = result.op == "Transpose"
            layout = layout.transposed(result.param("perm")) if transposes else layout.reshaped(result.shape)
        return layout


def _merged(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    runs: list[Factor] = []
    for factor in factors:
        if runs and runs[-1].stride == factor.size * factor.stride:
            factor = Factor(runs.pop().size * factor.size, factor.stride)
        runs.append(factor)
    return tuple(runs)


def upstream(tensor: Tensor) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Each tensor that layout ops alone turn into this one, from itself outwards, with those ops' results."""
    chain: list[Tensor] = []
    yield tensor, []
    while tensor.op in LAYOUT_OPS and not tensor.is_constant and len(chain) < _LONGEST_CHAIN:
        chain = [tensor, *chain]
        tensor = tensor.inputs[0]
        yield tensor, chain


def source_of(tensor: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The tensor at the start of the chain of layout ops that ends at this one, with those ops' results."""
    *_, last = upstream(tensor)
    return last


def downstream(tensor: Tensor) -> list[Tensor]:
    """The results of the layout ops that follow, for as long as each is the only reader of the data before it."""
    chain: list[Tensor] = []
    while len(chain) < _LONGEST_CHAIN and not tensor.is_output and tensor.use_count <= _LONGEST_CHAIN:
        readers = [reader for reader in tensor.readers if reader.op not in SHAPE_READERS]
        if len(readers) != 1 or readers[0].op not in LAYOUT_OPS or readers[0].inputs[0] != tensor:
            break
        tensor = readers[0]
        chain.append(tensor)
    return chain


def layout_after(source: Tensor, chain: Iterable[Tensor]) -> Layout | None:
    return None if source.shape is None else Layout.of(source.shape).through(chain)

"""The scale and shift that follow a norm, however many constants they are spread over."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery.graph import Array
from surgery.rewrite import Builder, Tensor
from surgery.rules.recognise.algebra import ONE, Monomial, Polynomial, Terms
from surgery.rules.recognise.dense import settled


def is_vector(tensor: Tensor) -> bool:
    """Whether a tensor is a weight of several elements, so that a polynomial has to keep it as a variable."""
    return tensor.is_weight and tensor.scalar is None


@dataclass(frozen=True)
class Coefficient:
    """A sum of products of weights."""

    terms: Terms

    @property
    def weights(self) -> list[Tensor]:
        return sorted({weight for key in self.terms for weight, _ in key}, key=lambda weight: weight.name)

    @property
    def is_one(self) -> bool:
        return self.terms == {ONE: 1}

    def varies_only_along(self, axes: tuple[int, ...]) -> bool:
        """Whether the weights have size 1 on all other axes. `axes` are counted from the end."""
        return all(
            weight.shape is not None
            and all(dim == 1 or axis in axes for axis, dim in enumerate(weight.shape, -len(weight.shape)))
            for weight in self.weights
        )

    def write(self, build: Builder, dtype: ir.DataType | None, name: str, shape: tuple[int, ...] | None) -> Tensor:
        """The coefficient as one weight, broadcast to `shape` if that is given."""
        weights = self.weights
        if len(weights) == 1 and self.terms == {frozenset({(weights[0], 1)}): 1} and shape in (None, weights[0].shape):
            return settled(build, weights[0])
        compute = self.function()
        natural = np.broadcast_shapes(*(weight.data.shape.numpy() for weight in weights))
        if shape is None:
            return build.weight(compute, dtype, natural, name)
        trimmed = natural[max(len(natural) - len(shape), 0) :]
        return build.weight(lambda: np.broadcast_to(compute().reshape(trimmed), shape).copy(), dtype, shape, name)

    def function(self) -> "_Evaluation":
        """A function that computes the coefficient, so that no weight is read until it is needed."""
        products = [
            (factor, [(weight.data, power) for weight, power in sorted(key, key=lambda item: item[0].name)])
            for key, factor in self.terms.items()
        ]
        return _Evaluation(products)


@dataclass(frozen=True)
class _Evaluation:
    products: list[tuple[float, list[tuple[ir.TensorProtocol, int]]]]

    def __call__(self) -> Array:
        total = np.zeros(())
        for factor, powers in self.products:
            product = np.asarray(factor)
            for data, power in powers:
                product = product * data.numpy().astype(np.float64) ** power
            total = total + product
        return np.asarray(total)


def scale_and_shift(whole: Polynomial, normalised: Mapping[Monomial, int]) -> tuple[Coefficient, Coefficient] | None:
    """Split `whole` into `scale * normalised + shift`, where `normalised` is a signed sum of monomials."""
    groups: dict[Monomial, Terms] = {}
    for key, factor in whole.terms.items():
        weights = frozenset(item for item in key if item[0].is_weight)
        groups.setdefault(key - weights, {})[weights] = factor
    shift = groups.pop(ONE, {})
    if set(groups) != set(normalised):
        return None
    scale, *others = ({key: factor * sign for key, factor in groups[part].items()} for part, sign in normalised.items())
    return (Coefficient(scale), Coefficient(shift)) if all(other == scale for other in others) else None

"""Recognise and write `x @ weight + bias` in any of its spellings, for the rules that contain one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from surgery.graph import Array, sizes, stored
from surgery.graph.facts import SMALL
from surgery.rewrite import Builder, Tensor
from surgery.rewrite.axes import Layout, layout_after, source_of


@dataclass(frozen=True)
class Dense:
    """`alpha * x @ weight + beta * bias`, on the last axis of `x`."""

    x: Tensor
    weight: Tensor
    transposed: bool  # the weight is [out, in]
    parts: tuple[Tensor, ...]  # the results of its ops, in order
    bias: Tensor | None = None
    bias_order: Array | None = None  # for each output feature, its place in the flattened bias
    alpha: float = 1.0
    beta: float = 1.0

    @property
    def features(self) -> tuple[int, int]:
        """The numbers of input and output features."""
        rows, columns = self.weight.shape or ()
        assert isinstance(rows, int) and isinstance(columns, int)
        return (columns, rows) if self.transposed else (rows, columns)

    def matrix(self) -> Callable[[], Array]:
        """A function that gives the [in, out] weight, scaled."""
        data, transposed, alpha = self.weight.data, self.transposed, self.alpha
        return lambda: _scaled(data.numpy().T if transposed else data.numpy(), alpha)

    def vector(self) -> Callable[[], Array]:
        """A function that gives one bias for each output feature, scaled; zeros if there is none."""
        if self.bias is None:
            count = self.features[1]
            return lambda: np.zeros(count, np.float32)
        data, order, beta = self.bias.data, self.bias_order, self.beta
        return lambda: _scaled(data.numpy().reshape(-1)[slice(None) if order is None else order], beta)


def _scaled(array: Array, factor: float) -> Array:
    return array if factor == 1 else array.astype(np.float64) * factor


def product_at(result: Tensor) -> Dense | None:
    """A MatMul or Gemm with a constant matrix, and the Gemm's own bias."""
    if result.op not in ("MatMul", "Gemm") or not result.is_float or result.is_constant:
        return None
    x, weight, *rest = result.inputs
    if not weight.is_weight or weight.rank != 2 or not all(isinstance(dim, int) for dim in weight.shape or ()):
        return None
    dense = Dense(x, weight, bool(result.param("transB")), (result,), alpha=result.param("alpha", 1.0))
    if result.param("transA") or (rest and not per_feature(rest[0], dense.features[1], 2)):
        return None
    return replace(dense, bias=rest[0], beta=result.param("beta")) if rest else dense


def per_feature(bias: Tensor, features: int, rank: int | None) -> bool:
    """Whether a weight holds one value for each feature, along the last axis of a result of this rank."""
    shape = bias.shape
    if not bias.is_weight or not shape:
        return False
    return shape[-1] == features and sizes.product(shape) == features and len(shape) <= (rank or 1)


def dense_at(result: Tensor) -> Dense | None:
    """A product with or without its bias, ending at `result`. See `split_at` for a bias past layout ops."""
    if result.op != "Add":
        return product_at(result)
    for product, bias in (result.inputs, result.inputs[::-1]):
        dense = product_at(product)
        if dense is not None and dense.bias is None and per_feature(bias, dense.features[1], product.rank):
            return replace(dense, bias=bias, parts=(product, result))
    return None


def split_at(result: Tensor) -> tuple[Dense, list[Tensor], Tensor] | None:
    """A bias-free product, the layout ops after it, and the weight that `result` adds to those."""
    for operand, bias in (result.inputs, result.inputs[::-1]) if result.op == "Add" else ():
        if bias.is_weight:
            product, chain = source_of(operand)
            if (dense := product_at(product)) is not None and dense.bias is None:
                return dense, chain, bias
    return None


def bias_order(product: Tensor, chain: list[Tensor], bias: Tensor, features: int) -> Array | None:
    """Where each feature's value lies in a bias that is added after `chain`; None unless it is one for each feature."""
    layout: Layout | None = layout_after(product, chain)
    if layout is None or bias.shape is None or len(bias.shape) > len(layout.axes):
        return None
    feature = np.zeros(1, np.int64)  # which feature each element of the bias lands on
    for dim, axis in zip(bias.shape, layout.axes[len(layout.axes) - len(bias.shape) :], strict=True):
        if dim == 1:
            continue
        if dim != sizes.product(size for size, _ in axis):
            return None
        for size, stride in axis:
            if not isinstance(size, int) or not isinstance(stride, int):
                return None
            feature = (feature[:, None] + np.arange(size) * stride).reshape(-1)
    order = np.argsort(feature)
    return order if np.array_equal(feature[order], np.arange(features)) else None


def settled(build: Builder, weight: Tensor) -> Tensor:
    """A weight with the layout ops before it folded in, unless that would store a shared one twice."""
    if not weight.is_constant or stored(weight.value):
        return weight
    source = weight
    while weight.data.size > SMALL and source.inputs:
        source = source.inputs[0]
        if source.use_count > 1 or weight.use_count > 1:
            return weight
    return build.weight(weight.data)


def operands(build: Builder, dense: Dense) -> tuple[Tensor, Tensor | None]:
    """The [in, out] weight and the bias vector, computed only where the stored ones have another form."""
    dtype, (inputs, outputs) = dense.weight.dtype, dense.features
    if dense.transposed or dense.alpha != 1:
        weight = build.weight(dense.matrix(), dtype, (inputs, outputs))
    else:
        weight = settled(build, dense.weight)
    return weight, bias_vector(build, dense)


def bias_vector(build: Builder, dense: Dense) -> Tensor | None:
    if dense.bias is None:
        return None
    if dense.bias.rank == 1 and dense.bias_order is None and dense.beta == 1:
        return settled(build, dense.bias)
    return build.weight(dense.vector(), dense.bias.dtype, dense.features[1:], name="bias")


def write_linear(build: Builder, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """One node: Gemm on a matrix, otherwise the function Linear. Without a bias it is a plain MatMul."""
    if bias is None:
        return build.op.MatMul(x, weight)
    if x.rank == 2:
        return build.op.Gemm(x, weight, bias)
    return build.fuse("Linear", build.op.Add(build.op.MatMul(x, weight), bias), x=x, weight=weight, bias=bias)

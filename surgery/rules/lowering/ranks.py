"""Compute a region of tensors whose rank is too high in tensors of a lower one.

Each such tensor is stood in for by one with the same elements in the same order, in whatever shape. An op gets its
operands reshaped so that neighbouring axes which it treats alike are one.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import onnx_ir as ir

from surgery.graph import Dim, ops, sizes, subgraphs
from surgery.rewrite import Builder, Match, Replacement, Tensor
from surgery.rewrite.refusal import RefusalError
from surgery.rewrite.tensor import anchor
from surgery.rules.lowering.layers import normalised_axes, reduced_axes
from surgery.rules.lowering.movement import slice_ranges
from surgery.rules.lowering.search import Lowering
from surgery.rules.lowering.transposes import rearranged

_SEPARABLE = ops.names("ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum")  # may be taken an axis at a time


def lower_rank(match: Match, build: Builder) -> Replacement | None:
    """Compute tensors of too high a rank in tensors that the target takes.

    Neighbouring axes that an op treats alike are merged, and a Transpose that still has too many becomes several.
    """
    low, first = Lowering(match, build), match.given(match.root.node)
    match.expect(any(_is_high(low, each) for each in match.tensors((*first.inputs, *first.outputs))))
    nodes = _region(low, first)
    if nodes[0] is not first:
        return None
    match.take(*match.tensors(map(anchor, nodes)))
    tensors = match.tensors(value for node in nodes for value in (*node.inputs, *node.outputs))
    high = [each for each in tensors if low.limits.is_too_high(each.value)]
    match.detail = f"rank {max(each.rank or 0 for each in high)} → {low.limits.max_rank}"
    for each in high:
        if each.is_output or (each.value.is_graph_input() and not each.is_constant):
            match.refuse(f"{each.name} is an input or output of the model, whose shape only you may change", each)
    region = _Region(low)
    for node in nodes:
        region.add(node)
    results = match.tensors(value for node in nodes for value in node.outputs if value.name)
    return {each: region.as_shape(each, low.shape(each)) for each in results if not _is_high(low, each)}


def _is_high(low: Lowering, tensor: Tensor) -> bool:
    return low.limits.is_too_high(tensor.value)


def _region(low: Lowering, start: ir.Node) -> list[ir.Node]:
    """The nodes that computed tensors of too high a rank link to this one, in order."""
    match, found, pending = low.match, {start}, [start]
    match.expect(start.op_type != "Constant")
    while pending:
        node = pending.pop()
        for tensor in match.tensors((*node.inputs, *node.outputs)):
            maker = tensor.node
            if _is_high(low, tensor) and maker is not None and maker.op_type != "Constant" and tensor.use_count:
                linked = {maker, *match.workspace.sorted_readers(tensor.value)} - found
                found |= linked
                pending += linked
    return match.workspace.in_order(found)


def _merged(shape: Sequence[Dim], roles: Sequence[Hashable]) -> list[Dim]:
    """A shape in which neighbouring axes of one role are one, and those with the role None, all of size 1, are gone."""
    axes = [(role, dim) for role, dim in zip(roles, shape, strict=True) if role is not None]
    return [sizes.product(dim for _, dim in run) for _, run in itertools.groupby(axes, lambda axis: axis[0])]


def _around(shape: Sequence[Dim], start: int, end: int | None = None) -> list[Dim]:
    """Three sizes: of the axes before `start`, from there to `end` or of that one axis, and after those."""
    end = start + 1 if end is None else end
    return [sizes.product(part) for part in (shape[:start], shape[start:end], shape[end:])]


class _Region:
    def __init__(self, low: Lowering) -> None:
        self.low = low
        self._stand_ins: dict[Tensor, Tensor] = {}
        self._reshaped: dict[tuple[Tensor, tuple[Dim, ...]], Tensor] = {}

    def as_shape(self, tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
        key = self._stand_ins.get(tensor, tensor), tuple(shape)
        if key not in self._reshaped:
            self._reshaped[key] = self.low.reshape(*key)
        return self._reshaped[key]

    def add(self, node: ir.Node) -> None:
        y = self.low.match.tensor(anchor(node))
        writers: list[tuple[Iterable[str], Callable[[Tensor], Tensor | Sequence[Tensor]]]] = [
            (ops.RESHAPES, self._reshape),
            (["Transpose"], self._transpose),
            (ops.UNARY, self._unary),
            (ops.BROADCASTING, self._broadcasting),
            (["Expand"], self._expand),
            (["MatMul"], self._product),
            (["Concat", "Split", "Gather", "ArgMax", "ArgMin"], self._along_an_axis),
            (["Softmax", "LogSoftmax"], self._softmax),
            (["LayerNormalization", "RMSNormalization"], self._norm),
            (["Slice"], self._slice),
            (ops.REDUCTIONS, self._reduction),
            (["Shape"], self._shape),
        ]
        write = next((write for op_types, write in writers if node.op_type in op_types), None)
        if write is None or node.domain or subgraphs(node) or node.graph is not self.low.match.root.value.graph:
            raise RefusalError(f"no way is known to run {node.op_type} at a lower rank", node)
        results = write(y)
        self._stand_ins.update(zip(y.outputs, [results] if isinstance(results, Tensor) else results, strict=True))

    def _again(self, y: Tensor, *operands: Tensor | None, **changed: Any) -> Sequence[Tensor]:
        """The same op on other operands. Whether the target has it is a matter for another proposal."""
        assert y.node is not None
        if any(self.low.limits.is_too_high(each.value) for each in operands if each is not None):
            raise RefusalError(f"too few axes of {y.node.name} can be merged", y.node)
        y.allow(" ".join([*y.node.attributes, *changed]))
        attributes = {name: each.value for name, each in y.node.attributes.items()} | changed
        return self.low.build.node(y.node.op_type, *operands, outputs=len(y.node.outputs), **attributes)

    def _reshape(self, y: Tensor) -> Tensor:
        self.low.shape(y)
        return self._stand_ins.get(y.inputs[0], y.inputs[0])

    def _transpose(self, y: Tensor) -> Tensor:
        x, shape = y.inputs[0], self.low.shape(y.inputs[0])
        return rearranged(self.low, self._stand_ins.get(x, x), shape, y.param("perm") or range(len(shape))[::-1])

    def _unary(self, y: Tensor) -> Sequence[Tensor]:
        assert y.node is not None
        x, others = y.inputs[0], [y.input(index) for index in range(1, len(y.node.inputs))]
        return self._again(y, self._stand_ins.get(x) or self.as_shape(x, [sizes.product(self.low.shape(x))]), *others)

    def _lined_up(self, shapes: Sequence[Sequence[Dim]], result: Sequence[Dim]) -> list[list[Dim]]:
        """Shapes that broadcast to `result`, with the axes merged along which the same ones are repeated."""
        padded = [(*[1] * (len(result) - len(shape)), *shape) for shape in shapes]
        roles: list[Hashable] = []
        for size, *dims in zip(result, *padded, strict=True):
            self.low.match.require(set(dims) <= {1, size}, "its other form needs fixed sizes")
            roles.append(None if size == 1 else tuple(dim == 1 for dim in dims))
        return [_merged(shape, roles) for shape in padded]

    def _broadcasting(self, y: Tensor) -> Sequence[Tensor]:
        shapes = self._lined_up([self.low.shape(x) for x in y.inputs], self.low.shape(y))
        operands = [x if x.rank == 0 else self.as_shape(x, shape) for x, shape in zip(y.inputs, shapes, strict=True)]
        return self._again(y, *operands)

    def _expand(self, y: Tensor) -> Sequence[Tensor]:
        x, shape = y.inputs[0], self.low.shape(y)
        old, new = self._lined_up([self.low.shape(x), shape], shape)
        counts = self.low.fixed([1 if was == now else now for was, now in zip(old, new, strict=True)])
        return self._again(y, self.as_shape(x, old), shape=counts)

    def _product(self, y: Tensor) -> Sequence[Tensor]:
        shapes = [self.low.shape(x) for x in y.inputs]
        self.low.match.require(min(map(len, shapes)) >= 2, "no way is known to lower a product with a vector", y)
        batches = self._lined_up([shape[:-2] for shape in shapes], self.low.shape(y)[:-2])
        merged = [
            [*batch, *shape[-2:]] if len(shape) > 2 else shape for batch, shape in zip(batches, shapes, strict=True)
        ]
        return self._again(y, *map(self.as_shape, y.inputs, merged))

    def _along_an_axis(self, y: Tensor) -> Sequence[Tensor]:
        assert y.node is not None
        axis = y.param("axis") % len(self.low.shape(y.inputs[0]))
        data = y.inputs if y.op == "Concat" else y.inputs[:1]
        others = [y.input(index) for index in range(len(data), len(y.node.inputs))]
        if y.op == "Gather" and len(shape := self.low.shape(y.inputs[1])) > 1:
            others = [self.as_shape(y.inputs[1], [sizes.product(shape)])]
        return self._again(y, *(self.as_shape(x, _around(self.low.shape(x), axis)) for x in data), *others, axis=1)

    def _softmax(self, y: Tensor) -> Sequence[Tensor]:
        x, axes = y.inputs[0], normalised_axes(self.low, y)
        shape = _around(self.low.shape(x), axes[0], axes[-1] + 1)
        return self._again(y, self.as_shape(x, shape[:2] if shape[2] == 1 else shape), axis=1)

    def _norm(self, y: Tensor) -> Sequence[Tensor]:
        x, *weights = y.inputs
        shape = self.low.shape(x)
        axis = y.param("axis") % len(shape)
        self.low.expect(all(len(self.low.shape(each)) <= len(shape) - axis for each in weights))
        return self._again(y, self.as_shape(x, [sizes.product(shape[:axis]), *shape[axis:]]), *weights, axis=1)

    def _slice(self, y: Tensor) -> Tensor:
        x, new = y.inputs[0], self.low.shape(y)
        shape = list(self.low.shape(x))
        for axis, (start, end, step) in slice_ranges(self.low, y).items():
            bounds = {"starts": [start], "ends": [end], "axes": [1], "steps": None if step == 1 else [step]}
            (x,) = self._again(y, self.as_shape(x, _around(shape, axis)), **bounds)
            shape[axis] = new[axis]
        return x

    def _reduction(self, y: Tensor) -> Tensor:
        x, axes = y.inputs[0], reduced_axes(self.low, y)
        shape = list(self.low.shape(x))
        runs = [[axis for _, axis in run] for _, run in itertools.groupby(enumerate(axes), lambda at: at[1] - at[0])]
        if len(runs) > 1 and not (y.op in _SEPARABLE and y.is_float):
            raise RefusalError(f"the axes that {y.op} runs over are not neighbours", y.node)
        for run in runs:
            (x,) = self._again(y, self.as_shape(x, _around(shape, run[0], run[-1] + 1)), axes=[1], keepdims=1)
            shape = [1 if axis in run else dim for axis, dim in enumerate(shape)]
        return x

    def _shape(self, y: Tensor) -> Tensor:
        known = self.low.match.given(y.content)
        return self.low.build.weight(self.low.fixed(known.tolist()), ir.DataType.INT64)

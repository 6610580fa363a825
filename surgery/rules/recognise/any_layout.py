"""Ops that compute the same on transposed operands, once their axes are renamed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from surgery.graph import DOMAIN, UNKNOWN, ops
from surgery.graph.schema import signature_of
from surgery.graph.shapes.content_rules import literal
from surgery.rewrite import Builder, Match, Tensor
from surgery.rules.recognise.queries import plain_op, static_shape

Order = tuple[int, ...]  # a Transpose's perm

_PICKING = ops.names("ArgMax ArgMin")
_ALONG_ONE_AXIS = _PICKING | ops.names("Concat Split")
_RUNTIME_ACTIVATIONS = ops.names("com.microsoft::Gelu com.microsoft::QuickGelu")
_STEPS_TO_NORMALISE = 4  # from a variance to its Div: Add, Sqrt, Reciprocal, Cast


@dataclass(frozen=True, eq=False)
class Movable:
    """A node that a Transpose can cross."""

    node: ir.Node
    results: list[Tensor]
    operands: list[Tensor]  # the computed tensors that it reads, which have to change their layout
    weights: list[Tensor]  # the constants that have to
    axes: Sequence[int] | None  # the axes that it works along; None for an elementwise op
    drops_axes: bool = False

    def order_after(self, order: Order) -> Order:
        """The Transpose that its results need, if it runs before one of this order."""
        if not self.drops_axes:
            return order
        kept = [source for axis, source in enumerate(order) if axis not in (self.axes or ())]
        return tuple(sorted(kept).index(source) for source in kept)

    def write(self, build: Builder, order: Order, swap: Mapping[Tensor, Tensor]) -> Sequence[Tensor]:
        """Repeat the node on `swap`'s tensors, which a Transpose of this order would turn into its own."""
        if self.axes is None:
            copies = build.copy_nodes([self.node], swap)
            return [copies[result] for result in self.results]
        first, op_type = self.results[0], self.node.op_type
        data = first.inputs if op_type == "Concat" else first.inputs[:1]
        params = _parameters(first, after=len(data))
        axes = [order[axis] for axis in self.axes]
        if op_type in _ALONG_ONE_AXIS:
            params["axis"] = axes[0]
        elif op_type == "Pad" and "axes" not in params:
            pads, places = first.param("pads"), inverse(order)
            params["pads"] = [pads[side + place] for side in (0, len(order)) for place in places]
        else:
            first.allow("axes")
            params["axes"] = sorted(axes) if op_type in ops.REDUCTIONS else axes
        return build.node(op_type, *(swap.get(each, each) for each in data), outputs=len(self.results), **params)


def inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def movable(match: Match, result: Tensor, rank: int) -> Movable | None:
    """Describe the node that makes a tensor, or return None if no Transpose of this rank can cross it."""
    node = result.node
    if node is None or node.graph is not match.root.value.graph or len(results := result.outputs) < len(node.outputs):
        return None
    axes, drops_axes = None, False
    if _is_elementwise(match, result):
        inputs = match.tensors(node.inputs)
    elif (axes := _axes_of(result, rank)) is not None:
        inputs = result.inputs if node.op_type == "Concat" else result.inputs[:1]
        if node.op_type in ops.REDUCTIONS | _PICKING:
            drops_axes = not result.param("keepdims")
            if sorted(axes) == list(range(rank - len(axes), rank)) and _normalises(result):
                return None
    else:
        return None
    changing = [each for each in dict.fromkeys(inputs) if not _is_one_number(each, rank)]
    operands = [each for each in changing if not each.is_constant]
    weights = [each for each in changing if each.is_constant]
    if not operands or any(each.rank != rank for each in operands) or any((w.rank or 0) > rank for w in weights):
        return None
    return Movable(node, results, operands, weights, axes, drops_axes)


def _is_one_number(tensor: Tensor, rank: int) -> bool:
    shape = static_shape(tensor)
    return shape is not None and len(shape) <= rank and all(size == 1 for size in shape)


def _is_elementwise(match: Match, result: Tensor) -> bool:
    node = result.node
    assert node is not None
    if node.domain == DOMAIN:
        function = match.workspace.model.functions.get(node.op_identifier())
        return function is not None and len(node.outputs) == 1 and all(map(_ignores_layout, function))
    if plain_op(result) in ops.QDQ:
        return static_shape(result.inputs[1]) == ()
    return plain_op(result) in ops.ELEMENTWISE or result.op in _RUNTIME_ACTIVATIONS


def _ignores_layout(node: ir.Node) -> bool:
    """Whether a node of a function's body is elementwise, or a constant with no axes."""
    if node.op_type == "Constant" and not node.domain:
        tensor = literal(node)
        return tensor is not None and not tensor.shape.dims
    return not node.domain and node.op_type in ops.ELEMENTWISE


def _axes_of(result: Tensor, rank: int) -> list[int] | None:
    op_type = plain_op(result)
    if op_type in _ALONG_ONE_AXIS:
        axes = [result.param("axis")]
    elif op_type in ops.REDUCTIONS:
        axes = result.param("axes")
    elif op_type == "Slice":
        if (axes := result.param("axes")) is None and isinstance(starts := result.param("starts"), list):
            axes = list(range(len(starts)))
    elif op_type == "Pad":
        if (axes := result.param("axes")) is None and result.param("pads") is not UNKNOWN:
            axes = list(range(rank))
    else:
        return None
    if not isinstance(axes, list) or not axes or not all(isinstance(a, int) and -rank <= a < rank for a in axes):
        return None
    return [axis % rank for axis in axes]


def _normalises(statistic: Tensor) -> bool:
    """Whether a reduction is part of a norm or a softmax, which can be fused only while it is over the last axes."""
    for _ in range(_STEPS_TO_NORMALISE):
        readers = [reader for reader in statistic.readers if plain_op(reader) in ops.ELEMENTWISE]
        if not readers:
            return False
        if any(not each.is_constant and each.shape != statistic.shape for r in readers for each in r.inputs):
            return True
        statistic = readers[0]
    return False


def _parameters(result: Tensor, after: int) -> dict[str, Any]:
    """An op's attributes, and its inputs past the data, as keywords."""
    node = result.node
    assert node is not None
    params = {name: result.param(name) for name in node.attributes}
    known = signature_of(node)
    for index, name in enumerate(known.inputs if known is not None else ()):
        if index >= after and (operand := result.input(index)) is not None:
            params[name] = operand
    return params

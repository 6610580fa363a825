"""Parameters and floating-point operations, counted from shapes. A multiply-add is two operations."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from surgery.analysis import kinds
from surgery.analysis.constants import MOST_INLINE_ELEMENTS, stored_tensor
from surgery.graph import FLOATS, all_nodes, clone, declare, infer, ops, param, subgraphs
from surgery.graph.shapes.inference import Inference

NOMINAL_SIZE = 256
_TIMES = "\N{MULTIPLICATION SIGN}"
_PER_ELEMENT = {"norm": 5, "activation": 1, "math": 1, "quant": 2}


@dataclass(frozen=True)
class Flops:
    """`by_node` has None where a node's sizes depend on data or its op is unknown. `assuming` names the sizes used."""

    by_node: dict[str, int | None]
    total: int
    assuming: str


def weights(node: ir.Node) -> dict[ir.Value, ir.TensorProtocol]:
    """The stored tensors that a node or its bodies read, without shapes, axes and other small indices."""
    nodes = [node, *(inner for body in subgraphs(node) for inner in all_nodes(body))]
    tensors = {value: stored_tensor(value) for each in nodes for value in each.inputs if value is not None}
    return {
        value: tensor
        for value, tensor in tensors.items()
        if tensor is not None and tensor.dtype != ir.DataType.STRING
        if tensor.dtype in FLOATS or tensor.size > MOST_INLINE_ELEMENTS
    }


def weight_totals(nodes: Sequence[ir.Node]) -> tuple[int, int]:
    """The number of parameters and their bytes, counting a shared weight once."""
    tensors = {value: tensor for node in nodes for value, tensor in weights(node).items()}.values()
    return sum(tensor.size for tensor in tensors), sum(tensor.nbytes for tensor in tensors)


def count_flops(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> Flops:
    """Count at the given input shapes. Other dynamic sizes are 1 on the first axis and nominal elsewhere."""
    sized, assumed = clone(model), []
    for value in sized.graph.inputs:
        if value.shape is not None and value.dtype is not None and not value.shape.is_static():
            nominal = [d if isinstance(d, int) else NOMINAL_SIZE if axis else 1 for axis, d in enumerate(value.shape)]
            shape = list(shapes.get(value.name or "", nominal))
            declare(value, value.dtype, shape)
            assumed.append(f"{value.name} {_TIMES.join(map(str, shape))}")
    if assumed:
        infer(sized)
    by_node = {node.name or "": _flops(node, sized) for node in all_nodes(sized.graph)}
    return Flops(by_node, sum(by_node[node.name or ""] or 0 for node in sized.graph), ", ".join(assumed))


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    if value is None or value.shape is None or not value.shape.is_static():
        raise LookupError
    return value.shape.numpy()


def _flops(node: ir.Node, model: ir.Model) -> int | None:
    if (function := model.functions.get(node.op_identifier())) is not None:
        body = Inference(model.opset_imports, model.functions).body_of_call(node, function)
        counts = [_flops(inner, model) for inner in body]
        return None if None in counts else sum(filter(None, counts))
    if bodies := subgraphs(node):  # the costlier branch of an If, or one turn of a loop
        return max(sum(_flops(inner, model) or 0 for inner in body) for body in bodies)
    try:
        return _op_flops(node)
    except LookupError:
        return None


def _op_flops(node: ir.Node) -> int | None:
    op, kind, inputs = node.op_type, kinds.kind(node.op_type), node.inputs
    if kind in ("layout", "shape"):
        return 0
    if op in ops.RECURRENT:
        return 2 * math.prod(_shape(inputs[0])[:2]) * (math.prod(_shape(inputs[1])) + math.prod(_shape(inputs[2])))
    size = math.prod(_shape(node.outputs[0]))
    if op == "ConvTranspose":
        return 2 * math.prod(_shape(inputs[0])) * math.prod(_shape(inputs[1])[1:])
    if kind == "layer" and "Conv" in op:
        return 2 * size * math.prod(_shape(inputs[3 if op == "QLinearConv" else 1])[1:])
    if kind == "layer" and ("MatMul" in op or "Gemm" in op):
        return 2 * size * _shape(inputs[0])[-2 if param(node, "transA") else -1]
    if op in kinds.ATTENTION and (not node.domain or op != "Attention"):
        return 2 * (math.prod(_shape(inputs[0])) + size) * _shape(inputs[1])[-2]
    if kind == "pool":
        window = param(node, "kernel_shape")
        return size * math.prod(window) if window else max(size, math.prod(_shape(inputs[0])))
    if kind == "layer" or (node.domain and kind == "math"):
        return None
    return size * (2 if op == "BatchNormalization" else _PER_ELEMENT[kind])


def quantity(number: float, unit: str = "") -> str:
    """Three digits and a metric prefix."""
    power = min(4, int(math.log10(float(f"{number:.3g}"))) // 3) if number >= 1 else 0
    return f"{number / 1000**power:.3g} {' kMGT'[power].strip()}{unit}".strip()

"""Parameters and floating-point operations, counted from shapes. A multiply-add is two operations."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from surgery.analysis import kinds
from surgery.analysis.constants import MOST_INLINE_ELEMENTS, stored_tensor
from surgery.graph import FLOATS, all_nodes, clone, declare, infer, ops, param, subgraphs
from surgery.graph.schema import named_input
from surgery.graph.shapes.inference import Inference
from surgery.run.inputs.ports import axes_of, ports_of
from surgery.run.reading import read

NOMINAL_SIZE = 256
_SHOWN_INPUTS = 4
_TIMES = "\N{MULTIPLICATION SIGN}"
_PER_ELEMENT = {"norm": 5, "activation": 1, "math": 1, "quant": 2}


@dataclass(frozen=True)
class Flops:
    """`by_node` has None where a node's sizes depend on data or its op is unknown. `assuming` names the sizes used."""

    by_node: dict[str, int | None]
    total: int
    assuming: str


def weights(node: ir.Node) -> dict[ir.Value, ir.TensorProtocol]:
    """The stored tensors that a node or its bodies read, without scalars, shapes, axes and other small indices."""
    nodes = [node, *(inner for body in subgraphs(node) for inner in all_nodes(body))]
    tensors = {value: stored_tensor(value) for each in nodes for value in each.inputs if value is not None}
    return {
        value: tensor
        for value, tensor in tensors.items()
        if tensor is not None and tensor.dtype != ir.DataType.STRING and len(tensor.shape)
        if tensor.dtype in FLOATS or tensor.size > MOST_INLINE_ELEMENTS
    }


def weight_totals(nodes: Sequence[ir.Node]) -> tuple[int, int]:
    """The number of parameters and their bytes, counting a shared weight once."""
    tensors = {value: tensor for node in nodes for value, tensor in weights(node).items()}
    return sum(_parameters(*each) for each in tensors.items()), sum(tensor.nbytes for tensor in tensors.values())


def _parameters(value: ir.Value, tensor: ir.TensorProtocol) -> int:
    """A weight's number of values, of which ONNX Runtime's block formats pack several in a byte."""
    for reader, slot in value.uses():
        if reader.op_type == "MatMulNBits" and slot == 1:
            return int(param(reader, "K") * param(reader, "N"))
    return tensor.size


def count_flops(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> Flops:
    sized, assumed = at_shapes(model, shapes)
    by_node = flops_by_node(sized)
    return Flops(by_node, sum(by_node[node.name or ""] or 0 for node in sized.graph), shapes_text(assumed))


def at_shapes(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> tuple[ir.Model, dict[str, list[int]]]:
    """A copy with static inputs, and the shapes that its dynamic ones got: the given ones, or else nominal ones."""
    sized, assumed = clone(model), {}
    dynamic = [
        value
        for value in sized.graph.inputs
        if isinstance(value.type, ir.TensorType) and (value.shape is None or not value.shape.is_static())
    ]
    usual = _nominal_shapes(model, shapes) if dynamic else {}
    for value in dynamic:
        if (shape := shapes.get(name := value.name or "", usual.get(name))) is not None and value.dtype is not None:
            assumed[name] = list(shape)
            declare(value, value.dtype, shape)
    if assumed:
        infer(sized)
    return sized, assumed


def _nominal_shapes(model: ir.Model, given: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
    """One sample of a middling size, or for a decoder one token on a cache. A size that is given holds everywhere."""
    program = read(model)
    ports = ports_of(program)
    axes = axes_of(program, ports)
    by_axis = {"batch": 1, "channels": 3, "total": NOMINAL_SIZE + 1}
    if "past" in axes.values():
        by_axis["sequence"] = 1
    sizes = {name: by_axis.get(axis, NOMINAL_SIZE) for name, axis in axes.items()}
    for port in ports:
        pairs = zip(port.dims or (), given.get(port.name, ()), strict=False)
        sizes |= {dim: size for dim, size in pairs if isinstance(dim, str)}
    return {
        port.name: [dim if isinstance(dim, int) else sizes[dim] for dim in port.dims]
        for port in ports
        if port.dims is not None
    }


def shapes_text(shapes: Mapping[str, Sequence[int]]) -> str:
    """The first few inputs, each with its sizes."""
    texts = [f"{name} {_TIMES.join(map(str, shape))}" for name, shape in shapes.items()]
    more = f" and {len(texts) - _SHOWN_INPUTS} more" if len(texts) > _SHOWN_INPUTS else ""
    return ", ".join(texts[:_SHOWN_INPUTS]) + more


def flops_by_node(model: ir.Model) -> dict[str, int | None]:
    return {node.name or "": _flops(node, model) for node in all_nodes(model.graph)}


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
    if op == "Einsum":
        return _einsum_flops(node)
    if kind == "layer" and ("MatMul" in op or "Gemm" in op):
        return 2 * size * _shape(inputs[0])[-2 if param(node, "transA") else -1]
    if op in kinds.ATTENTION:
        return _attention_flops(node, size)
    if kind == "pool":
        window = param(node, "kernel_shape")
        return size * math.prod(window) if window else max(size, math.prod(_shape(inputs[0])))
    if kind == "layer" or (node.domain and kind == "math"):
        return None
    return size * (2 if op == "BatchNormalization" else _PER_ELEMENT[kind])


def _einsum_flops(node: ir.Node) -> int:
    """One multiply-add for each combination of the indices."""
    sizes: dict[object, int] = {}
    for term, value in zip(
        param(node, "equation").replace(" ", "").split("->")[0].split(","), node.inputs, strict=True
    ):
        shape, (front, _, back) = _shape(value), term.partition("...")
        labels = [*front, *range(len(front) + len(back) - len(shape), 0), *back]
        for label, size in zip(labels, shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    return min(len(node.inputs), 2) * math.prod(sizes.values())


def _attention_flops(node: ir.Node, size: int) -> int:
    """The scores and their product with the values, over the new keys and those of the cache."""
    query = _shape(node.inputs[0])
    past = named_input(node, "past_key") or named_input(node, "past")
    cached = _shape(past)[-2] if past is not None else 0
    if node.domain and node.op_type == "Attention":  # ONNX Runtime's, which holds the projections too
        return 2 * math.prod(query) * _shape(node.inputs[1])[-1] + 4 * size * (query[-2] + cached)
    if len(node.inputs) < 2 or node.inputs[1] is None:  # the query holds the keys and the values
        return 4 * size * (query[1] + cached)
    return 2 * (math.prod(query) + size) * (_shape(node.inputs[1])[-2] + cached)


def quantity(number: float, unit: str = "") -> str:
    """Three digits and a metric prefix."""
    power = min(4, int(math.log10(float(f"{number:.3g}"))) // 3) if number >= 1 else 0
    return f"{number / 1000**power:.3g} {' kMGT'[power].strip()}{unit}".strip()

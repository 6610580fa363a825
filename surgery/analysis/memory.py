"""The memory that a model's activations take, counted from shapes."""

import math

import onnx_ir as ir

from surgery import graph


def peak_bytes(body: ir.Graph) -> int:
    """The most bytes alive at once when the nodes run in order, and none writes over its input.

    A tensor lives from its node to its last reader, and an output to the end. One of unknown size counts as empty.
    """
    last_read = {value: node for node in body for value in graph.reads(node)}
    kept = set(body.outputs)
    alive = {value: _bytes(value) for value in body.inputs if not value.is_initializer()}
    peak = now = sum(alive.values())
    for node in body:
        made = {value: _bytes(value) for value in node.outputs}
        inside = max(map(peak_bytes, graph.subgraphs(node)), default=0)
        peak = max(peak, now + max(inside, sum(made.values())))
        alive |= made
        now += sum(made.values())
        for value in {*graph.reads(node), *made} - kept:
            if last_read.get(value, node) is node:
                now -= alive.pop(value, 0)
    return peak


def _bytes(value: ir.Value) -> int:
    if not value.name or value.shape is None or not value.shape.is_static() or graph.constant(value) is not None:
        return 0
    if value.dtype in (None, ir.DataType.STRING, ir.DataType.UNDEFINED):
        return 0
    return math.ceil(math.prod(value.shape.numpy()) * value.dtype.itemsize)

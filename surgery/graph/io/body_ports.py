"""The inputs and outputs of a body as its file declares them.

Operators such as BeamSearch find their bodies' ports by name, and read the model's sizes from the declared shapes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
import onnx_ir as ir

from surgery.graph.facts import STORED_NAME, annotation, declared


class BodyPorts(NamedTuple):
    inputs: tuple[onnx.ValueInfoProto, ...]
    outputs: tuple[onnx.ValueInfoProto, ...]


def ports_of(node: ir.Node, body: ir.Graph) -> BodyPorts | None:
    """A body's declared ports. None for a standard operator, which goes by position."""
    return BodyPorts(tuple(map(_port, body.inputs)), tuple(map(_port, body.outputs))) if node.domain else None


def _port(value: ir.Value) -> onnx.ValueInfoProto:
    stated = declared(value) or annotation(value)
    return onnx.ValueInfoProto(name=value.meta.data.get(STORED_NAME, value.name), type=stated.type)


def declare_ports(body: onnx.GraphProto, ports: BodyPorts) -> None:
    """Give a body that was written with unique names its declared ports. Element types that it states are kept."""
    pairs = [*zip(body.input, ports.inputs, strict=True), *zip(body.output, ports.outputs, strict=True)]
    used = {name for graph in _graphs(body) for node in graph.node for name in (*node.input, *node.output)}
    names = {written.name: port.name for written, port in pairs if port.name not in used}
    for written, port in pairs:
        dtype = written.type.tensor_type.elem_type
        written.type.CopyFrom(port.type)
        if dtype:
            written.type.tensor_type.elem_type = dtype
    for graph in _graphs(body):
        for info in (*graph.input, *graph.output):
            info.name = names.get(info.name, info.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)

"""Trace the nodes that ONNX Runtime ran, after its own rewriting, back to the model's."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import onnx
import onnx_ir as ir

from surgery import graph
from surgery.graph.facts import STORED_NAME

_HEAVY = ("Conv", "Gemm", "MatMul")
_CONVERSIONS = ("Cast", "ReorderInput", "ReorderOutput", "Transpose")
_WIDENED = "InsertedPrecisionFreeCast_"  # before the name of a half tensor's float32 twin


class _Wiring(NamedTuple):
    name: str
    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]

    @property
    def tensors(self) -> list[str]:
        """The tensors that it makes. A node in the runtime's NCHWc layout has the original's in its name."""
        stem, blocked = re.subn(r"(_bn|_mul)?_nchwc(_token_\d+)?$", "", self.name)
        outputs = list(filter(None, self.outputs))
        return [name.removeprefix(_WIDENED) for name in ([stem, *outputs] if blocked else outputs)]


class NodeTracer:
    """`flat` is the model to profile: its functions are inlined, and its nodes numbered."""

    def __init__(self, model: ir.Model) -> None:
        makers = {v.name: node.name or "" for node in graph.all_nodes(model.graph) for v in node.outputs if v.name}
        self.flat = graph.inline(model, only_ours=False)
        self._flat_makers = {v.name or "": node for node in graph.all_nodes(self.flat.graph) for v in node.outputs}
        wiring = []
        for index, node in enumerate(graph.all_nodes(self.flat.graph)):
            node.name = f"node{index}"
            for meta in (node.meta, *(value.meta for value in node.outputs)):
                meta.pop(STORED_NAME, None)
            names = ([value.name or "" for value in side] for side in (graph.reads(node), node.outputs))
            wiring.append(_Wiring(node.name, node.op_type, *names))
        self._owners = _owners(wiring, makers)
        self._makers = {name: self._owners[n.name] for n in wiring if n.name in self._owners for name in n.outputs}

    def owners(self, ran: onnx.GraphProto) -> dict[str, str]:
        """For each node that the runtime ran, the model's node. One that it added to convert a tensor has none."""
        nodes = list(_wiring(ran))
        owners = _owners(nodes, self._makers)
        for node in nodes:
            if node.op.removeprefix("Fused") in _HEAVY and (head := self._heavy_origin(node)) in self._owners:
                owners[node.name] = self._owners[head]
            elif node.op in _CONVERSIONS and not self._is_ours(node):
                owners.pop(node.name, None)
        return owners

    def _is_ours(self, node: _Wiring) -> bool:
        """Whether the model has this op here. The runtime may have moved it out of a branch, under another name."""
        makers = (self._flat_makers.get(name) for name in node.outputs)
        return node.name in self._owners or any(maker and maker.op_type == node.op for maker in makers)

    def _heavy_origin(self, fused: _Wiring) -> str:
        """The convolution or product that a fused node began as, or "". It gets the time, not what was fused in."""
        nodes = [self._flat_makers[name] for name in fused.tensors[:1] if name in self._flat_makers]
        for _ in range(4):
            if found := [node for node in nodes if node.op_type.removeprefix("Fused") in _HEAVY]:
                return found[0].name or ""
            reads = (value for node in nodes for value in graph.reads(node) if len(value.uses()) == 1)
            nodes = [maker for value in reads if (maker := value.producer())]
        return ""


def _wiring(proto: onnx.GraphProto) -> Iterator[_Wiring]:
    for node in proto.node:
        yield _Wiring(node.name, node.op_type, node.input, node.output)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _wiring(attribute.g)


def _owners(nodes: Sequence[_Wiring], makers: Mapping[str, str]) -> dict[str, str]:
    """For each node, the node of the user's model that makes the same tensor, or else the next one downstream."""
    owners, wanted_by = {}, dict[str, str]()
    for node in reversed(nodes):
        if owner := next(filter(None, [*map(makers.get, node.tensors), *map(wanted_by.get, node.outputs)]), None):
            owners[node.name] = owner
            wanted_by.update(dict.fromkeys(node.inputs, owner))
    return owners

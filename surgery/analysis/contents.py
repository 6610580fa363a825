"""Look up a model's nodes and weights, those in subgraphs and functions too."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.analysis.constants import stored_tensor
from surgery.errors import SurgeryError
from surgery.graph.opsets.expand import expand
from surgery.graph.write import names_in
from surgery.tables import Listing
from surgery.text import did_you_mean, sentences

_DEEPEST_CALL = 32
_LONGEST_VALUE = 40  # characters, in a table


@dataclass(frozen=True)
class Node:
    """A node as it was when it was looked up. An input that is left out is ""."""

    name: str
    op: str
    inputs: list[str] = field(hash=False)
    outputs: list[str] = field(hash=False)
    attributes: Mapping[str, Any] = field(hash=False)
    call: str | None = None  # the name of the node whose function holds this one


class Nodes(Listing[Node]):
    header = ("Name", "Op", "Inputs", "Outputs", "Attributes")
    nothing = "No nodes."

    def row(self, item: Node) -> list[str]:
        attributes = ", ".join(f"{key}={_short(value)}" for key, value in item.attributes.items())
        op = f"{item.op}, in the function of {item.call}" if item.call else item.op
        return [item.name, op, ", ".join(item.inputs), ", ".join(item.outputs), attributes]


def _short(value: object) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 4 else f"{value.dtype.name} {list(value.shape)}"
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"


def open_functions(model: ir.Model) -> Iterator[tuple[ir.Node, str | None]]:
    """Replace each call in a private model by its body, under the names that `expand` gives.

    Yields every node, each call just before it is replaced, with the name of the outermost call that holds it.
    """
    taken = names_in(model.graph)

    def walk(nodes: Iterable[ir.Node], call: str | None, depth: int) -> Iterator[tuple[ir.Node, str | None]]:
        for node in list(nodes):
            yield node, call
            for body in graph.subgraphs(node):
                yield from walk(body, call, depth)
            if node.op_identifier() in model.functions and (holder := node.graph) is not None:
                if depth > _DEEPEST_CALL:
                    raise SurgeryError(f"The function {node.op_type!r} calls itself, which ONNX forbids.")
                parts = [part for part in expand(model, node, taken) if part.graph is holder]
                yield from walk(parts, call or node.name, depth + 1)

    return walk(model.graph, None, 0)


def without_functions(model: ir.Model) -> ir.Model:
    """The same private model, with every function opened."""
    for _ in open_functions(model) if model.functions else ():
        pass
    model.functions.clear()
    return model


def nodes(model: ir.Model, op: str | Iterable[str] | None, name: str | None) -> Nodes:
    """The nodes of a private model that have one of these ops and whose name fits the glob, in running order."""
    ops = None if op is None else _op_names(op)
    if not isinstance(name, str | None):
        raise SurgeryError(f"name is a glob such as '/encoder/*', not {type(name).__name__}.")
    found = Nodes()
    for node, call in open_functions(model):
        named = name is None or node.name == name or fnmatch.fnmatchcase(node.name or "", name.strip())
        if named and (ops is None or not ops.isdisjoint(_spellings(node))):
            inputs, outputs = (
                ["" if v is None else v.name or "" for v in side] for side in (node.inputs, node.outputs)
            )
            attributes = {key: _plain(attribute.value) for key, attribute in node.attributes.items()}
            found.append(Node(node.name or "", node.op_type, inputs, outputs, attributes, call))
    return found


def _op_names(op: str | Iterable[str]) -> set[str]:
    given = list(op) if isinstance(op, Iterable) and not isinstance(op, str) else [op]
    if not all(isinstance(each, str) for each in given):
        raise SurgeryError(f"op is an op's name such as 'Conv', or a list of them, not {op!r}.")
    return {each.strip().lower() for each in given}


def _spellings(node: ir.Node) -> tuple[str, str]:
    return node.op_type.lower(), f"{node.domain}::{node.op_type}".lower()


def _plain(value: Any) -> Any:
    """An attribute's value in Python's and NumPy's own types. A subgraph is the list of its nodes' names."""
    if isinstance(value, ir.Graph):
        return [node.name for node in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return _array(value) if hasattr(value, "numpy") else value


def _array(tensor: ir.TensorProtocol) -> graph.Array:
    """A copy, since the model's own numbers must not change."""
    array = tensor.numpy()
    return np.char.decode(array.astype(bytes), errors="replace") if tensor.dtype == ir.DataType.STRING else array.copy()


def find_tensor(model: ir.Model, name: object) -> ir.Value:
    """The tensor of that name in a private model, whose functions are opened if it is not outside them."""
    if not isinstance(name, str):
        raise SurgeryError(f"A tensor is given by its name, not as {type(name).__name__}.")
    values = {value.name or "": value for value in graph.all_values(model.graph)}
    if name not in values and model.functions:
        values |= {value.name or "": value for value in graph.all_values(without_functions(model).graph)}
    if (value := values.get(name, values.get(name.strip()))) is not None:
        return value
    node = next((node for node in graph.all_nodes(model.graph) if node.name == name), None)
    hint = f"That is a node, whose output is {node.outputs[0].name!r}." if node else did_you_mean(name, values)
    raise SurgeryError(sentences(f"The model has no tensor {name!r}.", hint or "`nodes()` lists each node's tensors."))


def weight(model: ir.Model, name: str) -> graph.Array:
    """The numbers of an initializer, of a Constant, or of a tensor that is proven to be constant."""
    value = find_tensor(model, name)
    tensor = stored_tensor(value)
    if tensor is None and (tensor := graph.constant(value)) is None:
        raise SurgeryError(
            f"{name!r} is not a weight, and has its values only in a run. Use `run(tensors=[{name!r}])`."
        )
    return _array(tensor)

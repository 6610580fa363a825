"""Change, add and take out single nodes."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.arguments import INDEX, NAME, NODES, OPERANDS, SETTING, SETTINGS, TENSOR
from surgery.edits.attributes import operand, set_parameters
from surgery.edits.building.arguments import NODE_OR_NODES
from surgery.edits.checks import check_with_runtime
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.edits.reshape.choices import mark_as_typed
from surgery.edits.still_runs import run_if_at_risk
from surgery.errors import SurgeryError
from surgery.graph.schema import first_opset, signature, standard_ops
from surgery.graph.write import give_up_name, is_read, remove, set_inputs, take_over
from surgery.text import counted, did_you_mean, listing

Operands = Sequence[str | graph.Array | None]


@edit("Set an attribute", local=True, prepare=run_if_at_risk, node=NODE_OR_NODES, name=NAME, value=SETTING)
def set_attribute(draft: Draft, node: str | Sequence[str], name: str, value: Any) -> None:
    chosen = draft.some_nodes(node)
    old = " or ".join(list(dict.fromkeys(_brief(graph.param(found, name)) for found in chosen))[:3])
    for found in chosen:
        set_parameters(draft, found, {name: value})
        if name in ("sizes", "starts", "ends", "indices", "K", "k", "kernel_shape", "repeats", "shape", "B", "max"):
            mark_as_typed(found)
        _check_changed(draft, found)
    draft.subject = f"{chosen[0].name}.{name}"
    draft.detail = f"{_called(chosen)}: {name} {old} → {_brief(graph.param(chosen[0], name))}"


def _called(nodes: Sequence[ir.Node]) -> str:
    return nodes[0].name or "" if len(nodes) == 1 else counted(len(nodes), "node")


def _op_types(nodes: Sequence[ir.Node]) -> str:
    return ", ".join(list(dict.fromkeys(node.op_type for node in nodes))[:6])


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    return reprlib.repr(value.numpy().tolist() if isinstance(value, ir.TensorProtocol) else value)


@edit("Bypass", local=True, prepare=run_if_at_risk, node=NODE_OR_NODES, input=INDEX.or_none())
def bypass(draft: Draft, node: str | Sequence[str], input: int | None = None) -> None:
    chosen = draft.some_nodes(node)
    for found in chosen:
        if found.graph is not None:  # else it went with one that was bypassed before
            _bypass(draft, found, input)
    types = _op_types(chosen)
    draft.detail = f"{types} {chosen[0].name}" if len(chosen) == 1 else f"{_called(chosen)}: {types}"
    draft.exact = False


def _bypass(draft: Draft, found: ir.Node, input: int | None) -> None:
    read = [value for value in found.outputs if is_read(value)] or [found.outputs[0]]
    if len(read) > 1:
        raise SurgeryError(f"{found.name!r} has {len(read)} outputs in use, and one input cannot stand for them all.")
    old, source = read[0], _passed_on(found, input)
    draft.touched += old.consumers()
    if not old.is_graph_output():
        old.replace_all_uses_with(source)
    elif source.producer() is not None and source.graph is old.graph and not source.is_graph_output():
        take_over(old, source)
    else:
        take_over(old, draft.writer(found, old).op("Identity", source))
    remove([found])


def _passed_on(node: ir.Node, index: int | None) -> ir.Value:
    if index is None:
        given = [value for value in node.inputs if value is not None]
        data = list(dict.fromkeys(value for value in given if graph.content(value) is None and not graph.stored(value)))
        data = [value for value in data if graph.constant(value) is None and not value.is_initializer()] or given[:1]
        if len(data) == 1:
            return data[0]
        if data:
            choices = ", ".join(f"input={node.inputs.index(value)} for {value.name!r}" for value in data[:6])
            raise SurgeryError(f"{node.name!r} reads several tensors. Say which one goes on: {choices}.")
    if (source := node.inputs[index] if index is not None and index < len(node.inputs) else None) is None:
        raise SurgeryError(f"{node.name!r} has no input {'' if index is None else f'{index} '}to pass on.")
    return source


@edit("Delete", local=True, prepare=run_if_at_risk, nodes=NODES)
def delete(draft: Draft, nodes: Sequence[str]) -> None:
    chosen, ops = set(draft.some_nodes(nodes)), graph.count_ops(draft.model)
    deleted: dict[ir.Node, None] = {}
    for node in draft.nodes.values():
        if node in chosen or any(value.producer() in deleted for value in graph.reads(node)):
            deleted[node] = None
    for node in chosen:
        if node.graph is not draft.graph:
            raise SurgeryError(f"{node.name!r} is inside an If, Loop or Scan, whose outputs must stay. Use `bypass`.")
    outer = [node for node in deleted if node.graph is draft.graph]
    new_outputs = [
        value
        for value in dict.fromkeys(value for node in outer if node in chosen for value in graph.reads(node))
        if value.producer() is not None and value.producer() not in deleted and not value.is_graph_output()
        if graph.constant(value) is None and graph.content(value) is None
        if all(reader in deleted for reader in value.consumers())
    ]
    gone = [value for value in draft.graph.outputs if value.producer() in deleted]
    new_outputs = new_outputs if gone else []
    outputs = [value for value in draft.graph.outputs if value not in gone] + new_outputs
    if not outputs:
        raise SurgeryError("Every output depends on that, and nothing is computed before it. Use `bypass` or `cut`.")
    for value in new_outputs:
        draft.declare_output(value)
    draft.graph.outputs.clear()
    draft.graph.outputs.extend(outputs)
    remove(reversed(outer))
    ends = f"; the outputs are {listing(value.name for value in outputs)}" if gone else ""
    draft.detail = counted(ops - graph.count_ops(draft.model), "op") + ends


@edit(
    "Insert", local=True, prepare=run_if_at_risk, tensor=TENSOR, op=NAME, inputs=OPERANDS, attributes=SETTINGS.or_none()
)
def insert(
    draft: Draft, tensor: str, op: str, inputs: Operands = (), attributes: Mapping[str, Any] | None = None
) -> None:
    source = draft.tensor(tensor)
    body, producer = source.graph, source.producer()
    assert body is not None
    if producer is None and source.is_graph_output():
        raise SurgeryError(f"{tensor!r} is an output that no node makes, and both sides would need its name.")
    domain, op_type = operator_named(draft, op)
    uses, following = list(source.uses()), next(iter(body), None) if producer is None else _next(producer)
    node = draft.writer(following or body, source).node(op_type, [], domain=domain)
    result = node.outputs[0]
    if source.is_graph_output():  # the name stays with the output
        take_over(source, result)
        give_up_name(source, "before", draft.taken)
    for reader, slot in uses:
        reader.replace_input_with(slot, result)
    names = [source if isinstance(item, str) and item == tensor else item for item in inputs]
    wire(draft, node, names if any(item is source for item in names) else [source, *names], attributes)
    mark_as_typed(node)
    draft.subject, draft.detail = tensor, f"{op} after {tensor}"


@edit(
    "Replace",
    local=True,
    prepare=run_if_at_risk,
    node=NODE_OR_NODES,
    op=NAME,
    inputs=OPERANDS.or_none(),
    attributes=SETTINGS.or_none(),
)
def replace(
    draft: Draft,
    node: str | Sequence[str],
    op: str,
    inputs: Operands | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> None:
    chosen = draft.some_nodes(node)
    draft.detail = f"{_called(chosen)}: {_op_types(chosen)} → {op}"
    for found in chosen:
        _replace(draft, found, op, inputs, attributes)


def _replace(
    draft: Draft, found: ir.Node, op: str, inputs: Operands | None, attributes: Mapping[str, Any] | None
) -> None:
    if graph.subgraphs(found):
        raise SurgeryError(f"{found.name!r} holds graphs of its own. Edit the nodes inside it, or bypass it.")
    domain, op_type = operator_named(draft, op)
    was_read = graph.reads(found)
    if (domain, op_type) != (found.domain, found.op_type):
        found.attributes.clear()
        found.domain, found.op_type, found.overload = domain, op_type, ""
        kept = max((index + 1 for index, value in enumerate(found.outputs) if is_read(value)), default=1)
        found.resize_outputs(kept)
    operands: list[ir.Value | str | graph.Array | None] = [*(found.inputs if inputs is None else inputs)]
    if inputs is None and (known := signature(op_type, draft.model.opset_imports[domain], domain)) is not None:
        while len(operands) > known.schema.max_input and _is_setting(operands[-1]):  # Clip's bounds, say
            operands.pop()
    wire(draft, found, operands, attributes)
    if any(isinstance(item, np.ndarray) for item in operands):
        mark_as_typed(found)
    draft.released += was_read


def _is_setting(value: object) -> bool:
    return value is None or (isinstance(value, ir.Value) and graph.constant(value) is not None)


def _next(node: ir.Node) -> ir.Node | None:
    assert node.graph is not None
    nodes = list(node.graph)
    return nodes[index] if (index := nodes.index(node) + 1) < len(nodes) else None


def operator_named(draft: Draft, op: str) -> tuple[str, str]:
    """The domain and type for `Relu`, `com.microsoft::QuickGelu` or one of the model's functions."""
    domain, _, op_type = op.rpartition("::")
    opset = graph.opset_of(draft.model)
    if domain in ("", "ai.onnx"):
        if signature(op_type, opset) is not None:
            return "", op_type
        if (since := first_opset(op_type)) is not None:
            raise SurgeryError(f"{op_type} came with opset {since}, and the model has {opset}. Use `set_opset` first.")
        domain = next((key[0] for key in draft.model.functions if key[1] == op_type), "")
    if not domain or not op_type or (domain == graph.DOMAIN and (domain, op_type, "") not in draft.model.functions):
        hint = did_you_mean(op_type.capitalize(), sorted(standard_ops()), str)
        hint = hint or "Write an op of another domain as domain::Op."
        raise SurgeryError(f"There is no operator {op!r}. {hint}")
    draft.model.opset_imports.setdefault(domain, 1)
    return domain, op_type


def wire(
    draft: Draft,
    node: ir.Node,
    operands: Sequence[ir.Value | str | graph.Array | None],
    attributes: Mapping[str, Any] | None,
) -> None:
    """Give a node its inputs and attributes, and check it."""
    node.version = draft.model.opset_imports[node.domain]
    named = [draft.tensor(item) if isinstance(item, str) else item for item in operands]
    set_inputs(node, [item if isinstance(item, ir.Value) else None for item in named])
    for index, item in enumerate(named):
        if isinstance(item, ir.Value):
            check_visible(draft, node, item)
        elif item is not None:
            node.replace_input_with(index, operand(draft, node, index, item))
    set_parameters(draft, node, attributes or {})
    keep_in_order(draft, node)
    _check_changed(draft, node)


def keep_in_order(draft: Draft, node: ir.Node) -> None:
    """Sort the graph if the node now reads what is made after it."""
    position = {each: index for index, each in enumerate(graph.all_nodes(draft.graph))}
    if any(position.get(value.producer(), -1) >= position[node] for value in graph.reads(node)):  # type: ignore[arg-type]
        try:
            draft.graph.sort()
        except ValueError:
            raise SurgeryError(f"{node.op_type} would have to read its own result. Choose an earlier tensor.") from None


def check_visible(draft: Draft, node: ir.Node, value: ir.Value) -> None:
    assert value.graph is not None
    if node.graph not in list(graph.all_graphs(value.graph)):
        raise SurgeryError(f"{value.name!r} exists only inside another If, Loop or Scan. Choose a tensor in reach.")


def _check_changed(draft: Draft, node: ir.Node) -> None:
    draft.exact = False
    draft.touched.append(node)
    draft.writer(node, node.outputs[0]).inference.node(node)
    check_with_runtime(draft.model, node)

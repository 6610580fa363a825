"""Add nodes and inputs, and choose what reads what."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, shown
from surgery.edits.arguments import NAME, NODES, OPERANDS, SETTINGS, TENSOR
from surgery.edits.building.arguments import DTYPE, NEW_TENSOR, NEW_TENSORS, SHAPE, element_type
from surgery.edits.building.ports import new_input
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.edits.interface import upstream
from surgery.edits.nodes import Operands, check_visible, keep_in_order, operator_named, wire
from surgery.edits.reshape.choices import mark_as_typed
from surgery.edits.still_runs import run_if_at_risk
from surgery.errors import SurgeryError
from surgery.graph.schema import signature
from surgery.graph.write import give_up_name, take_over
from surgery.text import counted, listing


@edit(
    "Add a node",
    local=True,
    since=2,
    op=NAME,
    inputs=OPERANDS,
    attributes=SETTINGS.or_none(),
    outputs=NEW_TENSORS.or_none(),
)
def add(
    draft: Draft,
    op: str,
    inputs: Operands,
    attributes: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
) -> None:
    domain, op_type = operator_named(draft, op)
    read = [draft.tensor(item) for item in inputs if isinstance(item, str)]
    count = len(outputs) if outputs else _least_outputs(draft, domain, op_type)
    stem = read[0] if read else ir.Value(name="added")
    node = draft.writer(_innermost(draft, read), stem).node(op_type, [], outputs=count, domain=domain)
    for value, name in zip(node.outputs, outputs or (), strict=False):
        graph.rename_value(value, draft.claim(name))
        draft.values[name] = value
    exact = draft.exact
    wire(draft, node, inputs, attributes)
    mark_as_typed(node)
    draft.exact = exact  # nothing reads it yet
    draft.subject = node.outputs[0].name or ""
    draft.detail = f"{op} → {', '.join(value.name or '' for value in node.outputs)}"


def _least_outputs(draft: Draft, domain: str, op_type: str) -> int:
    if (function := draft.model.functions.get((domain, op_type, ""))) is not None:
        return len(function.outputs)
    known = signature(op_type, draft.model.opset_imports[domain], domain)
    return 1 if known is None else max(known.schema.min_output, 1)


def _innermost(draft: Draft, values: Sequence[ir.Value]) -> ir.Graph:
    """The graph in which all these tensors may be in reach."""
    homes = {value.graph for value in values}
    return next((body for body in reversed(list(graph.all_graphs(draft.graph))) if body in homes), draft.graph)


@edit("Rewire", local=True, since=2, prepare=run_if_at_risk, old=TENSOR, new=TENSOR, readers=NODES.or_none())
def rewire(draft: Draft, old: str, new: str, readers: Sequence[str] | None = None) -> None:
    source, target = draft.tensor(old), draft.tensor(new)
    if source is target:
        raise SurgeryError(f"Both tensors are {old!r}. Name the one that is to be read in its place.")
    if readers is None:  # those that the new tensor is made by go on reading the old one
        makers = {value.producer() for value in upstream([target], stop=())}
        makers |= {
            inner for node in makers if node for body in graph.subgraphs(node) for inner in graph.all_nodes(body)
        }
        chosen = [node for node in source.consumers() if node not in makers]
    else:
        chosen = draft.some_nodes(readers)
    as_output = readers is None and source.is_graph_output()
    if not chosen and not as_output:
        raise SurgeryError(
            f"Nothing reads {old!r} that could read {new!r} instead. Choose a tensor that comes earlier."
        )
    for node in chosen:
        if source not in node.inputs:
            inputs = listing(value.name for value in node.inputs if value is not None)
            raise SurgeryError(f"{node.name!r} does not read {old!r}. It reads {inputs}.")
        check_visible(draft, node, target)
        for slot in [slot for slot, value in enumerate(node.inputs) if value is source]:
            node.replace_input_with(slot, target)
    for node in chosen:
        keep_in_order(draft, node)
    if as_output:
        _hand_output_over(draft, source, target)
    draft.touched += chosen
    draft.released.append(source)
    changed = [counted(len(chosen), "reader")] if chosen else []
    changed += ["the output"] if as_output else []
    draft.subject, draft.detail, draft.exact = old, f"{old} → {new}, for {' and '.join(changed)}", False


def _hand_output_over(draft: Draft, source: ir.Value, target: ir.Value) -> None:
    """Both names stay: the output's for the caller, and the new tensor's for later edits."""
    if source.is_graph_input():
        raise SurgeryError(f"{source.name!r} is both an input and an output. Use `set_outputs` to change the output.")
    assert source.graph is not None
    write, uses = draft.writer(source.graph, source), source.uses()
    copy = write.op("Identity", target)
    check_visible(draft, write.written[0], target)
    take_over(source, copy)
    give_up_name(source, "before", draft.taken)
    for reader, slot in uses:
        reader.replace_input_with(slot, source)
    draft.touched += write.written


@edit("Add an input", since=2, name=NEW_TENSOR, dtype=DTYPE, shape=SHAPE)
def add_input(draft: Draft, name: str, dtype: str, shape: Stated) -> None:
    draft.graph.inputs.append(new_input(draft.claim(name), element_type(dtype), shape))
    draft.subject, draft.detail = name, f"{name} {dtype} {shown(shape)}"

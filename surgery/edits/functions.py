"""Gather nodes into a function, and take a function or a composite op apart."""

import re
from collections.abc import Sequence

import onnx_ir as ir

from surgery import graph
from surgery.edits.arguments import NAME, NODES
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph.opsets import expand as parts
from surgery.graph.schema import first_opset
from surgery.graph.write import remove, take_over
from surgery.rewrite.functions import FunctionLibrary
from surgery.text import counted


def check_function_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise SurgeryError(f"{name!r} cannot name a function. Use letters, digits and underscores, as in MyBlock.")
    if first_opset(name) is not None:
        raise SurgeryError(f"{name} is a standard op, which some runtimes would run instead. Choose another name.")


def block_among(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """Of some nodes in graph order, those that a function of them would hold. Refuses what cannot be one."""
    block = [node for node in nodes if node.op_type != "Constant"]
    inside = {inner for node in block for body in graph.subgraphs(node) for inner in graph.all_nodes(body)}
    block = [node for node in block if node not in inside]
    if len({node.graph for node in block}) != 1:
        raise SurgeryError("A function needs ops of one graph, other than constants. Select them again.")
    _waiting_for(block)
    return block


@edit("Fuse", local=True, nodes=NODES, name=NAME)
def fuse(draft: Draft, nodes: Sequence[str], name: str) -> None:
    check_function_name(name)
    block = block_among(draft.some_nodes(nodes))
    own = {*block, *(inner for node in block for body in graph.subgraphs(node) for inner in graph.all_nodes(body))}
    results = [
        value
        for node in block
        for value in node.outputs
        if value.is_graph_output() or any(reader not in own for reader in value.consumers())
    ]
    if not results:
        raise SurgeryError("Nothing reads what those nodes make. Use `delete` to remove them.")
    late = _waiting_for(block)
    library = FunctionLibrary(draft.model)
    actuals, function = library.define(name, block, {}, (), results, ())
    write = draft.writer(block[-1], results[0])
    call = write.add(ir.Node(graph.DOMAIN, function.name, actuals, num_outputs=len(results), name=write.fresh(name)))
    library.add([function], [call])
    for old, new in zip(results, call.outputs, strict=True):
        take_over(old, new)
    write.graph.remove(late)
    write.graph.insert_after(call, late)
    remove(reversed(block))
    draft.touched.append(call)
    draft.detail = f"{counted(len(block), 'node')} → {function.name}"


def _waiting_for(block: list[ir.Node]) -> list[ir.Node]:
    """The nodes among the block's that read its results, and so must come after the call."""
    assert block[0].graph is not None
    nodes, own, late = list(block[0].graph), set(block), dict[ir.Node, None]()
    for node in nodes[nodes.index(block[0]) : nodes.index(block[-1]) + 1]:
        sources = [source for value in graph.reads(node) if (source := value.producer()) is not None]
        if node not in own and any(source in own or source in late for source in sources):
            late[node] = None
        elif between := next((source for source in sources if source in late), None):
            raise SurgeryError(f"{between.name!r} lies on a path between the selected nodes. Select it too.")
    return list(late)


@edit("Expand", local=True, nodes=NODES)
def expand(draft: Draft, nodes: Sequence[str]) -> None:
    chosen = draft.some_nodes(nodes)
    for node in reversed(chosen):  # inner nodes first, while their holder is still there
        try:
            draft.touched += parts.expand(draft.model, node, draft.taken)
        except parts.CannotWriteError as error:
            raise SurgeryError(f"{error}. Only functions and composite ops, such as Gelu, expand.") from None
    subject = chosen[0].op_type if len(chosen) == 1 else counted(len(chosen), "node")
    draft.detail = f"{subject} → {counted(sum(node.op_type != 'Constant' for node in draft.touched), 'op')}"

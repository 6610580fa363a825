"""The one path by which a rewrite changes a model."""

import onnx_ir as ir

from surgery.graph import reads, rename_value, subgraphs
from surgery.graph.walk import own_values, set_input, use_count
from surgery.graph.write import give_up_name, hand_over
from surgery.rewrite.edit import Edit, sharper
from surgery.rewrite.fragment import Change, FragmentOp, weight_value
from surgery.rewrite.lowered import mark_parts
from surgery.rewrite.workspace import Workspace, with_bodies


def apply(edit: Edit) -> Change:
    """Make the edit, and return what it changed. Call `workspace.settle()` after a run of edits."""
    workspace = edit.workspace
    assert edit.revision == workspace.revision, "the model has changed since this edit was planned"
    change = edit.change
    workspace.revision += 1
    was_read = [value for node in edit.removed for value in reads(node)]
    nodes, weights, successors = _instantiate(edit)
    rewired = [reader for old in edit.replaced for reader in old.consumers()]
    for old, new in successors.items():
        _replace(workspace, old, new, aliased=edit.replaced[old] in edit.built.sources)

    if edit.anchor is not None:
        edit.graph.remove(edit.hoisted)
        edit.graph.insert_after(edit.anchor, [*edit.hoisted, *nodes])
        # A later insertion after the same anchor comes first, hence the negated revision.
        prefix = (*workspace.position[edit.anchor], -workspace.revision)
    gone = _remove(workspace, edit.removed, [*was_read, *edit.replaced])
    for old in edit.replaced:
        if old.producer() in workspace.position:  # its node stays, for the sake of another output
            workspace.values.pop(old.name or "", None)
            give_up_name(old, "unused", workspace.names_ever)
            workspace.register([old])
    for weight in weights:
        edit.graph.initializers.add(weight)
    if edit.anchor is not None:
        workspace.place([*edit.hoisted, *nodes], prefix)
        workspace.journal += [value for node in with_bodies(edit.hoisted) for value in node.outputs]
    workspace.register([*weights, *successors.values(), *(value for node in nodes for value in node.outputs)])

    added = list(with_bodies(nodes))
    for node in added:
        workspace.model.opset_imports.setdefault(node.domain, edit.built.domains.get(node.domain, 1))
    workspace.library.add(edit.built.functions, added)
    workspace.library.release(gone)
    workspace.op_types.update(node.op_type for node in edit.built.nodes)  # those that went into functions too
    recounted = [*was_read, *successors.values(), *(value for node in nodes for value in reads(node))]
    renamed = [new for new in successors.values() if new in workspace.former_names]
    workspace.announce([*gone, *added, *rewired], [*edit.replaced, *weights, *renamed], recounted)
    return change


def _instantiate(edit: Edit) -> tuple[list[ir.Node], list[ir.Value], dict[ir.Value, ir.Value]]:
    """Make the built nodes and weights again, this time on the model's own values."""
    scope = {stand_in.name or "": value for stand_in, value in edit.built.sources.items()}
    used = [*(value for node in edit.new_nodes for value in reads(node)), *edit.replaced.values()]
    weights = []
    for value in dict.fromkeys(used):
        if value is not None and value.const_value is not None:
            weights.append(weight_value(value.name or "", value.const_value))
            scope[value.name or ""] = weights[-1]
    nodes = [FragmentOp.of(node).make(scope) for node in edit.new_nodes]
    for node in nodes:
        node.version = edit.workspace.model.opset_imports.get(node.domain, 1)
    _keep_identity(edit, nodes)
    mark_parts(edit.removed, edit.new_nodes, nodes)
    return nodes, weights, {old: scope[new.name or ""] for old, new in edit.replaced.items() if new is not None}


def _keep_identity(edit: Edit, nodes: list[ir.Node]) -> None:
    """A node that only gets other inputs or attributes is still that node to the user: it keeps its name and notes."""
    olds: dict[tuple[str, str], list[ir.Node]] = {}
    for node in edit.removed:
        olds.setdefault((node.domain, node.op_type), []).append(node)
    for node in nodes:
        candidates = olds.get((node.domain, node.op_type), [])
        same_output = [old for old in candidates if old.outputs[0].name == node.outputs[0].name]
        if same_output or (len(candidates) == 1 and len(nodes) == 1):
            old = (same_output or candidates)[0]
            node.name, node.doc_string = old.name, old.doc_string
            node.metadata_props.update(old.metadata_props)
            node.meta.update(old.meta)


def _replace(workspace: Workspace, old: ir.Value, new: ir.Value, *, aliased: bool) -> None:
    """Put `new` in the place of `old`, and keep the indexes true. `aliased` says that `new` was in the model before."""
    if sharper(new, old) or (aliased and new.shape != old.shape and not sharper(old, new)):
        workspace.outdated |= workspace.affected_by(old)
    if aliased and old.is_graph_output():
        workspace.former_names.setdefault(new, new.name or "")
        del workspace.values[new.name or ""]
        rename_value(new, old.name or "")
    if new.name == old.name and old in workspace.former_names:
        workspace.former_names.setdefault(new, workspace.former_names[old])
    hand_over(old, new)


def _remove(workspace: Workspace, nodes: list[ir.Node], maybe_unread: list[ir.Value]) -> list[ir.Node]:
    gone = list(with_bodies(nodes))
    values = [value for node in nodes for value in node.outputs]
    for node in gone:
        for body in subgraphs(node):
            values += own_values(body)
            del workspace.owner[body]
        for index in range(len(node.inputs)):
            set_input(node, index, None)
        del workspace.position[node]
    for node in nodes:
        assert node.graph is not None
        node.graph.remove(node)
    for value in dict.fromkeys(maybe_unread):
        if value.is_initializer() and not (use_count(value) or value.is_graph_input() or value.is_graph_output()):
            assert value.graph is not None
            del value.graph.initializers[value.name or ""]
            values.append(value)
    for value in values:
        if workspace.holds(value):
            del workspace.values[value.name or ""]
    workspace.announce((), values, ())
    return gone

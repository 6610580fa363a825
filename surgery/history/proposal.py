"""A rewrite that the user can look at, and then approve or reject."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import DOMAIN, all_nodes
from surgery.rewrite import Change, Edit, Rule
from surgery.rewrite.plugins import stated_by
from surgery.text import counted, plural

EVERYWHERE = "*"  # in the id of a proposal that covers all of a rule's matches


def place_of(edit: Edit) -> str:
    """The name that the edit's root tensor had first, which a rename leaves as it is."""
    return edit.workspace.former_names.get(edit.root, edit.root.name or "")


def proposal_id(rule: Rule, edit: Edit) -> str:
    return f"{rule.name}@{EVERYWHERE if rule.grouped else place_of(edit)}"


def describe(rule: Rule, details: Sequence[str]) -> str:
    return counted(len(details), "place") if rule.grouped else details[0]


class Proposal:
    """`id` stays the same for as long as the block is in the model. `exact` is false if results change."""

    def __init__(self, rule: Rule, edits: Sequence[Edit]) -> None:
        self._edits = tuple(edits)
        self.id = proposal_id(rule, edits[0])
        self.rule = rule.name
        self.title = rule.title
        self.summary = rule.summary
        self.exact = rule.exact
        self.detail = describe(rule, [edit.detail for edit in edits])
        self.nodes = tuple(dict.fromkeys(name for edit in edits for name in edit.nodes))
        self.parts = tuple(tuple(edit.nodes) for edit in edits)  # the nodes of each separate place
        self.becomes = _becomes(edits) if not rule.grouped else _shrinks(edits)
        better = edits[0].built.better_opset
        self.better_opset = None if better is None or rule.grouped else better[0]
        self.held_back_by: tuple[str, ...] = ()  # the rejected proposals that would be gone after this one

    def __repr__(self) -> str:
        parts = [self.title, self.detail]
        if self.held_back_by:
            parts.append(f"held back by the rejection of {' and '.join(self.held_back_by)}")
        return f"<Proposal {self.id}: {', '.join(filter(None, parts))}>"

    @property
    def changes(self) -> tuple[Change, ...]:
        """Each region before and after: one for a block, many for a clean-up."""
        if not all(edit.describable for edit in self._edits):
            raise SurgeryError(f"The model has changed under {self.id}. Take it from `editor.proposals` again.")
        return tuple(edit.change for edit in self._edits)


def _ops(nodes: Sequence[ir.Node]) -> list[ir.Node]:
    return [node for node in nodes if node.op_type != "Constant"]


def _shrinks(edits: Sequence[Edit]) -> str:
    removed = len({node for edit in edits for node in _ops(edit.removed)})
    added = sum(len(_ops(edit.new_nodes)) for edit in edits)
    if not removed:
        return "No op changes; the model holds fewer constants."
    return f"{counted(removed, 'op')} {plural(removed, 'becomes', 'become')} {added or 'none'}."


def _becomes(edits: Sequence[Edit]) -> str:
    edit = edits[0]
    nodes = _ops(edit.new_nodes)
    if not nodes:
        return "It goes away, since the result is already there."
    functions = {function.name: function for function in edit.built.functions}
    if len(nodes) == 1 and nodes[0].op_type in functions and (vendor := stated_by(functions[nodes[0].op_type])):
        return f"It is exported as the plugin {vendor.op}. Parity runs the block's body, not the plugin."
    parts = []
    for node in nodes:
        if node.domain == DOMAIN and node.op_type in functions:
            inside = len(_ops(list(all_nodes(functions[node.op_type].graph))))
            parts.append(f"the function {node.op_type} ({inside} ops inside)")
        else:
            parts.append(f"{node.domain}'s {node.op_type}" if node.domain else f"the standard {node.op_type}")
    if len(parts) > 3:
        text = f"It becomes {len(nodes)} nodes: {', '.join(node.op_type for node in nodes)}."
    else:
        text = f"It becomes {' and '.join(filter(None, [', '.join(parts[:-1]), parts[-1]]))}."
    if any(node.domain == DOMAIN for node in nodes):
        text += " A function gives structure, not speed."
    if (better := edit.built.better_opset) is not None:
        text += f" Opset {better[0]} has the standard {better[1]}."
    return text

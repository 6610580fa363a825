"""Actions that make a rule from selected nodes."""

from __future__ import annotations

from surgery.errors import SurgeryError
from surgery.ui.actions.registry import action
from surgery.ui.context import Context


@action(redraws=True)
def rule_from(context: Context, nodes: list[str], name: str) -> list[str]:
    """Returns the ids of the new proposals, that of the selected nodes first."""
    found = context.editor.rule_from(nodes, name)
    return [proposal.id for proposal in sorted(found, key=lambda each: set(nodes).isdisjoint(each.nodes))]


@action()
def rule_source(context: Context, name: str) -> str:
    from surgery.rules.taught.matching import imports_for, source_of

    for block in context.store.options.blocks:
        if block.name == name:
            return f"{imports_for([block])}\n\n{source_of(block)}"
    raise SurgeryError(f"The rule {name} has been undone. Select its nodes and find them again.")

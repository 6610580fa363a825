"""Add a rule that is made from some of the model's nodes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from surgery.edits.arguments import NAME, NODES
from surgery.edits.draft import Draft
from surgery.edits.functions import block_among, check_function_name
from surgery.errors import SurgeryError
from surgery.graph import DOMAIN
from surgery.history.options import Options
from surgery.rewrite import Edit, NearMiss
from surgery.rules.taught.block import Block
from surgery.rules.taught.example import block_of

if TYPE_CHECKING:
    from surgery.history.transaction import Transaction


def teach(transaction: Transaction, nodes: object, name: str) -> None:
    try:
        names, name = NODES.read(nodes), NAME.read(name).strip()
    except ValueError as expected:
        raise SurgeryError(f"`rule_from` takes some nodes and a name, and needs {expected} here.") from None
    check_function_name(name)
    workspace = transaction.session.workspace
    own = {node.name for node in block_among(Draft(workspace).some_nodes(names))}
    chosen = workspace.in_order(node for node in workspace.position if node.name in own)
    if name in transaction.session.scanner.rules:
        raise SurgeryError(f"There is already a rule {name}. Choose another name, or undo the step that made it.")
    transaction.set_options(blocks=(*transaction.session.options.blocks, block_of(workspace, chosen, name)))
    scanner = transaction.session.scanner
    found = scanner.findings(scanner.rules[name])
    if not any(isinstance(each, Edit) for each in found):
        reasons = [each.reason for each in found if isinstance(each, NearMiss) and own.issuperset(each.nodes)]
        fused = len(chosen) == 1 and chosen[0].domain == DOMAIN
        otherwise = "they are one fused block already" if fused else "no pattern describes them"
        why = next(iter(reasons), scanner.errors.get(name, otherwise))
        raise SurgeryError(f"These nodes cannot become the function {name}: {why}. Select other nodes.")


def with_blocks(options: Options, added: Iterable[Block]) -> tuple[Block, ...]:
    """The editor's blocks, and after them those of a recipe."""
    blocks = {block.name: block for block in options.blocks}
    for block in added:
        if blocks.setdefault(block.name, block) != block:
            raise SurgeryError(f"The recipe has another block under the name {block.name}. Undo this editor's first.")
    return tuple(blocks.values())

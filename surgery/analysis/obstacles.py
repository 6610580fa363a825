"""Keep a target's obstacles up to date, judging again only the nodes that edits have touched."""

import onnx_ir as ir

from surgery import graph, targets
from surgery.rewrite import Workspace
from surgery.targets.target import Obstacle


class _Known:
    """The obstacles found so far, kept with the workspace."""

    def __init__(self) -> None:
        self.read = 0  # how many entries of the workspace's journal they account for
        self.found: dict[ir.Node, list[Obstacle]] = {}


def obstacles(workspace: Workspace) -> list[Obstacle]:
    known: _Known = workspace.memos.setdefault(_Known, _Known())
    target, model = targets.load(workspace.target), workspace.model
    touched = workspace.touched_since(known.read)
    known.read = len(workspace.journal)
    # A target may object to an output being read, so a new reader can raise an obstacle and a lost one lift it.
    makers = {value.producer() for node in touched for value in graph.reads(node)}
    nodes = [node for node in {*touched, *makers, *known.found} if node is not None and node in workspace.position]
    known.found = {node: found for node in nodes if (found := target.obstacles_at(node, model))}
    at_nodes = (each for node in workspace.in_order(known.found) for each in known.found[node])
    return [*target.model_obstacles(model), *at_nodes]

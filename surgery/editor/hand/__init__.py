"""Edits that no rule proposes. Each is a function of a `Draft`, and importing its module registers it."""

from surgery.editor.hand import functions, interface, naming, nodes, precision, shapes, weights
from surgery.editor.hand.action import EDITS, HandEdit

__all__ = ["EDITS", "HandEdit", "functions", "interface", "naming", "nodes", "precision", "shapes", "weights"]

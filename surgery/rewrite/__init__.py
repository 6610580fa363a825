"""The rewrite engine, which knows no rule: patterns, matching, planned edits and their legality."""

from surgery.rewrite.apply import apply
from surgery.rewrite.build import Builder
from surgery.rewrite.edit import Edit, Replacement
from surgery.rewrite.fragment import Change, Fragment
from surgery.rewrite.match import Match
from surgery.rewrite.pattern import Pattern, const, initializer, op, optional, scalar, var
from surgery.rewrite.rule import NearMiss, Rule, attempt, only_with, rule
from surgery.rewrite.scan import Scanner
from surgery.rewrite.tensor import Tensor, rounds_to
from surgery.rewrite.workspace import Workspace

__all__ = [
    "Builder",
    "Change",
    "Edit",
    "Fragment",
    "Match",
    "NearMiss",
    "Pattern",
    "Replacement",
    "Rule",
    "Scanner",
    "Tensor",
    "Workspace",
    "apply",
    "attempt",
    "const",
    "initializer",
    "only_with",
    "op",
    "optional",
    "rounds_to",
    "rule",
    "scalar",
    "var",
]

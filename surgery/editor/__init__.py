"""The only mutable state: a model and the decisions made about it."""

from surgery.editor.autosave import Autosave
from surgery.editor.editor import Editor
from surgery.editor.history import Step
from surgery.editor.proposal import Proposal

__all__ = ["Autosave", "Editor", "Proposal", "Step"]

"""What the browser can ask for. Each change to the model is one call on the `Editor`."""

from surgery.ui.actions import checking, deploying, editing, looking, reviewing
from surgery.ui.actions.registry import ACTIONS

__all__ = ["ACTIONS", "checking", "deploying", "editing", "looking", "reviewing"]

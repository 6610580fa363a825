"""What the browser can ask for. Each change to the model is one call on the `Editor`."""

from surgery.ui.actions import checking, deploying, editing, looking, quantizing, reviewing, teaching, values
from surgery.ui.actions.registry import action_for

__all__ = ["action_for", "checking", "deploying", "editing", "looking", "quantizing", "reviewing", "teaching", "values"]

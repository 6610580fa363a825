"""All that a user can see of an editor's decisions."""

from surgery.editor import store_of
from tests.running import as_bytes


def state_of(editor):
    return {
        "model": as_bytes(editor),
        "options": (editor.opset, editor.target, editor.strategy, editor.shapes),
        "steps": [step.id for step in editor.steps],
        "proposals": [each.id for each in editor.proposals],
        "rejected": [each.id for each in editor.rejected],
        "recipe": editor.recipe(),
        "history": [(row.kind, row.id, row.in_force) for row in store_of(editor).history()],
    }

"""Make a hand edit for the first time. The slow runs happen outside the Editor's lock."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from surgery.deploy import verify
from surgery.edits.definition import HandEdit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.rewrite.step import Step
from surgery.run.settings import Settings

if TYPE_CHECKING:
    from surgery.editor import Editor


def make(editor: Editor, action: HandEdit, settings: Settings) -> Step:
    while True:
        with editor._changing():
            session, revision = editor._session, editor._session.workspace.revision
            if action.definition.prepare is None or action.prepared:
                return editor._run(action)
            found = action.definition.prepare(action, session.workspace)
            if isinstance(found, Draft):
                return editor._run(action)
        action = found(partial(verify.current_subject, editor), settings)
        if editor._session is not session or session.workspace.revision != revision:
            raise SurgeryError(f"The model was changed while {action.name} was measuring it. Call it again.")

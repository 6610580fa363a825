"""Make a hand edit for the first time. The slow runs happen outside the Editor's lock."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from surgery.deploy import verify
from surgery.edits.annotations import UnknownRankError
from surgery.edits.definition import HandEdit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.rewrite.step import Step
from surgery.run.settings import Settings

if TYPE_CHECKING:
    from surgery.editor import Editor


def make(editor: Editor, action: HandEdit, settings: Settings) -> Step:
    subjects = partial(verify.current_subject, editor)
    if action.name not in ("to_fp16", "set_shape"):
        try:
            return editor._run(action)
        except UnknownRankError as unknown:
            if action.name not in ("cut", "expose"):
                raise
            from surgery.edits.measuring import ranked

            return make(editor, ranked(action, unknown, subjects, settings), settings)
    from surgery.edits import measuring

    with editor._lock:
        session, revision = editor._session, editor._session.workspace.revision
        draft = Draft(session.workspace) if action.name == "to_fp16" else action.attempt(session.scanner)
    measure = measuring.measured if action.name == "to_fp16" else measuring.proved
    action = measure(action, draft, subjects, settings)
    with editor._changing():
        if editor._session is not session or session.workspace.revision != revision:
            raise SurgeryError(f"The model was changed while {action.name} was measuring it. Call it again.")
        return editor._run(action)

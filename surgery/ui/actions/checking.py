"""Actions that run models: a card's evidence, the parity check and the export."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from surgery.editor import Editor, store_of
from surgery.errors import SurgeryError
from surgery.graph import Source, source_files
from surgery.ui.actions.registry import action
from surgery.ui.context import Context, Job, Measured
from surgery.ui.state import parity_result

_BESIDE = (".parity.html", ".parity.json", ".recipe.json")


@action(in_background=True)
def evidence(context: Context, job: Job, id: str, is_step: bool) -> dict[str, Any] | None:
    """None if the user has moved on to another card before this one's turn came."""
    context.newest_evidence = job
    with context.evidence_lock:
        if context.newest_evidence is not job:
            return None
        with context.store.lock:
            subject = context.subject(id, is_step)
        found = context.editor.evidence(subject, cancel=job.cancel)
    return {"verdict": found.verdict, "reason": found.reason}


@action(in_background=True, redraws=True)
def parity(context: Context, job: Job) -> None:
    editor, revision = context.editor, context.store.revision
    if context.against is None:
        found = editor.parity(progress=job.progress, cancel=job.cancel)
    else:
        from surgery.parity.comparison import compare

        models = _as_source(context.against), _as_source(editor)
        found = compare(*models, editor.shapes, editor.inputs, progress=job.progress, cancel=job.cancel)
    context.check = Measured(found, revision)


def _as_source(editor: Editor) -> Source:
    """The editor's file if its model is unchanged, and otherwise the model."""
    store = store_of(editor)
    files = source_files(store.original)
    return files[0] if files and not editor.steps and store.base is store.original else editor.to_proto()


@action()
def report(context: Context) -> str:
    if context.check is None:
        raise SurgeryError("There is no report yet. Check parity first.")
    return context.check.result.to_html()


@action(in_background=True, redraws=True)
def export(
    context: Context,
    job: Job,
    path: str,
    opset: int,
    target: str,
    overwrite: bool = False,
    inline: bool = False,
    force: bool = False,
    ncnn_files: bool = False,
) -> dict[str, Any]:
    """The verdict and the files written, or else the files that `overwrite` would replace."""
    editor, path = context.editor, path.strip()
    if not path:
        raise SurgeryError("Give the path of a file to write, such as fused.onnx.")
    existing = _in_the_way(editor, path)
    if existing and not overwrite:
        return {"existing": [str(file) for file in existing]}
    dropped = editor.set_opset(opset) if opset != editor.opset else []
    dropped += editor.set_target(target) if target != editor.target else []
    if dropped:
        names = ", ".join(sorted({step.title for step in dropped}))
        raise SurgeryError(
            f"Nothing was written yet: with this opset and target, {len(dropped)} of your steps no longer apply "
            f"({names}) and were taken back. Export again to go on without them, or undo."
        )
    revision = context.store.revision
    found = editor.export(
        path, inline, force, overwrite, ncnn_files=ncnn_files, progress=job.progress, cancel=job.cancel
    )
    context.check, context.export_path = Measured(found, revision), path
    return parity_result(context) | {"written": found.written}


def _in_the_way(editor: Editor, path: str) -> list[Path]:
    """The files that an export would replace. The source is not among them, since export refuses that outright."""
    stem = path[:-5] if path.lower().endswith(".onnx") else path
    names = [os.path.expanduser(name) for name in (path, *(stem + suffix for suffix in _BESIDE))]  # noqa: PTH111
    files = [Path(name).absolute() for name in names if os.path.isfile(name)]  # noqa: PTH113
    sources = [source for source in source_files(store_of(editor).original) if source.exists()]
    return [] if any(file.samefile(source) for file in files for source in sources) else files


@action(in_background=True)
def cancel(context: Context, job: Job, name: str) -> None:
    """In the background, because the job to stop may hold the store's lock."""
    context.cancel(name)

"""Actions that run models: a card's evidence, the parity check and the export."""

from __future__ import annotations

import concurrent.futures
import os
from pathlib import Path
from typing import Any

from surgery.editor import Editor, store_of
from surgery.errors import SurgeryError
from surgery.graph import Source, source_files
from surgery.run.settings import Settings
from surgery.ui.actions.registry import action
from surgery.ui.context import Context, Job, Measured
from surgery.ui.history import unless_agreed
from surgery.ui.state import parity_result
from surgery.ui.wording import for_page

_BESIDE = (".parity.html", ".parity.json", ".recipe.json")
FOLLOW_SECONDS = 0.25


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
    return {"verdict": found.verdict, "reason": for_page(found.reason)}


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
def report(context: Context, of_export: bool = False) -> dict[str, Any]:
    if (check := context.export_check if of_export else context.check) is None:
        raise SurgeryError("There is no report yet. Check parity first.")
    return {"page": check.result.to_html(), "stale": check.revision != context.store.revision}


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
    dropping: str = "",
) -> dict[str, Any]:
    """The verdict and the files written. Or else a question: the files to overwrite, or the steps to do without.

    Another opset or target is tried on a copy of the review, which takes them over only once the model is written.
    """
    from surgery.deploy.export import export as write

    editor, store, path = context.editor, context.store, path.strip()
    context.is_export_unseen = True
    if not path:
        raise SurgeryError("Give the path of a file to write, such as fused.onnx.")
    existing = _in_the_way(editor, path)
    if existing and not overwrite:
        return {"existing": [str(file) for file in existing]}
    job.progress(0, 0, "Preparing")
    with store.lock:
        start = store.snapshot()
        chosen = {"opset": opset, "target": target}
        options = {name: value for name, value in chosen.items() if str(value) != str(getattr(editor, name))}
    trial = start.transaction() if options else None
    if trial is not None and (question := unless_agreed(trial.set_options(**options), dropping)):
        return question
    settings = Settings(progress=job.progress, cancel=job.cancel, ncnn_files=ncnn_files)
    snapshot = start if trial is None else start.after(trial)
    found = write(snapshot, path, settings, inline=inline, force=force, overwrite=overwrite, parity=True)
    context.downloads.offer(found.files)
    with store.lock:
        adopted = trial is not None and found.written and store.revision == start.revision
        if trial is not None and adopted:
            store.commit(trial, start, "the export")
        check = Measured(found, store.revision if adopted else start.revision)
        context.export_check, context.export_path = check, path
        if trial is None or adopted:
            context.check = check
        return parity_result(context, check) | {
            "adopted": adopted,
            "keptEarlier": not found.written and any(file.name == Path(path).name for file in existing),
            "request": {"path": path, **chosen, "inline": inline, "ncnn_files": ncnn_files, "dropping": dropping},
        }


def _in_the_way(editor: Editor, path: str) -> list[Path]:
    """The files that an export would replace. The source is not among them, since export refuses that outright."""
    stem = path[:-5] if path.lower().endswith(".onnx") else path
    names = [os.path.expanduser(name) for name in (path, *(stem + suffix for suffix in _BESIDE))]  # noqa: PTH111
    files = [Path(name).absolute() for name in names if os.path.isfile(name)]  # noqa: PTH113
    sources = [source for source in source_files(store_of(editor).original) if source.exists()]
    return [] if any(file.samefile(source) for file in files for source in sources) else files


@action(in_background=True)
def running(context: Context, job: Job) -> list[str]:
    """For a page that has just been loaded: the actions under way that show progress, and an export it has missed."""
    jobs = dict(context.newest_jobs)
    names = {name for name, it in jobs.items() if it.last_progress and not it.outcome.done() and name != "follow"}
    return sorted(names | {"export"} if context.is_export_unseen else names)


@action(in_background=True)
def saw_export(context: Context, job: Job) -> None:
    context.is_export_unseen = False


@action(in_background=True, redraws=True)
def follow(context: Context, job: Job, name: str) -> object:
    """Pass on the progress of an action that another page started, and end as it does."""
    if name == "follow" or (followed := context.newest_jobs.get(name)) is None:
        raise SurgeryError("That work is no longer running.")
    while concurrent.futures.wait([followed.outcome], FOLLOW_SECONDS).not_done:
        if followed.last_progress is not None:
            job.progress(*followed.last_progress)
    return followed.outcome.result()


@action(in_background=True)
def cancel(context: Context, job: Job, name: str) -> None:
    """In the background, because the job to stop may hold the store's lock."""
    context.cancel(name)

"""The models of one workbench: the one on show, those set aside with their decisions, and the ways to open another."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from surgery.editor import Editor
from surgery.errors import SurgeryError
from surgery.graph import Source
from surgery.ui import folders
from surgery.ui.actions.registry import Actions
from surgery.ui.channel import WithBytes
from surgery.ui.context import Context, Job
from surgery.ui.downloads import CHUNK_BYTES, Downloads
from surgery.ui.uploads import Uploads

FOR_ANY_MODEL = ("target", "strategy", "rules")  # The other options of `surgery.open` describe one model.
ACTIONS = Actions()  # These get the Session in place of a Context, and run without the store's lock.


class Session:
    def __init__(self, options: dict[str, Any], show: Callable[[Context, int, bool], None]) -> None:
        """`options` are those of `surgery.open`. `show(context, number, in_parts)` draws a model."""
        self.current: Context | None = None
        self.aside: dict[int, Context] = {}
        self.uploads, self.downloads = Uploads(), Downloads()
        self.folder = ""  # the last one that was browsed
        self.opening: Job | None = None
        self._number = 0  # of the current model. It is a new one after each switch.
        self._options, self._show = options, show
        self._lock = threading.RLock()

    @property
    def context(self) -> Context:
        if self.current is None:
            raise SurgeryError("No model is open yet. Open one in the workbench, or pass one to surgery.show().")
        return self.current

    def context_at(self, number: object) -> Context:
        """The current model, for a request that was made about it. A click on the last model must not edit this one."""
        with self._lock:
            if number not in (None, self._number):
                raise SurgeryError("Another model has been opened meanwhile, so this was not done.")
            return self.context

    def open(self, source: Source, job: Job) -> None:
        job.progress(0, 0, "Reading the model")
        editor = Editor(source, **self._options)
        if job.cancel.is_set():
            raise SurgeryError("Opening was stopped.")
        self.switch_to(Context(editor, None), in_parts=True)

    def switch_to(self, context: Context, *, in_parts: bool) -> None:
        """Show another model. The last one stays in memory if it has decisions, or work under way."""
        context.uploads, context.downloads = self.uploads, self.downloads
        with self._lock:
            self._show(context, self._number + 1, in_parts)
            self.aside = {number: other for number, other in self.aside.items() if other is not context}
            if (last := self.current) is not None:
                if _is_worth_keeping(last):
                    self.aside[self._number] = last
                else:
                    last.close()
            self._options = {name: value for name, value in self._options.items() if name in FOR_ANY_MODEL}
            self.current, self._number = context, self._number + 1

    def set_aside(self, number: int) -> Context:
        if number not in self.aside:
            raise SurgeryError("Another view of this workbench has gone back to that model, or closed it.")
        return self.aside[number]

    def close(self) -> None:
        for context in filter(None, (self.current, *self.aside.values())):
            context.close()
        self.uploads.close()
        self.downloads.close()


def _is_worth_keeping(context: Context) -> bool:
    is_working = any(job.last_progress and not job.outcome.done() for job in list(context.newest_jobs.values()))
    return bool(is_working or context.store.can_undo or context.store.next_redo())


@ACTIONS.register()
def browse(session: Session, folder: str = "") -> dict[str, Any]:
    """A folder on the server, which by default is the last one."""
    path = folders.typed_path(folder, session.folder)
    found = folders.listing(path if folder or path.is_dir() else Path.cwd())
    session.folder = found["trail"][-1][1]
    return found


@ACTIONS.register()
def models_aside(session: Session) -> list[dict[str, Any]]:
    return [
        {"number": number, "name": each.editor.name, "steps": len(each.store.steps)}
        for number, each in reversed(session.aside.items())
    ]


@ACTIONS.register(in_background=True)
def open_path(session: Session, job: Job, path: str) -> dict[str, Any]:
    """Open a file on the server. A folder is named back, for the page to browse."""
    session.opening = job
    found = folders.typed_path(path, session.folder)
    if os.path.isdir(found):  # noqa: PTH112  (Path's raises for a name that is too long)
        return {"folder": str(found)}
    if not os.path.lexists(found):
        raise SurgeryError(f"The server has no {found}. If that is on your own computer, drop it here.")
    session.open(found, job)
    return {}


@ACTIONS.register(in_background=True)
def open_sample(session: Session, job: Job) -> None:
    from surgery.sample_model import sample

    session.opening = job
    session.open(sample(), job)


@ACTIONS.register(in_background=True)
def open_hub(session: Session, job: Job, name: str) -> dict[str, Any]:
    """Fetch a hub file with its external weights, and open it. For a repository, name its models."""
    from surgery.ui.hub import HubFile

    session.opening, wanted = job, HubFile.parse(name)
    if not wanted.file.lower().endswith(".onnx"):
        return {"choices": [(model.file, str(model)) for model in wanted.models()]}
    model = wanted.fetch(job)
    for weights in folders.missing_weights(model):
        wanted.beside(weights).fetch(job)
    session.open(model, job)
    return {}


@ACTIONS.register()
def go_back_to(session: Session, number: int) -> None:
    session.switch_to(session.set_aside(number), in_parts=False)


@ACTIONS.register()
def close_model(session: Session, number: int) -> None:
    """Free the memory of a model that was set aside. Its decisions stay among the saved reviews."""
    context = session.set_aside(number)
    if context.autosave is not None and context.autosave.problem:
        raise SurgeryError(f"Closing {context.editor.name} would lose its decisions. {context.autosave.problem}")
    session.aside.pop(number).close()


@ACTIONS.register()
def stop_opening(session: Session) -> None:
    if session.opening is not None:
        session.opening.cancel.set()


@ACTIONS.register()
def begin_upload(session: Session, name: str) -> dict[str, Any]:
    return {"folder": session.uploads.begin(name), "chunkBytes": CHUNK_BYTES}


@ACTIONS.register()
def upload(session: Session, folder: str, name: str, offset: int, size: int, data: bytes = b"") -> None:
    session.uploads.write(folder, name, offset, size, data)


@ACTIONS.register()
def keep_upload(session: Session, folder: str) -> None:
    session.uploads.keep(folder)


@ACTIONS.register()
def discard_upload(session: Session, folder: str) -> None:
    session.uploads.discard(folder)


@ACTIONS.register(in_background=True)
def open_upload(session: Session, job: Job, folder: str, name: str) -> dict[str, Any]:
    """Open an uploaded model, or name the files of weights that it still needs."""
    session.opening, model = job, session.uploads.path(folder, name)
    missing = []
    for location in folders.missing_weights(model):
        if (loose := model.with_name(Path(location).name)).is_file():  # A dropped file comes without its subfolder.
            (model.parent / location).parent.mkdir(parents=True, exist_ok=True)
            loose.replace(model.parent / location)
        else:
            missing.append(loose.name)
    if not missing:
        session.open(model, job)
        session.uploads.keep(folder)
    return {"missing": missing}


@ACTIONS.register()
def download(session: Session, file: str, offset: int) -> WithBytes:
    size, data = session.downloads.read(file, offset)
    return WithBytes({"size": size}, data)

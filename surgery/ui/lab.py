"""`surgery lab`: JupyterLab, with the workbench already running.

JupyterLab runs no cell by itself. So before the server listens, this starts the notebook's kernel, runs the first
cell in it and saves the output. The page then attaches to that kernel just as it does after a reload.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import nbformat
from jupyter_core.utils import ensure_async
from jupyter_server.serverapp import ServerApp
from jupyterlab.labapp import LabApp
from jupyterlab_server.workspaces_handler import WorkspacesManager

from surgery.errors import SurgeryError
from surgery.graph import load
from surgery.ui.bundle import LAB_EXTENSIONS

FORMAT = 1
KERNEL_START_SECONDS = 120
_SECOND_CELL = """\
# Clicks and code share one editor. For example:
# bench.editor.approve_all()
# bench.editor.export("fused.onnx")"""


def launch(model: Path | None, jupyter_args: Sequence[str] = ()) -> int:
    """Serve JupyterLab until it is stopped, and return its exit status."""
    if model is not None:
        load(model)  # A bad file is reported here, and not as a traceback in the browser.

    class Server(ServerApp):
        is_stopping = False

        def stop(self, from_signal: bool = False) -> None:
            self.is_stopping = True
            super().stop(from_signal)

        def load_server_extensions(self) -> None:
            self.starter_app.extra_labextensions_path.append(str(LAB_EXTENSIONS))  # in case it was not installed
            self.web_app.settings["page_config_hook"] = _without_pop_ups
            super().load_server_extensions()

        def init_httpserver(self) -> None:
            try:
                self.io_loop.run_sync(lambda: _prepare(self, model, workspaces))
            except RuntimeError:
                if self.is_stopping:  # Ctrl+C came before the first cell had ended.
                    self.exit(0)
                raise
            super().init_httpserver()

    class Lab(LabApp):
        serverapp_class = Server

        @classmethod
        def get_extension_package(cls) -> str:
            return "jupyterlab"

    # Containers run as root, where Jupyter would otherwise refuse to start.
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with tempfile.TemporaryDirectory(prefix="surgery-workspaces-") as workspaces:
        ours = [f"--LabApp.workspaces_dir={workspaces}", *(["--allow-root"] if is_root else [])]
        theirs = {argument.split("=")[0] for argument in jupyter_args}
        added = [option for option in ours if option.split("=")[0] not in theirs]
        try:
            Lab.launch_instance([*added, *jupyter_args])  # type: ignore[no-untyped-call]
        except SystemExit as stop:
            return stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    return 0


def _without_pop_ups(_handler: object, page: dict[str, Any]) -> dict[str, Any]:
    """The question about news covers the Approve button, and the check for a rebuild runs Node.js for nothing."""
    disabled = [*page.get("disabledExtensions", ()), "@jupyterlab/apputils-extension:announcements"]
    return page | {"disabledExtensions": disabled, "buildCheck": False}


def starter_notebook(model: Path | None, folder: Path) -> Any:
    if model is None:
        argument = "surgery.sample()"
    else:
        model, folder = model.absolute(), folder.absolute()
        path = model.relative_to(folder) if model.is_relative_to(folder) else model
        argument = repr(path.as_posix())
    sources = [f"import surgery\n\nbench = surgery.show({argument})\nbench", _SECOND_CELL]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]  # type: ignore[no-untyped-call]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel, "surgery": {"version": FORMAT}})  # type: ignore[no-untyped-call]


def claim_path(folder: Path, stem: str, notebook: Any) -> Path:
    """A new file, or an earlier starter notebook whose cells nobody has touched."""
    for number in itertools.count(1):
        path = folder / f"surgery-{stem}{f'-{number}' if number > 1 else ''}.ipynb"
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            if not _is_untouched(path, notebook):
                continue
        except OSError as error:
            raise SurgeryError(
                f"Cannot create a notebook in {folder}: {error.strerror}. "
                "Run the command in a folder that you can write to, or pass --notebook-dir."
            ) from error
        break
    return path


def _is_untouched(path: Path, notebook: Any) -> bool:
    try:
        old = json.loads(path.read_bytes())
        sources = ["".join(cell["source"]) for cell in old["cells"]]
        return "surgery" in old["metadata"] and sources == [cell.source for cell in notebook.cells]
    except (OSError, ValueError, KeyError, TypeError):
        return False


async def _prepare(server: ServerApp, model: Path | None, workspaces: str) -> None:
    folder = Path(server.root_dir)
    notebook = starter_notebook(model, folder)
    name = claim_path(folder, "sample" if model is None else model.stem, notebook).name
    server.log.info("Opening the workbench in %s", name)
    try:
        notebook.cells[0].outputs = await _run_cell(server, name, notebook.cells[0].source)
        notebook.cells[0].execution_count = 1
    except (RuntimeError, TimeoutError) as error:
        server.log.warning("The first cell could not be run for you (%s). Run it with Shift+Enter.", error)
    for cell in notebook.cells:
        cell.metadata["trusted"] = True
    await ensure_async(server.contents_manager.save({"type": "notebook", "content": notebook}, name))  # type: ignore[no-untyped-call]
    WorkspacesManager(workspaces).save("default", json.dumps(_workspace(name)))
    server.default_url = f"/lab/tree/{quote(name)}"


async def _run_cell(server: ServerApp, name: str, source: str) -> list[Any]:
    session = await server.session_manager.create_session(name, name, "notebook", kernel_name="python3")
    kernel = server.kernel_manager.get_kernel(session["kernel"]["id"])
    await (kernel.ready if asyncio.isfuture(kernel.ready) else asyncio.wrap_future(kernel.ready))
    client: Any = kernel.client()
    outputs = []

    def collect(message: dict[str, Any]) -> None:
        if message["msg_type"] in ("execute_result", "display_data", "stream", "error"):
            outputs.append(nbformat.v4.output_from_msg(message))  # type: ignore[no-untyped-call]

    client.start_channels()
    try:
        await client.wait_for_ready(KERNEL_START_SECONDS)
        await client.execute_interactive(source, output_hook=collect, allow_stdin=False)
    finally:
        client.stop_channels()
    return outputs


def _workspace(name: str) -> dict[str, Any]:
    """A layout with the notebook open and the file browser shut, which leaves the width to the graph."""
    widget = f"notebook:{name}"
    layout = {
        "main": {"dock": {"type": "tab-area", "currentIndex": 0, "widgets": [widget]}, "current": widget},
        "left": {"collapsed": True},
        "right": {"collapsed": True},
    }
    data = {"layout-restorer:data": layout, widget: {"data": {"path": name, "factory": "Notebook"}}}
    return {"data": data, "metadata": {"id": "default"}}

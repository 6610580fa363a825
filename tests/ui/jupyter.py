"""Real JupyterLab or Notebook in real Chromium, for the browser tests, the benchmark and the pictures in the docs."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import nbformat
import psutil
from playwright.sync_api import expect, sync_playwright

from surgery.ui.bundle import LAB_EXTENSIONS

PATIENCE = 180  # seconds; generous, because a loaded machine is not a failure
OPTIONS = ["--no-browser", "--ip=127.0.0.1", "--LabApp.expose_app_in_browser=True"]
# `surgery lab` gets none of these, so that it is tested as a user starts it.
PLAIN_JUPYTER = [
    f"--LabApp.extra_labextensions_path={LAB_EXTENSIONS}",  # as installing the wheel does
    "--LanguageServerManager.autodetect=False",
    "--JupyterNotebookApp.expose_app_in_browser=True",
]
PLAIN_PAGE = {"buildCheck": False, "disabledExtensions": {"@jupyterlab/apputils-extension:announcements": True}}
# No name resolves, so a page that needs anything but its own server fails.
CHROMIUM_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
expect.set_options(timeout=PATIENCE * 1000 / 3)


@contextlib.contextmanager
def chromium():
    """The Chromium on PATH, or else the one that `playwright install chromium` gets."""
    names = [os.environ.get("SURGERY_CHROMIUM"), "chromium", "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, filter(None, names))), None)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def new_page(browser, width=1500, height=950, **options):
    """A tab, and a list that collects whatever it logs as an error."""
    page, errors = browser.new_page(viewport={"width": width, "height": height}, **options), []
    page.set_default_timeout(PATIENCE * 1000)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(f"{error}\n{error.stack}"))
    return page, errors


def faults(errors):
    """Without the one that ipywidgets logs when it misses a model by chance, which our lab extension then finds."""
    return [error for error in errors if "widget model not found" not in error]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def stop_family(process):
    """End a process and all that it has started."""
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        family = [parent, *parent.children(recursive=True)]
        parent.terminate()
        for straggler in psutil.wait_procs(family, timeout=5)[1]:
            straggler.kill()
    process.wait()


class Served:
    """A Python program that serves `url`, with every process that it starts. `command` is what follows `python -m`."""

    def __init__(self, home, command, folders, url):
        """`folders` are the environment variables that get a folder of their own under `home`."""
        self.folder, self.log, self.url = Path(home) / "work", Path(home) / "server.log", url
        self.folder.mkdir(parents=True, exist_ok=True)
        environment = os.environ | {name: str(Path(home) / name.lower()) for name in [*folders, "SURGERY_STATE_DIR"]}
        environment["PYTHONPATH"] = str(Path(__file__).parents[2])  # for tests.ui.models
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *command], cwd=self.folder, env=environment, stdout=log, stderr=log
            )

    def __enter__(self):
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                self.call("GET", "status")
                return self
            time.sleep(0.2)
        self.__exit__()
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()}")

    def __exit__(self, *_):
        stop_family(self.process)

    def call(self, method, path):
        request = urllib.request.Request(f"{self.url}/api/{path}", method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE) as response:
            return json.loads(response.read() or "null")


class Server(Served):
    """A Jupyter server with folders of its own."""

    def __init__(self, home, command=("jupyterlab",), base_url="/"):
        self.token, port = secrets.token_hex(12), free_port()
        options = [f"--port={port}", f"--IdentityProvider.token={self.token}", f"--ServerApp.base_url={base_url}"]
        if command[0] != "surgery":
            options += PLAIN_JUPYTER
            (config := Path(home, "jupyter_config_dir/labconfig")).mkdir(parents=True, exist_ok=True)
            (config / "page_config.json").write_text(json.dumps(PLAIN_PAGE))
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.append("--allow-root")
        folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
        super().__init__(home, [*command, *OPTIONS, *options], folders, f"http://127.0.0.1:{port}{base_url[:-1]}")

    def call(self, method, path):
        return super().call(method, f"{path}?token={self.token}")

    def write_notebook(self, name, source=""):
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.folder / f"{name}.ipynb")

    def new_notebook(self, browser, name="review", route=None, **page_options):
        self.write_notebook(name)
        return Notebook(self, browser, f"{route or f'lab/workspaces/{name}/tree'}/{name}.ipynb", **page_options)


class Notebook:
    """One notebook in one browser tab. `errors` collects whatever the page logs as an error."""

    def __init__(self, server, browser, route, **page_options):
        self.server = server
        self.page, self.errors = new_page(browser, **page_options)
        self.page.goto(f"{server.url}/{route}?token={server.token}")
        self.wait_for_kernel()
        self.page.evaluate("jupyterapp.shell.collapseLeft?.()")

    def wait_for_kernel(self):
        self.page.wait_for_function(f"{KERNEL}?.connectionStatus === 'connected' && {KERNEL}.status === 'idle'")
        self.page.evaluate("jupyterapp.restored.then(() => null)")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def reload(self):
        self.page.reload()
        self.wait_for_kernel()

    def save(self):
        self.command("docmanager:save")

    def clear(self):
        self.command("notebook:clear-all-cell-outputs")

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => null)", [name, arguments]
        )

    def set_cell(self, source, index=0):
        self.page.evaluate(
            """([source, index]) => {
              const notebook = jupyterapp.shell.currentWidget.content;
              const shared = notebook.model.sharedModel;
              while (shared.cells.length <= index) shared.addCell({cell_type: "code", metadata: {trusted: true}});
              shared.cells[index].setSource(source);
              notebook.activeCellIndex = index;
            }""",
            [source, index],
        )

    def run(self, source, index=0):
        """Run code in a cell, and return that cell's workbench."""
        self.set_cell(source, index)
        self.command("notebook:run-cell")
        cell = self.page.locator(".jp-Notebook .jp-CodeCell").nth(index)
        for failure in cell.locator("[data-mime-type='application/vnd.jupyter.stderr']").all_inner_texts():
            assert "Traceback" not in failure, failure
        return cell.locator(".surgery")

    def start(self, code):
        """Send code to the kernel, and do not wait for it."""
        self.page.evaluate(f"(code) => void {KERNEL}.requestExecute({{code}})", code)

    def ask(self, expression, before=""):
        """The value of a JSON-like expression in the kernel."""
        reply = self.page.evaluate(
            f"async (content) => (await {KERNEL}.requestExecute(content).done).content",
            {"code": before, "user_expressions": {"it": f"__import__('json').dumps({expression}).encode().hex()"}},
        )
        answer = reply["user_expressions"]["it"] if reply["status"] == "ok" else reply
        assert answer["status"] == "ok", "\n".join(answer["traceback"])
        return json.loads(bytes.fromhex(answer["data"]["text/plain"].strip("'")))

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {name}")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def close(self):
        kernel = self.page.evaluate(f"{KERNEL}?.id")
        self.page.context.close()
        if kernel:
            self.server.call("DELETE", f"kernels/{kernel}")

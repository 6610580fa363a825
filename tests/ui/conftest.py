"""One browser and one page serve all the browser tests of a worker. Each test draws a workbench of its own.

The page is the light one, unless the test uses the fixture `in_jupyterlab`, or SURGERY_TEST_IN_JUPYTERLAB is set.
"""

import os

import pytest

from tests.ui import jupyter
from tests.ui.light import LightNotebook
from tests.ui.page import Bench

IMPORTS = "import os, time, onnx, surgery; from surgery.editor import store_of; from tests.ui import models"


@pytest.fixture(scope="session")
def browser():
    with jupyter.chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with jupyter.Server(tmp_path_factory.mktemp("jupyter"), base_url="/user/ada/") as server:
        yield server


@pytest.fixture(scope="session")
def lab_notebook(server, browser):
    return server.new_notebook(browser, reduced_motion="reduce")


@pytest.fixture(scope="session")
def light_notebook(browser):
    notebook = LightNotebook(browser, reduced_motion="reduce")
    yield notebook
    notebook.close()


@pytest.fixture
def in_jupyterlab():
    """Makes `notebook` a real JupyterLab, behind a base URL."""


@pytest.fixture
def notebook(request, tmp_path, monkeypatch):
    """The kernel works in `tmp_path`. Any error in the page's console fails the test."""
    is_real = "in_jupyterlab" in request.fixturenames or os.environ.get("SURGERY_TEST_IN_JUPYTERLAB")
    notebook = request.getfixturevalue("lab_notebook" if is_real else "light_notebook")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("surgery.ui.workbench._is_interactive", lambda: True)
    places = f"os.chdir({str(tmp_path)!r}); os.environ['SURGERY_STATE_DIR'] = {str(tmp_path / 'state')!r}"
    notebook.ask("1", before=f"{IMPORTS}; {places}")
    notebook.errors.clear()
    yield notebook
    notebook.clear()
    assert jupyter.faults(notebook.errors) == []


@pytest.fixture
def show(notebook):
    def show(arguments="surgery.sample()", name="bench", cell=0):
        return Bench(notebook, notebook.run(f"{name} = surgery.show({arguments})\n{name}", cell), name)

    return show

"""One JupyterLab, one page and one kernel serve all the browser tests. Each test draws a workbench of its own."""

import pytest

from tests.ui import jupyter
from tests.ui.page import Bench


@pytest.fixture(scope="package")
def browser():
    with jupyter.chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with jupyter.Server(tmp_path_factory.mktemp("jupyter")) as server:
        yield server


@pytest.fixture(scope="package")
def shared_notebook(server, browser):
    notebook = server.new_notebook(browser, reduced_motion="reduce")
    imports = "import os, time, onnx, surgery; from surgery.editor import store_of; from tests.ui import models"
    notebook.ask("1", before=imports)
    return notebook


@pytest.fixture
def notebook(shared_notebook, tmp_path):
    """The kernel works in `tmp_path`. Any error in the page's console fails the test."""
    places = f"os.chdir({str(tmp_path)!r}); os.environ['SURGERY_STATE_DIR'] = {str(tmp_path / 'state')!r}"
    shared_notebook.ask("1", before=places)
    shared_notebook.errors.clear()
    yield shared_notebook
    shared_notebook.command("notebook:clear-all-cell-outputs")
    assert shared_notebook.errors == []


@pytest.fixture
def show(notebook):
    def show(arguments="surgery.sample()", name="bench", cell=0):
        return Bench(notebook, notebook.run(f"{name} = surgery.show({arguments})\n{name}", cell), name)

    return show

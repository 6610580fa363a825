from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests import corpus, decoders

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
# A notebook that is not listed needs no model, or gets its own from the hub.
MODELS = {
    "squeeze_excitation": "ppocr_v3_det",
    "deployment": "minilm",
    "targets": "ppocr_v3_det",
    "quantize": "ppocr_v3_rec",
}


@pytest.mark.real
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("SURGERY_MODEL", str(corpus.path(MODELS[path.stem])) if path.stem in MODELS else "")
    if path.stem == "decoder":  # its own model takes minutes to export
        monkeypatch.setenv("SURGERY_MODEL", str(decoders.exported(tmp_path)))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("text/html" in output.get("data", ()) for output in outputs)
    assert [output.text for output in outputs if output.get("name") == "stderr" and "Traceback" in output.text] == []

"""What the workbench does in Python, with no browser."""

import json
import subprocess
import sys

import numpy as np
import onnx_ir as ir
import pytest

import surgery
from surgery.analysis import costs
from surgery.editor import store_of
from surgery.graph import load
from surgery.ui import bundle, details, lab
from tests import text_models
from tests.ui import models


def test_terminal_ipython_prints_a_summary(tmp_path):
    code = "import surgery; from IPython.display import display; display(surgery.show(surgery.sample()))"
    command = [sys.executable, "-m", "IPython", f"--ipython-dir={tmp_path}", "--colors=nocolor", "-c", code]
    printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    assert "2  Squeeze-excitation" in printed
    assert "2  Linear" in printed
    assert ".approve_all()" in printed


def test_show_takes_an_editor_or_the_options_of_open_but_not_both():
    editor = surgery.open(surgery.sample())
    assert surgery.show(editor).editor is editor
    assert surgery.show(surgery.sample(), opset=17).editor.opset == 17
    with pytest.raises(surgery.SurgeryError, match="opset cannot apply"):
        surgery.show(editor, opset=17)


def test_the_saved_output_has_a_picture_and_a_summary_of_the_model_as_it_is_now():
    bench = surgery.show(surgery.sample())
    bench.editor.approve_all("squeeze-excitation")
    data, _ = bench._repr_mimebundle_()
    assert "2 done" in data["text/plain"]
    assert "Hard-swish" in data["image/svg+xml"]
    assert ">Clip<" in data["image/svg+xml"]
    assert len(json.loads(bench._state)["steps"]) == 2


def test_what_is_sent_to_the_browser_does_not_grow_with_the_weights():
    def sent(size):
        text = f"g (float[1,{size}] x, float[{size},{size}] w) => (float[1,{size}] y) {{ y = MatMul(x, w) }}"
        bench = surgery.show(text_models.model(text, weights="w"))
        return len(bench._tiles) + len(bench._state)

    assert sent(900) - sent(10) < 100


def test_a_closed_workbench_lets_go_of_its_editor():
    editor = surgery.open(surgery.sample())
    bench = surgery.show(editor)
    bench.close()
    editor.approve_all()
    assert bench._publisher._timer is None


def test_flops_follow_the_shapes_and_survive_fusion():
    text = """g (float[N,3,8,8] x, float[6,3,3,3] w, float[6,5] m, float[5] b) => (float[N,6,6,5] y) {
      [conv] c = Conv(x, w)  [product] p = MatMul(c, m)  [bias] y = Add(p, b) }"""
    editor = surgery.open(text_models.model(text, weights="w m b"))
    counted = costs.count_flops(store_of(editor).model, {"x": [2, 3, 8, 8]})
    assert counted.by_node == {"conv": 2 * (2 * 6 * 36) * 27, "product": 2 * (2 * 36 * 5) * 6, "bias": 2 * 36 * 5}
    assert editor.approve_all("linear")
    assert costs.count_flops(store_of(editor).model, {"x": [2, 3, 8, 8]}).total == counted.total
    assert costs.weight_totals(list(store_of(editor).model.graph)) == (162 + 30 + 5, 4 * 197)


@pytest.mark.parametrize(("number", "text"), [(0, "0 B"), (999, "999 B"), (999_600, "1 MB"), (1_234_567, "1.23 MB")])
def test_quantities_round_before_they_choose_a_prefix(number, text):
    assert costs.quantity(number, "B") == text


def test_weight_statistics_leave_out_what_is_not_finite_and_count_it():
    values = np.array([*range(100), np.nan, np.inf], np.float16)
    found = details.weight_details(ir.tensor(values))
    statistics = dict(found["statistics"])
    assert (statistics["Minimum"], statistics["Maximum"], statistics["Mean"]) == ("0", "99", "49.5")
    assert statistics["NaN or infinite"] == "2"
    assert sum(found["histogram"]["counts"]) == 100
    assert "values" not in found


@pytest.mark.parametrize(
    "array",
    [
        np.zeros(0, np.float32),
        np.full(99, np.nan),
        np.ones(99, bool),
        np.array([b"a", b"\xff"]),
        np.array([-1e308, 1e308] * 9),
    ],
)
def test_odd_weights_still_have_details_that_json_can_carry(array):
    tensor = ir.StringTensor(array) if array.dtype.kind == "S" else ir.tensor(array)
    found = json.loads(json.dumps(details.weight_details(tensor), allow_nan=False))
    assert found["statistics"][0] == ["Elements", str(array.size)]


def test_a_node_has_the_documentation_of_its_opset():
    model = load(models.layers(1))
    found = details.node_details(model.graph[0], model)
    assert found["documented"] == "Softmax, since opset 13"
    assert "normalized exponential" in found["documentation"]


def test_the_bundle_holds_every_module_and_imports_nothing():
    script = bundle.script()
    assert script.count("= (() => {\n") == len(list(bundle.STATIC.rglob("*.js")))
    assert [line[:14] for line in script.splitlines() if line.startswith(("import ", "export "))] == ["export default"]


def test_lab_never_takes_a_notebook_that_someone_has_written_in(tmp_path):
    notebook = lab.starter_notebook(tmp_path / "it's.onnx", tmp_path)
    assert 'surgery.show("it\'s.onnx")' in notebook.cells[0].source
    (tmp_path / "surgery-det.ipynb").write_text("mine")
    ours = lab.claim_path(tmp_path, "det", notebook)
    assert ours.name == "surgery-det-2.ipynb"
    ours.write_text(json.dumps(notebook))
    assert lab.claim_path(tmp_path, "det", notebook) == ours
    ours.write_text(json.dumps(notebook).replace("# bench.editor.approve_all()", "bench.editor.approve_all()"))
    assert lab.claim_path(tmp_path, "det", notebook).name == "surgery-det-3.ipynb"
    assert (tmp_path / "surgery-det.ipynb").read_text() == "mine"


def test_lab_refuses_a_bad_model_before_it_starts_anything(tmp_path):
    with pytest.raises(surgery.SurgeryError, match="missing"):
        lab.launch(tmp_path / "missing.onnx", [])

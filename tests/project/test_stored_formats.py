"""What earlier releases wrote still opens, whole. Never edit a file in stored/: add the next version beside it."""

import json
from pathlib import Path

import pytest

import surgery
from tests.parity.models import norm
from tests.text_models import model, ops

STORED = Path(__file__).with_name("stored")
UNREAD_LINEAR = """g (float[2,4] x, float[4,4] w, float[4] b) => (float[2,4] y) {
    product = MatMul(x, w)  kept = Add(product, b)  unread = Neg(x)  y = Relu(x)
}"""


@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_a_parity_report(verdict):
    file = STORED / f"version_1.{verdict}.parity.json"
    report, stored = surgery.Report.load(file), json.loads(file.read_bytes())
    assert report.verdict == report.outputs[0].verdict == verdict
    assert stored.items() <= report.to_dict().items()
    assert report.to_json() == file.read_text("utf-8")
    assert stored["after"]["files"][0]["sha256"] in report.to_html()


def test_a_report_with_an_error_without_bound_comes_back_the_same(tmp_path):
    report = surgery.compare(norm(), norm("HardSigmoid<alpha=0.2>", "Log"))
    (tmp_path / "report.json").write_text(report.to_json())
    loaded = surgery.Report.load(tmp_path / "report.json")
    assert loaded.outputs[0].error == report.outputs[0].error == float("inf")
    assert loaded.to_html() == report.to_html()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "has version 2"),
        (lambda text: text[:900], "line \\d+, column \\d+: the file is cut off"),
        (lambda text: text.replace('"outputs"', '"results"'), "at the top: .*missing required field `outputs`"),
        (lambda text: text.replace('"runs": ', '"runs": "x", "was": '), r"json, at steps\[0\].runs: expected `int`"),
        (lambda text: "[]", "report.json is not a parity report.*Pass the .parity.json"),
    ],
)
def test_a_newer_or_damaged_report_is_refused(change, message, tmp_path):
    (tmp_path / "report.json").write_text(change((STORED / "version_1.pass.parity.json").read_text()))
    with pytest.raises(surgery.SurgeryError, match=message):
        surgery.Report.load(tmp_path / "report.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_report_opens_as_other_programs_save_it_and_with_keys_of_a_later_release(encoding, tmp_path):
    text = (STORED / "version_1.pass.parity.json").read_text("utf-8")
    changed = text.replace('"seed": 0', '"seed": 0.0').replace('"verdict"', '"later": NaN, "verdict"')
    (tmp_path / "report.json").write_text(changed, encoding, newline="\r\n")
    assert surgery.Report.load(tmp_path / "report.json").to_json() == text


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"min": [1, "n"], "max": [1, 2]}, r"r.json, at tensors\['y'\].min\[1\]: expected `int`"),
        ({"min": [1], "max": [1, 2]}, r"r.json, at tensors\['y'\]: .*differ in rank"),
    ],
)
def test_damaged_shape_ranges_name_the_tensor(found, message, tmp_path):
    data = json.loads((STORED / "version_1.shapes.json").read_bytes()) | {"tensors": {"y": found}}
    (tmp_path / "r.json").write_text(json.dumps(data))
    with pytest.raises(surgery.SurgeryError, match=message):
        surgery.open(norm()).load_ranges(tmp_path / "r.json")


def test_a_recipe_whose_clean_up_spares_a_place():
    file, editor = STORED / "version_2.recipe.json", surgery.open(model(UNREAD_LINEAR, weights="w b"))
    editor.replay(file)
    assert ops(editor.to_proto()) == ["MatMul", "Add", "Relu"]
    assert [proposal.id for proposal in editor.rejected] == ["linear@kept"]
    assert editor.recipe() == json.loads(file.read_bytes())


def test_a_recipe_that_spares_nothing_is_still_version_1():
    editor = surgery.open(model(UNREAD_LINEAR, weights="w b"))
    editor.approve("dead-code@*")
    assert editor.recipe()["version"] == 1


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"approve": "dead-code@*", "except": "kept"}, "must be a list"),
        ({"approve": "linear@kept", "except": ["kept"]}, "belongs only beside an id that ends in"),
        ({"reject": "dead-code@*", "except": ["kept"]}, "does not belong beside 'reject'"),
    ],
)
def test_a_misplaced_except_is_refused(step, message):
    with pytest.raises(surgery.SurgeryError, match=f"step 1: .*{message}"):
        surgery.open(norm()).replay({"format": "surgery-recipe", "version": 2, "steps": [step]})


def test_an_exported_model_and_its_shape_ranges():
    editor = surgery.open(STORED / "version_1.onnxtxt")
    assert [function.domain for function in editor.to_proto().functions] == ["surgery"]
    assert surgery.compare(norm(), editor.to_proto()).verdict == "pass"
    ranges = editor.load_ranges(STORED / "version_1.shapes.json")
    assert (ranges["y"].min, ranges["y"].max, ranges.stale) == ((1, 1, 8), (3, 3, 8), False)

"""What earlier releases wrote still opens, whole. Never edit a file in stored/: add the next version beside it."""

import json
from pathlib import Path

import pytest

import surgery
from tests.parity.models import norm

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_a_parity_report(verdict):
    file = STORED / f"version_1.{verdict}.parity.json"
    report, stored = surgery.Report.load(file), json.loads(file.read_bytes())
    assert report.verdict == report.outputs[0].verdict == verdict
    assert stored.items() <= report.to_dict().items()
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
        (lambda text: text[:900], "not a whole parity report"),
        (lambda text: text.replace('"outputs"', '"results"'), "not a whole parity report"),
        (lambda text: "[]", "not a whole parity report"),
    ],
)
def test_a_newer_or_damaged_report_is_refused(change, message, tmp_path):
    (tmp_path / "report.json").write_text(change((STORED / "version_1.pass.parity.json").read_text()))
    with pytest.raises(surgery.SurgeryError, match=message):
        surgery.Report.load(tmp_path / "report.json")


def test_an_exported_model_and_its_shape_ranges():
    editor = surgery.open(STORED / "version_1.onnxtxt")
    assert [function.domain for function in editor.to_proto().functions] == ["surgery"]
    assert surgery.compare(norm(), editor.to_proto()).verdict == "pass"
    ranges = editor.load_ranges(STORED / "version_1.shapes.json")
    assert (ranges["y"].min, ranges["y"].max, ranges.stale) == ((1, 1, 8), (3, 3, 8), False)

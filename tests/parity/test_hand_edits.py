"""A hand edit has evidence of its own, and the steps around it are still judged rightly."""

import pytest

import surgery
from tests.parity.models import first_failure, gate_rule, norm
from tests.text_models import model

CHAIN = """g (float[N,4] x) => (float[N,4] y) {
  [first] h = Tanh(x)  [gate] a = HardSigmoid<alpha=0.2>(h)  [last] y = Neg(a) }"""


def test_an_edit_that_changes_results_is_measured_at_the_outputs_and_names_its_node():
    editor = surgery.open(model(CHAIN))
    found = editor.evidence(editor.set_attribute("gate", "alpha", 0.4))
    assert (found.verdict, found.tensor, found.nodes) == ("measured", "y", ("gate",))
    assert found.error > 0.1
    assert editor.parity().steps[0].evidence.error == found.error


def test_an_edit_that_brings_in_nan_fails():
    editor = surgery.open(model(CHAIN))
    step = editor.replace("gate", "Sqrt")
    assert editor.evidence(step).verdict == "fail"
    assert first_failure(editor.parity())["id"] == step.id


def test_an_edit_may_change_a_shape_inside_the_model():
    text = "g (float[2,4] x) => (float y) { [turn] h = Transpose(x)  y = ReduceMax<keepdims=0>(h) }"
    editor = surgery.open(model(text))
    found = editor.evidence(editor.set_attribute("turn", "perm", [0, 1]))
    assert (found.verdict, found.error) == ("measured", 0)
    assert editor.parity().verdict == "pass"


def test_an_exact_edit_that_drops_an_output_passes():
    editor = surgery.open(model(CHAIN))
    assert editor.evidence(editor.delete("last")).verdict == "pass"
    assert editor.parity().verdict == "pass"


def test_an_exact_edit_is_run_as_a_region():
    editor = surgery.open(norm())
    found = editor.evidence(editor.fuse(["centre", "square"], "Squared"))
    assert (found.verdict, set(found.nodes)) == ("pass", {"centre", "square"})
    assert (found.runs, found.tensor) == (1, "d")  # the same op for op, so one run of the region is enough


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.001, "fail")])
def test_a_rewrite_after_an_edit_is_checked_on_the_edited_tensors(factor, verdict):
    editor = surgery.open(model(CHAIN), rules=gate_rule(factor))
    editor.replace("first", "Sin")
    editor.approve("gate@a")
    report = editor.parity()
    assert report.verdict == verdict
    assert [step.evidence.verdict for step in report.steps[:2]] == ["measured", verdict]

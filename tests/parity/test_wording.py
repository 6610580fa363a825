"""No verdict depends on the words of a message, or on what a rule or a tensor is called."""

import ast
from pathlib import Path

import numpy as np
import pytest

import surgery
from surgery.run import measure
from surgery.run.measure import Fault
from tests.parity.models import edited, gate_rule, norm
from tests.text_models import model

PACKAGE = Path(surgery.__file__).parent
ONES, WITH_NAN = np.ones(2, np.float32), np.array([1, np.nan], np.float32)
GATE = "g (float[N,4] x) => (float[N,4] y) { y = HardSigmoid<alpha=0.2>(x) }"
PROSE = {"reason", "problem", "fault", "fault_text", "failure", "doubt", "message", "text", "title"}


@pytest.mark.parametrize(
    ("want", "got", "fault", "text"),
    [
        (ONES, ONES + 1, None, ""),
        (ONES, ONES[:1], Fault.TYPE_OR_SHAPE, "float32[2] became float32[1]"),
        ({1: 0.5}, {2: 0.5}, Fault.MAP_KEYS, "the map has other keys"),
        (ONES, WITH_NAN, Fault.NEW_NON_FINITE, "1 values are NaN or Inf in the edited model only"),
        (WITH_NAN, ONES, Fault.LOST_NON_FINITE, "1 values are NaN or Inf in the original model only"),
    ],
)
def test_a_difference_names_its_fault(want, got, fault, text):
    found = measure.difference(want, got)
    assert (found.fault, found.fault_text) == (fault, text)


@pytest.mark.parametrize(
    ("op", "wording", "verdict"),
    [("Log", "something else", "fail"), ("Relu", "values are NaN or Inf in the edited model", "pass")],
)
def test_an_approximation_fails_for_a_new_nan_whatever_the_message_says(op, wording, verdict, monkeypatch):
    monkeypatch.setattr(measure.Difference, "fault_text", wording)

    @surgery.rule(surgery.op.HardSigmoid(surgery.var("x")), exact=False)
    def rough(match, build, x):
        return getattr(build.op, op)(x)

    editor = surgery.open(model(GATE), rules=rough)
    editor.approve("rough@y")
    report = editor.parity()
    assert report.verdict == verdict
    assert wording in report.reason


@pytest.mark.parametrize("name", ["stretch", "alignment", "region"])
def test_a_rule_may_have_the_name_of_one_of_paritys_own_checks(name):
    def report(factor):
        editor = surgery.open(model(GATE), rules=gate_rule(factor, name))
        editor.approve_all(name)
        return editor.parity()

    right, usual = report(1), edited(model(GATE), 1).parity()
    assert (right.reason, right.basis) == (usual.reason, ["outputs", "steps"])
    assert "Regions that agree" not in right.to_html()
    assert report(1.1).reason.startswith(f"Step {name}@y ")


def test_regions_of_two_files_are_shown_as_regions():
    report = surgery.compare(norm(), norm("Pow(d, two)", "Mul(d, d)"))
    assert "Regions that agree" in report.to_html()


def searches_in_prose(source):
    def is_prose(node):
        return isinstance(node, ast.Attribute) and node.attr in PROSE

    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            worded = any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in sides)
            if worded and any(map(is_prose, sides)):
                yield ast.unparse(node)
        elif isinstance(node, ast.Attribute) and node.attr in ("startswith", "endswith") and is_prose(node.value):
            yield ast.unparse(node)


def test_no_code_searches_a_message():
    assert list(searches_in_prose('"NaN" in worst.fault or one.reason.startswith("On")'))
    files = [*(PACKAGE / "parity").rglob("*.py"), *(PACKAGE / "run").rglob("*.py")]
    assert [found for file in files for found in searches_in_prose(file.read_text("utf-8"))] == []

"""A step is aimed at as a region of `compare` is, also where trials are costly."""

import numpy as np
import pytest

import surgery
from surgery import op, rule, var
from tests.text_models import model

BOUNDED = """g (float[N,8] x) => (float[N,8] y) <float bound = {{5000}}> {{
    h = {first}(x) m = Min(h, bound) y = Neg(m) }}"""
CAPPED = """g (float[N,S,8] x) => (float[N,1,8] y) <int64[1] start = {0}, int64[1] end = {512}, int64[1] axis = {1}> {
    s = Slice(x, start, end, axis) y = ReduceMean<axes=[1]>(s) }"""


def unbounded(exact):
    return rule(op.Min(var("x"), var("bound")), name="edit", exact=exact)(lambda match, build: match.root.inputs[0])


@rule(op.Slice(var("x"), var("start"), var("end"), var("axes")), name="edit")
def shorter(match, build):
    return build.op.Slice(match.root.inputs[0], np.array([0]), np.array([256]), np.array([1]))


def checked(text, edit):
    editor = surgery.open(model(text), rules=edit)
    (proposal,) = [each for each in editor.proposals if each.rule == "edit"]
    evidence = editor.evidence(proposal)
    editor.approve(proposal)
    return evidence, editor.parity()


@pytest.mark.parametrize(
    ("text", "edit", "place"),
    [(BOUNDED.format(first="Neg"), unbounded(True), "above 5000"), (CAPPED, shorter, "257")],
    ids=["value", "size"],
)
def test_a_wrong_step_fails_where_ordinary_inputs_do_not_reach(text, edit, place):
    evidence, report = checked(text, edit)
    assert (evidence.verdict, report.verdict) == ("fail", "fail")
    assert place in evidence.reason
    assert report.to_dict()["first_failure"]["rule"] == "edit"


def test_dropping_a_bound_that_cannot_be_reached_passes():
    evidence, report = checked(BOUNDED.format(first="Tanh"), unbounded(True))
    assert (evidence.verdict, report.verdict) == ("pass", "pass")


def test_a_step_that_changes_results_is_measured_where_it_does():
    evidence, report = checked(BOUNDED.format(first="Neg"), unbounded(False))
    assert evidence.verdict == "measured"
    assert evidence.error > 0.1
    assert "above 5000" in report.reason


def test_nothing_is_said_to_move_by_0():
    evidence, report = checked(BOUNDED.format(first="Tanh"), unbounded(False))
    assert "moves by 0" not in evidence.reason + report.reason


def test_a_limit_on_the_batch_is_found_where_a_sample_is_large():
    text = """g (float[N,3,H,W] x, float[64,3,1,1] w) => (float[N,64,H,W] y)
        <int64 first = {{0}}, int64 most = {{5}}, float zero = {{0}}> {{ c = Conv(x, w) {nodes} }}"""
    added = "s = Shape(c) n = Gather(s, first) large = Greater(n, most) z = Where(large, zero, c) y = Neg(z)"
    report = surgery.compare(*(model(text.format(nodes=nodes), weights="w") for nodes in ("y = Neg(c)", added)))
    assert report.verdict == "fail", report.reason

"""The account of what differs: each difference is listed and settled, and another spelling is none."""

import numpy as np
import pytest

import surgery
from surgery.editor import store_of
from surgery.graph import load
from surgery.parity.align.pairing import Matcher
from surgery.parity.differences.account import node_differences
from surgery.parity.differences.unexplained import explains
from surgery.run.reading import read
from tests.parity.models import edited, first_failure, norm
from tests.parity.pairs import BRANCH, CHANGES, SPELLINGS, plain, with_metadata, with_weights
from tests.text_models import model


def listed(a, b):
    matcher = Matcher(read(load(a), inline=True), read(load(b), inline=True))
    return node_differences(matcher, matcher.pair())


def states(report):
    return {(each.kind, each.state) for each in report.differences}


@pytest.mark.parametrize("name", SPELLINGS)
def test_another_spelling_is_no_difference(name):
    a, b = SPELLINGS[name]
    assert listed(a, b) == listed(b, a) == []
    report = surgery.compare(a, b)
    assert (report.verdict, report.steps) == ("pass", [])


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_listed_and_fails_in_its_place(name):
    a, b, kind, place = CHANGES[name]
    report = surgery.compare(a, b)
    found = [each for each in report.differences if each.place]
    assert {(each.kind, each.state) for each in found} == {(kind, "failed")}
    assert all(place in each.place and each.region == first_failure(report)["id"] for each in found)
    assert {each.node for each in found} <= {*first_failure(report)["nodes"]}


def test_changes_far_apart_leave_the_ops_between_them_paired():
    chain = [f"t{i + 1} = {'Sin' if i % 3 else 'Cos'}(t{i})" for i in range(30)]
    other = [line.replace("t", "u") for line in chain]
    other[5], other[20] = "k = Abs(u5)  u6 = Sin(k)", "u21 = Identity(u20)"
    a = plain(f"t0 = Neg(x)  {'  '.join(chain)}  y = Add(t30, z)")
    b = plain(f"u0 = Neg(x)  {'  '.join(other)}  y = Add(z, u30)")
    assert sorted((each.change, each.place[:3]) for each in listed(a, b)) == [("added", "Abs"), ("removed", "Sin")]


def test_the_rows_of_a_weight_are_named():
    text, table = "g (int64[N] i) => (float[N,3] y) { y = Gather(t, i) }", np.ones((500, 3), "f4")
    other = table.copy()
    other[[101, 340], 1] = np.nan
    (found,) = listed(with_weights(text, t=table), with_weights(text, t=other))
    assert (found.kind, found.subject, found.rows) == ("weight", "t", (101, 340))
    assert listed(with_weights(text, t=other), with_weights(text, t=other.copy())) == []


SIZES = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] four = {4}, int64[1] cap = {300}, int64[2] rows = {-1, 4}"


def test_equal_symbolic_sizes_and_constants_are_proofs():
    a = plain("s = Shape(x)  n = Gather(s, zero)  t = Concat<axis=0>(n, four)  r = Reshape(x, t)  y = Sin(r)", SIZES)
    report = surgery.compare(a, plain("r = Reshape(x, rows)  y = Sin(r)", SIZES))
    assert (report.verdict, report.steps, states(report)) == ("pass", [], {("op", "proved")})


def test_a_reshape_that_keeps_the_shape_needs_no_run():
    tail = "y = Add(zeros, z)"
    report = surgery.compare(
        plain(f"s = Shape(x)  r = Reshape(x, s)  zeros = Sub(r, x)  {tail}"), plain(f"zeros = Sub(x, x)  {tail}")
    )
    assert (report.verdict, report.steps) == ("pass", [])


@pytest.mark.parametrize("change", ["m = Min(n, cap)", "m = Mod(n, cap)"])
def test_sizes_that_agree_on_the_feeds_are_no_proof(change):
    text = "g (float[N,4] x) => (float[?,4] y) <%s> { n = Shape<end=1>(x)  %s  s = Slice(x, zero, m)  y = Sin(s) }"
    report = surgery.compare(model(text % (SIZES, "m = Identity(n)")), model(text % (SIZES, change)))
    assert [output.verdict for output in report.outputs] == ["pass"]
    assert states(report) == {("op", "failed")}


def test_a_failure_is_not_lost_in_a_larger_region():
    body = "a = Sin(z)  %s  s = Add(c, a)  y = Mul(s, a)"
    report = surgery.compare(plain(body % "c = Identity(x)"), plain(body % "c = Min(x, k)", "float k = {5000}"))
    assert first_failure(report)["edited_nodes"][0].startswith("Min")


def test_a_change_that_the_outputs_do_not_show_is_aimed_at():
    editor = surgery.open(plain("c = Min(x, k)  y = Add(c, z)", "float k = {5000}"))
    editor.set_weight("k", np.float32(6000))
    report = editor.parity()
    assert (report.verdict, report.steps[0].evidence.verdict) == ("pass", "measured")
    assert report.steps[0].evidence.error > 0
    assert "moves by 0" not in report.to_json()


def test_a_change_in_a_branch_that_no_feed_takes_is_checked_there():
    text = BRANCH.replace(", bool c", "").replace(
        "{ [NAME]", "<float k = {1e9}> { m = ReduceMax<keepdims=0>(x)  c = Equal(m, k)"
    )
    assert first_failure(surgery.compare(model(text), model(text.replace("Sin", "Cos"))))["nodes"][0].startswith("Sin")
    assert (
        surgery.compare(model(text), model(text.replace("a = Sub(u, v)", "n = Neg(v)  a = Add(u, n)"))).verdict
        == "pass"
    )


LAYER = "g (float[N,8] x, float[8,4] w) => (float[N,4] y) { [product] y = MatMul(x, w) }"
WEIGHTS = np.random.default_rng(0).standard_normal((3, 8, 4)).astype("f4")
FEED = {"x": np.ones((2, 8), "f4")}


@pytest.mark.parametrize("inputs", [None, FEED, FEED | {"w": WEIGHTS[0]}])
def test_each_model_runs_with_its_own_defaults(inputs):
    report = surgery.compare(with_weights(LAYER, w=WEIGHTS[0]), with_weights(LAYER, w=WEIGHTS[1]), inputs=inputs)
    assert first_failure(report)["nodes"] == ["product"]
    assert states(report) == {("default", "failed"), ("weight", "failed")}


def test_a_changed_default_that_the_users_inputs_override_stays_open():
    a, b = with_weights(LAYER, w=WEIGHTS[0]), with_weights(LAYER, w=WEIGHTS[1])
    report = surgery.compare(a, b, inputs=FEED | {"w": WEIGHTS[2]})
    assert (report.verdict, states(report)) == ("inconclusive", {("default", "open")})
    assert "default of 'w'" in report.reason


def test_gained_inputs_and_defaults_are_accounted_for():
    fixed, listing = with_weights(LAYER.replace(", float[8,4] w", ""), w=WEIGHTS[0]), with_weights(LAYER, w=WEIGHTS[0])
    for a, b, kind in (fixed, listing, "input"), (listing, fixed, "input"), (model(LAYER), listing, "default"):
        report = surgery.compare(a, b)
        assert (report.verdict, states(report)) == ("pass", {(kind, "proved")})
        assert "'w'" in report.notes[0]
    assert surgery.compare(fixed, with_weights(LAYER, w=WEIGHTS[1])).verdict == "fail"
    assert surgery.compare(listing, model(LAYER)).interface


def test_a_new_default_of_an_editor_moves_the_output():
    editor = surgery.open(with_weights(LAYER, w=WEIGHTS[0]))
    editor.set_weight("w", WEIGHTS[1])
    assert editor.parity().steps[0].evidence.error > 0.1


@pytest.mark.parametrize(("entries", "words"), [({}, "is lost"), ({"alphabet": "<b>acb"}, "'<b>abc' → '<b>acb'")])
def test_lost_or_changed_metadata_is_in_the_report(entries, words, tmp_path):
    report = surgery.compare(with_metadata(alphabet="<b>abc"), with_metadata(**entries))
    assert report.verdict == "pass"
    assert "'alphabet'" in report.reason
    assert words in report.notes[0]
    assert "alphabet" in report.to_html()
    assert "<b>" not in report.to_html()
    (tmp_path / "r.json").write_text(report.to_json())
    assert surgery.Report.load(tmp_path / "r.json").differences == report.differences


SHARED = """g (float[batch,seq,8] src, float[batch,seq,8] tgt) => (float[batch,?,8] y)
<int64[1] z = {0}, int64[1] o = {1}> {
  s = Shape<start=1, end=2>(tgt)  k = Slice(src, z, s, o)  y = Tanh(k) }"""


def test_a_shared_size_name_is_an_assumption():
    editor = surgery.open(model(SHARED))
    editor.approve_all()
    rewired = model(SHARED.replace("(tgt)", "(src)"))
    for report in (
        editor.parity(),
        surgery.compare(model(SHARED), editor.to_proto()),
        surgery.compare(model(SHARED), rewired),
    ):
        assert "the sizes named 'seq' in 'src' and 'tgt' are equal" in report.to_dict()["assumptions"]
        assert any("'seq'" in note for note in report.notes)
    assert not surgery.compare(
        model(SHARED), model(SHARED.replace("y = Tanh(k)", "a = Tanh(k)  y = Max(a, a)"))
    ).assumptions


def test_the_steps_explain_their_result_and_nothing_else():
    editor = surgery.open(surgery.sample())
    editor.approve_all()
    start, end = read(load(surgery.sample())), read(store_of(editor).model)
    changes = [change for step in editor.steps for change in step.changes]
    assert explains(start, changes, end)
    assert not explains(start, changes[1:], end)
    name = end.used_weights[0]
    assert not explains(start, changes, end.replace(weights={**end.weights, name: read(load(norm())).weights["eps"]}))


def test_a_difference_that_no_step_explains_cannot_pass():
    editor = edited(norm(), 1)
    (node,) = (node for node in store_of(editor).model.graph if node.name == "epsilon")
    node.inputs[1].const_value = read(load(norm("1e-6", "2e-6"))).weights["eps"]
    report = editor.parity()
    assert [output.verdict for output in report.outputs] == ["pass"]
    assert (first_failure(report)["id"], first_failure(report)["nodes"][0]) == ("wiring", "epsilon")

"""Where an output holds NaN or Inf, the report names the node that first makes one."""

import numpy as np
import pytest

import surgery
from tests.text_models import model

FEED = {"x": np.array([[-1, 0, 2, 100]], np.float32)}


def graph(body):
    constants = "float low = {-inf}, float zero = {0}, bool yes = {1}"
    return model(f"g (float[1,4] x) => (float[1,4] y) <{constants}> {{ {body} }}")


MASKED = "m = Less(x, zero) w = Where(m, low, x) p = Softmax(w)"
BRANCH = (
    "then_branch = t () => (float[1,4] r) { [root] r = Sqrt(x) }, else_branch = e () => (float[1,4] s) { s = Abs(x) }"
)


@pytest.mark.parametrize(
    ("body", "origin"),
    [
        ("[root] a = Sqrt(x) b = Neg(a) y = Add(b, x)", "Sqrt 'root' first makes NaN"),
        ("[grow] a = Exp(x) y = Neg(a)", "Exp 'grow' first makes Inf"),
        ("[grow] a = Exp(x) [ratio] y = Div(a, a)", "Exp 'grow' first makes Inf, and Div 'ratio' turns it into NaN"),
        (f"{MASKED} [root] a = Sqrt(x) y = Add(p, a)", "Sqrt 'root' first makes NaN"),
        ("[shift] a = Add(x, low) y = Neg(a)", "Add 'shift' first takes Inf from the constant 'low'"),
        (f"a = If(yes) <{BRANCH}> y = Neg(a)", "Sqrt 'root' first makes NaN"),
    ],
)
def test_the_node_is_named_when_both_models_do_the_same(body, origin):
    report = surgery.compare(graph(body), graph(body), inputs=FEED)
    assert f"Output 'y' holds NaN or Inf in both models: {origin}." in report.notes


def test_the_node_is_named_on_the_side_that_has_it():
    finite, broken = graph("a = Abs(x) y = Sqrt(a)"), graph("a = Neg(x) [root] y = Sqrt(a)")
    for models, place in (((finite, broken), "the edited model"), ((broken, finite), "the original")):
        report = surgery.compare(*models, inputs=FEED)
        assert report.outputs[0].reason.endswith("; Sqrt 'root' first makes NaN")
        assert f"Output 'y' holds NaN or Inf in {place}: Sqrt 'root' first makes NaN." in report.notes


@pytest.mark.parametrize("fill", ["-inf", "inf", "nan"])
@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("t = Constant<value_float=«>() s = Sub(x, t) c = Greater(s, zero) y = Where(c, fill, x)", "1000.0", "1001.0"),
        ("c = Equal(ids, banned) w = « y = Softmax(w)", "Where(c, fill, x)", "Identity(x)"),
        ("c = Greater(x, high) w = « y = Softmax(w)", "Where(c, fill, x)", "Identity(x)"),
    ],
)
def test_a_fill_that_the_original_states_counts_on_aimed_values(body, old, new, fill):
    constants = f"float fill = {{{fill}}}, float zero = {{0}}, float high = {{1000}}, int64 banned = {{50256}}"
    text = f"g (float[2,8] x, int64[2,8] ids) => (float[2,8] y) <{constants}> {{ {body} }}"
    verdict = surgery.compare(model(text.replace("«", old)), model(text.replace("«", new))).verdict
    assert verdict == "fail" or (fill, verdict) == ("inf", "inconclusive")  # a Softmax makes each such row NaN


@pytest.mark.parametrize(("old", "new"), [(200, 201), (201, 200)])
def test_another_window_fails_under_a_mask_of_minus_infinity(old, new):
    text = """g (float[T] x) => (float[T] y)
        <float low = {-inf}, float zero = {0}, int64 start = {0}, int64 one = {1}, int64 window = {«}> {
        count = Size(x) places = Range(start, count, one) edge = Sub(count, window) far = Less(places, edge)
        mask = Where(far, low, zero) y = Add(x, mask) }"""
    report = surgery.compare(model(text.replace("«", str(old))), model(text.replace("«", str(new))))
    assert report.verdict == "fail"

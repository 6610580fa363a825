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

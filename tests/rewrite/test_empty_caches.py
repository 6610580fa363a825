"""A cache is empty on a first run, so no rule may take its length to be above 0."""

import numpy as np
import onnx
import pytest

import surgery
from surgery import graph
from surgery.graph import sizes
from surgery.rewrite import op, rule, var
from tests.running import session


def model(inputs, body):
    constants = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] heads = {3}, int64[1] width = {8}, int64 first = {0}"
    header = '<ir_version: 10, opset_import: ["": 23, "own": 1]>'
    append = '<domain: "own", opset_import: ["": 23]> Append(a, b) => (c) { c = Concat<axis=2>(a, b) }'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (float[?,?,?] y) <{constants}> {{ {body} }} {append}")


PAIR = "float[b,3,n,8] old, float[b,3,s,8] new"


@pytest.mark.parametrize(
    ("inputs", "body", "empty"),
    [
        (PAIR, "y = Concat<axis=-2>(old, new)", [("old", 2)]),
        (PAIR, "y = own.Append(old, new)", [("old", 2)]),
        (PAIR, 'y, k, v = Attention(new, new, new, "", old, old)', [("old", 2)]),
        ("float[?,3,?,8] old, float[?,3,?,8] new", "y = Concat<axis=2>(old, new)", [("old", 2)]),
        ("float[b,n,3,8] old, float[b,3,s,8] new", "t = Transpose<perm=[0,2,1,3]>(old) y = Concat<axis=2>(t, new)",
         [("old", 1)]),
        ("float[2,b,3,n,8] old, float[b,3,s,8] new", "t = Gather(old, first) y = Concat<axis=2>(t, new)", [("old", 3)]),
        ("float[b,3,past_length,8] old", "y = Relu(old)", [("old", 2)]),
        (PAIR, "y = Concat<axis=0>(old, new)", []),
        (PAIR, "y = Concat<axis=2>(old, old)", []),
        ("int64[b,s] ids, int64[b,1] end", "t = Concat<axis=1>(ids, end) y = Cast<to=1>(t)", []),
    ],
)  # fmt: skip
def test_only_the_length_of_a_cache_may_be_0(inputs, body, empty):
    values = graph.load(model(inputs, body)).graph.inputs
    assert [(v.name, axis) for v in values for axis, dim in enumerate(v.shape) if sizes.least(dim) < 1] == empty


def test_a_reshape_of_a_cache_still_takes_an_empty_one():
    original = model(
        PAIR,
        """b = Shape<start=0, end=1>(old)  n = Shape<start=2, end=3>(old)  s = Shape<start=2, end=3>(new)
        rows = Mul(b, heads)  was = Concat<axis=0>(one, rows, n, width)  now = Concat<axis=0>(one, rows, s, width)
        past = Reshape(old, was)  added = Reshape(new, now)  both = Concat<axis=2>(past, added)
        y = Squeeze(both, zero)""",
    )
    editor = surgery.open(original)
    assert editor.approve_all()
    feed = {"old": np.ones((2, 3, 0, 8), "f"), "new": np.ones((2, 3, 4, 8), "f")}
    assert session(editor.to_proto()).run(None, feed)[0].shape == (6, 4, 8)


def test_any_rule_that_would_break_on_an_empty_cache_is_a_near_miss():
    @rule(op.Relu(var("x")))
    def by_rows(match, build, x):
        """Rectify each row."""
        return build.op.Reshape(build.op.Relu(build.op.Reshape(x, [0, 0, 0, -1])), [0, 0, 0, 8])

    editor = surgery.open(model(PAIR, "a = Relu(old) b = Relu(new) y = Concat<axis=2>(old, a, b)"), rules=[by_rows])
    assert [each.id for each in editor.proposals if each.rule == "by-rows"] == ["by-rows@b"]
    assert ["empty cache" in miss.reason for miss in editor.near_misses if miss.rule == "by-rows"] == [True]

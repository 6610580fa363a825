"""Jobs share a run only when they are the same computation on the same arrays."""

import numpy as np
import onnx.parser
import onnx_ir as ir
import pytest

from surgery.run.batching import run_jobs
from surgery.run.inputs import synthetic
from surgery.run.reading import read
from surgery.run.runner import Runner

X = np.linspace(-2, 2, 2**16, dtype=np.float32)
LAYER = "k = Constant<value = float {2}>() a = LeakyRelu<alpha = 0.5>(x) y = Sub(a, k)"


def program(body, x="x", y="y"):
    text = f'<ir_version: 10, opset_import: ["": 18]> g(float[N] {x}) => (float[N] {y}) {{ {body} }}'
    return read(ir.from_proto(onnx.parser.parse_model(text)))


@pytest.fixture(scope="module")
def runner():
    with Runner() as running:
        yield running


def test_a_layer_with_other_names_shares_the_run_on_the_same_array_only(runner):
    twin = program("c = Constant<value = float {2}>() b = LeakyRelu<alpha = 0.5>(u) v = Sub(b, c)", "u", "v")
    (first,), (own, shared) = run_jobs(runner, [(program(LAYER), [{"x": X}]), (twin, [{"u": -X}, {"u": X}])])
    assert shared["v"] is first["y"]
    np.testing.assert_array_equal(own["v"], np.maximum(-X, -X / 2) - 2)


@pytest.mark.parametrize(
    ("old", "new"), [("{2}", "{3}"), ("0.5", "0.25"), ("Sub", "Add"), ("(a, k)", "(k, a)"), ("(a, k)", "(x, k)")]
)
def test_a_layer_that_differs_gets_its_own_result(runner, old, new):
    other = program(LAYER.replace(old, new))
    (first,), (second,) = run_jobs(runner, [(program(LAYER), [{"x": X}]), (other, [{"x": X}])])
    np.testing.assert_array_equal(second["y"], runner.run(other, [{"x": X}])[0]["y"])
    assert not np.array_equal(first["y"], second["y"])


def test_each_failure_names_its_own_op(runner):
    body = "s = Constant<value = int64[1] {7}>() [%s] y = Reshape(x, s)"
    (first,), (second,) = run_jobs(runner, [(program(body % name), [{"x": X}]) for name in ("one", "two")])
    assert (first.node, second.node) == ("one", "two")


def test_only_equal_draws_are_shared():
    first = synthetic.drawn({"a": X}, {"a": synthetic.ANY}, 0)["ordinary"]["a"]
    others = [synthetic.drawn({"b": X}, {"b": bounds}, seed) for bounds, seed in (((0, 1), 0), (synthetic.ANY, 1))]
    assert not any(np.array_equal(first, other["ordinary"]["b"]) for other in others)
    pair = synthetic.drawn({"a": X, "b": X}, dict.fromkeys("ab", synthetic.ANY), 0)["ordinary"]
    assert not np.array_equal(pair["a"], pair["b"])
    held = synthetic.drawn({"a": X}, {"a": synthetic.ANY}, 0)
    assert synthetic.drawn({"b": X}, {"b": synthetic.ANY}, 0)["small"]["b"] is held["small"]["a"]

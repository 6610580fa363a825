"""What ONNX Runtime lacks says nothing about a model, and what it refuses to run does."""

import onnx
import pytest

import surgery
from tests.text_models import model


def graph(body, opset=17, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "trt": 1, "com.microsoft": 1, "own": 1]>'
    return model(f"{header} g (float[1,2,4] x) => (float[A,B,C] y) {{ {body} }} {functions}")


@pytest.mark.parametrize("target", ["onnx", "onnxruntime", "tensorrt"])
def test_a_plugin_op_is_inconclusive_and_written(target, tmp_path):
    editor = surgery.open(model("g (float[2,4] x) => (float[2,4] y) { a = Neg(x) y = Relu(a) }"), target=target)
    editor.replace("y", "trt.plugins::MyPlugin")
    report = editor.export(tmp_path / "out.onnx")
    assert (report.verdict, report.written) == ("inconclusive", True)
    assert "MyPlugin" in report.reason


@pytest.mark.parametrize(
    ("body", "opset", "verdict"),
    [
        ("y = trt.Plugin(x)", 17, "inconclusive"),
        ("y = com.microsoft.BiasSoftmax<is_inner_broadcast=1>(x, x)", 17, "inconclusive"),  # for GPUs only
        ("y = Swish(x)", 25, "inconclusive"),
        ("y = Rellu(x)", 17, "fail"),
        ("y = Gelu(x)", 17, "fail"),  # which starts at opset 20
        ("a = trt.Plugin(x) y = Rellu(a)", 17, "fail"),
        ("y = And(x, x)", 17, "fail"),
        ("a = Cast<to=4>(x) b = Erf(a) y = Cast<to=1>(b)", 12, "fail"),  # the runtime has Erf, but not for uint16
    ],
)
def test_only_an_op_that_the_runtime_lacks_is_excused(body, opset, verdict):
    assert surgery.compare(graph("y = Relu(x)", opset), graph(body, opset)).verdict == verdict


def test_a_function_that_was_dropped_is_no_plugin():
    function = '<domain: "own", opset_import: ["": 17]> Gate (a) => (b) { b = Relu(a) }'
    assert surgery.compare(graph("y = own.Gate(x)", functions=function), graph("y = own.Gate(x)")).verdict == "fail"


SCATTER = """g (float[4,4] x, float[2,4] u) => (float[4,4] y) <int64[2,1] rows = {0, 2}> {
  s = Tanh(x) t = Tanh(u) a = Cast<to=TYPE>(s) b = Cast<to=TYPE>(t)
  c = ScatterND<reduction="add">(a, rows, b) y = Cast<to=1>(c) }"""


@pytest.mark.parametrize("saved", [False, True])
def test_half_precision_that_loads_and_does_not_run_fails(saved, tmp_path):
    full, half = (model(SCATTER.replace("TYPE", code), opset=18) for code in ("1", "10"))
    if saved:
        onnx.save(half, half := tmp_path / "half.onnx")
    report = surgery.compare(full, half, tolerance=0.1)
    assert report.verdict == "fail"
    assert "does not run" in report.reason
    assert surgery.compare(half, half).verdict == "pass"  # the edit is not to blame where the original does the same


def test_a_loop_whose_counter_has_one_element():
    text = """g (int64[1] n, float[3,2] x) => (float[3,2] y) {
      first = Identity(x)
      y = Loop(n, , first) <body = step (int64[1] i, bool[1] go, float[3,2] s) => (bool[1] on, float[3,2] z) {
        on = Identity(go) pair = Concat<axis=0>(i, i) shift = Cast<to=1>(pair) kept = Identity(s) z = Add(kept, shift)
      }> }"""
    editor = surgery.open(model(text, opset=13))
    editor.approve_all()
    report = editor.parity()
    assert report.verdict == "pass", report.reason
    assert not [note for note in report.notes if "could not run" in note]

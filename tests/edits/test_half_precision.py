"""`to_fp16` keeps in float32 what has to be, for a stated reason, and no more."""

import numpy as np
import onnx
import pytest

import surgery
from tests import corpus
from tests.corpus.feeds import FEEDS
from tests.corpus.score import score
from tests.history.retraining import retrained
from tests.running import as_bytes, noise, run
from tests.text_models import model, ops

HALF, FLOAT = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
MLP = """net (float[N,40] x, float[40,40] u, float[40,40] v) => (float[N,40] y) {
    [first] a = MatMul(x, u)  r = Relu(a)  [second] y = MatMul(r, v) }"""
# Adding and taking away 1000 leaves half a unit of float16 rounding, with nothing out of range.
CANCELLING = """net (float[N,40] x, float[40,40] u, float[40,40] v) => (float[N,40] y) <float k = {1000}> {
    [first] a = MatMul(x, u)  [up] b = Add(a, k)  [down] c = Sub(b, k)  t = Tanh(c)  [second] y = MatMul(t, v) }"""
X = noise(6, 40)


def error(original, editor, **feed):
    (want,), (got,) = run(original, **feed).values(), run(editor, **feed).values()
    return np.abs(got - want).max() / np.abs(want).max()


def weight_types(editor):
    return {tensor.name: tensor.data_type for tensor in editor.to_proto().graph.initializer}


def test_the_interface_stays_and_only_its_two_casts_are_added():
    editor = surgery.open(original := model(MLP, weights="u v"))
    step = editor.to_fp16()
    proto = editor.to_proto()
    assert ops(proto) == ["Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert (proto.graph.input, proto.graph.output) == (original.graph.input, original.graph.output)
    assert (weight_types(editor), step.exact, step.notes) == ({"u": HALF, "v": HALF}, False, {})
    assert 0 < error(original, editor, x=X) < 2e-3
    assert editor.parity().verdict == "pass"
    editor.undo()
    assert as_bytes(editor) == as_bytes(surgery.open(original))


def test_a_half_interface():
    editor = surgery.open(model(MLP, weights="u v"))
    editor.to_fp16(keep_io_types=False)
    assert ops(editor.to_proto()) == ["MatMul", "Relu", "MatMul"]
    assert run(editor, x=X.astype(np.float16))["y"].dtype == np.float16
    assert editor.parity().verdict == "pass"


def test_only_the_weights():
    editor = surgery.open(original := model(MLP, weights="u v"))
    editor.to_fp16(weights_only=True, keep=["second"])
    editor.approve_all()
    assert (ops(editor.to_proto()), weight_types(editor)) == (
        ["Cast", "MatMul", "Relu", "MatMul"],
        {"u": HALF, "v": FLOAT},
    )
    assert 0 < error(original, editor, x=X) < 1e-3


def test_the_search_sees_the_rounding_that_the_cpu_kernels_skip():
    editor = surgery.open(original := model(CANCELLING, weights="u v"))
    assert editor.to_fp16(budget=None).notes == {}
    assert error(original, editor, x=X) < 0.01 < editor.evidence(editor.steps[0]).error
    editor.undo()
    step = editor.to_fp16(budget=0.005)
    assert set(step.notes) == {"up", "down"}
    assert "adds an error of" in step.notes["up"]
    assert ops(editor.to_proto()) == ["Cast", "MatMul", "Cast", "Add", "Sub", "Cast", "Tanh", "MatMul", "Cast"]
    assert editor.evidence(step).error <= 0.005


RANGES = {
    "float16 ends at 65504": "<float k = {1e6}> { a = MatMul(x, u)  [wide] b = Div(a, k)  y = Mul(b, k) }",
    "too small for float16": "<float k = {1e-9}> { a = MatMul(x, u)  r = Relu(a) [wide] b = Add(r, k)  y = Log(b) }",
    "it makes values up to": "<float k = {300}> { a = MatMul(x, u)  c = Mul(a, k)  [wide] b = Mul(c, c)  y = Sqrt(b) }",
    "no float16 form": "{ a = MatMul(x, u)  [wide] q, s, z = DynamicQuantizeLinear(a)  y = Mul(a, s) }",
}


@pytest.mark.parametrize("reason", RANGES)
def test_ranges_alone_keep_a_node(reason):
    editor = surgery.open(
        original := model(f"net (float[N,40] x, float[40,40] u) => (float[N,40] y) {RANGES[reason]}", weights="u")
    )
    assert reason in editor.to_fp16(budget=None).notes["wide"]
    assert weight_types(editor)["u"] == HALF
    assert error(original, editor, x=X) < 0.02


def test_mixed_inputs_give_the_wider_type():
    text = """net (float[N,40] x, float[40,40] u, float[40,40] v) => (float[N,40] y) {
        [kept] a = MatMul(x, u)  b = MatMul(x, v)  [sum] s = Add(a, b)  y = MatMul(s, v) }"""
    editor = surgery.open(model(text, weights="u v"))
    assert editor.to_fp16(keep="kept").notes["sum"] == "it reads float32 from kept"
    inferred = onnx.shape_inference.infer_shapes(editor.to_proto(), strict_mode=True).graph.value_info
    assert [info.type.tensor_type.elem_type for name in "abs" for info in inferred if info.name == name] == [
        FLOAT,
        HALF,
        FLOAT,
    ]


def test_sizes_worked_out_in_floats_stay_exact():
    text = """net (float[N] x) => (float[M] y) <float one = {1}, int64[1] start = {0}> {
        s = Shape(x)  f = Cast <to = 1> (s)  g = Sub(f, one)  end = Cast <to = 7> (g)
        t = Tanh(x)  y = Slice(t, start, end) }"""
    editor = surgery.open(model(text))
    editor.to_fp16()
    inferred = onnx.shape_inference.infer_shapes(editor.to_proto()).graph.value_info
    assert {info.name: info.type.tensor_type.elem_type for info in inferred if info.name in "fgt"} == {
        "f": FLOAT,
        "g": FLOAT,
        "t": HALF,
    }


def test_functions_and_branches():
    text = """<ir_version: 10, opset_import: ["" : 17, "mine" : 1]>
    net (float[N,40] x, bool go, float[40,40] u) => (float[N,40] y) {
        a = mine.Scale(x)  [kept] b = mine.Scale(a)  m = MatMul(b, u)
        y = If(go) <then_branch = t () => (float[N,40] p) { p = MatMul(m, u) },
                    else_branch = e () => (float[N,40] q) { q = Sigmoid(m) }> }
    <domain: "mine", opset_import: ["" : 17]>
    Scale (v) => (w) { k = Constant <value_float = 0.3> ()  w = Mul(v, k) }"""
    editor = surgery.open(original := model(text, weights="u"))
    editor.to_fp16(keep=["kept"])
    assert [function.name for function in editor.to_proto().functions] == ["Scale", "Scale_fp16"]
    assert all(0 < error(original, editor, x=X, go=np.array(go)) < 5e-3 for go in (True, False))


def test_quantisation_scales_stay_as_they_are():
    text = """net (float[N,40] x, float[40,2000] w, float[2000] scale) => (float[N,2000] y) {
        m = MatMul(x, w)  q = QuantizeLinear(m, scale)  y = DequantizeLinear(q, scale) }"""
    editor = surgery.open(model(text, weights="w scale+"))
    editor.to_fp16(budget=None)
    assert weight_types(editor) == {"w": HALF, "scale": FLOAT}


def test_nothing_to_halve():
    with pytest.raises(surgery.SurgeryError, match="no float32 work"):
        surgery.open(model("net (int64[2] x) => (int64[2] y) { y = Neg(x) }")).to_fp16()


def test_a_recipe_measures_again_only_for_other_weights():
    original = model(CANCELLING, weights="u v")
    source = surgery.open(original, inputs={"x": X * 5000})
    assert "first" in source.to_fp16(budget=None).notes
    same = surgery.open(original)
    same.replay(source.recipe())
    assert as_bytes(same) == as_bytes(source)
    (step,) = surgery.open(retrained(original)[0]).replay(source.recipe()).steps
    assert step.notes == {}


@pytest.mark.real
@pytest.mark.parametrize("name", ["ppocr_v3_det", "minilm"])
def test_reference_models(name, tmp_path):
    editor, file = surgery.open(corpus.path(name)), tmp_path / "half.onnx"
    editor.approve_all()
    editor.to_fp16()
    editor.export(file, parity=False)
    assert file.stat().st_size <= 0.6 * corpus.path(name).stat().st_size
    assert score(name, file, FEEDS[name])["error"] <= 0.05

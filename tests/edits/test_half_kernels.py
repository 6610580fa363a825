"""The file that `to_fp16` writes runs on ONNX Runtime's real float16 kernels."""

import onnx
import pytest
from numpy.testing import assert_allclose

import surgery
from surgery.edits.precision import plan
from tests.running import noise, run
from tests.text_models import model

SCATTER = '[it] y = ScatterND <reduction = "{}"> (h, rows, h)'


def after_a_product(body, opset=18):
    text = f"""net (float[2,4] x, float[4,4] w) => (float[2,4] y)
        <int64[2,1] rows = {{1,1}}, int64[2,4] cells = {{0,0,1,1,1,0,1,0}}> {{ h = MatMul(x, w)  {body} }}"""
    return model(text, opset=opset, weights="w")


def assert_only_it_stays_float32(original):
    editor, x = surgery.open(original), noise(2, 4)
    assert list(editor.to_fp16().notes) == ["it"]
    assert_allclose(run(editor, x=x)["y"], run(original, x=x)["y"], atol=0.02)


@pytest.mark.parametrize(
    "body",
    [
        *(SCATTER.format(reduction) for reduction in ("add", "mul", "max", "min")),
        '[it] y = ScatterElements <reduction = "add"> (h, cells, h)',
        "[it] y = MeanVarianceNormalization <axes = [1]> (h)",
    ],
)
def test_an_op_with_no_float16_kernel_stays(body):
    assert_only_it_stays_float32(after_a_product(body))


def test_a_kernel_that_we_do_not_know_to_refuse_is_found_by_running(monkeypatch):
    monkeypatch.setattr(plan, "_needs_float32", lambda node: False)
    assert_only_it_stays_float32(after_a_product(SCATTER.format("add")))


@pytest.mark.parametrize("opset", [13, 19, 21, 23])
def test_a_quantisation_scale_is_not_rounded(opset):
    text = """net (float[2,2] x) => (float[2,2] y) <float scale = {0.0123}> {
        q = Cast <to = 3> (x)  [it] w = DequantizeLinear(q, scale)  t = Tanh(x)  y = MatMul(t, w) }"""
    editor, x = surgery.open(original := model(text, opset=opset)), noise(2, 2)
    assert "it" in editor.to_fp16().notes
    assert {each.name: each.data_type for each in editor.to_proto().graph.initializer}[
        "scale"
    ] == onnx.TensorProto.FLOAT
    assert_allclose(run(editor, x=x)["y"], run(original, x=x)["y"], atol=0.01)

"""A check spends no runs on what is proved, or on what has failed for good."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic

import surgery
from surgery import graph
from surgery.parity.align import alignment
from surgery.run.baseline import Baseline
from surgery.run.reading import read
from surgery.run.runner import Runner
from tests.text_models import model

LAYERS = """g (float[N,16] x, float[16,16] u, float[16,16] v) => (float[N,16] y) {
  [first] a = MatMul(x, u) b = Tanh(a) c = Neg(b) d = Add(c, x) [second] e = MatMul(d, v) f = Tanh(e) y = Neg(f) }"""


def test_a_quantised_product_fails_where_it_is_and_is_not_grown(tmp_path, monkeypatch):
    quantize_dynamic(model(LAYERS, weights="u v"), tmp_path / "int8.onnx")
    checked, check = [], alignment.check_regions
    monkeypatch.setattr(
        alignment, "check_regions", lambda r, regions, *more: checked.extend(regions) or check(r, regions, *more)
    )
    report = surgery.compare(model(LAYERS, weights="u v"), tmp_path / "int8.onnx")
    failed = [step.evidence.nodes for step in report.steps if step.evidence.verdict == "fail"]
    assert failed == [("first",), ("second",)]
    assert len(checked) == 2


@pytest.mark.parametrize(("change", "verdict"), [(0, "pass"), (5, "fail")])
def test_large_weights_are_compared_in_every_byte(change, verdict):
    text = "g (float[N,512] x, float[512,512] w) => (float[N,512] y) { y = MatMul(x, w) }"
    original, edited = model(text, weights="w"), model(text, weights="w")
    weight = numpy_helper.to_array(edited.graph.initializer[0]).copy()
    weight[0, 1] += change
    edited.graph.initializer[0].CopyFrom(numpy_helper.from_array(weight, "w"))
    report = surgery.compare(original, edited)
    assert (report.verdict, len(report.steps)) == (verdict, 1 if change else 0)


def test_the_original_is_asked_once_whether_it_takes_a_feed(monkeypatch):
    program = read(graph.load(model("g (float[N] x, float[4] w) => (float[4] y) { y = Add(x, w) }", weights="w")))
    baseline, counts = Baseline(program, [], {}, 0), []
    with Runner() as runner:
        run = runner.run
        monkeypatch.setattr(runner, "run", lambda program, feeds: counts.append(len(feeds)) or run(program, feeds))
        for sizes in ((4, 3), (3, 1, 4)):
            refusals = baseline.refusals(runner, [{"x": np.ones(size, np.float32)} for size in sizes])
            assert [each is not None for each in refusals] == [size == 3 for size in sizes]
    assert counts == [2, 1]

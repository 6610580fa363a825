"""Parity holds what is built against a reference of its own, so a fault in the graph fails."""

import numpy as np
import onnx_ir as ir
import pytest

import surgery
from surgery import op, rule
from surgery.edits.building import join
from surgery.edits.precision import to_fp32
from surgery.graph.write import NodeWriter
from tests.edits.building import models
from tests.running import noise
from tests.text_models import model


def build_detector(editor):
    editor.preprocess("images", swap_channels=True, resize="letterbox", **models.IMAGENET)
    editor.postprocess("output0", "nms", score_threshold=0.3, max_boxes=20)


@pytest.mark.parametrize(
    ("right", "wrong", "step"),
    [
        (0.485 * 255, 0.4851 * 255, "preprocess"),
        (1 / 255 / 0.225, 1 / 256 / 0.225, "preprocess"),
        (114, 113, "preprocess"),
        (0.45, 0.451, "postprocess"),
        (0.3, 0.299, "postprocess"),
        (20, 19, "postprocess"),
    ],
)
def test_a_wrong_constant_fails(right, wrong, step, monkeypatch):
    constant = NodeWriter.constant

    def slipping(self, values, *dtype):
        return constant(self, np.where(np.isclose(values, right), wrong, values), *dtype)

    monkeypatch.setattr(NodeWriter, "constant", slipping)
    build_detector(editor := surgery.open(models.detector()))
    verdicts = {each.rule: editor.evidence(each).verdict for each in editor.steps}
    assert verdicts == {"preprocess": "pass", "postprocess": "pass", step: "fail"}


def test_a_model_with_a_wrong_constant_is_not_exported(monkeypatch, tmp_path):
    monkeypatch.setattr("surgery.edits.building.output_steps._write_softmax", lambda write, x, *_: write.op("Abs", x))
    editor = surgery.open(models.classifier())
    editor.postprocess("logits", "softmax")
    report = editor.export(tmp_path / "wrong.onnx")
    assert (report.verdict, "NumPy" in report.reason, (tmp_path / "wrong.onnx").exists()) == ("fail", True, False)


def test_the_original_part_is_held_to_its_limit_behind_a_ranking():
    @rule(op.Relu(...))
    def slightly_off(match, build):
        return build.op.Mul(build.op.Max(match.root.inputs[0], 0.0), 1.0002)

    editor = surgery.open(models.classifier(), rules=slightly_off)
    editor.postprocess("logits", "top-k", k=1)
    editor.set_outputs("classes")
    editor.approve_all("slightly-off")
    failed = [step.rule for step in editor.parity().steps if step.evidence.verdict == "fail"]
    assert failed == ["slightly-off", "stretch"]


def test_rounding_that_breaks_a_tie_is_no_failure(monkeypatch):
    monkeypatch.setattr("surgery.run.baseline.Baseline.noise", lambda *_: 0.0)  # a rare tie that no jitter finds
    text = """g (float[N, 1] x, float[1, 64] w) => (float[N, 64] y) {
        a = Mul(x, w)
        b = Div(a, w)
        c = Mul(b, w)
        y = Div(c, w)
    }"""

    @rule(op.Div(op.Mul(op.Div(...).named("b"), ...), ...))
    def cancel(match, build, b):
        match.take(b, shared=True)
        match.expect(match.root.inputs[1] == b.inputs[1] == match.root.inputs[0].inputs[1])
        return build.op.Add(build.op.Mul(b.inputs[1], 0.0), b.inputs[0].inputs[0])

    editor = surgery.open(model(text, weights="w+"), rules=cancel, inputs={"x": noise(8, 1)})
    editor.postprocess("y", "top-k")
    classes = editor.run()["classes"]
    editor.approve_all("cancel")
    assert (editor.run()["classes"] != classes).any()
    report = editor.parity()
    assert (report.verdict, list(report.basis), "breaks a tie" in report.reason) == ("pass", ["steps"], True)


def test_a_join_that_changes_the_second_model_fails(monkeypatch):
    move = join._move

    def slipping(draft, second, sources):
        next(iter(second.graph.initializers.values())).const_value = ir.tensor(np.ones(10, np.float32))
        move(draft, second, sources)

    monkeypatch.setattr(join, "_move", slipping)
    second = model("g (float[N, 10] x, float[10] w) => (float[N, 10] y) { y = Mul(x, w) }", opset=13, weights="w")
    assert surgery.join(models.classifier(), second).parity().verdict == "fail"


def test_a_weight_that_is_widened_wrongly_fails(monkeypatch):
    editor = surgery.open(models.classifier())
    editor.to_fp16(None)
    monkeypatch.setattr(to_fp32, "_wide", lambda data: ir.tensor(data.numpy().astype(np.float32) * 1.0002))
    editor = surgery.open(editor.to_proto())
    assert editor.evidence(editor.to_fp32()).verdict == "fail"

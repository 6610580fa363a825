"""Parity on real models, with no inputs given. benchmarks/ holds the long versions."""

import onnx
import pytest

import surgery
from tests import corpus
from tests.parity.models import first_failure, gate_rule

pytestmark = pytest.mark.real


@pytest.mark.parametrize("name", ["ppocr_v3_det", "silero_vad", "llama_small"])
def test_approving_everything_raises_no_alarm(name):
    editor = surgery.open(corpus.path(name))
    editor.approve_all()
    report = editor.parity()
    assert (report.verdict, report.basis) == ("pass", ["outputs", "steps"]), report
    assert surgery.compare(corpus.path(name), editor.to_proto()).verdict == "pass"


def test_one_slope_among_the_detectors_gates_is_found_as_a_step_and_in_a_fused_file():
    editor = surgery.open(corpus.path("ppocr_v3_det"), rules=gate_rule(1.01))
    gate = [node for node in onnx.load(corpus.path("ppocr_v3_det")).graph.node if node.op_type == "HardSigmoid"][3]
    step = editor.approve(f"gate@{gate.output[0]}")
    editor.approve_all([rule for rule in editor.rules if rule != "gate"])
    assert first_failure(editor.parity())["id"] == step.id
    failure = first_failure(surgery.compare(corpus.path("ppocr_v3_det"), editor.to_proto()))
    assert "HardSigmoid" in " ".join(failure["nodes"])
    assert len(failure["nodes"]) <= 12

"""The targets on the reference models. `python -m benchmarks.targets` runs all of them in each runtime."""

import numpy as np
import pytest

import surgery
from surgery.editor import store_of
from tests import corpus
from tests.corpus.feeds import FEEDS
from tests.corpus.score import score
from tests.targets.models import section

pytestmark = pytest.mark.real


def approved(name, **options):
    editor = surgery.open(corpus.path(name), inputs=FEEDS[name](np.random.default_rng(0))[-1], **options)
    editor.approve_all()
    assert editor.rule_errors == {}
    return editor


@pytest.mark.parametrize(
    ("name", "fused", "count"),
    [("minilm", "Attention", 6), ("llama_small", "MultiHeadAttention", 8), ("vit_dynamo", "Attention", 12)],
)
def test_onnxruntime_gets_every_attention(name, fused, count, tmp_path):
    editor = approved(name, target="onnxruntime")
    editor.export(tmp_path / "m.onnx", parity=False)
    result = score(name, tmp_path / "m.onnx", FEEDS[name])
    assert result["ok"] and (result["census"][fused], result["census"].get("Softmax")) == (count, None)
    assert all(node.domain == "com.microsoft" for node in store_of(editor).model.graph if node.op_type == fused)
    assert name != "minilm" or result["flat_ops"] <= 50


@pytest.mark.parametrize("target", ["openvino", "ncnn"])
def test_the_detector_runs_and_agrees(target):
    report = approved("ppocr_v3_det", target=target).parity()
    assert (report.verdict, section(report, surgery.targets.load(target).title).verdict) == ("pass", "pass")


@pytest.mark.parametrize("name", ["ppocr_v3_det", "llama_small"])
def test_groups_leave_fewer_nodes_and_pass_parity(name):
    editor = approved(name)
    patterns = surgery.graph.count_ops(store_of(editor).model)
    editor.set_strategy("groups")
    editor.approve_all()
    assert surgery.graph.count_ops(store_of(editor).model) < 0.8 * patterns
    assert editor.parity().verdict == "pass"

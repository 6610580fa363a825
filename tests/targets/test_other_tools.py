"""Exports in what comes next: ONNX Runtime's CUDA provider, and its quantisers."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi import _pybind_state
from onnxruntime.quantization import quantize_dynamic

import surgery
from tests.judge import same
from tests.targets.models import encoder, section
from tests.text_models import model

CONVS = """g (float[1,1,4,4] x) => (float[1,2,4,4] y, float[1,2,4,4] z)
    <float[2,1,1,1] w = {0.5, -2}, float[2,1,1,1] v = {3, -1}, float low = {0}, float high = {6}> {
    c = Conv (x, w)  y = Clip (c, low, high)  d = Conv (x, v)  z = Relu (d) }"""


def fused(original, **options):
    editor = surgery.open(original, **options)
    editor.approve_all()
    return editor


def test_a_form_for_the_cpu_alone_is_a_warning_there_and_an_obstacle_on_cuda(tmp_path):
    editor = fused(model(CONVS), target="onnxruntime")
    assert [(each.op, each.blocking) for each in editor.obstacles] == [("FusedConv", False)]
    report = editor.export(tmp_path / "m.onnx")
    assert report.verdict == "pass" and "does not load on CUDA" in section(report, "Obstacles").rows[0][2]
    assert [each.blocking for each in surgery.open(tmp_path / "m.onnx", target="onnxruntime-cuda").obstacles] == [True]


def test_the_cuda_target_writes_no_such_form_and_says_where_it_ran():
    editor = fused(model(CONVS), target="onnxruntime-cuda")
    assert [node.attributes["activation"] for node in editor.nodes() if "FusedConv" in node.op] == ["Relu"]
    assert editor.obstacles == [] and any("does not load on CUDA" in miss.reason for miss in editor.near_misses)
    assert editor.recipe()["version"] == 2  # the first release does not know this target
    assert "That was on the CPU" in section(editor.parity(), "ONNX Runtime").text


@pytest.mark.parametrize("inline", [False, True])
def test_the_dynamic_quantiser_takes_an_export(inline, tmp_path):
    report = fused(encoder()).export(tmp_path / "m.onnx", inline=inline, parity=False)
    assert any("Functions hold 3 layers" in note for note in report.notes) != inline
    quantize_dynamic(tmp_path / "m.onnx", tmp_path / "q.onnx")
    quantised = onnx.load(tmp_path / "q.onnx")
    assert [node.op_type for node in quantised.graph.node].count("MatMulInteger") == (4 if inline else 1)
    assert np.isfinite(surgery.open(quantised).run({"x": np.ones((1, 3, 8), np.float32)})["y"]).all()


def test_the_dynamic_quantiser_takes_the_runtimes_own_ops(tmp_path):
    fused(encoder(), target="onnxruntime").export(tmp_path / "m.onnx", parity=False)
    quantize_dynamic(tmp_path / "m.onnx", tmp_path / "q.onnx")
    assert {"QAttention", "MatMulInteger"} <= {node.op_type for node in onnx.load(tmp_path / "q.onnx").graph.node}
    assert np.isfinite(surgery.open(tmp_path / "q.onnx").run({"x": np.ones((1, 3, 8), np.float32)})["y"]).all()


def test_no_new_function_has_the_name_of_an_op_and_an_old_one_keeps_its_own(tmp_path):
    editor = fused(encoder())
    editor.fuse(["total"], "FastGelu")
    editor.export(tmp_path / "m.onnx", parity=False)
    for proto in (onnx.load(tmp_path / "m.onnx"), editor.to_proto()):
        names = {function.name for function in proto.functions}
        assert {"AttentionBlock", "GeluBlock", "FastGeluBlock"} <= names
        assert not names & {schema.name for schema in _pybind_state.get_all_operator_schema()}
    assert same(encoder(), proto) is None
    for holder, field in [*((each, "name") for each in proto.functions), *((n, "op_type") for n in proto.graph.node)]:
        setattr(holder, field, getattr(holder, field).removesuffix("Block"))
    assert "Attention" in {function.name for function in surgery.open(proto).to_proto().functions}

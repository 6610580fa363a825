"""`compare(lossy=True)` on what other tools have quantised."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import surgery
from surgery import SurgeryError
from surgery.cli import main
from tests.text_models import model

CHAIN = """g (float[N, 32] x, float[32, 32] w1, float[32, 32] w2, float[32, 32] w3, float[32, 10] w4)
  => (float[N, 10] y) {
  [one] a = MatMul(x, w1)
  [bend] b = Relu(a)
  [two] c = MatMul(b, w2)
  [three] d = MatMul(c, w3)
  [four] y = MatMul(d, w4)
}"""
FEEDS = [{"x": np.random.default_rng(seed).standard_normal((16, 32), np.float32)} for seed in range(4)]


def changed(original, **weights):
    """A copy, with each named weight passed through its function."""
    copy = onnx.ModelProto.FromString(original.SerializeToString())
    for weight in copy.graph.initializer:
        if weight.name in weights:
            array = weights[weight.name](numpy_helper.to_array(weight).copy())
            weight.CopyFrom(numpy_helper.from_array(np.float32(array), weight.name))
    return copy


def fragile():
    """In the layer `two`, a huge weight on a dead input spoils the scale of all the others."""

    def dead(weight):
        weight[:, 0] = 0
        return weight

    def outlier(weight):
        weight[0, 0] = 60 * np.abs(weight).max()
        return weight

    return changed(model(CHAIN, weights="w1 w2 w3 w4"), w1=dead, w2=outlier)


def quantised(original, way, folder, **options):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter(FEEDS)

        def get_next(self):
            return next(self.feeds, None)

    onnx.save(original, source := folder / "float.onnx")
    file, options = folder / "int8.onnx", options | {"weight_type": quantization.QuantType.QUInt8}
    if way == "dynamic":
        quantization.quantize_dynamic(source, file, **options)
    else:
        form, unsigned = quantization.QuantFormat[way], quantization.QuantType.QUInt8
        quantization.quantize_static(source, file, Reader(), form, activation_type=unsigned, **options)
    return onnx.load(file)


def without_names(lossy):
    ports = {value.name for value in (*lossy.graph.input, *lossy.graph.output)}
    made = [name for node in lossy.graph.node for name in node.output if name not in ports]
    names = {name: f"t{index}" for index, name in enumerate(made)}
    del lossy.graph.value_info[:]
    for node in lossy.graph.node:
        node.name = ""
        for slots in (node.input, node.output):
            slots[:] = [names.get(name, name) for name in slots]
    return lossy


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("way", ["QDQ", "QOperator", "dynamic"])
def test_the_fragile_layer_comes_first(way, named, tmp_path):
    lossy = quantised(original := fragile(), way, tmp_path)
    found = surgery.compare(original, lossy if named else without_names(lossy), inputs=FEEDS, lossy=True)
    first, second = found.worst(2)
    assert (first.name, first.op) == ("two", "MatMul")
    assert first.effect > 20 * second.effect
    assert first.effect == pytest.approx(found.noise, rel=0.3)


def test_every_reader_of_a_harmful_quantiser_is_blamed(tmp_path):
    def outlier(weight):
        weight[:, 0] *= 200
        return weight

    def unread(weight):
        weight[0] = 0
        return weight

    gated = CHAIN.replace("[bend] b = Relu(a)", "[gate] s = Sigmoid(a)  [bend] b = Mul(a, s)")
    original = changed(model(gated, weights="w1 w2 w3 w4"), w1=outlier, w2=unread)
    found = surgery.compare(original, quantised(original, "QDQ", tmp_path), inputs=FEEDS, lossy=True)
    effects = {layer.name: layer.effect for layer in found.layers}
    assert effects["gate"] > effects["bend"] / 2 > 10 * effects["three"]


def test_leaving_out_the_worst_two_mends_a_gemm_that_the_runtime_would_quantise_anew(tmp_path):
    original = fragile()
    original.graph.node[1].op_type, original.graph.node[2].op_type = "LeakyRelu", "Gemm"
    found = surgery.compare(original, quantised(original, "QDQ", tmp_path), inputs=FEEDS, lossy=True)
    assert (names := [layer.name for layer in found.worst(2)]) == ["two", "bend"]

    def snr_without(names):
        lossy = quantised(original, "QDQ", tmp_path, nodes_to_exclude=names)
        return surgery.compare(original, lossy, inputs=FEEDS, lossy=True).snr

    assert snr_without(names) > snr_without(["two"]) + 10


def test_the_figures_are_those_of_the_optimised_kernels(tmp_path):
    lossy = quantised(original := fragile(), "QDQ", tmp_path)
    found = surgery.compare(original, lossy, inputs=FEEDS, lossy=True)
    sessions = (ort.InferenceSession(each.SerializeToString()) for each in (original, lossy))
    want, got = (np.array([session.run(None, feed)[0] for feed in FEEDS], float) for session in sessions)
    p, q = (x - np.logaddexp.reduce(x, -1, keepdims=True) for x in (want, got))
    lengths = np.linalg.norm(want, axis=-1) * np.linalg.norm(got, axis=-1)
    assert found.top1 == pytest.approx(np.mean(want.argmax(-1) == got.argmax(-1)))
    assert found.top1 < 1
    assert found.cosine == pytest.approx(np.mean((want * got).sum(-1) / lengths), abs=1e-5)
    assert found.kl == pytest.approx((np.exp(p) * (p - q)).sum(-1).mean(), rel=1e-3)
    power = np.mean(np.square(want - got).sum((1, 2)) / np.square(want).sum((1, 2)))
    assert found.snr == pytest.approx(-10 * np.log10(power), abs=0.01)


def test_a_layer_ranks_by_the_outputs_and_not_by_its_own_error():
    def unread(weight):
        weight[:16] = 0
        return weight

    def spoiled(weight):
        weight[:, :16] *= 1.2
        weight[:, 16:] *= 1.001
        return weight

    original = changed(model(CHAIN, weights="w1 w2 w3 w4"), w3=unread)
    found = surgery.compare(original, changed(original, w2=spoiled, w4=lambda w: w * 1.01), inputs=FEEDS, lossy=True)
    assert [layer.name for layer in found.worst()] == ["four", "two"]
    assert found.layers[1].own_noise > 50 * found.layers[0].own_noise


def test_a_scale_that_the_next_layer_undoes_is_blamed_on_neither():
    original = model(CHAIN, weights="w1 w2 w3 w4")
    lossy = changed(original, w2=lambda w: w * 3, w3=lambda w: w / 3, w4=lambda w: w * 1.01)
    assert [layer.name for layer in surgery.compare(original, lossy, inputs=FEEDS, lossy=True).worst()] == ["four"]


def test_float16_is_ranked_and_a_model_loses_nothing_to_itself():
    editor = surgery.open(original := model(CHAIN, weights="w1 w2 w3 w4"), inputs=FEEDS)
    editor.to_fp16()
    found = surgery.compare(original, editor.to_proto(), inputs=FEEDS, lossy=True)
    assert 50 < found.snr < 80
    assert {"one", "two", "three", "four"} <= {layer.name for layer in found.worst()}
    same = surgery.compare(original, original, lossy=True)
    assert (same.worst(), same.top1) == ([], 1)
    assert "Pass inputs=" in repr(same)


def test_a_plain_comparison_points_to_it_only_for_a_lossy_model(tmp_path):
    lossy = quantised(original := fragile(), "QDQ", tmp_path)
    assert "lossy=True" in surgery.compare(original, lossy, inputs=FEEDS[0]).reason
    wrong = surgery.compare(original, changed(original, w4=np.negative), inputs=FEEDS[0])
    assert wrong.verdict == "fail"
    assert "lossy" not in wrong.reason


def test_the_command_prints_json_and_names_stay_text(tmp_path, capsys):
    original = fragile()
    original.graph.node[2].name = "<b>two</b>"
    lossy = quantised(original, "dynamic", tmp_path)
    with pytest.raises(SystemExit, match="0"):
        main(["compare", str(tmp_path / "float.onnx"), str(tmp_path / "int8.onnx"), "--lossy", "--json"])
    assert json.loads(capsys.readouterr().out)["layers"][0]["name"] == "<b>two</b>"
    assert "&lt;b&gt;two" in surgery.compare(original, lossy, lossy=True)._repr_html_()


def test_models_with_other_outputs_are_refused():
    editor = surgery.open(original := fragile())
    editor.rename("y", "scores")
    with pytest.raises(SurgeryError, match="Only one of the two models has the input or output 'y'"):
        surgery.compare(original, editor.to_proto(), lossy=True)

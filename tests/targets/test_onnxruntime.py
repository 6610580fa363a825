"""ONNX Runtime's own operators, and the rewrites that save work, each held against the original's results."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import surgery
from surgery.editor import store_of
from surgery.graph import runtime
from tests.judge import same
from tests.rules.test_cases import CASES, load
from tests.targets.models import NORM, classifier, encoder
from tests.text_models import model, ops


def fused(original, skip=()):
    editor = surgery.open(original, target="onnxruntime")
    editor.approve_all([name for name in editor.rules if name not in (*skip, "ort-unpadded-attention")])
    assert (editor.rule_errors, [each for each in editor.obstacles if each.blocking]) == ({}, [])
    return editor.to_proto()


def counted(original, skip=()):
    edited = fused(original, skip)
    assert same(original, edited) is None
    return Counter(ops(edited))


def run(proto, feed):
    return ort.InferenceSession(proto.SerializeToString()).run(None, feed)[0]


def masked(factor):
    before = f"m = Unsqueeze (mask, axes)  f = Cast <to = 1> (m)  off = Sub (one, f)  bias = Mul (off, {factor})"
    return encoder(inputs="float[B,S,8] x, int64[B,S] mask", before=before, masked=True)


def test_a_layer_becomes_seven_ops():
    assert counted(encoder()) == {"Attention": 1, "MatMul": 3, "SkipLayerNormalization": 2, "BiasGelu": 1}


def test_separate_projections_are_packed_too():
    assert counted(encoder(), skip=["sibling-linears"])["Attention"] == 1


def test_attention_takes_its_next_form_when_the_first_is_left_out():
    assert counted(encoder(), skip=["ort-attention"])["MultiHeadAttention"] == 1


@pytest.mark.parametrize("skip", [(), ["ort-attention"]])
def test_a_padding_mask_goes_to_the_kernel_and_every_row_keeps_its_result(skip):
    original = masked("lowest")
    edited = fused(original, skip)
    assert "Sub" not in ops(edited)
    mask = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]])
    feed = {"x": np.random.default_rng(0).standard_normal((4, 4, 8), np.float32), "mask": mask}
    np.testing.assert_allclose(run(edited, feed), run(original, feed), atol=1e-5)


def test_a_mask_that_other_values_do_not_overflow_is_added_as_it_is():
    assert counted(masked("small")).keys() >= {"Sub", "Expand", "Attention"}


@pytest.mark.parametrize(("start", "count"), [("first", 1), ("last", 0)])
def test_embeddings_fuse_only_with_positions_from_zero(start, count):
    before = f"""
        shape = Shape (ids)  length = Gather (shape, step)  end = Add (length, {start})
        positions = Range ({start}, end, step)
        a = Gather (words, ids)  b = Gather (segments, types)  c = Gather (places, positions)
        ab = Add (a, b)  abc = Add (ab, c)  {NORM.format(n=0, x="abc", y="x")}"""
    inputs = "int64[B,S] ids, int64[B,S] types, float[30,8] words, float[20,8] places, float[10,8] segments"
    assert counted(encoder(inputs=inputs, before=before))["EmbedLayerNormalization"] == count


def test_fused_embeddings_take_and_refuse_the_ids_that_gather_does():
    text = """g (int64[1,3] ids, float[5,8] words, float[3,8] places, float[8] w) => (float[1,3,8] y) {
        a = Gather (words, ids)  s = Add (a, places)  y = LayerNormalization (s, w) }"""
    source = model(text, weights="words places w")
    editor = surgery.open(source, target="onnxruntime")
    assert "ort-embed-layer-norm" in {step.rule for step in editor.approve_all()}
    before, after = (runtime.session(each.SerializeToString()) for each in (source, editor.to_proto()))
    feed = {"ids": np.array([[-5, -1, 4]])}
    np.testing.assert_allclose(after.run(None, feed), before.run(None, feed), atol=1e-5)
    for session in (before, after):
        with pytest.raises(Exception, match="out of data bounds"):
            session.run(None, {"ids": np.array([[0, 1, 5]])})


def test_a_residual_sum_that_is_read_again_comes_from_the_kernel():
    text = """g (float[B,S,8] a, float[B,S,8] b, float[8] w) => (float[B,S,8] y) {
        s = Add (a, b)  n = %s <epsilon = 0.01> (s, w)  y = Mul (n, s) }"""
    assert counted(model(text % "LayerNormalization", weights="w")) == {"SkipLayerNormalization": 1, "Mul": 1}
    rms = model(text % "RMSNormalization", opset=23, weights="w")
    assert counted(rms) == {"SkipSimplifiedLayerNormalization": 1, "Mul": 1}


def test_a_sum_that_broadcasts_stays():
    text = """g (float[B,S,8] a, float[B,1,8] b, float[8] w) => (float[B,S,8] y) {
        s = Add (b, a)  y = LayerNormalization (s, w) }"""
    assert counted(model(text, weights="w")) == {"Add": 1, "LayerNormalization": 1}


@pytest.mark.parametrize(
    "tail", ["Relu (c)", "LeakyRelu <alpha = 0.3> (c)", "HardSigmoid <beta = 0.4> (c)", "Clip (c, k)", "Tanh (c)"]
)
def test_a_convolution_takes_its_activation(tail):
    text = f"""g (float[N,2,5,5] x, float[3,2,3,3] w) => (float[N,3,2,2] y) <float k = {{-0.2}}> {{
        c = Conv <strides = [2, 2]> (x, w)  y = {tail} }}"""
    assert counted(model(text, weights="w")) == {"FusedConv": 1}


def test_other_types_than_float32_keep_the_standard_ops():
    text = "g (float16[N,2,5] x, float16[3,2,3] w) => (float16[N,3,3] y) { c = Conv (x, w)  y = Relu (c) }"
    assert counted(model(text, weights="w")) == {"Conv": 1, "Relu": 1}


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("attention", "rotary", "traps"))])
def test_the_rules_cases_keep_their_results(name):
    original = load(CASES[name])
    editor = surgery.open(original, target="onnxruntime")
    steps = editor.approve_all()
    assert editor.rule_errors == {}
    if any(step.rule.startswith("ort-") for step in steps):
        assert same(original, editor.to_proto()) is None, onnx.printer.to_text(editor.to_proto())


def rows_multiplied(original):
    editor = surgery.open(fused(original))
    return [node.inputs[0].shape[1] for node in store_of(editor).model.graph if node.op_type == "MatMul"]


def test_the_layers_after_the_last_attention_run_on_the_chosen_token():
    for end in ("first", "last"):
        original = encoder(end=f"y = Gather <axis = 1> (out, {end})", output="float[B,8] y")
        assert counted(original)["Slice"] == 2
    assert rows_multiplied(classifier(length=5)) == [1, 1, 1]


def test_a_token_is_not_picked_before_a_tensor_that_is_needed_whole():
    end = "y = Gather <axis = 1> (out, first)  z = Relu (gelu)"
    original = encoder(inputs="float[B,5,8] x", end=end, output="float[B,8] y, float[B,5,16] z")
    assert same(original, fused(original)) is None
    assert rows_multiplied(original) == [5, 5, 1]


def test_a_token_is_not_picked_before_an_op_that_mixes_tokens():
    text = """g (float[B,5,8] x, float[8,8] w) => (float[B,8] y) <int64 i = {2}> {
        p = MatMul (x, w)  s = Softmax <axis = 1> (p)  y = Gather <axis = 1> (s, i) }"""
    assert "Slice" not in counted(model(text, weights="w"))


def upsampled(resize, pads, scales="1, 1, 4, 4", joined=False):
    other = ", float[N,8,12,16] z" * joined
    return model(
        f"""g (float[N,24,3,4] x{other}, float[2,{24 + 8 * joined},3,3] w, float[2] b) => (float[N,2,?,?] y)
        <float[4] scales = {{{scales}}}, float k = {{0.05}}> {{
            faint = Mul (w, k)
            big = Resize <{resize}> (x, , scales)
            {"both = Concat <axis = 1> (z, big)" * joined}
            y = Conv <pads = {pads}> ({"both" if joined else "big"}, faint, b) }}""",
        weights="w b",
    )


FLOOR = 'mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'


@pytest.mark.parametrize(
    "original",
    [
        upsampled(FLOOR, [1, 1, 1, 1]),
        upsampled(FLOOR, [0, 2, 1, 0], "1, 1, 8, 3"),
        upsampled('mode = "nearest"', [1, 1, 1, 1], joined=True),
    ],
)
def test_a_convolution_of_copies_becomes_a_transposed_one(original):
    found = counted(original)
    assert (found["ConvTranspose"], found["Resize"]) == (1, 0)


@pytest.mark.parametrize(
    "original",
    [
        upsampled('mode = "linear"', [1, 1, 1, 1]),
        upsampled('mode = "nearest", nearest_mode = "floor"', [1, 1, 1, 1]),
        upsampled(FLOOR, [1, 1, 1, 1], "1, 1, 4.2, 4"),
        upsampled(FLOOR, [3, 3, 3, 3]),
    ],
)
def test_any_other_resize_stays(original):
    assert counted(original)["Resize"] == 1

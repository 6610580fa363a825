"""`set_shape` mends what baked the old size in, or names the node in the way."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.testing import assert_allclose

import surgery
from tests import corpus
from tests.running import as_bytes, noise, run, shape_of
from tests.text_models import model

BAKED = {
    "heads, with -1 taken": """(float[1,5,8] x) => (float[1,5,8] y) <int64[4] a = {1,5,-1,4}, int64[3] b = {1,5,-1}> {
        h = Reshape <allowzero = 1> (x, a)  s = Softmax(h)  y = Reshape(s, b) }""",
    "class token": """(float[1,5,8] x, float[1,1,8] w) => (float[1,6,8] y) { y = Concat <axis = 1> (w, x) }""",
    "batch merged with heads, time first": """(float[1,5,8] x) => (float[1,5,8] y)
        <int64[3] a = {5,2,4}, int64[2] b = {5,8}, int64[3] c = {5,1,8}> {
        t = Transpose <perm = [1,0,2]> (x)  h = Reshape(t, a)  q = Transpose <perm = [1,0,2]> (h)
        s = Softmax <axis = 1> (q)  u = Transpose <perm = [1,0,2]> (s)  f = Reshape(u, b)  g = Reshape(f, c)
        y = Transpose <perm = [1,0,2]> (g) }""",
    "rows flattened for a Gemm": """(float[1,5,8] x, float[8,3] w) => (float[1,5,3] y)
        <int64[2] a = {5,8}, int64[3] b = {1,5,3}> { f = Reshape(x, a)  g = Gemm(f, w)  y = Reshape(g, b) }""",
    "resize by sizes": """(float[1,2,4,4] x) => (float[1,2,8,8] y) <int64[4] a = {1,2,8,8}> { y = Resize(x, , , a) }""",
    "slice by size": """(float[1,6] x) => (float[1,3] y) <int64[2] a = {0,0}, int64[2] b = {1,3}> {
        y = Slice(x, a, b) }""",
    "recurrent state": """(float[1,5,8] x, float[1,3,8] w, float[1,3,3] r, float[1,1,3] h) => (float[1,1,3] y) {
        t = Transpose <perm = [1,0,2]> (x)  all, last = RNN <hidden_size = 3> (t, w, r, , , h)
        y = Transpose <perm = [1,0,2]> (last) }""",
    "indices into flattened rows": """(float[1,3] x) => (float[1,2,1] y) <int64[1,2] i = {2,0}> {
        f = Flatten <axis = 2> (x)  y = Gather(f, i) }""",
    "indices with the batch": """(float[1,3] x) => (float[1,2] y) <int64[1,2,2] i = {0,2,0,1}> {
        y = GatherND(x, i) }""",
    "batch of two": """(float[2,3,2] x) => (float[2,7] y)
        <int64[2] a = {2,6}, float[2,1] k = {7,7}, float[2,1] m = {2,2}> {
        f = Reshape(x, a)  c = Concat <axis = 1> (k, f)  y = Mul(c, m) }""",
    "in a branch": """(float[1,2,3] x) => (float[1,6] y) <bool go = {1}, int64[2] a = {1,6}> {
        y = If(go) <then_branch = t () => (float[1,6] p) { p = Reshape(x, a) },
                    else_branch = e () => (float[1,6] q) { q = Flatten(x) }> }""",
    "another axis already dynamic": """(float[1,T,8] x) => (float[1,T,2,4] y) <int64[4] a = {1,-1,2,4}> {
        y = Reshape(x, a) }""",
}


def baked(name):
    weights = " ".join(weight for weight in "wrh" if f"] {weight}," in BAKED[name] or f"] {weight})" in BAKED[name])
    return model(f"net {BAKED[name]}", weights=weights)


@pytest.mark.parametrize("name", BAKED)
def test_a_dynamic_batch_agrees_with_single_runs(name):
    original = baked(name)
    editor, (old, *rest) = surgery.open(original), shape_of(original.graph.input[0])
    step = editor.set_shape("x", ["batch", *rest])
    samples = [noise(old, *(7 if size == "T" else size for size in rest), seed=seed) for seed in range(5)]
    assert f"agrees at batch {3 * old} with 3 single runs" in step.detail
    assert shape_of(editor.to_proto().graph.output[0])[0] == "batch"
    wanted = np.concatenate([run(original, x=sample)["y"] for sample in samples])
    assert_allclose(run(editor, x=np.concatenate(samples))["y"], wanted, atol=1e-5)


def test_inside_a_function():
    editor = surgery.open(original := baked("rows flattened for a Gemm"))
    editor.fuse(["f", "g", "y"], "Dense")
    editor.set_shape("x", "4x5x8")
    wanted = np.concatenate([run(original, x=sample[None])["y"] for sample in noise(4, 5, 8)])
    assert_allclose(run(editor, x=noise(4, 5, 8))["y"], wanted, atol=1e-5)
    assert len(editor.to_proto().functions) == 1


def test_dynamic_height_and_width():
    text = """net (float[1,2,4,6] x) => (float[1,2,4,6] y) <int64[3] a = {1,2,24}, int64[4] b = {1,2,4,6}> {
        f = Reshape(x, a)  s = Softmax(f)  y = Reshape(s, b) }"""
    editor, x = surgery.open(model(text)), noise(3, 2, 5, 7)
    editor.set_shape("x", ["batch", 2, "height", "width"])
    assert_allclose(run(editor, x=x)["y"], np.exp(x) / np.exp(x).sum((2, 3), keepdims=True), rtol=1e-5)


def test_inputs_that_share_the_batch():
    editor = surgery.open(model("net (float[1,2] a, float[1,3] b) => (float[1,5] y) { y = Concat <axis = 1> (a, b) }"))
    editor.set_shape({"a": ["N", 2], "b": ["N", 3]})
    assert run(editor, a=noise(4, 2), b=noise(4, 3))["y"].tolist() == np.hstack([noise(4, 2), noise(4, 3)]).tolist()
    assert editor.parity().verdict == "pass"


def test_pinning_a_size_reaches_the_outputs():
    editor = surgery.open(model("net (float[N,C,H] x) => (float[N,K] y) { y = Flatten(x) }"))
    editor.set_shape("x", [2, 3, 4])
    assert shape_of(editor.to_proto().graph.output[0]) == [2, 12]
    assert editor.parity().verdict == "pass"


IN_THE_WAY = {
    "mixes": "(float[1,4] x) => (float[1,4] y) { r = Exp(x)  [mixes] m = ReduceMean(r)  y = Sub(r, m) }",
    "first": "(float[1,4] x) => (float[4] y) <int64 i = {0}> { r = Exp(x)  [first] g = Gather(r, i)  y = Neg(g) }",
    "drops": "(float[1,4] x) => (float[4] y) <int64[1] a = {0}> { [drops] y = Squeeze(x, a) }",
    "table": "(float[2,2] x) => (float[2,2] y) <float[2,2] k = {1,2,3,4}> { [table] y = Add(x, k) }",
}


@pytest.mark.parametrize("node", IN_THE_WAY)
def test_the_node_in_the_way_is_named(node):
    editor = surgery.open(proto := model(f"net {IN_THE_WAY[node]}"))
    before = as_bytes(editor)
    with pytest.raises(surgery.SurgeryError, match=f"'{node}' is in the way"):
        editor.set_shape("x", ["batch", shape_of(proto.graph.input[0])[1]])
    assert (as_bytes(editor), editor.steps) == (before, [])


@pytest.mark.real
def test_vit_gets_a_dynamic_batch(tmp_path):
    editor, images = surgery.open(corpus.path("vit_dynamo")), noise(3, 3, 224, 224)
    editor.set_shape("pixel_values", ["batch", 3, 224, 224])
    editor.export(tmp_path / "vit.onnx", parity=False)
    onnx.checker.check_model(tmp_path / "vit.onnx")
    (together,) = ort.InferenceSession(tmp_path / "vit.onnx").run(None, {"pixel_values": images})
    original = ort.InferenceSession(corpus.path("vit_dynamo"))
    alone = np.concatenate([original.run(None, {"pixel_values": image[None]})[0] for image in images])
    assert np.abs(together - alone).max() < 1e-5 * np.abs(alone).max() < np.abs(alone[0] - alone[1]).max()

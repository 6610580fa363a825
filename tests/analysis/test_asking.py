"""summary, nodes, weight and run, and the tables that a notebook shows."""

import json
import pickle

import numpy as np
import onnx
import pytest

import surgery
from surgery.analysis import health
from tests import corpus
from tests.text_models import model

NET = """g (float[N,3,8,8] x, float[4,3,3,3] w, float[4] b, float[4,5] fc) => (float[N,5] y) {
    [conv] c = Conv <pads = [1,1,1,1]> (x, w, b)
    [relu] r = Relu (c)
    [pool] p = GlobalAveragePool (r)
    [flat] f = Flatten (p)
    [head] y = MatMul (f, fc)
}"""
NESTED = """<ir_version: 9, opset_import: ["" : 17, "own" : 1]>
g (float[2] x, bool go) => (float[2] y) {
    [choice] y = If (go) <
        then_branch = t () => (float[2] a) {
            k = Constant <value = float[2] {3, 4}> ()  m = Mul (x, k)  [call] a = own.Outer (m)
        },
        else_branch = e () => (float[2] b) { n = Neg (x) b = Relu (n) }
    >
}
<domain: "own", opset_import: ["" : 17, "own" : 1]>
Outer (u) => (v) { h = own.Inner <slope = 0.5> (u)  v = Neg (h) }
<domain: "own", opset_import: ["" : 17]>
Inner <slope> (p) => (q) {
    shift = Constant <value = float[2] {1, 10}> ()  s = Sub (p, shift)  q = LeakyRelu <alpha: float = @slope> (s)
}"""


def net():
    return model(NET, weights="w b fc")


def test_the_counts_at_the_given_shapes():
    summary = surgery.open(net(), shapes={"x": [[1, 3, 8, 8], [2, 3, 8, 8], [9, 3, 8, 8]]}).summary()
    assert summary.inputs == [("x", "float32", ["N", 3, 8, 8])] and summary.outputs == [("y", "float32", ["N", 5])]
    assert summary.op_counts == {"Conv": 1, "Relu": 1, "GlobalAveragePool": 1, "Flatten": 1, "MatMul": 1}
    assert summary.parameters == 108 + 4 + 20
    maps = 2 * 4 * 8 * 8
    assert summary.flops == 2 * maps * 27 + maps + maps + 2 * 2 * 4 * 5
    assert summary.peak_bytes == 4 * 2 * maps  # Relu's input and output
    assert [layer.name for layer in summary.largest][:1] == ["conv"]
    assert summary.problems == []
    assert json.loads(json.dumps(summary.to_dict()))["shapes"] == {"x": [2, 3, 8, 8]}


def test_a_given_feed_sets_the_shapes_and_a_skip_connection_stays_alive():
    skip = model("g (float[N] x) => (float[N] y) { a = Relu (x) b = Neg (a) c = Abs (b) y = Add (c, x) }")
    assert surgery.open(skip, inputs={"x": np.zeros(10, np.float32)}).summary().peak_bytes == 3 * 40


def test_fusing_changes_no_count():
    editor = surgery.open(surgery.sample())
    before = editor.summary()
    editor.approve_all("squeeze-excitation")
    after = editor.summary()
    assert after.op_counts["SqueezeExcitation"] == 1
    assert (after.parameters, after.flops, after.peak_bytes) == (before.parameters, before.flops, before.peak_bytes)


@pytest.mark.parametrize(
    ("text", "flops"),
    [
        (
            """g (float[2,3,4] a, float[2,4,5] b) => (float[2,3,5] y)
            { y = Einsum <equation = "...ij,...jk->...ik"> (a, b) }""",
            2 * 2 * 3 * 4 * 5,
        ),
        (
            """g (float[1,2,1,8] q, float[1,2,1,8] k, float[1,2,9,8] past) => (float[1,2,1,8] y)
            { y, nk, nv = Attention (q, k, k, , past, past) }""",
            2 * 2 * 16 * 10,
        ),
    ],
)
def test_products_of_other_kinds(text, flops):
    assert surgery.open(model(text, opset=23)).summary().flops == flops


@pytest.mark.real
def test_vit_base_has_its_published_figures():
    summary = surgery.open(corpus.path("vit_opset13")).summary()
    assert summary.parameters == 86_567_656
    assert summary.flops / 2 == pytest.approx(17.56e9, rel=0.01)


BAKED = """g (float[batch,4] x, float[2] spare) => (float[1,2,3] y) <int64[3] to = {1, 2, 2}, float[2] w = {1, 2}> {
    [bake] r = Reshape (x, to)  y = Mul (r, w)
}"""


def test_problems():
    sick = model(BAKED)
    sick.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(np.float32([1, np.nan]), "w"))
    nan, unread, shape, batch = surgery.open(sick).summary().problems
    assert "'w' is NaN in 1 of its 2" in nan and "'spare' is unread" in unread
    assert "declared as [1, 2, 3], but its shape is [1, 2, 2]" in shape
    assert "Axis 0 of 'x' (batch) is declared dynamic, but ran only at 1" in batch


def test_a_large_model_is_not_run_and_says_so(monkeypatch):
    monkeypatch.setattr(health, "LARGEST_RUN", 0)
    monkeypatch.setattr(health, "Runner", None)
    summary = surgery.open(model(BAKED)).summary()
    assert "Reshape 'bake' takes one size" in summary.problems[-1] and "not run" in summary.notes[-1]


@pytest.mark.parametrize(
    ("values", "sick"), [([0, -np.inf, 0], False), ([1, -np.inf, 2], True), ([0, np.inf, 0], True)]
)
def test_an_infinite_weight_is_a_problem_and_a_mask_is_not(values, sick, tmp_path):
    proto = model("g (float[3] x, float[3] w) => (float[3] y) { y = Add (x, w) }", weights="w")
    proto.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32(values), "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert any("infinite" in each for each in surgery.open(tmp_path / "m.onnx").summary().problems) == sick


def test_nodes():
    editor = surgery.open(net())
    (conv,) = editor.nodes(op="conv")
    assert (conv.name, conv.op, conv.inputs, conv.outputs) == ("conv", "Conv", ["x", "w", "b"], ["c"])
    assert conv.attributes == {"pads": [1, 1, 1, 1]}
    assert [node.name for node in editor.nodes(name="*l*")] == ["relu", "pool", "flat"]
    assert [node.name for node in editor.nodes(["Relu", "MatMul"], "h*")] == ["head"]


def test_a_weight_is_a_copy():
    editor = surgery.open(source := net())
    editor.weight("b")[:] = 7
    assert (editor.weight("b") == onnx.numpy_helper.to_array(source.graph.initializer[1])).all()


def test_branches_and_functions():
    editor, x = surgery.open(model(NESTED)), np.float32([1, 2])
    (leaky,), (sub,) = editor.nodes("LeakyRelu"), editor.nodes("Sub")
    assert (leaky.call, leaky.attributes, sub.inputs[0]) == ("call", {"alpha": 0.5}, "m")
    assert editor.weight(sub.inputs[1]).tolist() == [1, 10] and editor.weight("k").tolist() == [3, 4]
    found = editor.run({"x": x, "go": np.array(True)}, ["m", *sub.outputs, *leaky.outputs, "y", "x"])
    assert [value.tolist() for value in found.values()] == [[3, 8], [2, -2], [2, -1], [-2, 1], [1, 2]]
    assert editor.run({"x": x, "go": np.array(False)}, "n")["n"].tolist() == [-1, -2]
    with pytest.raises(surgery.SurgeryError, match="'n' lies in a branch"):
        editor.run({"x": x, "go": np.array(True)}, "n")


def test_run_uses_the_editors_inputs_and_the_edited_model():
    editor = surgery.open(
        model("g (float[N] x) => (float[N] y) { [n] y = Neg (x) }"), inputs={"x": np.float32([-1, 2])}
    )
    assert editor.run()["y"].tolist() == [1, -2]
    editor.replace("n", "Abs")
    assert editor.run()["y"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda editor: editor.weight("fcc"), "no tensor 'fcc'. Did you mean 'fc'"),
        (lambda editor: editor.weight("conv"), "That is a node, whose output is 'c'"),
        (lambda editor: editor.weight("r"), "not a weight"),
        (lambda editor: editor.nodes(op=3), "op is an op's name"),
        (lambda editor: editor.run(tensors=[3]), "given by its name"),
        (lambda editor: editor.run({"x": np.zeros((1, 3, 8), np.float32)}), "cannot have the shape"),
        (lambda editor: editor.run([{"x": np.zeros((1, 3, 8, 8), np.float32)}] * 2), "takes one feed"),
    ],
)
def test_bad_questions(call, message):
    with pytest.raises(surgery.SurgeryError, match=message):
        call(surgery.open(net()))


def test_tables_keep_a_models_text_as_text():
    proto = surgery.sample()
    for node in proto.graph.node:
        node.name = f"<i>{node.name}"
    proto.producer_name = "<i>"
    editor = surgery.open(proto)
    for shown in (editor.near_misses, editor.nodes()[:3], editor.summary()):
        assert "<table" in (page := shown._repr_html_()) and "&lt;i&gt;" in page and "<i>" not in page
    assert editor.proposals[0].id in editor.proposals._repr_html_()
    assert editor.steps == [] and "No steps" in editor.steps._repr_html_()
    assert editor.approve_all()[0].id in editor.steps._repr_html_()
    assert "<td" in editor.run()._repr_html_()
    assert pickle.loads(pickle.dumps(editor.near_misses)) == editor.near_misses

"""A hand edit after which the model cannot run is refused, and only such an edit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import surgery
from surgery.run.runner import Runner
from tests.running import as_bytes, noise, run, shape_of
from tests.text_models import model

ENCODER = """net (int64[B,T] ids, float[B,T] mask, float[50,4] table) => (float[B,4,T] y) <int64[1] last = {-1}> {
    [lookup] e = Gather(table, ids)  m = Unsqueeze(mask, last)  [masked] p = Mul(e, m)  [act] r = Relu(p)
    [swap] y = Transpose <perm = [0,2,1]> (r) }"""


def encoder():
    return surgery.open(model(ENCODER, weights="table"))


@pytest.mark.parametrize(
    ("edit", "node"),
    [
        (lambda e: e.insert("mask", "Unsqueeze", attributes={"axes": [2]}), "swap"),
        (lambda e: e.insert("ids", "Add", [1000]), "lookup"),
        (lambda e: e.insert("mask", "Pad", attributes={"pads": [0, 2, 0, 0]}), "masked"),
        (lambda e: e.insert("r", "Resize", attributes={"scales": [2.0, 2.0, 2.0], "mode": "cubic"}), "r/Resize"),
        (lambda e: e.replace("act", "com.microsoft::QuickGelu", attributes={"axis": 0}), "act"),
    ],
)
def test_the_node_in_the_way_is_named(edit, node):
    before = as_bytes(editor := encoder())
    with pytest.raises(surgery.SurgeryError, match=f"'{node}'"):
        edit(editor)
    assert (as_bytes(editor), editor.steps) == (before, [])


def test_ordinary_edits_run_nothing(monkeypatch):
    editor = encoder()
    monkeypatch.setattr(Runner, "__enter__", lambda self: pytest.fail("the model was run"))
    editor.rename("ids", "tokens")
    editor.insert("r", "Mul", [0.5])
    editor.replace("act", "LeakyRelu")
    editor.set_attribute("act", "alpha", 0.2)
    editor.bypass("act")
    editor.set_weight("table", noise(50, 4))
    editor.expose("p")
    assert len(editor.steps) == 7


def test_a_plugin_may_be_added_and_the_model_edited_further():
    editor = encoder()
    editor.insert("y", "vendor::Sharpen")
    editor.insert("ids", "Add", [1000])
    assert [node.op_type for node in editor.to_proto().graph.node].count("Sharpen") == 1


def test_an_edit_may_tie_a_dynamic_size_to_an_unusual_one():
    editor = encoder()
    editor.freeze("ids", np.ones((1, 37), np.int64))
    assert run(editor, mask=noise(1, 37))["y"].shape == (1, 4, 37)


@pytest.mark.parametrize(
    "edit", [lambda e: e.bypass("scores"), lambda e: e.delete("scores"), lambda e: e.set_outputs("shares")]
)
def test_a_rank_that_is_not_proven_is_measured(edit):
    text = """<ir_version: 8, opset_import: ["": 13, "ai.onnx.ml": 1]>
    net (float[n,2] x) => (seq(map(int64, float)) scores) {
        shares = ai.onnx.ml.Normalizer <norm = "L1"> (x)
        scores = ai.onnx.ml.ZipMap <classlabels_int64s = [0, 1]> (shares) }"""
    editor, again, x = surgery.open(model(text)), surgery.open(model(text)), abs(noise(3, 2))
    edit(editor)
    assert len(shape_of(editor.to_proto().graph.output[0])) == 2
    assert_allclose(*run(editor, x=x).values(), x / x.sum(1, keepdims=True), rtol=1e-6)
    again.replay(editor.recipe())
    assert (as_bytes(again), editor.recipe()["version"]) == (as_bytes(editor), 1)

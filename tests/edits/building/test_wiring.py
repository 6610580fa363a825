"""`add`, `rewire`, `add_input`, `set_type`, `together`, edits of several nodes, and `to_fp32`."""

import json

import numpy as np
import onnx
import pytest

import surgery
from tests.edits.building import models
from tests.running import as_bytes, names, noise, run, shape_of
from tests.text_models import model, ops

CHAIN = """g (float[N, 4] x) => (float[N, 4] y) {
    [one] a = Relu(x)
    [two] b = Neg(a)
    [three] c = Relu(b)
    [four] y = Add(c, a)
}"""
X = noise(2, 4)


def test_a_node_with_two_results_is_added_and_becomes_the_outputs():
    editor = surgery.open(model(CHAIN))
    editor.add("TopK", ["y", [2]], outputs=["scores", "classes"])
    assert names(editor.to_proto().graph.output) == ["y"]
    editor.undo()
    with editor.together():
        editor.add("TopK", ["y", [2]], outputs=["scores", "classes"])
        editor.set_outputs(["scores", "classes"])
    np.testing.assert_array_equal(run(editor, x=X)["scores"], -np.sort(-np.maximum(X, 0))[:, :2])
    assert editor.parity().verdict == "pass"
    with pytest.raises(surgery.SurgeryError, match="already has a tensor 'a'"):
        editor.add("Neg", ["x"], outputs="a")
    with pytest.raises(surgery.SurgeryError, match="would break MatMul"):
        editor.add("MatMul", ["x", np.ones((3, 3))])


def test_rewire_spares_what_makes_the_new_tensor_and_an_output_keeps_its_name():
    editor = surgery.open(model(CHAIN))
    editor.add_input("gain", "float32", [])
    editor.add("Mul", ["y", "gain"], outputs="louder")
    editor.rewire("y", "louder")
    np.testing.assert_array_equal(run(editor, x=X, gain=np.array(3, np.float32))["y"], 3 * np.maximum(X, 0))
    assert editor.parity().verdict == "pass"


def test_rewire_for_chosen_readers_drops_what_is_no_longer_read():
    editor = surgery.open(model(CHAIN))
    for arguments, words in [(("a", "c", "two"), "its own result"), (("x", "a", "four"), "does not read 'x'")]:
        with pytest.raises(surgery.SurgeryError, match=words):
            editor.rewire(*arguments)
    editor.rewire("c", "x", editor.nodes(op="Add"))
    assert ops(editor.to_proto()) == ["Relu", "Add"]
    np.testing.assert_array_equal(run(editor, x=X)["y"], X + np.maximum(X, 0))


def test_edits_that_hold_only_as_a_whole_are_one_step():
    editor = surgery.open(models.classifier())
    before, w, v = as_bytes(editor), editor.weight("w")[:4], editor.weight("v")[:4]
    with pytest.raises(surgery.SurgeryError, match="would break MatMul"):
        editor.set_weight("w", w)
    with editor.together():
        editor.set_weight("w", w)
        editor.set_weight("v", v)
    assert len(editor.steps) == 1
    assert editor.weight("v").shape == (4, 10)
    assert editor.parity().verdict == "pass"
    editor.undo()
    assert as_bytes(editor) == before


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (lambda e: e.rewire("nothing", "x"), "Edit 2 of 2, rewire: The model has no tensor 'nothing'"),
        (lambda e: e.insert("b", "Transpose"), "no longer runs|would break"),
        (lambda e: e.to_fp16(), "before or after"),
        (lambda e: int("mine"), "mine"),
    ],
)
def test_a_block_that_fails_changes_nothing(last, words):
    editor = surgery.open(model(CHAIN.replace("N", "2", 2)))
    with pytest.raises((surgery.SurgeryError, ValueError), match=words), editor.together():
        editor.rename("c", "d")
        last(editor)
    assert not editor.can_undo
    assert editor.rename("c", "d").rule == "rename"


def test_several_nodes_are_edited_in_one_step():
    editor = surgery.open(model(CHAIN))
    editor.replace(editor.nodes(op="Relu"), "LeakyRelu")
    editor.set_attribute(editor.nodes(op="LeakyRelu"), "alpha", 0.5)
    assert [node.attributes for node in editor.nodes(op="LeakyRelu")] == [{"alpha": 0.5}] * 2
    editor.bypass(node for node in editor.nodes() if node.op != "Add")
    np.testing.assert_array_equal(run(editor, x=X)["y"], 2 * X)
    assert (len(editor.steps), editor.recipe()["version"]) == (3, 2)
    editor = surgery.open(model(CHAIN))
    editor.bypass(editor.nodes(op="Neg"))
    assert (editor.recipe()["version"], editor.recipe()["steps"]) == (1, [{"edit": "bypass", "node": "two"}])


def test_a_node_inside_a_function_is_refused_with_the_way_to_it():
    editor = surgery.open(model(CHAIN))
    editor.fuse(editor.nodes(name="t*"), "Block")
    with pytest.raises(surgery.SurgeryError, match=r"inside the function .* `expand"):
        editor.bypass(editor.nodes(op="Neg"))
    editor.expand(editor.nodes(op="Block"))
    editor.rename(editor.nodes(op="Neg")[0], "minus")
    assert editor.nodes(op="Neg")[0].name == "minus"


def test_replace_keeps_an_empty_input():
    editor = surgery.open(model('g (float[2, 4] x) => (float[2, 4] y) <float top = {0.5}> { y = Clip(x, "", top) }'))
    editor.replace("y", "Clip", editor.nodes(op="Clip")[0].inputs)
    np.testing.assert_array_equal(run(editor, x=X)["y"], np.minimum(X, 0.5))


@pytest.mark.parametrize("call", ["bypass", "delete"])
def test_a_rank_that_is_not_proven_is_measured(call):
    text = """g (float[N, 1, 4] x) => (float[M] y) <int64[1] flat = {-1}> {
        s = Squeeze(x)
        y = Reshape(s, flat)
    }"""
    editor = surgery.open(model(text), inputs={"x": noise(2, 1, 4)})
    getattr(editor, call)("y")
    assert len(shape_of(editor.to_proto().graph.output[0])) == 2


def test_one_number_is_spread_over_a_dynamic_input():
    text = "g (float[B, 3] x, float[2, B] extra, float[Q] other) => (float[B, 3] y, float[2, B] z, float[Q] w) {%s}"
    editor = surgery.open(model(text % "y = Neg(x) z = Neg(extra) w = Neg(other)"))
    editor.freeze("extra", 7)
    assert run(editor, x=noise(5, 3), other=noise(1))["z"].tolist() == [[-7] * 5] * 2
    assert editor.parity().verdict == "pass"
    with pytest.raises(surgery.SurgeryError, match="no other input gives the size of its axis 0"):
        editor.freeze("other", 0)


def test_set_type_keeps_the_users_inputs_in_use():
    ids = np.array([[7, 8, 9]])
    editor = surgery.open(models.embedder(), inputs={"ids": ids, "mask": 0 * ids + 1, "types": 0 * ids})
    wanted = editor.run()["hidden"]
    editor.set_type("ids", np.int32)
    editor.set_type("hidden", "float16")
    np.testing.assert_array_equal(editor.run()["hidden"], wanted.astype(np.float16), strict=True)
    assert editor.parity().verdict == "pass"
    for tensor, words in [("a", "not an input or output"), ("ids", "int32 already")]:
        with pytest.raises(surgery.SurgeryError, match=words):
            editor.set_type(tensor, "int32")


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_half_model_is_taken_back_to_float32(keep_io_types):
    editor = surgery.open(original := models.classifier())
    editor.fuse(["r", "p"], "Pool")
    editor.to_fp16(None, keep_io_types=keep_io_types)
    editor = surgery.open(editor.to_proto())
    editor.to_fp32()
    proto, x = editor.to_proto(), noise(1, 3, 16, 24)
    assert {each.data_type for each in proto.graph.initializer} == {onnx.TensorProto.FLOAT}
    assert (names(proto.graph.output), "Cast" in ops(proto)) == (["logits"], False)
    np.testing.assert_allclose(run(proto, pixels=x)["logits"], run(original, pixels=x)["logits"], atol=5e-3)
    assert editor.parity().verdict == "pass"
    with pytest.raises(surgery.SurgeryError, match="nothing in float16"):
        editor.to_fp32()


def test_every_building_step_is_undone_replayed_and_scripted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.classifier(), "model.onnx")
    editor = surgery.open("model.onnx")
    before = as_bytes(editor)
    with editor.together():
        editor.add_input("heat", "float32", [1])
        editor.add("Div", ["logits", "heat"], outputs="tempered")
        editor.rewire("logits", "tempered")
        editor.preprocess("pixels", resize="crop", **models.IMAGENET)
        editor.rename("pixels", "picture")
    editor.join(models.passing(17, "N, 10"))
    editor.postprocess("y", "top-k", k=2, outputs=["best", "which"])
    editor.set_type("which", "int32")
    editor.approve_all()
    after = as_bytes(editor)
    assert editor.parity().verdict == "pass"

    again = surgery.open("model.onnx")
    again.replay(json.loads(json.dumps(editor.recipe())))
    scope = {}
    exec(editor.to_python().rpartition("editor.export")[0], scope)
    assert as_bytes(again) == as_bytes(scope["editor"]) == after
    while editor.can_undo:
        editor.undo()
    assert as_bytes(editor) == before
    while editor.can_redo:
        editor.redo()
    assert as_bytes(editor) == after


def test_a_wider_output_with_the_same_values_is_not_called_wrong():
    editor = surgery.open(model("g (float16[2,3] x) => (float16[2,3] y) { y = Relu(x) }"))
    assert "wrong" not in editor.evidence(editor.to_fp32()).reason

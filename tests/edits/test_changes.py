"""A local hand edit describes its region before and after, and has evidence of its own."""

import numpy as np
import pytest

import surgery
from surgery.edits import EDITS
from surgery.graph.opsets import activations
from tests.edits.test_hand_edits import BRANCHES, NET
from tests.text_models import model

WEIGHT = np.ones((4, 5), np.float32)
LOCAL = {  # the arguments, the ops before and after, and the verdict
    "set_attribute": (("act", "alpha", 0.5), "LeakyRelu", "LeakyRelu", "measured"),
    "set_weight": (("m", WEIGHT), "MatMul", "MatMul", "measured"),
    "freeze": (("extra", WEIGHT[:1]), "Add", "Add", "pass"),
    "bypass": (("act",), "LeakyRelu GlobalAveragePool", "GlobalAveragePool", "measured"),
    "delete": (("add",), "Add Softmax", "", "pass"),
    "insert": (("f", "Mul", [2]), "MatMul", "Mul MatMul", "measured"),
    "replace": (("act", "Relu"), "LeakyRelu", "Relu", "measured"),
    "fuse": ((["pool", "flat"], "Pool"), "GlobalAveragePool Flatten", "Pool", "pass"),
    "expand": (("soft",), "Softmax", "ReduceMax Sub Exp ReduceSum Div", "pass"),
    "add": (("Neg", ["f"]), "", "Neg", "pass"),
    "rewire": (("l", "extra"), "Conv LeakyRelu GlobalAveragePool Flatten MatMul Add", "Add", "measured"),
    "set_type": (("extra", "float16"), "Add", "Cast Add", "pass"),
    "postprocess": (("y", "top-k"), "", "TopK", "pass"),
}


@pytest.fixture
def editor():
    return surgery.open(model(NET, weights="w b m"))


def ops(fragment):
    return " ".join(node.op_type for node in fragment.to_model().graph)


def test_every_local_edit_is_listed_here():
    assert {name for name, definition in EDITS.items() if definition.local} == {*LOCAL, "preprocess", "together"}


@pytest.mark.parametrize("name", LOCAL)
def test_a_local_edit_has_a_change_and_evidence(editor, name):
    arguments, before, after, verdict = LOCAL[name]
    step = getattr(editor, name)(*arguments)
    (change,) = step.changes
    assert (ops(change.before), ops(change.after), change.scope) == (before, after, ())
    assert editor.evidence(step).verdict == verdict


def test_edits_that_are_made_together_have_one_change(editor):
    with editor.together():
        editor.preprocess("extra", scale=2)
        editor.replace("act", "Relu")
    (change,) = editor.steps[0].changes
    assert (ops(change.before), ops(change.after)) == ("LeakyRelu Add", "Mul Relu Add")


def test_an_edit_of_the_whole_model_has_no_change(editor):
    assert editor.rename("f", "features").changes == editor.cut(outputs=["l"]).changes == ()


def test_the_sides_hold_the_old_and_the_new_weight(editor):
    (change,) = editor.set_weight("m", WEIGHT).changes
    assert (change.after.weights["m"].numpy() == 1).all()
    assert not (change.before.weights["m"].numpy() == 1).all()


def test_an_edit_inside_a_branch_names_the_branch():
    editor = surgery.open(model(BRANCHES))
    step = editor.set_attribute("inner", "alpha", 2.0)
    assert [(change.scope, change.nodes) for change in step.changes] == [((("choice", "then_branch"),), ("inner",))]
    assert editor.evidence(step).verdict == "measured"


def test_an_edit_that_rewires_both_branches_has_a_change_in_each():
    editor = surgery.open(model(BRANCHES))
    step = editor.insert("r", "Sub", [1])
    assert [ops(change.after) for change in step.changes] == ["Sub", "Elu", "Abs"]
    assert editor.evidence(step).error > 0.1


@pytest.mark.parametrize(("op", "attributes"), [("Cast", {"to": "float16"}), ("Transpose", None)])
def test_an_edit_of_an_outputs_type_or_shape_is_not_called_broken(editor, op, attributes):
    step = editor.insert("y", op, attributes=attributes)
    (change,) = step.changes
    assert change.before.outputs == change.after.outputs == ("y",)
    assert editor.evidence(step).verdict == "measured"
    assert editor.parity().verdict != "fail"


def test_a_rewrite_after_a_hand_edit_is_checked_on_the_edited_tensors(editor):
    editor.insert("l", "Mul", [2])
    steps = editor.approve_all()
    assert {editor.evidence(step).verdict for step in steps} == {"pass"}


def test_a_wrong_expansion_fails_its_own_evidence(monkeypatch):
    editor = surgery.open(model("net (float[N,8] x) => (float[N,8] y) { [act] y = HardSwish(x) }"))
    monkeypatch.setattr(activations, "hard_swish", activations.mish)
    assert editor.evidence(editor.expand("act")).verdict == "fail"

"""Every kind of decision is in the one history, and the last of them is cheap to take back."""

import pytest

import surgery
from surgery import SurgeryError
from surgery.editor import store_of
from surgery.history import checkpoints
from surgery.history.session import Session
from tests.history.observing import state_of
from tests.running import as_bytes
from tests.text_models import model


def chain(layers=3):
    """Layers of a Linear and a SiLU, which ONNX Runtime has an op of its own for."""
    body = " ".join(
        f"p{i} = MatMul(h{i}, w) s{i} = Add(p{i}, b) g{i} = Sigmoid(s{i}) h{i + 1} = Mul(s{i}, g{i})"
        for i in range(layers)
    )
    return model(f"net (float[N,8] h0, float[8,8] w, float[8] b) => (float[N,8] h{layers}) {{ {body} }}", weights="w b")


def recipe_at_opset_20():
    source = surgery.open(chain(), opset=20)
    source.approve("linear@s2")
    return source.recipe()


CALLS = {
    "step": lambda editor: editor.rename("s2", "last"),
    "rejection": lambda editor: editor.reject("linear@s2"),
    "restore": lambda editor: editor.restore("linear@s1"),
    "step overruling a rejection": lambda editor: editor.approve("linear@s1"),
    "option opset": lambda editor: editor.set_opset(20),
    "option target": lambda editor: editor.set_target("ncnn"),
    "option strategy": lambda editor: editor.set_strategy("groups"),
    "profile": lambda editor: editor.set_profile({"h0": [3, 8]}),
    "replay": lambda editor: editor.replay(recipe_at_opset_20()),
}


@pytest.mark.parametrize("name", CALLS)
def test_undo_takes_back_exactly_the_last_call_and_redo_brings_it_back(name):
    editor = surgery.open(chain())
    editor.approve("linear@s0")
    editor.reject("linear@s1")
    before = state_of(editor)
    CALLS[name](editor)
    after = state_of(editor)
    assert store_of(editor).next_undo()[0].kind == name.split()[0]
    editor.undo()
    assert state_of(editor) == before != after
    editor.redo()
    assert state_of(editor) == after


def test_each_row_names_its_place():
    editor = surgery.open(chain())
    editor.reject("linear@s1")
    editor.restore("linear@s1")
    editor.approve("linear@s0")
    assert [(row.kind, row.place, row.in_force) for row in store_of(editor).history()] == [
        ("rejection", "s1", False),
        ("restore", "s1", True),
        ("step", "s0", True),
    ]


def test_undoing_a_change_of_target_brings_back_the_steps_that_it_dropped():
    editor = surgery.open(chain(), target="onnxruntime")
    editor.approve_all()
    before = state_of(editor)
    assert (dropped := editor.set_target("onnx"))
    assert (editor.undo(), state_of(editor)) == ([], before)
    editor.redo()
    assert {step.id for step in dropped}.isdisjoint(step.id for step in editor.steps)


def test_undone_steps_outlast_a_change_of_target_and_come_back_whole_or_not_at_all():
    editor = surgery.open(chain(), target="onnxruntime")
    made, fused = editor.approve_all(), as_bytes(editor)
    editor.undo()
    editor.set_target("onnx")
    before = state_of(editor)
    with pytest.raises(SurgeryError, match="Nothing was redone"):
        editor.redo()
    assert state_of(editor) == before
    editor.set_target("onnxruntime")
    assert (len(editor.redo()), as_bytes(editor)) == (len(made), fused)
    assert len(editor.undo()) == len(made)


def test_a_recipe_whose_steps_are_made_says_so():
    editor = surgery.open(chain())
    editor.approve("linear@s0")
    editor.insert("h2", "Neg")
    editor.rename("h2", "middle")
    before = state_of(editor)
    with pytest.raises(SurgeryError, match="steps are already made in this editor"):
        editor.replay(editor.recipe())
    assert [each.kind for each in editor.replay(editor.recipe(), partial=True).problems] == ["already made"] * 3
    assert state_of(editor) == before


def test_a_recipe_can_set_back_what_a_later_edit_changed():
    editor = surgery.open(chain())
    editor.set_metadata("stage", "first")
    recipe = editor.recipe()
    editor.set_metadata("stage", "second")
    editor.replay(recipe)
    assert editor.to_proto().metadata_props[0].value == "first"


def test_slow_work_is_dropped_if_the_model_has_changed_meanwhile():
    editor = surgery.open(chain())
    with pytest.raises(SurgeryError, match="changed during the replay"):
        editor.replay(recipe_at_opset_20(), progress=lambda *_: editor.approve("linear@s0"))
    assert [step.id for step in editor.steps] == ["linear@s0"]


def test_a_snapshot_keeps_its_model():
    editor = surgery.open(chain())
    snapshot = store_of(editor).snapshot()
    editor.approve_all()
    assert snapshot.with_model(lambda model: len(model.graph)) == 12


@pytest.fixture
def repeated(monkeypatch):
    """The steps that are made again."""
    found, repeat = [], Session.repeat
    monkeypatch.setattr(Session, "repeat", lambda session, each: found.append(each) or repeat(session, each))
    return found


@pytest.mark.parametrize("move", ["rename", "approve"])
def test_no_undo_or_redo_repeats_more_steps_in_a_longer_history(repeated, move):
    editor, models = surgery.open(chain(24)), []
    for i in range(24):
        models.append(as_bytes(editor))
        editor.rename(f"s{i}", f"r{i}") if move == "rename" else editor.approve(f"linear@s{i}")
    last = as_bytes(editor)
    for wanted in reversed(models):
        repeated.clear()
        editor.undo()
        assert len(repeated) <= 2 and as_bytes(editor) == wanted
    repeated.clear()
    while editor.redo():
        pass
    assert (len(repeated), as_bytes(editor)) == (24, last)


def test_few_checkpoints_still_serve_a_long_run_of_undos(repeated, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MOST", 6)
    editor = surgery.open(chain(1))
    for i in range(64):
        editor.set_metadata("count", i)
    assert len(store_of(editor).snapshot().transaction().checkpoints) == 6
    repeated.clear()
    while editor.undo():
        pass
    assert len(repeated) < 4 * 64  # starting from the base each time takes 32 * 63

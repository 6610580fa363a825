"""A saved review outlives the kernel, and only the user's word removes it."""

import os
import shutil
from pathlib import Path

import onnx
import pytest

import surgery
from surgery.editor import store_of
from surgery.history.autosave import Autosave
from surgery.history.saved_reviews import state_folder
from tests.running import as_bytes

SAVED_BY_VERSION_0_1 = Path(__file__).with_name("version_1.reviews")
TEXT = """<ir_version: 8, opset_import: ["" : 13]> net (float[1,3,2] x) => (float[1,3,2] y)
  <float[2,2] w = {1, 2, 3, 4}, float[2] b = {BIAS, 2}, float[2,2] v = {4, 3, 2, 1}, float[2] c = {3, 4}> {
  p = MatMul(x, w)  s = Add(p, b)  h = Relu(s)  q = MatMul(h, v)  t = Add(q, c)  y = Tanh(t) }"""


def kernel(bias=1):
    """An editor whose decisions are saved, as `show` makes one."""
    editor = surgery.open(onnx.parser.parse_model(TEXT.replace("BIAS", str(bias))))
    return editor, Autosave(store_of(editor))


def review(editor):
    editor.approve("linear@s")
    editor.reject("linear@t")
    editor.rename("h", "features")
    return editor


def saved():
    return sorted(each.contents for each in kernel()[1].earlier())


def files():
    return list(state_folder().rglob("*.json"))


WHOLE = "1 approval, 1 rejection, 1 hand edit"


def test_a_review_is_offered_for_the_same_model_alone_and_restored_whole():
    first = review(kernel()[0])
    assert kernel(bias=5)[1].earlier() == []
    second, autosave = kernel()
    (found,) = autosave.earlier()
    assert (found.decisions, found.contents, autosave.offers_restore) == (3, WHOLE, True)
    second.replay(autosave.find(found.id).recipe)
    assert (as_bytes(second), len(second.rejected), autosave.earlier()) == (as_bytes(first), 1, [])


def test_an_editor_alone_saves_nothing():
    surgery.open(surgery.sample()).approve_all()
    assert not state_folder().exists()


def test_a_decision_made_before_the_offer_is_answered_overwrites_nothing():
    review(kernel()[0])
    editor, autosave = kernel()
    editor.approve("linear@t")
    assert [each.contents for each in autosave.earlier()] == [WHOLE]
    assert saved() == ["1 approval", WHOLE]


def test_two_kernels_on_one_model_keep_a_review_each():
    (one, _), (other, _) = kernel(), kernel()
    for editor in (one, other):
        editor.approve("linear@s")
    assert saved() == ["1 approval"]
    one.reject("linear@t")
    assert saved() == ["1 approval", "1 approval, 1 rejection"]
    other.rename("h", "features")
    assert {"1 approval, 1 rejection", "1 approval, 1 hand edit"} <= set(saved())


@pytest.mark.parametrize("restored", [False, True])
def test_undoing_to_nothing_removes_only_this_review(restored):
    review(kernel()[0])
    editor, autosave = kernel()
    editor.replay(autosave.earlier()[0].recipe) if restored else editor.approve("linear@t")
    kernel()  # merges what is equal
    editor.undo()
    assert saved() == [WHOLE]


def test_equal_reviews_do_not_pile_up_and_are_discarded_as_one():
    kernel()[0].approve("linear@t")
    for _ in range(6):
        review(kernel()[0])
    assert len(files()) <= 3
    _, autosave = kernel()
    assert len(files()) == 2
    autosave.discard(next(each.id for each in autosave.earlier() if each.contents == WHOLE))
    assert (saved(), len(files())) == (["1 approval"], 1)


def test_a_review_that_has_changed_since_it_was_listed_is_not_discarded():
    writer, _ = kernel()
    writer.approve("linear@s")
    _, autosave = kernel()
    (listed,) = autosave.earlier()
    writer.approve("linear@t")
    with pytest.raises(surgery.SurgeryError, match="changed or discarded"):
        autosave.discard(listed.id)
    assert saved() == ["2 approvals"]


def test_the_newest_review_comes_first_and_options_count():
    review(kernel()[0])
    os.utime(files()[0], (1e9, 1e9))
    kernel()[0].set_opset(17)
    assert [(each.decisions, each.contents) for each in kernel()[1].earlier()] == [(1, "opset 17"), (3, WHOLE)]


def test_a_review_that_version_0_1_saved_opens_and_is_kept():
    shutil.copytree(SAVED_BY_VERSION_0_1, state_folder())
    editor, autosave = kernel()
    editor.replay(autosave.earlier()[0].recipe)
    assert ([step.id for step in editor.steps], len(editor.rejected)) == (["linear@s", "rename@h"], 1)
    editor.undo()
    assert saved() == [WHOLE]


HEAD = '{"format": "surgery-recipe", "version": 1'


@pytest.mark.parametrize(
    "damage", ["", HEAD, "[]", HEAD + "}", HEAD + ', "steps": [1]}', HEAD + ', "steps": [], "options": 1}']
)
def test_a_damaged_file_is_passed_over_and_kept(damage):
    review(kernel()[0])
    (file,) = files()
    file.write_text(damage)
    kernel()[0].approve("linear@s")
    assert (saved(), file.read_text()) == (["1 approval"], damage)


def test_an_unwritable_folder_is_reported_and_does_not_stop_the_work():
    state_folder().write_text("a file in the folder's place")
    editor, autosave = kernel()
    with pytest.warns(UserWarning, match="Decisions cannot be saved"):
        editor.approve("linear@s")
    assert (len(editor.steps), "SURGERY_STATE_DIR" in autosave.problem) == (1, True)

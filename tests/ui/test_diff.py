"""The diff of two files shows what parity's account lists."""

import pytest

from surgery.graph import load
from surgery.ui.viewer import Viewer
from tests.parity.pairs import BRANCH, CALL, CHANGES, SPELLINGS, with_metadata
from tests.text_models import model


def viewer_of(old, new, *trail):
    viewer = Viewer(load(new), load(old))
    viewer.shows_diff, viewer.trail = True, trail
    viewer.draw()
    return viewer


def marks(viewer):
    return sorted((item.facts["status"], item.title) for item in viewer.items.values() if "status" in item.facts)


@pytest.mark.parametrize("name", SPELLINGS)
def test_another_spelling_is_not_marked(name):
    old, new = SPELLINGS[name]
    assert marks(viewer_of(old, new)) == marks(viewer_of(new, old)) == []


@pytest.mark.parametrize(
    ("name", "box"), [("behind an Identity", "Sub"), ("in a branch", "If"), ("in a function", "Gate")]
)
def test_a_change_marks_the_box_that_holds_it(name, box):
    assert marks(viewer_of(*CHANGES[name][:2])) == [("changed", box)]


def test_the_branch_of_a_renamed_if_shows_only_what_differs():
    renamed, inside = BRANCH.replace("NAME", "other"), ("other", "then_branch")
    assert marks(viewer_of(model(BRANCH), model(renamed), inside)) == []
    assert marks(viewer_of(model(BRANCH), model(renamed.replace("(u, v)", "(v, u)")), inside)) == [("changed", "Sub")]
    assert marks(viewer_of(model(BRANCH), model(renamed.replace("[N,4] a)", "[N,4] u)")), inside)) == [("changed", "u")]


def test_an_opened_function_shows_what_differs():
    viewer = viewer_of(model(CALL), model(CALL.replace("Sin", "Cos").replace("[call]", "[c]")), ("c", "function"))
    assert marks(viewer) == [("added", "Cos"), ("removed", "Sin")]


def test_differences_of_the_whole_model_are_listed():
    text = "g (float[N] x) => (float[N] %s, float[N] %s) { a = Sin(x)  b = Cos(x) }"
    reordered = viewer_of(model(text % ("a", "b")), model(text % ("b", "a"))).describe()["modelDifferences"]
    assert reordered == [["output", "changed", "the outputs ['a', 'b'] became ['b', 'a']"]]
    replaced = viewer_of(with_metadata(alphabet="abc"), with_metadata(alphabet="acb")).describe()["modelDifferences"]
    assert replaced == [["metadata", "changed", "the metadata 'alphabet' changed: 'abc' → 'acb'"]]

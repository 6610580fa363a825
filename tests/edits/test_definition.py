"""What an edit declares is all that its callers need."""

import numpy as np
import pytest

import surgery
from surgery.edits import EDITS, HandEdit


@pytest.mark.parametrize("name", EDITS)
def test_every_edit_is_a_method_of_the_editor(name):
    assert callable(getattr(surgery.Editor, name))


def test_a_script_gives_one_shape_without_a_dict():
    assert HandEdit.of("set_shape", {"input": {"x": [1]}}).as_call() == (["x", [1]], {})
    shapes = {"x": [1], "y": [2]}
    assert HandEdit.of("set_shape", {"input": shapes}).as_call() == ([shapes], {})


def test_a_measurement_is_stored_with_its_note_and_left_out_of_a_script():
    measured = {"structure": "a", "weights": "b", "float32": []}
    edit = HandEdit.from_recipe("to_fp16", {"budget": 0.1, "measured": measured}, "error 1e-3")
    assert (edit.remark, edit.as_call()) == ("error 1e-3", ([], {"budget": 0.1}))
    assert HandEdit.from_recipe("to_fp16", {"measured": None}, "error 1e-3").remark == ""


def test_a_recipe_reads_no_file(tmp_path):
    np.save(path := tmp_path / "w.npy", [1.0])
    given = {"tensor": "w", "value": str(path)}
    assert HandEdit.of("set_weight", given).as_call() == (["w", str(path)], {})
    with pytest.raises(surgery.SurgeryError, match="names no file"):
        HandEdit.from_recipe("set_weight", given, None)


@pytest.mark.parametrize(
    ("kind", "old", "given"),
    [("tensor", "tensor:a", [("tensor", "b")]), ("node", "node:a", [("node", "b")]), ("dimension", "a", [])],
)
def test_only_the_old_name_of_a_rename_is_translated(kind, old, given):
    edit = HandEdit.of("rename", {"old": "a", "new": "b", "kind": kind})
    translated = edit.translated(lambda space, name: f"{space}:{name}")
    assert (translated.get("old"), translated.get("new"), edit.new_names()) == (old, "b", given)

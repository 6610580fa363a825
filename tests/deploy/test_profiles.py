"""Shape profiles and collected ranges."""

import json

import numpy as np
import pytest

import surgery
from surgery import SurgeryError
from tests.targets.models import detector, encoder
from tests.text_models import model

PROFILE = {"x": [[1, 3, 4, 4], [1, 3, 8, 12], [2, 3, 16, 20]]}


def test_parity_runs_at_all_three_points():
    editor = surgery.open(detector())
    editor.set_profile(PROFILE)
    seen = {each["source"]: each["tensors"]["x"] for each in editor.parity().inputs}
    assert seen == {
        f"{at}-shape": f"float32{shape}" for at, shape in zip(("min", "opt", "max"), PROFILE["x"], strict=True)
    }


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"z": [1, 4]}, "'z', which is not an input"),
        ({"x": [[1, 8], [1, 4], [1, 8]]}, "Axis 1 of 'x' has min 8, opt 4"),
        ({"x": [2, 4]}, "'x' cannot have the shape"),
        ({"x": [[1, 4], [1, 8], [1, 9]]}, r"max-shape inputs \('x' \[1, 9\]"),
    ],
)
def test_a_bad_profile_is_refused_by_name_and_the_old_one_stays(shapes, words):
    text = "g (float[1,N] x) => (float[?,4] y) <int64[2] to = {-1, 4}> { y = Reshape (x, to) }"
    editor = surgery.open(model(text), shapes={"x": [1, 12]})
    with pytest.raises(SurgeryError, match=words):
        editor.set_profile(shapes)
    assert editor.shapes == {"x": [1, 12]}


def test_a_profile_is_collected_from_real_feeds():
    editor = surgery.open(detector())
    shapes = [(1, 3, 16, 4), (2, 3, 4, 20), (1, 3, 8, 12)]
    assert editor.profile_from([{"x": np.zeros(shape, np.float32)} for shape in shapes]) == editor.shapes
    assert editor.shapes == {"x": [(1, 3, 4, 4), (1, 3, 8, 12), (2, 3, 16, 20)]}


def test_ranges_cover_inner_tensors_and_notice_a_change():
    editor = surgery.open(detector(), shapes=PROFILE)
    ranges = editor.collect_ranges()
    assert (ranges["gate"], str(ranges["big"])) == (((1, 8, 2, 2), (2, 8, 8, 10)), "[1..2, 8, 4..16, 4..20]")
    assert not ranges.stale
    editor.approve_all()
    assert ranges.stale
    editor.undo()
    assert not ranges.stale


def test_ranges_of_a_model_whose_names_look_like_our_probes():
    text = (
        'g (float[N] x) => (float[?,2] y) <int64[2] "r/shape" = {-1, 2}> { r = Relu (x)  y = Reshape (r, "r/shape") }'
    )
    assert str(surgery.open(model(text), shapes={"x": [6]}).collect_ranges()["y"]) == "[3, 2]"


def test_ranges_reach_into_bodies_and_follow_data():
    text = """g (float[N] x, bool c) => (int64[1,?] y) { y = If (c) <
        then_branch = a () => (int64[1,?] p) { r = Relu (x)  p = NonZero (r) },
        else_branch = b () => (int64[1,?] q) { q = NonZero (x) }> }"""
    feeds = [{"x": np.array(x, np.float32), "c": np.array(True)} for x in ([1, -1, -1], [1, 2, 3, -4])]
    ranges = surgery.open(model(text), inputs=feeds).collect_ranges()
    assert (str(ranges["r"]), str(ranges["y"]), "q" in ranges) == ("[3..4]", "[1, 1..3]", False)


@pytest.mark.parametrize("target", ["onnx", "onnxruntime", "tensorrt"])
def test_saved_ranges_belong_to_the_exported_model_alone(target, tmp_path):
    editor = surgery.open(encoder(), target=target, shapes={"x": [[1, 2, 8], [1, 4, 8], [2, 6, 8]]})
    editor.approve_all()
    editor.export(tmp_path / "m.onnx")
    saved = tmp_path / "m.shapes.json"
    assert json.loads(saved.read_text("utf-8"))["profile"]["x"]["opt"] == [1, 4, 8]
    again = surgery.open(tmp_path / "m.onnx")
    assert not again.load_ranges(saved).stale and str(again.ranges["y"]) == "[1..2, 2..6, 8]"
    again.set_shape("x", [1, 4, 8])
    assert again.ranges.stale and surgery.open(encoder()).load_ranges(saved).stale


@pytest.mark.parametrize(("text", "words"), [("[]", "holds no shape ranges"), (None, "Cannot read")])
def test_a_file_without_ranges_is_refused(text, words, tmp_path):
    if text:
        (tmp_path / "r.json").write_text(text, "utf-8")
    with pytest.raises(SurgeryError, match=words):
        surgery.open(detector()).load_ranges(tmp_path / "r.json")

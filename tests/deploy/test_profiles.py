"""Shape profiles and collected ranges."""

import json

import numpy as np
import onnx
import pytest

import surgery
from surgery import SurgeryError
from surgery.editor import store_of
from surgery.history.measuring_again import measure_again, out_of_date
from surgery.run.settings import Settings
from tests.targets.models import detector, encoder
from tests.text_models import model

PROFILE = {"x": [[1, 3, 4, 4], [1, 3, 8, 12], [2, 3, 16, 20]]}
# On a long input the sum overflows float16.
GROWING_SUM = """g (float[1,N] x) => (float[1,1] y, float[1,N] z) {
    a = Mul(x, x)  b = ReduceSum(a)  y = Sqrt(b)  c = Tanh(x)  d = Sin(c)  z = Cos(d) }"""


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


def test_a_profile_follows_a_renamed_input(tmp_path):
    onnx.save(detector(), tmp_path / "m.onnx")
    editor = surgery.open(tmp_path / "m.onnx", shapes=PROFILE)
    editor.rename("x", "image")
    assert editor.shapes == {"image": PROFILE["x"]}
    found = editor.bench(seconds=0.01)
    assert ([each.name for each in found.timings], found.inputs) == (
        ["before", "after"],
        {"image": "float32[1, 3, 8, 12]"},
    )
    assert {each["source"] for each in editor.parity().inputs} == {"min-shape", "opt-shape", "max-shape"}
    assert "m.onnx" in editor.to_python()
    assert "shapes={'x':" in editor.to_python().replace('"', "'")
    editor.set_profile({"image": [1, 3, 4, 8]})
    editor.undo("rename@x")
    assert editor.shapes == {"x": [1, 3, 4, 8]}


def test_a_profile_takes_the_sizes_that_are_fixed_and_gets_its_own_back():
    editor = surgery.open(detector(), shapes=PROFILE)
    editor.set_shape("x", [3, 3, "H", "W"])
    assert editor.shapes == {"x": [[3, 3, 4, 4], [3, 3, 8, 12], [3, 3, 16, 20]]}
    found = editor.bench(seconds=0.01)
    assert (len(found.timings), found.inputs) == (2, {"x": "float32[3, 3, 8, 12]"})
    editor.undo()
    assert editor.shapes == PROFILE


def test_a_cut_model_is_timed_at_the_usual_point_and_says_why_it_is_alone():
    editor = surgery.open(model("g (float[N,3,H,W] x) => (float[N,3,H,W] y) { a = Sin(x) y = Cos(a) }"), shapes=PROFILE)
    editor.cut(["a"])
    found = editor.bench(seconds=0.01)
    assert (editor.shapes, found.inputs) == (None, {"a": "float32[1, 3, 8, 12]"})
    assert "The original is not timed" in str(found)


def test_a_measured_step_is_out_of_date_after_a_new_profile_until_it_is_measured_again():
    editor = surgery.open(model(GROWING_SUM), shapes={"x": [1, 8]})
    step, store = editor.to_fp16(), store_of(editor)
    assert out_of_date(store.snapshot()) == []
    with pytest.warns(UserWarning, match=r"measured with other shapes.*editor\.to_fp16\(\)"):
        editor.set_profile({"x": [1, 100_000]})
    assert (out_of_date(store.snapshot()), editor.parity().verdict) == ([step], "fail")
    assert measure_again(store, Settings()) == editor.steps
    assert (out_of_date(store.snapshot()), editor.parity().verdict) == ([], "pass")
    editor.undo()
    assert [each.detail for each in out_of_date(store.snapshot())] == [step.detail]
    editor.undo()
    assert out_of_date(store.snapshot()) == []

import numpy as np
import pytest

import surgery
from tests.running import as_bytes, names, noise, run, shape_of
from tests.text_models import model, ops

SKIPS = """g (float[N, 4] x, float[N, 4] late, float[4, 4] w) => (float[N, 4] a, float[N, 4] y) {
    a = MatMul(x, w)
    b = Relu(a)
    c = Sigmoid(b)
    d = Add(c, a)
    e = Mul(d, x)
    f = Sub(e, late)
    y = Gemm(f, w)
}"""
FEED = {"x": noise(2, 4), "late": noise(2, 4, seed=1)}


def layer(op, opset=13, kind="float[N, 4]"):
    text = f"g ({kind} x, float[4] w) => ({kind} y) {{ [n] t = Mul(x, w) y = {op}(t) }}"
    return model(text, opset=opset, weights="w")


def test_a_split_finds_what_crosses_and_a_join_puts_it_back():
    editor = surgery.open(original := model(SKIPS, weights="w"))
    front, back = editor.split(after="c")
    assert (ops(front.to_proto()), ops(back.to_proto())) == (ops(original)[:3], ops(original)[3:])
    assert names(back.to_proto().graph.input) == ["c", "a", "x", "late"]
    whole = surgery.join(front, back)
    assert names(whole.to_proto().graph.input) == ["x", "late"]
    np.testing.assert_equal(run(whole, **FEED), run(original, **FEED))
    assert [each.parity().verdict for each in (front, back, whole)] == ["pass"] * 3
    assert not editor.can_undo
    whole.undo()
    assert as_bytes(whole) == as_bytes(front)


@pytest.mark.parametrize(("tensor", "words"), [("x", "No op computes 'x'"), ("y", "No op follows 'y'"), (3, "name")])
def test_a_split_needs_ops_on_both_sides(tensor, words):
    with pytest.raises(surgery.SurgeryError, match=words):
        surgery.open(model(SKIPS, weights="w")).split(tensor)


@pytest.mark.parametrize("opsets", [(11, 18), (18, 11)])
def test_opsets_are_aligned_and_names_kept_apart(opsets):
    first, second = layer("Tanh", opsets[0]), layer("Softmax", opsets[1], "float[B, 4]")
    editor = surgery.join(first, second, links={"y": "x"})
    proto = editor.to_proto()
    assert (editor.opset, names(proto.graph.input), names(proto.graph.output)) == (18, ["x"], ["y"])
    assert shape_of(proto.graph.output[0]) == ["N", 4]
    wanted = run(second, x=run(first, x=FEED["x"])["y"])["y"]
    np.testing.assert_allclose(run(editor, x=FEED["x"])["y"], wanted, atol=1e-6)
    report = editor.parity()
    assert (report.verdict, "in a row" in " ".join(report.notes)) == ("pass", True)


def test_functions_of_one_name_and_inputs_that_are_not_linked_stay_apart():
    first = surgery.open(layer("Tanh"))
    first.fuse(["t", "y"], "Block")
    second = surgery.open(
        model("g (float[N, 4] y, float[N, 1] x) => (float[N, 4] z) { t = Add(y, x) z = Neg(t) }", opset=13)
    )
    second.fuse(["t", "z"], "Block")
    editor, extra = surgery.join(first, second, links={"y": "y"}), noise(2, 1)
    wanted = -(run(first, x=FEED["x"])["y"] + extra)
    np.testing.assert_allclose(run(editor, x=FEED["x"], x_2=extra)["z"], wanted, atol=1e-6)
    assert editor.parity().verdict == "pass"


@pytest.mark.parametrize(
    ("kind", "links", "words"),
    [
        (
            "float[N, 5, 4]",
            {"y": "x"},
            r"^'y' is float32 \[N, 4\] and cannot feed 'x', which takes float32 \[N, 5, 4\]",
        ),
        ("double[N, 4]", None, "set_type"),
        ("float[N, 4]", {"y": "input"}, "second model has no input 'input'"),
        ("float[N, 4]", {"out": "x"}, "first model has no tensor 'out'"),
    ],
)
def test_a_link_that_does_not_fit_gives_one_sentence_and_changes_nothing(kind, links, words):
    editor = surgery.open(layer("Tanh"))
    before = as_bytes(editor)
    with pytest.raises(surgery.SurgeryError, match=words) as error:
        editor.join(model(f"g ({kind} x) => ({kind} y) {{ y = Neg(x) }}"), links)
    assert ". " not in str(error.value)
    assert (as_bytes(editor), editor.can_undo, editor.opset) == (before, False, 13)


def test_the_halves_keep_earlier_steps_and_the_profile():
    editor = surgery.open(model(SKIPS, weights="w"), shapes={"x": [5, 4], "late": [5, 4]})
    editor.rename("x", "first")
    front, back = editor.split("c")
    assert ([step.rule for step in front.steps], list(front.shapes)) == (["rename", "cut"], ["first"])
    assert back.run()["y"].shape == (5, 4)

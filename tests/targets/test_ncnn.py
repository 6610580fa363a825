"""Forms that pnnx gets wrong: each is mended on export, or is an obstacle."""

import pytest

import surgery
from tests.targets.models import section
from tests.text_models import model


def one(body, opset=17, constants="int64[1] one = {1}", weights=()):
    inputs = ", ".join(["float[1,6,2,4] x", *weights])
    text = f"g ({inputs}) => (float[?,?,?,?] y) <{constants}> {{ {body} }}"
    return model(text, opset=opset, weights=" ".join(each.split()[-1] for each in weights))


def test_what_pnnx_gets_wrong_is_spelled_otherwise():
    original = one(
        """a = Reshape (x, groups)  b = Transpose <perm = [0, 2, 1, 3, 4]> (a)  shuffled = Reshape (b, whole)
        mean = ReduceMean (shuffled, one)  centred = Sub (shuffled, mean)
        rms = RMSNormalization <axis = 1> (centred, gain)  norm = LayerNormalization (rms, row)
        cube = Pow (norm, three)  most = Max (cube, x, rms)  padded = Pad (most, pads)
        picked = Gather <axis = 1> (padded, rows)  y = ReduceSumSquare (picked, one)""",
        23,
        """int64[1] one = {1}, int64[5] groups = {1, 2, 3, 2, 4}, int64[4] whole = {1, 6, 2, 4}, float three = {3},
        int64[8] pads = {0, 0, 1, 0, 0, 0, 0, 1}, int64[3] rows = {4, 0, 4}""",
        ["float[6,2,4] gain", "float[4] row"],
    )
    editor = surgery.open(original, target="ncnn")
    assert "channel-shuffle" in {step.rule for step in editor.approve_all()} and editor.obstacles == []
    report = editor.parity()
    assert (report.verdict, section(report, "ncnn").verdict) == ("pass", "pass")


def test_a_maximum_over_axes_converts_from_opset_18():
    editor = surgery.open(one("y = ReduceMax <axes = [2, 3]> (x)"), target="ncnn", opset=18)
    assert [each.blocking for each in editor.obstacles] == [False]
    assert section(editor.parity(), "ncnn").verdict == "pass"


@pytest.mark.parametrize(
    ("node", "constants"),
    [
        ("SpaceToDepth <blocksize = 2> (x)", "int64[1] k = {1}"),
        ("Slice (x, z, e, k, k)", "int64[1] z = {0}, int64[1] e = {4}, int64[1] k = {2}"),
        ("PRelu (x, k)", "float[4] k = {0.1, 0.2, 0.3, 0.4}"),
        ('Pad <mode = "wrap"> (x, k)', "int64[8] k = {0, 0, 0, 1, 0, 0, 0, 1}"),
        ("CumSum (x, k)", "int64 k = {1}"),
    ],
    ids=lambda text: text.split()[0],
)
def test_what_has_no_other_spelling_is_an_obstacle(node, constants):
    editor = surgery.open(one(f"[it] y = {node}", 19, constants), target="ncnn")
    assert [(each.node, each.blocking) for each in editor.obstacles] == [("it", True)]


def test_rewrites_bring_no_fifth_axis_and_no_op_that_ncnn_lacks():
    original = one(
        """a = Reshape (x, rows)  b = Transpose <perm = [0, 2, 1, 3]> (a)  c = Reshape (b, patches)
        d = Transpose <perm = [0, 3, 2, 1]> (c)  e = Abs (d)  near = Min (e, one)  far = Sub (e, near)
        square = Mul (near, near)  curved = Mul (square, half)  y = Add (curved, far)""",
        constants="int64[4] rows = {4, 2, 3, 2}, int64[4] patches = {1, 2, 6, 4}, float one = {1}, float half = {0.5}",
    )
    assert "layout-chain" in {each.rule for each in surgery.open(original).proposals}
    editor = surgery.open(original, target="ncnn")
    assert [step.rule for step in editor.approve_all()] == ["smooth-l1"] and editor.obstacles == []
    assert section(editor.parity(), "ncnn").verdict == "pass"


def test_the_original_is_tried_on_inputs_of_its_own():
    editor = surgery.open(one("y = Relu (x)"), target="ncnn")
    editor.set_type("x", "uint8")
    assert "though the original does" in editor.parity().reason

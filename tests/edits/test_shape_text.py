"""One parser reads a typed shape, wherever it is typed."""

import pytest

import surgery
from surgery.cli.flags import parse_shapes
from surgery.shape_text import TIMES, read_shape
from tests.text_models import model

SPELLINGS = ["1x3x8x8", "1X3X8X8", "1,3,8,8", " [1, 3, 8, 8] ", "(1, 3, 8, 8)", "1 3 8 8", "1 x 3 x 8 x 8"]
SPELLINGS += [TIMES.join("1388"), "1*3*8*8"]


def relu():
    return model("g (float[n,3,h,w] x) => (float[n,3,h,w] y) { y = Relu(x) }")


@pytest.mark.parametrize("text", SPELLINGS)
def test_an_edit_an_option_and_a_flag_read_the_same_shape(text):
    editor = surgery.open(relu(), shapes={"x": text})
    assert editor.shapes == {"x": [1, 3, 8, 8]}
    editor.set_shape("x", text)
    assert [dim.dim_value for dim in editor.to_proto().graph.input[0].type.tensor_type.shape.dim] == [1, 3, 8, 8]
    assert parse_shapes("--shapes", [f"x:{text},in:0:{text}"]) == {"x": [1, 3, 8, 8], "in:0": [1, 3, 8, 8]}


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("batch, 3, ?, -1", ["batch", 3, None, None]),
        ("Nx3xHxW", ["N", 3, "H", "W"]),
        (f"batch{TIMES}max_len", ["batch", "max_len"]),
        ("float32[batch, Min(512, n)]", ["batch", "Min(512, n)"]),
        ("torch.Size([2, 5])", [2, 5]),
        ("max_boxes", ["max_boxes"]),
        ("(5,)", [5]),
        ("scalar", []),
    ],
)
def test_names_and_other_tools_spellings(text, sizes):
    assert read_shape(text) == sizes


@pytest.mark.parametrize("text", ["1,3,48.5,8", "1x3x48.5x8", "1,3,,8", "1x3x8x", "1,3,-2,8", "1,3,1e3,8", "1,3,0,8"])
def test_what_is_no_size_is_refused(text):
    editor = surgery.open(relu())
    with pytest.raises(surgery.SurgeryError, match=r"whole numbers|without elements"):
        editor.set_shape("x", text)
    assert not editor.steps

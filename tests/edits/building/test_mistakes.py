"""Arguments that are valid but seldom meant get a warning, since parity would pass them."""

import warnings

import pytest

import surgery
from surgery.cli import main
from tests.edits.building import models
from tests.edits.building.models import IMAGENET
from tests.text_models import model

MAP = "g (float[N,3,H,W] x, float[5,3,1,1] w) => (float[N,5,H,W] y) { c = Conv (x, w) y = Relu (c) }"
MODELS = {
    "pixels": models.classifier(),
    "y": model(MAP, weights="w"),
    "p": model("g (float[N,7] x) => (float[N,7] p) { s = Softmax (x) p = Identity (s) }"),
    "hidden": models.embedder(),
    "ids": model("g (int64[N] ids, float[3000,2] w) => (float[N,2] y) { y = Gather (w, ids) }", weights="w"),
}


@pytest.mark.parametrize(
    ("edit", "arguments", "wrong", "right", "words"),
    [
        ("preprocess", ["pixels"], IMAGENET | {"scale": None}, IMAGENET, "as -2.118 to 1136"),
        ("preprocess", ["pixels"], IMAGENET | {"mean": 120}, {"dtype": "uint8", "mean": 120, "std": 58}, "no scale"),
        ("postprocess", ["y", "softmax"], {}, {"axis": -1}, "give axis=1"),
        ("postprocess", ["p", "top-k"], {"softmax": True}, {}, "Softmax already"),
        ("postprocess", ["hidden", "mean-pool"], {"mask": "ids"}, {"mask": "types"}, "table of 50"),
        ("set_type", ["ids"], {"dtype": "float16"}, {"dtype": "int16"}, "cannot hold them all"),
    ],
)
def test_a_likely_mistake_is_warned_of_once_and_stays_in_the_step(edit, arguments, wrong, right, words):
    editor = surgery.open(MODELS[arguments[0]])
    with pytest.warns(UserWarning, match=words) as caught:
        step = getattr(editor, edit)(*arguments, **wrong)
    assert words in step.detail and [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        editor.undo(), editor.redo(), editor.undo()
        getattr(editor, edit)(*arguments, **right)


def test_pictures_warns_of_the_same_range_and_the_command_says_only_that(tmp_path, capsys):
    with pytest.raises(SystemExit), warnings.catch_warnings(action="always"):
        main(["info", "none.onnx", "--inputs", str(tmp_path), "--scale", "255"])
    assert capsys.readouterr().err.startswith("Warning: Values from 0 to 255 reach the model as 0 to 6.502e+04.")


def test_an_nms_for_one_picture_gets_no_batch():
    editor = surgery.open(models.detector())
    editor.postprocess("output0", "nms")
    with pytest.raises(surgery.SurgeryError, match="mix the pictures' boxes"):
        editor.set_shape("images", ["N", 3, 64, 64])

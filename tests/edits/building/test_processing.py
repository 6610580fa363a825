"""`preprocess` and `postprocess`, against Pillow and NumPy written here."""

import numpy as np
import pytest

import surgery
from tests.edits.building import models
from tests.edits.building.models import IMAGENET, MEAN, STD
from tests.running import as_bytes, names, noise, run, shape_of
from tests.text_models import model, ops

FITTED = {
    "stretch": lambda image: models.pillow_resize(image, 16, 24),
    "letterbox": lambda image: models.letterbox(image, 16, 24)[0],
    "crop": lambda image: models.centre_crop(image, 16, 24),
}


def passes(editor):
    report = editor.parity()
    assert report.verdict == "pass", report.reason
    return report


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("resize", FITTED)
def test_a_picture_of_any_size_is_fitted_as_pillow_does(resize, opset):
    editor = surgery.open(models.passing(opset))
    step = editor.preprocess("pixels", swap_channels=True, resize=resize, **IMAGENET)
    proto = editor.to_proto()
    assert (shape_of(proto.graph.input[0]), ops(proto)[0]) == (["N", "height", "width", 3], "Cast")
    assert shape_of(proto.graph.output[0]) == ["N", 3, 16, 24]
    for size in [(16, 24), (101, 37), (33, 200), (5, 7), (1, 1), (300, 2), (16, 100), (9, 24)]:
        image = models.picture(*size)
        wanted = (FITTED[resize](image[..., ::-1]) / 255 - MEAN) / STD
        np.testing.assert_allclose(run(proto, pixels=image[None])["y"][0].transpose(1, 2, 0), wanted, atol=3e-4)
    assert editor.evidence(step).verdict == "pass"


@pytest.mark.parametrize("opset", [11, 13])
def test_without_antialias_it_is_one_plain_resize(opset):
    editor = surgery.open(models.passing(opset, "1, 3, H, W"))
    step = editor.preprocess("pixels", dtype="uint8", layout="HWC", resize="letterbox", size=4, antialias=False)
    assert ops(editor.to_proto()).count("Resize") == 1
    image = models.picture(8, 16)
    got = run(editor, pixels=image)["y"][0].transpose(1, 2, 0)
    np.testing.assert_allclose(got[1:3], image.reshape(2, 4, 4, 4, 3)[:, 1:3, :, 1:3].mean((1, 3)), atol=1e-4)
    assert (got[[0, 3]] == 114).all()
    assert editor.evidence(step).verdict == "pass"


def test_a_crop_may_keep_a_share_and_the_model_may_have_its_channels_last():
    editor = surgery.open(models.passing(13, "1, 14, 14, 3"))
    editor.preprocess("pixels", dtype=np.uint8, layout="nchw", resize="crop", crop_fraction="14/16", scale="1 / 255")
    image = models.picture(40, 61)
    got = run(editor, pixels=image.transpose(2, 0, 1)[None])["y"][0]
    np.testing.assert_allclose(got, models.centre_crop(image, 14, 14, 0.875) / 255, atol=1e-5)


def test_features_are_standardised_along_the_axis_that_fits():
    editor = surgery.open(models.passing(7, "N, 2"))
    editor.preprocess("pixels", dtype="float64", mean=np.array([1, 2]), std="2, 4")
    assert run(editor, pixels=np.array([[3.0, 4.0]]))["y"].tolist() == [[1, 0.5]]


@pytest.mark.parametrize(("pad", "left"), [(0, []), (1, ["Add"])])
def test_normalisation_is_folded_into_the_first_conv_as_far_as_padding_allows(pad, left):
    editor = surgery.open(models.classifier(pad=pad))
    editor.preprocess("pixels", swap_channels=True, **IMAGENET)
    assert ["padding" in miss.reason for miss in editor.near_misses] == [True] * pad
    editor.approve_all()
    assert ops(editor.to_proto())[: 3 + pad] == ["Cast", "Transpose", *left, "Conv"]
    assert ["padding" in miss.reason for miss in editor.near_misses] == [True] * pad
    image = models.picture(16, 24)[None]
    x = ((image[..., ::-1] / 255 - MEAN) / STD).transpose(0, 3, 1, 2).astype(np.float32)
    wanted = run(models.classifier(pad=pad), pixels=x)["logits"]
    np.testing.assert_allclose(run(editor, pixels=image)["logits"], wanted, atol=2e-5)
    assert "NumPy" in " ".join(passes(editor).notes)


def test_a_classifier_returns_its_top_five():
    editor, x = surgery.open(models.classifier()), noise(2, 3, 16, 24)
    logits = run(editor, pixels=x)["logits"]
    editor.postprocess("logits", "top-k", softmax=True)
    got, best = run(editor, pixels=x), np.argsort(-logits)[:, :5]
    assert got["classes"].tolist() == best.tolist()
    wanted = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    np.testing.assert_allclose(got["scores"], np.take_along_axis(wanted, best, 1), rtol=1e-5)
    passes(editor)


@pytest.mark.parametrize("opset", [9, 13])
def test_softmax_is_over_one_axis_at_any_opset(opset):
    editor, x = surgery.open(models.passing(opset, "2, 3, 4")), noise(2, 3, 4)
    editor.postprocess("y", "Softmax", axis=1)
    np.testing.assert_allclose(run(editor, pixels=x)["y"], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_an_encoder_becomes_an_embedder_with_int32_inputs():
    editor = surgery.open(models.embedder())
    ids, mask = np.arange(12).reshape(3, 4), np.array([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1]])
    hidden = run(editor, ids=ids, mask=mask, types=0 * ids)["hidden"]
    editor.freeze("types", 0)
    editor.postprocess("hidden", "mean-pool", mask="mask")
    editor.postprocess("hidden", "l2-normalize")
    editor.set_type(["ids", "mask"], "int32")
    wanted = np.stack([rows[keep == 1].mean(0) for rows, keep in zip(hidden, mask, strict=True)])
    got = run(editor, ids=ids.astype(np.int32), mask=mask.astype(np.int32))["hidden"]
    np.testing.assert_allclose(got, wanted / np.linalg.norm(wanted, axis=1, keepdims=True), atol=1e-6)
    assert shape_of(editor.to_proto().graph.output[0]) == ["B", 6]
    assert "NumPy" in " ".join(passes(editor).notes)


def test_the_last_token_is_found_on_either_padding_and_behind_a_cache():
    text = "g (float[B, S, 2] x, int64[B, T] mask) => (float[B, S, 2] y) { y = Identity(x) }"
    editor, x = surgery.open(model(text)), noise(2, 3, 2)
    editor.postprocess("y", "last_token", mask="mask")
    got = run(editor, x=x, mask=np.array([[1, 1, 1, 1, 0], [0, 0, 0, 1, 1]]))["y"]
    assert got.tolist() == [x[0, 1].tolist(), x[1, 2].tolist()]
    editor.undo()
    editor.postprocess("y", "last-token")
    assert run(editor, x=x, mask=np.ones((2, 3), int))["y"].tolist() == x[:, -1].tolist()


@pytest.mark.parametrize("batch", ["1", "N"])
def test_a_detector_gets_letterbox_and_nms(batch):
    original = models.detector(batch=batch)
    editor = surgery.open(original)
    editor.preprocess("images", dtype="uint8", layout="NHWC", resize="letterbox", scale=1 / 255)
    editor.postprocess("output0", "nms", score_threshold=0.55, max_boxes=12)
    editor.approve_all()
    for size in [(50, 90), (77, 41)]:
        images = np.stack([models.picture(*size, seed) for seed in range(1 if batch == "1" else 3)])
        got = run(editor, images=images)
        for number, image in enumerate(images):
            canvas, place = models.letterbox(image, 64, 64)
            rows = run(original, images=(canvas / 255).transpose(2, 0, 1)[None])["output0"][0].T
            wanted, own = models.detections(rows, 0.55, most=12), got.get("batch_index", 0 * got["classes"]) == number
            assert 5 < len(wanted) < (rows[:, 4:].max(1) > 0.55).sum()
            assert got["classes"][own].tolist() == wanted[:, 5].tolist()
            np.testing.assert_allclose(got["scores"][own], wanted[:, 4], atol=1e-4)
            np.testing.assert_allclose(got["boxes"][own], models.in_picture(wanted[:, :4], place, image), atol=1e-2)
    assert run(editor, images=np.full((1, 9, 9, 3), 114, np.uint8))["boxes"].shape == (0, 4)
    passes(editor)


def test_nms_reads_objectness_corners_and_scores_that_are_apart():
    editor = surgery.open(models.passing(13, "1, 8, 7"))
    with pytest.raises(surgery.SurgeryError, match="objectness=True or False"):
        editor.postprocess("y", "nms")
    step = editor.postprocess("y", "nms", objectness=True, per_class=False)
    rows = np.zeros((1, 8, 7), np.float32)
    rows[0, :3] = [[5, 5, 4, 4, 0.5, 1, 0], [5, 5, 4, 4, 1, 0, 0.75], [20, 5, 2, 2, 0.4, 0.5, 0]]
    got = run(editor, pixels=rows)
    assert [got[name].tolist() for name in got] == [[[3, 3, 7, 7]], [0.75], [1]]
    assert editor.evidence(step).verdict == "pass"

    text = """g (float[1, 6, 4] a, float[1, 2, 6] b) => (float[1, 6, 4] boxes, float[1, 2, 6] scores) {
        boxes = Identity(a)
        scores = Identity(b)
    }"""
    editor = surgery.open(model(text))
    editor.postprocess("boxes", "nms", scores="scores", box_format="xyxy")
    got = run(editor, a=np.tile(np.float32([1, 2, 3, 4]), (1, 6, 1)), b=np.float32([[[0.5] * 6, [0.75] + [0] * 5]]))
    assert [got[name].tolist() for name in got] == [[[1, 2, 3, 4]] * 2, [0.75, 0.5], [1, 0]]
    passes(editor)


def test_a_half_model_is_processed_in_float32():
    editor = surgery.open(models.classifier())
    editor.to_fp16(None, keep_io_types=False)
    editor = surgery.open(editor.to_proto())
    editor.preprocess("pixels", resize="stretch", **IMAGENET)
    editor.postprocess("logits", "softmax")
    assert run(editor, pixels=models.picture(30, 30)[None])["logits"].dtype == np.float16
    passes(editor)


REFUSED = [
    (lambda e: e.preprocess("pixel"), "no input 'pixel'"),
    (lambda e: e.preprocess("pixels"), "already"),
    (lambda e: e.preprocess("pixels", mean=[1, 2]), "mean has 2 numbers, and 'pixels' has 3 channels"),
    (lambda e: e.preprocess("pixels", std=[1, 0, 1]), "std of 0"),
    (lambda e: e.preprocess("pixels", mean=float("nan")), "must be a number"),
    (lambda e: e.preprocess("pixels", dtype="u8int"), "element type"),
    (lambda e: e.preprocess("pixels", resize="fit"), "'stretch', 'letterbox', 'crop'"),
    (lambda e: e.preprocess("pixels", resize="crop", size=32), "takes 16 x 24, not 32 x 32"),
    (lambda e: e.preprocess("pixels", resize="crop", fill=0), "no effect without resize='letterbox'"),
    (lambda e: e.preprocess("pixels", resize="letterbox"), "`fill`"),
    (lambda e: e.postprocess("f", "softmax"), "Use `expose`"),
    (lambda e: e.postprocess("logits", "top-k", k=11), "10 values along axis 1"),
    (lambda e: e.postprocess("logits", "top-k", outputs=["c", "d"]), "already has a tensor 'c'"),
    (lambda e: e.postprocess("logits", "top-k", outputs="one"), "needs 2 names"),
    (lambda e: e.postprocess("logits", "softmax", k=1), "no option `k`"),
    (lambda e: e.postprocess("logits", "softmax", axis=2), "no axis 2"),
    (lambda e: e.postprocess("logits", "mean-pool"), "tokens"),
]


@pytest.mark.parametrize(("call", "words"), REFUSED)
def test_what_does_not_fit_is_refused_and_changes_nothing(call, words):
    editor = surgery.open(models.classifier())
    before = as_bytes(editor)
    with pytest.raises(surgery.SurgeryError, match=words):
        call(editor)
    assert (as_bytes(editor), editor.can_undo) == (before, False)


def test_a_resize_after_nms_is_refused_since_the_boxes_would_not_follow():
    editor = surgery.open(models.detector())
    editor.postprocess("output0", "nms")
    assert names(editor.to_proto().graph.output) == ["boxes", "scores", "classes"]
    with pytest.raises(surgery.SurgeryError, match="call `preprocess` first"):
        editor.preprocess("images", dtype="uint8", resize="letterbox")


def test_half_precision_leaves_the_positions_of_a_resize_exact():
    editor = surgery.open(models.passing(13, "1, 3, 2, 1200"))
    editor.preprocess("pixels", dtype="uint8", layout="HWC", resize="stretch")
    editor.to_fp16(None)
    image = models.picture(2, 4001)
    got = run(editor, pixels=image)["y"][0].transpose(1, 2, 0)
    np.testing.assert_allclose(got, models.pillow_resize(image, 2, 1200), atol=0.5)


def test_a_profile_for_the_old_layout_is_not_read_as_one_for_the_new():
    editor = surgery.open(models.classifier(), shapes={"pixels": [2, 3, 16, 24]})
    editor.preprocess("pixels", resize="stretch", **IMAGENET)
    assert editor.shapes is None


def test_the_effect_of_a_step_before_a_ranking_is_given_there_first():
    editor = surgery.open(models.detector())
    editor.to_fp16()
    editor.postprocess("output0", "nms")
    assert "output 'output0' moves by" in passes(editor).reason.partition("behind the ranking")[0]

"""Files, folders, pictures, tensors and iterators as inputs, and many of them at the cost of a few."""

import tracemalloc

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import surgery
from surgery import SurgeryError
from surgery.cli.commands import surgery as command
from surgery.run.inputs.given import checked_feeds
from surgery.run.reading import read
from tests.text_models import model

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(0, 256, (6, 8, 3), np.uint8)
ROWS = RNG.standard_normal((40, 8), np.float32)
NORMAL = {"scale": "1/255", "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}


def passing(form):
    return model(f"g ({form} x) => ({form} y) {{ y = Identity(x) }}")


def classifier():
    return model(
        """g (float[1,3,6,8] x, float[4,3,3,3] w) => (float[1,4] y)
        { c = Conv(x, w) i = Identity(c) p = GlobalAveragePool(i) y = Flatten(p) }""",
        weights="w",
    )


def dense():
    return model("g (float[1,8] x, float[8,8] w) => (float[1,8] y) { h = MatMul(x, w) y = Tanh(h) }", weights="w")


def fed(proto, inputs):
    return [feed["x"] for feed in checked_feeds(read(surgery.graph.load(proto)), inputs)]


class Tensor:
    """As PyTorch's, which refuses NumPy while it has a gradient."""

    def __init__(self, array, *, free=False):
        self.array, self.free, self.shape = array, free, array.shape

    def detach(self):
        return Tensor(self.array, free=True)

    def cpu(self):
        return self

    def numpy(self):
        assert self.free
        return self.array


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos" / "cats").mkdir(parents=True)
    for number in range(14):
        Image.fromarray(RNG.integers(0, 256, (9 + number, 12, 3), np.uint8)).save(folder / f"{number:02}.PNG")
    for stray in (".DS_Store", "labels.txt", "._00.PNG", "Thumbs.db"):
        (folder / stray).write_text("x")
    return folder.parent


def test_pictures_are_upright_and_rgb_whatever_their_mode(tmp_path):
    picture, grey = Image.fromarray(PIXELS), PIXELS[..., :1].repeat(3, -1)
    (exif := Image.Exif())[0x0112] = 6
    picture.rotate(90, expand=True).save(tmp_path / "0.png", exif=exif)
    picture.quantize().save(tmp_path / "1.png", transparency=bytes(4))
    picture.convert("CMYK").save(tmp_path / "2.tif")
    picture.convert("RGBA").save(tmp_path / "3.png")
    Image.fromarray(grey[..., 0]).save(tmp_path / "4.png")
    Image.fromarray(grey[..., 0].astype(np.uint16) * 257).save(tmp_path / "5.png")
    np.testing.assert_array_equal(fed(passing("uint8[H,W,3]"), tmp_path), [PIXELS] * 4 + [grey] * 2)
    np.testing.assert_array_equal(fed(passing("uint8[N,1,6,8]"), tmp_path / "5.png")[0][0, 0], grey[..., 0])


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
def test_pictures_does_what_preprocess_builds_in(resize, tmp_path):
    Image.fromarray(RNG.integers(0, 256, (20, 45, 3), np.uint8)).save(path := tmp_path / "a.png")
    editor = surgery.open(proto := passing("float[1,3,6,8]"))
    editor.preprocess("x", dtype="uint8", layout="NHWC", resize=resize, swap_channels=True, **NORMAL)
    (outside,) = fed(proto, surgery.pictures(path, resize=resize, swap_channels=True, **NORMAL))
    np.testing.assert_allclose(outside, editor.run(path)["y"], atol=1 / 255 / 0.2)  # Pillow rounds to whole levels


@pytest.mark.parametrize("large", [False, True])
def test_every_form_gives_the_same_feeds(large, tmp_path, monkeypatch):
    monkeypatch.setattr("surgery.run.inputs.array_files._LARGE", 0 if large else 2**20)
    np.save(tmp_path / "all.npy", ROWS)
    np.savez(tmp_path / "stacked.npz", x=ROWS[:, None])
    np.savez_compressed(tmp_path / "unnamed.npz", ROWS)
    (tmp_path / "each").mkdir()
    for number, row in enumerate(ROWS):
        np.save(tmp_path / "each" / f"{number:02}.npy", row)

    def reusing():
        buffer = np.empty((1, 8), np.float32)
        for buffer[0] in ROWS:
            yield {"x": buffer}

    files = [tmp_path / name for name in ("all.npy", "stacked.npz", "unnamed.npz", "each")]
    tensors = [{"x": Tensor(row[None])} for row in ROWS], map(Tensor, ROWS.reshape(10, 4, 8))
    for inputs in (*files, {"x": str(files[3])}, reusing(), *tensors):
        np.testing.assert_array_equal(fed(dense(), inputs), ROWS[:, None], strict=True)


def test_bad_data_is_named_and_changes_nothing(tmp_path, photos):
    (tmp_path / "none").mkdir()
    (tmp_path / "none" / "labels.txt").write_text("cat")
    Image.fromarray(RNG.integers(0, 256, (64, 64, 3), np.uint8)).save(cut := tmp_path / "cut.jpg")
    cut.write_bytes(cut.read_bytes()[:1000])
    np.save(tmp_path / "double.npy", np.zeros((1, 3, 6, 8)))
    np.save(tmp_path / "small.npy", np.zeros((1, 3, 6, 7), np.float32))
    for inputs, message in [
        (tmp_path / "none", "none is empty.*labels.txt"),
        ([photos, cut], r"Cannot read the picture .*cut\.jpg.*Remove it"),
        (tmp_path / "double.npy", r"double\.npy, the input 'x' is float64.*astype"),
        (tmp_path / "small.npy", r"small\.npy, the input 'x' cannot have the shape"),
        (surgery.pictures(photos, scale=1), r"00\.PNG is 9 high and 12 wide.*resize"),
        (surgery.pictures(tmp_path / "small.npy", scale=1), r"small\.npy is no picture"),
        (iter([(PIXELS, 3)]), "for x, _ in loader"),
    ]:
        with pytest.raises(SurgeryError, match=message):
            surgery.open(classifier(), inputs=inputs)
    editor = surgery.open(classifier(), inputs=photos)
    with pytest.raises(SurgeryError, match=r"cut\.jpg"):
        editor.inputs = cut
    assert editor.inputs == photos
    with pytest.raises(SurgeryError, match="scale=1 / 255 as well"):
        surgery.pictures(photos, mean=0.5, std=0.2)


def test_pictures_wait_for_preprocess_and_are_never_guessed_at(photos):
    editor = surgery.open(classifier(), inputs=photos)
    editor.approve_all()
    step = editor.preprocess("x", dtype="uint8", layout="NHWC", resize="crop", **NORMAL)
    report = editor.parity()
    assert report.verdict == "pass"
    assert "on 14 inputs" in report.reason
    assert [feed["source"] for feed in report.inputs] == ["given"] * 14
    editor.undo(step)
    with pytest.raises(SurgeryError, match=r"00\.PNG holds pixels.*Say how to normalise"):
        editor.parity()


def test_the_command_line_says_how_and_the_report_repeats_it(photos, tmp_path):
    onnx.save(classifier(), path := tmp_path / "m.onnx")
    flags = ["--inputs", str(photos), "--resize", "crop", "--scale", "1/255", "--mean", "0.5,0.4,0.3", "--json"]
    output = CliRunner().invoke(command, ["compare", str(path), str(path), *flags]).output
    assert "on 14 inputs" in output
    assert f"--resize=crop --scale={1 / 255} --mean=0.5,0.4,0.3" in output


@pytest.mark.parametrize("value", [9.0, np.nan])
def test_a_fault_on_one_feed_of_many_fails_and_names_it(value):
    def feeds():
        return (
            {"x": row[None] if number != 23 else np.full((1, 8), value, np.float32)} for number, row in enumerate(ROWS)
        )

    header = "g (float[1,8] x) => (float[1,8] y) <float top = {8}, float one = {1}>"
    a, b = (model(f"{header} {{ {body} }}") for body in ("y = Identity(x)", "k = Less(x, top) y = Where(k, x, one)"))
    (output,) = surgery.compare(a, b, inputs=feeds()).outputs
    assert output.verdict == "fail"
    assert "on feed 24" in output.reason
    assert sum(output.histogram) == 8 * (39 if np.isnan(value) else 40)


def test_a_generator_lasts_through_a_rename_and_a_cut():
    editor = surgery.open(dense(), inputs=({"x": row[None]} for row in ROWS))
    editor.rename("x", "features")
    assert "on all 40 inputs" in " ".join(editor.parity().notes)
    editor.cut(inputs="h")
    report = editor.parity()
    assert report.verdict == "pass"
    assert "compared on all 40 inputs. Inner tensors" in " ".join(report.notes)


def test_the_one_feed_that_takes_a_branch_is_held():
    proto = model("""g (float[1,8] x) => (float[1,8] y) <float top = {50}> {
        s = ReduceMax<keepdims=0>(x) c = Greater(s, top)
        y = If(c) <then_branch = a () => (float[1,8] t) { t = Neg(x) },
                   else_branch = b () => (float[1,8] e) { e = Abs(x) }>
    }""")
    feeds = [{"x": row[None] + 99 * (number == 23)} for number, row in enumerate(ROWS)]
    notes = " ".join(surgery.compare(proto, proto, inputs=feeds).notes)
    assert "captured on 11" in notes
    assert "No input reached" not in notes


def test_float16_and_the_loss_answer_for_every_feed():
    proto = model(
        "g (float[1,8] x, float[8,8] w) => (float[1,8] y, float[1,8] z) { y = Sin(x) z = MatMul(x, w) }", weights="w"
    )
    feeds = [{"x": row[None] * (2000 if number == 23 else 1)} for number, row in enumerate(ROWS)]
    editor = surgery.open(proto, inputs=feeds)
    editor.to_fp16()
    assert editor.parity().verdict == "pass"
    np.testing.assert_allclose(editor.run(feeds[23])["y"], np.sin(feeds[23]["x"]), atol=0.02)
    assert surgery.compare(proto, editor.to_proto(), inputs=feeds, lossy=True).feeds == 40


def test_a_folder_calibrates_and_half_of_it_is_held_out(photos):
    editor = surgery.open(classifier(), inputs=surgery.pictures(photos, resize="crop", **NORMAL))
    step = editor.quantize("int8", None)
    assert (step.judged_on, step.loss.count) == ("held-out", 7)
    assert 0 < step.loss.mean < 0.2


def test_many_feeds_take_the_memory_of_a_few():
    def peak(count):
        tracemalloc.start()
        feeds = ({"x": RNG.random((1, 2**15), np.float32)} for _ in range(count))
        assert f"on {count} inputs" in surgery.compare(proto, proto, inputs=feeds).reason
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    surgery.compare(proto := passing("float[1,32768]"), proto)
    assert peak(120) < 1.5 * peak(12)


def test_every_feed_goes_through_what_was_built_on(photos, tmp_path):
    editor = surgery.open(classifier(), inputs=surgery.pictures(photos, resize="crop", **NORMAL))
    editor.preprocess("x", dtype="uint8", layout="NHWC", **NORMAL)
    editor.join(model("g (float[1,4] y) => (float[1,4] z) { z = Tanh(y) }"))
    editor.postprocess("z", "top-k", k=2)
    editor.approve_all()
    report = editor.export(tmp_path / "out.onnx")
    assert report.verdict == "pass"
    assert "on 14 inputs" in report.reason


def test_a_model_with_several_inputs_takes_samples_by_name(tmp_path):
    proto = model("g (float[1,8] x, float[1,8] k) => (float[1,8] y) { y = Mul(x, k) }")
    np.save(path := tmp_path / "x.npy", ROWS)
    np.savez(tmp_path / "uneven.npz", x=ROWS, k=ROWS[:3])
    np.testing.assert_array_equal(fed(proto, {"x": path, "k": ROWS[:1]}), ROWS[:, None])
    with pytest.raises(SurgeryError, match=r"x\.npy is for one input, and the model takes 'x', 'k'"):
        fed(proto, path)
    with pytest.raises(SurgeryError, match="hold 40 of 'x', 3 of 'k'"):
        fed(proto, tmp_path / "uneven.npz")


def test_inputs_are_for_the_model_that_there_was_when_they_were_given(tmp_path):
    np.save(tmp_path / "x.npy", rows := ROWS[:2])
    editor = surgery.open(passing("float[2,8]"), inputs=tmp_path / "x.npy")
    editor.preprocess("x", scale=0.5, mean=3)
    np.testing.assert_allclose(editor.run()["y"], rows, atol=1e-6)
    editor.inputs = tmp_path / "x.npy"
    editor.preprocess("x", scale=4)
    np.testing.assert_allclose(editor.run()["y"], rows * 0.5 - 3, atol=1e-6)
    assert editor.parity().verdict == "pass"
    calls = [line[7:].partition("(")[0].split()[0] for line in editor.to_python().splitlines() if line[:7] == "editor."]
    assert calls == ["preprocess", "inputs", "preprocess", "export"] and "inputs=" not in editor.to_python()


def test_pictures_that_fit_only_between_two_edits_reach_the_back_half(photos):
    text = "g (float[1,3,4,4] x) => (float[1,3,4,4] y) { a = Neg(x) b = Relu(x) c = Add(a, b) y = Tanh(c) }"
    editor = surgery.open(model(text), inputs=photos)
    editor.preprocess("x", dtype="uint8", layout="HWC", resize="stretch", scale=1 / 255, mean=0.9)
    _, back = editor.split(after="a")
    np.testing.assert_array_equal(back.run()["y"], editor.run()["y"])
    assert back.parity().verdict == "pass"

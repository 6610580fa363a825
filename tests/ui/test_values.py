"""Run it and look, and a weight's values."""

import base64
import re

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect

from surgery import SurgeryError
from surgery.ui.state import figure
from surgery.ui.values import maps, pages
from tests import text_models
from tests.running import noise
from tests.ui.test_opening import drop

browser_test = pytest.mark.browser


@pytest.fixture
def show_text(show, tmp_path):
    def show_text(text, weights=""):
        onnx.save(text_models.model(text, weights=weights), tmp_path / "model.onnx")
        return show("'model.onnx'")

    return show_text


def drop_feed(bench, file, **arrays):
    np.savez(file, **arrays)
    drop(bench.root, file)


def row(bench, name):
    return bench.card.locator(".values tr", has_text=name).locator("td")


def pixels(canvas):
    read = "(it) => [...it.getContext('2d').getImageData(0, 0, it.width, it.height).data]"
    return np.array(canvas.evaluate(read)).reshape(-1, 4)


@browser_test
def test_a_tensor_before_and_after_an_edit_on_a_dropped_feed(show_text, notebook, tmp_path):
    text = """g (float[1,1,6,8] x, float[14,1,1,1] w) => (float[1,14,6,8] y)
        { [conv] c = Conv(x, w)  [act] r = Relu(c)  [last] y = Neg(r) }"""
    bench = show_text(text, "w")
    bench.go_to("act")
    expect(bench.button("Run it and look")).to_be_visible()
    assert "values" not in notebook.ask("list(bench._session.context.newest_jobs)")
    bench.click("Run it and look")
    expect(bench.card).to_contain_text("On generated inputs")

    drop_feed(bench, tmp_path / "wrong.npz", image=noise(1, 1, 6, 8))
    expect(bench.dialog.get_by_role("alert")).to_contain_text("'image'")
    bench.click("Cancel")
    drop_feed(bench, tmp_path / "cat.npz", x=(x := noise(1, 1, 6, 8)))
    expect(bench.card).to_contain_text("On cat.npz")
    convolved = x * np.float32(bench.ask("editor.weight('w').tolist()")).reshape(1, 14, 1, 1)
    expect(row(bench, "Maximum")).to_have_text(["Maximum", f"{convolved.max():.5g}"])
    expect(bench.card).to_contain_text("Feature maps")
    brightest = pixels(bench.button("Enlarge [0, 1, :, :]").locator("canvas")).sum(1).argmax()
    assert brightest == convolved[0, 1].argmax()
    bench.click("Next maps")
    expect(bench.card).to_contain_text("13 to 14 of 14")
    expect(bench.card).not_to_contain_text("Red is NaN")
    drop_feed(bench, tmp_path / "same.npz", x=x)
    expect(bench.card).to_contain_text(re.compile("On same.npz.*13 to 14 of 14"))
    assert bench.ask("editor.inputs") is None

    bench.ask("[editor.replace('act', 'Abs').id, editor.rename('x', 'picture').id, editor.rename('r', 'size').id]")
    bench.wait_for(steps=3)
    bench.go_to("size")
    lowest = f"{np.abs(convolved).min():.5g}"
    expect(row(bench, "Minimum")).to_have_text(["Minimum", "0", lowest])
    expect(bench.card).to_contain_text(f"Before and after differ by up to {figure(-convolved.min())}")
    bench.click("Enlarge After [0, 2, :, :]")
    expect(bench.dialog.locator("figcaption")).to_have_text(["Before [0, 2, :, :]", "After [0, 2, :, :]"])
    bench.click("Done", "Generated inputs")
    expect(bench.card).to_contain_text("On generated inputs")
    assert not list(tmp_path.glob("surgery-uploads/*"))


@browser_test
def test_a_shrunk_map_keeps_its_proportions(show_text):
    bench = show_text("g (float[1,96,150] x) => (float[1,96,150] y) { [neg] y = Neg(x) }")
    bench.go_to("neg")
    bench.click("Run it and look")
    expect(bench.card).to_contain_text("shrunk")  # in its width alone
    box = bench.card.locator("canvas").first.bounding_box()
    assert box["width"] / box["height"] == pytest.approx(150 / 96, rel=0.02)


@browser_test
def test_a_picture_is_prepared_as_the_user_says_and_never_by_a_guess(show_text, tmp_path):
    bench = show_text("g (float[1,3,4,6] x) => (float[1,3,4,6] y) { y = Neg(x) }")
    Image.new("RGB", (12, 8), (255, 0, 51)).save(tmp_path / "red.png")
    drop(bench.root, tmp_path / "red.png")
    alert = bench.dialog.get_by_role("alert")
    bench.click("Use them")
    expect(alert).to_contain_text("Choose a convention")
    bench.dialog.get_by_label("Convention").select_option("ImageNet")
    bench.click("Use them")
    expect(alert).to_have_text(re.compile('^red.png is 8 high and 12 wide.*under "Resize"', re.IGNORECASE))
    bench.dialog.get_by_label("Resize").select_option("stretch")
    bench.click("Use them")
    expect(bench.card).to_contain_text("On red.png")
    expect(row(bench, "Maximum").last).to_have_text(f"{(1 - 0.485) / 0.229:.5g}")
    expect(row(bench, "Minimum").last).to_have_text(f"{-0.456 / 0.224:.5g}")

    bench.ask("editor.preprocess('x', dtype='uint8', scale=2).id")
    expect(bench.card).to_contain_text("inputs have changed since red.png was read")
    drop(bench.root, tmp_path / "red.png")
    expect(bench.dialog).to_contain_text("pictures of another size")
    bench.click("Use them")
    expect(row(bench, "Maximum").last).to_have_text("255")
    expect(bench.card).to_contain_text("The original takes other inputs")


@browser_test
def test_attention_has_its_heat_map_inside_a_function_too(show_text):
    text = """g (float[1,2,5,5] x, float[1,2,5,3] v) => (float[1,2,5,3] y)
        { [squash] t = Tanh(x)  [soft] p = Softmax(t)  [mix] y = MatMul(p, v) }"""
    bench = show_text(text)
    bench.go_to("soft")
    bench.click("Run it and look")
    expect(bench.card.locator(".values h4")).to_have_text("Attention")
    largest = row(bench, "Maximum").last.inner_text()
    call = bench.ask("editor.fuse(['squash', 'soft', 'mix'], 'Mixer').nodes[0]")
    bench.wait_for(steps=1)
    bench.node(call).click(position={"x": 12, "y": 8})
    expect(bench.card).to_contain_text("No value differs")
    bench.click("Open function")
    bench.graph.locator(".node", has_text="Softmax").click()
    expect(bench.card.locator(".values h4")).to_have_text("Attention")
    expect(row(bench, "Maximum").last).to_have_text(largest)


@browser_test
def test_the_overlay_has_ranges_and_leads_to_the_first_nan(show_text, tmp_path):
    text = "g (float[3] x) => (float[3] y) { [neg] n = Neg(x)  [root] r = Sqrt(n)  [log] l = Log(r)  [end] y = Abs(l) }"
    bench = show_text(text)
    bench.root.get_by_label("Colour by").select_option("values")
    drop_feed(bench, tmp_path / "fine.npz", x=np.float32([-1, -4, -9]))
    legend = bench.root.locator(".legend")
    expect(legend).to_contain_text("On fine.npz. No NaN.")
    expect(bench.node("root")).to_contain_text("1 to 3")
    drop_feed(bench, tmp_path / "bad.npz", x=np.float32([-4, 0, 9]))
    expect(legend.locator(".first")).to_have_text(["First NaNSqrt", "First InfLog"])
    expect(bench.graph.locator(".node.tone-alarm")).to_have_count(4)
    expect(bench.node("neg")).to_contain_text("-9 to 4")
    legend.locator(".first").first.get_by_role("button").click()
    expect(row(bench, "NaN or infinite").last).to_have_text("1")


@browser_test
def test_a_branch_that_is_not_taken_says_so(show, tmp_path):
    bench = show("models.branching()")
    drop_feed(bench, tmp_path / "else.npz", x=noise(2, 4), c=np.array(False))
    expect(bench.card).to_contain_text("On else.npz")
    bench.go_to("inner")
    expect(bench.card).to_contain_text("a branch or a loop that these inputs do not enter")
    bench.root.get_by_label("Colour by").select_option("values")
    expect(bench.root.locator(".legend")).to_contain_text("Nothing here has a range")
    bench.go_to("other")
    expect(row(bench, "Minimum").last).to_have_text("0.5")


@browser_test
def test_a_weight_is_read_page_by_page_and_saved(show_text):
    bench = show_text("g (float[1,40] x, float[40,20] table) => (float[1,20] y) { y = MatMul(x, table) }", "table")
    weight = np.float32(bench.ask("editor.weight('table').tolist()"))
    bench.graph.locator(".node", has_text="MatMul").click()
    bench.click("Tensor table", "All values", "Next rows")
    expect(bench.dialog).to_contain_text("Rows 16 to 31 of 40")
    bench.click("Next columns")
    expect(bench.dialog).to_contain_text("columns 5 to 9 of 20")
    shown = np.float32(bench.dialog.locator("td").all_inner_texts()).reshape(16, 6)
    assert np.array_equal(shown[:, 1:], weight[16:32, 5:10])
    index = bench.dialog.get_by_label("Go to an index")
    index.fill("40, 0"), index.press("Enter")
    expect(bench.dialog.get_by_role("alert")).to_contain_text("The last one is 39, 19")
    index.fill("[39, -1]"), index.press("Enter")
    assert np.float32(bench.dialog.locator(".found").inner_text()) == weight[39, 19]
    expect(bench.button("Next rows")).to_be_disabled()
    bench.click("Done")
    with bench.page.expect_download() as saved:
        bench.click("Save as .npy")
    assert saved.value.suggested_filename == "table.npy"
    assert np.array_equal(np.load(saved.value.path()), weight)


@pytest.mark.parametrize("shape", [(), (0,), (3,), (131,), (17, 9), (3, 2, 4, 11), (2, 0, 3), (4, 7, 1, 1), (9, 1, 1)])
def test_the_pages_hold_every_value_once_and_an_index_finds_its_own(shape):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    height, width = pages.page(array, 0, 0)["size"]
    corners = [(row, column) for row in range(0, height, pages.ROWS) for column in range(0, width, pages.COLUMNS)]
    cells = [int(cell) for corner in corners for line in pages.page(array, *corner)["rows"] for cell in line[1:]]
    assert sorted(cells) == list(range(array.size))
    for index in np.ndindex(shape):
        row, column = pages.cell_at(array, str(index))
        assert pages.page(array, row, column)["rows"][row % pages.ROWS][1 + column % pages.COLUMNS] == str(array[index])
    with pytest.raises(SurgeryError, match="not an index"):
        pages.cell_at(array, "0, 0, 0, 0, 0")


def test_a_pointwise_convolutions_weight_is_a_matrix():
    assert pages.page(np.zeros((24, 96, 1, 1)), 0, 0)["size"] == [24, 96]


@pytest.mark.parametrize("kind", ["bfloat16", "float8_e4m3fn", "int4", "uint4"])
def test_a_type_that_numpy_lacks_is_saved_in_one_that_it_has(kind, tmp_path):
    values = [0, 1, 7] if kind == "uint4" else [-3, 1, 7]
    assert f"NumPy has no {kind}" in pages.save(np.array(values, getattr(ml_dtypes, kind)), tmp_path / "w.npy")
    assert np.load(tmp_path / "w.npy").tolist() == values


def test_a_shrunk_map_keeps_its_peak_its_trough_and_its_nan_and_both_sides_share_a_scale():
    before = np.zeros((1, 1, 9, 9), np.float32)
    before[0, 0, 1, 1], before[0, 0, 1, 4], before[0, 0, 8, 7] = 2, -2, np.nan
    (plane,) = maps.maps([before, before / 2], (2, 3), 0, 1, 3)["planes"]
    levels = [list(base64.b64decode(each)) for each in plane["levels"]]
    assert levels == [[*ends, *[127] * 6, maps.NOT_FINITE] for ends in ((254, 0), (190, 64))]
    assert not plane["isFinite"]

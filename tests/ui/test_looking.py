"""Looking at a model in real JupyterLab."""

import re
from itertools import combinations
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests import corpus
from tests.ui import models

pytestmark = pytest.mark.browser


def test_the_inspectors_of_a_node_a_weight_and_the_model(show):
    bench = show()
    bench.go_to("stem/Conv")
    for text in ("kernel_shape3, 3", "float32[16, 3, 3, 3]", "Parameters432", "FLOPs", "The convolution operator"):
        expect(bench.card).to_contain_text(text)
    bench.card.get_by_role("button", name=re.compile("^Tensor stem.*weight")).click()
    expect(bench.card.get_by_role("img", name=re.compile("Histogram"))).to_be_visible()
    expect(bench.card).to_contain_text("Elements432")
    bench.card.get_by_role("button", name="stem/Conv").click()
    bench.card.get_by_role("button", name="stem/BatchNormalization").last.click()
    expect(bench.card.get_by_role("heading", level=3)).to_have_text("BatchNormalization")
    bench.click("About sample")
    expect(bench.card).to_contain_text("float32[batch, 3, height, width]")


def test_search_by_op_name_tensor_and_shape(show):
    bench = show()
    expect(bench.search("batchnorm")).to_have_count(3)
    expect(bench.search("mixer/up/Reshape_1")).to_have_count(1)
    expect(bench.search("head/bias")).to_have_text(["weighthead/biasfloat32[10]"])
    for shape in ("10x64", "[10, 64]"):
        expect(bench.search(shape)).to_have_text(["weighthead/weightfloat32[10, 64]"])
    expect(bench.search("no such thing")).to_have_count(0)
    bench.go_to("head/Gemm")
    bench.painted()
    assert bench.shows(bench.node("head/Gemm"))


def test_pan_zoom_fit_minimap_and_stubs(show):
    bench = show("models.layers(100)")
    first = bench.node("0_Softmax")
    start = first.bounding_box()
    assert bench.graph.locator(".node").count() < 250
    bench.page.mouse.move(start["x"] - 150, start["y"] + 100)
    bench.page.mouse.down()
    bench.page.mouse.move(start["x"] - 120, start["y"] + 140, steps=3)
    bench.page.mouse.up()
    bench.click("Zoom in", "Zoom out")
    bench.painted()
    assert first.bounding_box() == pytest.approx(start | {"x": start["x"] + 30, "y": start["y"] + 40}, abs=1)

    bench.click("Fit the graph")
    expect(bench.root.locator(".bitmap")).to_be_visible()
    bench.root.locator(".surface").click()
    expect(bench.card.get_by_role("heading", level=3)).to_have_text(re.compile("Softmax|Tanh|Max|Add"))
    minimap = bench.root.get_by_role("img", name="Minimap")
    minimap.click(position={"x": 25, "y": minimap.bounding_box()["height"] - 2})
    bench.painted()
    assert bench.shows(bench.node("99_Add"))

    next(stub for stub in bench.graph.locator(".stub").all()[::-1] if bench.shows(stub)).click()
    expect(bench.card.get_by_role("heading", level=3)).to_have_text("mask")
    bench.painted()
    assert bench.shows(bench.node("⟨input⟩mask"))


@pytest.mark.real
def test_a_regions_rim_strikes_no_shape_through_and_no_tag_covers_another(show):
    bench = show(repr(str(corpus.path("minilm"))))
    expect(bench.root).not_to_contain_text("Looking for more")

    def boxes(selector):
        bench.painted()
        sides = "(all) => all.map((one) => one.getBoundingClientRect()).map((b) => [b.left, b.top, b.right, b.bottom])"
        return bench.graph.locator(selector).evaluate_all(sides)

    def overlap(a, b):
        return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    [rim] = boxes(".region.current .area")
    shapes = [box for box in boxes(".shape") if rim[1] < box[1] and box[3] < rim[3] and overlap(box, rim)]
    assert len(shapes) >= 8
    assert all(rim[0] < left and right < rim[2] for left, _, right, _ in shapes)

    bench.go_to("/encoder/layer.0/attention/self/Shape")
    for _ in range(2):  # Tags grow as the graph shrinks.
        tags = [box for box in boxes(".tag rect") if box[2] > box[0]]
        assert len(tags) >= 3
        assert not [pair for pair in combinations(tags, 2) if overlap(*pair)]
        bench.press("-", "-")


def test_trace_and_walk(show):
    bench = show("models.layers(2)")
    traced = bench.graph.locator(".node.traced .title")
    bench.go_to("0_Tanh")
    bench.click("Trace upstream")
    assert sorted(traced.all_text_contents()) == ["Softmax", "Tanh", "x"]
    bench.press("]")
    expect(traced).to_have_count(8)
    bench.press("ArrowDown")
    expect(bench.card).to_contain_text("0_Max")


def test_open_a_body_and_a_function_and_come_back(show):
    bench = show("models.branching()")
    trail = bench.root.get_by_role("navigation")
    expect(trail).to_contain_text("If then_branch")
    expect(bench.node("⟨outer⟩r")).to_have_count(1)
    bench.click("Back")
    expect(trail).to_be_hidden()
    bench.root.locator("[data-finding]").first.click()
    expect(trail).to_contain_text("If then_branch")
    bench.go_to("other")
    expect(trail).to_contain_text("If else_branch")
    bench.press("Backspace")
    bench.node("choice").click(position={"x": 12, "y": 12})
    bench.click("Open then_branch")
    expect(bench.node("inner")).to_have_count(1)

    bench = show()
    bench.click("Approve")
    function = bench.graph.locator(".node.kind-function")
    place = function.bounding_box()
    function.dblclick()
    expect(bench.graph.locator(".title", has_text="GlobalAveragePool")).to_have_count(1)
    expect(trail).to_be_visible()
    bench.click("Model")
    assert function.bounding_box() == pytest.approx(place, abs=1)


def test_collapse_and_expand_layers(show):
    bench = show("models.layers(6, scoped=True)")
    groups = bench.graph.locator(".kind-group")
    bench.click("Collapse layers")
    expect(groups).to_have_count(6)
    groups.first.locator(".opener").click()
    expect(groups).to_have_count(5)
    bench.go_to("/net/layer.4/Tanh")
    expect(groups).to_have_count(4)
    bench.press("c")
    expect(groups).to_have_count(0)


def test_each_overlay_has_a_legend_and_writes_its_values(show):
    bench = show()
    bench.click("Approve")
    bench.wait_for(steps=1)
    conv, function = bench.node("stem/Conv"), bench.graph.locator(".node:has(.opener)")
    overlays = [("FLOPs", conv, r"[\d.]+ M"), ("Parameter bytes", conv, "1.73 kB"), ("Element type", conv, "float32")]
    for name, node, value in [*overlays, ("Parity error", function, r"^0$|e-\d")]:
        bench.root.get_by_label("Colour by").select_option(label=name)
        expect(bench.root.locator(".legend h4")).to_have_text(name)
        expect(node.locator(".badge")).to_have_text(re.compile(value))


def test_save_the_view_as_svg_and_png(show):
    bench = show()
    saved = {}
    for kind in ("svg", "png"):
        with bench.page.expect_download() as download:
            bench.fill("Save the view", {"Format": kind}, submit="Save")
        saved[kind] = download.value.path()
    assert "GlobalAveragePool" in {element.text for element in ElementTree.parse(saved["svg"]).iter()}
    with Image.open(saved["png"]) as image:
        assert (0x2C, 0x64, 0xB8) in {colour for _, colour in image.convert("RGB").getcolors(1 << 20)}


def test_the_diff_against_the_original_and_of_two_files(show, notebook):
    bench = show()
    bench.click("Approve")
    bench.wait_for(steps=1)
    bench.click("Diff against the original")
    expect(bench.root.locator(".legend")).to_contain_text("1 added")
    expect(bench.graph.locator(".node.removed")).to_have_count(6)

    edit = "bench.editor.replace('block2/Sigmoid', 'Tanh'); b = bench.editor.to_proto()"
    save = "onnx.helper.set_model_props(b, {'alphabet': 'abc'}); onnx.save(surgery.sample(), 'a.onnx')"
    notebook.ask("1", before=f"{edit}; {save}; onnx.save(b, 'b.onnx')")
    bench = show("'b.onnx', against='a.onnx'")
    rows = bench.root.get_by_role("tabpanel").locator(".row")
    expect(rows).to_have_count(3)  # the function is no difference from the block that it holds
    expect(rows.first).to_contain_text("the metadata 'alphabet' is new")
    rows.filter(has_text="block2/Sigmoid").filter(has_not_text="Tanh").click()
    expect(bench.card).to_contain_text("Removed")
    expect(bench.button("Export")).to_have_count(0)
    parity = bench.tab("Parity")
    bench.click("Check parity")
    expect(parity).to_contain_text("Parity: fail")


def test_names_and_doc_strings_stay_text(show):
    bench = show("models.hostile()")
    expect(bench.card.locator(".evidence")).to_contain_text("Pass")
    width = bench.root.bounding_box()["width"]
    bench.go_to("x")
    for name in models.HOSTILE:
        bench.press("ArrowDown")
        expect(bench.card.locator(".facts", has_text="doc")).to_be_attached()
        assert bench.card.locator(".identity").text_content() == name
        assert bench.card.locator(".scroll").evaluate("panel => panel.scrollWidth <= panel.clientWidth")
    expect(bench.search("<img").first).to_contain_text(models.HOSTILE[2])
    bench.root.get_by_role("button", name="About").click()
    expect(bench.card.locator(".documentation")).to_have_text(models.HOSTILE[2])
    expect(bench.root.locator("img, script")).to_have_count(0)
    assert bench.root.bounding_box()["width"] == width
    with bench.page.expect_download() as download:
        bench.fill("Save the view", {}, submit="Save")
    assert ElementTree.parse(download.value.path()).getroot().tag.endswith("svg")

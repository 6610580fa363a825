"""Forms take what people type and can answer what an edit asks. Search and selection lose nothing."""

import re

import pytest
from playwright.sync_api import expect

from tests import corpus

pytestmark = pytest.mark.browser
CLIP = "g (float[4] x) => (float[4] y) <float top = {6}> { [clip] y = Clip(x, , top) }"


def written(text, more=""):
    return f"models.text_models.model({text!r}){more}"


def inputs_of(bench, node):
    return bench.ask(f"[list(it.input) for it in editor.to_proto().graph.node if it.name == {node!r}][0]")


def shapes(bench, side="input"):
    sizes = "[dim.dim_param or dim.dim_value for dim in it.type.tensor_type.shape.dim]"
    return bench.ask(f"[{sizes} for it in editor.to_proto().graph.{side}]")


def test_replace_and_insert_keep_an_empty_slot_empty(show):
    bench = show(written(CLIP))
    for step, typed in enumerate([None, " x \n\n3\n\n", "x\n(none)\n2"], 1):
        bench.go_to("clip")
        bench.fill("Replace", {"Inputs": typed} if typed else {})
        bench.wait_for(steps=step)
        assert [bool(name) for name in inputs_of(bench, "clip")] == [True, False, True]
    bench.go_to("y")
    bench.fill("Insert a node after it", {"Op": "Clip", "Further inputs": "(none)\n1"})
    bench.wait_for(steps=4)
    assert bench.ask("editor.to_proto().graph.node[-1].input[1]") == ""


def test_bypass_asks_which_input_goes_on(show):
    bench = show("models.layers(1)")
    bench.go_to("0_Max")
    bench.fill("Bypass", {"Input to hand on": "mask"})
    bench.wait_for(steps=1)
    assert inputs_of(bench, "0_Add") == ["x", "mask"]


def test_set_the_shape_takes_an_edges_label_and_refuses_what_is_no_size(show):
    bench = show("models.conv_relu()")
    bench.go_to("x")
    for typed, why in (("1, 2, 48.5, 8", "whole numbers"), ("1x2x0x8", "without elements")):
        bench.fill("Set the shape", {"Shape": typed})
        expect(bench.dialog.get_by_role("alert")).to_contain_text(why)
        expect(bench.dialog.get_by_role("alert")).not_to_contain_text("`")
        bench.click("Cancel")
    bench.fill("Set the shape", {"Shape": "\N{MULTIPLICATION SIGN}".join(["1", "2", "48", "192"])})
    bench.wait_for(steps=1)
    assert shapes(bench) == [[1, 2, 48, 192]]


def test_inputs_that_share_a_size_are_set_together(show):
    bench = show("models.layers(1)")
    bench.go_to("x")
    bench.fill("Set the shape", {"Shape": "1x9"})
    expect(bench.dialog.get_by_role("alert")).to_contain_text("0_Max")
    bench.dialog.get_by_label("Other inputs").fill("mask: 1x9")
    bench.click("Apply")
    bench.wait_for(steps=1)
    assert shapes(bench) == [[1, 9], [1, 9]]


def test_the_form_asks_node_by_node_what_follows_a_new_size(show):
    text = """g (float[1,16] x) => (float[1,15] y, float[1] z) <int64[1] a = {1}, int64[1] b = {16}, int64 i = {15}> {
        [rest] y = Slice(x, a, b, a)  [pick] z = Gather <axis = 1> (x, i) }"""
    bench = show(written(text))
    bench.go_to("x")
    bench.fill("Set the shape", {"Shape": "1, 20"})
    bench.dialog.get_by_label("Gather pick", exact=True).select_option("Keep the number")
    bench.click("Apply")
    bench.wait_for(steps=1)
    assert 'follow={"rest": True, "pick": False}' in bench.ask("editor.to_python()")
    bench.click("Undo")
    bench.wait_for(steps=0)


def test_the_form_asks_for_a_rank_that_is_not_known(show):
    text = "g (float[N,1] x) => (float[?] y) <int64[1] k = {-1}> { squeezed = Squeeze(x)  y = Reshape(squeezed, k) }"
    bench = show(written(text, ", inputs=[{'x': [[1.], [2.]]}, {'x': [[1.]]}]"))
    bench.go_to("squeezed")
    bench.click("Expose as an output")
    bench.dialog.get_by_label("Shape", exact=True).fill("N")
    bench.click("Apply")
    bench.wait_for(steps=1)
    assert shapes(bench, "output")[1] == ["N"]


def test_a_refusal_names_a_control_and_no_call(show):
    bench = show(written(CLIP))
    bench.go_to("clip")
    bench.fill("Replace", {"Op": "Gelu"})
    expect(bench.dialog.get_by_role("alert")).to_contain_text("Choose a higher opset in the toolbar")


def test_forms_put_preprocessing_before_an_input_and_top_k_after_an_output(show):
    bench = show()
    bench.go_to("image")
    fields = {
        "Type": "uint8",
        "Layout": "NHWC",
        "Resize": "letterbox",
        "Size": "32x32",
        "Scale": "1/255",
        "Deviation": "1, 2",
    }
    bench.fill("Preprocess", fields)
    expect(bench.dialog.get_by_role("alert")).to_contain_text("3 channels")
    expect(bench.dialog.get_by_label("Crop fraction")).to_be_hidden()
    bench.dialog.get_by_label("Convention").select_option("ImageNet")
    expect(bench.dialog.get_by_label("Deviation")).to_have_value("0.229, 0.224, 0.225")
    bench.click("Apply")
    bench.wait_for(steps=1)
    assert shapes(bench)[0][-1] == 3
    bench.go_to("logits")
    bench.fill("Postprocess", {"Kind": "Top k", "k": "2"})
    bench.wait_for(steps=2)
    assert [shape[-1] for shape in shapes(bench, "output")] == [2, 2]


def test_the_form_for_nms_sends_its_options(show):
    bench = show(written("g (float[1,100,7] x) => (float[1,100,7] y) { y = Abs(x) }"))
    bench.go_to("y")
    bench.fill("Postprocess", {"Kind": "Non-maximum suppression", "Objectness": "yes", "Most boxes": "9"})
    bench.wait_for(steps=1)
    assert re.search(r"(?s)max_boxes=9.*objectness=True", bench.ask("editor.to_python()"))


def test_forms_add_an_input_and_a_node_rewire_and_join(show):
    bench = show("models.layers(1)")
    bench.ask("onnx.save(models.layers(1), 'second.onnx')")
    bench.click("About test")
    bench.fill("Add an input", {"Name": " gain ", "Shape": "1x4"})
    bench.wait_for(steps=1)
    bench.go_to("b0")
    bench.fill("Add a node", {"Op": "Mul", "Inputs": "b0\ngain", "Names of its results": "louder"})
    bench.wait_for(steps=2)
    bench.go_to("b0")
    bench.fill("Rewire", {"Tensor to read instead": "louder"})
    bench.wait_for(steps=3)
    assert inputs_of(bench, "0_Max") == ["louder", "mask"]
    bench.go_to("gain")
    bench.fill("Set the type", {"Type": "float16"})
    bench.wait_for(steps=4)
    bench.click("About test", "Convert to float32")
    bench.wait_for(steps=5)
    bench.fill("Join a model after it", {"Second model": "second.onnx", "Links": "d0 -> x\nd0 -> mask"})
    bench.wait_for(steps=6)
    assert bench.ask("[it.op_type for it in editor.to_proto().graph.node].count('Softmax')") == 2


def test_a_split_keeps_either_half_with_all_that_crosses_the_cut(show):
    bench = show("models.layers(1)")
    for half, side in (("0", "output"), ("1", "input")):
        bench.go_to("b0")
        bench.fill("Split here", {"Keep": half})
        bench.wait_for(steps=1)
        expected = bench.ask(f"surgery.open(models.layers(1)).split('b0')[{half}].to_proto().graph.{side}[0].name")
        assert bench.ask(f"editor.to_proto().graph.{side}[0].name") == expected == "b0"
        bench.click("Undo")
        bench.wait_for(steps=0)


def test_a_refusal_that_comes_after_its_form_was_closed_is_still_told(show):
    bench = show("models.layers(1)")
    bench.go_to("b0")
    bench.click("Rewire")
    bench.dialog.get_by_label("Tensor to read instead").fill("nowhere")
    bench.button("Apply").evaluate("(apply) => (apply.click(), apply.previousSibling.click())")
    expect(bench.dialog).to_have_count(0)
    expect(bench.root.locator(".notice.error")).to_contain_text("nowhere")


def test_search_goes_into_a_function(show):
    bench = show("models.layers(1)")
    bench.ask("editor.fuse(['0_Softmax', '0_Tanh'], 'Squash').id")
    bench.wait_for(steps=1)
    bench.search("softmax").filter(has_text="in Squash").first.click()
    expect(bench.root.get_by_role("navigation")).to_contain_text("Squash")
    expect(bench.card.locator(".heading")).to_contain_text("Softmax")


def test_search_counts_every_hidden_match_and_lists_them_on_request(show):
    bench = show("models.layers(70, scoped=True)")
    bench.press("c")
    expect(bench.button("Collapse layers")).to_have_attribute("aria-pressed", "true")
    results = bench.search("tanh")
    expect(bench.root.locator(".total")).to_contain_text("70 results; the first 60")
    bench.click("Show more")
    expect(results).to_have_count(70)


def test_search_finds_a_weight_by_its_shape_in_a_collapsed_layer(show):
    bench = show()
    name, sizes = bench.ask(
        "[(it.name, list(it.dims)) for it in editor.to_proto().graph.initializer if it.name.startswith('block2')][0]"
    )
    bench.press("c")
    expect(bench.button("Collapse layers")).to_have_attribute("aria-pressed", "true")
    bench.search("x".join(map(str, sizes))).filter(has_text=name).click()
    expect(bench.card.locator(".heading")).to_contain_text(f"Weight{name}")
    expect(bench.card).to_contain_text("Elements")


def test_the_models_inputs_are_reached_from_inside_a_branch(show):
    bench = show("models.branching()")
    expect(bench.root.get_by_role("navigation")).to_contain_text("then_branch")
    bench.click("About g", "Tensor x")
    expect(bench.button("Set the shape")).to_be_visible()
    expect(bench.card).not_to_contain_text("no longer")


def test_a_shift_click_that_misses_keeps_the_selection(show):
    bench = show("models.layers(1)")
    bench.node("0_Softmax").click()
    bench.node("0_Tanh").click(modifiers=["Shift"])
    bench.graph.locator('[data-tensor="b0"]').first.dispatch_event("click", {"shiftKey": True})
    bench.root.locator(".surface").click(position={"x": 20, "y": 200}, modifiers=["Shift"])
    expect(bench.card.locator(".heading")).to_contain_text("2 nodes")


def test_no_title_is_cut_off_in_the_list(show):
    bench = show("surgery.sample(), target='onnxruntime'")
    titles = bench.root.locator(".toggle .main")
    expect(titles.filter(has_text=re.compile(".{22}"))).not_to_have_count(0)
    assert titles.evaluate_all("(all) => all.filter((one) => one.scrollWidth > one.clientWidth).length") == 0


@pytest.mark.real
def test_the_graph_is_in_view_after_approve_all_on_silero(show):
    bench = show(repr(str(corpus.path("silero_vad"))))
    expect(bench.root).not_to_contain_text("Looking for more")
    bench.click("Approve all exact")
    expect(bench.root.locator(".notice", has_text="Approved")).to_be_visible()
    bench.painted()
    assert sum(bench.shows(node) for node in bench.graph.locator(".node").all()) >= 4

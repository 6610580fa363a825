"""Hand edits, recipes and deployment, from the page."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.deploy.test_profiles import GROWING_SUM

pytestmark = pytest.mark.browser


def test_a_cut_a_rename_and_an_attribute_change(show):
    bench = show()
    bench.go_to("block1/Mul_output")
    bench.click("End the model here")
    bench.wait_for(steps=1)
    expect(bench.node("head/Gemm")).to_have_count(0)

    bench.go_to("block1/Mul_output")
    bench.fill("Rename", {"New name": "image"})
    expect(bench.dialog.get_by_role("alert")).to_contain_text("image")
    bench.dialog.get_by_label("New name").fill("features")
    bench.page.keyboard.press("Enter")
    bench.wait_for(steps=2)
    expect(bench.node("⟨output⟩features")).to_have_count(1)

    bench.go_to("block1/HardSigmoid")
    bench.fill("Set an attribute", {"Attribute": "alpha", "Value": "0.25"})
    expect(bench.node("block1/HardSigmoid")).to_contain_text("alpha0.25")
    assert bench.ask("[value.name for value in store_of(editor).model.graph.outputs]") == ["features"]
    assert bench.ask("store_of(editor).model.graph.node('block1/HardSigmoid').attributes['alpha'].value") == 0.25
    bench.click("Take it back")
    bench.wait_for(steps=2)
    expect(bench.node("block1/HardSigmoid")).not_to_contain_text("alpha0.25")


def test_nodes_are_fused_expanded_bypassed_inserted_and_replaced(show):
    bench = show("models.layers(1)")

    def ops():
        return bench.ask("[node.op_type for node in store_of(editor).model.graph]")

    bench.node("0_Softmax").click()
    bench.node("0_Tanh").click(modifiers=["Shift"])
    bench.fill("Fuse into a function", {"Function name": "Squash"})
    bench.wait_for(steps=1)
    assert ops() == ["Squash", "Max", "Add"]
    bench.click("Expand into its parts")
    bench.wait_for(steps=2)
    bench.graph.locator(".node", has_text="Tanh").click()
    bench.click("Bypass")
    bench.wait_for(steps=3)
    bench.go_to("c0")
    bench.fill("Insert a node after it", {"Op": "Mul", "Further inputs": "0.5"})
    bench.wait_for(steps=4)
    bench.go_to("0_Max")
    bench.fill("Replace", {"Op": "Min"})
    bench.wait_for(steps=5)
    assert ops() == ["Softmax", "Min", "Mul", "Add"]


def test_the_interface_is_edited(show):
    bench = show("models.layers(1)")
    bench.go_to("b0")
    bench.click("Expose as an output")
    bench.wait_for(steps=1)
    bench.go_to("mask")
    bench.fill("Freeze", {"Value": "[[0, 0, 1, 1]]"})
    bench.wait_for(steps=2)
    bench.go_to("x")
    bench.fill("Set the shape", {"Shape": "batch, 4"})
    bench.wait_for(steps=3)
    bench.click("About test")
    bench.fill("Arrange the outputs", {"Names": "b0\nd0"})
    bench.wait_for(steps=4)
    bench.fill("Set metadata", {"Key": "author", "Value": "me"})
    expect(bench.card).to_contain_text("authorme")
    expect(bench.card).to_contain_text("Inputsxfloat32[batch, 4]Outputsb0")


def test_a_review_is_copied_as_python_replayed_and_offered_again(show, notebook, tmp_path):
    bench = show()
    bench.press("a", "r")
    bench.wait_for(steps=1, rejected=1)
    steps = bench.ids("steps")
    (tmp_path / "mine.recipe.json").write_text(json.dumps(bench.ask("editor.recipe()")))
    bench.tab("History")
    bench.click("Copy as Python")
    expect(bench.dialog.get_by_label("Python script")).to_have_value(bench.ask("editor.to_python()"))
    bench.click("Copy")

    bench = show()
    bench.click("Restore them")
    bench.wait_for(steps=1, rejected=1)

    bench = show()
    bench.click("Not now")
    expect(bench.button("Restore them")).to_have_count(0)
    bench.tab("History")
    bench.fill("Replay a recipe", {"Recipe file": "mine.recipe.json"}, submit="Replay")
    expect(bench.dialog).to_contain_text("Replayed 1 step")
    assert bench.ids("steps") == steps


def test_float16_marks_the_nodes_that_stay_wide(show):
    text = """g (float[2,4] x) => (float[2,4] y) <float big = {1e6}> {
      [up] a = Mul(x, big)  [down] b = Div(a, big)  c = Tanh(b)  d = Sin(c)  [last] y = Cos(d) }"""
    bench = show(f"models.text_models.model({text!r})")
    deploy = bench.tab("Deploy")
    bench.fill("Convert to float16", {}, submit="Convert")
    bench.click("Done")
    expect(bench.node("up").locator(".badge text")).to_have_text("float32")
    expect(bench.node("last").locator(".badge")).to_have_count(0)
    expect(deploy).to_contain_text(bench.ask("editor.steps[0].notes['up']"))


def test_a_target_marks_what_it_cannot_run_and_the_strategies_compare(show):
    bench = show("""models.text_models.model("g (float[2,3,3] x) => (float[2] y) { [det] y = Det(x) }")""")
    bench.root.get_by_label("Target").select_option("tensorrt")
    expect(bench.node("det").locator(".badge text")).to_have_text("unsupported")
    expect(bench.tab("Deploy")).to_contain_text(bench.ask("editor.obstacles[0].remedy"))

    bench = show("models.layers(3)")
    bench.tab("Deploy")
    bench.click("Compare the strategies")
    counts = bench.ask("editor.compare_strategies()")
    expect(bench.dialog.get_by_role("row", name="Ops")).to_have_text(f"Ops12{counts['groups']['ops']}")
    bench.click("Done")
    bench.root.get_by_label("Strategy", exact=True).select_option("groups")
    expect(bench.selected_row).to_have_attribute("data-finding", re.compile("^fusion-group@"))


def test_a_shape_profile_gives_ranges_and_latency_is_measured_and_tuned(show):
    bench = show()
    bench.tab("Deploy")
    profile = {"image min": "1x3x16x16", "image opt": "1x3x8x8", "image max": "2x3x32x48"}
    bench.fill("Edit the shape profile", profile)
    expect(bench.dialog.get_by_role("alert")).to_contain_text("image")
    bench.dialog.get_by_label("image opt").fill("1x3x32x32")
    bench.click("Apply", "Collect ranges", "Done")
    bench.go_to("image")
    expect(bench.card).to_contain_text("[1..2, 3, 16..32, 16..48]")

    bench.click("Show latency by node")
    expect(bench.root.locator(".legend")).to_contain_text("Slowest")
    expect(bench.graph.locator(".badge.value").first).to_have_text(re.compile(r"[\d.]+ [µm]s"))
    bench.fill("Tune", {"Time budget in seconds": "1"}, submit="Start")
    expect(bench.dialog).to_contain_text("Kept:", timeout=120_000)


def test_a_profile_after_float16_offers_to_measure_again(show):
    bench = show(f"models.text_models.model({GROWING_SUM!r}), shapes={{'x': [1, 8]}}")
    deploy = bench.tab("Deploy")
    bench.fill("Convert to float16", {}, submit="Convert")
    bench.click("Done")
    expect(deploy).not_to_contain_text("out of date")
    bench.fill("Edit the shape profile", {"x max": "1x100000"})
    expect(deploy).to_contain_text("Half precision is out of date")
    bench.click("Measure again", "Done")
    expect(deploy).not_to_contain_text("out of date")
    assert bench.ask("[editor.parity().verdict, len(editor.steps)]") == ["pass", 1]


def test_measure_follows_a_renamed_and_fixed_input(show):
    text = 'g (float[N,W] x) => (float[N,W] y) { ["/net/block.0/Sin"] y = Sin(x) }'
    bench = show(f"models.text_models.model({text!r}), shapes={{'x': [[1, 2], [2, 30], [4, 50]]}}")
    bench.ask("[editor.rename('x', 'wave').id, editor.set_shape('wave', [3, 'W']).id]")
    expect(bench.tab("Deploy").locator(".marked", has_text="wave")).to_contain_text("min3x2opt3x30max3x50")
    bench.click("Measure latency")
    expect(bench.dialog).to_contain_text("on wave float32[3, 30]", timeout=60_000)
    expect(bench.dialog.locator("th")).to_have_text(["Model", "before", "after"])
    bench.click("Done", "Show time by op and by layer")
    expect(bench.dialog.locator("tbody td:first-child")).to_have_text(["Sin", "net/block.0"], timeout=60_000)


def test_by_node_gives_an_if_its_time_and_names_the_runtimes_casts(show):
    text = """g (float16[64,64] x, bool c) => (float16[64,64] y) { [choice] y = If(c) <
        then_branch = t () => (float16[64,64] p) { p = Erf(x) },
        else_branch = e () => (float16[64,64] q) { q = Sin(x) }> }"""
    bench = show(f"models.text_models.model({text!r})")
    bench.tab("Deploy")
    bench.click("Show latency by node")
    expect(bench.node("choice").locator(".badge.value")).to_have_text(re.compile(r"[\d.]+ [µm]s"), timeout=60_000)
    expect(bench.root.locator(".legend")).to_contain_text("The runtime adds nodes of its own ('Cast')")

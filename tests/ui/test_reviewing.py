"""A review in real JupyterLab, from the first card to the exported files."""

import json
import re

import onnx
import pytest
from playwright.sync_api import expect

import surgery
from tests.text_models import ops
from tests.ui.page import Bench

pytestmark = pytest.mark.browser
FIRST, SECOND = "squeeze-excitation@block1/Mul_output", "squeeze-excitation@block2/Mul_output"


def test_approve_reject_undo_redo_and_export(show, tmp_path):
    bench = show()
    expect(bench.selected_row).to_have_attribute("data-finding", FIRST)
    assert bench.shows(bench.graph.locator(".region.current").first)
    expect(bench.card).to_contain_text(re.compile(r"PassError \d"))
    expect(bench.card).to_contain_text("Keeps results")
    expect(bench.card.get_by_role("img", name="Before")).to_contain_text("HardSigmoid")
    expect(bench.card.get_by_role("img", name="After").locator(".kind-function")).to_have_count(1)

    bench.click("Approve")
    expect(bench.selected_row).to_have_attribute("data-finding", SECOND)
    expect(bench.node("block1/HardSigmoid")).to_have_count(0)
    bench.click("Reject")
    bench.wait_for(steps=1, rejected=1)
    assert (bench.ids("steps"), bench.ids("rejected")) == ([FIRST], [SECOND])
    bench.click("Undo")
    bench.wait_for(steps=1)
    bench.click("Undo")
    expect(bench.button("Undo")).to_be_disabled()
    expect(bench.node("block1/HardSigmoid")).to_have_count(1)
    assert (bench.ids("steps"), bench.ids("rejected")) == ([], [])
    bench.click("Redo")
    bench.wait_for(steps=1)

    bench.fill("Export", {"Path": "out.onnx"}, submit="Export")
    expect(bench.dialog.first).to_contain_text("Parity: pass")
    names = ["out.onnx", "out.parity.html", "out.parity.json", "out.recipe.json"]
    assert sorted(file.name for file in tmp_path.glob("out*")) == names
    assert len(ops(onnx.load(tmp_path / "out.onnx"))) == len(ops(surgery.sample())) - 5
    assert [step["id"] for step in json.loads((tmp_path / "out.parity.json").read_text())["steps"]] == [FIRST]
    bench.click("Full report")
    expect(bench.root.frame_locator("iframe").locator("body")).to_contain_text("Squeeze-excitation")


def test_export_asks_before_it_overwrites_and_takes_an_opset_and_inlining(show, tmp_path):
    (tmp_path / "out.onnx").write_text("mine")
    bench = show()
    bench.click("Approve all Squeeze-excitation")
    bench.wait_for(steps=2)
    bench.fill("Export", {"Path": "nowhere/out.onnx"}, submit="Export")
    expect(bench.dialog.get_by_role("alert")).to_contain_text("does not exist")
    bench.click("Cancel")
    bench.fill("Export", {"Path": "out.onnx", "Opset": "17", "Inline the fused functions": True}, submit="Export")
    expect(bench.dialog).to_contain_text("exist already")
    assert (tmp_path / "out.onnx").read_text() == "mine"
    bench.click("Overwrite")
    expect(bench.dialog).to_contain_text("Parity: pass")
    written = onnx.load(tmp_path / "out.onnx")
    assert (len(written.functions), written.opset_import[0].version) == (0, 17)


def test_a_wrong_rewrite_fails_on_its_card_and_is_written_only_by_force(show, tmp_path):
    bench = show("models.layers(1), rules=[models.wrong_rule()]")
    expect(bench.card.locator(".evidence")).to_contain_text("Fail")
    bench.click("Approve")
    bench.wait_for(steps=1)
    bench.fill("Export", {"Path": "out.onnx"}, submit="Export")
    expect(bench.dialog).to_contain_text("Parity: fail")
    assert not (tmp_path / "out.onnx").exists()
    bench.click("Write it anyway", "Done")
    assert "Sigmoid" in ops(onnx.load(tmp_path / "out.onnx"))
    expect(bench.tab("Parity").get_by_role("row", name="Wrong")).to_contain_text("fail")


def test_a_key_does_not_overtake_one_that_waits(show):
    bench = show()
    order = bench.ids("proposals")
    # This presses r between the first approval's drawing and its answer, while the second a still waits.
    bench.root.evaluate(
        """(root) => new MutationObserver((_, observer) => {
          observer.disconnect();
          root.dispatchEvent(new KeyboardEvent("keydown", {key: "r"}));
        }).observe(root, {attributeFilter: ["data-decisions"]})"""
    )
    bench.root.evaluate("(root) => [...'aa'].forEach((key) => root.dispatchEvent(new KeyboardEvent('keydown', {key})))")
    expect(bench.root).to_have_attribute("data-decisions", re.compile("1 rejected"))
    assert (bench.ids("steps"), bench.ids("rejected")) == (order[:2], order[2:3])


def test_what_an_approval_redraws_is_what_a_new_view_draws(show, notebook):
    bench = show()
    bench.node("head/Gemm").evaluate("(element) => (element.isOld = true)")
    bench.press("a", "a")
    bench.wait_for(steps=2)
    assert bench.node("head/Gemm").evaluate("(element) => element.isOld")
    fresh = Bench(notebook, notebook.run("bench", 1))
    for view in (bench, fresh):
        view.painted()
    marks = "(all) => all.map((one) => one.outerHTML).sort()"
    kept, new = (view.graph.locator(".tile > *").evaluate_all(marks) for view in (bench, fresh))
    assert len(new) > 100
    assert kept == new


def test_a_double_click_approves_once_and_the_view_stays(show):
    bench = show()
    before = bench.node("stem/Div").bounding_box()
    bench.button("Approve").dblclick(delay=150)
    expect(bench.selected_row).to_have_attribute("data-finding", SECOND)
    assert bench.ids("steps") == [FIRST]
    assert bench.node("stem/Div").bounding_box() == pytest.approx(before, abs=1)


def test_a_rejection_can_be_taken_back(show):
    bench = show()
    bench.click("Reject")
    bench.root.get_by_role("button", name="Rejected").click()
    bench.root.locator(f'[data-finding="{FIRST}"]').click()
    expect(bench.graph.locator(".region.rejected.current").last).to_contain_text("Rejected")
    bench.click("Take the rejection back")
    expect(bench.button("Approve")).to_be_enabled()
    assert bench.ids("rejected") == []


def test_the_graph_and_the_list_select_each_other_and_a_near_miss_gives_its_reason(show):
    bench = show()
    bench.root.locator(f'[data-finding="{SECOND}"]').click()
    bench.painted()
    assert bench.shows(bench.node("block2/Sigmoid"))
    bench.press("k", "ArrowUp")
    bench.node("stem/Div").click()
    expect(bench.selected_row).to_have_attribute("data-finding", "hard-swish@stem/Div_output")
    bench.graph.locator(f'[data-region="{FIRST}"] .tag').click()
    expect(bench.selected_row).to_have_attribute("data-finding", FIRST)

    bench.root.get_by_role("button", name="Near misses").click()
    bench.root.locator(".misses [data-finding]").first.click()
    expect(bench.card).to_contain_text("also read by head/Flatten")
    expect(bench.node("block3/HardSigmoid").locator(".badge text").last).to_contain_text("head/Flatten")
    expect(bench.button("Approve")).to_have_count(0)


def test_any_step_can_be_taken_back_with_a_warning_of_what_depends_on_it(show):
    bench = show("models.layers(1)")
    bench.ask("[editor.rename('b0', 'first').id, editor.expose('first').id]")
    history = bench.tab("History")
    expect(history.locator(".decision")).to_have_count(2)
    history.locator(".row").first.click()
    expect(bench.card).to_contain_text("Step 2 of 2")
    bench.click("Take back step 1")
    expect(bench.dialog).to_contain_text("also takes back 1 later step")
    bench.click("Cancel")
    assert len(bench.ids("steps")) == 2
    bench.click("Take back step 1", "Take them all back")
    expect(history.locator(".decision")).to_have_count(0)
    assert bench.ids("steps") == []


def test_the_card_offers_the_opset_that_has_the_standard_op(show):
    bench = show()
    bench.press("j", "j")
    bench.click("Convert to opset 14")
    expect(bench.root.get_by_label("Opset", exact=True)).to_have_value("14")
    expect(bench.card).to_contain_text("becomes the standard HardSwish")
    bench.click("Approve all exact")
    expect(bench.root).to_contain_text("Every proposal is decided")
    assert "HardSwish" in bench.ask("[node.op_type for node in store_of(editor).model.graph]")

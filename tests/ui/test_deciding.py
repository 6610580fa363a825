"""A click or a key does what the screen says, and the screen says only what is still so."""

import json
import re
import threading

import numpy as np
import pytest
from playwright.sync_api import expect

from surgery.graph import runtime
from tests.ui.page import Bench
from tests.ui.test_opening import drop

pytestmark = pytest.mark.browser
WRONG = "models.layers(2), rules=[models.wrong_rule()]"
FOR_THE_RUNTIME = "models.conv_relu(), target='onnxruntime'"


@pytest.fixture
def held(notebook):
    """Every export stops just before its check, until this is called."""
    notebook.ask("1", before="gate = models.Gate()")
    yield lambda: notebook.ask("gate.open()")
    notebook.ask("gate.remove()")


def alert(bench):
    return bench.root.locator(".notice.error")


def settings(bench):
    return bench.ask("[editor.opset, editor.target, len(editor.steps)]")


def test_keys_decide_nothing_while_their_buttons_are_not_on_show(show):
    bench = show()
    bench.click("Approve")
    bench.wait_for(steps=1)
    bench.tab("History").locator(".row").first.click()
    expect(bench.card).to_contain_text("Step 1 of 1")
    bench.press("a", "r")
    for name in ("image", "head/Gemm"):
        bench.go_to(name)
        bench.press("a", "r")
    bench.press("Escape", "?")
    bench.root.locator(".veil").click(position={"x": 3, "y": 3})
    bench.press("a", "r", "u", "Escape")
    expect(bench.dialog).to_have_count(0)
    bench.press("r")
    bench.wait_for(steps=1, rejected=1)
    assert bench.ask("len(store_of(editor).history())") == 2


def test_an_export_that_is_refused_stopped_or_given_up_leaves_the_review_alone(show, held, tmp_path):
    bench = show(FOR_THE_RUNTIME)
    bench.click("Approve")
    bench.wait_for(steps=1)
    bench.fill("Export", {"Path": "nowhere/out.onnx", "Opset": "20"}, submit="Export")
    expect(bench.dialog.get_by_role("alert")).to_contain_text("does not exist")
    bench.click("Cancel")
    bench.fill("Export", {"Path": "out.onnx", "Opset": "20", "Target": "onnx"}, submit="Export")
    expect(bench.dialog).to_contain_text(bench.ask("editor.steps[0].title"))
    bench.click("Export without them", "Stop")
    expect(bench.dialog.get_by_role("alert")).to_contain_text("Nothing was changed")
    assert settings(bench) == [17, "onnxruntime", 1]
    assert not list(tmp_path.glob("out*"))

    held()
    bench.page.keyboard.press("Enter")
    bench.click("Export without them")
    expect(bench.dialog).to_contain_text("The review now has opset 20 and the target onnx.")
    assert settings(bench) == [20, "onnx", 0]
    bench.click("Done", "Undo")
    bench.wait_for(steps=1)
    assert settings(bench) == [17, "onnxruntime", 1]


def test_a_change_of_target_names_the_steps_that_it_would_drop_and_asks(show):
    bench = show(FOR_THE_RUNTIME)
    bench.click("Approve")
    bench.wait_for(steps=1)
    menu = bench.root.get_by_label("Target", exact=True)
    menu.select_option("onnx")
    expect(bench.dialog.locator(".losses")).to_contain_text(bench.ask("editor.steps[0].title"))
    bench.click("Cancel")
    expect(menu).to_have_value("onnxruntime")
    assert settings(bench) == [17, "onnxruntime", 1]
    menu.select_option("onnx")
    bench.click("Change it")
    bench.wait_for(steps=0)
    assert settings(bench) == [17, "onnx", 0]


def test_the_opset_menu_goes_below_the_models_own_and_as_high_as_the_runtime(show):
    bench = show("models.conv_relu()")
    menu = bench.root.get_by_label("Opset", exact=True)
    expect(menu.locator("option")).to_have_text([str(opset) for opset in range(7, runtime.NEWEST_OPSET + 1)])
    for opset in (7, runtime.NEWEST_OPSET):
        menu.select_option(str(opset))
        expect(bench.root.locator(".notice")).to_have_text(f"The opset is now {opset}")
        assert runtime.session(bytes.fromhex(bench.ask("editor.to_proto().SerializeToString().hex()")))


def test_a_failed_export_over_a_good_one_says_so_and_keeps_the_good_report(show, held, tmp_path):
    bench = show(WRONG)
    bench.ask("[gate.open(), editor.export('out.onnx').verdict, gate.shut(), editor.approve(editor.proposals[0]).id]")
    bench.wait_for(steps=1)
    good = {file: file.read_bytes() for file in tmp_path.glob("out*")}
    bench.fill("Export", {"Path": "out.onnx"}, submit="Export")
    bench.click("Overwrite", "Close dialog")
    held()
    expect(alert(bench)).to_contain_text("out.onnx was not written, because parity failed")
    expect(bench.root.locator(".notice .icon-check")).to_have_count(0)
    assert {file: file.read_bytes() for file in good} == good
    assert json.loads((tmp_path / "out.parity.failed.json").read_text())["verdict"] == "fail"

    bench.click("Show")
    expect(bench.dialog).to_contain_text("The earlier model and its report are as they were")
    bench.click("Write it anyway", "Done")
    assert set(tmp_path.glob("out*")) == set(good)
    assert json.loads((tmp_path / "out.parity.json").read_text())["verdict"] == "fail"


def test_approve_all_leaves_out_a_rule_whose_card_said_fail(show):
    bench = show(WRONG)
    expect(bench.card.locator(".evidence")).to_contain_text("Fail")
    expect(bench.card.get_by_text("Keeps results")).to_be_hidden()
    bench.click("Approve all exact")
    expect(bench.root.locator(".notice")).to_contain_text("left out 2 whose rule has failed a check")
    assert bench.ids("steps") == []


def test_take_it_back_takes_the_step_that_it_names(show):
    bench = show("models.layers(1)")
    bench.go_to("b0")
    bench.fill("Rename", {"New name": "  first "})
    bench.wait_for(steps=1)
    assert bench.ask("editor.to_proto().graph.node[1].output[0]") == "first"
    later = bench.ask("editor.set_metadata('by', 'a cell').id")
    bench.wait_for(steps=2)
    bench.click("Take it back")
    bench.wait_for(steps=1)
    assert bench.ids("steps") == [later]


def test_an_undo_that_a_cell_has_overtaken_undoes_nothing(show, notebook):
    bench = show("models.layers(1)")
    bench.ask("editor.rename('b0', 'first').id")
    bench.wait_for(steps=1)
    # With the store's observers gone, the page has not heard of the cell's edit when it clicks.
    bench.ask("[store_of(editor)._observers.clear(), editor.rename('c0', 'second').id]")
    bench.click("Undo")
    expect(alert(bench)).to_contain_text("Nothing was undone")
    bench.wait_for(steps=2)


def test_undo_leaves_the_view_where_it_is(show):
    bench = show()
    bench.click("Approve all exact")
    expect(bench.root).to_contain_text("Every proposal is decided")
    bench.go_to("head/Gemm")
    bench.painted()
    before = bench.node("head/Gemm").bounding_box()
    bench.click("Undo")
    expect(bench.root.locator(".notice")).to_contain_text("Undid")
    bench.painted()
    assert bench.node("head/Gemm").bounding_box() == pytest.approx(before, abs=1)


def test_an_error_goes_when_something_later_works(show):
    bench = show("models.conv_relu()")
    for succeed in (lambda: bench.press("d"), lambda: bench.ask("editor.rename('y', 'z').id")):
        bench.press("c")
        expect(alert(bench)).to_contain_text("no name scopes")
        succeed()
        expect(alert(bench)).to_have_count(0)


def test_the_report_takes_the_notebooks_theme_warns_when_it_is_old_and_closes_on_escape(show, notebook):
    bench = show("models.conv_relu()")
    bench.tab("Parity")
    bench.click("Check parity")
    report, warning = bench.root.locator("iframe"), "about an earlier model"
    body = "frame.contentDocument.body"  # read from outside, since the frame runs no script, not even Playwright's
    try:
        for theme, system, is_old in (("Light", "dark", False), ("Dark", "light", True)):
            notebook.theme(theme)
            notebook.page.emulate_media(color_scheme=system)
            bench.click("Full report")
            bench.page.wait_for_function(f"(frame) => {body}?.className", arg=report.element_handle())
            paper = report.evaluate(f"(frame) => getComputedStyle({body}).backgroundColor")
            assert (int(re.findall(r"\d+", paper)[0]) > 128) == (theme == "Light")
            expect(bench.dialog.get_by_text(warning)).to_have_count(int(is_old))
            report.click(position={"x": 9, "y": 9})
            bench.page.keyboard.press("Escape")
            expect(bench.dialog).to_have_count(0)
            bench.ask(f"editor.set_metadata('theme', {theme!r}).id")
    finally:
        notebook.page.emulate_media(color_scheme="light")
        notebook.theme("Light")


def test_the_parity_tab_takes_the_users_own_inputs(show, tmp_path):
    np.savez(tmp_path / "wrong.npz", picture=np.ones(1, np.float32))
    np.savez(tmp_path / "mine.npz", x=np.ones((1, 2, 4, 4), np.float32))
    bench = show("models.conv_relu()")
    tab = bench.tab("Parity")
    path = "Or a path on the server"
    bench.fill("Use your own…", {path: "wrong.npz"}, submit="Use them")
    expect(bench.dialog.get_by_role("alert")).to_contain_text("picture")
    bench.dialog.get_by_label(path).fill(" mine.npz ")
    bench.click("Use them")
    expect(tab).to_contain_text("It runs on your own inputs")
    assert bench.ask("[str(path) for path in editor.inputs]") == ["mine.npz"]
    bench.click("Use generated ones")
    expect(tab).to_contain_text("It runs on generated inputs")
    assert bench.ask("editor.inputs") is None

    bench.click("Use your own…")
    drop(bench.dialog.get_by_role("heading"), tmp_path / "mine.npz")  # beside the drop zone
    expect(tab).to_contain_text("It runs on your own inputs")
    expect(bench.dialog).to_have_count(0)
    bench.notebook.ask("1", before="bench.editor.inputs = None")
    bench.ask("bench._announce(None)")  # as the end of a cell does
    expect(tab).to_contain_text("It runs on generated inputs")


def test_a_reload_during_an_export_keeps_its_progress_and_its_end(show, notebook, held, tmp_path):
    bench = show("models.conv_relu()")
    bench.fill("Export", {"Path": "out.onnx"}, submit="Export")
    bench.ask("gate.reached.wait(60)")
    notebook.reload()
    bench = Bench(notebook, notebook.page.locator(".surgery"))
    expect(bench.dialog).to_contain_text("Writing the model")
    held()
    expect(bench.dialog).to_contain_text("Parity: pass")
    assert (tmp_path / "out.onnx").exists()


def test_an_export_that_ends_while_no_page_listens_is_shown_once(show, notebook, held):
    bench = show("models.conv_relu()")
    bench.fill("Export", {"Path": "out.onnx"}, submit="Export")
    bench.ask("gate.reached.wait(60)")
    address = notebook.page.url
    notebook.page.goto("about:blank")
    (export,) = [thread for thread in threading.enumerate() if thread.name == "surgery export"]
    held()
    export.join()
    notebook.page.goto(address)
    bench = Bench(notebook, notebook.page.locator(".surgery"))
    expect(bench.dialog).to_contain_text("Parity: pass")
    notebook.reload()
    bench.click("About g")
    expect(bench.card).to_contain_text("IR version")  # which is answered after the question of what is running
    expect(bench.dialog).to_have_count(0)


def test_the_float32_list_has_every_node_that_is_left(show):
    pairs = "  ".join(f"[up{i}] a{i} = Mul(t{i}, big)  [down{i}] t{i + 1} = Div(a{i}, big)" for i in range(20))
    text = f"g (float[2,4] t0) => (float[2,4] y) <float big = {{1e6}}> {{ {pairs}  c = Tanh(t20)  y = Sin(c) }}"
    bench = show(f"models.text_models.model({text!r})")
    wide = bench.ask("list(editor.to_fp16().notes)")
    deploy = bench.tab("Deploy")
    expect(deploy).to_contain_text(f"{len(wide)} nodes kept in float32")
    bench.click(f"Show the other {len(wide) - 4}")
    expect(deploy.locator(".marked .link")).to_have_text(wide)
    bench.ask("editor.rewire('t20', 't2').id")
    expect(deploy.locator(".marked .link")).to_have_text(["up0", "down0", "up1", "down1"])
    bench.ask("editor.to_fp32().id")
    expect(deploy).not_to_contain_text("kept in float32")

"""The workbench as a guest of JupyterLab and Notebook."""

import json

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import surgery
from tests import text_models
from tests.ui import jupyter
from tests.ui.firefox import ENTER, ESCAPE, FIREFOX, firefox, until
from tests.ui.page import Bench

pytestmark = pytest.mark.browser
in_jupyterlab = pytest.mark.usefixtures("in_jupyterlab")
# What a busy page does by chance: ipywidgets waits for a widget's model, and wakes only after its deadline.
BUSY_ONCE = """
if (!sessionStorage.wasBusy) {
  sessionStorage.wasBusy = true;
  const [wait, send] = [setTimeout, WebSocket.prototype.send];
  const { promise: isWaiting, resolve: startWaiting } = Promise.withResolvers();
  const hasArrived = () => document.head.textContent.includes(".surgery-host");
  const wake = (then) => wait(() => (hasArrived() ? wait(then, 2000) : wake(then)), 100);
  window.setTimeout = (then, ...rest) =>
    new Error().stack.includes("get_model") ? (startWaiting(), wake(then)) : wait(then, ...rest);
  WebSocket.prototype.send = function (data) {
    const text = typeof data === "string" ? data : new TextDecoder().decode(data);
    if (text.includes("request_states")) isWaiting.then(() => send.call(this, data));
    else send.call(this, data);
  };
}"""


@in_jupyterlab
def test_code_and_clicks_stay_in_step_and_two_workbenches_do_not_interfere(show, notebook):
    one, two = show(), show(name="other", cell=1)
    notebook.start("bench.editor.approve_all('linear')")
    one.wait_for(steps=2)
    expect(one.button("Approve all Linear")).to_have_count(0)
    two.press("a")
    two.wait_for(steps=1)
    expect(two.button("Approve all Linear")).to_have_count(1)
    assert [name.partition("@")[0] for name in one.ids("steps")] == ["linear", "linear"]
    assert two.ids("steps") == ["squeeze-excitation@block1/Mul_output"]


@in_jupyterlab
def test_the_keyboard_does_a_whole_review_and_jupyter_sees_none_of_it(show, notebook):
    bench = show()
    order = bench.ids("proposals")
    cells = notebook.page.locator(".jp-Cell").count()
    bench.root.locator(".surface").click(position={"x": 20, "y": 200})
    for key in "aarjk":
        bench.page.keyboard.press(key)
        if key == "r":
            bench.wait_for(steps=2, rejected=1)
    expect(bench.selected_row).to_have_attribute("data-finding", order[3])
    assert (bench.ids("steps"), bench.ids("rejected")) == (order[:2], order[2:3])
    for key in "bmxuu":
        bench.page.keyboard.press(key)
    bench.wait_for(steps=1)
    bench.page.keyboard.press("U")
    bench.wait_for(steps=2)
    assert (bench.ids("steps"), bench.ids("rejected")) == (order[:2], [])

    bench.page.keyboard.press("?")
    expect(bench.dialog).to_contain_text("Next proposal")
    bench.page.keyboard.press("Escape")
    bench.page.keyboard.press("/")
    bench.page.keyboard.type("gemm")
    bench.page.keyboard.press("Enter")
    expect(bench.card.locator(".heading")).to_contain_text("head/Gemm")
    expect(notebook.page.locator(".jp-CodeCell")).to_have_count(cells)


@in_jupyterlab
def test_a_reload_brings_the_view_back_and_the_saved_file_has_a_picture(show, notebook, server):
    bench = show()
    bench.click("Approve")
    bench.wait_for(steps=1)
    bench.press("ControlOrMeta+s")
    notebook.page.wait_for_function("!jupyterapp.shell.currentWidget.context.model.dirty")
    saved = json.loads((server.folder / "review.ipynb").read_text(encoding="utf-8"))["cells"][0]["outputs"][0]["data"]
    assert "Squeeze-excitation" in "".join(saved["image/svg+xml"])
    assert "proposals" in "".join(saved["text/plain"])
    notebook.reload()
    bench.wait_for(steps=1)
    bench.click("Approve")
    bench.wait_for(steps=2)
    assert len(bench.ids("steps")) == 2


@in_jupyterlab
def test_a_model_that_arrives_during_the_last_wait_for_it_is_still_drawn(show, notebook):
    bench = show()
    notebook.save()
    notebook.page.add_init_script(BUSY_ONCE)
    notebook.reload()
    bench.click("Approve")
    bench.wait_for(steps=1)
    assert ["widget model not found" in error for error in notebook.errors] == [True]


@in_jupyterlab
def test_a_model_goes_up_and_its_export_comes_down_behind_a_base_url(notebook, tmp_path):
    (mine := tmp_path / "my computer").mkdir()
    weight = np.random.default_rng(0).normal(size=(3, 1_000_000)).astype(np.float32)  # over Jupyter's message limit
    model = text_models.model("g (float[1,3] x, float[3,1000000] w) => (float[1,1000000] y) { y = MatMul(x, w) }")
    del model.graph.input[1]
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, mine / "wide.onnx", save_as_external_data=True, location="wide.bin")
    root = notebook.run("bench = surgery.show()\nbench")
    root.get_by_label("Files to upload").set_input_files(list(mine.iterdir()))
    bench = Bench(notebook, root)
    bench.fill("Export", {}, submit="Export")
    for name in ("wide.fused.onnx", "wide.fused.onnx.data"):
        with bench.page.expect_download() as download:
            bench.dialog.get_by_role("button", name=f"Download {name}", exact=True).click()
        download.value.save_as(mine / download.value.suggested_filename)
    assert np.array_equal(onnx.numpy_helper.to_array(onnx.load(mine / "wide.fused.onnx").graph.initializer[0]), weight)


@in_jupyterlab
def test_while_the_kernel_is_busy_looking_works_and_a_click_says_that_it_waits(show, notebook, tmp_path):
    bench = show()
    notebook.start(
        "with store_of(bench.editor).lock:\n"
        "  open('busy', 'w').close()\n  while os.path.exists('busy'): time.sleep(0.05)"
    )
    while not (tmp_path / "busy").exists():
        bench.page.wait_for_timeout(50)
    try:
        bench.click("Approve")
        expect(bench.root).to_contain_text("Approve is waiting for the kernel")
        bench.go_to("head/Gemm")
        expect(bench.card).to_contain_text("float32[10, 64]")
    finally:
        (tmp_path / "busy").unlink()
    bench.wait_for(steps=1)
    expect(bench.root).not_to_contain_text("waiting for the kernel")


def test_an_error_is_a_sentence_in_the_widget(show):
    bench = show("models.layers(1)")
    bench.click("Collapse layers")
    expect(bench.root.get_by_role("alert")).to_have_text(
        "This graph has no name scopes or repeated layers to collapse."
    )
    bench.click("Dismiss")
    expect(bench.root.get_by_role("alert")).to_be_empty()


def test_the_wheel_scrolls_the_notebook_until_the_graph_is_clicked(show):
    bench = show()
    surface, node = bench.root.locator(".surface"), bench.node("block1/Relu")
    wheel = "surface => !surface.dispatchEvent(new WheelEvent('wheel', {deltaY: 40, bubbles: true, cancelable: true}))"
    assert not surface.evaluate(wheel)
    surface.click(position={"x": 20, "y": 200})
    before = node.bounding_box()["y"]
    assert surface.evaluate(wheel)
    bench.painted()
    assert node.bounding_box()["y"] == pytest.approx(before - 40, abs=1)
    bench.page.mouse.move(2, 2)
    assert not surface.evaluate(wheel)


@in_jupyterlab
def test_themes_widths_full_screen_and_names_for_all_controls(show, notebook):
    bench = show()
    try:
        notebook.theme("Dark")
        expect(bench.root).to_have_css("background-color", "rgb(26, 28, 33)")
    finally:
        notebook.theme("Light")
    expect(bench.root).to_have_css("background-color", "rgb(255, 255, 255)")

    bench.click("Full screen")
    try:
        for width in (700, 2000):
            bench.page.set_viewport_size({"width": width, "height": 800})
            assert bench.root.bounding_box() == {"x": 0, "y": 0, "width": width, "height": 800}
            for name in ("Approve", "Reject", "Undo", "Redo", "Export", "Collapse layers"):
                expect(bench.button(name)).to_be_in_viewport(ratio=1)
            assert bench.root.locator(".surface").bounding_box()["width"] > width / 2
    finally:
        bench.page.set_viewport_size({"width": 1500, "height": 950})
    bench.press("Escape")
    assert bench.root.bounding_box()["y"] > 0
    for role in ("button", "combobox", "tab", "img"):
        assert f"- {role}\n" not in bench.root.aria_snapshot() + "\n"
    bench.press("Tab")
    expect(bench.root.locator(":focus")).to_have_css("outline-style", "solid")


@pytest.mark.skipif(not FIREFOX, reason="Install Firefox, or name it in SURGERY_FIREFOX, as .ci/run does.")
def test_a_whole_review_in_firefox(server, tmp_path):
    onnx.save(surgery.sample(), tmp_path / "mine.onnx")
    server.write_notebook("firefox", "import surgery\nsurgery.show()")
    with firefox(tmp_path) as tab:
        tab.go_to(f"{server.url}/lab/workspaces/firefox/tree/firefox.ipynb?token={server.token}")
        tab.wait_for(".jp-Notebook .jp-CodeCell")
        tab.evaluate("jupyterapp.restored.then(() => null)")  # until then, the layout may hide the cell again
        until(lambda: tab.evaluate("!document.querySelector('#jupyterlab-splash')")["value"], "JupyterLab")
        tab.click(".jp-Notebook .jp-CodeCell")
        until(lambda: tab.evaluate(f"{jupyter.KERNEL}?.status === 'idle'")["value"], "the kernel")
        tab.evaluate("void jupyterapp.commands.execute('notebook:run-cell')")
        tab.choose_file(".surgery [type=file]", tmp_path / "mine.onnx")
        tab.wait_for(".surgery .evidence", "Pass")
        tab.click(".surgery .search input")
        tab.type("relu")
        tab.wait_for(".surgery [role=option]", "block1/Relu")
        tab.type(ENTER)
        tab.wait_for(".surgery .detail .heading", "Relu")
        tab.type(ESCAPE + "a")
        tab.wait_for("[data-decisions='1 steps, 0 rejected']")
        tab.click(".surgery [aria-label=Reject]")
        tab.wait_for("[data-decisions='1 steps, 1 rejected']")
        tab.click(".surgery [aria-label='Approve all Linear']")
        tab.wait_for("[data-decisions='3 steps, 1 rejected']")
        tab.type("e" + ENTER)
        tab.wait_for(".surgery .dialog", "Parity: pass")
        tab.click(".surgery .dialog [aria-label='Download mine.fused.onnx']")
        exported, downloaded = server.folder / "mine.fused.onnx", tmp_path / "downloads/mine.fused.onnx"
        until(lambda: downloaded.exists() and downloaded.stat().st_size, "the download")
        server.call("DELETE", f"kernels/{tab.evaluate(f'{jupyter.KERNEL}.id')['value']}")
    assert downloaded.read_bytes() == exported.read_bytes()
    assert [node.op_type for node in onnx.load(downloaded).graph.node].count("SqueezeExcitation") == 1
    assert tab.errors == []


def test_notebook_7(server, browser):
    notebook = server.new_notebook(browser, "seven", route="notebooks")
    notebook.errors.clear()  # Notebook logs some of its own as it starts.
    bench = Bench(notebook, notebook.run("import surgery\nbench = surgery.show(surgery.sample())\nbench"))
    bench.press("a")
    bench.wait_for(steps=1)
    assert len(bench.ids("steps")) == 1
    notebook.close()
    assert notebook.errors == []


def test_surgery_lab_opens_on_a_running_workbench_and_says_what_to_do_after_a_restart(browser, tmp_path):
    with jupyter.Server(tmp_path, ("surgery", "lab")) as server:
        notebook = jupyter.Notebook(server, browser, "")
        bench = Bench(notebook, notebook.page.locator(".surgery"))
        bench.click("Approve")
        bench.wait_for(steps=1)
        assert len(bench.ids("steps")) == 1
        assert [file.name for file in server.folder.glob("*.ipynb")] == ["surgery-sample.ipynb"]
        notebook.page.evaluate("jupyterapp.allPluginsActivated.then(() => null)")
        assert not notebook.page.evaluate("jupyterapp.hasPlugin('@jupyterlab/apputils-extension:announcements')")
        assert jupyter.faults(notebook.errors) == []
        assert "yarn" not in server.log.read_text()

        server.call("POST", f"kernels/{notebook.page.evaluate(f'{jupyter.KERNEL}.id')}/restart")
        notebook.reload()
        output = notebook.page.locator(".jp-OutputArea").first
        expect(output).to_contain_text("Run the cell to go on")
        expect(output.get_by_role("img", name="Squeeze-excitation")).not_to_have_js_property("naturalWidth", 0)
        notebook.command("notebook:run-all-cells")
        bench.click("Restore it")
        bench.wait_for(steps=1)
        notebook.close()


@in_jupyterlab
def test_a_report_keeps_its_own_alignment_in_an_output(notebook):
    notebook.run("surgery.compare(surgery.sample(), surgery.sample())")
    report = notebook.page.locator(".surgery-report")
    expect(report.locator("td").first).to_have_css("text-align", "left")
    expect(report.locator("td.number").first).to_have_css("text-align", "right")

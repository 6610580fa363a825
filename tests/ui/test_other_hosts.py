"""The workbench in marimo, and where the kernel's threads are not heard."""

import contextvars
import queue
from types import SimpleNamespace

import onnx
import pytest
from playwright.sync_api import expect

import surgery
from tests.ui import jupyter
from tests.ui.page import Bench

pytestmark = pytest.mark.browser

MARIMO_NOTEBOOK = """\
import marimo

app = marimo.App(width="full")


@app.cell
def _():
    import surgery

    surgery.show()
    return
"""
MARIMO_SETTINGS = '[runtime]\nauto_instantiate = true\n[display]\ntheme = "dark"\n'


def review(root, folder):
    """From the start screen to the download."""
    page = root.page
    onnx.save(surgery.sample(), folder / "mine.onnx")
    root.get_by_label("Files to upload").set_input_files(folder / "mine.onnx")
    bench = Bench(SimpleNamespace(page=page), root)
    expect(bench.card.locator(".evidence")).to_contain_text("Pass")

    root.get_by_role("combobox", name="Search").click()
    page.keyboard.type("relu")  # Outside the box, r rejects, e exports and u undoes.
    expect(root.get_by_role("option", name="block1/Relu").first).to_be_visible()
    page.keyboard.press("Enter")
    expect(bench.card.locator(".heading")).to_contain_text("Relu")
    expect(bench.dialog).to_have_count(0)
    bench.wait_for(steps=0)

    bench.press("Escape", "a")
    bench.wait_for(steps=1)
    page.keyboard.press("r")
    bench.wait_for(steps=1, rejected=1)
    bench.click("Approve all Linear")
    bench.wait_for(steps=3, rejected=1)
    page.keyboard.press("u")
    bench.wait_for(steps=1, rejected=1)

    bench.fill("Export", {"Path": str(folder / "fused.onnx")}, submit="Export")
    expect(bench.dialog).to_contain_text("Parity: pass")
    with page.expect_download() as download:
        bench.click("Download fused.onnx")
    assert download.value.path().read_bytes() == (folder / "fused.onnx").read_bytes()
    assert [node.op_type for node in onnx.load(folder / "fused.onnx").graph.node].count("SqueezeExcitation") == 1
    bench.click("Done")


def test_a_whole_review_in_marimo(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("MARIMO_SKIP_UPDATE_CHECK", "1")
    (tmp_path / "review.py").write_text(MARIMO_NOTEBOOK)
    (tmp_path / "xdg_config_home/marimo").mkdir(parents=True)
    (tmp_path / "xdg_config_home/marimo/marimo.toml").write_text(MARIMO_SETTINGS)
    port = jupyter.free_port()
    command = ["marimo", "edit", tmp_path / "review.py", "--headless", "--no-token", f"--port={port}"]
    folders = ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"]
    with jupyter.Served(tmp_path, command, folders, f"http://127.0.0.1:{port}") as server:
        page, _ = jupyter.new_page(browser, reduced_motion="reduce")
        page.goto(server.url)
        root = page.locator(".surgery")
        review(root, tmp_path)
        expect(root).to_have_css("color-scheme", "dark")
        expect(root.get_by_role("button", name="Approve", exact=True)).to_be_in_viewport(ratio=1)
        page.context.close()


def test_a_whole_review_where_messages_from_threads_are_lost(notebook, tmp_path):
    notebook.loses_messages_from_threads = True
    review(notebook.run("bench = surgery.show()\nbench"), tmp_path)


def test_a_lost_drawing_is_made_up_for(show, notebook):
    notebook.loses_messages_from_threads = True
    bench = show()
    widget = notebook.names["bench"]
    bench.ask("len(editor.approve_all('linear'))")
    widget._announce(None)  # IPython calls this after each cell.
    bench.wait_for(steps=2)

    notebook.start("bench.editor.approve_all('squeeze-excitation'); bench._publisher._sent_tiles.clear(); repr(bench)")
    assert len(bench.ids("steps")) == 4
    bench.click("Undo")  # Its drawing builds on tiles that the page has not got.
    bench.wait_for(steps=2)
    assert bench.graph.locator(".node").count() > 0


def test_threads_send_with_the_context_that_ipykernel_7_0_needs():
    parent, sent = contextvars.ContextVar("parent"), queue.Queue()
    bench = surgery.show(surgery.sample())
    bench._send = lambda message, buffers=None: sent.put((parent.get(None), message))
    parent.set("the request")
    bench.editor.approve_all("linear")
    assert sent.get(timeout=60)[0] == "the request"  # a drawing, from the timer
    bench._receive({"id": 1, "action": "open_sample"})
    while "result" not in (last := sent.get(timeout=60))[1].get("content", {}):
        assert last[0] == "the request"
    assert last[0] == "the request"

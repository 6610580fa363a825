"""Opening a model from the workbench, and downloading what it exported."""

import hashlib
import http.server
import json
import threading

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import surgery
from surgery.ui import folders
from surgery.ui.context import Job
from surgery.ui.downloads import Downloads
from surgery.ui.hub import HubFile
from surgery.ui.uploads import Uploads
from tests.ui import models
from tests.ui.page import Bench


def start(notebook, arguments=""):
    return notebook.run(f"bench = surgery.show({arguments})\nbench")


def enter(root, label, text):
    root.get_by_label(label).fill(text)
    root.page.keyboard.press("Enter")


def drop(target, *files):
    contents = [[file.name, file.read_bytes().hex()] for file in files]
    transfer = target.page.evaluate_handle(
        """(files) => {
          const transfer = new DataTransfer();
          const bytes = (hex) => Uint8Array.from(hex.match(/../g) ?? [], (pair) => parseInt(pair, 16));
          for (const [name, hex] of files) transfer.items.add(new File([bytes(hex)], name));
          return transfer;
        }""",
        contents,
    )
    target.dispatch_event("drop", {"dataTransfer": transfer})


def save_with_weights_apart(path, location):
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(surgery.sample(), path, save_as_external_data=True, location=location)
    return path, path.parent / location


@pytest.mark.browser
def test_with_no_model_it_starts_on_the_servers_folders(notebook, tmp_path):
    (tmp_path / "my models").mkdir()
    onnx.save(surgery.sample(), tmp_path / "my models" / "<b>net.onnx")
    (tmp_path / "my models" / "broken.onnx").write_text("no model")
    root = start(notebook, "opset=17")
    enter(root, "Path on the server", "C:/Users/ada/net.onnx")
    expect(root.get_by_role("alert")).to_contain_text("If that is on your own computer, drop it here")
    root.get_by_role("button", name="my models").click()
    root.get_by_role("button", name="broken.onnx").click()
    expect(root.get_by_role("alert")).to_contain_text("broken.onnx")
    enter(root, "Path on the server", ' "<b>net.onnx" ')
    bench = Bench(notebook, root)
    bench.page.keyboard.press("a")
    bench.wait_for(steps=1)
    assert bench.ask("[editor.name, editor.opset, len(editor.steps)]") == ["<b>net.onnx", 17, 1]


@pytest.mark.browser
def test_opening_another_model_keeps_the_decisions_on_the_last(show, tmp_path):
    onnx.save(models.layers(1), tmp_path / "other.onnx")
    bench = show()
    first = bench.notebook.names["bench"].editor
    bench.click("Reject")
    bench.wait_for(steps=0, rejected=1)
    bench.click("Open a model")
    expect(bench.dialog).to_contain_text("will be set aside with its decisions")
    bench.click("other.onnx")
    bench.wait_for(steps=0)
    first.approve_all("linear")
    bench.notebook.reload()
    expect(bench.button("About other.onnx")).to_be_visible()
    bench.click("Open a model", f"Go back to {first.name}")
    bench.wait_for(steps=2, rejected=1)
    assert bench.notebook.names["bench"].editor is first

    bench.click("Open a model", "other.onnx")
    bench.wait_for(steps=0)
    bench.click("Open a model", f"Close {first.name}")
    expect(bench.dialog).to_contain_text("are saved")
    bench.click("the sample model", "Restore them")
    bench.wait_for(steps=2, rejected=1)


@pytest.mark.browser
def test_a_dropped_model_asks_for_its_weights_and_what_is_not_opened_is_deleted(show, tmp_path, monkeypatch):
    monkeypatch.setattr("surgery.ui.session.CHUNK_BYTES", 20_000)
    model, weights = save_with_weights_apart(tmp_path / "mine" / "net.onnx", "parts/net.bin")
    (broken := tmp_path / "mine" / "empty.onnx").touch()
    bench = show("models.layers(1)")
    drop(bench.root, broken)
    expect(bench.dialog.get_by_role("alert")).to_contain_text("empty.onnx")
    drop(bench.dialog, weights)
    expect(bench.dialog.get_by_role("alert")).to_contain_text("net.bin is not an .onnx file")
    drop(bench.dialog, model)
    expect(bench.dialog).to_contain_text("net.onnx has weights in net.bin. Drop that too.")
    drop(bench.dialog, weights)
    expect(bench.button("About net.onnx")).to_be_visible()
    uploads = tmp_path / "surgery-uploads"
    assert [folder.name for folder in uploads.iterdir()] == ["net"]
    assert (uploads / "net/parts/net.bin").read_bytes() == weights.read_bytes()


@pytest.mark.browser
def test_an_upload_shows_its_progress_and_stops(notebook, tmp_path, monkeypatch):
    monkeypatch.setattr("surgery.ui.session.CHUNK_BYTES", 20_000)
    onnx.save(surgery.sample(), tmp_path / "net.onnx")
    may_go_on, write = threading.Event(), Uploads.write
    monkeypatch.setattr(Uploads, "write", lambda *call: (call[3] and may_go_on.wait(60), write(*call)))
    root = start(notebook)
    drop(root, tmp_path / "net.onnx")
    expect(root).to_contain_text("Uploading: 20 kB of 70.1 kB")
    root.get_by_role("button", name="Stop").click()
    may_go_on.set()
    expect(root.get_by_role("progressbar")).to_have_count(0)
    enter(root, "Path on the server", "surgery-uploads")
    expect(root).to_contain_text("No models or folders here")


@pytest.mark.browser
def test_each_exported_file_downloads_until_it_changes(show, tmp_path, monkeypatch):
    monkeypatch.setattr("surgery.ui.downloads.CHUNK_BYTES", 20_000)
    save_with_weights_apart(tmp_path / "net.onnx", "net.bin")
    bench = show("'net.onnx'")
    (tmp_path / "out").mkdir()
    bench.fill("Export", {"Path": "out/small.onnx"}, submit="Export")
    expect(bench.dialog).to_contain_text("The weights are in small.onnx.data")
    files = list((tmp_path / "out").iterdir())
    assert len(files) == 5
    for file in files:
        with bench.page.expect_download() as download:
            bench.dialog.get_by_role("button", name=f"Download {file.name}", exact=True).click()
        assert (download.value.suggested_filename, download.value.path().read_bytes()) == (file.name, file.read_bytes())
    bench.click("Done")
    (tmp_path / "out/small.onnx").write_bytes(b"another model")
    tab = bench.tab("Parity")
    bench.click("Download small.onnx")
    expect(tab).to_contain_text("has changed since it was exported")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The folder of the one repository, ada/net, of a hub on this machine."""
    from huggingface_hub import constants

    (folder := tmp_path / "repository").mkdir()

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            file = folder / self.path.partition("/ada/net/resolve/")[2].partition("/")[2]
            if self.path.startswith("/api/models/ada/net/tree"):
                names = [each.relative_to(folder).as_posix() for each in folder.rglob("*.*")]
                body = json.dumps([{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]).encode()
            elif file.is_file():
                body = file.read_bytes()
            else:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", "a" * 40)
            self.end_headers()
            return self.command == "GET" and self.wfile.write(body)

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", address := f"http://127.0.0.1:{server.server_port}")
        template = "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


@pytest.mark.browser
def test_a_hub_repository_lists_its_models_and_one_comes_with_its_weights(notebook, hub):
    save_with_weights_apart(hub / "onnx" / "model.onnx", "model.onnx_data")
    root = start(notebook)
    enter(root, "Hub file", "ada/net/typo.onnx")
    expect(root.get_by_role("alert")).to_contain_text("Cannot fetch ada/net/typo.onnx")
    enter(root, "Hub file", "https://huggingface.co/ada/net")
    root.get_by_role("button", name="onnx/model.onnx").click()
    bench = Bench(notebook, root)
    assert bench.ask("[editor.approve_all() and editor.name, editor.export('out.onnx').verdict]") == [
        "model.onnx",
        "pass",
    ]


@pytest.mark.parametrize(
    ("text", "revision"),
    [
        (" ada/net/onnx/a b.onnx ", None),
        ("ada/net:onnx/a b.onnx", None),
        ("hf://ada/net@v2/onnx/a b.onnx", "v2"),
        ("https://huggingface.co/ada/net/blob/main/onnx/a%20b.onnx", "main"),
        ("huggingface.co/ada/net/resolve/v2/onnx/a%20b.onnx?download=true", "v2"),
        ("https://huggingface.co/ada/net/blob/refs%2Fpr%2F3/onnx/a%20b.onnx", "refs/pr/3"),
    ],
)
def test_a_hub_file_as_people_name_it(text, revision):
    assert HubFile.parse(text) == HubFile("ada/net", "onnx/a b.onnx", revision)
    assert HubFile.parse(str(HubFile.parse(text))) == HubFile.parse(text)


def test_an_address_of_another_site_is_no_hub_file():
    with pytest.raises(surgery.SurgeryError, match="owner/repository"):
        HubFile.parse("https://example.com/ada/net/model.onnx")


def test_with_no_model_there_is_no_editor_and_bad_arguments_are_refused_at_once():
    bench = surgery.show()
    assert "no model yet" in repr(bench)
    with pytest.raises(surgery.SurgeryError, match="No model is open yet"):
        _ = bench.editor
    with pytest.raises(TypeError, match="opsett"):
        surgery.show(opsett=17)
    with pytest.raises(surgery.SurgeryError, match="pass that too"):
        surgery.show(against=surgery.sample())


def test_a_click_that_was_meant_for_the_last_model_does_not_reach_the_next():
    bench, answers = surgery.show(surgery.sample()), []
    bench.send = answers.append
    bench._session.open(surgery.sample(), Job(lambda *_: None))
    bench._receive({"id": 1, "opened": 1, "action": "approve", "args": {"id": bench.editor.proposals[0].id}})
    assert "Another model has been opened" in answers[-1]["error"]
    assert bench.editor.steps == []


def test_transfers_reach_only_their_own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uploads, downloads = Uploads(), Downloads()
    folder = uploads.begin("net.onnx")
    assert uploads.begin("net.onnx") != folder
    for place, name, offset in ((folder, "../x", 0), (str(tmp_path), "x", 0), (folder, "x", 5)):
        with pytest.raises(surgery.SurgeryError):
            uploads.write(place, name, offset, offset + 1, b"1")
    assert list(tmp_path.rglob("x")) == []
    uploads.keep(folder)
    uploads.close()
    assert [each.name for each in (tmp_path / "surgery-uploads").iterdir()] == ["net"]
    np.save(file := downloads.scratch_file("w.npy"), [1])
    with pytest.raises(surgery.SurgeryError, match="did not write"):
        downloads.read(str(file), 0)
    downloads.offer([file])
    assert downloads.read(str(file), 0) == (file.stat().st_size, file.read_bytes())
    downloads.close()
    assert not file.exists()


def test_a_long_folder_says_how_many_entries_it_leaves_out(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MOST_ENTRIES", 2)
    for name in ("b.onnx", "A.ONNX", "c.onnx", ".hidden.onnx", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "gone.onnx").symlink_to("nowhere")
    found = folders.listing(tmp_path)
    assert ([entry["name"] for entry in found["entries"]], found["more"]) == (["A.ONNX", "b.onnx"], 1)

"""Export writes all its files or none, and never touches the source."""

import errno
import hashlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import surgery
from surgery import SurgeryError, graph
from surgery.graph.runtime import session
from surgery.run.settings import Cancelled
from tests.parity.models import edited, norm
from tests.text_models import model, ops

FEED = {"x": np.ones((1, 2, 32), np.float32)}
FILES = ["fused.onnx", "fused.parity.html", "fused.parity.json", "fused.recipe.json"]


def contents(folder):
    return {file.name: file.read_bytes() if file.is_file() else None for file in folder.iterdir()}


def external(path, factor=1, location=None):
    """Save a model whose weights are in a file of their own."""
    text = "g (float[N,T,32] x, float[32,32] w, float[32] b) => (float[N,T,32] y) { p = MatMul(x, w)  y = Add(p, b) }"
    proto = model(text, weights="w b")
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * factor, tensor.name))
    onnx.save(proto, path, save_as_external_data=True, location=location or f"{path.name}.data")
    return path


def result(path):
    return session(path).run(None, FEED)[0].tobytes()


def test_export_writes_the_model_its_reports_and_its_recipe(tmp_path):
    editor = edited(norm(), 1)
    editor.approve_all("linear")
    report = editor.export(tmp_path / "fused.onnx")
    assert (report.verdict, report.written) == ("pass", True)
    assert [file.name for file in report.files] == sorted(contents(tmp_path)) == FILES
    assert onnx.load(tmp_path / "fused.onnx") == editor.to_proto()
    data = json.loads((tmp_path / "fused.parity.json").read_text(encoding="utf-8"))
    assert data == report.to_dict()
    assert data["after"]["files"][0]["sha256"] == hashlib.sha256((tmp_path / "fused.onnx").read_bytes()).hexdigest()
    assert json.loads((tmp_path / "fused.recipe.json").read_text(encoding="utf-8")) == editor.recipe()


def test_inline_expands_our_functions_in_the_file_only(tmp_path):
    editor = surgery.open(norm())
    editor.approve_all("linear")
    assert editor.export(tmp_path / "fused.onnx", inline=True).verdict == "pass"
    assert ops(onnx.load(tmp_path / "fused.onnx")).count("MatMul") == 2
    assert editor.to_proto().functions


def test_a_model_that_fails_is_written_only_by_force_and_its_report_always(tmp_path):
    editor = edited(norm(), 1.1)
    report = editor.export(tmp_path / "fused.onnx")
    assert (report.verdict, report.written) == ("fail", False)
    assert sorted(contents(tmp_path)) == FILES[1:3]
    assert editor.steps[0].id in (tmp_path / "fused.parity.html").read_text(encoding="utf-8")
    assert editor.export(tmp_path / "fused.onnx", force=True).written
    assert sorted(contents(tmp_path)) == FILES


def test_an_export_without_parity_leaves_no_report_of_an_earlier_model(tmp_path):
    edited(norm(), 1).export(tmp_path / "fused.onnx")
    report = edited(norm(), 1.1).export(tmp_path / "fused.onnx", parity=False)
    assert (report.verdict, report.checked, report.written) == ("inconclusive", False, True)
    assert sorted(contents(tmp_path)) == ["fused.onnx", "fused.recipe.json"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("source.onnx", "source model"),
        ("source.onnx.data", "source model"),
        ("sub/../source.onnx", "source model"),
        ("linked.onnx", "source model"),
        ("sub", "is a folder"),
        ("missing/fused.onnx", "does not exist"),
        ("fused.onnxtxt", "binary"),
        ("blocked.onnx", "in the way"),
        ("x" * 300, "Cannot write"),
    ],
)
def test_a_bad_destination_is_refused_and_nothing_changes(tmp_path, name, message):
    editor = surgery.open(external(tmp_path / "source.onnx"))
    (tmp_path / "sub").mkdir()
    (tmp_path / "blocked.recipe.json").mkdir()
    (tmp_path / "linked.onnx").hardlink_to(tmp_path / "source.onnx")
    before = contents(tmp_path)
    with pytest.raises(SurgeryError, match=message):
        editor.export(tmp_path / name)
    assert contents(tmp_path) == before


def test_overwriting_can_be_forbidden(tmp_path):
    (tmp_path / "fused.onnx").write_text("mine")
    with pytest.raises(SurgeryError, match="already exists"):
        surgery.open(norm()).export(tmp_path / "fused.onnx", overwrite=False)
    assert contents(tmp_path) == {"fused.onnx": b"mine"}


def test_the_sources_weights_survive_even_under_the_exports_usual_name(tmp_path):
    source = external(tmp_path / "source.onnx", location="fused.onnx.data")
    before = contents(tmp_path)
    for _ in range(2):
        assert surgery.open(source).export(tmp_path / "fused.onnx").verdict == "pass"
    assert before.items() <= contents(tmp_path).items()
    (tmp_path / "fused.onnx.data").unlink()
    assert result(tmp_path / "fused.onnx") == result(external(tmp_path / "again.onnx"))


@pytest.fixture
def exported(tmp_path):
    """A folder with one model's export, and the source of another with the same graph and other weights."""
    (folder := tmp_path / "out").mkdir()
    surgery.open(external(tmp_path / "old.onnx")).export(folder / "fused.onnx", parity=False)
    return folder, external(tmp_path / "new.onnx", factor=2)


def test_a_second_export_replaces_the_weights_and_the_same_one_gives_the_same_bytes(exported, tmp_path):
    folder, new = exported
    before = contents(folder)
    surgery.open(tmp_path / "old.onnx").export(folder / "fused.onnx", parity=False)
    assert contents(folder) == before
    surgery.open(new).export(folder / "fused.onnx", parity=False)
    assert result(folder / "fused.onnx") == result(new)
    assert len(list(folder.glob("*.data"))) == 1


KILLED = """
import os, pathlib, sys, surgery
left, replace = int(sys.argv[3]), pathlib.Path.replace
def dying(self, target):
    global left
    replace(self, target)
    if not (left := left - 1):
        os._exit(9)
pathlib.Path.replace = dying
surgery.open(sys.argv[1]).export(sys.argv[2], parity=False)
"""


@pytest.mark.parametrize(("renames", "survivor"), [(1, "old.onnx"), (2, "new.onnx")])
def test_a_kill_leaves_the_old_model_or_the_new_one(exported, tmp_path, renames, survivor):
    folder, new = exported
    (folder / "fused.parity.json").write_text("about the old model")
    command = [sys.executable, "-c", KILLED, new, folder / "fused.onnx", str(renames)]
    assert subprocess.run(command, check=False, timeout=300).returncode == 9
    assert result(folder / "fused.onnx") == result(tmp_path / survivor)
    assert (folder / "fused.parity.json").exists() == (survivor == "old.onnx")
    surgery.open(new).export(folder / "fused.onnx", parity=False)
    assert not list(folder.glob(".surgery-*"))


@pytest.mark.parametrize("where", ["save", "fsync"])
def test_a_full_disk_changes_nothing(exported, monkeypatch, where):
    folder, new = exported
    before, save = contents(folder), graph.save

    def full(*arguments):
        if where == "save":
            save(*arguments)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(graph if where == "save" else os, where, full)
    with pytest.raises(SurgeryError, match="No space left"):
        surgery.open(new).export(folder / "fused.onnx", parity=False)
    assert contents(folder) == before


def test_a_model_that_cannot_be_replaced_keeps_its_report(tmp_path, monkeypatch):
    editor = surgery.open(model("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    editor.export(tmp_path / "fused.onnx")
    before = contents(tmp_path)

    def in_use(self, target):
        raise PermissionError(errno.EACCES, "The file is in use")

    monkeypatch.setattr(Path, "replace", in_use)
    with pytest.raises(SurgeryError, match="in use"):
        editor.export(tmp_path / "fused.onnx", parity=False)
    assert contents(tmp_path) == before


def test_cancelling_or_interrupting_the_check_changes_nothing(exported):
    folder, new = exported
    before, cancel = contents(folder), threading.Event()

    def interrupt(done, total, text):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        surgery.open(new).export(folder / "fused.onnx", progress=interrupt)
    with pytest.raises(Cancelled):
        surgery.open(new).export(folder / "fused.onnx", progress=lambda done, *_: done and cancel.set(), cancel=cancel)
    assert contents(folder) == before


def test_an_interrupt_among_the_renames_lets_them_finish(exported, monkeypatch):
    folder, new = exported
    replace = Path.replace

    def interrupted(self, target):
        monkeypatch.setattr(Path, "replace", replace)
        replace(self, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        surgery.open(new).export(folder / "fused.onnx", parity=False)
    assert result(folder / "fused.onnx") == result(new)
    assert len(contents(folder)) == 3

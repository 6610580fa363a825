"""A wrong argument, or a temporary folder that has gone, gives a message with the way out."""

import shutil
import tempfile

import pytest

import surgery
from surgery.cli import main
from surgery.history import options
from tests.text_models import model

GELU = """g (float[2,4] x) => (float[2,4] y) <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
  a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half) }"""


@pytest.fixture
def editor():
    return surgery.open(model(GELU))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.approve_all(e.proposals[0]), "editor.approve"),
        (lambda e: e.approve_all(e.proposals), "editor.approve"),
        (lambda e: e.approve_all(3), "rule's name"),
        (lambda e: e.approve_all(progress=lambda done, total, text: None), r"progress\(step\)"),
        (lambda e: e.parity(progress=True), r"progress\(done, total, text\)"),
        (lambda e: e.parity(progress=lambda step: None), r"progress\(done, total, text\)"),
        (lambda e: e.parity(cancel=True), "threading.Event"),
        (lambda e: e.export("fused.ort"), "End it in .onnx"),
    ],
)
def test_a_wrong_argument_is_refused(editor, call, message):
    with pytest.raises(surgery.SurgeryError, match=message):
        call(editor)
    assert not editor.steps


@pytest.mark.parametrize("method", ["parity", "bench", "time_nodes"])
def test_a_temporary_folder_that_has_gone(editor, method, tmp_path, monkeypatch):
    editor.approve_all()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    shutil.rmtree(tmp_path)
    with pytest.raises(surgery.SurgeryError, match="Create it again"):
        getattr(editor, method)()
    tmp_path.mkdir()
    assert editor.parity().verdict == "pass"


@surgery.rule(surgery.op.Erf(surgery.var("x")), exact=False)
def rough_erf(match, build, x):
    """Approximate Erf by Tanh."""
    return build.op.Tanh(x)


def test_approving_all_of_an_inexact_rule_says_why_it_did_nothing(tmp_path, capsys, monkeypatch):
    message = "'rough-erf' was approved: it changes results"
    with pytest.warns(UserWarning, match=message) as caught:
        assert surgery.open(model(GELU), rules=[rough_erf]).approve_all("rough-erf") == []
    assert caught[0].filename == __file__

    monkeypatch.setattr(options, "_installed_rules", lambda: [rough_erf])
    (source := tmp_path / "in.onnx").write_bytes(model(GELU).SerializeToString())
    command = ["fuse", str(source), "-o", str(tmp_path / "out.onnx"), "--no-parity"]
    for flags, warned in (([], False), (["--only", "rough-erf"], True)):
        with pytest.raises(SystemExit, match="0"):
            main([*command, *flags])
        assert (message in capsys.readouterr().err) == warned

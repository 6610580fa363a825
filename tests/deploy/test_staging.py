"""The folder in which an export is prepared."""

import os
import stat

import pytest

from surgery.deploy import staging

GONE = 2**22 + 1  # no process has this id


def test_only_folders_that_are_surely_abandoned_are_removed(tmp_path):
    here = staging._process_space()
    kept = [f"{os.getpid()}-{here}-a", f"{GONE}-00000000-b", f"{GONE}-c"]
    removed = [f"{GONE}-{here}-d", f"{GONE}-00000000-old"]
    for name in kept + removed:
        (tmp_path / f".surgery-export-{name}").mkdir()
    os.utime(tmp_path / f".surgery-export-{removed[-1]}", (0, 0))
    with staging.staging(tmp_path / "m.onnx") as folder:
        (folder / "m.onnx").touch()
    assert {each.name.removeprefix(".surgery-export-") for each in tmp_path.iterdir()} == set(kept)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no mode bits")
def test_it_has_the_permissions_of_any_new_folder(tmp_path):
    (tmp_path / "plain").mkdir()
    with staging.staging(tmp_path / "m.onnx") as folder:
        assert stat.S_IMODE(folder.stat().st_mode) == stat.S_IMODE((tmp_path / "plain").stat().st_mode)

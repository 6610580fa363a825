"""The built wheel works in a new environment outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import onnx
import pytest

import surgery

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = [file for file in (ROOT / "surgery").rglob("*") if file.is_file() and file.suffix != ".pyc"]
    wanted = {file.relative_to(ROOT).as_posix() for file in files}
    assert "surgery/py.typed" in wanted
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())


def test_the_installed_command_fuses_and_draws(wheel, tmp_path):
    # The dependencies are borrowed from this environment. Its own .pth files, and so the checkout, are not.
    venv.create(tmp_path / "env", symlinks=os.name != "nt")  # a copy of conda's Python would lose its libraries
    paths = sysconfig.get_paths("venv", {"base": tmp_path / "env", "platbase": tmp_path / "env"})
    Path(paths["purelib"], "dependencies.pth").write_text(sysconfig.get_path("purelib"), "utf-8")
    python, command = Path(paths["scripts"], "python"), Path(paths["scripts"], "surgery")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments):
        return subprocess.run(arguments, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE).stdout

    run(python, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--ignore-installed", wheel)
    assert Path(paths["data"], "share/jupyter/labextensions/surgery/restore.js").is_file()
    onnx.save(surgery.sample(), tmp_path / "model.onnx")
    run(command, "fuse", "model.onnx", "-o", "fused.onnx")
    assert json.loads((tmp_path / "fused.parity.json").read_bytes())["verdict"] == "pass"
    code = "import surgery, surgery.ui.lab; print(surgery.__file__, surgery.show('model.onnx')._repr_mimebundle_())"
    shown = run(python, "-X", "utf8", "-c", code).decode()
    assert shown.startswith(paths["purelib"])
    assert "<svg" in shown

"""What is known of the installed ONNX Runtime, also where it is a GPU build or two wheels at once."""

import subprocess
import sys

import onnx
import pytest

import surgery
from surgery import installed
from surgery.graph import runtime
from tests.text_models import model

RELU = "g (float[2] x) => (float[2] y) { y = Relu (x) }"
CRASHING = """
import os, types
def get_all_opkernel_def(): os._exit(139)
def get_all_operator_schema(): return [types.SimpleNamespace(domain="", name="Relu", since_version=14)]
"""


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A package in ONNX Runtime's place, whose list of kernels crashes as a GPU build's does without CUDA."""
    (tmp_path / "onnxruntime" / "capi").mkdir(parents=True)
    (tmp_path / "onnxruntime" / "__init__.py").write_text('__version__ = "1.24.4"\n', "utf-8")
    (tmp_path / "onnxruntime" / "capi" / "_pybind_state.py").write_text(CRASHING, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    monkeypatch.setattr(installed, "wheel_clash", installed.wheel_clash.__wrapped__)
    return tmp_path


def test_the_runtime_loads_the_newest_opset_that_we_offer():
    newest = model(RELU, opset=runtime.NEWEST_OPSET)
    newest.ir_version = 10
    assert runtime.session(newest.SerializeToString()).get_outputs()
    assert onnx.defs.onnx_opset_version() >= runtime.NEWEST_OPSET


def test_an_older_runtime_has_a_lower_limit(stand_in):
    assert installed.newest_opset() == 25


def test_obstacles_leave_the_runtime_out_of_this_process():
    code = "import sys, surgery; surgery.open(surgery.sample(), 18, 'onnxruntime').obstacles; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "surgery.targets.onnxruntime" in loaded and "onnxruntime" not in loaded


def test_a_crash_in_listing_the_kernels_leaves_the_ops_that_it_defines(stand_in):
    assert installed.kernels.__wrapped__() == {("", "Relu"): [(14, 14, {})]}


def test_two_wheels_are_named_with_the_way_out(stand_in):
    def install(wheel, package="onnxruntime"):
        (stand_in / f"{wheel}-1.24.4.dist-info").mkdir()
        (stand_in / f"{wheel}-1.24.4.dist-info" / "RECORD").write_text(f"{package}/__init__.py,,\n", "utf-8")

    install("onnxruntime_gpu")
    install("onnxruntime_genai", "onnxruntime_genai")
    assert installed.wheel_clash() is None
    install("onnxruntime")
    with pytest.warns(
        UserWarning, match="uninstall -y onnxruntime onnxruntime-gpu`, then `pip install onnxruntime-gpu"
    ):
        surgery.open(model(RELU))

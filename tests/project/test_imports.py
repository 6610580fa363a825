"""Imports run one way, ONNX Runtime has one door, and SymPy waits until it is needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "surgery"
BELOW = {
    "errors": set(),
    "sample_model": set(),
    "startup": set(),
    "graph": {"errors"},
    "rewrite": {"errors", "graph"},
    "rules": {"errors", "graph", "rewrite"},
    "parity": {"errors", "graph", "rewrite"},
    "targets": {"errors", "graph", "rewrite", "rules"},
    "editor": {"errors", "graph", "rewrite", "rules", "parity", "targets"},
    "ui": {"errors", "graph", "rewrite", "rules", "parity", "targets", "editor", "sample_model", "startup"},
    "cli": {"errors", "graph", "editor", "ui"},
}
FILES = [file for file in sorted(PACKAGE.rglob("*.py")) if file.parent != PACKAGE or not file.name.startswith("__")]


def imported(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", BELOW)
def test_a_layer_imports_only_those_below_it(layer):
    files = [file for file in FILES if file.relative_to(PACKAGE).parts[0].removesuffix(".py") == layer]
    assert files
    for file in files:
        used = {name.split(".")[1] for name in imported(file) if name.startswith("surgery.")} & BELOW.keys()
        assert used <= BELOW[layer] | {layer}, file


def test_every_file_is_in_a_layer():
    assert {file.relative_to(PACKAGE).parts[0].removesuffix(".py") for file in FILES} == BELOW.keys()


def test_one_file_imports_onnxruntime():
    importers = [file for file in FILES if any(name.split(".")[0] == "onnxruntime" for name in imported(file))]
    assert importers == [PACKAGE / "graph" / "runtime.py"]


def test_sympy_is_loaded_only_for_those_who_use_it():
    code = """if True:
        import gc, sys, surgery
        surgery.show(surgery.sample()).editor.approve_all()
        assert "sympy" not in sys.modules and gc.isenabled()
        import onnx_ir, sympy.abc
        assert (onnx_ir.SymbolicDim("N + N") * 2).evaluate({"N": 3}) == 12
        assert onnx_ir.SymbolicDim(sympy.abc.x + 1).value == "x + 1"
    """
    subprocess.run([sys.executable, "-c", code], check=True)

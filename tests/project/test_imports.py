"""Imports run one way and in no circle, privates stay in their package, and heavy libraries wait until needed."""

import ast
import graphlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "surgery"
# Each imports only those before it.
LAYERS = """
version errors text tables shape_text startup stored workers installed sample_model
graph rewrite rules run parity targets analysis edits history deploy editor ui cli
""".split()  # noqa: SIM905
KNOWS_NO_RULE = {"run", "parity"}  # what judges a rewrite shares no code with what made it


def module_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


TREES = {module_of(file): ast.parse(file.read_text("utf-8")) for file in sorted(PACKAGE.rglob("*.py"))}
ENTRY_POINTS = {"surgery", "surgery.__main__"}


def layer_of(module):
    return module.split(".")[1]


def imported_names(tree):
    """Every import, also those inside functions and under TYPE_CHECKING."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def imported_modules(tree):
    names = (name for name in imported_names(tree) if name.split(".")[0] == "surgery")
    return {name if name in TREES else name.rpartition(".")[0] for name in names}


def circle_in(trees):
    try:
        graphlib.TopologicalSorter({module: imported_modules(tree) for module, tree in trees.items()}).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_definitions(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def reaches_into_privates(tree):
    """Private names that are imported, or read from another object when this file defines no such name."""
    own = {*private_definitions(tree), "_replace", "_asdict", "_fields", "_exit"}  # public in the standard library
    found = [name for name in imported_names(tree) if name.startswith("surgery.") and is_private(name.split(".")[-1])]
    for node in ast.walk(tree):
        foreign = isinstance(node, ast.Attribute) and is_private(node.attr) and node.attr not in own
        if foreign and ast.unparse(node.value) not in ("self", "cls", "super()"):
            found.append(ast.unparse(node))
    return found


def test_every_file_is_in_a_layer():
    assert {layer_of(module) for module in TREES.keys() - ENTRY_POINTS} == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_file_imports_only_its_own_layer_and_those_before_it(layer):
    allowed = set(LAYERS[: LAYERS.index(layer) + 1])
    if layer in KNOWS_NO_RULE:
        allowed.remove("rules")
    wrong = [
        f"{module} imports {other}"
        for module in TREES.keys() - ENTRY_POINTS
        if layer_of(module) == layer
        for other in imported_modules(TREES[module])
        if (layer != "cli" if other == "surgery" else layer_of(other) not in allowed)  # cli is a user of the package
    ]
    assert sorted(wrong) == []


def test_no_files_import_one_another_in_a_circle():
    assert circle_in(TREES) is None


def test_a_circle_inside_a_function_is_found():
    hidden = ast.parse("def late():\n    from surgery.text import choose")
    assert set(circle_in({"surgery.text": TREES["surgery.text"], "surgery.errors": hidden})) == {
        "surgery.text",
        "surgery.errors",
    }


def test_no_file_reaches_into_the_private_names_of_another():
    found = {module: names for module, tree in TREES.items() if (names := reaches_into_privates(tree))}
    found.pop("surgery.graph.walk", None)  # into onnx-ir's, which is why pyproject.toml pins its minor version
    assert found == {}


@pytest.mark.parametrize("code", ["editor._store", "a.b._c = 1", "from surgery.text import _MOST_CANDIDATES"])
def test_a_reach_into_privates_is_found(code):
    assert reaches_into_privates(ast.parse(code))


def test_two_files_import_onnxruntime():
    found = [name for name, tree in TREES.items() if "onnxruntime" in {n.split(".")[0] for n in imported_names(tree)}]
    assert found == ["surgery.graph.runtime", "surgery.installed"]


@pytest.mark.parametrize(
    ("call", "home"),
    [
        ("get_schema", "surgery.graph.schema"),
        ("get_all_schemas", "surgery.graph.schema"),
        ("get_close_matches", "surgery.text"),
    ],
)
def test_one_file_makes_a_call(call, home):
    def makes_it(node):
        return isinstance(node, ast.Attribute) and node.attr.startswith(call)

    assert [module for module, tree in TREES.items() if any(map(makes_it, ast.walk(tree)))] == [home]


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


def test_checks_and_edits_are_loaded_only_for_those_who_use_them(tmp_path):
    code = """if True:
        import sys, surgery
        editor = surgery.show(surgery.sample()).editor
        assert not {"surgery.edits", "surgery.parity"} & sys.modules.keys()
        editor.approve_all()
        editor.export(sys.argv[1], parity=False)
        assert not {"surgery.parity.steps", "surgery.run.runner"} & sys.modules.keys()
    """
    environment = os.environ | {"SURGERY_STATE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code, tmp_path / "out.onnx"], check=True, env=environment)

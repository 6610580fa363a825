"""Each file of a family of rules holds rules, and no file imports a helper from one that does."""

import ast
import importlib
import inspect
from pathlib import Path

import surgery.rules
from surgery.rewrite import Rule

PACKAGE = Path(surgery.__file__).parent
NO_FAMILIES = ("recognise", "lowering", "taught")  # what rules share, and what makes rules for a target or an example
RULE_FILES = {
    f"surgery.rules.{file.parent.name}.{file.stem}"
    for file in PACKAGE.glob("rules/*/*.py")
    if file.parent.name not in NO_FAMILIES and file.stem != "__init__"
}


def imports_from_rule_files(folder):
    return [
        getattr(importlib.import_module(node.module), alias.name)
        for file in (PACKAGE / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module in RULE_FILES
        for alias in node.names
    ]


def test_every_file_of_a_family_defines_a_rule():
    def defines_a_rule(name):
        members = vars(importlib.import_module(name)).values()
        return any(isinstance(each, Rule) and each.function.__module__ == name for each in members)

    assert {name for name in RULE_FILES if not defines_a_rule(name)} == set()


def test_only_rules_are_imported_from_rule_files():
    imported = imports_from_rule_files(".")
    assert imported
    assert [each for each in imported if not isinstance(each, Rule)] == []


def test_recognisers_import_no_rule():
    assert imports_from_rule_files("rules/recognise") == []


def test_no_rule_hides_a_package():
    assert all(inspect.ismodule(getattr(surgery.rules, name.split(".")[2])) for name in RULE_FILES)

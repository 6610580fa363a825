"""Approving the clean-ups and folds first costs no case any of its blocks."""

from collections import Counter

import onnx.inliner
import pytest

import surgery
from surgery.rules import RULES
from tests.rules.test_cases import CASES, lines, load
from tests.text_models import ops

FIRST = [rule.name for rule in RULES if rule.grouped or rule.name.startswith("fold-") or rule.name == "crop"]
BLOCKS = {rule.name for rule in RULES} - set(FIRST) - {"linear"}  # a Linear may be made, or spared, by a fold


@pytest.mark.parametrize(
    "name", [name for name in CASES if BLOCKS & set(" ".join(lines(CASES[name], "proposes")).split())]
)
def test_clean_ups_first(name):
    original = load(CASES[name])
    usual, other = surgery.open(original), surgery.open(original)
    usual.approve_all()
    other.approve_all(FIRST)
    other.approve_all()
    found = [Counter(step.rule for step in editor.steps if step.rule in BLOCKS) for editor in (usual, other)]
    sizes = [len(ops(onnx.inliner.inline_local_functions(editor.to_proto()))) for editor in (usual, other)]
    assert found[1] >= found[0] or sizes[1] <= sizes[0], (found, sizes)

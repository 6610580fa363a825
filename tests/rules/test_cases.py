"""Run every case in `cases/*.onnxtxt`.

A case starts with `# case: NAME`. After approving everything it must keep its interface and results, at its own
opset and at 23, and a second run must find nothing. These lines may follow:

    # opset: 13                         the opset, where the model has no header (default 17)
    # weights: w b var+                 these inputs become random initializers; `+` keeps one positive
    # proposes: RULE [RULE ...]         each is proposed on the model as loaded; repeat a rule to count it
    # ignores: RULE [RULE ...]          neither proposed nor a near miss on the model as loaded
    # refuses: RULE: WORDS              a near miss whose reason holds these words, and no proposal
    # expect: [opset=N] ops=A flat=B    at most A nodes are left, and at most B with functions inlined
"""

import re
from collections import Counter
from pathlib import Path

import onnx
import onnx.inliner
import pytest

import surgery
from tests.judge import same
from tests.text_models import model, ops

CASES = {
    f"{path.stem}-{name}": text
    for path in sorted(Path(__file__).with_name("cases").glob("*.onnxtxt"))
    for name, text in re.findall(r"^# case: (\S+)\n(.*?)(?=^# case: |\Z)", path.read_text("utf-8"), re.M | re.S)
}


def lines(text, key):
    return re.findall(rf"^# {key}: (.*)", text, re.M)


def load(text):
    return model(text, opset=int((lines(text, "opset") or [17])[0]), weights=" ".join(lines(text, "weights")))


def check_findings(text, editor):
    proposed = Counter(proposal.rule for proposal in editor.proposals)
    for rule, count in Counter(" ".join(lines(text, "proposes")).split()).items():
        assert proposed[rule] == count, (rule, editor.proposals, editor.near_misses)
    for rule in " ".join(lines(text, "ignores")).split():
        assert rule in editor.rules
        assert not proposed[rule]
        assert [miss for miss in editor.near_misses if miss.rule == rule] == []
    for line in lines(text, "refuses"):
        rule, words = line.split(": ", 1)
        assert not proposed[rule]
        assert any(miss.rule == rule and words in miss.reason for miss in editor.near_misses), editor.near_misses


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    text = CASES[name]
    original = load(text)
    check_findings(text, surgery.open(original))
    expected = [{k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", line)} for line in lines(text, "expect")]
    own = next(entry.version for entry in original.opset_import if not entry.domain)
    newest = 21 if "Random" in text else 23
    for opset in dict.fromkeys([None, *(each.get("opset") for each in expected), newest if newest > own else None]):
        editor = surgery.open(original, opset=opset)
        editor.approve_all()
        edited = editor.to_proto()
        assert editor.rule_errors == {}
        assert same(original, edited) is None, onnx.printer.to_text(edited)
        assert [proposal for proposal in surgery.open(edited).proposals if proposal.exact] == []
        for each in (each for each in expected if each.get("opset") == opset):
            assert len(ops(edited)) <= each["ops"], ops(edited)
            assert len(flat := ops(onnx.inliner.inline_local_functions(edited))) <= each["flat"], flat

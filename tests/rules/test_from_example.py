"""`rule_from`: every place like the selected nodes becomes one function."""

import json

import onnx
import pytest

import surgery
from surgery import SurgeryError
from tests import corpus
from tests.judge import same
from tests.text_models import model, ops

# Three gates (the second with its Mul the other way round), one with another alpha, and one that is wired otherwise.
GATES = """g (float[2, 4] x, float[4] w1, float[4] w2, float[4] w3) => (float[2, 4] y) {
  a1 = Add(x, w1)   b1 = Elu <alpha = 0.3> (a1)  c1 = Mul(a1, b1)
  a2 = Add(c1, w2)  b2 = Elu <alpha = 0.3> (a2)  c2 = Mul(b2, a2)
  a3 = Add(c2, w3)  b3 = Elu <alpha = 0.3> (a3)  c3 = Mul(a3, b3)
  a4 = Add(c3, w1)  b4 = Elu(a4)                 c4 = Mul(a4, b4)
  a5 = Add(c4, w1)  b5 = Elu <alpha = 0.3> (a5)  y = Mul(c4, b5)
}"""
BRANCHES = """g (float[2, 4] x) => (float[2, 4] y) {
  s1 = Sin(x)   p1 = Exp(s1)  q1 = Exp(s1)  r1 = Abs(s1)  m1 = Sum(p1, q1, r1, s1)
  s2 = Sin(m1)  r2 = Abs(s2)  p2 = Exp(s2)  q2 = Exp(s2)  y = Sum(p2, q2, r2, s2)
}"""
HALVES = """g (float[2, 4] x) => (float[2, 4] y) {
  t1 = Tanh(x)   a1, b1 = Split <axis = 1> (t1)  n1 = Neg(b1)  c1 = Concat <axis = 1> (n1, a1)
  t2 = Tanh(c1)  a2, b2 = Split <axis = 1> (t2)  n2 = Neg(b2)  y = Concat <axis = 1> (n2, a2)
}"""
BLOCKS = [
    (GATES, "a1 b1 c1", 3),
    (BRANCHES, "s1 p1 q1 r1", 2),
    (BRANCHES, "p1 q1", 2),
    (HALVES, "t1 a1 n1", 2),
    (HALVES, "t1 a1 n1 c1", 2),
]


def load(text):
    return model(text, opset=13, weights="w1 w2 w3" if text is GATES else "")


@pytest.mark.parametrize(("text", "nodes", "count"), BLOCKS)
def test_each_place_becomes_the_function_and_so_it_does_from_the_recipe_and_the_script(text, nodes, count, tmp_path):
    onnx.save(original := load(text), tmp_path / "m.onnx")
    editor = surgery.open(tmp_path / "m.onnx")
    assert len(editor.rule_from(nodes.split(), "Block")) == count
    assert editor.steps == []
    editor.approve_all("Block")
    fused = editor.to_proto()
    assert sum(op.startswith("Block") for op in (node.op_type for node in fused.graph.node)) == count
    assert len(ops(fused)) == len(ops(original)) - count * (len(nodes.split()) - 1)
    assert same(original, fused) is None
    assert editor.rule_errors == {}

    recipe = json.loads(json.dumps(editor.recipe()))
    assert recipe["version"] == 2
    (again := surgery.open(original)).replay(recipe)
    assert again.to_proto() == fused

    names = {}
    exec(editor.to_python().rpartition("editor.export")[0], names)
    assert names["editor"].to_proto() == fused


def test_the_rule_is_undone_and_outlasts_a_change_of_opset():
    editor = surgery.open(load(HALVES))
    editor.rule_from(["t1", "a1", "n1"], "Block")
    editor.undo()
    assert "Block" not in editor.rules
    assert editor.recipe()["version"] == 1
    editor.redo()
    editor.set_opset(21)
    assert len(editor.approve_all("Block")) == 2
    assert editor.parity().verdict == "pass"


def test_a_place_whose_inside_is_read_is_a_near_miss():
    editor = surgery.open(load(GATES))
    editor.expose("b3")
    assert len(editor.rule_from(["a1", "b1", "c1"], "Block")) == 2
    assert ["also an output" in miss.reason for miss in editor.near_misses if miss.rule == "Block"] == [True]


@pytest.mark.parametrize(
    ("nodes", "name", "words"),
    [
        (["a1", "c1"], "Block", "lies on a path between"),
        (["a1", "b3"], "Block", "path between|not connected"),
        (["a1", "b9"], "Block", "has no node 'b9'"),
        ([], "Block", "No node is given"),
        (3, "Block", "a list of names"),
        (["a1", "b1"], "my block", "cannot name a function"),
        (["a1", "b1"], "Relu", "Choose another name"),
        (["a1", "b1"], "linear", "already a rule"),
    ],
)
def test_a_bad_selection_or_name_changes_nothing(nodes, name, words):
    editor = surgery.open(load(GATES))
    rules = editor.rules
    with pytest.raises(SurgeryError, match=words):
        editor.rule_from(nodes, name)
    assert editor.rules == rules


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda block: block["ops"][1].update(inputs=[7]), "Op 1 of the block Block reads 7"),
        (lambda block: block["ops"][0].update(inputs=["x); import os"]), "Op 0 of the block"),
        (lambda block: block["ops"][2].pop("gives"), '"gives"'),
        (lambda block: block.update(name='B"'), "cannot name a function"),
        (lambda block: block.update(opz=[]), "opz"),
    ],
)
def test_a_damaged_block_in_a_recipe_is_refused(damage, words):
    editor = surgery.open(load(GATES))
    editor.rule_from(["a1", "b1", "c1"], "Block")
    damage((recipe := editor.recipe())["blocks"][0])
    with pytest.raises(SurgeryError, match=words):
        surgery.open(load(GATES)).replay(recipe)


def test_text_from_the_model_stays_text_in_the_script():
    original = load(GATES)
    for node in original.graph.node[1:2]:
        node.domain, node.op_type = "vendor", "E\"];exit()#'"
        node.attribute[0].name = "a=1); raise SystemExit #"
    original.opset_import.add(domain="vendor", version=1)
    editor = surgery.open(original)
    editor.rule_from(["a1", "b1", "c1"], "Block")
    exec(editor.to_python().partition("editor = ")[0], names := {})
    assert names["block_rule"].name == "Block"


@pytest.mark.parametrize("fused_first", ["m1", "m2"])
def test_a_function_counts_as_the_ops_inside_it(fused_first):
    original = load("""g (float[2, 4] x) => (float[2, 4] y) {
      s1 = Sigmoid(x)   m1 = Mul(x, s1)   t1 = Cos(m1)
      s2 = Sigmoid(t1)  m2 = Mul(t1, s2)  y = Cos(m2)
    }""")
    editor = surgery.open(original)
    editor.approve(f"silu@{fused_first}")
    assert len(editor.rule_from(["m1", "t1"] if fused_first == "m1" else ["s1", "m1", "t1"], "Block")) == 2
    editor.approve_all("Block")
    assert len(ops(editor.to_proto())) == 2
    assert same(original, editor.to_proto()) is None


@pytest.mark.real
def test_one_squeeze_excitation_of_a_real_model_finds_all_eight():
    editor = surgery.open(corpus.path("ppocr_v3_det"))
    example = next(each for each in editor.proposals if each.rule == "squeeze-excitation")
    found = editor.rule_from(example.nodes, "Gate")
    assert {each.nodes for each in found} == {each.nodes for each in editor.proposals if each.rule == example.rule}
    assert len(found) == 8

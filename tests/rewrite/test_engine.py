"""What a user's own rule gets from the engine."""

import sys
import types

import numpy as np
import onnx
import pytest

import surgery
from surgery import const, op, optional, rule, scalar, var
from tests.judge import same
from tests.text_models import model, ops

x = var("x")


@rule(x / (op.Abs(x) + 1))
def softsign(match, build, x):
    """Fuse x / (1 + |x|) into Softsign."""
    return build.op.Softsign(x)


def softsign_model(extra="", outputs="", one="float one = {1}"):
    return model(f"""g (float[N,3] x, bool c) => (float[N,3] y{outputs}) <{one}> {{
      a = Abs (x)
      d = Add (one, a)
      y = Div (x, d)
      {extra}
    }}""")


def found(editor, name):
    reasons = [miss.reason for miss in editor.near_misses if miss.rule == name]
    return [proposal for proposal in editor.proposals if proposal.rule == name], reasons


def test_a_rule_of_four_lines_gets_a_proposal_evidence_and_undo():
    original = softsign_model()
    editor = surgery.open(original, rules=softsign)
    (proposal,), _ = found(editor, "softsign")
    assert (proposal.id, proposal.summary) == ("softsign@y", "Fuse x / (1 + |x|) into Softsign.")
    (change,) = proposal.changes
    assert [[each.op_type for each in side.ops] for side in (change.before, change.after)] == [
        ["Abs", "Add", "Div"],
        ["Softsign"],
    ]
    assert editor.evidence(proposal).verdict == "pass"
    editor.approve(proposal)
    assert (ops(editor.to_proto()), list(editor.to_proto().graph.initializer)) == (["Softsign"], [])
    editor.undo()
    assert editor.to_proto() == original


BRANCH = "z = If (c) <then_branch = t () => (float[N,3] u) { u = Neg (a) }, else_branch = e () => (float[N,3] v) { v = Neg (x) }>"  # noqa: E501


@pytest.mark.parametrize(
    ("extra", "outputs", "words"),
    [
        ("z = Neg (a)", ", float[N,3] z", "also read by Neg"),
        (BRANCH, ", float[N,3] z", "also read by Neg"),
        ("", ", float[N,3] d", "also an output"),
    ],
)
def test_outside_readers_refuse_the_block(extra, outputs, words):
    proposals, (reason,) = found(surgery.open(softsign_model(extra, outputs), rules=softsign), "softsign")
    assert proposals == []
    assert words in reason


@pytest.mark.parametrize("one", ["float one = {1.001}", "float[1,1,1] one = {1}", "float[3] one = {1, 1, 1}"])
def test_a_number_matches_only_that_scalar(one):
    assert found(surgery.open(softsign_model(one=one), rules=softsign), "softsign") == ([], [])


@pytest.mark.parametrize(
    ("replace", "words"),
    [
        (lambda build, x: build.op.Cast(x, to=10), "would be float16, where it is float"),
        (lambda build, x: build.op.ReduceSum(x, axes=[1]), "shape would be"),
        (lambda build, x: build.op.Mish(x), "needs opset 18"),
        (lambda build, x: build.op.Add(x, np.float16(1)), "mix float and float16"),
        (lambda build, x: build.op.Not(x), "does not take float"),
    ],
)
def test_an_illegal_replacement_is_a_near_miss(replace, words):
    @rule(op.Relu(x))
    def mine(match, build, x):
        return replace(build, x)

    original = model("g (float[N,3] x) => (float[N,3] y) { y = Relu (x) }")
    proposals, (reason,) = found(surgery.open(original, rules=mine), "mine")
    assert proposals == []
    assert words in reason


def test_a_replacement_may_not_read_its_own_result():
    @rule(op.Relu(x))
    def circular(match, build, x):
        return build.op.Abs(match.root.readers[0])

    original = model("g (float[3] x) => (float[3] y) { r = Relu (x) y = Tanh (r) }")
    assert "its own result" in found(surgery.open(original, rules=circular), "circular")[1][0]


@rule(op.Conv(x, const("w"), optional(const("b"))).named("conv") * scalar("factor"), name="scale")
def scale_into_conv(match, build, x, w, b, conv, factor):
    return build.op.Conv(x, w.array * w.array.dtype.type(factor.scalar), None if b is None else b.array * factor.array)


def test_a_shared_weight_is_kept_and_an_overridable_one_refused():
    text = """g (float[1,2,3] x, float[2,2,1] w) => (float[1,2,3] y, float[1,2,3] z) <float k = {3}> {
      c = Conv (x, w)
      y = Mul (k, c)
      z = Conv (x, w)
    }"""
    original = model(text, weights="w")
    editor = surgery.open(original, rules=scale_into_conv)
    assert len(editor.approve_all("scale")) == 1
    assert same(original, editor.to_proto()) is None
    original.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [2, 2, 1]))
    assert "a caller may replace it" in found(surgery.open(original, rules=scale_into_conv), "scale")[1][0]


def test_a_pattern_does_not_drop_an_input_that_it_does_not_list():
    @rule(op.Conv(x, const("w")))
    def careless(match, build, x, w):
        return build.fuse("Plain", build.op.Conv(x, w))

    original = model(
        "g (float[1,2,3] x, float[2,2,1] w, float[2] b) => (float[1,2,3] y) { y = Conv (x, w, b) }", weights="w b"
    )
    assert found(surgery.open(original, rules=careless), "careless") == ([], [])


def test_approving_one_of_two_overlapping_proposals_retires_the_other():
    @rule(op.Abs(x) + 1)
    def part(match, build):
        return build.fuse("Part")

    editor = surgery.open(softsign_model(), rules=[softsign, part])
    assert [proposal.id for proposal in editor.proposals] == ["softsign@y", "part@d"]
    editor.approve("softsign@y")
    assert editor.proposals == []
    editor.undo()
    editor.approve("part@d")  # rules see through the function, so the larger block is renewed
    editor.approve("softsign@y")
    edited = editor.to_proto()
    assert (ops(edited), list(edited.functions), len(edited.opset_import)) == (["Softsign"], [], 1)


def test_a_rule_that_raises_is_named_and_the_others_go_on():
    @rule(op.Relu(x))
    def broken(match, build, x):
        return 1 / 0

    editor = surgery.open(surgery.sample(), rules=broken)
    assert len(editor.proposals) == len(surgery.open(surgery.sample()).proposals)
    assert "The rule broken raised ZeroDivisionError" in editor.rule_errors["broken"]


def test_a_rule_that_never_settles_is_stopped():
    @rule(op.Relu(x))
    def again(match, build, x):
        return build.op.Relu(build.op.Relu(x))

    editor = surgery.open(model("g (float[3] x) => (float[3] y) { y = Relu (x) }"), rules=again)
    editor.approve_all("again")
    assert "keeps matching its own result" in editor.rule_errors["again"]


def test_an_inexact_rule_is_never_part_of_approve_all():
    @rule(op.Relu(x), exact=False)
    def smooth(match, build, x):
        return build.op.Softplus(x)

    editor = surgery.open(surgery.sample(), rules=smooth)
    editor.approve_all()
    assert {(proposal.rule, proposal.exact) for proposal in editor.proposals} == {("smooth", False)}


def test_a_package_adds_rules_through_an_entry_point(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_rules", types.SimpleNamespace(RULES=[softsign]))
    (info := tmp_path / "own_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: own-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[surgery.rules]\nown = own_rules:RULES\nlost = no_such_module:RULES\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="lost .* left out"):
        editor = surgery.open(softsign_model())
    assert [proposal.id for proposal in editor.proposals] == ["softsign@y"]

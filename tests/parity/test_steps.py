"""Evidence for an Editor's steps, and the verdict on its whole history."""

import threading

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import surgery
from surgery import op, var
from surgery.editor import store_of
from surgery.graph.runtime import session
from surgery.run.settings import Cancelled
from tests.parity.models import BLIND, BRANCHES, LOOP, edited, first_failure, gate_rule, norm
from tests.text_models import model

SOURCES = {
    "plain": norm,
    "blind": lambda: model(BLIND, weights="w"),
    "if": lambda: model(BRANCHES),
    "loop": lambda: model(LOOP),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_a_wrong_rule_fails_and_is_named_and_a_right_one_passes(source):
    editor = edited(source(), 1.001)
    report = editor.parity()
    assert first_failure(report)["id"] == editor.steps[0].id
    assert editor.steps[0].id in report.reason
    right = edited(source(), 1).parity()
    assert right.verdict == "pass"
    assert all("captured and 4 synthetic" in step.evidence.reason for step in right.steps)


def test_constant_outputs_prove_nothing_and_the_steps_carry_the_pass():
    report = edited(model(BLIND, weights="w"), 1).parity()
    assert [output.verdict for output in report.outputs] == ["inconclusive"]
    assert (report.verdict, report.basis) == ("pass", ["steps"])
    assert "does not vary" in report.reason


def test_constant_outputs_and_a_blind_step_are_inconclusive():
    @surgery.rule(op.Relu(op.Sub(var("x"), var("far"))))
    def silence(match, build, x, far):
        return build.op.Mul(x, 0.0)

    editor = surgery.open(model(BLIND, weights="w"), rules=silence)
    editor.approve_all("silence")
    assert editor.parity().verdict == "inconclusive"


def test_noisy_outputs_are_said_so():
    text = """g (float[N,64] x) => (float[N,64] y) <float k = {1e6}> {
      a = HardSigmoid<alpha=0.2>(x)  b = Mul(a, k)  y = Sin(b) }"""
    report = edited(model(text), 1 + 2e-7).parity()
    assert (report.verdict, report.basis) == ("pass", ["steps"])
    assert "too noisy" in report.reason


def test_a_proposal_has_evidence_before_it_is_approved():
    editor = surgery.open(norm(), rules=[gate_rule(1, "right"), gate_rule(1.01, "wrong")])
    right, wrong = editor.evidence("right@a"), editor.evidence("wrong@a")
    assert right.verdict == "pass"
    assert right.error <= right.limit == 1e-5 < wrong.error
    assert wrong.verdict == "fail"
    assert not editor.steps
    told = []
    assert editor.evidence("right@a", progress=lambda *news: told.append(news)) == right
    assert not told
    assert editor.evidence(editor.approve("wrong@a")).verdict == "fail"
    with pytest.raises(surgery.SurgeryError, match="neither a proposal nor a step"):
        editor.evidence("nothing@here")


def test_a_step_may_read_what_an_earlier_step_made():
    @surgery.rule(op.Clip(var("x"), ...))
    def looser(match, build, x):
        match.root.param("min"), match.root.param("max")  # read, so that the engine lets the rule drop them
        return build.op.Min(build.op.Relu(x), 1.01)

    editor = surgery.open(norm(), rules=[gate_rule(1), looser])
    editor.approve_all("gate")
    (step,) = editor.approve_all("looser")
    report = editor.parity()
    assert [result.evidence.verdict for result in report.steps] == ["pass", "fail"]
    assert report.steps[1].evidence.reason.startswith("On captured values")
    assert first_failure(report)["id"] == step.id


def test_an_approximation_is_measured_apart_from_the_exact_steps():
    editor = surgery.open(norm(), rules=gate_rule(1.05, exact=False))
    editor.approve("linear@h")
    assert editor.evidence("gate@a").verdict == "measured"
    editor.approve("gate@a")
    editor.approve("linear@y")
    report = editor.parity()
    assert (report.verdict, report.exact) == ("pass", False)
    assert [(step.rule, step.evidence.verdict) for step in report.steps] == [
        ("linear", "pass"),
        ("gate", "measured"),
        ("linear", "pass"),
        ("stretch", "pass"),
        ("stretch", "pass"),
    ]
    assert report.outputs[0].verdict == "measured"
    assert report.outputs[0].error > 1e-3


def test_an_approximation_does_not_excuse_a_wrong_exact_step():
    editor = surgery.open(model(BRANCHES), rules=[gate_rule(1.05, "rough", exact=False), gate_rule(1.001, "wrong")])
    editor.approve("rough@a")
    editor.approve("wrong@b")
    assert first_failure(editor.parity())["id"] == "wrong@b"


def test_steps_are_followed_across_a_cut_and_a_rename_on_the_users_inputs():
    feed = {"x": np.random.default_rng(0).standard_normal((2, 5, 8), np.float32)}
    editor = surgery.open(norm(), inputs=feed, rules=[gate_rule(1), gate_rule(1.001, "wrong")])
    editor.cut(inputs=["h"], outputs=["q"])
    editor.rename("h", "features")
    editor.approve("gate@a")
    report = editor.parity()
    assert (report.verdict, [output.name for output in report.outputs]) == ("pass", ["q"])
    assert [each["tensors"] for each in report.inputs] == [{"features": "float32[2, 5, 8]"}]
    editor.undo()
    editor.approve("wrong@a")
    assert first_failure(editor.parity())["id"] == "wrong@a"


def test_a_fault_that_no_step_describes_is_found_behind_constant_outputs():
    editor = edited(model(BLIND, weights="w"), 1)
    (product,) = [node for node in store_of(editor).model.graph if node.name == "product"]
    product.op_type, product.attributes["alpha"] = "Gemm", ir.AttrFloat32("alpha", 2)  # as a bug in the engine might
    failure = first_failure(editor.parity())
    assert (failure["rule"], failure["nodes"][0]) == ("alignment", "product")


def test_an_opset_change_has_evidence_of_its_own():
    report = edited(norm(), 1, opset=21).parity()
    assert report.verdict == "pass"
    assert (report.steps[0].title, report.steps[0].evidence.regions) == ("Opset 17 to 21", 0)  # axes are respelled


@pytest.mark.parametrize("by_environment", [False, True])
def test_step_mode_stops_at_the_first_step_that_breaks_the_model(by_environment, monkeypatch, caplog):
    editor = surgery.open(norm(), rules=gate_rule(1.1))
    for name in ("linear@h", "gate@a", "linear@y"):
        editor.approve(name)
    monkeypatch.setenv("SURGERY_DEBUG", str(int(by_environment)))
    report = editor.parity(stepwise=None if by_environment else True)
    assert [step.id for step in report.steps] == ["linear@h", "gate@a"]
    assert first_failure(report)["id"] == "gate@a"
    assert "step 2 of 3" in report.notes[0]
    assert not by_environment or "after step 2, gate@a" in caplog.text


def test_a_check_prints_nothing(capfd):
    edited(norm(), 1.1).parity()
    assert capfd.readouterr() == ("", "")


def test_a_failure_is_saved_as_a_minimal_pair(tmp_path):
    edited(norm(), 1.01).parity().save_failure(tmp_path)
    results = []
    for side, count in (("before", 1), ("after", 3)):
        onnx.checker.check_model(proto := onnx.load(tmp_path / f"{side}.onnx"), full_check=True)
        assert len(proto.graph.node) == count
        with np.load(tmp_path / f"{side}.npz") as feed:
            results += session(tmp_path / f"{side}.onnx").run(None, dict(feed))
    assert np.abs(results[0] - results[1]).max() > 1e-3
    with pytest.raises(surgery.SurgeryError, match="no failing pair"):
        edited(norm(), 1).parity().save_failure(tmp_path)


def test_progress_rises_to_its_total_and_a_check_can_be_cancelled():
    editor, told, cancel = edited(norm(), 1), [], threading.Event()
    with pytest.raises(Cancelled):
        editor.parity(progress=lambda done, total, text: done and cancel.set(), cancel=cancel)
    assert editor.parity(progress=lambda *news: told.append(news)).verdict == "pass"
    assert [done for done, _, _ in told] == sorted(done for done, _, _ in told)
    assert told[-1][0] == told[-1][1]


def test_an_inexact_rule_that_changes_nothing_is_not_said_to_move_by_0():
    @surgery.rule(op.Min(var("x"), var("bound")), exact=False)
    def unbounded(match, build):
        return match.root.inputs[0]

    text = "g (float[2,4] x) => (float[2,4] y) <float b = {5000}> { h = Tanh(x)  m = Min(h, b)  y = Neg(m) }"
    editor = surgery.open(model(text), rules=[unbounded])
    found = editor.evidence(editor.proposals[0])
    assert found.verdict == "measured"
    assert found.reason == "Meant to change results: no input that the model can give there shows a change."

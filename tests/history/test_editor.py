"""Deciding about proposals, and taking decisions back."""

import random

import numpy as np
import onnx
import pytest

import surgery
from surgery import SurgeryError
from surgery.editor import store_of
from surgery.graph import runtime
from tests import corpus
from tests.judge import same
from tests.text_models import ops

SE = "squeeze-excitation"


@pytest.fixture
def editor():
    return surgery.open(surgery.sample())


def of_rule(editor, rule):
    return [proposal for proposal in editor.proposals if proposal.rule == rule]


def ids(items):
    return [item.id for item in items]


def test_the_sample_offers_its_blocks(editor):
    assert ids(of_rule(editor, SE)) == [f"{SE}@block1/Mul_output", f"{SE}@block2/Mul_output"]
    assert editor.proposals[0].rule == SE
    assert [len(proposal.nodes) for proposal in of_rule(editor, "linear")] == [6, 6]
    (miss,) = editor.near_misses
    assert (miss.rule, miss.reason) == (SE, "the output of block3/HardSigmoid is also read by head/Flatten")
    assert editor.to_proto() == surgery.sample()


def test_the_samples_output_depends_on_every_weight():
    feed = {"image": np.random.default_rng(0).standard_normal((2, 3, 32, 32), np.float32)}

    def run(proto):
        return runtime.session(proto.SerializeToString()).run(None, feed)[0]

    proto = surgery.sample()
    reference = run(proto)
    for weight in (w for w in proto.graph.initializer if w.data_type == onnx.TensorProto.FLOAT and w.dims):
        data = weight.raw_data
        weight.raw_data = (np.frombuffer(data, np.float32) * 1.5).tobytes()
        assert np.abs(run(proto) - reference).max() > 1e-3, weight.name
        weight.raw_data = data


def test_approve_undo_redo(editor):
    first, second = of_rule(editor, SE)
    editor.approve(first)
    once = editor.to_proto()
    editor.approve(second.id)
    assert sum(op.startswith("SqueezeExcitation") for op in ops(editor.to_proto())) == 2
    assert same(surgery.sample(), editor.to_proto()) is None
    assert ids(editor.undo()) == [second.id]
    assert editor.to_proto() == once
    editor.undo()
    assert (editor.to_proto(), editor.undo(), editor.can_undo) == (surgery.sample(), [], False)
    assert ids(editor.redo()) == [first.id]
    assert editor.to_proto() == once
    editor.reject(second)
    assert editor.redo() == []


def test_undo_of_an_early_step_keeps_the_later_ones(editor):
    steps = editor.approve_all()
    everything = editor.to_proto()
    chosen = next(step for step in steps if step.rule == SE)
    assert editor.dependents(chosen) == []
    editor.undo(chosen)
    assert ids(editor.steps) == [step.id for step in steps if step is not chosen]
    assert ids(editor.proposals) == [chosen.id]
    editor.redo()
    assert editor.to_proto() == everything


def test_a_step_takes_its_dependents_with_it():
    @surgery.rule(surgery.op.ReduceMax(surgery.var("x")))
    def as_minimum(match, build, x):
        return build.op.Neg(build.op.ReduceMin(build.op.Neg(x), axes=[1], keepdims=0))

    @surgery.rule(-surgery.op.ReduceMin(-surgery.var("x")))
    def wrap(match, build):
        return build.fuse("Largest")

    editor = surgery.open(surgery.sample(), rules=[as_minimum, wrap])
    first, second = editor.approve_all(["as-minimum", "wrap"])
    assert ids(editor.dependents(first)) == [second.id]
    assert ids(editor.undo(first.id)) == [first.id, second.id]
    assert editor.to_proto() == surgery.sample()


def test_one_undo_takes_back_a_whole_approve_all(editor):
    assert {step.rule for step in editor.approve_all("linear")} == {"linear"}
    assert len(editor.undo()) == 2
    assert editor.steps == []


def test_rejections(editor):
    first, second = of_rule(editor, SE)
    editor.reject(first)
    editor.approve_all()
    assert (ids(editor.rejected), editor.proposals) == ([first.id], [])
    assert second.id in ids(editor.steps)
    editor.restore(first.id)
    assert ids(editor.proposals) == [first.id]
    editor.reject(first)
    assert editor.undo() == []
    assert ids(editor.proposals) == [first.id]


def test_what_is_not_there_is_named(editor):
    done = editor.approve(editor.proposals[0])
    for call, words in [
        (lambda: editor.approve(done.id), "already approved"),
        (lambda: editor.reject("linear@nowhere"), "is not a proposal"),
        (lambda: editor.approve(3), "not int"),
        (lambda: editor.undo("nothing"), "no step"),
        (lambda: editor.restore(done.id), "not rejected"),
        (lambda: editor.approve_all("linaer"), "Did you mean linear"),
        (lambda: surgery.open(surgery.sample(), target="tpu"), "no target 'tpu'"),
    ]:
        with pytest.raises(SurgeryError, match=words):
            call()
    assert ids(editor.steps) == [done.id]


def test_an_interrupted_approve_all_leaves_the_model_as_it_was(editor):
    def interrupt(step):
        if step.rule == "linear":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        editor.approve_all(progress=interrupt)
    assert (editor.steps, editor.to_proto()) == ([], surgery.sample())
    assert editor.approve_all()


def test_a_higher_opset_replays_the_steps_as_standard_ops(editor):
    (proposal,) = of_rule(editor, "hard-swish")
    editor.approve(proposal)
    assert [function.name for function in editor.to_proto().functions] == ["HardSwishBlock"]
    assert editor.set_opset(proposal.better_opset) == []
    edited = editor.to_proto()
    assert (editor.opset, list(edited.functions), ops(edited).count("HardSwish")) == (14, [], 1)


def test_observers_hear_once_of_each_change(editor):
    heard = []
    stop = store_of(editor).observe(lambda: heard.append(len(editor.steps)))
    editor.approve_all(SE)
    editor.approve_all(SE)
    editor.undo()
    stop()
    editor.redo()
    assert heard == [2, 0]


@pytest.mark.real
@pytest.mark.parametrize("name", ["ppocr_v3_rec", "minilm", "silero_vad"])
def test_renewed_proposals_are_those_of_a_fresh_scan(name):
    def findings(session):
        proposals, misses = session.findings()
        return [(p.id, p.detail) for p in proposals], misses

    editor, rng = surgery.open(corpus.path(name)), random.Random(0)
    for _ in range(4):
        for _ in range(8):
            if editor.proposals:
                editor.approve(rng.choice(editor.proposals))
        session = store_of(editor)._session
        renewed = findings(session)
        session.scanner.restart()
        assert renewed == findings(session)


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "rule", "count"),
    [
        ("ppocr_v3_det", SE, 8),
        ("ppocr_cls", SE, 9),
        ("ppocr_v3_rec", SE, 2),
        ("regnet_y", SE, 16),
        ("vit_opset13", "linear", 72),
        ("vit_dynamo", "linear", 72),
        ("minilm", "linear", 36),
    ],
)
def test_each_block_of_a_reference_model_becomes_one_node(name, rule, count):
    editor = surgery.open(corpus.path(name))
    assert len(of_rule(editor, rule)) == count
    editor.approve_all(rule)
    calls = [node.op_type.split("_")[0] for node in store_of(editor).model.graph if node.domain == "surgery"]
    assert calls == ["SqueezeExcitation" if rule == SE else "Linear"] * count

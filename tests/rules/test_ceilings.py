"""Approving everything in each reference model: the ops left, the results, and that nothing depends on luck."""

import hashlib
import random
from collections import Counter

import numpy as np
import pytest

import surgery
from surgery import graph
from surgery.editor import store_of
from tests import corpus
from tests.corpus.feeds import FEEDS
from tests.corpus.score import error, score

pytestmark = pytest.mark.real

# Ops with functions inlined, at the model's own opset and at a newer one. Lower a count when a rule beats it.
REACHED = {
    "ppocr_v3_det": {None: 189, 23: 169},
    "ppocr_v3_rec": {None: 214, 23: 125},
    "ppocr_cls": {None: 143, 23: 125},
    "regnet_y": {None: 217, 23: 217},
    "vit_opset13": {None: 572, 23: 191},
    "vit_dynamo": {None: 368, 23: 188},
    "minilm": {None: 303, 23: 108},
    "minilm_int8": {None: 456, 23: 261},
    "llama_small": {None: 434, 23: 153},
    "piper": {None: 1611, 21: 1227},
    "silero_vad": {None: 84, 23: 84},
}
BLOCKS = {
    "ppocr_v3_rec": {"attention": 2},
    "vit_opset13": {"attention": 12, "sibling-linears": 12},
    "vit_dynamo": {"attention": 12, "sibling-linears": 12},
    "minilm": {"attention": 6, "sibling-linears": 6},
    "minilm_int8": {"attention": 6, "sibling-linears": 0},
    "llama_small": {"attention": 8, "rotary-embedding": 16, "sibling-linears": 16},
}
# These take most of this file's time, so each is run at one of its opsets and only counted at the other.
ONLY_COUNTED = {("vit_opset13", 23), ("vit_dynamo", None), ("piper", None)}
REPEATED = {("ppocr_v3_det", None), ("ppocr_v3_rec", 23), ("minilm_int8", None), ("llama_small", 23)}


def exact(editor):
    return [proposal for proposal in editor.proposals if proposal.exact]


def digest(editor):
    return hashlib.sha256(editor.to_proto().SerializeToString()).hexdigest()


def census(editor):
    """Variants of a function count as one kind."""
    nodes = [node for node in store_of(editor).model.graph if node.op_type != "Constant"]
    return Counter(node.op_type.partition("_")[0] for node in nodes), graph.count_ops(
        graph.inline(store_of(editor).model)
    )


def ops_on_data(editor):
    """A list of sizes is spelled from those that lead to it at that moment, so its ops may depend on the order."""
    nodes = [node for node in store_of(editor).model.graph if graph.content(node.outputs[0]) is None]
    return Counter(node.op_type.partition("_")[0] for node in nodes if node.op_type != "Constant")


@pytest.mark.parametrize(("name", "opset"), [(name, opset) for name, counts in REACHED.items() for opset in counts])
def test_approving_everything(name, opset, tmp_path):
    editor = surgery.open(corpus.path(name), opset=opset)
    if opset is None and name in BLOCKS:
        proposed = Counter(proposal.rule for proposal in editor.proposals)
        assert {rule: proposed[rule] for rule in BLOCKS[name]} == BLOCKS[name]
    editor.approve_all()
    assert editor.rule_errors == {}
    assert exact(editor) == []
    kinds, flat_ops = census(editor)
    assert flat_ops <= REACHED[name][opset], kinds
    if (name, opset) in ONLY_COUNTED:
        return

    out = tmp_path / "out.onnx"
    graph.save(store_of(editor).model, out)
    result = score(name, out, FEEDS[name])
    assert result["ok"], result
    assert result["flat_ops"] == flat_ops
    assert exact(surgery.open(out)) == []
    for file in tmp_path.iterdir():
        file.unlink()

    if (name, opset) in REPEATED:
        again = surgery.open(corpus.path(name), opset=opset)
        again.approve_all()
        assert digest(again) == digest(editor)


@pytest.mark.parametrize(("name", "opset"), [("llama_small", 23), ("ppocr_v3_rec", None)])
def test_the_order_of_approval_costs_no_fusion(name, opset):
    backwards, shuffled = (surgery.open(corpus.path(name), opset=opset) for _ in range(2))
    for rule in reversed(backwards.rules):
        backwards.approve_all(rule)
    rng = random.Random(0)
    while proposals := exact(shuffled):
        shuffled.approve(rng.choice(proposals))
    backwards.approve_all()
    assert ops_on_data(backwards) == ops_on_data(shuffled)
    assert max(census(each)[1] for each in (backwards, shuffled)) <= REACHED[name][opset]


def test_left_padding_keeps_its_results_under_the_standard_op(tmp_path):
    """With a causal mask, the queries of padding on the left see no key at all."""
    feed = FEEDS["llama_small"](np.random.default_rng(0))[1]
    feed["attention_mask"][0, :4] = 0
    editor = surgery.open(corpus.path("llama_small"), opset=23)
    editor.approve_all()
    graph.save(store_of(editor).model, tmp_path / "out.onnx")
    assert sum(node.op_type == "Attention" and not node.domain for node in store_of(editor).model.graph) == 8
    assert error(corpus.path("llama_small"), tmp_path / "out.onnx", [feed]) < 1e-5

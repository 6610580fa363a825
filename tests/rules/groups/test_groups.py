"""Fusion groups."""

import random

import onnx
import pytest

import surgery
from surgery.editor import store_of
from surgery.graph import reads
from surgery.rules.recognise.partition import partition
from tests.judge import same
from tests.targets.models import encoder
from tests.text_models import model, ops


def grouped(text, weights=""):
    original = model(text, weights=weights)
    editor = surgery.open(original, strategy="groups")
    details = [step.detail for step in editor.approve_all("fusion-group")]
    edited = editor.to_proto()
    assert (editor.rule_errors, same(original, edited)) == ({}, None)
    bodies = {function.name: [node.op_type for node in function.node] for function in edited.functions}
    return [bodies.get(name, name) for name in ops(edited)], details, edited


def test_groups_are_off_by_default():
    assert "fusion-group" not in surgery.open(encoder()).rules


def test_a_convolution_takes_a_tail_but_no_prologue_and_equal_groups_share_a_function():
    nodes, details, edited = grouped(
        """g (float[1,4,8,8] x, float[4,4,1,1] v, float[4,4,1,1] w) => (float[1,4,8,8] y) {
            n = Neg (x)  a = Conv (n, v)  b = Relu (a)  c = Conv (b, w)  y = Relu (c) }""",
        "v w",
    )
    assert nodes == ["Neg", ["Conv", "Relu"], ["Conv", "Relu"]]
    assert len(edited.functions) == 1
    # The convolution's 1,024 bytes are neither written nor read, of 4,096 in all.
    assert details == ["out-fusible, saves 2 kB, 50% of its memory traffic"] * 2


def test_siblings_merge_horizontally():
    nodes, details, _ = grouped("g (float[N,4] x) => (float[N,4] y, float[N,4] z) { y = Sin (x)  z = Cos (x) }")
    assert (nodes, details) == ([["Sin", "Cos"]], ["elementwise, saves about 25% of its memory traffic"])


def test_a_producer_that_is_also_read_elsewhere_merges_vertically():
    nodes, _, _ = grouped("g (float[4,4] x) => (float[4,4] y, float z) { e = Exp (x)  y = Sin (e)  z = Det (e) }")
    assert nodes == [["Exp", "Sin"], "Det"]


@pytest.mark.parametrize(("producer", "copies"), [("Neg", 2), ("Erf", 1)])
def test_only_a_cheap_producer_is_recomputed(producer, copies):
    _, _, edited = grouped(f"""g (float[4,6] x) => (float[2,6] y, float[4,1] z) <int64[2] rows = {{0, 3}}> {{
        p = {producer} (x)  q = Gather (p, rows)  y = Sin (q)
        r = Transpose (p)  s = ReduceMax <axes = [0]> (r)  t = Cos (s)  u = ReduceMax <axes = [0]> (t)
        z = Transpose (u) }}""")
    assert ops(onnx.inliner.inline_local_functions(edited)).count(producer) == copies


def test_ops_on_both_sides_of_an_opaque_one_stay_apart():
    nodes, _, _ = grouped("""g (float[4,4] x) => (float[4,4] y) <int64 axis = {0}> {
        a = Exp (x)  b = CumSum (a, axis)  y = Add (a, b) }""")
    assert nodes == ["Exp", "CumSum", "Add"]


def test_groups_come_after_the_named_patterns_and_the_strategies_compare():
    editor = surgery.open(encoder(), strategy="groups")
    compared = editor.compare_strategies()
    assert not editor.steps
    rules = [step.rule for step in editor.approve_all()]
    assert set(rules[rules.index("fusion-group") :]) == {"fusion-group"} and "layer-norm" in rules
    assert compared["groups"]["ops"] == len(ops(editor.to_proto())) < compared["patterns"]["ops"]
    assert compared["groups"]["groups"] == rules.count("fusion-group")
    assert {step.rule for step in editor.set_strategy("patterns")} == {"fusion-group"}
    assert len(ops(editor.to_proto())) == compared["patterns"]["ops"]


def test_proposals_follow_other_edits_and_any_group_can_be_undone():
    editor = surgery.open(encoder(), strategy="groups")
    assert editor.proposals
    editor.approve_all([name for name in editor.rules if name != "fusion-group"])
    fresh = surgery.open(editor.to_proto(), strategy="groups")
    assert [p.detail for p in editor.proposals] == [p.detail for p in fresh.proposals] != []
    steps = [editor.approve(proposal) for proposal in editor.proposals[::-1]]
    assert editor.undo(steps[0]) == [steps[0]]
    assert [proposal.id for proposal in editor.proposals] == [steps[0].id]


FORMS = [
    *["Neg ({0})", "Tanh ({0})", "Relu ({0})", "Add ({0}, {1})", "Mul ({0}, {1})", "Max ({0}, {1})"] * 2,
    *["Transpose ({0})", "Softmax ({0})", "MatMul ({0}, {1})", "CumSum ({0}, axis)", "Softmax <axis = 0> ({0})"],
]


def random_graph(seed):
    rng, names, lines = random.Random(seed), ["x", "z"], []
    for index in range(rng.randint(8, 40)):
        reach = names[-rng.choice([2, 5, 40]) :]
        lines.append(f"t{index} = {rng.choice(FORMS).format(rng.choice(reach), rng.choice(names))}")
        names.append(f"t{index}")
    text = "  ".join(lines)
    outputs = [n for n in names[2:] if (f"({n}," not in text and f"{n})" not in text) or rng.random() < 0.1]
    declared = ", ".join(f"float[3,3] {name}" for name in outputs)
    return model(f"g (float[3,3] x, float[3,3] z) => ({declared}) <int64 axis = {{1}}> {{ {text} }}")


def has_cycle(graph, groups):
    """With each group as one node. A recomputed node belongs to each group that holds it."""
    home = {node: group for group in groups for node in group.nodes}
    copied = {node for group in groups for node in group.copied}
    members = {node: {node} for node in graph if node not in home and node not in copied}
    members |= {group: group.nodes | group.copied for group in groups}
    needs = {
        unit: {home.get(v.producer(), v.producer()) for n in nodes for v in reads(n) if v.producer() not in nodes}
        for unit, nodes in members.items()
    }
    done = {None}
    while ready := [unit for unit in needs if unit not in done and needs[unit] <= done]:
        done.update(ready)
    return len(done) <= len(needs)


def test_no_cycle_on_random_graphs():
    merged = copied = 0
    for seed in range(500):
        graph = surgery.graph.load(random_graph(seed)).graph
        groups = partition(graph, {})
        assert not has_cycle(graph, groups), seed
        merged, copied = merged + len(groups), copied + sum(bool(group.copied) for group in groups)
    assert merged > 600 and copied > 10


def test_the_cycle_check_can_fail(monkeypatch):
    monkeypatch.setattr("surgery.rules.recognise.partition._has_detour", lambda first, last: False)
    monkeypatch.setattr("surgery.rules.recognise.partition._Partitioner._rank_after", lambda self, cluster: None)
    graphs = [surgery.graph.load(random_graph(seed)).graph for seed in range(10)]
    assert any(has_cycle(graph, partition(graph, {})) for graph in graphs)


@pytest.mark.parametrize("seed", range(25))
def test_every_group_of_a_random_graph_applies_and_keeps_the_results(seed):
    original = random_graph(seed)
    editor = surgery.open(original, strategy="groups")
    planned = partition(store_of(editor).model.graph, {})
    assert len(editor.approve_all("fusion-group")) >= len(planned)
    assert [miss for miss in editor.near_misses if miss.rule == "fusion-group"] == []
    assert (editor.rule_errors, same(original, editor.to_proto())) == ({}, None)

"""Any sequence of decisions keeps the model valid and right, loses no rejection, and can be undone and replayed."""

import contextlib
import itertools
import json
import random
from collections import Counter

import numpy as np

import surgery
from surgery import graph
from surgery.editor import store_of
from tests.history.observing import state_of
from tests.running import as_bytes, session
from tests.text_models import model

NET = """net (float[1,4,6,6] x, bool go, float[4,4,3,3] w, float[4] scale, float[4] shift, float[4] mean, float[4] var,
    float[2,4,1,1] down, float[4,2,1,1] up, float[4,4] m, float[4] b, float[4] g) => (float[1,4] y, float[1,4,6,6] e)
    <int64[2] flat = {1, 4}, float[1,4,6,6] n, float[1,4] l> {
    c = Conv <pads = [1, 1, 1, 1]> (x, w)  n = BatchNormalization(c, scale, shift, mean, var)
    hs = HardSigmoid <alpha = 0.16666667> (n)  a = Mul(n, hs)
    p = GlobalAveragePool(a)  d = Conv(p, down)  r = Relu(d)  u = Conv(r, up)  s = Sigmoid(u)  e = Mul(a, s)
    q = GlobalMaxPool(e)  f = Reshape(q, flat)  i = Identity(f)  t = MatMul(i, m)  l = Add(t, b)
    z = LayerNormalization(l, g)
    y = If(go) <then_branch = yes () => (float[1,4] o) { k = LeakyRelu(z)  o = Softmax(k) },
                else_branch = no () => (float[1,4] v) { v = Add(z, l) }>
}"""
WEIGHTS = "w scale shift mean var+ down up m b g"


def moves(editor, rng):
    def current():
        return store_of(editor).model

    def tensor():
        return rng.choice([value.name for value in graph.all_values(current().graph)])

    def node():
        return rng.choice([each.name for each in graph.all_nodes(current().graph)] or ["none"])

    def run_of_nodes():
        nodes = [each.name for each in current().graph]
        start = rng.randrange(len(nodes) or 1)
        return nodes[start : start + rng.randint(1, 4)]

    def ports(side):
        names = [value.name for value in side]
        return rng.sample(names, rng.randint(min(len(names), 1), len(names)))

    def set_weight():
        weight = rng.choice([*current().graph.initializers.values(), *current().graph.outputs])
        editor.set_weight(weight.name, np.full([dim if isinstance(dim, int) else 1 for dim in weight.shape], 0.5))

    def set_shape():
        port = rng.choice([*current().graph.inputs, *current().graph.outputs])
        editor.set_shape(
            port.name, [rng.choice(["N", 2, 1]), *[dim if isinstance(dim, int) else None for dim in port.shape][1:]]
        )

    def set_attribute():
        chosen = {"Conv": ("strides", [2, 2]), "LeakyRelu": ("alpha", 0.3), "Softmax": ("axis", 0)}
        found = [each for each in graph.all_nodes(current().graph) if each.op_type in chosen]
        standard = [each for each in graph.all_nodes(current().graph) if not each.domain]  # ONNX has their schemas
        if found or standard:
            target = rng.choice(found or standard)
            editor.set_attribute(target.name, *chosen.get(target.op_type, ("axis", 0)))

    def proposal():
        return rng.choice([*editor.proposals, *editor.rejected] or ["none@none"])

    def set_profile():
        shapes = {
            each.name: [d if isinstance(d, int) else 1 for d in each.shape or ()] for each in current().graph.inputs
        }
        editor.set_profile(None if editor.shapes else shapes)

    def replay():
        steps = [{rng.choice(["approve", "reject"]): getattr(proposal(), "id", "none@none")} for _ in range(2)]
        options = {"strategy": rng.choice(["patterns", "groups"])}
        editor.replay({"format": "surgery-recipe", "version": 1, "options": options, "steps": steps}, partial=True)

    unary = ["Relu", "Tanh", "Transpose", "Flatten", "Not", "HardSwish", "Softmax"]
    return {
        "approve": lambda: editor.approve(proposal()),
        "reject": lambda: editor.reject(proposal()),
        "approve_all": editor.approve_all,
        "restore": lambda: editor.restore(rng.choice(editor.rejected or ["none@none"])),
        "set_opset": lambda: editor.set_opset(rng.choice([None, 18, 21])),
        "set_target": lambda: editor.set_target(rng.choice(["onnx", "onnxruntime", "openvino"])),
        "set_strategy": lambda: editor.set_strategy(rng.choice(["patterns", "groups"])),
        "set_profile": set_profile,
        "replay": replay,
        "cut outputs": lambda: editor.cut(outputs=[tensor(), *ports(current().graph.outputs)[:1]]),
        "cut inputs": lambda: editor.cut(inputs=[tensor()]),
        "expose": lambda: editor.expose(tensor()),
        "set_outputs": lambda: editor.set_outputs(ports(current().graph.outputs)),
        "set_inputs": lambda: editor.set_inputs(ports(current().graph.inputs)),
        "rename": lambda: editor.rename(rng.choice([tensor, node])(), rng.choice([*"aelnyz", "one", "two", "three"])),
        "set_shape": set_shape,
        "set_attribute": set_attribute,
        "set_weight": set_weight,
        "freeze": lambda: editor.freeze("go", rng.random() < 0.5),
        "set_metadata": lambda: editor.set_metadata("key", rng.choice(["value", None])),
        "bypass": lambda: editor.bypass(node()),
        "delete": lambda: editor.delete(node()),
        "insert": lambda: editor.insert(tensor(), rng.choice(unary)),
        "replace": lambda: editor.replace(node(), rng.choice([*unary, "Sub"])),
        "fuse": lambda: editor.fuse(run_of_nodes(), "Block"),
        "expand": lambda: editor.expand(node()),
        "to_fp16": lambda: editor.to_fp16(budget=None),
        "undo": editor.undo,
        "undo a step": lambda: editor.undo(rng.choice(editor.steps or ["none"])),
        "redo": editor.redo,
    }


# These leave what the model computes, and its inputs and outputs, as they are.
EXACT = {"approve", "reject", "approve_all", "restore", "replay", "set_profile", "set_metadata", "fuse", "expand"}
OPTIONS = {"set_opset", "set_target", "set_strategy"}  # so do these, unless they drop a hand edit
KEEP_REJECTIONS = {"reject", "approve_all", "rename", "set_metadata", "set_profile"}
BACKWARDS = {"undo", "undo a step"}
# Moves that chance seldom puts in this order.
SEQUENCES = [
    ["reject", "approve_all"],
    ["undo", "redo"],
    ["approve", "undo", "set_target", "redo"],
]


def results(editor):
    """The outputs on a fixed feed, or None if hand edits have made a model that does not run on it."""
    runtime, rng = session(editor.to_proto()), np.random.default_rng(0)
    dtypes = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(bool)": bool}
    feed = {}
    for port in runtime.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in port.shape]
        feed[port.name] = np.asarray(rng.random(shape)).astype(dtypes.get(port.type, np.int64))
    try:
        return runtime.run(None, feed)
    except Exception:  # the runtime's errors share no narrower class
        return None


def hand_edits(editor):
    return [step.id for step in editor.steps if step.by_hand]


def check_results(before, after):
    for want, got in zip(before, after, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def check_undo_and_redo(editor, before, after):
    editor.undo()
    assert state_of(editor) == before
    editor.redo()
    assert state_of(editor) == after


def check_replay(editor, original):
    again = surgery.open(original)
    again.replay(json.loads(json.dumps(editor.recipe())))
    assert as_bytes(again) == as_bytes(editor)
    assert [each.id for each in again.rejected] == [each.id for each in editor.rejected]


def accepted(move):
    """Try a move a few times, since most random arguments are refused."""
    for _ in range(6):
        with contextlib.suppress(surgery.SurgeryError):
            move()
            return True
    return False


def walk(seed):
    """Try every move, in a random order. Returns how often each move changed something."""
    rng, original = random.Random(seed), model(NET, weights=WEIGHTS)
    editor, made = surgery.open(original), Counter()
    start, available = state_of(editor), moves(editor, rng)
    after, computed = start, results(editor)
    sequences = [*([name] for name in available), *SEQUENCES]
    rng.shuffle(sequences)
    for name in itertools.chain(["reject", "restore"], *sequences):  # the first two while there are proposals
        before, edits = after, hand_edits(editor)
        if not accepted(available[name]):
            assert state_of(editor) == before, name
        if (after := state_of(editor)) == before:
            continue
        made[name] += 1
        if name in KEEP_REJECTIONS:
            assert set(before["rejected"]) <= set(after["rejected"]), name
        if after["model"] != before["model"]:
            wanted, computed = computed, results(editor)
            exact = name in EXACT or (name in OPTIONS and hand_edits(editor) == edits)
            if exact and wanted is not None and not any(step.rule == "to_fp16" for step in editor.steps):
                check_results(wanted, computed)
        if name in BACKWARDS:
            editor.redo()
            assert state_of(editor) == before, name
            editor.undo() if name == "undo" else available[name]()
            after, computed = state_of(editor), results(editor)
            check_replay(editor, original)
        elif name != "redo":
            check_undo_and_redo(editor, before, after)
    check_replay(editor, original)
    while editor.can_undo:
        editor.undo()
    assert state_of(editor) == start
    return made


def test_random_walks_through_every_kind_of_decision():
    made = sum(map(walk, range(4)), Counter())
    assert made.keys() == moves(surgery.open(model(NET, weights=WEIGHTS)), None).keys()

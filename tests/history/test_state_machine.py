"""Whatever is edited, approved, undone and redone, the model is valid, and undoing it all gives the original."""

import json
import random
from collections import Counter

import numpy as np
import pytest

import surgery
from surgery import graph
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
    def tensor():
        return rng.choice([value.name for value in graph.all_values(editor._model.graph)])

    def node():
        return rng.choice([each.name for each in graph.all_nodes(editor._model.graph)] or ["none"])

    def run_of_nodes():
        nodes = [each.name for each in editor._model.graph]
        start = rng.randrange(len(nodes) or 1)
        return nodes[start : start + rng.randint(1, 4)]

    def ports(side):
        names = [value.name for value in side]
        return rng.sample(names, rng.randint(min(len(names), 1), len(names)))

    def set_weight():
        weight = rng.choice([*editor._model.graph.initializers.values(), *editor._model.graph.outputs])
        editor.set_weight(weight.name, np.full([dim if isinstance(dim, int) else 1 for dim in weight.shape], 0.5))

    def set_shape():
        port = rng.choice([*editor._model.graph.inputs, *editor._model.graph.outputs])
        editor.set_shape(
            port.name, [rng.choice(["N", 2, 1]), *[dim if isinstance(dim, int) else None for dim in port.shape][1:]]
        )

    def set_attribute():
        chosen = {"Conv": ("strides", [2, 2]), "LeakyRelu": ("alpha", 0.3), "Softmax": ("axis", 0)}
        found = [each for each in graph.all_nodes(editor._model.graph) if each.op_type in chosen]
        target = rng.choice(found) if found else None
        editor.set_attribute(*((target.name, *chosen[target.op_type]) if found else (node(), "axis", 0)))

    def proposal():
        return rng.choice([*editor.proposals, *editor.rejected] or ["none@none"])

    unary = ["Relu", "Tanh", "Transpose", "Flatten", "Not", "HardSwish", "Softmax"]
    return {
        "approve": lambda: editor.approve(proposal()),
        "reject": lambda: editor.reject(proposal()),
        "approve_all": editor.approve_all,
        "cut outputs": lambda: editor.cut(outputs=[tensor(), *ports(editor._model.graph.outputs)[:1]]),
        "cut inputs": lambda: editor.cut(inputs=[tensor()]),
        "expose": lambda: editor.expose(tensor()),
        "set_outputs": lambda: editor.set_outputs(ports(editor._model.graph.outputs)),
        "set_inputs": lambda: editor.set_inputs(ports(editor._model.graph.inputs)),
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
        "redo": lambda: editor.undo() and editor.redo(),
    }


def walk(seed, length=20):
    """Returns how often each move was accepted."""
    rng, original = random.Random(seed), model(NET, weights=WEIGHTS)
    editor, made = surgery.open(original), Counter()
    start, available = as_bytes(editor), moves(editor, rng)
    for _ in range(length):
        before, name = as_bytes(editor), rng.choice(list(available))
        try:
            available[name]()
        except surgery.SurgeryError:
            assert as_bytes(editor) == before, name
        else:
            made[name] += 1
            assert name != "redo" or as_bytes(editor) == before
            session(editor.to_proto())
    again = surgery.open(original)
    again.replay(json.loads(json.dumps(editor.recipe())))
    assert as_bytes(again) == as_bytes(editor)
    while editor.can_undo:
        editor.undo()
    assert as_bytes(editor) == start
    return made


@pytest.mark.parametrize("seed", range(8))
def test_a_random_walk(seed):
    assert len(walk(seed)) >= 5

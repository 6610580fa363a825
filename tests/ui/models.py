"""Models for the workbench's tests. The kernel of the browser tests imports this too."""

import threading

import numpy as np
import onnx
from onnx import helper, numpy_helper

import surgery
from surgery.deploy import verify
from tests import text_models

HOSTILE = [
    "quote\"s and 'ticks'",
    "back\\slash\\",
    "<img src=x onerror=alert(1)></svg></script>&amp;",
    "new\nline\x01",
    "卷积层/权重",
    "long" * 500,
    "__proto__",
    "a -> b [label=x];}",
]


def graph(nodes, inputs, outputs, weights=(), shape=(1, 4)):
    ends = [
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, shape) for n in side] for side in (inputs, outputs)
    ]
    body = helper.make_graph(nodes, "test", *ends, list(weights))
    return helper.make_model(body, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def hostile():
    """A Linear and a chain, with every name and doc string made of what breaks HTML, XML or DOT."""
    names = ["x", *HOSTILE]
    weights = [
        numpy_helper.from_array(np.arange(16, dtype=np.float32).reshape(4, 4) / 16, "<b>weight</b>"),
        numpy_helper.from_array(np.ones(4, np.float32), "<i>bias</i>"),
    ]
    ops = [("MatMul", [weights[0].name]), ("Add", [weights[1].name]), *[("Sin", []), ("Tanh", [])] * 3]
    nodes = [
        helper.make_node(op, [source, *more], [name], name=name, doc_string=name)
        for (op, more), source, name in zip(ops, names[:-1], names[1:], strict=True)
    ]
    model = graph(nodes, ["x"], [names[-1]], weights)
    model.doc_string = model.graph.name = model.producer_name = HOSTILE[2]
    return model


def layers(count, *, scoped=False):
    """Residual layers that all read one mask, which is too far from most of them to draw."""
    nodes, x = [], "x"
    for layer in range(count):
        a, b, c, d = (f"{name}{layer}" for name in "abcd")
        steps = [("Softmax", [x], a), ("Tanh", [a], b), ("Max", [b, "mask"], c), ("Add", [x, c], d)]
        prefix = f"/net/layer.{layer}/" if scoped else f"{layer}_"
        nodes += [helper.make_node(op, reads, [made], name=prefix + op) for op, reads, made in steps]
        x = d
    return graph(nodes, ["x", "mask"], [x])


def tangle(seed, size, reach):
    """Each node reads up to three of the last `reach` tensors, and whatever nobody reads is an output."""
    rng, tensors, nodes = np.random.default_rng(seed), ["x"], []
    for index in range(size):
        reads = [str(name) for name in rng.choice(tensors[-reach:], rng.integers(1, 4))]
        nodes.append(helper.make_node("Max", reads, [f"t{index}"], name=f"n{index}"))
        tensors.append(f"t{index}")
    read = {name for node in nodes for name in node.input}
    return graph(nodes, ["x"], [name for name in tensors if name not in read])


def branching():
    """A Linear that is inside an If."""
    return text_models.model(
        """g (float[2,4] x, bool c, float[4,4] w, float[4] b) => (float[2,4] y) {
          [outer] r = Relu(x)
          [choice] y = If(c) <
            then_branch = t () => (float[2,4] ty) { [inner] m = MatMul(r, w)  [bias] ty = Add(m, b) },
            else_branch = e () => (float[2,4] ey) { [other] ey = Sigmoid(r) }>
        }""",
        weights="w b",
    )


def wrong_rule():
    @surgery.rule(surgery.op.Tanh(surgery.var("x")))
    def wrong(match, build, x):
        """Replace a Tanh with a Sigmoid, which is not the same."""
        return build.op.Sigmoid(x)

    return wrong


def sibling_linears():
    """Three Linears on one input, which a second rule would take as one."""
    weights = ", ".join(f"float[4,4] w{name}, float[4] b{name}" for name in "qkv")
    body = "  ".join(f"p{name} = MatMul(x, w{name})  {name} = Add(p{name}, b{name})" for name in "qkv")
    text = f"g (float[1,2,4] x, {weights}) => (float[1,2,4] y) {{ {body}  s = Mul(q, k)  y = Max(s, v) }}"
    return text_models.model(text, weights="wq bq wk bk wv bv")


def conv_relu():
    """It has a proposal only with the target onnxruntime."""
    text = "g (float[1,2,4,4] x, float[2,2,1,1] w) => (float[1,2,4,4] y) { c = Conv(x, w)  y = Relu(c) }"
    return text_models.model(text, weights="w")


class Gate:
    """Holds each export just before its check, until the gate is opened or the export is stopped."""

    def __init__(self):
        self.reached, self._opened, self._check = threading.Event(), threading.Event(), verify.check
        self.open, self.shut, verify.check = self._opened.set, self._opened.clear, self._held_check

    def _held_check(self, snapshot, model, files, settings, *rest):
        self.reached.set()
        while not self._opened.wait(0.02):
            settings.stop_if_cancelled()
        return self._check(snapshot, model, files, settings, *rest)

    def remove(self):
        self.open()
        verify.check = self._check

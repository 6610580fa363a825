"""Pairs of models that only spell the same thing differently, and pairs that differ in one place."""

import numpy as np
import onnx

from tests.text_models import model

HEAD = "g (float[N,4] x, float[N,4] z) => (float[N,4] y) "
FUNCTIONS = '<ir_version: 9, opset_import: ["" : 17, "local" : 1]> '
BRANCH = """g (float[N,4] x, bool c) => (float[N,4] y) { [NAME] y = If(c) <
  then_branch = t () => (float[N,4] a) { u = Tanh(x)  v = Sin(x)  a = Sub(u, v) },
  else_branch = e () => (float[N,4] b) { b = Neg(x) }> }"""
CALL = (
    FUNCTIONS
    + HEAD
    + """{ [call] h = local.Gate<slope=0.2>(x)  y = Add(h, z) }
    <domain: "local", opset_import: ["" : 17]>
    Gate <slope> (a) => (b) { [leaky] r = LeakyRelu<alpha: float = @slope>(a)  [wave] s = Sin(r)  b = Sub(s, a) }"""
)
ATTENTION = """<ir_version: 11, opset_import: ["" : 23]>
  g (float[N,2,S,8] q) => (float[N,2,S,8] y) { y = Attention%s(q, q, q) }"""


def plain(body, constants="", opset=17):
    head = f'<ir_version: 9, opset_import: ["" : {opset}]> {HEAD}'
    return model(f"{head}{f'<{constants}>' if constants else ''} {{ {body} }}")


def with_weights(text, **weights):
    made = model(text)
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return made


def with_metadata(**entries):
    made = plain("y = Add(x, z)")
    onnx.helper.set_model_props(made, entries)
    return made


SPELLINGS = {
    "default written out": (plain("y = LeakyRelu(x)"), plain("y = LeakyRelu<alpha=0.01>(x)")),
    "Constant node": (plain("y = Mul(x, k)", "float k = {2}"), plain("k = Constant<value_float=2.0>()  y = Mul(x, k)")),
    "attribute and input": (
        plain("m = ReduceMax<axes=[1]>(x)  y = Sub(x, m)"),
        plain("m = ReduceMax(x, a)  y = Sub(x, m)", "int64[1] a = {-1}", opset=18),
    ),
    "default that follows from a size": (model(ATTENTION % ""), model(ATTENTION % "<scale=0.35355339>")),
    "commuted": (plain("a = Sin(x)  y = Mul(a, z)"), plain("a = Sin(x)  y = Mul(z, a)")),
    "Identity": (plain("y = Sub(x, z)"), plain("i = Identity(x)  d = Sub(i, z)  y = Identity(d)")),
    "names and order": (plain("a = Sin(x)  b = Cos(z)  y = Sub(a, b)"), plain("a = Cos(z)  b = Sin(x)  y = Sub(b, a)")),
    "renamed If": (model(BRANCH), model(BRANCH.replace("NAME", "other"))),
    "inlined": (model(CALL), plain("r = LeakyRelu<alpha=0.2>(x)  s = Sin(r)  h = Sub(s, x)  y = Add(h, z)")),
}

# The two models, the kind of the difference, and words of its place.
CHANGES = {
    "behind an Identity": (plain("y = Sub(x, z)"), plain("i = Identity(x)  y = Sub(z, i)"), "wiring", "Sub"),
    "in a branch": (model(BRANCH), model(BRANCH.replace("(u, v)", "(v, u)")), "wiring", "in then_branch of If 'NAME'"),
    "in a function": (model(CALL), model(CALL.replace("(s, a)", "(a, s)")), "wiring", "function Gate of 'call'"),
    "at a call": (model(CALL), model(CALL.replace("0.2", "0.3")), "attribute", "LeakyRelu 'leaky' in the function"),
    "bound": (plain("y = Clip(x, k)", "float k = {0}"), plain("y = Clip(x, k)", "float k = {1}"), "attribute", "Clip"),
    "axis of an old Softmax": (
        model('<ir_version: 7, opset_import: ["" : 11]> g (float[N,2,3] x) => (float[N,2,3] y) { y = Softmax(x) }'),
        model("g (float[N,2,3] x) => (float[N,2,3] y) { y = Softmax<axis=1>(x) }"),
        "op",
        "Softmax",
    ),
}

"""Small models and wrong rules that the parity tests share."""

import surgery
from surgery import op, var
from tests.text_models import model

NORM = """
g (float[N,T,8] x, float[8,8] w1, float[8] b1, float[8,8] w2, float[8] b2) => (float[N,T,8] y)
<float two = {2.0}, float eps = {1e-6}> {
  [product] p = MatMul(x, w1)
  [bias] h = Add(p, b1)
  [mean] m = ReduceMean<axes=[-1]>(h)
  [centre] d = Sub(h, m)
  [square] s = Pow(d, two)
  [variance] v = ReduceMean<axes=[-1]>(s)
  [epsilon] e = Add(v, eps)
  [root] r = Sqrt(e)
  [scale] n = Div(d, r)
  [gate] a = HardSigmoid<alpha=0.2>(n)
  [second] q = MatMul(a, w2)
  [last] y = Add(q, b2)
}"""

BLIND = """
g (float[N,4] x, float[4,4] w) => (float[N,4] y) <float far = {1e6}> {
  [product] p = MatMul(x, w)
  [gate] a = HardSigmoid<alpha=0.2>(p)
  low = Sub(a, far)
  y = Relu(low)
}"""

BRANCHES = """
g (float[N,4] x, int64 rate) => (float[N,4] y) <int64 usual = {16000}> {
  fast = Equal(rate, usual)
  y = If(fast) <
    then_branch = t () => (float[N,4] a) { u = Tanh(x) [fast_gate] a = HardSigmoid<alpha=0.2>(u) },
    else_branch = e () => (float[N,4] b) { v = Neg(x) [slow_gate] b = HardSigmoid<alpha=0.3>(v) }
  >
}"""

LOOP = """
g (float[3] x) => (float[3] y) <int64 trips = {4}, bool go = {1}, float[3] start = {0, 0, 0}> {
  y = Loop(trips, go, start) <body = b (int64 i, bool going, float[3] state) => (bool still, float[3] next) {
    still = Identity(going)
    [gate] kept = HardSigmoid<alpha=0.2>(state)
    next = Add(kept, x)
  }>
}"""


def norm(old="", new=""):
    assert old in NORM
    return model(NORM.replace(old, new), weights="w1 b1 w2 b2")


def gate_rule(factor, name="gate", **options):
    """Spell out HardSigmoid, with its slope times `factor`."""

    @surgery.rule(op.HardSigmoid(var("x")), name=name, **options)
    def spelled(match, build, x):
        return build.op.Clip(build.op.Add(build.op.Mul(x, match.root.param("alpha") * factor), 0.5), 0.0, 1.0)

    return spelled


def edited(source, factor, **options):
    editor = surgery.open(source, rules=gate_rule(factor), **options)
    assert editor.approve_all("gate")
    return editor


def first_failure(report):
    assert report.verdict == "fail", report
    return report.to_dict()["first_failure"]

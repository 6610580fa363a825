"""Pairs of small models: wrong edits that only rare values show, and right edits that look like them."""

import numpy as np
import onnx

f4 = np.float32
RNG = np.random.default_rng(0)
REALS = "float[N,8] x) => (float[N,8] y"
IDS = "int64[N,4] x) => (float[N,4,8] y"
WHOLE = "int64[N] x) => (int64[N] y"
TABLE, MATRIX = f4(RNG.standard_normal((3000, 8))), f4(RNG.standard_normal((8, 8)))


def model(ports, body, functions="", **weights):
    header = '<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 3, "local": 1]>'
    made = onnx.parser.parse_model(f"{header} g ({ports}) {{ {body} }} {functions}")
    for name, value in weights.items():
        array = f4(value) if isinstance(value, float) else np.asarray(value)
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return made


def rewritten(ports, old, new, **weights):
    return model(ports, old, **weights), model(ports, new, **weights)


def with_constant(ports, body, old, new, **weights):
    """The constant `c` goes from `old` to `new`."""
    return model(ports, body, c=old, **weights), model(ports, body, c=new, **weights)


def with_text(ports, body, old, new, **weights):
    return rewritten(ports, body.replace("$", old), body.replace("$", new), **weights)


def changed(array, index, value):
    array = np.array(array)
    array[index] = value
    return array


def boxes(cap=300, overlap=0.45, score=0.25):
    ports = "float[1,B,4] b, float[1,1,B] s) => (int64[?,3] y"
    return model(ports, "y = NonMaxSuppression(b, s, k, o, t)", k=[cap], o=f4([overlap]), t=f4([score]))


def tree(split="50000.0", mode="LEQ", leaf="3.0", missing="0"):
    body = f"""y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0,0,0], nodes_nodeids=[0,1,2,3,4],
        nodes_featureids=[0,0,1,0,0], nodes_modes=["BRANCH_LEQ","LEAF","BRANCH_{mode}","LEAF","LEAF"],
        nodes_values=[0.0,0.0,{split},0.0,0.0], nodes_truenodeids=[1,0,3,0,0], nodes_falsenodeids=[2,0,4,0,0],
        nodes_missing_value_tracks_true=[0,0,{missing},0,0],
        target_treeids=[0,0,0], target_nodeids=[1,3,4], target_ids=[0,0,0], target_weights=[1.0,2.0,{leaf}]>(x)"""
    return model("float[N,2] x) => (float[N,1] y", body)


def bounded_in_function(bound):
    function = f"""<domain: "local", opset_import: ["": 20]>
        Cap (x) => (y) {{ c = Constant<value=float {{{bound}}}>() y = Min(x, c) }}"""
    return model(REALS, "y = local.Cap(x)", function)


BRANCH = """m = ReduceMax<keepdims=0>(x) g = Greater(m, t) y = If(g) <
    then_branch = a () => (float[N,8] p) { p = Mul(x, c) }, else_branch = b () => (float[N,8] q) { q = Neg(x) }>"""
LOOP = """y = Loop(n, , x) <body = b (int64 i, bool go, float[N,8] s) => (bool on, float[N,8] t) {
    on = Identity(go) late = Greater(i, c) u = Neg(s) t = Where(late, u, s) }>"""
MASKED = "float[N,8] x, bool[N,8] m) => (float[N,8] y"
BAND = "a = Greater(x, lo) b = Less(x, hi) g = And(a, b) y = Where(g, lo, x)"
PADDED = "e = Gather(w, x) q = Equal(x, c) u = Unsqueeze(q, last) y = Where(u, z, e)"
ENCODED = 'y = ai.onnx.ml.LabelEncoder<keys_strings=["a", "b", "$"], values_int64s=[1, 2, 3]>(x)'
CLASSES = "float[N,8] x) => (int64[N] y"
NORM = "s = ReduceSumSquare(x, last) e = Add(s, c) r = Sqrt(e) y = Div(x, r)"

WRONG = {
    "bound moved": with_constant(REALS, "y = Min(x, c)", 255.0, 127.0),
    "huge bound added": rewritten(REALS, "y = Neg(x)", "a = Min(x, c) y = Neg(a)", c=1e20),
    "tiny floor moved": with_constant(REALS, "y = Max(x, c)", 1e-9, 1e-12),
    "bound of one channel": with_constant(REALS, "y = Min(x, c)", f4([900] * 8), f4([900] * 7 + [800])),
    "shifted Relu": rewritten(REALS, "y = Neg(x)", "a = Sub(x, c) r = Relu(a) y = Sub(r, x)", c=5000.0),
    "bound after a product": rewritten(
        REALS, "y = MatMul(x, w)", "a = Add(x, x) b = MatMul(a, h) y = Min(b, c)", w=MATRIX, h=MATRIX / 2, c=3e4
    ),
    "narrow band": rewritten(REALS, "y = Identity(x)", BAND, lo=700.0, hi=700.5),
    "special value": rewritten(REALS, "y = Identity(x)", "e = Equal(x, c) y = Where(e, z, x)", c=-999.0, z=0.0),
    "soft cap": rewritten(REALS, "y = Identity(x)", "a = Div(x, c) t = Tanh(a) y = Mul(t, c)", c=1e5),
    "epsilon": with_constant(REALS, NORM, 1e-24, 1e-20, last=[-1]),
    "mask fill": with_constant(MASKED, "a = Where(m, x, c) y = Softmax(a)", -1e9, -300.0),
    "NaN guard dropped": rewritten(REALS, "n = IsNaN(x) y = Where(n, z, x)", "y = Identity(x)", z=0.0),
    "bound in a function": (bounded_in_function(600), bounded_in_function(800)),
    "rare branch": with_constant(REALS, BRANCH, 2.0, 3.0, t=4000.0),
    "late iteration": with_constant("float[N,8] x, int64 n) => (float[N,8] y", LOOP, 50, 51),
    "> as >=": with_text(REALS, "g = $(x, c) y = Cast<to=1>(g)", "Greater", "GreaterOrEqual", c=0.3),
    "rounding at a half": rewritten(REALS, "y = Round(x)", "a = Add(x, c) y = Floor(a)", c=0.5),
    "last of equals": with_text(CLASSES, "y = ArgMax<axis=1, keepdims=0, select_last_index=$>(x)", "0", "1"),
    "through int32": rewritten(WHOLE, "y = Neg(x)", "a = Cast<to=6>(x) b = Cast<to=7>(a) y = Neg(b)"),
    "ids through uint8": rewritten(
        IDS, "y = Gather(w, x)", "a = Cast<to=2>(x) b = Cast<to=7>(a) y = Gather(w, b)", w=TABLE
    ),
    "ids wrapped": rewritten(IDS, "y = Gather(w, x)", "a = Mod(x, c) y = Gather(w, a)", w=TABLE, c=2999),
    "sign of a remainder": with_text(WHOLE, "y = Mod<fmod=$>(x, c)", "0", "1", c=7),
    "pad id": with_constant(IDS, PADDED, 1500, 1501, w=TABLE, z=0.0, last=[-1]),
    "row": with_constant(IDS, "y = Gather(c, x)", TABLE, changed(TABLE, (1701, 3), 0)),
    "row behind a pad test": tuple(
        model(IDS, PADDED, w=w, c=1500, z=0.0, last=[-1]) for w in (TABLE, changed(TABLE, 1701, 0))
    ),
    "rows cut": with_constant(IDS, "y = Gather(c, x)", TABLE, TABLE[:-1]),
    "row of a scaled table": rewritten(
        IDS, "a = Gather(w, x) y = Add(a, a)", "y = Gather(v, x)", w=TABLE, v=changed(2 * TABLE, 1701, 0)
    ),
    "element of a weight": with_constant(
        REALS, "y = MatMul(x, c)", changed(MATRIX, (0, 0), 1e7), changed(changed(MATRIX, (0, 0), 1e7), (5, 5), 0)
    ),
    "bound bypassed": with_text(REALS, "m = Min(x, c) n = Neg(m) y = Mul(n, $)", "m", "x", c=900.0),
    "two conditions at once": with_constant(
        "float[1,1] x, float[1,1] v) => (float[1,1] y",
        "a = Greater(x, t) b = Less(v, u) g = And(a, b) m = Min(x, c) y = Where(g, m, v)",
        5000.0,
        6000.0,
        t=300.0,
        u=-300.0,
    ),
    "class of a label mask": with_constant(
        "int64[N,8] mask) => (float[N,8] y", "e = Equal(mask, c) y = Cast<to=1>(e)", 7, 8
    ),
    "negative code": with_constant(WHOLE, "e = Equal(x, c) y = Cast<to=7>(e)", -7, -8),
    "second of two look-ups": with_constant(
        WHOLE,
        "a = Gather(w, x) y = Gather(c, a)",
        np.arange(900),
        changed(np.arange(900), 777, 0),
        w=np.arange(900)[::-1],
    ),
    "element picked by place": with_constant(
        "int64[N,8] x) => (float[N,8] y", "y = GatherElements(c, x)", TABLE, changed(TABLE, (1701, 3), 0)
    ),
    "bits masked": rewritten(WHOLE, "y = Neg(x)", "a = BitwiseAnd(x, c) y = Neg(a)", c=2**16 - 1),
    "bound on a sum": rewritten(
        REALS,
        "y = Neg(x)",
        "s = ReduceSum(x, last) g = Greater(s, c) n = Neg(x) y = Where(g, x, n)",
        c=1e5,
        last=[-1],
    ),
    "whole numbers through float32": rewritten(WHOLE, "y = Neg(x)", "a = Cast<to=1>(x) b = Cast<to=7>(a) y = Neg(b)"),
    "gate far out": rewritten(REALS, "y = Identity(x)", "a = Sub(c, x) g = Sigmoid(a) y = Mul(x, g)", c=2000.0),
    "Softmax that overflows": rewritten(
        REALS, "y = Softmax(x)", "e = Exp(x) s = ReduceSum(e, last) y = Div(e, s)", last=[-1]
    ),
    "negative ids": rewritten(IDS, "y = Gather(w, x)", "a = Abs(x) y = Gather(w, a)", w=TABLE),
    "two special values at once": with_text(
        "int64[1] x, int64[1] v) => (bool[1] y",
        "p = Equal(x, s) q = Equal(v, t) n = Not(q) o = And(p, $) y = And(o, q)",
        "q",
        "n",
        s=50256,
        t=777,
    ),
    "inputs swapped": with_text(
        "float[N] x, float[N] v) => (float[N] y", "g = Greater($, c) y = Where(g, v, x)", "x", "v", c=1e6
    ),
    "text key": with_text("string[N] x) => (int64[N] y", ENCODED, "c", "d"),
    "box overlap": (boxes(), boxes(overlap=0.5)),
    "box score": (boxes(), boxes(score=0.251)),
    "box cap": (boxes(), boxes(cap=200)),
    "tree split": (tree(), tree(split="50001.0")),
    "tree tie": (tree(), tree(mode="LT")),
    "tree leaf": (tree(), tree(leaf="3.1")),
    "tree's missing values": (tree(), tree(missing="1")),
}

RIGHT = {
    "merged clips": rewritten(REALS, "a = Min(x, hi) y = Max(a, lo)", "y = Clip(x, lo, hi)", lo=-300.0, hi=255.0),
    "bound out of range": rewritten(
        REALS, "s = Sigmoid(x) a = Mul(s, k) y = Min(a, c)", "s = Sigmoid(x) y = Mul(s, k)", k=5.0, c=6.0
    ),
    "moved bound out of range": with_constant(REALS, "s = Tanh(x) y = Min(s, c)", 3.0, 2.0),
    "ids through int16": rewritten(
        IDS, "y = Gather(w, x)", "a = Cast<to=5>(x) b = Cast<to=7>(a) y = Gather(w, b)", w=TABLE
    ),
    "classes through uint8": rewritten(
        CLASSES,
        "y = ArgMax<axis=1, keepdims=0>(x)",
        "a = ArgMax<axis=1, keepdims=0>(x) b = Cast<to=2>(a) y = Cast<to=7>(b)",
    ),
    "mask as a flag": rewritten(
        "int64[N,8] mask) => (float[N,8] y", "y = Cast<to=1>(mask)", "b = Cast<to=9>(mask) y = Cast<to=1>(b)"
    ),
    "repeated op shared": rewritten(
        REALS, "a = Min(x, c) b = Min(x, c) y = Mul(a, b)", "a = Min(x, c) y = Mul(a, a)", c=900.0
    ),
    "look-ups merged": rewritten(
        WHOLE,
        "a = Gather(w, x) y = Gather(v, a)",
        "y = Gather(u, x)",
        w=np.arange(0, 90, 3),
        v=-np.arange(90),
        u=-np.arange(0, 90, 3),
    ),
    "rows added": with_constant(IDS, "y = Gather(c, x)", TABLE[:-5], TABLE),
    "scaled table": rewritten(IDS, "a = Gather(w, x) y = Add(a, a)", "y = Gather(v, x)", w=TABLE, v=2 * TABLE),
    "comparison negated": rewritten(
        REALS, "g = Greater(x, c) y = Cast<to=1>(g)", "l = LessOrEqual(x, c) g = Not(l) y = Cast<to=1>(g)", c=70.0
    ),
    "threshold scaled": rewritten(
        REALS,
        "a = Mul(x, k) g = Greater(a, c) y = Cast<to=1>(g)",
        "g = Greater(x, d) y = Cast<to=1>(g)",
        k=3.0,
        c=100.0,
        d=100 / 3,
    ),
    "Relu as Where": rewritten(REALS, "y = Relu(x)", "g = Greater(x, z) y = Where(g, x, z)", z=0.0),
    "Softmax before ArgMax": rewritten(
        CLASSES, "s = Softmax(x) y = ArgMax<axis=1, keepdims=0>(s)", "y = ArgMax<axis=1, keepdims=0>(x)"
    ),
    "hard swish": rewritten(
        REALS, "a = Add(x, k) b = Clip(a, z, c) m = Mul(x, b) y = Div(m, c)", "y = HardSwish(x)", k=3.0, z=0.0, c=6.0
    ),
    "sigmoid spelled out": rewritten(
        REALS, "n = Neg(x) e = Exp(n) a = Add(e, c) y = Div(c, a)", "y = Sigmoid(x)", c=1.0
    ),
    "fused length": rewritten(
        REALS, "n = ReduceL2(x, last) m = Max(n, c) y = Div(x, m)", "y = LpNormalization(x)", last=[-1], c=1e-12
    ),
    "box cap beyond the boxes": tuple(
        model("float[1,9,4] b, float[1,1,9] s) => (int64[?,3] y", "y = NonMaxSuppression(b, s, k)", k=[k])
        for k in (30, 20)
    ),
}

NOISY = "float[4,1,8] x) => (float[4,1,1,8] y"
CLIPPED_STATE = "y = RNN<hidden_size=8, clip=$>(x, w, w)"
OPEN = {
    "setting of a recurrent op": with_text(NOISY, CLIPPED_STATE, "1000.0", "2000.0", w=MATRIX[None]),
}

"""Edits that show only at some sizes fail with those sizes named, and other spellings of the same thing pass."""

import re

import numpy as np
import onnx
import pytest

import surgery
from surgery.graph.runtime import session
from tests.text_models import model


def pair(text, opset=17):
    """The two models in a text, where `«old|new»` marks what differs. `#3` is an int64 scalar, `#[3]` a list."""

    def one(side):
        numbers = {}

        def constant(match):
            return numbers.setdefault(match[1], f"number{len(numbers)}")

        chosen = re.sub(r"«(.*?)\|(.*?)»", lambda match: match[1 + side], text, flags=re.S)
        chosen = re.sub(r"#(\[.*?\]|-?[\d.]+)", constant, chosen)
        proto = model(chosen, opset=opset, weights=" ".join(re.findall(r"\] (w\d?)\b", chosen)))
        for literal, name in numbers.items():
            values = np.array(re.findall(r"-?[\d.]+", literal), np.float32 if "." in literal else np.int64)
            proto.graph.initializer.append(onnx.numpy_helper.from_array(values if "[" in literal else values[0], name))
        return proto

    return one(0), one(1)


def runtime_differs(before, after, shapes):
    rng, feed = np.random.default_rng(0), {}
    for info, shape in zip(before.graph.input, shapes, strict=True):
        real = info.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        feed[info.name] = rng.standard_normal(shape, np.float32) if real else np.ones(shape, np.int64)
    wanted = session(before.SerializeToString()).run(None, feed)
    try:
        got = session(after.SerializeToString()).run(None, feed)
    except Exception:
        return True
    return any(a.shape != b.shape or not np.allclose(a, b, 1e-3, 1e-4) for a, b in zip(wanted, got, strict=True))


def picture(body, weights=""):
    return f"g (float[N,3,H,W] x {weights}) => (float[?,?,?,?] y) {{ {body} }}"


def sequence(body, more="", output="float[?,?,?]"):
    return f"g (float[N,S,4] x {more}) => ({output} y) {{ s = Shape(x) n = Gather(s, #1) {body} }}"


KERNEL = ", float[4,3,3,3] w"
POOLED = "c = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
POSITIONS = "p = Range(#0, n, #1) column = Unsqueeze(p, #[1])"
SCORES = "k = Transpose<perm=[0,2,1]>(x) a = MatMul(x, k)"
ATTEND = "m = Where(visible, a, #-10000.0) e = Softmax(m) y = MatMul(e, x)"
SELECTED = "g (float[B,4] x) => (float[?,?] y) { b = ReduceMax<axes=[1], keepdims=0>(x) on = Greater(b, #0.5) "
SELECTED += "kept = Compress<axis=0>(x, on) %s }"
BRANCH = """long = Greater(n, %s) y = If(long) <then_branch = t () => (float[?,?,?] u) { u = Mul(x, %s) },
    else_branch = e () => (float[?,?,?] v) { v = Relu(x) }>"""
LOOP = """y = Loop(%s, , x) <body = b (int64 i, bool going, float[?,?,?] state) => (bool still, float[?,?,?] next) {
    %s }>"""
CACHED = """g (float[N,S,4] x, float[N,P,4] past_key, int64[N,T] attention_mask) => (float[?,?,?] y) {
    all = Concat<axis=1>(past_key, x) f = Cast<to=1>(attention_mask) u = Unsqueeze(f, #[2]) seen = Mul(all, u) %s }"""
FUNCTION = """<ir_version: 9, opset_import: ["" : 17, "local" : 1]>
    g (float[N,S,4] x) => (float[?,?,?] y) { y = local.Cut(x) }
    <domain: "local", opset_import: ["" : 17]> Cut (a) => (b) {
        zero = Constant<value_ints=[0]>() one = Constant<value_ints=[1]>() end = Constant<value_ints=[«300|200»]>()
        b = Slice(a, zero, end, one) }"""

# Each with the shapes of inputs on which ONNX Runtime shows it, and its opset if that is not 17.
WRONG = {
    "ceil_mode": (picture("y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=«1|0»>(x)"), [(1, 3, 9, 9)]),
    "SAME as pads": (
        picture('y = Conv<«auto_pad="SAME_UPPER"|pads=[0,0,1,1]», strides=[2,2]>(x, w)', KERNEL), [(1, 3, 9, 9)]),
    "one remainder of eight": (
        picture("y = MaxPool<kernel_shape=[8,8], strides=[8,8], pads=[0,0,0,«3|2»]>(x)"), [(1, 3, 8, 13)]),
    "end pads dropped, deep down": (
        picture(f"{POOLED} d = MaxPool<kernel_shape=[4,4], strides=[4,4]>(c) "
                "y = Conv<pads=«[1,1,1,1]|[1,1,0,0]», strides=[2,2]>(d, w)", KERNEL), [(1, 3, 24, 24)]),
    "Resize by scales": (
        picture(f"{POOLED} s = Shape(x) u = Resize(c,,«,s|#[1.0,1.0,2.0,2.0]») y = Add(u, x)"), [(1, 3, 9, 9)]),
    "height for width": (
        "g (float[N,3,S,S] x) => (float[?,?,?] y) { s = Shape(x) h = Gather(s, «#[2]|#[3]») "
        "t = Concat<axis=0>(#[0], h, #[-1]) y = Reshape(x, t) }", [(1, 3, 4, 2)]),
    "Slice end": (sequence("y = Slice(x, #[0], «#[512]|#[511]», #[1])"), [(1, 512, 4)]),
    "Slice start from the back": (sequence("y = Slice(x, «#[-512]|#[-256]», #[9999999999], #[1])"), [(1, 300, 4)]),
    "Slice added": (sequence("r = Relu(x) «y = Neg(r)|c = Slice(r, #[0], #[3000], #[1]) y = Neg(c)»"), [(1, 3001, 4)]),
    "Slice of the batch": (sequence("«y = Neg(x)|c = Slice(x, #[0], #[8], #[0]) y = Neg(c)»"), [(9, 2, 4)]),
    "Slice in a function": (FUNCTION, [(1, 201, 4)]),
    "cap on an area": (
        picture("f = Reshape(x, #[0,3,1,-1]) y = Slice(f, #[0], «#[90000]|#[80000]», #[3])"), [(1, 3, 300, 300)]),
    "cap after an unproven size": (
        picture("c = Resize(x,,#[1.0,1.0,0.7,0.7]) y = Slice(c, #[0], «#[400]|#[399]», #[3])"), [(1, 3, 8, 600)]),
    "top k": (sequence("l = Unsqueeze(n, #[0]) k = Min(l, «#[300]|#[100]») y, i = TopK<axis=1>(x, k)"), [(1, 101, 4)]),
    "bound on a whole shape": (
        picture("s = Shape(x) t = Min(s, «#[99,3,640,640]|#[99,3,640,512]») y = Resize(x,,,t)"), [(1, 3, 8, 513)]),
    "one size singled out": (sequence("«y = Neg(x)|e = Equal(n, #77) m = Neg(x) y = Where(e, x, m)»"), [(1, 77, 4)]),
    "a quotient compared": (
        sequence("q = Div(n, #512) e = Greater(q, «#1|#2») m = Neg(x) y = Where(e, x, m)"), [(1, 1024, 4)]),
    "a falling quantity": (
        sequence("q = Sub(#400, n) e = Greater(q, «#50|#51») m = Neg(x) y = Where(e, x, m)"), [(1, 349, 4)]),
    "size narrowed": (
        sequence("«|b = Cast<to=2>(n)» f = Cast<to=1>(«n|b») y = Mul(x, f)"), [(1, 256, 4)]),
    "positions wrapped": (
        sequence(f"{POSITIONS} «|r = Mod(column, #1000)» f = Cast<to=1>(«column|r») y = Add(x, f)"), [(1, 1001, 4)]),
    "window by one": (
        sequence(f"{POSITIONS} {SCORES} d = Sub(column, p) visible = «Less|LessOrEqual»(d, #128) {ATTEND}"),
        [(1, 129, 4)]),
    "window dropped": (
        sequence(f"{POSITIONS} {SCORES} low = Sub(column, #100) near = Greater(p, low) causal = LessOrEqual(p, column) "
                 f"visible = «And(causal, near)|Identity(causal)» {ATTEND}"), [(1, 101, 4)]),
    "Trilu": (sequence(f"{SCORES} y = Trilu(a, «#-200|#-201»)"), [(1, 202, 4)]),
    "Attention's window": (
        "g (float[N,2,S,4] x) => (float[?,?,?,?] y) { y = Attention<is_causal=1«, left_window_size=90|»>(x, x, x) }",
        [(1, 2, 99, 4)], 25),
    "table cut": (
        sequence("l = Unsqueeze(n, #[0]) «|c = Slice(w, #[0], #[500])» p = Slice(«w|c», #[0], l) y = Add(x, p)",
                 ", float[512,4] w"), [(1, 501, 4)]),
    "If's condition": (sequence(BRANCH % ("«#256|#512»", "#0.5")), [(1, 257, 4)]),
    "a branch for long inputs": (sequence(BRANCH % ("#256", "«#0.5|#0.6»")), [(1, 257, 4)]),
    "Loop's most trips": (
        sequence(LOOP % ("«#300|#200»", "j = Add(i, #1) still = Less(j, n) next = Add(state, #1.0)")), [(1, 201, 4)]),
    "a late iteration": (
        sequence(LOOP % ("n", "still = Identity(going) l = Less(i, «#60|#61») f = Cast<to=1>(l) next = Add(state, f)")),
        [(1, 61, 4)]),
    "Squeeze with no axes": (
        sequence("m = ReduceMax<axes=[2]>(x) y = Squeeze(m«, #[2]|»)", output="float[?,?]"), [(2, 1, 4)]),
    "a broadcast dropped": (
        "g (float[N,4] x, float[M,4] z) => (float[?,4] y) { «y = Add(x, z)|"
        "a = Unsqueeze(x, #[0]) b = Unsqueeze(z, #[0]) c = Concat<axis=0>(a, b) y = ReduceSum<keepdims=0>(c, #[0])» }",
        [(3, 4), (1, 4)]),
    "empty cache": (
        CACHED % "«y = Neg(seen)|l = Gather<axis=1>(past_key, #[-1]) z = Mul(l, #0.0) y = Sub(z, seen)»",
        [(1, 2, 4), (1, 0, 4), (1, 2)]),
    "cache cut": (
        CACHED % "y = Slice(seen, «#[-4096]|#[-2048]», #[9999999999], #[1])", [(1, 1, 4), (1, 2048, 4), (1, 2049)]),
    "cap on what was selected": (SELECTED % "y = Slice(kept, #[0], «#[300]|#[100]»)", [(400, 4)]),
    "nothing selected": (
        SELECTED % "«y = Neg(kept)|l = Gather(kept, #[0]) z = Mul(l, #0.0) y = Sub(z, kept)»", [(0, 4)]),
    "NMS cap": (
        "g (float[1,B,4] x, float[1,1,B] z) => (int64[?,3] y) { y = NonMaxSuppression(x, z, «#[300]|#[100]», #[0.5]) }",
        [(1, 900, 4), (1, 1, 900)]),
}  # fmt: skip

RIGHT = {
    "windows larger than the input": picture("y = AveragePool<kernel_shape=[2,2], count_include_pad=«0|1»>(x)"),
    "Reshape target made constant": sequence(
        "«b = Slice(s, #[0], #[2]) t = Concat<axis=0>(b, #[2,2]) y = Reshape(x, t)|y = Reshape(x, #[0,-1,2,2])»",
        output="float[?,?,?,?]"),
    "SAME as pads, at a stride of 1": picture('y = Conv<«auto_pad="SAME_UPPER"|pads=[1,1,1,1]»>(x, w)', KERNEL),
    "Pad folded into Conv": picture(
        "«p = Pad(x, #[0,0,1,1,0,0,1,1]) y = Conv<|y = Conv<pads=[1,1,1,1],» strides=[2,2]>(«p|x», w)", KERNEL),
    "odd sizes that the model refuses": picture(
        "b = SpaceToDepth<blocksize=2>(x) c = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=«1|0»>(x) "
        "y = Concat<axis=1>(b, c)"),
    "a cap past the position table": sequence(
        "p = Range(#0, n, #1) e = Gather(w, p) a = Add(x, e) «c = Slice(a, #[0], #[100], #[1])|» y = Neg(«c|a»)",
        ", float[64,4] w"),
    "a cap past an earlier one": sequence(
        "a = Slice(x, #[0], #[50], #[1]) r = Relu(a) y = Slice(r, #[0], «#[100]|#[200]», #[1])"),
    "a window spelled otherwise": sequence(
        f"{POSITIONS} {SCORES} d = Sub(column, p) visible = «Less(d, #128)|LessOrEqual(d, #127)» {ATTEND}"),
    "a Slice to a far end dropped": sequence("«c = Slice(x, #[0], #[1000000000], #[1])|» y = Neg(«c|x»)"),
    "a condition spelled otherwise": sequence(
        BRANCH.replace("Greater", "«Greater|GreaterOrEqual»") % ("«#256|#257»", "#0.5")),
}  # fmt: skip


@pytest.mark.parametrize("name", WRONG)
def test_an_edit_that_shows_only_at_some_sizes_fails(name):
    text, shapes, *opset = WRONG[name]
    before, after = pair(text, *opset)
    assert runtime_differs(before, after, shapes)
    report = surgery.compare(before, after)
    assert report.verdict == "fail", report.reason


@pytest.mark.parametrize("name", RIGHT)
def test_an_edit_that_holds_at_every_size_that_the_model_takes_passes(name):
    report = surgery.compare(*pair(RIGHT[name]))
    assert report.verdict == "pass", report.reason


def test_a_failure_names_the_input_sizes_at_which_it_shows():
    report = surgery.compare(*pair(WRONG["Slice end"][0]))
    assert "inputs of shape 'x' [1, 512, 4]" in str(report.to_dict()["first_failure"])


@pytest.mark.parametrize(("longest", "verdict"), [(511, "pass"), (600, "fail")])
def test_only_sizes_within_the_users_range_count(longest, verdict):
    text = WRONG["one size singled out"][0].replace("#77", "#555")
    shapes = {"x": [[1, 2, 4], [1, 16, 4], [2, longest, 4]]}
    assert surgery.compare(*pair(text), shapes=shapes).verdict == verdict


def test_a_tolerance_that_excuses_a_small_change_does_not_excuse_a_cap():
    text = sequence("«y = Mul(x, #2.0)|c = Slice(x, #[0], #[300], #[1]) y = Mul(c, #2.01)»")
    assert surgery.compare(*pair(text), tolerance=0.02).verdict == "fail"


def test_a_window_too_large_to_run_is_named_and_inconclusive():
    report = surgery.compare(*pair(WRONG["window by one"][0].replace("#128", "#100000")))
    assert report.verdict == "inconclusive"
    assert "sizes around 100000" in report.reason


def test_given_inputs_of_one_size_do_not_hide_a_baked_size():
    text = sequence("«y = ReduceMean<axes=[1]>(x)|t = ReduceSum(x, #[1]) y = Div(t, #6.0)»")
    feed = {"x": np.random.default_rng(0).standard_normal((1, 6, 4), np.float32)}
    assert surgery.compare(*pair(text), inputs=feed).verdict == "fail"


def test_a_model_fixed_to_the_size_of_the_given_inputs_passes():
    text = "g (float[1,«S|6»,4] x) => (float[1,?] y) { y = Reshape(x, «#[1,-1]|#[1,24]») }"
    feed = {"x": np.random.default_rng(0).standard_normal((1, 6, 4), np.float32)}
    assert surgery.compare(*pair(text), inputs=feed).verdict == "pass"


def test_a_rule_that_drops_a_cap_fails_as_a_step():
    @surgery.rule(surgery.op.Slice(*map(surgery.var, ("x", "start", "end", "axes"))), name="uncut")
    def uncut(match, build, x, start, end, axes):
        return build.op.Identity(x) if match.root.param("axes") == [1] else None

    editor = surgery.open(pair(WRONG["Slice added"][0])[1], rules=uncut)
    assert editor.approve_all("uncut")
    report = editor.parity()
    assert report.verdict == "fail"
    assert "'x' [1, 3001, 4]" in str(report.to_dict()["first_failure"])


def test_inputs_of_a_region_that_are_computed_from_each_other_stay_consistent():
    text = sequence("on = Greater(x, #0.0) a = NonZero(on) b = NonZero(on) y = Add(a, b)", output="int64[3,?]")
    editor = surgery.open(pair(text)[0])
    assert editor.approve_all()
    assert editor.parity().verdict == "pass"


def test_masked_scores_that_are_zeroed_at_a_large_batch_fail_though_a_softmax_follows():
    before, after = pair("""g (float[B,8] x, int64[B,8] attention_mask) => (float[B,8] y) {
        shown = Cast<to=9>(attention_mask) scores = Where(shown, x, #-100000.0)
        «kept = Identity(scores)|s = Shape(x) n = Gather(s, #0) many = Greater(n, #40) kept = Where(many, #0.0, scores)»
        y = Softmax(kept) }""")
    assert runtime_differs(before, after, [(41, 8), (41, 8)])
    assert surgery.compare(before, after).verdict == "fail"

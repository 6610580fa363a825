"""`surgery.compare`: wrong edits fail at the right place, and right ones pass."""

import numpy as np
import onnx
import pytest

import surgery
from tests.parity.models import BLIND, BRANCHES, LOOP, first_failure, norm
from tests.text_models import model


def compare(text, old, new, **options):
    assert old in text
    return surgery.compare(model(text, **options), model(text.replace(old, new), **options))


def with_lying_names(proto):
    names = [node.output[0] for node in proto.graph.node[:-1]]
    other = dict(zip(names, names[::-1], strict=True))
    for node in proto.graph.node:
        node.name = ""
        node.input[:], node.output[:] = ([other.get(name, name) for name in side] for side in (node.input, node.output))
    return proto


@pytest.mark.parametrize(
    ("old", "new", "node"),
    [
        ("eps = {1e-6}", "eps = {2e-6}", "epsilon"),
        ("alpha=0.2", "alpha=0.2002", "gate"),
        ("Sub(h, m)", "Sub(m, h)", "centre"),
        ("Add(p, b1)", "Identity(p)", "bias"),
        ("v = ReduceMean<axes=[-1]>", "v = ReduceMean<axes=[1]>", "variance"),
        ("r = Sqrt(e)", "z = Sqrt(e)  half = Cast<to=10>(z)  r = Cast<to=1>(half)", "root"),
    ],
)
def test_a_fault_is_located_though_names_lie(old, new, node):
    failure = first_failure(surgery.compare(norm(), with_lying_names(norm(old, new))))
    assert len(failure["nodes"]) <= 4
    assert failure["nodes"][:1] == [node] or (node == "root" and len(failure["edited_nodes"]) == 2)


def test_a_small_fault_is_found_where_the_outputs_drown_it():
    report = surgery.compare(norm(), norm("eps = {1e-6}", "eps = {2e-6}"))
    assert [output.verdict for output in report.outputs] == ["pass"]
    assert report.verdict == "fail"
    assert "first part at Add 'epsilon'" in report.reason


def test_one_changed_number_counts_however_little_it_moves():
    text = """g (float[N,2,3] x) => (float[N,2,3] y) <float[2] g = {1, 2}, float[2] v = {30, 50}> {
      [norm] n = BatchNormalization<epsilon=1e-5>(x, g, g, g, v)  y = Relu(n) }"""
    report = compare(text, "1e-5", "1e-4")
    assert 0 < first_failure(report)["error"] < 1e-5
    assert "epsilon of BatchNormalization 'norm' went from 1e-05 to 0.0001" in report.reason
    assert compare(text, "<epsilon=1e-5>", "").verdict == "pass"
    assert surgery.compare(norm(), norm("alpha=0.2", "alpha=0.2000001")).verdict == "pass"


def fused_norm(epsilon):
    proto = norm()
    nodes = list(proto.graph.node)
    fused = onnx.helper.make_node("LayerNormalization", ["h", "ones"], ["n"], "fused", epsilon=epsilon)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(8, np.float32), "ones"))
    del proto.graph.node[:]
    proto.graph.node.extend([*nodes[:2], fused, *nodes[9:]])
    return with_lying_names(proto)


def test_another_tools_fusion_passes_unless_its_epsilon_is_wrong():
    report = surgery.compare(norm(), fused_norm(1e-6))
    assert (report.verdict, report.basis, len(report.steps)) == ("pass", ["outputs", "steps"], 1)
    assert "epsilon" in first_failure(surgery.compare(norm(), fused_norm(1e-5)))["nodes"]


def test_a_difference_that_later_ops_take_back_is_no_fault():
    text = "g (float[N,6] x, float[6,6] w) => (float[N,6] y) <float k = {4.0}> { %s  y = Softmax(c) }"
    plain = model(text % "a = MatMul(x, w)  b = Relu(a)  c = Mul(b, k)", weights="w")
    scaled_first = model(text % "z = Mul(x, k)  a = MatMul(z, w)  c = Relu(a)", weights="w")
    shifted = model(text % "a = MatMul(x, w)  b = Relu(a)  z = Mul(b, k)  c = Sub(z, k)", weights="w")
    assert surgery.compare(plain, scaled_first).verdict == "pass"
    assert surgery.compare(plain, shifted).verdict == "pass"


def test_a_rewrite_may_rely_on_what_its_input_can_be():
    text = "g (float[N,3] x) => (float[N,3] y) { s = Sigmoid(x)  r = Relu(s)  y = Sin(r) }"
    assert compare(text, "r = Relu(s)  y = Sin(r)", "y = Sin(s)").verdict == "pass"


def test_a_clip_that_real_values_never_reach_still_counts():
    text = "g (float[N,3] x) => (float[N,3] y) <float top = {9.0}> { r = Min(x, top)  y = Sin(r) }"
    assert compare(text, "r = Min(x, top)  y = Sin(r)", "y = Sin(x)").verdict == "fail"


def test_integers_that_are_equal_only_because_they_are_constant_prove_nothing():
    text = "g (int64[N] x) => (bool[N] y) <int64 k = {1000}> { y = Less(x, k) }"
    assert compare(text, "Less", "LessOrEqual").verdict == "fail"


def test_a_fault_behind_constant_outputs_is_found():
    assert first_failure(compare(BLIND, "alpha=0.2", "alpha=0.21", weights="w"))["nodes"][0] == "gate"


@pytest.mark.parametrize(
    ("text", "old", "node"), [(BRANCHES, "0.2", "fast_gate"), (BRANCHES, "0.3", "slow_gate"), (LOOP, "0.2", "gate")]
)
def test_a_fault_in_a_subgraph_is_located(text, old, node):
    assert first_failure(compare(text, f"alpha={old}", f"alpha={old}1"))["nodes"] == [node]


HIDDEN = """g (float[N,4] x) => (float[N,4] y) <float magic = {12345.678}, int64[2] flat = {-1, 4}> {
  total = ReduceSum<keepdims=0>(x)  rare = Equal(total, magic)
  y = If(rare) <then_branch = t () => (float[N,4] a) { a = Relu(x) },
                else_branch = e () => (float[N,4] b) { b = Tanh(x) }> }"""


def test_a_branch_that_never_ran_is_said_so():
    wrong = compare(HIDDEN, "Relu", "Abs")
    assert wrong.verdict == "fail"
    assert any("No input reached then_branch" in note for note in wrong.notes)
    without = model("g (float[N,4] x) => (float[N,4] y) { y = Tanh(x) }")
    report = surgery.compare(model(HIDDEN), without)
    assert report.verdict == "inconclusive"
    assert "inputs=" in report.reason


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("(float[N,3] x) => (float[N,3] y) { y = Relu(x)", "(float[N,3] z) => (float[N,3] y) { y = Relu(z)", "inputs"),
        ("y) { y = Relu", "z) { z = Relu", "outputs"),
        ("(float[N,3] x)", "(float[1,3] x)", "float32[1, 3]"),
        ("float[N,3] y) { y = Relu(x)", "float16[N,3] y) { r = Relu(x)  y = Cast<to=10>(r)", "now float16"),
        ("float[N,3] y) { y = Relu(x)", "float[A,B] y) { r = Relu(x)  y = Transpose(r)", "became float32[3, 2]"),
        ("y = Relu(x)", "s = Sqrt(x)  y = Mul(s, s)", "NaN"),
        ("y = Relu(x)", "s = Constant<value_ints=[2, 3]>()  r = Relu(x)  y = Reshape(r, s)", "does not run"),
    ],
)
def test_interface_type_and_shape_come_before_values(old, new, words):
    report = compare("g (float[N,3] x) => (float[N,3] y) { y = Relu(x) }", old, new)
    assert report.verdict == "fail"
    assert words in report.reason


def test_a_file_that_does_not_load_fails(tmp_path):
    onnx.save(norm(), tmp_path / "a.onnx")
    broken = norm()
    broken.graph.value_info.append(onnx.helper.make_tensor_value_info("h", onnx.TensorProto.INT64, None))
    onnx.save(broken, tmp_path / "b.onnx")
    report = surgery.compare(tmp_path / "a.onnx", tmp_path / "b.onnx")
    assert report.verdict == "fail"
    assert "does not load" in report.reason


def test_mask_values_do_not_drown_a_fault():
    text = """g (float[N,8] x, int64[N,8] mask) => (float[N,8] y) <float low = {-3.4e38}, float k = {0.5}> {
      keep = Cast<to=9>(mask)  s = Mul(x, k)  y = Where(keep, s, low) }"""
    assert [output.verdict for output in compare(text, "{0.5}", "{0.501}").outputs] == ["fail"]


def test_random_ops_draw_alike_on_both_sides_and_apart_from_each_other():
    text = """g (float[N,4] x) => (float[N,4] y) {
      a = RandomNormalLike(x)  b = RandomNormalLike(x)  d = Sub(a, b)  y = Add(x, d) }"""
    assert compare(text, "y = Add(x, d)", "y = Sum(d, x)").verdict == "pass"
    assert compare(text, "b = RandomNormalLike(x)", "b = Identity(a)").verdict == "fail"


def test_an_op_that_cannot_run_is_named_and_the_rest_is_checked():
    text = """<ir_version: 8, opset_import: ["" : 17, "acme" : 1]>
    g (float[N,4] x) => (float[N,4] y) { [gate] a = HardSigmoid<alpha=0.2>(x)  [mine] y = acme.Warp(a) }"""
    report = compare(text, "HardSigmoid<alpha=0.2>(x)", "HardSigmoid<alpha=0.2000001>(x)")
    assert report.verdict == "inconclusive"
    assert "Warp" in report.reason
    assert [step.evidence.verdict for step in report.steps] == ["pass"]
    assert any("Warp 'mine' could not run" in note for note in report.notes)
    assert first_failure(compare(text, "alpha=0.2", "alpha=0.3"))["nodes"][0] == "gate"
    assert compare(text, "acme.Warp(a)", "acme.Warp<by=2>(a)").verdict == "inconclusive"


HALF = "g (TYPE[N,16] x, TYPE[16,16] w) => (TYPE[N,16] y) { p = MatMul(x, w)  s = Sigmoid(p)  y = Mul(p, s) }"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "double"])
def test_limits_suit_the_type(dtype):
    text = HALF.replace("TYPE", dtype)
    right = compare(
        text, "s = Sigmoid(p)  y = Mul(p, s)", "n = Neg(p)  s = Sigmoid(n)  q = Mul(p, s)  y = Sub(p, q)", weights="w"
    )
    assert right.verdict == "pass"
    assert right.outputs[0].error > 0
    assert compare(text, "Sigmoid", "Tanh", weights="w").verdict == "fail"


def test_float16_overflows_as_it_would_on_real_hardware():
    text = "g (float16[N,4] x) => (float16[N,4] y) <float k = {60000.0}> { c = Cast<to=10>(k)  y = Identity(x) }"
    report = compare(text, "y = Identity(x)", "big = Mul(x, c)  y = Div(big, c)")
    assert report.verdict == "fail"
    assert report.outputs[0].non_finite[1] > 0


def test_quantised_models_may_flip_a_few_steps_but_not_more():
    text = """g (float[N,4096] x) => (float[N,4096] y) <float s = {0.02}, int8 z = {0},
      float k = {3.0}, float r = {%s}> { %s  q = QuantizeLinear(t, s, z)  y = DequantizeLinear(q, s, z) }"""
    plain = model(text % (0, "t = Div(x, k)"))
    assert surgery.compare(plain, model(text % (0.3333334, "t = Mul(x, r)"))).verdict == "pass"
    assert surgery.compare(plain, model(text % (0.334, "t = Mul(x, r)"))).verdict == "fail"


def test_a_tolerance_is_the_users_and_is_said_so():
    wrong = norm("alpha=0.2", "alpha=0.2002")
    report = surgery.compare(norm(), wrong, tolerance=1e-2)
    assert (report.verdict, report.tolerance) == ("pass", 1e-2)
    assert "tolerance of 0.01 that you set" in report.reason
    with pytest.raises(surgery.SurgeryError, match="tolerance"):
        surgery.compare(norm(), wrong, tolerance=float("nan"))


def test_the_type_audit_finds_a_narrowed_result():
    text = "g (float16[N,4] guess, float[N,4] target) => (float[N,4] y) { %s }"
    wide = model(text % "g = Cast<to=1>(guess)  d = Sub(g, target)  y = Abs(d)")
    narrow = model(text % "t = Cast<to=10>(target)  d = Sub(guess, t)  a = Abs(d)  y = Cast<to=1>(a)")
    report = surgery.compare(wide, narrow)
    assert report.verdict == "fail"
    assert [(note.kind, note.tensor, note.text) for note in report.types] == [
        ("changed", "d", "float32 became float16"),
        ("narrowed", "d", "Sub of float16 and float32 gives float16"),
    ]
    assert not surgery.compare(wide, wide).types


def test_a_loop_that_may_not_run_at_all_agrees_with_itself(tmp_path):
    text = """g (bool go, float[1] x) => (float[1] y, float[T,1] trail) <int64 trips = {3}> {
      y, trail = Loop(trips, go, x) <body = b (int64 i, bool c, float[1] s) => (bool d, float[1] t, float[1] u) {
        d = Identity(c)  t = Sin(s)  u = Cos(s) }> }"""
    onnx.save(model(text), path := tmp_path / "loop.onnx")
    assert surgery.compare(path, path).verdict == "pass"


def test_swapped_outputs_are_named_as_a_change_of_wiring():
    text = "g (float[8] x, float[8] z) => (float[8] a, float[8] b) {{ {} = Identity(x) {} = Identity(z) }}"
    report = surgery.compare(model(text.format("a", "b")), model(text.format("b", "a")))
    assert report.verdict == "fail"
    assert "first part at a change of wiring" in report.reason

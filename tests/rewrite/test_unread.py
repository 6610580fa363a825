"""What a rule has not read, it may not drop."""

import numpy as np
import pytest
from onnx import helper

import surgery
from surgery import const, op, optional, rule, var
from surgery.rules.recognise.queries import attributes_of
from tests.judge import same, same_results
from tests.text_models import model, ops

x = var("x")


def outcome(original, pattern, function):
    """The reason of the rule's near miss, or None once its one proposal has kept the results."""
    editor = surgery.open(original, rules=rule(pattern, name="mine")(function))
    reasons = [miss.reason for miss in editor.near_misses if miss.rule == "mine"]
    proposals = [each for each in editor.proposals if each.rule == "mine"]
    assert (editor.rule_errors, len(reasons) + len(proposals)) == ({}, 1)
    if reasons:
        return reasons[0]
    editor.approve(proposals[0])
    assert same(original, editor.to_proto()) is None
    return None


def log_softmax(attributes):
    return model(f"g (float[3,3] x) => (float[3,3] y) {{ [soft] s = Softmax {attributes} (x)  y = Log (s) }}")


LOG_SOFTMAX = op.Log(op.Softmax(x).named("s"))


def forgets(match, build, x):
    return build.op.LogSoftmax(x)


def lists_all(match, build, x, s):
    assert attributes_of(s.node)
    return build.op.LogSoftmax(x)


def copies_in_vain(match, build, x, s):
    build.copy([s])
    return build.op.LogSoftmax(x)


@pytest.mark.parametrize("function", [forgets, lists_all, copies_in_vain])
def test_a_lost_attribute_is_a_near_miss_that_says_how_to_read_it(function):
    reason = outcome(log_softmax("<axis = 0>"), LOG_SOFTMAX, function)
    assert "attribute axis of soft" in reason
    assert ".param('axis')" in reason


def test_an_alternative_that_did_not_fit_has_read_nothing():
    assert "axis" in outcome(log_softmax("<axis = 0>"), op.Log(op.Softmax(x, axis=1) | op.Softmax(x)), forgets)


@pytest.mark.parametrize("attributes", ["", "<axis = -1>", "<axis = 1>"])
def test_a_default_need_not_be_read(attributes):
    assert outcome(log_softmax(attributes), LOG_SOFTMAX, forgets) is None


@pytest.mark.parametrize(
    "function",
    [
        lambda match, build, x, s: build.op.LogSoftmax(x, axis=s.param("axis") - 2),
        lambda match, build, x, s: build.op.LogSoftmax(x, **attributes_of(s.node)),
        lambda match, build: build.fuse("Both"),
    ],
)
def test_an_attribute_may_be_read_or_passed_on(function):
    assert outcome(log_softmax("<axis = 0>"), LOG_SOFTMAX, function) is None


def test_a_rule_that_sees_through_a_function_must_read_what_is_inside():
    both = rule(LOG_SOFTMAX, name="both")(lambda match, build: build.fuse("Both"))
    editor = surgery.open(log_softmax("<axis = 0>"), rules=both)
    editor.approve_all("both")
    fused = editor.to_proto()
    text = "g (float[3,3] x) => (float[3,3] z) { z = Exp (y) }"
    fused.graph.node.extend(model(text).graph.node)
    fused.graph.output[0].name = "z"
    reason = outcome(fused, op.Exp(LOG_SOFTMAX), lambda match, build, x: build.op.Softmax(x))
    assert "attribute axis of the Softmax inside" in reason


def convolution(attributes="", bias=""):
    inputs = "float[1,2,4,4] x, float[2,2,1,1] w, float[2] b"
    text = f"g ({inputs}) => (float[1,2,4,4] y) {{ [conv] c = Conv {attributes} (x, w{bias})  y = Neg (c) }}"
    return model(text, weights="w b")


def negated(match, build, x, w):
    return build.op.Conv(x, build.weight(-w.array))


@pytest.mark.parametrize("rest", [..., optional(const("b"))])
def test_a_lost_optional_input_is_a_near_miss(rest):
    assert "input B of conv" in outcome(convolution(bias=", b"), -op.Conv(x, const("w"), rest), negated)


def test_an_integer_input_counts_as_read_only_if_the_pattern_lists_it():
    original = model("""g (float[2,3] x) => (float[2,3] y) <int64[1] a = {0}, int64[1] b = {9}, int64[1] c = {1}> {
      y = Slice (x, a, b, c) }""")
    bounds = (x, var("starts"), var("ends"))
    assert outcome(original, op.Slice(*bounds, var("axes")), lambda match, build, x: x) is None
    assert "input axes" in outcome(original, op.Slice(*bounds), lambda match, build, x: x)


def test_defaults_that_exporters_write_out_need_not_be_read():
    written = "<strides = [1, 1], dilations = [1, 1], pads = [0, 0, 0, 0], kernel_shape = [1, 1], group = 1>"
    assert outcome(convolution(written), -op.Conv(x, const("w")), negated) is None


def test_an_op_that_the_replacement_still_reads_loses_nothing():
    pattern = op.Log(op.Softmax(x).named("s"))
    assert outcome(log_softmax("<axis = 0>"), pattern, lambda m, build, s: build.op.Log(build.op.Abs(s))) is None


def test_a_narrowing_cast_must_be_read_and_one_to_the_results_type_need_not():
    there_and_back = model("g (float[3] x) => (float[3] y) { h = Cast <to = 10> (x)  y = Cast <to = 1> (h) }")
    assert "attribute to" in outcome(there_and_back, op.Cast(op.Cast(x)), lambda match, build, x: x)
    text = (
        "g (float[3] x) => (float[3] y) <float z = {0}> { p = Greater (x, z)  f = Cast <to = 1> (p)  y = Mul (f, x) }"
    )
    assert outcome(model(text), op.Cast(op.Greater(x, 0)) * x, lambda match, build, x: build.op.Relu(x)) is None


def test_a_further_output_that_is_read_keeps_its_node():
    text = "g (float[1,1,4] x) => (float[1,1,4] y, int64[1,1,4] i) { y, i = MaxPool <kernel_shape = [1]> (x) }"
    assert "also an output" in outcome(model(text), op.MaxPool(x, kernel_shape=[1]), lambda match, build, x: x)


@pytest.mark.parametrize(
    ("nodes", "weights", "refusing"),
    [
        ("[odd] s = Sigmoid (x)  y = Mul (x, s)", "", "silu"),
        ("[odd] s = Identity (x)  y = Relu (s)", "", "no-op"),
        ("[odd] c = Conv (x, w)  y = Mul (c, k)", "w k", "fold-scale"),
    ],
)
def test_an_attribute_that_no_schema_knows_stops_a_built_in_rule(nodes, weights, refusing):
    inputs = "float[1,2,4] x, float[2,2,1] w, float[2,1] k"
    original = model(f"g ({inputs}) => (float[1,2,4] y) {{ {nodes} }}", weights=weights)
    original.graph.node[0].attribute.append(helper.make_attribute("future", 1))
    editor = surgery.open(original)
    (miss,) = [miss for miss in editor.near_misses if miss.rule == refusing]
    assert (miss.culprit, "attribute future" in miss.reason, editor.rule_errors) == ("odd", True, {})


def test_dead_code_goes_with_all_its_attributes():
    original = model("g (float[3,3] x) => (float[3,3] y) { s = Softmax <axis = 0> (x)  y = Relu (x) }")
    editor = surgery.open(original)
    editor.approve_all()
    assert ops(editor.to_proto()) == ["Relu"]


def test_the_epsilon_of_onnx_runtimes_own_layer_norm_goes_into_the_fused_kernel():
    text = """g (float[2,3,4] a, float[2,3,4] b, float[4] scale, float[4] shift) => (float[2,3,4] y) {
      s = Add (a, b)  y = LayerNormalization (s, scale, shift) }"""
    original = model(text, opset=12, weights="scale shift")
    editor = surgery.open(original, target="onnxruntime")
    editor.approve_all()
    (node,) = editor.to_proto().graph.node
    assert (node.op_type, node.attribute[0].f) == ("SkipLayerNormalization", np.float32(1e-5))
    assert same_results(original, editor.to_proto()) is None

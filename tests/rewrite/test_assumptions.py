"""A change says what it rests on."""

import pytest

import surgery
from tests.rules.test_cases import CASES, load
from tests.targets.test_onnxruntime import masked
from tests.text_models import model

SEQ = "the sizes named 'seq' in 'src' and 'tgt' are equal"


def assumed(original, **options):
    editor = surgery.open(original, **options)
    assert editor.approve_all()
    return {clause for step in editor.steps for change in step.changes for clause in change.assumptions}


def two_inputs(nodes):
    return model(f"""g (float[seq,8] src, float[seq,8] tgt) => (float[?,?] y)
      <int64[1] zero = {{0}}, int64[1] rest = {{-1}}> {{ {nodes} }}""")


@pytest.mark.parametrize(
    "nodes",
    [
        "n = Shape <end = 1> (tgt)  k = Slice (src, zero, n, zero)  y = Tanh (k)",
        "n = Shape (tgt)  r = Relu (src)  k = Expand (r, n)  y = Tanh (k)",
        "a = Shape (src)  b = Shape (tgt)  p = ConstantOfShape (a)  q = ConstantOfShape (b)  y = Sub (p, q)",
        "a = Shape (src)  b = Shape (tgt)  d = Sub (a, b)  p = Concat <axis = 0> (d, d)  y = Pad (src, p)",
    ],
)
def test_a_proof_from_one_name_in_two_inputs_is_stated(nodes):
    assert assumed(two_inputs(nodes)) == {SEQ}


@pytest.mark.parametrize(
    "nodes",
    [
        "n = Shape <end = 1> (src)  k = Slice (src, zero, n, zero)  y = Add (k, tgt)",
        "t = Add (src, tgt)  s = Sigmoid (t)  y = Mul (t, s)",
    ],
)
def test_a_proof_that_compares_no_two_inputs_assumes_nothing(nodes):
    assert assumed(two_inputs(nodes)) == set()


def test_onnx_runtimes_padding_mask_must_hold_0_and_1():
    assert "'mask' holds only 0 and 1" in assumed(masked("lowest"), target="onnxruntime")
    assert "'mask' holds only 0 and 1" not in assumed(masked("lowest"))


def test_a_small_fill_that_becomes_an_added_mask_must_lie_below_the_scores():
    original = load(CASES["attention-scores_that_a_shape_reads"])
    assert any("far above -10000" in clause for clause in assumed(original, opset=23))
    assert not any("far above" in clause for clause in assumed(original))


def test_a_new_op_that_fails_on_an_empty_tensor_is_stated():
    original, clause = load(CASES["attention-cross"]), "no dynamic size is 0 at the rewritten nodes"
    assert clause in assumed(original, opset=23)
    assert clause not in assumed(original)
    assert assumed(load(CASES["layout-transpose_that_moves_only_a_unit_axis"])) == {clause}


def test_lp_normalization_differs_on_a_vector_of_zeros():
    (clause,) = assumed(load(CASES["norms-l2_norm_without_epsilon"]))
    assert "all zeros" in clause

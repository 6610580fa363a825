"""Composite ops come apart, by hand or on the way down to an older opset."""

import pytest

import surgery
from tests.judge import same
from tests.text_models import model, ops

SAME = "(float[N,4,6] x{}) => (float[N,4,6] y) {} {{ y = {} }}".format
COMPOSITES = {
    "LayerNormalization": (17, SAME(", float[6] w, float[6] b", "", "LayerNormalization(x, w, b)")),
    "LayerNormalization, two axes and its mean": (
        18,
        """(float[N,4,6] x, float[4,6] w) => (float[N,4,6] y, float[N,1,1] m) {
            y, m = LayerNormalization <axis = 1, epsilon = 0.01> (x, w) }""",
    ),
    "RMSNormalization": (23, SAME(", float[6] w", "", "RMSNormalization(x, w)")),
    "GroupNormalization": (21, SAME(", float[4] w, float[4] b", "", "GroupNormalization <num_groups = 2> (x, w, b)")),
    "Gelu": (20, SAME("", "", "Gelu(x)")),
    "Gelu, tanh": (20, SAME("", "", 'Gelu <approximate = "tanh"> (x)')),
    "HardSwish": (14, SAME("", "", "HardSwish(x)")),
    "Mish": (18, SAME("", "", "Mish(x)")),
    "Swish": (24, SAME("", "", "Swish <alpha = 1.7> (x)")),
    "Trilu": (14, SAME("", "<int64 k = {1}>", "Trilu <upper = 0> (x, k)")),
    "Attention": (23, "(float[N,2,5,4] x) => (float[N,2,5,4] y) { y = Attention <is_causal = 1> (x, x, x) }"),
}
BRANCHES = """If(go) <then_branch = t () => (float[N,4,6] p) { p = Gelu(x) },
                      else_branch = e () => (float[N,4,6] q) { q = Mish(x) }>"""
CHANGED = {
    "Softmax over an inner axis": (13, SAME("", "", "Softmax <axis = 1> (x)")),
    "Softmax by default": (13, SAME("", "", "Softmax(x)")),
    "axes": (18, "(float[N,4] x) => (float[N] y) <int64[1] a = {1}> { m = ReduceMax(x, a)  y = Squeeze(m, a) }"),
    "an uneven Split": (18, "(float[5] x) => (float[3] y, float[2] z) { y, z = Split <num_outputs = 2> (x) }"),
    "part of a Shape": (15, "(float[N,4,6] x) => (int64[2] y) { y = Shape <end = -1> (x) }"),
    "allowzero": (14, SAME("", "<int64[3] a = {-1, 4, 6}>", "Reshape <allowzero = 1> (x, a)")),
    "Resize without roi": (19, "(float[N,6] x) => (float[N,12] y) <float[2] s = {1, 2}> { y = Resize(x, , s) }"),
    "in a branch": (20, SAME(", bool go", "", BRANCHES)),
}


def case(name):
    opset, text = (COMPOSITES | CHANGED)[name]
    return model(f"net {text}", opset=opset, weights=" ".join(w for w in "wb" if f"] {w}" in text))


@pytest.mark.parametrize("name", COMPOSITES)
def test_expand(name):
    editor = surgery.open(original := case(name))
    editor.expand("y")
    assert original.graph.node[0].op_type not in ops(editor.to_proto())
    assert same(original, editor.to_proto()) is None


@pytest.mark.parametrize("name", COMPOSITES | CHANGED)
@pytest.mark.parametrize("opset", [11, 13])
def test_a_lower_opset(name, opset):
    editor = surgery.open(original := case(name), opset=opset)
    assert editor.to_proto().opset_import[0].version == opset
    assert same(original, editor.to_proto()) is None


def test_what_came_apart_is_offered_as_a_block_again():
    editor = surgery.open(case("LayerNormalization"), opset=13)
    assert "layer-norm" in [proposal.rule for proposal in editor.proposals]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(float[2,3] x, int64[1] a) => (float[?,?] y) { [mean] y = ReduceMean(x, a) }", "'mean' computes its axes"),
        ("(int32[2] x) => (int32[2] y) { [flip] y = BitwiseNot(x) }", "'flip' is not made of other ops.*opset 18"),
    ],
)
def test_what_has_no_older_form_is_named(text, message):
    with pytest.raises(surgery.SurgeryError, match=message):
        surgery.open(model(f"net {text}", opset=18), opset=13)

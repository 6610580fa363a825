"""Blocks that are exported as a vendor's op, and checked by their bodies."""

import numpy as np
import onnx
import pytest

import surgery
from surgery import Target, op, rule, scalar, var
from tests import corpus
from tests.judge import same
from tests.targets.models import encoder, section
from tests.text_models import model

SE = {"SqueezeExcitation": "vendor::se_block"}
# What the vendor's kernel computes, to run an export with.
KERNEL = """
    <domain: "vendor", opset_import: ["" : 13]>
    se_block <activation, gate, gate_alpha, gate_beta> (x, w1, b1, w2, b2) => (y) {
        m = GlobalAveragePool(x)  a = Conv(m, w1, b1)  r = Relu(a)  c = Conv(r, w2, b2)
        g = HardSigmoid<alpha: float = @gate_alpha, beta: float = @gate_beta>(c)  y = Mul(x, g)
    }"""


def residual_se():
    """Its first layer has no bias, and a residual sum follows."""
    text = """g (float[1,4,5,5] x, float[2,4,1,1] w1, float[4,2,1,1] w2, float[4] b2) => (float[1,4,5,5] y) {
        m = GlobalAveragePool(x)  a = Conv(m, w1)  r = Relu(a)  c = Conv(r, w2, b2)
        g = HardSigmoid<alpha=0.25>(c)  s = Mul(x, g)  y = Add(x, s)
    }"""
    return model(text, opset=13, weights="w1 w2 b2")


def exported(editor, folder, **options):
    editor.approve_all()
    report = editor.export(folder / "m.onnx", **options)
    assert (report.verdict, list(editor.obstacles), editor.rule_errors) == ("pass", [], {})
    onnx.checker.check_model(written := onnx.load(folder / "m.onnx"), full_check=True)
    assert not written.functions
    return written, section(report, "Plugins")


def attributes(node):
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


@pytest.mark.parametrize("already_fused", [False, True])
def test_a_built_in_block_is_one_op_that_the_vendors_kernel_runs(tmp_path, already_fused):
    source = surgery.open(residual_se())
    if already_fused:
        source.approve_all()
    editor = surgery.open(source.to_proto(), target=Target("npu", ["Add"], ir_version=7, plugins=SE))
    written, said = exported(editor, tmp_path, inline=True)
    block, residual = written.graph.node
    assert (block.domain, block.op_type, residual.op_type, written.ir_version) == ("vendor", "se_block", "Add", 7)
    assert list(block.input) == ["x", "w1", "", "w2", "b2"]
    assert [info.name for info in written.graph.value_info] == list(block.output)
    assert "The plugin itself was not run" in said.text
    written.functions.append(onnx.parser.parse_function(KERNEL))
    written.ir_version = 8
    assert same(residual_se(), written) is None


def test_without_a_plugin_the_gate_is_lowered_in_a_step_of_its_own():
    editor = surgery.open(residual_se(), target=Target("npu", "GlobalAveragePool Conv Relu Mul Add Clip"))
    assert editor.approve_all()[0].rule == "lower-hard-sigmoid"
    assert (editor.parity().verdict, list(editor.obstacles)) == ("pass", [])


def test_the_target_names_the_attributes(tmp_path):
    plugin = {"op": "vendor::se_block", "attributes": {"slope": "$gate_alpha", "cores": [0, 1], "mode": "fast"}}
    editor = surgery.open(residual_se(), target=Target("npu", plugins={"squeeze-excitation": plugin}))
    assert "plugin vendor::se_block" in editor.proposals[0].becomes
    written, _ = exported(editor, tmp_path)
    assert attributes(written.graph.node[0]) == {"slope": 0.25, "cores": [0, 1], "mode": b"fast"}


def test_an_attribute_that_the_block_lacks_is_a_near_miss():
    plugin = {"op": "vendor::se_block", "attributes": {"slope": "$gate_alfa"}}
    (miss,) = surgery.open(residual_se(), target=Target("npu", plugins={"SqueezeExcitation": plugin})).near_misses
    assert "($gate_alpha)" in miss.reason


def two_scaled_sums():
    return model("""g (float[2,3] x, float[2,3] z) => (float[2,3] s, float[2,3] a, float[2,3] y)
        <float two = {2}, float three = {3}> { s = Add(x, z)  a = Mul(s, two)  t = Add(a, z)  y = Mul(t, three) }""")


def scaled_sum(*, stating_its_factor=True, wrong=False):
    @rule(op.Mul(op.Add(var("x"), var("z")).named("total"), scalar("factor")), name="scaled-sum")
    def fuse(match, build, x, z, total, factor):
        match.expect(not match.root.node.domain)
        added = build.op.Add(x, z)
        results = added, build.op.Mul(added, factor.scalar + wrong)
        stated = {"factor": factor.scalar} if stating_its_factor else {}
        return dict(zip((total, match.root), build.fuse_many("ScaledSum", results, x=x, z=z, **stated), strict=True))

    return fuse


def test_the_users_own_block_has_attributes_and_several_outputs(tmp_path):
    target = Target("npu", [], plugins={"ScaledSum": "acme::scaled_sum"})
    written, said = exported(surgery.open(two_scaled_sums(), target=target, rules=scaled_sum()), tmp_path)
    found = [(node.op_type, list(node.input), list(node.output), attributes(node)) for node in written.graph.node]
    assert found == [
        ("scaled_sum", ["x", "z"], ["s", "a"], {"factor": 2}),
        ("scaled_sum", ["a", "z"], ["t", "y"], {"factor": 3}),
    ]
    assert "different bodies" not in said.text


def test_a_report_says_when_one_op_stands_for_different_bodies(tmp_path):
    target = Target("npu", plugins={"ScaledSum": "acme::scaled_sum", "LayerNrom": "acme::norm"})
    editor = surgery.open(two_scaled_sums(), target=target, rules=scaled_sum(stating_its_factor=False))
    _, said = exported(editor, tmp_path)
    assert "stands for 2 different bodies" in said.text
    assert "Did you mean 'LayerNorm'?" in said.text


def test_a_wrong_body_fails_parity():
    target = Target("npu", plugins={"ScaledSum": "acme::scaled_sum"})
    editor = surgery.open(two_scaled_sums(), target=target, rules=scaled_sum(wrong=True))
    editor.approve("scaled-sum@a")
    assert editor.parity().verdict == "fail"


def test_a_block_fused_by_hand_and_a_standard_op_can_be_plugins(tmp_path):
    text = "g (float[2,3] x) => (float[2,3] y) { [sin] a = Sin(x)  [cos] b = Cos(a)  y = Elu<alpha=0.5>(b) }"
    editor = surgery.open(model(text), target=Target("npu", [], plugins={"Wave": "v::wave", "Elu": "v::elu"}))
    editor.fuse(["sin", "cos"], "Wave")
    written, _ = exported(editor, tmp_path)
    assert [(node.op_type, attributes(node)) for node in written.graph.node] == [("wave", {}), ("elu", {"alpha": 0.5})]


def test_plugins_outlast_the_other_rules_and_half_precision(tmp_path):
    target = Target("npu", opset=16, plugins={"LayerNorm": "v::norm", "Linear": "v::fc"})
    editor = surgery.open(encoder(), target=target)
    editor.approve_all()
    editor.to_fp16(budget=0.1)
    written, _ = exported(editor, tmp_path)
    norms = [attributes(node) for node in written.graph.node if node.op_type == "norm"]
    assert [each["axes"] for each in norms] == [[-1], [-1]]
    assert "fc" in {node.op_type for node in written.graph.node}


@pytest.mark.real
def test_the_detector_has_its_eight_blocks_as_the_vendors_op(tmp_path):
    listed = "Conv Relu Clip Add Mul Sigmoid Concat Resize ConvTranspose"
    target = Target("npu", listed, max_rank=4, opset=13, ir_version=7, static=True, plugins=SE)
    feed = {"x": np.random.default_rng(0).standard_normal((1, 3, 64, 96), np.float32)}
    editor = surgery.open(corpus.path("ppocr_v3_det"), target=target, inputs=feed)
    editor.set_shape("x", [1, 3, 64, 96])
    written, _ = exported(editor, tmp_path)
    assert [node.op_type for node in written.graph.node if node.op_type not in target.ops] == ["se_block"] * 8


def test_an_export_that_cannot_be_run_is_not_failed_for_tensors_of_another_rank(tmp_path):
    original = model("""g (float[1,12,2,2] x) => (float[1,12,4] y)
        <int64[5] five = {1, 3, 4, 2, 2}, int64[3] three = {1, 12, 4}, int64[2] parts = {1, 3}, float two = {2}> {
        a = HardSwish(x)  h = Reshape(a, five)  t = Transpose<perm=[0,1,3,4,2]>(h)  s = Sigmoid(t)
        p, q = Split<axis=4>(s, parts)  m = Mul(p, two)  c = Concat<axis=4>(m, q)  y = Reshape(c, three) }""")
    editor = surgery.open(original, target=Target("npu", max_rank=4, plugins={"HardSwish": "vendor::swish"}))
    editor.approve_all()
    editor.export(tmp_path / "m.onnx", parity=False)
    assert surgery.compare(original, tmp_path / "m.onnx").verdict == "inconclusive"
    assert surgery.compare(tmp_path / "m.onnx", original).verdict == "inconclusive"

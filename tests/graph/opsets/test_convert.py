"""Conversions that must succeed, refusals, and the IR version."""

import numpy as np
import onnx
import pytest

import surgery
from tests.graph.opsets.differential import check, session
from tests.text_models import ops


def parse(opset, text, ir_version=None):
    ir_version = ir_version or max(4, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)]))
    imports = f'"": {opset}' + (', "own": 1' if "own." in text else "")
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]> g {text}")


def picture(node, weights=""):
    return f"(float[N,4,5,7] x) => (float[?,?,?,?] y) <{weights}> {{ y = {node} }}"


def resize(settings, scales, roi="r, "):
    return picture(f"Resize <{settings}> (x, {roi}s)", f"float[0] r = {{}}, float[4] s = {{1, 1, {scales}}}")


NORM = "float[7] w = {1, 2, 3, 4, 5, 6, 7}"
FLOOR = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
GROUPS = picture("GroupNormalization <num_groups = 2> (x, w, b)", "float[2] w = {1, 2}, float[2] b = {0, 1}")
CEIL = "kernel_shape = [2, 3], strides = [2, 3], pads = [1, 1, 1, 1], ceil_mode = 1"
HALVES = """(float[N,400] x) => (int8[N,400] y) <float s = {0.07}, int8 z = {0}> {
    h = Cast <to = 10> (x)  t = Cast <to = 10> (s)  y = QuantizeLinear(h, t, z) }"""
# The opset, the model, and the opsets that it must reach.
CONVERTS = {
    "a scale for each group": (18, GROUPS, [7, 13, 21, 23]),
    "upsampling": (11, resize(FLOOR, "2, 2"), [7, 9, 10]),
    "upsampling by default": (11, resize('mode = "nearest"', "2, 3"), [9, 10]),
    "rounding down while shrinking": (11, resize(FLOOR, "0.6, 0.6"), [7, 10]),
    "bilinear with half pixels": (13, resize('mode = "linear"', "2, 1.5"), [7, 10]),
    "nearest that shrinks": (10, resize('mode = "nearest"', "0.6, 0.6", ""), [11, 13, 19]),
    "nearest that shrinks and grows": (10, resize('mode = "nearest"', "0.6, 1.7", ""), [11, 19]),
    "the runtime's layer norm": (14, picture("LayerNormalization(x, w, w)", NORM), [9, 13, 16, 17, 23]),
    "the runtime's RMS norm": (14, picture("SimplifiedLayerNormalization(x, w)", NORM), [13, 21, 23]),
    "ImageScaler": (8, picture("ImageScaler <scale = 2.0, bias = [1.0, 2.0, 3.0, 4.0]> (x)"), [7, 10, 17]),
    "MeanVarianceNormalization": (13, picture("MeanVarianceNormalization(x)"), [7, 8, 9, 12]),
    "MaxPool that rounds up": (22, picture(f"MaxPool <{CEIL}> (x)"), [7, 9, 13, 21]),
    "AveragePool that rounds up": (22, picture(f"AveragePool <{CEIL}, count_include_pad = 1> (x)"), [7, 13, 21]),
    "a last window that starts in the padding": (
        22,
        """(float[1,3,2,2] x) => (float[1,3,1,1] y) {
            p = MaxPool <ceil_mode = 1, kernel_shape = [1, 1], strides = [2, 2]> (x)
            q = AveragePool <ceil_mode = 1, count_include_pad = 1, kernel_shape = [3, 3], pads = [1, 1, 1, 1],
                             strides = [3, 3]> (x)
            y = Add(p, q) }""",
        [7, 11, 21],
    ),
    "a sliding window": (25, picture("Attention <is_causal = 1, left_window_size = 1> (x, x, x)"), [13, 23, 24]),
    "a dilated average": (19, picture("AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (x)"), [9, 18]),
    "a grid in three dimensions": (
        20,
        "(float[2,3,4] x) => (float[2,3,4,5,3] y) <int64[5] s = {2, 1, 3, 4, 5}> { y = AffineGrid(x, s) }",
        [9, 13, 19],
    ),
    "Attention's scores": (
        23,
        """(float[N,4,5,7] x) => (float[N,4,5,7] y, float[N,4,5,5] s) {
            y, "", "", s = Attention <is_causal = 1, qk_matmul_output_mode = 2> (x, x, x) }""",
        [13, 22],
    ),
    "an uneven Split of a dynamic size": (
        18,
        "(float[N] x) => (float[?] y, float[?] z) { y, z = Split <num_outputs = 2> (x) }",
        [11, 17],
    ),
    "a scale for each channel": (
        13,
        picture("DequantizeLinear(q, s)", "float[4] s = {1, 2, 3, 4}").replace("{ y", "{ q = QuantizeLinear(x, s) y"),
        [11, 12],
    ),
    "quantising in float32": (21, HALVES, [13, 23, 25]),
    "quantising in float16": (23, HALVES, [13, 21, 25]),
    "a function's default attribute": (
        17,
        picture("own.F(x)")
        + """<domain: "own", opset_import: ["": 17]>
        F <on: ints = [1]> (a) => (b) { b = ReduceMax <axes: ints = @on> (a) }""",
        [12, 18],
    ),
}


@pytest.mark.parametrize("name", CONVERTS)
def test_converts(name):
    source, text, targets = CONVERTS[name]
    model = parse(source, text, 9 if "own." in text else None)
    shape = [dim.dim_value or 3 for dim in model.graph.input[0].type.tensor_type.shape.dim]
    feed = {"x": np.random.default_rng(0).standard_normal(shape, np.float32) * 3}
    want = session(model).run(None, feed)
    assert {opset: check(model, feed, want, opset) for opset in targets} == dict.fromkeys(targets, (None, None))


@pytest.mark.parametrize(
    ("name", "opset", "op"),
    [
        ("upsampling", 10, "Resize"),
        ("upsampling by default", 9, "Upsample"),
        ("a scale for each group", 21, "GroupNormalization"),
        ("the runtime's layer norm", 17, "LayerNormalization"),
        ("the runtime's RMS norm", 23, "RMSNormalization"),
    ],
)
def test_one_op_stays_one_op(name, opset, op):
    assert [
        each for each in ops(surgery.open(parse(*CONVERTS[name][:2]), opset=opset).to_proto()) if each != "Constant"
    ] == [op]


def test_a_refusal_names_an_opset_that_suits_every_node():
    text = "(float[2,2] x, int64[1] a) => (float[?,?] y) { [det] d = Det(x)  m = ReduceSum(x, a)  y = Add(m, d) }"
    with pytest.raises(surgery.SurgeryError, match=r"Det 'det' .* came with opset 11\. Choose 13\."):
        surgery.open(parse(18, text), opset=9)


SIGMOID = "(float[2] x) => (float[2] y) <float[2] w = {1, 2}> { s = Sigmoid(x)  y = Mul(s, w) }"


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (9, 4), (13, 7), (17, 8), (20, 9), (23, 11)])
def test_the_ir_version_follows_the_opset(opset, ir_version):
    converted = surgery.open(parse(21, SIGMOID), opset=opset).to_proto()
    onnx.checker.check_model(converted, full_check=True)
    assert converted.ir_version == ir_version
    assert [each.name for each in session(converted).get_inputs()] == ["x"]


@pytest.mark.parametrize(
    ("text", "ir_version"),
    [
        (SIGMOID.replace("float[2] x", "float[2] x, float[2] w"), 4),
        (SIGMOID.replace("float[2] x", "float[2] x, float8e4m3fn[2] unread"), 9),
        (picture("own.F(x)") + '<domain: "own", opset_import: ["": 21]> F (a) => (b) { b = And(a, a) }', 8),
    ],
)
def test_contents_hold_the_ir_version_up(text, ir_version):
    assert surgery.open(parse(21, text), opset=8).to_proto().ir_version == ir_version


def test_a_function_from_fusing_raises_the_ir_version_again():
    editor = surgery.open(parse(21, picture("Gelu(x)")), opset=13)
    assert editor.to_proto().ir_version == 7
    editor.approve_all()
    assert (editor.to_proto().ir_version, len(editor.to_proto().functions)) == (8, 1)
    editor.undo()
    assert editor.to_proto().ir_version == 7

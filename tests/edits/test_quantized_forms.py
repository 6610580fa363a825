"""Each scheme writes a valid, smaller model that stays close, in the form that its target takes."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import surgery
from surgery.edits.precision.quantize import bench, rounding
from surgery.edits.precision.quantize.rounding import Grid
from tests.running import noise, run
from tests.text_models import model, ops

SCHEMES = ("int8", "int8-dynamic", "int8-weights", "int8-blocks", "int4-blocks")
DENSE = """net (float[3,64] x, float[64,72] a, float[72] c, float[48,72] b, float[48] d) => (float[3,48] y) {
    [first] h = MatMul(x, a)  s = Add(h, c)  r = Relu(s)  [second] y = Gemm <transB = 1> (r, b, d) }"""
RESIDUAL = """net (float[1,8,6,6] x, float[8,8,3,3] a, float[8] c, float[8,8,3,3] b, float[8,8,3,3] d)
    => (float[1,8,6,6] y) {
    [one] h = Conv <pads = [1,1,1,1]> (x, a, c)  r = Relu(h)  [two] t = Conv <pads = [1,1,1,1]> (r, b)
    [sum] s = Add(t, r)  u = Relu(s)  [three] y = Conv <pads = [1,1,1,1]> (u, d) }"""


def feeds(*shape, count=6):
    return [{"x": noise(*shape, seed=seed)} for seed in range(count)]


def quantized(original, scheme, inputs, target="onnxruntime", fuse=True, **options):
    editor = surgery.open(original, target=target, inputs=inputs)
    if fuse:
        editor.approve_all()
    return editor, editor.quantize(scheme, None, **options)


def assert_close(editor, original, feed, scheme="int8"):
    """Rounding must show, or nothing was quantised, and stay near what so many bits give."""
    want, got = run(original, **feed), run(editor, **feed)
    assert list(got) == list(want)
    error = max(np.linalg.norm(got[name] - want[name]) / np.linalg.norm(want[name]) for name in want)
    assert 1e-5 < error < (0.25 if scheme == "int4-blocks" else 0.04)


def stored(editor):
    """The types of the large initializers."""
    large = [each for each in editor.to_proto().graph.initializer if np.prod(each.dims) >= 256]
    return [onnx.TensorProto.DataType.Name(each.data_type) for each in large]


@pytest.mark.parametrize(
    ("target", "scheme", "op"),
    [
        ("onnxruntime", "int8", "QuantizeLinear"),
        ("onnxruntime", "int8-dynamic", "MatMulInteger"),
        ("onnxruntime", "int8-weights", "Cast"),
        ("onnxruntime", "int8-blocks", "MatMulNBits"),
        ("onnxruntime", "int4-blocks", "MatMulNBits"),
        ("onnx", "int8-blocks", "DequantizeLinear"),
        ("onnx", "int4-blocks", "DequantizeLinear"),
        ("tensorrt", "int8", "QuantizeLinear"),
        ("tensorrt", "int8-weights", "DequantizeLinear"),
    ],
)
def test_a_scheme_takes_the_targets_form(target, scheme, op):
    original, inputs = model(DENSE, weights="a b c d"), feeds(3, 64)
    editor, step = quantized(original, scheme, inputs, target)
    assert ops(editor.to_proto()).count(op) == 2
    assert [layer.precision for layer in step.layers] == [scheme] * 2
    assert "FLOAT" not in stored(editor)
    assert not editor.obstacles
    assert_close(editor, original, inputs[0], scheme)


def test_a_target_without_the_form_says_what_it_has():
    with pytest.raises(surgery.SurgeryError, match=r"no form for int8-dynamic\. Choose one of: int8-weights, int8"):
        quantized(model(DENSE, weights="a b c d"), "int8-dynamic", None, "tensorrt")


def optimized_ops(editor, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    ort.InferenceSession(editor.to_proto().SerializeToString(), options, ["CPUExecutionProvider"])
    return ops(onnx.load(options.optimized_model_filepath))


def test_a_residual_block_stays_in_integers_throughout(tmp_path):
    original, inputs = model(RESIDUAL, weights="a b c d", opset=11), feeds(1, 8, 6, 6)
    editor, step = quantized(original, "int8", inputs)
    kernels = ["QuantizeLinear", "QLinearConv", "QLinearConv", "QLinearAdd", "QLinearConv", "DequantizeLinear"]
    assert optimized_ops(editor, tmp_path) == kernels
    assert editor.opset == 13 and any("opset was raised to 13" in text for text in step.cautions)
    assert_close(editor, original, inputs[0])
    editor.undo()
    assert editor.opset == 11


def test_a_function_that_the_new_opset_expands_is_still_quantised():
    text = """net (float[3,64] x, float[64,32] w) => (float[3,32] y) { [a] h = MatMul(x, w)  [b] y = Softmax(h) }"""
    editor = surgery.open(original := model(text, weights="w", opset=11), inputs=feeds(3, 64))
    editor.fuse(["a", "b"], "Head")
    (layer,) = editor.quantize("int8", None).layers
    assert (layer.op, stored(editor), ops(editor.to_proto()).count("QuantizeLinear")) == ("Head", ["INT8"], 1)
    assert_close(editor, original, feeds(3, 64)[0])


def test_a_large_bias_on_a_dead_channel_does_not_overflow():
    original, inputs = model(RESIDUAL, weights="a b c d"), feeds(1, 8, 6, 6)
    editor = surgery.open(original)
    editor.set_weight("a", editor.weight("a") * np.float32([1e-12, *[1] * 7]).reshape(8, 1, 1, 1))
    editor.set_weight("c", np.full(8, 5))
    assert_close(quantized(editor.to_proto(), "int8", inputs)[0], editor, inputs[0])


def test_stored_weights_leave_a_function_whole_and_survive_the_clean_ups():
    editor, _ = quantized(model(DENSE, weights="a b c d"), "int8-weights", None, "onnx")
    editor.approve_all()
    assert stored(editor) == ["INT8", "INT8"]
    sample = surgery.open(surgery.sample())
    sample.approve_all()
    calls = len(sample.nodes(op="SqueezeExcitation"))
    sample.quantize("int8-weights", None)
    assert len(sample.nodes(op="SqueezeExcitation")) == calls > 0


@pytest.mark.parametrize("fuse", [False, True])  # fusing leaves only the head's copy, and looks up its columns
@pytest.mark.parametrize("scheme", SCHEMES[1:])
def test_a_tied_embedding_is_stored_once(scheme, fuse):
    text = """net (int64[1,5] ids, float[100,64] table) => (float[1,5,100] y) {
        e = Gather(table, ids)  t = Tanh(e)  y = MatMul(t, head) }"""
    original = model(text, weights="table")
    copy = onnx.numpy_helper.to_array(original.graph.initializer[0]).T
    original.graph.initializer.append(onnx.numpy_helper.from_array(copy, "head"))
    feed = {"ids": np.array([[0, 7, 99, 3, 42]])}
    editor, step = quantized(original, scheme, feed, fuse=fuse)
    assert len(step.layers) == 1 and step.layers[0].parameters == 6400
    assert stored(editor) in (["INT8"], ["UINT8"])
    assert_close(editor, original, feed, scheme)


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_a_wide_layer_can_be_stored_in_float16(target):
    original, layers = model(DENSE, weights="a b c d"), {"first": "float16-weights", "second": "int8-weights"}
    editor, _ = quantized(original, "auto", None, target, fuse=False, layers=layers)
    assert stored(editor) == ["FLOAT16", "INT8"]
    assert_close(editor, original, feeds(3, 64)[0])


def branches():
    text = """net (float[3,32] x, bool flag) => (float[3,32] y) {
        y = If(flag) <then_branch = yes () => (float[3,32] p) { a = Constant <value = float[1] {0}> ()
                                                                [taken] p = MatMul(x, a) },
                      else_branch = no () => (float[3,32] q) { b = Constant <value = float[1] {0}> ()
                                                               [other] q = MatMul(x, b) }> }"""
    original = model(text)
    for seed, branch in enumerate(original.graph.node[0].attribute):
        branch.g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(noise(32, 32, seed=seed)))
    return original


@pytest.mark.parametrize("scheme", ["int8", "int8-dynamic", "int4-blocks"])
def test_constants_inside_branches_are_quantised(scheme):
    inputs = [feed | {"flag": np.array(index < 2)} for index, feed in enumerate(feeds(3, 32, count=4))]
    editor, step = quantized(branches(), scheme, inputs, fuse=False)
    assert [layer.precision for layer in step.layers] == [scheme] * 2
    assert step.size < 0.75
    for feed in inputs[::2]:
        assert_close(editor, branches(), feed, scheme)


def test_a_layer_that_no_feed_reaches_stays_and_says_so():
    editor = surgery.open(branches(), inputs=[feed | {"flag": np.array(True)} for feed in feeds(3, 32)])
    taken, other = editor.quantize("int8", 0.5).layers
    assert (taken.precision, taken.harm, other.precision, other.harm) == ("int8", 1, "float32", None)
    assert "no feed reaches it" in other.reason


@pytest.mark.parametrize("scheme", ["int8", "int8-dynamic", "int8-weights"])
def test_the_projections_inside_onnx_runtimes_attention_are_quantised(scheme):
    text = """<ir_version: 8, opset_import: ["": 13, "com.microsoft": 1]>
        net (float[2,5,16] x, int32[2,5] mask, float[16,40] w, float[40] b) => (float[2,5,8] y) {
        y = com.microsoft.Attention <num_heads = 2, qkv_hidden_sizes = [16,16,8], scale = 0.02> (x, w, b, mask) }"""
    mask = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    original, inputs = model(text, weights="w b"), [feed | {"mask": mask} for feed in feeds(2, 5, 16)]
    editor, _ = quantized(original, scheme, inputs, fuse=False)
    assert ("Attention" in ops(editor.to_proto())) == (scheme == "int8-weights")
    assert_close(editor, original, inputs[0])


@pytest.mark.parametrize(
    ("scheme", "inputs", "body"),
    [
        (
            "int8-weights",
            "float[4,1,16] x, float[1,64,16] w, float[1,64,16] v",
            "h, y = LSTM <hidden_size = 16> (x, w, v)",
        ),
        ("int8-weights", "float[2,16,4] x, float[24,16] w, float[2,4,40] v", "h = MatMul(w, x)  y = MatMul(h, v)"),
        ("int8", "float[1,8,4,4] x, float[8,4,2,2] w, float[8] v", "y = ConvTranspose <group = 2> (x, w, v)"),
        ("int8", "float[1,8,9] x, float[8,1,3] w, float[8] v", "h = Conv <group = 8> (x, w, v)  y = HardSwish(h)"),
        ("int8", "float[1,8,9] x, float[8,8,3] w, float[8] v", "h = Conv(x, w, v)  y = LeakyRelu <alpha = 0.3> (h)"),
    ],
)
def test_other_holders_of_weights(scheme, inputs, body):
    original = model(f"net ({inputs}) => (float[?,?,?{',?' * ('Transpose' in body)}] y) {{ {body} }}", weights="w v")
    given = feeds(*(dim.dim_value for dim in original.graph.input[0].type.tensor_type.shape.dim))
    editor, step = quantized(original, scheme, given)
    assert {layer.precision for layer in step.layers} == {scheme}
    assert_close(editor, original, given[0])


def test_on_a_cpu_that_saturates_the_weights_keep_to_7_bits(monkeypatch):
    monkeypatch.setattr(bench, "saturates", lambda runner: True)
    editor, step = quantized(model(DENSE, weights="a b c d"), "int8-dynamic", None)
    weights = [each for each in editor.to_proto().graph.initializer if each.data_type == onnx.TensorProto.INT8]
    assert [np.abs(onnx.numpy_helper.to_array(each)).max() for each in weights] == [63, 63]
    assert any("saturate, so their weights keep to 7 bits" in text for text in step.cautions)


def test_a_filters_rounding_errors_cancel():
    filters = noise(16, 32, 3, 3)
    rounded = rounding.by_channel(filters, Grid(8))
    errors = rounded.values - filters / rounded.scales.reshape(-1, 1, 1, 1)
    assert np.abs(errors.sum((1, 2, 3))).max() <= 0.51 and np.abs(errors).max() < 1


@pytest.mark.parametrize("grid", [Grid(8, 32), Grid(4, 32), Grid(4, 32, zero_points=True)])
def test_blocks_hold_zeros_one_signed_rows_and_a_ragged_end(grid):
    matrix = np.stack([np.zeros(40, np.float32), np.abs(noise(40)), -np.abs(noise(40)), noise(40) * 1e-9])
    rounded = rounding.by_block(matrix, grid)
    points = 0 if rounded.zero_points is None else rounded.zero_points[..., None]
    restored = ((rounded.values.astype(float) - points) * rounded.scales[..., None]).reshape(4, -1)[:, :40]
    assert -(2 ** (grid.bits - 1)) <= rounded.values.min() <= rounded.values.max() < 2 ** (grid.bits - 1)
    assert (np.abs(restored - matrix).max(1) <= np.abs(matrix).max(1) * 2.5 / 2**grid.bits).all()


@pytest.mark.parametrize("more", ["QuantizeLinear DequantizeLinear", "Cast Mul"])
def test_an_own_target_gets_only_ops_that_it_lists(more):
    chip = surgery.Target("chip", ops=f"MatMul Gemm Add Relu {more}", opset=17)
    original = model(DENSE, weights="a c b d")
    editor, step = quantized(original, "auto", feeds(3, 64), target=chip)
    assert step.size < 0.5
    assert editor.obstacles == []
    with pytest.raises(surgery.SurgeryError, match="chip has no form for int8-dynamic"):
        quantized(original, "int8-dynamic", feeds(3, 64), target=chip)
    with pytest.raises(surgery.SurgeryError, match="no op that reads an int8 weight"):
        quantized(original, "auto", feeds(3, 64), target=surgery.Target("bare", ops="MatMul Gemm Add Relu"))


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    ("results", "norm"),
    [
        ("", "y = com.microsoft.SkipLayerNormalization (h, x, g)"),
        (", float[2,5,32] t", 'y, "", "", t = com.microsoft.SkipLayerNormalization <epsilon = 0.5> (h, x, g, b, c)'),
    ],
)
def test_a_residual_norm_beside_integer_products_is_not_left_to_its_slow_kernel(opset, results, norm, tmp_path):
    text = f"""<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]>
        net (float[2,5,32] x, float[32,32] w, float[32] g, float[32] b, float[32] c) => (float[2,5,32] y {results}) {{
        h = MatMul(x, w)  {norm} }}"""
    original, inputs = model(text, weights="w g b c"), feeds(2, 5, 32)
    editor, _ = quantized(original, "int8-dynamic", inputs, fuse=False)
    assert_close(editor, original, inputs[0])
    onnx.checker.check_model(editor.to_proto())
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "ran.onnx")
    ort.InferenceSession(editor.to_proto().SerializeToString(), options)
    assert "SkipLayerNormalization" not in ops(onnx.load(tmp_path / "ran.onnx"))

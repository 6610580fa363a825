"""Exports in TensorRT's real parser and builder."""

import dataclasses

import onnx
import pytest

import surgery
from surgery import SurgeryError, targets
from tests import corpus
from tests.edits.building import models
from tests.targets.models import section
from tests.text_models import model

TARGET = targets.load("tensorrt")
pytestmark = pytest.mark.skipif(bool(TARGET.missing), reason="TensorRT has no wheel for this system")

POOL = "g (float[1,2,%s] x) => (float[1,2,?,?] y) { [it] y = %s (x) }"


def export(original, path, shapes=None, **options):
    editor = surgery.open(original, target="tensorrt", shapes=shapes)
    editor.approve_all()
    return editor.export(path, **options)


def changed(monkeypatch, **fields):
    monkeypatch.setattr("surgery.targets.tensorrt.TARGET", dataclasses.replace(TARGET, **fields))


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "three"),
    [("ppocr_v3_det", [[1, 3, 32, 64], [1, 3, 64, 96], [2, 3, 96, 128]]), ("minilm", [[1, 2], [2, 5], [3, 9]])],
)
def test_a_reference_model_builds(name, three, tmp_path):
    editor = surgery.open(corpus.path(name), target="tensorrt", opset=23 if name == "minilm" else None)
    editor.approve_all()
    editor.export(tmp_path / "m.onnx", parity=False)
    profile = {each.name: three for each in editor.summary().inputs}
    assert TARGET.build(tmp_path / "m.onnx", tmp_path / "m.engine", profile, []).refusals == ()
    assert (tmp_path / "m.engine").stat().st_size > 2**20


@pytest.mark.parametrize("sizes", ['"?","?"', "size,size"])
def test_sizes_that_only_share_a_name_may_differ_and_the_engine_is_kept(sizes, tmp_path):
    original = model(f"g (float[N,{sizes}] x) => (float[N,{sizes}] y) {{ y = Relu (x) }}")
    report = export(original, tmp_path / "m.onnx", {"x": [[1, 2, 3], [2, 4, 6], [3, 5, 9]]}, engine=True)
    found = section(report, "TensorRT")
    assert (report.verdict, found.data["built"]) == ("pass", True)
    assert found.text.startswith(f"{found.data['builder']} built") and "stronglyTyped" not in found.command
    assert tmp_path / "m.engine" in report.files and (tmp_path / "m.engine").stat().st_size
    assert onnx.load(tmp_path / "m.onnx").graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"


@pytest.mark.parametrize(
    ("text", "opset", "left"),
    [
        (POOL % ("320,320", "MaxPool <kernel_shape = [320, 320]>"), 17, ["GlobalMaxPool"]),
        (
            POOL % ("7,7", "AveragePool <kernel_shape = [1280, 1280], strides = [1280, 1280], ceil_mode = 1>"),
            17,
            ["GlobalAveragePool"],
        ),
        (POOL % ("330,340", "MaxPool <kernel_shape = [320, 330], strides = [5, 4]>"), 17, ["MaxPool", "MaxPool"]),
        (
            "g (float[1,2,8,8] q, float[1,2,8,8] k, float[1,2,8,8] v) => (float[1,2,8,8] y) { y = Attention (q,k,v) }",
            23,
            None,
        ),
    ],
    ids=["whole", "beyond", "inside", "attention"],
)
def test_what_the_builder_refuses_is_mended(text, opset, left, tmp_path):
    onnx.save(original := model(text, opset=opset), tmp_path / "original.onnx")
    assert TARGET.build(tmp_path / "original.onnx", tmp_path / "original.engine", {}, []).refusals
    report = export(original, tmp_path / "m.onnx")
    assert (report.verdict, section(report, "TensorRT").data["built"]) == ("pass", True)
    assert left in (None, [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node])
    assert not (tmp_path / "m.engine").exists()


def test_int8_weights_are_dequantised_and_the_command_keeps_types(tmp_path):
    original = model("g (float[2,4096] x, int8[4096] w) => (float[2,4096] y) { c = Cast <to = 1> (w)  y = Mul (x, c) }")
    original.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.INT8, [4096], [3, -7] * 2048))
    del original.graph.input[1]
    editor = surgery.open(original, target="tensorrt")
    assert [each.op for each in editor.obstacles] == ["Cast"]
    editor.approve_all("dequantize-cast")
    found = section(editor.export(tmp_path / "m.onnx"), "TensorRT")
    assert editor.obstacles == [] and found.data["built"] and "--stronglyTyped" in found.command


def test_the_command_keeps_float16(tmp_path):
    report = export(model("g (float16[4] x) => (float16[4] y) { y = Relu (x) }"), tmp_path / "m.onnx")
    assert "--stronglyTyped" in section(report, "TensorRT").command


def test_what_the_parser_refuses_is_an_obstacle_on_its_node(tmp_path, monkeypatch):
    changed(monkeypatch, judge=lambda node: None)
    text = "g (float[3,3] x) => (float y, float z) { [a] n = Neg (x)  [b] y = Det (n)  [c] z = Det (x) }"
    editor = surgery.open(model(text), target="tensorrt")
    editor.fuse(["a", "b"], "Block")
    report = editor.export(tmp_path / "m.onnx", engine=True)
    rows = section(report, "Obstacles").rows
    assert sorted(row[1] for row in rows) == ["Block", "Det"] and all("it has no Det" in row[2] for row in rows)
    assert (report.verdict, "nor the original" in report.reason) == ("inconclusive", True)
    assert not (tmp_path / "m.engine").exists()


def test_an_export_fails_if_only_the_original_builds(tmp_path):
    @surgery.rule(surgery.op.Neg(surgery.var("x")))
    def through_nine_axes(match, build, x):
        return build.op.Reshape(build.op.Mul(build.op.Reshape(x, [1] * 8 + [3]), -1), [3])

    editor = surgery.open(
        model("g (float[3] x) => (float[3] y) { y = Neg (x) }"), target="tensorrt", rules=[through_nine_axes]
    )
    editor.approve_all("through-nine-axes")
    report = editor.export(tmp_path / "m.onnx")
    assert (report.verdict, report.written, "though it builds the original" in report.reason) == ("fail", False, True)


def test_a_loop_whose_tensor_grows_is_an_obstacle():
    text = """g (float[1] x, int64 n) => (float[?] y) <bool t = {1}> { [it] y = Loop <body =
        b (int64 i, bool c, float[?] a) => (bool d, float[?] e) { d = Identity (c)  e = %s (a, x) }> (n, t, x) }"""
    assert [each.node for each in surgery.open(model(text % "Concat <axis = 0>"), target="tensorrt").obstacles] == [
        "it"
    ]
    assert surgery.open(model(text % "Add"), target="tensorrt").obstacles == []


def test_without_tensorrt_the_report_says_how_to_get_it_and_an_engine_is_refused(tmp_path, monkeypatch):
    changed(monkeypatch, packages=("surgery_has_no_such_package",))
    original = model("g (float[4] x) => (float[4] y) { y = Relu (x) }")
    found = section(export(original, tmp_path / "m.onnx"), "TensorRT")
    assert (found.verdict, found.data["built"], TARGET.install in found.text) == (None, False, True)
    with pytest.raises(SurgeryError, match="pip install"):
        export(original, tmp_path / "n.onnx", engine=True)
    with pytest.raises(SurgeryError, match="Choose the target tensorrt"):
        surgery.open(original).export(tmp_path / "n.onnx", engine=True)


def test_a_smoothing_resize_builds_and_the_original_is_built_at_its_own_shapes():
    editor = surgery.open(models.classifier(18), target="tensorrt")
    editor.preprocess("pixels", resize="stretch", **models.IMAGENET)
    assert editor.obstacles == [] and section(editor.parity(), "TensorRT").data["built"]
    editor.add("Det", ["p"], outputs="determinant")
    editor.expose("determinant")
    assert "though it builds the original" in editor.parity().reason


def test_an_op_that_only_the_sibling_lacks_does_not_fail_the_export(tmp_path):
    editor = surgery.open(models.detector(), target="tensorrt")
    editor.postprocess("output0", "nms")
    report = editor.export(tmp_path / "m.onnx")
    assert (report.verdict, report.written, "has no NonMaxSuppression" in report.reason) == ("inconclusive", True, True)

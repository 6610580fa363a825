"""Obstacles, finishing steps, and exports really loaded in ONNX Runtime, OpenVINO and ncnn."""

import dataclasses
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import surgery
from surgery import SurgeryError, targets
from surgery.editor import store_of
from surgery.targets import tensorrt
from tests.judge import same
from tests.targets.models import classifier, detector, encoder, section
from tests.text_models import model

ROOT = Path(__file__).parents[2]


def export(original, target, path, **options):
    editor = surgery.open(original, target=target, shapes=options.pop("shapes", None))
    editor.approve_all()
    return editor.export(path, **options)


def python(code, *paths):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*paths, ROOT])), "CI": "true"}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    ).stdout


def changed(monkeypatch, name, **fields):
    monkeypatch.setattr(f"surgery.targets.{name}.TARGET", dataclasses.replace(targets.load(name), **fields))


def test_an_unknown_target_or_strategy_is_refused_and_nothing_changes():
    editor = surgery.open(detector())
    with pytest.raises(SurgeryError, match="Did you mean openvino"):
        editor.set_target("openvin")
    with pytest.raises(SurgeryError, match="patterns, groups"):
        editor.set_strategy("x")
    assert (editor.target, editor.strategy) == ("onnx", "patterns")


def test_leaving_a_target_drops_its_own_steps():
    editor = surgery.open(encoder(), target="onnxruntime")
    editor.approve_all()
    assert "ort-attention" in {step.rule for step in editor.set_target("onnx")}
    assert {node.domain for node in editor.to_proto().graph.node} <= {"", "surgery"}


def test_a_targets_code_loads_when_it_is_chosen():
    code = "import sys, surgery; surgery.open(surgery.sample(), target='ncnn').obstacles; print(*sys.modules)"
    loaded = set(python(code).split())
    assert "surgery.targets.ncnn" in loaded
    assert not loaded & {"surgery.targets.onnxruntime", "surgery.targets.openvino", "ncnn", "pnnx", "openvino"}


ONE_OP = "g (%s[1,2,4,4] x) => (%s[?,?,?,?] y) <float[4] s = {1, 1, 2, 2}> { [it] y = %s }"


@pytest.mark.parametrize(
    ("target", "dtype", "node", "words", "blocking"),
    [
        ("onnx", "float", "com.microsoft.Gelu (x)", "not part of ONNX", True),
        ("onnxruntime", "float", "my.Own (x)", "no CPU kernel for my's Own", True),
        ("onnxruntime", "bfloat16", "Sin (x)", "Sin on bfloat16", True),
        ("openvino", "float", "Det (x)", "has no Det", True),
        ("tensorrt", "float", "Det (x)", "TensorRT has no Det", True),
        ("tensorrt", "float", 'Resize <mode = "linear", antialias = 1> (x, , s)', "antialias=1", True),
        ("tensorrt", "float", "MaxPool <kernel_shape = [2, 2], dilations = [2, 2]> (x)", "dilation", True),
        ("tensorrt", "double", "Abs (x)", "float32", False),
        ("ncnn", "float", "Hardmax (x)", "ncnn has no Hardmax", True),
        (
            "ncnn",
            "float",
            'Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (x, , s)',
            "approx",
            False,
        ),
    ],
)
def test_an_obstacle_is_marked_with_its_way_out(target, dtype, node, words, blocking):
    header = '<ir_version: 10, opset_import: ["" : 22, "com.microsoft" : 1, "my" : 1]>'
    (found,) = surgery.open(model(header + ONE_OP % (dtype, dtype, node)), target=target).obstacles
    assert (found.node, found.blocking) == ("it", blocking)
    assert words in found.reason and found.remedy


@pytest.mark.parametrize("target", targets.NAMES)
def test_an_ordinary_model_has_no_obstacle_before_or_after(target):
    editor = surgery.open(classifier(), target=target)
    assert editor.obstacles == []
    assert editor.approve_all() and editor.obstacles == []


def test_an_obstacle_inside_a_function_is_marked_on_the_call():
    editor = surgery.open(model("g (float[4,4] x) => (float y) { [a] n = Neg (x) [b] y = Det (n) }"), target="tensorrt")
    editor.fuse(["a", "b"], "Block")
    assert [(each.node, each.op) for each in editor.obstacles] == [(store_of(editor).model.graph[0].name, "Det")]


def test_tensorrt_gets_no_op_or_opset_that_it_lacks():
    silu = model("g (float[4] x) => (float[4] y) { s = Sigmoid (x)  y = Mul (x, s) }")
    for target, wanted in (("onnx", "Swish"), ("tensorrt", "SiLU")):
        editor = surgery.open(silu, opset=24, target=target)
        editor.approve_all()
        assert store_of(editor).model.graph[0].op_type == wanted
    editor.set_opset(25)
    assert [each.remedy for each in editor.obstacles] == ["Choose opset 24"]


def test_tensorrt_gets_function_names_that_clash_with_nothing_and_a_report_that_says_it_was_not_run(tmp_path):
    shapes = {"x": [[1, 2, 8], [2, 5, 8], [4, 9, 8]]}
    report = export(encoder(), "tensorrt", tmp_path / "my model.onnx", shapes=shapes)
    edited = onnx.load(tmp_path / "my model.onnx")
    names = {function.name for function in edited.functions}
    assert {"LocalAttentionBlock", "LocalGeluBlock", "Linear"} <= names and not names & tensorrt.OPS
    assert (report.verdict, same(encoder(), edited)) == ("pass", None)
    found = section(report, "TensorRT")
    assert "not run in TensorRT" in found.text and found.verdict is None
    assert [word.strip('"') for word in shlex.split(found.command)] == [
        *["trtexec", "--onnx=my model.onnx", "--saveEngine=my model.engine"],
        *["--minShapes=x:1x2x8", "--optShapes=x:2x5x8", "--maxShapes=x:4x9x8"],
    ]


def test_trtexec_gets_each_name_as_it_is():
    profile = {"in:0": [[1], [2], [3]], "a b;$(c)": [[4, 4]] * 3}
    words = shlex.split(tensorrt.trtexec("m.onnx", profile, windows=False))
    assert words[3] == "--minShapes='in:0':1,a b;$(c):4x4"
    assert "\"--optShapes='in:0':2\"" in tensorrt.trtexec("m.onnx", {"in:0": profile["in:0"]}, windows=True)
    with pytest.raises(SurgeryError, match="Rename the input"):
        tensorrt.trtexec("m.onnx", {"a,b": [[1]] * 3})


@pytest.mark.parametrize("target", ["onnxruntime", "openvino", "ncnn"])
@pytest.mark.parametrize("make", [detector, lambda: classifier(1, 5)], ids=["detector", "classifier"])
def test_the_export_runs_and_agrees_in_its_runtime(target, make, tmp_path):
    report = export(make(), target, tmp_path / "m.onnx")
    assert (report.verdict, section(report, targets.load(target).title).verdict) == ("pass", "pass")
    assert [row[0] for row in section(report, "Latency").rows] == ["before", "after"]
    before, after = section(report, "Latency").rows
    assert section(report, "Latency").text.startswith(f"{before[4]} ms before and {after[4]} ms after; {after[7]}")
    assert target == "onnxruntime" or not onnx.load(tmp_path / "m.onnx").functions
    assert not list(tmp_path.glob("*.param"))


@pytest.mark.parametrize("opset", [20, 23])
def test_the_portable_export_passes_only_if_onnx_runtime_loads_it_as_users_do(opset, tmp_path):
    """From opset 21, the optimiser of ONNX Runtime 1.32 trips over signed weights that are dequantised and moved."""
    original = model(
        """g (int64[1,4] ids) => (float[1,3,4] y) <int8[2,3] table = {1,2,3,-4,5,6}, float s = {0.5}, int8 z = {0}> {
          rows = Gather(table, ids)  real = DequantizeLinear(rows, s, z)
          moved = Transpose<perm=[0,2,1]>(real)  y = Tanh(moved)
        }""",
        opset=20,
    )
    report = surgery.open(original, opset=opset).export(tmp_path / "m.onnx", force=True)
    try:
        onnxruntime.InferenceSession(tmp_path / "m.onnx")
    except Exception:
        assert (report.verdict, "it loads the original, but not this file" in report.reason) == ("fail", True)
    else:
        assert report.verdict == "pass"


def test_openvino_gets_hard_swish_in_the_form_that_it_fuses():
    editor = surgery.open(detector(), target="openvino")
    editor.approve_all("hard-swish")
    assert "Clip" in [node.op_type for node in editor.to_proto().functions[0].node]


def test_ncnn_gets_its_own_layers_and_files_that_run(tmp_path):
    import ncnn
    import onnxruntime as ort

    original = classifier(1, 5)
    report = export(original, "ncnn", tmp_path / "m.onnx", ncnn_files=True)
    layers = section(report, "ncnn").data["layers"]
    assert layers.keys() >= {"MultiHeadAttention", "Gemm", "GELU", "LayerNorm", "Crop"} and "MatMul" not in layers
    x = np.random.default_rng(0).standard_normal((1, 5, 8), np.float32)
    with ncnn.Net() as net:
        net.opt.use_fp16_storage = net.opt.use_bf16_storage = False
        assert net.load_param(str(tmp_path / "m.param")) == net.load_model(str(tmp_path / "m.bin")) == 0
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]).clone())
            got = np.array(extractor.extract("out0")[1])
    want = ort.InferenceSession(original.SerializeToString()).run(None, {"x": x})[0]
    np.testing.assert_allclose(got.ravel(), want.ravel(), atol=1e-4)


def test_ncnn_files_do_not_replace_others_unasked(tmp_path):
    (tmp_path / "m.bin").write_bytes(b"mine")
    with pytest.raises(SurgeryError, match=r"m\.bin already exists"):
        export(detector(), "ncnn", tmp_path / "m.onnx", ncnn_files=True, overwrite=False)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"mine"]


def test_ncnn_files_need_the_target_and_the_check(tmp_path):
    for target, parity in (("onnx", True), ("ncnn", False)):
        with pytest.raises(SurgeryError, match="Choose the target ncnn"):
            export(detector(), target, tmp_path / "m.onnx", ncnn_files=True, parity=parity)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("target", "cause"), [("openvino", "Det"), ("ncnn", "left Det unconverted")])
def test_a_model_that_the_runtime_never_took_is_inconclusive(target, cause, tmp_path):
    report = export(model("g (float[2,3,3] x) => (float[2] y) { y = Det (x) }"), target, tmp_path / "m.onnx")
    assert (report.verdict, report.written) == ("inconclusive", True)
    assert "nor does the original" in report.reason and cause in report.reason


def test_an_export_that_only_the_original_survives_fails(tmp_path, monkeypatch):
    changed(monkeypatch, "openvino", finish=lambda model: model)
    report = export(detector(), "openvino", tmp_path / "m.onnx")
    assert (report.verdict, report.written) == ("fail", False)
    assert "though the original does" in report.reason


def test_a_runtime_that_computes_something_else_is_no_pass(tmp_path):
    resize = 'Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (x, , s)'
    report = export(model(ONE_OP % ("float", "float", resize)), "ncnn", tmp_path / "m.onnx")
    assert report.verdict == "inconclusive" and "off ONNX Runtime's" in report.reason


def test_a_missing_runtime_gives_the_install_command(tmp_path, monkeypatch):
    changed(monkeypatch, "ncnn", packages=("pnnx", "surgery_has_no_such_package"))
    found = section(export(detector(), "ncnn", tmp_path / "m.onnx"), "ncnn")
    assert (found.verdict, found.command) == (None, "pip install --no-deps ncnn pnnx")
    editor = surgery.open(detector(), target="ncnn")
    for call in (editor.bench, editor.tune, lambda: editor.export(tmp_path / "n.onnx", ncnn_files=True)):
        with pytest.raises(SurgeryError, match="pip install"):
            call()


def test_openvino_is_imported_without_its_usage_reporting(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("print('reporting')\nraise ImportError", "utf-8")
    assert "reporting" in python("import openvino", tmp_path)
    assert python("from surgery.targets.runtimes import import_openvino; import_openvino().Core()", tmp_path) == ""


def test_openvino_converts_no_standard_op_that_our_list_lacks():
    code = """
import onnx
from surgery.targets.openvino import OPS
from surgery.targets.runtimes import import_openvino
core = import_openvino().Core()
for name in [*sorted({s.name for s in onnx.defs.get_all_schemas() if not s.domain} - OPS[""]), "Relu"]:
    text = f'<ir_version: 10, opset_import: ["" : 24]> g (float[2] x) => (float[2] y) {{ y = {name} (x) }}'
    try:
        core.read_model(onnx.parser.parse_model(text).SerializeToString())
    except Exception as error:
        if "No conversion rule" in str(error):
            continue
    print(name)
"""
    assert [name for name in python(code).split() if "Sequence" not in name] == ["Relu"]

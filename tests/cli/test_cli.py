import contextlib
import json
import subprocess
import sys

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import surgery
from surgery.cli import main
from surgery.cli.flags import parse_shapes, shapes_from
from tests.text_models import model, ops
from tests.ui.models import sibling_linears


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(surgery.sample(), "m.onnx")

    def call(command):
        with pytest.raises(SystemExit) as stop:
            main(command.split())
        return stop.value.code, *capsys.readouterr()

    return call


def test_scan(run):
    status, out, _ = run("scan m.onnx --json")
    found = json.loads(out)
    assert (status, found["proposals"][0]["id"]) == (0, "squeeze-excitation@block1/Mul_output")
    assert [miss["rule"] for miss in found["near_misses"]] == ["squeeze-excitation"]
    assert "squeeze-excitation (2)" in run("scan m.onnx")[1]


def test_a_rule_that_changes_results_is_approved_only_when_it_is_accepted(run, tmp_path):
    onnx.save(model("g (float[8] x) => (float[8] y) { a = Erf(x)  y = Erf(a) }"), "erf.onnx")
    (tmp_path / "npu.toml").write_text('ops = ["Add", "Mul", "Tanh"]')
    command = "fuse erf.onnx -o out.onnx --target npu.toml"
    run(command)
    assert ops(onnx.load("out.onnx")) == ["Erf", "Erf"]
    assert run(f"{command} --accept approximate-erf")[0] == 0
    assert set(ops(onnx.load("out.onnx"))) == {"Add", "Mul", "Tanh"}
    assert "approximate-erf" in run(f"{command} --accept aproximate-erf")[2]


def test_info(run):
    status, out, _ = run("info m.onnx --json --shapes image:2x3x40x24")
    found = json.loads(out)
    assert (status, found["inputs"][0]["name"], found["shapes"]) == (0, "image", {"image": [2, 3, 40, 24]})
    assert f"{found['parameters']:,}" in run("info m.onnx")[1]


def test_fuse_then_compare(run, tmp_path):
    status, out, _ = run("fuse m.onnx -o out.onnx --only linear,squeeze-excitation --shapes image:2x3x40x24")
    assert (status, "PASS" in out) == (0, True)
    assert {file.name for file in tmp_path.glob("out*")} == {
        f"out.{suffix}" for suffix in ("onnx", "parity.html", "parity.json", "recipe.json")
    }
    assert {"Linear", "SqueezeExcitation", "BatchNormalization"} <= set(ops(onnx.load("out.onnx")))
    status, out, _ = run("compare m.onnx out.onnx --json")
    stored = json.loads((tmp_path / "out.parity.json").read_text("utf-8"))
    assert (status, json.loads(out)["verdict"], json.loads(out).keys()) == (0, "pass", stored.keys())


def test_skip_inline_and_recipe(run, tmp_path):
    assert run("fuse m.onnx -o a.onnx --skip linear --opset 14 --inline --no-parity")[0] == 0
    flat = onnx.load("a.onnx")
    assert (list(flat.functions), ops(flat).count("HardSwish")) == ([], 1)
    assert run("fuse m.onnx -o b.onnx --recipe a.recipe.json --inline --no-parity")[0] == 0
    assert (tmp_path / "b.onnx").read_bytes() == (tmp_path / "a.onnx").read_bytes()


def test_fuse_names_what_a_recipes_rejection_holds_back(run, tmp_path):
    onnx.save(sibling_linears(), "qkv.onnx")
    editor = surgery.open("qkv.onnx")
    editor.reject("linear@q")
    (held,) = [proposal.id for proposal in editor.proposals if proposal.held_back_by]
    (tmp_path / "r.json").write_text(json.dumps(editor.recipe()))
    status, out, _ = run("fuse qkv.onnx -o out.onnx --recipe r.json --skip linear --no-parity")
    assert (status, f"Held back {held}, since the recipe rejects linear@q." in out) == (0, True)


def test_statuses_of_a_failed_and_a_blind_check(run):
    for name, body in {"relu": "y = Relu (x)", "tanh": "y = Tanh (x)"}.items():
        onnx.save(model(f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}"), f"{name}.onnx")
    assert run("compare relu.onnx tanh.onnx")[0] == 1
    header = '<ir_version: 8, opset_import: ["" : 17, "own" : 1]>'
    for name in ("A", "B"):
        text = f"{header} g (float[4] x) => (float[4] y) {{ y = own.{name} (x) }}"
        onnx.save(model(text), f"{name}.onnx")
    assert run("compare A.onnx B.onnx")[0] == 3


def test_bench(run):
    status, out, _ = run("bench m.onnx m.onnx --shapes image:1x3x16x16")
    assert (status, "median" in out.lower()) == (0, True)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("scan absent.onnx", "does not exist"),
        ("lab absent.onnx", "does not exist"),
        ("fuse m.onnx", "Missing option"),
        ("fuse m.onnx -o out.onnx --only lineer", "Did you mean linear"),
        ("fuse m.onnx -o out.onnx --skip nothing", "no rule 'nothing'"),
        ("fuse m.onnx -o absent/out.onnx", "does not exist"),
        ("fuse m.onnx -o m.onnx", "never overwritten"),
        ("fuse m.onnx -o out.onnx --target tpu", "no target"),
        ("fuse m.onnx -o out.onnx --recipe absent.json", "absent.json"),
        ("fuse m.onnx -o out.onnx --shapes image:1x3xH", "cannot read"),
        ("fuse m.onnx -o out.onnx --shapes picture:1x3x8x8", "picture"),
        ("compare m.onnx m.onnx --min-shapes image:1x3x8x8", "lacks --opt-shapes and --max-shapes"),
        ("compare m.onnx m.onnx --inputs absent.npz", "absent.npz"),
    ],
)
def test_bad_input_is_status_2_and_writes_nothing(run, command, words, tmp_path):
    status, _, error = run(command)
    assert (status, words in error, "Traceback" in error) == (2, True, False), error
    assert [file.name for file in tmp_path.iterdir()] == ["m.onnx"]


def test_names_cannot_drive_the_terminal(run):
    proto = surgery.sample()
    next(node for node in proto.graph.node if node.name == "head/Flatten").name = "\x1b]0;title\x07"
    onnx.save(proto, "odd.onnx")
    assert "also read by \\x1b]0;title\\x07" in run("scan odd.onnx")[1]


def test_shape_flags():
    assert parse_shapes("--shapes", ["input:0:1x3, 'a,b':2X4,", "sr:scalar"]) == {
        "input:0": [1, 3],
        "a,b": [2, 4],
        "sr": [],
    }
    assert shapes_from(["y:5"], [["x:1"], ["x:2"], ["x:3"]]) == {"y": [5], "x": [[1], [2], [3]]}


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.text("x:,19 '-²\n模", max_size=14))
def test_any_shape_flag_is_read_or_refused(text):
    with contextlib.suppress(surgery.SurgeryError):
        shapes = parse_shapes("--shapes", [text])
        assert shapes
        assert all(name and min(shape, default=0) >= 0 for name, shape in shapes.items())


def test_import_and_help_load_nothing_heavy():
    code = "import sys, surgery.cli\ntry: surgery.cli.main(['fuse', '--help'])\n"
    code += "finally: print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "--no-parity" in done.stdout
    assert {"numpy", "onnx", "onnx_ir", "onnxruntime", "ipywidgets", "rich"}.isdisjoint(done.stderr.split())

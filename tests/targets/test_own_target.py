"""A target that the user describes: its arguments and file, its obstacles, what rules may do, and its recipes."""

import json

import onnx
import pytest
from click.testing import CliRunner

import surgery
from surgery import SurgeryError, Target, op, rule, var
from surgery.cli.commands import surgery as command
from surgery.history.saved_reviews import contents_of
from tests.judge import same, same_results
from tests.targets.models import detector, encoder, section
from tests.text_models import model, ops

NPU = Target("npu", ["Conv", "ConvTranspose", "Add", "Mul", "Clip"], max_rank=4, opset=13, ir_version=7, static=True)
TOML = """
ops = ["Conv", "ConvTranspose", "Add", "Mul", "Clip"]  # from the data sheet
max_rank = 4
opset = 13
ir_version = 7
static = true
"""


def gate(opset=13):
    return model("g (float[2,3] x) => (float[2,3] y) { a = HardSigmoid(x)  y = Mul(a, a) }", opset=opset)


@pytest.fixture
def npu_file(tmp_path):
    (file := tmp_path / "npu.toml").write_text(TOML)
    return file


def test_a_model_is_ported_whole(tmp_path):
    editor = surgery.open(detector(opset=17), target=NPU)
    assert editor.opset == 13
    assert editor.obstacles[0].node == "x"
    assert {each.op for each in editor.obstacles} == {"input", "Div", "Resize"}
    editor.set_shape("x", [1, 3, 8, 12])
    editor.approve_all()
    report = editor.export(tmp_path / "m.onnx")
    written = onnx.load(tmp_path / "m.onnx")
    assert (report.verdict, list(editor.obstacles), list(editor.proposals)) == ("pass", [], [])
    assert {node.op_type for node in written.graph.node} <= set(NPU.ops)
    assert (written.ir_version, [each.version for each in written.opset_import], len(written.functions)) == (7, [13], 0)
    assert same_results(written, detector()) is None


def test_the_command_fixes_the_given_shape_and_its_recipe_needs_no_file(tmp_path, npu_file):
    onnx.save(detector(), source := tmp_path / "source.onnx")
    first, second = tmp_path / "a.onnx", tmp_path / "b.onnx"
    flags = ["--target", npu_file, "--shapes", "x:1x3x8x12"]
    result = CliRunner().invoke(command, list(map(str, ["fuse", source, "-o", first, *flags, "--no-parity"])))
    assert "set_shape" in result.output
    npu_file.unlink()
    recipe = json.loads((tmp_path / "a.recipe.json").read_text())
    assert (recipe["version"], recipe["options"]["target"]["max_rank"]) == (2, 4)
    assert contents_of(recipe)[-1] == "target npu"
    editor = surgery.open(source)
    editor.replay(recipe)
    editor.export(second, parity=False)
    assert (editor.target, list(editor.obstacles), second.read_bytes()) == (NPU, [], first.read_bytes())


def test_scan_and_fuse_print_each_obstacle_with_its_way_out(tmp_path, npu_file):
    onnx.save(model("g (float[2] x) => (float[2] y) { [a] c = Cos(x)  y = Cos(c) }"), source := tmp_path / "m.onnx")
    for words in (["scan"], ["fuse", "-o", str(tmp_path / "out.onnx")]):
        printed = CliRunner().invoke(command, [*words, str(source), "--target", str(npu_file)]).output
        assert "a and 1 more: npu has no Cos. It cannot be lowered" in printed
    assert "2 obstacles to running it on npu are left" in printed.partition("PASS")[2].splitlines()[0]


def test_a_script_states_the_target(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(gate(), "m.onnx")
    editor = surgery.open("m.onnx", target=NPU)
    editor.approve_all()
    exec(editor.to_python().replace("editor.export", "print"), scope := {})
    assert scope["editor"].recipe() == editor.recipe()


def test_a_recipe_cannot_name_a_file_as_its_target(npu_file):
    recipe = surgery.open(gate()).recipe() | {"options": {"target": str(npu_file)}}
    with pytest.raises(SurgeryError, match="There is no target"):
        surgery.open(gate()).replay(recipe)


def test_targets_are_named_in_any_case_and_an_own_one_can_be_chosen_again():
    editor = surgery.open(gate(opset=17), target="TensorRT")
    assert editor.target == editor.recipe()["options"]["target"] == "tensorrt"
    editor.set_target(NPU)
    editor.approve_all()
    editor.set_target("ONNX")
    assert (editor.opset, ops(editor.to_proto())) == (17, ["HardSigmoid", "Mul"])
    editor.undo()
    assert (editor.target, editor.opset, "HardSigmoid" in ops(editor.to_proto())) == (NPU, 13, False)
    editor.set_target("onnx")
    editor.set_target("NPU")
    assert editor.target == NPU


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TOML.replace("\n", "\r\n"),
        "[target]" + TOML,
        TOML.replace("max_rank = 4", 'Max-Rank = "4"').replace("13", "13.0"),
        TOML.replace('["Conv", "ConvTranspose", "Add", "Mul", "Clip"]', '"""\nclip, MUL\nadd Conv convtranspose\n"""'),
    ],
)
def test_a_file_as_people_write_it_gives_the_same_target(npu_file, text):
    npu_file.write_bytes(text.encode())
    assert surgery.open(gate(), target=str(npu_file)).target == NPU


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "states nothing"),
        ('ops = ["Cnov"]', "no op 'Cnov'. Did you mean Conv?"),
        ("maxrank = 4", "Did you mean max_rank?"),
        ("ops = [Conv]", "is not TOML: .*line 1"),
        ("opset = 12.5", "opset is a whole number from 7"),
        ('static = "no"', "static is true or false"),
        ('name = "OpenVINO"', "built-in target"),
        ('[plugins]\nSqueezeExcitation = "se_block"', "needs the vendor's domain and op"),
        ('[plugins]\nLinear = "v::fc"\nopset = 13', r"move it above the \[plugins\] line"),
        ('[plugins.Linear]\nop = "v::fc"\nattribute = {}', "Did you mean attributes?"),
        ('[plugins.Linear]\nop = "v::fc"\nattributes = {a = [1, "b"]}', "attribute a of the plugin Linear"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(npu_file, text, message):
    npu_file.write_text(text)
    with pytest.raises(SurgeryError, match=message):
        surgery.open(gate(), target=npu_file)


def test_a_missing_file_and_an_unknown_name_are_told_apart():
    with pytest.raises(SurgeryError, match=r"Cannot read the target nowhere\.toml"):
        surgery.open(gate(), target="nowhere.toml")
    with pytest.raises(SurgeryError, match=r"Did you mean tensorrt\?.*\.toml file"):
        surgery.open(gate(), target="Tensor-RT")


def test_each_limit_that_is_broken_is_an_obstacle():
    text = "g (float[4] x) => (int64[1,?] y, bfloat16[4] z) { y = NonZero(x)  z = Cast<to=16>(x) }"
    editor = surgery.open(model(text), opset=17, target=Target("npu", opset=13, ir_version=3, static=True))
    opset, ir_version, shape = (each.reason for each in editor.obstacles)
    assert "opsets up to 13, and the model has 17" in opset
    assert "IR version 3 at most" in ir_version
    assert "not known in advance" in shape
    assert len(section(editor.parity(), "Obstacles on npu").rows) == 3


def test_a_model_that_cannot_be_converted_opens_with_an_obstacle():
    text = "g (float[1,1,2,2] x, float[1,2,2,2] grid) => (float[1,1,2,2] y) { y = GridSample(x, grid) }"
    editor = surgery.open(model(text), target=Target("npu", ir_version=7))
    assert [each.reason for each in editor.obstacles] == ["npu takes opsets up to 14, and the model has 17"]


def test_no_rule_makes_an_op_or_a_rank_that_the_target_forbids():
    original = encoder()
    free = surgery.open(original, opset=23)
    free.approve_all()
    assert {"Attention", "LayerNormalization"} <= set(ops(free.to_proto()))
    target = Target("npu", set(ops(original)), max_rank=4)
    editor = surgery.open(original, opset=23, target=target)
    assert editor.approve_all()
    assert (list(editor.obstacles), editor.rule_errors) == ([], {})


def test_the_users_rule_is_told_why_it_is_refused():
    @rule(op.HardSigmoid(var("x")))
    def smooth(match, build, x):
        return build.op.Sigmoid(x)

    (miss,) = surgery.open(gate(), target=NPU, rules=smooth).near_misses
    assert (miss.rule, miss.reason) == ("smooth", "it needs Sigmoid, which npu lacks")


def test_a_function_is_opened_to_lower_what_is_in_it(tmp_path):
    fused = surgery.open(detector())
    fused.approve_all()
    assert fused.to_proto().functions
    editor = surgery.open(fused.to_proto(), target=Target("npu", "Conv Add Mul Clip Resize"))
    assert [each.op for each in editor.obstacles] == ["HardSigmoid"]
    editor.approve_all()
    assert (list(editor.obstacles), editor.rule_errors) == ([], {})
    assert same(detector(), editor.to_proto()) is None


@rule(op.HardSigmoid(var("x")))
def spell_out(match, build, x):
    line = build.op.Add(build.op.Mul(x, match.root.param("alpha")), match.root.param("beta"))
    return build.op.Clip(line, 0.0, 1.0)


@rule(op.Conv(var("x"), var("w"), pads=[1, 1, 1, 1]))
def pad_apart(match, build, x, w):
    return build.op.Conv(build.op.Pad(x, pads=[0, 0, 1, 1, 0, 0, 1, 1]), w)


@pytest.mark.parametrize(
    ("own", "nodes", "wanted"),
    [
        (spell_out, "y = HardSigmoid(x)", "Mul Add Clip"),
        (spell_out, "a = HardSigmoid<alpha=0.16666667>(x)  y = Mul(x, a)", "Mul Add Clip Mul"),
        (pad_apart, "y = Conv<pads=[1,1,1,1]>(x, w)", "Pad Conv"),
    ],
)
def test_no_rule_undoes_the_users_own_lowering(own, nodes, wanted):
    text = f"g (float[1,2,4,4] x, float[2,2,3,3] w) => (float[1,2,4,4] y) {{ {nodes} }}"
    editor = surgery.open(model(text, weights="w"), rules=own)
    editor.approve_all()
    assert (ops(editor.to_proto()), editor.rule_errors, list(editor.proposals)) == (wanted.split(), {}, [])


def test_a_stored_recipe_that_undoes_a_lowering_still_replays():
    editor = surgery.open(gate(), rules=spell_out)
    steps = [{"approve": "spell-out@a"}, {"approve": "hard-sigmoid@a"}]
    editor.replay({"format": "surgery-recipe", "version": 1, "steps": steps})
    assert ops(editor.to_proto()) == ["HardSigmoid", "Mul"]


def test_the_command_says_so_if_a_recipe_has_fixed_other_shapes(tmp_path):
    onnx.save(detector(), source := tmp_path / "source.onnx")
    editor = surgery.open(source, target=NPU)
    editor.set_shape("x", [1, 3, 8, 12])
    (recipe := tmp_path / "r.json").write_text(json.dumps(editor.recipe()))
    flags = ["-o", tmp_path / "m.onnx", "--recipe", recipe, "--no-parity", "--shapes"]
    for shape, warns in (("x:1x3x8x12", False), ("x:1x3x16x16", True)):
        result = CliRunner().invoke(command, list(map(str, ["fuse", source, *flags, shape])))
        assert ("make 'x' [1, 3, 8, 12]" in result.output) == warns

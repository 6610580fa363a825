"""What a release promises to keep. Add to these lists deliberately, and never take from them."""

import inspect
from pathlib import Path

import surgery
from surgery.cli.commands import surgery as command

DOCS = "".join(page.read_text("utf-8") for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
PUBLIC = """
Editor NearMiss Proposal Report Rule Step SurgeryError bench compare const op open optional rule sample scalar show var
"""
EDITOR = """
approve approve_all bench bypass can_redo can_undo collect_ranges compare_strategies cut delete dependents evidence
expand export expose freeze fuse inputs insert load_ranges name near_misses obstacles opset parity profile_from
proposals ranges recipe redo reject rejected rename replace replay restore rule_errors rules set_attribute
set_inputs set_metadata set_opset set_outputs set_profile set_shape set_strategy set_target set_weight shapes steps
strategy target time_nodes to_fp16 to_proto to_python tune undo
"""
SHAPES = "--inputs --shapes --min-shapes --opt-shapes --max-shapes"
FLAGS = {
    "lab": "",
    "scan": "--opset --target --strategy --json",
    "fuse": "-o --output --only --skip --opset --target --strategy --inline --ncnn-files --recipe --tune --tune-budget "
    f"--no-parity --force --tolerance --seed {SHAPES}",
    "compare": f"--json --tolerance --seed {SHAPES}",
    "bench": f"--json --threads --target --seconds --optimize {SHAPES}",
}


def test_the_package():
    assert sorted(surgery.__all__) == PUBLIC.split()
    assert all(getattr(surgery, name) is not None for name in surgery.__all__)
    options = ["model", "opset", "target", "strategy", "shapes", "inputs", "rules"]
    assert list(inspect.signature(surgery.open).parameters) == options
    assert list(inspect.signature(surgery.compare).parameters)[:4] == ["a", "b", "shapes", "inputs"]


def test_the_editor():
    members = {name for name in dir(surgery.open(surgery.sample())) if not name.startswith("_")}
    assert sorted(members) == EDITOR.split()
    assert [name for name in EDITOR.split() if f"`{name}" not in DOCS] == []


def test_the_flags():
    found = {
        name: {flag for parameter in each.params for flag in parameter.opts if flag.startswith("-")}
        for name, each in command.commands.items()
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}

"""What a release promises to keep. Add to these lists deliberately, and never take from them.

A name with brackets is a call, with its released parameters. A name alone is a field.
"""

import inspect
import re
from inspect import Parameter
from pathlib import Path

import pytest

import surgery
from surgery.cli.commands import surgery as command
from tests.parity.models import norm
from tests.text_models import model

DOCS = "".join(page.read_text("utf-8") for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
PROMISED = {
    "surgery": """
        NearMiss Proposal Report Rule Step SurgeryError op
        Editor(model, opset=None, target="onnx", strategy="patterns", shapes=None, inputs=None, rules=())
        open(model, opset=None, target="onnx", strategy="patterns", shapes=None, inputs=None, *, rules=())
        show(model=None, *, against=None, **options)
        compare(a, b, shapes=None, inputs=None, *, lossy=False, tolerance=None, seed=0, timeout=600, progress=None,
                cancel=None)
        bench(*models, shapes=None, inputs=None, threads=1, target="onnxruntime", optimize=True, seconds=3,
              progress=None, cancel=None)
        join(a, b, links=None)  sample()
        pictures(source, *, resize=None, size=None, crop_fraction=None, scale=None, mean=None, std=None,
                 swap_channels=False)
        Target(name, ops=None, max_rank=None, opset=None, ir_version=None, static=False, plugins=None)
        rule(pattern, *, name=None, title=None, exact=True, grouped=False)
        var(name)  const(name)  scalar(name)  optional(pattern)
    """,
    "Editor": """
        name opset target strategy shapes inputs ranges rules rule_errors obstacles
        proposals rejected near_misses steps can_undo can_redo

        summary()  nodes(op=None, name=None)  weight(name)  run(feed=None, tensors=None, *, progress=None, cancel=None)

        approve(proposal)  reject(proposal)  restore(proposal)  approve_all(rule=None, *, progress=None)
        undo(step=None)  redo()  dependents(step)
        set_opset(opset)  set_target(target)  set_strategy(strategy)  compare_strategies()
        to_proto()  to_python()  recipe()  replay(recipe, partial=False, *, progress=None, cancel=None)

        evidence(item, *, progress=None, cancel=None)
        parity(tolerance=None, *, stepwise=None, seed=0, timeout=600, progress=None, cancel=None)
        export(path, inline=False, force=False, overwrite=True, parity=True, *, ncnn_files=False, engine=False,
               tolerance=None, stepwise=None, seed=0, timeout=600, progress=None, cancel=None)

        cut(inputs=None, outputs=None, *, shapes=None)  expose(tensor, *, shapes=None)
        set_inputs(names)  set_outputs(names)  rename(old, new, kind=None)  freeze(input, value=None)
        set_shape(input, dims=None, follow=None, *, progress=None, cancel=None)
        set_attribute(node, name, value)  set_weight(tensor, value)  set_metadata(key, value)
        bypass(node, input=None)  delete(nodes)  fuse(nodes, name)  expand(nodes)  rule_from(nodes, name)
        insert(tensor, op, inputs=(), attributes=None)  replace(node, op, inputs=None, attributes=None)
        to_fp16(budget=0.02, *, keep=(), weights_only=False, keep_io_types=True, progress=None, cancel=None)
        quantize(scheme="auto", budget=0.02, metric=None, keep=(), *, layers=None, time_limit=600, progress=None,
                 cancel=None)
        requantize(point=None, layers=None, *, metric=None, progress=None, cancel=None)
        to_fp32()

        add(op, inputs, attributes=None, outputs=None)  rewire(old, new, readers=None)  add_input(name, dtype, shape)
        set_type(tensor, dtype)  together()  join(model, links=None)  split(after)
        preprocess(input, *, dtype=None, layout=None, swap_channels=False, resize=None, size=None, scale=None,
                   mean=None, std=None, crop_fraction=None, fill=None, antialias=True)
        postprocess(output, kind, *, outputs=None, **options)

        set_profile(shapes, *, progress=None, cancel=None)  profile_from(inputs, *, progress=None, cancel=None)
        collect_ranges(*, progress=None, cancel=None)  load_ranges(path)
        bench(*, threads=1, seconds=3, progress=None, cancel=None)
        time_nodes(*, optimize=True, threads=1, progress=None, cancel=None)
        tune(budget=60, *, rules=None, threads=1, progress=None, cancel=None)
    """,
    "Summary": """
        inputs outputs opset ir_version producer op_counts parameters weight_bytes flops peak_bytes shapes largest
        problems notes to_dict()
    """,
    "Node": "name op inputs outputs attributes call",
    "Workbench": "editor close()",
    "Proposal": "id rule title detail summary nodes exact becomes better_opset held_back_by",
    "NearMiss": "rule nodes reason culprit opset",
    "Step": "id rule title detail exact notes",
    "Obstacle": "node op reason remedy blocking",
    "Replay": "steps problems idle",
    "Problem": "number step kind reason",
    "Evidence": "verdict reason error limit",
    "Report": """
        verdict reason basis checked exact tolerance seed interface notes outputs steps drift types sections
        before after inputs command files written
        load(path)  to_dict()  to_json()  to_html()  save_failure(folder)
    """,
    "Latency": "timings ratios to_dict() to_json()",
    "Timing": "name min max average median",
    "Ratio": "median low high finding",
    "NodeTimes": "milliseconds total slowest(count=10)",
    "Tuning": "ratio kept left_out untried verdict latency",
    "ShapeRanges": "stale keys() values() items()",
    "ShapeRange": "min max",
    # What a user's own rule works with.
    "Pattern": "named(name)",
    "Tensor": "name dtype rank shape is_constant array scalar op inputs readers is_output param(name, default=None)",
    "Match": "root opset detail require(condition, reason) expect(condition) take(*tensors)",
    "Builder": """
        op has(op_type)  weight(values, dtype=None, shape=None)  fuse(name, result=None, **inputs)
        fuse_matched(name, results, **inputs)
        node(op_type, *inputs, domain="", outputs=1, **params)
    """,
}
PICTURES = "--resize --size --crop-fraction --scale --mean --std --swap-channels"
SHAPES = f"--inputs {PICTURES} --shapes --min-shapes --opt-shapes --max-shapes"
FLAGS = {
    "lab": "",
    "info": f"--json {SHAPES}",
    "scan": "--opset --target --strategy --json",
    "fuse": "-o --output --only --skip --opset --target --strategy --inline --ncnn-files --engine --recipe --tune "
    f"--accept --tune-budget --no-parity --force --tolerance --seed {SHAPES}",
    "quantize": "-o --output --scheme --budget --no-budget --metric --keep --time-limit --no-fuse --opset --target "
    f"--strategy --inline --no-parity --force --json {SHAPES}",
    "compare": f"--lossy --json --tolerance --seed {SHAPES}",
    "bench": f"--json --threads --target --seconds --optimize {SHAPES}",
}


def promised(owner):
    """Each name, with its parameters in brackets, or with "" for a field."""
    return dict(re.findall(r"(\w+)(\((?:[^()]|\(\))*\))?", PROMISED[owner]))


def signature(parameters):
    return inspect.signature(eval(f"(lambda {parameters[1:-1]}: None)"))


def broken_parameters(released, now):
    """The parameters for which a call that was valid would now fail, or mean something else."""

    def by_position(found):
        return [each.name for each in found.parameters.values() if each.kind <= Parameter.VAR_POSITIONAL]

    def is_kept(old):
        new = now.parameters.get(old.name)
        if new is None or old.default not in (Parameter.empty, new.default):
            return False
        if old.kind is Parameter.KEYWORD_ONLY:
            return new.kind in (Parameter.KEYWORD_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
        if old.kind is Parameter.VAR_KEYWORD:
            return new.kind is old.kind
        return new.kind is old.kind and by_position(now).index(old.name) == by_position(released).index(old.name)

    def is_required(new):
        return new.default is Parameter.empty and new.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

    lost = [name for name, old in released.parameters.items() if not is_kept(old)]
    return lost + [name for name, new in now.parameters.items() if name not in released.parameters and is_required(new)]


@pytest.fixture(scope="module")
def objects():
    """One of each, got as a user gets it, so that the classes are free to move."""
    found = {"surgery": surgery, "Pattern": surgery.op.Sqrt(surgery.var("x"))}

    @surgery.rule(found["Pattern"])
    def keep_arguments(match, build, x):
        found.update(Match=match, Builder=build, Tensor=x)

    editor = surgery.open(norm(), rules=[keep_arguments])
    bench, sample = surgery.show(editor), surgery.open(surgery.sample())
    found.update(Editor=editor, Workbench=bench, Proposal=editor.proposals[0], NearMiss=sample.near_misses[0])
    found.update(Evidence=editor.evidence(editor.proposals[0]), Step=editor.approve(editor.proposals[0]))
    replay = editor.replay(editor.recipe() | {"steps": [{"approve": "linear@nowhere"}]}, partial=True)
    latency, ranges = editor.bench(seconds=0.01), editor.collect_ranges()
    found.update(Replay=replay, Problem=replay.problems[0], ShapeRanges=ranges, ShapeRange=ranges["y"])
    found.update(Latency=latency, Timing=latency.timings[0], Ratio=latency.ratios[0], NodeTimes=editor.time_nodes())
    found.update(Report=editor.parity(), Tuning=editor.tune(budget=0.01))
    found.update(Summary=editor.summary(), Node=editor.nodes()[0])
    unsupported = model("g (float[2,2] x) => (float y) { y = Det(x) }")
    found.update(Obstacle=surgery.open(unsupported, target="tensorrt").obstacles[0])
    yield found
    bench.close()


@pytest.mark.parametrize("owner", PROMISED)
def test_released_fields_and_calls_still_work(objects, owner):
    broken = {}
    for name, parameters in promised(owner).items():
        if parameters:
            broken[name] = broken_parameters(signature(parameters), inspect.signature(getattr(objects[owner], name)))
        elif owner == "Tensor":  # outside its rule, a tensor refuses to give its numbers
            assert not callable(inspect.getattr_static(objects[owner], name)), f"{name} was a field"
        else:
            assert not inspect.ismethod(getattr(objects[owner], name)), f"{name} was a field"
    assert {name: parameters for name, parameters in broken.items() if parameters} == {}


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        ("(a, b=1, *, c=2)", []),
        ("(a=0, b=1, c=2, d=3, **more)", []),
        ("(x, b=1, *, c=2)", ["a", "x"]),
        ("(a, /, b=1, *, c=2)", ["a"]),
        ("(a, d=0, b=1, *, c=2)", ["b"]),
        ("(a, *, b=1, c=2)", ["b"]),
        ("(a, b, *, c=3)", ["b", "c"]),
        ("(a, b=1, **more)", ["c"]),
        ("(a, b=1, *, c=2, d)", ["d"]),
    ],
)
def test_a_change_that_breaks_a_call_is_found(now, broken):
    assert broken_parameters(signature("(a, b=1, *, c=2)"), signature(now)) == broken


def test_the_package_has_no_other_names():
    assert sorted(surgery.__all__) == sorted(promised("surgery"))


def test_the_editor_has_no_other_members_and_each_is_documented(objects):
    members = [name for name in dir(objects["Editor"]) if not name.startswith("_")]
    assert members == sorted(promised("Editor"))
    assert [name for name in members if f"`{name}" not in DOCS] == []


def test_the_flags():
    found = {
        name: {flag for parameter in each.params for flag in parameter.opts if flag.startswith("-")}
        for name, each in command.commands.items()
    }
    assert found == {name: set(flags.split()) for name, flags in FLAGS.items()}

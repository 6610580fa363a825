"""A recipe gives the same bytes on the same model, and finds its places again on the next export."""

import copy
import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import surgery
from surgery.editor import store_of
from tests import corpus
from tests.history.retraining import retrained
from tests.running import as_bytes, names, noise, run
from tests.text_models import model, ops

FIXTURE = Path(__file__).with_name("version_1.recipe.json")


def stack(layers=4, classes=3, odd=None):
    """Equal layers, which only their position tells apart. The one numbered `odd` has no bias."""
    weights = [f"float[8,8] w{i}, float[8] b{i}" for i in range(layers)]
    body = "".join(
        f"[product{i}] p{i} = MatMul(h{i}, w{i})  s{i} = {f'Neg(p{i})' if i == odd else f'Add(p{i}, b{i})'}"
        f"  [act{i}] h{i + 1} = Elu <alpha = 0.5> (s{i})\n"
        for i in range(layers)
    )
    header = f"net (float[1,8] h0, {', '.join(weights)}, float[8,{classes}] head) => (float[1,{classes}] y)"
    text = f"{header} {{ {body} logits = MatMul(h{layers}, head)  [soft] y = Softmax(logits) }}"
    return model(text, weights=" ".join(f"w{i} b{i}" for i in range(layers)) + " head")


def review(editor):
    editor.reject("linear@s1")
    editor.approve_all("linear")
    editor.rename("h2", "features")
    editor.expose("features")
    editor.set_attribute("act2", "alpha", 0.25)
    editor.set_weight("b1", np.arange(8, dtype=np.float32) / 8)
    editor.insert("h0", "Mul", [0.5])
    editor.cut(outputs=["logits", "features"])
    editor.set_shape("h0", ["batch", 8])
    editor.set_metadata("labels", "Katze, Hund, Möwe")
    return editor


def expected(proto, known, x):
    """What `review` should make of a model, in numpy."""
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    hidden = [x * 0.5]
    for i, alpha in enumerate([0.5, 0.5, 0.25, 0.5]):
        s = hidden[-1] @ weights[known(f"w{i}")] + (np.arange(8) / 8 if i == 1 else weights[known(f"b{i}")])
        hidden.append(np.where(s < 0, alpha * np.expm1(s), s))
    return [hidden[-1] @ weights[known("head")], hidden[2]]


@pytest.fixture(scope="module")
def reviewed():
    return review(surgery.open(stack()))


@pytest.fixture
def recipe(reviewed):
    return json.loads(json.dumps(reviewed.recipe(), allow_nan=False))


def test_the_same_model_gives_the_same_bytes(reviewed, recipe):
    editor = surgery.open(stack())
    result = editor.replay(recipe)
    assert (as_bytes(editor), editor.recipe()["places"]) == (as_bytes(reviewed), recipe["places"])
    assert [step.id for step in result.steps] == [step.id for step in reviewed.steps]
    assert [proposal.id for proposal in editor.rejected] == ["linear@s1"]
    editor.undo()
    assert as_bytes(editor) == as_bytes(surgery.open(stack()))


@pytest.mark.parametrize("source", ["now", "version 1"])
def test_a_retrained_export(recipe, source):
    proto, new = retrained(stack())
    editor = surgery.open(proto)
    editor.replay(recipe if source == "now" else FIXTURE)
    assert ops(editor.to_proto()) == "Mul Gemm Elu MatMul Add Elu Gemm Elu Gemm Elu MatMul".split()  # noqa: SIM905
    assert [proposal.id for proposal in editor.rejected] == [f"linear@{new['s1']}"]
    for got, want in zip(run(editor, h0=noise(3, 8)).values(), expected(proto, new.get, noise(3, 8)), strict=True):
        assert_allclose(got, want, atol=1e-5)
    assert editor.to_proto().metadata_props[0].value == "Katze, Hund, Möwe"


def test_names_that_now_mean_another_layer_do_not_mislead():
    editor = surgery.open(stack())
    editor.approve("linear@s1")
    swapped = stack()
    for node in swapped.graph.node:
        for side in (node.input, node.output):
            side[:] = [{"s1": "s2", "s2": "s1"}.get(name, name) for name in side]
    assert [step.id for step in surgery.open(swapped).replay(editor.recipe()).steps] == ["linear@s2"]


def approvals():
    editor = surgery.open(stack())
    editor.approve_all("linear")
    return editor.recipe()


def test_a_head_with_more_classes():
    editor = surgery.open(retrained(stack(classes=7))[0])
    editor.replay(approvals())
    assert ops(editor.to_proto()).count("Gemm") == 4


def test_a_weight_is_found_before_a_changed_layer():
    source = surgery.open(stack())
    source.set_weight("b1", np.zeros(8))
    proto, new = retrained(stack(odd=2))
    assert [step.id for step in surgery.open(proto).replay(source.recipe()).steps] == [f"set_weight@{new['b1']}"]


def test_a_missing_step_is_listed_and_nothing_changes():
    editor = surgery.open(retrained(stack(odd=2))[0])
    before = as_bytes(editor)
    with pytest.raises(surgery.SurgeryError, match=r"1 of its 4 steps.*\n  step 3, approve linear@s2, is missing"):
        editor.replay(approvals())
    assert (as_bytes(editor), editor.steps, store_of(editor).revision) == (before, [], 0)
    result = editor.replay(approvals(), partial=True)
    assert [(problem.number, problem.kind) for problem in result.problems] == [(3, "missing")]
    assert [op for op in ops(editor.to_proto()) if op != "Elu"][:5] == ["Gemm", "Gemm", "MatMul", "Neg", "Gemm"]


def test_an_added_layer_makes_steps_ambiguous():
    source = surgery.open(stack(8))
    source.approve("linear@s4")
    with pytest.raises(surgery.SurgeryError, match="linear@s4, is ambiguous: 's4' could be any of 's4', 's5'"):
        surgery.open(stack(9)).replay(source.recipe())


def test_steps_on_what_earlier_steps_made():
    source = surgery.open(stack())
    inserted = source.insert("s2", "LeakyRelu")
    source.set_attribute(inserted.nodes[0], "alpha", 0.75)
    source.expand(source.fuse(["product0", "s0"], "First").nodes)
    proto, new = retrained(stack())
    editor = surgery.open(proto)
    editor.replay(source.recipe())
    (node,) = [node for node in editor.to_proto().graph.node if node.op_type == "LeakyRelu"]
    assert (node.input[0], node.attribute[0].f) == (new["s2"], 0.75)


def test_a_block_of_siblings_in_another_order():
    products = [f"{name} = MatMul(x, w{name})" for name in "qkv"]
    header = "net (float[2,8] x, float[8,8] wq, float[8,8] wk, float[8,8] wv) => (float[2,8] y)"
    one, other = (
        surgery.open(model(f"{header} {{ {' '.join(order)} d = Sub(q, k)  y = Mul(d, v) }}", weights="wq wk wv"))
        for order in (products, products[::-1])
    )
    one.reject("sibling-linears@q")
    other.replay(one.recipe())
    assert [proposal.id for proposal in other.rejected] == ["sibling-linears@v"]


def test_options_come_with_the_recipe():
    source = surgery.open(stack(), opset=20)
    source.replace("act0", "Gelu")
    editor = surgery.open(stack())
    editor.replay(source.recipe())
    assert (editor.opset, as_bytes(editor)) == (20, as_bytes(source))


def test_a_recipe_written_by_hand_goes_by_name():
    steps = [{"edit": "rename", "old": "y", "new": "scores", "note": "for the app"}, {"approve": "linear@s0"}]
    editor = surgery.open(stack())
    editor.replay({"format": "surgery-recipe", "version": 1, "steps": steps})
    assert (names(editor.to_proto().graph.output), ops(editor.to_proto())[0]) == (["scores"], "Gemm")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_as_windows_saves_it(tmp_path, encoding):
    source = surgery.open(stack())
    source.approve("linear@s2")
    source.rename("y", "größe")
    text = json.dumps(source.recipe(), indent="\t", sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "r.json").write_bytes(text.encode(encoding))
    editor = surgery.open(stack())
    editor.replay(tmp_path / "r.json")
    assert as_bytes(editor) == as_bytes(source)


HEAD = '{"format": "surgery-recipe", "version": 1, '
BROKEN = [
    ("", "is empty"),
    ("[1]", "is not a recipe"),
    ('{"format": "surgery-recipe", "version": 99}', "version 99.*Upgrade surgery"),
    (HEAD + '\n"steps": [\n{"approve": "a@b"},\n]}', "line [34], column.*no comma"),
    (HEAD + '"steps": [{"appr', "cut off"),
    (HEAD + '// mine\n"steps": []}', "line 1, column 44: JSON has no comments"),
    (HEAD + '"steps": [], "steps": [1]}', "'steps' stands twice"),
    (HEAD + '"step": []}', "Did you mean steps"),
    (HEAD + '"options": {"target": "tensort"}, "steps": []}', '"options".*Did you mean tensorrt'),
    (HEAD + '"steps": [{"approve": "a@b"}, {"edit": "cutt"}]}', "step 2: There is no edit 'cutt'"),
    (HEAD + '"steps": [{"edit": "rename", "old": "y"}]}', "step 1: rename needs `new`"),
    (HEAD + '"steps": [{"edit": "expose", "tensor": 4}]}', "step 1: The `tensor` of expose must be a name"),
    (HEAD + '"steps": [{"edit": "set_weight", "tensor": "b0", "value": "b.npy"}]}', "names no file"),
    (HEAD + '"steps": [{"edit": "freeze", "value": {"dtype": "object", "shape": [], "values": []}}]}', "no dtype"),
    (HEAD + '"steps": [{"approve": "lineer@s0"}]}', "step 1, approve lineer@s0.*Did you mean linear"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_a_broken_recipe_gets_the_place_and_the_cause(tmp_path, text, message):
    (tmp_path / "r.json").write_text(text)
    with pytest.raises(surgery.SurgeryError, match=message):
        surgery.open(stack()).replay(tmp_path / "r.json")


ODD = [
    None,
    True,
    -1,
    2.5,
    10**30,
    "",
    "h0",
    "x@y",
    "@*",
    "\ud800",
    "\0",
    [],
    [[]],
    ["h1", None],
    {},
    {"a": {}},
    float("nan"),
]


def damaged(recipe, rng):
    recipe, spots = copy.deepcopy(recipe), []

    def visit(holder):
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            spots.append((holder, key))
            if isinstance(holder[key], dict | list):
                visit(holder[key])

    visit(recipe)
    holder, key = rng.choice(spots)
    if rng.random() < 0.2:
        del holder[key]
    else:
        other, other_key = rng.choice(spots)
        holder[key] = copy.deepcopy(rng.choice([*ODD, other[other_key]]))
    return recipe


def test_a_damaged_recipe_is_refused_whole_or_gives_a_valid_model(recipe, tmp_path):
    recipe["steps"] = [step for step in recipe["steps"] if step.get("edit") != "set_shape"]
    rng, editor, refused = random.Random(0), surgery.open(stack()), 0
    original, text = as_bytes(editor), json.dumps(recipe).encode()
    for turn in range(120):
        source = damaged(recipe, rng)
        if turn % 4 == 0:
            source, at = tmp_path / "r.json", rng.randrange(len(text))
            source.write_bytes(text[:at] + rng.randbytes(rng.randrange(3)) + text[at + rng.randrange(3) :])
        try:
            editor.replay(source)
        except surgery.SurgeryError:
            refused += 1
        else:
            onnx.checker.check_model(editor.to_proto(), full_check=True)
            editor.undo()
        assert as_bytes(editor) == original
    assert 40 < refused < 120


def test_copy_as_python(tmp_path):
    onnx.save(stack(), tmp_path / "net.onnx")
    editor = review(surgery.open(tmp_path / "net.onnx"))
    editor.rename("logits", 'a"\n);import os #')
    editor.set_weight("head", noise(8, 9))
    *body, export = editor.to_python().splitlines()
    assert export == 'editor.export("net.edited.onnx")'
    assert body[5:8] == ['editor.reject("linear@s1")', body[6], 'editor.rename("h2", "features")']
    assert body[6].startswith("editor.approve_all(")
    scope = {}
    exec("\n".join(body), scope)
    assert as_bytes(scope["editor"]) == as_bytes(editor)


def test_the_script_does_not_approve_what_was_undone(tmp_path):
    onnx.save(stack(), tmp_path / "net.onnx")
    editor = surgery.open(tmp_path / "net.onnx")
    editor.approve_all()
    editor.undo("linear@s2")
    scope = {}
    exec(editor.to_python().rpartition("editor.export")[0], scope)
    assert as_bytes(scope["editor"]) == as_bytes(editor)


@pytest.mark.real
def test_chosen_squeeze_excitation_blocks_on_a_retrained_regnet():
    source = surgery.open(corpus.path("regnet_y"))
    blocks = [proposal.id for proposal in source.proposals if proposal.rule == "squeeze-excitation"]
    rejected = [blocks[index] for index in (0, 3, 6, 7, 10, 15)]
    for block in blocks:
        (source.reject if block in rejected else source.approve)(block)
    source.approve_all()
    proto, new = retrained(onnx.load(corpus.path("regnet_y")))
    editor = surgery.open(proto)
    editor.replay(json.loads(json.dumps(source.recipe())))

    def carried(ids):
        return sorted(f"squeeze-excitation@{new[name.partition('@')[2]]}" for name in ids)

    assert len(blocks) == 16
    assert sorted(step.id for step in editor.steps if step.rule == "squeeze-excitation") == carried(
        {*blocks} - {*rejected}
    )
    assert sorted(proposal.id for proposal in editor.rejected) == carried(rejected)
    assert sorted(ops(editor.to_proto())) == sorted(ops(source.to_proto()))
    x = noise(1, 3, 64, 64) if proto.graph.input[0].type.tensor_type.shape.dim[2].dim_param else noise(1, 3, 224, 224)
    (want,), (got,) = run(proto, pixel_values=x).values(), run(editor, pixel_values=x).values()
    assert np.abs(got - want).max() < 1e-4 * np.abs(want).max()


def test_looking_for_proposals_changes_no_byte():
    editor = surgery.open(
        model("""g (float[1,2,3,4] x) => (float[1,2,3,4] y) <float k = {1.702}> {
        t = Transpose<perm=[0,2,3,1]>(x)  m = Mul(t, k)  s = Sigmoid(m)  a = Mul(t, s)
        y = Transpose<perm=[0,3,1,2]>(a) }""")
    )
    editor.approve(next(each for each in editor.proposals if each.id.endswith("@a")))
    before = editor.to_proto()
    assert editor.proposals and before.functions and editor.to_proto() == before

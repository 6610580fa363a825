"""A rejection holds against every rule, and goes with its place."""

import json

import pytest

import surgery
from surgery import op, rule, var
from surgery.history import approve_all
from tests import corpus
from tests.running import as_bytes
from tests.text_models import model, ops


def ids(items):
    return [item.id for item in items]


def siblings(layers=1):
    """In each layer, three Linears that Sibling Linears would take together."""
    weights = [f"{kind}{name}{i}" for i in range(layers) for name in "qkv" for kind in "wb"]
    declared = ", ".join(f"float[{'8,8' if name[0] == 'w' else '8'}] {name}" for name in weights)
    body = ""
    for i in range(layers):
        body += " ".join(f"p{n}{i} = MatMul(h{i}, w{n}{i}) {n}{i} = Add(p{n}{i}, b{n}{i})" for n in "qkv")
        body += f" d{i} = Sub(q{i}, k{i}) h{i + 1} = Mul(d{i}, v{i}) "
    return model(f"net (float[2,8] h0, {declared}) => (float[2,8] h{layers}) {{ {body} }}", weights=" ".join(weights))


def replayed(editor, source, **options):
    again = surgery.open(source, **options)
    again.replay(json.loads(json.dumps(editor.recipe())))
    assert as_bytes(again) == as_bytes(editor)
    return again


def test_an_overlapping_block_is_held_back_and_can_be_approved():
    editor = surgery.open(siblings(2))
    editor.reject("linear@q0")
    assert [each.rule for each in editor.proposals if each.held_back_by] == ["sibling-linears"]
    heard = []
    steps = editor.approve_all(progress=heard.append)
    (held,) = editor.proposals
    assert (ids(editor.rejected), held.rule, held.held_back_by) == (["linear@q0"], "sibling-linears", ("linear@q0",))
    assert heard == steps and [step.rule for step in steps].count("sibling-linears") == 1
    assert "held back by the rejection of linear@q0" in repr(held)
    assert editor.approve_all() == []
    assert ids(replayed(editor, siblings(2)).rejected) == ["linear@q0"]
    editor.approve(held)
    assert editor.rejected == [] and not any("reject" in step for step in editor.recipe()["steps"])
    editor.undo()
    assert ids(editor.rejected) == ["linear@q0"]


def test_a_stored_recipe_that_overrides_its_rejection_replays_as_it_is():
    source = surgery.open(siblings())
    source.approve_all("sibling-linears")
    recipe = source.recipe()
    recipe["steps"].insert(0, {"reject": "linear@q0"})
    editor = surgery.open(siblings())
    editor.replay(recipe)
    assert as_bytes(editor) == as_bytes(source)


@pytest.mark.parametrize(("rejected", "runs"), [(0, 1), (1, 2), (6, 2)])
def test_the_number_of_runs_does_not_grow_with_the_rejections(monkeypatch, rejected, runs):
    editor, made, make = surgery.open(siblings(6)), [], approve_all.Run.make
    for layer in range(rejected):
        editor.reject(f"linear@q{layer}")
    monkeypatch.setattr(approve_all.Run, "make", lambda run, *args: made.append(make(run, *args)))
    editor.approve_all()
    assert (len(made), len(editor.rejected)) == (runs, rejected)


@rule(op.Relu(op.Identity(var("x"))))
def through_identity(match, build, x):
    return build.op.Relu(x)


NO_OPS = "g (float[4] x) => (float[4] y) { a = Identity(x) b = Relu(a) c = Identity(b) d = Tanh(c) y = Neg(d) }"


def test_a_clean_up_is_made_everywhere_but_in_the_rejected_place():
    editor = surgery.open(model(NO_OPS), rules=through_identity)
    editor.reject("through-identity@b")
    editor.approve_all()
    assert ops(editor.to_proto()) == ["Identity", "Relu", "Tanh", "Neg"]
    assert ids(editor.rejected) == ["through-identity@b"]
    assert editor.proposals and all(each.held_back_by == ("through-identity@b",) for each in editor.proposals)
    assert editor.recipe()["steps"][-1] == {"approve": "no-op@*", "except": ["a"]}
    replayed(editor, model(NO_OPS), rules=through_identity)
    renamed = surgery.open(model(NO_OPS.replace("a =", "e =").replace("(a)", "(e)")), rules=through_identity)
    renamed.replay(editor.recipe())
    assert ops(renamed.to_proto()) == ops(editor.to_proto())
    editor.restore("through-identity@b")
    scripted = surgery.open(model(NO_OPS), rules=through_identity)
    exec(
        "\n".join(line for line in editor.to_python().splitlines()[:-1] if line[:7] == "editor."), {"editor": scripted}
    )
    assert as_bytes(scripted) == as_bytes(editor)


def test_a_clean_up_that_only_adds_a_reader_is_held_back():
    text = "g (float[4] x) => (float[4] y, float[4] z) { s = Sigmoid(x) y = Mul(x, s) t = Sigmoid(x) z = Neg(t) }"

    @rule(op.Mul(var("x"), op.Sigmoid(var("x"))))
    def whole(match, build):
        return build.fuse("Whole")

    editor = surgery.open(model(text), rules=whole)
    editor.reject("whole@y")
    assert editor.approve_all("common-subexpression") == []
    assert next(p for p in editor.proposals if p.rule == "common-subexpression").held_back_by == ("whole@y",)


def test_a_rejected_clean_up_is_not_used_up_by_other_rules():
    editor = surgery.open(model(NO_OPS), rules=through_identity)
    editor.reject("no-op@*")
    editor.approve_all()
    assert ids(editor.rejected) == ["no-op@*"]


def test_a_rejected_fusion_group_holds():
    editor = surgery.open(siblings(), strategy="groups")
    editor.reject(group := next(each for each in editor.proposals if each.rule == "fusion-group"))
    editor.approve_all()
    assert ids(editor.rejected) == [group.id]
    replayed(editor, siblings())


LINEAR = "g (float[2,8] x, float[8,8] w, float[8] b) => (float[2,8] y) { p = MatMul(x, w) s = Add(p, b) y = Relu(s) }"


@pytest.mark.parametrize(
    ("edit", "stays"),
    [
        (lambda editor: editor.rename("s", "sum"), True),
        (lambda editor: editor.cut(outputs="s"), True),
        (lambda editor: editor.bypass("y"), True),
        (lambda editor: [editor.cut(outputs="s"), editor.insert("s", "Tanh")], True),
        (lambda editor: editor.cut(inputs="s"), False),
        (lambda editor: editor.replace("s", "Max"), False),
    ],
)
def test_a_rejection_goes_with_its_place(edit, stays):
    source = model(LINEAR, weights="w b")
    editor = surgery.open(source)
    editor.reject("linear@s")
    edit(editor)
    assert [each.rule for each in editor.rejected] == (["linear"] if stays else [])
    assert editor.approve_all("linear") == []
    assert sum("reject" in step for step in editor.recipe()["steps"]) == len(editor.rejected)
    assert ids(replayed(editor, source).rejected) == ids(editor.rejected)
    while editor.steps:
        editor.undo()
    assert ids(editor.rejected) == ["linear@s"]


def test_a_rejection_goes_with_the_step_that_made_its_place():
    source = model(LINEAR, weights="w b")
    editor = surgery.open(source)
    editor.approve_all()
    step = editor.insert("s", "Mul", [2.0])
    editor.reject(scale := next(each for each in editor.proposals if each.rule == "fold-scale"))
    editor.undo(step)
    assert replayed(editor, source).rejected == editor.rejected == []
    editor.redo()
    assert ids(editor.rejected) == [scale.id]


def test_the_report_lists_options_and_rejections():
    editor = surgery.open(model(LINEAR, weights="w b"), strategy="groups")
    editor.reject("linear@s")
    section = editor.parity().sections[-1]
    assert section.rows == [["Strategy", "groups", ""], ["Rejected", "Linear", "s"]]


@pytest.mark.real
def test_sibling_linears_leave_a_rejected_linear_of_minilm():
    editor = surgery.open(corpus.path("minilm"))
    editor.reject(first := next(each for each in editor.proposals if each.rule == "linear"))
    editor.approve_all(["linear", "sibling-linears"])
    assert ids(editor.rejected) == [first.id]
    assert [each.held_back_by for each in editor.proposals if each.rule == "sibling-linears"] == [(first.id,)]

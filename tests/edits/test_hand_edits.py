"""Each hand edit gives the right model, and each refusal says why and changes nothing."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import surgery
from surgery.editor import store_of
from tests.judge import same
from tests.running import as_bytes, names, noise, run, shape_of
from tests.text_models import model, ops

NET = """net (float[N,3,8,8] x, float[4,3,3,3] w, float[4] b, float[4,5] m, float[N,5] extra) => (float[N,5] y)
    <float[N,4,8,8] c, float[N,4,8,8] a, float[N,4] f> {
    [conv] c = Conv <pads = [1, 1, 1, 1]> (x, w, b)
    [act] a = LeakyRelu <alpha = 0.1> (c)
    [pool] p = GlobalAveragePool(a)
    [flat] f = Flatten(p)
    [fc] l = MatMul(f, m)
    [add] s = Add(l, extra)
    [soft] y = Softmax(s)
}"""
BRANCHES = """net (float[N,4] x, bool go) => (float[N,4] y) {
    r = Relu(x)
    [choice] y = If(go) <
        then_branch = yes () => (float[N,4] t) { [inner] i = Elu <alpha = 1.0> (r)  t = Neg(i) },
        else_branch = no () => (float[N,4] e) { e = Abs(r) }>
}"""
X, EXTRA = noise(2, 3, 8, 8), noise(2, 5, seed=1)


@pytest.fixture
def editor():
    return surgery.open(model(NET, weights="w b m"))


@pytest.fixture(scope="module")
def inner():
    """The original's tensors."""
    proto = model(NET, weights="w b m")
    for name, rank in {"c": 4, "a": 4, "f": 2, "l": 2, "s": 2}.items():
        proto.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, [None] * rank))
    return run(proto, x=X, extra=EXTRA)


def test_cut_keeps_what_lies_between(editor, inner):
    editor.cut(inputs=["a"], outputs=["l"])
    proto = editor.to_proto()
    assert ops(proto) == ["GlobalAveragePool", "Flatten", "MatMul"]
    assert (names(proto.graph.input), names(proto.graph.initializer)) == (["a"], ["m"])
    assert (shape_of(proto.graph.input[0]), shape_of(proto.graph.output[0])) == (["N", 4, 8, 8], ["N", 5])
    assert_array_equal(run(editor, a=inner["a"])["l"], inner["l"])


def test_cut_keeps_an_input_that_joins_later(editor, inner):
    editor.cut(inputs=["f"])
    assert_array_equal(run(editor, f=inner["f"], extra=EXTRA)["y"], inner["y"])


def test_cut_refuses_a_path_around_it():
    editor = surgery.open(model("net (float[2] x) => (float[2] y) { r = Relu(x)  y = Add(r, x) }"))
    with pytest.raises(surgery.SurgeryError, match="also depend on 'x', by a path around 'r'"):
        editor.cut(inputs=["r"])
    editor.cut(inputs=["r", "x"])
    assert ops(editor.to_proto()) == ["Add"]


def test_cut_at_one_output_of_a_node_that_stays():
    text = "net (float[4] x) => (float[2] y) { a, b = Split(x)  y = Sub(a, b) }"
    editor = surgery.open(model(text))
    editor.cut(inputs=["a", "x"])
    assert run(editor, a=np.float32([9, 9]), x=np.float32([0, 0, 1, 2]))["y"].tolist() == [8, 7]


def test_a_rank_that_cannot_be_proven_is_measured_or_stated():
    text = "net (float[N,1] x) => (float[?] y) <int64[1] k = {-1}> { s = Squeeze(x)  y = Reshape(s, k) }"
    steady = surgery.open(model(text), inputs={"x": noise(3, 1)})
    steady.expose("s")
    assert shape_of(steady.to_proto().graph.output[1]) == [None]
    editor = surgery.open(model(text), inputs=[{"x": noise(3, 1)}, {"x": noise(1, 1)}])
    with pytest.raises(surgery.SurgeryError, match="rank of 's'"):
        editor.expose("s")
    editor.expose("s", shapes={"s": ["N"]})
    assert run(editor, x=noise(3, 1))["s"].shape == (3,)


def test_expose_reorder_and_remove(editor, inner):
    editor.expose("f")
    editor.set_outputs(["f", "y"])
    editor.set_inputs(["extra", "x"])
    assert names(editor.to_proto().graph.input) == ["extra", "x"]
    assert list(run(editor, x=X, extra=EXTRA)) == ["f", "y"]
    editor.set_outputs(["f"])
    editor.set_inputs(["x"])
    assert names(editor.to_proto().graph.initializer) == ["w", "b"]
    assert_array_equal(run(editor, x=X)["f"], inner["f"])


def test_rename_every_kind_of_name(editor, inner):
    original = as_bytes(editor)
    for old, new in {"x": "image", "y": "scores", "w": "kernel", "conv": "stem", "N": "batch"}.items():
        editor.rename(old, new)
    proto = editor.to_proto()
    assert (proto.graph.node[0].name, list(proto.graph.node[0].input)) == ("stem", ["image", "kernel", "b"])
    assert {shape_of(info)[0] for info in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info)} == {
        "batch"
    }
    assert_array_equal(run(editor, image=X, extra=EXTRA)["scores"], inner["y"])
    while editor.undo():
        pass
    assert as_bytes(editor) == original


def test_edits_reach_into_branches():
    editor = surgery.open(model(BRANCHES))
    editor.rename("r", "captured")
    editor.rename("t", "negated")
    editor.rename("N", "rows")
    editor.replace("inner", "Sqrt")
    editor.insert("e", "Add", [1])
    x = noise(3, 4)
    assert_allclose(run(editor, x=x, go=np.array(True))["y"], -np.sqrt(np.maximum(x, 0)))
    assert_allclose(run(editor, x=x, go=np.array(False))["y"], np.maximum(x, 0) + 1)
    assert b"\x12\x01N" not in as_bytes(editor)
    with pytest.raises(surgery.SurgeryError, match="only inside an If"):
        editor.expose("i")
    with pytest.raises(surgery.SurgeryError, match="must have one type"):
        editor.insert("negated", "Cast", attributes={"to": "int64"})


def test_a_rename_keeps_ids_and_rejections():
    text = "net (float[2,4] x, float[4,5] w, float[5] b) => (float[2,5] y) { p = MatMul(x, w)  y = Add(p, b) }"
    editor = surgery.open(model(text, weights="w b"))
    editor.reject("linear@y")
    editor.rename("y", "logits")
    assert [proposal.id for proposal in editor.rejected] == ["linear@y"]
    editor.approve_all("linear")
    assert ops(editor.to_proto()) == ["MatMul", "Add"]
    editor.approve("linear@y")
    assert (ops(editor.to_proto()), names(editor.to_proto().graph.output)) == (["Gemm"], ["logits"])


@pytest.mark.parametrize("value", [0.5, "0.5", np.float32(0.5)])
def test_set_attribute(editor, inner, value):
    step = editor.set_attribute("act", "alpha", value)
    editor.expose("a")
    assert (step.exact, step.nodes, step.detail) == (False, ("act",), "act: alpha 0.1 → 0.5")
    assert_allclose(run(editor, x=X, extra=EXTRA)["a"], np.where(inner["c"] < 0, inner["c"] / 2, inner["c"]))


def test_an_attribute_that_changes_shapes_renews_the_annotations(editor):
    editor.expose("a")
    editor.set_attribute("conv", "strides", "2, 2")
    assert shape_of(editor.to_proto().graph.output[1]) == ["N", 4, 4, 4]
    assert run(editor, x=X, extra=EXTRA)["a"].shape == (2, 4, 4, 4)


@pytest.mark.parametrize(("opset", "node"), [(13, "ReduceMean <axes = [0]> (x)"), (18, "ReduceMean(x, k)")])
def test_axes_are_set_whether_attribute_or_input(opset, node):
    editor = surgery.open(
        model(f"net (float[2,3] x) => (float[1,3] y) <int64[1] k = {{0}}> {{ y = {node} }}", opset=opset)
    )
    editor.set_attribute("y", "axes", 1)
    assert_allclose(run(editor, x=noise(2, 3))["y"], noise(2, 3).mean(1, keepdims=True), rtol=1e-6)


def test_set_weight_from_an_array_and_a_file(editor, inner, tmp_path):
    np.save(tmp_path / "m.npy", np.ones((4, 5)))
    editor.set_weight("m", tmp_path / "m.npy")
    editor.cut(outputs=["l"])
    assert_allclose(run(editor, x=X)["l"][:, 0], inner["f"].sum(1), rtol=1e-5)
    given = np.zeros((4, 7), np.float32)
    editor.set_weight("m", given)
    given += 1
    assert_array_equal(run(editor, x=X)["l"], np.zeros((2, 7)))


def test_set_weight_of_a_constant_node_and_of_a_computed_constant():
    text = "net (float[2] x) => (float[2] y) { k = Constant <value_floats = [1.0, 2.0]> ()  n = Neg(k)  y = Mul(x, n) }"
    editor, x = surgery.open(model(text)), np.float32([1, 1])
    editor.set_weight("k", [3, 4])
    assert run(editor, x=x)["y"].tolist() == [-3, -4]
    editor.set_weight("n", [5, 6])
    assert (run(editor, x=x)["y"].tolist(), ops(editor.to_proto())) == ([5, 6], ["Mul"])


def test_freeze():
    editor = surgery.open(model(BRANCHES))
    editor.freeze("go", False)
    assert_array_equal(run(editor, x=noise(3, 4))["y"], np.maximum(noise(3, 4), 0))


def test_metadata(editor):
    editor.set_metadata("labels", "cat\ndog")
    editor.set_metadata("gone", "soon")
    editor.set_metadata("gone", None)
    editor.set_metadata("doc_string", "Pets.")
    editor.set_metadata("model_version", 3)
    proto = editor.to_proto()
    assert [(entry.key, entry.value) for entry in proto.metadata_props] == [("labels", "cat\ndog")]
    assert (proto.doc_string, proto.model_version, dict(store_of(editor).original.metadata_props)) == ("Pets.", 3, {})


def test_bypass_keeps_the_outputs_name(editor, inner):
    editor.bypass("soft")
    editor.bypass("add", input=0)
    assert ops(editor.to_proto())[-1] == "MatMul"
    assert_array_equal(run(editor, x=X, extra=EXTRA)["y"], inner["l"])


def test_bypass_from_input_to_output():
    editor = surgery.open(model("net (float[2] x) => (float[2] y) { y = Relu(x) }"))
    editor.bypass("y")
    assert run(editor, x=np.float32([-1, 1]))["y"].tolist() == [-1, 1]


def test_delete_a_tail(editor, inner):
    editor.delete("add")
    assert_array_equal(run(editor, x=X, extra=EXTRA)["l"], inner["l"])
    assert names(editor.to_proto().graph.output) == ["l"]


def test_insert_after_an_input_and_an_output(editor, inner):
    editor.insert("x", "Div", [255])
    editor.insert("y", "ArgMax", attributes={"axis": 1, "keepdims": 0})
    assert shape_of(editor.to_proto().graph.output[0]) == ["N"]
    assert_array_equal(run(editor, x=X * 255, extra=EXTRA)["y"], inner["y"].argmax(1))


def test_insert_with_the_tensor_second(editor, inner):
    editor.insert("y", "Sub", [1, "y"])
    assert_array_equal(run(editor, x=X, extra=EXTRA)["y"], 1 - inner["y"])


def test_replace(editor, inner):
    editor.expose("a")
    editor.replace("act", "Clip", attributes={"min": 0, "max": 0.5})
    assert_array_equal(run(editor, x=X, extra=EXTRA)["a"], inner["c"].clip(0, 0.5))
    editor.replace("act", "Relu")
    assert_array_equal(run(editor, x=X, extra=EXTRA)["a"], inner["c"].clip(0))
    assert names(editor.to_proto().graph.initializer) == ["w", "b", "m"]


def test_fuse_and_expand(editor):
    original = editor.to_proto()
    step = editor.fuse(["conv", "act", "pool"], "Stem")
    assert ops(editor.to_proto())[:2] == ["Stem", "Flatten"]
    assert same(original, editor.to_proto()) is None
    editor.expand(step.nodes)
    proto = editor.to_proto()
    assert (ops(proto), len(proto.functions), len(proto.opset_import)) == (ops(original), 0, 1)
    assert same(original, proto) is None


def test_fuse_with_an_outside_reader_in_between():
    text = "net (float[2] x) => (float[2] y, float[2] z) { a = Relu(x)  z = Neg(a)  y = Exp(a) }"
    editor = surgery.open(model(text))
    editor.fuse(["a", "y"], "Both")
    assert ops(editor.to_proto()) == ["Both", "Neg"]
    assert same(model(text), editor.to_proto()) is None


def test_fuse_and_expand_control_flow():
    editor = surgery.open(model(BRANCHES))
    step = editor.fuse(["r", "choice"], "Gate")
    assert same(model(BRANCHES), editor.to_proto()) is None
    editor.expand(step.nodes)
    assert same(model(BRANCHES), editor.to_proto()) is None


REFUSALS = [
    (lambda e: e.cut(), "needs `inputs`, `outputs` or both"),
    (lambda e: e.cut(outputs=["conv"]), "That is a node, whose output is 'c'"),
    (lambda e: e.cut(inputs=["l"], outputs=["a"]), "do not depend on 'l'"),
    (lambda e: e.cut(outputs=[3]), "must be a list of names"),
    (lambda e: e.expose("y"), "already an output"),
    (lambda e: e.expose("extr"), "Did you mean 'extra'"),
    (lambda e: e.set_outputs([]), "needs an output"),
    (lambda e: e.set_outputs(["y", "y"]), "listed twice"),
    (lambda e: e.set_inputs(["x"]), "'add' reads the input 'extra'"),
    (lambda e: e.rename("a", "c"), "already has a tensor 'c'"),
    (lambda e: e.rename("a", ""), "must be a name"),
    (lambda e: e.rename("N", "4"), "use `set_shape`"),
    (lambda e: e.set_shape("x", [1, 3, 8]), "has 4 axes"),
    (lambda e: e.set_shape("x", ["N", 1, 8, 8]), "Conv 'conv'.*not one for 1 channels"),
    (lambda e: e.set_shape("x", ["N", 3, 8.5, 8]), "whole numbers and names"),
    (lambda e: e.set_shape("a", [1]), "The inputs are 'x', 'extra'"),
    (lambda e: e.set_attribute("act", "alpah", 1), "Did you mean alpha"),
    (lambda e: e.set_attribute("act", "alpha", "steep"), "must be a number"),
    (lambda e: e.set_attribute("conv", "group", 1.5), "must be a whole number"),
    (lambda e: e.set_attribute("conv", "group", 2), "in 2 groups"),
    (lambda e: e.set_attribute("conv", "strides", [0, 0]), "must be 1 or more"),
    (lambda e: e.set_attribute("conv", "pads", [1]), "Conv 'conv'.*pads"),
    (lambda e: e.set_attribute("conv", "auto_pad", "SOME"), "Conv 'conv'"),
    (lambda e: e.set_attribute("soft", "axis", 5), "Softmax 'soft'.*axis"),
    (lambda e: e.set_attribute("flat", "axis", 9), "axis"),
    (lambda e: e.set_weight("m", np.zeros((3, 5))), "MatMul 'fc'"),
    (lambda e: e.set_weight("b", np.zeros(5)), "bias is not one value for each of 4"),
    (lambda e: e.set_weight("b", np.full(4, 1e300)), "cannot hold 1e\\+300"),
    (lambda e: e.set_weight("a", np.zeros(4)), "not a weight"),
    (lambda e: e.set_weight("b", "missing.npy"), "Cannot read missing.npy"),
    (lambda e: e.set_weight("b", __file__), "not an .npy file"),
    (lambda e: e.freeze("extra", np.zeros((2, 4))), r"is \[N, 5\], and the value is \[2, 4\]"),
    (lambda e: e.freeze("extra"), "has no default"),
    (lambda e: e.set_metadata("none", None), "no key 'none'"),
    (lambda e: e.bypass("add"), "input=0 for 'l', input=1 for 'extra'"),
    (lambda e: e.bypass("fc"), "Add 'add'"),
    (lambda e: e.delete("conv"), "Every output depends"),
    (lambda e: e.insert("a", "relu"), "Did you mean Relu"),
    (lambda e: e.insert("a", "Gelu"), "came with opset 20"),
    (lambda e: e.insert("f", "Cast", attributes={"to": "float16"}), "MatMul 'fc'"),
    (lambda e: e.insert("f", "Cast"), "'to' is missing"),
    (lambda e: e.insert("l", "Add", ["y"]), "its own result"),
    (lambda e: e.replace("act", "Add"), "Add 'act'"),
    (lambda e: e.fuse(["conv", "pool"], "Gap"), "'act' lies on a path between"),
    (lambda e: e.fuse(["conv"], "Relu"), "standard op"),
    (lambda e: e.fuse(["conv"], "my block"), "cannot name a function"),
    (lambda e: e.expand("conv"), "not made of other ops"),
    (lambda e: e.to_fp16(budget=0), "above 0"),
    (lambda e: e.to_fp16(keep=["nothing"]), "no node 'nothing'"),
]


@pytest.mark.parametrize(("call", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_a_refused_edit_says_why_and_changes_nothing(editor, call, message):
    before = as_bytes(editor)
    with pytest.raises(surgery.SurgeryError, match=message):
        call(editor)
    assert (as_bytes(editor), editor.steps, store_of(editor).revision) == (before, [], 0)


def test_undoing_an_edit_takes_its_dependents(editor):
    first = editor.rename("a", "features")
    second, third = editor.expose("features"), editor.set_attribute("act", "alpha", 0.3)
    assert [step.id for step in editor.undo(first)] == [first.id, second.id]
    assert [step.id for step in editor.steps] == [third.id]


def test_parity_follows_the_edits(editor):
    editor.rename("l", "logits")
    editor.cut(inputs=["a"], outputs=["logits"])
    editor.fuse(["pool", "flat"], "Pool")
    assert editor.parity().verdict == "pass"
    step = editor.insert("logits", "Mul", [1.5])
    assert editor.parity().verdict == "pass"
    evidence = editor.evidence(step)
    assert (evidence.verdict, evidence.error) == ("measured", pytest.approx(0.5))

"""`set_shape` asks about a number that may be the old size, and either answer gives the model that it describes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import surgery
from tests.running import as_bytes, noise, run
from tests.text_models import model


def sequence(body, constants, length, output="float[?,?,?] y", opset=17):
    """A model as it would be exported at this length. `constants` gives them for a length."""
    return model(f"net (float[1,{length},4] x) => ({output}) <{constants(length)}> {{ {body} }}", opset=opset)


def sliced(start, end):
    bounds = lambda n: f"int64[1] a = {{{start(n)}}}, int64[1] b = {{{end(n)}}}, int64[1] one = {{1}}"  # noqa: E731
    return "[it] y = Slice(x, a, b, one)", bounds


def scalar(body, number):
    return body, lambda n: f"int64[1] one = {{1}}, float k = {{{float(number(n))}}}"


EXPORTS = {
    "all but the first": sliced(lambda n: 1, lambda n: n),
    "all but the last": sliced(lambda n: 0, lambda n: n - 1),
    "the last three": sliced(lambda n: n - 3, lambda n: n),
    "the first half": sliced(lambda n: 0, lambda n: n // 2),
    "the second half": sliced(lambda n: n // 2, lambda n: n),
    "the last token": ("[it] y = Gather <axis = 1> (x, i)", lambda n: f"int64[1] i = {{{n - 1}}}"),
    "first and last": ("[it] y = Gather <axis = -2> (x, i)", lambda n: f"int32[2] i = {{0, {n - 1}}}"),
    "a sort": ("[it] y, order = TopK <axis = 1> (x, k)", lambda n: f"int64[1] k = {{{n}}}"),
    "sum over n": scalar("s = ReduceSum(x, one)  [it] y = Div(s, k)", lambda n: n),
    "sum times 1/n": scalar("s = ReduceSum(x, one)  t = Neg(s)  [it] y = Mul(k, t)", lambda n: 1 / n),
    "divided first": scalar("[it] d = Div(x, k)  y = ReduceSum(d, one)", lambda n: n),
    "variance": scalar("s = ReduceSumSquare <axes = [1]> (x)  [it] y = Div(s, k)", lambda n: n - 1),
    "unbiased mean": (
        "m = ReduceMean <axes = [1]> (x)  [it] s = Mul(m, k)  y = Div(s, less)",
        lambda n: f"float k = {{{n}.0}}, float less = {{{n - 1}.0}}",
    ),
    "root mean square": scalar("s = ReduceL2 <axes = [1]> (x)  [it] y = Div(s, k)", lambda n: n**0.5),
    "Gram matrix": scalar("t = Transpose <perm = [0,2,1]> (x)  g = MatMul(t, x)  [it] y = Div(g, k)", lambda n: 4 * n),
    "repeated summary": (
        "m = ReduceMax <axes = [1]> (x)  [it] y = Expand(m, to)",
        lambda n: f"int64[3] to = {{1, {n}, 4}}",
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("size", ["length", 40])
def test_following_gives_the_export_at_the_new_size(name, size):
    editor, x = surgery.open(sequence(*EXPORTS[name], 16)), noise(1, 40, 4)
    with pytest.raises(surgery.SurgeryError, match=r"(?s)'it' .*follow=True"):
        editor.set_shape("x", [1, size, 4])
    assert not editor.steps
    step = editor.set_shape("x", [1, size, 4], follow=True)
    assert "following the new size: 'it'" in step.detail
    assert_allclose(run(editor, x=x)["y"], run(sequence(*EXPORTS[name], 40), x=x)["y"], atol=1e-5)


def test_each_node_has_its_own_answer_which_the_recipe_and_the_script_keep():
    text = """net (float[1,16] x) => (float[1,15] y, float[1] z) <int64[1] a = {1}, int64[1] b = {16}, int64 i = {15}> {
        [rest] y = Slice(x, a, b, a)  [pick] z = Gather <axis = 1> (x, i) }"""
    editor, x = surgery.open(model(text)), noise(1, 20)
    with pytest.raises(surgery.SurgeryError, match=r"In 1 node.*\n.*'pick'"):
        editor.set_shape("x", [1, "n"], follow={"rest": True})
    editor.set_shape("x", [1, "n"], follow={"rest": True, "z": False})
    assert [each.tolist() for each in run(editor, x=x).values()] == [x[:, 1:].tolist(), x[:, 15].tolist()]
    assert 'follow={"rest": True, "z": False}' in editor.to_python()
    again = surgery.open(model(text))
    again.replay(editor.recipe())
    assert (as_bytes(again), editor.recipe()["version"]) == (as_bytes(editor), 2)


def test_a_recipe_with_no_answer_keeps_the_numbers_and_says_so():
    editor, x = surgery.open(sequence(*EXPORTS["the last token"], 16)), noise(1, 20, 4)
    edit = {"edit": "set_shape", "input": {"x": [1, "n", 4]}}
    editor.replay({"format": "surgery-recipe", "version": 1, "steps": [edit]})
    assert "keeping its numbers: 'it'" in editor.steps[0].detail
    assert run(editor, x=x)["y"].tolist() == x[:, 15:16].tolist()


def test_a_question_inside_a_function_names_the_call():
    editor, x = surgery.open(sequence(*EXPORTS["sum over n"], 16)), noise(1, 9, 4)
    (call,) = editor.fuse(["s", "y"], "Average").nodes
    editor.set_shape("x", [1, "n", 4], follow={call: True})
    assert_allclose(run(editor, x=x)["y"], x.mean(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    "export",
    [
        sliced(lambda n: 0, lambda n: 1),
        sliced(lambda n: 1, lambda n: 2**40),
        sliced(lambda n: -4, lambda n: 512),
        scalar("y = Div(x, k)", lambda n: 16),
        scalar("t = Transpose <perm = [0,2,1]> (x)  g = MatMul(x, t)  y = Div(g, k)", lambda n: 4),
    ],
)
def test_numbers_that_are_no_size_raise_no_question(export):
    editor, x = surgery.open(sequence(*export, 16)), noise(1, 40, 4)
    editor.set_shape("x", [1, "n", 4])
    assert_allclose(run(editor, x=x)["y"], run(sequence(*export, 40), x=x)["y"])
    assert editor.recipe()["version"] == 1


def picture(body, constants="", output="float[?,?,?,?] y", size="16,16"):
    text = f"net (float[1,2,{size}] x, float[2,2,1,1] w) => ({output}) {constants} {{ {body} }}"
    return model(text, weights="w")


def test_a_resize_that_was_inserted_keeps_its_size():
    editor = surgery.open(picture("y = Conv(x, w)"))
    editor.insert("x", "Resize", attributes={"sizes": [1, 2, 16, 16]})
    editor.set_shape("x", ["batch", 2, "h", "w"])
    editor.undo()
    editor.redo()
    assert run(editor, x=noise(3, 2, 21, 9))["y"].shape == (3, 2, 16, 16)
    reopened = surgery.open(picture("[it] r = Resize(x, , , to)  y = Conv(r, w)", "<int64[4] to = {1,2,16,16}>"))
    with pytest.raises(surgery.SurgeryError, match="Resize 'it' resizes to 16 x 16"):
        reopened.set_shape("x", [1, 2, "h", "w"])


@pytest.mark.parametrize("pool", ["GlobalAveragePool(c)", "MaxPool <kernel_shape = [3,3], strides = [3,3]> (c)"])
def test_a_resize_that_joins_the_picture_follows_it(pool):
    body = f"c = Conv(x, w)  p = {pool}  r = Resize(p, , , to)  y = Concat <axis = 1> (r, c)"
    editor = surgery.open(picture(body, "<int64[4] to = {1,2,16,16}>"))
    editor.set_shape("x", ["batch", 2, "h", "w"])
    assert run(editor, x=noise(3, 2, 21, 10))["y"].shape == (3, 4, 21, 10)


def test_a_mask_of_an_odd_size_follows_when_told():
    body = "c = Conv <strides = [4,4]> (x, w)  [it] y = Resize(c, , , to)"
    editor = surgery.open(picture(body, "<int64[4] to = {1,2,17,17}>", size="17,17"))
    with pytest.raises(surgery.SurgeryError, match="Resize 'it'"):
        editor.set_shape("x", [1, 2, "h", "w"])
    editor.set_shape("x", [1, 2, "h", "w"], follow=True)
    assert run(editor, x=noise(1, 2, 33, 50))["y"].shape == (1, 2, 33, 50)


@pytest.mark.parametrize(("window", "axes"), [("16,16", (2, 3)), ("16,1", (2,))])
def test_a_pool_over_the_whole_picture(window, axes):
    editor = surgery.open(picture(f"[it] y = AveragePool <kernel_shape = [{window}], strides = [{window}]> (x)"))
    with pytest.raises(surgery.SurgeryError, match="AveragePool 'it' has a window"):
        editor.set_shape("x", [1, 2, 20, 20])
    editor.set_shape("x", [1, 2, 20, 20], follow=True)
    x = noise(1, 2, 20, 20)
    assert_allclose(run(editor, x=x)["y"], x.mean(axes, keepdims=True), atol=1e-6)


def test_a_grid_with_as_many_cells_in_another_shape():
    body = "f = Reshape(x, flat)  s = Softmax(f)  y = Reshape(s, grid)"
    editor = surgery.open(picture(body, "<int64[3] flat = {1,2,256}, int64[4] grid = {1,2,16,16}>"))
    editor.set_shape("x", [1, 2, 8, 32])
    x = noise(1, 2, 8, 32)
    assert_allclose(run(editor, x=x)["y"], np.exp(x) / np.exp(x).sum((2, 3), keepdims=True), rtol=1e-5)
    assert "Shape" not in {node.op_type for node in editor.to_proto().graph.node}


def test_a_reshape_that_would_turn_length_into_batch_is_named():
    editor = surgery.open(sequence("[it] y = Reshape(x, to)", lambda n: "int64[3] to = {-1,4,16}", 16))
    with pytest.raises(surgery.SurgeryError, match="Reshape 'it' makes the shape"):
        editor.set_shape("x", [1, 32, 4])


@pytest.mark.parametrize("target", ["1,3,4", "1,-1,4"])
@pytest.mark.parametrize("batch", ["batch", 4])
def test_a_batch_that_only_the_file_calls_dynamic(target, batch):
    text = f"""net (float[batch,6,2] x, float[batch,3,4] z) => (float[batch,3,4] y) <int64[3] to = {{{target}}}> {{
        r = Reshape(x, to)  s = Softmax <axis = 1> (r)  y = Add(s, z) }}"""
    editor, x, z = surgery.open(model(text)), noise(4, 6, 2), noise(4, 3, 4)
    editor.set_shape({"x": [batch, 6, 2], "z": [batch, 3, 4]})
    wanted = np.concatenate([run(model(text), x=x[i : i + 1], z=z[i : i + 1])["y"] for i in range(4)])
    assert_allclose(run(editor, x=x, z=z)["y"], wanted, atol=1e-6)


def test_a_length_that_stays_stuck_is_said_and_cannot_be_changed():
    text = "net (float[N,T] x, float[8,3] w) => (float[N,3] y) { [dense] y = MatMul(x, w) }"
    editor = surgery.open(model(text, weights="w"))
    assert "it ran only with x[1] = 8" in editor.set_shape("x", [2, "T"]).detail
    with pytest.raises(surgery.SurgeryError, match="'dense'"):
        editor.set_shape("x", [2, 9])


def test_a_pinned_size_at_which_the_model_fails_is_refused():
    text = """net (float[1,T] x) => (float[?] y) <float[40] table = {ONES}, int64 zero = {0}, int64 one = {1}> {
        n = Size(x)  i = Range(zero, n, one)  [positions] y = Gather(table, i) }""".replace("ONES", ",".join("1" * 40))
    with pytest.raises(surgery.SurgeryError, match="'positions'"):
        surgery.open(model(text)).set_shape("x", [1, 100])

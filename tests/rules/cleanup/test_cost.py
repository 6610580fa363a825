"""The clean-up rules do work in proportion to the model, and read weights only where they must."""

import numpy as np
import onnx
import pytest

import surgery
from surgery.editor import store_of
from surgery.graph.weights import FileWeight
from surgery.rewrite import Tensor
from tests.judge import same
from tests.text_models import model, ops


def chain(link):
    def make(count):
        links = "\n".join(link.format(a=f"t{i}", b=f"t{i + 1}", i=i) for i in range(count))
        return f"""g (float[N,4] t0) => (float[N,4] y)
        <float one = {{1}}, int64[1] first = {{0}}, int64[1] last = {{9223372036854775807}}, int64[1] two = {{2}}>
        {{ {links} y = Tanh (t{count}) }}"""

    return make


def fan(branch):
    def make(count):
        branches = "\n".join(branch.format(b=f"t{i}", i=i, half=i // 2) for i in range(count))
        return f"""g (float[N,4] x) => (float[K,4] y) <float[4] w = {{1, 2, 3, 4}}>
        {{ shape = Shape (x) {branches} y = Concat <axis = 0> ({", ".join(f"t{i}" for i in range(count))}) }}"""

    return make


GRAPHS = {
    "chain of no-ops": chain("{b} = Mul ({a}, one)"),
    "chain of transposes": chain("u{i} = Transpose ({a}) {b} = Transpose (u{i})"),
    "chain of slices": chain("{b} = Slice ({a}, two, last, first)"),
    "chain of computed shapes": chain("s{i} = Shape ({a}) u{i} = Erf ({a}) {b} = Expand (u{i}, s{i})"),
    "chain of twins": chain("u{i} = Tanh ({a}) v{i} = Tanh ({a}) {b} = Add (u{i}, v{i})"),
    "dead branches": chain("u{i} = Exp ({a}) {b} = Tanh ({a})"),
    "fan of twins": fan("{b} = Tanh (x)"),
    "fan of pairs": fan("{b} = LeakyRelu <alpha = {half}.5> (x)"),
    "fan of no-ops": fan("{b} = Identity (x)"),
    "fan of one shape": fan("u{i} = LeakyRelu <alpha = {i}.5> (x) {b} = Reshape (u{i}, shape)"),
    "fan of one weight": fan("u{i} = LeakyRelu <alpha = {i}.5> (w) {b} = Add (x, u{i})"),
    "fan of equal weights": fan("u{i} = Constant <value = float[4] {{4, 3, 2, 1}}> () {b} = Add (x, u{i})"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_work_grows_linearly(name, monkeypatch):
    """Counted as the tensors that rules look at, which unlike time is the same on every run."""
    looks, look = [], Tensor.__init__
    monkeypatch.setattr(Tensor, "__init__", lambda *arguments: (looks.append(None), look(*arguments))[1])

    def work(count):
        looks.clear()
        editor = surgery.open(model(GRAPHS[name](count)))
        assert editor.proposals
        editor.approve_all()
        assert editor.rule_errors == {}
        assert editor.proposals == []
        return len(looks)

    assert work(90) < 3.6 * work(30)


FOLDABLE = """g (float[N,300,2] x) => (float[N,2,300] y) {
  c = Conv (x, kernel)
  n = BatchNormalization (c, g, s, m, v)
  t = Transpose <perm = [0, 2, 1]> (n)
  flipped = Transpose (first)
  a = MatMul (t, flipped)
  negated = Neg (second)
  b = MatMul (a, negated)
  y = MatMul (b, third)
}""".replace(
    " x)",
    " x, float[300,300,1] kernel, float[300] g, float[300] s, float[300] m, float[300] v, "
    "float[300,300] first, float[300,400] second, float[400,300] third)",
    1,
)


def test_large_weights_are_read_only_to_be_saved(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    onnx.save(model(FOLDABLE, weights="kernel g s m v+ first second third"), path, save_as_external_data=True)
    sizes, part = [], FileWeight.part
    monkeypatch.setattr(FileWeight, "part", lambda self, *span: (sizes.append(span[1]), part(self, *span))[1])
    editor = surgery.open(path)
    assert {proposal.rule for proposal in editor.proposals} == {"fold-batch-norm", "constant-folding"}
    editor.approve_all()
    assert 0 < max(sizes) <= 300 * 4
    assert ops(editor.to_proto()) == ["Conv", "Transpose", "MatMul", "MatMul", "MatMul"]
    assert max(sizes) == 300 * 400 * 4


def test_weights_that_differ_in_one_number_stay_apart(tmp_path):
    original = model(
        "g (float[40,40] x, float[40,40] a, float[40,40] b, float[40,40] c) => (float[40,40] y)"
        "{ p = Add (x, a) q = Mul (p, b) y = Sub (q, c) }",
        weights="a b c",
    )
    first = onnx.numpy_helper.to_array(original.graph.initializer[0])
    almost = np.where(np.arange(1600).reshape(40, 40) == 3, np.float32(9), first)
    for tensor, array in zip(original.graph.initializer[1:], (almost, first), strict=True):
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    onnx.save(original, tmp_path / "model.onnx", save_as_external_data=True)
    editor = surgery.open(tmp_path / "model.onnx")
    editor.approve_all()
    assert list(store_of(editor).model.graph.initializers) == ["a", "b"]
    assert same(onnx.load(tmp_path / "model.onnx"), editor.to_proto()) is None

"""Inputs worked out from the graph, and the checks on those that a user gives."""

import numpy as np
import onnx
import pytest

import surgery
from surgery import SurgeryError, graph
from surgery.run.inputs.feeds import find_trials
from surgery.run.reading import read
from surgery.run.runner import Runner
from tests.parity.models import BRANCHES, norm
from tests.text_models import model


def feeds(proto):
    with Runner() as runner:
        trials = find_trials(read(graph.load(proto)), runner, [], {}, 0)
    assert not trials.problem
    return trials.feeds


def sizes(found, name, axis):
    return {feed[name].shape[axis] for feed in found}


def test_sizes_suit_the_strides_and_vary():
    text = """g (float[N,1,H,W] x, float[1,1,1,1] w) => (float[N,1,H,W] y) <float[4] up = {1, 1, 64, 64}> {
      a = Conv<strides=[8,8]>(x, w)  b = Conv<strides=[8,8]>(a, w)  c = Resize(b, , up)  y = Add(c, x) }"""
    found = feeds(model(text, weights="w"))
    assert all(len(sizes(found, "x", axis)) > 1 for axis in (0, 2, 3))
    assert all(feed["x"].shape[2] != feed["x"].shape[3] for feed in found)


def test_sizes_that_only_the_weights_give_away_are_found():
    text = """g (float[N,C,H,W] x, float[2,5,4,4] k, float[98,3] w) => (float[N,3] y) {
      a = Conv<strides=[4,4]>(x, k)  b = Flatten(a)  y = MatMul(b, w) }"""
    found = feeds(model(text, weights="k w"))
    assert sizes(found, "x", 1) == {5}
    assert len(sizes(found, "x", 0)) > 1


def test_ids_stay_in_their_tables_and_masks_have_padding():
    text = """g (int64[B,S] ids, int64[B,S] keep, float[6,4] table, float[9,4] places) => (float[B,S,4] y)
    <int64[1] zero = {0}, int64[1] two = {2}, float one = {1.0}> {
      words = Gather(table, ids)  length = Shape<start=1>(ids)  here = Slice(places, zero, length)
      sum = Add(words, here)  f = Cast<to=1>(keep)  gone = Sub(one, f)  m = Unsqueeze(gone, two)  y = Add(sum, m) }"""
    found = feeds(model(text, weights="table places"))
    assert len(lengths := sizes(found, "ids", 1)) > 1
    assert max(lengths) <= 9
    assert {int(x) for feed in found for x in feed["ids"].flat} == set(range(6))
    assert {int(x) for feed in found for x in feed["keep"].flat} == {0, 1}


def test_a_cache_and_its_mask_get_lengths_that_agree():
    text = """g (float[B,S,4] x, float[B,P,4] past_key, int64[B,T] attention_mask) => (float[B,T,4] present)
    <int64[1] two = {2}> { all = Concat<axis=1>(past_key, x)
      f = Cast<to=1>(attention_mask)  m = Unsqueeze(f, two)  present = Mul(all, m) }"""
    found = feeds(model(text))
    assert len(sizes(found, "past_key", 1)) > 1
    assert all(f["attention_mask"].shape[1] == f["x"].shape[1] + f["past_key"].shape[1] for f in found)


def test_both_branches_are_reached_at_two_sizes():
    found = feeds(model(BRANCHES))
    assert len({(int(feed["rate"]) == 16000, len(feed["x"])) for feed in found}) == 4


def test_a_branch_on_the_data_is_reached():
    text = """g (float[N,64] x) => (float[N,64] y) <float limit = {1000.0}> {
      total = ReduceSum<keepdims=0>(x)  big = Greater(total, limit)
      y = If(big) <then_branch = t () => (float[N,64] a) { a = Neg(x) },
                   else_branch = e () => (float[N,64] b) { b = Abs(x) }> }"""
    assert {bool(feed["x"].sum() > 1000) for feed in feeds(model(text))} == {True, False}


def test_values_that_keep_the_outputs_finite_are_preferred():
    assert all(feed["x"].min() > 0 for feed in feeds(model("g (float[N,9] x) => (float[N,9] y) { y = Log(x) }")))


ML = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 2]>'


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("g (seq(float[N]) s) => (float[M] y) { c = ConcatFromSequence<axis=0>(s)  y = Relu(c) }", "Relu", "Abs"),
        ("g (float[N,3] x) => (seq(float[N,1]) y) { r = Relu(x)  y = SplitToSequence<axis=1>(r) }", "Relu", "Abs"),
        (
            """g (float[3] x, optional(float[3]) o) => (float[3] y) { has = OptionalHasElement(o)
            y = If(has) <then_branch = t () => (float[3] a) { v = OptionalGetElement(o)  a = Add(x, v) },
                         else_branch = e () => (float[3] b) { b = Relu(x) }> }""",
            "Relu",
            "Abs",
        ),
        (
            ML
            + """g (string[N] s) => (int64[N] y) {
            y = ai.onnx.ml.LabelEncoder<keys_strings=["oak", "elm"], values_int64s=[1, 2]>(s) }""",
            "[1, 2]",
            "[1, 3]",
        ),
        (
            ML
            + """g (map(string, float) m) => (float[1,2] y) {
            v = ai.onnx.ml.DictVectorizer<string_vocabulary=["oak", "elm"]>(m)  y = Sin(v) }""",
            "Sin",
            "Cos",
        ),
        (
            ML
            + """g (float[N,2] x) => (seq(map(int64, float)) y) {
            r = Relu(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(r) }""",
            "Relu",
            "Abs",
        ),
        ("g (int32[N,5] x) => (bool[N,5] y) <int32 k = {2}> { y = Less(x, k) }", "Less", "LessOrEqual"),
    ],
    ids=["sequence in", "sequence out", "optional", "strings", "map in", "maps out", "integers"],
)
def test_every_kind_of_value_is_generated_and_compared(text, right, wrong):
    assert surgery.compare(model(text), model(text)).verdict == "pass"
    assert surgery.compare(model(text), model(text.replace(right, wrong))).verdict == "fail"


def test_an_input_that_nothing_fits_is_named():
    text = "g (float[N] fine, float[M] odd) => (float[N] a, float[K,L] y) <int64[2] s = {1009, 13}> {"
    proto = model(text + "a = Relu(fine)  y = Reshape(odd, s) }")
    report = surgery.compare(proto, proto)
    assert report.verdict == "inconclusive"
    assert "'odd'" in report.reason
    assert "'fine'" not in report.reason
    assert "shapes=" in report.reason
    assert surgery.compare(proto, proto, shapes={"odd": [1009 * 13]}).verdict == "pass"


def test_a_huge_input_is_not_generated():
    proto = model("g (float[100000,100000] x) => (float[100000,100000] y) { y = Relu(x) }")
    report = surgery.compare(proto, proto)
    assert report.verdict == "inconclusive"
    assert "10,000,000,000 elements" in report.reason


def test_a_profile_runs_at_min_opt_and_max():
    report = surgery.compare(norm(), norm(), shapes={"x": [[1, 2, 8], [2, 5, 8], [4, 9, 8]]})
    assert {(feed["source"], feed["tensors"]["x"]) for feed in report.inputs} == {
        ("min-shape", "float32[1, 2, 8]"),
        ("opt-shape", "float32[2, 5, 8]"),
        ("max-shape", "float32[4, 9, 8]"),
    }
    assert "--max-shapes x:4x9x8" in report.command


GOOD = np.random.default_rng(0).standard_normal((2, 3, 8), np.float32)


def test_feeds_and_npz_files_are_used(tmp_path):
    np.savez(tmp_path / "in.npz", x=GOOD)
    for inputs, count in (({"x": GOOD}, 1), ([{"x": GOOD}, {"x": GOOD[:1].tolist()}], 2), (tmp_path / "in.npz", 1)):
        report = surgery.compare(norm(), norm(), inputs=inputs)
        assert report.verdict == "pass"
        assert [feed["source"] for feed in report.inputs] == ["given"] * count


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": {"z": GOOD}}, "'z', which is not an input"),
        ({"inputs": {}}, "lack 'x'"),
        ({"inputs": []}, "empty"),
        ({"inputs": GOOD}, "dict of arrays"),
        ({"inputs": {"x": GOOD.astype(float)}}, r"float64, and the model takes float32\[N, T, 8\]"),
        ({"inputs": {"x": GOOD[0]}}, r"shape \[3, 8\]"),
        ({"inputs": {"x": [[1.0], [1.0, 2.0]]}}, "not an array"),
        ({"inputs": "missing.npz"}, "Cannot read"),
        ({"shapes": {"z": [1]}}, "'z'"),
        ({"shapes": {"x": [1, 2, 7]}}, "cannot have the shape"),
        ({"shapes": {"x": [1, -1, 8]}}, "Give sizes"),
        ({"shapes": {"x": "1x2.5x8"}}, "2.5"),
        ({"shapes": {"x": [[3, 1, 8], [2, 1, 8], [4, 1, 8]]}}, "Axis 0 of 'x' has min 3"),
        ({"shapes": {"x": [10**6, 10**6, 8]}}, "limited to"),
        ({"shapes": [1, 2, 8]}, "must map"),
    ],
)
def test_bad_inputs_and_shapes_are_refused_by_name(options, message):
    with pytest.raises(SurgeryError, match=message):
        surgery.compare(norm(), norm(), **options)
    with pytest.raises(SurgeryError, match=message):
        surgery.open(norm(), **options)


def test_a_size_that_the_model_cannot_take_is_refused():
    proto = model("g (float[N] x) => (float[M,4] y) <int64[2] s = {-1, 4}> { y = Reshape(x, s) }")
    with pytest.raises(SurgeryError, match=r"max-shape inputs \('x' \[9\]\)"):
        surgery.compare(proto, proto, shapes={"x": [[4], [8], [9]]})


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{"a": 1}], object))
    with pytest.raises(SurgeryError, match="pickled"):
        surgery.compare(norm(), norm(), inputs=tmp_path / "objects.npz")
    onnx.save(norm(), tmp_path / "model.npz")
    with pytest.raises(SurgeryError, match=r"not an \.npz"):
        surgery.compare(norm(), norm(), inputs=tmp_path / "model.npz")

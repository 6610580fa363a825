"""Rewrites rest on the inferred facts, so each claim is held against a real run."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surgery import graph
from surgery.graph import runtime, sizes
from tests import corpus
from tests.corpus.feeds import FEEDS
from tests.judge import feeds
from tests.text_models import model


def assert_claims_hold(loaded, all_feeds):
    """Equal claims must be equal sizes, a bound must hold, and known content must be what the runtime computes."""
    values = [value for node in loaded.graph for value in node.outputs if value.name and value.shape is not None]
    proto = graph.to_proto(loaded)
    del proto.graph.output[:], proto.graph.value_info[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in values)
    session = runtime.session(proto.SerializeToString())
    for feed in all_feeds:
        results = {**feed, **dict(zip((value.name for value in values), session.run(None, feed), strict=True))}
        meanings = {}
        for value in (*loaded.graph.inputs, *values):
            real = results[value.name]
            assert (real.ndim, real.dtype) == (len(value.shape), value.dtype.numpy()), value
            pairs = list(zip(graph.dims(value), real.shape, strict=True))
            if (known := graph.content(value)) is not None and known.dtype == object:
                pairs += zip(known.reshape(-1), real.reshape(-1).tolist(), strict=True)
            elif known is not None:
                np.testing.assert_allclose(known, real, rtol=1e-6, err_msg=value.name)
            for claim, size in pairs:
                assert size == (claim if isinstance(claim, int) else meanings.setdefault(claim, size)), value
                assert size >= sizes.least(claim), value


@pytest.mark.real
@pytest.mark.parametrize("name", ["ppocr_v3_det", "ppocr_v3_rec", "minilm_int8", "llama_small", "piper", "silero_vad"])
def test_reference_models(name):
    loaded = graph.load(corpus.path(name))
    assert all(value.shape is not None for value in graph.all_values(loaded.graph))
    assert_claims_hold(loaded, FEEDS[name](np.random.default_rng(0))[1:])


def shape_of(text, **options):
    loaded = graph.load(model(text, **options))
    return graph.dims(loaded.graph.outputs[0])


def test_a_slice_end_is_not_taken_to_be_in_range():
    text = "g (float[N] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {%d}> { y = Slice (x, a, b) }"
    assert str(shape_of(text % 10**9)[0]) == "min(1000000000, N)"
    assert shape_of(text % (2**63 - 1)) == (sizes.symbol("N"),)


def test_either_of_two_sizes_may_be_the_one_that_broadcasts():
    (size,) = shape_of("g (float[A] a, float[B] b) => (float[?] y) { y = Add (a, b) }")
    assert size not in (sizes.symbol("A"), sizes.symbol("B"))


@pytest.mark.parametrize("name", ["?", "-1", "size"])
def test_one_name_twice_on_an_input_is_two_sizes(name):
    proto = model("g (float[A,B] x) => (float[A,B] y) { y = Relu (x) }")
    for dim in proto.graph.input[0].type.tensor_type.shape.dim:
        dim.dim_param = name
    rows, columns = graph.dims(graph.load(proto).graph.outputs[0])
    assert rows != columns


def test_a_loop_keeps_only_the_sizes_that_no_iteration_changes():
    rows, columns = shape_of("""g (float[2,3] x, int64 n) => (float[2,3] y) <bool go = {1}> {
      y = Loop (n, go, x) <body = b (int64 i, bool c, float[2,3] h) => (bool d, float[2,3] grown) {
        d = Identity (c)
        grown = Concat <axis = 0> (h, h)
      }>
    }""")
    assert (isinstance(rows, int), columns) == (False, 3)


def test_a_runtimes_own_operator_has_a_shape():
    assert shape_of("""<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
    g (float[N,4] x, float[4] b) => (float[?,?] y) { y = com.microsoft.BiasGelu (x, b) }""") == (sizes.symbol("N"), 4)


BOUNDS = st.sampled_from([-(2**63) + 1, -9, -2, -1, 0, 1, 3, 9, 2**31 - 1, 2**63 - 1])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(BOUNDS, BOUNDS, st.sampled_from([-2, -1, 1, 2]), st.sampled_from(["N", "4"]))
def test_slices(start, end, step, size):
    proto = model(f"""g (float[{size},M,2] x) => (float[?,?,?] y, int64[?] s)
    <int64[1] a = {{{start}}}, int64[1] b = {{{end}}}, int64[1] c = {{{step}}}, int64[1] zero = {{0}}>
    {{ y = Slice (x, a, b, zero, c) dims = Shape (x) s = Slice (dims, a, b, zero, c) }}""")
    assert_claims_hold(graph.load(proto), feeds(proto))


STEPS = {
    "add": (lambda a, b: a + b, lambda a, b: a + b),
    "subtract": (lambda a, b: a - b, lambda a, b: a - b),
    "multiply": (lambda a, b: a * b, lambda a, b: a * b),
    "minimum": (sizes.minimum, min),
    "maximum": (sizes.maximum, max),
    "divide": (sizes.floor_divide, lambda a, b: a // b),
}


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 99), st.integers(0, 99)), max_size=8))
def test_size_arithmetic_claims_only_what_is_true(steps):
    points = [(1, 1), (2, 7), (9, 4), (12, 12), (31, 2)]
    known = [(sizes.symbol("A"), [a for a, _ in points]), (sizes.symbol("B"), [b for _, b in points])]
    known += [(number, [number] * len(points)) for number in (1, 2, 3)]
    for name, left, right in steps:
        (a, a_values), (b, b_values) = known[left % len(known)], known[right % len(known)]
        if name != "divide" or min(b_values) > 0:
            known.append((STEPS[name][0](a, b), list(map(STEPS[name][1], a_values, b_values))))
    for claim, values in known:
        assert sizes.least(claim) <= min(values)
        for other, other_values in known:
            assert claim != other or values == other_values
            assert not sizes.at_most(claim, other) or all(map(int.__le__, values, other_values))
            quotient = sizes.exact_quotient(claim, other)
            assert quotient is None or quotient * other == claim

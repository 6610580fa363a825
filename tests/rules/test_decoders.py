"""Decoders with a cache, in each form that they are fused to, held against the original by generating."""

import functools
from collections import Counter

import numpy as np
import onnx
import pytest

import surgery
from tests.decoders import decoder, generate, prompt, tokens
from tests.judge import same
from tests.running import noise, run, session
from tests.text_models import model, ops

STANDARD, RUNTIME = {"opset": 23}, {"target": "onnxruntime"}
GROUPED = RUNTIME | {"skip": "ort-cached-attention"}
UNPADDED = "ort-unpadded-attention@*"
PAST_SLOT = {"Attention": 4, "MultiHeadAttention": 6, "GroupQueryAttention": 3}
built = functools.cache(decoder)


def fused(original, skip=None, **options):
    editor = surgery.open(original, **options)
    editor.approve_all([rule for rule in editor.rules if rule not in (skip, "ort-unpadded-attention")])
    assert editor.rule_errors == {}
    return editor


def nodes(graph):
    for node in graph.node:
        yield node
        yield from (inner for each in node.attribute if each.HasField("g") for inner in nodes(each.g))


def cache_holders(editor):
    """The types of the ops that take a past and give a present."""
    found = [node for node in nodes(editor.to_proto().graph) if node.op_type in PAST_SLOT and len(node.output) == 3]
    return [node.op_type for node in found if any(node.input[PAST_SLOT[node.op_type] :])]


def assert_generates_alike(original, editor, ids, mask):
    want, got = generate(original, ids, mask), generate(editor, ids, mask)
    assert np.array_equal(tokens(want), tokens(got))
    for ours, theirs in zip(got, want, strict=True):
        for name, value in theirs.items():  # those of padded tokens too
            np.testing.assert_allclose(ours[name], value, atol=2e-5, err_msg=name)


def chunk(past=5, new=3):
    """Several tokens on a cache, for a batch whose second row has only one real token so far."""
    ids, mask = prompt(past + new, 1)
    feed = {"input_ids": ids[:, past:], "attention_mask": mask, "position_ids": mask.cumsum(1)[:, past:]}
    names = [f"past_key_values.0.{kind}" for kind in ("key", "value")]
    return feed | {name: noise(2, 2, past, 16, seed=seed) for seed, name in enumerate(names)}


@pytest.mark.parametrize(
    ("kind", "options", "holder"),
    [
        ({}, STANDARD, "Attention"),
        ({"zero_rows": True, "window": 3}, STANDARD, "Attention"),
        ({"merged": True}, STANDARD, "Attention"),
        ({}, RUNTIME, "MultiHeadAttention"),
        ({"window": 3, "kv_heads": 1, "opset": 14}, RUNTIME, "MultiHeadAttention"),
        ({"zero_rows": True}, RUNTIME, "MultiHeadAttention"),
        ({"zero_rows": True}, GROUPED, "GroupQueryAttention"),
        ({"zero_rows": True, "window": 3, "opset": 14}, GROUPED, "GroupQueryAttention"),
        ({"zero_rows": True, "head_size": 8}, GROUPED, "GroupQueryAttention"),
        ({"zero_rows": True, "merged": True, "rotary": False, "kv_heads": 4}, RUNTIME, "MultiHeadAttention"),
    ],
)
def test_attention_holds_its_cache_and_a_padded_batch_generates_the_same(kind, options, holder):
    original = built(layers=1, **kind)
    editor = fused(original, **options)
    assert cache_holders(editor) == [holder]
    assert_generates_alike(original, editor, *prompt(6, 2))


@pytest.mark.parametrize("options", [STANDARD, RUNTIME, GROUPED])
@pytest.mark.parametrize("zero_rows", [False, True])
def test_a_batch_may_bring_several_tokens_to_a_long_cache(options, zero_rows):
    original = built(layers=1, zero_rows=zero_rows)
    editor = fused(original, **options)
    for feed in (chunk(), chunk(past=1100, new=1), chunk(past=0, new=600)):
        want, got = run(original, **feed), run(editor, **feed)
        for name in want:
            np.testing.assert_allclose(got[name], want[name], atol=2e-5)


def test_a_layer_is_eleven_ops_and_passes_parity():
    one, two = (fused(built(layers=layers, zero_rows=True), **GROUPED) for layers in (1, 2))
    layer = Counter(ops(two.to_proto())) - Counter(ops(one.to_proto()))
    assert layer == {
        "MatMul": 4,
        "GroupQueryAttention": 1,
        "SkipSimplifiedLayerNormalization": 2,
        "Split": 1,
        "QuickGelu": 1,
        "Mul": 2,
    }
    assert one.parity().verdict == "pass"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ({}, RUNTIME),
        ({"window": 3}, RUNTIME | STANDARD),
        ({"window": 3, "zero_rows": True}, RUNTIME),
        ({"window": 3, "zero_rows": True}, GROUPED),
    ],
)
def test_the_unpadded_form_is_offered_apart_and_keeps_the_window(kind, options):
    original = built(layers=1, **kind)
    editor = fused(original, **options)
    ((proposal,),) = [editor.proposals]
    assert (proposal.id, proposal.exact) == (UNPADDED, False)
    assert "unpadded" in proposal.title
    editor.approve(proposal)
    editor.approve_all()
    assert cache_holders(editor) == ["GroupQueryAttention"]
    assert not any("attention_mask" in node.input for node in editor.to_proto().graph.node)
    assert_generates_alike(original, editor, *prompt(6, 6))
    padded = prompt(6, 2)
    assert not np.allclose(generate(editor, *padded, 1)[0]["logits"], generate(original, *padded, 1)[0]["logits"])


def test_the_unpadded_form_can_be_taken_first_and_the_report_states_its_condition():
    original = built(layers=1, window=300)
    editor = surgery.open(original, **RUNTIME)
    editor.approve(UNPADDED)
    assert editor.nodes("GroupQueryAttention")[0].attributes["local_window_size"] == 300
    assert_generates_alike(original, editor, *prompt(4, 4))
    assert any("no input is padded" in clause for clause in editor.parity().assumptions)


CACHED = """g (%(t)s[B,2,S,8] q, %(t)s[B,%(h)s,S,8] k, %(t)s[B,%(h)s,S,8] v,
    %(t)s[B,%(h)s,past,8] pk, %(t)s[B,%(h)s,past,8] pv)
    => (%(t)s[B,2,S,8] y, %(t)s[B,%(h)s,T,8] ak, %(t)s[B,%(h)s,T,8] av)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] last = {1}, float low = {-inf}, float none = {0}> {
    ak = Concat <axis = 2> (pk, k)  av = Concat <axis = 2> (pv, v)
    old = Shape (pk)  before = Gather (old, two)  new = Shape (k)  count = Gather (new, two)  all = Add (before, count)
    places = Range (%(first)s, one)  rows = Unsqueeze (places, last)  columns = Range (zero, all, one)
    seen = LessOrEqual (columns, rows)  wide = Where (seen, none, low)  mask = CastLike (wide, q)
    %(body)s }"""
SPELLED = (
    "kt = Transpose <perm = [0,1,3,2]> (ak)  s = MatMul (q, kt)  m = Add (s, mask)  w = Softmax (m)  y = MatMul (w, av)"
)


def cached(body=SPELLED, first="before, all", dtype="float", heads=2, opset=18):
    text = CACHED % {"body": body, "first": first, "t": dtype, "h": heads}
    return model(text.replace("CastLike (wide, q)", "Identity (wide)") if dtype == "float" else text, opset=opset)


def assert_same_with_any_cache(original, editor, heads=2):
    for past, new in ((0, 3), (4, 1), (4, 3)):
        shapes = {"q": (2, new), "k": (heads, new), "v": (heads, new), "pk": (heads, past), "pv": (heads, past)}
        feed = {name: noise(2, *shape, 8, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
        want, got = run(original, **feed), run(editor, **feed)
        for name in want:
            np.testing.assert_allclose(got[name], want[name], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "heads", "first", "is_causal"),
    [
        *((options, heads, "before, all", True) for options, heads in [(STANDARD, 2), (RUNTIME, 2), (GROUPED, 1)]),
        *((options, heads, "zero, count", False) for options, heads in [(STANDARD, 2), (RUNTIME, 2), (RUNTIME, 1)]),
    ],
)
def test_a_mask_becomes_the_causal_flag_only_if_its_queries_follow_the_cache(options, heads, first, is_causal):
    original = cached(first=first, heads=heads)
    editor = fused(original, **options)
    assert len(cache_holders(editor)) == 1
    assert ("LessOrEqual" not in ops(editor.to_proto())) == is_causal
    assert_same_with_any_cache(original, editor, heads)


@pytest.mark.parametrize("options", [STANDARD, RUNTIME])
@pytest.mark.parametrize("new", [1, 3])
@pytest.mark.parametrize("cap", ["Identity", "Tanh"])
def test_fixed_sizes_shared_keys_and_a_bias_for_each_head(options, new, cap):
    text = f"""g (float[2,4,{new},8] q, float[2,2,{new},8] k, float[2,2,{new},8] v, float[2,2,5,8] pk,
        float[2,2,5,8] pv, float[1,4,{new},{new + 5}] bias)
        => (float[2,4,{new},8] y, float[2,2,T,8] ak, float[2,2,T,8] av)
        <int64[4] twice = {{0, 0, 1, 1}}> {{
        ak = Concat <axis = 2> (pk, k)  rk = Gather <axis = 1> (ak, twice)  kt = Transpose <perm = [0,1,3,2]> (rk)
        av = Concat <axis = 2> (pv, v)  rv = Gather <axis = 1> (av, twice)
        s = MatMul (q, kt)  c = {cap} (s)  m = Add (c, bias)  w = Softmax (m)  y = MatMul (w, rv) }}"""
    editor = fused(original := model(text), **options)
    has_no_kernel = (options, new, cap) == (RUNTIME, 3, "Tanh")
    assert len(cache_holders(editor)) == (0 if has_no_kernel else 1)
    assert any(miss.opset == 23 for miss in editor.near_misses) == has_no_kernel
    assert same(original, editor.to_proto()) is None


def test_a_causal_flag_that_counts_from_the_first_key_keeps_the_cache_outside():
    editor = fused(cached("y = Attention <is_causal = 1> (q, ak, av)", opset=23))
    assert cache_holders(editor) == []
    assert [miss.rule for miss in editor.near_misses if "causal flag" in miss.reason] == ["attention-cache"]


def test_a_rule_of_the_target_that_declines_says_why_once():
    editor = fused(cached(dtype="double"), **RUNTIME)
    assert [miss.rule for miss in editor.near_misses if "only in float32" in miss.reason] == ["ort-cached-attention"]


def test_group_query_attention_says_why_it_leaves_a_finite_mask():
    editor = surgery.open(built(layers=1), **RUNTIME)
    (reason,) = (miss.reason for miss in editor.near_misses if miss.rule == "ort-group-query-attention")
    assert "later tokens" in reason


@pytest.mark.parametrize("masked", ["Identity (s)", "Add (s, mask)"])
def test_a_guard_against_nan_that_no_row_needs_passes_parity(masked):
    body = SPELLED.replace("Add (s, mask)", masked).replace("y = MatMul (w,", "y = MatMul (p,")
    editor = fused(cached(body.replace("y =", "bad = IsNaN (w)  p = Where (bad, none, w)  y =")))
    assert ("IsNaN" in ops(onnx.inliner.inline_local_functions(editor.to_proto()))) == ("mask" in masked)
    assert editor.parity().verdict == "pass"


@pytest.mark.parametrize("merged", [False, True])
def test_a_tied_embedding_is_stored_once_and_the_head_keeps_its_matrix(merged):
    original = built(layers=1, merged=merged)
    editor = surgery.open(original)
    editor.approve_all(["tied-embedding"])
    weights = {weight.name for weight in editor.to_proto().graph.initializer}
    assert ("lm_head" in weights, "embed_tokens" in weights) == (True, False)
    assert_generates_alike(original, editor, *prompt(3, 2))


def test_an_embedding_that_differs_from_the_head_in_one_number_stays():
    editor = surgery.open(built(layers=1))
    head = editor.weight("lm_head").copy()
    head[-1, -1] = np.nextafter(head[-1, -1], 1)
    assert "tied-embedding" in {proposal.rule for proposal in editor.proposals}
    editor.set_weight("lm_head", head)
    assert "tied-embedding" not in {proposal.rule for proposal in editor.proposals}


def quantised(*layers):
    """MatMulNBits layers on one input, each given as its width, bits, and whether it has zero points and a bias."""
    rng, graph = np.random.default_rng(0), model("g (float[B,S,48] x) => () {}")
    graph.opset_import.add(domain="com.microsoft", version=1)
    for index, (width, bits, has_zeros, has_bias) in enumerate(layers):
        arrays = [
            rng.integers(0, 256, (width, 3, 2 * bits), np.uint8),
            rng.random(width * 3, np.float32) / 2**bits,
            rng.integers(0, 256, width * -(-3 * bits // 8), np.uint8) if has_zeros else None,
            None,
            noise(width) if has_bias else None,
        ]
        names = ["" if array is None else f"w{index}_{slot}" for slot, array in enumerate(arrays)]
        weights = (onnx.numpy_helper.from_array(a, name) for a, name in zip(arrays, names, strict=True) if name)
        graph.graph.initializer.extend(weights)
        params = {"K": 48, "N": width, "bits": bits, "block_size": 16, "domain": "com.microsoft"}
        graph.graph.node.append(onnx.helper.make_node("MatMulNBits", ["x", *names], [f"y{index}"], **params))
        graph.graph.output.append(onnx.helper.make_tensor_value_info(f"y{index}", 1, ["B", "S", width]))
    return graph


@pytest.mark.parametrize(
    ("layers", "left"),
    [
        ([(8, 4, True, False), (3, 4, True, True), (5, 4, True, False)], 1),
        ([(8, 8, False, False), (4, 4, False, False), (4, 8, False, False)], 2),
        ([(8, 4, True, False), (8, 4, False, False)], 2),
    ],
)
def test_quantised_siblings_of_one_scheme_share_a_product(layers, left):
    original = quantised(*layers)
    edited = fused(original).to_proto()
    assert ops(edited).count("MatMulNBits") == left
    assert same(original, edited) is None


@pytest.mark.parametrize(("start", "end"), [(-1, 2**63 - 1), (1, 3)])
def test_a_slice_of_the_logits_moves_before_the_last_layer(start, end):
    original = onnx.ModelProto()
    original.CopyFrom(built(layers=1))
    graph = original.graph
    bounds = {"starts": [start], "ends": [end], "axes": [1]}
    graph.initializer.extend(onnx.numpy_helper.from_array(np.array(value), name) for name, value in bounds.items())
    graph.node.append(onnx.helper.make_node("Slice", ["logits", *bounds], ["picked"]))
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("picked", 1, ["batch_size", None, None]))
    edited = fused(original, **RUNTIME).to_proto()
    order = ops(edited)
    assert order[len(order) - order[::-1].index("Slice") :].count("MatMul") == 4  # out, gate and up, down, head
    for feed in (chunk(new=4), chunk(new=2)):
        np.testing.assert_allclose(session(edited).run(None, feed)[0], run(original, **feed)["picked"], atol=2e-5)


def test_large_models_are_loaded_one_at_a_time(monkeypatch):
    monkeypatch.setattr("surgery.deploy.target_checks._SIDE_BY_SIDE", 0)
    report = fused(cached(), **RUNTIME).parity()
    assert report.verdict == "pass"
    assert "To save memory the original was not timed" in report.to_json()

"""A name that a file may repeat is saved as it came, for as long as that means the same."""

import numpy as np
import onnx
import pytest

import surgery
from surgery import graph
from surgery.graph import runtime

FEED = {"x": np.array([1.5], np.float32), "c": np.array(True)}


def parsed(body, weights=""):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g (float[1] x, bool c) => (float[1] y) {weights} {{ {body} }}'
    )


def branch(then, weights="", otherwise="q = Neg(x)"):
    return f"""If(c) <then_branch = a () => (float[1] r) {weights} {{ {then} }},
                      else_branch = b () => (float[1] q) {{ {otherwise} }}>"""


def loop(state, body):
    return f"""n = Constant<value = int64 {{2}}>()
        u = Loop(n, c, t) <body = b (int64 i, bool c, float[1] {state}) => (bool d, float[1] r) {{
            d = Identity(c) {body} }}>"""


def number(value):
    return f"t = Constant<value = float[1] {{{value}}}>()"


def run(proto, feed=FEED):
    return runtime.session(proto.SerializeToString()).run(None, feed)[0].tolist()


LEGAL = {
    "a body's input and the model's": parsed(f"t = Neg(x) {loop('x', 'r = Exp(x)')} y = Add(u, x)"),
    "a body's input and a result": parsed(f"t = Neg(x) {loop('t', 'r = Add(t, x)')} y = Add(u, t)"),
    "a body's weight and a result": parsed(
        f"t = Neg(x) u = {branch('r = Abs(t)', '<float[1] t = {5}>')} y = Add(t, u)"
    ),
    "a body's weight and what its sibling reads": parsed(f"y = {branch('r = Abs(x)', '<float[1] x = {5}>')}"),
    "a body's result and a later one": parsed(f"u = {branch('t = Exp(x) r = Abs(t)')} t = Neg(u) y = Mul(t, u)"),
    "a body's output and its node's": parsed(f"r = {branch('r = Exp(x)')} y = Abs(r)"),
    "two bodies": parsed(f"y = {branch('t = Exp(x) r = Abs(t)', otherwise='t = Neg(x) q = Abs(t)')}"),
    "two Constants": parsed(f"{number(2)} a = Mul(x, t) {number(2)} y = Add(a, t)"),
    "two initializers": parsed("y = Add(x, t)", "<float[1] t = {2}, float[1] t = {2}>"),
    "an initializer and a Constant": parsed(f"a = Mul(x, t) {number(2)} y = Add(a, t)", "<float[1] t = {2}>"),
}


def names(body):
    found = [each.name for each in (*body.input, *body.initializer, *body.output)]
    for node in body.node:
        found += [*node.input, *node.output, *(names(each.g) for each in node.attribute if each.HasField("g"))]
    return found


@pytest.mark.parametrize("case", LEGAL)
def test_a_repeated_name_is_saved_as_it_came(case):
    saved = surgery.open(LEGAL[case]).to_proto()
    assert names(saved.graph) == names(LEGAL[case].graph)
    assert run(saved) == run(LEGAL[case])


@pytest.mark.parametrize("case", LEGAL)
def test_an_edit_elsewhere_keeps_it(case):
    editor = surgery.open(LEGAL[case])
    editor.insert("y", "Identity")
    saved = editor.to_proto()
    assert run(saved) == run(LEGAL[case])
    for before, after in zip(LEGAL[case].graph.node, saved.graph.node, strict=False):
        assert [names(each.g) for each in after.attribute] == [names(each.g) for each in before.attribute]


def test_the_last_of_two_different_constants_counts_as_in_the_runtime():
    proto = parsed(f"{number(2)} a = Mul(x, t) {number(30)} y = Add(a, t)")
    assert run(surgery.open(proto).to_proto()) == run(proto) == [75]


def test_a_body_that_comes_to_read_the_outer_value_keeps_the_two_apart():
    model = graph.load(parsed(f"t = Neg(x) {loop('t', 'r = Mul(t, x)')} y = Add(u, t)"))
    product = next(node for node in graph.all_nodes(model.graph) if node.op_type == "Mul")
    product.replace_input_with(1, model.graph[0].outputs[0])
    assert run(graph.to_proto(model)) == [(-1.5) ** 3 - 1.5]


def test_a_sibling_that_comes_to_read_the_outer_value_keeps_the_two_apart():
    model = graph.load(parsed(f"t = Exp(x) y = {branch('r = Abs(t)', '<float[1] t = {5}>')}"))
    negation = next(node for node in graph.all_nodes(model.graph) if node.op_type == "Neg")
    negation.replace_input_with(0, model.graph[0].outputs[0])
    assert run(graph.to_proto(model)) == [5]


GREEDY_SEARCH = """<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
generate (int32[b, s] input_ids) => (int32[b, 5] tokens) <int32[1] most = {5}, int32[1] least = {1}, float[1] one = {1}>
{
  tokens = com.microsoft.GreedySearch <eos_token_id = 0, pad_token_id = 0, model_type = 0, decoder = step (
      int32[b, s] input_ids, int32[b, s] position_ids, int32[b, t] attention_mask, float[2, b, 1, p, 2] past_0
    ) => (float[b, s, 3] logits, float[2, b, 1, t, 2] present_0)
    <float[3, 2] table = {0.2, 0.5, 0.2, -0.8, 0.5, 0.3}, float[2, 3] head = {0.1, 0.2, 0.1, 0.1, 0.4, -0.4},
     int64[2] axes = {0, 2}>
    {
      h = Gather(table, input_ids)
      same = Identity(h)
      logits = MatMul(same, head)
      k = Unsqueeze(h, axes)
      kv = Concat <axis = 0> (k, k)
      present_0 = Concat <axis = 3> (past_0, kv)
    }> (input_ids, most, least, one)
}"""


@pytest.mark.parametrize("edit", ["none", "clean-up", "opset"])
def test_a_search_finds_its_decoders_inputs_by_name(edit, tmp_path):
    proto, feed = onnx.parser.parse_model(GREEDY_SEARCH), {"input_ids": np.array([[1, 2]], np.int32)}
    editor = surgery.open(proto, opset=21 if edit == "opset" else None, inputs=feed)
    if edit == "clean-up":
        assert editor.approve_all()
    report = editor.export(tmp_path / "out.onnx")
    # Parity cannot capture values inside a search, so a step there may stay open.
    assert report.verdict in (("pass", "inconclusive") if edit == "clean-up" else ("pass",)), report.reason
    assert run(onnx.load(tmp_path / "out.onnx"), feed) == run(proto, feed)


def test_a_body_within_a_function_keeps_its_names_and_types():
    proto = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17, "own" : 1]>
    g (float[1] x, bool c) => (float[1] y) {{ y = own.Twice(x, c) }}
    <domain: "own", opset_import: ["" : 17]> Twice (t, c) => (u) {{ {loop("t", "r = Exp(t)")} }}""")
    saved = surgery.open(proto).to_proto()
    before, after = (each.functions[0].node[1].attribute[0].g for each in (proto, saved))
    assert (after.input, after.output) == (before.input, before.output)
    assert run(saved) == run(proto)

"""Ops and ranks that a user's target lacks are written in those that it has, and compute the same."""

# ruff: noqa: E501  (one case a line)

import itertools
from collections import Counter

import onnx
import pytest

import surgery
from tests.judge import same
from tests.text_models import model, ops

# Each line: the inputs, of which w, b and those ending in + are weights | the result | the nodes | what they become,
# which is also the target's whole op list | the opset, if not 17.
EXACT = """
    x[2,3] z[3] | [2,3] | y = Sub(x, z) | Mul Add
    x[2,3] w[3] | [2,3] | y = Sub(x, w) | Add
    x[2,3] w[3] | [2,3] | y = Add(w, x) | Sub
    x[2,3] | [2,3] | y = Neg(x) | Sub
    x[2,3] w+[3] | [2,3] | y = Div(x, w) | Mul
    x[2,3] z[3] | [2,3] | y = Div(x, z) | Reciprocal Mul
    x[2,3] | [2,3] | y = Reciprocal(x) | Div
    x[2,3] | [2,3] | a = Abs(x) y = Sqrt(a) | Abs Pow
    x[2,3] | [2,3] | c = Constant<value_float=2.0>() y = Pow(x, c) | Mul
    x[2,3] | [2,3] | c = Constant<value_int=5>() y = Pow(x, c) | Mul Mul Mul
    x[2,3] | [2,3] | a = Exp(x) c = Constant<value_float=-0.5>() y = Pow(a, c) | Exp Sqrt Div
    x[2,3] z[3] v[2,1] | [2,3] | y = Mean(x, z, v) | Add Add Mul
    x[2,3] | [2,3] | c = Constant<value_float=0.5>() y = Min(c, x) | Clip
    x[2,3] z[3] | [2,3] | y = Min(x, z) | Neg Neg Neg Max
    x[2,3] | [2,3] | y = Clip<min=-1.0, max=0.5>(x) | Max Min | 10
    x[2,3] | [2,3] | c = Constant<value_float=0.5>() y = Clip(x, , c) | Min
    x[2,3] | [2,3] | y = Clip<min=0.0, max=6.0>(x) | Relu Relu Sub Sub | 10
    x[2,3] | [2,3] | y = Relu(x) | Clip
    x[2,3] | [2,3] | y = Relu(x) | Max
    x[2,3] | [2,3] | y = Abs(x) | Max Neg
    x[2,3] | [2,3] | y = Abs(x) | Relu Relu Mul Add
    x[2,3] | [2,3] | y = LeakyRelu<alpha=0.2>(x) | PRelu
    x[2,3] | [2,3] | y = LeakyRelu<alpha=0.2>(x) | Mul Max
    x[2,3] w[1] | [2,3] | y = PRelu(x, w) | LeakyRelu
    x[2,3] w[3] | [2,3] | y = PRelu(x, w) | Relu Sub Mul Add
    x[N,3] | [N,3] | y = HardSigmoid<alpha=0.3, beta=0.4>(x) | Mul Add Clip
    x[2,3] | [2,3] | y = HardSwish(x) | HardSigmoid Mul
    x[2,3] | [2,3] | y = HardSwish(x) | Mul Mul Add Clip
    x[2,3] | [2,3] | y = Sigmoid(x) | Mul Exp Add Div
    x[2,3] | [2,3] | y = Elu<alpha=0.5>(x) | Relu Sub Sub Exp Mul Add
    x[2,3] | [2,3] | y = Softsign(x) | Abs Add Div
    x[2,3] | [2,3] | y = Mish(x) | Softplus Tanh Mul | 18
    x[2,3] | [2,3] | y = Gelu(x) | Mul Mul Mul Erf Add | 20
    x[2,3] z[2,3] w[3] b[1] | [2,3] | c = Less(x, z) y = Where(c, w, b) | Greater Cast Sub Mul Mul Add
    x[2,3] z[2,3] w[3] | [2,3] | c = Less(x, z) d = Less(x, w) n = Not(d) a = And(c, n) y = Cast<to=1>(a) | Less Less Sub Mul Cast Cast Cast Cast Cast Cast
    x[N,4] w[3,4] b[3] | [N,3] | y = Gemm<transB=1, alpha=0.5, beta=2.0>(x, w, b) | MatMul Add
    x[4,2] z[4,3] | [2,3] | y = Gemm<transA=1>(x, z) | Transpose MatMul
    x[N,4] w[3,4] b[3] | [N,3] | y = Gemm<transB=1>(x, w, b) | Reshape Reshape Conv
    x[N,4] w[4,3] | [N,3] | y = MatMul(x, w) | Gemm
    x[2,4] w[4,3] | [2,3] | y = MatMul(x, w) | Gemm | 9
    x[N,5,4] w[4,3] | [N,5,3] | y = MatMul(x, w) | Reshape Reshape Gemm
    x[2,5,4] w[4,3] | [2,5,3] | y = MatMul(x, w) | Reshape Reshape Conv
    x[2,4,3,5] w[6,4,1,1] b[6] | [2,6,3,5] | y = Conv(x, w, b) | Reshape Reshape MatMul Add
    x[2,4,3,5] w[6,4,1,1] | [2,6,3,5] | y = Conv<auto_pad="SAME_UPPER">(x, w) | Reshape Reshape MatMul
    x[1,4,3,5] w[4,3,2,2] b[3] | [1,3,6,10] | y = ConvTranspose<strides=[2,2]>(x, w, b) | Conv DepthToSpace
    x[N,4,3,5] | [N,4,1,1] | y = GlobalAveragePool(x) | AveragePool
    x[N,4,H,W] | [N,4,1,1] | y = GlobalMaxPool(x) | ReduceMax
    x[N,4,3,5] | [N,4,1,1] | y = AveragePool<kernel_shape=[3,5]>(x) | GlobalAveragePool
    x[N,4,3,5] | [N,4,1,1] | y = AveragePool<kernel_shape=[9,9], strides=[9,9], ceil_mode=1, count_include_pad=1>(x) | GlobalAveragePool | 19
    x[1,4,6,5] | [1,4,3,3] | y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(x) | Conv
    x[N,4,H,W] | [N,4,1,1] | y = ReduceMean<axes=[2,3]>(x) | GlobalAveragePool
    x[2,5,4] | [2,4] | y = ReduceMax<axes=[1], keepdims=0>(x) | Transpose Reshape Reshape GlobalMaxPool
    x[N,S,4] | [N,S,1] | y = ReduceMean<axes=[-1]>(x) | MatMul
    x[2,5,4] | [2,4] | y = ReduceMean<axes=[1], keepdims=0>(x) | ReduceSum Mul
    x[2,5,4] | [1,1,1] | y = ReduceSum(x) | ReduceMean Mul
    x[2,5,4] | [2,1,4] | y = ReduceMin<axes=[1]>(x) | Neg Neg ReduceMax
    x[2,5,4] | [2,1,4] | y = ReduceL2<axes=[1]>(x) | Mul ReduceSum Sqrt
    x[2,5,4] | [2,5,4] | y = Softmax<axis=1>(x) | ReduceMax Sub Exp ReduceSum Div
    x[2,5,4] | [2,5,4] | y = LogSoftmax<axis=1>(x) | ReduceMax Sub Sub Exp ReduceSum Log | 11
    x[2,3,4] w[3] b[3] m+[3] v+[3] | [2,3,4] | y = BatchNormalization(x, w, b, m, v) | Mul Add
    x[2,3,4,4] w[3] b[3] m+[3] v+[3] | [2,3,4,4] | y = BatchNormalization(x, w, b, m, v) | Conv
    x[N,3,H,W] w[3] b[3] | [N,3,H,W] | y = InstanceNormalization(x, w, b) | ReduceMean ReduceMean Sub Mul Mul Add Add Sqrt Div
    x[2,4,3] w[4] b[4] | [2,4,3] | y = GroupNormalization<num_groups=2>(x, w, b) | Reshape Reshape ReduceMean ReduceMean Sub Mul Mul Add Add Sqrt Div | 21
    x[N,S,8] w[8] b[8] | [N,S,8] | y = LayerNormalization(x, w, b) | ReduceMean ReduceMean Sub Mul Mul Add Add Sqrt Div
    x[N,3,4] | [N,12] | y = Flatten(x) | Reshape
    x[N,3] | [N,3] | y = Identity(x) | Reshape
    x[N,1,S] | [N,S] | y = Squeeze<axes=[1]>(x) | Reshape | 11
    x[2,1,3] | [1,2,3] | y = Transpose<perm=[1,0,2]>(x) | Reshape
    x[N,5] | [N,3] | a, c = Split<axis=-1, split=[2,3]>(x) y = Relu(c) | Slice Relu | 11
    x[N,6] | [N,3] | a, c = Split<axis=1>(x) y = Mul(a, c) | Slice Slice Mul
    x[N,6] | [N,3] | y = Slice<starts=[1], ends=[-2], axes=[1]>(x) | Split | 9
    x[N,6] | [N,3] | s = Constant<value_ints=[5]>() e = Constant<value_ints=[0]>() a = Constant<value_ints=[1]>() t = Constant<value_ints=[-2]>() y = Slice(x, s, e, a, t) | Gather
    x[2,S,3] | [2,3] | i = Constant<value_int=-1>() y = Gather<axis=1>(x, i) | Slice Reshape
    x[N,5] | [N,4] | i = Constant<value_ints=[3,-1,0,1]>() y = Gather<axis=1>(x, i) | Slice Slice Concat
    x[N,6,2] | [N,6,2] | i = Constant<value_ints=[0,3,1,4,2,5]>() y = Gather<axis=1>(x, i) | Reshape Reshape Transpose
    x[3,1] | [2,3,4] | s = Constant<value_ints=[2,1,4]>() y = Expand(x, s) | Mul
    x[3,1] | [3,4] | s = Constant<value_ints=[1,4]>() y = Expand(x, s) | Tile
    x[N,2] | [N,6] | s = Constant<value_ints=[1,3]>() y = Tile(x, s) | Concat
    x[2,3] | [3,6] | y = Pad<pads=[0,1,1,2], value=1.5>(x) | Concat Concat | 10
    x[2,8,2,3] | [2,2,4,6] | y = DepthToSpace<blocksize=2>(x) | Reshape Reshape Reshape Transpose Transpose
    x[1,8,2,3] | [1,2,4,6] | y = DepthToSpace<blocksize=2, mode="CRD">(x) | Reshape Reshape Reshape Transpose Transpose
    x[2,2,4,6] | [2,8,2,3] | y = SpaceToDepth<blocksize=2>(x) | Reshape Reshape Reshape Transpose Transpose
    x[N,2,3,3] | [N,2,6,9] | s = Constant<value_floats=[1.0,1.0,2.0,3.0]>() y = Resize(x, , s) | ConvTranspose
    x[1,2,3,3] | [1,2,6,6] | s = Constant<value_ints=[1,2,6,6]>() y = Resize(x, , , s) | Concat DepthToSpace
    x[1,2,3,3] | [1,2,6,9] | s = Constant<value_floats=[1.0,1.0,2.0,3.0]>() y = Upsample(x, s) | Reshape Reshape Mul | 9
"""
# The nodes between a Reshape of x[2,3,4,10] to h[2,3,4,2,5] and one of their result r to a vector.
HIGH_RANK = """
    r = Transpose<perm=[0,3,1,4,2]>(h)
    r = Transpose<perm=[4,3,2,1,0]>(h)
    a = Sigmoid(h) r = Mul(a, h)
    c = Constant<value=float[1,3,1,1,1]{1,2,3}>() r = Sub(c, h)
    r = Softmax<axis=2>(h)
    r = ReduceMean<axes=[1,3,4]>(h)
    r = ReduceL2<axes=[1,2], keepdims=0>(h)
    a, c = Split<axis=3>(h) n = Neg(c) r = Concat<axis=-1>(n, a)
    i = Constant<value_int=1>() t = Transpose<perm=[3,0,2,1,4]>(h) r = Gather(t, i)
    s = Constant<value_ints=[1,4]>() e = Constant<value_ints=[9,0]>() a = Constant<value_ints=[1,-1]>() t = Constant<value_ints=[1,-2]>() r = Slice(h, s, e, a, t)
    t = Transpose<perm=[0,1,2,4,3]>(h) r = MatMul(h, t)
    a = Constant<value_ints=[2]>() u = Unsqueeze(x, a) s = Constant<value_ints=[1,1,3,1,1]>() r = Expand(u, s)
    g = Constant<value=float[5]{1,2,3,4,5}>() r = LayerNormalization(h, g)
"""


def lines(table):
    return [line.strip() for line in table.strip().splitlines()]


def model_of(inputs, result, nodes, opset=17):
    ports = [port.split("[") for port in inputs.split()]
    typed = ", ".join(f"float[{shape} {name.rstrip('+')}" for name, shape in ports)
    weights = " ".join(name for name, _ in ports if name in ("w", "b") or name.endswith("+"))
    return model(f"g ({typed}) => (float{result} y) {{ {nodes} }}", opset=int(opset), weights=weights)


def lowered(original, op_list=None, max_rank=4):
    editor = surgery.open(original, target=surgery.Target("npu", op_list, max_rank))
    editor.approve_all([rule for rule in editor.rules if rule.startswith("lower-")])
    assert editor.rule_errors == {}
    return editor


def highest_rank(proto):
    graph = onnx.shape_inference.infer_shapes(proto, strict_mode=True, data_prop=True).graph
    return max(len(info.type.tensor_type.shape.dim) for info in (*graph.value_info, *graph.output))


def between_reshapes(nodes, shape="2,3,4,2,5", batch=2):
    first = f"five = Constant<value_ints=[{shape}]>() h = Reshape(x, five)" * ("h" in nodes.replace("Gather", ""))
    return model_of(
        f"x[{batch},3,4,10]", "[M]", f"{first} {nodes} flat = Constant<value_ints=[-1]>() y = Reshape(r, flat)"
    )


@pytest.mark.parametrize("case", lines(EXACT), ids=lambda case: case.split(" | ", 2)[2][-60:])
def test_an_op_becomes_the_fewest_that_the_list_allows(case):
    inputs, result, nodes, wanted, *opset = case.split(" | ")
    original = model_of(inputs, result, nodes, *opset)
    editor = lowered(original, wanted)
    assert list(editor.obstacles) == []
    assert Counter(ops(editor.to_proto())) == Counter(wanted.split())
    assert same(original, editor.to_proto()) is None
    assert [found.reason for found in map(editor.evidence, editor.steps) if found.verdict != "pass"] == []


@pytest.mark.parametrize("nodes", lines(HIGH_RANK))
def test_a_region_of_rank_5_is_one_proposal_at_rank_4(nodes):
    original = between_reshapes(nodes)
    editor = lowered(original)
    assert [step.rule for step in editor.steps] == ["lower-rank"]
    assert list(editor.obstacles) == []
    assert highest_rank(original) == 5 > highest_rank(editor.to_proto())
    assert same(original, editor.to_proto()) is None
    assert editor.evidence(editor.steps[0]).verdict == "pass"


@pytest.mark.parametrize("max_rank", [3, 4])
def test_transposes_of_six_axes_come_out_right(max_rank):
    for order in list(itertools.permutations(range(6)))[7::37]:
        nodes = f"s = Constant<value_ints=[2,3,2,2,2,5]>() h = Reshape(x, s) t = Transpose<perm={list(order)}>(h)"
        original = model_of("x[240]", "[240]", f"{nodes} f = Constant<value_ints=[-1]>() y = Reshape(t, f)")
        edited = lowered(original, max_rank=max_rank).to_proto()
        assert highest_rank(edited) <= max_rank
        assert same(original, edited) is None


def test_a_dynamic_batch_stays_dynamic_at_rank_4():
    original = between_reshapes("r = Transpose<perm=[0,3,1,4,2]>(h)", "0,3,4,2,5", "N")
    editor = lowered(original)
    assert list(editor.obstacles) == []
    assert same(original, editor.to_proto()) is None


@pytest.mark.parametrize(
    ("op_type", "op_list", "error"),
    [
        ("Erf", "Mul Add Tanh", 4e-4),
        ("Gelu", "Mul Add Sigmoid", 2e-4),
        ("Sigmoid", "Mul Add Tanh", 1e-6),
        ("Softplus", "Relu Mul Add Exp Log", 1e-6),
    ],
)
def test_an_approximation_is_marked_and_left_to_the_user(op_type, op_list, error):
    original = model_of("x[4,64]", "[4,64]", f"y = {op_type}(x)", 20)
    editor = surgery.open(original, target=surgery.Target("npu", op_list))
    assert editor.approve_all() == []
    (proposal,), (obstacle,) = editor.proposals, editor.obstacles
    assert (proposal.rule, proposal.exact) == (f"approximate-{op_type.lower()}", False)
    assert "approximation" in obstacle.remedy
    editor.approve(proposal)
    report = editor.parity()
    assert (report.verdict, report.exact, list(editor.obstacles)) == ("pass", False, [])
    assert 0 < report.outputs[0].error < error


@pytest.mark.parametrize(
    ("inputs", "result", "nodes", "op_list", "reason"),
    [
        ("x[2,3]", "[2,3]", "y = Cos(x)", "Add Mul", "no way is known "),
        ("x[2,3]", "[2,3]", "y = HardSigmoid(x)", "Add Mul", "with Clip or Min, which npu lacks too"),
        ("x[N,4,H,W]", "[N,4,1,1]", "y = GlobalAveragePool(x)", "AveragePool", "needs fixed sizes"),
        ("x[2,3,4] z[4,3]", "[2,3,3]", "y = MatMul(x, z)", "Conv Reshape", "one side is a weight"),
        ("x[2,3]", "[2,3]", "c = Constant<value_float=0.3>() y = Pow(x, c)", "Mul Sqrt", "no way is known"),
        ("x[1,1,3,3]", "[1,1,6,6]", 's = Constant<value_ints=[1,1,6,6]>() y = Resize<mode="linear">(x, , , s)', "ConvTranspose", "no way is known"),
        ("x[1,1,3,3]", "[1,1,6,6]", "s = Constant<value_floats=[1.0,1.0,2.3,2.3]>() y = Resize(x, , s)", "ConvTranspose", "no way is known"),
        ("x[1,1,4,4]", "[1,1,4,4]", "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", "Conv", "no way is known"),
    ],
)  # fmt: skip
def test_what_cannot_be_lowered_stays_an_obstacle_with_the_reason(inputs, result, nodes, op_list, reason):
    editor = lowered(model_of(inputs, result, nodes), op_list)
    (obstacle,) = editor.obstacles
    assert (list(editor.steps), obstacle.blocking) == ([], True)
    assert reason in obstacle.remedy


def test_the_rank_of_an_input_is_left_to_the_user():
    editor = lowered(model_of("x[1,2,3,4,5]", "[1,2,3,4,5]", "y = Relu(x)"))
    assert "rank 5" in editor.obstacles[0].reason
    assert "x is an input or output" in editor.near_misses[0].reason


@pytest.mark.parametrize(
    ("node", "op_list", "exact"),
    [
        ("Gelu(x)", "Mul Add Div Erf", True),
        ("HardSwish(x)", "Mul Add Clip", True),
        ("Elu(x)", "Relu Sub Exp Add Where Less Mul", False),
        ("Div(x, z)", "Mul Reciprocal", False),
        ("ReduceMean(x)", "ReduceSum Mul", False),
    ],
)
def test_a_form_is_exact_in_float16_only_if_its_parts_fit_the_type(node, op_list, exact):
    original = model(f"g (float16[8,64] x, float16[8,64] z) => (float16[?,?] y) {{ y = {node} }}", opset=20)
    editor = surgery.open(original, target=surgery.Target("npu", op_list))
    (proposal,) = editor.proposals
    assert proposal.exact == exact
    assert not exact or editor.evidence(proposal).verdict == "pass"

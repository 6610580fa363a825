"""Generators for elementwise operators, reductions, products and control flow."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from surgery.graph import ops
from tests.graph.shapes.differential.case import generates

_TYPES = {"f4": TensorProto.FLOAT, "f2": TensorProto.FLOAT16, "f8": TensorProto.DOUBLE, "?": TensorProto.BOOL}
_TYPES |= {"i8": TensorProto.INT64, "i4": TensorProto.INT32, "u1": TensorProto.UINT8}
_OPERAND_TYPES = dict.fromkeys(["And", "Or", "Xor", "Not"], "?")
_OPERAND_TYPES |= dict.fromkeys(["BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"], "u1")
_OPERAND_TYPES |= dict.fromkeys(["Sqrt", "Reciprocal", "Floor", "Ceil"], "f4")


@generates(*ops.UNARY, "Bernoulli RandomNormalLike RandomUniformLike MeanVarianceNormalization")
def unary(c):
    shape = c.shape(4) if c.op_type == "MeanVarianceNormalization" else c.shape(0, empty=True)
    c.op(c.tensor(*shape, dtype=_OPERAND_TYPES.get(c.op_type) or c.number_type()))


@generates("Cast CastLike")
def cast(c):
    source, target = c.pick(*_TYPES), c.pick(*_TYPES)
    high = c.pick(3, 200) if source in ("u1", "f2") else c.pick(3, 70000, 2**30)
    x = c.tensor(*c.shape(0, empty=True), dtype=source, low=0 if source == "u1" else -high, high=high)
    c.op(x, to=_TYPES[target], target_type=c.tensor(2, dtype=target, low=0))


@generates("Dropout")
def dropout(c):
    c.op(c.tensor(*c.shape()), outputs=c.between(1, 2))


@generates(*ops.BROADCASTING)
def broadcasting(c):
    shape, dtype = c.shape(0, empty=True), _OPERAND_TYPES.get(c.op_type) or c.number_type()
    count = c.between(1, 3) if c.op_type in ("Max", "Min", "Mean", "Sum") else 2
    low = 1 if dtype == "u1" or c.chance(0.3) else -5
    operands = [c.tensor(*c.broadcastable(shape), dtype=dtype, low=low, high=6) for _ in range(count)]
    if c.op_type == "Where":
        operands.insert(0, c.tensor(*c.broadcastable(shape), dtype="?", low=0, high=0.25))
    c.op(*operands, direction="LEFT", fmod=1 if dtype == "f4" else c.between(0, 1))


@generates(*ops.REDUCTIONS)
def reduction(c):
    shape = c.shape(empty=True)
    x, axes = c.tensor(*shape, dtype=c.number_type()), c.maybe(c.axes(len(shape), least=0))
    c.op(x, axes=axes, keepdims=c.pick(None, 0, 1), noop_with_empty_axes=c.pick(None, 0, 1))


@generates("ArgMax ArgMin Softmax LogSoftmax Hardmax LpNormalization CumSum CumProd")
def along_axis(c):
    shape = c.shape(empty=True)
    c.op(c.tensor(*shape), axis=c.axis(len(shape)), keepdims=c.pick(None, 0, 1))


@generates("TopK")
def top_k(c):
    shape = c.shape()
    axis = c.axis(len(shape))
    count = c.pick(0, 1, 2, shape[axis])
    c.op(c.tensor(*shape), outputs=2, axis=axis, K=[count], k=c.between(1, 2))


@generates("MatMul MatMulInteger QLinearMatMul")
def matmul(c):
    batch, inner = c.shape(0, 2, empty=True), c.size()
    left = [inner] if c.chance(0.2) else [*c.broadcastable(batch), c.size(), inner]
    right = [inner] if c.chance(0.2) else [*c.broadcastable(batch), inner, c.size()]
    a, b = (c.tensor(*shape, dtype="f4" if c.op_type == "MatMul" else "u1", low=0) for shape in (left, right))
    c.op(*((a, *grid(c), b, *grid(c), *grid(c)) if c.op_type == "QLinearMatMul" else (a, b)))


def grid(c):
    """A scale and a zero point."""
    return c.constant(0.5, "f4"), c.constant(1, "u1")


@generates("Gemm")
def gemm(c):
    rows, inner, columns = c.shape(3, 3)
    flip_a, flip_b = c.between(0, 1, 2)
    a, b = c.tensor(*[rows, inner][:: 1 - 2 * flip_a]), c.tensor(*[inner, columns][:: 1 - 2 * flip_b])
    c.op(a, b, c.tensor(*c.broadcastable([rows, columns])), transA=flip_a, transB=flip_b)


@generates("Einsum")
def einsum(c):
    letters, batch = {letter: c.size() for letter in "abcD"}, c.shape(0, 2) if c.chance(0.4) else None
    terms, operands = [], []
    for _ in range(c.between(1, 3)):
        term = [c.pick(*letters) for _ in range(c.between(1, 3))]
        shape = [c.pick(letters[letter], letters[letter], letters[letter], 1) for letter in term]
        if batch is not None:
            place = c.between(0, len(term))
            term[place:place], shape[place:place] = ["..."], [c.pick(size, size, 1) for size in batch]
        terms.append("".join(term))
        operands.append(c.tensor(*shape))
    equation = c.pick(",", " , ").join(terms)
    kept = [letter for letter in letters if letter in equation and c.chance()] + ([] if batch is None else ["..."])
    c.random.shuffle(kept)
    c.op(*operands, equation=equation + c.pick("", *["->" + "".join(kept)] * 2))


@generates("Det")
def determinant(c):
    side = c.size()
    c.op(c.tensor(*c.shape(0, 2), side, side))


@generates("QuantizeLinear DequantizeLinear")
def quantise(c):
    c.op(c.tensor(*c.shape(0), dtype="f4" if c.op_type == "QuantizeLinear" else "u1", low=0), *grid(c))


@generates("DynamicQuantizeLinear")
def quantise_dynamically(c):
    c.op(c.tensor(*c.shape()), outputs=3)


@generates("Range")
def counting(c):
    if c.chance(0.4):
        dtype, step = c.pick("f4", "f8"), c.pick(0.1, 0.3, 0.7, 1, -0.1)
        bounds = [c.pick(0, 0.1, 1), c.between(-9, 30) * step, step]
        c.op(*(c.constant(number, dtype) for number in bounds))
        return
    bounds = [c.pick(0, c.between(-4, 4), c.size()), c.pick(c.between(-4, 9), c.size()), c.pick(1, 1, 2, 3, -1, -2)]
    c.op(*(c.node("Reshape", c.ints([bound]), c.constant([])) for bound in bounds))


@generates("ConstantOfShape")
def filled(c):
    fill = numpy_helper.from_array(np.array([c.between(0, 3)], c.pick("f4", "i8", "?")))
    c.op(c.ints(c.shape(0, empty=True)), value=c.maybe(fill))


@generates("RandomNormal RandomUniform")
def noise(c):
    c.op(shape=c.between(1, 4, c.between(1, 3)))


@generates("Multinomial")
def multinomial(c):
    c.op(c.tensor(*c.shape(2, 2)), sample_size=c.maybe(c.between(1, 4)))


def _body(inputs, nodes, outputs):
    def ports(types):
        return [helper.make_tensor_value_info(name, _TYPES[dtype], shape) for name, dtype, shape in types]

    return helper.make_graph(nodes, "body", ports(inputs), ports(outputs))


def _step(c, source, result):
    """A node that keeps its input's shape, or doubles its first axis."""
    if c.chance():
        return helper.make_node("Concat", [source, source], [result], axis=0)
    return helper.make_node("Neg", [source], [result])


@generates("If")
def branches(c):
    x = c.tensor(*c.shape())
    then, other = (_body([], [_step(c, x, name)], [(name, "f4", None)]) for name in ("then", "else"))
    condition = c.constant(c.chance(), "?") if c.chance() else c.input([], "?", lambda feed: feed % 2)
    c.op(condition, then_branch=then, else_branch=other)


@generates("Loop")
def loop(c):
    x = c.tensor(*c.shape())
    nodes = [helper.make_node("Identity", ["go"], ["again"]), _step(c, "state", "next"), _step(c, x, "each")]
    inputs = [("index", "i8", []), ("go", "?", []), ("state", "f4", None)]
    body = _body(inputs, nodes, [("again", "?", []), ("next", "f4", None), ("each", "f4", None)])
    c.op(c.input([], "i8", lambda feed: feed % 3), c.constant(True, "?"), x, outputs=2, body=body)


@generates("Scan")
def scan(c):
    shape = c.shape(2)
    nodes = [helper.make_node("Neg", ["state"], ["next"]), _step(c, "item", "each")]
    body = _body([("state", "f4", None), ("item", "f4", None)], nodes, [("next", "f4", None), ("each", "f4", None)])
    axes = {name: c.maybe([c.axis(len(shape))]) for name in ("scan_input_axes", "scan_output_axes")}
    c.op(c.tensor(*c.shape()), c.tensor(*shape), outputs=2, body=body, num_scan_inputs=1, **axes)

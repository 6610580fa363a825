"""Transposes cancel in whole channels-last models, and in random graphs of ops that they can cross."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import surgery
from surgery import graph
from surgery.rules.layout import transposes
from tests.judge import same
from tests.text_models import model, ops

# MobileNetV2's stages: expansion, channels (an eighth of the real ones), blocks, stride.
STAGES = [(1, 2, 1, 1), (6, 3, 2, 2), (6, 4, 3, 2), (6, 8, 4, 2), (6, 12, 3, 1), (6, 20, 3, 2), (6, 40, 1, 1)]


class Graph:
    def __init__(self, seed):
        self.random, self.nodes, self.weights = np.random.default_rng(seed), [], []

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, *shape, scale=1.0):
        return self.constant(np.float32(self.random.standard_normal(shape) * scale))

    def add(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def model(self, inputs, outputs):
        def ports(shapes):
            return [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()
            ]

        graph = helper.make_graph(self.nodes, "g", ports(inputs), ports(outputs), self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)


def mobilenet_v2():
    g = Graph(0)

    def conv(x, inputs, outputs, kernel=1, stride=1, group=1, bent=True):
        if stride == 2:
            x = g.add("Pad", x, g.constant([0, 0, 0, 0, 0, 1, 1, 0]))
        weight = g.weight(outputs, inputs // group, kernel, kernel, scale=(inputs // group * kernel**2) ** -0.5)
        pads = [kernel // 2 if stride == 1 else 0] * 4
        x = g.add("Transpose", x, perm=[0, 3, 1, 2])
        x = g.add("Conv", x, weight, strides=[stride] * 2, pads=pads, group=group)
        x = g.add("Transpose", x, perm=[0, 2, 3, 1])
        x = g.add("Add", g.add("Mul", x, g.weight(outputs)), g.weight(outputs))
        return g.add("Clip", x, g.constant(np.float32(0)), g.constant(np.float32(6))) if bent else x

    x, channels = conv("x", 3, 4, 3, 2), 4
    for expansion, outputs, blocks, first_stride in STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            wide = channels * expansion
            y = conv(x, channels, wide) if expansion > 1 else x
            y = conv(conv(y, wide, wide, 3, stride, group=wide), wide, outputs, bent=False)
            x, channels = g.add("Add", x, y) if stride == 1 and channels == outputs else y, outputs
    x = g.add("ReduceMean", conv(x, channels, 160), axes=[1, 2], keepdims=0)
    return g.model({"x": ["N", 64, 64, 3]}, {g.add("MatMul", x, g.weight(160, 10)): ["N", 10]})


def test_a_channels_last_mobilenet_keeps_only_the_transpose_at_its_input():
    original = mobilenet_v2()
    editor = surgery.open(original)
    editor.approve_all()
    edited = editor.to_proto()
    assert (ops(original).count("Transpose"), ops(edited).count("Transpose")) == (104, 1)
    assert "Mul" not in ops(edited)  # in the Convs' own layout, the scales fold into them
    assert same(original, edited) is None


def random_graph(seed):
    """Every tensor is 3 x 3 x 3, so that a wrong axis changes values and no shape gives it away."""
    g, cube = Graph(seed), [3, 3, 3]
    tensors = ["x", "z"]

    def pick():
        return tensors[-1 - min(int(g.random.exponential(1.5)), len(tensors) - 1)]

    def along(axis, before, after):
        return g.constant([side if each == axis else 0 for side in (before, after) for each in range(3)])

    def cut(x, axis, start):
        return g.add("Slice", x, g.constant([start]), g.constant([start + 3]), g.constant([axis - 3]))

    makers = [
        *[lambda axis: g.add("Transpose", pick(), perm=[[1, 2, 0], [2, 0, 1], [0, 2, 1]][axis])] * 5,
        lambda axis: g.add("Tanh", pick()),
        lambda axis: g.add("Sub", pick(), pick()),
        lambda axis: g.add("Mul", pick(), g.weight(3, *[1] * axis)),
        lambda axis: g.add("Softmax", pick(), axis=axis),
        lambda axis: cut(g.add("Concat", pick(), pick(), axis=axis), axis, 2),
        lambda axis: cut(g.add("Pad", pick(), along(axis, 2, 1)), axis, 1),
        lambda axis: g.add("Sub", pick(), g.add("ReduceMax", pick(), axes=[axis], keepdims=len(tensors) % 2)),
        lambda axis: g.add("Concat", *g.add("Split", pick(), outputs=3, axis=axis)[::-1], axis=axis),
    ]
    for _ in range(14):
        tensors.append(makers[g.random.integers(len(makers))](int(g.random.integers(3))))
    read = {name for node in g.nodes for name in node.input}
    outputs = [name for name in tensors[2:] if name not in read or g.random.random() < 0.05]
    return g.model({"x": cube, "z": cube}, dict.fromkeys(outputs, cube))


def test_random_layouts_keep_their_results():
    rewritten = 0
    for seed in range(60):
        editor = surgery.open(original := random_graph(seed))
        if editor.approve_all("cancel-transposes"):
            rewritten += 1
            assert ops(editor.to_proto()).count("Transpose") < ops(original).count("Transpose"), seed
            assert same(original, editor.to_proto()) is None, seed
        assert editor.rule_errors == {}
    assert rewritten >= 10


def test_a_mask_that_every_layer_reads_does_not_lead_each_search_through_the_model(monkeypatch):
    def nodes_visited(layers):
        layer = "t{0} = Transpose<perm=[0,2,1]>(x{0}) m{0} = Mul(t{0}, mask) x{1} = MatMul(m{0}, m{0})"
        body = " ".join(layer.format(number, number + 1) for number in range(layers))
        text = f"g (float[1,4,4] x0, float[1,1,4] mask) => (float[1,4,4] x{layers}) {{ {body} }}"
        visited = []
        monkeypatch.setattr(transposes, "reads", lambda node: visited.append(node) or graph.reads(node))
        surgery.open(model(text)).approve_all("cancel-transposes")
        return len(visited)

    assert 0 < nodes_visited(160) < 3 * nodes_visited(80)

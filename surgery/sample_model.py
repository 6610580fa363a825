"""A small image classifier to try things on, spelled the way exporters spell real ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def sample() -> onnx.ModelProto:
    """A model with two squeeze-excitation blocks, two split Linears and one near miss. It needs no download."""
    net = _Net()
    x = net.hard_swish("stem", net.conv_norm("stem", "image", 3, 16))
    x = net.add("block1", "Mul", [x, net.convolved_gate("block1", x, 16)])

    x = net.add("block2", "Relu", [net.conv_norm("block2", x, 16, 24)])
    scaled = net.add("block2", "Mul", [net.connected_gate("block2", x, 24), x])
    x = net.add("block2", "Relu", [net.add("block2", "Add", [x, scaled])])

    # The near miss: the head reads this gate too, so it cannot vanish into one node.
    x = net.conv_norm("block3", x, 24, 32)
    gate = net.convolved_gate("block3", x, 32)
    x = net.add("block3", "Mul", [x, gate])

    x = net.add("mixer", "Transpose", [net.reshape("mixer", x, [0, 32, -1])], perm=[0, 2, 1])
    x = net.split_linear("mixer/up", x, 32, 48)
    x = net.split_linear("mixer/down", net.add("mixer", "Relu", [x]), 48, 32)

    features = [net.add("head", "ReduceMax", [x], axes=[1], keepdims=0), net.add("head", "Flatten", [gate])]
    x = net.add("head", "Concat", features, axis=1)
    inputs = [x, net.weight("head/weight", (10, 64), 64), net.weight("head/bias", (10,), 16)]
    net.nodes.append(helper.make_node("Gemm", inputs, ["logits"], "head/Gemm", transB=1))

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", 10])
    graph = helper.make_graph(net.nodes, "sample", [image], [logits], net.weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)], producer_name="surgery")


class _Net:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(7)

    def add(self, scope: str, op_type: str, inputs: Sequence[str], **attributes: Any) -> str:
        count = sum(node.name.startswith(f"{scope}/{op_type}") for node in self.nodes)
        name = f"{scope}/{op_type}" + (f"_{count}" if count else "")
        self.nodes.append(helper.make_node(op_type, inputs, [f"{name}_output"], name, **attributes))
        return f"{name}_output"

    def constant(self, name: str, values: Any, dtype: type = np.float32) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weight(self, name: str, shape: Sequence[int], fan_in: int) -> str:
        return self.constant(name, self._random.normal(0, math.sqrt(2 / fan_in), shape))

    def reshape(self, scope: str, x: str, shape: Sequence[int]) -> str:
        return self.add(scope, "Reshape", [x, self.constant(f"{x}/shape", shape, np.int64)])

    def conv_norm(self, scope: str, x: str, inputs: int, outputs: int) -> str:
        weight = self.weight(f"{scope}/weight", (outputs, inputs, 3, 3), inputs * 9)
        x = self.add(scope, "Conv", [x, weight], kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
        ranges = {"scale": (0.8, 1.6), "shift": (-0.3, 0.3), "mean": (-0.2, 0.2), "variance": (0.5, 1.5)}
        norm = [self.constant(f"{scope}/{key}", self._random.uniform(*span, outputs)) for key, span in ranges.items()]
        return self.add(scope, "BatchNormalization", [x, *norm])

    def hard_swish(self, scope: str, x: str) -> str:
        zero, three, six = (self.constant(f"{scope}/{number}", number) for number in (0, 3, 6))
        gate = self.add(scope, "Clip", [self.add(scope, "Add", [x, three]), zero, six])
        return self.add(scope, "Div", [self.add(scope, "Mul", [x, gate]), six])

    def convolved_gate(self, scope: str, x: str, channels: int) -> str:
        def layer(name: str, vector: str, inputs: int, outputs: int) -> str:
            weight = self.weight(f"{scope}/{name}/weight", (outputs, inputs, 1, 1), inputs)
            bias = self.constant(
                f"{scope}/{name}/bias", self._random.uniform(0.3, 1, outputs)
            )  # positive, or Relu gives 0
            return self.add(f"{scope}/{name}", "Conv", [vector, weight, bias], kernel_shape=[1, 1])

        hidden = layer("squeeze", self.add(scope, "GlobalAveragePool", [x]), channels, channels // 4)
        excited = layer("excite", self.add(scope, "Relu", [hidden]), channels // 4, channels)
        return self.add(scope, "HardSigmoid", [excited], alpha=0.2, beta=0.5)

    def connected_gate(self, scope: str, x: str, channels: int) -> str:
        x = self.add(scope, "ReduceMean", [x], axes=[2, 3], keepdims=0)
        x = self.add(scope, "MatMul", [x, self.weight(f"{scope}/squeeze", (channels, channels // 4), channels)])
        x = self.add(scope, "Relu", [x])
        x = self.add(scope, "MatMul", [x, self.weight(f"{scope}/excite", (channels // 4, channels), channels // 4)])
        return self.reshape(scope, self.add(scope, "Sigmoid", [x]), [0, channels, 1, 1])

    def split_linear(self, scope: str, x: str, inputs: int, outputs: int) -> str:
        """The bias is added in an image's layout, as exporters for mobile runtimes write it."""
        x = self.add(scope, "MatMul", [x, self.weight(f"{scope}/weight", (inputs, outputs), inputs)])
        x = self.reshape(scope, self.add(scope, "Transpose", [x], perm=[0, 2, 1]), [0, outputs, -1, 1])
        x = self.add(scope, "Add", [x, self.weight(f"{scope}/bias", (outputs, 1, 1), 8)])
        return self.add(scope, "Transpose", [self.reshape(scope, x, [0, outputs, -1])], perm=[0, 2, 1])

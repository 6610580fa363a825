"""Deliberately wrong edits of one node each, written as rules so that they can be approved like any other."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from surgery import Rule, op, rule
from surgery.rewrite import Builder, Match, Tensor
from surgery.run.program import Op, Program

Rewrite = Callable[[Builder, Tensor], Tensor]  # from the node's output to what wrongly replaces it
SWAPS = {"Relu": "Elu", "Sigmoid": "HardSigmoid", "HardSigmoid": "Sigmoid", "Erf": "Tanh", "Tanh": "Softsign"}


@dataclass(frozen=True)
class Mutant:
    kind: str
    node: Op
    rewrite: Rewrite

    def rule(self, name: str) -> Rule:
        def wrong(match: Match, build: Builder) -> Tensor:
            match.expect(match.root.name == self.node.outputs[0])
            match.account_for(match.root)  # these edits drop attributes on purpose
            return self.rewrite(build, match.root)

        return rule(op[self.node.kind](...), name=name, title=self.kind)(wrong)


def mutants(program: Program, shapes: dict[str, tuple[int, ...]]) -> Iterator[Mutant]:
    """Every edit that suits the model. `shapes` are its tensors' on one input, for sizes to bake in."""
    for node in program.all_ops:
        name = node.outputs[0]
        if name in program.activations and program.dtypes.get(name) == onnx.TensorProto.FLOAT and not node.bodies:
            yield from (Mutant(kind, node, rewrite) for kind, rewrite in _edits(program, node, shapes))


def _again(node: Op, inputs: Callable[[list[Tensor]], list] = list, **changed: object) -> Rewrite:
    attributes = {name: node.get(name) for name in node.attributes} | changed
    attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in attributes.items()}
    return lambda build, y: build.node(node.kind, *inputs(y.inputs), **attributes)[0]


def _edits(program: Program, node: Op, shapes: dict[str, tuple[int, ...]]) -> Iterator[tuple[str, Rewrite]]:
    kind, same = node.kind, _again(node)
    data = [name in program.activations for name in node.inputs]
    last = program.constant(node.inputs[-1], 1)
    scalar = None if last is None else float(last.item())
    dims = program.dims(node.outputs[0]) or []

    if kind in ("HardSigmoid", "LeakyRelu"):
        yield "slope", _again(node, alpha=node.get("alpha", 0.2) * 1.02)
    if kind == "Relu":
        yield "slope", lambda build, y: build.op.LeakyRelu(y.inputs[0], alpha=0.01)
    if "epsilon" in node.attributes:
        yield "epsilon", _again(node, epsilon=max(node.get("epsilon") * 10, 1e-5))
    if kind == "Add" and scalar is not None and 0 < scalar <= 1e-4:
        yield "epsilon", _again(node, lambda x: [x[0], max(scalar * 10, 1e-5)])
    if kind == "Softmax" and len(dims) > 1:
        yield "axis", _again(node, axis=len(dims) - 2)
    if kind == "Conv" and len(kernel := node.get("kernel_shape", [])) == 2 and kernel[0] == kernel[1] > 1:
        yield "axis", _again(node, lambda x: [x[0], x[1].array.swapaxes(2, 3).copy(), *x[2:]])
    if kind in ("Sub", "Div", "Concat") and len(node.inputs) == 2 and all(data):
        yield "swapped operands", _again(node, lambda x: x[::-1])
    if kind == "BatchNormalization":
        yield "swapped operands", _again(node, lambda x: [x[0], x[1], x[3], x[2], x[4]])
    if kind in ("Conv", "Gemm") and len(node.inputs) == 3:
        yield "dropped bias", _again(node, lambda x: x[:2])
    if kind == "Add" and sum(data) == 1 and scalar is None:
        other = program.dims(node.inputs[data.index(False)]) or [None]
        constant = all(isinstance(dim, int) for dim in other)
        yield "dropped bias" if constant else "ignored mask", lambda build, y: y.inputs[data.index(True)]
    if kind == "Where" and data[1] != data[2]:
        yield "ignored mask", lambda build, y: y.inputs[1 if data[1] else 2]
    if kind == "Add" and all(data) and program.dims(node.inputs[0]) == dims:
        yield "dropped residual", lambda build, y: y.inputs[0]
    if kind in SWAPS:
        yield "wrong activation", lambda build, y: build.node(SWAPS[kind], y.inputs[0])[0]
    if kind in ("Mul", "Div") and scalar:
        yield "wrong scale", _again(node, lambda x: [x[0], scalar * 1.01])
    if kind in ("Conv", "MatMul", "Gemm"):
        yield "wrong scale", lambda build, y: build.op.Mul(same(build, y), 1.001)
    if kind in ("Conv", "MatMul", "Gemm", "Sigmoid", "Softmax", "Sqrt"):
        yield "narrowed type", lambda build, y: build.op.Cast(build.op.Cast(same(build, y), to=10), to=1)
    if kind == "Conv" and (pads := node.get("pads", [0]))[0] > 0:
        shifted = [pads[0] - 1, *pads[1:]]
        shifted[len(pads) // 2] += 1
        yield "shifted padding", _again(node, pads=shifted)
    dynamic = not all(isinstance(dim, int) for dim in program.dims(node.inputs[0]) or [None])
    if kind == "Reshape" and dynamic and node.outputs[0] in shapes:
        yield "baked-in size", _again(node, lambda x: [x[0], np.array(shapes[node.outputs[0]])])
    if kind == "GlobalAveragePool" and dynamic and node.inputs[0] in shapes:
        area = float(np.prod(shapes[node.inputs[0]][2:]))
        yield "baked-in size", lambda build, y: build.op.Div(build.op.ReduceSum(y.inputs[0], axes=[2, 3]), area)

"""Write a Program as a model for ONNX Runtime, with random ops seeded and half types emulated.

The runtime's CPU kernels compute float16 in float32 and skip the roundings in between, and have
almost no bfloat16. So half tensors are carried as float32 and rounded after every op, as hardware would.
"""

from __future__ import annotations

import random
from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from surgery.graph.io.body_ports import declare_ports
from surgery.graph.ops import TYPE_ATTRIBUTES
from surgery.run.program import FLOATS, HALVES, KEEPS_VALUES, Block, Op, Program
from surgery.run.weight_file import PAGE, WeightFile


@dataclass(frozen=True)
class Mode:
    optimize: bool = False  # the runtime's own graph optimisation
    jitter: int = 0  # a seed: nudge every float result by a last bit, and do not round halves
    emulate: bool = True


def emit(program: Program, mode: Mode, weights: WeightFile | None = None) -> bytes:
    """The model's bytes. With `weights`, the large ones go there, and the model has to be saved beside that file."""
    model = onnx.ModelProto(ir_version=max(10, helper.find_min_ir_version_for(_opsets(program), ignore_unknown=True)))
    model.opset_import.extend(_opsets(program))
    model.functions.extend(program.functions.values())
    writer = _Writer(program, mode)
    writer.block(model.graph, Block(program.inputs, program.ops, tuple(dict.fromkeys(program.outputs))), nested=False)
    for name in program.used_weights:
        writer.weight(model.graph.initializer.add(), name, weights)
    model.graph.initializer.extend(writer.factors.values())
    return model.SerializeToString()


def _opsets(program: Program) -> list[onnx.OperatorSetIdProto]:
    return [helper.make_opsetid(domain, version) for domain, version in program.opsets.items()]


class _Writer:
    def __init__(self, program: Program, mode: Mode) -> None:
        self.program, self.mode = program, mode
        self.widened = HALVES if mode.emulate else frozenset()
        self.factors: dict[str, onnx.TensorProto] = {}
        self.coin = random.Random(mode.jitter)

    def block(self, into: onnx.GraphProto, block: Block, *, nested: bool) -> None:
        into.name = "body" if nested else "parity"
        for name in block.inputs:
            self._declare(into.input.add(), name, with_shape=nested)
        for op in block.ops:
            self._op(into, op)
        made = {name for op in block.ops for name in op.outputs}
        for index, name in enumerate(block.outputs):
            output = into.output.add(name=name)
            if nested and (name not in made or name in block.outputs[:index]):  # a subgraph must make its own outputs
                output.name = f"{name}/out{index}/{self.coin.getrandbits(32)}"
                into.node.add(op_type="Identity", input=[name], output=[output.name])
            elif not self.mode.emulate or name not in made or (nested and name in self.program.shapes):
                self._declare(output, name, with_shape=nested)
        if block.ports is not None:
            declare_ports(into, block.ports)

    def _declare(self, into: onnx.ValueInfoProto, name: str, *, with_shape: bool) -> None:
        into.name = name
        dtype, special = self.program.dtypes.get(name), self.program.types.get(name)
        inner = into.type
        if special is not None:
            inner.CopyFrom(special if isinstance(special, onnx.TypeProto) else ir.serde.serialize_type(special))
            while (container := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
                inner = getattr(inner, container).elem_type
        if dtype is not None and inner.WhichOneof("value") in (None, "tensor_type"):
            inner.tensor_type.elem_type = ir.DataType.FLOAT if dtype in self.widened else dtype
            if with_shape and special is None and (shape := self.program.shapes.get(name)) is not None:
                inner.tensor_type.shape.SetInParent()
                for dim in shape:
                    inner.tensor_type.shape.dim.add(dim_value=dim if isinstance(dim, int) else None)

    def _op(self, into: onnx.GraphProto, op: Op) -> None:
        node = into.node.add(name=op.name, op_type=op.kind, domain=op.domain, input=op.inputs, output=op.outputs)
        if op.overload:
            node.overload = op.overload
        for name, attribute in op.attributes.items():
            node.attribute.append(self._widen(name, attribute))
        for name, body in op.bodies.items():
            self.block(node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g, body, nested=True)
        if (op.random or op.outputs[0] in self.program.seeds) and "seed" not in op.attributes:
            node.attribute.append(
                helper.make_attribute("seed", float(self.program.seeds.get(op.outputs[0], 1) % 2**24))
            )
        if op.kind in KEEPS_VALUES or op.bodies:
            return
        for index, name in enumerate(op.outputs):
            dtype = self.program.dtypes.get(name)
            if dtype is None or dtype not in FLOATS or name in self.program.types:
                continue
            if self.mode.jitter and name in self.program.activations and op.kind != "Cast":
                node.output[index] = f"{name}/exact"
                into.node.add(op_type="Mul", input=[f"{name}/exact", self._factor(dtype)], output=[name])
            elif dtype in self.widened and not self.mode.jitter:
                node.output[index] = f"{name}/wide"
                into.node.append(helper.make_node("Cast", [f"{name}/wide"], [f"{name}/half"], to=int(dtype)))
                into.node.append(helper.make_node("Cast", [f"{name}/half"], [name], to=onnx.TensorProto.FLOAT))

    def _factor(self, dtype: ir.DataType) -> str:
        kind = np.float64 if dtype == ir.DataType.DOUBLE else np.float32
        steps = self.coin.choice((-1, 1))
        name = f"jitter/{kind.__name__}/{steps}"
        self.factors.setdefault(
            name, onnx.numpy_helper.from_array(np.array(1 + steps * np.finfo(kind).eps, kind), name)
        )
        return name

    def _widen(self, name: str, attribute: onnx.AttributeProto) -> onnx.AttributeProto:
        if name in TYPE_ATTRIBUTES and attribute.i in self.widened:
            return helper.make_attribute(name, onnx.TensorProto.FLOAT)
        if attribute.type == onnx.AttributeProto.TENSOR and attribute.t.data_type in self.widened:
            wide = onnx.numpy_helper.to_array(attribute.t).astype(np.float32)
            return helper.make_attribute(name, onnx.numpy_helper.from_array(wide))
        return attribute

    def weight(self, into: onnx.TensorProto, name: str, file: WeightFile | None) -> None:
        tensor = self.program.weights[name]
        dtype, into.name = tensor.dtype, name
        into.dims.extend(tensor.shape.dims)  # type: ignore[arg-type]
        into.data_type = ir.DataType.FLOAT if dtype in self.widened else dtype
        if dtype == ir.DataType.STRING:
            into.string_data.extend(x if isinstance(x, bytes) else str(x).encode() for x in tensor.numpy().flat)
            return

        def content() -> bytes:
            return tensor.numpy().astype(np.float32).tobytes() if dtype in self.widened else tensor.tobytes()

        if file is None or tensor.nbytes < PAGE:
            into.raw_data = content()
        else:
            file.place(into, tensor, content)

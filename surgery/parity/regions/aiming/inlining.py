"""Replace a program's calls of local functions by their bodies, so that the ops inside can be read and watched."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import onnx.inliner
import onnx_ir as ir

from surgery.run.adapt import renamed
from surgery.run.program import Op, Program
from surgery.run.reading import read


def inlined(program: Program) -> Program:
    """The same program without calls. A tensor inside a call is named `call's output/tensor`."""
    if not any(_key(op) in program.functions for op in program.all_ops):
        return program
    weights: dict[str, Any] = {}
    dtypes: dict[str, Any] = {}

    def expanded(ops: Sequence[Op]) -> Iterator[Op]:
        for op in ops:
            if _key(op) in program.functions:
                body = _body(program, op)
                weights.update(body.weights)
                dtypes.update(body.dtypes)
                yield from body.ops
            elif op.bodies:
                bodies = {k: dataclasses.replace(b, ops=tuple(expanded(b.ops))) for k, b in op.bodies.items()}
                yield dataclasses.replace(op, bodies=bodies)
            else:
                yield op

    ops = tuple(expanded(program.ops))
    return program.replace(ops=ops, weights={**program.weights, **weights}, dtypes={**dtypes, **program.dtypes})


def _key(op: Op) -> tuple[str, str, str]:
    return op.domain, op.kind, op.overload


def _body(program: Program, call: Op) -> Program:
    inputs = [name and f"in:{index}" for index, name in enumerate(call.inputs)]
    outputs = [name and f"out:{index}" for index, name in enumerate(call.outputs)]
    model = onnx.ModelProto(ir_version=10, functions=program.functions.values())
    model.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in program.opsets.items())
    for function in model.functions:  # the inliner leaves a function that states another version
        for opset in function.opset_import:
            opset.version = program.opsets.get(opset.domain, opset.version)
    node = model.graph.node.add(op_type=call.kind, domain=call.domain, overload=call.overload)
    node.input.extend(inputs)
    node.output.extend(outputs)
    defaults = {attribute.name: attribute for attribute in program.functions[_key(call)].attribute_proto}
    node.attribute.extend({**defaults, **call.attributes}.values())
    for name, outer in zip(inputs, call.inputs, strict=True):
        if name:
            model.graph.input.add(name=name).type.tensor_type.elem_type = program.dtypes.get(outer, 0)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name)
    flat = ir.from_proto(onnx.inliner.inline_local_functions(model))
    for each in [each for each in flat.graph if each.op_type == "Constant" and not each.outputs[0].is_graph_output()]:
        if (tensor := ir.convenience.get_const_tensor(each.outputs[0])) is not None:
            weight = ir.Value(name=each.outputs[0].name, const_value=tensor)
            each.outputs[0].replace_all_uses_with(weight)
            flat.graph.remove(each, safe=True)
            flat.graph.register_initializer(weight)
    body = read(flat)
    outer_names = dict(zip((*inputs, *outputs), (*call.inputs, *call.outputs), strict=True))
    scope = next(filter(None, call.outputs))
    return renamed(body, lambda name: outer_names.get(name) or f"{scope}/{name}", prefix=f"{call.name}/")

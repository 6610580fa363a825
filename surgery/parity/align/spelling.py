"""One form for all the ways to spell an op: defaults written out or not, attributes or inputs, at any opset."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto

from surgery.graph.ops import REDUCTIONS, names
from surgery.graph.schema import schema_at
from surgery.run.program import Op, Program
from surgery.run.sketches import digest

# Inputs that were attributes at an earlier opset, with the attribute's name.
_WERE_ATTRIBUTES = {name: name for name in names("axes min max pads starts ends steps split ratio")} | {
    "constant_value": "value",
    "K": "k",
}
# The opset from which the same attributes and inputs mean something else. Before 7, any version may.
_NEW_MEANING = {"Softmax": 13, "LogSoftmax": 13, "Hardmax": 13, "Resize": 11, "Scan": 9, "RoiAlign": 16, "DFT": 20} | {
    "GroupNormalization": 21
}
_AXES_OF_FIRST_INPUT = REDUCTIONS | names(
    "ArgMax ArgMin Concat Flatten Gather Hardmax LayerNormalization LogSoftmax Slice Softmax Split Squeeze TopK"
)
_IMPLIED = {"strides": 1, "dilations": 1, "steps": 1, "pads": 0, "output_padding": 0}  # for every axis, when left out
_SQUARED_ROUNDING = 3e-7  # of a float32
_SLIDING = names("AveragePool Conv ConvInteger ConvTranspose LpPool MaxPool QLinearConv Slice")


@dataclass(frozen=True)
class Form:
    """What an op computes from its operands. Equal forms on equal operands give equal results."""

    meaning: Hashable  # the operator, as far as its versions agree
    parameters: tuple[tuple[str, Hashable], ...]  # by name, without those that are at their default
    operands: tuple[str, ...]  # the other inputs, with "" in the place of a parameter

    @property
    def kind(self) -> Hashable:
        return self.meaning, self.parameters


def is_copy(op: Op) -> bool:
    return op.kind == "Identity" and not op.domain


def source_of(program: Program, name: str) -> str:
    """The tensor that `name` is a copy of, through any number of Identity ops."""
    while (op := program.producers.get(name)) is not None and is_copy(op):
        name = op.inputs[0]
    return name


def forms_of(program: Program, op: Op) -> tuple[Form, ...]:
    """The op with its constant inputs as parameters where they can be, and then with all of them as operands.

    The second form matches an op for which the same constant is computed.
    """
    form = _form(program, op, take_inputs=True)
    if sum(map(bool, form.operands)) == sum(map(bool, op.inputs)):
        return (form,)
    return form, _form(program, op, take_inputs=False)


def _form(program: Program, op: Op, *, take_inputs: bool) -> Form:
    opset = program.opsets.get(op.domain, 1)
    function = _function(program, (op.domain, op.kind, op.overload))
    given = {name: _plain(attribute) for name, attribute in op.attributes.items()}
    operands = list(op.inputs)
    if function or schema_at(op.kind, opset, op.domain) is None:
        version = function or (opset if op.domain else None)
    else:
        given = _defaults(op.domain, op.kind, opset) | given
        version = _era(op.domain, op.kind, opset)
        if not op.domain:
            if take_inputs:
                _take_parameters(program, op, opset, operands, given)
            _drop_implied(program, op, given)
        latest = _defaults(op.domain, op.kind, None)
        given = {name: value for name, value in given.items() if value != latest.get(name)}
    while operands and not operands[-1]:
        operands.pop()
    results = len(op.outputs)
    while op.kind != "Split" and results > 1 and not op.outputs[results - 1]:
        results -= 1
    meaning = op.domain, op.kind, version, results, program.seeds.get(op.outputs[0])
    return Form(meaning, tuple(sorted(given.items())), tuple(operands))


def settings(op: Op, form: Form) -> dict[str, Hashable]:
    """An op's parameters, with those that are at their default."""
    return _defaults(op.domain, op.kind, None) | dict(form.parameters)


def _plain(attribute: AttributeProto) -> Hashable:
    """An attribute's value. Numbers come as a tuple, which equals that of an input with the same elements."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return digest(onnx.numpy_helper.to_array(value))
    items = value if isinstance(value, list) else [value]
    return tuple(_hashable(item) for item in items)


def _hashable(item: Any) -> Hashable:
    if isinstance(item, int | float | bytes):
        return item if item == item else b"nan"
    return bytes(item.SerializeToString())


@cache
def _defaults(domain: str, kind: str, opset: int | None) -> dict[str, Hashable]:
    schema = schema_at(kind, opset, domain)
    formals = schema.attributes.items() if schema and kind != "Clip" else ()  # its old bounds stand for none
    return {name: _plain(formal.default_value) for name, formal in formals if formal.default_value.type}


def _era(domain: str, kind: str, opset: int) -> Hashable:
    schema = schema_at(kind, opset, domain)
    assert schema
    if not domain and opset < 7 and (later := schema_at(kind, 7)) and later.since_version != schema.since_version:
        return "since", schema.since_version
    return not domain and opset < _NEW_MEANING.get(kind, 0)


@cache
def _parameter_inputs(kind: str, opset: int) -> Mapping[int, str]:
    schema = schema_at(kind, opset)
    assert schema
    formals = enumerate(formal.name for formal in schema.inputs)
    return {index: _WERE_ATTRIBUTES[name] for index, name in formals if index and name in _WERE_ATTRIBUTES}


def _take_parameters(program: Program, op: Op, opset: int, operands: list[str], given: dict[str, Hashable]) -> None:
    """Move the constant inputs that another opset has as attributes from `operands` to `given`."""
    for index, name in _parameter_inputs(op.kind, opset).items():
        if index < len(operands) and operands[index] not in program.fed:
            value = program.constant(operands[index])
            if value is not None and value.size and value.dtype.kind in "iuf":
                given[name], operands[index] = tuple(map(_hashable, value.ravel().tolist())), ""
    if op.kind == "Resize" and opset >= 11:  # an empty input stands for one that is left out
        for index, name in enumerate(operands):
            if index and name not in program.fed and program.constant(name, 0) is not None:
                operands[index] = ""


def _drop_implied(program: Program, op: Op, given: dict[str, Any]) -> None:
    """Drop the parameters that say what the op would do without them, and count axes from the front."""
    if op.kind in _SLIDING:
        for name in _IMPLIED.keys() & given.keys():
            if set(given[name]) <= {_IMPLIED[name]}:
                del given[name]
    if op.kind in ("Conv", "ConvTranspose") and given.get("kernel_shape") == (*(program.dims(op.inputs[1]) or ()),)[2:]:
        del given["kernel_shape"]
    if op.kind == "Pad" and given.get("value") == (0,):
        del given["value"]
    if op.kind == "Split" and given.get("num_outputs") == (len(op.outputs),):
        size = (program.dims(op.inputs[0]) or [None])[given["axis"][0] :][:1]
        if size and isinstance(size[0], int) and size[0] % len(op.outputs) == 0:
            del given["num_outputs"]
    if op.inputs and (shape := program.dims(op.inputs[0])) is not None:
        if op.kind == "Transpose" and given.get("perm") == tuple(reversed(range(len(shape)))):
            del given["perm"]
        if op.kind == "Attention" and "scale" in given and shape and isinstance(width := shape[-1], int) and width:
            heads = 1 if len(shape) == 4 else given.get("q_num_heads", (0,))[0]
            if math.isclose(given["scale"][0] ** 2 * width, heads, rel_tol=_SQUARED_ROUNDING) and given["scale"][0] > 0:
                del given["scale"]
        for name in ("axis", "axes") if op.kind in _AXES_OF_FIRST_INPUT else ():
            if name in given and all(isinstance(axis, int) for axis in given[name]):
                given[name] = tuple(axis + len(shape) if axis < 0 else axis for axis in given[name])


def _function(program: Program, key: tuple[str, str, str], depth: int = 8) -> Hashable:
    if (function := program.functions.get(key)) is None or not depth:
        return None
    inner = tuple(_function(program, (node.domain, node.op_type, node.overload), depth - 1) for node in function.node)
    return hashlib.sha256(function.SerializeToString()).digest(), inner

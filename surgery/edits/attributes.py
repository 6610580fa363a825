"""Read a value as the type that an operator's schema wants for an attribute."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.draft import Draft
from surgery.edits.weights import as_tensor
from surgery.errors import SurgeryError
from surgery.graph.operands import literal_type, with_operand
from surgery.graph.schema import signature_of
from surgery.graph.write import drop_unread, set_inputs
from surgery.rewrite.fragment import weight_value
from surgery.text import did_you_mean

_TYPE = ir.AttributeType
_EXPECTED = {
    _TYPE.INT: "a whole number",
    _TYPE.INTS: "a list of whole numbers",
    _TYPE.FLOAT: "a number",
    _TYPE.FLOATS: "a list of numbers",
    _TYPE.STRING: "a text",
    _TYPE.STRINGS: "a list of texts",
    _TYPE.TENSOR: "an array",
}
_ELEMENT_TYPES = {dtype.name.lower(): int(dtype) for dtype in ir.DataType} | {"float32": 1, "float64": 11}


def set_parameters(draft: Draft, node: ir.Node, given: Mapping[str, Any]) -> None:
    """Set attributes, or the constant inputs that stand for them at the model's opset. None removes one."""
    node.version = draft.model.opset_imports.get(node.domain, 1)
    known, function = signature_of(node), draft.model.functions.get(node.op_identifier())
    types = {name: attribute.type for name, attribute in node.attributes.items()}
    if known is not None:
        types = known.attribute_types
    elif function is not None:
        inner = (attribute for each in graph.all_nodes(function.graph) for attribute in each.attributes.values())
        types = {name: attribute.type for name, attribute in function.attributes.items()}
        types |= {attribute.ref_attr_name: attribute.type for attribute in inner if attribute.ref_attr_name}
    as_inputs = known.inputs[1:] if known is not None else ()
    for name, value in given.items():
        if name in as_inputs and name not in types:
            assert known is not None
            _set_input(draft, node, known.inputs.index(name), None if value is None else _numbers(name, value))
        elif name not in types and (known is not None or function is not None):
            hint = did_you_mean(name, types, str) or f"It has {', '.join(sorted(types)) or 'none'}."
            raise SurgeryError(f"{node.op_type} has no attribute {name!r} at opset {node.version}. {hint}")
        elif value is None:
            node.attributes.pop(name, None)
        else:
            node.attributes[name] = _attribute(node, name, value, types.get(name))


def operand(draft: Draft, node: ir.Node, index: int, array: graph.Array) -> ir.Value:
    """A new weight for one of a node's inputs, in the type that the op needs there."""
    dtypes = [value.dtype if value is not None and slot != index else None for slot, value in enumerate(node.inputs)]
    known, plain = signature_of(node), array.dtype.name in ("float64", "int64", "bool")
    dtype: ir.DataType | None = literal_type(known, index, dtypes, array)
    if not plain and (known is None or dtype not in dtypes):
        dtype = None
    label = known.inputs[min(index, len(known.inputs) - 1)] if known is not None and known.inputs else "operand"
    data = as_tensor(array, dtype, f"The {label} of {node.op_type}")
    assert node.graph is not None
    node.graph.initializers.add(value := weight_value(draft.fresh(f"{node.outputs[0].name}/{label}"), data))
    return value


def _set_input(draft: Draft, node: ir.Node, index: int, array: graph.Array | None) -> None:
    old = node.inputs[index] if index < len(node.inputs) else None
    known = signature_of(node)
    if array is not None and known is not None and known.inputs[index] in ("axes", "starts", "ends", "steps", "K"):
        array = np.atleast_1d(array)
    new = None if array is None else operand(draft, node, index, array)
    set_inputs(node, with_operand(node.inputs, index, new))
    drop_unread(filter(None, [old]))


def _typed_in(text: str) -> Any:
    """What a person typed for numbers: `0.2`, `1, 1`, `[1, 1]` or `float16`."""
    word = text.strip().lower()
    if word in _ELEMENT_TYPES:
        return _ELEMENT_TYPES[word]
    try:
        return float(word) if word.lstrip("+-") == "inf" else ast.literal_eval(word.title() if word.isalpha() else word)
    except (ValueError, SyntaxError, MemoryError, RecursionError, TypeError):
        return text


def _numbers(name: str, value: Any) -> graph.Array:
    try:
        array = np.asarray(_typed_in(value) if isinstance(value, str) else value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind in "OUS":
        raise SurgeryError(f"The {name} must be numbers, not {value!r}.")
    return array


def _attribute(node: ir.Node, name: str, value: Any, kind: ir.AttributeType | None) -> ir.Attr:
    if kind in (None, _TYPE.UNDEFINED):
        kind = _guessed_type(value)
    if kind not in _EXPECTED:
        raise SurgeryError(f"The {name} of {node.op_type} is a {kind.name.lower()}. Edit the nodes inside it instead.")
    if kind is _TYPE.TENSOR:
        old = node.attributes[name].value if name in node.attributes else None
        array = _numbers(name, value)
        array = array.reshape(old.shape) if old is not None and old.size == array.size == 1 else array
        return ir.AttrTensor(name, as_tensor(array, None if old is None else old.dtype, f"The {name}"))
    textual, many = kind.name.startswith("STRING"), kind.name.endswith("S")
    read = value.tolist() if isinstance(value, np.ndarray) else value
    if isinstance(read, str):
        read = _typed_in(read) if not textual else [part.strip() for part in read.split(",")] if many else read
    items = list(read) if many and isinstance(read, list | tuple) else [read]
    if not all(_fits(item, kind) for item in items):
        raise SurgeryError(f"The {name} of {node.op_type} must be {_EXPECTED[kind]}, not {value!r}.")
    items = (
        items if textual else [int(item) if kind.name.startswith("INT") else float(np.float32(item)) for item in items]
    )
    return ir.Attr(name, kind, items if many else items[0])


def _guessed_type(value: Any) -> ir.AttributeType:
    """The type of an attribute that no schema describes."""
    if isinstance(value, np.ndarray):
        return _TYPE.TENSOR
    sample = np.asarray(value)
    types = {"U": (_TYPE.STRING, _TYPE.STRINGS), "f": (_TYPE.FLOAT, _TYPE.FLOATS)}
    one, many = types.get(sample.dtype.kind, (_TYPE.INT, _TYPE.INTS))
    return many if sample.ndim else one


def _fits(item: Any, kind: ir.AttributeType) -> bool:
    if kind.name.startswith("STRING"):
        return isinstance(item, str)
    if not isinstance(item, int | float):
        return False
    if kind.name.startswith("INT"):
        return -(2**63) <= item < 2**63 and item == int(item)
    return abs(item) <= float(np.finfo(np.float32).max) or abs(item) == float("inf")

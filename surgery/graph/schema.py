"""What an operator takes at a given opset, so that callers need not know when an attribute became an input."""

import functools
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir

from surgery.graph import ops
from surgery.graph.facts import constant

DOMAIN = "surgery"  # of the functions that we write
DOMAIN_VERSION = 1


class Unknown:
    """The type of `UNKNOWN`."""

    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN = Unknown()  # a parameter that is given, but computed at run time


@dataclass(frozen=True, eq=False)
class Signature:
    schema: onnx.defs.OpSchema
    inputs: tuple[str, ...]
    attribute_types: dict[str, ir.AttributeType]
    defaults: dict[str, Any]


@functools.cache
def schema_at(op_type: str, opset: int | None, domain: str = "") -> onnx.defs.OpSchema | None:
    """An operator's schema at an opset, or its latest for None. It may be deprecated, and is None if there is none."""
    try:
        if opset is None:
            return onnx.defs.get_schema(op_type, domain)
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


@functools.cache
def standard_ops() -> frozenset[str]:
    """The operators that the default domain has at any opset."""
    return frozenset(schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)


@functools.cache
def signature(op_type: str, opset: int, domain: str = "") -> Signature | None:
    """Describe an operator, or return None if that opset lacks it or deprecates it."""
    schema = schema_at(op_type, opset, domain)
    if schema is None or schema.deprecated:
        return None
    attributes = schema.attributes
    return Signature(
        schema,
        tuple(formal.name for formal in schema.inputs),
        {name: ir.AttributeType(int(each.type)) for name, each in attributes.items()},  # type: ignore[call-overload]
        {
            name: _plain(onnx.helper.get_attribute_value(attribute.default_value))
            for name, attribute in attributes.items()
            if attribute.default_value.name
        },
    )


def signature_of(node: ir.Node) -> Signature | None:
    return signature(node.op_type, node.version or 1, node.domain)


@functools.cache
def first_opset(op_type: str) -> int | None:
    """The first opset from which a standard operator can be used without a gap."""
    first = None
    for opset in range(onnx.defs.onnx_opset_version(), 0, -1):
        if signature(op_type, opset) is None:
            break
        first = opset
    return first


def opset_of(model: ir.Model) -> int:
    return model.opset_imports.get("", 1)


def param(node: ir.Node, name: str, default: Any = None) -> Any:
    """Read a parameter as plain Python: from an attribute, a constant input of that name, or the schema's default.

    Returns `UNKNOWN` for an input that is computed at run time, and `default` where nothing gives it.
    """
    if (attribute := node.attributes.data.get(name)) is not None:
        return UNKNOWN if attribute.is_ref() else _plain(attribute.value)
    if (known := signature_of(node)) is None:
        return default
    if (value := named_input(node, name)) is not None:
        tensor = constant(value)
        return UNKNOWN if tensor is None else tensor.numpy().tolist()
    return _plain(known.defaults.get(name, default))


def named_input(node: ir.Node, name: str) -> ir.Value | None:
    known = signature_of(node)
    if known is None or name not in known.inputs:
        return None
    index = known.inputs.index(name)
    return node.inputs[index] if index < len(node.inputs) else None


def is_random(node: ir.Node) -> bool:
    """Whether the operator itself may give different results on the same inputs."""
    if node.domain:
        return False
    return node.op_type in ops.RANDOM or (node.op_type == "Dropout" and bool(param(node, "training_mode", False)))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value

"""What the drawing knows about operators: their slots' names and the attributes worth showing."""

from __future__ import annotations

from functools import lru_cache

import onnx
import onnx_ir as ir

from surgery.graph.schema import schema_at, signature

# Values that the schema gives as defaults only in prose, and attributes that a weight's shape or training explains.
_NEUTRAL = {"dilations": 1, "strides": 1, "pads": 0, "output_padding": 0}
_UNINFORMATIVE = {"momentum", "cubic_coeff_a", "stash_type"}


@lru_cache(maxsize=4096)
def slots(domain: str, op: str, version: int | None, side: str, number: int) -> tuple[str, ...]:
    """Names for the first `number` of an op's "inputs" or "outputs"."""
    found = schema_at(op, version, domain)
    formal = getattr(found, side) if found else []
    fixed = [p.name for p in formal if p.option != onnx.defs.OpSchema.FormalParameterOption.Variadic]
    return tuple(fixed[i] if i < len(fixed) else str(i) for i in range(number))


def is_informative(node: ir.Node, attribute: ir.Attr, version: int | None) -> bool:
    """Whether an attribute deserves a row on the node."""
    name, value = attribute.name, attribute.value
    if name in _UNINFORMATIVE or (name == "kernel_shape" and "Conv" in node.op_type):
        return False
    if name in _NEUTRAL and attribute.type == ir.AttributeType.INTS and value is not None:
        return any(v != _NEUTRAL[name] for v in value)
    known = signature(node.op_type, version or 1, node.domain)
    if known is None or name not in known.defaults:
        return True
    return bool((list(value) if isinstance(value, tuple) else value) != known.defaults[name])

"""Hold a built node's element types against its operator's schema."""

import functools
from collections.abc import Sequence

import onnx_ir as ir

from surgery.graph import FLOATS, Array
from surgery.graph.schema import Signature
from surgery.rewrite.refusal import RefusalError


@functools.cache
def _slots(known: Signature) -> tuple[tuple[str, frozenset[str]], ...]:
    """For each formal input, its type variable (empty if its items may differ) and the types that it allows."""
    return tuple(
        (formal.type_str if formal.is_homogeneous and "(" not in formal.type_str else "", frozenset(formal.types))
        for formal in known.schema.inputs
    )


def _slot(known: Signature, index: int) -> tuple[str, frozenset[str]]:
    slots = _slots(known)
    return slots[min(index, len(slots) - 1)] if slots else ("", frozenset())


def _spelled(dtype: ir.DataType) -> str:
    return f"tensor({dtype.name.lower()})"


def literal_type(
    known: Signature | None, index: int, dtypes: Sequence[ir.DataType | None], literal: Array
) -> ir.DataType:
    """The type for a Python number in this slot: that of the inputs which share its type variable."""
    natural = {"f": ir.DataType.FLOAT, "b": ir.DataType.BOOL}.get(literal.dtype.kind, ir.DataType.INT64)
    if known is None:
        return natural
    variable, allowed = _slot(known, index)
    for other, dtype in enumerate(dtypes):
        if dtype is not None and variable and _slot(known, other)[0] == variable:
            return dtype
    first = dtypes[0] if natural == ir.DataType.FLOAT and dtypes[0] in FLOATS else None  # as for Pow's exponent
    choices = (first or natural, natural, ir.DataType.INT64, ir.DataType.FLOAT)
    return next((dtype for dtype in choices if _spelled(dtype) in allowed), natural)


def check_types(node: ir.Node, known: Signature) -> None:
    schema = known.schema
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        raise RefusalError(f"{node.op_type} does not take {len(node.inputs)} inputs at this opset")
    bound: dict[str, ir.DataType] = {}
    for index, value in enumerate(node.inputs):
        if value is None or not isinstance(value.type, ir.TensorType):
            continue
        dtype, (variable, allowed) = value.type.dtype, _slot(known, index)
        if _spelled(dtype) not in allowed:
            raise RefusalError(f"{node.op_type} does not take {dtype.name.lower()} at this opset")
        if variable and (other := bound.setdefault(variable, dtype)) != dtype:
            raise RefusalError(f"{node.op_type} would have to mix {other.name.lower()} and {dtype.name.lower()}")

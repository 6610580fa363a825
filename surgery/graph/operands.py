"""Fit a node's inputs and parameters to its operator's schema. Rules, hand edits and opset changes all use this."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import onnx_ir as ir

from surgery.graph.facts import FLOATS
from surgery.graph.schema import Signature
from surgery.graph.weights import Array

T = TypeVar("T")


class UnknownParameterError(ValueError):
    """The operator has no place for a parameter at this opset."""

    def __init__(self, op_type: str, name: str) -> None:
        super().__init__(f"{op_type} takes no {name}")
        self.name = name


def trimmed(operands: Sequence[T | None]) -> list[T | None]:
    """The operands without the omitted ones at their end."""
    kept = list(operands)
    while kept and kept[-1] is None:
        kept.pop()
    return kept


def with_operand(operands: Sequence[T | None], index: int, operand: T | None) -> list[T | None]:
    """The operands with this one at `index`. Any that are missing before it become omitted ones."""
    padded = [*operands, *[None] * (index + 1 - len(operands))]
    padded[index] = operand
    return trimmed(padded)


def place_parameters(
    known: Signature | None,
    inputs: Sequence[T | None],
    params: Mapping[str, Any],
    as_operand: Callable[[Any], T],
    computed: Collection[str] = (),
) -> tuple[list[T | None], list[ir.Attr]]:
    """A node's operands and attributes, with each parameter where the schema wants it. One that is None is left out.

    The parameters named in `computed` are tensors, so they can only be inputs. With no schema, all are attributes.
    """
    operands, attributes = trimmed(inputs), []
    for name, value in params.items():
        if value is None:
            continue
        if known is None:
            attributes.append(ir.convenience.convert_attribute(name, value))
        elif name in known.attribute_types and name not in computed:
            attributes.append(ir.convenience.convert_attribute(name, value, known.attribute_types[name]))
        elif name in known.inputs:
            operands = with_operand(operands, known.inputs.index(name), as_operand(value))
        else:
            raise UnknownParameterError(known.schema.name, name)
    return operands, attributes


class Slot(NamedTuple):
    """One formal input or output of an operator."""

    variable: str  # slots that share a type variable must have one type; empty if there is no such tie
    types: frozenset[str]

    def takes(self, kind: ir.TypeProtocol | ir.DataType) -> bool:
        return _spelled(kind) in self.types


@functools.cache
def _slots(known: Signature, outputs: bool) -> list[Slot]:
    return [
        Slot(formal.type_str if formal.is_homogeneous and "(" not in formal.type_str else "", frozenset(formal.types))
        for formal in (known.schema.outputs if outputs else known.schema.inputs)
    ]


def slot(known: Signature, index: int, *, output: bool = False) -> Slot:
    """The formal input or output at a position. A variadic one stands for all positions from its own."""
    slots = _slots(known, output)
    return slots[min(index, len(slots) - 1)] if slots else Slot("", frozenset())


def _spelled(kind: ir.TypeProtocol | ir.DataType) -> str:
    """A type as schemas write it, such as `seq(tensor(float))`."""
    if isinstance(kind, ir.DataType):
        return f"tensor({kind.name.lower()})"
    if type(kind) is ir.SequenceType:
        return f"seq({_spelled(kind.elem_type)})"
    if type(kind) is ir.OptionalType:
        return f"optional({_spelled(kind.elem_type)})"
    assert kind.dtype is not None
    return _spelled(kind.dtype)


def _named(kind: ir.TypeProtocol) -> str:
    return kind.dtype.name.lower() if type(kind) is ir.TensorType else _spelled(kind)


def literal_type(
    known: Signature | None, index: int, dtypes: Sequence[ir.DataType | None], literal: Array
) -> ir.DataType:
    """The type for a Python number at this position: that of the inputs which share its type variable."""
    natural = {"f": ir.DataType.FLOAT, "b": ir.DataType.BOOL}.get(literal.dtype.kind, ir.DataType.INT64)
    if known is None:
        return natural
    own = slot(known, index)
    for other, dtype in enumerate(dtypes):
        if dtype is not None and own.variable and slot(known, other).variable == own.variable:
            return dtype
    first = dtypes[0] if natural == ir.DataType.FLOAT and dtypes[0] in FLOATS else None  # as for Pow's exponent
    choices = (first or natural, natural, ir.DataType.INT64, ir.DataType.FLOAT)
    return next((dtype for dtype in choices if own.takes(dtype)), natural)


def type_fault(node: ir.Node, known: Signature) -> str | None:
    """Why the schema does not allow a node's inputs or types, in words that follow the op's name. None if it does."""
    if not known.schema.min_input <= len(node.inputs) <= known.schema.max_input:
        return f"does not take {len(node.inputs)} inputs at this opset"
    bound: dict[str, ir.TypeProtocol] = {}
    for index, value in enumerate(node.inputs):
        if value is None or value.type is None:
            continue
        formal = slot(known, index)
        if not formal.takes(value.type):
            return f"does not take {_named(value.type)} at this opset"
        if formal.variable and (other := bound.setdefault(formal.variable, value.type)) != value.type:
            return f"would have to mix {_named(other)} and {_named(value.type)}"
    for index, value in enumerate(node.outputs):
        if value.type is not None and not slot(known, index, output=True).takes(value.type):
            return f"does not give {_named(value.type)} at this opset"
    return None

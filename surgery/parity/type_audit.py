"""The type audit: where an edit changed a tensor's type, and where mixed inputs give a narrow result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from onnx_ir import DataType

from surgery.graph.ops import SHAPE_READERS
from surgery.run.program import FLOATS, Op, Program


@dataclass(frozen=True)
class TypeNote:
    kind: Literal["changed", "narrowed"]
    tensor: str
    node: str
    text: str
    new: bool = True  # False where the original does the same


def audit_types(before: Program, after: Program, partners: Mapping[str, str]) -> list[TypeNote]:
    """A note for each tensor whose type changed, and each op whose result is narrower than an input.

    `partners` gives the original's name for a tensor of `after`; any other goes by its own.
    """
    notes = []
    for name in (*after.inputs, *after.used_weights, *after.producers):
        old, new = before.dtypes.get(partners.get(name, name)), after.dtypes.get(name)
        if old and new and old != new and (name in partners or before.dims(name) == after.dims(name)):
            node = after.producers[name].name if name in after.producers else ""
            notes.append(TypeNote("changed", name, node, f"{_name(old)} became {_name(new)}"))
    known = {op.outputs[0] for op, _ in _narrowings(before)}
    for op, text in _narrowings(after):
        tensor = op.outputs[0]
        notes.append(TypeNote("narrowed", tensor, op.name, text, partners.get(tensor, tensor) not in known))
    return notes


def _narrowings(program: Program) -> Iterator[tuple[Op, str]]:
    for op in program.all_ops:
        result = program.dtypes.get(op.outputs[0])
        if result is None or result not in FLOATS or op.kind in (*SHAPE_READERS, "Cast", "CastLike") or op.bodies:
            continue
        sources = {_before_casting(program, name) for name in op.inputs if name in program.activations}
        floats = sorted((dtype for dtype in sources if dtype and dtype in FLOATS), key=lambda dtype: dtype.bitwidth)
        if len(floats) > 1 and result.bitwidth < floats[-1].bitwidth:
            yield op, f"{op.kind} of {' and '.join(map(_name, floats))} gives {_name(result)}"


def _before_casting(program: Program, name: str) -> DataType | None:
    """The wider of a tensor's type and the one that it was just cast from."""
    op, own = program.producers.get(name), program.dtypes.get(name)
    source = program.dtypes.get(op.inputs[0]) if op and op.kind in ("Cast", "CastLike") else None
    return source if source and own and source in FLOATS and source.bitwidth > own.bitwidth else own


def _name(dtype: DataType) -> str:
    return "string" if dtype == DataType.STRING else str(dtype.numpy().name)

"""Give inputs or outputs another element type, with a Cast between them and the model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.edits.arguments import TENSORS
from surgery.edits.building.arguments import DTYPE, element_type
from surgery.edits.building.mistakes import too_narrow_for_ids
from surgery.edits.building.ports import feed_from, replace_input, replace_outputs, type_and_shape, writer_at_start
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.rewrite.stage import Stage


def _script(tensors: Sequence[str], dtype: str) -> list[Any]:
    return [tensors[0] if len(tensors) == 1 else tensors, dtype]


@edit("Set the type", local=True, since=2, script=_script, tensor=TENSORS, dtype=DTYPE)
def set_type(draft: Draft, tensor: Sequence[str], dtype: str) -> None:
    ports, wanted = [draft.tensor(name) for name in dict.fromkeys(tensor)], element_type(dtype)
    for port in ports:
        if port not in (*draft.graph.inputs, *draft.graph.outputs):
            raise SurgeryError(
                f"{port.name!r} is not an input or output, so its type follows from the graph. "
                f"Use insert({port.name!r}, 'Cast', attributes={{'to': {dtype!r}}})."
            )
    if len({port.is_graph_input() for port in ports}) != 1:
        raise SurgeryError("Name at least one tensor, and set inputs and outputs in separate calls.")
    if not (ports := [port for port in ports if type_and_shape(port)[0] != wanted]):
        raise SurgeryError(f"{tensor[0]!r} is {dtype} already.")
    names, types = [port.name or "" for port in ports], [type_and_shape(port)[0] for port in ports]
    if ports[0].is_graph_input():
        made = [_cast_input(draft, port, wanted) for port in ports]
        former = dict(zip(made, names, strict=True))
        draft.stage = Stage(
            True, tuple(names), tuple(made), _Casts(types), former, inverse=lambda x: _Casts([wanted])(x)[0]
        )
    else:
        former = {new: old for port in ports for new, old in _cast_output(draft, port, wanted).items()}
        draft.stage = Stage(False, tuple(former), tuple(names), _Casts([wanted] * len(ports)), former)
    draft.subject = names[0]
    draft.detail = ", ".join(f"{name} {was.numpy().name} → {dtype}" for name, was in zip(names, types, strict=True))


def _cast_input(draft: Draft, old: ir.Value, wanted: ir.DataType) -> str:
    was, shape = type_and_shape(old)
    draft.warnings += too_narrow_for_ids(old, wanted)
    new = replace_input(draft, old, wanted, shape)
    write = writer_at_start(draft, new, "A Cast", 6)
    result = write.op("Cast", new, to=was)
    draft.touched += write.written
    return feed_from(draft, old, result, f"{new.name}/{was.numpy().name}")


def _cast_output(draft: Draft, old: ir.Value, wanted: ir.DataType) -> dict[str, str]:
    write = draft.writer(draft.graph, old)
    result = write.op("Cast", old, to=wanted)
    draft.touched += write.written
    return replace_outputs(draft, [old], [(old.name or "", result, type_and_shape(old)[1])])


class _Casts:
    def __init__(self, types: Sequence[ir.DataType]) -> None:
        self.types = types

    def __call__(self, *values: Array) -> list[Array]:
        with np.errstate(all="ignore"):
            return [value.astype(dtype.numpy()) for value, dtype in zip(values, self.types, strict=True)]

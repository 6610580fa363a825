"""Find the two cuts that part a model at a tensor."""

from collections.abc import Sequence

import onnx_ir as ir

from surgery import graph
from surgery.edits.draft import Draft
from surgery.edits.interface import upstream
from surgery.errors import SurgeryError
from surgery.text import listing

Cut = dict[str, list[str]]  # the arguments of `cut`


def cuts_after(draft: Draft, tensors: Sequence[str]) -> tuple[Cut, Cut]:
    """The front has the ops that these tensors need, and the back all others. Both keep the weights that they read."""
    if not (ends := [draft.outer_tensor(name) for name in tensors]):
        raise SurgeryError("Name the tensor after which to split the model.")
    for value in ends:
        if not _is_computed(value):
            raise SurgeryError(f"No op computes {value.name!r}, so nothing lies before it. Choose a later tensor.")
    front = {value.producer() for value in upstream(ends, stop=()) if _is_computed(value)}
    made = [value for node in draft.graph if node in front for value in node.outputs]
    late = [value for value in draft.graph.outputs if value.producer() not in front]
    read = upstream(late, stop=made)
    if not any(map(_is_computed, read.difference(made))) or read.isdisjoint(ends):
        raise SurgeryError(f"No op follows {listing(tensors)} on the way to an output. Choose an earlier tensor.")
    crossing = [value for value in dict.fromkeys([*ends, *made]) if value in read]
    early = [value for value in draft.graph.outputs if value.producer() in front]
    shared = [value for value in draft.graph.inputs if value in read and not value.is_initializer()]
    # An output that also crosses goes through the back, or a join would take it for a link and drop it.
    results = [value for value in draft.graph.outputs if value in read]
    back = {"inputs": _names([*crossing, *shared]), "outputs": _names(results)}
    return {"outputs": _names([*crossing, *early])}, back


def _is_computed(value: ir.Value) -> bool:
    return value.producer() is not None and not graph.stored(value)


def _names(values: Sequence[ir.Value]) -> list[str]:
    return [value.name or "" for value in dict.fromkeys(values)]

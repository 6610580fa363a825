"""A selected tensor's values, before and after the edits, as the inspector shows them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from surgery.errors import SurgeryError
from surgery.graph import Array, all_nodes
from surgery.run import measure
from surgery.run.runner import Runner
from surgery.ui import details
from surgery.ui.drawing import diff
from surgery.ui.drawing.text import TIMES
from surgery.ui.state import figure
from surgery.ui.values import maps
from surgery.ui.values.runs import Run, Side
from surgery.ui.viewer import Viewer


class Place(NamedTuple):
    """A tensor by its name, or in a function by the call, the place of its node in the body and that of the result."""

    name: str
    inside: tuple[str, int, int] | None = None


def place_of(viewer: Viewer, name: str) -> Place:
    value, calls = viewer.value(name), [node for node, part in viewer.trail if part == "function"]
    if not calls:
        return Place(name.removeprefix(diff.REMOVED))
    call = next((node for node in all_nodes(viewer.model.graph) if node.name == calls[0]), None)
    if call is not None and len(calls) == 1:
        body = viewer.model.functions[call.op_identifier()].graph
        for inner, outer in zip(body.inputs, call.inputs, strict=False):
            if inner is value and outer is not None:
                return Place(outer.name or "")
        for inner, outer in zip(body.outputs, call.outputs, strict=False):
            if inner is value:
                return Place(outer.name or "")
        for at, node in enumerate(all_nodes(body)):
            if node is value.producer():
                return Place("", (calls[0], at, node.outputs.index(value)))
    raise SurgeryError("This tensor of a function cannot be followed. Expand the function into its parts to see it.")


class Sides:
    """One tensor in each model that has it."""

    def __init__(self, run: Run, runner: Runner, place: Place) -> None:
        name = place.name if place.inside is None else _inlined_name(run, *place.inside)
        self.feed = {"label": run.label, "number": run.number, "count": run.count}
        old_name, after = run.origins.get(name, name), run.edited(runner, name)
        before = run.original(runner, old_name) if place.inside is None else Side()
        self.notes = list(dict.fromkeys(side.missing for side in (before, after) if side.missing))
        found = {"Before": before.value, "After": after.value}
        found = {label: value for label, value in found.items() if value is not None}
        self.notes += [
            f"It is no plain tensor, but {measure.describe(value)}."
            for value in found.values()
            if not isinstance(value, np.ndarray)
        ][:1]
        self.arrays: dict[str, Array] = {label: it for label, it in found.items() if isinstance(it, np.ndarray)}
        numeric = {label: array for label, array in self.arrays.items() if array.dtype.kind not in "OSUc"}
        shape = next((array.shape for array in reversed(numeric.values())), ())
        self.mapped = {label: array for label, array in numeric.items() if array.shape == shape}
        source = (run.before.program, old_name) if after.value is None and run.before else (run.after.program, name)
        self.title = maps.title_of(*source, len(shape))
        self.axes = maps.plane_axes(shape, self.title)

    def describe(self) -> dict[str, Any]:
        span = details.finite_span(list(self.mapped.values()))
        sides = [
            {"label": label, "type": _type_rows(array)}
            | details.array_details(array, array.nbytes, span if label in self.mapped else None)
            for label, array in self.arrays.items()
        ]
        title = self.title if self.axes else None
        return {"sides": sides, "notes": self.notes, "difference": self._difference(), "maps": title, "feed": self.feed}

    def _difference(self) -> str:
        if len(self.mapped) < 2:
            return ""
        before, after = self.mapped.values()
        if measure.is_float(before) and measure.is_float(after):
            before, after = measure.widen(before), measure.widen(after)
        found = measure.difference(before, after)
        if found.fault:
            return f"{found.fault_text}."
        if not found.error:
            return "No value differs."
        if not measure.is_float(before):
            return f"{found.error:.2%} of the values differ."
        absolute, relative = figure(found.absolute), figure(found.error)
        return f"Before and after differ by up to {absolute}, which is {relative} of the largest value."


def _type_rows(array: Array) -> list[tuple[str, str]]:
    return [
        ("Type", measure.describe(array).partition("[")[0]),
        ("Shape", TIMES.join(map(str, array.shape)) or "scalar"),
    ]


def _inlined_name(run: Run, call: str, position: int, result: int) -> str:
    for op in run.after.program.all_ops:
        if op.call and (op.call.node, op.call.indices) == (call, (position,)):
            return op.outputs[result]
    raise SurgeryError("This tensor is not computed in a run: it is a constant, or the result of another function.")

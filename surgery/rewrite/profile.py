"""A shape profile that follows its inputs through the steps that rename them, fix their sizes or remove them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.rewrite.step import Step

Declared = Mapping[str, ir.Shape | None]  # each input of a model, with its shape


def origins(steps: Iterable[Step]) -> dict[str, str]:
    """For each tensor that the steps renamed, its name in the original."""
    found: dict[str, str] = {}
    for step in steps:
        found |= {new: found.pop(old, old) for old, new in step.renames.items()}
    return found


def declared(model: ir.Model) -> Declared:
    return {value.name or "": value.shape for value in model.graph.inputs}


@dataclass(frozen=True, eq=False)
class Profile:
    given: Any  # as the user gave it, for the inputs of that time
    inputs: Declared
    origins: Mapping[str, str]

    @staticmethod
    def of(given: Any, model: ir.Model, steps: Iterable[Step] = ()) -> Profile:
        return Profile(given, declared(model), origins(steps))

    def shapes_for(self, inputs: Declared, renamed: Mapping[str, str]) -> Any:
        """The profile for the model at another point of its history, whose tensors have the origins `renamed`.

        A size that has been fixed takes its number. An input that is gone, or whose axes have moved, is left out.
        What never fitted stays as it is, to be refused when it is used.
        """
        if not isinstance(self.given, Mapping):
            return self.given
        names = {renamed.get(name, name): name for name in inputs}
        found = {}
        for old, entry in self.given.items():
            if old not in self.inputs:
                found[old] = entry
            elif (new := names.get(self.origins.get(old, old))) is not None and _same_axes(
                self.inputs[old], inputs[new]
            ):
                found[new] = _with_fixed_sizes(entry, self.inputs[old], inputs[new])
        unchanged = found.keys() == self.given.keys() and all(found[name] is self.given[name] for name in found)
        return self.given if unchanged else found or None


def _same_axes(old: ir.Shape | None, new: ir.Shape | None) -> bool:
    if old is None or new is None:
        return True
    moved = (dim for dim, now in zip(old, new, strict=False) if not isinstance(dim, int) and dim != now)
    # Channels that go first or last beside a height and width that become dynamic, as after `preprocess`.
    changed = [(dim, now) for dim, now in zip(old, new, strict=False) if dim != now]
    gone, come = ({pair[side] for pair in changed if isinstance(pair[side], int)} for side in (0, 1))
    resized = any(isinstance(dim, int) != isinstance(now, int) for dim, now in changed)
    return len(old) == len(new) and not any(dim in list(new) for dim in moved) and not (resized and gone & come)


def _with_fixed_sizes(entry: Any, old: ir.Shape | None, new: ir.Shape | None) -> Any:
    was: Sequence[object] = [None] * len(new or ()) if old is None else list(old)
    fixed = {axis: dim for axis, dim in enumerate(new or ()) if isinstance(dim, int) and dim != was[axis]}
    points = np.array(entry, object) if fixed else None
    if points is None or points.shape[-1:] != (len(was),):
        return entry
    for axis, size in fixed.items():
        points[..., axis] = size
    return points.tolist()

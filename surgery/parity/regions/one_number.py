"""Spot two regions that are the same but for one number, such as an epsilon or a slope.

The same kernels then run in the same order, so rounding cannot explain a difference, however small.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from surgery.graph.schema import schema_at
from surgery.run import measure
from surgery.run.program import FLOATS, Op, Program

_RESPELLED = 1e-3  # two numbers this close may be one constant, written with other digits
_FLUSHED = 1e-6  # of a weight's typical element: tools set smaller ones to 0
_NO_BOUND = 1e30
_FEW = 0.01  # of a weight's elements. More may be a shift or a scale that the ops around it ignore


class _Unlike(Exception):
    """The regions differ in more than numbers."""


def changed_number(before: Program, after: Program, same: Mapping[str, str]) -> str | None:
    """The one number that differs, in words. `same` maps the inputs of `after` to those of `before`."""
    try:
        changes = list(_changes(before, after, dict(same)))
    except _Unlike:
        return None
    if len(changes) != 1:
        return None
    what, old, new = changes[0]
    return f"{what} went from {old:.6g} to {new:.6g}" if really_differs(np.array(old), np.array(new)) else None


def really_differs(old: Any, new: Any) -> bool:
    """Whether two constants differ by more than the digits that they are written with."""
    return bool(_changed_elements(old, new).any())


def _changed_elements(old: Any, new: Any) -> Any:
    if not measure.is_float(old) or not measure.is_float(new):
        return np.asarray(old != new)
    old, new = measure.widen(old), measure.widen(new)
    unbounded = (np.minimum(np.abs(old), np.abs(new)) >= _NO_BOUND) & (np.sign(old) == np.sign(new))
    least = _FLUSHED * float(np.median(np.abs(measure.thin(old, 2**10)))) if old.size > 1 else 0.0
    return ~np.isclose(old, new, _RESPELLED, least if np.isfinite(least) else 0.0, equal_nan=True) & ~unbounded


def _changes(before: Program, after: Program, same: dict[str, str]) -> Iterator[tuple[str, float, float]]:
    kinds = [[(op.domain, op.kind, len(op.inputs), len(op.outputs)) for op in side.ops] for side in (before, after)]
    plain = not any(op.bodies or op.domain for op in (*before.ops, *after.ops))
    if kinds[0] != kinds[1] or not plain or before.opsets.get("") != after.opsets.get(""):
        raise _Unlike
    for old, new in zip(before.ops, after.ops, strict=True):
        ours, theirs = _attributes(before, old), _attributes(after, new)
        for name in sorted(ours.keys() | theirs.keys()):
            if ours.get(name) != theirs.get(name):
                if not (isinstance(ours.get(name), float) and isinstance(theirs.get(name), float)):
                    raise _Unlike
                yield f"the {name} of {old}", ours[name], theirs[name]
        for a, b in zip(old.inputs, new.inputs, strict=True):
            if same.get(b) != a and (a or b):
                yield from ((f"a constant of {old}", *values) for values in _constants(before, a, after, b))
        same.update(zip(new.outputs, old.outputs, strict=True))


def _attributes(program: Program, op: Op) -> dict[str, Any]:
    if (schema := schema_at(op.kind, program.opsets[""])) is None:
        raise _Unlike
    formals = schema.attributes
    defaults = {name: formal.default_value for name, formal in formals.items() if formal.default_value.type}
    return {name: onnx.helper.get_attribute_value(value) for name, value in {**defaults, **op.attributes}.items()}


def _constants(before: Program, a: str, after: Program, b: str) -> Iterator[tuple[float, float]]:
    old, new = before.weights.get(a), after.weights.get(b)
    if old is None or new is None or old.dtype != new.dtype:
        raise _Unlike
    if old.size == new.size == 1 and old.dtype in FLOATS:
        values = float(old.numpy().item()), float(new.numpy().item())
        if values[0] != values[1]:
            yield values
    elif old is not new and (old.dtype.is_string() or old.shape != new.shape):
        raise _Unlike
    elif old is not new and old.tobytes() != new.tobytes():
        first, second = old.numpy().ravel(), new.numpy().ravel()
        places = np.flatnonzero(first != second)
        if old.dtype not in FLOATS or places.size > max(1, _FEW * first.size):
            raise _Unlike
        changed = np.flatnonzero(_changed_elements(first, second))
        yield from ((float(first[place]), float(second[place])) for place in changed[:1])

"""How two weights differ, down to the rows."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from surgery.graph import Array
from surgery.run.measure import type_name
from surgery.text import listing, plural

_SHOWN_ELEMENTS = 8
_KEPT_ROWS = 64
_CHUNK = 2**22  # elements that are compared at a time


def tensor_change(old: ir.TensorProtocol, new: ir.TensorProtocol) -> tuple[str, tuple[int, ...]] | None:
    """The difference as the end of a phrase, and the first rows that hold it. None if the bits are equal."""
    if old is new:
        return None
    if old.dtype != new.dtype or old.shape != new.shape:
        return f": {tensor_text(old, typed=True)} → {tensor_text(new, typed=True)}", ()
    rows = _differing_rows(old.numpy(), new.numpy())
    if not rows.size:
        return None
    first = tuple(rows[:_KEPT_ROWS].tolist()) if old.shape.dims else ()
    if old.size <= _SHOWN_ELEMENTS:
        return f": {tensor_text(old)} → {tensor_text(new)}", first
    noun, total = "row" if len(old.shape) > 1 else "element", old.shape.numpy()[0]
    if rows.size == total:
        return " has other values", first
    return f" has other values in {plural(rows.size, noun)} {listing(rows.tolist())} of {total:,}", first


def tensor_text(tensor: ir.TensorProtocol, *, typed: bool = False) -> str:
    """A small tensor's elements, and a large one's type and shape."""
    form = f"{type_name(tensor.dtype.numpy())}{list(tensor.shape.numpy())}"
    if tensor.size > _SHOWN_ELEMENTS:
        return form
    elements = ", ".join(
        clipped(x.decode(errors="replace") if isinstance(x, bytes) else str(x)) for x in tensor.numpy().flat
    )
    values = f"[{elements}]" if tensor.shape.dims else elements
    return f"{form} {values}" if typed else values


def clipped(text: str, most: int = 40) -> str:
    """The start of a text from a model, on one line."""
    line = repr(text[:most])[1:-1]
    return f"{line}…" if len(text) > most else line


def _differing_rows(old: Array, new: Array) -> Array:
    if not old.size:
        return np.zeros(0, np.intp)
    old, new = (np.ascontiguousarray(side).reshape(len(side) if side.ndim else 1, -1) for side in (old, new))
    if old.dtype.kind not in "OSU":
        old, new = old.view(np.uint8), new.view(np.uint8)  # so that NaN equals NaN
    step = max(1, _CHUNK // old.shape[1])
    chunks = ((old[at : at + step] != new[at : at + step]).any(axis=1) for at in range(0, len(old), step))
    return np.flatnonzero(np.concatenate(list(chunks)))

"""Short text for shapes, constants and attributes, and how wide it will be drawn."""

from __future__ import annotations

import math
import re
import unicodedata
from functools import lru_cache
from typing import Any

import onnx_ir as ir

from surgery.analysis.constants import MOST_INLINE_ELEMENTS
from surgery.text import counted

TIMES = "\N{MULTIPLICATION SIGN}"
_TYPE_NAMES = {"FLOAT": "float32", "DOUBLE": "float64"}
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


@lru_cache(maxsize=16384)
def width(text: str, size: float) -> float:
    """A slight overestimate of the width in the browser's sans-serif font."""
    return size * sum(_em(character) for character in text)


def _em(character: str) -> float:
    if character in " ,.:;'ijl|![]()/ftr":
        return 0.38
    if character in "mwMW@…" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.72 if character.isupper() else 0.63


def clip(text: str, limit: int) -> str:
    """One line of at most `limit` characters. The middle goes, because names differ at their ends."""
    text = _UNPRINTABLE.sub(" ", text)
    head = (limit - 1) // 2
    return text if len(text) <= limit else f"{text[:head]}…{text[head + 1 - limit :]}"


def clip_values(text: str, limit: int) -> str:
    """Like `clip`, but a list loses whole items from its end: half a number would read as another."""
    ending = ", …]" if text.endswith("]") else ", …"
    kept = text[: limit - len(ending) + 2].rpartition(", ")[0]
    return clip(kept + ending if kept and len(text) > limit else text, limit)


def dtype_name(dtype: ir.DataType | None) -> str:
    return "?" if dtype is None else _TYPE_NAMES.get(dtype.name, dtype.name.lower())


@lru_cache(maxsize=4096)
def _symbol(name: str | None) -> tuple[str, str]:
    """A symbolic size in full, and as one word for an edge."""
    if not name or re.search(r"\b_d\d+", name):
        return "?", "?"
    name = name.replace("{", "").replace("}", "")
    if len(name) <= 9 and " " not in name:
        return name, clip(name, 9)
    word = re.fullmatch(r"([A-Za-z]{3,9})_[A-Za-z_]+", name)
    return name, word[1] if word else "?"


def type_texts(value: ir.Value) -> tuple[str, str]:
    """A tensor's type in full, and as an edge shows it: float32 goes without saying."""
    kind = value.type
    if kind is not None and not isinstance(kind, ir.TensorType):
        text = f"{type(kind).__name__.removesuffix('Type').lower()} of {dtype_name(kind.dtype)}"
        return text, text
    dtype = dtype_name(value.dtype)
    prefix = "" if dtype in ("float32", "?") else dtype
    if value.shape is None:
        return dtype, prefix
    dims = [(str(d), str(d)) if isinstance(d, int) else _symbol(d.value) for d in value.shape]
    short = TIMES.join(d[1] for d in dims)
    return f"{dtype}[{', '.join(d[0] for d in dims)}]", f"{prefix}[{short}]" if prefix else short or "scalar"


def tensor_type(tensor: ir.TensorProtocol) -> str:
    return f"{dtype_name(tensor.dtype)}[{', '.join(map(str, tensor.shape))}]"


def tensor_text(tensor: ir.TensorProtocol) -> str:
    """The values of a small constant, and only the shape of a weight."""
    dims = tuple(tensor.shape)
    is_index = tensor.dtype in (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)
    if tensor.size <= (MOST_INLINE_ELEMENTS if is_index else 4):
        values = ", ".join(scalar_text(v) for v in tensor.numpy().ravel().tolist())
        return f"[{values}]" if dims else values
    shape = f"⟨{TIMES.join(map(str, dims))}⟩"
    return shape if tensor.dtype == ir.DataType.FLOAT else f"{dtype_name(tensor.dtype)} {shape}"


def scalar_text(value: Any, digits: int = 4) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return f"{value:.{digits}g}" if math.isfinite(value) else str(value)
    if isinstance(value, int) and abs(value) >= 2**63 - 1:
        return "max" if value > 0 else "min"
    return str(value)


def attribute_text(attribute: ir.Attr, digits: int = 4, most: int = 12) -> str:
    if attribute.is_ref():
        return f"@{attribute.ref_attr_name}"
    value = attribute.value
    if attribute.type == ir.AttributeType.TENSOR:
        return tensor_text(value)
    if attribute.type == ir.AttributeType.GRAPH:
        return counted(sum(node.op_type != "Constant" for node in value), "node")
    if attribute.name == "to" and isinstance(value, int) and value in list(ir.DataType):
        return dtype_name(ir.DataType(value))
    if attribute.type in (ir.AttributeType.INTS, ir.AttributeType.FLOATS, ir.AttributeType.STRINGS):
        return ", ".join(scalar_text(v, digits) for v in value[:most]) + (", …" if len(value) > most else "")
    return scalar_text(value, digits) if isinstance(value, int | float | str | bytes) else attribute.type.name.lower()

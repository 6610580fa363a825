"""How far apart two results are, and how far apart they may be."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt

from surgery.run.program import HALVES, KEEPS_VALUES, Program

Array = npt.NDArray[Any]

MARGIN = 10  # a difference counts when it is this many times the model's own rounding noise
QUANTISED_LIMIT = 2e-2  # a few steps of an 8-bit grid
_MASK = -5e3  # exporters mask with -1e4, -1e9 or the type's lowest value


@dataclass(frozen=True)
class Precision:
    limit: float  # an error up to this is rounding, whatever the noise
    ceiling: float  # with more noise than this, a comparison cannot tell


PRECISIONS = {
    "float64": Precision(1e-7, 5e-4),  # attributes such as epsilon are float32 even here
    "float32": Precision(1e-5, 5e-4),
    "float16": Precision(4e-3, 2e-2),
    "bfloat16": Precision(3e-2, 1e-1),
}
EXACT = Precision(0.0, 5e-4)
_HALF = np.finfo(np.float16)


class NotFinite(Enum):
    NAN = auto()
    PLUS_INF = auto()
    MINUS_INF = auto()

    def among(self, values: Array) -> Array:
        if self is NotFinite.NAN:
            return np.asarray(np.isnan(values))
        return np.asarray(values == (np.inf if self is NotFinite.PLUS_INF else -np.inf))

    @staticmethod
    def in_any(tensors: Iterable[Any]) -> set[NotFinite]:
        arrays = [widen(tensor) for tensor in tensors if is_float(tensor)]
        arrays = [array for array in arrays if not np.isfinite(array).all()]
        return {kind for kind in NotFinite if any(kind.among(array).any() for array in arrays)}


class Fault(Enum):
    """A difference that no limit excuses."""

    TYPE_OR_SHAPE = auto()
    MAP_KEYS = auto()
    NEW_NON_FINITE = auto()  # NaN or Inf where the reference is finite
    LOST_NON_FINITE = auto()  # another value where the reference has NaN or Inf


_FAULT_TEXTS = {
    Fault.TYPE_OR_SHAPE: "{was} became {now}",
    Fault.MAP_KEYS: "the map has other keys",
    Fault.NEW_NON_FINITE: "{count} values are NaN or Inf in the edited model only",
    Fault.LOST_NON_FINITE: "{count} values are NaN or Inf in the original model only",
}


@dataclass(frozen=True)
class Difference:
    """`error` is max |difference| / max |reference| for floats, and the share of unequal elements otherwise."""

    error: float
    absolute: float = 0.0
    fault: Fault | None = None
    was: str = ""  # the two types and shapes, where they differ
    now: str = ""
    count: int = 0  # of the values that are NaN or Inf on one side only

    @property
    def fault_text(self) -> str:
        """The fault in words, for a message. It is empty if there is none."""
        return _FAULT_TEXTS[self.fault].format(was=self.was, now=self.now, count=self.count) if self.fault else ""


@cache
def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OUS" else dtype.name


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and "float" in type_name(value.dtype)


def leaves(value: Any) -> list[Array]:
    """The tensors in a tensor, sequence, map or optional."""
    if isinstance(value, list):
        return [leaf for item in value for leaf in leaves(item)]
    if isinstance(value, dict):
        items = np.array([value[key] for key in sorted(value)])
        return [items.astype(np.float32) if items.dtype.kind == "f" else items]
    return [] if value is None else [np.asarray(value)]


def describe(value: Any) -> str:
    """A value's type and shape, as in "float32[2, 8]"."""
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    if isinstance(value, dict):
        return f"a map of {len(value)}"
    if value is None:
        return "no value"
    return f"{type_name(value.dtype)}{list(value.shape)}"


def precision(program: Program, value: Any) -> Precision:
    """The limits for a result: those of the narrowest float type that it has or is computed in."""
    floats = [leaf.dtype.name for leaf in leaves(value)[:1] if is_float(leaf)]
    if not floats:
        return EXACT
    if program.has_halves:
        computed = (
            op.outputs[0] for op in program.all_ops if op.kind not in KEEPS_VALUES and not op.kind.startswith("Cast")
        )
        floats += [dtype.name.lower() for dtype in HALVES.intersection(map(program.dtypes.get, computed))]
    return max((PRECISIONS.get(name, PRECISIONS["bfloat16"]) for name in floats), key=lambda found: found.limit)


def difference(want: Any, got: Any, *, skipping: Collection[NotFinite] = ()) -> Difference:
    """Compare structure, type and shape, and then values, except where the reference has one of `skipping`."""
    if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) and want.size == got.size == 0:
        got = got.reshape(want.shape)  # the other sizes of an empty result are the runtime's guess
    if describe(want) != describe(got):
        return Difference(math.inf, fault=Fault.TYPE_OR_SHAPE, was=describe(want), now=describe(got))
    if isinstance(want, dict):
        if want.keys() != got.keys():
            return Difference(math.inf, fault=Fault.MAP_KEYS)
        want, got = leaves(want)[0], leaves(got)[0]
    if isinstance(want, list):
        parts = (difference(a, b, skipping=skipping) for a, b in zip(want, got, strict=True))
        return max(parts, key=lambda part: part.error, default=Difference(0.0))
    if want is None or want.size == 0:
        return Difference(0.0)
    if not is_float(want):
        return Difference(float(np.count_nonzero(want != got)) / want.size)
    found = _float_difference(widen(want).ravel(), widen(got).ravel(), skipping)
    if want.dtype == np.float16 and 0 < found.absolute <= _HALF.smallest_subnormal:
        # Neighbours in the type are one rounding apart, also below 6e-5, where its numbers have few digits.
        return Difference(min(found.error, float(_HALF.eps)), found.absolute)
    return found


def widen(value: Array) -> Array:
    """The array as float32, unless it is float32 or float64 already."""
    return value if value.dtype in (np.float32, np.float64) else value.astype(np.float32)


def _float_difference(want: Array, got: Array, skipping: Collection[NotFinite]) -> Difference:
    if np.array_equal(want, got):
        return Difference(0.0)
    with np.errstate(all="ignore"):
        low, high, gap = float(want.min()), float(want.max()), float(np.abs(got - want).max())
        if math.isfinite(gap) and low > _MASK:
            return Difference(_ratio(gap, max(-low, high)), gap)
        equal = (want == got) | (np.isnan(want) & np.isnan(got)) | ((want < -1e30) & (got < -1e30))
        for kind in skipping:
            equal |= kind.among(want)
        if count := np.count_nonzero(~equal & ~(np.isfinite(want) & np.isfinite(got))):
            fault = Fault.NEW_NON_FINITE if np.isfinite(want[~equal]).all() else Fault.LOST_NON_FINITE
            return Difference(math.inf, fault=fault, count=int(count))
        gaps = np.where(equal, 0, np.abs(got.astype(np.float64) - want))
        masked = masks(want)
        scale = float(np.abs(want[~masked & np.isfinite(want)]).max(initial=0))
        gap = float(gaps[~masked].max(initial=0))
        of_masks = float((gaps / np.abs(want))[masked & ~equal].max(initial=0))
        return Difference(max(_ratio(gap, scale), of_masks), gap)


def masks(value: Array) -> Array:
    """True where a tensor holds attention-mask values: hugely negative, and far from all the rest."""
    found = value <= _MASK
    if found.any():
        rest = float(np.abs(value[~found & np.isfinite(value)]).max(initial=0))
        if rest * 10 > -float(value[found].max()):
            return np.asarray(value < -1e30)
    return np.asarray(found)


def _ratio(gap: float, scale: float) -> float:
    return gap / scale if scale > 1e-30 else gap


def element_errors(want: Any, got: Any, largest: int = 2**18) -> Array:
    """The error of each element (an even sample of a large result), on the same scale as `difference`."""
    a, b = (np.concatenate([thin(leaf, largest) for leaf in leaves(side)] or [np.zeros(0)]) for side in (want, got))
    if not is_float(a):
        return np.asarray(a != b, np.float64)
    a, b = a.astype(np.float64), b.astype(np.float64)
    keep = np.isfinite(a) & np.isfinite(b) & ~masks(a)
    return np.asarray(np.abs(a[keep] - b[keep]) / (np.abs(a[keep]).max(initial=0) or 1))


def thin(value: Array, count: int) -> Array:
    """At most `count` elements, picked at golden-ratio intervals so that no row or channel is favoured."""
    flat = value.ravel()
    return flat if flat.size <= count else flat[_spread(flat.size, count)]


@lru_cache(64)
def _spread(size: int, count: int) -> Array:
    return (np.arange(count) * 0.6180339887498949 % 1 * size).astype(np.intp)


def responds(results: list[Any], limit: float) -> bool:
    """Whether results on different inputs vary enough for a fault upstream to show in them."""
    flats = [np.concatenate([leaf.ravel()[: 2**18] for leaf in found]) for found in map(leaves, results) if found]
    flats = [flat for flat in flats if flat.size]
    if not flats:
        return False
    if not is_float(flats[0]):
        return any(bool((flat != flats[0][0]).any()) for flat in flats)
    flats = [f if np.isfinite(f).all() else np.nan_to_num(f, nan=0, posinf=0, neginf=0) for f in map(widen, flats)]
    low, high = min(float(flat.min()) for flat in flats), max(float(flat.max()) for flat in flats)
    least = min(MARGIN * limit, 0.02) * max(-low, high)
    if high - low <= least:
        return False
    common = min(flat.size for flat in flats)
    gaps = (np.subtract(flat[:common], flats[0][:common], dtype=np.float64) for flat in flats[1:])
    return len(flats) == 1 or any(np.abs(gap).max() > least for gap in gaps)

"""Round a weight to integers. The result depends on the weight alone, so a recipe need not hold it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import onnx_ir as ir

from surgery.edits.precision.plan import why_not_half
from surgery.graph import Array

_CHUNK = 2**16  # elements that are rounded at a time, which keeps them in the CPU's cache
_CLIPPINGS = (1.0, 0.94, 0.88)  # shares of a 4-bit block's range that are tried
_TINY = np.float32(1e-20)


class Grid(NamedTuple):
    bits: int
    block: int = 0  # elements that share a scale; 0 for a whole channel
    zero_points: bool = False


HALVED = Grid(16)  # stands for float16, with no scale


@dataclass(frozen=True, eq=False)
class Rounded:
    """`(values - zero_points) * scales`. Channels come first; with blocks, values are [channels, blocks, block]."""

    values: Array  # int8, or float16 where they are only halved
    scales: Array
    zero_points: Array | None = None


# Undo, redo and parity write a step again. What its edit still holds is then not rounded a second time.
_ROUNDED: WeakValueDictionary[tuple[str, int, Grid], Rounded] = WeakValueDictionary()


class Weight:
    """A float32 tensor, and the axis along which each slice gets a scale of its own."""

    def __init__(self, tensor: ir.TensorProtocol, axis: int) -> None:
        self.tensor, self.axis, self.size = tensor, axis, tensor.size
        sizes = list(tensor.shape.numpy())
        self.shape = (sizes.pop(axis), *sizes)
        array = np.ascontiguousarray(tensor.numpy())
        self.digest = hashlib.sha256(array.data).hexdigest() + str(array.shape)
        self.finite = bool(np.isfinite([array.min(), array.max()]).all())
        self.first_channel = np.take(array, 0, axis).tobytes()
        self.held: dict[Grid, Rounded] = {}

    def channels(self) -> Array:
        return np.moveaxis(self.tensor.numpy(), self.axis, 0)

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) == 2

    @cached_property
    def fits_half(self) -> bool:
        return not why_not_half(self.tensor)

    def rounded(self, grid: Grid) -> Rounded:
        if (found := _ROUNDED.get(key := (self.digest, self.axis, grid))) is None:
            rounding = _halved if grid == HALVED else by_block if grid.block else by_channel
            found = _ROUNDED[key] = rounding(self.channels(), grid)
        self.held[grid] = found
        return found


class Weights:
    """Gives one `Weight` for equal tensors, also where one is the other's transpose, as with a tied embedding."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[ir.TensorProtocol, Weight]] = {}
        self._alike: dict[tuple[tuple[int, ...], bytes], list[Weight]] = {}

    def of(self, tensor: ir.TensorProtocol, axis: int) -> Weight:
        if (key := (id(tensor), axis)) not in self._known:
            weight = Weight(tensor, axis)
            alike = self._alike.setdefault((weight.shape, weight.first_channel), [])
            twin = next((other for other in alike if np.array_equal(other.channels(), weight.channels())), None)
            if twin is None:
                alike.append(weight)
            self._known[key] = tensor, twin or weight
        return self._known[key][1]


def _halved(channels: Array, _: Grid) -> Rounded:
    return Rounded(channels.astype(np.float16), np.empty(0, np.float32))


def by_channel(channels: Array, grid: Grid, least_scales: Array | None = None) -> Rounded:
    top = 2 ** (grid.bits - 1) - 1
    rows = channels.reshape(len(channels), -1)
    scales = np.maximum(np.maximum(rows.max(1), -rows.min(1)) / np.float32(top), _TINY)
    scales = scales if least_scales is None else np.maximum(scales, least_scales, dtype=np.float32)
    kernel = int(np.prod(channels.shape[2:]))
    values = np.empty(rows.shape, np.int8)
    for part in _chunks(rows):
        exact = rows[part] / scales[part, None]
        values[part] = _balanced(exact, kernel, top)
    return Rounded(values.reshape(channels.shape), scales)


def _balanced(exact: Array, kernel: int, top: int) -> Array:
    """Round so that the errors cancel within each kernel of a convolution, and then within each channel.

    Neighbouring pixels are alike and activations are mostly positive, so errors of one sign would add up.
    """
    whole = np.rint(exact)
    if kernel > 1:
        whole = _cancelled(exact.reshape(-1, kernel), whole.reshape(-1, kernel), top).reshape(exact.shape)
    return _cancelled(exact, whole, top)


def _cancelled(exact: Array, whole: Array, top: int) -> Array:
    """`whole`, with as many of each row's closest calls rounded the other way as its errors add up to."""
    errors = whole - exact
    excess = np.rint(errors.sum(1, keepdims=True))
    leaning = errors * np.sign(excess)
    first_left = np.maximum(exact.shape[1] - 1 - np.abs(excess).astype(int), 0)
    turned = leaning > np.take_along_axis(np.sort(leaning, axis=1), first_left, 1)
    return np.asarray(np.clip(whole - np.sign(excess) * turned, -top, top))


def by_block(matrix: Array, grid: Grid) -> Rounded:
    count = -(-matrix.shape[1] // grid.block)
    values = np.empty((len(matrix), count, grid.block), np.int8)
    scales, points = np.empty(values.shape[:2], np.float32), np.zeros(values.shape[:2], np.int8)
    for part in _chunks(matrix):
        rows = np.pad(matrix[part], ((0, 0), (0, -matrix.shape[1] % grid.block)))
        columns = np.ascontiguousarray(rows.reshape(-1, grid.block).T)  # numpy reduces short rows slowly
        whole, scale, point = _best_fit(columns, grid)
        values[part] = whole.T.reshape(-1, count, grid.block)
        scales[part], points[part] = scale.reshape(-1, count), point.reshape(-1, count)
    return Rounded(values, scales, points if grid.zero_points else None)


def _best_fit(blocks: Array, grid: Grid) -> tuple[Array, Array, Array]:
    """For each column: its integers, scale and zero point. With 4 bits, clipping a little often errs less."""
    top = 2 ** (grid.bits - 1) - 1
    low, high = np.minimum(blocks.min(0), 0), np.maximum(blocks.max(0), 0)
    if grid.zero_points:
        full = np.maximum((high - low) / np.float32(2 * top + 1), _TINY)
    else:
        full = np.maximum(np.maximum(high, -low) / np.float32(top), _TINY)

    def fit(scale: Array) -> tuple[Array, Array]:
        centred = np.clip(np.rint(-0.5 - (high + low) / (2 * scale)), -top - 1, top)
        point = centred if grid.zero_points else np.zeros_like(scale)
        return np.minimum(np.maximum(np.rint(blocks / scale), -top - 1 - point), top - point), point

    if grid.bits == 8:
        return fit(full)[0], full, np.zeros_like(full)
    trials = [fit(full * np.float32(share))[0] for share in _CLIPPINGS]
    products = np.array([np.einsum("ij,ij->j", steps, blocks) for steps in trials])
    squares = np.maximum([np.einsum("ij,ij->j", steps, steps) for steps in trials], 1)
    best = (products**2 / squares).argmax(0)[None]
    scale = np.maximum(np.take_along_axis(products / squares, best, 0)[0], _TINY)  # by least squares
    steps, point = fit(scale)
    return steps + point, scale, point


def _chunks(rows: Array) -> list[slice]:
    step = max(1, _CHUNK // rows.shape[1])
    return [slice(start, start + step) for start in range(0, len(rows), step)]


def packed(values: Array) -> Array:
    """Numbers from 0 to 15, two in a byte along the last axis, the first in the low half."""
    even = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, values.shape[-1] % 2)])
    return np.asarray(even[..., ::2] | (even[..., 1::2] << 4))

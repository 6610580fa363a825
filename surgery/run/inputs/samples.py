"""Draw values for a model's inputs, once their sizes are settled."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.run.inputs.ports import Port
from surgery.run.measure import Array

LARGEST_FEED = 2**28  # elements in all the inputs of one run
STYLES = ("normal", "strokes", "unit", "negative", "pixels", "faint")
_WORDS = ("apple", "Bravo", "cat", "delta echo", "é", "42")


@dataclass(frozen=True)
class Draw:
    """Everything that decides a feed."""

    sizes: Mapping[str, int]
    seed: int
    style: str = "normal"  # of real-valued data
    integers: str = "spread"  # or "small", "ones", "zeros": for integers whose range the graph does not give away
    case: int = 0  # which of its values each switch takes
    rank: int = 2  # of an input that declares none
    override: bool = False  # move the inputs that have defaults
    scales: Mapping[str, float] = field(default_factory=dict)  # of the real-valued inputs that set the amount of work


def shape_of(port: Port, draw: Draw) -> tuple[int, ...]:
    dims = port.dims if port.dims is not None else [f"{port.name}[{axis}]" for axis in range(draw.rank)]
    return tuple(dim if isinstance(dim, int) else draw.sizes.get(dim, 3) for dim in dims)


def is_setting(port: Port) -> bool:
    """Whether an input is a few fixed numbers, such as a speed or a temperature."""
    dims = port.dims
    return dims is not None and len(dims) <= 1 and all(isinstance(dim, int) and dim <= 4 for dim in dims)


def elements(ports: Sequence[Port], draw: Draw) -> int:
    return sum(math.prod(shape_of(port, draw)) for port in ports)


def sample(ports: Sequence[Port], defaults: Mapping[str, ir.TensorProtocol], draw: Draw) -> dict[str, Any]:
    rng = np.random.default_rng(draw.seed)
    shapes = {port.name: shape_of(port, draw) for port in ports}
    sequences = [
        shapes[port.name] for port in sorted(ports, key=lambda port: port.role != "ids") if port.role != "length"
    ]
    longest = next((shape[1] for shape in sequences if len(shape) > 1), 3)
    past = max(
        (shapes[port.name][-1] - longest for port in ports if port.role == "mask" and shapes[port.name]), default=0
    )
    feed, case = {}, draw.case
    for port in ports:
        if port.name in defaults:
            feed[port.name] = _default(defaults[port.name].numpy(), rng, draw.override)
        elif port.role == "switch":  # the first switch turns fastest, so all combinations come up in time
            case, which = divmod(case, len(port.choices))
            feed[port.name] = np.full(shapes[port.name], port.choices[which]).astype(port.dtype.numpy())
        else:
            feed[port.name] = _wrapped(port, port.wrappers, rng, draw, longest, max(past, 0))
    return feed


def _default(value: Array, rng: np.random.Generator, override: bool) -> Array:
    moved = override and value.dtype.kind == "f"
    return (
        np.asarray(value + rng.uniform(0.05, 0.2, value.shape) * (np.abs(value).mean() or 1), value.dtype)
        if moved
        else value
    )


def _wrapped(port: Port, wrappers: Sequence[str], rng: np.random.Generator, draw: Draw, longest: int, past: int) -> Any:
    if not wrappers:
        dtype = object if port.dtype == ir.DataType.STRING else port.dtype.numpy()
        return np.asarray(_values(port, shape_of(port, draw), rng, draw, longest, past)).astype(dtype)
    if wrappers[0] == "map":
        keys = port.choices or (_WORDS if port.key_dtype == ir.DataType.STRING else range(5))
        cast: Any = {ir.DataType.STRING: str, ir.DataType.INT64: round}.get(port.dtype, float)
        return {key: cast(3 * rng.standard_normal()) for key in keys}
    if wrappers[0] == "optional":
        return None if draw.case % 2 else _wrapped(port, wrappers[1:], rng, draw, longest, past)
    return [_wrapped(port, wrappers[1:], rng, draw, longest, past) for _ in range(3)]


def _values(port: Port, shape: tuple[int, ...], rng: np.random.Generator, draw: Draw, longest: int, past: int) -> Any:
    if port.dtype == ir.DataType.STRING:
        return rng.choice(np.array([*port.choices, *_WORDS[: 2 if port.choices else None]], object), shape)
    if port.role == "mask":
        return padded(shape)
    if port.dtype == ir.DataType.BOOL:
        return rng.random(shape) < 0.5
    if port.name in draw.scales:
        return draw.scales[port.name] * _reals(shape, rng, "unit" if is_setting(port) else draw.style)
    if not port.dtype.is_integer():
        return _reals(shape, rng, draw.style)
    if draw.integers in ("ones", "zeros") and port.bound is None:
        return np.full(shape, draw.integers == "ones")
    if port.role == "positions":
        return np.broadcast_to(np.arange(past, past + shape[-1]) % (port.bound or 2**31), shape)
    if port.role == "length":
        lengths = np.maximum(1, longest - 2 * np.arange(math.prod(shape)))
        return (lengths if draw.integers == "spread" else np.minimum(lengths, 2)).reshape(shape)
    if port.role == "count":
        return rng.integers(2, 5, shape)
    if draw.integers == "small" or (port.role == "ids" and port.bound is None):
        return rng.integers(0, min(3, port.bound or 3), shape)
    if port.dtype.bitwidth == 8:
        return rng.integers(int(port.dtype.min), int(port.dtype.max) + 1, shape)
    return (
        rng.integers(0, port.bound, shape)
        if port.bound
        else rng.integers(-9 if port.dtype.is_signed() else 0, 10, shape)
    )


def padded(shape: tuple[int, ...]) -> Array:
    """A mask whose second row is padded on the right and whose third is padded on the left."""
    mask = np.ones(shape, np.int64)
    if len(shape) >= 2 and (padding := shape[-1] // 3):
        mask[min(1, shape[0] - 1) :: 3, ..., -padding:] = 0
        mask[2::3, ..., :padding] = 0
    return mask


def _reals(shape: tuple[int, ...], rng: np.random.Generator, style: str) -> Array:
    noise = rng.standard_normal(shape, np.float32)
    if style == "strokes" and len(shape) >= 3:
        return np.asarray(_strokes(shape, rng) + 0.02 * noise)
    if style == "unit" or (len(shape) <= 1 and noise.size <= 4 and style == "strokes"):
        return rng.uniform(0.5 if noise.size <= 4 else 0.01, 1, shape)
    if style == "pixels":
        return rng.uniform(0, 255, shape)
    return {"negative": -np.abs(noise), "faint": 0.05 * noise}.get(style, noise)


def _strokes(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Rows of dark marks on a light ground: a detector finds nothing in noise, but responds to edges."""
    last = len(shape) >= 4 and shape[-1] <= 4 < shape[1]  # channels last
    height, width = shape[-3:-1] if last else shape[-2:]
    rows, columns = np.arange(height)[:, None], np.arange(width)
    marks = rng.random((shape[0], height // 3 + 1, width // 3 + 1)) < 0.5
    inked = marks[:, rows // 3, columns // 3] & (rows % 39 >= 12) & (rows % 39 < 30) & (columns % 15 >= 3)
    ones = [1] * (len(shape) - 3)
    planes = inked.reshape([shape[0], *ones[1:], height, width, 1] if last else [shape[0], *ones, height, width])
    return np.broadcast_to(1 - 2 * planes.astype(np.float32), shape)

"""Make a feed or a tensor at other sizes from one that the model is known to take."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from surgery.run.inputs.size_space import Point, SizeSpace
from surgery.run.inputs.synthetic import is_maskless
from surgery.run.measure import Array, is_float, masks, widen
from surgery.run.runner import Feed


def feed_at(space: SizeSpace, point: Point, seed: int, names: Iterable[str] | None = None) -> Feed:
    """The model's inputs at a point, or only those in `names`. Masks hide nothing, and positions follow the cache."""
    like, own = space.feeds[point.feed], space.own[point.feed]
    moves = list(zip(own.sizes, point.sizes, space.roles, strict=False))
    feed: Feed = {}
    for name in like if names is None else names:
        feed[name] = value = like[name]
        if name not in space.input_dims or point.sizes[:-1] == own.sizes[:-1]:
            continue
        shape, role = space.shape(space.input_dims[name], point), space.ports[name].role
        if role == "positions" and shape:
            old, new = next(((old, new) for old, new, axis in moves if axis == "past"), (0, 0))
            first = max(int(value.min()) + new - old, 0) if value.size else new
            feed[name] = np.broadcast_to(first + np.arange(shape[-1]), shape).astype(value.dtype)
        elif role == "length" and value.size:
            lengths = (new for old, new, axis in moves if old == value.max() and axis != "batch")
            feed[name] = np.full(shape, next(lengths, value.max()), value.dtype)
        elif role == "mask" and value.size:
            values, counts = np.unique(value, return_counts=True)
            feed[name] = np.full(shape, values[counts == counts.max()][-1], value.dtype)
        else:
            rng = np.random.default_rng([seed, list(like).index(name)])
            feed[name] = resized(value, shape, rng, between=role == "data")
    return feed


def resized(like: Array, shape: tuple[int, ...], rng: np.random.Generator, *, between: bool) -> Array:
    """A tensor of this shape, with elements drawn from `like`.

    With `between`, real numbers also fall between two of them, so that they do not repeat.
    """
    if like.shape == shape:
        return like
    if not like.size:
        return made_up(like.dtype, shape, rng)
    if is_float(like) and not is_maskless(like):  # a random draw could mask a whole row
        shown = like[np.isfinite(widen(like)) & ~masks(widen(like))]
        if not shown.size:
            return np.full(shape, like.max(), like.dtype)
        like = shown
    picked = _picked(like, shape, rng)
    if not (between and is_float(like)):
        return picked
    share = rng.random(shape, np.float32) / 4
    with np.errstate(all="ignore"):
        return np.asarray((1 - share) * widen(picked) + share * widen(_picked(like, shape, rng)), like.dtype)


def _picked(like: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    return np.asarray(like.ravel()[rng.integers(0, like.size, shape, np.uint32)], like.dtype)


def made_up(dtype: np.dtype[Any], shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """A tensor of which nothing is known but its type. Wide integers are 0, since they may be indices."""
    if "float" in dtype.name:
        return np.asarray(rng.standard_normal(shape, np.float32), dtype)
    if dtype.kind == "O":
        return np.full(shape, "", object)
    return np.asarray(rng.integers(0, {"bool": 2, "int8": 128, "uint8": 256}.get(dtype.name, 1), shape), dtype)

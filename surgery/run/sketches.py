"""Small summaries of tensors, used to find which inner tensors of two models are equal."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.run.capture import Capture
from surgery.run.measure import Array, describe, is_float, leaves, thin, type_name
from surgery.run.runner import Runner

_SAMPLES = 96  # of a tensor on each feed


def digest(value: Any) -> Hashable:
    """A hashable key that is equal for equal values, whether they were computed or stored as a weight."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OSU":
            return value.shape, tuple(x if isinstance(x, bytes) else str(x).encode() for x in value.flat)
        return type_name(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
    return describe(value), tuple(map(digest, leaves(value)))


def weight_digest(tensor: ir.TensorProtocol) -> Hashable:
    if tensor.dtype == ir.DataType.STRING:
        return digest(tensor.numpy())
    return type_name(tensor.dtype.numpy()), tensor.shape.numpy(), hashlib.sha256(tensor.tobytes()).digest()


class Sketches:
    """For each tensor that ran: its type and shapes, a sample of its values, and a digest if it is no activation."""

    def __init__(self, capture: Capture, runner: Runner, *, keep: bool, only: Collection[str] | None = None) -> None:
        self.forms: dict[str, dict[int, str]] = {}
        self.digests: dict[str, dict[int, Hashable]] = {}
        self._activations = capture.program.activations
        self._parts: dict[str, dict[int, Array]] = {}
        for index, feed in enumerate(capture.feeds):
            for name in capture.program.inputs:
                self._see(name, index, feed[name])
        capture.sweep(runner, self._see, keep=keep, only=only)
        self.samples: dict[str, Array] = {}
        for name, parts in self._parts.items():
            sample = np.concatenate([parts[index] for index in sorted(parts)])
            self.samples[name] = np.where(np.abs(sample) < 1e30, sample, 0)  # masks, NaN and Inf have no distance
        self._parts.clear()

    def _see(self, name: str, index: int, value: Any) -> None:
        self.forms.setdefault(name, {})[index] = describe(value)
        if name not in self._activations:
            self.digests.setdefault(name, {})[index] = digest(value)
        if isinstance(value, np.ndarray) and (value.dtype.kind in "biu" or is_float(value)):
            self._parts.setdefault(name, {})[index] = thin(value, _SAMPLES).astype(np.float32)

    def form(self, name: str) -> Hashable:
        return tuple(sorted(self.forms.get(name, {}).items()))


def distances(references: Array, sample: Array) -> Array:
    """The largest difference between `sample` and each row of `references`, relative to that row's scale."""
    with np.errstate(over="ignore"):
        gaps = np.abs(references - sample).max(axis=-1, initial=0)
        return np.asarray(gaps / np.maximum(np.abs(references).max(axis=-1, initial=0), 1e-30))


def distance(before: Sketches, a: str, after: Sketches, b: str) -> float | None:
    """The relative difference of two tensors' samples, or None if either has none or their shapes differ."""
    if a not in before.samples or b not in after.samples or before.forms[a] != after.forms[b]:
        return None
    return float(distances(before.samples[a], after.samples[b]))

"""Made-up values for a region's inputs, drawn only where the model could produce them."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from surgery.graph.ops import SHAPE_READERS
from surgery.run.measure import Array, is_float, masks, widen
from surgery.run.program import FLOATS, KEEPS_VALUES, Program

Range = tuple[float, float]
ANY: Range = (-math.inf, math.inf)
SCALES = {"ordinary": 1.0, "saturating": 12.0, "small": 1e-2, "near-epsilon": 1e-6}

_RANGES: dict[str, Range] = {
    **dict.fromkeys(
        ("Relu", "Abs", "Sqrt", "Exp", "Softplus", "ReduceL1", "ReduceL2", "ReduceSumSquare"), (0, math.inf)
    ),
    **dict.fromkeys(("Sigmoid", "HardSigmoid", "Softmax"), (0, 1)),
    **dict.fromkeys(("Tanh", "Sin", "Cos", "Erf", "Softsign", "Sign"), (-1, 1)),
}
_KEEPS_RANGE = KEEPS_VALUES | {
    "Cast",
    "MaxPool",
    "GlobalMaxPool",
    "GlobalAveragePool",
    "ReduceMean",
    "ReduceMax",
    "ReduceMin",
}
_ON_A_GRID = {"Floor", "Ceil", "Round", "DequantizeLinear"}

_in_use: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()


def value_range(program: Program, name: str, depth: int = 12) -> Range | None:
    """The range of values that the model could give a tensor, or None if made-up values would not be valid."""
    if name not in program.activations or program.dtypes.get(name) not in (*FLOATS, None):
        return None
    op = program.producers.get(name)
    if op is None or op.domain or not depth:
        return ANY
    if op.kind in _ON_A_GRID or (op.kind == "Cast" and program.dtypes.get(op.inputs[0]) not in FLOATS):
        return ANY if op.kind == "Cast" and _accumulates(program, op.inputs[0]) else None
    if op.kind in _KEEPS_RANGE:
        parts = [value_range(program, source, depth - 1) for source in op.inputs[: None if op.kind == "Concat" else 1]]
        known = [part for part in parts if part]
        return (min(low for low, _ in known), max(high for _, high in known)) if known else None
    if op.kind == "Clip":
        low, high = (_operand(program, op.inputs, i, op.get(key, ANY[i - 1])) for i, key in ((1, "min"), (2, "max")))
        return low, high
    squares = (
        op.inputs[0] == op.inputs[-1]
        if op.kind == "Mul"
        else op.kind == "Pow" and _operand(program, op.inputs, 1, 1) == 2
    )
    return (0, math.inf) if squares else _RANGES.get(op.kind, ANY)


def _accumulates(program: Program, name: str) -> bool:
    return name in program.producers and program.producers[name].kind in ("MatMulInteger", "ConvInteger")


def _operand(program: Program, inputs: tuple[str, ...], index: int, default: float) -> float:
    value = program.constant(inputs[index], 1) if index < len(inputs) else None
    return default if value is None else float(value.item())


def reads_values(program: Program, name: str) -> bool:
    """Whether a program uses more of an input than its shape."""
    if name in program.outputs:
        return True
    return any(op.kind not in SHAPE_READERS and name in op.reads for op in program.ops)


def drawn(feed: Mapping[Any, Any], ranges: Mapping[Any, Range], seed: int) -> dict[str, dict[Any, Any]]:
    """Copies of `feed` with the tensors in `ranges` drawn anew, one copy for each scale.

    Equal draws are the same read-only arrays, for as long as anyone holds them.
    """
    request = seed, tuple((feed[key].shape, feed[key].dtype, bounds) for key, bounds in ranges.items())
    arrays = {(label, key): _in_use.get((request, label, i)) for i, key in enumerate(ranges) for label in SCALES}
    if any(array is None for array in arrays.values()):
        rng = np.random.default_rng(seed)
        for index, (key, (low, high)) in enumerate(ranges.items()):
            noise = rng.standard_normal(feed[key].shape, np.float32)
            for label, scale in SCALES.items():
                values = scale * (np.abs(noise) if low >= 0 else noise)
                array = np.asarray(np.clip(values, low, high) if (low, high) != ANY else values, feed[key].dtype)
                array.flags.writeable = False
                arrays[label, key] = _in_use[request, label, index] = array
    return {label: {**feed, **{key: arrays[label, key] for key in ranges}} for label in SCALES}


def is_maskless(value: Any) -> bool:
    return is_float(value) and not (value.size and masks(widen(value)).any())


def nudged(value: Array, rng: np.random.Generator) -> Array:
    """Each element moved by up to its last bit."""
    if value.dtype not in (np.float32, np.float64):
        return value
    return np.asarray(value * (1 + np.finfo(value.dtype).eps * rng.integers(-1, 2, value.shape)), value.dtype)

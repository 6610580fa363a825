"""Work back from a tensor inside a region to the input values that would give it wanted ones."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from surgery.graph.ops import names
from surgery.parity.regions.aiming.aim import Run
from surgery.parity.regions.aiming.domain import Domain
from surgery.run.program import KEEPS_VALUES, Op

MOST_TRIALS = 256  # over which a list of values is spread, where an input has room for few

# A value that one of these gives is, as a rule, one that it was given.
_PASSING = names("Cast CastLike Relu Clip Min Max Floor Ceil Round Imputer ThresholdedRelu Mod Where Dropout Identity")
_MOVING = KEEPS_VALUES | names(  # and so with these if all elements are alike, but they move elements
    """ReduceMax ReduceMin ReduceMean MaxPool AveragePool GlobalMaxPool GlobalAveragePool Pad Resize TopK
    ArrayFeatureExtractor"""
)
_INVERSES: dict[str, Callable[[Any, Op], Any]] = {
    "Neg": lambda y, _: -y,
    "Not": lambda y, _: 1 - y,
    "Abs": lambda y, _: y,
    "Exp": lambda y, _: np.log(y),
    "Log": lambda y, _: np.exp(y),
    "Sqrt": lambda y, _: y * y,
    "Reciprocal": lambda y, _: 1 / y,
    "Tanh": lambda y, _: np.arctanh(y),
    "Sigmoid": lambda y, _: np.log(y / (1 - y)),
    "Softplus": lambda y, _: y + np.log(-np.expm1(-y)),
    "LeakyRelu": lambda y, op: np.where(y < 0, y / op.get("alpha", 0.01), y),
    "HardSigmoid": lambda y, op: (y - op.get("beta", 0.5)) / op.get("alpha", 0.2),
    "Scaler": lambda y, op: y / np.array(op.get("scale", 1.0)) + np.array(op.get("offset", 0.0)),
}
# From the result y and the other operand c, for each slot.
_SOLUTIONS: dict[str, tuple[Callable[[Any, Any], Any], ...]] = {
    "Add": (np.subtract, np.subtract),
    "Sub": (np.add, lambda y, c: c - y),
    "Mul": (np.divide, np.divide),
    "Div": (np.multiply, lambda y, c: c / y),
    "Pow": (lambda y, c: np.sign(y) * np.abs(y) ** (1 / c), lambda y, c: np.log(y) / np.log(c)),
}


class Path:
    """The ops that can be undone, from a tensor back towards an input. `key` is None if they do not lead to one."""

    def __init__(self, domain: Domain, side: int, name: str) -> None:
        self.domain, self.side, self.program = domain, side, domain.sides.programs[side]
        self.steps: list[tuple[Op, int]] = []
        while (op := self.program.producers.get(name)) and (slot := self._slot(op, name)) is not None:
            self.steps.append((op, slot))
            name = op.inputs[slot]
        self.start = name
        key = domain.sides.keys[side].get(name)
        self.key: Hashable | None = key if key in domain.variable else None
        self.watched = [name, *(op.inputs[1 - slot] for op, slot in self.steps if op.kind in _SOLUTIONS)]
        self.is_even = any(op.kind in ("Abs", "Pow") or _squares(op) for op, _ in self.steps)

    def _slot(self, op: Op, name: str) -> int | None:
        roots = [self.domain.roots(self.side, source).intersection(self.domain.variable) for source in op.inputs]
        slots = [slot for slot, found in enumerate(roots) if found and (op.kind != "Where" or slot)]
        if not slots or op.domain not in ("", "ai.onnx.ml") or (name != op.outputs[0] and op.kind != "Split"):
            return None
        if op.kind in _SOLUTIONS:
            return slots[0] if _squares(op) or roots[0].isdisjoint(roots[1]) else None
        if self._table(op) is not None:
            return slots[0]
        if op.kind in _MOVING and op.kind != "Concat":
            return 0 if roots[0] else None
        return slots[0] if op.kind in _PASSING or op.kind in _MOVING or op.kind in _INVERSES else None

    def _table(self, op: Op) -> tuple[Any, Any] | None:
        """The keys and values of a look-up from integers to integers."""
        if op.kind == "LabelEncoder" and op.get("keys_int64s") and op.get("values_int64s"):
            return np.array(op.get("keys_int64s")), np.array(op.get("values_int64s"))
        table = self.domain.sides.constant(self.side, op.inputs[0]) if op.kind == "Gather" else None
        if table is None or table.ndim != 1 or table.dtype.kind != "i":
            return None
        return np.arange(len(table)), table

    def back(self, wanted: Any, run: Run) -> Any:
        """The values at the start that lead to the wanted ones, with NaN where there are none."""
        if np.asarray(wanted).dtype.kind in "OUS":
            return wanted
        wanted = np.asarray(wanted, np.float64)
        with np.errstate(all="ignore"):
            for op, slot in self.steps:
                if _squares(op):
                    wanted = np.sqrt(wanted)
                elif op.kind in _SOLUTIONS:
                    other = value_in(self.domain, run, self.side, op.inputs[1 - slot])
                    wanted = _solved(_SOLUTIONS[op.kind][slot], wanted, np.nan if other is None else other)
                elif (table := self._table(op)) is not None:
                    keys = dict(zip(table[1].tolist(), table[0].tolist(), strict=True))
                    wanted = np.reshape([keys.get(value, np.nan) for value in wanted.ravel().tolist()], wanted.shape)
                elif op.kind in _INVERSES:
                    wanted = _INVERSES[op.kind](wanted, op)
        return np.asarray(wanted, np.float64)

    @property
    def is_one_to_one(self) -> bool:
        """Whether a whole number that `back` does not lead to from a possible start cannot occur."""
        return all(op.kind in KEEPS_VALUES - {"Concat"} and not self._table(op) for op, _ in self.steps) or (
            len(self.steps) == 1 and self.steps[0][0].kind == "Gather"
        )

    @property
    def moves_elements(self) -> bool:
        return any(op.kind in _MOVING and op.kind not in _PASSING and not self._table(op) for op, _ in self.steps)


def _squares(op: Op) -> bool:
    return op.kind == "Mul" and op.inputs[0] == op.inputs[1]


def _solved(solution: Callable[[Any, Any], Any], wanted: Any, other: Any) -> Any:
    other = np.asarray(other, np.float64)
    if other.size == 1:
        return solution(wanted, other.reshape(()))
    return solution(wanted if broadcasts(wanted.shape, other.shape) else wanted.flat[0], other)


def broadcasts(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def value_in(domain: Domain, run: Run, side: int, name: str) -> Any:
    """A watched tensor or a weight, or None if the run did not compute it."""
    value = run.values[side].get(name)
    return domain.sides.constant(side, name) if value is None else value


def base_run(domain: Domain, runs: Sequence[Run], side: int, name: str) -> Run | None:
    """The run to start a new trial from: the smallest that computed a tensor, and captured if there is one."""
    arrived = [run for run in runs if name in run.values[side] and np.size(run.values[side][name])]
    usual = [run for run in arrived if all(run.trial.tensors[key] is domain.like[key] for key in domain.like)]
    return next(iter(usual or arrived or runs), None)


def filled(domain: Domain, values: Any, shape: tuple[int, ...], *, in_place: bool = True) -> Any:
    """An array of a shape, with the values where they broadcast to it, and else drawn from them. NaN is skipped."""
    values = np.asarray(values, np.float64)
    usable = values[~np.isnan(values)]
    if not usable.size:
        return np.full(shape, np.nan)
    drawn = domain.rng.choice(usable, shape) if usable.size > 1 else np.full(shape, usable[0])
    if (
        in_place
        and values.ndim <= len(shape)
        and all(a in (1, b) for a, b in zip(values.shape[::-1], shape[::-1], strict=False))
    ):
        return np.where(np.isnan(values), drawn, values)
    return drawn


def portions(values: Any, shape: tuple[int, ...]) -> Iterator[Any]:
    """Arrays of one shape that hold all of the values between them, as far as `MOST_TRIALS` of them can."""
    size = int(np.prod(shape))
    for start in range(0, min(values.size, size * MOST_TRIALS), size):
        yield np.resize(values.ravel()[start : start + size], shape)

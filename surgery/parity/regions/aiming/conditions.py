"""Aim at both outcomes of each If and Where, and at NaN and Inf where an op tests for them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType

from surgery.graph.ops import ATTENTIONS
from surgery.parity.regions.aiming.aim import Aim, Run, Settled, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.mixing import joint_ties, mixtures
from surgery.parity.regions.aiming.steering import Path, base_run
from surgery.run import measure
from surgery.run.program import Op, Program, walk

_PRODUCTS = ("MatMul", "Einsum")
_SCORE_OPS = ("Mul", "Div", "Add", "Where", "Cast", "Reshape")
_CONDITION_SLOTS = {"If": 0, "Where": 0, "Compress": 1}


def condition_aims(domain: Domain) -> Iterator[Aim]:
    sides = domain.sides
    for name in sides.programs[0].outputs:  # a result that never varied is no evidence
        maker = sides.programs[0].producers.get(name)
        if (
            maker
            and sides.programs[0].dtypes.get(name) == DataType.BOOL
            and domain.roots(0, name) & set(domain.variable)
        ):
            yield from (Outcome(domain, 0, maker, name, outcome, required=True) for outcome in (True, False))
    for side, op in sides.each_op():
        own = sides.must_reach(side, op)
        if op.kind in _CONDITION_SLOTS and domain.roots(side, condition := op.inputs[_CONDITION_SLOTS[op.kind]]):
            if _guards_attention(domain, side, sides.programs[side].producers.get(condition)):
                # A runtime's own kernel gives NaN for a row that is masked throughout, so such rows are tried.
                yield Outcome(domain, side, op, condition, True, required=False)
                continue
            for outcome in (True, False):
                branch = op.bodies.get("then_branch" if outcome else "else_branch")
                changed = branch is not None and (
                    not branch.ops or not set(walk(branch.ops)).isdisjoint(sides.differing[side])
                )
                yield Outcome(domain, side, op, condition, outcome, required=own or changed)
        elif op.kind in ("And", "Or") and domain.roots(side, op.outputs[0]):
            yield Outcome(domain, side, op, op.outputs[0], op.kind == "And", required=False)
        elif op.kind == "NonZero" and sides.programs[side].dtypes.get(op.inputs[0]) == DataType.BOOL:
            yield Outcome(domain, side, op, op.inputs[0], True, required=False)  # else its result is empty
        elif own and domain.roots(side, *op.inputs) and (values := _tested_for(op)):
            if _guards_attention(domain, side, op):
                yield Settled(op)
            else:
                yield from (NonFinite(domain, side, op, value) for value in values)


def _tested_for(op: Op) -> tuple[float, ...]:
    if op.kind == "IsNaN" or (op.kind == "Imputer" and np.isnan(op.get("replaced_value_float", 0.0))):
        return (np.nan,)
    return (np.inf, -np.inf) if op.kind == "IsInf" else ()


def _guards_attention(domain: Domain, side: int, op: Op | None) -> bool:
    """Whether an op finds the fully masked rows of a Softmax, where trials need not get as far as a NaN.

    They need not if the other side has an attention op or the same guard, or if no score can be minus infinity.
    """
    source = domain.sides.programs[side].producers.get(op.inputs[0]) if op and op.kind == "IsNaN" else None
    if source is not None and source.kind == "Cast":
        source = domain.sides.programs[side].producers.get(source.inputs[0])
    if source is None or source.kind != "Softmax":
        return False
    fused = any(other.kind in ATTENTIONS for other in domain.sides.own[1 - side])
    alike = all(map(_zeroes_masked_rows, domain.sides.programs))
    return fused or alike or _is_unmasked(domain, side, source.inputs[0])


def _zeroes_masked_rows(program: Program) -> bool:
    """Whether it has a Softmax, and each is read only by `Where(IsNaN(weights), 0, weights)`."""

    def is_guarded(weights: str) -> bool:
        readers = sorted(program.readers.get(weights, ()), key=lambda op: op.kind)
        if weights in program.outputs or [op.kind for op in readers] != ["IsNaN", "Where"]:
            return False
        test, (condition, fill, kept) = readers[0].outputs[0], readers[1].inputs
        zero = program.constant(fill, 1)
        alone = program.readers.get(test) == readers[1:] and test not in program.outputs
        return alone and (condition, kept) == (test, weights) and zero is not None and not zero.any()

    results = [op.outputs[0] for op in program.all_ops if op.kind == "Softmax"]
    return bool(results) and all(map(is_guarded, results))


def _is_unmasked(domain: Domain, side: int, tensor: str) -> bool:
    """Whether a tensor is a product of matrices with which only numbers above minus infinity are combined."""
    maker = domain.sides.programs[side].producers.get(tensor)
    if maker is None or maker.kind not in _SCORE_OPS:
        return domain.range(side, tensor).hull.low > -np.inf or (maker is not None and maker.kind in _PRODUCTS)
    if maker.kind == "Div" and domain.range(side, maker.inputs[1]).hull.holds(0.0):
        return False
    return all(_is_unmasked(domain, side, name) for name in maker.inputs)


class Outcome(Aim):
    def __init__(self, domain: Domain, side: int, op: Op, condition: str, outcome: bool, required: bool) -> None:
        self.domain, self.side, self.outcome, self.required = domain, side, outcome, required
        self.condition, self.covers = condition, (op,)
        self.watched = ((), [self.condition]) if side else ([self.condition], ())
        branch = f"the {'then' if outcome else 'else'} branch of {op}"
        self.goal = branch if op.kind == "If" else f"a {str(outcome).lower()} condition at {op}"

    def reached(self, runs: Sequence[Run]) -> bool:
        arrived = (run.values[self.side].get(self.condition) for run in runs)
        if any(value is not None and (value == self.outcome).any() for value in arrived):
            return True
        return not self.domain.range(self.side, self.condition).hull.holds(float(self.outcome))

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        """The aims at the comparisons go first. Then their trials are mixed, for conditions that must hold at once."""
        keys = [key for key in self.domain.variable if key in self.domain.roots(self.side, self.condition)]
        if attempt == 0:
            flags = [key for key in keys if self.domain.of_key(key).ends_only]
            return [self._uniform(flags, end) for end in (-np.inf, np.inf) if flags]
        mixed = mixtures(self.domain, runs, keys, self.goal, 32 * attempt if self.required else 16 * (attempt == 1))
        return [*(joint_ties(self.domain, runs, keys, self.goal) if attempt == 1 else ()), *mixed]

    def _uniform(self, flags: list[Hashable], end: float) -> Trial:
        changed = {key: np.full(self.domain.like[key].shape, np.sign(end) * 1e9) for key in flags}
        return Trial(self.goal, self.domain.tensors(changed))


class NonFinite(Aim):
    def __init__(self, domain: Domain, side: int, op: Op, value: float) -> None:
        self.domain, self.side, self.tensor, self.value = domain, side, op.inputs[0], value
        self.goal, self.covers = f"{'NaN' if np.isnan(value) else f'{value:+}'} at {op}", (op,)
        self.watched = ((), [self.tensor]) if side else ([self.tensor], ())

    def reached(self, runs: Sequence[Run]) -> bool:
        arrived = (run.values[self.side].get(self.tensor) for run in runs)
        if any(value is not None and self._is_wanted(measure.widen(value)).any() for value in arrived):
            return True
        bounds = self.domain.range(self.side, self.tensor).hull
        return bounds.ends_only if np.isnan(self.value) else self.value not in (bounds.low, bounds.high)

    def _is_wanted(self, values: Any) -> Any:
        return np.isnan(values) if np.isnan(self.value) else values == self.value

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        domain, base = self.domain, base_run(self.domain, runs, self.side, self.tensor)
        direct = Path(domain, self.side, self.tensor).key
        keys = [key for key in domain.reals if key in domain.roots(self.side, self.tensor) and direct in (key, None)]
        if base is None or not keys or attempt > 2:
            return
        tensors = dict(base.trial.tensors)
        for key in keys:  # some elements, then all, then zeros, from which a quotient or a logarithm makes one
            chosen = domain.rng.random(tensors[key].shape) < (0.5 if attempt == 0 else 1)
            tensors[key] = np.where(chosen, 0 if attempt == 2 else self.value, tensors[key]).astype(tensors[key].dtype)
        yield Trial(self.goal, tensors, strict=direct is not None)

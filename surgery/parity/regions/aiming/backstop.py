"""Keep open what no other aim understands: an error of 0 says nothing about a difference that had no effect."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from surgery.graph.ops import COPYING, NORMALISING, PRODUCTS, QDQ, REDUCTIONS, SHAPE_READERS, names
from surgery.parity.regions.aiming.aim import Aim, Run, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.magnitudes import scaled
from surgery.parity.regions.aiming.mixing import mixtures
from surgery.parity.regions.one_number import really_differs
from surgery.run import measure
from surgery.run.program import FLOATS, Op

# At given sizes, random values show whatever the integer settings of these ops do.
_PLAIN = (COPYING | PRODUCTS | REDUCTIONS | NORMALISING | SHAPE_READERS | QDQ) | names(
    """Add Sub Mul Div Sum Mean Neg Pow Sqrt Reciprocal Exp Log Sin Cos Tanh Sigmoid Erf Softplus Gelu Mish Swish Pad
    Trilu Resize Upsample MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool BatchNormalization CumSum Dropout
    Cast CastLike ConstantOfShape Range TopK If Loop Scan Where And Or Xor Not Scaler SequenceAt SplitToSequence
    ConcatFromSequence SequenceConstruct"""
)
_SIZED = COPYING | REDUCTIONS | names("Pad Trilu TopK ConstantOfShape Range CumSum Loop SplitToSequence")
_WITHOUT_EFFECT = names("momentum ratio seed stash_type nodes_hitrates")
_PROBE_SCALES = (0.0, 1e-4, 1e2, 1e3, 1e4, 1e6)


def unexplained_aims(domain: Domain, covered: Collection[Op]) -> Iterator[Aim]:
    """Aims for the ops of one side that are not `covered`, or whose effect the ops after them may hide."""
    sides = domain.sides
    alone = len(sides.own[0]) == len(sides.own[1]) == 1
    for side, op in sides.each_own():
        if not domain.roots(side, *op.reads):
            continue
        if (partner := sides.partner(side, op)) is None:
            if op not in covered and op.kind not in _PLAIN and op.inputs and op.outputs[0]:
                yield Effect(domain, side, op)
        elif side == 0 and (change := _change(domain, op, partner, alone=alone)):
            understood = op in covered and partner in covered
            if alone or not understood:
                yield Change(domain, op, partner, change, alone=alone, understood=understood)
    if _may_hide(domain):
        yield Probe(domain)


def _may_hide(domain: Domain) -> bool:
    """Whether ops that both sides hold choose among values, after or around the ones that differ."""
    sides = domain.sides
    choosing = (op for side, op in sides.each_differing() if op not in sides.own[side])
    gated = any(op.kind in ("Where", "If", "Min", "Max", "And", "Or") for op in choosing)
    whole = any(domain.like[key].dtype.kind in "iu" for key in domain.variable)
    computes = any(
        op.kind in ("Add", "Sub", "Mul", "Div", "Pow") or op.kind.startswith("Bit") for _, op in sides.each_own()
    )
    return (gated and not (sides.own[0] and sides.own[1])) or (whole and computes and not domain.reals)


def _change(domain: Domain, ours: Op, theirs: Op, *, alone: bool) -> str | None:
    """What differs between two ops of one kind, in words, unless ordinary trials or the aims at sizes show it."""
    sides, plain = domain.sides, ours.kind in _PLAIN and not ours.domain
    first, second = sides.attributes(0, ours), sides.attributes(1, theirs)
    for name in sorted((first.keys() | second.keys()) - _WITHOUT_EFFECT):
        old, new = ours.get(name), theirs.get(name)
        numbers = [value for value in (old, new) if isinstance(value, float)]
        if first.get(name) == second.get(name) or (len(numbers) == 2 and not really_differs(*map(np.array, numbers))):
            continue
        if not plain or (numbers and alone):
            return f"the other {name} of {theirs}"
    if ours.kind in ("Dropout", "Resize", "Upsample") or (plain and not alone):
        return None
    for slot, (a, b) in enumerate(zip(ours.inputs, theirs.inputs, strict=False)):
        if sides.weight_number(0, a) != sides.weight_number(1, b):
            old, new = sides.constant(0, a), sides.constant(1, b)
            comparable = old is not None and new is not None and (old.shape == new.shape or old.size == new.size == 1)
            real = sides.programs[0].dtypes.get(a) in FLOATS
            reads_rows = slot == 0 and ours.kind in COPYING and not domain.roots(0, *ours.inputs[1:])
            if comparable and not reads_rows and (real or ours.kind not in _SIZED) and really_differs(old, new):
                return f"the other '{b}' of {theirs}"
    return None


def probes(domain: Domain, runs: Sequence[Run], attempt: int, label: str) -> Iterator[Trial]:
    """Trials far from the ordinary ones: other scales and whole numbers first, then mixtures of all so far."""
    numbers = [key for key in domain.variable if domain.like[key].dtype.kind not in "OUS"]
    if attempt == 0 and numbers:
        yield from (scaled(domain, scale) for scale in _PROBE_SCALES if domain.reals)
        for width in (2, 10, 2**10, 2**20):
            changed = {key: np.round(domain.drawn(key, width)) for key in numbers}
            yield Trial(f"whole numbers up to {width}", domain.tensors(changed))
    elif attempt == 1:
        yield from mixtures(domain, runs, numbers, label, 32)


class Probe(Aim):
    """Mixed trials, for a difference that shows only together with something else."""

    required, goal = False, ""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain

    def reached(self, runs: Sequence[Run]) -> bool:
        return False

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        return probes(self.domain, runs, attempt, "mixed values") if attempt or not self.domain.reals else ()


class Effect(Aim):
    """An op that only one side has must change something."""

    def __init__(self, domain: Domain, side: int, op: Op) -> None:
        self.domain, self.side, self.op, self.goal = domain, side, op, f"values that {op} changes"
        names = [op.inputs[0], op.outputs[0]]
        self.watched = ((), names) if side else (names, ())

    def reached(self, runs: Sequence[Run]) -> bool:
        ends = ([run.values[self.side].get(name) for name in self.watched[self.side]] for run in runs)
        return any(result is not None and (given is None or _differ(given, result)) for given, result in ends)

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        return probes(self.domain, runs, attempt, self.goal)


class Change(Aim):
    """Two ops of one kind with another setting or constant.

    If nothing else differs, only a different result settles it, or another aim's proof that the two act alike.
    Else it is enough that the two ops give different results, which the other differences then make up for.
    """

    advice = "Pass inputs= on which it matters, or undo it."

    def __init__(self, domain: Domain, ours: Op, theirs: Op, change: str, *, alone: bool, understood: bool) -> None:
        self.domain, self.alone, self.understood = domain, alone, understood
        self.goal = f"values on which {change} changes the result"
        self.watched = [name for name in ours.outputs if name], [name for name in theirs.outputs if name]

    def reached(self, runs: Sequence[Run]) -> bool:
        pairs = (
            (run.values[0].get(a), run.values[1].get(b)) for run in runs for a, b in zip(*self.watched, strict=False)
        )
        acted = any(a is not None and b is not None and _differ(a, b) for a, b in pairs)
        if self.understood:
            return not acted
        return acted and not self.alone

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        return probes(self.domain, runs, attempt, self.goal)


def _differ(first: Any, second: Any) -> bool:
    return measure.difference(first, second).error > 0

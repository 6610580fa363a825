"""Aim at the scales at which a number that only one side holds comes to matter: an epsilon, a cap, a fill."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import onnx

from surgery.graph.ops import COMPARISONS, names
from surgery.parity.regions.aiming.aim import Aim, Run, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.switches import NO_BOUND
from surgery.parity.regions.aiming.thresholds import NEGLIGIBLE
from surgery.run.inputs.synthetic import SCALES
from surgery.run.program import FLOATS, Op

_MASK = -5e3  # a fill below this stands for minus infinity
_LARGEST = 1e12
# Their numbers have aims of their own, or act alike at every scale.
_WITHOUT_SCALE = COMPARISONS | names(
    "Min Max Clip BatchNormalization Dropout Resize Gemm QuantizeLinear DequantizeLinear NonMaxSuppression"
)


def magnitude_aims(domain: Domain) -> Iterator[Aim]:
    sides = domain.sides
    if not any(sides.own) or not domain.reals:
        return
    held = [{number for op in sides.differing[side] for number in numbers_of(domain, side, op)} for side in (0, 1)]
    only_change = len(sides.own[0]) == len(sides.own[1]) == 1 and sides.partner(0, sides.own[0][0]) is not None
    linear = all(op.kind in ("Mul", "Div", "Conv", "MatMul", "Gemm") for _, op in sides.each_differing())
    scales = set[float]()
    for side, op in sides.each_own():
        for number in numbers_of(domain, side, op) if op.kind not in _WITHOUT_SCALE and not linear else ():
            matched = any(
                math.isclose(1, ratio, rel_tol=1e-3) for o in held[1 - side] for ratio in (number / o, number * o)
            )
            if not matched and (only_change or number > _MASK):
                scales.update(_scales(abs(number), op, NEGLIGIBLE if not only_change else 0.0))
    if scales:
        yield Magnitudes(domain, sorted(scales))


def numbers_of(domain: Domain, side: int, op: Op) -> Iterator[float]:
    """An op's float attributes and small float constants, without zeros and infinities."""
    program = domain.sides.programs[side]
    found = [each.f for each in op.attributes.values() if each.type == onnx.AttributeProto.FLOAT]
    for name in op.inputs:
        if program.dtypes.get(name) in FLOATS and (array := program.constant(name, 4)) is not None:
            found += array.astype(np.float64).ravel().tolist()
    return (number for number in found if 0 < abs(number) < NO_BOUND)


def _scales(size: float, op: Op, smallest: float) -> Iterator[float]:
    """Powers of ten near a number and its root, and for a factor their reciprocals, that ordinary trials leave out."""
    if size < 1e-3:
        yield 0.0
    for power in (1, 0.5, -1, -0.5) if op.kind in ("Mul", "Div") else (1, 0.5):
        scale = 10.0 ** round(power * math.log10(size))
        usual = any(usual / 5 < scale < usual * 5 for usual in SCALES.values()) or 0.01 < scale < 10
        if smallest <= scale <= _LARGEST and not usual:
            yield scale


class Magnitudes(Aim):
    required = False

    def __init__(self, domain: Domain, scales: Sequence[float]) -> None:
        self.domain, self.scales = domain, scales
        self.goal = f"values of size {', '.join(f'{scale:g}' for scale in scales)}"
        self.trials: list[Trial] = []

    def reached(self, runs: Sequence[Run]) -> bool:
        return bool(self.trials) and {run.trial for run in runs}.issuperset(self.trials)

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        if attempt:
            return ()
        self.trials = [scaled(self.domain, scale) for scale in self.scales]
        return self.trials


def scaled(domain: Domain, scale: float) -> Trial:
    """A trial with random values of one size in all real-valued inputs."""
    changed = {}
    for key in domain.reals:
        noise = scale * domain.rng.standard_normal(domain.like[key].shape)
        changed[key] = np.abs(noise) if domain.of_key(key).hull.low >= 0 else noise
    return Trial(f"values of size {scale:g}" if scale else "zeros", domain.tensors(changed))

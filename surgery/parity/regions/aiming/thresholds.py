"""Aim at the values below, at and above each switch of a region."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property, partial
from typing import Any

import numpy as np

from surgery.parity.regions.aiming.aim import Aim, Run, Settled, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.steering import Path, base_run, filled, value_in
from surgery.parity.regions.aiming.switches import NO_BOUND, Switch, switches_of
from surgery.run import measure

NEGLIGIBLE = 1e-10  # a number below this only guards against 0, and a fused op may guard in its own way
_VISIBLE = 1e-3  # of a tensor's largest value: a smaller step past a bound may drown
_ROUNDING = 1e-5


class Place(IntEnum):
    BELOW = -1
    AT = 0
    ABOVE = 1


def threshold_aims(domain: Domain) -> Iterator[Aim]:
    sides = domain.sides
    switches = [(side, each) for side, op in sides.each_op() for each in switches_of(domain, side, op)]
    jumps = [(side, switch) for side, switch in switches if switch.jumps]
    for side, op in sides.each_own():
        if op.kind in ("Floor", "Ceil", "Round") and (step := domain.range(side, op.inputs[0]).step) and step % 1 == 0:
            yield Settled(op)
    for side, switch in switches:
        own = sides.must_reach(side, switch.op) and (switch.op.kind != "Cast" or switch.op in sides.own[side])
        if own or (switch.op.kind != "Cast" and not (side and switch.sample)):
            yield Threshold(domain, side, switch, jumps, own=own)


class Threshold(Aim):
    """Values on both sides of a switch's level, and exactly at it if the op jumps there."""

    def __init__(self, domain: Domain, side: int, switch: Switch, jumps: list[tuple[int, Switch]], own: bool) -> None:
        self.domain, self.side, self.switch, self.jumps, self.own = domain, side, switch, jumps, own
        self.path = Path(domain, side, switch.tensor)
        self.required = own and not switch.sample
        self.covers = () if switch.sample else (switch.op,)
        self.watched = ([], [])
        for where, each in [(side, switch), *(jumps if switch.jumps else ())]:
            self.watched[where].extend([each.tensor, *([each.level] if isinstance(each.level, str) else ())])
        self.watched[side].extend(self.path.watched)
        level = switch.level
        self.level = domain.sides.constant(side, level) if isinstance(level, str) else np.asarray(level)
        places = [Place.BELOW, Place.ABOVE, Place.AT] if switch.jumps else [Place.BELOW, Place.ABOVE]
        self.missing = dict.fromkeys(places if self._is_a_level else (), self._elements)
        self._judged = 0

    @property
    def _is_a_level(self) -> bool:
        if self.level is None or self.switch.jumps:
            return self.level is None or self.level.dtype.kind not in "OUS"
        return bool((np.abs(self.level.astype(np.float64)) < NO_BOUND).any())

    @cached_property
    def _elements(self) -> Any:
        """The elements of the level that have to be passed: each one that differs from the other side's, or any one."""
        if self.level is None or self.level.size == 1 or not self.own or not self._is_a_level:
            return np.array(True)
        sides, op = self.domain.sides, self.switch.op
        partner = sides.partner(self.side, op)
        theirs = (sides.constant(1 - self.side, name) for name in (partner.inputs if partner else ()))
        other = next((each for each in theirs if each is not None and each.shape == self.level.shape), None)
        bounded = (np.abs(self.level.astype(np.float64)) < NO_BOUND) | self.switch.jumps
        return bounded if other is None or np.array_equal(other, self.level) else bounded & (other != self.level)

    @property
    def goal(self) -> str:  # type: ignore[override]
        places = " and ".join(place.name.lower() for place in sorted(self.missing)) or "around"
        if self.level is None:
            return f"values {places} '{self.switch.level}' at {self.switch.op}"
        if not self._is_a_level:
            return ""
        level = f"{float(self.level.item()):.6g}" if self.level.size == 1 else f"each of '{self.switch.level}'"
        return f"values {places} {level} at {self.switch.op}"

    def reached(self, runs: Sequence[Run]) -> bool:
        for run in runs[self._judged :][::-1]:
            if self.missing and (operands := _operands(self.domain, run, self.side, self.switch)):
                for place in list(self.missing):
                    self._strike(place, self._hits(place, *operands))
        self._judged = len(runs)
        for place in list(self.missing):
            self._strike(place, ~self._possible(place))
        return not self.missing

    def _strike(self, place: Place, done: Any) -> None:
        left, done = self.missing[place], np.asarray(done)
        if left.ndim and done.ndim >= left.ndim:
            done = done.any(tuple(range(done.ndim - left.ndim)))
            done = done.any(tuple(axis for axis, size in enumerate(left.shape) if size == 1), keepdims=True)
        self.missing[place] = left & ~(done if left.ndim else done.any())
        if not self.missing[place].any():
            del self.missing[place]

    def _hits(self, place: Place, x: Any, level: Any) -> Any:
        if place is Place.AT:
            return x == level
        beyond = x > level if place is Place.ABOVE else x < level
        if self.switch.jumps or x.dtype.kind != "f" or not beyond.any():
            return beyond
        scale = float(np.abs(x).max(initial=0, where=np.abs(x) < NO_BOUND))
        with np.errstate(all="ignore"):
            if self.required and self.level is not None:
                beyond &= (np.abs(level) < NEGLIGIBLE) | (np.abs(level) >= 10 * _VISIBLE * scale)
            clear = beyond & (np.abs(x - level) >= _VISIBLE * scale)
        if clear.any() or not beyond.any():
            return clear
        bounds = self.domain.range(self.side, self.switch.tensor).hull
        return beyond & np.isclose(x, bounds.high if place is Place.ABOVE else bounds.low, _ROUNDING, 0)

    def _possible(self, place: Place) -> Any:
        """Where the ranges allow a value. It is one truth value unless each element has to be passed."""
        x = self.domain.range(self.side, self.switch.tensor)
        if self.level is None:
            x, level = x.hull, self.domain.range(self.side, self.switch.level).hull
            low, high, found = level.low, level.high, (x.low <= level.high) & (level.low <= x.high)
        else:
            x = x if np.shape(x.low) == np.shape(x.high) == self.level.shape else x.hull
            low = high = self.level.astype(np.float64)
            found = x.holds(low)
        slack = 0 if self.switch.jumps or x.step else 1e-6
        if place is Place.ABOVE:
            found = x.high > low * (1 + slack * np.sign(low))
        elif place is Place.BELOW:
            found = x.low < high * (1 - slack * np.sign(high))
        return np.asarray(found) if self.missing[place].ndim else np.asarray(found).any()

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        base = base_run(self.domain, runs, self.side, self.switch.tensor)
        level = self.level if base is None or self.level is not None else base.values[self.side].get(self.switch.level)
        if base is None or level is None or (attempt > 1 and not self.required):
            return
        if attempt and Place.AT in self.missing and not self._is_exact:
            del self.missing[Place.AT]  # rounding decides whether a computed value lands on it
        left = np.any(np.broadcast_arrays(False, *self.missing.values()), 0)
        level = np.where(left, level.astype(np.float64), np.nan)
        start = self.path.back(level, base)
        if self.path.key is not None and attempt < 3:
            yield from self._placed(start, base, attempt)
        if (self.path.key is None or attempt) and self.missing.keys() - {Place.AT}:
            yield from self._scaled(start, runs)

    @property
    def _is_exact(self) -> bool:
        """Whether the op reads integers, or what the other side has too."""
        sides, name = self.domain.sides, self.switch.tensor
        whole = self.domain.range(self.side, name).step >= 1 and self.path.key is not None
        return whole or (sides.numbers[self.side][name] in sides.numbers[1 - self.side].values())

    def _placed(self, start: Any, base: Run, attempt: int) -> Iterator[Trial]:
        """Trials that put the input at the value that leads to the level, and near it on each side."""
        domain, key, label = self.domain, self.path.key, self.goal
        shape = base.trial.tensors[key].shape
        centre = filled(domain, start, shape, in_place=not (attempt and self.path.moves_elements))
        if np.isnan(centre).any():
            return
        tie = partial(_is_clean_tie, domain, self.jumps)
        if not self.switch.jumps and domain.sides.partner(self.side, self.switch.op) is None:
            centre = np.where(np.abs(centre) < NEGLIGIBLE, 0, centre)
        for middle in (centre, -centre) if self.path.is_even else (centre,):
            with np.errstate(invalid="ignore"):
                reach = np.where(middle == 0, 1, np.abs(middle)) * 10 ** domain.rng.uniform(-2, 0, shape)
            reach = np.nan_to_num(np.maximum(reach, domain.of_key(key).step), posinf=0.0)
            spread = [middle - reach, middle + reach] if self.missing.keys() - {Place.AT} else []
            for values in spread:
                yield Trial(label, domain.tensors({key: values}, base.trial.tensors))
            if self.switch.jumps or not middle.any():
                signed = np.where((middle == 0) & (domain.rng.random(shape) < 0.5), -0.0, middle)
                mixed = np.where(domain.rng.random(shape) < 0.5, signed, base.trial.tensors[key].astype(np.float64))
                for values in (signed, mixed) if signed.size > 1 and self.switch.jumps else (signed,):
                    yield Trial(label, domain.tensors({key: values}, base.trial.tensors), tie=tie)

    def _scaled(self, start: Any, runs: Sequence[Run]) -> Iterator[Trial]:
        """Trials that scale the inputs, from the run that came nearest to the size of the wanted values."""
        domain = self.domain
        keys = [key for key in domain.reals if key in domain.roots(self.side, self.switch.tensor)]
        wanted = float(np.abs(start[np.isfinite(start)]).max(initial=0))
        name = self.path.start
        arrived = ((run, run.values[self.side][name]) for run in runs if name in run.values[self.side])
        sizes = {run: float(np.abs(x[np.isfinite(x)]).max(initial=0)) for run, x in arrived if measure.is_float(x)}
        sizes = {run: size for run, size in sizes.items() if size and not run.trial.tie}
        if not keys or not sizes:
            return
        if wanted < NEGLIGIBLE:
            nearest, factors = max(sizes, key=sizes.__getitem__), [0.0, -1.0, 30.0, -30.0]
        else:
            nearest = min(reversed(sizes), key=lambda run: abs(np.log(sizes[run] / wanted)))
            ratio = wanted / sizes[nearest]
            factors = [4 * ratio, -4 * ratio, ratio / 4, *([2 * ratio**0.5] if abs(np.log10(ratio)) > 1 else ())]
        for factor in factors:
            changed = {key: nearest.trial.tensors[key].astype(np.float64) * factor for key in keys}
            yield Trial(self.goal, domain.tensors(changed, nearest.trial.tensors))


def _operands(domain: Domain, run: Run, side: int, switch: Switch) -> tuple[Any, Any] | None:
    x = run.values[side].get(switch.tensor)
    level = value_in(domain, run, side, switch.level) if isinstance(switch.level, str) else np.asarray(switch.level)
    if x is None or level is None or not x.size or x.dtype.kind in "OUS":
        return None
    if measure.is_float(x):
        x = measure.widen(x)
        return x, level.astype(x.dtype)
    return x, level


def _is_clean_tie(domain: Domain, jumps: list[tuple[int, Switch]], run: Run) -> bool:
    """Whether each value that arrived at a jump is exactly at it or clear of it, so that rounding decided nothing."""
    for side, switch in jumps:
        if (operands := _operands(domain, run, side, switch)) is None or operands[0].dtype.kind != "f":
            continue
        x, level = operands
        if switch.sample:
            level = np.round(x - level) + level
        computed = switch.tensor in domain.sides.programs[side].producers
        with np.errstate(all="ignore"):
            near = (x != level) & (
                np.abs(x - level) <= _ROUNDING * np.maximum(np.abs(level), np.abs(x).max() * computed)
            )
        if computed and near.any():
            return False
    return bool(jumps)

"""Aim boxes at the settings in which two NonMaxSuppression ops differ."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from surgery.parity.regions.aiming.aim import Aim, Run, Settled, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.steering import Path, base_run
from surgery.run.program import Op

_CAP, _OVERLAP, _SCORE = 2, 3, 4  # slots
_MOST_BOXES = 2**13


def box_aims(domain: Domain) -> Iterator[Aim]:
    for op in domain.sides.own[0]:
        partner = domain.sides.partner(0, op) if op.kind == "NonMaxSuppression" else None
        if partner is None or not domain.roots(0, *op.inputs):
            continue
        ours, theirs = _settings(domain, 0, op), _settings(domain, 1, partner)
        if ours is None or theirs is None:
            continue
        if op.get("center_point_box", 0) == partner.get("center_point_box", 0):
            yield Settled(op, partner)
        for slot in (_CAP, _OVERLAP, _SCORE):
            if ours[slot] != theirs[slot]:
                limits = min(ours[slot], theirs[slot]), max(ours[slot], theirs[slot])
                yield Boxes(domain, op, slot, limits, max(ours[_SCORE], theirs[_SCORE]))
        yield Boxes(domain, op, _OVERLAP, (ours[_OVERLAP], 1.0), ours[_SCORE], required=False)


def _settings(domain: Domain, side: int, op: Op) -> dict[int, float] | None:
    found = {_CAP: 0.0, _OVERLAP: 0.0, _SCORE: -np.inf}
    for slot, name in enumerate(op.inputs):
        if slot in found and name:
            if (value := domain.sides.computed_constant(side, name)) is None:
                return None
            found[slot] = float(value.item())
    return found


class Boxes(Aim):
    """Boxes that one setting keeps and the other drops."""

    def __init__(
        self, domain: Domain, op: Op, slot: int, limits: tuple[float, float], least: float, required: bool = True
    ) -> None:
        self.domain, self.op, self.slot, self.limits, self.least = domain, op, slot, limits, least
        self.paths, self.required = [Path(domain, 0, name) for name in op.inputs[:2]], required
        self.watched = ([*op.inputs[:2], op.outputs[0], *(name for path in self.paths for name in path.watched)], ())
        between = f"between {limits[0]:.6g} and {limits[1]:.6g}"
        wanted = {_CAP: f"more than {limits[0]:.0f} boxes to keep", _OVERLAP: f"an overlap {between}"}
        self.goal = f"{wanted.get(slot, f'a score {between}')} at {op}"

    def reached(self, runs: Sequence[Run]) -> bool:
        arrived = [
            run.values[0] for run in runs if run.trial.label == self.goal and self.op.outputs[0] in run.values[0]
        ]
        if any(self._tells_apart(*(values[name] for name in self.op.inputs[:2])) for values in arrived):
            return True
        scores = self.domain.range(0, self.op.inputs[1]).hull
        if self.slot == _SCORE:
            return bool(scores.high <= self.limits[0] or scores.low > self.limits[1])
        return self._most_boxes() <= (self.limits[0] if self.slot == _CAP else 1)

    def _most_boxes(self) -> float:
        dims = self.domain.sides.programs[0].dims(self.op.inputs[1]) or [None]
        picked = max(self.domain.most_selected(path.key) for path in self.paths)
        return dims[-1] if isinstance(dims[-1], int) else picked

    def _tells_apart(self, boxes: Any, scores: Any) -> bool:
        low, high = self.limits
        if self.slot == _SCORE:
            return bool(low < scores.max(initial=-np.inf) <= high)
        corners, scoring = self._corners(boxes[0]), scores[0, 0] > self.least
        if self.slot == _CAP:
            distinct = len(np.unique(corners[scoring, :2], axis=0)) if (corners[:, 2:] > corners[:, :2]).all() else 0
            return distinct > low
        return len(corners) > 1 and bool(scoring[:2].all()) and low < _overlap(*corners[:2]) <= high

    def _corners(self, boxes: Any) -> Any:
        if not self.op.get("center_point_box", 0):
            return boxes
        return np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        domain, keys = self.domain, [path.key for path in self.paths]
        base = base_run(domain, runs, 0, self.op.inputs[1])
        if attempt or base is None or None in keys or keys[0] == keys[1] or self.op.inputs[1] not in base.values[0]:
            return
        batch, classes, had = base.values[0][self.op.inputs[1]].shape
        count = max(had, int(min(self.limits[0] + 1 if self.slot == _CAP else 2, self._most_boxes(), _MOST_BOXES)))
        boxes = np.broadcast_to(self._boxes(count), (batch, count, 4))
        scores = np.broadcast_to(self._scores(count), (batch, classes, count))
        changed = {}
        for path, wanted, name in zip(self.paths, (boxes, scores), self.op.inputs, strict=False):
            like, usual = base.trial.tensors[path.key], base.values[0][name]
            if like.size != usual.size or not like.size:
                return
            order = [axis for op, _ in path.steps if op.kind == "Transpose" for axis in [op.get("perm")]]
            values = path.back(wanted, base)
            for perm in order:
                values = values.transpose(np.argsort(perm)) if perm and len(perm) == values.ndim else values
            axis = max((index for index, size in enumerate(like.shape) if size == had), default=0)
            axis = like.ndim - 2 if name == self.op.inputs[0] and not order and like.ndim > 1 else axis
            changed[path.key] = values.reshape([-1 if index == axis else size for index, size in enumerate(like.shape)])
        yield Trial(self.goal, domain.tensors(changed, base.trial.tensors))

    def _boxes(self, count: int) -> Any:
        """Squares on a grid, apart from each other but for the second, which may be laid over the first."""
        bounds = self.domain.range(0, self.op.inputs[0]).hull
        across = int(np.ceil(np.sqrt(count)))
        start = max(bounds.low, 0.0)
        cell = min(bounds.high - start, 40.0 * across) / across
        first = start + cell * np.stack(np.divmod(np.arange(count), across), 1)
        size = np.full((count, 2), cell / 2)
        if self.slot == _OVERLAP and count > 1:
            first[1], size[1, 1] = first[0], size[1, 1] * sum(self.limits) / 2
        return np.concatenate(
            [first + size / 2, size] if self.op.get("center_point_box", 0) else [first, first + size], 1
        )

    def _scores(self, count: int) -> Any:
        """Falling scores: between the two thresholds if these differ, else above them."""
        bounds = self.domain.range(0, self.op.inputs[1]).hull
        low, high = self.limits if self.slot == _SCORE else (self.least, np.inf)
        low = max(low, bounds.low) if np.isfinite(max(low, bounds.low)) else min(high, 1.0) - 1
        high = min(high, bounds.high, low + max(1 - low, abs(low)))
        return np.linspace(high, low, count + 2)[1:-1]


def _overlap(first: Any, second: Any) -> float:
    shared = np.prod(np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]), 0))
    total = np.prod(first[2:] - first[:2]) + np.prod(second[2:] - second[:2]) - shared
    return float(shared / total) if total > 0 else 0.0

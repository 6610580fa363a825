"""Aim a row at each leaf of a tree ensemble that the other side lacks, or reaches by other splits."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
import onnx

from surgery.parity.regions.aiming.aim import Aim, Run, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.steering import Path, base_run, portions
from surgery.run.program import Op

_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")  # in the order of TreeEnsemble's numbers
_TESTS = dict(zip(_MODES, (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal), strict=False))
_STRUCTURE = ("nodes_", "target_", "class_", "leaf_", "tree_roots", "membership_")
_LEAVES_AT_ONCE = 2**11


@dataclass(frozen=True)
class _Split:
    feature: int
    mode: str
    value: Any  # a tuple for MEMBER
    takes_missing: bool

    def passes(self, column: Any) -> Any:
        with np.errstate(invalid="ignore"):
            result = np.isin(column, self.value) if self.mode == "MEMBER" else _TESTS[self.mode](column, self.value)
        return result | (np.isnan(column) & self.takes_missing)


@dataclass(frozen=True)
class _Leaf:
    path: tuple[tuple[_Split, bool], ...]
    weights: Hashable


def tree_aims(domain: Domain) -> Iterator[Aim]:
    sides = domain.sides
    for side, op in sides.each_own():
        if op.kind.startswith("TreeEnsemble") and domain.roots(side, op.inputs[0]):
            leaves, partner = Counter(_leaves(op)), sides.partner(side, op)
            comparable = partner is not None and _settings(domain, side, op) == _settings(domain, 1 - side, partner)
            if partner and comparable:
                leaves -= Counter(_leaves(partner))
            yield Leaves(domain, side, op, list(leaves), understood=comparable or not partner)


def _settings(domain: Domain, side: int, op: Op) -> dict[str, bytes]:
    return {name: value for name, value in domain.sides.attributes(side, op).items() if not name.startswith(_STRUCTURE)}


def _listed(op: Op, name: str) -> list[Any]:
    value = op.get(name, op.get(f"{name}_as_tensor", []))
    return list(onnx.numpy_helper.to_array(value).tolist() if isinstance(value, onnx.TensorProto) else value)


def _leaves(op: Op) -> Iterator[_Leaf]:
    splits, ends, roots = (_indexed if op.kind == "TreeEnsemble" else _by_tree)(op)
    stack: list[tuple[Hashable, tuple[tuple[_Split, bool], ...]]] = [(root, ()) for root in roots]
    while stack:
        node, path = stack.pop()
        if node in splits and len(path) <= len(splits):
            split, yes, no = splits[node]
            stack += [(yes, (*path, (split, True))), (no, (*path, (split, False)))]
        else:
            yield _Leaf(path, tuple(sorted(ends.get(node, ()))))


_Nodes = tuple[dict[Hashable, tuple[_Split, Hashable, Hashable]], dict[Hashable, list[Any]], list[Hashable]]


def _by_tree(op: Op) -> _Nodes:
    """The splits, the weights of each leaf and the roots of a TreeEnsembleRegressor or TreeEnsembleClassifier."""
    columns = ("treeids", "nodeids", "featureids", "modes", "values", "truenodeids", "falsenodeids")
    missing = _listed(op, "nodes_missing_value_tracks_true")
    splits, ends, roots = {}, defaultdict[Hashable, list[Any]](list), dict[int, Hashable]()
    rows = zip(*(_listed(op, f"nodes_{column}") for column in columns), strict=False)
    for index, (tree, node, feature, mode, value, yes, no) in enumerate(rows):
        roots.setdefault(tree, (tree, node))
        if mode != b"LEAF":
            split = _Split(feature, mode.decode().removeprefix("BRANCH_"), value, bool(missing and missing[index]))
            splits[tree, node] = split, (tree, yes), (tree, no)
    kind = "class" if op.kind.endswith("Classifier") else "target"
    weights = (_listed(op, f"{kind}_{column}") for column in ("treeids", "nodeids", "ids", "weights"))
    for tree, node, target, weight in zip(*weights, strict=False):
        ends[tree, node].append((target, weight))
    return splits, ends, list(roots.values())  # type: ignore[return-value]


def _indexed(op: Op) -> _Nodes:
    """The same of a TreeEnsemble, whose nodes and leaves are numbered through."""
    columns = ("featureids", "modes", "splits", "trueleafs", "truenodeids", "falseleafs", "falsenodeids")
    missing, members = _listed(op, "nodes_missing_value_tracks_true"), iter(_listed(op, "membership_values"))
    splits = {}
    rows = zip(*(_listed(op, f"nodes_{column}") for column in columns), strict=False)
    for index, (feature, mode, value, yes_ends, yes, no_ends, no) in enumerate(rows):
        if _MODES[mode] == "MEMBER":
            value = tuple(takewhile(lambda member: not np.isnan(member), members))
        split = _Split(feature, _MODES[mode], value, bool(missing and missing[index]))
        splits[0, index] = split, (yes_ends, yes), (no_ends, no)
    weights = zip(_listed(op, "leaf_targetids"), _listed(op, "leaf_weights"), strict=False)
    ends = {(1, index): [weight] for index, weight in enumerate(weights)}
    return splits, ends, [(0, root) for root in _listed(op, "tree_roots")]  # type: ignore[return-value]


class Leaves(Aim):
    """For each leaf, rows that lead to it, with values at each of its splits, beside them and further off."""

    def __init__(self, domain: Domain, side: int, op: Op, leaves: list[_Leaf], understood: bool) -> None:
        self.domain, self.side, self.op, self.missing, self.tensor = domain, side, op, leaves, op.inputs[0]
        self.path, self.covers = Path(domain, side, self.tensor), (op,) if understood else ()
        self.watched = ((), [self.tensor, *self.path.watched]) if side else ([self.tensor, *self.path.watched], ())
        self.goal = f"each differing leaf of {op}"

    def reached(self, runs: Sequence[Run]) -> bool:
        arrived = [run.values[self.side][self.tensor] for run in runs if self.tensor in run.values[self.side]]
        aimed = [run for run in runs if run.trial.tie and self.tensor in run.values[self.side]]
        if not aimed and self.path.key is not None:  # a row inside a leaf does not show where its splits lie
            return not self.missing
        if arrived:
            rows = np.concatenate([x.reshape(-1, x.shape[-1]) for x in arrived]).astype(np.float64)
            dtype = arrived[0].dtype
            self.missing = [leaf for leaf in self.missing if not _holds_any(leaf, rows) and self._choices(leaf, dtype)]
        return not self.missing

    def _choices(self, leaf: _Leaf, dtype: Any) -> dict[int, Any] | None:
        """For each feature on a leaf's path, values that pass its splits, in order. None if a feature has none."""
        by_feature = defaultdict(list)
        for split, outcome in leaf.path:
            by_feature[split.feature].append((split, outcome))
        bounds, found = self.domain.range(self.side, self.tensor).hull, {}
        for feature, tests in by_feature.items():
            levels = np.unique(np.concatenate([np.ravel(split.value) for split, _ in tests])).astype(np.float64)
            exact = levels.astype(dtype)
            beside = [np.nextafter(exact, dtype.type(end)) for end in (-np.inf, np.inf)] if dtype.kind == "f" else []
            between = (levels[1:] + levels[:-1]) / 2
            far = [np.floor(levels) - 1, np.ceil(levels) + 1, levels - np.abs(levels), levels + np.abs(levels)]
            values = np.unique(np.concatenate([exact, *beside, between, *far]).astype(dtype)).astype(np.float64)
            values = values[bounds.holds(values)]
            if dtype.kind == "f" and any(split.takes_missing for split, _ in tests):
                values = np.append(values, np.nan)
            for split, outcome in tests:
                values = values[split.passes(values) == outcome]
            if not values.size:
                return None
            found[feature] = values
        return found or {0: np.zeros(1)}

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        domain, key, base = self.domain, self.path.key, base_run(self.domain, runs, self.side, self.tensor)
        if key is None or base is None or self.tensor not in base.values[self.side]:
            return
        usual, like = base.values[self.side][self.tensor], base.trial.tensors[key]
        leaves = self.missing[: _LEAVES_AT_ONCE * 4**attempt]
        rows = np.array(
            [row for leaf in leaves for row in self._rows(leaf, usual)] or usual.reshape(-1, usual.shape[-1])
        )
        starts = self.path.back(rows, base)
        if like.shape[-1:] != starts.shape[-1:]:
            return
        grows = like.ndim == 2 and len(domain.like) == 1 and domain.can_grow(key, 0)
        for values in [starts] if grows else portions(starts, like.shape):
            yield Trial(self.goal, domain.tensors({key: values}, base.trial.tensors), tie=self._is_exact)

    def _rows(self, leaf: _Leaf, usual: Any) -> Iterator[Any]:
        choices = self._choices(leaf, usual.dtype) or {}
        for place in range(max(map(len, choices.values()), default=0)):
            row = usual.reshape(-1, usual.shape[-1])[0].astype(np.float64)
            for feature, values in choices.items():
                row[feature] = values[min(place, len(values) - 1)]
            yield row

    def _is_exact(self, run: Run) -> bool:
        """Whether both sides compare the very same numbers with their splits."""
        numbers = self.domain.sides.numbers
        return numbers[self.side][self.tensor] in numbers[1 - self.side].values()


def _holds_any(leaf: _Leaf, rows: Any) -> bool:
    chosen = np.arange(len(rows))
    for split, outcome in leaf.path:
        chosen = chosen[split.passes(rows[chosen, split.feature]) == outcome]
    return bool(chosen.size)

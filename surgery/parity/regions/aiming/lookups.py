"""Aim at the ids and categories that two tables answer differently, or that one of them lacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from surgery.parity.regions.aiming.aim import Aim, Run, Settled, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.steering import MOST_TRIALS, Path, base_run, portions
from surgery.run.program import Op

# For each op, the slots of its ids and of the table that they index.
_TABLE_SLOTS = {
    "Gather": ((1, 0),),
    "GatherElements": ((1, 0),),
    "GatherND": ((1, 0),),
    "GatherBlockQuantized": ((1, 0),),
    "ArrayFeatureExtractor": ((1, 0),),
    "EmbedLayerNormalization": ((0, 2), (1, 4), (8, 3)),
    "RotaryEmbedding": ((3, 1), (3, 2), (1, 2), (1, 3)),
}
_ENCODERS = ("LabelEncoder", "CategoryMapper", "OneHotEncoder")
_LONG_LIST = 16  # trials: a longer list of ids goes into one longer input, where the model takes one


def lookup_aims(domain: Domain) -> Iterator[Aim]:
    for side, op in domain.sides.each_op():
        own = domain.sides.must_reach(side, op)
        if op.kind in _TABLE_SLOTS:
            yield from _table_aims(domain, side, op)
        elif (
            op.kind in _ENCODERS and domain.roots(side, op.inputs[0]) and (keys := _keys(domain, side, op)) is not None
        ):
            yield EachValue(domain, side, op, op.inputs[0], keys, "key", required=own)
        elif op.kind == "Equal" and own and domain.roots(side, *op.inputs):
            for tensor, other in (op.inputs, op.inputs[::-1]):
                if (text := domain.sides.constant(side, other)) is not None and text.dtype.kind in "OUS":
                    yield EachValue(domain, side, op, tensor, _texts(text.ravel()), "text", required=True)


def _table_aims(domain: Domain, side: int, op: Op) -> Iterator[Aim]:
    program = domain.sides.programs[side]
    for ids_slot, slot in _TABLE_SLOTS[op.kind]:
        ids, name = (op.inputs[each] if each < len(op.inputs) else "" for each in (ids_slot, slot))
        is_id = ids in program.dtypes and program.dtypes[ids].is_integer()
        if not name or (ids in program.dtypes and not is_id) or not domain.roots(side, ids) or domain.roots(side, name):
            continue
        if _both_hold(domain, side, name) or (table := domain.sides.computed_constant(side, name)) is None:
            continue
        axis = -1 if op.kind == "ArrayFeatureExtractor" else op.get("axis", op.get("gather_axis", 0))
        rows = _differing_rows(domain, side, np.moveaxis(table, axis, 0), axis)
        if side and (partner := domain.sides.partner(side, op)):  # the original refuses an id beyond its own table
            rows = rows[rows < (domain.sides.programs[0].dims(partner.inputs[slot]) or table.shape)[axis]]
        aim = EachValue(domain, side, op, ids, rows, "row", required=True, table=(name, table.shape[axis]))
        yield aim if rows.size else Settled(op)


def _both_hold(domain: Domain, side: int, name: str) -> bool:
    numbers = domain.sides.numbers
    return numbers[side][name] in numbers[1 - side].values()


def _differing_rows(domain: Domain, side: int, table: Any, axis: int) -> Any:
    """The rows that differ from those of the other side's table, most different first. All, if it has no such table."""
    sides, other = domain.sides, 1 - side
    lookups = [op for op in sides.differing[other] if op.kind in _TABLE_SLOTS]
    names = [op.inputs[slot] for op in lookups for _, slot in _TABLE_SLOTS[op.kind] if slot < len(op.inputs)]
    tables = (sides.computed_constant(other, name) for name in names if name and not _both_hold(domain, other, name))
    alike = [np.moveaxis(each, axis, 0) for each in tables if each is not None and each.ndim == table.ndim]
    gaps = [_gaps(table, each) for each in alike if each.shape[1:] == table.shape[1:] and each.dtype == table.dtype]
    if not gaps:
        return np.arange(len(table))
    gap = min(gaps, key=np.count_nonzero)
    return np.argsort(-gap, kind="stable")[: np.count_nonzero(gap)]


def _gaps(ours: Any, theirs: Any) -> Any:
    common, gaps = min(len(ours), len(theirs)), np.full(len(ours), np.inf)
    ours, theirs = (table[:common].reshape(common, -1) for table in (ours, theirs))
    gaps[:common] = (ours != theirs).any(1)
    if ours.dtype.kind == "f":
        rows = np.flatnonzero(gaps[:common])
        with np.errstate(all="ignore"):
            gaps[rows] = np.nan_to_num(np.abs(ours[rows] - theirs[rows]).max(1, initial=0), nan=np.inf)
    return gaps


def _texts(values: Iterable[Any]) -> Any:
    return np.array([each.decode(errors="replace") if isinstance(each, bytes) else each for each in values], object)


def _keys(domain: Domain, side: int, op: Op) -> Any:
    """An encoder's keys and one that it does not know, with those first that the other side encodes otherwise."""
    program = domain.sides.programs[side]
    reads_text = program.dtypes.get(op.inputs[0], onnx.TensorProto.STRING) == onnx.TensorProto.STRING
    ours = _mapping(op, reads_text)
    theirs = _mapping(partner, reads_text) if (partner := domain.sides.partner(side, op)) else {}
    keys = sorted(ours, key=lambda key: ours[key] == theirs.get(key))
    if not keys:
        return None
    if isinstance(keys[0], bytes):
        return _texts([max([*keys, *theirs], key=len) + b"?", *keys])
    return np.array([np.nanmax([*keys, *theirs]) + 1, *keys])


def _mapping(op: Op, reads_text: bool) -> dict[Any, Any]:
    def listed(prefix: str) -> list[Any]:
        found: Any = next((op.get(name) for name in op.attributes if name.startswith(prefix)), [])
        if isinstance(found, onnx.TensorProto):
            return list(found.string_data) or onnx.numpy_helper.to_array(found).tolist()
        return list(found)

    if op.kind == "CategoryMapper":
        texts, numbers = listed("cats_strings"), listed("cats_int64s")
        return dict(zip(*((texts, numbers) if reads_text else (numbers, texts)), strict=False))
    keys = listed("keys_") or listed("cats_") or listed("classes_")
    return dict(zip(keys, listed("values_") or range(len(keys)), strict=False))


class EachValue(Aim):
    """Every one of some values at a tensor, as far as the model can produce it there."""

    def __init__(
        self,
        domain: Domain,
        side: int,
        op: Op,
        tensor: str,
        values: Any,
        noun: str,
        *,
        required: bool,
        table: tuple[str, int] | None = None,
    ) -> None:
        self.domain, self.side, self.tensor, self.required, self.table = domain, side, tensor, required, table
        self.missing, self.path = values, Path(domain, side, tensor)
        self.by_place = op.kind in ("GatherElements", "GatherND")  # an id's place picks the element too
        self.covers = () if self.by_place else (op,)
        self.noun, self.place = noun, f"of '{table[0]}'" if table else f"at {op}"
        self.watched = ((), [tensor, *self.path.watched]) if side else ([tensor, *self.path.watched], ())
        self.goal = self._named(values)

    def _named(self, values: Any) -> str:
        more = f" and {len(values) - 1:,} more" if len(values) > 1 else ""
        return f"{self.noun} {values[:1].tolist()[0]!r}{more} {self.place}" if len(values) else ""

    def reached(self, runs: Sequence[Run]) -> bool:
        arrived = [x.ravel() for run in runs if (x := run.values[self.side].get(self.tensor)) is not None]
        arrived = [x for x in arrived if not self.by_place or len(np.unique(x)) == 1]
        seen = np.concatenate(arrived) if arrived else self.missing[:0]
        if self.missing.dtype.kind == "O":
            known = set(seen.tolist())
            self.missing = self.missing[[value not in known for value in self.missing]]
        else:
            seen = np.where(seen < 0, seen + self.table[1], seen) if self.table else seen
            self.missing = self.missing[~np.isin(self.missing.astype(seen.dtype), seen)]
            self.missing = self.missing[self._possible(runs)] if self.missing.size else self.missing
        self.goal = self._named(self.missing) or self.goal
        return not self.missing.size

    def _possible(self, runs: Sequence[Run]) -> Any:
        possible = self.domain.range(self.side, self.tensor).hull.holds(self.missing)
        if self.path.key is not None and self.path.is_one_to_one and runs:
            possible &= self.domain.of_key(self.path.key).hull.holds(self.path.back(self.missing, runs[0]))
        return possible | (
            np.isnan(self.missing) & all(not np.isnan(r.values[self.side].get(self.tensor, 0)).any() for r in runs)
        )

    def propose(self, runs: Sequence[Run], attempt: int) -> Iterable[Trial]:
        domain, key, base = self.domain, self.path.key, base_run(self.domain, runs, self.side, self.tensor)
        if base is None or (attempt and not self.required):
            return
        if key is None:
            yield from self._searched(attempt)
            return
        shape, starts = base.trial.tensors[key].shape, self.path.back(self.missing, base)
        if starts.dtype.kind == "f" and not np.isnan(self.missing).any():
            starts = starts[~np.isnan(starts)]
        if self.by_place or (attempt and self.path.moves_elements):  # not each element counts, so all get one value
            arrays = [np.full(shape, value) for value in starts.ravel()[:MOST_TRIALS]]
        else:
            arrays = list(portions(starts, shape))
        if attempt == 1 and len(arrays) > _LONG_LIST and len(domain.like) == 1 and shape and domain.can_grow(key, 0):
            arrays = [np.resize(starts, (-(-starts.size // int(np.prod(shape[1:]))), *shape[1:]))]
        label = self._named(self.missing)
        for values in arrays[: None if attempt else _LONG_LIST]:
            yield Trial(label, domain.tensors({key: values}, base.trial.tensors))

    def _searched(self, attempt: int) -> Iterator[Trial]:
        """Random inputs, for ids that are computed, as by an ArgMax."""
        domain = self.domain
        keys = [key for key in domain.variable if key in domain.roots(self.side, self.tensor)]
        keys = [key for key in keys if domain.like[key].dtype.kind not in "OUS"]
        for _ in range(_LONG_LIST * 2**attempt if keys else 0):
            yield Trial(self.goal, domain.tensors({key: domain.drawn(key) for key in keys}))

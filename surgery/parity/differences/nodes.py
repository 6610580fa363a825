"""The differences in ops, attributes, weights and wiring, also inside subgraphs and functions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import zip_longest
from typing import Literal

import numpy as np

from surgery.parity.align.keys import commutes
from surgery.parity.align.spelling import is_copy, settings, source_of
from surgery.parity.differences.counterparts import Counterparts
from surgery.parity.differences.difference import Difference, Kind
from surgery.parity.differences.tensors import clipped, tensor_change
from surgery.run.program import Op

_SHOWN_ITEMS = 8


class NodeDifferences:
    def __init__(self, counterparts: Counterparts) -> None:
        self.pairs = counterparts
        self.before, self.after = counterparts.before, counterparts.after

    def __iter__(self) -> Iterator[Difference]:
        """Removed ops, then added and changed ones in the edited program's order, then outputs."""
        old, new = self.before.program, self.after.program
        for op in old.all_ops:
            if op not in self.pairs.edited and not is_copy(op):
                yield self._at(op, None, Kind.OP, "removed", change="removed")
        for op in new.all_ops:
            if original := self.pairs.originals.get(op):
                yield from self._between(original, op)
            elif not is_copy(op):
                yield self._at(None, op, Kind.OP, "added", change="added")
        for name in dict.fromkeys(new.outputs):
            if name in old.outputs and (found := self._operand(name, name)):
                yield Difference(found[0], "changed", f"the output '{name}'{found[1]}", name, rows=found[2])

    def _between(self, old: Op, new: Op) -> Iterator[Difference]:
        if not set(self.before.keys(old, self.pairs.matcher.classes)).isdisjoint(
            self.after.keys(new, self.pairs.classes)
        ):
            return
        ours, theirs = self.before.form(old), self.after.form(new)
        if any(bool(a) != bool(b) for a, b in zip_longest(ours.operands, theirs.operands)):
            ours, theirs = self.before.forms[old][-1], self.after.forms[new][-1]
        if ours.meaning != theirs.meaning:
            yield self._at(old, new, Kind.OP, "it has another definition or number of outputs")
        was, now = settings(old, ours), settings(new, theirs)
        for name in sorted(was.keys() | now.keys()):
            if was.get(name) != now.get(name):
                text = _setting_change(was.get(name), now.get(name))
                yield self._at(old, new, Kind.ATTRIBUTE, f"{name}: {text}", name)
        operands = enumerate(self._operands(old, new, ours.operands, theirs.operands))
        places = [(f"input {index}", a or b, a, b) for index, (a, b) in operands]
        for key in sorted(old.bodies.keys() & new.bodies.keys()):
            results = enumerate(zip_longest(old.bodies[key].outputs, new.bodies[key].outputs, fillvalue=""))
            places += [(f"output {index} of {key}", f"{key}[{index}]", a, b) for index, (a, b) in results]
        for label, subject, a, b in places:
            if found := self._operand(a, b):
                yield self._at(old, new, found[0], f"{label}{found[1]}", subject, rows=found[2])

    def _operands(self, old: Op, new: Op, ours: tuple[str, ...], theirs: tuple[str, ...]) -> list[tuple[str, str]]:
        pairs = list(zip_longest(ours, theirs, fillvalue=""))
        if not (commutes(old) and commutes(new)):
            return pairs
        crossed = list(zip(ours, theirs[::-1], strict=True))
        return max(pairs, crossed, key=lambda order: sum(self._same(a, b) for a, b in order))

    def _same(self, a: str, b: str) -> bool:
        return self.pairs.classes.get(b, -1) == self.pairs.matcher.classes.get(a)

    def _operand(self, a: str, b: str) -> tuple[Kind, str, tuple[int, ...]] | None:
        """How a tensor differs from the one that the original has in its place, as the end of a phrase.

        None if they are the same, or if an op that was added or removed makes the difference.
        """
        if not a or not b:
            kind = Kind.WEIGHT if a in self.before.constants or b in self.after.constants else Kind.WIRING
            return (kind, " is now left out" if a else " is now given", ()) if a or b else None
        old, new = self.before.program, self.after.program
        a, b = source_of(old, a), source_of(new, b)
        if self._same(a, b):
            return None
        if a in self.before.constants and b in self.after.constants:
            change = tensor_change(old.weights[a], new.weights[b])
            return (Kind.WEIGHT, *change) if change else None
        ours, theirs = old.producers.get(a), new.producers.get(b)
        if (ours and ours not in self.pairs.edited) or (theirs and theirs not in self.pairs.originals):
            return None
        if a == b and a in old.weights and b in new.weights:
            return None  # an input with a default became a weight or the reverse, which the interface tells
        if (
            ours
            and theirs
            and self.pairs.originals[theirs] is ours
            and ours.outputs.index(a) == theirs.outputs.index(b)
        ):
            return None
        return Kind.WIRING, f" is now '{b}', and was '{a}'", ()

    def _at(
        self,
        old: Op | None,
        new: Op | None,
        kind: Kind,
        text: str,
        subject: str = "",
        *,
        change: Literal["added", "removed", "changed"] = "changed",
        rows: tuple[int, ...] = (),
    ) -> Difference:
        op = old or new
        assert op
        place = str(op)
        while op in self.pairs.holders and not (op.call and not self.pairs.holders[op][0].call):
            op, key = self.pairs.holders[op]
            place += f" in {key} of {op}"
        nodes = old.node if old else "", new.node if new else ""
        return Difference(kind, change, text, subject, place, *nodes, rows, ops=(old, new))


def _setting_change(old: Hashable, new: Hashable) -> str:
    if isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new) > _SHOWN_ITEMS:
        places = [index for index, (a, b) in enumerate(zip(old, new, strict=True)) if a != b]
        first = f"item {places[0]}, {_item(old[places[0]])} → {_item(new[places[0]])}"
        return f"{first}, and {len(places) - 1:,} more" if len(places) > 1 else first
    was, now = _setting(old), _setting(new)
    return "other values" if was == now else f"{was} → {now}"


def _setting(value: Hashable) -> str:
    if value is None:
        return "unset"
    if not isinstance(value, tuple):
        return str(value)
    if len(value) > _SHOWN_ITEMS:
        return f"{len(value):,} items"
    return ", ".join(map(_item, value)) or "none"


def _item(item: object) -> str:
    if isinstance(item, bytes):
        return clipped(item.decode(errors="replace"))
    with np.errstate(over="ignore"):
        return str(np.float32(item)) if isinstance(item, float) and float(np.float32(item)) == item else str(item)

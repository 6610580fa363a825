"""Pair the tensors of two programs by structure and by value. Names count only as a last hint.

Tensors get class numbers. The same op on the same classes gives the same class, which needs no check, and so do the
keys of `proofs`. Any other pairing is a *cut*: a claim that the regions leading up to the two tensors agree.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

import numpy as np

from surgery.graph.ops import COMMUTATIVE
from surgery.parity.align.keys import KeyedProgram, constant_keys
from surgery.parity.align.proofs import Proofs
from surgery.parity.align.spelling import is_copy, source_of
from surgery.run.measure import Array
from surgery.run.program import Op, Program
from surgery.run.sketches import Sketches, distance, distances

Pair = tuple[str, str]

_SHORTLIST = 200
_NEAR, _FAR = 1e-3, 0.2  # how far apart two tensors may be, at least and at most, to be paired by value
_NEAR_IN_HALVES = 0.05


@dataclass
class Pairing:
    classes: dict[str, int]  # of the edited program's tensors that have a partner
    cuts: list[Pair] = field(default_factory=list)
    by_value: set[Pair] = field(default_factory=set)
    twins: dict[Op, Op] = field(default_factory=dict)  # edited op: the original's that does the same
    settled: dict[int, int] = field(default_factory=dict)  # class: how far into the edited program it got a partner
    drift: dict[str, float] = field(default_factory=dict)  # of each paired tensor of the edited program


class Matcher:
    """Numbers the original's tensors once, and pairs the edited program's with them as often as asked."""

    def __init__(self, before: Program, after: Program) -> None:
        ours, theirs = constant_keys(before, after)
        self.before, self.after = KeyedProgram(before, ours), KeyedProgram(after, theirs)
        self.hints: dict[str, str] = {}
        self._by_form: dict[Hashable, tuple[list[str], Array]] = {}
        self._nearest: dict[str, list[tuple[float, str]]] = {}
        self._number()

    def use(self, before: Sketches, after: Sketches) -> None:
        """Take values into account from now on."""
        self.before.sketches, self.after.sketches = before, after
        self._number()
        by_form: dict[Hashable, list[str]] = {}
        for names in self.members.values():
            if name := next((name for name in names if name in before.samples), None):
                by_form.setdefault(before.form(name), []).append(name)
        self._by_form = {form: (names, np.stack([before.samples[n] for n in names])) for form, names in by_form.items()}
        self.hints, self._nearest = self._hints(), {}

    def _number(self) -> None:
        side = self.before
        self.table: dict[Hashable, int] = {}
        self.ops: dict[Hashable, list[Op]] = {}  # the original's, by what they compute
        self.classes = {name: self._new(("input", name)) for name in side.program.inputs}
        self.classes |= {name: self._new(("constant", found)) for name, found in side.constants.items()}
        proofs = Proofs(side.program, side.sketches, self.classes)
        proofs.learn(side.program.inputs)
        for op, depth in side.events(side.program.ops):
            if depth:
                entries = {name: self._new(key) for name, key in side.entries(op, depth, self.classes)}
                self.classes |= entries
                proofs.learn(entries)
                continue
            keys = side.keys(op, self.classes) or [op]
            for key in keys:
                self.ops.setdefault(key, []).append(op)
            for index, name in enumerate(op.outputs):
                if name:
                    known = [*((key, index) for key in keys), *proofs.keys(op, name)]
                    number = self._class_of(op, known, proofs)
                    self.classes[name] = self._new(known[0]) if number is None else number
                    self.table |= {key: self.classes[name] for key in known if key not in self.table}
            proofs.learn(op.outputs)
        self.members: dict[int, list[str]] = {}
        for name, number in self.classes.items():
            self.members.setdefault(number, []).append(name)

    def _new(self, key: Hashable) -> int:
        return self.table.setdefault(key, len(self.table))

    def _class_of(self, op: Op, keys: list[Hashable], proofs: Proofs) -> int | None:
        number = next((self.table[key] for key in keys if key in self.table), None)
        if is_copy(op) or (number is None and proofs.changes_nothing(op)):
            return proofs.classes.get(op.inputs[0])
        return number

    def pair(self, banned: Collection[Pair] = ()) -> Pairing:
        """Give each tensor of the edited program its partner in the original, avoiding the `banned` pairs."""
        side, found = self.after, Pairing({})
        known = [(name, ("input", name)) for name in side.program.inputs]
        for name, given in (*known, *((name, ("constant", digest)) for name, digest in side.constants.items())):
            self._adopt(found, name, self.table.get(given), -1)
        proofs = Proofs(side.program, side.sketches, found.classes)
        proofs.learn(side.program.inputs)
        inherited: dict[str, float] = {}
        for op, depth in side.events(side.program.ops):
            position = side.program.positions[op]
            if depth:
                for name, entry in side.entries(op, depth, found.classes):
                    self._adopt(found, name, self.table.get(entry), -1)
                    proofs.learn([name])
                continue
            keys = side.keys(op, found.classes)
            if twins := next((self.ops[key] for key in keys if key in self.ops), None):
                found.twins[op] = twins[0]
            upstream = max((found.drift.get(name, inherited.get(name, 0.0)) for name in op.inputs), default=0.0)
            for index, name in enumerate(op.outputs):
                if not name:
                    continue
                number = self._class_of(op, [*((key, index) for key in keys), *proofs.keys(op, name)], proofs)
                if number is None and (partner := self._partner(found, name, upstream, banned)):
                    found.cuts.append((partner, name))
                    number = self.classes[partner]
                self._adopt(found, name, number, position)
                inherited[name] = upstream
            proofs.learn(op.outputs)
        return found

    def outputs_agree(self, found: Pairing) -> bool:
        outputs = zip(self.before.program.outputs, self.after.program.outputs, strict=True)
        return all(found.classes.get(b) == self.classes[a] for a, b in outputs)

    def _adopt(self, found: Pairing, name: str, number: int | None, position: int) -> None:
        if number is None or number not in self.members:
            return
        found.classes[name] = number
        found.settled.setdefault(number, position)
        before, after = self.before.sketches, self.after.sketches
        if before and after and name in self.after.program.activations:
            if name not in after.forms and self.members[number][0] in before.forms:
                found.drift[name] = 0.0  # not run, since all that leads to it is the same
            gaps = (distance(before, partner, after, name) for partner in self.members[number])
            if (gap := next((gap for gap in gaps if gap is not None), None)) is not None:
                found.drift[name] = gap

    def near(self, upstream: float) -> float:
        """How far apart two tensors may be and still be the same, given how far apart their inputs are."""
        if self.before.program.quantises:
            return _FAR
        least = _NEAR_IN_HALVES if self.before.program.has_halves else _NEAR
        return min(max(least, 30 * upstream), _FAR)

    def meets(self, name: str, near: float) -> bool:
        """Whether an edited tensor's values are those of one of the original's."""
        return any(gap <= near for gap, _ in self._candidates(name))

    def _partner(self, found: Pairing, name: str, upstream: float, banned: Collection[Pair]) -> str | None:
        near = self.near(upstream)
        hint = self.hints.get(name)
        close = [partner for gap, partner in self._candidates(name) if gap <= near and (partner, name) not in banned]
        if name not in self.after.program.activations and self._same_values(hint, name) and (hint, name) not in banned:
            close = [hint or ""]
        elif self._holds_sizes(name):
            close = []  # many sizes are equal by chance
        if close:
            # Equal values may be chance (all zeros, a ReLU of positives): the structure's hint then decides.
            partner = next((p for p in close if hint and self.classes[p] == self.classes[hint]), close[0])
            found.by_value.add((partner, name))
            return partner
        return (
            hint if hint and all((member, name) not in banned for member in self.members[self.classes[hint]]) else None
        )

    def _same_values(self, a: str | None, b: str) -> bool:
        """Whether two sizes or masks were equal on every feed. That makes them worth a check, and proves nothing."""
        ours, theirs = self.before.sketches, self.after.sketches
        return bool(ours and theirs and a in ours.digests and ours.digests[a] == theirs.digests.get(b))

    def _holds_sizes(self, name: str) -> bool:
        program = self.after.program
        return name not in program.activations and name in program.contents

    def _candidates(self, name: str) -> list[tuple[float, str]]:
        """The few nearest of the original's tensors."""
        sketches = self.after.sketches
        if name not in self._nearest:
            self._nearest[name] = []
            if sketches and name in sketches.samples and (form := sketches.form(name)) in self._by_form:
                names, samples = self._by_form[form]
                if len(names) > _SHORTLIST:  # its largest few elements rule most out, which keeps huge graphs fast
                    peaks = np.argsort(np.abs(sketches.samples[name]))[-6:]
                    rough = distances(samples[:, peaks], sketches.samples[name][peaks])
                    rows = np.sort(np.argpartition(rough, _SHORTLIST)[:_SHORTLIST])
                    names, samples = [names[row] for row in rows], samples[rows]
                gaps = distances(samples, sketches.samples[name])
                order = np.argsort(gaps, kind="stable")[:3] if sketches.samples[name].any() else ()
                best = max(1e-6, 10 * float(gaps.min()))
                self._nearest[name] = [(float(gaps[i]), names[i]) for i in order if gaps[i] <= best]
        return self._nearest[name]

    def _hints(self) -> dict[str, str]:
        """Likely partners of tensors whose values differ, found by walking back from outputs and shared weights."""
        before, after = self.before.program, self.after.program
        stack = list(zip(before.outputs, after.outputs, strict=True))
        ours = {found: name for name, found in self.before.constants.items()}
        anchors = []
        for name, found in self.after.constants.items():
            readers = before.readers.get(ours.get(found, ""), []), after.readers.get(name, [])
            if after.weights[name].size > 8 and len(readers[0]) == len(readers[1]) == 1:
                anchors += [(a.outputs[0], b.outputs[0]) for a, b in zip(*readers, strict=True) if a.kind == b.kind]
        hints: dict[str, str] = {}
        stack = anchors + stack
        fixed = {b: a for a, b in stack}
        while stack:
            a, b = stack.pop()
            ours_op, theirs = before.producers.get(source_of(before, a)), after.producers.get(b)
            if b in hints or theirs is None or a not in self.classes or fixed.get(b, a) != a:
                continue
            if not self._alike(a, b) and b not in fixed:
                continue
            hints[b] = a
            if is_copy(theirs):
                stack.append((a, theirs.inputs[0]))
                continue
            if ours_op and ours_op.kind == theirs.kind:
                stack += self._operand_pairs(ours_op, theirs)
                for key, body in theirs.bodies.items():
                    stack += (
                        zip(ours_op.bodies[key].outputs, body.outputs, strict=False) if key in ours_op.bodies else ()
                    )
        named = {name: name for name in after.producers if name in before.producers and self._alike(name, name)}
        return named | hints

    def _operand_pairs(self, ours: Op, theirs: Op) -> list[Pair]:
        """The operands of two ops of one kind, side by side. Commuted ones are told by the ops that make them."""
        before, after = self.before.program, self.after.program

        def same_makers(pairs: list[Pair]) -> int:
            makers = ((before.producers.get(a), after.producers.get(b)) for a, b in pairs)
            return sum((a and a.kind) == (b and b.kind) for a, b in makers)

        orders = [theirs.inputs]
        if theirs.kind in COMMUTATIVE and len(theirs.inputs) == 2:
            orders.append(theirs.inputs[::-1])
        return max((list(zip(ours.inputs, order, strict=False)) for order in orders), key=same_makers)

    def _alike(self, a: str, b: str) -> bool:
        """Whether two tensors have the same type and shape on some feed, or cannot be told apart that way."""
        assert self.before.sketches and self.after.sketches
        ours, theirs = self.before.sketches.forms.get(a, {}), self.after.sketches.forms.get(b, {})
        return not ours or not theirs or any(theirs.get(index) == form for index, form in ours.items())

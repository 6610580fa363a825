"""Pair the tensors of two programs by structure and by value. Names count only as a last hint.

Tensors get class numbers. The same op on the same classes gives the same class, which needs no check.
Any other pairing is a *cut*: a claim that the regions leading up to the two tensors agree.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from surgery.graph.ops import COMMUTATIVE
from surgery.graph.schema import schema_at
from surgery.run.measure import Array
from surgery.run.program import Op, Program, walk
from surgery.run.sketches import Sketches, distance, distances, weight_digest

Pair = tuple[str, str]

_SHORTLIST = 200
_NEAR, _FAR = 1e-3, 0.2  # how far apart two tensors may be, at least and at most, to be paired by value
_NEAR_IN_HALVES = 0.05


@dataclass
class Pairing:
    classes: dict[str, int]  # of the edited program's tensors that have a partner
    cuts: list[Pair] = field(default_factory=list)
    by_value: set[Pair] = field(default_factory=set)
    recomputed: list[Op] = field(default_factory=list)  # other ops than the original's, for equal sizes or masks
    twins: dict[Op, Op] = field(default_factory=dict)  # edited op: the original's that does the same
    settled: dict[int, int] = field(default_factory=dict)  # class: how far into the edited program it got a partner
    drift: dict[str, float] = field(default_factory=dict)  # of each paired tensor of the edited program


class KeyedProgram:
    """One of the two programs, with hashable keys under which equal ops and constants compare equal."""

    def __init__(self, program: Program, sketches: Sketches | None, digests: dict[int, Hashable]) -> None:
        self.program, self.sketches = program, sketches
        self.constants = {}
        for name in program.used_weights:
            tensor = program.weights[name]
            self.constants[name] = digests.get(id(tensor)) or digests.setdefault(id(tensor), weight_digest(tensor))
        self.kinds = {op: self._kind(op) for op in program.all_ops}
        loops = (op for op in program.all_ops if op.bodies and op.kind != "If")
        self.looped = {name for loop in loops for op in walk([loop]) if op is not loop for name in op.outputs}

    def _kind(self, op: Op) -> Hashable:
        attributes = tuple(op.attributes[name].SerializeToString() for name in sorted(op.attributes))
        meaning = self._function((op.domain, op.kind, op.overload))
        meaning = meaning or _schema(op.domain, op.kind, self.program.opsets.get(op.domain, 1))
        return op.domain, op.kind, meaning, attributes, len(op.outputs), self.program.seeds.get(op.outputs[0])

    def _function(self, key: tuple[str, str, str], depth: int = 8) -> Hashable:
        if (function := self.program.functions.get(key)) is None or not depth:
            return None
        inner = tuple(self._function((node.domain, node.op_type, node.overload), depth - 1) for node in function.node)
        return hashlib.sha256(function.SerializeToString()).digest(), inner

    def likeness(self, op: Op) -> Hashable:
        """A key for an op's kind, attributes and constant inputs."""
        return self.kinds[op], tuple(map(self.constants.get, op.inputs))

    def value_key(self, name: str, feeds: int) -> Hashable:
        """A key for the values of a size, mask or constant on all feeds, or None for any other tensor."""
        digests = self.sketches.digests.get(name) if self.sketches and name not in self.looped else None
        if not digests:
            return None
        if len(digests) == feeds and len(set(digests.values())) == 1:
            return "constant", digests[0]
        return "values", tuple(sorted(digests.items(), key=lambda item: item[0]))

    def key(self, op: Op, classes: dict[str, int]) -> Hashable:
        """A key for what `op` computes, or None if some input has no class."""
        names = (*op.inputs, *(name for key in sorted(op.bodies) for name in op.bodies[key].outputs))
        if not all(name in classes for name in names if name):
            return None
        inputs = [classes.get(name, -1) for name in names]
        while inputs and inputs[-1] < 0:
            inputs.pop()
        return self.kinds[op], tuple(sorted(inputs) if op.kind in COMMUTATIVE and len(inputs) == 2 else inputs)

    def events(self, ops: Collection[Op]) -> Iterator[tuple[Op, bool]]:
        """Each op in running order; a loop comes once more, flagged, before its body."""
        for op in ops:
            for body in op.bodies.values():
                if body.inputs:
                    yield op, True
                yield from self.events(body.ops)
            yield op, False

    def entries(self, op: Op, classes: dict[str, int]) -> Iterator[tuple[str, Hashable]]:
        """Each input of a loop's body, with a key for the values that the loop starts from."""
        start = tuple(classes.get(name, -2) if name else -1 for name in op.inputs)
        for body in op.bodies.values():
            yield from ((name, (self.kinds[op], start, "entry", index)) for index, name in enumerate(body.inputs))


@cache
def _schema(domain: str, kind: str, opset: int) -> Hashable:
    """Equal for versions of an op that differ only in the types that they take."""
    if (schema := schema_at(kind, opset, domain)) is None:
        return opset if domain else None
    attributes = tuple((name, a.default_value.SerializeToString()) for name, a in sorted(schema.attributes.items()))
    return attributes, len(schema.inputs), kind == "GroupNormalization" and schema.since_version


class Matcher:
    """Numbers the original's tensors once, and pairs the edited program's with them as often as asked."""

    def __init__(self, before: Program, after: Program) -> None:
        digests: dict[int, Hashable] = {}
        self.before, self.after = KeyedProgram(before, None, digests), KeyedProgram(after, None, digests)
        self.hints: dict[str, str] = {}
        self._by_form: dict[Hashable, tuple[list[str], Array]] = {}
        self._nearest: dict[str, list[tuple[float, str]]] = {}
        self._number(0)

    def use(self, before: Sketches, after: Sketches, feeds: int) -> None:
        """Take values into account from now on."""
        self.before.sketches, self.after.sketches = before, after
        self._number(feeds)
        by_form: dict[Hashable, list[str]] = {}
        for names in self.members.values():
            if name := next((name for name in names if name in before.samples), None):
                by_form.setdefault(before.form(name), []).append(name)
        self._by_form = {form: (names, np.stack([before.samples[n] for n in names])) for form, names in by_form.items()}
        self.hints, self._nearest = self._hints(), {}

    def _number(self, feeds: int) -> None:
        side = self.before
        self.feeds = feeds
        self.table: dict[Hashable, int] = {}
        self.ops: dict[Hashable, Op] = {}
        self.classes = {name: self._new(("input", name)) for name in side.program.inputs}
        self.classes |= {name: self._new(("constant", found)) for name, found in side.constants.items()}
        for op, entering in side.events(side.program.ops):
            if entering:
                self.classes |= {name: self._new(key) for name, key in side.entries(op, self.classes)}
                continue
            key = side.key(op, self.classes) or op
            self.ops.setdefault(key, op)
            for index, name in enumerate(op.outputs):
                if name:
                    number = self._new(side.value_key(name, feeds) or (key, index))
                    self.classes[name] = self.table.setdefault((key, index), number)
        self.members: dict[int, list[str]] = {}
        for name, number in self.classes.items():
            self.members.setdefault(number, []).append(name)

    def _new(self, key: Hashable) -> int:
        return self.table.setdefault(key, len(self.table))

    def pair(self, banned: Collection[Pair] = ()) -> Pairing:
        """Give each tensor of the edited program its partner in the original, avoiding the `banned` pairs."""
        side, found = self.after, Pairing({})
        known = [(name, ("input", name)) for name in side.program.inputs]
        for name, given in (*known, *((name, ("constant", digest)) for name, digest in side.constants.items())):
            self._adopt(found, name, self.table.get(given), -1)
        inherited: dict[str, float] = {}
        for op, entering in side.events(side.program.ops):
            position = side.program.positions[op]
            if entering:
                for name, entry in side.entries(op, found.classes):
                    self._adopt(found, name, self.table.get(entry), -1)
                continue
            key = side.key(op, found.classes)
            if key in self.ops:
                found.twins[op] = self.ops[key]
            upstream = max((found.drift.get(name, inherited.get(name, 0.0)) for name in op.inputs), default=0.0)
            for index, name in enumerate(op.outputs):
                number = self.table.get((key, index), self.table.get(side.value_key(name, self.feeds)))
                if name and number is None and (partner := self._partner(found, name, upstream, banned)):
                    found.cuts.append((partner, name))
                    number = self.classes[partner]
                elif name and number is not None and op not in found.twins:
                    found.recomputed.append(op)
                self._adopt(found, name, number, position)
                inherited[name] = upstream
        return found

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
        if close:
            # Equal values may be chance (all zeros, a ReLU of positives): the structure's hint then decides.
            partner = next((p for p in close if hint and self.classes[p] == self.classes[hint]), close[0])
            found.by_value.add((partner, name))
            return partner
        return (
            hint if hint and all((member, name) not in banned for member in self.members[self.classes[hint]]) else None
        )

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
            ours_op, theirs = before.producers.get(a), after.producers.get(b)
            if b in hints or theirs is None or a not in self.classes or fixed.get(b, a) != a:
                continue
            if not self._alike(a, b) and b not in fixed:
                continue
            hints[b] = a
            if ours_op and ours_op.kind == theirs.kind:
                stack += zip(ours_op.inputs, theirs.inputs, strict=False)
                for key, body in theirs.bodies.items():
                    stack += (
                        zip(ours_op.bodies[key].outputs, body.outputs, strict=False) if key in ours_op.bodies else ()
                    )
        named = {name: name for name in after.producers if name in before.producers and self._alike(name, name)}
        return named | hints

    def _alike(self, a: str, b: str) -> bool:
        """Whether two tensors have the same type and shape on some feed, or cannot be told apart that way."""
        assert self.before.sketches and self.after.sketches
        ours, theirs = self.before.sketches.forms.get(a, {}), self.after.sketches.forms.get(b, {})
        return not ours or not theirs or any(theirs.get(index) == form for index, form in ours.items())

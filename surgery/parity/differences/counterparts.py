"""Give each op of the edited program its counterpart in the original, if it has one.

The matcher's twins come first. They end at the first difference, so the rest is paired by the ops around it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from difflib import SequenceMatcher

from surgery.parity.align.keys import KeyedProgram, commutes
from surgery.parity.align.pairing import Matcher, Pairing
from surgery.parity.align.spelling import is_copy, source_of
from surgery.run.program import Op, Program

_MOST_ALIGNED = 5_000  # ops; aligning two sequences takes quadratic time
_WIDEST_GAP = 8  # ops that were added, removed or replaced in a row, and that pairing goes on after

Key = Callable[[KeyedProgram, Op], Hashable]


def holders(program: Program) -> dict[Op, tuple[Op, str]]:
    """For each op in a subgraph, the op that holds it and the subgraph's name."""
    return {inner: (op, key) for op in program.all_ops for key, body in op.bodies.items() for inner in body.ops}


class Counterparts:
    """`originals` maps edited ops to the original's, one to one. Identity ops have none."""

    def __init__(self, matcher: Matcher, pairing: Pairing) -> None:
        self.matcher, self.before, self.after = matcher, matcher.before, matcher.after
        self.holders = holders(self.before.program) | holders(self.after.program)
        self.originals: dict[Op, Op] = {}
        self.edited: dict[Op, Op] = {}
        self.classes = dict(pairing.classes)  # and for the other edited tensors, those of their counterparts
        self._pair_twins(pairing.twins)
        if next(self._free(self.after), None) is None or next(self._free(self.before), None) is None:
            return
        if self._share_names():
            self._pair_unique(lambda _, op: (_operator(op), op.outputs[0]))
            self._pair_unique(lambda _, op: (_operator(op), op.name))
        self._pair_unique(lambda side, op: side.likeness(op) if _has_large_weight(side.program, op) else op)
        self._pair_forwards()
        self._pair_backwards(
            [*pairing.cuts, *zip(self.before.program.outputs, self.after.program.outputs, strict=False)]
        )
        self._pair_forwards(across_gaps=True)
        for key in (KeyedProgram.likeness, lambda _, op: _operator(op)):
            self._pair_in_order(key)
        self._pair_forwards()

    def _free(self, side: KeyedProgram) -> Iterator[Op]:
        paired = self.edited if side is self.before else self.originals
        return (op for op in side.program.all_ops if op not in paired and not is_copy(op))

    def _subgraph(self, op: Op) -> str:
        return self.holders[op][1] if op in self.holders else ""

    def _join(self, old: Op, new: Op) -> bool:
        """Pair two ops, unless one is taken or they cannot be counterparts."""
        if old in self.edited or new in self.originals or is_copy(new) or _operator(old) != _operator(new):
            return False
        if self._subgraph(old) != self._subgraph(new):
            return False
        self.originals[new], self.edited[old] = old, new
        names = list(zip(old.outputs, new.outputs, strict=False))
        for key in old.bodies.keys() & new.bodies.keys():
            names += zip(old.bodies[key].inputs, new.bodies[key].inputs, strict=False)
        for a, b in names:
            if a and b:
                self.classes.setdefault(b, self.matcher.classes[a])
        return True

    def _pair_twins(self, twins: Mapping[Op, Op]) -> None:
        """Of several ops of the original that compute the same, the one with the same name goes first."""
        old_classes, by_name = self.matcher.classes, {op.name: op for op in self.before.program.all_ops}
        for new, twin in twins.items():
            old = by_name.get(new.name)
            if old and old_classes.get(old.outputs[0]) == old_classes.get(twin.outputs[0]):
                self._join(old, new)
        self._pair_forwards(exactly=True)

    def _share_names(self) -> bool:
        """Exporters number their names, so a few equal ones in two unrelated exports are chance."""
        old, new = self.before.program, self.after.program
        kept = sum(
            self.before.likeness(same) == self.after.likeness(op)
            for op in new.all_ops
            if (same := old.producers.get(op.outputs[0])) is not None
        )
        agreeing = sum(a.outputs == b.outputs for b, a in self.originals.items())
        return 2 * kept >= min(len(old.all_ops), len(new.all_ops)) and 2 * agreeing >= len(self.originals)

    def _pair_unique(self, key: Key) -> None:
        old, new = ([(key(side, op), op) for op in self._free(side)] for side in (self.before, self.after))
        counts, olds = Counter(found for found, _ in (*old, *new)), dict(old)
        for found, op in new:
            if counts[found] == 2 and found in olds:
                self._join(olds[found], op)

    def _pair_forwards(self, *, exactly: bool = False, across_gaps: bool = False) -> None:
        """Pair ops that read the same tensors: with the same attributes and weights, or else as the only such ops."""
        gaps: dict[str, tuple[int, int]] = {}
        equal: dict[Hashable, list[Op]] = {}
        similar: dict[Hashable, list[Op]] = {}
        for op in reversed(list(self._free(self.before))):
            for key in self.before.keys(op, self.matcher.classes):
                equal.setdefault((key, self._subgraph(op)), []).append(op)
            if not exactly:
                similar.setdefault(self._data(self.before, op, self.matcher.classes), []).append(op)
        for op in self.after.program.all_ops:
            if is_copy(op) and op.inputs[0] in self.classes:
                self.classes.setdefault(op.outputs[0], self.classes[op.inputs[0]])
            if is_copy(op) or op in self.originals:
                continue
            for key in self.after.keys(op, self.classes):
                candidates = equal.get((key, self._subgraph(op)), [])
                while candidates and op not in self.originals:
                    self._join(candidates.pop(), op)
            if not exactly and len(only := similar.get(self._data(self.after, op, self.classes), [])) == 1:
                self._join(only[0], op)
            if across_gaps and op not in self.originals:
                self._pair_across_gap(op, gaps)

    def _pair_across_gap(self, op: Op, gaps: dict[str, tuple[int, int]]) -> None:
        """Pair an op with its like a few ops downstream of the last tensor that both programs have.

        `gaps` holds that tensor's class for each edited tensor that has none, and how many ops lie between them.
        """
        computed = (name for name in op.inputs if name and name not in self.after.constants)
        starts = [(self.classes[name], 0) if name in self.classes else gaps.get(name) for name in computed]
        if (start := max(filter(None, starts), key=lambda start: start[1], default=None)) is None:
            return
        tensors, likeness = self.matcher.members.get(start[0], [])[:_WIDEST_GAP], self.after.likeness(op)
        for _ in range(_WIDEST_GAP):
            readers = (reader for name in tensors for reader in self.before.program.readers.get(name, ())[:_WIDEST_GAP])
            free = [reader for reader in readers if reader not in self.edited][:_WIDEST_GAP]
            if any(self.before.likeness(reader) == likeness and self._join(reader, op) for reader in free):
                return
            tensors = [name for reader in free for name in reader.outputs]
        if start[1] < _WIDEST_GAP:
            gaps |= dict.fromkeys(op.outputs, (start[0], start[1] + 1))

    def _data(self, side: KeyedProgram, op: Op, classes: Mapping[str, int]) -> Hashable:
        """A key for an op's operator and the computed tensors that it reads, in any order."""
        computed = (name for name in op.inputs if name and source_of(side.program, name) not in side.constants)
        return _operator(op), self._subgraph(op), frozenset(map(classes.get, computed))

    def _pair_backwards(self, tensors: Iterable[tuple[str, str]]) -> None:
        """Pair the producers of these tensors and of what paired ops read, and so on upstream."""
        old, new = self.before.program, self.after.program
        stack = [*(pair for b, a in self.originals.items() for pair in self._operands(a, b)), *tensors]
        while stack:
            a, b = stack.pop()
            ours, theirs = old.producers.get(source_of(old, a)), new.producers.get(source_of(new, b))
            if ours and theirs and self._join(ours, theirs):
                stack += self._operands(ours, theirs)

    def _operands(self, old: Op, new: Op) -> list[tuple[str, str]]:
        """What two ops read, place by place, and what their subgraphs give."""
        pairs = list(zip(old.inputs, new.inputs, strict=False))
        if commutes(old) and commutes(new):
            crossed = list(zip(old.inputs, new.inputs[::-1], strict=True))
            pairs = max(pairs, crossed, key=lambda order: sum(self._resemblance(*pair) for pair in order))
        for key in sorted(old.bodies.keys() & new.bodies.keys()):
            pairs += zip(old.bodies[key].outputs, new.bodies[key].outputs, strict=False)
        return pairs

    def _resemblance(self, a: str, b: str) -> int:
        if self.classes.get(b) == self.matcher.classes.get(a):
            return 3
        old, new = self.before.program, self.after.program
        ours, theirs = old.producers.get(source_of(old, a)), new.producers.get(source_of(new, b))
        if ours is None or theirs is None or _operator(ours) != _operator(theirs):
            return 0
        return 2 if self.before.likeness(ours) == self.after.likeness(theirs) else 1

    def _pair_in_order(self, key: Key) -> None:
        """Pair what is left by its order, among the ops that lie just before the same pair."""
        old, new = self._gaps(self.before), self._gaps(self.after)
        for landmark, theirs in new.items():
            ours = old.get(landmark, [])
            a, b = [key(self.before, op) for op in ours], [key(self.after, op) for op in theirs]
            if a == b:
                blocks = [(0, 0, len(a))]
            elif len(a) + len(b) <= _MOST_ALIGNED:
                blocks = [(m.a, m.b, m.size) for m in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()]
            else:
                continue
            for i, j, size in blocks:
                for pair in zip(ours[i : i + size], theirs[j : j + size], strict=True):
                    self._join(*pair)

    def _gaps(self, side: KeyedProgram) -> dict[Op | None, list[Op]]:
        """The free ops by the next pair that their result flows into, given as the original's op. None is the end."""
        landmarks: dict[str, Op | None] = {}
        gaps: dict[Op | None, list[Op]] = {}
        for op in reversed(side.program.all_ops):
            own = self.originals.get(op) if side is self.after else op if op in self.edited else None
            landmark = own or next((landmarks[name] for name in op.outputs if name in landmarks), None)
            if not own and not is_copy(op):
                gaps.setdefault(landmark, []).append(op)
            results = (name for body in op.bodies.values() for name in body.outputs)
            landmarks |= dict.fromkeys((*op.inputs, *results), landmark)
        return {landmark: ops[::-1] for landmark, ops in gaps.items()}


def _operator(op: Op) -> Hashable:
    return op.domain, op.kind


def _has_large_weight(program: Program, op: Op) -> bool:
    return any(name in program.weights and program.weights[name].size > 8 for name in op.inputs)

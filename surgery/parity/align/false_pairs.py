"""Decide whether a cut that fails is a fault, or a pairing of two tensors that were never meant to be equal.

An optimiser may move a scale across a product, or shift what a Softmax reads. So a failing cut is dropped, and the
larger region is checked, until the difference has either been made up for or been shown to stay. Only a
region that holds on the very tensors which showed the difference has made up for it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from surgery.graph.ops import QDQ, SHAPE_READERS, names
from surgery.parity.align.pairing import Matcher, Pair, Pairing
from surgery.parity.align.replay import Counterexample
from surgery.parity.evidence import Evidence
from surgery.parity.regions.region import Region
from surgery.run.program import FLOATS, Op, Program

_WEIGHTED = {"Conv", "ConvTranspose", "MatMul", "Gemm", "MatMulInteger", "ConvInteger", "LSTM", "GRU"}
# These can shrink a difference until it passes, but never cancel it exactly.
_HIDING = QDQ | names("Add Sub Div Sum Concat BatchNormalization Sigmoid Tanh Erf Sqrt")
_DEQUANTISING = names("DequantizeLinear MatMulInteger ConvInteger MatMulNBits GatherBlockQuantized")
_DEEPEST_REPAIR = 4  # ops with weights in a row; no optimiser cancels a difference further downstream


def _rounds(program: Program) -> bool:
    return program.quantises or program.has_halves or any(op.kind in _DEQUANTISING for op in program.all_ops)


class FalsePairFilter:
    """Keeps, from round to round, which failing pairs were dropped and which are confirmed as faults."""

    def __init__(self, matcher: Matcher, check: Callable[[Region], Evidence]) -> None:
        self.check = check
        self.matcher, self.after = matcher, matcher.after.program
        self.outputs = set(zip(matcher.before.program.outputs, self.after.outputs, strict=True))
        self.banned: dict[Pair, Pair] = {}  # a pairing that is dropped: the first failure that it grew from
        self._rounding = _rounds(matcher.before.program), _rounds(self.after)
        self.confirmed: set[Pair] = set()
        self._roots: dict[str, Pair] = {}
        self._were_twins: set[Pair] = set()
        self._counterexamples: dict[Pair, Counterexample | None] = {}  # of each first failure

    def weigh(self, found: Pairing, regions: Mapping[Pair, Region], evidence: Mapping[Pair, Evidence]) -> bool:
        """Take in one round's results. Returns whether the tensors have to be paired again."""
        state, diverged = dict(self.banned), set[str]()
        self._roots = {b: root for (_, b), root in self.banned.items()}
        for cut, region in regions.items():
            earlier = [self._roots[name] for name in region.after.producers if name in self._roots]
            root = min(earlier, key=self._position, default=cut)
            if root in self.confirmed or not diverged.isdisjoint(region.after.inputs):
                continue
            if not earlier and evidence[cut].verdict == "fail":
                self._counterexamples[cut] = Counterexample.of(region, evidence[cut].case)
            example = self._counterexamples.get(root) if earlier else None
            if evidence[cut].verdict != "fail" and not (example and self._fails_on(example, region)):
                if earlier and (self._is_hidden(cut, evidence[cut]) or (example and evidence[cut].open)):
                    self._confirm(root)
            elif (
                self._is_irreversible(cut, root, region, found)
                or (differing := self._differing_tensors(cut, region, found)) is None
            ):
                self._confirm(root)
            else:
                diverged |= differing
                self._drop(differing, root, found)
        return state != self.banned

    def _fails_on(self, example: Counterexample, region: Region) -> bool:
        replay = example.replay(region)
        return replay is not None and self.check(replay).verdict == "fail"

    def _position(self, pair: Pair) -> int:
        op = self.after.producers.get(pair[1])
        return self.after.positions[op] if op else -1

    def _confirm(self, root: Pair) -> None:
        self.confirmed.add(root)
        self.banned = {pair: first for pair, first in self.banned.items() if first != root}

    def _drop(self, differing: set[str], root: Pair, found: Pairing) -> None:
        for name in differing:
            partners = self.matcher.members[found.classes[name]] if name in found.classes else [""]
            self.banned |= {(partner, name): root for partner in partners}
            for op in self.after.readers.get(name, ()):
                if op in found.twins:
                    self._were_twins.add(pair := (found.twins[op].outputs[0], op.outputs[0]))
                    self.matcher.hints[pair[1]] = pair[0]

    def _is_irreversible(self, cut: Pair, root: Pair, region: Region, found: Pairing) -> bool:
        """Whether the difference can no longer be cancelled: it has left its graph, lost bits, or passed weights."""
        leaving = (name for op in found.twins for body in op.bodies.values() for name in body.outputs)
        if cut in self.outputs or cut[1] in leaving:
            return True
        if self._rounds_alone(region):
            return True
        if cut not in found.by_value:
            return False
        reached = {root[1]}
        for op in (*region.after.ops, *(op for op in self.after.readers.get(cut[1], ()) if op in found.twins)):
            if not reached.isdisjoint(op.reads):
                if self._applies_weights(op):
                    return True
                reached.update(op.outputs)
        return False

    def _rounds_alone(self, region: Region) -> bool:
        """Whether one side quantises or halves values, in a model whose counterpart does so nowhere."""
        sides = (region.before, region.after)
        return any(_rounds(side) and not theirs for side, theirs in zip(sides, reversed(self._rounding), strict=True))

    def _applies_weights(self, op: Op) -> bool:
        weighted = any(name in self.after.weights and len(self.after.weights[name].shape) > 1 for name in op.inputs)
        return weighted and (op.kind in _WEIGHTED or bool(op.domain))

    def _differing_tensors(self, cut: Pair, region: Region, found: Pairing) -> set[str] | None:
        """The tensors from a cut to where the values meet again, or None if they never do."""
        assert self.matcher.before.sketches and self.matcher.after.sketches
        ours, theirs = self.matcher.before.sketches, self.matcher.after.sketches
        if cut in found.by_value or cut[0] not in ours.forms or cut[1] not in theirs.forms:
            return {cut[1]}
        near = self.matcher.near(max((found.drift.get(name, 0.0) for name in region.after.inputs), default=0.0))
        depths = {cut[1]: 0}
        for op in self.after.all_ops[self._position(cut) + 1 :]:
            reads = (*op.inputs, *(name for body in op.bodies.values() for name in body.outputs))
            if op.kind in SHAPE_READERS or (depth := max((depths.get(name, -1) for name in reads), default=-1)) < 0:
                continue
            for name in filter(None, op.outputs):
                if self.matcher.meets(name, near):
                    continue
                depths[name] = depth + self._applies_weights(op)
                sample = theirs.samples.get(name)
                all_zero = sample is not None and not sample.any()
                if depths[name] > _DEEPEST_REPAIR or (name in self.after.outputs and not all_zero):
                    return None
        return set(depths)

    def _is_hidden(self, cut: Pair, evidence: Evidence) -> bool:
        """Whether a larger region holds only because one op that both sides share hides the difference."""
        op = self.after.producers.get(cut[1])
        if op is None or cut not in self._were_twins:
            return False
        diverged = [name for name in op.inputs if name in self._roots]
        unknown = bool(op.domain) and cut[0] not in getattr(self.matcher.before.sketches, "forms", ())
        if len(diverged) != 1 or not (self.after.dtypes.get(diverged[0]) in FLOATS or op.kind == "DequantizeLinear"):
            return False
        # A result that is the same on every input does not show that the difference was cancelled.
        return op.kind in _HIDING or unknown or (evidence.verdict == "inconclusive" and not evidence.unreached)

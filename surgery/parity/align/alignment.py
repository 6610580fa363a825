"""Find the regions in which two programs differ, and check each on the original's tensors."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from surgery.graph.ops import SHAPE_READERS
from surgery.parity.align.false_pairs import FalsePairFilter
from surgery.parity.align.keys import KeyedProgram
from surgery.parity.align.pairing import Matcher, Pair, Pairing
from surgery.parity.evidence import Evidence
from surgery.parity.regions.check import check_regions
from surgery.parity.regions.region import Origin, Region
from surgery.run.baseline import Baseline
from surgery.run.capture import Capture
from surgery.run.inputs import synthetic
from surgery.run.program import KEEPS_VALUES, Op, Program, upstream
from surgery.run.runner import Runner
from surgery.run.sketches import Sketches

_ROUNDS = 64  # of growing a region that fails, to see whether what follows makes up for it
_OPENINGS = 6  # of growing a region upstream, until both sides read the same data


@dataclass
class Alignment:
    matcher: Matcher
    pairing: Pairing
    checked: list[tuple[Region, Evidence]] = field(default_factory=list)  # in the edited program's order
    drift: list[tuple[int, str, float]] = field(default_factory=list)  # position, tensor and error, in the original
    partners: dict[str, str] = field(default_factory=dict)  # edited tensor: the original's

    @property
    def regions(self) -> list[Evidence]:
        return [evidence for _, evidence in self.checked]


def align(runner: Runner, baseline: Baseline, after: Program, tolerance: float | None) -> Alignment:
    """The regions in which `after` differs from the baseline, each checked. The two have the same interface."""
    matcher = Matcher(baseline.program, after)
    found = matcher.pair()
    if matcher.outputs_agree(found):
        return Alignment(matcher, found)
    runner.tell("Aligning the inner tensors")
    feeds = baseline.trials(runner).feeds
    same = {name for op in after.ops if op in found.twins for name in op.outputs}
    unsettled = [name for name in after.producers if name not in same]
    matcher.use(baseline.sketches(runner), Sketches(Capture(after, feeds), runner, keep=False, only=unsettled))
    return _Aligner(runner, baseline, matcher, tolerance).run()


def _outputs(matcher: Matcher) -> list[Pair]:
    return list(zip(matcher.before.program.outputs, matcher.after.program.outputs, strict=True))


class _Aligner:
    def __init__(self, runner: Runner, baseline: Baseline, matcher: Matcher, tolerance: float | None) -> None:
        self.runner, self.baseline, self.matcher, self.tolerance = runner, baseline, matcher, tolerance
        self.before, self.after = matcher.before.program, matcher.after.program
        self.checked: dict[Hashable, Evidence] = {}
        self.origin = Origin(baseline, baseline.program, lambda key: next(iter(self._members(key)), None))

    def run(self) -> Alignment:
        false_pairs = FalsePairFilter(self.matcher, lambda region: self._evidence([region])[0])
        for _ in range(_ROUNDS):
            found = self.matcher.pair(false_pairs.banned)
            regions = self._regions(found)
            evidence = self._check(regions)
            if not false_pairs.weigh(found, regions, evidence):
                break
        else:
            unsure = (cut for cut in regions if evidence[cut].verdict == "fail" and cut not in false_pairs.confirmed)
            evidence |= {cut: replace(evidence[cut], verdict="inconclusive") for cut in unsure}
        partners = {name: self.matcher.members[number][0] for name, number in found.classes.items()}
        made = ((self.before.producers.get(partners[name]), partners[name], gap) for name, gap in found.drift.items())
        drift = sorted((self.before.positions[op], name, gap) for op, name, gap in made if op)
        results = [(region, self._with_branches(evidence[cut], region, found)) for cut, region in regions.items()]
        return Alignment(self.matcher, found, results, drift, partners)

    def _regions(self, found: Pairing) -> dict[Pair, Region]:
        cuts = {cut: self.after.positions[self.after.producers[cut[1]]] for cut in found.cuts}
        classes = self.matcher.classes
        cuts |= {
            (a, b): len(self.after.all_ops) for a, b in _outputs(self.matcher) if found.classes.get(b) != classes[a]
        }
        closed = {classes[a] for a, _ in found.cuts}
        return {cut: self._region(cut, position, found, closed) for cut, position in cuts.items()}

    def _region(self, cut: Pair, position: int, found: Pairing, closed: Collection[int]) -> Region:
        """The ops on both sides that lead from paired tensors to `cut`. It never grows past a class in `closed`."""
        classes, opened = self.matcher.classes, set[int]()
        paired_here = position < len(self.after.all_ops)

        def shared(number: int | None) -> bool:
            return number is not None and number not in opened and found.settled.get(number, position) < position

        def build() -> Region:
            before = upstream(self.before, [cut[0]], lambda name: shared(classes.get(name)))
            after = upstream(
                self.after, [cut[1]], lambda n: shared(found.classes.get(n)) and not (paired_here and n == cut[1])
            )
            keys = (
                [classes.get(n, n) for n in before.inputs],
                [found.classes.get(n, ("edited", n)) for n in after.inputs],
            )
            ranges = {key: self._value_range(key) for key in (*keys[0], *keys[1])}
            assert self.matcher.before.sketches
            return Region(
                before,
                after,
                keys,
                self._captured,
                {key: bounds for key, bounds in ranges.items() if bounds},
                _likeliest_first(before, self.matcher.before, after, self.matcher.after),
                _likeliest_first(after, self.matcher.after, before, self.matcher.before),
                only=None if cut[0] in self.before.weights else self.matcher.before.sketches.forms.get(cut[0], ()),
                origin=self.origin,
            )

        smallest = region = build()
        for _ in range(_OPENINGS):
            one_sided = region.data_keys(0) ^ region.data_keys(1)
            if not one_sided:
                return region
            makers = {key: self.before.producers.get(self._members(key)[0]) for key in one_sided}
            openable = {key: self.before.positions[op] for key, op in makers.items() if op and not op.bodies}
            latest = max(openable, key=openable.__getitem__, default=None)
            if not isinstance(latest, int) or latest in closed:
                break
            opened.add(latest)
            region = build()
        return smallest

    def _members(self, key: Any) -> list[str]:
        return self.matcher.members.get(key, [])[:4]

    def _value_range(self, key: Any) -> synthetic.Range | None:
        return next((self.baseline.value_range(name) for name in self._members(key)), None)

    def _captured(self, key: Any) -> dict[int, Any]:
        capture, values = self.baseline.capture(self.runner), dict[int, Any]()
        for name in self._members(key):
            values = capture.get(name) | values
        return values

    def _check(self, regions: dict[Pair, Region]) -> dict[Pair, Evidence]:
        marks = {cut: (cut, *map(tuple, r.keys), len(r.before.ops), len(r.after.ops)) for cut, r in regions.items()}
        new = [cut for cut in regions if marks[cut] not in self.checked]
        wanted = (name for cut in new for side in regions[cut].keys for key in side for name in self._members(key))
        self.baseline.capture(self.runner).fetch(self.runner, wanted)
        results = self._evidence([regions[cut] for cut in new])
        self.checked |= {marks[cut]: result for cut, result in zip(new, results, strict=True)}
        return {cut: self.checked[marks[cut]] for cut in regions}

    def _evidence(self, regions: list[Region]) -> list[Evidence]:
        return check_regions(self.runner, regions, self.baseline.seed, self.tolerance)

    def _with_branches(self, evidence: Evidence, region: Region, found: Pairing) -> Evidence:
        """The evidence, with a pass made inconclusive if the region holds a changed branch that no feed took."""
        sides = (
            (self.matcher.before, region.before, found.twins.values()),
            (self.matcher.after, region.after, found.twins),
        )
        for side, part, twins in sides if evidence.verdict == "pass" else ():
            assert side.sketches
            for op in part.all_ops:
                idle = idle_bodies(op, side.sketches.forms) if op not in twins else []
                if idle and _follows_inputs(side.program, op):
                    reason = f"No input reached {idle[0]} of {op}, which may differ. Pass inputs= that lead there."
                    return replace(evidence, verdict="inconclusive", reason=reason, unreached=True)
        return evidence


def idle_bodies(op: Op, ran: Collection[str]) -> list[str]:
    """The subgraphs of an op in which nothing was seen to run."""
    if op.kind not in ("If", "Loop"):
        return []
    return [
        key for key, body in op.bodies.items() if body.ops and not any(n in ran for o in body.ops for n in o.outputs)
    ]


def _follows_inputs(program: Program, op: Op) -> bool:
    """Whether inputs can change which way a control-flow op goes."""
    reached = set(op.inputs[:2])
    for earlier in reversed(program.all_ops):
        static = earlier.kind in SHAPE_READERS and all(
            isinstance(d, int) for d in program.dims(earlier.inputs[0]) or [None]
        )
        if not static and not reached.isdisjoint(earlier.outputs):
            reached.update(earlier.reads)
    return not reached.isdisjoint(program.inputs)


def _likeliest_first(part: Program, ours: KeyedProgram, other: Program, theirs: KeyedProgram) -> tuple[str, ...]:
    """The names of a region's ops, starting with those that are likeliest to hold the difference.

    Ops with no equal on the other side come first. If this side only has more ops than the other, the order is
    reversed: the missing ops' result would have joined the rest at the last one.
    """
    own, others = {ours.likeness(op) for op in part.ops}, {theirs.likeness(op) for op in other.ops}
    ops = part.ops[:: -1 if others < own else 1]
    ranked = sorted(
        ops,
        key=lambda op: (ours.likeness(op) in others, op.outputs[0] not in part.activations, op.kind in KEEPS_VALUES),
    )
    return tuple(op.name for op in ranked)

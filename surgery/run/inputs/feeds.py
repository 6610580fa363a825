"""Find inputs that a model runs on, that reach its branches and that make its outputs vary."""

from __future__ import annotations

import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from surgery.errors import SurgeryError
from surgery.run.failure import Cause, Failure
from surgery.run.inputs.decoder_trials import DecoderTrials
from surgery.run.inputs.given import Point
from surgery.run.inputs.ports import Axis, axes_of, dim_text, ports_of, signature, total_stride
from surgery.run.inputs.prompts import Prompter
from surgery.run.inputs.samples import LARGEST_FEED, STYLES, Draw, elements, sample
from surgery.run.inputs.stream import Cell, Entry, Feeds
from surgery.run.inputs.trial import Trial as Trial
from surgery.run.inputs.work import affordable
from surgery.run.measure import is_float, leaves, responds, widen
from surgery.run.program import Program
from surgery.run.runner import Feed, Run, Runner

_COMMON_SIZES = (32, 48, 64, 224, 256, 512, 128, 96, 16, 8, 4, 3, 2, 384, 320, 640, 112, 80, 28, 299, 288, 576, 1024)
_RARE_SIZES = (
    12, 24, 40, 56, 77, 160, 192, 227, 240, 300, 416, 448, 480, 518, 768, 1536, 2048, 3000, 16000, 5, 6, 7, 1,
)  # fmt: skip
_PROBES, _PROBE_SECONDS = 600, 180.0
_LARGEST_GUESS = 2**23  # elements, for a size that nobody asked for
_HEAVY = 2**27  # bytes of weights above which a model gets two feeds instead of three


@dataclass
class Trials:
    runs: list[Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problem: str = ""  # why the model gave no outputs; the feeds are then guesses
    loads: bool = True  # False if the runtime refused the model itself
    prompter: Prompter | None = None  # makes further feeds, if the model is a decoder
    rest: Feeds = field(default_factory=Feeds)  # the user's other feeds, which are not held in memory

    @property
    def feeds(self) -> list[Feed]:
        return [trial.feed for trial in self.runs]

    @property
    def all_feeds(self) -> Feeds:
        """Those that are held, then the rest."""

        def entry(number: int, trial: Trial) -> Entry:
            cells = {name: Cell.of(partial(trial.feed.get, name)) for name in trial.feed}
            return trial.entry or Entry(number, f"a {trial.source} feed", cells)

        return Feeds([*itertools.starmap(entry, enumerate(self.runs)), *self.rest.makers])


def find_trials(
    program: Program,
    runner: Runner,
    given: Sequence[Feed],
    points: Mapping[str, Point],
    seed: int,
    *,
    probe: bool = True,
) -> Trials:
    """Run `program` on the user's feeds and shapes, or on inputs worked out from its graph.

    Of many `Feeds` only a few are run and held.
    """
    search = _FeedSearch(program, seed)
    stream = given if isinstance(given, Feeds) else Feeds()
    held: list[tuple[Feed, Entry | None]] = [(entry(), entry) for entry in stream.few()]
    held = held or [(feed, None) for feed in given]
    rest, given = stream.without({entry for _, entry in held}), [feed for feed, _ in held]
    if not given and not points and (count := elements(search.ports, search.start(1))) > LARGEST_FEED:
        return Trials(
            problem=f"its inputs hold {count:,} elements, and at most {LARGEST_FEED:,} are generated. Pass inputs="
        )
    if not probe:
        return Trials(search.guesses(given, points, Failure("not run", Cause.NO_MEMORY)))
    conditions = [op.inputs[0] for op in program.ops if op.kind == "If" and op.inputs[0] not in program.weights]
    with (
        runner.session(program.replace(outputs=(*program.outputs, *conditions))) as run,
        affordable(program, runner, search.ports) as search.scaled,
    ):
        search.run, search.decoding = run, DecoderTrials.of(program, run, seed)
        runs = [Trial("given", feed, run(feed), entry=entry) for feed, entry in held]
        runs += _in_other_branches(run, runs, rest, conditions)
        runs += [trial for label, point in points.items() for trial in search.at_shapes(label, point)]
        for trial in runs:
            refuse_if_rejected(trial)
        if search.decoding:
            runs += search.decoding.continuing(runs) if runs else search.decoding.generated()
        runs = runs or search.explore(conditions)
    ran = [trial for trial in runs if not isinstance(trial.outputs, Failure)]
    if not ran:
        failure = runs[0].outputs
        assert isinstance(failure, Failure)
        return Trials(search.guesses(given, points, failure), problem=search.explain(failure), loads=failure.loaded)
    notes = [f"The run on the {t.source} inputs was left out: {t.outputs}." for t in runs if t not in ran]
    prompter = search.decoding.prompter({}) if search.decoding else None
    rest = rest.without({trial.entry for trial in runs})
    return Trials(ran, notes + search.fixed_axis_notes(ran), prompter=prompter, rest=rest)


def _branches(trial: Trial, conditions: Sequence[str]) -> set[tuple[str, bool]]:
    outputs = trial.outputs
    return set() if isinstance(outputs, Failure) else {(name, bool(outputs[name].all())) for name in conditions}


def _in_other_branches(run: Run, runs: Sequence[Trial], rest: Feeds, conditions: Sequence[str]) -> list[Trial]:
    """Those of the rest that take a branch which no held feed takes, since its tensors exist only on them."""
    reached, extra = {branch for trial in runs for branch in _branches(trial, conditions)}, []
    for entry in rest.makers:
        if not reached or len(reached) == 2 * len(set(conditions)):
            break
        trial = Trial("given", feed := entry(), run(feed), entry=entry)
        if not (taken := _branches(trial, conditions)) <= reached:
            reached |= taken
            extra.append(trial)
    return extra


def refuse_if_rejected(trial: Trial) -> None:
    if isinstance(failure := trial.outputs, Failure) and failure.loaded and not failure.lost:
        shapes = ", ".join(
            f"{name!r} {list(np.shape(leaf))}" for name, v in trial.feed.items() for leaf in leaves(v)[:1]
        )
        shapes = f"{trial.entry.origin}: {shapes}" if trial.entry else shapes
        raise SurgeryError(
            f"The original model does not run on the {trial.source} inputs ({shapes[:400]}): {failure}. "
            "Give sizes and values that it can take."
        )


class _FeedSearch:
    """Tries sizes and kinds of values until the program runs and its outputs vary."""

    run: Run
    decoding: DecoderTrials | None
    scaled: Callable[[Draw], Draw]

    def __init__(self, program: Program, seed: int) -> None:
        self.program, self.seed = program, seed
        self.ports = ports_of(program)
        self.axes = axes_of(program, [port for port in self.ports if port.name not in program.weights])
        self.strides = total_stride(program, 0), total_stride(program, -1)
        self.fixed: dict[str, int] = {}
        self.drawn = itertools.count()
        self.deadline = time.monotonic() + _PROBE_SECONDS
        self.positions = {op.name: index for index, op in enumerate(program.all_ops)}

    def start(self, turn: int) -> Draw:
        """First guesses. They differ from turn to turn, and from axis to axis so that a swap shows."""
        least = 8 if any(len(port.dims or ()) > 4 for port in self.ports) else 32
        high, wide = (stride * math.ceil(least / stride) if stride <= 128 else 32 for stride in self.strides)
        long = min(max(self.strides[1], 16), 4096)
        tables: dict[Axis, tuple[int, int, int]] = {
            "batch": (2, 1, 3),
            "channels": (3, 3, 3),
            "height": (2 * high, 3 * high, high),
            "width": (3 * wide, 5 * wide, 2 * wide),
            "time": (4 * long, 6 * long, 2 * long),
            "sequence": (11, 17, 7),
            "past": (5, 3, 4),
            "total": (16, 20, 11),
            "other": (6, 8, 5),
        }
        sizes = {name: tables[axis][turn % 3] for name, axis in self.axes.items()}
        small = any(
            port.role == "data" and port.dims and port.dims[0] in (2, 3, 4) and len(port.dims) == 1
            for port in self.ports
        )
        style = "strokes" if small and len(self.ports) > 1 else "normal"  # settings beside the data stay positive
        return Draw(sizes | self.fixed, self._next_seed(), style)

    def _next_seed(self) -> int:
        return self.seed * 10_000 + next(self.drawn)

    def attempt(self, draw: Draw, source: str = "generated") -> Trial:
        draw = self.scaled(draw)
        feed = sample(self.ports, self.program.weights, draw)
        return Trial(source, feed, self.run(feed), draw)

    def guesses(self, given: Sequence[Feed], points: Mapping[str, Point], failure: Failure) -> list[Trial]:
        """Feeds for a model that cannot be run whole, so that its regions can still be checked."""
        draws = [self._pinned(point) for point in points.values()]
        if not draws and not given:
            draws = [self.start(0), self.start(1)]
        runs = [Trial("given", feed, failure) for feed in given]
        return runs + [Trial("generated", sample(self.ports, self.program.weights, draw), failure) for draw in draws]

    def _pinned(self, point: Point) -> Draw:
        self.fixed = {}
        for port in self.ports:
            if port.name in point:
                port.dims = port.dims or [f"{port.name}[{axis}]" for axis in range(len(point[port.name]))]
                self.fixed |= {
                    d: size for d, size in zip(port.dims, point[port.name], strict=True) if isinstance(d, str)
                }
        return self.start(1)

    def at_shapes(self, label: str, point: Point) -> list[Trial]:
        """One or two trials at shapes that the user gave."""
        source = f"{label}-shape"
        pinned = self._pinned(point)
        if self.decoding and (own := self.decoding.at_shapes(point, self.fixed, source)):
            return own
        draw, trial = self.solve(pinned, source)
        if isinstance(trial.outputs, Failure):
            return [trial]
        draw, trial = self.with_varying_outputs(draw, trial)
        again = dataclasses.replace(draw, seed=self._next_seed(), case=draw.case + 1)
        more = [self.attempt(again, source)] if label in ("given", "opt") else []
        return [trial, *(other for other in more if not isinstance(other.outputs, Failure))]

    def explore(self, conditions: list[str]) -> list[Trial]:
        """Trials at a few sizes for each setting of the switches, or the failed ones if none ran."""
        cases = math.prod(len(port.choices) for port in self.ports if port.role == "switch")
        cases = min(max(cases, 1 + any("optional" in port.wrappers for port in self.ports)), 4)
        turns = 2 if self.program.weight_bytes > _HEAVY or cases > 1 else 3
        found: list[tuple[Draw, Trial]] = []
        failed: list[Trial] = []
        for case in range(cases):
            solved: list[Draw] = []
            for turn in range(turns):
                draw = dataclasses.replace(
                    found[0][0] if found else self.start(turn), case=case, seed=self._next_seed()
                )
                draw, trial = self.vary(draw, turn, solved) if solved else self.solve(draw)
                if isinstance(trial.outputs, Failure):
                    failed.append(trial)
                    break
                found.append((draw, trial) if found else self.with_varying_outputs(draw, trial))
                solved.append(draw)
            if failed and not found and isinstance(failure := failed[0].outputs, Failure) and not failure.loaded:
                break
        if not found:
            return failed
        draw, trials = found[0][0], [trial for _, trial in found]
        if any(name in self.program.weights for name in self.program.inputs):
            moved = self.attempt(dataclasses.replace(draw, seed=self._next_seed(), override=True))
            trials += [] if isinstance(moved.outputs, Failure) else [moved]
        return trials + self.reach_branches(draw, trials, conditions) + self.with_least_cache(draw)

    def with_least_cache(self, draw: Draw) -> list[Trial]:
        """For a model with a cache that is not known as a decoder: one item on the cache, and several on none."""
        if "past" not in self.axes.values():
            return []
        past = max(draw.sizes[name] for name, axis in self.axes.items() if axis == "past")
        trials = []
        for cached, count in ((past, 1), (0, 4)):
            sizes = {"past": cached, "sequence": count, "other": count, "total": cached + count}
            moved = {name: sizes.get(axis, draw.sizes[name]) for name, axis in self.axes.items()}
            trials.append(self.attempt(dataclasses.replace(draw, sizes=moved, seed=self._next_seed())))
        return [trial for trial in trials if not isinstance(trial.outputs, Failure)]

    def solve(self, draw: Draw, source: str = "generated", probes: int = _PROBES) -> tuple[Draw, Trial]:
        """Change one thing at a time, keeping each change that gets the run past the node where it stopped."""
        trial = self.attempt(draw, source)
        seen, moves = set[str | None](), self.moves(draw)
        while isinstance(failure := trial.outputs, Failure) and failure.loaded and not failure.lost:
            seen.add(failure.node)
            move = next(moves, None)
            if move is None or (probes := probes - 1) < 0 or time.monotonic() > self.deadline:
                break
            if elements(self.ports, move) > max(_LARGEST_GUESS, elements(self.ports, draw)):
                continue
            other = self.attempt(move, source)
            if not isinstance(stop := other.outputs, Failure):
                return move, other
            if stop.node not in seen and self._position(stop) > self._position(failure):
                draw, trial, moves = move, other, self.moves(move)
        return draw, trial

    def _position(self, failure: Failure) -> int:
        return self.positions.get(failure.node or "", -1)

    def moves(self, draw: Draw) -> Iterator[Draw]:
        """Draws that differ from this one in one respect, the likeliest to help first."""
        free = [name for name in self.axes if name not in self.fixed]
        by_axis = [[name for name in free if self.axes[name] == axis] for axis in dict.fromkeys(self.axes.values())]
        square = [name for name in free if self.axes[name] in ("height", "width")]
        singles = [[name] for name in free[:12]]
        groups = list(dict.fromkeys(tuple(group) for group in (*by_axis, square, *singles) if group))
        present = sorted(set(draw.sizes.values()))
        sums = [a + b for a, b in itertools.combinations(present, 2)] if "past" in self.axes.values() else []
        strides = [stride for stride in self.strides if stride >= 16]
        hints = [hint for port in self.ports for hint in port.hints]
        for integers in ("small", "ones", "zeros"):
            if any(port.dtype.is_integer() and port.role not in ("mask", "switch") for port in self.ports):
                yield dataclasses.replace(draw, integers=integers)
        yield dataclasses.replace(draw, style="unit")
        for rank in (4, 3, 1, 0) if any(port.dims is None for port in self.ports) else ():
            yield dataclasses.replace(draw, rank=rank)
        channels = [name for name in free if self.axes[name] == "channels"]
        for size in dict.fromkeys(hints[:4] if channels else ()):
            yield dataclasses.replace(draw, sizes={**draw.sizes, **dict.fromkeys(channels, size)})
        for size in dict.fromkeys((*strides, *sums, *_COMMON_SIZES, *present, *hints, *_RARE_SIZES)):
            for group in groups:
                if any(size != draw.sizes[name] for name in group) and (
                    size <= 16 or self.axes[group[0]] != "batch" or size in hints
                ):
                    yield dataclasses.replace(draw, sizes={**draw.sizes, **dict.fromkeys(group, size)})

    def vary(self, like: Draw, turn: int, solved: list[Draw]) -> tuple[Draw, Trial]:
        """A feed whose sizes differ from the earlier ones wherever the model allows."""
        wanted = dict(self.start(turn).sizes)
        named = [name for name in wanted if dim_text(name) != "?" and self.axes[name] in ("sequence", "other")]
        apart = wanted | {name: wanted[name] + index for index, name in enumerate(named)}
        for sizes in dict.fromkeys(tuple(option.items()) for option in (apart, wanted)):
            draw = dataclasses.replace(like, sizes=dict(sizes))
            if not isinstance((trial := self.attempt(draw)).outputs, Failure):
                return draw, trial
        draw = dataclasses.replace(like, sizes=solved[-1].sizes)
        trial = self.attempt(draw)
        for axis in dict.fromkeys(self.axes.values()):
            names = [name for name in self.axes if self.axes[name] == axis]
            now, used = draw.sizes[names[0]], {other.sizes[names[0]] for other in solved}
            for size in (wanted[names[0]], now * 2, now + now // 8, now - now // 8, now // 2, now + 1, now - 1):
                sizes_now = {**draw.sizes, **{n: size for n in names if draw.sizes[n] == now}}
                totals = {n: draw.sizes[n] + size - now for n in self.axes if self.axes[n] == "total"}
                move = dataclasses.replace(draw, sizes=sizes_now | (totals if axis in ("sequence", "past") else {}))
                if size < 1 or size in used or time.monotonic() > self.deadline:
                    continue
                if not isinstance((other := self.attempt(move)).outputs, Failure):
                    draw, trial = move, other
                    break
        return draw, trial

    def with_varying_outputs(self, draw: Draw, trial: Trial) -> tuple[Draw, Trial]:
        """Try other kinds of values until the outputs are finite and vary."""
        best = self._variation_score(trial)
        if any(port.role == "data" and port.dtype.is_floating_point() for port in self.ports):
            for style in STYLES:
                if best < 1 and style != draw.style:
                    other = self.attempt(move := dataclasses.replace(draw, style=style), trial.source)
                    if (score := self._variation_score(other)) > best:
                        best, draw, trial = score, move, other
        return draw, trial

    def _variation_score(self, trial: Trial) -> float:
        """1 if every output is finite and varies, 0 if none varies, and below 0 for NaN, Inf or a failed run."""
        if isinstance(trial.outputs, Failure):
            return -2
        scores = []
        for leaf in (leaf for name in self.program.outputs for leaf in leaves(trial.outputs[name]) if leaf.size):
            if is_float(leaf) and not np.isfinite(widen(leaf)).all():
                scores.append(float(np.isfinite(widen(leaf)).mean()) - 1)
            elif leaf.size > 1 and not responds([leaf], 1e-5):
                scores.append(0.0)
            else:  # a sigmoid that is near 0 everywhere varies only in its last bits
                scores.append(0.5 if is_float(leaf) and np.abs(widen(leaf)).max() < 1e-2 else 1.0)
        return sum(scores) / len(scores) if scores else 0.0

    def reach_branches(self, draw: Draw, trials: list[Trial], conditions: list[str]) -> list[Trial]:
        """More feeds, for the branches that none has taken."""
        taken = partial(_branches, conditions=conditions)
        reached, extra = set[tuple[str, bool]]().union(*map(taken, trials)), []
        options = [dataclasses.replace(draw, style=style, seed=self._next_seed()) for style in STYLES]
        options += [dataclasses.replace(draw, integers=integers) for integers in ("ones", "zeros")]
        for option in options:
            if len(reached) < 2 * len(set(conditions)) and not (new := taken(trial := self.attempt(option))) <= reached:
                reached |= new
                extra.append(trial)
        return extra

    def fixed_axis_notes(self, trials: list[Trial]) -> list[str]:
        stuck = []
        for port in self.ports:
            for axis, dim in enumerate(port.dims or () if not port.wrappers else ()):
                if isinstance(dim, str) and len(sizes := {trial.feed[port.name].shape[axis] for trial in trials}) == 1:
                    stuck.append(f"axis {axis} of {port.name!r} at {sizes.pop()}")
        more = f" and {len(stuck) - 6} more" if len(stuck) > 6 else ""
        return [f"These dynamic axes ran at one size only: {', '.join(stuck[:6])}{more}."] if stuck else []

    def explain(self, failure: Failure) -> str:
        """Why no feed ran, and what the user can do about it."""
        if not failure.loaded:
            return f"ONNX Runtime cannot load it ({failure}). Check it in a runtime that has these operators"
        if failure.lost:
            return f"{failure}. Pass smaller shapes= or inputs="
        if failure.cause is Cause.NO_NUMPY_TYPE:
            return "an input or output has a type that ONNX Runtime cannot exchange with Python. Put a Cast there"
        op = next((op for op in self.program.all_ops if op.name == failure.node), None)
        reached = set(op.reads if op else self.program.inputs)
        for earlier in reversed(self.program.all_ops):
            if not reached.isdisjoint(earlier.outputs):
                reached.update(earlier.reads)
        ports = [port for port in self.ports if port.name in reached] or self.ports
        suspects = ", ".join(f"{port.name!r} ({signature(port)})" for port in ports[:6]) or "the inputs"
        return f"no generated value of {suspects} made it run ({failure}). Pass shapes= or inputs= (--shapes, --inputs)"

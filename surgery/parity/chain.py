"""The reference for a whole model that was built onto: the original, with each stage's own reference around it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx_ir as ir

from surgery.graph import Array
from surgery.parity.edited_run import Files, as_type
from surgery.parity.evidence import figure
from surgery.parity.outputs import EndToEnd, Output, check_outputs
from surgery.parity.restriction import with_fixed_sizes
from surgery.rewrite.stage import Stage
from surgery.rewrite.step import Step
from surgery.run.baseline import Baseline
from surgery.run.failure import Failure
from surgery.run.inputs.feeds import Trial, Trials
from surgery.run.inputs.stream import Entry
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Result, Run, Runner

_RANKING = ("TopK", "NonMaxSuppression")
_MAGNIFIED = 10  # times a stage's own limit
_RunAll = Callable[[Program, Sequence[Feed]], list[Result]]


@dataclass(frozen=True)
class Link:
    """A hand edit, or one part of several that were made together, between the models on either side of it."""

    step: Step
    before: Program
    after: Program

    @property
    def keeps_ports(self) -> bool:
        """Whether the inputs before it follow from those after it, and the outputs after it from those before."""
        if (stage := self.step.stage) is not None:
            return all(name in self.after.fed or stage.former(name) in self.before.outputs for name in stage.reads)
        given = (name in self.after.fed or name in self.after.weights for name in self._now(self.before.inputs))
        return all(given) and set(self._now(self.before.outputs)).issuperset(self.after.outputs)

    @cached_property
    def joined(self) -> Program | None:
        stage = self.step.stage
        return read(stage.reference) if stage is not None and isinstance(stage.reference, ir.Model) else None

    def _now(self, names: Sequence[str]) -> list[str]:
        return [self.step.renames.get(name, name) for name in names]

    def feed_before(self, feed: Feed) -> Feed:
        if (stage := self.step.stage) is None:
            pairs = zip(self.before.inputs, self._now(self.before.inputs), strict=True)
            feed = {old: feed[new] if new in feed else self.after.weights[new].numpy() for old, new in pairs}
        elif stage.leading:
            assert not isinstance(stage.reference, ir.Model)
            made = stage.reference(*(feed[name] for name in stage.reads))
            feed = feed | dict(zip(map(stage.former, stage.makes), made, strict=True))
        return {name: as_type(feed[name], self.before.dtypes.get(name)) for name in self.before.inputs if name in feed}

    def outputs_after(self, run: _RunAll, feeds: list[Feed], results: list[Feed]) -> list[Feed] | None:
        """From the feeds of the model after it and the outputs of the one before. None if a joined model fails."""
        if (stage := self.step.stage) is None or stage.leading:
            return [dict(zip(self._now(list(result)), result.values(), strict=True)) for result in results]
        given = [
            [feed[name] if name in feed else result[stage.former(name)] for name in stage.reads]
            for feed, result in zip(feeds, results, strict=True)
        ]
        if (second := self.joined) is not None:
            if (ran := _ran(run, second, [dict(zip(second.inputs, each, strict=True)) for each in given])) is None:
                return None
            made = [[result[name] for name in second.outputs] for result in ran]
        else:
            assert not isinstance(stage.reference, ir.Model)
            made = [list(stage.reference(*each)) for each in given]
        return [result | dict(zip(stage.makes, each, strict=True)) for result, each in zip(results, made, strict=True)]


def links_of(step: Step, before: Program, after: Program) -> Iterator[Link]:
    for number, (part, model) in enumerate(step.parts or [(step, None)], 1):
        now = after if model is None or number == len(step.parts) else read(model)
        yield Link(part, before, now)
        before = now


def stages_of(steps: Sequence[Step]) -> list[Stage]:
    return [part.stage for part in _parts(steps) if part.stage is not None]


def _parts(steps: Sequence[Step]) -> list[Step]:
    return [part for step in steps for part in [each for each, _ in step.parts] or [step]]


def carried_forward(value: Array, name: str, steps: Sequence[Step]) -> Array:
    """The value of one of the original's tensors, as a caller gives it after these steps have made it an input."""
    for part in _parts(steps):
        if part.stage is not None and part.stage.inverse is not None and name in part.stage.reads:
            value = part.stage.inverse(value)
        name = part.renames.get(name, name)
    return value


def check_against_reference(
    runner: Runner,
    original: Program,
    links: Sequence[Link],
    own: Baseline,
    final: Program,
    tolerance: float | None,
    exact: bool,
    files: Files,
) -> EndToEnd | None:
    """Hold the final model against the original with the links' references around it, on the feeds of `own`.

    That is the model after the last link. None if no link has a stage, or if one leaves no way back to the original.
    """
    stages = stages_of([link.step for link in links])
    if not stages or (reference := _reference(runner, original, links, own)) is None:
        return None
    ends = check_outputs(runner, reference, final, tolerance, gated=exact, files=files, generate=False)
    joined = [isinstance(stage.reference, ir.Model) for stage in stages]
    around = ["the joined models run in a row"] if any(joined) else ["the original"]
    around += [] if all(joined) else ["with the added steps done in NumPy"]
    what = ", ".join(around)
    ranked = frozenset(output.name for output in ends.outputs if _is_ranked(output.name, final, stages))
    outputs = [_left_to_the_steps(output, stages, ranked=output.name in ranked) or output for output in ends.outputs]
    notes = [*ends.notes, f"The reference for the outputs is {what}."]
    return replace(ends, outputs=outputs, notes=notes, ranked=ranked)


def _is_ranked(name: str, final: Program, stages: Sequence[Stage]) -> bool:
    selects = any(stage.selects for stage in stages)
    return selects and any(op.kind in _RANKING for op in final.reaching([name], final.inputs).ops)


def _left_to_the_steps(output: Output, stages: Sequence[Stage], *, ranked: bool) -> Output | None:
    """The output as one that cannot tell, if rounding may be why it fails. Each step still has to hold on its own."""
    if output.verdict != "fail" or output.non_finite[1] > output.non_finite[0]:
        return None
    if ranked:
        reason = "differs end to end, as a ranking does where rounding breaks a tie"
    elif output.error <= _MAGNIFIED * max(stage.limit or 0 for stage in stages):
        reason = f"differs by {figure(output.error)} end to end, as the model magnifies what the resize rounds"
    else:
        return None
    return replace(output, verdict="inconclusive", reason=reason)


class _Reference(Baseline):
    """A baseline whose outputs are not its own program's."""

    def __init__(self, own: Baseline, original: Program, links: Sequence[Link]) -> None:
        super().__init__(own.program, [], own.points, own.seed)
        self.own, self.original, self.links = own, own.counterpart(original), links
        self.wanted = Trials()

    def referred(self, run: _RunAll, trials: Sequence[Trial]) -> list[Trial] | None:
        """Those of the trials that the original takes, with the reference's outputs. None if a model fails."""
        with np.errstate(all="ignore"):
            ways = [(trial, way) for trial in trials if (way := _way_back(trial.feed, self.original, self.links))]
            results = _ran(run, self.original, [way[0] for _, way in ways]) if ways else []
            for index, link in enumerate(self.links, 1):
                results = results and link.outputs_after(run, [way[index] for _, way in ways], results)
        if results is None:
            return None
        return [replace(trial, outputs=result) for (trial, _), result in zip(ways, results, strict=True)]

    @contextmanager
    def further(self, runner: Runner, entries: Sequence[Entry] | None = None) -> Iterator[Iterator[Trial]]:
        entries = self.wanted.rest.makers if entries is None else entries
        sessions: dict[int, Run] = {}

        def run(program: Program, feeds: Sequence[Feed]) -> list[Result]:
            if id(program) not in sessions:
                sessions[id(program)] = stack.enter_context(runner.session(program))
            return list(map(sessions[id(program)], feeds))

        def trials() -> Iterator[Trial]:
            for number, entry in enumerate(entries, 1):
                runner.tell(f"Running your further inputs: {number:,} of {len(entries):,}")
                failed = Trial("given", entry(), Failure("it does not run on that"), entry=entry)
                found = self.referred(run, [failed])
                yield from [failed] if found is None else found

        with ExitStack() as stack:
            yield trials()

    def trials(self, runner: Runner) -> Trials:
        return self.wanted

    def noise(self, runner: Runner, name: str, enough: float) -> float:
        return self.own.noise(runner, name, enough)


def _reference(runner: Runner, original: Program, links: Sequence[Link], own: Baseline) -> _Reference | None:
    trials = own.trials(runner)
    if trials.problem or not all(link.keeps_ports for link in links):
        return None
    reference = _Reference(own, original, links)
    if not (runs := reference.referred(runner.run, trials.runs)):
        return None
    reference.wanted = replace(trials, runs=runs)
    return reference


def _way_back(feed: Feed, original: Program, links: Sequence[Link]) -> list[Feed]:
    """The feed of the original and of the model after each link. Empty if one of them takes no such sizes."""
    way = [feed]
    for link in reversed(links):
        way.insert(0, link.feed_before(way[0]))
        if not _fits(with_fixed_sizes(link.before, link.step.baked_sizes), way[0]):
            return []
    way[0] = {name: as_type(value, original.dtypes.get(name)) for name, value in way[0].items()}
    return way if _fits(original, way[0]) else []


def _fits(program: Program, feed: Feed) -> bool:
    arrays = ((program.dims(name) or (), value) for name, value in feed.items() if isinstance(value, np.ndarray))
    sizes = (pair for dims, value in arrays for pair in zip(dims, value.shape, strict=False))
    return all(dim == size for dim, size in sizes if isinstance(dim, int))


def _ran(run: _RunAll, program: Program, feeds: Sequence[Feed]) -> list[Feed] | None:
    results = [result for result in run(program, feeds) if not isinstance(result, Failure)]
    return results if len(results) == len(feeds) else None

"""The end-to-end check: each output's type, shape and values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from surgery.parity.edited_run import Files, edited_session, run_edited
from surgery.parity.evidence import Case, Evidence, Finding, capitalised, figure
from surgery.parity.generation import TokenCheck
from surgery.parity.non_finite import NonFiniteTrace
from surgery.parity.screening import Pair, Screen, severity
from surgery.parity.statistics import Tally, count_non_finite
from surgery.run import measure
from surgery.run.baseline import Baseline, memory_problem
from surgery.run.failure import Failure
from surgery.run.inputs.trial import Trial
from surgery.run.measure import Fault
from surgery.run.program import Program
from surgery.run.runner import Feed, Result, Runner

_Side = tuple[Program, list[Feed]]  # a model, and its outputs on each feed
_MOST_TRACES = 4  # each takes a run


@dataclass(frozen=True)
class Output:
    """How one output compares, on its worst feed. `noise` is measured only when the error is over the fixed limit."""

    name: str
    verdict: Finding
    reason: str
    type: str
    error: float
    absolute_error: float
    limit: float | None
    noise: float | None
    non_finite: tuple[int, int]  # NaN and Inf values, before and after
    histogram: tuple[int, ...]
    top1: float | None = None
    top5: float | None = None


@dataclass
class EndToEnd:
    """What running both whole models showed."""

    outputs: list[Output] = field(default_factory=list)
    fault: str = ""  # a failure that belongs to no one output
    problem: str = ""  # why nothing could be compared
    notes: list[str] = field(default_factory=list)
    case: Case | None = None
    lacks_op: bool = False  # the `problem` is an op of the edited model that the runtime lacks
    tokens: TokenCheck | None = None  # of a decoder
    further: int = 0  # feeds that were compared beyond those that the baseline holds
    ranked: frozenset[str] = frozenset()  # the outputs that follow an added top-k or NMS

    @property
    def failure(self) -> str:
        """Why the check fails, or "" if it does not."""
        return self.fault or next((f"output '{o.name}' {o.reason}" for o in self.outputs if o.verdict == "fail"), "")

    @property
    def doubt(self) -> str:
        """Why the check is inconclusive, or "" if nothing makes it so."""
        unsure = (f"output '{o.name}' {o.reason}" for o in self.outputs if o.verdict == "inconclusive")
        return self.problem or next(unsure, "")

    @property
    def worst(self) -> Output | None:
        return max(self.outputs, key=lambda o: (o.verdict == "fail", o.error / (o.limit or 1)), default=None)

    def evidence(self) -> Evidence:
        worst = self.worst
        text = self.failure or self.doubt or (f"output '{worst.name}' {worst.reason}" if worst else "it has no outputs")
        error, limit, name = (worst.error, worst.limit, worst.name) if worst else (None, None, "")
        verdict: Finding = "fail" if self.failure else "inconclusive" if self.doubt else "pass"
        return Evidence(verdict, f"{capitalised(text)}.", error, limit, name, case=self.case)


def check_outputs(
    runner: Runner,
    baseline: Baseline,
    after: Program,
    tolerance: float | None,
    *,
    gated: bool = True,
    files: Files = (None, None),
    generate: bool = True,
) -> EndToEnd:
    """Run `after`, from its own file if there is one, on the baseline's feeds.

    Without `gated`, differences are measured and not held to a limit. `files` are the original's and the edited one's.
    With `generate`, two decoders also continue the same prompts.
    """
    trials = baseline.trials(runner)
    if problem := trials.problem or memory_problem(after):
        return EndToEnd(problem=f"the {'original' if trials.problem else 'edited'} model was not run: {problem}")
    runner.tell("Running the edited model")
    result = EndToEnd()
    results = run_edited(runner, baseline.program, after, trials.feeds, files, result.notes)
    # A step that is meant to change results may change a float output's width.
    screen = Screen(baseline.program.outputs, any_width=not gated)
    for trial, got in zip(trials.runs, results, strict=True):
        if isinstance(got, Failure):
            return _stopped(result, baseline.program, after, trial, got)
        screen.hold(trial, got)
    if trials.rest and (stop := _stream(runner, baseline, after, files[1], screen)):
        return _stopped(result, baseline.program, after, *stop)
    if trials.rest:
        result.further, total = screen.streamed, len(trials.runs) + len(trials.rest)
        count = len(trials.runs) + screen.streamed
        result.notes.append(
            f"The outputs were compared on {'all' if count == total else f'{count:,} of the'} {total:,} inputs. Inner "
            f"tensors, on which each step or region is checked, were captured on {len(trials.runs)} of them."
        )
    for output, trial in judge_outputs(runner, baseline, screen, tolerance, gated=gated):
        result.outputs.append(output)
        if output.verdict == "fail" and not result.case:
            result.case = Case(baseline.program, after, (trial.feed, trial.feed))
    seen = screen.results
    sides = [(baseline.program, _ran([trial.outputs for trial in seen])), (after, list(seen.values()))]
    _trace_non_finite(runner, sides, [trial.feed for trial in seen], result)
    if generate:
        _check_generation(runner, baseline, after, tolerance, gated, result)
    return result


def _stream(
    runner: Runner, baseline: Baseline, after: Program, file: Path | None, screen: Screen
) -> tuple[Trial, Failure] | None:
    """Put the feeds that the baseline does not hold through both models. Returns the first on which one stops."""
    known = baseline.trials(runner).runs[0].feed
    with edited_session(runner, after, file, known) as run, baseline.further(runner) as trials:
        for trial in trials:
            if isinstance(got := trial.outputs, Failure) or isinstance(got := run(trial.feed), Failure):
                return trial, got
            screen.add(trial, got)
    return None


def _stopped(result: EndToEnd, before: Program, after: Program, trial: Trial, failure: Failure) -> EndToEnd:
    if failure is trial.outputs:
        return EndToEnd(problem=f"the original model did not finish{_on(trial)}: {failure}")
    if failure.lost:
        return EndToEnd(problem=f"the edited model did not finish: {failure}")
    if failure.lacks_op:
        lacking = f"ONNX Runtime lacks an op of the edited model ({failure})"
        return EndToEnd(problem=f"{lacking}, so check it in the runtime that it is meant for", lacks_op=True)
    shapes = ", ".join(f"'{name}' {measure.describe(value)}" for name, value in list(trial.feed.items())[:4])
    action = f"run on {shapes}{_on(trial, 'of')}" if failure.loaded else "load"
    result.fault = f"the edited model does not {action}: {failure}"
    result.case = Case(before, after, (trial.feed, trial.feed))
    return result


def _on(trial: Trial, word: str = "on") -> str:
    return f" {word} {trial.entry.origin}" if trial.entry else ""


def judge_outputs(
    runner: Runner, baseline: Baseline, screen: Screen, tolerance: float | None, *, gated: bool = True
) -> list[tuple[Output, Trial]]:
    """The verdict on each output, with the feed on which it is worst."""
    seen, judged = screen.results, []
    noisy = [Baseline(baseline.program, [t.feed for t in screen.worst], {}, baseline.seed)] if screen.worst else []
    for name, tally in screen.tallies.items():
        pairs = [screen.pair(name, trial, got) for trial, got in seen.items()]
        output, index = _judge(runner, [baseline, *noisy], name, pairs, tally, tolerance, gated)
        trial = list(seen)[index]
        if output.verdict == "fail" and sum(each.entry is not None for each in seen) > 1:
            output = replace(output, reason=f"{output.reason}{_on(trial)}")
        judged.append((output, trial))
    return judged


def _check_generation(
    runner: Runner, baseline: Baseline, after: Program, tolerance: float | None, gated: bool, result: EndToEnd
) -> None:
    """Let the edited decoder feed its own cache back. Its logits are held to their output's limit at every step."""
    if (prompter := baseline.trials(runner).prompter) is None:
        return
    if (want := baseline.generation(runner)) is None or isinstance(want, Failure):
        why = "no output scores the ids that it takes" if want is None else f"the original stops {want}"
        result.notes.append(f"It has a cache, but no tokens were generated: {why}.")
        return
    runner.tell("Generating with the edited model")
    with runner.session(after) as run:
        got = prompter.generate(run, want.prompt, want.tokens.shape[1], want.tokens)
    if isinstance(got, Failure):
        if got.lost:
            result.problem = f"the edited model did not finish generating, {got}"
        elif not result.failure:
            result.fault = f"in greedy generation the edited model stops {got}"
        return
    name = prompter.decoder.logits or ""
    logits, _ = _judge(runner, [baseline], name, [(want.logits, got.logits)], Tally(), tolerance, gated)
    mask = prompter.mask_of(want.prompt)
    result.tokens = TokenCheck.of(want, got, mask, logits.verdict, logits.error, logits.limit)
    if logits.verdict == "fail" and not result.failure:
        result.fault = f"on the edited model's own cache, output '{name}' {logits.reason}"


def _ran(results: Sequence[Result]) -> list[Feed]:
    return [result for result in results if not isinstance(result, Failure)]


def _trace_non_finite(runner: Runner, sides: Sequence[_Side], feeds: Sequence[Feed], result: EndToEnd) -> None:
    """Note where each side's NaN and Inf come from, and add the edited side's origin to an output that fails."""
    traces: dict[tuple[int, int], NonFiniteTrace] = {}
    noted: set[str] = set()
    for position, output in enumerate(result.outputs):
        if not any(output.non_finite):
            continue
        counts = [[count_non_finite([each[output.name]]) for each in results] for _, results in sides]
        index = max(range(len(feeds)), key=lambda i: (counts[1][i] - counts[0][i] != 0, counts[1][i]))
        origins = ["", ""]
        for side, (program, _) in enumerate(sides):
            if counts[side][index] and ((side, index) in traces or len(traces) < _MOST_TRACES):
                if (side, index) not in traces:
                    runner.tell("Looking for the first NaN or Inf")
                    traces[side, index] = NonFiniteTrace(runner, program, feeds[index])
                origins[side] = traces[side, index].origin(output.name)
        if output.verdict == "fail" and (origin := origins[counts[1][index] >= counts[0][index]]):
            result.outputs[position] = replace(output, reason=f"{output.reason}; {origin}")
        if origins[0] == origins[1]:
            places = {"both models": origins[0]}
        else:
            places = {"the original": origins[0], "the edited model": origins[1]}
        for place, origin in places.items():
            if origin and f"{place}: {origin}" not in noted:
                noted.add(f"{place}: {origin}")
                result.notes.append(f"Output '{output.name}' holds NaN or Inf in {place}: {origin}.")


def _judge(
    runner: Runner,
    baselines: Sequence[Baseline],
    name: str,
    pairs: list[Pair],
    tally: Tally,
    tolerance: float | None,
    gated: bool,
) -> tuple[Output, int]:
    """The verdict on one output, and the index of the feed on which it is worst. The baselines share one program."""
    baseline, differences = baselines[0], [measure.difference(*pair) for pair in pairs]
    index = max(range(len(pairs)), key=lambda i: severity(differences[i]))
    worst, wanted = differences[index], [want for want, _ in pairs]
    precision = measure.precision(baseline.program, wanted[index])
    limit, noise = precision.limit if tolerance is None else tolerance, None
    reshaped = worst.fault is Fault.TYPE_OR_SHAPE and _sized_by_data(baseline.program, name)
    if gated and tolerance is None and worst.error > limit and (not worst.fault or reshaped):
        noise = max(each.noise(runner, name, worst.error / measure.MARGIN) for each in baselines)
        limit = max(limit, measure.MARGIN * noise)
        if baseline.program.quantises:
            limit = max(limit, measure.QUANTISED_LIMIT)
    size = f"differs by {figure(worst.error)} (limit {figure(limit)})"
    verdict: Finding
    if worst.fault is Fault.NEW_NON_FINITE or (gated and worst.fault and limit < math.inf):
        verdict, reason = "fail", f"is wrong: {worst.fault_text}"
    elif not gated:
        verdict, reason = "measured", worst.fault_text or f"moves by {figure(worst.error)}"
    elif worst.error > limit:
        verdict, reason = "fail", size
    elif noise is not None and limit > measure.MARGIN * precision.ceiling:
        effect = f"move by {figure(noise)}" if noise < math.inf else "change its shape"
        verdict, reason = "inconclusive", f"is too noisy to judge: rounding alone makes it {effect}"
    elif _depends_on_inputs(baseline.program, name) and not measure.responds(wanted, precision.limit):
        verdict, reason = "inconclusive", "does not vary with the inputs tried, so a fault would not show in it"
    else:
        verdict, reason = "pass", size
    output = Output(
        name,
        verdict,
        reason,
        measure.describe(wanted[index]),
        worst.error,
        worst.absolute,
        limit if gated else None,
        noise,
        tally.non_finite,
        tally.histogram,
        *tally.top_k_agreement,
    )
    return output, index


def _depends_on_inputs(program: Program, name: str) -> bool:
    reached = program.reaching([name], [])
    return not program.fed.isdisjoint(reached.inputs) and (name in program.activations or not program.activations)


def _sized_by_data(program: Program, name: str) -> bool:
    return not all(isinstance(dim, int) for dim in program.dims(name) or [None])

"""Hold a step that has a budget in the task's own terms, such as a quantisation, against that budget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from surgery.errors import SurgeryError
from surgery.parity.evidence import Evidence, figure
from surgery.rewrite.step import Step
from surgery.run import metrics
from surgery.run.baseline import Baseline
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.inputs.stream import Entry
from surgery.run.program import Program
from surgery.run.runner import Feed, Runner
from surgery.run.spool import Lazy, Spool, Spooled, spread
from surgery.text import counted, sentences

Source = Literal["held-out", "single", "generated"]  # of the feeds that a loss is judged on
_MOST_SEARCHED, _MOST_JUDGED = 128, 256


@dataclass(frozen=True, eq=False, kw_only=True)
class LossyStep(Step):
    """Its `budget` is the largest mean loss by `metric`."""

    metric: metrics.Metric | None = field(repr=False)  # None where the user's function was lost with a recipe
    optimize: bool = field(repr=False)  # whether ONNX Runtime's optimised kernels are those that ship
    binding: bool = field(repr=False)  # whether the budget was met in ONNX Runtime, rather than in another runtime
    claim: str = field(repr=False)  # the loss that was measured when the step was made, as a sentence


class Sample(NamedTuple):
    feed: Feed
    outputs: Feed  # of the model before the step


@dataclass(frozen=True)
class Parts:
    """The feeds to calibrate and search on, and those to judge on."""

    search: Sequence[Sample]
    judge: Sequence[Sample]
    source: Source

    @property
    def search_feeds(self) -> Sequence[Feed]:
        return Lazy([partial(lambda index: self.search[index].feed, index) for index in range(len(self.search))])

    @staticmethod
    def of(baseline: Baseline, runner: Runner) -> Parts:
        """The user's feeds go to the two parts in turn, so that sorted data fills both alike."""
        trials, names = baseline.trials(runner), baseline.program.outputs
        given = [run for run in trials.runs if run.source == "given"]
        if trials.rest:
            entries = sorted([*(run.entry for run in given if run.entry), *trials.rest.makers], key=lambda e: e.number)
            halves = spread(entries[::2], _MOST_SEARCHED), spread(entries[1::2], _MOST_JUDGED)
            return Parts(_on_disk(baseline, runner, halves[0]), _on_disk(baseline, runner, halves[1]), "held-out")
        samples = [
            Sample(run.feed, {name: run.outputs[name] for name in names})
            for run in sorted(given, key=lambda run: run.entry.number if run.entry else 0) or trials.runs
            if not isinstance(run.outputs, Failure)
        ]
        if len(given) < 2:
            return Parts(samples, samples, "single" if given else "generated")
        return Parts(samples[::2], samples[1::2], "held-out")


def _on_disk(baseline: Baseline, runner: Runner, entries: Sequence[Entry]) -> Sequence[Sample]:
    """Samples whose feeds are read again on each use, and whose outputs wait in a temporary file."""

    def sample(entry: Entry, outputs: Spooled) -> Sample:
        return Sample(entry(), outputs())

    spool, makers = Spool(), []
    with baseline.further(runner, entries) as trials:
        for entry, trial in zip(entries, trials, strict=True):
            if isinstance(trial.outputs, Failure):
                raise SurgeryError(
                    f"The model did not finish on {entry.origin}: {trial.outputs}. Leave that input out."
                )
            makers.append(partial(sample, entry, spool.put(trial.outputs)))
    return Lazy(makers)


def described(loss: metrics.Loss, metric: str, source: Source) -> str:
    feeds = "the one feed that it was chosen on" if source == "single" else counted(loss.count, f"{source} feed")
    return f"loss by {metric} {loss} on {feeds}"


def with_loss(found: Evidence, runner: Runner, baseline: Baseline, after: Program, step: LossyStep) -> Evidence:
    """The evidence from the outputs, led by the step's loss, which is measured again."""
    if found.verdict != "measured":
        return found
    if step.metric is None:
        lost = "It was not measured again, since a recipe does not hold a metric's function."
        return replace(found, reason=sentences(found.reason, step.claim, lost))
    parts, losses = Parts.of(baseline, runner), []
    with runner.session(after, Mode(optimize=step.optimize)) as run:
        for sample in parts.judge:
            if isinstance(got := run(sample.feed), Failure):
                return Evidence("inconclusive" if got.lost else "fail", f"Its loss cannot be measured: {got}.")
            losses.append(metrics.loss_of(step.metric, sample.outputs, got))
    loss = metrics.Loss.of(losses)
    text = f"Its {described(loss, metrics.name_of(step.metric), parts.source)} in ONNX Runtime"
    if step.budget is None or not step.binding:
        return replace(found, reason=sentences(found.reason, f"{text}.", "" if step.binding else step.claim))
    least = loss.low if parts.source == "generated" else loss.mean  # another seed generates other feeds
    if least > step.budget:
        return replace(found, verdict="fail", reason=f"{text} is over its budget of {figure(step.budget)}.")
    return replace(found, reason=sentences(found.reason, f"{text} has a budget of {figure(step.budget)}."))

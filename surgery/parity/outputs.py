"""The end-to-end check: the interface first, then each output's type, shape and values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from surgery.parity.evidence import Case, Evidence, Finding, figure
from surgery.run import measure
from surgery.run.failure import Cause
from surgery.run.inputs.given import signature
from surgery.run.inputs.ports import ports_of
from surgery.run.program import Program
from surgery.run.runner import Failure, Feed, Result, Runner
from surgery.run.subject import Subject, memory_problem

DECADES = range(-9, 0)  # a histogram counts exact elements, those up to each of these powers of ten, and the rest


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
    outputs: list[Output] = field(default_factory=list)
    fault: str = ""  # a failure that belongs to no one output
    problem: str = ""  # why nothing could be compared
    notes: list[str] = field(default_factory=list)
    case: Case | None = None

    @property
    def failure(self) -> str:
        return self.fault or next((f"output '{o.name}' {o.reason}" for o in self.outputs if o.verdict == "fail"), "")

    @property
    def doubt(self) -> str:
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
        return Evidence(verdict, f"{text[0].upper()}{text[1:]}.", error, limit, name, case=self.case)


def interface_faults(before: Program, after: Program, *, sizes: bool = True) -> list[str]:
    """How the inputs and outputs differ in name, order, type and, with `sizes`, in the shapes that they take."""
    faults = []
    for kind, ours, theirs in (("inputs", before.inputs, after.inputs), ("outputs", before.outputs, after.outputs)):
        if kind == "inputs":
            ours, theirs = (tuple(n for n in side.inputs if n not in side.weights) for side in (before, after))
        if ours != theirs:
            faults.append(f"the {kind} {list(ours)} became {list(theirs)}")
    ports = {port.name: port for port in ports_of(after)}
    for old in ports_of(before):
        if (new := ports.get(old.name)) is not None:
            narrower = new.dims is not None and (
                len(new.dims) != len(old.dims or new.dims)
                or any(isinstance(b, int) and a != b for a, b in zip(old.dims or (), new.dims, strict=False))
            )
            if (old.dtype, old.wrappers) != (new.dtype, new.wrappers) or (sizes and narrower):
                faults.append(f"the input '{old.name}' was {signature(old)} and is now {signature(new)}")
    for name in before.outputs:
        ours_type, theirs_type = before.dtypes.get(name), after.dtypes.get(name)
        if ours_type and theirs_type and ours_type != theirs_type and name in after.outputs:
            faults.append(f"the output '{name}' was {ours_type.numpy().name} and is now {theirs_type.numpy().name}")
    return faults


def check_outputs(
    runner: Runner,
    subject: Subject,
    after: Program,
    tolerance: float | None,
    *,
    gated: bool = True,
    files: tuple[Path | None, Path | None] = (None, None),
) -> EndToEnd:
    """Run `after`, from its own file if there is one, on the subject's feeds."""
    trials = subject.trials(runner)
    if problem := trials.problem or memory_problem(after):
        return EndToEnd(problem=f"the {'original' if trials.problem else 'edited'} model was not run: {problem}")
    runner.tell("Running the edited model")
    result = EndToEnd()
    results = _run_edited(runner, subject, after, files, result.notes)
    for trial, got in zip(trials.runs, results, strict=True):
        if isinstance(got, Failure):
            if got.lost:
                return EndToEnd(problem=f"the edited model did not finish: {got}")
            shapes = ", ".join(f"'{name}' {measure.describe(value)}" for name, value in list(trial.feed.items())[:4])
            result.fault = f"the edited model does not {f'run on {shapes}' if got.loaded else 'load'}: {got}"
            result.case = Case(subject.program, after, (trial.feed, trial.feed))
            return result
    wanted, good = _ran([trial.outputs for trial in trials.runs]), _ran(results)
    for name in dict.fromkeys(subject.program.outputs):
        pairs = [(want[name], got[name]) for want, got in zip(wanted, good, strict=True)]
        if not gated:  # a step that is meant to change results may change a float output's width
            pairs = [(a, b.astype(a.dtype) if measure.is_float(a) and measure.is_float(b) else b) for a, b in pairs]
        output, index = _judge(runner, subject, name, pairs, tolerance, gated)
        result.outputs.append(output)
        if output.verdict == "fail" and not result.case:
            result.case = Case(subject.program, after, (trials.feeds[index], trials.feeds[index]))
    return result


def _ran(results: Sequence[Result]) -> list[Feed]:
    return [result for result in results if not isinstance(result, Failure)]


def _run_edited(
    runner: Runner, subject: Subject, after: Program, files: tuple[Path | None, Path | None], notes: list[str]
) -> list[Result]:
    feeds, (original, file) = subject.trials(runner).feeds, files
    adapted = after.has_halves or bool(after.random_ops)
    if file is not None:
        with runner.session(after, file=file) as run:
            results = [run(feed) for feed in (feeds if not adapted else [{}])]
        refusal = results[0] if isinstance(results[0], Failure) and not results[0].loaded else None
        if not refusal and not adapted:
            return results
        if refusal:
            if not _excused(runner, subject.program, original, refusal):
                return [refusal] * len(feeds)
            notes.append(
                f"ONNX Runtime on the CPU does not load the edited file as it is ({refusal}); its graph was run."
            )
    if after.has_halves:
        notes.append("Half-precision ops were computed in float32 and rounded after each op, as hardware rounds them.")
    return runner.run(after, feeds)


def _excused(runner: Runner, before: Program, original: Path | None, refusal: Failure) -> bool:
    """A file that does not load is at fault, unless the runtime lacks a half kernel or refuses the original too."""
    if refusal.cause is Cause.NO_KERNEL:
        return True  # if the missing kernel is not a half type's, the run of the graph fails as well
    if original is None:
        return False
    with runner.session(before, file=original) as run:
        result = run({})
    return isinstance(result, Failure) and not result.loaded


def _judge(
    runner: Runner, subject: Subject, name: str, pairs: list[tuple[Any, Any]], tolerance: float | None, gated: bool
) -> tuple[Output, int]:
    differences = [measure.difference(*pair) for pair in pairs]
    index = max(range(len(pairs)), key=lambda i: differences[i].error)
    worst, wanted = differences[index], [want for want, _ in pairs]
    precision = measure.precision(subject.program, wanted[index])
    limit, noise = precision.limit if tolerance is None else tolerance, None
    reshaped = "became" in worst.fault and _sized_by_data(subject.program, name)
    if gated and tolerance is None and worst.error > limit and (not worst.fault or reshaped):
        noise = subject.noise(runner, name, worst.error / measure.MARGIN)
        limit = max(limit, measure.MARGIN * noise, measure.QUANTISED_LIMIT * subject.program.quantises)
    size = f"differs by {figure(worst.error)} (limit {figure(limit)})"
    verdict: Finding
    if "NaN or Inf in the edited" in worst.fault or (gated and worst.fault and limit < math.inf):
        verdict, reason = "fail", f"is wrong: {worst.fault}"
    elif not gated:
        verdict, reason = "measured", worst.fault or f"moves by {figure(worst.error)}"
    elif worst.error > limit:
        verdict, reason = "fail", size
    elif noise is not None and limit > measure.MARGIN * precision.ceiling:
        moves = f"moves by {figure(noise)}" if noise < math.inf else "changes its shape"
        verdict, reason = (
            "inconclusive",
            f"is too noisy to judge: rounding alone makes it {moves.replace('s ', ' ', 1)}",
        )
    elif _depends_on_inputs(subject.program, name) and not measure.responds(wanted, precision.limit):
        verdict, reason = "inconclusive", "does not vary with the inputs tried, so a fault would not show in it"
    else:
        verdict, reason = "pass", size
    comparable = [pair for pair, found in zip(pairs, differences, strict=True) if "became" not in found.fault]
    output = Output(
        name,
        verdict,
        reason,
        measure.describe(wanted[index]),
        worst.error,
        worst.absolute,
        limit if gated else None,
        noise,
        (_non_finite(wanted), _non_finite([got for _, got in pairs])),
        _histogram(comparable),
        *_agreement(comparable),
    )
    return output, index


def _depends_on_inputs(program: Program, name: str) -> bool:
    reached = program.reaching([name], [])
    return not program.fed.isdisjoint(reached.inputs) and (name in program.activations or not program.activations)


def _sized_by_data(program: Program, name: str) -> bool:
    return not all(isinstance(dim, int) for dim in program.dims(name) or [None])


def _non_finite(values: list[Any]) -> int:
    floats = (leaf for value in values for leaf in measure.leaves(value) if measure.is_float(leaf))
    return sum(int(np.count_nonzero(~np.isfinite(measure.widen(leaf)))) for leaf in floats)


def _histogram(pairs: list[tuple[Any, Any]]) -> tuple[int, ...]:
    edges = np.array([0.0, *(10.0**power for power in DECADES)])
    counts = np.zeros(len(edges) + 1, np.int64)
    for pair in pairs:
        counts += np.bincount(np.searchsorted(edges, measure.element_errors(*pair)), minlength=len(counts))
    return tuple(map(int, counts))


def _agreement(pairs: list[tuple[Any, Any]]) -> tuple[float | None, float | None]:
    """For an output that looks like class scores: how often the best class agrees, and the best five."""
    firsts, fives = [], []
    for want, got in pairs:
        if not measure.is_float(want) or not want.size or want.shape[-1:] < (2,) or want.ndim not in (2, 3):
            return None, None
        if want.ndim == 3 and want.shape[-1] <= 1024 and not np.allclose(measure.widen(want).sum(-1), 1, atol=1e-2):
            return None, None
        rows = (measure.widen(side).reshape(-1, want.shape[-1])[:256] for side in (want, got))
        ours, theirs = rows
        firsts += list(ours.argmax(-1) == theirs.argmax(-1))
        ours, theirs = (np.argpartition(-side, min(4, side.shape[-1] - 1))[:, :5] for side in (ours, theirs))
        fives += [len({*a} & {*b}) / 5 for a, b in zip(ours, theirs, strict=True) if want.shape[-1] > 5]
    return float(np.mean(firsts)) if firsts else None, float(np.mean(fives)) if fives else None

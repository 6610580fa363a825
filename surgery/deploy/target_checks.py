"""What a parity report says about the target: obstacles, a run in its runtime, latency, and the shape profile."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from surgery import graph, targets
from surgery.analysis import ranges
from surgery.deploy import profiles
from surgery.deploy.engines import EngineBuild
from surgery.deploy.timing import own_trials, takes, with_current_names
from surgery.graph import ops
from surgery.history.snapshot import Snapshot
from surgery.parity.evidence import figure
from surgery.parity.report.contents import Section
from surgery.parity.report.report import Report
from surgery.run import measure, metrics, process
from surgery.run.failure import Failure
from surgery.run.inputs.feeds import Trials
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner
from surgery.run.scratch import temporary_folder
from surgery.run.timing import workload
from surgery.run.timing.latency import LEAST_ROUNDS, Latency, headline
from surgery.run.timing.tokens import with_token_times
from surgery.targets.compiler import CompiledTarget
from surgery.targets.rig import NOT_RUN, Rig, rig
from surgery.targets.runtimes import Ncnn, OnnxRuntime, Runtime
from surgery.targets.target import Obstacle, Target
from surgery.text import counted, sentences

_LISTED = 50  # obstacles
_NAMED = 6  # of their ops, in the sentence above the list
_PROMPT = 32  # tokens, for a decoder's time to the first token
_MORE_NOISE = 2  # saturating int8 kernels were seen to give 2.5 to 20 times as much
_SLOW = 5.0  # seconds for one run, above which a report times it only once
_SIDE_BY_SIDE = 2**30  # bytes of both models' weights, above which only one is loaded at a time
_QUICK = 2**27  # bytes of weights, above which the portable target's report does without latency


@dataclasses.dataclass(frozen=True)
class Checked:
    """A finished model on disk, with what parity found, for a target to check further."""

    model: ir.Model
    file: Path  # an export keeps whatever else is written beside it
    destination: Path | None  # where an export will put it
    trials: Trials  # the feeds, each with the original's outputs
    report: Report
    runner: Runner
    ncnn_files: bool
    lacks_op: bool = False  # ONNX Runtime, as it is installed here, lacks one of its ops


@dataclasses.dataclass(frozen=True)
class TargetChecks:
    target: Target
    original: ir.Model
    profiled: bool = False  # the user gave shapes or feeds
    with_ranges: bool = False
    timed: bool = True

    @staticmethod
    def of(snapshot: Snapshot) -> TargetChecks:
        profiled = snapshot.shapes is not None or snapshot.inputs is not None
        has_range = any(np.ndim(shape) == 2 for shape in (snapshot.shapes or {}).values())
        with_ranges = has_range or snapshot.ranges is not None
        return TargetChecks(targets.load(snapshot.options.target), with_current_names(snapshot), profiled, with_ranges)

    def __call__(self, checked: Checked) -> Iterator[Section]:
        target, portable = self.target, self.target.portable
        if isinstance(target, CompiledTarget):
            yield from self._compiled(target, checked)
        else:
            yield from _obstacles(target, target.obstacles(checked.model))
            if target.missing:
                text = f"It was not run in {target.title}, which is not installed."
                yield Section(target.title, text, command=target.missing)
        yield from target.sections(checked.model)
        if checked.trials.problem or checked.report.verdict == "fail":
            return
        if self.with_ranges and checked.destination:
            yield _ranges(checked)
        if target.deploy is not None and not target.missing:
            weights = graph.weight_bytes(checked.model) + graph.weight_bytes(self.original)
            timed_here = weights <= 2 * _QUICK and 2 * weights <= process.free_memory()  # which loads it as well
            if portable and not timed_here and weights < process.free_memory() and (refusal := self._refusal(checked)):
                yield refusal
            elif portable and weights > 2 * _QUICK:
                text = "Not measured, to keep the check of a large model short. Choose a runtime as the target, or run"
                yield Section("Latency", f"{text} `surgery bench` on the two files.")
            elif 2 * weights > process.free_memory():
                text = f"It was not run in {target.title}: there is too little memory for both models at once."
                yield Section(target.title, text, None if portable else "inconclusive")
            else:
                with rig(target, checked.runner) as on:
                    run = _Run(checked, on, self.original)
                    sections = list(run.sections(agree=not portable, timed=self.timed))
                refusal = self._refusal(checked) if portable and "after" not in run.slots else None
                yield from [refusal] if refusal else sections

    def _refusal(self, checked: Checked) -> Section | None:
        """Parity runs without the runtime's own optimisation, but users load the file with it, and it has faults."""
        with rig(self.target, checked.runner) as on:

            def problem(runtime: Runtime) -> str:
                try:
                    on.stage.unload(on.stage.load(runtime))
                except NOT_RUN as error:
                    return str(error)
                return ""

            why = problem(OnnxRuntime(checked.file))
            if not why or problem(OnnxRuntime(checked.file, optimize=False)):
                return None
            if problem(on.prepare(self.original, [], unedited=True)):
                return None
        text = f"With its default optimisation it loads the original, but not this file: {why}."
        remedy = "Keep the original's opset or take back steps; for another runtime, export with force=True (--force)."
        return Section("ONNX Runtime", f"{text} {remedy}", "fail")

    def _compiled(self, target: CompiledTarget, checked: Checked) -> list[Section]:
        with temporary_folder() as folder:
            build, run = EngineBuild(target, checked.model, checked.trials, checked.runner, folder), None
            if not target.missing and checked.report.verdict != "fail":
                build.attempt(checked.file, self.original, keep=checked.runner.settings.engine)
            if (runnable := build.runnable(checked.file)) is not None:
                with rig(runnable, checked.runner) as on:
                    (run,) = _Run(checked, on, self.original).sections(agree=True, timed=False)
        name = checked.destination.name if checked.destination else "model.onnx"
        obstacles = build.with_refusals(target.obstacles(checked.model))
        return [*_obstacles(target, obstacles), build.section(name, profiled=self.profiled, run=run)]


def _obstacles(target: Target, obstacles: Sequence[Obstacle]) -> Iterator[Section]:
    if not obstacles:
        return
    blocked = sum(each.blocking for each in obstacles)
    kinds = [f"{n} {op}" for op, n in Counter(each.op for each in obstacles).most_common()]
    counts = {"cannot run": blocked, "has a warning for": len(obstacles) - blocked}
    said = " and ".join(f"{verb} {counted(n, 'node')}" for verb, n in counts.items() if n)
    named = kinds if len(kinds) <= _NAMED else [*kinds[:_NAMED], "..."]
    text = f"It {said}: {', '.join(named)}."
    rows = [[each.node, each.op, each.reason, each.remedy] for each in obstacles[:_LISTED]]
    data = {"obstacles": [dataclasses.asdict(each) for each in obstacles]}
    yield Section(f"Obstacles on {target.title}", text, None, ("Node", "Op", "Why", "Way out"), rows, data=data)


def _ranges(checked: Checked) -> Section:
    found = ranges.collect(
        checked.runner, read(checked.model), checked.trials.all_feeds, ranges.structure_of(checked.model)
    )
    profile = profiles.exported(checked.trials)
    file = checked.file.with_name(f"{checked.file.name.removesuffix('.onnx')}.shapes.json")
    file.write_text(found.to_json(profile), encoding="utf-8")
    rows = [[name, *(str(list(shape)) for shape in three)] for name, three in profile.items()]
    text = f"{file.name} holds this profile and the shape ranges of {len(found):,} tensors."
    return Section("Shape profile", text, None, ("Input", "Min", "Opt", "Max"), rows)


class _Run:
    """The edited model in the target's runtime, and beside it the original if that runs there too."""

    def __init__(self, checked: Checked, on: Rig, original: ir.Model) -> None:
        self.checked, self.on, self.original, self.title = checked, on, original, on.target.title
        plainest = workload.plainest(checked.trials)
        feeds = [plainest, *(feed for feed in checked.trials.feeds if feed is not plainest)]
        self.feeds = on.target.suit(checked.model, feeds)
        self.slots: dict[str, int] = {}
        self.apart = graph.weight_bytes(checked.model) + graph.weight_bytes(original) > _SIDE_BY_SIDE
        self.before: list[Feed] = []  # the original's outputs in the target's runtime
        self._original_outputs: list[Feed] = []  # and in ONNX Runtime
        self._original_took = 0.0  # seconds for one run
        self._timed_apart: Latency | None = None  # the original's times, where it has been unloaded

    def sections(self, *, agree: bool, timed: bool) -> Iterator[Section]:
        checked, stage = self.checked, self.on.stage
        checked.runner.tell(f"Running it in {self.title if agree else 'ONNX Runtime'}")
        self._load_original()
        if self.apart and self.before:
            with contextlib.suppress(*NOT_RUN):
                self._timed_apart = self._times(patient=self._original_took < _SLOW) if timed else None
            stage.unload(self.slots.pop("before"))
        try:
            runtime = self.on.deploy(checked.model, checked.file, self.feeds)
            self.slots["after"] = stage.load(runtime)
            started = time.monotonic()
            results = [stage.run(self.slots["after"], feed) for feed in self.feeds[: None if agree else 1]]
            took = (time.monotonic() - started) / len(results)
        except NOT_RUN as error:
            yield self._does_not_run(str(error)) if agree else Section("Latency", f"Not measured: {error}.")
            return
        if agree:
            section = self._agreement(results)
            if isinstance(runtime, OnnxRuntime):
                section = dataclasses.replace(section, text=sentences(section.text, runtime.remark))
            yield self._with_layers(section, runtime) if isinstance(runtime, Ncnn) else section
        if timed:
            yield self._latency(patient=took < (_SLOW if agree else _SLOW / 5))

    def _latency(self, *, patient: bool) -> Section:
        try:
            found = self._times(patient=patient)
        except NOT_RUN as error:
            return Section("Latency", f"Not measured: {error}.")
        remark = "" if self.before else "The original does not run there on these inputs."
        if self._timed_apart is not None:
            found = self._timed_apart.followed_by(found)
            remark = (
                "To save memory the original was not timed beside it, but before it. `surgery bench` gives a ratio."
            )
        heading, *rows = found.table()
        text = sentences(headline(found), found.method, remark)
        return Section("Latency", text, None, heading, rows, data=found.to_dict())

    def _times(self, *, patient: bool) -> Latency:
        self.checked.runner.tell("Timing it")
        stage, feed, rounds = self.on.stage, self.feeds[0], (LEAST_ROUNDS if patient else 1, 30)
        found, trials = stage.time(self.slots, feed, 0.5, *rounds), self.checked.trials
        return with_token_times(found, stage, self.slots, feed, trials, 0.5, rounds=rounds, prompt_length=_PROMPT)

    def _load_original(self) -> None:
        if all(takes(self.original, feed) for feed in self.feeds):
            try:
                slot = self.on.stage.load(self.on.prepare(self.original, self.feeds, unedited=True))
                feeds, started = self.feeds[: 1 if self.on.target.portable else None], time.monotonic()
                self.before = [self.on.stage.run(slot, feed) for feed in feeds]
            except NOT_RUN:
                return
            self.slots["before"], self._original_took = slot, (time.monotonic() - started) / len(feeds)

    def _does_not_run(self, why: str) -> Section:
        if self.checked.lacks_op and self.on.target.runs_parity:
            return Section(self.title, f"It was not run there, for lack of an op: {why}.", "inconclusive")
        if self.before or self._original_runs_on_other_feeds():
            return Section(self.title, f"It does not run there, though the original does: {why}.", "fail")
        return Section(self.title, f"It does not run there, and nor does the original: {why}.", "inconclusive")

    def _original_runs_on_other_feeds(self) -> bool:
        trials = own_trials(self.original, self.checked.trials, self.checked.runner)
        if trials is self.checked.trials or not trials.runs:
            return False
        feeds = self.on.target.suit(self.original, [workload.plainest(trials)])
        try:
            self.on.stage.run(self.on.stage.load(self.on.prepare(self.original, feeds, unedited=True)), feeds[0])
        except NOT_RUN:
            return False
        return True

    def _agreement(self, results: Sequence[Feed]) -> Section:
        """Held against the same file in ONNX Runtime without optimisation, which parity has just checked."""
        checked, program = self.checked, read(self.checked.model)
        try:
            wanted = self._reference(OnnxRuntime(checked.file, optimize=False), reuse=checked.report.exact)
        except NOT_RUN as fault:
            return Section(self.title, f"It runs there, but has nothing to be compared with: {fault}.", "inconclusive")
        limits = {output.name: output.limit or 0 for output in checked.report.outputs}
        rows, over, unsure, requantised = [], list[str](), list[str](), list[str]()
        for name in dict.fromkeys(program.outputs):
            error, precision = _error(wanted, results, name), measure.precision(program, wanted[0][name])
            limit, floor = max(precision.limit, limits.get(name, 0)), None
            if error > limit:  # other kernels round otherwise: the original shows by how much
                floor = self._floor(name)
                limit = max(limit, precision.ceiling if floor is None else 10 * min(floor, precision.ceiling))
            if error > limit and self._loses_no_more(program, name, wanted, results):
                requantised.append(f"'{name}'")
            elif error > limit:
                off = f"output '{name}' is {figure(error)} off ONNX Runtime's"
                if program.random_ops:
                    unsure.append(f"{off}, and it draws random numbers")
                elif floor is None:
                    unsure.append(f"{off}, and the original gives no such output there on these inputs to judge by")
                elif floor > precision.ceiling:
                    unsure.append(f"{off}, and the original does not agree there either")
                else:
                    over.append(off)
            rows.append([name, figure(error), figure(limit), "" if floor is None else figure(floor)])
        columns, count = ("Output", "Error", "Limit", "The original's error"), len(results)
        if over:
            return Section(self.title, f"It runs there, but {over[0]}, unlike the original.", "fail", columns, rows)
        if unsure:
            return Section(self.title, f"It runs there, but {unsure[0]}.", "inconclusive", columns, rows)
        text = f"It runs there, and agrees with unoptimised ONNX Runtime on {counted(count, 'feed')}."
        if requantised:
            text += (
                f" Its integer kernels round {', '.join(requantised[:_NAMED])} otherwise, but the error against the "
                f"original has at most {_MORE_NOISE} times the power that it has there."
            )
        return Section(self.title, text, "pass", columns, rows)

    def _loses_no_more(self, program: Program, name: str, wanted: Sequence[Feed], results: Sequence[Feed]) -> bool:
        """Whether an output of a model that we quantised is as near the original's as it is in ONNX Runtime.

        A last bit decides which way a value is rounded, so two right runtimes differ as much as either errs.
        """
        quantised = not self.checked.report.exact and any(op.kind in ops.QUANTISED for op in program.all_ops)
        if not quantised or len(self.before) != len(results) or name not in self.before[0]:
            return False
        here, there = (
            sum(metrics.noise({name: original[name]}, got) for original, got in zip(self.before, side, strict=True))
            for side in (results, wanted)
        )
        return here <= _MORE_NOISE * there < math.inf

    def _reference(self, runtime: OnnxRuntime, *, reuse: bool) -> list[Feed]:
        """Its outputs on each feed; with `reuse`, those that parity has of the original, if the feeds are its own."""
        known = {id(t.feed): t.outputs for t in self.checked.trials.runs if not isinstance(t.outputs, Failure)}
        if reuse and all(id(feed) in known for feed in self.feeds):
            return [known[id(feed)] for feed in self.feeds]
        slot = self.on.stage.load(runtime)
        try:
            return [self.on.stage.run(slot, feed) for feed in self.feeds]
        finally:
            self.on.stage.unload(slot)

    def _floor(self, name: str) -> float | None:
        if not self.before or name not in self.before[0]:
            return None
        if not self._original_outputs:
            file = self.on.save(self.original)[0]
            self._original_outputs = self._reference(OnnxRuntime(file, optimize=False), reuse=True)
        return _error(self._original_outputs, self.before, name)

    def _with_layers(self, section: Section, runtime: Ncnn) -> Section:
        from surgery.targets.pnnx import layers

        counts = layers(runtime.file)
        text = f"{section.text} Its layers: {', '.join(f'{n} {kind}' for kind, n in counts.most_common())}."
        blobs = {f"in{i}": name for i, name in enumerate(runtime.inputs)}
        blobs |= {f"out{i}": name for i, name in enumerate(runtime.outputs)}
        text += f" Its blobs: {', '.join(f'{blob} is {name}' for blob, name in blobs.items())}."
        text += " It ran in float32; by default ncnn approximates with float16 where the processor has it."
        if self.checked.ncnn_files:
            for file in (runtime.file, runtime.file.with_suffix(".bin")):
                shutil.copyfile(file, self.checked.file.with_name(file.name))  # a move would keep private permissions
        return dataclasses.replace(section, text=text, data={"layers": dict(counts), "blobs": blobs})


def _error(wanted: Sequence[Feed], results: Sequence[Feed], name: str) -> float:
    def alike(want: object, got: object) -> object:
        """A runtime may give another width, and drop axes of size 1."""
        if isinstance(want, np.ndarray) and isinstance(got, np.ndarray) and want.squeeze().shape == got.squeeze().shape:
            return got.reshape(want.shape).astype(want.dtype)
        return got

    pairs = [(want[name], got[name]) for want, got in zip(wanted, results, strict=True)]
    return max(measure.difference(want, alike(want, got)).error for want, got in pairs)

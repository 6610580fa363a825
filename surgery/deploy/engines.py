"""Build an export's engine in the worker, and say what came of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.deploy import profiles
from surgery.deploy.timing import own_trials
from surgery.errors import SurgeryError
from surgery.graph.facts import STORED_NAME
from surgery.parity.evidence import Finding
from surgery.parity.report.contents import Section
from surgery.run.failure import Failure
from surgery.run.inputs.feeds import Trials
from surgery.run.runner import Feed, Runner
from surgery.run.scratch import temporary_space
from surgery.targets.compiler import Built, CompiledTarget, Refusal
from surgery.targets.runtimes import Runtime
from surgery.targets.target import CannotRunError, Job, Obstacle, Target

_REMEDY = "Replace it by ops that the target builds, or cut the model there"


class EngineBuild:
    """One finished model on its way to an engine. `folder` takes the engines that are not kept."""

    def __init__(self, target: CompiledTarget, model: ir.Model, trials: Trials, runner: Runner, folder: Path) -> None:
        self.target, self.model, self._runner, self._folder = target, model, runner, folder
        self._trials = trials
        inputs = [value for value in model.graph.inputs if not value.is_initializer()]
        free = [value.name for value in inputs if value.shape is None or not value.shape.is_static()]
        self.profile = {name: three for name, three in profiles.exported(trials).items() if name in free}
        self._feeds = self._within_profile(model, trials.feeds)
        self.built: Built | None = None
        self._problem = ""  # why the builder gave no answer
        self._original_builds = False

    def attempt(self, file: Path, original: ir.Model, *, keep: bool) -> None:
        """Build the model in `file`, with the engine beside it if it is kept. If it is refused, try the original."""
        self._runner.tell(f"Building it in {self.target.title}")
        name = f"{file.name.removesuffix('.onnx')}.engine"
        answer = self._build(file, file.with_name(name) if keep else self._folder / name)
        if isinstance(answer, Failure):
            self._problem = answer.message.replace("ONNX Runtime", self.target.title)
            return
        self.built = answer
        if answer.refusals:
            with temporary_space():
                saved = graph.save(self.target.finish(graph.clone(original)), self._folder / "original.onnx")[0]
            trials = own_trials(original, self._trials, self._runner)
            apart = EngineBuild(self.target, original, trials, self._runner, self._folder)
            before = apart._build(saved, saved.with_suffix(".engine"))
            self._original_builds = isinstance(before, Built) and not before.refusals

    def with_refusals(self, listed: Sequence[Obstacle]) -> list[Obstacle]:
        """The obstacles of the target's list, and one for each further node that the builder refused."""
        if self.built is None:
            return list(listed)
        blocked = {each.node for each in listed if each.blocking}
        refused = [
            Obstacle(node.name or "", node.op_type, f"{self.built.by} refuses it: {refusal.reason}", _REMEDY, True)
            for refusal in self.built.refusals
            if (node := _place(refusal, self.model)) is not None and node.name not in blocked
        ]
        return [*listed, *dict.fromkeys(refused)]

    def section(self, file_name: str, *, profiled: bool, run: Section | None = None) -> Section:
        """What the report says of the build, and of the engine's `run` if there was one."""
        text, verdict = self._outcome(run)
        if self.profile and not profiled:
            text += " The shapes below are only those that parity made up: give the profile that you need."
        try:
            command = self.target.command(self.model, file_name, self.profile)
        except SurgeryError as error:
            text, command = f"{text} {error}", ""
        built, by = (not self.built.refusals, self.built.by) if self.built else (False, None)
        data = {"run": run is not None, "profile": self.profile, "built": built, "builder": by}
        columns, rows = (run.columns, run.rows) if run else ((), ())
        return Section(self.target.title, text, verdict, columns, rows, command, data)

    def runnable(self, file: Path) -> Target | None:
        """The target with a `deploy` that gives engines, if this machine can run the one built from `file`."""
        if self.built is None or (ready := self.built.runtime) is None or not self._feeds:
            return None

        def deploy(job: Job) -> Runtime:
            if job.file == file:
                return ready
            answer = self._build(job.file, job.folder / "model.engine")
            if isinstance(answer, Failure) or answer.runtime is None:
                raise CannotRunError("it does not build")
            return answer.runtime

        return dataclasses.replace(self.target, deploy=deploy, suit=self._within_profile)

    def _outcome(self, run: Section | None) -> tuple[str, Finding | None]:
        title = self.target.title
        if self._problem:
            return f"It was not built in {title}: {self._problem}.", "inconclusive"
        if self.built is None:
            way = f" To have it built, install it with: {self.target.missing}." if self.target.missing else ""
            return f"It was not run in {title}, nor built. Its ops were only held against our list.{way}", None
        if self.built.refusals and all(each.wants_plugin for each in self.built.refusals):
            way = "Build it where that plugin's library is loaded"
            return f"{self.built.by} did not build it here: {self.built.refusals[0].reason}. {way}.", "inconclusive"
        if refusals := [each for each in self.built.refusals if not each.wants_plugin]:
            op_types = [node and node.op_type for node in (_place(each, self.model) for each in refusals)]
            if self.built.lacks.issuperset(op_types):
                way = f"Build it with {title} itself, which has that op"
                return f"{self.built.by} did not build it, since it has no {op_types[0]}. {way}.", "inconclusive"
            first = next(each for each, op in zip(refusals, op_types, strict=True) if op not in self.built.lacks)
            place = "" if (node := _place(first, self.model)) is None else f" At {node.name}:"
            original = "though it builds the original" if self._original_builds else "nor the original"
            text = f"{self.built.by} does not build it, {original}.{place} {first.reason}."
            return text, "fail" if self._original_builds else "inconclusive"
        if run is None:
            return f"{self.built.by} built its engine. It was not run in {title}, which takes a GPU.", None
        return f"{self.built.by} built its engine. {run.text}", run.verdict

    def _build(self, file: Path, engine: Path) -> Built | Failure:
        # Only whole numbers can decide sizes, and the other inputs may be large.
        feeds = [{name: value for name, value in feed.items() if _is_whole(value)} for feed in self._feeds]
        answer: Built | Failure = self._runner.call(self.target.build, file, engine, self.profile, feeds)
        return answer

    def _within_profile(self, model: ir.Model, feeds: Sequence[Feed]) -> list[Feed]:
        def fits(shape: Sequence[int], three: Sequence[Sequence[int]]) -> bool:
            return all(low <= size <= high for low, size, high in zip(three[0], shape, three[2], strict=False))

        return [feed for feed in feeds if all(fits(np.shape(feed[n]), three) for n, three in self.profile.items())]


def _is_whole(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "iub"


def _place(refusal: Refusal, model: ir.Model) -> ir.Node | None:
    """The node that a refusal names, by the names that the saved file has."""
    for name in refusal.names:
        for node in graph.all_nodes(model.graph):
            named: list[ir.Value | ir.Node] = [*node.outputs, node]
            if any(each.meta.data.get(STORED_NAME, each.name) == name for each in named):
                return node
    return None

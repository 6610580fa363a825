"""Check an editor's history: evidence for each step, and the whole model end to end.

Hand edits and steps that are meant to change results cut the history into stretches. Each stretch of exact
steps is held to its limit, and each other step is measured.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.parity.align.alignment import align
from surgery.parity.evidence import Evidence, combined, figure
from surgery.parity.findings import Findings, StepResult, follow, unreached
from surgery.parity.outputs import EndToEnd, check_outputs, interface_faults
from surgery.parity.regions.rewrites import Witness
from surgery.parity.restriction import restricted
from surgery.parity.type_audit import audit_types
from surgery.rewrite import Change
from surgery.run.inputs.given import Inputs, Point, Shapes, checked_feeds, checked_points
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner
from surgery.run.subject import Subject


class Step(Protocol):
    """A hand edit has no `changes`. It may have `renames` (old tensor name: new), and if inexact, a `budget`."""

    @property
    def id(self) -> str: ...
    @property
    def rule(self) -> str: ...
    @property
    def title(self) -> str: ...
    @property
    def exact(self) -> bool: ...
    @property
    def changes(self) -> Sequence[Change]: ...


@dataclass(frozen=True)
class History:
    base: ir.Model  # the original at the chosen opset
    steps: Sequence[Step]
    after: Callable[[int], Program]  # the model after that many steps

    def renames(self, count: int) -> dict[str, str]:
        """For each tensor that the first `count` steps renamed, its name in the original."""
        origins: dict[str, str] = {}
        for step in self.steps[:count]:
            origins |= {new: origins.get(old, old) for old, new in _renames(step).items()}
        return origins


def _renames(step: Step) -> Mapping[str, str]:
    return getattr(step, "renames", None) or {}


def _breaks(step: Step) -> bool:
    """Whether a name may mean another tensor after this step."""
    return not (step.exact and step.changes)


class Examiner:
    """Keeps feeds, captured tensors and evidence from one call to the next. One thread at a time."""

    def __init__(self, original: ir.Model, shapes: Shapes | None, inputs: Inputs | None, seed: int) -> None:
        self.original, self.shapes, self.inputs, self.seed = original, shapes, inputs, seed
        self.program = read(original)
        self._root: Subject | None = None
        self._witnesses: dict[object, Witness] = {}
        self._edits: WeakKeyDictionary[Step, dict[float | None, Evidence]] = WeakKeyDictionary()

    @property
    def hampered(self) -> bool:
        """Whether the original lacked memory or time, so that a later check should try again."""
        return self._root is not None and self._root.hampered

    def evidence(
        self, runner: Runner, history: History, step: Step, tolerance: float | None = None, soon: Iterable[str] = ()
    ) -> Evidence:
        """For one of the history's steps, or for a proposal that could follow them."""
        index = next((i for i, other in enumerate(history.steps) if other is step), len(history.steps))
        if not step.changes:
            return self._hand_edit(runner, history, index, tolerance)
        witness, earlier = self._witness(runner, history, index)
        return combined(witness.evidence(runner, step.changes, earlier, tolerance, gated=step.exact, soon=soon))

    def examine(
        self,
        runner: Runner,
        history: History,
        final: Program,
        tolerance: float | None,
        *,
        stepwise: bool = False,
        files: tuple[Path | None, Path | None] = (None, None),
    ) -> Findings:
        root, steps = self.root(history), history.steps
        runner.tell("Preparing", 0, 4 + len(steps) * stepwise)
        root.trials(runner)
        runner.tell("Checking each step", 1)
        results = self._steps(runner, history, tolerance)
        runner.tell("Checking the whole model", 2)
        whole, reference, start, stretches = root.program, root.program, 0, []
        following = True  # whether the original can still be cut down to the current interface
        for index, step in enumerate(steps):
            if _breaks(step):
                now = history.after(index + 1)
                carried = restricted(whole, now, _renames(step)) if following else None
                whole, following = carried or whole, carried is not None
                onward = restricted(reference, now, _renames(step)) if step.exact else None
                if onward is None and (start < index or (start == 0 and history.base is not self.original)):
                    stretches.append((start, index, reference))
                reference, start = (onward, start) if onward else (now, index + 1)
            if stepwise:
                runner.tell(f"Checking the model after step {index + 1}, {step.id}", 3 + index)
                ends = self._ends(runner, history, reference, history.after(index + 1), index + 1, tolerance)
                if ends.failure:
                    return self._broken(history, results, index, ends, reference, runner)
        exact = start == 0 and following
        if not exact and start < len(steps):
            stretches.append((start, len(steps), reference))
        results += [self._stretch(runner, history, *stretch, tolerance) for stretch in stretches]
        subject = self.subject(runner, history, whole if following else reference, len(steps))
        final = subject.counterpart(final)
        found = Findings(subject.trials(runner), EndToEnd(), results, exact=all(step.exact for step in steps))
        if exact and (faults := interface_faults(subject.program, final)):
            return replace(found, interface=faults)
        own = files if subject is root else (None, files[1])
        gated = found.exact or not following
        found.ends = check_outputs(runner, subject, final, tolerance, gated=gated, files=own)
        if not following:
            found.notes.append(
                "The original lacks some of the final inputs or outputs, so it was checked in stretches."
            )
        runner.tell("Following the error along the graph", 3 + len(steps) * stepwise)
        found.types = audit_types(subject.program, final, {})
        found.notes += unreached(runner, subject)
        if (
            exact
            and steps
            and not found.culprit
            and (found.ends.failure or found.ends.doubt)
            and not found.ends.problem
        ):
            _check_wiring(runner, subject, final, tolerance, found)
        elif steps and not found.ends.problem:
            found.drift = follow(runner, subject, final)
        return found

    def root(self, history: History) -> Subject:
        """The user's inputs and shapes may describe the original's interface or the present one."""
        if self._root is None:
            try:
                self._root = Subject(self.program, *self._given(self.program), self.seed)
            except SurgeryError:
                if not any(map(_breaks, history.steps)):
                    raise
                self._given(history.after(len(history.steps)))
                self._root = Subject(self.program, [], {}, self.seed)
        return self._root

    def _given(self, program: Program) -> tuple[list[Feed], dict[str, Point]]:
        return checked_feeds(program, self.inputs), checked_points(program, self.shapes)

    def subject(self, runner: Runner, history: History, program: Program, count: int) -> Subject:
        """For a model with the interface that `count` steps leave."""
        root = self.root(history)
        if program is root.program:
            return root
        with contextlib.suppress(SurgeryError):
            if self.inputs is not None or self.shapes:
                (subject := Subject(program, *self._given(program), self.seed)).trials(runner)
                return subject
        origins = history.renames(count)
        sources = {name: origins.get(name, name) for name in program.inputs}
        if self.inputs is not None or self.shapes or not root.program.fed.issuperset(sources.values()):
            capture = root.capture(runner)  # the original's own tensors suit a cut best
            capture.fetch(runner, sources.values())
            values = {name: capture.get(source) for name, source in sources.items()}
            feeds = [{name: got[i] for name, got in values.items() if i in got} for i in range(len(capture.feeds))]
            with contextlib.suppress(SurgeryError):
                (subject := Subject(program, checked_feeds(program, feeds), {}, self.seed)).trials(runner)
                return subject
        return Subject(program, [], {}, self.seed)

    def _witness(self, runner: Runner, history: History, index: int) -> tuple[Witness, list[Change]]:
        start = max((i + 1 for i, step in enumerate(history.steps[:index]) if _breaks(step)), default=0)
        key = history.steps[start - 1] if start else history.base
        self._witnesses = {k: w for k, w in self._witnesses.items() if k is history.base or k in history.steps}
        if key not in self._witnesses:
            if start:
                subject = self.subject(runner, history, history.after(start), start)
            else:
                subject = self.root(history)
                subject = subject if history.base is self.original else subject.beside(runner, history.after(0))
            self._witnesses[key] = Witness(subject)
        return self._witnesses[key], [change for step in history.steps[start:index] for change in step.changes]

    def _steps(self, runner: Runner, history: History, tolerance: float | None) -> list[StepResult]:
        results = []
        if history.base is not self.original:
            root, base = self.root(history), history.after(0)
            regions = align(runner, root, root.counterpart(base), tolerance).regions
            title = f"Opset {self.program.opsets.get('')} to {base.opsets.get('')}"
            results.append(StepResult("opset", "opset", title, True, combined(regions)))
        for breaks, group in itertools.groupby(enumerate(history.steps), lambda item: _breaks(item[1])):
            indices, steps = zip(*group, strict=True)
            if not breaks:  # all their regions at once, which takes few sessions
                witness, _ = self._witness(runner, history, indices[0])
                changes = [change for step in steps for change in step.changes]
                parts = iter(witness.evidence(runner, changes, changes, tolerance))
            for index, step in zip(indices, steps, strict=True):
                if breaks:
                    found = self._hand_edit(runner, history, index, tolerance)
                else:
                    found = combined(list(itertools.islice(parts, len(step.changes))))
                results.append(StepResult(step.id, step.rule, step.title, step.exact, found))
        return results

    def _hand_edit(self, runner: Runner, history: History, index: int, tolerance: float | None) -> Evidence:
        """The whole model just before a step against the one just after."""
        step = history.steps[index]
        if tolerance not in (known := self._edits.setdefault(step, {})):
            before, after = history.after(index), history.after(index + 1)
            if (reference := restricted(before, after, _renames(step))) is None:
                reason = "It adds inputs or outputs that the model before it has no match for."
                return Evidence("inconclusive" if step.exact else "measured", reason)
            subject = self.subject(runner, history, reference, index + 1)
            after = subject.counterpart(after)
            if step.exact:
                known[tolerance] = combined(align(runner, subject, after, tolerance).regions)
            else:
                ends = check_outputs(runner, subject, after, None, gated=False)
                known[tolerance] = _effect(ends, getattr(step, "budget", None))
        return known[tolerance]

    def _ends(
        self, runner: Runner, history: History, reference: Program, after: Program, count: int, tolerance: float | None
    ) -> EndToEnd:
        subject = self.subject(runner, history, reference, count)
        return check_outputs(runner, subject, subject.counterpart(after), tolerance)

    def _stretch(
        self, runner: Runner, history: History, start: int, end: int, reference: Program, tolerance: float | None
    ) -> StepResult:
        ends = self._ends(runner, history, reference, history.after(end), end, tolerance)
        title = f"Steps {start + 1} to {end}, end to end" if start < end else "The opset change, end to end"
        return StepResult(f"steps-{start + 1}-{end}", "stretch", title, True, ends.evidence())

    def _broken(
        self,
        history: History,
        results: list[StepResult],
        index: int,
        ends: EndToEnd,
        reference: Program,
        runner: Runner,
    ) -> Findings:
        """Step mode has found the first step after which the model is wrong."""
        position = next(i for i, result in enumerate(results) if result.id == history.steps[index].id)
        local = results[position].evidence
        found = local if local.verdict == "fail" else replace(ends.evidence(), nodes=local.nodes)
        kept = [*results[:position], replace(results[position], evidence=found)]
        note = f"Step mode stopped after step {index + 1} of {len(history.steps)}, the first to break the model."
        return Findings(self.subject(runner, history, reference, index + 1).trials(runner), ends, kept, notes=[note])


def _check_wiring(runner: Runner, subject: Subject, final: Program, tolerance: float | None, found: Findings) -> None:
    """The steps show each region alone. Where the outputs cannot vouch for how they were put in, alignment does."""
    aligned = align(runner, subject, final, tolerance)
    found.drift = aligned.drift
    if failed := [region for region in aligned.regions if region.verdict == "fail"]:
        found.steps.append(StepResult("wiring", "alignment", "The edited graph as a whole", True, combined(failed)))


def _effect(ends: EndToEnd, budget: float | None) -> Evidence:
    if ends.failure or (worst := ends.worst) is None:
        return ends.evidence()
    if budget is not None and worst.error > budget:
        reason = f"Output '{worst.name}' {worst.reason}, over its budget of {figure(budget)}."
        return Evidence("fail", reason, worst.error, budget, worst.name)
    reason = f"Meant to change results: output '{worst.name}' {worst.reason}."
    return Evidence("measured", reason, worst.error, budget, worst.name)

"""Check an editor's history: evidence for each step, and the whole model end to end.

A *stretch* is a run of exact rewrites. A hand edit ends one, and so does a step that is meant to change results.
Each stretch is held to its limit, and each step between two is checked or measured on the whole model.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary

import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.parity.align.alignment import align
from surgery.parity.diagnostics import coverage_notes, drift_along
from surgery.parity.evidence import Evidence, combined, figure
from surgery.parity.findings import Findings, StepKind, StepResult, check_result
from surgery.parity.differences.whole import interface_faults, model_differences
from surgery.parity.outputs import EndToEnd, check_outputs
from surgery.parity.regions.rewrites import RewriteChecker
from surgery.parity.restriction import restricted
from surgery.parity.type_audit import audit_types
from surgery.rewrite import Change
from surgery.rewrite.step import Step
from surgery.run.baseline import Baseline
from surgery.run.inputs.given import Inputs, Point, Shapes, checked_feeds, checked_points
from surgery.run.program import Program
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner


class Pending(Protocol):
    """A proposal that could follow the history's last step."""

    @property
    def exact(self) -> bool: ...
    @property
    def changes(self) -> Sequence[Change]: ...


@dataclass(frozen=True)
class ModelHistory:
    """The steps that were made, and the model after each."""

    base: ir.Model  # the original at the chosen opset
    steps: Sequence[Step]
    after: Callable[[int], Program]  # the model after that many steps

    def renames(self, count: int) -> dict[str, str]:
        """For each tensor that the first `count` steps renamed, its name in the original."""
        origins: dict[str, str] = {}
        for step in self.steps[:count]:
            origins |= {new: origins.get(old, old) for old, new in step.renames.items()}
        return origins


def ends_stretch(step: Step) -> bool:
    """Whether a tensor's name may stand for other values after this step, so that earlier captures no longer apply."""
    return step.by_hand or not (step.exact and step.changes)


class HistoryChecker:
    """Checks histories of one model, and keeps feeds, tensors and evidence between calls. It is not thread-safe."""

    def __init__(self, original: ir.Model, shapes: Shapes | None, inputs: Inputs | None, seed: int) -> None:
        self.original, self.shapes, self.inputs, self.seed = original, shapes, inputs, seed
        self.program = read(original)
        self._root: Baseline | None = None
        self._rewrite_checkers: dict[object, RewriteChecker] = {}
        self._step_evidence: WeakKeyDictionary[Step, dict[float | None, Evidence]] = WeakKeyDictionary()

    @property
    def lacked_resources(self) -> bool:
        """Whether the original lacked memory or time, so that a later check should try again."""
        return self._root is not None and self._root.lacked_resources

    def evidence(
        self,
        runner: Runner,
        history: ModelHistory,
        step: Step | Pending,
        tolerance: float | None = None,
        soon: Iterable[str] = (),
    ) -> Evidence:
        """The evidence for one of the history's steps, or for a proposal that could follow them.

        `soon` names tensors that later calls will need, to be captured in the same run.
        """
        index = next((i for i, other in enumerate(history.steps) if other is step), len(history.steps))
        if isinstance(step, Step) and (step.by_hand or not step.changes):
            return self._hand_edit(runner, history, index, tolerance)
        checker, earlier = self._rewrite_checker(runner, history, index)
        return combined(checker.evidence(runner, step.changes, earlier, tolerance, gated=step.exact, soon=soon))

    def check(
        self,
        runner: Runner,
        history: ModelHistory,
        final: Program,
        tolerance: float | None,
        *,
        stepwise: bool = False,
        files: tuple[Path | None, Path | None] = (None, None),
    ) -> Findings:
        """Check each step, each stretch and the `final` model. `stepwise` also runs the whole model after each step."""
        root, steps = self.root(history), history.steps
        last_phase = 3 + len(steps) if stepwise else 3
        runner.tell("Preparing", 0, last_phase + 1)
        root.trials(runner)
        runner.tell("Checking each step", 1)
        results = self._steps(runner, history, tolerance)
        runner.tell("Checking the whole model", 2)
        whole = root.program  # the original, cut down to the current interface
        reference, start = root.program, 0  # the model and the step at which the current stretch starts
        stretches = []
        following = True  # whether the original can still be cut down to the current interface
        for index, step in enumerate(steps):
            if ends_stretch(step):
                now = history.after(index + 1)
                carried = restricted(whole, now, step.renames) if following else None
                whole, following = carried or whole, carried is not None
                onward = restricted(reference, now, step.renames) if step.exact else None
                if onward is None and (start < index or (start == 0 and history.base is not self.original)):
                    stretches.append((start, index, reference))
                reference, start = (onward, start) if onward else (now, index + 1)
            if stepwise:
                runner.tell(f"Checking the model after step {index + 1}, {step.id}", 3 + index)
                ends = self._ends(runner, history, reference, history.after(index + 1), index + 1, tolerance)
                if ends.failure:
                    return self._stopped_at(history, results, index, ends, reference, runner)
        exact = start == 0 and following
        if not exact and start < len(steps):
            stretches.append((start, len(steps), reference))
        results += [self._stretch(runner, history, *stretch, tolerance) for stretch in stretches]
        baseline = self.baseline(runner, history, whole if following else reference, len(steps))
        final = baseline.counterpart(final)
        found = Findings(baseline.trials(runner), EndToEnd(), results, exact=all(step.exact for step in steps))
        if exact and (faults := interface_faults(model_differences(baseline.program, final))):
            return replace(found, interface=faults)
        own = files if baseline is root else (None, files[1])
        gated = found.exact or not following
        found.ends = check_outputs(runner, baseline, final, tolerance, gated=gated, files=own)
        if not following:
            found.notes.append(
                "The original lacks some of the final inputs or outputs, so it was checked in stretches."
            )
        runner.tell("Following the error along the graph", last_phase)
        found.types = audit_types(baseline.program, final, {})
        found.notes += coverage_notes(runner, baseline)
        if not steps or found.ends.problem:
            return found
        if exact and not found.first_failure and (found.ends.failure or found.ends.doubt):
            _check_wiring(runner, baseline, final, tolerance, found)
        else:
            found.drift = drift_along(runner, baseline, final)
        return found

    def root(self, history: ModelHistory) -> Baseline:
        """The original as a baseline. The user's inputs are left out if they fit only the edited interface."""
        if self._root is None:
            try:
                self._root = Baseline(self.program, *self._given(self.program), self.seed)
            except SurgeryError:
                if not any(map(ends_stretch, history.steps)):
                    raise
                self._given(history.after(len(history.steps)))
                self._root = Baseline(self.program, [], {}, self.seed)
        return self._root

    def _given(self, program: Program) -> tuple[list[Feed], dict[str, Point]]:
        return checked_feeds(program, self.inputs), checked_points(program, self.shapes)

    def baseline(self, runner: Runner, history: ModelHistory, program: Program, count: int) -> Baseline:
        """A baseline for `program`, which has the inputs that the model has after `count` steps."""
        root = self.root(history)
        if program is root.program:
            return root
        with contextlib.suppress(SurgeryError):
            if self.inputs is not None or self.shapes:
                (baseline := Baseline(program, *self._given(program), self.seed)).trials(runner)
                return baseline
        origins = history.renames(count)
        sources = {name: origins.get(name, name) for name in program.inputs}
        if self.inputs is not None or self.shapes or not root.program.fed.issuperset(sources.values()):
            capture = root.capture(runner)  # an input that a cut made gets the values that the original has there
            capture.fetch(runner, sources.values())
            values = {name: capture.get(source) for name, source in sources.items()}
            feeds = [{name: got[i] for name, got in values.items() if i in got} for i in range(len(capture.feeds))]
            with contextlib.suppress(SurgeryError):
                (baseline := Baseline(program, checked_feeds(program, feeds), {}, self.seed)).trials(runner)
                return baseline
        return Baseline(program, [], {}, self.seed)

    def _rewrite_checker(
        self, runner: Runner, history: ModelHistory, index: int
    ) -> tuple[RewriteChecker, list[Change]]:
        """The checker for the stretch that holds step `index`, and the changes made in it before that step."""
        start = max((i + 1 for i, step in enumerate(history.steps[:index]) if ends_stretch(step)), default=0)
        key = history.steps[start - 1] if start else history.base
        self._rewrite_checkers = {
            k: w for k, w in self._rewrite_checkers.items() if k is history.base or k in history.steps
        }
        if key not in self._rewrite_checkers:
            if start:
                baseline = self.baseline(runner, history, history.after(start), start)
            else:
                baseline = self.root(history)
                baseline = baseline if history.base is self.original else baseline.beside(runner, history.after(0))
            self._rewrite_checkers[key] = RewriteChecker(baseline)
        return self._rewrite_checkers[key], [change for step in history.steps[start:index] for change in step.changes]

    def _steps(self, runner: Runner, history: ModelHistory, tolerance: float | None) -> list[StepResult]:
        results = []
        if history.base is not self.original:
            root, base = self.root(history), history.after(0)
            regions = align(runner, root, root.counterpart(base), tolerance).regions
            title = f"Opset {self.program.opsets.get('')} to {base.opsets.get('')}"
            results.append(check_result(StepKind.OPSET, "opset", title, combined(regions)))
        for between_stretches, group in itertools.groupby(enumerate(history.steps), lambda item: ends_stretch(item[1])):
            indices, steps = zip(*group, strict=True)
            if not between_stretches:  # all their regions at once, which takes few sessions
                checker, _ = self._rewrite_checker(runner, history, indices[0])
                changes = [change for step in steps for change in step.changes]
                parts = iter(checker.evidence(runner, changes, changes, tolerance))
            for index, step in zip(indices, steps, strict=True):
                if between_stretches:
                    found = self._whole_step(runner, history, index, tolerance)
                else:
                    found = combined(list(itertools.islice(parts, len(step.changes))))
                results.append(StepResult(step.id, step.rule, step.title, step.exact, found))
        return results

    def _hand_edit(self, runner: Runner, history: ModelHistory, index: int, tolerance: float | None) -> Evidence:
        """The whole model's evidence, with the nodes that the edit changed.

        A hand edit may change a type or a shape, so its two sides cannot always be run on the same tensors. Only an
        exact one is also checked region by region, as a rewrite is, which never improves the verdict.
        """
        step = history.steps[index]
        found = self._whole_step(runner, history, index, tolerance)
        if not step.changes:
            return found
        comparable = not step.renames and all(change.comparable for change in step.changes)
        if step.exact and comparable and found.verdict != "fail":
            checker, earlier = self._rewrite_checker(runner, history, index)
            local = combined(checker.evidence(runner, step.changes, earlier, tolerance))
            if local.verdict == "fail" or local.verdict == found.verdict:
                return local
        old = tuple(name for change in step.changes for name in change.nodes)
        return replace(found, nodes=found.nodes or old, edited_nodes=found.edited_nodes or step.nodes)

    def _whole_step(self, runner: Runner, history: ModelHistory, index: int, tolerance: float | None) -> Evidence:
        """Compare the whole model just before a step with the one just after."""
        step = history.steps[index]
        if tolerance not in (known := self._step_evidence.setdefault(step, {})):
            before, after = history.after(index), history.after(index + 1)
            if (reference := restricted(before, after, step.renames)) is None:
                reason = "It adds inputs or outputs that the model before it has no match for."
                return Evidence("inconclusive" if step.exact else "measured", reason)
            baseline = self.baseline(runner, history, reference, index + 1)
            after = baseline.counterpart(after)
            if step.exact:
                known[tolerance] = combined(align(runner, baseline, after, tolerance).regions)
            else:
                ends = check_outputs(runner, baseline, after, None, gated=False)
                known[tolerance] = _effect(ends, step.budget)
        return known[tolerance]

    def _ends(
        self,
        runner: Runner,
        history: ModelHistory,
        reference: Program,
        after: Program,
        count: int,
        tolerance: float | None,
    ) -> EndToEnd:
        baseline = self.baseline(runner, history, reference, count)
        return check_outputs(runner, baseline, baseline.counterpart(after), tolerance)

    def _stretch(
        self, runner: Runner, history: ModelHistory, start: int, end: int, reference: Program, tolerance: float | None
    ) -> StepResult:
        ends = self._ends(runner, history, reference, history.after(end), end, tolerance)
        title = f"Steps {start + 1} to {end}, end to end" if start < end else "The opset change, end to end"
        return check_result(StepKind.STRETCH, f"steps-{start + 1}-{end}", title, ends.evidence())

    def _stopped_at(
        self,
        history: ModelHistory,
        results: list[StepResult],
        index: int,
        ends: EndToEnd,
        reference: Program,
        runner: Runner,
    ) -> Findings:
        """The findings up to step `index`, the first after which the whole model is wrong."""
        position = next(i for i, result in enumerate(results) if result.id == history.steps[index].id)
        local = results[position].evidence
        found = local if local.verdict == "fail" else replace(ends.evidence(), nodes=local.nodes)
        kept = [*results[:position], replace(results[position], evidence=found)]
        note = f"Step mode stopped after step {index + 1} of {len(history.steps)}, the first to break the model."
        return Findings(self.baseline(runner, history, reference, index + 1).trials(runner), ends, kept, notes=[note])


def _check_wiring(runner: Runner, baseline: Baseline, final: Program, tolerance: float | None, found: Findings) -> None:
    """Each step passed alone, yet the outputs fail or prove nothing: compare the two graphs for a wrong connection."""
    aligned = align(runner, baseline, final, tolerance)
    found.drift = aligned.drift
    if failed := [region for region in aligned.regions if region.verdict == "fail"]:
        found.steps.append(check_result(StepKind.WIRING, "wiring", "The edited graph as a whole", combined(failed)))


def _effect(ends: EndToEnd, budget: float | None) -> Evidence:
    """The evidence for a step that is meant to change results: how far the worst output moves."""
    if ends.failure or (worst := ends.worst) is None:
        return ends.evidence()
    if budget is not None and worst.error > budget:
        reason = f"Output '{worst.name}' {worst.reason}, over its budget of {figure(budget)}."
        return Evidence("fail", reason, worst.error, budget, worst.name)
    reason = f"Meant to change results: output '{worst.name}' {worst.reason}."
    return Evidence("measured", reason, worst.error, budget, worst.name)

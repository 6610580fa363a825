"""Check an editor's history: evidence for each step, and the whole model end to end.

A *stretch* is a run of exact rewrites. A hand edit ends one, and so does a step that is meant to change results.
Each stretch is held to its limit, and each step between two is checked or measured on the whole model.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol
from weakref import WeakKeyDictionary

from surgery.parity.align.alignment import Alignment, align
from surgery.parity.assumptions import shared_size_assumptions
from surgery.parity.chain import Link, check_against_reference, links_of, stages_of
from surgery.parity.defaults import with_own_defaults
from surgery.parity.diagnostics import coverage_notes, drift_along
from surgery.parity.differences.account import node_differences, settled
from surgery.parity.differences.difference import Kind, State
from surgery.parity.differences.unexplained import explains
from surgery.parity.differences.whole import interface_faults, model_differences
from surgery.parity.effect import effect_in_regions, effect_on_outputs, shows_move, without_empty_moves
from surgery.parity.evidence import Evidence, combined
from surgery.parity.findings import Findings, StepKind, StepResult, check_result
from surgery.parity.loss import LossyStep, with_loss
from surgery.parity.outputs import EndToEnd, check_outputs
from surgery.parity.regions.rewrites import RewriteChecker
from surgery.parity.restriction import resized, restricted, with_fixed_sizes
from surgery.parity.stages import check_through_stages, stage_evidence
from surgery.parity.step_baselines import ModelHistory, StepBaselines, ends_stretch
from surgery.parity.type_audit import audit_types
from surgery.rewrite import Change
from surgery.rewrite.step import Step
from surgery.run.baseline import Baseline
from surgery.run.program import Program
from surgery.run.runner import Runner
from surgery.text import sentences


class Pending(Protocol):
    """A proposal that could follow the history's last step."""

    @property
    def exact(self) -> bool: ...
    @property
    def changes(self) -> Sequence[Change]: ...


class HistoryChecker:
    """Checks histories of one model, and keeps feeds, tensors and evidence between calls. It is not thread-safe."""

    def __init__(self, baselines: StepBaselines) -> None:
        self.baselines, self.original, self.program = baselines, baselines.original, baselines.program
        self._rewrite_checkers: dict[object, RewriteChecker] = {}
        self._step_evidence: WeakKeyDictionary[Step, dict[float | None, Evidence]] = WeakKeyDictionary()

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
        root, steps = self.baselines.root(history), history.steps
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
        links: list[Link] = []  # the hand edits from there on
        for index, step in enumerate(steps):
            if ends_stretch(step):
                now = history.after(index + 1)
                carried = _carried_over(whole, now, step) if following else None
                whole, following = carried or whole, carried is not None
                links += () if following else links_of(step, history.after(index), now)
                onward = _carried_over(reference, now, step) if step.exact else None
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
        stated = model_differences(whole if exact else self.program, final)
        stated = stated if exact else [each for each in stated if each.kind in (Kind.METADATA, Kind.OPSET)]
        baseline, counterpart = self._sides(runner, history, whole if following else reference, final, len(steps))
        found = Findings(baseline.trials(runner), EndToEnd(), results, exact=all(step.exact for step in steps))
        budgeted = {step.id for step in steps if isinstance(step, LossyStep)}
        found.notes += [f"{each.title}: {each.evidence.reason}" for each in results if each.id in budgeted]
        found.differences = [each for each in stated if each.state is not State.OPEN]  # the steps account for defaults
        if faults := interface_faults(stated):
            return replace(found, interface=faults)
        own = files if baseline is root else (None, files[1])
        gated = found.exact or not following
        built = check_against_reference(runner, whole, links, baseline, counterpart, tolerance, found.exact, own)
        found.ends = without_empty_moves(
            built or check_outputs(runner, baseline, counterpart, tolerance, gated=gated, files=own)
        )
        if not following and not built:
            found.notes.append(
                "The original lacks some of the final inputs or outputs, so it was checked in stretches."
            )
        runner.tell("Following the error along the graph", last_phase)
        found.types = audit_types(baseline.program, counterpart, {})
        found.notes += coverage_notes(runner, baseline)
        for first, last, count in () if found.first_failure else self._unexplained(history, final):
            if faults := interface_faults(model_differences(first, last)):
                return replace(found, interface=faults)
            _add_wiring(found, align(runner, *self._sides(runner, history, first, last, count), tolerance))
        if not steps or found.ends.problem:
            return found
        if exact and found.ends.failure and not found.first_failure:  # each step holds alone: look for the place
            aligned = align(runner, baseline, counterpart, tolerance)
            found.drift = aligned.drift
            if any(region.verdict == "fail" for region in aligned.regions):
                _add_wiring(found, aligned)
        else:
            found.drift = drift_along(runner, baseline, counterpart)
        return found

    def _unexplained(self, history: ModelHistory, final: Program) -> Iterator[tuple[Program, Program, int]]:
        """Pairs of models that should agree, but differ in a way that no step describes, and the steps up to there."""
        steps = history.steps
        breaks = [index for index, step in enumerate(steps) if ends_stretch(step)]
        for start, end in zip([0, *(index + 1 for index in breaks)], [*breaks, len(steps)], strict=True):
            if start == end < len(steps):
                continue
            first = self.program if start == 0 and history.base is self.original else history.after(start)
            last = final if end == len(steps) else history.after(end)
            changes = [change for step in steps[start:end] for change in step.changes]
            if explains(first, changes, last):
                continue
            if last is final and explains(first, changes, history.current(False)):  # the export made the rest
                first = history.current(not final.functions)
            yield first, last, end

    def _sides(
        self, runner: Runner, history: ModelHistory, reference: Program, after: Program, count: int
    ) -> tuple[Baseline, Program]:
        """A baseline for `reference`, and `after` as it runs beside that: with the same seeds, and its own defaults."""
        reference, after = with_own_defaults(reference, after)
        baseline = self.baselines.baseline(runner, history, reference, count)
        return baseline, baseline.counterpart(after)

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
                baseline = self.baselines.baseline(runner, history, history.after(start), start)
            else:
                baseline = self.baselines.root(history)
                baseline = baseline if history.base is self.original else baseline.beside(runner, history.after(0))
            self._rewrite_checkers[key] = RewriteChecker(baseline)
        return self._rewrite_checkers[key], [change for step in history.steps[start:index] for change in step.changes]

    def _steps(self, runner: Runner, history: ModelHistory, tolerance: float | None) -> list[StepResult]:
        results = []
        if history.base is not self.original:
            root, base = self.baselines.root(history), history.after(0)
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
                    stated = (clause for change in step.changes for clause in change.assumptions)
                    found = replace(found, assumptions=tuple(dict.fromkeys((*stated, *found.assumptions))))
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
        comparable = not (step.renames or stages_of([step])) and all(change.comparable for change in step.changes)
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
            links = links_of(step, history.after(index), history.after(index + 1))
            parts = [self._across(runner, history, link, index + 1, tolerance) for link in links]
            found = min(parts, key=lambda part: ("fail", "inconclusive", "measured", "pass").index(part.verdict))
            if found.verdict == "inconclusive":  # it may have lacked time or memory
                return found
            known[tolerance] = found
        return known[tolerance]

    def _across(
        self, runner: Runner, history: ModelHistory, link: Link, count: int, tolerance: float | None
    ) -> Evidence:
        step, before, after = link.step, link.before, link.after
        if step.stage is not None:
            return stage_evidence(
                runner, before, self.baselines.baseline(runner, history, after, count), step.stage, tolerance
            )
        if step.reference is not None:
            held = self._ends(runner, history, step.reference(before), after, count, tolerance).evidence()
            if held.verdict == "fail":
                return held
        if (reference := _carried_over(before, after, step)) is not None:
            return _compared(runner, *self._sides(runner, history, reference, after, count), step, tolerance)
        if not resized(with_fixed_sizes(before, step.baked_sizes), after):
            reason = "It adds inputs or outputs that the model before it has no match for."
            return Evidence("inconclusive" if step.exact else "measured", reason, outputs_can_tell=True)
        if problem := self.baselines.baseline(runner, history, after, count).trials(runner).problem:
            return Evidence("inconclusive", f"The model does not run at its new sizes: {problem}.")
        reason = "No input suits both the old and the new sizes. The model runs at the new ones."
        return Evidence("pass" if step.exact else "measured", sentences(reason, step.detail))

    def _ends(
        self,
        runner: Runner,
        history: ModelHistory,
        reference: Program,
        after: Program,
        count: int,
        tolerance: float | None,
    ) -> EndToEnd:
        sides = self._sides(runner, history, reference, after, count)
        return check_through_stages(runner, *sides, stages_of(history.steps[:count]), tolerance)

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
        return Findings(
            self.baselines.baseline(runner, history, reference, index + 1).trials(runner), ends, kept, notes=[note]
        )


def _compared(runner: Runner, baseline: Baseline, after: Program, step: Step, tolerance: float | None) -> Evidence:
    """The evidence for a step from the whole models on either side of it."""
    if step.exact:
        aligned = align(runner, baseline, after, tolerance)
        assumed = shared_size_assumptions(baseline.program, after, node_differences(aligned.matcher, aligned.pairing))
        return replace(combined(aligned.regions), assumptions=tuple(assumed))
    ends = check_outputs(runner, baseline, after, None, gated=False, generate=False)
    if isinstance(step, LossyStep):
        return with_loss(effect_on_outputs(ends, None), runner, baseline, after, step)
    found = effect_on_outputs(ends, step.budget)
    if found.verdict != "measured" or shows_move(ends.worst) or step.reference is not None:  # that has checked it
        return found
    return effect_in_regions(found, align(runner, baseline, after, None).regions)


def _carried_over(before: Program, after: Program, step: Step) -> Program | None:
    """`before` with the interface that it has after a step, or None if the two cannot be run on one feed."""
    if stages_of([step]):
        return None
    before = with_fixed_sizes(before, step.baked_sizes)
    if step.own_nodes and resized(before, after):  # the step mended the sizes that were baked into `before`
        return None
    return restricted(before, after, step.renames)


def _add_wiring(found: Findings, aligned: Alignment) -> None:
    """Add what differs in a way that no step describes, as one more entry if it does not hold."""
    troubled = [region for region in aligned.regions if region.verdict == "fail" or region.open]
    if troubled:
        found.steps.append(check_result(StepKind.WIRING, "wiring", "The edited graph as a whole", combined(troubled)))
    regions = {str(number): checked for number, checked in enumerate(aligned.checked)}
    differences = settled(node_differences(aligned.matcher, aligned.pairing), regions)
    found.differences += [replace(each, region="wiring" if each.region and troubled else "") for each in differences]

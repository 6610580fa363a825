"""The check of one region, round by round: ordinary trials first, then those that its aims propose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from surgery.parity.evidence import Case, Evidence, Finding, capitalised, figure, uncapitalised
from surgery.parity.regions.aiming.aim import Aim, Run, Trial
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.aiming.finders import find_aims
from surgery.parity.regions.aiming.sides import Sides
from surgery.parity.regions.aiming.sizes import SizeFindings
from surgery.parity.regions.empty_tensors import never_filled
from surgery.parity.regions.judging import Comparison, Judge
from surgery.parity.regions.running import Order
from surgery.run import measure
from surgery.run.adapt import typed_by
from surgery.run.failure import Failure
from surgery.text import plural

ATTEMPTS = 4  # rounds in which an aim may propose trials
_SIZE_ADVICE = "Pass shapes= with the sizes that matter, or inputs= that lead there."


class Examination:
    def __init__(self, sides: Sides, at_sizes: SizeFindings, tolerance: float | None, *, aimed: bool = True) -> None:
        self.at_sizes = at_sizes
        self.sides, self.plan, self.region, self.judge = sides, sides.plan, sides.region, Judge(sides, tolerance)
        self.domain = Domain(sides)
        self.aims = find_aims(self.domain) if aimed and self.plan.trials else []
        self.pending: list[Aim] = self.aims
        self.runs: list[Run] = []  # those that tell something
        self.seen: list[Comparison] = []
        self.decided: Evidence | None = None
        self.retries: list[Trial] = []  # synthetic trials that failed outside the model's ranges, now within them
        self.attempt = -1
        if not self.region.before.outputs:
            self.decided = Evidence("pass", "It removes only what nothing reads.", 0.0, 0.0)

    def next_order(self) -> Order | None:
        """The trials to run next, or None when the check is over."""
        if self.decided:
            return None
        if self.attempt < 0:
            trials = [Trial(s.label, t, captured=s.captured) for s, t in self.plan.trials.items()]
            return Order(self.sides, trials, self.aims)
        while (self.pending or self.retries) and self.attempt < ATTEMPTS:
            proposed = (trial for aim in self.pending for trial in self._proposals(aim))
            trials, self.retries = [*self.retries, *proposed], []
            if trials:
                return Order(self.sides, trials, self.aims)
            self.attempt += 1
        return None

    def _proposals(self, aim: Aim) -> list[Trial]:
        try:
            with np.errstate(all="ignore"):
                return list(aim.propose(self.runs, self.attempt))
        except ValueError:  # the wanted values do not fit the input's shape, so the aim stays missed
            return []

    def take(self, results: Sequence[Run | Failure]) -> None:
        """Judge the runs of the last order."""
        runs = [result for result in results if isinstance(result, Run)]
        if self.attempt < 0 and not runs:
            cause = f"The original region does not run ({results[0]})" if results else "No input reached it"
            advice = "" if self.plan.reached else " Pass inputs= that lead there."
            self.decided = Evidence("inconclusive", f"{cause}.{advice}", unreached=not self.plan.reached)
            return
        seen = self.judge.compare([run for run in runs if not run.failure])
        self.seen += seen
        self.decided = self._first_fault([run for run in runs if run.failure], seen)
        telling = {one.run for one in self.seen} - {one.run for one in seen if one.noisy}
        self.runs += [run for run in runs if run in telling]
        self.attempt += 1
        if not self.region.gated and any(one.run.trial.captured and one.difference.error for one in seen):
            self.aims = self.pending = []  # the change has been measured where it counts
        if not self.decided:
            self.pending = [aim for aim in self.aims if not aim.reached(self.runs)]

    def _first_fault(self, stopped: list[Run], seen: list[Comparison]) -> Evidence | None:
        faults = [(run, self._stopped(run)) for run in stopped]
        failed = [one for one in seen if one.exceeds_limit and self.region.gated]
        failed.sort(key=lambda one: (one.run.trial.captured, one.difference.error), reverse=True)
        faults += [(one.run, self._failure(one)) for one in failed]
        for run, evidence in faults:
            if run.trial.captured or self._is_fair(run.trial):
                return evidence
            self.seen = [one for one in self.seen if one.run is not run]
        return None

    def _is_fair(self, trial: Trial) -> bool:
        """Whether the model can produce a trial's tensors, and the original computes them without an overflow."""
        if self.attempt >= 0:
            return trial.strict or not self.judge.overflows(trial)
        tensors = trial.tensors
        if outside := {key: value for key, value in tensors.items() if not self.domain.is_possible(key, value)}:
            self.retries.append(Trial(trial.label, self.domain.tensors(outside, tensors)))
        return not outside

    @property
    def has_tied_inputs(self) -> bool:
        """Whether it holds so far, but on inputs that no trial could change."""
        return not self.decided and self.region.gated and set(self.domain.data) != set(self.domain.variable)

    def evidence(self) -> Evidence:
        if self.decided:
            return self.decided
        missed = {aim.goal: aim.advice for aim in self.pending if aim.required}
        missed |= dict.fromkeys(self.at_sizes.missed, _SIZE_ADVICE)
        reached = dict.fromkeys(aim.goal for aim in self.aims if aim.goal and aim not in self.pending)
        found = self._success() if self.region.gated else self._measured()
        found = replace(found, reached=(*reached, *self.at_sizes.reached), missed=tuple(missed))
        found = replace(found, assumptions=tuple(dict.fromkeys((*self.region.assumptions, *self.domain.assumptions))))
        if not self.region.gated and found.error:
            return found
        for goal, advice in missed.items():
            return replace(found, verdict="inconclusive", reason=f"No input reached {goal}. {advice}")
        return found

    def _stopped(self, run: Run) -> Evidence:
        assert run.failure
        if run.failure.lost or run.failure.lacks_op or not self.plan.certain:
            unreached = not self.plan.reached or self.attempt >= 0 or run.failure.lacks_op
            return Evidence("inconclusive", f"The new region did not run ({run.failure}).", unreached=unreached)
        where = f" on {run.trial.label}" if self.attempt >= 0 or run.trial.label in self.at_sizes.trials else ""
        return Evidence("fail", f"The new region does not run{where} ({run.failure}).", case=self._case(run), runs=1)

    def _case(self, run: Run) -> Case:
        first, second = (self.region.feed(side, run.trial.tensors) for side in (0, 1))
        return Case(typed_by(self.region.before, first), typed_by(self.region.after, second), (first, second))

    def _evidence_from(self, verdict: Finding, reason: str, one: Comparison, **more: Any) -> Evidence:
        tensor, limit = self.region.before.outputs[one.output], one.limit if self.region.gated else None
        runs = len({each.run for each in self.seen})
        return Evidence(verdict, reason, one.difference.error, limit, tensor, runs=runs, **more)

    def _failure(self, one: Comparison) -> Evidence:
        if one.difference.fault:
            effect = f"is wrong: {one.difference.fault_text}"
        else:
            effect = f"differs by {figure(one.difference.error)} (limit {figure(one.limit)})"
        reason = f"On {one.run.trial.label} '{self.region.before.outputs[one.output]}' {effect}."
        if not self.plan.certain and one.difference.fault is measure.Fault.TYPE_OR_SHAPE:
            return self._evidence_from("inconclusive", f"{reason} The sizes were guessed.", one, unreached=True)
        if change := self.judge.changed_number:
            reason = f"{capitalised(change)}, and {uncapitalised(reason)}"
        return self._evidence_from("fail", reason, one, case=self._case(one.run))

    def _measured(self) -> Evidence:
        """The move on captured tensors, or where these show none, the largest on any others."""
        captured = [one for one in self.seen if one.run.trial.captured and one.difference.error]
        worst = max(captured or self.seen, key=lambda one: one.difference.error)
        if not worst.difference.error:
            reason = "Meant to change results: no input that the model can give there shows a change."
            return self._evidence_from("measured", reason, worst)
        effect = worst.difference.fault_text or f"the region's result moves by {figure(worst.difference.error)}"
        where = f" on {worst.run.trial.label}" if not captured else ""
        return self._evidence_from("measured", f"Meant to change results: {effect}{where}.", worst)

    def _success(self) -> Evidence:
        before, unreached = self.region.before, not self.plan.reached
        quiet = [one for one in self.seen if not one.noisy]
        worst = max(quiet or self.seen, key=lambda one: one.difference.error / (one.limit or 1))
        for index, name in enumerate(before.outputs):
            results = [one.run.values[0][name] for one in quiet if one.output == index]
            if not results:
                reason = (
                    f"Rounding alone moves '{name}' by {figure(worst.limit / measure.MARGIN)}, so a fault could hide."
                )
                return self._evidence_from("inconclusive", reason, worst, unreached=unreached, outputs_can_tell=True)
            should_vary = self.region.data_keys(0) and name in before.activations and not self.sides.proved_equal
            if should_vary and not measure.responds(results, 0.0):
                reason = f"'{name}' is the same on every input tried, so a fault would not show."
                return self._evidence_from("inconclusive", reason, worst, unreached=unreached)
        runs = {one.run for one in self.seen}
        if empty := never_filled(self.sides, list(runs)):
            reason = f"'{empty}' is empty on every input tried. Pass inputs= on which it is not."
            return self._evidence_from("inconclusive", reason, worst, unreached=True)
        captured = sum(run.trial.captured for run in runs)
        counts = {"captured": captured, "synthetic": len(runs) - captured}
        inputs = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        inputs += f" {plural(len(runs), 'input')}"
        reason = f"Error {figure(worst.difference.error)} (limit {figure(worst.limit)}) on {inputs}."
        return self._evidence_from("pass", reason, worst)

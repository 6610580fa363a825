"""All that a check found, and the verdict that follows from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from surgery.parity.assumptions import merged
from surgery.parity.differences.difference import Difference, State
from surgery.parity.effect import shows_move
from surgery.parity.evidence import Case, Evidence, Verdict, capitalised, figure, uncapitalised
from surgery.parity.outputs import EndToEnd
from surgery.parity.type_audit import TypeNote
from surgery.run.inputs.feeds import Trials
from surgery.text import counted, plural

Drift = list[tuple[int, str, float]]  # an op's position in the original, its tensor, and that tensor's error


class StepKind(Enum):
    """What an entry among a report's steps stands for. For all but a step, the value is its `rule` in the JSON."""

    STEP = "step"  # an approved proposal or a hand edit
    OPSET = "opset"  # the conversion to another opset
    STRETCH = "stretch"  # a run of exact steps, checked end to end
    WIRING = "alignment"  # the edited graph as a whole, where it differs in a way that no step describes
    REGION = "region"  # a place in which two files differ


@dataclass(frozen=True)
class StepResult:
    """An editor's step, or a region in which two files differ."""

    id: str
    rule: str
    title: str
    exact: bool
    evidence: Evidence
    kind: StepKind = field(default=StepKind.STEP, repr=False, compare=False)  # the verdict reads this, never `rule`


def check_result(kind: StepKind, name: str, title: str, evidence: Evidence) -> StepResult:
    """The entry for a check that belongs to no step of the user's."""
    return StepResult(name, kind.value, title, True, evidence, kind)


@dataclass
class Findings:
    trials: Trials
    ends: EndToEnd
    steps: list[StepResult] = field(default_factory=list)
    interface: list[str] = field(default_factory=list)  # its faults
    drift: Drift = field(default_factory=list)
    types: list[TypeNote] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    exact: bool = True
    unit: Literal["step", "region"] = "step"
    differences: list[Difference] = field(default_factory=list)  # for a history, those that no step describes
    assumptions: list[str] = field(default_factory=list)  # beside those of the steps
    reference: str = ""  # what stands in for the original, if that is no model

    @property
    def all_assumptions(self) -> list[str]:
        """Those of steps that change results come first, since a report may show only the first few."""
        steps = sorted(self.steps, key=lambda step: step.exact)
        return merged((*self.assumptions, *(a for step in steps for a in step.evidence.assumptions)))

    @property
    def first_failure(self) -> StepResult | None:
        return next((step for step in self.steps if step.evidence.verdict == "fail"), None)

    @property
    def case(self) -> Case | None:
        return (self.first_failure and self.first_failure.evidence.case) or self.ends.case

    def verdict(self) -> tuple[Verdict, str, list[str]]:
        """The verdict, its reason in one sentence, and the evidence that a pass rests on."""
        verdict, reason, basis = self._verdict()
        if (tokens := self.ends.tokens) is not None and (verdict == "pass" or tokens.parting is not None):
            reason = f"{reason.removesuffix('.')}; {tokens.clause}."
        return verdict, reason, basis

    def _verdict(self) -> tuple[Verdict, str, list[str]]:
        if self.interface:
            return "fail", f"The interface changed: {self.interface[0]}.", []
        if step := self.first_failure:
            return "fail", f"{self._headline(step)}: {_clause(step.evidence.reason)}.", []
        if self.ends.failure:
            return "fail", _sentence(self.ends.failure), []
        if self.reference:
            if self.ends.doubt:
                return "inconclusive", _sentence(self.ends.doubt), []
            return "pass", f"The outputs agree with {self.reference} on {self._inputs()}.", ["outputs"]
        judged = [step for step in self.steps if step.kind is not StepKind.STRETCH]
        passed = [step for step in judged if step.evidence.verdict == "pass"]
        unsure = [step for step in judged if step.evidence.verdict == "inconclusive"]
        measured = [step for step in judged if step.evidence.verdict == "measured"]
        if self.ends.problem:
            held = f"; {len(passed)} of {self._count(len(judged))} hold on their own" if judged else ""
            return "inconclusive", _sentence(self.ends.problem + held), []
        doubt = self.ends.doubt or self._stretch_doubt()
        for step in unsure:
            if doubt or step.evidence.open or not step.exact:
                place = f"{self._name(step)} is not shown to hold: {_clause(step.evidence.reason)}"
                return "inconclusive", _sentence(f"{doubt}, and {place}" if doubt else place), []
        if difference := next((each for each in self.differences if each.state is State.OPEN), None):
            return "inconclusive", _sentence(f"no input exercised {difference}"), []
        held = self._held(len(passed), len(unsure))
        if measured:
            effect = self._intended_effect(measured)
            if passed:
                effect = f"{self._held(len(passed), len(unsure), exact=True)}; {effect}"
            return "pass", _sentence(effect), ["steps"]
        if doubt:
            return "pass", _sentence(f"{held}, and the pass rests on that alone: {doubt}"), ["steps"]
        basis = ["outputs", "steps"] if passed and not unsure else ["outputs"]
        return "pass", f"The outputs agree on {self._inputs()}, and {held}.", basis

    def _inputs(self) -> str:
        """How many were compared, and with what result."""
        worst = self.ends.worst
        within = f" (error {figure(worst.error)}, limit {figure(worst.limit)})" if worst else ""
        return counted(len(self.trials.runs) + self.ends.further, "input") + within

    def _stretch_doubt(self) -> str:
        unsure = (s for s in self.steps if s.kind is StepKind.STRETCH and s.evidence.verdict == "inconclusive")
        return next((_clause(step.evidence.reason) for step in unsure), "")

    def _intended_effect(self, measured: list[StepResult]) -> str:
        worst, largest = self.ends.worst, max(measured, key=lambda step: step.evidence.error or 0).evidence
        effect = _clause(largest.reason.removeprefix("Meant to change results: "))
        if worst and worst.limit is None and shows_move(worst):
            moves = f"output '{worst.name}' {worst.reason}"
            before_ranking = worst.name in self.ends.ranked and largest.tensor not in {"", *self.ends.ranked}
            effect = f"{effect}; behind the ranking, whose order may change, {moves}" if before_ranking else moves
        verb = plural(len(measured), "is", "are")
        return f"{self._count(len(measured))} {verb} meant to change results, and {effect}"

    def _headline(self, failed: StepResult) -> str:
        if failed.kind is StepKind.REGION:
            return f"The models first part at {failed.title}"
        if failed.kind in (StepKind.STRETCH, StepKind.WIRING):
            return f"{failed.title} fails"
        return f"Step {failed.id} ({failed.title}) is wrong"

    def _name(self, step: StepResult) -> str:
        if step.kind is StepKind.WIRING:
            return uncapitalised(step.title)
        return f"region {step.id} ({step.title})" if step.kind is StepKind.REGION else f"step {step.id}"

    def _noun(self, exact: bool = False) -> str:
        if self.unit == "region":
            return "differing region"
        return "exact step" if exact else "step"

    def _count(self, count: int, exact: bool = False) -> str:
        return f"{count} {plural(count, self._noun(exact))}"

    def _held(self, passed: int, unsure: int, exact: bool = False) -> str:
        """A clause on how many steps or regions pass their own check."""
        if not passed + unsure and any(difference.place for difference in self.differences):
            return "each difference between the two graphs is proved harmless"
        if not passed + unsure:
            return "the two graphs compute the same, op for op"
        if unsure:
            return f"{passed} of {self._count(passed + unsure, exact)} also hold on their own"
        if passed == 1:
            return f"the {self._noun(exact)} holds on its own"
        return f"each of the {self._count(passed, exact)} holds on its own"


def _clause(sentence: str) -> str:
    return _with_advice_joined(uncapitalised(sentence).rstrip("."))


def _sentence(clause: str) -> str:
    return f"{_with_advice_joined(capitalised(clause))}."


def _with_advice_joined(text: str) -> str:
    """A report's reason is one sentence, so advice such as "Pass inputs=" follows a semicolon."""
    return text.replace(". Pass ", "; pass ")

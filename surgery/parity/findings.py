"""All that a check found, and the verdict that follows from it."""

from __future__ import annotations

from dataclasses import dataclass, field

from surgery.parity.align.alignment import idle_bodies
from surgery.parity.evidence import Case, Evidence, Verdict, figure
from surgery.parity.outputs import EndToEnd
from surgery.parity.type_audit import TypeNote
from surgery.run.capture import Capture
from surgery.run.inputs.feeds import Trials
from surgery.run.program import Program
from surgery.run.runner import Runner
from surgery.run.sketches import Sketches, distance
from surgery.run.subject import Subject

Drift = list[tuple[int, str, float]]  # an op's position in the original, its tensor, and that tensor's error
_PLOTTED = 120


@dataclass(frozen=True)
class StepResult:
    """An editor's step, or a region in which two files differ."""

    id: str
    rule: str
    title: str
    exact: bool
    evidence: Evidence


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
    unit: str = "step"  # or "region"

    @property
    def culprit(self) -> StepResult | None:
        return next((step for step in self.steps if step.evidence.verdict == "fail"), None)

    @property
    def case(self) -> Case | None:
        return (self.culprit and self.culprit.evidence.case) or self.ends.case

    def verdict(self) -> tuple[Verdict, str, list[str]]:
        """The verdict, its reason in one sentence, and the evidence that a pass rests on."""
        if self.interface:
            return "fail", f"The interface changed: {self.interface[0]}.", []
        if step := self.culprit:
            return "fail", f"{self._naming(step)}: {_clause(step.evidence.reason)}.", []
        if self.ends.failure:
            return "fail", _sentence(self.ends.failure), []
        judged = [step for step in self.steps if step.rule != "stretch"]
        sound = [step for step in judged if step.evidence.verdict == "pass"]
        unsure = [step for step in judged if step.evidence.verdict == "inconclusive"]
        measured = [step for step in judged if step.evidence.verdict == "measured"]
        if self.ends.problem:
            held = f"; {len(sound)} of {self._count(len(judged))} hold on their own" if judged else ""
            return "inconclusive", _sentence(self.ends.problem + held), []
        doubt = self.ends.doubt or self._stretch_doubt()
        for step in unsure:
            if doubt or step.evidence.unreached or not step.exact:
                place = f"{self.unit} {step.id} is not shown to hold: {_clause(step.evidence.reason)}"
                return "inconclusive", _sentence(f"{doubt}, and {place}" if doubt else place), []
        held = self._held(len(sound), len(unsure))
        if measured:
            worst = self.ends.worst
            effect = (
                f"output '{worst.name}' {worst.reason}"
                if worst and worst.limit is None
                else _clause(measured[0].evidence.reason)
            )
            meant = f"{self._count(len(measured))} {'is' if len(measured) == 1 else 'are'} meant to change results"
            exact = f"{held.replace(self.unit, f'exact {self.unit}')}; " if sound else ""
            return "pass", _sentence(f"{exact}{meant}, and {effect}"), ["steps"]
        if doubt:
            return "pass", _sentence(f"{held}, and the pass rests on that alone: {doubt}"), ["steps"]
        worst = self.ends.worst
        within = f" (error {figure(worst.error)}, limit {figure(worst.limit)})" if worst else ""
        inputs = f"{len(self.trials.runs)} input{'s' * (len(self.trials.runs) != 1)}"
        basis = ["outputs", "steps"] if sound and not unsure else ["outputs"]
        return "pass", f"The outputs agree on {inputs}{within}, and {held}.", basis

    def _stretch_doubt(self) -> str:
        unsure = (s for s in self.steps if s.rule == "stretch" and s.evidence.verdict == "inconclusive")
        return next((_clause(step.evidence.reason) for step in unsure), "")

    def _naming(self, step: StepResult) -> str:
        if self.unit == "region":
            return f"The models first part at {step.title}"
        return (
            f"{step.title} fails"
            if step.rule in ("stretch", "alignment")
            else f"Step {step.id} ({step.title}) is wrong"
        )

    def _count(self, count: int) -> str:
        return f"{count} {'differing ' * (self.unit == 'region')}{self.unit}{'s' * (count != 1)}"

    def _held(self, sound: int, unsure: int) -> str:
        if not sound + unsure:
            return "the two graphs compute the same, op for op"
        if unsure:
            return f"{sound} of {self._count(sound + unsure)} also hold on their own"
        return f"{'the' if sound == 1 else 'each of the'} {self._count(sound).removeprefix('1 ')} holds on its own"


def _clause(sentence: str) -> str:
    return (sentence[0].lower() + sentence[1:]).rstrip(".").replace(". Pass ", "; pass ")


def _sentence(clause: str) -> str:
    return (clause[0].upper() + clause[1:]).replace(". Pass ", "; pass ") + "."


def follow(runner: Runner, subject: Subject, after: Program) -> Drift:
    """The error of tensors that have kept their names, at even distances along the graph, on the first feed."""
    before = subject.program
    kept = [name for name in before.producers if name in before.activations and name in after.producers]
    names = kept[:: -(len(kept) // _PLOTTED + 1)][::-1]
    feeds = subject.trials(runner).feeds[:1]
    ours, theirs = (Sketches(Capture(side, feeds), runner, keep=False, only=names) for side in (before, after))
    gaps = ((name, distance(ours, name, theirs, name)) for name in names)
    return [(before.positions[before.producers[name]], name, gap) for name, gap in gaps if gap is not None]


def unreached(runner: Runner, subject: Subject) -> list[str]:
    """Notes on the branches that no feed took, and on the ops that could not run."""
    program, trials = subject.program, subject.trials(runner)
    firsts = [body.ops[0].outputs[0] for op in program.all_ops for body in op.bodies.values() if body.ops]
    capture = subject.capture(runner)
    capture.fetch(runner, [*firsts, *(program.outputs if "cannot load" in trials.problem else ())])
    ran = {name for name in firsts if capture.get(name)}
    idle = [f"{key} of {op}" for op in program.all_ops for key in idle_bodies(op, ran)]
    notes = [f"No input reached {place}. Pass inputs= that lead there." for place in idle[:8]]
    notes += [f"{op} could not run: {failure}." for op, failure in list(capture.failures.items())[:8]]
    return notes

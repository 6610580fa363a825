"""Find by measuring which rewrites make a model fastest on its target."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from surgery import graph, targets
from surgery.deploy.target_checks import TargetChecks
from surgery.deploy.timing import check_seconds
from surgery.deploy.verify import check
from surgery.errors import SurgeryError
from surgery.history.baselines import current_baseline
from surgery.history.snapshot import Snapshot
from surgery.history.transaction import Transaction
from surgery.rewrite import Rule
from surgery.rules.layers.padding import fold_pad
from surgery.rules.layers.weight_folding import fold_batch_norm, fold_bias, fold_scale
from surgery.run.runner import Feed, Runner
from surgery.run.settings import Settings
from surgery.run.timing import workload
from surgery.run.timing.latency import LEAST_ROUNDS, Latency, Ratio
from surgery.run.timing.tokens import with_token_times
from surgery.tables import html_table
from surgery.targets.rig import NOT_RUN, Rig, rig

_WORTH = 0.99  # a choice with fewer rewrites has to be this much faster
_WEIGHT_FOLDS = (fold_batch_norm, fold_scale, fold_bias, fold_pad)
_SEARCH_SHARE = 0.6  # of the budget; the last comparison and parity get the rest


@dataclass(frozen=True, repr=False)
class Tuning:
    """What `Editor.tune` kept and left out. `ratio` is its time over the time without any of these rewrites."""

    ratio: float
    kept: Sequence[str]
    left_out: Mapping[str, str]  # for each rule, why
    untried: Sequence[str]  # kept without a trial of their own, for lack of time
    verdict: str  # parity's
    latency: Latency

    def _lines(self) -> list[str]:
        lines = [f"Kept: {', '.join(self.kept) or 'nothing'}. Parity: {self.verdict}."]
        lines += [f"Left out {name}: {why}." for name, why in self.left_out.items()]
        if self.untried:
            lines.append(f"The budget did not last to try without {', '.join(self.untried)}.")
        return lines

    def __str__(self) -> str:
        return "\n".join([str(self.latency), *self._lines()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return html_table(self.latency.table(), " ".join([self.latency.notes, *self._lines()]))


@dataclass(eq=False)
class _Choice:
    off: Mapping[str, str]  # the rules that are left out, each with its reason
    transaction: Transaction
    model: ir.Model  # finished
    op_counts: Counter[tuple[str, str]]  # of what the runtime gets to see
    files: Sequence[Path] = ()
    slot: int = -1

    def used(self, among: Iterable[str]) -> list[str]:
        found = {step.rule for step in self.transaction.session.steps}
        return [name for name in among if name in found]


class _Tuner:
    def __init__(self, snapshot: Snapshot, names: Iterable[str] | None, on: Rig, feed: Feed, budget: float) -> None:
        self.snapshot, self.on, self.feed, self.start, self.budget = snapshot, on, feed, time.monotonic(), budget
        self.rules = {rule.name: rule for rule in snapshot.options.exact_rules(names)}
        self.seconds = min(budget / 30, 4)  # of timing in one trial, at least

    def choice(self, off: Mapping[str, str]) -> _Choice | None:
        """Everything but these rules, or None if the user's own steps or rejections cannot do without them."""
        trial = self.snapshot.transaction()
        for name, rejection in list(trial.session.rejections.items()):
            if rejection.by_tuning:
                trial.restore(name)
        unwanted = [made for made, step in self.snapshot.made.items() if step.rule in off and not step.by_hand]
        if any(step.by_hand or step.rule not in self.rules for step in trial.drop(unwanted)):
            return None
        trial.approve_all([name for name in self.rules if name not in off], check=self.on.stage.runner.check)
        held = {name for name, rejection in self.snapshot.rejections.items() if not rejection.by_tuning}
        if not held.issubset(trial.session.rejections_in_force()):
            return None
        model = self.on.target.finish(graph.clone(trial.session.workspace.model))
        nodes = graph.all_nodes(graph.inline(model).graph)
        op_counts = Counter((node.domain, node.op_type) for node in nodes if node.op_type != "Constant")
        return _Choice(off, trial, model, op_counts)

    def load(self, choice: _Choice) -> _Choice:
        choice.files = self.on.save(choice.model)
        choice.slot = self.on.stage.load(self.on.deploy(choice.model, choice.files[0], [self.feed]))
        self.on.stage.run(choice.slot, self.feed)
        return choice

    def drop(self, choice: _Choice) -> None:
        self.on.stage.unload(choice.slot)
        for file in choice.files:
            file.unlink(missing_ok=True)

    def time(self, choices: Mapping[str, _Choice], seconds: float) -> Latency:
        slots = {name: choice.slot for name, choice in choices.items()}
        return self.on.stage.time(slots, self.feed, seconds, LEAST_ROUNDS)

    def tell(self, text: str) -> None:
        self.on.stage.runner.tell(text, int(100 * (time.monotonic() - self.start) / self.budget), 100)

    def families(self, choice: _Choice) -> list[tuple[str, ...]]:
        """The runtime's own ops first, since they differ most in speed. Clean-ups go together, as do weight folds."""

        def family(rule: Rule) -> object:
            if rule in _WEIGHT_FOLDS:
                return _WEIGHT_FOLDS
            return "clean-ups" if rule.grouped and not rule.phase else rule

        found: dict[object, tuple[str, ...]] = {}
        for name in sorted(choice.used(reversed(self.rules)), key=lambda name: self.rules[name].phase != 1):
            found[family(self.rules[name])] = (*found.get(family(self.rules[name]), ()), name)
        return list(found.values())

    def search(self, best: _Choice, cost: float) -> tuple[_Choice, list[str]]:
        """Leave out one family at a time, for good if that is faster. A block may then take its next form."""
        tried: set[str] = set()
        while families := [family for family in self.families(best) if tried.isdisjoint(family)]:
            started = time.monotonic()
            if started + cost > self.start + _SEARCH_SHARE * self.budget:
                break
            seconds = min(max((self.start + _SEARCH_SHARE * self.budget - started) / len(families), self.seconds), 4)
            tried.update(family := families[0])
            self.tell(f"Trying without {', '.join(family)}")
            other = self.choice({**best.off, **dict.fromkeys(family, "")})
            if other is None or other.op_counts == best.op_counts:
                continue
            try:
                ratio = self.time({"with": best, "without": self.load(other)}, seconds).ratios[0]
            except NOT_RUN:
                self.drop(other)
                continue
            if ratio.median < _WORTH and ratio.high < 1:
                other.off = {**best.off, **dict.fromkeys(family, _gain(ratio, len(family)))}
                best, other = other, best
            self.drop(other)
            cost = max(time.monotonic() - started - seconds, 0) + self.seconds
        return best, [name for family in families for name in family]

    def finalists(self) -> tuple[dict[str, _Choice], list[str]]:
        """The choices for the last comparison, from the fewest rewrites to the most."""
        self.tell("Loading the model without any rewrite")
        found, untried = {}, list[str]()
        own = [name for name, rule in self.rules.items() if rule.phase == 1]
        for name, off in (("no rewrites", list(self.rules)), ("portable rewrites", own), ("tuned", [])):
            started = time.monotonic()
            if (name == "portable rewrites" and not own) or (choice := self.choice(dict.fromkeys(off, ""))) is None:
                continue
            try:
                found[name] = self.load(choice)
            except NOT_RUN as error:
                if name == "tuned" and not found:
                    raise SurgeryError(
                        f"It does not run in {self.on.target.title}, so it cannot be tuned: {error}."
                    ) from None
                continue
            if name == "tuned":
                found[name], untried = self.search(choice, time.monotonic() - started + self.seconds)
        return found, untried

    def parity(self, choice: _Choice, settings: Settings) -> tuple[str, str]:
        self.tell("Checking parity")
        checks = TargetChecks(self.on.target, self.snapshot.original, timed=False)
        agreeing = checks if not self.on.target.portable else lambda checked: ()
        snapshot, quiet = self.snapshot.after(choice.transaction), dataclasses.replace(settings, progress=None)
        report = check(snapshot, choice.model, choice.files, quiet, target_checks=agreeing)
        return report.verdict, report.reason.rstrip(".")


def _gain(ratio: Ratio, count: int) -> str:
    return f"without {'it' if count == 1 else 'it and its family'}, the time is {ratio} of the time with"


def tune(
    snapshot: Snapshot, budget: float, rules: Iterable[str] | None, threads: int, settings: Settings
) -> tuple[Tuning, Transaction]:
    """The result, and the decisions that lead to it, for the Store to commit."""
    check_seconds("The budget", budget)
    with Runner(settings) as runner, rig(targets.load(snapshot.options.target), runner, threads) as on:
        usual = workload.usual(runner, baseline := current_baseline(snapshot, runner))
        feed = snapshot.with_model(lambda model: on.target.suit(model, [usual])[0])
        tuner = _Tuner(snapshot, rules, on, feed, budget)
        choices, untried = tuner.finalists()
        tuner.tell("Timing the best choices side by side")
        latency = tuner.time(choices, min(budget / 5, 12))
        slots = {name: choice.slot for name, choice in choices.items()}
        latency = with_token_times(latency, on.stage, slots, feed, baseline.trials(runner), min(budget / 10, 6))
        on.stage.unload(*slots.values())
        ratios = dict(zip(choices, [1.0, *(ratio.median for ratio in latency.ratios)], strict=True))
        # More rewrites win a tie.
        ranked = sorted(choices, key=lambda name: ratios[name] * _WORTH ** list(choices).index(name))
        faults = {}
        for name in ranked:
            verdict, reason = tuner.parity(choices[name], settings)
            if verdict != "fail":
                break
            faults[name] = f"with it, parity fails: {reason}"
        else:
            raise SurgeryError(f"No choice passes parity, so nothing was changed: {reason}.")
        runner.finish()
    best, fullest = choices[name], list(choices)[-1]
    kept = best.used(tuner.rules)
    slower = f"the best choice with it takes {ratios[fullest] / ratios[name]:.3f} of the time without"
    left_out = {rule: faults.get(fullest, slower) for rule in choices[fullest].used(tuner.rules) if rule in best.off}
    left_out |= {rule: why for rule, why in choices[fullest].off.items() if why and rule not in kept}
    # What is left out is rejected, so that approving everything does not bring it back.
    proposals, _ = best.transaction.session.findings()
    unwanted = sorted((each for each in proposals if each.rule in best.off), key=lambda each: each.id)
    best.transaction.reject(unwanted, by_tuning=True)
    untried = [rule for rule in untried if rule in kept]
    return Tuning(ratios[name], kept, left_out, untried, verdict, latency), best.transaction

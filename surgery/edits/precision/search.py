"""Measure a model to find the nodes that must stay in float32."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.precision.convert import convert
from surgery.edits.precision.harm import MOST_TRIALS, flattened, worst_first
from surgery.edits.precision.plan import LARGE, LARGEST, Planner, PrecisionPlan, Role, weights_of, why_not_half
from surgery.edits.precision.simulation import RoundingSimulation
from surgery.errors import SurgeryError
from surgery.graph import ops
from surgery.graph.write import names_in
from surgery.run import measure
from surgery.run.baseline import Baseline
from surgery.run.capture import Capture
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.inputs.trial import Trial
from surgery.run.reading import read
from surgery.run.runner import Result, Run, Runner
from surgery.run.spool import batches

_HEADROOM = 4  # other inputs will reach further than the ones measured
_SMALLEST = 1e-4  # below it, float16's steps of 6e-8 are coarser than its usual rounding


class Float32Search:
    """Finds the nodes that must compute in float32.

    `reasons` holds each of them with why. Those in `full_weights` keep their weights in float32 too.
    """

    def __init__(self, model: ir.Model, runner: Runner, baseline: Baseline, weights_only: bool) -> None:
        self.planner, self.runner, self.baseline, self.weights_only = Planner(model), runner, baseline, weights_only
        self.numbers = {node: number for number, node in enumerate(self.planner.nodes)}
        self.reasons: dict[ir.Node, str] = {}
        self.full_weights: set[ir.Node] = set()
        self.trials = baseline.trials(runner)
        flat, self._owners = flattened(model)
        self._flat = baseline.counterpart(read(flat))

    def run(self, budget: float | None) -> str:
        """Find the nodes that must stay in float32, and return the error that remains, in words."""
        self.check_weights()
        if problem := self.trials.problem:
            if budget is not None:
                raise SurgeryError(
                    f"Half precision is checked by running the model, and {problem}. "
                    "With budget=None, only the weights are checked."
                )
            return "the activations were not measured, since the model does not run here"
        if not self.weights_only:
            self.check_ranges()
        while True:
            error = self.error() if budget is None else self.meet(budget)
            if self._keep_refused_node():
                continue
            further, trial = self._worst_of_the_rest()
            if trial is None or budget is None or further <= budget:
                return f"error {max(error, further):.1e}"
            rest = self.trials.rest.without([trial.entry])
            self.trials = replace(self.trials, runs=[*self.trials.runs, trial], rest=rest)

    def _worst_of_the_rest(self) -> tuple[float, Trial | None]:
        """The largest error on the feeds that the search does not hold, and its feed."""
        if not self.trials.rest:
            return 0.0, None
        with (
            self.runner.session(self.baseline.counterpart(read(self._converted()))) as run,
            self.baseline.further(self.runner, self.trials.rest.makers) as trials,
        ):
            errors = ((_error(trial.outputs, run(trial.feed)), trial) for trial in trials)
            return max(errors, key=lambda found: found[0])

    def _keep_refused_node(self) -> bool:
        """Run the real float16 kernels, and keep in float32 the node at which they stop. Returns whether there was one.

        The other runs only imitate float16, so they cannot see a kernel that lacks it for some attribute.
        """
        if self.weights_only or self._flat.has_halves:
            return False
        flat, owners = flattened(converted := self._converted())
        (result,) = self.runner.run(self.baseline.counterpart(read(flat)), self.trials.feeds[:1], Mode(emulate=False))
        if not isinstance(result, Failure) or result.lost:
            return False
        names = [node.name for node in graph.all_nodes(converted.graph)]
        stopped = names[owners[result.node]] if result.node in owners else None
        node = next((node for node in self.plan().half if node.name == stopped), None)
        if node is None:
            raise SurgeryError(f"The float16 model does not run: {result}. List that node in `keep`.")
        self.keep(node, f"ONNX Runtime cannot run this {node.op_type} in float16")
        return True

    def keep(self, node: ir.Node, reason: str) -> None:
        if node in self.planner.roles:
            self.reasons.setdefault(node, reason)
            self.full_weights.add(node)

    def plan(self) -> PrecisionPlan:
        return self.planner.plan(self.reasons, self.full_weights, weights_only=self.weights_only)

    def check_weights(self) -> None:
        self.runner.tell("Measuring the weights")
        faults: dict[str, str] = {}
        for op in self._flat.all_ops:
            fills = (
                [ir.serde.deserialize_tensor(op.get("value"))] if op.kind == "ConstantOfShape" and op.attributes else []
            )
            weights = {name: self._flat.weights[name] for name in op.inputs if name in self._flat.weights}
            for name, data in (*weights.items(), *((op.name, fill) for fill in fills)):
                if data.dtype == ir.DataType.FLOAT and (data.size > LARGE or not self.weights_only):
                    faults[name] = faults[name] if name in faults else why_not_half(data)
                    if faults[name]:
                        self.keep(self.planner.nodes[self._owners[op.name]], faults[name])

    def check_ranges(self) -> None:
        self.runner.tell("Measuring the activations")
        tops: dict[str, float] = {}

        def visit(name: str, _: int, value: Any) -> None:
            if isinstance(value, np.ndarray) and value.dtype == np.float32:
                top = float(np.abs(value).max(initial=0))
                top = top if math.isfinite(top) else float(np.abs(value[np.isfinite(value)]).max(initial=0))
                tops[name] = max(tops.get(name, 0), top)

        for feeds in batches(self.trials.all_feeds, max(len(self.trials.runs), 1)):
            for name, value in (item for feed in feeds for item in feed.items()):
                visit(name, 0, value)
            Capture(self._flat, feeds).sweep(self.runner, visit, keep=False)
        for op in self._flat.all_ops:
            node = self.planner.nodes[self._owners[op.name]]
            if node not in self.planner.roles or op.bodies or op.kind in ops.SHAPE_READERS:
                continue
            for verb, names in (("makes", op.outputs), ("reads", op.inputs)):
                for top in (tops[name] for name in names if name in tops):
                    if top * _HEADROOM > LARGEST:
                        self.reasons.setdefault(node, f"it {verb} values up to {top:.3g}, and float16 ends at 65504")
                    elif 0 < top < _SMALLEST:
                        self.reasons.setdefault(node, f"it {verb} values of at most {top:.3g}, too small for float16")

    def error(self) -> float:
        """Convert a copy, and run it with a rounding after every op."""
        self.runner.tell("Running the float16 model")
        results = self.runner.run(self.baseline.counterpart(read(self._converted())), self.trials.feeds)
        return max(map(self._error_of, range(len(results)), results))

    def _converted(self) -> ir.Model:
        copy, plan = graph.clone(self.planner.model), self.plan()
        twins = dict(zip(self.planner.nodes, graph.all_nodes(copy.graph), strict=True))
        convert(
            copy,
            PrecisionPlan({twins[n] for n in plan.half}, {}, {twins[n] for n in plan.full_weights}),
            names_in(copy.graph),
        )
        graph.infer(copy)
        return copy

    def _error_of(self, index: int, result: Result) -> float:
        return _error(self.trials.runs[index].outputs, result)

    def meet(self, budget: float) -> float:
        """Keep further nodes in float32 until the error is within the budget, and return that error."""
        if (error := self.error()) <= budget:
            return error
        rounded = {self.numbers[node] for node in self.planner.roles}
        owners = {name: number for name, number in self._owners.items() if number in rounded}
        simulation = RoundingSimulation(self._flat, owners, len(self.numbers))
        for target in (budget, budget / 2, budget / 8, 0):  # the real conversion may err a little more than simulated
            with self.runner.session(simulation.program, Mode(emulate=self._flat.has_halves)) as run:
                self._narrow(_Trial(self, simulation, run), target)
            if (error := self.error()) <= budget:
                return error
        raise SurgeryError(f"Even in float32 the results move by {error:.1e} from run to run. Give a larger budget.")

    def suspects(self) -> list[ir.Node]:
        """The nodes at which the present plan rounds anything."""
        plan, roles = self.plan(), self.planner.roles
        computing = (node for node in roles if node in plan.half and roles[node] is Role.COMPUTES)
        storing = (
            n for n in roles if n not in plan.full_weights and any(weight.size > LARGE for weight in weights_of(n))
        )
        return sorted({*computing, *storing}, key=self.numbers.__getitem__)

    def _narrow(self, trial: "_Trial", target: float) -> None:
        """Halve the group that does the most harm alone until it is one node, keep that, and go on."""
        half, known = self.plan().half, dict(self.reasons)
        added: list[ir.Node] = []

        def nodes(numbers: Sequence[int]) -> list[ir.Node]:
            return [self.planner.nodes[number] for number in numbers]

        suspects = [self.numbers[node] for node in self.suspects()]
        ranked = worst_first(
            [suspects], lambda group: trial.alone(nodes(group), half), lambda: trial.count < MOST_TRIALS
        )
        for numbers, harm in ranked:
            group = nodes(numbers)
            share = "it alone" if len(group) == 1 else f"with {len(group) - 1} others it"
            for node in group:
                effect = f"adds an error of {harm:.1e}" if math.isfinite(harm) else "ruins the result"
                self.keep(node, f"in float16 {share} {effect}")
            added += group
            if trial.within(target):
                break
        self._prune(trial, target, added, known)

    def _prune(self, trial: "_Trial", target: float, added: list[ir.Node], known: Mapping[ir.Node, str]) -> None:
        """A later choice may have made an earlier one needless. Those that cost the most bytes are tried first."""
        sizes = {node: sum(weight.size for weight in weights_of(node) if weight.size > LARGE) for node in added}
        for node in sorted(added, key=lambda node: sizes[node])[::-1][:MOST_TRIALS]:
            reason = self.reasons.pop(node)
            if node in known:
                self.reasons[node] = known[node]
            self.full_weights.remove(node)
            if trial.within(target):
                continue
            self.reasons.setdefault(node, reason)
            if node in known or self.weights_only or not sizes[node] or not trial.within(target):
                self.full_weights.add(node)


def _error(wanted: Result, result: Result) -> float:
    if isinstance(result, Failure) and (result.lost or not result.loaded):
        raise SurgeryError(f"The float16 model could not be run: {result}. Try weights_only=True.")
    if isinstance(result, Failure) or isinstance(wanted, Failure):
        return math.inf
    return max(measure.difference(wanted[name], result[name]).error for name in wanted if name in result)


class _Trial:
    """Runs of the simulation, with chosen nodes rounded to float16."""

    def __init__(self, search: Float32Search, simulation: RoundingSimulation, run: Run) -> None:
        self.search, self.simulation, self.run = search, simulation, run
        self.order = list(range(len(search.trials.runs)))  # the feed that last broke the budget goes first
        self.count = 0

    def _error(self, index: int, half: Collection[ir.Node], stored: Collection[ir.Node]) -> float:
        numbers = self.search.numbers
        feed = self.simulation.feed(
            self.search.trials.feeds[index], [numbers[n] for n in half], [numbers[n] for n in stored]
        )
        return self.search._error_of(index, self.run(feed))

    def _tell(self) -> None:
        self.count += 1
        self.search.runner.tell(f"Searching: trial {self.count}, {len(self.search.full_weights)} nodes kept in float32")

    def alone(self, group: Sequence[ir.Node], half: Collection[ir.Node]) -> float:
        self._tell()
        return max(self._error(index, [node for node in group if node in half], group) for index in self.order)

    def within(self, target: float) -> bool:
        self._tell()
        plan = self.search.plan()
        stored = [node for node in self.search.planner.roles if node not in plan.full_weights]
        for index in self.order:
            if self._error(index, plan.half, stored) > target:
                self.order.sort(key=lambda other: other != index)
                return False
        return True

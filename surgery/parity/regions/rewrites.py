"""Evidence for rewrites: each changed region, before and after, on the tensors of the model that they start from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from surgery.parity.evidence import Evidence
from surgery.parity.regions.check import check_regions
from surgery.parity.regions.region import Origin, Region
from surgery.rewrite import Change
from surgery.run.baseline import Baseline
from surgery.run.batching import run_jobs
from surgery.run.failure import Failure
from surgery.run.inputs import synthetic
from surgery.run.program import Program, pin_random
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.run.tensor_store import TensorStore


class RewriteChecker:
    """Checks the exact rewrites of one stretch. They keep what each name means, so one captured run serves all."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self._found: WeakKeyDictionary[Change, dict[float | None, Evidence]] = WeakKeyDictionary()

    def evidence(
        self,
        runner: Runner,
        changes: Sequence[Change],
        earlier: Iterable[Change],
        tolerance: float | None,
        *,
        gated: bool = True,
        soon: Iterable[str] = (),
    ) -> list[Evidence]:
        """The evidence for each change.

        `earlier` changes have made tensors that these may read. `soon` names tensors to capture in the same run.
        """
        if new := [change for change in changes if tolerance not in self._found.get(change, {})]:
            tensors = _Tensors(self.baseline, runner, earlier)
            tensors.fetch((name for change in new for name in _inputs(change)), soon)
            origin = Origin(self.baseline, tensors.program(), str)
            regions = [self._region(change, tensors, origin, gated) for change in new]
            for change, found in zip(new, check_regions(runner, regions, self.baseline.seed, tolerance), strict=True):
                self._found.setdefault(change, {})[tolerance] = found
        return [self._found[change][tolerance] for change in changes]

    def _region(self, change: Change, tensors: _Tensors, origin: Origin, gated: bool) -> Region:
        before, after = pin_random(read(change.before.to_model()), read(change.after.to_model()), self.baseline.seed)
        free = {name: bounds for name in _inputs(change) if (bounds := tensors.value_range(name))}
        edited = tuple(op.name for op in after.ops)
        return Region(
            before,
            after,
            (before.inputs, after.inputs),
            tensors.get,
            free,
            change.nodes,
            edited,
            gated=gated,
            origin=origin,
            assumptions=change.assumptions,
        )


def _inputs(change: Change) -> list[str]:
    return [*change.before.inputs, *change.after.inputs] if change.before.outputs else []


class _Tensors:
    """The starting model's tensors, and those that rewrites have added since."""

    def __init__(self, baseline: Baseline, runner: Runner, earlier: Iterable[Change]) -> None:
        self.baseline, self.runner, self.capture = baseline, runner, baseline.capture(runner)
        self.added = TensorStore()
        self.parts: list[Program] = []  # that compute the added tensors, in running order
        self.free: dict[str, synthetic.Range | None] = {}
        self.changes = list(earlier)
        known = baseline.program.producers
        self.makers = {
            port.name: index
            for index, change in enumerate(self.changes)
            for op in change.after.ops
            for port in op.outputs
            if port.name not in known and port.name not in change.after.outputs
        }

    def get(self, name: str) -> dict[int, Any]:
        return self.added.get(name) if name in self.makers else self.capture.get(name)

    def value_range(self, name: str) -> synthetic.Range | None:
        return self.free.get(name) if name in self.makers else self.baseline.value_range(name)

    def fetch(self, names: Iterable[str], soon: Iterable[str]) -> None:
        """Capture the named tensors, and compute those that a rewrite added from the tensors that it read."""
        wanted, stack = set[str](), list(names)
        while stack:
            if (name := stack.pop()) not in wanted:
                wanted.add(name)
                stack += self.changes[self.makers[name]].after.inputs if name in self.makers else ()
        if self.capture.lacks(wanted):
            self.runner.tell("Capturing the tensors that the rewrites read")
            self.capture.fetch(self.runner, [*wanted, *soon])
        outputs: dict[int, list[str]] = {}
        for name in sorted(wanted.intersection(self.makers)):
            outputs.setdefault(self.makers[name], []).append(name)
        depths: dict[int, int] = {}
        for index in sorted(outputs):
            sources = (self.makers.get(name, -1) for name in self.changes[index].after.inputs)
            depths[index] = 1 + max((depths.get(source, 0) for source in sources), default=0)
        for depth in sorted(set(depths.values())):
            parts = [self._part(index, outputs[index]) for index in depths if depths[index] == depth]
            self._compute(parts)
            self.parts += parts

    def program(self) -> Program:
        """The starting model, with the ops that compute the added tensors that were fetched."""
        whole = self.baseline.program
        if not self.parts:
            return whole
        ops, made = list(whole.ops), set(whole.producers)
        for op in (op for part in self.parts for op in part.ops):
            if made.isdisjoint(op.outputs):
                ops.append(op)
                made.update(filter(None, op.outputs))
        tables = {
            key: {name: fact for part in (*self.parts, whole) for name, fact in getattr(part, key).items()}
            for key in ("weights", "dtypes", "types", "shapes", "functions", "opsets")
        }
        return whole.replace(ops=tuple(ops), **tables)

    def _part(self, index: int, outputs: list[str]) -> Program:
        whole = read(self.changes[index].after.to_model())
        part = whole.reaching([name for name in outputs if name in whole.producers or name in whole.weights], [])
        carries = any(self.value_range(name) and synthetic.reads_values(part, name) for name in part.inputs)
        self.free |= {name: synthetic.value_range(part, name) for name in part.outputs if carries}
        return part

    def _compute(self, parts: Sequence[Program]) -> None:
        values = [{name: self.get(name) for name in part.inputs} for part in parts]
        indices = [
            [i for i in range(len(self.capture.feeds)) if all(i in v for v in given.values())] for given in values
        ]
        jobs = [
            (part, [{name: value[index] for name, value in given.items()} for index in reached])
            for part, given, reached in zip(parts, values, indices, strict=True)
        ]
        for reached, results in zip(indices, run_jobs(self.runner, jobs), strict=True):
            for index, result in zip(reached, results, strict=True):
                for name, value in () if isinstance(result, Failure) else result.items():
                    self.added.put(name, index, value)

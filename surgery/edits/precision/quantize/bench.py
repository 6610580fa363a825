"""Measure plans on the kernels that will ship: their loss, their size and their time."""

from __future__ import annotations

import contextlib
import gc
import statistics
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import parser

from surgery import graph
from surgery.edits.precision.quantize.layers import Layer
from surgery.edits.precision.quantize.precisions import Dialect, Precision
from surgery.edits.precision.quantize.record import Figures, Plan
from surgery.edits.precision.quantize.rounding import Weights
from surgery.edits.precision.quantize.static import Ranges
from surgery.edits.precision.quantize.write import Choices, quantized
from surgery.parity.loss import Sample
from surgery.run import measure, metrics
from surgery.run.baseline import Baseline
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.metrics import Loss, Metric, Outputs
from surgery.run.reading import read
from surgery.run.runner import Feed, Runner
from surgery.run.scratch import temporary_folder, temporary_space
from surgery.run.timing import workload
from surgery.run.timing.latency import LEAST_ROUNDS, Ratio
from surgery.run.timing.loaded_models import RuntimeFailedError
from surgery.targets.rig import Rig
from surgery.targets.runtimes import OnnxRuntime, Runtime
from surgery.targets.target import Target

_TIMING_SECONDS, _MOST_ROUNDS = 0.4, 40
_LARGE = 2**26  # bytes
_SATURATING = """<ir_version: 8, opset_import: ["": 13]>
    products (uint8[4, 64] x, int8[64, 16] weight) => (int32[4, 16] y) { y = MatMulInteger(x, weight) }"""


@dataclass(frozen=True, eq=False)
class Measured:
    plan: Plan
    losses: Sequence[float]
    noise: float
    size: float
    ratio: Ratio | None  # of its time to the float model's

    @property
    def time(self) -> float | None:
        return None if self.ratio is None else self.ratio.median

    @property
    def loss(self) -> Loss:
        return Loss.of(self.losses)

    @property
    def figures(self) -> Figures:
        return Figures.of(self.plan, self.loss, self.size, self.time)


def saturates(runner: Runner) -> bool:
    """Whether this CPU's uint8 x int8 kernels overflow. Without VNNI, x86 adds each pair of products in 16 bits."""
    feed = {"x": np.full((4, 64), 255, np.uint8), "weight": np.full((64, 16), 127, np.int8)}
    (result,) = runner.run(read(graph.load(parser.parse_model(_SATURATING))), [feed])
    return not isinstance(result, Failure) and bool((result["y"] != 64 * 255 * 127).any())


def _timed_feed(runner: Runner, baseline: Baseline) -> Feed:
    """The feed to time on. A decoder spends its life on single tokens, even if it is calibrated on prompts."""
    if (trials := baseline.trials(runner)).prompter is not None:
        with runner.session(baseline.program) as run:
            if (feeds := workload.prompt_and_step(trials, run)) is not None:
                return feeds[1]
    return workload.usual(runner, baseline)


class _Watched(dict[str, Any]):
    """Outputs that note which of them a metric reads."""

    def __init__(self, outputs: Outputs) -> None:
        super().__init__(outputs)
        self.read: dict[str, None] = {}

    def __getitem__(self, name: str) -> Any:
        self.read[name] = None
        return super().__getitem__(name)


class Judge:
    """The user's metric, and a smooth stand-in for it with which to rank layers."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.outputs: Collection[str] = ()  # that the metric reads
        self.quadratic = False  # whether it grows with the square of a small difference, so that causes add up

    def loss(self, want: Outputs, got: Outputs) -> float:
        if self.outputs:
            return metrics.loss_of(self.metric, want, got)
        loss = metrics.loss_of(self.metric, want, watched := _Watched(got))
        self.outputs = [name for name in watched.read if name in want] or list(want)
        far, near = (metrics.loss_of(self.metric, want, _between(want, got, share)) for share in (0.5, 0.25))
        self.quadratic = 0.2 * far < near < 0.3 * far
        return loss

    def noise(self, want: Outputs, got: Outputs) -> float:
        return metrics.noise({name: want[name] for name in self.outputs}, got)

    def harm(self, want: Outputs, got: Outputs) -> float:
        return max(self.loss(want, got), 0) if self.quadratic else self.noise(want, got)


def _between(want: Outputs, got: Outputs, share: float) -> Outputs:
    def mixed(a: Any, b: Any) -> Any:
        with np.errstate(all="ignore"):
            return a + (b - a) * share if measure.is_float(a) and a.shape == np.shape(b) else b

    return {name: mixed(want[name], got[name]) for name in want}


class Bench:
    """Without a `rig` the target cannot run here. The loss then comes from ONNX Runtime, and there is no time."""

    def __init__(
        self,
        runner: Runner,
        rig: Rig | None,
        target: Target,
        model: ir.Model,
        baseline: Baseline,
        layers: Sequence[Layer],
        weights: Weights,
        metric: Metric,
    ) -> None:
        self.runner, self.rig, self.target, self.model, self.baseline = runner, rig, target, model, baseline
        self.layers, self.weights, self.judge = layers, weights, Judge(metric)
        self.dialect = replace(Dialect.of(target), saturates=rig is not None and saturates(runner))
        self.ranges: Mapping[str, Sequence[Ranges | None]] = {}
        self.kept: Collection[str] = ()
        self.mode = Mode(optimize=self.dialect.integer_products)
        self._timed_on = target.suit(model, [_timed_feed(runner, baseline)])[0] if rig else {}
        self._float_slot: int | None = None
        with temporary_folder() as folder:
            self._float_bytes, self._float = self._saved(graph.clone(model), rig.folder() if rig else folder)

    @property
    def portable(self) -> bool:
        return self._float is None or isinstance(self._float, OnnxRuntime)

    @property
    def runtime(self) -> str:
        return (self._float or OnnxRuntime).title

    def measure(self, plan: Plan, samples: Sequence[Sample], hopeless: float | None = None) -> Measured:
        """The feeds after the first few are left out once the loss is surely above `hopeless`."""
        self._collect()
        chosen = zip(self.layers, plan, strict=True)
        precisions = {n.name or "": each for layer, each in chosen for n in layer.nodes if each is not Precision.FLOAT}
        choices = Choices(precisions, self.ranges, self.kept)
        model, _ = quantized(self.model, choices, self.dialect, self.weights, set())
        graph.infer(model)
        losses, noises = list[float](), list[float]()
        with self._loaded(model) as (size, run, timed):
            for sample in samples:
                got = run(sample.feed)
                losses.append(self.judge.loss(sample.outputs, got))
                noises.append(0 if self.judge.quadratic else self.judge.noise(sample.outputs, got))
                if hopeless is not None and len(losses) > 1 and Loss.of(losses).low > hopeless:
                    break
            ratio = timed(LEAST_ROUNDS * (1 if len(losses) < len(samples) else 2))
            return Measured(plan, losses, statistics.fmean(noises), size / self._float_bytes, ratio)

    def make_room(self) -> None:
        """Unload the float model until the next timing."""
        if self.rig and self._float_slot is not None:
            self.rig.stage.unload(self._float_slot)
        self._float_slot = None
        self._collect()

    def hold_only(self, *precisions: Precision) -> None:
        """Free the weights that were rounded for other precisions."""
        sites = [site for layer in self.layers for site in layer.sites]
        wanted = {(site.weight, site.stored_as(each, self.dialect)) for site in sites for each in precisions}
        for weight in (site.weight for site in sites):
            weight.held = {grid: each for grid, each in weight.held.items() if (weight, grid) in wanted}

    def _collect(self) -> None:
        """A graph is full of cycles, so an earlier plan's weights would stay until the collector happens to run."""
        if self._float_bytes > _LARGE:
            gc.collect()

    def _saved(self, model: ir.Model, folder: Path) -> tuple[int, Runtime | None]:
        """The bytes of the model's export, and the target's runtime for it."""
        finished = self.target.finish(model)
        with temporary_space():
            files = graph.save(finished, folder / "model.onnx")
        runtime = self.rig.deploy(finished, files[0], [self._timed_on]) if self.rig else None
        return sum(file.stat().st_size for file in files), runtime

    @contextlib.contextmanager
    def _loaded(self, model: ir.Model) -> Iterator[tuple[int, Callable[[Feed], Feed], Callable[[int], Ratio | None]]]:
        """The model's bytes, a function that runs it, and one that times it."""
        seeded = self.rig is None or bool(self.baseline.program.random_ops)  # a file's random ops draw other numbers
        with contextlib.ExitStack() as stack:
            if seeded:
                session = stack.enter_context(self.runner.session(self.baseline.counterpart(read(model)), self.mode))
            size, runtime = self._saved(model, stack.enter_context(temporary_folder()))
            if self.rig is not None and runtime is not None:
                stack.callback(self.rig.stage.unload, slot := self.rig.stage.load(runtime))

            def run(feed: Feed) -> Feed:
                if self.rig is not None and not seeded:
                    return self.rig.stage.run(slot, self.target.suit(model, [feed])[0])
                if isinstance(result := session(feed), Failure):
                    raise RuntimeFailedError(str(result))
                return result

            yield size, run, lambda rounds: self._time(slot, rounds) if self.rig else None

    def _time(self, slot: int, rounds: int) -> Ratio:
        assert self.rig is not None and self._float is not None
        if self._float_slot is None:
            self._float_slot = self.rig.stage.load(self._float)
        slots = {"float": self._float_slot, "quantised": slot}
        return self.rig.stage.time(slots, self._timed_on, _TIMING_SECONDS, rounds, _MOST_ROUNDS).ratios[0]

"""Measure what each layer of a lossy model does to the outputs, when it is the only lossy one.

The layer runs by itself on the original's tensors, with the quantisers on both its sides and the optimised kernels.
What it gets wrong is then added to that tensor in the original, which runs on from there.

A quantiser that several layers read stays until all of them are in float. So each is blamed for its whole effect.
Likewise ONNX Runtime quantises a float Conv or Gemm anew while quantisers stand on both its sides, so the layer before
it shares its blame.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx_ir import DataType

from surgery.graph import Array, ops
from surgery.parity.lossy.pairing import Chain, Pairs, Side, with_float_taps
from surgery.run import measure, metrics
from surgery.run.adapt import typed_by
from surgery.run.capture import Capture
from surgery.run.emit import Mode
from surgery.run.failure import Failure
from surgery.run.program import Op, Program, upstream
from surgery.run.runner import Feed, Run, Runner

_ROUNDING = 1e-11  # of the power: less noise than this is float32's own
_QUANTISED_ANEW = ops.names("Conv ConvTranspose Gemm")
_TOO_HARMFUL = 4  # times the whole model's noise: what a layer does beyond this, later layers must undo


@dataclass(frozen=True)
class LayerEffect:
    """One layer of the original. Noise is the power of a difference over the original's; 0.01 is 20 dB."""

    name: str  # of its node, or of the heaviest of several
    op: str
    nodes: tuple[str, ...]  # all that the lossy model computes in one piece
    tensor: str  # its result
    effect: float  # the noise in the model's outputs
    own_noise: float  # the noise in its result


@dataclass(frozen=True)
class Ranking:
    layers: list[LayerEffect]  # the worst first, without those that lose nothing
    unmeasured: list[str]  # nodes whose lossy form did not run by itself


def rank_layers(
    runner: Runner, before: Program, after: Program, feeds: Sequence[Feed], outputs: Sequence[str], whole: float
) -> Ranking:
    """`whole` is the noise of the whole lossy model in these `outputs`."""
    runner.tell("Pairing the inner tensors")
    pairs = Pairs(Side(before, feeds[0], runner), Side(with_float_taps(after), feeds[0], runner))
    capture = Capture(before, feeds)
    capture.fetch(runner, (name for chain in pairs.partners.values() for name in (chain.floats[0], chain.floats[-1])))
    results = {chain.floats[-1] for chain in pairs.partners.values() if chain.maker}
    dtypes = {name: DataType.from_numpy(capture.get(name)[0].dtype) for name in results if capture.get(name)}
    with runner.session(_with_added_errors(before, dtypes).replace(outputs=tuple(outputs))) as run:
        bench = _Bench(runner, pairs, capture, run, dtypes)
        while True:
            found = bench.measure()
            # A tensor may keep its name and be scaled, or lose its bias to the next layer. It is then no boundary.
            limit = _TOO_HARMFUL * whole + _ROUNDING
            doubtful = [chain for chain, layer in found.items() if layer is None or layer.effect > limit]
            false = [
                chain
                for chain in doubtful
                if pairs.noise(chain, pairs.partners[chain]) > limit and not {*chain.names} & {*after.outputs}
            ]
            if not false:
                break
            for chain in false:
                del pairs.partners[chain]
    measured = {chain: layer for chain, layer in found.items() if layer is not None}
    layers = [layer for layer in _worst_first(pairs.after, measured) if max(layer.own_noise, layer.effect) > _ROUNDING]
    makers = (pairs.partners[chain].maker for chain, layer in found.items() if layer is None)
    return Ranking(layers, [op.node for op in makers if op])


def _worst_first(side: Side, layers: Mapping[Chain, LayerEffect]) -> list[LayerEffect]:
    blame = {chain: layer.effect for chain, layer in layers.items()}
    for chain, layer in layers.items():
        operand = next(side.operands(chain), None)
        if operand is None or operand not in blame or not (chain.maker and chain.maker.kind in _QUANTISED_ANEW):
            continue
        if side.is_quantised(chain) and side.is_quantised(operand):
            blame[operand] = max(blame[operand], layer.effect)
    order = sorted(layers, key=lambda chain: (-blame[chain], -layers[chain].effect))
    return [replace(layers[chain], effect=blame[chain]) for chain in order]


def _with_added_errors(program: Program, dtypes: Mapping[str, DataType]) -> Program:
    """The program with a further input for each of these tensors, which is added to it."""
    changed: list[Op] = []
    for op in program.ops:
        changed.append(replace(op, outputs=tuple(f"{name}/exact" if name in dtypes else name for name in op.outputs)))
        changed += [Op(f"{n}/add", "Add", (f"{n}/exact", f"{n}/error"), (n,)) for n in op.outputs if n in dtypes]
    errors = {f"{name}/error": dtype for name, dtype in dtypes.items()}
    exact = {f"{name}/exact": dtype for name, dtype in dtypes.items()}
    inputs = (*program.inputs, *errors)
    return program.replace(ops=tuple(changed), inputs=inputs, dtypes={**program.dtypes, **errors, **exact})


class _Bench:
    def __init__(
        self, runner: Runner, pairs: Pairs, capture: Capture, run: Run, dtypes: Mapping[str, DataType]
    ) -> None:
        self.runner, self.pairs, self.capture, self.run, self.dtypes = runner, pairs, capture, run, dtypes
        zeros = {f"{name}/error": np.zeros((), dtype.numpy()) for name, dtype in dtypes.items()}
        self.feeds = [feed | zeros for feed in capture.feeds]
        self.exact = [run(feed) for feed in self.feeds]
        self._measured: dict[tuple[Op, ...], tuple[float, float] | None] = {}

    def measure(self) -> dict[Chain, LayerEffect | None]:
        partners = self.pairs.partners
        starts = {chain.floats[0]: partner.floats[0] for chain, partner in partners.items()}
        own_starts = set(starts.values())
        ends = [(chain, partner) for chain, partner in partners.items() if partner.maker]
        found: dict[Chain, LayerEffect | None] = {}
        for number, (chain, partner) in enumerate(ends, 1):
            assert partner.maker
            self.runner.tell(f"Measuring layer {number} of {len(ends)}")
            result, lossy = partner.floats[-1], _layer(self.pairs.after.program, chain, starts.keys())
            if (noises := self._noises(lossy, starts, result)) is None:
                found[chain] = None
                continue
            shared = (self._noises(part, starts, tensor) for part, tensor in self._shared_quantisers(lossy, chain))
            effect = max(each[0] for each in (noises, *shared) if each is not None)
            own = _layer(self.pairs.before.program, partner, own_starts).ops
            main = next((op for op in reversed(own) if op.kind in ops.PRODUCTS), partner.maker)
            data = (op.node for op in own if op is main or op.outputs[0] in self.pairs.before.program.activations)
            found[chain] = LayerEffect(main.node, main.kind, tuple(dict.fromkeys(data)), result, effect, noises[1])
        return found

    def _shared_quantisers(self, layer: Program, own: Chain) -> Iterator[tuple[Program, str]]:
        """Each rounding of an operand that other layers read too, with the original's tensor that it stands for."""
        side = self.pairs.after
        for name in layer.producers:
            chain = side.chain_of.get(name)
            if chain is None or chain is own or chain not in self.pairs.partners or name not in chain.floats[1:]:
                continue
            tensor = self.pairs.partners[chain].floats[-1]
            if tensor in self.dtypes and not set(layer.ops).issuperset(side.program.readers.get(name, ())):
                yield upstream(side.program, [name], chain.floats[0].__eq__), tensor

    def _noises(self, lossy: Program, starts: Mapping[str, str], result: str) -> tuple[float, float] | None:
        """The mean noise in the outputs and in the layer's result, or None if it cannot be measured."""
        if lossy.ops not in self._measured:
            self._measured[lossy.ops] = self._run_alone(lossy, starts, result)
        return self._measured[lossy.ops]

    def _run_alone(self, lossy: Program, starts: Mapping[str, str], result: str) -> tuple[float, float] | None:
        wanted = self.capture.get(result)
        operands = {name: self.capture.get(starts.get(name, name)) for name in lossy.inputs}
        feeds = {
            index: {name: _as_read_by(lossy, name, values[index]) for name, values in operands.items()}
            for index in wanted
            if all(index in values for values in operands.values())
        }
        if not feeds:
            return None
        runs = self.runner.run(typed_by(lossy, next(iter(feeds.values()))), list(feeds.values()), Mode(optimize=True))
        noises = []
        for index, outputs in zip(feeds, runs, strict=True):
            want = wanted[index]
            if isinstance(outputs, Failure) or (got := outputs[lossy.outputs[0]]).shape != want.shape:
                return None
            own = metrics.power_ratio(want, got)
            noises.append((self._effect(index, result, want, got) if own > _ROUNDING else 0.0, own))
        effects, own_noises = zip(*noises, strict=True)
        return statistics.fmean(effects), statistics.fmean(own_noises)

    def _effect(self, index: int, result: str, want: Array, got: Array) -> float:
        with np.errstate(all="ignore"):
            error = np.where(np.isfinite(want), got.astype(want.dtype) - want, 0).astype(want.dtype)
        exact, moved = self.exact[index], self.run(self.feeds[index] | {f"{result}/error": error})
        return math.inf if isinstance(exact, Failure) or isinstance(moved, Failure) else metrics.noise(exact, moved)


def _layer(program: Program, chain: Chain, starts: Collection[str]) -> Program:
    """The ops that lead to a chain's end from the starts of the paired chains before it."""
    return upstream(program, chain.floats[-1:], lambda name: name in starts and name not in chain.names)


def _as_read_by(program: Program, name: str, value: Any) -> Any:
    dtype = program.dtypes.get(name)
    with np.errstate(over="ignore"):
        return value.astype(dtype.numpy(), copy=False) if dtype is not None and measure.is_float(value) else value

"""Pair the float tensors of a lossy model with its original's, though no two of them are equal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx_ir import DataType

from surgery.graph import ops
from surgery.run import measure
from surgery.run.capture import Capture
from surgery.run.program import Op, Program
from surgery.run.runner import Feed, Runner

_SAMPLES = 256  # of each tensor
_ALIKE = 0.1  # the most noise, as a share of the power, at which values alone pair two tensors
_CLAMPS = ops.names("Relu Clip")  # a quantiser's range can do their work
# Where an op that gives integers has their scale, with the zero point after it.
_SCALE_SLOTS = {
    **dict.fromkeys(ops.names("QLinearConv QLinearMatMul QLinearAdd QLinearMul"), 6),
    **dict.fromkeys(ops.names("QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearReduceMean"), 3),
    **dict.fromkeys(ops.names("QLinearSigmoid QLinearSoftmax"), 3),
    "QLinearConcat": 0,
    "QLinearWhere": 7,
    "QGemm": 7,
}


@dataclass(eq=False)
class Chain:
    """A tensor, with what Casts and quantisers make of it."""

    maker: Op | None  # None for an input
    names: list[str] = field(default_factory=list)
    floats: list[str] = field(default_factory=list)  # in running order, so the last has been rounded most


def with_float_taps(program: Program) -> Program:
    """Where integer ops feed each other, let the tensor between them also exist as floats. No result changes."""
    tapped: list[Op] = []
    dtypes = dict(program.dtypes)
    for op in program.ops:
        slot = _SCALE_SLOTS.get(op.kind)
        if slot is None or len(op.inputs) < slot + 2 or not all(grid := op.inputs[slot : slot + 2]):
            tapped.append(op)
            continue
        integers, floats = f"{op.outputs[0]}/integers", f"{op.outputs[0]}/floats"
        dtypes[floats] = DataType.FLOAT
        tapped += [
            replace(op, outputs=(integers,)),
            Op(floats, "DequantizeLinear", (integers, *grid), (floats,)),
            Op(integers, "QuantizeLinear", (floats, *grid), op.outputs),
        ]
    return program.replace(ops=tuple(tapped), dtypes=dtypes)


class Side:
    """A program's chains in the main graph, with a sample of each float tensor on one feed."""

    def __init__(self, program: Program, feed: Feed, runner: Runner) -> None:
        self.program = program
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.samples: dict[str, measure.Array] = {}
        for name in program.inputs:
            self._see(name, 0, feed.get(name))
        made = {name for op in program.ops for name in op.outputs} & (program.activations | {*program.outputs})
        Capture(program, [feed]).sweep(runner, self._see, keep=False, only=made)
        self.chain_of: dict[str, Chain] = {}
        for name in program.inputs:
            self._add(name, Chain(None))
        for op in program.ops:
            for name in (name for name in op.outputs if name in made):
                self._add(name, self.chain_of[op.inputs[0]] if self._only_rounds(op) else Chain(op))
        self.chains = [chain for chain in dict.fromkeys(self.chain_of.values()) if chain.floats]

    def _see(self, name: str, _: int, value: Any) -> None:
        if measure.is_float(value) and value.size:
            sample = measure.thin(value, _SAMPLES).astype(np.float64)
            self.shapes[name], self.samples[name] = value.shape, np.where(np.abs(sample) < 1e30, sample, 0)

    def _add(self, name: str, chain: Chain) -> None:
        self.chain_of[name] = chain
        chain.names.append(name)
        if name in self.shapes:
            chain.floats.append(name)

    def _only_rounds(self, op: Op) -> bool:
        if not op.inputs or op.inputs[0] not in self.chain_of:
            return False
        return op.kind in ops.QDQ or (
            op.kind in ("Cast", "Identity") and {*op.inputs, *op.outputs} <= self.shapes.keys()
        )

    def is_quantised(self, chain: Chain) -> bool:
        return any(self.program.producers[name].kind in ops.QDQ for name in chain.names[1:])

    def shape(self, chain: Chain) -> tuple[int, ...]:
        return self.shapes[chain.floats[-1]]

    def operands(self, chain: Chain) -> Iterator[Chain]:
        inputs = chain.maker.inputs if chain.maker else ()
        return (self.chain_of[name] for name in inputs if name in self.chain_of and self.chain_of[name].floats)

    def readers(self, chain: Chain) -> list[Chain]:
        results = (out for name in chain.names for op in self.program.readers.get(name, ()) for out in op.outputs)
        found = (self.chain_of.get(name) for name in results)
        return [each for each in dict.fromkeys(found) if each is not None and each is not chain and each.floats]


class Pairs:
    """For chains of the lossy model, the original's: by name, else by the op and its operands, else by value."""

    def __init__(self, before: Side, after: Side) -> None:
        self.before, self.after = before, after
        self.partners: dict[Chain, Chain] = {}
        self._free = dict.fromkeys(before.chains)
        ports = {*before.program.inputs, *before.program.outputs}
        for names in (ports, before.chain_of.keys()):
            for chain in after.chains:
                self._take(chain, [before.chain_of[name] for name in chain.names if name in names])
        for chain in after.chains:
            self._take(chain, self._alike_in_structure(chain))
            if chain not in self.partners:
                self._take(chain, list(self._free), within=_ALIKE)

    def noise(self, chain: Chain, partner: Chain) -> float:
        """The power of the difference over the original's, when each model runs by itself."""
        want, got = self.before.samples[partner.floats[-1]], self.after.samples[chain.floats[-1]]
        return float(np.square(want - got).sum() / (np.square(want).sum() or 1))

    def _take(self, chain: Chain, candidates: Sequence[Chain], within: float = np.inf) -> None:
        if chain in self.partners:
            return
        shape = self.after.shape(chain)
        fitting = [each for each in candidates if each in self._free and self.before.shape(each) == shape]
        best = min(fitting, key=lambda each: self.noise(chain, each), default=None)
        if best is not None and self.noise(chain, best) <= within:
            self.partners[chain] = best
            del self._free[best]

    def _alike_in_structure(self, chain: Chain) -> list[Chain]:
        operands = [self.partners.get(each) for each in self.after.operands(chain)]
        if chain.maker is None or not operands or operands[0] is None:
            return []
        alike = [
            each
            for each in self.before.readers(operands[0])
            if each.maker and _kind(each.maker) == _kind(chain.maker) and list(self.before.operands(each)) == operands
        ]
        if any(each.maker and each.maker.kind in _CLAMPS for each in self.after.readers(chain)):
            return alike
        clamped = (reader for each in alike for reader in self.before.readers(each))
        return [*alike, *(each for each in clamped if each.maker and each.maker.kind in _CLAMPS)]


def _kind(op: Op) -> str:
    """The float op that a quantised one stands for."""
    return {"QGemm": "Gemm", "MatMulNBits": "MatMul"}.get(op.kind, op.kind.removeprefix("QLinear"))

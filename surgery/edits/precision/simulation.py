"""A float32 model in which each node's float16 rounding is switched by an input, so that one load serves a search."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir
from onnx import helper

from surgery.edits.precision.harm import Switches
from surgery.edits.precision.plan import LARGE
from surgery.graph.ops import SHAPE_READERS
from surgery.run.program import KEEPS_VALUES, Block, Op, Program
from surgery.run.runner import Feed


class RoundingSimulation:
    def __init__(self, program: Program, owners: Mapping[str, int], count: int) -> None:
        """`owners` gives, for the name of each op that can be rounded, its node's number below `count`."""
        self._source, self._owners, self._count = program, owners, count
        self._dtypes = dict(program.dtypes)
        self._switches = Switches(2 * count)
        ops = tuple(self._ops(program.ops))
        self.program = self._switches.added_to(program.replace(ops=ops, dtypes=self._dtypes))

    def feed(self, feed: Feed, half: Collection[int], half_weights: Collection[int]) -> Feed:
        return self._switches.feed(feed, [*half, *(self._count + number for number in half_weights)])

    def _ops(self, ops: Sequence[Op]) -> list[Op]:
        written: list[Op] = []
        for op in ops:
            bodies = {k: dataclasses.replace(b, ops=tuple(self._ops(b.ops))) for k, b in op.bodies.items()}
            if (owner := self._owners.get(op.name)) is None or bodies or op.kind in SHAPE_READERS:
                written.append(dataclasses.replace(op, bodies=bodies) if bodies else op)
                continue
            inputs = list(op.inputs)
            for slot, name in enumerate(op.inputs[:1] if op.kind in ("Resize", "Upsample") else op.inputs):
                producer, weight = self._source.producers.get(name), self._source.weights.get(name)
                if self._is_float32(name) and (producer is None or self._owners.get(producer.name) != owner):
                    inputs[slot] = f"{op.outputs[0]}/switched/{slot}"
                    large = weight is not None and weight.size > LARGE
                    written.append(self._gate(name, inputs[slot], owner + self._count * large))
            outputs = [
                f"{n}/unswitched" if self._is_float32(n) and op.kind not in KEEPS_VALUES else n for n in op.outputs
            ]
            written.append(dataclasses.replace(op, inputs=tuple(inputs), outputs=tuple(outputs)))
            written += [self._gate(raw, n, owner) for raw, n in zip(outputs, op.outputs, strict=True) if raw != n]
        return written

    def _is_float32(self, name: str) -> bool:
        return self._source.dtypes.get(name) == ir.DataType.FLOAT and name not in self._source.types

    def _gate(self, source: str, result: str, switch: int) -> Op:
        def step(kind: str, read: str, suffix: str, **attributes: int) -> Op:
            made = {key: helper.make_attribute(key, value) for key, value in attributes.items()}
            return Op(f"{result}/{suffix}", kind, (read,), (f"{result}/{suffix}",), made)

        down = step("Cast", source, "down", to=int(ir.DataType.FLOAT16))
        up, same = step("Cast", down.name, "up", to=int(ir.DataType.FLOAT)), step("Identity", source, "same")
        self._dtypes[down.name] = ir.DataType.FLOAT16
        return self._switches.gate(
            switch, [result], Block((), (down, up), up.outputs), Block((), (same,), same.outputs)
        )

"""A region with just enough of the model above it to have consistent inputs at any size.

The inputs of a region are tied: an activation's axis, a Shape's result, positions and a mask all follow the model's
input sizes. So the ops that compute sizes, positions and masks are run, while each activation whose shape is proven
gets a stand-in, and the heavy ops above it are left out.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from surgery.graph.ops import SHAPE_READERS
from surgery.graph.sizes import Dims
from surgery.parity.regions.aiming.inlining import inlined
from surgery.parity.regions.region import Origin, Region, Tensors
from surgery.run.adapt import renamed, typed_by
from surgery.run.failure import Failure
from surgery.run.inputs.resizing import feed_at, made_up, resized
from surgery.run.inputs.size_conditions import dims_text, distinct_shapes, proven_dims
from surgery.run.inputs.size_space import Point, SizeSpace
from surgery.run.inputs.synthetic import reads_values
from surgery.run.program import Op, Program, upstream, walk
from surgery.run.runner import Feed, Runner
from surgery.run.tensor_store import size_of

_TABLES = ("weights", "dtypes", "types", "shapes", "seeds", "opsets", "functions")


class SizedRegion:
    """`whole` holds the ops above the region, and both sides, whose own tensors' names start with `0:` and `1:`."""

    def __init__(self, region: Region, origin: Origin, space: SizeSpace, seed: int) -> None:
        self.region, self.origin, self.space, self.seed = region, origin, space, seed
        self.names = {key: origin.name(key) or "" for key in (*region.keys[0], *region.keys[1])}
        captured = {key: region.captured(key) for key in self.names}
        allowed = range(len(space.feeds)) if region.only is None else region.only
        feeds = [i for i in allowed if 0 <= i < len(space.feeds) and all(i in values for values in captured.values())]
        self.reached = bool(feeds)
        smallest = min(feeds or range(len(space.feeds)), key=lambda i: sum(map(size_of, space.feeds[i].values())))
        self.own = space.own[smallest]
        self.captured: Tensors = {key: values[smallest] for key, values in captured.items() if smallest in values}
        self._like = {self.names[key]: value for key, value in self.captured.items()}
        self._free = {self.names[key] for key in region.free if key in self.names}

    @cached_property
    def inner_output(self) -> str | None:
        """A tensor of the region that the original computes only if it enters the subgraph that holds the region."""
        program = self.origin.program
        inner = {
            name for op in program.ops for body in op.bodies.values() for o in walk(body.ops) for name in o.outputs
        }
        return next((name for name in self.region.before.outputs if name in inner), None)

    @cached_property
    def switches(self) -> list[str]:
        """The conditions and trip counts that keep every feed out of the region."""
        program, inside = self.origin.program, {*self.names.values(), *self.region.before.outputs}
        holders = [
            op
            for op in (() if self.reached else program.all_ops)
            if any(inside.intersection(inner.outputs) for body in op.bodies.values() for inner in walk(body.ops))
        ]
        return [name for op in holders for name in op.inputs[: 2 if op.kind == "Loop" else 1] if name]

    @cached_property
    def loop(self) -> Op | None:
        """The Loop of the main graph whose state the region reads, unless it reads that of any other subgraph too."""
        program = self.origin.program
        state = {name for name in self.above.inputs if name not in program.fed and name not in program.producers}
        return next((op for op in program.ops if op.kind == "Loop" and state <= {*op.bodies["body"].inputs}), None)

    @cached_property
    def above(self) -> Program:
        """What has to run to make the region's inputs."""
        program, wanted = self.origin.program, list(dict.fromkeys((*self.names.values(), *self.switches)))
        read = [
            {self.names[key] for name, key in zip(side.inputs, keys, strict=True) if reads_values(side, name)}
            & program.activations
            for side, keys in zip((self.region.before, self.region.after), self.region.keys, strict=True)
        ]
        # Activations that only one side reads may be computed from each other, or from a common one.
        makers = [program.producers.get(name) for name in read[0] | read[1] if read[0] != read[1]]
        first = min((program.positions[op] if op else 0 for op in makers), default=len(program.all_ops))

        def given(name: str) -> bool:
            op = program.producers[name]
            if op.kind in SHAPE_READERS:
                return self.space.settles(proven_dims(program, op.inputs[0]))
            standing_in = name in program.activations and name in program.dtypes and program.positions[op] < first
            return standing_in and name not in program.types and self.space.settles(proven_dims(program, name))

        return upstream(program, wanted, given)

    @cached_property
    def sides(self) -> tuple[Program, Program]:
        def named(side: int, program: Program) -> Program:
            outer = {name: self.names[key] for name, key in zip(program.inputs, self.region.keys[side], strict=True)}
            return renamed(inlined(program), lambda name: outer.get(name) or f"{side}:{name}")

        return named(0, self.region.before), named(1, self.region.after)

    @cached_property
    def whole(self) -> Program:
        parts: Any = (self.above, *self.sides)
        tables = {key: ChainMap(*(getattr(part, key) for part in parts)) for key in _TABLES}
        return self.above.replace(ops=tuple(op for part in parts for op in part.ops), **tables)

    def dims(self, name: str) -> Dims | None:
        return proven_dims(self.whole, name)

    def shape_reader(self, name: str) -> Op | None:
        """The Shape or Size that makes a tensor, in the region or above it."""
        op = self.whole.producers.get(name) or self.origin.program.producers.get(name)
        return op if op and op.kind in SHAPE_READERS else None

    @cached_property
    def activations(self) -> frozenset[str]:
        standing_in = self.origin.program.activations.intersection(self.whole.inputs)
        found = set(self.whole.activations | standing_in)
        for op in self.whole.all_ops:
            if op.kind not in SHAPE_READERS and not found.isdisjoint(op.inputs):
                found.update(op.outputs)
        return frozenset(found)

    def shapes_in(self, program: Program) -> list[Dims | None]:
        """The distinct shapes of the tensors in a part of `whole`."""
        return distinct_shapes(self.whole, (*program.inputs, *program.producers))

    @cached_property
    def shapes(self) -> list[Dims | None]:
        return self.shapes_in(self.whole)

    def cost(self, point: Point) -> int:
        """The elements in the largest tensor that a trial at this point makes."""
        return self.space.largest(self.shapes, point)

    def feed(self, names: Sequence[str], point: Point) -> Feed | None:
        """Values for inputs of `whole`, or None if one of them cannot be made."""
        program, space = self.origin.program, self.space
        feed = feed_at(space, point, self.seed, [name for name in names if name in program.fed])
        rng = np.random.default_rng(self.seed)
        for name in (name for name in names if name not in feed):
            dims, like = proven_dims(program, name), self._like.get(name)
            if reader := self.shape_reader(name):
                shape = np.array(space.shape(proven_dims(program, reader.inputs[0]) or (), point), np.int64)
                part = shape[reader.get("start") : reader.get("end")]
                feed[name] = part if reader.kind == "Shape" else np.array(shape.prod())
            elif dims is None or not space.settles(dims) or name not in program.dtypes:  # an input of a loop's body
                if like is None:
                    return None
                feed[name] = like
            elif like is None:
                feed[name] = made_up(program.dtypes[name].numpy(), space.shape(dims, point), rng)
            else:
                feed[name] = resized(like, space.shape(dims, point), rng, between=name in self._free)
        return feed

    def tensors(self, runner: Runner, points: Sequence[Point]) -> list[Tensors | Failure]:
        """The region's inputs at each point."""
        above = self.above
        feeds = [self.feed(above.inputs, point) for point in points]
        if any(feed is None for feed in feeds):
            return [Failure("an input of the region has no known shape", loaded=False)] * len(points)
        given: list[Feed] = [feed for feed in feeds if feed is not None]
        made = tuple(name for name in dict.fromkeys(self.names.values()) if name not in above.fed)
        results: Sequence[Feed | Failure] = [{}] * len(given)
        if any(name in above.producers for name in made) and given:
            results = runner.run(typed_by(above.replace(outputs=made), given[0]), given)
        constants = {name: above.weights[name].numpy() for name in made if name in above.weights}
        scopes = [r if isinstance(r, Failure) else constants | feed | r for feed, r in zip(given, results, strict=True)]
        return [s if isinstance(s, Failure) else {key: s[name] for key, name in self.names.items()} for s in scopes]


def with_distinct_names(program: Program) -> Program:
    """The runtime refuses two nodes of one name, which the two sides of a region often have."""
    return program.replace(
        ops=tuple(dataclasses.replace(op, name=f"{i}:{op.name}") for i, op in enumerate(program.ops))
    )


class Marks:
    """Numbers that tensors share when they are made in the same way from the same sizes, whatever their names."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._weights: dict[tuple[int, bool], tuple[Any, int]] = {}  # each with its tensor, which keeps the id in use
        self._ops: dict[Op, int] = {}

    def number(self, mark: Hashable) -> int:
        return self._numbers.setdefault(mark, len(self._numbers))

    def of_weight(self, program: Program, name: str, *, by_values: bool) -> int:
        tensor = program.weights[name]
        if (key := (id(tensor), by_values)) not in self._weights:
            digest = None
            if by_values:
                array = tensor.numpy()
                digest = hashlib.blake2b(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
            self._weights[key] = tensor, self.number((tensor.dtype, tensor.shape.dims, digest and digest.digest()))
        return self._weights[key][1]

    def of_op(self, op: Op) -> int:
        if op not in self._ops:
            attributes = tuple(op.attributes[name].SerializeToString() for name in sorted(op.attributes))
            self._ops[op] = self.number((op.domain, op.kind, op.overload, attributes, len(op.outputs)))
        return self._ops[op]

    def along(self, program: Program, ops: Iterable[Op], leaf: Callable[[str], Hashable]) -> dict[str, int]:
        """The mark of each tensor that these ops read or make. `leaf` marks those that none of them makes."""
        marks: dict[str, int] = {"": -1}
        for op in walk(ops):
            results = [name for body in op.bodies.values() for name in body.outputs]
            for name in (*op.inputs, *results):
                if name not in marks:
                    marks[name] = self.number(leaf(name))
            read = tuple(marks[name] for name in (*op.inputs, *results))
            dims = proven_dims(program, op.inputs[0]) if op.kind in SHAPE_READERS else None
            head = self.number((self.of_op(op), read if dims is None else dims_text(dims)))
            marks |= {name: self.number((head, index)) for index, name in enumerate(op.outputs) if name}
        return marks

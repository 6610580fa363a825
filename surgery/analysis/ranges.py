"""The smallest and largest shape of every tensor, as seen on real runs."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
import onnx_ir as ir

from surgery import graph, stored
from surgery.errors import SurgeryError
from surgery.graph.names import unused
from surgery.run.capture import Capture
from surgery.run.failure import Failure
from surgery.run.inputs.stream import Feeds
from surgery.run.program import Op, Program
from surgery.run.runner import Feed, Runner
from surgery.run.spool import batches
from surgery.text import counted

FORMAT = stored.Format("surgery-shape-ranges", 1, "holds no shape ranges", "Pass the .shapes.json of an export.")
Shape = tuple[int, ...]
_FEEDS_AT_ONCE = 10


class _StoredRange(TypedDict):
    min: Shape
    max: Shape


class _StoredFile(TypedDict):
    model: str
    tensors: dict[str, Any]


class ShapeRange(NamedTuple):
    min: Shape
    max: Shape

    def __str__(self) -> str:
        return f"[{', '.join(str(a) if a == b else f'{a}..{b}' for a, b in zip(self.min, self.max, strict=True))}]"


class ShapeRanges(Mapping[str, ShapeRange]):
    """By tensor name. `stale` says that the model has changed since they were collected."""

    def __init__(self, ranges: Mapping[str, ShapeRange], structure: str, now: Callable[[], str] | None = None) -> None:
        self._ranges, self._structure, self._now = dict(ranges), structure, now

    def __getitem__(self, name: str) -> ShapeRange:
        return self._ranges[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)

    def __repr__(self) -> str:
        tensors = counted(len(self), "tensor")
        return f"<ShapeRanges of {tensors}, stale>" if self.stale else f"<ShapeRanges of {tensors}>"

    @property
    def stale(self) -> bool:
        return self._now is not None and self._now() != self._structure

    def following(self, now: Callable[[], str]) -> ShapeRanges:
        """The same ranges, which are stale whenever `now` returns the hash of another structure."""
        return ShapeRanges(self._ranges, self._structure, now)

    def to_json(self, profile: Mapping[str, Sequence[Shape]]) -> str:
        tensors = {name: found._asdict() for name, found in self.items()}
        points = {name: dict(zip(("min", "opt", "max"), three, strict=True)) for name, three in profile.items()}
        data = {**FORMAT.header, "model": self._structure, "profile": points, "tensors": tensors}
        return json.dumps(data) + "\n"

    @staticmethod
    def read(path: str | os.PathLike[str]) -> ShapeRanges:
        data = FORMAT.read(path)
        with FORMAT.naming(path):
            file = FORMAT.convert(data, _StoredFile)
            return ShapeRanges({name: _range(name, each) for name, each in file["tensors"].items()}, file["model"])


def _range(name: str, data: object) -> ShapeRange:
    place = f"tensors[{name!r}]"
    found = ShapeRange(**FORMAT.convert(data, _StoredRange, place))
    if len(found.min) != len(found.max):
        raise SurgeryError(f"at {place}: `min` and `max` differ in rank. {FORMAT.remedy}")
    return found


def collect(runner: Runner, program: Program, feeds: Sequence[Feed], structure: str) -> ShapeRanges:
    """The range of each tensor over these feeds. One whose rank changes from run to run is left out."""
    seen: dict[str, set[Shape]] = {}

    def visit(name: str, index: int, value: Any) -> None:
        if isinstance(value, np.ndarray):
            seen.setdefault(name, set()).add(value.shape)

    runner.tell("Collecting the shape of every tensor")
    for index, feed in enumerate(feeds.outlines if isinstance(feeds, Feeds) else feeds):
        for name, value in feed.items():
            visit(name, index, value)
    made = [name for op in program.ops for name in op.outputs if name and name not in program.types]
    taken = program.producers, program.weights, program.inputs
    probes = [Op(f"{name}/shape", "Shape", (name,), (unused(f"{name}/shape", *taken),)) for name in made]
    asked = program.replace(ops=(*program.ops, *probes), outputs=tuple(op.outputs[0] for op in probes))
    if probes:
        with runner.session(asked) as run:
            for result in map(run, feeds):
                if isinstance(result, Failure):
                    raise SurgeryError(f"Shape ranges come from running the model, which failed: {result}.")
                for op in probes:
                    seen.setdefault(op.inputs[0], set()).add(tuple(result[op.outputs[0]].tolist()))
    if inner := set(program.producers).difference(seen):  # in bodies, which no output can reach
        for some in batches(feeds, _FEEDS_AT_ONCE):
            Capture(program, some).sweep(runner, visit, keep=False, only=inner)
    axes = {name: list(zip(*shapes, strict=True)) for name, shapes in seen.items() if len(set(map(len, shapes))) == 1}
    return ShapeRanges({n: ShapeRange(tuple(map(min, a)), tuple(map(max, a))) for n, a in axes.items()}, structure)


def structure_of(model: ir.Model) -> str:
    """A hash of all that decides a model's shapes, short of its large weights. Saving and loading keep it."""
    digest = hashlib.sha256()
    for body in (model.graph, *(model.functions[key].graph for key in sorted(model.functions))):
        places: dict[ir.Value | None, int] = {None: -1}

        def place(value: ir.Value | None, places: dict[ir.Value | None, int] = places) -> object:
            tensor = graph.constant(value) if value is not None and value.is_initializer() else None
            return places.setdefault(value, len(places)) if tensor is None else _summary(tensor)

        digest.update(repr([(v.name, place(v), v.dtype, str(v.shape)) for v in body.inputs]).encode())
        for node in graph.all_nodes(body):
            attributes = [(name, _summary(node.attributes[name].value)) for name in sorted(node.attributes)]
            names = [value.name for value in node.outputs] if node.graph is model.graph else []
            wiring = [place(value) for value in (*node.inputs, *node.outputs)]
            digest.update(repr((node.op_identifier(), attributes, names, wiring)).encode())
    return digest.hexdigest()


def _summary(value: Any) -> object:
    if isinstance(value, ir.Graph | ir.TypeAndShape):
        return None
    if isinstance(value, list | tuple):
        return [_summary(item) for item in value]
    if hasattr(value, "numpy"):
        return value.dtype, value.shape.dims, value.numpy().tolist() if value.size <= 16 else None
    return float(np.float32(value)) if isinstance(value, float) else value


def profile_of(feeds: Sequence[Feed]) -> dict[str, list[Shape]]:
    """[min, opt, max] for each tensor input. `opt` is that of the feed of median size, so the inputs agree on it."""
    names = [name for name in feeds[0] if all(isinstance(feed[name], np.ndarray) for feed in feeds)]
    middle = sorted(feeds, key=lambda feed: sum(feed[name].size for name in names))[len(feeds) // 2]
    profile = {}
    for name in names:
        if len({feed[name].ndim for feed in feeds}) > 1:
            raise SurgeryError(f"The input {name!r} has different ranks in these feeds. A profile needs one rank.")
        axes = list(zip(*(feed[name].shape for feed in feeds), strict=True))
        profile[name] = [tuple(map(min, axes)), middle[name].shape, tuple(map(max, axes))]
    return profile

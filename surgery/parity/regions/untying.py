"""Grow a region upstream until both sides read the same data, so that a trial may change it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from surgery.graph.ops import PRODUCTS
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.region import Origin, Region
from surgery.run.adapt import renamed
from surgery.run.program import Op, Program

_MOST_OPS = 24


class _Upstream(NamedTuple):
    """The key of a tensor that the region did not read before it grew."""

    name: str


def untied(domain: Domain) -> Region | None:
    """The region with the original's ops that tie its inputs to each other, or None if few ops do not settle it."""
    region, origin = domain.region, domain.region.origin
    if origin is None:
        return None
    names: dict[Hashable, str] = {key: origin.name(key) or "" for side in region.keys for key in side}
    if not all(names.values()) or (ops := _tying_ops(domain, origin.program, names)) is None:
        return None
    known = {name: key for key, name in names.items()}
    programs = region.before, region.after
    before, after = (
        _grown(p, [names[k] for k in keys], origin.program, ops) for p, keys in zip(programs, region.keys, strict=True)
    )
    ours, theirs = ([known.get(name, _Upstream(name)) for name in inputs] for _, inputs in (before, after))
    added: dict[Hashable, str] = {key: key.name for key in (*ours, *theirs) if isinstance(key, _Upstream)}
    capture = origin.baseline.capture(domain.sides.runner)
    capture.fetch(domain.sides.runner, added.values())

    def captured(key: Any) -> Mapping[int, Any]:
        return capture.get(added[key]) if key in added else region.captured(key)

    free = {key: bounds for key, name in added.items() if (bounds := origin.baseline.value_range(name))}
    return replace(
        region,
        before=before[0],
        after=after[0],
        keys=(ours, theirs),
        captured=captured,
        free={**region.free, **free},
        origin=Origin(origin.baseline, origin.program, {**names, **added}.get),
    )


def _tying_ops(domain: Domain, whole: Program, names: Mapping[Hashable, str]) -> list[Op] | None:
    """The last ops before the inputs, taken until neither side reads data that the other does not."""
    read = [{names[key] for key in domain.data if key in keys} for keys in domain.read]
    ops: list[Op] = []
    while read[0] != read[1] and len(ops) < _MOST_OPS:
        one_sided = read[0] ^ read[1]
        makers = (whole.producers.get(name) for name in read[0] | read[1] if domain.near(name) & one_sided)
        op = max(filter(None, makers), key=whole.positions.__getitem__, default=None)
        if op is None or op.bodies or op.random or op.kind in PRODUCTS:
            return None
        ops.append(op)
        sources = set(filter(domain.is_data, op.inputs))
        read = [side if side.isdisjoint(op.outputs) else side.difference(op.outputs) | sources for side in read]
    return ops[::-1] if ops and read[0] == read[1] else None


def _grown(side: Program, inputs: Sequence[str], whole: Program, ops: Sequence[Op]) -> tuple[Program, Sequence[str]]:
    """One side after those of the ops that it needs, and the names in the whole model of its new inputs."""
    head = whole.replace(ops=tuple(ops))
    made = {name for op in ops for name in op.outputs}
    head = head.reaching([name for name in inputs if name in made], [name for name in inputs if name not in made])
    outer = {name: f"original/{source}" for name, source in zip(side.inputs, inputs, strict=True)}
    first, second = renamed(head, "original/".__add__), renamed(side, lambda name: outer.get(name, name))
    tables = ("weights", "dtypes", "types", "shapes", "opsets", "functions")
    merged = {table: {**getattr(first, table), **getattr(second, table)} for table in tables}
    return second.replace(inputs=first.inputs, ops=(*first.ops, *second.ops), **merged), head.inputs

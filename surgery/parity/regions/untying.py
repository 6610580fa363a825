"""Grow a region upstream until both sides read the same data, so that a trial may change it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from surgery.graph.ops import PRODUCTS
from surgery.parity.evidence import Case
from surgery.parity.regions.aiming.domain import Domain
from surgery.parity.regions.region import Origin, Region
from surgery.run.adapt import renamed, typed_by
from surgery.run.failure import Failure
from surgery.run.program import Op, Program
from surgery.run.runner import Runner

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
        origin=Origin(origin.baseline, origin.program, {**names, **added}.get, origin.grown_from or origin),
    )


def narrowed_case(runner: Runner, case: Case, region: Region) -> Case | None:
    """A failure of the grown region as one of the region itself, on the tensors that arrive at it."""
    feeds = []
    sides = zip((case.before, case.after), case.feeds, (region.before, region.after), region.keys, strict=True)
    for grown, feed, side, keys in sides:
        made = tuple(name for name in side.inputs if name in grown.producers)
        (result,) = runner.run(grown.reaching(made, grown.inputs), [feed]) if made else ({},)
        if isinstance(result, Failure):
            return None
        known = feed | result
        by_key = {key: known[name] for name, key in zip(side.inputs, keys, strict=True) if name in known}
        feeds.append({name: by_key[key] for name, key in zip(side.inputs, keys, strict=True)})
    return Case(typed_by(region.before, feeds[0]), typed_by(region.after, feeds[1]), (feeds[0], feeds[1]))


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
    own = dict(zip(inputs, side.inputs, strict=True))
    first = renamed(head, lambda name: own.get(name, f"original/{name}"))
    second = renamed(side, lambda name: own[inputs[side.inputs.index(name)]] if name in side.fed else name)
    tables = ("weights", "dtypes", "types", "shapes", "opsets", "functions")
    merged = {table: {**getattr(first, table), **getattr(second, table)} for table in tables}
    return second.replace(inputs=first.inputs, ops=(*first.ops, *second.ops), **merged), head.inputs

"""Find where a rewrite relies on two inputs having equal sizes because the model gives those sizes one name.

Shape inference takes such sizes for equal, as exporters mean them, but no runtime checks that they are.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import onnx_ir as ir

from surgery.graph import Dim, Size, content, dims, reads, sizes
from surgery.graph.facts import KNOWN
from surgery.rewrite.workspace import Workspace


@dataclass(frozen=True, eq=False)
class _Origin:
    """Where a named size comes from: one input, or an op at which it arrives from different places."""

    inputs: frozenset[str]


@dataclass(frozen=True)
class _Trace:
    origins: dict[str, _Origin] = field(default_factory=dict)  # of the shared names in a value's shape and content
    cancelled: frozenset[tuple[str, str]] = frozenset()  # (name, input): a fixed size here comes of `n - n` or `n / n`


_NO_TRACE = _Trace()
_MOST_LISTED = 4


def equal_size_assumptions(workspace: Workspace, measured: Iterable[ir.Value]) -> list[str]:
    """One clause for each name that reaches these values from different inputs, so that comparing them assumes it."""
    if _Tracer not in workspace.memos:
        workspace.memos[_Tracer] = _Tracer(workspace)
    tracer: _Tracer = workspace.memos[_Tracer]
    if not tracer.shared:
        return []
    found: dict[str, set[_Origin]] = {}
    assumed: set[tuple[str, str]] = set()
    for value in filter(workspace.holds, measured):
        trace = tracer.trace(value)
        assumed |= trace.cancelled
        names = list(_names(value))
        for name, origin in trace.origins.items():
            found.setdefault(name, set()).add(origin)
            if names.count(name) > 1:  # its own axes may come from different inputs
                assumed.update((name, each) for each in origin.inputs)
    for name, origins in found.items():
        if len(origins) > 1:
            assumed.update((name, each) for origin in origins for each in origin.inputs)
    clauses = []
    for name, holders in tracer.shared.items():
        if len(inputs := [repr(each) for each in holders if (name, each) in assumed]) > 1:
            listed = f"{', '.join(inputs[:-1])} and {inputs[-1]}" if len(holders) <= _MOST_LISTED else "the inputs"
            clauses.append(f"the sizes named {name!r} in {listed} are equal")
    return clauses


class _Tracer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._traces: dict[ir.Value, _Trace] = {}
        holders: dict[str, list[str]] = {}
        for value in workspace.model.graph.inputs:
            for name in dict.fromkeys(_names(value)):
                holders.setdefault(name, []).append(value.name or "")
        self.shared = {name: inputs for name, inputs in holders.items() if len(inputs) > 1}
        for value in workspace.model.graph.inputs:
            origin = _Origin(frozenset({value.name or ""}))
            self._traces[value] = _Trace({name: origin for name in _names(value) if name in self.shared})

    def trace(self, value: ir.Value) -> _Trace:
        pending = [value]
        while pending:
            if (last := pending[-1]) in self._traces:
                pending.pop()
            elif missing := [each for each in self._parents(last) if each not in self._traces]:
                pending += missing
            else:
                self._traces[last] = self._from_parents(last)
        return self._traces[value]

    def _parents(self, value: ir.Value) -> list[ir.Value]:
        if (node := value.producer()) is not None:
            return reads(node)
        if value.is_graph_input() and value.graph in self._workspace.owner:
            return [each for each in self._workspace.owner[value.graph].inputs if each is not None]
        return []

    def _from_parents(self, value: ir.Value) -> _Trace:
        parents = [(each, trace) for each in self._parents(value) if (trace := self._traces[each]) is not _NO_TRACE]
        if not parents:
            return _NO_TRACE
        held, origins = set(_names(value)), {}
        cancelled = frozenset[tuple[str, str]]().union(*(trace.cancelled for _, trace in parents))
        for name in self.shared:
            arriving = {trace.origins[name] for _, trace in parents if name in trace.origins}
            if not arriving:
                continue
            origin = next(iter(arriving))
            if len(arriving) > 1:
                origin = _Origin(frozenset[str]().union(*(each.inputs for each in arriving)))
                as_numbers = any(name in trace.origins and content(each) is not None for each, trace in parents)
                if as_numbers and (name not in held or _divides(value.producer())):
                    cancelled |= {(name, each) for each in origin.inputs}
            if name in held:
                origins[name] = origin
        return _Trace(origins, cancelled) if origins or cancelled else _NO_TRACE


def _divides(node: ir.Node | None) -> bool:
    """Whether a node is a Reshape that finds one size by dividing by the others."""
    if node is None or node.op_type != "Reshape" or (target := content(node.inputs[-1])) is None:
        return False
    return -1 in target.reshape(-1).tolist()


def _names(value: ir.Value) -> Iterator[str]:
    """The inputs' size names in a value's shape and content, once for each size that depends on them."""
    known = value.meta.data.get(KNOWN)
    for dim in (*(dims(value) or ()), *(known.flat if isinstance(known, np.ndarray) else ())):
        if isinstance(dim, Size):
            yield from _names_in(dim)


@lru_cache(maxsize=1024)
def _names_in(dim: Dim) -> frozenset[str]:
    return frozenset(filter(None, map(sizes.public_name, sizes.symbols(dim))))

"""Compute a program's inner tensors, a piece at a time, inside If, Loop and Scan too."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.run.adapt import typed_by
from surgery.run.failure import Failure
from surgery.run.program import FLOATS, Op, Program, needs, walk
from surgery.run.runner import Feed, Runner
from surgery.run.tensor_store import TensorStore, size_of

Scopes = dict[int, Feed]  # the tensors at hand, for each feed that gets this far
Visit = Callable[[str, int, Any], None]

_PIECE_OPS, _PIECE_BYTES = 250, 2**27
_ITERATIONS = 2  # of a loop: the first often runs on zeros


class Capture:
    """The tensors of one program on some feeds, computed when first asked for."""

    def __init__(self, program: Program, feeds: Sequence[Feed]) -> None:
        self.program, self.feeds = program, feeds
        self.store = TensorStore()
        self.failures: dict[Op, Failure] = {}
        self._asked = set(program.inputs)
        inner = (name for op in program.all_ops for body in op.bodies.values() for name in body.inputs)
        self._names = {*program.producers, *inner}
        self._outer = {name for op in program.ops for name in op.outputs if name}
        for index, feed in enumerate(feeds):
            for name in program.inputs:
                self.store.values.setdefault(name, {})[index] = feed[name]

    def get(self, name: str) -> dict[int, Any]:
        """A fetched tensor's value on each feed that computes it."""
        if name in self.program.weights and name not in self.program.fed:
            return dict.fromkeys(range(len(self.feeds)), self.program.weights[name].numpy())
        return self.store.get(name)

    def holds(self, name: str) -> bool:
        """Whether a tensor of the main graph is at hand on every feed."""
        return name in self._outer and self.store.values.get(name, {}).keys() >= set(range(len(self.feeds)))

    def on_smallest_feed(self) -> Capture:
        """A capture for that feed alone, which starts with the tensors at hand here."""
        sizes = [sum(map(size_of, feed.values())) for feed in self.feeds]
        index = sizes.index(min(sizes)) if sizes else 0
        one = Capture(self.program, self.feeds[index : index + 1])
        one.store, one._asked = self.store.of_feed(index), set(self._asked)
        return one

    def lacks(self, names: Iterable[str]) -> bool:
        """Whether fetching these tensors would take a run."""
        return not self._asked.issuperset(self._names.intersection(names))

    def fetch(self, runner: Runner, names: Iterable[str]) -> None:
        if wanted := self._names.intersection(names) - self._asked:
            self._trace(runner, wanted, self.store.put)
            self._asked |= wanted

    def sweep(self, runner: Runner, visit: Visit, *, keep: bool, only: Collection[str] | None = None) -> None:
        """Show every tensor, or `only` some, to `visit`. With `keep`, they stay at hand as long as memory allows."""
        kept, dropped = set[str](), set[str]()

        def see(name: str, index: int, value: Any) -> None:
            visit(name, index, value)
            if keep and name not in self._asked and (self.store.has_room or size_of(value) < 2**12):
                self.store.put(name, index, value)
                kept.add(name)
            else:
                dropped.add(name)

        self._trace(runner, self._names if only is None else self._names.intersection(only), see)
        self._asked |= kept - dropped

    def _trace(self, runner: Runner, wanted: Collection[str], visit: Visit) -> None:
        """Show the wanted tensors to `visit`. No op is run again whose result is at hand."""
        held = {name for name in self._asked if self.holds(name)}
        for name in sorted(held.intersection(wanted)):
            for index, value in self.store.get(name).items():
                visit(name, index, value)
        scopes = {index: dict(feed) for index, feed in enumerate(self.feeds)}
        tracer = _Tracer(self.program, runner, self.failures, held, self.store)
        tracer.block(self.program.ops, scopes, set(wanted) - held, visit, outer=True)


class _Tracer:
    """Runs just the ops that lead to the wanted tensors, in pieces small enough for memory."""

    def __init__(
        self, program: Program, runner: Runner, failures: dict[Op, Failure], held: set[str], store: TensorStore
    ) -> None:
        self.held, self.store = held, store
        self.program, self.runner, self.failures = program, runner, failures

    def block(
        self, ops: Sequence[Op], scopes: Scopes, wanted: Collection[str], visit: Visit, *, outer: bool = False
    ) -> None:
        needed, chosen, entered = set(wanted), [], set()
        for op in reversed(ops):
            if op.bodies and any(name in wanted for name in _inner_names(op)):
                entered.add(op)
            if op in entered or not needed.isdisjoint(op.outputs):
                chosen.append(op)
                needed.update(name for name in op.reads if name not in self.held)
        chosen.reverse()
        last_read = {name: index for index, op in enumerate(chosen) for name in op.reads}
        done = 0
        for piece in self._pieces(chosen, entered):
            for name in self.held.intersection(needs(piece)) if outer else ():
                for index, value in self.store.get(name).items():
                    scopes[index][name] = value
            if piece[0] in entered:
                self._enter(piece[0], scopes, wanted, visit)
            done += len(piece)
            made = [name for op in piece for name in op.outputs if name]
            outputs = [n for n in made if (n in wanted and self._portable(n)) or last_read.get(n, -1) >= done]
            self._run(piece, outputs, scopes)
            for index, scope in scopes.items():
                for name in outputs:
                    if name in wanted and name in scope:
                        visit(name, index, scope[name])
                for name in (*outputs, *(name for op in piece for name in op.reads)):
                    if last_read.get(name, -1) < done:
                        scope.pop(name, None)

    def _portable(self, name: str) -> bool:
        """Whether the runtime can hand this tensor over as an array: float8 and 4-bit types it cannot."""
        dtype = self.program.dtypes.get(name)
        return dtype is None or dtype in FLOATS or dtype <= ir.DataType.UINT64

    def _pieces(self, ops: Sequence[Op], entered: Collection[Op]) -> Iterator[list[Op]]:
        piece: list[Op] = []
        size, unfinished = 0, set[str]()
        for op in ops:
            full = len(piece) >= _PIECE_OPS or size > _PIECE_BYTES
            if piece and (op in entered or (full and not unfinished)):
                yield piece
                piece, size = [], 0
            piece.append(op)
            size += sum(map(self._bytes, (*op.outputs, *(name for name in op.reads if name in self.program.weights))))
            unfinished = (unfinished - set(op.reads)) | {name for name in op.outputs if not self._portable(name)}
        if piece:
            yield piece

    def _bytes(self, name: str) -> int:
        size = 4
        for dim in self.program.dims(name) or ():
            size *= dim if isinstance(dim, int) else 4
        return size

    def _run(self, ops: Sequence[Op], outputs: list[str], scopes: Scopes) -> None:
        """Add `outputs` to each scope. An op that cannot run is noted, and what depends on it is left out."""
        if not outputs or not scopes:
            return
        part = self.program.part(ops, outputs)
        ready = {index: scope for index, scope in scopes.items() if all(name in scope for name in part.inputs)}
        stuck = {index: scope for index, scope in scopes.items() if index not in ready}
        if ready:
            results = self.runner.run(typed_by(part, next(iter(ready.values()))), list(ready.values()))
            for (index, scope), result in zip(ready.items(), results, strict=True):
                if not isinstance(result, Failure):
                    scope.update(result)
                elif len(ops) == 1 or result.lost:
                    self.failures[ops[0]] = result
                else:
                    stuck[index] = scope
        startable = (op for op in ops if op.reads and not self.program.weights.keys() >= set(op.reads))
        if len(ops) > 1 and any(_can_run(s, op, self.program) for op in startable for s in stuck.values()):
            first, second = ops[: len(ops) // 2], ops[len(ops) // 2 :]
            later = {*outputs, *(name for op in second for name in op.reads)}
            self._run(first, [name for op in first for name in op.outputs if name in later], stuck)
            self._run(second, [name for op in second for name in op.outputs if name in outputs], stuck)

    def _value(self, scope: Feed, name: str) -> Any:
        return scope[name] if name in scope else self.program.weights[name].numpy()

    def _enter(self, op: Op, scopes: Scopes, wanted: Collection[str], visit: Visit) -> None:
        scopes = {index: scope for index, scope in scopes.items() if _can_run(scope, op, self.program)}
        if op.kind == "If":
            for key, body in op.bodies.items():
                taken = key == "then_branch"
                inner = {i: dict(s) for i, s in scopes.items() if bool(self._value(s, op.inputs[0]).all()) == taken}
                self.block(body.ops, inner, wanted, visit)
        elif op.kind == "Loop" or (op.kind == "Scan" and self.program.opsets[""] > 8):
            for index, scope in scopes.items():
                for name, value in self._iterate(op, scope, wanted).items():
                    if name in wanted:
                        visit(name, index, value)

    def _iterate(self, op: Op, scope: Feed, wanted: Collection[str]) -> Feed:
        """The tensors of a loop's body in one of its early iterations."""
        body, seen = op.bodies["body"], dict[str, Any]()
        given: list[Any] = [self._value(scope, name) if name else None for name in op.inputs]
        scanned = op.get("num_scan_inputs", 0)
        if scanned:
            axes = op.get("scan_input_axes", [0] * scanned)
            state, series = (
                given[:-scanned],
                [np.moveaxis(x, a, 0) for x, a in zip(given[-scanned:], axes, strict=True)],
            )
            trips = len(series[0])
        else:
            state, series = [np.array(True) if given[1] is None else given[1], *given[2:]], []
            trips = _ITERATIONS if given[0] is None else int(given[0].item())
        for turn in range(min(trips, _ITERATIONS)):
            if not scanned and not state[0].all():
                break
            values = [*state, *(np.array(x[turn]) for x in series)] if scanned else [np.array(turn, np.int64), *state]
            seen = dict(zip(body.inputs, values, strict=True))
            for name in () if scanned else body.inputs[:2]:  # the counter and the condition may be declared as [1]
                seen[name] = seen[name].reshape([1] if self.program.dims(name) else [])
            self.block(body.ops, {0: scope | seen}, {*wanted, *body.outputs}, lambda n, _, v, s=seen: s.update({n: v}))  # type: ignore[misc]
            known, carried = scope | seen, body.outputs[: len(state)]
            if not all(name in known or name in self.program.weights for name in carried):
                break
            state = [self._value(known, name) for name in carried]
        return seen


def _can_run(scope: Feed, op: Op, program: Program) -> bool:
    return all(name in scope or name in program.weights for name in op.reads)


def _inner_names(op: Op) -> Iterator[str]:
    for inner in walk([op]):
        yield from inner.outputs if inner is not op else ()
        yield from (name for body in inner.bodies.values() for name in body.inputs)

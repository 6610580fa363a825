"""Find the node at which the NaN or Inf in an output first arises."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from surgery.graph.ops import SHAPE_READERS
from surgery.run.capture import Capture
from surgery.run.measure import is_float, leaves, widen
from surgery.run.program import Op, Program
from surgery.run.runner import Feed, Runner

_NAN, _INF = "NaN", "Inf"


def kinds_in(value: Any) -> frozenset[str]:
    """Which of "NaN" and "Inf" a value holds."""
    found = set()
    for leaf in map(widen, filter(is_float, leaves(value))):
        if not np.isfinite(leaf).all():
            found |= {kind for kind, test in ((_NAN, np.isnan), (_INF, np.isinf)) if test(leaf).any()}
    return frozenset(found)


class NonFiniteTrace:
    """The tensors of one run that hold NaN or Inf. Making it runs the program once."""

    def __init__(self, runner: Runner, program: Program, feed: Feed) -> None:
        self.program = program
        self._kinds = {name: kinds_in(feed.get(name)) for name in program.inputs}
        self._owners = {name: op for op in program.all_ops for body in op.bodies.values() for name in body.inputs}
        Capture(program, [feed]).sweep(runner, self._see, keep=False)

    def _see(self, name: str, _: int, value: Any) -> None:
        self._kinds[name] = kinds_in(value)

    def origin(self, output: str) -> str:
        """A clause such as "Exp 'e' first makes Inf, and Div 'd' turns it into NaN". Empty if the run did not show it.

        Only an unbroken chain to the output counts, so a mask of -Inf that a Softmax has used up is passed over.
        """
        if not (kinds := self._kinds_of(output)):
            return ""
        if _NAN not in kinds:
            return self._clause(self._earliest([output], _INF), _INF)
        nan = self._earliest([output], _NAN)
        maker = self.program.producers.get(nan)
        infinite = [name for name in self._sources(nan) if _INF in self._kinds_of(name)]
        if maker is None or not infinite:
            return self._clause(nan, _NAN)
        return f"{self._clause(self._earliest(infinite, _INF), _INF)}, and {maker} turns it into NaN"

    def _kinds_of(self, name: str) -> frozenset[str]:
        if name not in self._kinds and name in self.program.weights:
            self._kinds[name] = kinds_in(self.program.weights[name].numpy())
        return self._kinds.get(name, frozenset())

    def _sources(self, name: str) -> Sequence[str]:
        """The tensors whose values `name` is computed from, across the edges of subgraphs too."""
        if (owner := self._owners.get(name)) is not None:
            return [*owner.inputs, *_body_outputs(owner)]
        op = self.program.producers.get(name)
        if op is None or op.kind in SHAPE_READERS:
            return ()
        return _body_outputs(op) if op.bodies else op.inputs

    def _earliest(self, starts: Iterable[str], kind: str) -> str:
        """The first computed tensor in the chain of those that hold `kind` and lead to `starts`."""
        chain = dict.fromkeys(starts)
        stack = list(chain)
        while stack:
            fresh = [name for name in self._sources(stack.pop()) if name not in chain and kind in self._kinds_of(name)]
            chain |= dict.fromkeys(fresh)
            stack += fresh
        producers = self.program.producers
        made = (name for name in chain if name in producers)
        return min(made, key=lambda name: self.program.positions[producers[name]], default=next(iter(chain)))

    def _clause(self, name: str, kind: str) -> str:
        if (op := self.program.producers.get(name)) is None:
            return f"{self._holder(name)} holds {kind}"
        held = (s for s in op.inputs if s in self.program.weights or s in self.program.fed)
        if source := next((s for s in held if kind in self._kinds_of(s)), None):
            return f"{op} first takes {kind} from {self._holder(source)}"
        return f"{op} first makes {kind}"

    def _holder(self, name: str) -> str:
        return f"the {'input' if name in self.program.fed else 'constant'} '{name}'"


def _body_outputs(op: Op) -> list[str]:
    return [name for body in op.bodies.values() for name in body.outputs]

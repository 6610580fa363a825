"""Find the nodes whose rounding harms the outputs most. Half precision and quantisation both search with this."""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.graph.opsets.expand import expand
from surgery.graph.write import names_in
from surgery.run.program import Block, Op, Program
from surgery.run.runner import Feed

MOST_TRIALS = 400  # after these, suspect groups stay whole instead of being narrowed down
_SWITCHES = "surgery/switches"
_DEEPEST_CALL = 32


def worst_first(
    groups: Iterable[Sequence[int]], harm_of: Callable[[Sequence[int]], float], may_split: Callable[[], bool]
) -> Iterator[tuple[Sequence[int], float]]:
    """Groups of suspects with the harm that each does alone. The worst is halved while `may_split`, down to one."""
    heap: list[tuple[float, Sequence[int]]] = []

    def weigh(group: Sequence[int]) -> None:
        if group:
            heapq.heappush(heap, (-harm_of(group), tuple(group)))

    for group in groups:
        weigh(group)
    while heap:
        negated, group = heapq.heappop(heap)
        if len(group) > 1 and may_split():
            weigh(group[: len(group) // 2])
            weigh(group[len(group) // 2 :])
        else:
            yield group, -negated


class Switches:
    """Choices within a program that one more input makes, so that one load serves a whole search."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._picks: dict[int, Op] = {}

    def gate(self, switch: int, outputs: Sequence[str], on: Block, off: Block) -> Op:
        """An op that makes `outputs` by one block or the other."""
        name = f"{_SWITCHES}/{switch}"
        self._picks.setdefault(switch, Op(name, "Gather", (_SWITCHES, f"{name}/index"), (name,)))
        return Op(f"{outputs[0]}/gate", "If", (name,), tuple(outputs), bodies={"then_branch": on, "else_branch": off})

    def added_to(self, program: Program) -> Program:
        """A program that holds gates, with the input that sets them."""
        indices = {op.inputs[1]: ir.Tensor(np.array(switch, np.int64)) for switch, op in self._picks.items()}
        return program.replace(
            inputs=(*program.inputs, _SWITCHES),
            ops=(*self._picks.values(), *program.ops),
            weights={**program.weights, **indices},
            dtypes={**program.dtypes, _SWITCHES: ir.DataType.BOOL},
        )

    def feed(self, feed: Feed, on: Collection[int]) -> Feed:
        switches = np.zeros(self._count, bool)
        switches[list(on)] = True
        return feed | {_SWITCHES: switches}


def flattened(model: ir.Model) -> tuple[ir.Model, dict[str, int]]:
    """A copy with every call expanded, and for each of its nodes the number of the one that it came from."""
    flat, owners = graph.clone(model), dict[str, int]()
    taken = names_in(flat.graph)
    for number, node in enumerate(list(graph.all_nodes(flat.graph))):
        owners |= {part.name or "": number for part in expanded(flat, node, taken)}
    flat.functions.clear()
    graph.infer(flat)
    return flat, owners


def expanded(model: ir.Model, node: ir.Node, taken: set[str], depth: int = 0) -> list[ir.Node]:
    """Expand a call and the calls within it. Returns the nodes that stand for it, in order."""
    if node.op_identifier() not in model.functions or depth >= _DEEPEST_CALL:
        return [node]
    parts = [
        each
        for part in expand(model, node, taken)
        for each in (part, *(inner for body in graph.subgraphs(part) for inner in graph.all_nodes(body)))
    ]
    return [each for part in parts for each in expanded(model, part, taken, depth + 1)]

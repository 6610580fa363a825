"""What a program's proven shapes say about the sizes that it can run at."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple, cast

from surgery.graph import sizes
from surgery.graph.ops import BROADCASTING, RESHAPES
from surgery.graph.sizes import Dim, Dims, Size
from surgery.run.program import Op, Program

_SIZED_BY_DATA = {"NonZero", "NonMaxSuppression", "Compress", "Unique", "Range", "ConstantOfShape"}


class _Relation(Enum):
    EQUAL = auto()
    BROADCAST = auto()
    AT_LEAST = auto()


class Condition(NamedTuple):
    """A relation that an op needs between two products of sizes."""

    relation: _Relation
    left: Dims
    right: Dims

    def holds(self, size: Callable[[Dim], int | None]) -> bool:
        """Whether it may hold, where `size` gives each size's number or None."""
        left, right = [size(dim) for dim in self.left], [size(dim) for dim in self.right]
        if None in left or None in right:
            return True
        a, b = math.prod(cast(list[int], left)), math.prod(cast(list[int], right))
        if self.relation is _Relation.AT_LEAST:
            return a >= b
        return a == b or (self.relation is _Relation.BROADCAST and 1 in (a, b))


def proven_dims(program: Program, name: str) -> Dims | None:
    """A tensor's sizes, or None if its rank is unknown or a size has no symbol."""
    constant = name in program.weights and name not in program.fed
    shape = program.weights[name].shape if constant else program.shapes.get(name)
    if shape is None or not all(type(dim) in (int, Size) for dim in shape.dims):
        return None
    return cast(Dims, shape.dims)


def dims_text(dims: Dims | None) -> tuple[int | str | None, ...] | None:
    """A shape as a key, which compares much faster than its sizes do."""
    return None if dims is None else tuple(dim if isinstance(dim, int) else dim.value for dim in dims)


def distinct_shapes(program: Program, names: Iterable[str]) -> list[Dims | None]:
    """The shapes that these tensors have, each once."""
    return list({dims_text(dims): dims for dims in (proven_dims(program, name) for name in names)}.values())


def conditions_of(program: Program) -> list[Condition]:
    """The conditions of the ops that always run, without those that hold at every size."""
    found = (condition for op in program.ops if not op.domain for condition in _conditions(program, op))
    distinct = {(each.relation, dims_text(each.left), dims_text(each.right)): each for each in found}
    return [condition for (_, left, right), condition in distinct.items() if left != right]


def _conditions(program: Program, op: Op) -> Iterator[Condition]:
    windowed = op.kind in ("Conv", "MaxPool", "AveragePool")
    if not (windowed or op.kind in BROADCASTING or op.kind in RESHAPES or op.kind in ("Concat", "MatMul")):
        return
    operands = [dims for name in op.inputs if (dims := proven_dims(program, name)) is not None]
    if (result := proven_dims(program, op.outputs[0])) is None or len(operands) < len(op.inputs):
        return
    if windowed:
        yield from (Condition(_Relation.AT_LEAST, (dim,), (1,)) for dim in result[2:] if isinstance(dim, Size))
        yield from _windows_fit(op, operands)
        if op.kind == "Conv":
            yield Condition(_Relation.EQUAL, operands[0][1:2], (operands[1][1] * op.get("group", 1),))
    elif op.kind in ("Reshape", "Squeeze"):
        yield Condition(_Relation.EQUAL, operands[0], result)
    elif op.kind == "MatMul":
        yield Condition(_Relation.EQUAL, operands[0][-1:], operands[1][-2:][:1])
    elif op.kind == "Concat" and result:
        others = [axis for axis in range(len(result)) if axis != op.get("axis") % len(result)]
        yield from (Condition(_Relation.EQUAL, d[i : i + 1], (result[i],)) for d in operands for i in others)
    elif op.kind in BROADCASTING:
        for first, second in itertools.combinations(operands, 2):
            pairs = zip(reversed(first), reversed(second), strict=False)
            yield from (Condition(_Relation.BROADCAST, (a,), (b,)) for a, b in pairs)


def _windows_fit(op: Op, operands: list[Dims]) -> Iterator[Condition]:
    """ONNX Runtime pools over a window that is larger than its padded input, but the standard gives no result there."""
    kernel = op.get("kernel_shape") or (operands[1][2:] if op.kind == "Conv" else ())
    if op.get("auto_pad", b"").startswith(b"SAME") or len(kernel) != len(operands[0]) - 2:
        return
    dilations, pads = op.get("dilations") or [1] * len(kernel), op.get("pads") or [0] * 2 * len(kernel)
    for axis, size in enumerate(operands[0][2:]):
        reach = (kernel[axis] - 1) * dilations[axis] + 1 - sum(pads[axis :: len(kernel)])
        yield Condition(_Relation.AT_LEAST, (size,), (reach,))


def data_dependent_sizes(program: Program) -> dict[Size, tuple[int, float]]:
    """The sizes that the inputs' values decide, such as the number of boxes kept, each with its bounds."""
    found: dict[Size, tuple[int, float]] = {}
    for op in program.all_ops:
        if op.kind in _SIZED_BY_DATA and not program.activations.isdisjoint(op.inputs):
            read = {s for name in op.inputs for dim in proven_dims(program, name) or () for s in sizes.symbols(dim)}
            made = (dim for name in op.outputs for dim in proven_dims(program, name) or ())
            bounds = (1, math.inf) if op.kind in ("Range", "ConstantOfShape") else (0, _most_selected(program, op))
            found |= {symbol: bounds for dim in made for symbol in sizes.symbols(dim) - read}
    return found


def _most_selected(program: Program, op: Op) -> float:
    dims = proven_dims(program, op.inputs[1 if op.kind in ("NonMaxSuppression", "Compress") else 0])
    counts = [math.inf] if dims is None else [dim if isinstance(dim, int) else math.inf for dim in dims]
    if op.kind == "NonMaxSuppression" and len(op.inputs) > 2 and (cap := program.constant(op.inputs[2], 1)) is not None:
        counts[-1] = min(counts[-1], cap.item() if dims else math.inf)
    return math.prod(counts)

"""The integer ops with which exporters compute shapes, indices and pads from dynamic sizes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import onnx_ir as ir

from surgery.graph import Array, Dim, Size, constant, content, sizes
from surgery.graph.ops import SHAPE_READERS
from surgery.graph.shapes.shape_rules import OPEN_END
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule, var
from surgery.rewrite.twins import earlier_twin
from surgery.rules.recognise.queries import plain_op
from surgery.rules.recognise.rearranging import fixed_target

_MOST_OPS = 32  # upstream of one result, among which its shortest form is sought


@rule(op["Reshape Expand Slice"](...), title="Computed target shapes", grouped=True)
def constant_target(match: Match, build: Builder) -> Replacement | None:
    """Give a Reshape, Expand or Slice a constant in place of a shape that is computed at run time.

    In a Reshape, 0 keeps a size and -1 takes what is left; in an Expand, 1 keeps a size; a Slice to the end of an axis
    becomes open-ended. Each is used only where it is proven to be right for every dynamic size.
    """
    y, op_type = match.root, plain_op(match.root)
    target = y.input(2 if op_type == "Slice" else 1) if op_type else None
    if target is None or target.is_constant or target.content is None or (x := y.inputs[0]).shape is None:
        return None
    wanted: list[Dim] = target.content.reshape(-1).tolist()
    if op_type == "Reshape":
        # A computed entry that may be negative may be the -1, so only the result's own sizes count.
        return build.op.Reshape(x, match.given(fixed_target(x.shape, match.given(y.shape))))
    if op_type == "Expand":
        own = [1] * len(wanted) + list(x.shape)
        fixed = [1 if want == have else want for want, have in zip(wanted, own[len(own) - len(wanted) :], strict=True)]
    else:
        axes, steps = y.param("axes", list(range(len(wanted)))), y.param("steps", [1])
        match.expect(isinstance(axes, list) and isinstance(steps, list) and min(steps) > 0)
        match.expect(target.dtype == ir.DataType.INT64)
        fixed = [OPEN_END if sizes.at_most(x.shape[a], end) else end for a, end in zip(axes, wanted, strict=True)]
    match.expect(all(isinstance(dim, int) for dim in fixed))
    operands: list[Tensor | Array | None] = [y.input(index) for index in range(5 if op_type == "Slice" else 2)]
    operands[2 if op_type == "Slice" else 1] = np.array(fixed, np.int64)
    return build.node(op_type, *operands)[0]


@rule(var("y"), grouped=True)
def shape_arithmetic(match: Match, build: Builder, y: Tensor) -> Replacement | None:
    """Compute dynamic sizes with the fewest ops, and each only once.

    Sizes are followed as formulas over the inputs' dimensions. A list of them becomes an earlier tensor with the same
    formulas, or else a Shape, a Gather, `a * size + b` or a Concat of these, where that takes fewer ops.
    """
    if not _is_dynamic(y.value):
        return None
    if (first := earlier_twin(match, _formulas)) is not None:
        match.account_for(y, first)
        return first
    wanted, expressions = match.given(y.content), _SizeExpressions(build, y, match.opset)
    if len(expressions.removable) < 2 or wanted.ndim > 1:
        return None
    best = min(expressions.candidates(wanted), key=lambda expression: expression.cost, default=None)
    return best.make() if best is not None and best.cost < len(expressions.removable) else None


def _is_dynamic(value: ir.Value) -> bool:
    """Whether a value is a list of sizes, not all of which are fixed."""
    return constant(value) is None and content(value) is not None


def _formulas(value: ir.Value) -> Hashable | None:
    if not _is_dynamic(value) or (elements := content(value)) is None:
        return None
    return value.dtype, elements.shape, tuple(map(str, elements.flat))


@dataclass(frozen=True)
class _Expression:
    """One way to compute a list of sizes, with its cost in ops."""

    new_ops: int
    kept: frozenset[Tensor]  # the old ops that only this expression would still need
    make: Callable[[], Tensor]

    @property
    def cost(self) -> int:
        return self.new_ops + len(self.kept)


class _SizeExpressions:
    """Lists the expressions that compute given sizes from the tensors upstream of a result."""

    def __init__(self, build: Builder, result: Tensor, opset: int) -> None:
        self._opset = opset
        self._build = build
        self._dtype = result.dtype
        upstream = [result]
        for tensor in upstream:
            if plain_op(tensor) not in SHAPE_READERS and len(upstream) < _MOST_OPS:
                upstream += {x: None for x in tensor.inputs if _is_dynamic(x.value) and x not in upstream}
        self.removable = _only_for(result, upstream)
        self._measured = [tensor.inputs[0] for tensor in upstream if plain_op(tensor) == "Shape"]
        self._sources = [tensor for tensor in upstream[1:] if tensor.dtype == result.dtype and (tensor.rank or 0) <= 1]
        self._kept: dict[Tensor, frozenset[Tensor]] = {}

    def candidates(self, wanted: Array) -> Iterator[_Expression]:
        yield from self._without_concat(wanted)
        if wanted.size > 1 and len(parts := self._parts(wanted)) > 1:
            distinct = dict.fromkeys(parts)

            def concat() -> Tensor:
                made = {part: part.make() for part in distinct}
                return self._build.op.Concat(*(made[part] for part in parts), axis=0)

            kept = frozenset[Tensor]().union(*(part.kept for part in distinct))
            yield _Expression(1 + sum(part.new_ops for part in distinct), kept, concat)

    def _parts(self, wanted: Array) -> list[_Expression]:
        """An expression for each run of fixed or dynamic sizes, shared by equal runs. Empty if one has none."""
        parts: list[_Expression] = []
        known: dict[str, _Expression] = {}
        pending = [list(run) for _, run in groupby(wanted.tolist(), lambda dim: isinstance(dim, Size))][::-1]
        while pending:
            run = pending.pop()
            candidates = [known[str(run)]] if str(run) in known else self._for_run(run, whole=len(run) == wanted.size)
            if candidates:
                parts.append(known.setdefault(str(run), min(candidates, key=lambda expression: expression.cost)))
            elif len(run) == 1:
                return []
            else:
                pending += [[dim] for dim in run[::-1]]
        return parts

    def _for_run(self, run: list[Dim], *, whole: bool) -> list[_Expression]:
        if not isinstance(run[0], Size):
            return [_Expression(0, frozenset(), lambda: self._build.weight(np.array(run), self._dtype, name="const"))]
        return [] if whole else list(self._without_concat(np.array(run, object)))

    def _without_concat(self, wanted: Array) -> Iterator[_Expression]:
        entries: list[Dim] = wanted.reshape(-1).tolist()
        for source in self._sources:
            yield from self._from_sizes(source, entries, wanted.shape)
        if self._dtype == ir.DataType.INT64:
            for tensor in self._measured:
                yield from self._from_shape(tensor, entries, wanted.shape)

    def _from_sizes(self, source: Tensor, entries: list[Dim], shape: tuple[int, ...]) -> Iterator[_Expression]:
        ops, kept, elements = self._build.op, self._keeps(source), source.content
        assert elements is not None
        have: list[Dim] = elements.reshape(-1).tolist()
        if have == entries and elements.ndim <= len(shape):
            same = elements.shape == shape
            yield _Expression(int(not same), kept, lambda: source if same else ops.Unsqueeze(source, axes=[0]))
        elif elements.ndim == 1 and all(entry in have for entry in entries):
            indices = np.array([have.index(entry) for entry in entries], np.int64).reshape(shape)
            yield _Expression(1, kept, lambda: ops.Gather(source, indices))
        elif elements.ndim <= len(shape) and len(have) in (1, len(entries)):
            if (line := _line(have * (len(entries) // len(have)), entries)) is None or self._dtype is None:
                return
            slope, offset = (np.array(numbers, self._dtype.numpy()).reshape(shape) for numbers in line)
            if (slope == 1).all():
                yield _Expression(1, kept, lambda: ops.Add(source, offset))
            elif not offset.any():
                yield _Expression(1, kept, lambda: ops.Mul(source, slope))
            else:
                yield _Expression(2, kept, lambda: ops.Add(ops.Mul(source, slope), offset))

    def _from_shape(self, tensor: Tensor, entries: list[Dim], shape: tuple[int, ...]) -> Iterator[_Expression]:
        ops, have = self._build.op, list(tensor.shape or ())
        if not all(entry in have for entry in entries):
            return
        if shape and have == entries:
            yield _Expression(1, frozenset(), lambda: ops.Shape(tensor))
        starts = [start for start in range(len(have)) if have[start : start + len(entries)] == entries]
        if shape and starts and self._opset >= 15:
            yield _Expression(1, frozenset(), lambda: ops.Shape(tensor, start=starts[0], end=starts[0] + len(entries)))
        indices = np.array([have.index(entry) for entry in entries], np.int64).reshape(shape)
        yield _Expression(2, frozenset(), lambda: ops.Gather(ops.Shape(tensor), indices))

    def _keeps(self, source: Tensor) -> frozenset[Tensor]:
        if source not in self.removable:
            return frozenset()
        if source not in self._kept:
            self._kept[source] = frozenset({source}).union(*map(self._keeps, source.inputs))
        return self._kept[source]


def _only_for(result: Tensor, upstream: Sequence[Tensor]) -> set[Tensor]:
    """`result`, and those of `upstream` that nothing else needs."""
    found, pending = {result}, [result]
    uses = {tensor: tensor.use_count for tensor in upstream[1:] if tensor.value.graph is result.value.graph}
    while pending:
        for operand in pending.pop().inputs:
            if operand in uses:
                uses[operand] -= 1
                if not uses[operand]:
                    found.add(operand)
                    pending.append(operand)
    return found


def _line(have: Sequence[Dim], wanted: Sequence[Dim]) -> tuple[list[int], list[int]] | None:
    """The integer slopes and offsets for which `wanted = slope * have + offset`."""
    slopes, offsets = [], []
    for given, goal in zip(have, wanted, strict=True):
        slope = int(not isinstance(goal, Size) and not isinstance(given, Size) and (goal != 0 or given == 0))
        if isinstance(goal, Size):
            if not isinstance(given, Size) or {*goal.terms, ()} != {*given.terms, ()}:
                return None
            atoms = next(atoms for atoms in given.terms if atoms)
            slope = goal.terms[atoms] // given.terms[atoms]
        if not isinstance(offset := goal - given * slope, int):
            return None
        slopes.append(slope)
        offsets.append(offset)
    return slopes, offsets

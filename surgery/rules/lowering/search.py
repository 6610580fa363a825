"""Find the form of an op that takes the fewest of the ops which the target has."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from surgery.graph import Array, Dim, Dims
from surgery.rewrite import Builder, Match, Tensor
from surgery.rewrite.build import Operand
from surgery.rewrite.refusal import NoMatchError, RefusalError

Results = Tensor | Sequence[Tensor]
FormFunction = Callable[["Lowering", Tensor], Results]
F = TypeVar("F", bound=FormFunction)
NO_FORM = "no way is known to write it in other ops"
_DEEPEST = 4  # lowerings inside lowerings


class Form(NamedTuple):
    write: FormFunction  # gets the op's first result
    exact: bool
    exact_in_halves: bool

    def is_exact_for(self, result: Tensor) -> bool:
        return self.exact and (self.exact_in_halves or (result.dtype is not None and result.dtype.bitwidth >= 32))


FORMS: dict[str, list[Form]] = defaultdict(list)  # of two forms that are as short, the earlier is taken


def form(op_types: str, *, exact: bool = True, exact_in_halves: bool = True) -> Callable[[F], F]:
    """Register another way to write these ops. It calls `expect` for the cases that it does not cover.

    A kernel computes a half type in float32, so a form whose inner results need that range or those digits is not
    `exact_in_halves`.
    """

    def register(write: F) -> F:
        for op_type in op_types.split():
            FORMS[op_type].append(Form(write, exact, exact_in_halves))
        return write

    return register


class LackingError(RefusalError):
    """Every form needs an op that the target does not have."""

    def __init__(self, op_types: Sequence[str], target: str) -> None:
        self.op_types = list(dict.fromkeys(op_types))
        super().__init__(f"it could be written with {' or '.join(self.op_types[:4])}, which {target} lacks too")


class Lowering:
    """Builds ops as a rule does, but writes each one that the target lacks in others."""

    def __init__(self, match: Match, build: Builder, *, approximate: bool = False) -> None:
        assert match.workspace.limits is not None
        self.match, self.build, self.limits = match, build, match.workspace.limits
        self._approximate = approximate
        self._open: list[str] = []  # the ops that are being lowered, outermost first

    def cheapest(self, result: Tensor) -> list[Tensor]:
        """The results of an op, in its shortest form."""
        assert result.node is not None
        found: list[tuple[int, list[Tensor]]] = []
        refusals: list[RefusalError] = []
        self._open.append(op_type := result.node.op_type)
        try:
            for each in FORMS.get(op_type, ()):
                if each.is_exact_for(result) or self._approximate:
                    try:
                        found.append(self._written(each, result))
                    except RefusalError as refusal:
                        refusals.append(refusal)
                    except NoMatchError:
                        continue
        finally:
            self._open.pop()
        if found:
            return min(found, key=lambda entry: entry[0])[1]
        lacking = [name for each in refusals if isinstance(each, LackingError) for name in each.op_types]
        if other := [each for each in refusals if not isinstance(each, LackingError)]:
            raise other[0]
        if lacking := [name for name in lacking if name != op_type]:
            raise LackingError(lacking, self.limits.name)
        raise RefusalError(NO_FORM)

    def _written(self, chosen: Form, result: Tensor) -> tuple[int, list[Tensor]]:
        earlier = set(self.build.nodes)
        written = chosen.write(self, result)
        results = [written] if isinstance(written, Tensor) else list(written)
        nodes = [node for node in self.build.needed(map(self.build.local, results)) if node not in earlier]
        assert result.node is not None
        if any(map(self.limits.has_high_rank, nodes)) and not self.limits.has_high_rank(result.node):
            raise RefusalError(f"its other form needs a rank above {self.limits.max_rank}")
        return len(nodes), results

    def expect(self, condition: object) -> None:
        self.match.expect(condition)

    def op(self, op_type: str, *inputs: Operand, **params: Any) -> Tensor:
        return self.node(op_type, *inputs, **params)[0]

    def node(self, op_type: str, *inputs: Operand, outputs: int = 1, **params: Any) -> Sequence[Tensor]:
        if self.limits.allows(op_type):
            return self.build.node(op_type, *inputs, outputs=outputs, **params)
        if op_type in FORMS and op_type not in self._open and len(self._open) < _DEEPEST:
            try:
                return self.cheapest(self.build.node(op_type, *inputs, outputs=outputs, **params)[0])
            except RefusalError:
                pass
        raise LackingError([op_type], self.limits.name)

    def shape(self, tensor: Tensor) -> Dims:
        if tensor.shape is None:
            raise RefusalError(f"the rank of {tensor.name} is not known")
        return tensor.shape

    def fixed(self, dims: Sequence[Dim]) -> list[int]:
        """Sizes that the form has to write as numbers."""
        if not all(isinstance(dim, int) for dim in dims):
            raise RefusalError("its other form needs fixed sizes")
        return [dim for dim in dims if isinstance(dim, int)]

    def weight(self, compute: Callable[[], Array], like: Tensor, shape: Sequence[int]) -> Tensor:
        """A constant of the type of `like`, which is computed when it is needed."""
        return self.build.weight(compute, self.match.given(like.dtype), shape)

    def mapped(self, x: Tensor, change: Callable[[Array], Array], shape: Sequence[int] | None = None) -> Tensor:
        """A constant that follows from another."""
        data = x.data
        return self.weight(lambda: change(data.numpy()), x, data.shape.numpy() if shape is None else shape)

    def reshape(self, x: Tensor, shape: Sequence[Dim]) -> Tensor:
        """`x` in this shape, with no op where none is needed."""
        while x.op == "Reshape" and x.node in self.build.nodes:
            x = x.inputs[0]
        if x.shape == tuple(shape):
            return x
        if x.is_constant:
            return self.mapped(x, lambda data: data, self.fixed(shape))
        old = x.shape or ()
        copied = [not isinstance(dim, int) and old[axis : axis + 1] == (dim,) for axis, dim in enumerate(shape)]
        entries = [0 if same else dim if isinstance(dim, int) else -1 for same, dim in zip(copied, shape, strict=True)]
        if entries.count(-1) > 1 or 0 in shape:
            raise RefusalError("its other form needs fixed sizes")
        return self.op("Reshape", x, np.array(entries, np.int64))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        """`x` with its axes in this order. Moving only axes of size 1 takes a Reshape, which merges with others."""
        shape = self.shape(x)
        moved, long = [shape[axis] for axis in order], [axis for axis in order if shape[axis] != 1]
        if x.is_constant:
            return self.mapped(x, lambda data: data.transpose(order), self.fixed(moved))
        if list(order) == sorted(order):
            return x
        if long == sorted(long) and all(isinstance(dim, int) for dim in shape[1:]):
            return self.reshape(x, moved)
        return self.op("Transpose", x, perm=list(order))

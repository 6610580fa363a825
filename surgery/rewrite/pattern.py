"""Patterns that read like their formula, and the backtracking matcher behind them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any

import onnx_ir as ir

from surgery.graph import UNKNOWN
from surgery.graph.ops import COMMUTATIVE
from surgery.rewrite.tensor import Tensor, rounds_to

ANY_NODE = "*"
ANY_INITIALIZER = ""


@dataclass(frozen=True)
class Binding:
    """One way in which a pattern fits."""

    captures: dict[str, Tensor | None] = field(default_factory=dict)
    matched: tuple[Tensor, ...] = ()  # the results of the ops that the pattern spells out
    stated: tuple[tuple[ir.Node, str | int], ...] = ()  # the parameters of those ops that it spells out
    numbers: tuple[Tensor, ...] = ()  # the constants whose values it spells out

    def with_capture(self, name: str, tensor: Tensor | None) -> Iterator[Binding]:
        if name not in self.captures:
            yield Binding({**self.captures, name: tensor}, self.matched, self.stated, self.numbers)
        elif self.captures[name] == tensor:
            yield self


class Pattern:
    """Combine with `+ - * / **`, offer alternatives with `|`, join branches with `&`, and capture with `.named`."""

    def fit(self, tensor: Tensor, binding: Binding) -> Iterator[Binding]:
        raise NotImplementedError

    @property
    def roots(self) -> frozenset[str]:
        """The op types at which this pattern can end."""
        return frozenset({ANY_NODE})

    @property
    def depth(self) -> int:
        """The most ops between a captured tensor and this pattern's end."""
        return 0

    def named(self, name: str) -> Pattern:
        return _Named(self, name)

    def __or__(self, other: Operand) -> Pattern:
        return _Either(self, _pattern(other))

    def __and__(self, other: Pattern) -> Pattern:
        return _Beside(self, other)

    def __add__(self, other: Operand) -> Pattern:
        return op.Add(self, other)

    def __sub__(self, other: Operand) -> Pattern:
        return op.Sub(self, other)

    def __rsub__(self, other: Operand) -> Pattern:
        return op.Sub(other, self)

    def __mul__(self, other: Operand) -> Pattern:
        return op.Mul(self, other)

    def __truediv__(self, other: Operand) -> Pattern:
        return op.Div(self, other)

    def __rtruediv__(self, other: Operand) -> Pattern:
        return op.Div(other, self)

    def __pow__(self, other: Operand) -> Pattern:
        return op.Pow(self, other)

    def __neg__(self) -> Pattern:
        return op.Neg(self)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Pattern | float


def var(name: str) -> Pattern:
    """Any tensor. Used twice, it is the same tensor both times."""
    return _Leaf(lambda tensor: True).named(name)


def const(name: str) -> Pattern:
    """A weight, however the file spells it."""
    return _Leaf(lambda tensor: tensor.is_weight).named(name)


def scalar(name: str) -> Pattern:
    """A constant of one element that does not raise the result's rank."""
    return _Named(_Leaf(lambda tensor: tensor.scalar is not None, is_scalar=True), name)


def initializer(name: str) -> Pattern:
    """An initializer; as a rule's whole pattern, it visits each of them."""
    return _Leaf(lambda tensor: tensor.value.is_initializer(), frozenset({ANY_INITIALIZER})).named(name)


def optional(pattern: Pattern) -> Pattern:
    """An input that may be omitted. The rule then gets None for what it would have captured."""
    return _Optional(pattern)


class _OpPatternMaker:
    """`op.Conv(x, w, group=1)` matches that op; `op.Conv(...)` leaves its inputs to the rule."""

    def __getattr__(self, op_type: str) -> Callable[..., Pattern]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return self[op_type]

    def __getitem__(self, op_types: str) -> Callable[..., Pattern]:
        """`op["Add Sub"]` is any of several types, and `op["com.microsoft::Gelu"]` one of another domain."""

        def make(*inputs: Operand | EllipsisType, **params: Any) -> Pattern:
            given = [_pattern(item) for item in inputs if not isinstance(item, EllipsisType)]
            return _OpPattern(frozenset(op_types.split()), given, params, open_ended=len(given) < len(inputs))

        return make


op = _OpPatternMaker()


def _pattern(operand: Operand) -> Pattern:
    if isinstance(operand, Pattern):
        return operand
    number = float(operand)
    return _Leaf(
        lambda t: t.scalar is not None and rounds_to(t.scalar, number, t.dtype), is_scalar=True, is_number=True
    )


@dataclass(frozen=True, eq=False)
class _Leaf(Pattern):
    accepts: Callable[[Tensor], bool]
    ends_at: frozenset[str] = frozenset({ANY_NODE})
    is_scalar: bool = False
    is_number: bool = False

    def fit(self, tensor: Tensor, binding: Binding) -> Iterator[Binding]:
        if self.accepts(tensor):
            yield replace(binding, numbers=(*binding.numbers, tensor)) if self.is_number else binding

    @property
    def roots(self) -> frozenset[str]:
        return self.ends_at


@dataclass(frozen=True, eq=False)
class _Named(Pattern):
    inner: Pattern
    name: str

    def fit(self, tensor: Tensor, binding: Binding) -> Iterator[Binding]:
        for fitted in self.inner.fit(tensor, binding):
            yield from fitted.with_capture(self.name, tensor)

    @property
    def roots(self) -> frozenset[str]:
        return self.inner.roots

    @property
    def depth(self) -> int:
        return self.inner.depth


@dataclass(frozen=True, eq=False)
class _Optional(Pattern):
    inner: Pattern

    def fit(self, tensor: Tensor, binding: Binding) -> Iterator[Binding]:
        return self.inner.fit(tensor, binding)

    @property
    def depth(self) -> int:
        return self.inner.depth


@dataclass(frozen=True, eq=False)
class _Either(Pattern):
    first: Pattern
    second: Pattern

    def fit(self, tensor: Tensor, binding: Binding) -> Iterator[Binding]:
        yield from self.first.fit(tensor, binding)
        yield from self.second.fit(tensor, binding)

    @property
    def roots(self) -> frozenset[str]:
        return self.first.roots | self.second.roots

    @property
    def depth(self) -> int:
        return max(self.first.depth, self.second.depth)


@dataclass(frozen=True, eq=False)
class _Beside(Pattern):
    """The first pattern, and the second somewhere downstream of a tensor that the first captures."""

    first: Pattern
    second: Pattern

    def fit(self, tensor: Tensor, binding: Binding) -> Iterator[Binding]:
        for fitted in self.first.fit(tensor, binding):
            for other in self._downstream(fitted):
                for both in self.second.fit(other, fitted):
                    if not self._belongs_to(other, tensor, binding):
                        yield both

    def _downstream(self, fitted: Binding) -> Iterator[Tensor]:
        level = [each for each in fitted.captures.values() if each is not None and not each.is_weight]
        met = set(fitted.matched)
        for _ in range(self.second.depth):
            level = list(dict.fromkeys(out for each in level for reader in each.readers for out in reader.outputs))
            yield from (each for each in level if each not in met)
            met.update(level)

    def _belongs_to(self, other: Tensor, tensor: Tensor, binding: Binding) -> bool:
        """Branches that are alike fit either way round. Such a block is found once, at the branch that ends last."""
        return tensor.comes_before(other) and any(
            True for fitted in self.first.fit(other, binding) for _ in self.second.fit(tensor, fitted)
        )

    @property
    def roots(self) -> frozenset[str]:
        return self.first.roots


@dataclass(frozen=True, eq=False)
class _OpPattern(Pattern):
    op_types: frozenset[str]
    inputs: Sequence[Pattern]
    params: dict[str, Any]
    open_ended: bool

    @property
    def roots(self) -> frozenset[str]:
        return self.op_types

    @property
    def depth(self) -> int:
        return 1 + max((each.depth for each in self.inputs), default=0)

    def fit(self, tensor: Tensor, binding: Binding) -> Iterator[Binding]:
        if (op_type := tensor.op) not in self.op_types or not self._params_agree(tensor):
            return
        node = tensor.inner_node
        assert node is not None
        stated = (*binding.stated, *((node, name) for name in self.params)) if self.params else binding.stated
        for index, (pattern, value) in enumerate(zip(self.inputs, node.inputs, strict=False)):
            # Listing a parameter such as `axes` names it. In another domain, no schema may tell what an input is.
            is_parameter = value is not None and value.dtype == ir.DataType.INT64 and not isinstance(pattern, _Optional)
            if index and (is_parameter or node.domain):
                stated += ((node, index),)
        binding = Binding(binding.captures, (*binding.matched, tensor), stated, binding.numbers)
        if self.open_ended and not self.inputs:
            yield binding
            return
        operands = [tensor.input(index) for index in range(max(len(node.inputs), len(self.inputs)))]
        # Integer inputs past the listed ones are parameters, such as axes. Any other would be dropped unseen.
        extra = [operand for operand in operands[len(self.inputs) :] if operand is not None]
        if not self.open_ended and any(op_type in COMMUTATIVE or t.dtype != ir.DataType.INT64 for t in extra):
            return
        yield from self._fit_inputs(tensor, operands, 0, binding)
        if op_type in COMMUTATIVE and len(operands) == 2 and operands[0] != operands[1]:
            yield from self._fit_inputs(tensor, operands[::-1], 0, binding)

    def _params_agree(self, tensor: Tensor) -> bool:
        for name, wanted in self.params.items():
            found = tensor.param(name)
            if isinstance(wanted, float) and isinstance(found, float):
                if not rounds_to(found, wanted, ir.DataType.FLOAT):
                    return False
            elif found is UNKNOWN or found != (list(wanted) if isinstance(wanted, tuple) else wanted):
                return False
        return True

    def _fit_inputs(
        self, result: Tensor, operands: Sequence[Tensor | None], index: int, binding: Binding
    ) -> Iterator[Binding]:
        if index == len(self.inputs):
            yield binding
            return
        pattern, operand = self.inputs[index], operands[index]
        if operand is None:
            if isinstance(pattern, _Optional):
                yield from self._fit_inputs(result, operands, index + 1, binding)
            return
        leaf = pattern.inner if isinstance(pattern, _Named) else pattern
        if isinstance(leaf, _Leaf) and leaf.is_scalar and raises_rank(operand, result):
            return
        for fitted in pattern.fit(operand, binding):
            yield from self._fit_inputs(result, operands, index + 1, fitted)


def raises_rank(operand: Tensor, result: Tensor) -> bool:
    """Whether broadcasting this operand may add axes to the op's other inputs."""
    if operand.rank == 0:
        return False
    return operand.rank is None or all((other.rank or 0) < operand.rank for other in result.inputs if other != operand)

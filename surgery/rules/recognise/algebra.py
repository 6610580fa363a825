"""Read elementwise arithmetic as a polynomial, so that rules need not list orders and associations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from surgery.rewrite import Tensor, rounds_to
from surgery.rewrite.pattern import raises_rank

Monomial = frozenset[tuple[Tensor, int]]  # variables with their powers, which may be negative
Terms = dict[Monomial, float]
ONE: Monomial = frozenset()

ARITHMETIC = frozenset({"Add", "Sub", "Mul", "Div", "Neg", "Pow", "Reciprocal"})
_DEEPEST = 8
_MOST_TERMS = 12


def monomial(*variables: Tensor) -> Monomial:
    """The product of these variables, as a key of a polynomial."""
    return frozenset((variable, variables.count(variable)) for variable in variables)


@dataclass(frozen=True)
class Polynomial:
    terms: Terms
    parts: tuple[Tensor, ...]  # the results of the ops that were read, each after its inputs
    dtype: ir.DataType | None

    def __getitem__(self, key: Monomial) -> float:
        return self.terms.get(key, 0.0)

    def has_only(self, *keys: Monomial) -> bool:
        return set(self.terms) <= set(keys)

    def equals(self, wanted: Mapping[Monomial, float]) -> bool:
        return self.has_only(*wanted) and all(self.close(self[key], value) for key, value in wanted.items())

    def close(self, found: float, exact: float) -> bool:
        """Whether a coefficient is `exact`, to twice the type's rounding: it may be a product of two constants."""
        return rounds_to((found + exact) / 2, exact, self.dtype)


def polynomial(
    result: Tensor, is_variable: Callable[[Tensor], bool], *, through_casts: bool = False
) -> Polynomial | None:
    """`result` in terms of the variables and scalar constants, or None if it depends on anything else."""
    read: dict[Tensor, Terms | None] = {}
    parts: list[Tensor] = []

    def terms_of(tensor: Tensor, depth: int) -> Terms | None:
        if tensor not in read:
            read[tensor] = expand(tensor, depth)
        return read[tensor]

    def expand(tensor: Tensor, depth: int) -> Terms | None:
        if is_variable(tensor):
            return {monomial(tensor): 1.0}
        op_type = tensor.op
        transparent = is_no_op(tensor) or (through_casts and op_type == "Cast" and tensor.inputs[0].is_float)
        if depth > _DEEPEST or not tensor.is_float or not (transparent or op_type in ARITHMETIC):
            return None
        operands = []
        for operand in tensor.inputs:
            if (number := operand.scalar) is not None and not is_variable(operand):
                terms = None if raises_rank(operand, tensor) else {ONE: number}
            else:
                terms = terms_of(operand, depth + (not transparent))
            if terms is None:
                return None
            operands.append(terms)
        parts.append(tensor)
        return operands[0] if transparent else _combined(op_type, operands)

    found = terms_of(result, 0)
    return None if found is None else Polynomial(found, tuple(parts), result.dtype)


def over(result: Tensor, *variables: Tensor) -> Polynomial | None:
    """`result` as a polynomial in just these variables, or None if it depends on anything else."""
    return polynomial(result, variables.__contains__)


def is_no_op(tensor: Tensor) -> bool:
    op_type = tensor.op
    return op_type == "Identity" or (op_type == "Cast" and tensor.dtype == tensor.inputs[0].dtype is not None)


def past_no_ops(tensor: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The tensor before any Identity or same-type Cast, and the results of those."""
    parts: tuple[Tensor, ...] = ()
    while len(parts) < _DEEPEST and not tensor.is_constant and is_no_op(tensor):
        tensor, parts = tensor.inputs[0], (tensor, *parts)
    return tensor, parts


def operands_below(result: Tensor, depth: int, *, through_casts: bool = False) -> Iterator[Tensor]:
    """`result` and the computed tensors that arithmetic makes it from, nearest first."""
    level, seen = [result], {result}
    for _ in range(depth + 1):
        following = []
        for tensor in level:
            yield tensor
            if tensor.op in ARITHMETIC or is_no_op(tensor) or (through_casts and tensor.op == "Cast"):
                for operand in tensor.inputs:
                    if operand not in seen and not operand.is_weight:
                        seen.add(operand)
                        following.append(operand)
        level = following


def read_only_by(tensors: tuple[Tensor, ...], block: tuple[Tensor, ...]) -> bool:
    """Whether nothing outside the block reads these tensors."""
    nodes = {part.node for part in block} | {part.inner_node for part in block}
    return all(
        tensor.use_count <= 2 * len(block)
        and nodes.issuperset(tensor.value.consumers())
        and not (tensor.is_output and tensor.value.graph is block[-1].value.graph)
        for tensor in tensors
    )


def _combined(op_type: str, operands: list[Terms]) -> Terms | None:
    first, second = operands[0], operands[-1]
    match op_type:
        case "Add":
            return _sum(first, second, 1)
        case "Sub":
            return _sum(first, second, -1)
        case "Neg":
            return _sum({}, first, -1)
        case "Mul":
            return _product(first, second)
        case "Div":
            return _product(first, _power(second, -1))
        case "Reciprocal":
            return _power(first, -1)
    return _power(first, second[ONE]) if set(second) == {ONE} else None


def _sum(first: Terms, second: Terms, sign: int) -> Terms:
    total = dict(first)
    for key, value in second.items():
        total[key] = total.get(key, 0.0) + sign * value
    return {key: value for key, value in total.items() if value}


def _product(first: Terms | None, second: Terms | None) -> Terms | None:
    if first is None or second is None or len(first) * len(second) > _MOST_TERMS:
        return None
    total: Terms = {}
    for left, a in first.items():
        for right, b in second.items():
            powers = dict(left)
            for variable, power in right:
                if powers.get(variable, 0) * power < 0:  # x / x is not 1 where x is 0
                    return None
                powers[variable] = powers.get(variable, 0) + power
            total = _sum(total, {frozenset(powers.items()): a * b}, 1)
    return total


def _power(base: Terms, exponent: float) -> Terms | None:
    if exponent == -1 and len(base) == 1:
        ((key, value),) = base.items()
        return {frozenset((variable, -power) for variable, power in key): 1 / value} if value else None
    if exponent not in (1, 2, 3):
        return None
    return base if exponent == 1 else _product(base, _power(base, exponent - 1))

"""Arithmetic on sizes that are not known until run time.

A size is an int, or a polynomial over atoms in one canonical form, so `a == b` is a proof that two sizes agree
and `a != b` only means that we cannot tell. Inputs are taken to be non-empty, apart from a cache's length. That may
be 0, and so may a size that depends on data.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

_LONGEST_TEXT = 60
_ANONYMOUS = re.compile(r"_d\d+")


@dataclass(frozen=True, order=True, slots=True)
class _Atom:
    text: str
    least: float = field(compare=False)
    kind: str = field(default="symbol", compare=False)
    operands: tuple[Dim, ...] = field(default=(), compare=False)


_Terms = dict[tuple[_Atom, ...], int]


class Size(ir.SymbolicDim):
    """A dynamic size. It supports `+`, `-` and `*`; this module's functions do the rest."""

    __slots__ = ("terms",)

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        parts = (_term_text(atoms, terms[atoms]) for atoms in sorted(terms, key=lambda atoms: (not atoms, atoms)))
        super().__init__(" + ".join(parts).replace("+ -", "- "))

    def __add__(self, other: Any) -> Any:
        return _sum([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Any) -> Any:
        return _sum((tuple(sorted(a + b)), m * n) for a, m in self.terms.items() for b, n in _terms(other).items())

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + other * -1

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    __radd__ = __add__
    __rmul__ = __mul__


Dim = int | Size
Dims = tuple[Dim, ...]


def symbol(name: str, least: float = 1) -> Size:
    """The size that a model's input calls `name`."""
    plain = re.fullmatch(r"[^\W\d][\w.]*", name) and not _ANONYMOUS.fullmatch(name)
    return _of(_Atom(name if plain else f"{{{name}}}", least))


def unknown(key: str, least: float = 0) -> Size:
    """A size that equals no other, apart from the one with the same key."""
    return _of(_Atom(_digest(key), least))


def public_name(dim: Dim) -> str | None:
    """The name under which a file may state this size, if it is just one of the inputs' named sizes."""
    atom = _only_atom(dim)
    if atom is None or atom.kind != "symbol" or _ANONYMOUS.fullmatch(atom.text):
        return None
    return atom.text[1:-1] if atom.text.startswith("{") else atom.text


def least(dim: Dim) -> float:
    """A proven lower bound, which may be minus infinity."""
    if isinstance(dim, int):
        return dim
    total = 0.0
    for atoms, factor in dim.terms.items():
        if atoms and (factor < 0 or any(atom.least < 0 for atom in atoms)):
            return -math.inf
        total += factor * math.prod(atom.least for atom in atoms)
    return total


def estimate(dim: Dim, assumed: int) -> int:
    """A rough value, for comparing costs: each part that is not known counts as `assumed`."""
    return max(sum(factor * int(assumed ** len(atoms)) for atoms, factor in _terms(dim).items()), 0)


def symbols(dim: Dim) -> set[Size]:
    """The sizes that `dim` is computed from: those of the inputs, and any that depend on data."""
    found: set[Size] = set()
    for atom in {atom for atoms in _terms(dim) for atom in atoms}:
        found.update(*map(symbols, atom.operands), () if atom.operands else [_of(atom)])
    return found


def evaluate(dim: Dim, given: Mapping[Size, int]) -> int | None:
    """The number that `dim` is when its symbols have these values. None if they do not settle it."""
    total = 0
    for atoms, factor in _terms(dim).items():
        for atom in atoms:
            if (number := _evaluate_atom(atom, given)) is None:
                return None
            factor *= number
        total += factor
    return total


def _evaluate_atom(atom: _Atom, given: Mapping[Size, int]) -> int | None:
    if not atom.operands:
        return given.get(_of(atom))
    numbers = [number for operand in atom.operands if (number := evaluate(operand, given)) is not None]
    if len(numbers) < len(atom.operands):
        return None
    match atom.kind:
        case "floor":
            return numbers[0] // numbers[1] if numbers[1] else None
        case "windows":
            return numbers[0] // numbers[1] + 1 if numbers[0] >= 0 else None
        case "min":
            return min(numbers)
        case "max":
            return max(numbers)
    return 0 if 0 in numbers else max(numbers)  # a broadcast


def at_most(a: Dim, b: Dim) -> bool:
    """Whether `a <= b` is proven."""
    if least(b - a) >= 0:
        return True
    return any(at_most(part, b) for part in _operands(a, "min")) or any(
        at_most(a, part) for part in _operands(b, "max")
    )


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def minimum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return a
    return b if at_most(b, a) else _gathered("min", a, b, min(least(a), least(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_most(a, b):
        return b
    return a if at_most(b, a) else _gathered("max", a, b, max(least(a), least(b)))


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two broadcast to. Either of two different dynamic sizes may turn out to be the 1."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return maximum(a, b) if min(least(a), least(b)) >= 1 else _gathered("broadcast", a, b, 0)


def broadcast_shapes(*shapes: Sequence[Dim]) -> Dims:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            result[axis] = broadcast(result[axis], dim)
    return tuple(result)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` where the division provably leaves nothing over."""
    if b == 0:
        return None
    if a == b:
        return 1
    if isinstance(a, int) and isinstance(b, int):
        return None if a % b else a // b
    divisors, divisor = _leading(b)
    quotient: Dim = 0
    while a != 0:
        atoms, factor = _leading(a)
        left = list(atoms)
        for atom in divisors:
            if atom not in left:
                return None
            left.remove(atom)
        if factor % divisor:
            return None
        term = _sum([(tuple(left), factor // divisor)])
        quotient, a = quotient + term, a - term * b
    return quotient


def floor_divide(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if not isinstance(b, int) or b < 0:
        return _applied("floor", f"floor(({a})/({b}))", (a, b), 0 if min(least(a), least(b)) >= 0 else -math.inf)
    whole = _sum((atoms, factor // b) for atoms, factor in _terms(a).items())
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    offset = rest.terms.get((), 0)
    inner = _operands(rest - offset, "floor")
    if inner and isinstance(inner[1], int) and inner[1] > 0:  # strides compose, which keeps deep CNNs' sizes short
        return whole + floor_divide(inner[0] + offset * inner[1], inner[1] * b)
    top = f"({rest})" if len(rest.terms) > 1 else str(rest)
    bound = least(rest)
    result: Dim = whole + _applied("floor", f"floor({top}/{b})", (rest, b), bound // b if bound >= 0 else -math.inf)
    return result


def window_count(room: Dim, stride: int) -> Dim | None:
    """How many places a pool's window takes, given the padded input's size less the window's.

    Where the window does not fit, runtimes differ from the specification, and nothing is claimed.
    """
    if least(room) >= 0 or (stride == 1 and not isinstance(room, int)):
        count: Dim = floor_divide(room, stride) + 1
        return count
    return None if isinstance(room, int) else _applied("windows", f"windows({room}, {stride})", (room, stride), 0)


def _terms(dim: Any) -> _Terms:
    return dim.terms if isinstance(dim, Size) else {(): int(dim)}


def _sum(items: Iterable[tuple[tuple[_Atom, ...], int]]) -> Dim:
    terms: _Terms = {}
    for atoms, factor in items:
        terms[atoms] = terms.get(atoms, 0) + factor
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get((), 0)


def _leading(dim: Dim) -> tuple[tuple[_Atom, ...], int]:
    return max(_terms(dim).items(), key=lambda term: (len(term[0]), term[0]))


def _term_text(atoms: tuple[_Atom, ...], factor: int) -> str:
    names = "*".join(atom.text for atom in atoms)
    if not names:
        return str(factor)
    return {1: "", -1: "-"}.get(factor, f"{factor}*") + names


def _of(atom: _Atom) -> Size:
    return Size({(atom,): 1})


def _digest(key: str) -> str:
    return f"_d{int.from_bytes(hashlib.blake2b(key.encode(errors='replace'), digest_size=6).digest())}"


def _applied(kind: str, text: str, operands: tuple[Dim, ...], bound: float) -> Size:
    return _of(_Atom(text if len(text) <= _LONGEST_TEXT else _digest(text), bound, kind, operands))


def _gathered(kind: str, a: Dim, b: Dim, bound: float) -> Size:
    """Apply an operation for which order, grouping and repeats do not matter."""
    operands = tuple(sorted({*(_operands(a, kind) or [a]), *(_operands(b, kind) or [b])}, key=str))
    return _applied(kind, f"{kind}({', '.join(map(str, operands))})", operands, bound)


def _only_atom(dim: Dim) -> _Atom | None:
    if isinstance(dim, int) or len(dim.terms) != 1:
        return None
    ((atoms, factor),) = dim.terms.items()
    return atoms[0] if factor == 1 and len(atoms) == 1 else None


def _operands(dim: Dim, kind: str) -> tuple[Dim, ...]:
    atom = _only_atom(dim)
    return atom.operands if atom is not None and atom.kind == kind else ()

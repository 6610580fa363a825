"""Keys under which tensors are equal on every input, though other ops compute them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from onnx_ir import DataType

from surgery.graph import Size
from surgery.graph.ops import COMPARISONS, RESHAPES
from surgery.parity.align.spelling import is_copy
from surgery.run.program import Op, Program
from surgery.run.sketches import Sketches, digest

_HOLD_ANY_SIZE = (DataType.INT64, DataType.INT32)
_SET_ZERO_APART = COMPARISONS | {"Min", "Max", "Clip"}


class _UnknownSizeError(Exception):
    """A size is not that of any tensor which both programs have."""


class Proofs:
    """Follows one program in running order, as its tensors get their classes."""

    def __init__(self, program: Program, sketches: Sketches | None, classes: Mapping[str, int]) -> None:
        self.program, self.sketches, self.classes = program, sketches, classes
        self._origins: dict[str, Hashable] = {}  # a dynamic size: the class and axis that it first appears on
        self._keys: dict[Size, Hashable] = {}
        self._doubted: set[str] = set()

    def learn(self, names: Iterable[str]) -> None:
        """Take in tensors that have their class. A size goes by where it first appears, since its name may differ."""
        for name in names:
            for axis, dim in enumerate(self.program.shapes.get(name) or ()):
                if isinstance(dim, Size) and name in self.classes:
                    self._origins.setdefault(dim.value or "", (self.classes[name], axis))

    def keys(self, op: Op, name: str) -> list[Hashable]:
        """Keys for one of an op's results: a constant, the same sizes, or the same elements in the same shape."""
        program, keys = self.program, list[Hashable]()
        content = None if self._doubts(op) else program.contents.get(name)
        if self.sketches and name not in program.varying and (seen := self.sketches.digests.get(name)):
            keys.append(("constant", next(iter(seen.values()))))
        elif content is not None and content.dtype != object:
            keys.append(("constant", digest(content)))
        elif (
            content is not None and program.dtypes.get(name) in _HOLD_ANY_SIZE and (sizes := self._sizes(content.flat))
        ):
            keys.append(("sizes", program.dtypes[name], content.shape, sizes))
        reshapes = op.kind in RESHAPES and not op.domain and name in program.shapes and op.inputs[0] in self.classes
        if reshapes and name not in self._doubted and (shape := self._sizes(program.shapes[name])) is not None:
            keys.append(("reshaped", self.classes[op.inputs[0]], shape))
        return keys

    def changes_nothing(self, op: Op) -> bool:
        """Whether an op gives its input back: an Identity, or a reshape to the shape that the input has."""
        if is_copy(op):
            return True
        if op.kind not in RESHAPES or op.domain or op.outputs[0] in self._doubted:
            return False
        old, new = (self.program.dims(name) for name in (op.inputs[0], op.outputs[0]))
        return old is not None and None not in old and old == new

    def _doubts(self, op: Op) -> bool:
        """Whether what is proven of an op's result takes a size to be at least 1. An input may yet be empty."""
        contents = self.program.contents
        if op.kind in _SET_ZERO_APART and op.outputs[0] in contents:
            operands = [contents.get(name, self.program.constant(name)) for name in op.inputs if name]
            elements = [element for operand in operands if operand is not None for element in operand.flat]
            numbers = [element for element in elements if not isinstance(element, Size)]
            if len(numbers) < len(elements) and np.isin(numbers, (0, 1)).any():
                self._doubted.update(op.outputs)
        if not self._doubted.isdisjoint(op.inputs) and (op.outputs[0] in contents or op.kind in RESHAPES):
            self._doubted.update(op.outputs)
        return op.outputs[0] in self._doubted

    def _sizes(self, dims: Any) -> Hashable:
        try:
            return tuple(map(self._size, dims))
        except _UnknownSizeError:
            return None

    def _size(self, dim: Any) -> Hashable:
        if isinstance(dim, int | np.integer):
            return int(dim)
        if not isinstance(dim, Size):
            raise _UnknownSizeError
        if dim not in self._keys:
            terms = dim.terms.items()
            self._keys[dim] = frozenset((frozenset(Counter(map(self._atom, atoms)).items()), n) for atoms, n in terms)
        return self._keys[dim]

    def _atom(self, atom: Any) -> Hashable:
        if atom.operands:
            operands = tuple(map(self._size, atom.operands))
            return atom.kind, operands if atom.kind == "floor" else frozenset(operands)
        if atom.text not in self._origins:
            raise _UnknownSizeError
        return self._origins[atom.text]

"""Find numbers in arithmetic that may be an old size, as in a mean that was exported as a sum over 128."""

import math
from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.reshape.choices import Suspect
from surgery.edits.reshape.resizing import Resizing
from surgery.graph import Dim, ops, sizes
from surgery.graph.write import NodeWriter

Count = tuple[int, Dim]  # a number of elements: old and new
_SCALING = ops.names("Mul Div Mod")
_BOUNDING = ops.names("Clip Min Sub")
_ALONG_ONE_AXIS = ops.names("ArgMax ArgMin CumSum TopK")
_CARRYING = ops.ELEMENTWISE | ops.RESHAPES | ops.REDUCTIONS | {"Transpose"}
_TELLING_SIZE = 33  # a smaller number is too common a constant to mean anything alone
_PIXEL_MAX = 255


class Divisors:
    """Follows, in graph order, how many elements went into each sum, product or position along a changed axis."""

    def __init__(self, resizing: Resizing, inputs: Collection[ir.Value]) -> None:
        self._resizing = resizing
        self._counts: dict[ir.Value, set[Count]] = {}
        changed = (pair for value in inputs for pair in resizing.changed_in_sample(value).values())
        self._input_sizes = {pair for pair in changed if pair[0] >= _TELLING_SIZE}

    def note(self, node: ir.Node) -> None:
        # As in the old graph, since a number that was just made to follow the size is no longer a constant.
        olds = {value: self._resizing.old.get(value.name) for value in node.inputs if value is not None}
        data = [
            value for value, old in olds.items() if old and graph.content(old) is None and graph.constant(old) is None
        ]
        carried: set[Count] = set()
        if node.op_type in _CARRYING and all(value in self._counts for value in data):
            carried = carried.union(*(self._counts[value] for value in data))
        own = self._counted_by(node, node.inputs[0]) if node.inputs else set()
        if counts := carried | own | {(a * c, b * d) for a, b in carried for c, d in own}:
            self._counts.update(dict.fromkeys(node.outputs, counts))

    def _counted_by(self, node: ir.Node, data: ir.Value | None) -> set[Count]:
        old, new, inside = self._resizing.was(data), graph.dims(data), self._resizing.changed_in_sample(data)
        if not inside or old is None or new is None or node.domain:
            return set()
        groups: list[Collection[int]] = []
        if node.op_type in ops.REDUCTIONS and (axes := graph.param(node, "axes")) is not graph.UNKNOWN:
            groups = [axes or range(len(old))]
        elif node.op_type in _ALONG_ONE_AXIS and isinstance(axis := graph.param(node, "axis"), int):
            groups = [[axis]]
        elif node.op_type in ("MatMul", "Gemm") and len(old) - 1 in inside:
            batch = self._resizing.changed(data).keys() - inside.keys()
            # A Gram matrix is divided by any of these.
            groups = [range(first, len(old)) for first in range(max(batch, default=-1) + 1, len(old))]
        elif node.op_type == "Einsum":
            kept = self._resizing.changed_in_sample(node.outputs[0]).values()
            summed = [axis for axis, pair in inside.items() if pair not in kept]
            groups = [summed, range(len(old))] if summed else []
        reached = [group for group in groups if any(axis % len(old) in inside for axis in group)]
        pairs = [tuple(sizes.product(shape[axis] for axis in group) for shape in (old, new)) for group in reached]
        return {(was, now) for was, now in pairs if isinstance(was, int) and was != now}

    def suspects(self, node: ir.Node, *, past_weights: bool) -> Iterator[Suspect]:
        """`past_weights` says that the node works on what the model computed, where a size may be a coordinate."""
        if node.op_type not in _SCALING | _BOUNDING:
            return
        counts: set[Count] = set()
        if node.op_type in _SCALING:
            sums = [reader for reader in node.outputs[0].consumers() if reader.op_type == "ReduceSum"]
            counts = counts.union(
                *(self._counts.get(value, ()) for value in node.inputs if value is not None),
                *(self._counted_by(reader, node.outputs[0]) for reader in sums),
            )
        forms = [(count, less, power) for count in counts for less in (0, 1) for power in (1, -1, 0.5, -0.5)]
        if past_weights:
            powers = (1, -1) if node.op_type in _SCALING else (1,)
            forms += [
                (n, less, p) for n in self._input_sizes for less in (0, 1) for p in powers if n[0] - less != _PIXEL_MAX
            ]
        for slot, value in enumerate(node.inputs):
            if not (numbers := self._resizing.baked(value)) or not all(isinstance(x, int | float) for x in numbers):
                continue
            assert value is not None
            close = partial(math.isclose, rel_tol=1e-3 if value.dtype == ir.DataType.FLOAT16 else 1e-6)
            fits = [
                {
                    (n, less, power)
                    for n, less, power in forms
                    if n[0] - less > 1 and close(number, (n[0] - less) ** power)
                }
                for number in map(float, numbers)  # type: ignore[arg-type]
            ]
            shown = ", ".join(f"{number:.6g}" for number in numbers[:4])
            if all(fits):
                found = set().union(*fits)
                mend = partial(self._follow, node, slot, *min(found, key=str)) if len(found) == 1 else None
                yield Suspect(
                    f"has the constant {shown}, which may come from the old size {min(n[0] for n, _, _ in found)}", mend
                )
            elif len(numbers) == 1 and (
                n := next((n for n, _ in counts if n > 2 and close(float(shown), n / (n - 1), rel_tol=1e-5)), 0)
            ):
                yield Suspect(f"has the constant {shown}, which may be {n} / {n - 1} for the old size", None)

    def _follow(self, node: ir.Node, slot: int, count: Count, less: int, power: float, write: NodeWriter) -> None:
        old = node.inputs[slot]
        content = graph.content(old)
        assert old is not None and old.dtype is not None and content is not None
        if isinstance(size := count[1], int):
            with np.errstate(divide="ignore"):
                new = write.constant(np.full(content.shape, np.float64(size - less) ** power), old.dtype)
        else:
            new = write.op("Squeeze", self._resizing.size(write, node, size), axes=[0])
            new = write.op("Sub", new, less) if less else new
            if power != 1:
                new = write.op("Pow", write.op("Cast", new, to=ir.DataType.FLOAT), float(power))
            new = new if new.dtype == old.dtype else write.op("Cast", new, to=old.dtype)
            new = write.op("Expand", new, write.constant(content.shape)) if content.ndim else new
        node.replace_input_with(slot, new)

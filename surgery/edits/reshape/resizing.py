"""A graph at its new input sizes beside the same graph at the old ones, and a way to write any of the new sizes."""

from collections.abc import Collection, Sequence

import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.graph import Dim, Dims, sizes
from surgery.graph.write import NodeWriter

Factor = tuple[Dim, Dim]  # an axis or a part of one: its old size and its new one


class Resizing:
    def __init__(self, old: ir.Graph, batches: Collection[Factor]) -> None:
        self.old_graph, self.batches = old, batches
        self.old = {value.name: value for value in graph.all_values(old)}
        self.holders: dict[Dim, tuple[ir.Value, int]] = {}  # for each dynamic size, a tensor in scope that has it

    def was(self, value: ir.Value | None) -> Dims | None:
        return None if value is None else graph.dims(self.old.get(value.name))

    def changed(self, value: ir.Value | None) -> dict[int, Factor]:
        """The axes whose size the new shape has changed."""
        old, new = self.was(value), graph.dims(value)
        if old is None or new is None or len(old) != len(new):
            return {}
        return {axis: pair for axis, pair in enumerate(zip(old, new, strict=True)) if pair[0] != pair[1]}

    def changed_in_sample(self, value: ir.Value | None) -> dict[int, tuple[int, Dim]]:
        """The axes that had a fixed size and changed for another reason than the batch."""
        return {
            axis: (old, new)
            for axis, (old, new) in self.changed(value).items()
            if isinstance(old, int) and not self._is_batch(old, new)
        }

    def _is_batch(self, old: int, new: Dim) -> bool:
        if isinstance(new, int):  # here equal ratios may be chance
            return (old, new) in self.batches
        return any(new * was == old * now for was, now in self.batches)

    def baked(self, value: ir.Value | None) -> list[Dim] | None:
        """The sizes in a tensor if they are the same as in the old model, and so do not follow the inputs."""
        now, was = graph.content(value), graph.content(self.old.get(value.name) if value else None)
        return None if now is None or was is None or now.tolist() != was.tolist() else list(now.reshape(-1).tolist())

    def vector(self, write: NodeWriter, node: ir.Node, entries: Sequence[Dim | ir.Value]) -> ir.Value:
        """An int64 tensor of these sizes, for `node` to read."""
        if all(isinstance(dim, int) for dim in entries):
            return write.constant(entries)
        parts = [dim if isinstance(dim, ir.Value) else self.size(write, node, dim) for dim in entries]
        return parts[0] if len(parts) == 1 else write.op("Concat", *parts, axis=0)

    def size(self, write: NodeWriter, node: ir.Node, dim: Dim) -> ir.Value:
        """One size as an int64 tensor of shape [1]."""
        if isinstance(dim, int):
            return write.constant([dim])
        if dim in self.holders:
            value, axis = self.holders[dim]
            return write.op("Gather", write.op("Shape", value), write.constant([axis]))
        for held in self.holders:
            if (rest := sizes.exact_quotient(dim, held)) is not None:
                return write.op("Mul", self.size(write, node, held), self.size(write, node, rest))
        raise SurgeryError(f"{node.op_type} {node.name!r} is in the way: it needs a size that no tensor there has.")

    def scaled(self, write: NodeWriter, node: ir.Node, dim: Dim, times: int, over: int) -> Dim | ir.Value:
        """`dim * times / over`, rounded down."""
        if isinstance(dim, int) or times % over == 0:
            return sizes.floor_divide(dim * times, over)
        return write.op("Div", self.size(write, node, dim * times), write.constant([over]))

"""Rewrite the constants in which an exporter baked a size that is now another one, or dynamic.

The new model is compared with the old one, node by node. Where a tensor's size has changed and a reader's constant
still holds the old one, that constant is updated. Which axis a size lands on after a Reshape can be ambiguous when
it was 1, so the result is always checked by running it. Numbers that may also be meant are left to `suspects.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.reshape.axes import is_batch
from surgery.edits.reshape.choices import Choices
from surgery.edits.reshape.resizing import Factor, Resizing
from surgery.edits.reshape.suspects import SuspectFinder
from surgery.graph import Dim, Dims, ops, sizes
from surgery.graph.schema import signature_of
from surgery.graph.shapes.inference import Inference, infer_inputs
from surgery.graph.write import NodeWriter, drop_unread, names_in, set_inputs
from surgery.rewrite.functions import variant

_BROADCASTS = ops.BROADCASTING | {"MatMul"}


@dataclass
class Update:
    """The state that the main graph shares with the function bodies that it calls, and the result."""

    choices: Choices
    batches: list[Factor]
    factors: dict[Factor, list[Factor]]  # what the batch and each merged axis are made of, outermost first
    nodes: list[ir.Node] = field(default_factory=list)  # that were changed
    hidden: bool = False  # whether changed sizes were merged into an axis that kept its size


def update_sizes(old: ir.Model, new: ir.Model, taken: set[str], choices: Choices) -> Update:
    """Update the constants of `new`, a copy of `old` with other input shapes."""
    infer_inputs(new)
    shapes = [
        (graph.dims(a) or (), graph.dims(b) or ()) for a, b in zip(old.graph.inputs, new.graph.inputs, strict=True)
    ]
    factors = {(was[0], now[0]): [(was[0], now[0])] for was, now in shapes if was and now and was[0] != now[0]}
    batches: list[Factor] = [
        (before, after)
        for was, now in shapes
        for axis, (before, after) in enumerate(zip(was, now, strict=False))
        if isinstance(before, int) and before != after and is_batch(axis, len(now), before, sizes.public_name(after))
        if before == 1 or sizes.public_name(after)  # a longer first axis with no name may as well be time
    ]
    update = Update(choices, batches, factors)
    update.nodes = _SizeUpdater(old, new, old.graph, new.graph, taken, update).graph(new.graph, {})
    return update


class _SizeUpdater:
    def __init__(
        self,
        old: ir.Model,
        new: ir.Model,
        old_body: ir.Graph,
        body: ir.Graph,
        taken: set[str],
        update: Update,
        call: ir.Node | None = None,
    ) -> None:
        """`call` is the node of the model that stands for a function's body in the user's choices."""
        self.old_model, self.model, self.taken, self.update, self.call = old, new, taken, update, call
        self.old_nodes = {node.name: node for node in graph.all_nodes(old_body)}
        self.factors = update.factors
        self.inference = Inference(new.opset_imports, new.functions)
        self.resizing = Resizing(old_body, update.batches)
        self.suspects = SuspectFinder(self.resizing, body.inputs, in_function=call is not None)

    def graph(self, body: ir.Graph, outer: Mapping[Dim, tuple[ir.Value, int]]) -> list[ir.Node]:
        holders, updated = dict(outer), []
        self._note(holders, body.inputs)
        for node in list(body):
            if node.graph is None:
                continue
            self.resizing.holders, was_read = holders, graph.reads(node)
            self.inference.node(node)
            inner = [each for nested in graph.subgraphs(node) for each in self.graph(nested, holders)]
            if inner or self._mend(node):
                updated += inner or [node]
                self.inference.node(node)
                drop_unread(was_read)
                holders = {size: held for size, held in holders.items() if held[0].graph is not None}
            self.suspects.note(node)
            self._note(holders, [value for value in node.outputs if value.dtype != ir.DataType.INT64])
            for value in node.outputs if node.op_type in ("Flatten", "Reshape") else ():
                self.update.hidden |= bool(self.resizing.changed(node.inputs[0])) and not self.resizing.changed(value)
        return updated

    def _mend(self, node: ir.Node) -> bool:
        write = NodeWriter(self.model, node, node.outputs[0].name or "", self.taken)
        suspects = self.suspects.of(node)
        mended = any(map(self.resizing.changed, node.inputs)) and self._update(write, node)
        for suspect in () if mended and node.op_type == "Reshape" else suspects:
            if self.update.choices.follows(self.call or node, suspect) and suspect.mend is not None:
                suspect.mend(write)
                mended = True
        return mended

    def _note(self, holders: dict[Dim, tuple[ir.Value, int]], values: Sequence[ir.Value]) -> None:
        for value in values:
            for axis, dim in enumerate(graph.dims(value) or ()):
                if not isinstance(dim, int):
                    holders.setdefault(dim, (value, axis))

    def _update(self, write: NodeWriter, node: ir.Node) -> bool:
        """Mend what cannot work at the new sizes as it is."""
        if (function := self.model.functions.get(node.op_identifier())) is not None:
            return self._call(node, function)
        match "" if node.domain else node.op_type:
            case "Reshape":
                return self._reshape(write, node)
            case "Expand":
                return self._expand(write, node)
            case "Gather" | "GatherND":
                return self._rows(write, node)
            case "Concat":
                return self._join(write, node, graph.param(node, "axis"))
            case name if name in ops.RECURRENT:
                return self._states(write, node)
            case name if name in _BROADCASTS:
                return self._broadcast(write, node)
        return False

    def _call(self, node: ir.Node, function: ir.Function) -> bool:
        old = self.old_nodes[node.name]
        before = Inference(self.old_model.opset_imports, self.old_model.functions).body_of_call(old, function)
        body = self.inference.body_of_call(node, function)
        inside = _SizeUpdater(self.old_model, self.model, before, body, names_in(body), self.update, self.call or node)
        inside.inference = self.inference.inside(node, function)
        if not inside.graph(body, {}):
            return False
        node.op_type = variant(self.model, function, body, function.name).name
        node.attributes.clear()
        return True

    def _reshape(self, write: NodeWriter, node: ir.Node) -> bool:
        x, result = node.inputs[0], self.resizing.was(node.outputs[0])
        target = graph.content(node.inputs[1]) if len(node.inputs) > 1 else None
        old, new = self.resizing.was(x), graph.dims(x)
        if x is None or target is None or result is None or old is None or new is None or not self.resizing.changed(x):
            return False
        parts = [part for pair in zip(old, new, strict=True) for part in self.factors.get(pair, [pair])]
        placed = _regrouped(parts, result, target.tolist().index(-1) if -1 in target.tolist() else None)
        have, follows = graph.dims(node.outputs[0]), self.resizing.baked(node.inputs[1]) is None
        if placed is None:
            return False
        want = tuple(sizes.product(size for _, size in axis) for axis in placed)
        for axis, pair in zip(placed, zip(result, want, strict=True), strict=True):
            if pair[0] != pair[1] and len(axis) > 1:
                self.factors.setdefault(pair, axis)
        if have == want or (follows and have is not None and sizes.product(have) == sizes.product(new)):
            return False
        entries: list[Dim] = [0 if not isinstance(d, int) and new[i : i + 1] == (d,) else d for i, d in enumerate(want)]
        if dynamic := [axis for axis, dim in enumerate(entries) if not isinstance(dim, int)]:
            entries[next((axis for axis in dynamic if want[axis] not in self.resizing.holders), dynamic[-1])] = -1
        if 0 in entries and 0 not in want:
            node.attributes.pop("allowzero", None)
        node.replace_input_with(1, self.resizing.vector(write, node, entries))
        return True

    def _expand(self, write: NodeWriter, node: ir.Node) -> bool:
        target, rank = self.resizing.baked(node.inputs[1]), len(graph.dims(node.inputs[0]) or ())
        if target is None:
            return False
        olds = {axis - rank + len(target): old for axis, (old, _) in self.resizing.changed(node.inputs[0]).items()}
        entries = [1 if olds.get(axis) == dim else dim for axis, dim in enumerate(target)]
        if entries != target:
            node.replace_input_with(1, self.resizing.vector(write, node, entries))
        return entries != target

    def _rows(self, write: NodeWriter, node: ir.Node) -> bool:
        """Turn fixed indices into a batch of one, as in `mask[batch, position]`, into indices into each sample."""
        indices, rows = graph.constant(node.inputs[1]), self.resizing.changed(node.inputs[0]).get(0)
        if indices is None or rows is None or graph.param(node, "axis", 0) or graph.param(node, "batch_dims", 0):
            return False
        count, rank = sizes.exact_quotient(rows[1], rows[0]), len(indices.shape)
        if count is None or (1, count) not in self.factors or not isinstance(rows[0], int):
            return False
        if rank < 2 or indices.shape[0] != 1 or indices.dtype != ir.DataType.INT64 or (indices.numpy() < 0).any():
            return False
        step = [rows[0], *[0] * (indices.shape.numpy()[-1] - 1 if node.op_type == "GatherND" else 0)]
        end = write.op("Squeeze", self.resizing.size(write, node, count), axes=[0])
        samples = write.op("Range", write.constant(0), end, write.constant(1))
        offsets = write.op("Mul", write.op("Unsqueeze", samples, axes=list(range(1, rank))), write.constant(step))
        node.replace_input_with(1, write.op("Add", node.inputs[1], offsets))
        return True

    def _join(self, write: NodeWriter, node: ir.Node, along: int) -> bool:
        rank = len(graph.dims(node.outputs[0]) or (1,))
        changed = {axis: pair for value in node.inputs for axis, pair in self.resizing.changed(value).items()}
        changed.pop(along % rank, None)
        return any([self._stretch(write, node, slot, changed) for slot in range(len(node.inputs))])  # noqa: C419

    def _states(self, write: NodeWriter, node: ir.Node) -> bool:
        axis, known = 0 if graph.param(node, "layout", 0) else 1, signature_of(node)
        if known is None or (batch := self.resizing.changed(node.inputs[0]).get(axis)) is None:
            return False
        axes = {"sequence_lens": 0, "initial_h": axis, "initial_c": axis}
        slots = [(slot, axes[name]) for slot, name in enumerate(known.inputs[: len(node.inputs)]) if name in axes]
        return any([self._stretch(write, node, slot, {axis: batch}) for slot, axis in slots])  # noqa: C419

    def _broadcast(self, write: NodeWriter, node: ir.Node) -> bool:
        """A constant that repeats one sample for each of the old batch becomes that sample."""
        last = -2 if node.op_type == "MatMul" else 0
        changed = {
            axis - len(graph.dims(value) or ()): pair
            for value in node.inputs
            for axis, pair in self.resizing.changed(value).items()
        }
        operands = list(node.inputs)
        for slot, value in enumerate(operands):
            shape = graph.dims(value) or ()
            for axis, (old, _) in changed.items():
                if value is not None and -len(shape) <= axis < last and shape[axis] == old != 1:
                    operands[slot] = value = self._one(write, value, axis) or value
        if updated := operands != list(node.inputs):
            set_inputs(node, operands)
        return updated

    def _stretch(self, write: NodeWriter, node: ir.Node, slot: int, changed: Mapping[int, Factor]) -> bool:
        """Repeat an input that still has the old size, as a class token has."""
        value, shape = node.inputs[slot], graph.dims(node.inputs[slot]) or ()
        stale = {axis: new for axis, (old, new) in changed.items() if shape[axis : axis + 1] == (old,)}
        for axis in stale:
            value = value if value is None or shape[axis] == 1 else self._one(write, value, axis)
        if value is None or not stale:
            return False
        repeats = self.resizing.vector(write, node, [stale.get(axis, 1) for axis in range(len(shape))])
        node.replace_input_with(slot, write.op("Expand", value, repeats))
        return True

    def _one(self, write: NodeWriter, value: ir.Value, axis: int) -> ir.Value | None:
        """One slice of a tensor that is provably the same all along an axis."""
        node, data = value.producer(), graph.constant(value)
        if data is not None:
            first = np.take(data.numpy(), [0], axis)
            return write.constant(first, data.dtype) if (first == data.numpy()).all() else None
        if node is None or node.domain or node.op_type not in ("Expand", "ConstantOfShape"):
            return None
        source, rank = graph.dims(node.inputs[0]), len(graph.dims(value) or ())
        behind = axis % rank - rank
        if node.op_type == "Expand" and (source is None or (len(source) >= -behind and source[behind] != 1)):
            return None
        return write.op("Slice", value, starts=[0], ends=[1], axes=[axis % rank])


def _regrouped(parts: Sequence[Factor], result: Dims, open_axis: int | None) -> list[list[Factor]] | None:
    """What each axis of a Reshape's old `result` is made of, given the factors of its input in order."""
    starts = [sizes.product(result[:axis]) for axis in range(len(result))]
    moved: list[list[tuple[Dim, Factor]]] = [[] for _ in result]
    for index, (old, new) in enumerate(parts):
        if old == new:
            continue
        start, fits = sizes.product(size for size, _ in parts[:index]), []
        for axis, dim in enumerate(result):
            outer = sizes.exact_quotient(start, starts[axis])
            if outer is not None and sizes.exact_quotient(dim, outer * old) is not None:
                fits.append((axis, outer))
        if not fits:
            return None
        alone = [fit for fit in fits if result[fit[0]] == old and not moved[fit[0]]]
        inner = [fit for fit in fits if fit[0] < len(result) - 1]  # the last axis usually holds the features
        axis, outer = (alone or [fit for fit in fits if fit[0] == open_axis] or inner[-1:] or fits)[0]
        moved[axis].append((outer, (old, new)))
    return [_filled(dim, factors) for dim, factors in zip(result, moved, strict=True)]


def _filled(dim: Dim, moved: Sequence[tuple[Dim, Factor]]) -> list[Factor]:
    """An axis's changed factors, with the unchanged ones between them."""
    factors: list[Factor] = []
    reached: Dim = 1
    for start, factor in (*moved, (dim, (1, 1))):
        gap = sizes.exact_quotient(start, reached) or 1
        factors += [pair for pair in ((gap, gap), factor) if pair != (1, 1)]
        reached = start * factor[0]
    return factors

"""Tell a Resize or Expand to a size that was baked in from one to a size that is meant."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import onnx_ir as ir

from surgery import graph
from surgery.edits.reshape.choices import Certainty, Suspect
from surgery.edits.reshape.resizing import Resizing
from surgery.graph import Dim, ops
from surgery.graph.schema import named_input
from surgery.graph.write import NodeWriter

_KEEPING = ops.names("ArgMax Squeeze Transpose Unsqueeze") | ops.UNARY  # the picture's size, if not its rank
Scaled = tuple[Dim, int, int]  # a size, times a number, over another


class Targets:
    """Notes, in graph order, what each old size of each axis has become."""

    def __init__(self, resizing: Resizing, inputs: Collection[ir.Value]) -> None:
        self._resizing = resizing
        self._seen: dict[tuple[int, int, int], Dim] = {}  # by rank, axis and old size
        self._input_sizes = {pair for value in inputs for pair in resizing.changed_in_sample(value).values()}
        # The old tensors that a changed input reaches without passing a Resize that sets their size.
        self._direct = {value.name for value in inputs if resizing.changed_in_sample(value)}
        for node in graph.all_nodes(resizing.old_graph):
            sets_size = node.op_type in ops.SHAPE_READERS or graph.content(named_input(node, "sizes")) is not None
            if not sets_size and any(value.name in self._direct for value in graph.reads(node)):
                self._direct.update(value.name for value in node.outputs)
        self.note(inputs)

    def note(self, values: Collection[ir.Value]) -> None:
        for value in values:
            for axis, (old, new) in self._resizing.changed_in_sample(value).items():
                self._seen[len(graph.dims(value) or ()), axis, old] = new

    def resize(self, node: ir.Node, *, past_weights: bool, reached: bool) -> Iterator[Suspect]:
        """`reached` says that the node's input is computed from a tensor whose size within a sample has changed."""
        resizing, data, given = self._resizing, node.inputs[0], named_input(node, "sizes")
        now, was = graph.content(given), graph.content(resizing.old.get(given.name) if given else None)
        if now is None or was is None or (shape := resizing.was(data)) is None or now.shape != was.shape:
            return
        axes = [axis % len(shape) for axis in graph.param(node, "axes") or range(len(shape))]
        baked = {
            axis: size
            for axis, size, old in zip(axes, now.tolist(), was.tolist(), strict=False)
            if size == old and isinstance(size, int)
        }
        changed, inside = resizing.changed(data), resizing.changed_in_sample(data)
        passed = {
            axis: (new, 1, 1)
            for axis, (old, new) in changed.items()
            if baked.get(axis) == old and (axis not in inside or axis < min(2, len(shape) - 2))
        }
        if passed:
            yield Suspect("keeps the size of an axis", partial(self._follow, node, axes, passed), Certainty.SURE, True)
        wanted: dict[int, Scaled] = {}
        for axis in (axis for axis in baked if axis not in passed and reached):
            old, new = inside.get(axis, (0, 0))
            if (
                old != baked[axis]
                and (seen := self._seen.get((len(shape), axis, baked[axis]))) is not None
                and (old or axis > 1)
            ):
                wanted[axis] = seen, 1, 1
            elif old:
                wanted[axis] = new, baked[axis], old
        if wanted:
            size = " x ".join(str(baked[axis]) for axis in wanted)
            ratios = [baked[axis] / inside[axis][0] if axis in inside else 0.5 for axis in wanted]
            matched = all(over == 1 for _, _, over in wanted.values())
            judged = self._judge(node, list(wanted), ratios, matched=matched, past_weights=past_weights)
            yield Suspect(f"resizes to {size}, whatever its input", partial(self._follow, node, axes, wanted), *judged)

    def _judge(
        self, node: ir.Node, axes: Sequence[int], ratios: Sequence[float], *, matched: bool, past_weights: bool
    ) -> tuple[Certainty, bool]:
        """How sure we are, and whether it follows. `matched` says that another changed tensor had the target size."""
        joins, is_returned = self._fate(node, axes)
        multiple = all(ratio.is_integer() for ratio in ratios)
        if joins:
            return Certainty.LIKELY, True
        if not past_weights:  # preprocessing, unless it enlarges a picture for a model that returns one
            enlarges = multiple and min(ratios) > 1 and is_returned
            return Certainty.UNKNOWN if multiple and not enlarges else Certainty.LIKELY, multiple
        if multiple:
            return Certainty.LIKELY, True
        return Certainty.UNKNOWN if matched or is_returned else Certainty.LIKELY, False

    def _fate(self, node: ir.Node, axes: Sequence[int]) -> tuple[bool, bool]:
        """Whether the result's old size is joined with one that follows the input, and whether an output has it."""
        start = self._resizing.old[node.outputs[0].name]
        shape = graph.dims(start) or ()

        def has_size(value: ir.Value) -> bool:
            other = graph.dims(value) or ()
            return len(other) == len(shape) > max(axes) and all(other[axis] == shape[axis] for axis in axes)

        found, pending, joins = {start}, [start], False
        while pending:
            for reader in pending.pop().consumers():
                if reader.op_type in ops.BROADCASTING or reader.op_type == "Concat":
                    others = (value for value in reader.inputs if value is not None and value not in found)
                    joins |= any(has_size(value) and value.name in self._direct for value in others)
                new = [
                    value
                    for value in reader.outputs
                    if value not in found and (has_size(value) or reader.op_type in _KEEPING)
                ]
                found.update(new)
                pending += new
        return joins, any(value.is_graph_output() for value in found)

    def _follow(self, node: ir.Node, axes: Sequence[int], wanted: Mapping[int, Scaled], write: NodeWriter) -> None:
        target = graph.content(node.inputs[3])
        assert target is not None
        entries = [
            self._resizing.scaled(write, node, *wanted[axis]) if axis in wanted else size
            for axis, size in zip(axes, target.tolist(), strict=True)
        ]
        node.replace_input_with(3, self._resizing.vector(write, node, entries))

    def repeats(self, node: ir.Node) -> Iterator[Suspect]:
        """An Expand or Tile that repeats one element as often as an input's axis was long."""
        resizing, shape = self._resizing, graph.dims(node.inputs[0])
        if shape is None or (target := resizing.baked(node.inputs[1])) is None:
            return
        own = {old for old, _ in resizing.changed_in_sample(node.inputs[0]).values()}
        source = [*[1] * len(target), *shape][len(shape) :]
        news = {
            axis: options
            for axis, size in enumerate(target)
            if source[axis] == 1 and size not in own
            if (options := [new for old, new in self._input_sizes if old == size and old > 2])
        }

        def mend(write: NodeWriter) -> None:
            now = graph.content(node.inputs[1])
            assert now is not None
            entries = [news[axis][0] if axis in news else size for axis, size in enumerate(now.tolist())]
            node.replace_input_with(1, resizing.vector(write, node, entries))

        if news:
            what = f"repeats its input {target[min(news)]} times, which was the size of an input's axis"
            yield Suspect(what, mend if all(len(options) == 1 for options in news.values()) else None)

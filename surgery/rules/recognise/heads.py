"""Trace a `[batch, heads, sequence, head size]` operand back to the tensor that its heads were cut from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from surgery.graph import Dim, Dims, sizes
from surgery.graph.shapes.shape_rules import UnprovenError, slice_parts, slice_window
from surgery.rewrite import Tensor
from surgery.rewrite.axes import LAYOUT_OPS, Factor, Layout
from surgery.rules.recognise.queries import data_readers, is_call
from surgery.rules.recognise.rearranging import LayoutOp, steps_to

SWAP = (0, 2, 1, 3)  # between [batch, heads, sequence, size] and [batch, sequence, heads, size]
_SELECTIONS = frozenset({"Slice", "Gather", "Split"})
_LONGEST_CHAIN = 16
ToHeads = Callable[[Layout], Layout | None]  # from an operand's layout to [batch, heads, sequence, head size]


@dataclass(frozen=True)
class Heads:
    """`scale * source`, arranged by `layout` as [batch, heads, sequence, head size], each head `repeats` times."""

    source: Tensor
    layout: Layout
    parts: tuple[Tensor, ...]  # the results of the ops that do this in the model
    scale: float = 1.0
    repeats: int = 1
    column: int | None = None  # where it starts on the last axis, if the source packs several operands

    @property
    def shape(self) -> Dims:
        return self.layout.shape

    @property
    def source_shape(self) -> Dims:
        """The shape of the source, or of this operand's columns in it."""
        shape = self.source.shape or ()
        return shape if self.column is None else (*shape[:2], self.shape[1] * self.shape[3])

    @property
    def is_merged(self) -> bool:
        """Whether the source, or its columns, is [batch, sequence, heads * head size]."""
        batch, heads, length, size = self.shape
        return self.source_shape == (batch, length, heads * size) and self.layout == merged_layout(self.shape)

    def split_steps(self) -> list[LayoutOp] | None:
        """The ops from the source to [batch, heads, sequence, head size]."""
        return steps_to(self.source_shape, self.layout)

    def merge_steps(self) -> list[LayoutOp] | None:
        """The ops from the source to [batch, sequence, heads * head size]."""
        batch, heads, length, size = self.shape
        layout = self.layout.transposed(SWAP).reshaped((batch, length, heads * size))
        return None if layout is None or not isinstance(heads, int) else steps_to(self.source_shape, layout)


def merged_layout(shape: Dims, width: Dim | None = None) -> Layout:
    """Where heads of this shape lie in a [batch, sequence, width] tensor."""
    _, heads, length, size = shape
    width = heads * size if width is None else width
    strides = (length * width, size, width, 1)
    return Layout(tuple(() if dim == 1 else (Factor(dim, by),) for dim, by in zip(shape, strides, strict=True)))


def heads_at(
    tensor: Tensor,
    to_heads: ToHeads,
    *,
    packed: bool = False,
    layout_only: bool = False,
    readers: int = 1,
    replaced: bool = False,
) -> Heads | None:
    """An operand traced back to its merged heads, or else to the source from which it takes the fewest ops.

    `packed` allows a source that also holds other operands. `layout_only` allows no scale and no repeat.
    `readers` is how many ops of the block read the tensor. One that the block gives again, `replaced`, may have any.
    """
    found: list[tuple[bool, int, int, int, Heads]] = []
    for source, chain in reversed(list(_sources(tensor, packed, None if replaced else readers))):
        heads = _view(source, chain, to_heads)
        if heads is None or (layout_only and (heads.scale, heads.repeats) != (1, 1)):
            continue
        if heads.is_merged and heads.column is None:
            return heads
        if (steps := heads.split_steps()) is not None:
            found.append((heads.column is None, len(steps) - len(chain), len(chain), len(found), heads))
    return min(found)[-1] if found else None


def scaled_at(result: Tensor) -> tuple[Tensor, float] | None:
    """The tensor that `result` is a constant multiple of. No-ops count, with a factor of 1."""
    if result.op not in ("Identity", "Dropout", "Cast", "CastLike", "Mul", "Div", "Add") or is_call(result):
        return None
    first, *rest = result.inputs
    if result.op not in ("Mul", "Div", "Add"):
        same = first.dtype == result.dtype and not result.param("training_mode", False)
        return (first, 1.0) if same else None
    for x, other in [(first, rest[0])] if result.op == "Div" else [(first, rest[0]), (rest[0], first)]:
        if (number := other.scalar) is None or x.rank != result.rank:
            continue
        if result.op == "Add":
            return (x, 1.0) if number == 0 else None
        if number and np.isfinite(number):
            return x, 1 / number if result.op == "Div" else number
    return None


def _sources(tensor: Tensor, packed: bool, readers: int | None) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Each tensor that this one rearranges or scales, nearest first, with the results of the ops between them.

    The walk stops at a tensor that another op reads too.
    """
    chain: list[Tensor] = []
    selected = False
    while True:
        yield tensor, chain
        if len(chain) == _LONGEST_CHAIN or tensor.is_weight or is_call(tensor):
            return
        most = 1 if chain else readers
        if most is not None and (tensor.is_output or (not selected and len(data_readers(tensor)) > most)):
            return
        if (scaled := scaled_at(tensor)) is not None:
            source = scaled[0]
        elif tensor.op in LAYOUT_OPS or tensor.op in ("Expand", "Tile") or _repeats(tensor):
            source = tensor.inputs[0]
        elif packed and tensor.op in _SELECTIONS:
            source, selected = tensor.inputs[0], True
        else:
            return
        tensor, chain = source, [tensor, *chain]


def _view(source: Tensor, chain: list[Tensor], to_heads: ToHeads) -> Heads | None:
    """What `chain` makes of `source`, read as heads. None if it cannot be."""
    if source.shape is None:
        return None
    layout: Layout | None = Layout.of(source.shape)
    scale, selected = 1.0, False
    offset: Dim = 0
    for result in chain:
        if layout is None or result.shape is None:
            return None
        if (scaled := scaled_at(result)) is not None:
            scale *= scaled[1]
        elif result.op in LAYOUT_OPS:
            layout = layout.through([result])
        elif result.op not in _SELECTIONS or _repeats(result):
            layout = _repeated(layout, result)
        elif (selection := _selected(layout, result)) is not None:
            layout, offset, selected = selection[0], offset + selection[1], True
        else:
            return None
    if layout is None or (layout := to_heads(layout)) is None:
        return None
    batch, heads, *rest = layout.axes
    repeats = heads[-1].size if heads and heads[-1].stride == 0 else 1
    if not isinstance(repeats, int) or (repeats > 1 and not isinstance(layout.shape[1], int)):
        return None
    layout = Layout((batch, heads[:-1] if repeats > 1 else heads, *rest))
    found = Heads(source, layout, tuple(chain), scale, repeats)
    if not selected:
        return found
    if source.shape[:-1] != found.shape[::2] or layout != merged_layout(found.shape, source.shape[-1]):
        return None
    return replace(found, layout=merged_layout(found.shape), column=offset) if isinstance(offset, int) else None


def _repeats(result: Tensor) -> int:
    """How many times in a row a Gather takes each index, if it repeats them all in order; otherwise 0."""
    if result.op != "Gather":
        return 0
    data, indices = result.inputs
    if not indices.is_constant or indices.rank != 1 or data.shape is None:
        return 0
    count = data.shape[result.param("axis")]
    times = indices.data.size // count if isinstance(count, int) and count else 0
    return times if times > 1 and np.array_equal(indices.array, np.arange(indices.data.size) // times) else 0


def _repeated(layout: Layout, result: Tensor) -> Layout | None:
    """The layout after an Expand, a Tile or a repeating Gather. Copies are a factor of stride 0."""
    shape = result.shape or ()
    axes = []
    for axis, dim in zip([()] * (len(shape) - len(layout.axes)) + list(layout.axes), shape, strict=True):
        times = sizes.exact_quotient(dim, sizes.product(factor.size for factor in axis))
        if times is None:
            return None
        copies = () if times == 1 else (Factor(times, 0),)
        axes.append((*axis, *copies) if result.op == "Gather" else (*copies, *axis))
    return Layout(tuple(axes))


def window_at(result: Tensor) -> tuple[int, int, int] | None:
    """The axis, start and length of what a Slice, a Split or a one-index Gather takes from a static axis."""
    if result.op not in _SELECTIONS or (node := result.inner_node) is None or result.shape is None:
        return None
    if not (shape := result.inputs[0].shape):
        return None
    start: Dim
    length: Dim
    if result.op == "Gather":
        if (index := result.inputs[1].scalar) is None or (result.inputs[1].rank or 0) > 1:
            return None
        axis = result.param("axis") % len(shape)
        start, length = int(index) + (shape[axis] if index < 0 else 0), 1
    elif result.op == "Split":
        axis = result.param("axis", 0) % len(shape)
        result.allow("split")
        before = [value.shape for value in node.outputs[: result.value.index() or 0]]
        lengths = [None if each is None else each[axis] for each in before]
        if not all(isinstance(each, int) for each in lengths):
            return None
        start, length = sum(each for each in lengths if isinstance(each, int)), result.shape[axis]
    else:
        if len(parts := slice_entries(result)) != 1 or parts[0][3] != 1:
            return None
        axis = parts[0][0] % len(shape)
        if (window := slice_window(shape[axis], parts[0][1], parts[0][2])) is None:
            return None
        start, length = window[0], result.shape[axis]
    return (axis, start, length) if isinstance(start, int) and isinstance(length, int) and length else None


def slice_entries(result: Tensor) -> list[tuple[int, Any, Any, int]]:
    """A Slice as (axis, start, end, step) entries. Empty for another op, or where they are not known."""
    if result.op != "Slice" or (node := result.inner_node) is None:
        return []
    result.allow("starts ends axes steps")
    try:
        return slice_parts(node)
    except UnprovenError:
        return []


def _selected(layout: Layout, result: Tensor) -> tuple[Layout, Dim] | None:
    """The layout of a window, and where it starts in the source."""
    if (window := window_at(result)) is None or len(layout.axes[window[0]]) != 1:
        return None
    axis, start, length = window
    stride = layout.axes[axis][0].stride
    kept: list[tuple[Factor, ...]] = [() if length == 1 else (Factor(length, stride),)]
    dropped = result.rank != len(layout.axes)
    return Layout((*layout.axes[:axis], *([] if dropped else kept), *layout.axes[axis + 1 :])), start * stride

"""Indexing that exporters write as one op for each axis."""

from dataclasses import dataclass, field
from typing import NamedTuple

from surgery.graph import UNKNOWN, Dim, Dims
from surgery.graph.shapes.shape_rules import OPEN_END, TO_THE_END, backward_range
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rules.recognise.queries import only_reader, plain_op

_OPS = ("Slice", "Gather", "Squeeze", "Unsqueeze")
_LONGEST = 8


class _Window(NamedTuple):
    start: int
    end: int
    step: int = 1


@dataclass
class _Crop:
    """A Slice of `source`, and then a Squeeze."""

    source: Tensor
    shape: Dims
    axes: list[int]  # the source's axes that the result still has
    windows: dict[int, _Window] = field(default_factory=dict)
    chain: list[Tensor] = field(default_factory=list)

    @property
    def dropped(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in self.axes]

    @property
    def gain(self) -> int:
        """How many ops the rewrite saves."""
        new_ops = 2 if self.dropped else 1
        return len(self.chain) - new_ops if self.windows else 0

    def follow(self, result: Tensor) -> bool:
        """Take in the next op. False if one Slice and one Squeeze cannot do what it does."""
        self.chain.append(result)
        if result.op == "Gather":
            return self._index(result.inputs[1], result.param("axis"))
        axes = result.param("axes")
        if result.op == "Slice":
            starts, ends, steps = (result.param(name) for name in ("starts", "ends", "steps"))
            if UNKNOWN in (axes, starts, ends, steps):
                return False
            parts = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
            return all(self._narrow(self.axes[axis], _Window(*window)) for axis, *window in parts)
        if not axes or not isinstance(axes, list):
            return False
        if result.op == "Squeeze":
            gone = [self.axes[axis] for axis in axes]
            self.axes = [axis for axis in self.axes if axis not in gone]
            return True
        rank = len(self.axes) + len(axes)
        return all(self._restore(place) for place in sorted(axis % rank for axis in axes))

    def _index(self, indices: Tensor, place: int) -> bool:
        if indices.scalar is None or indices.rank not in (0, 1):
            return False
        index, axis = int(indices.scalar), self.axes[place]
        if indices.rank == 0:
            self.axes.remove(axis)
        return self._narrow(axis, _Window(index, index + 1 or OPEN_END))

    def _restore(self, place: int) -> bool:
        """Undo the drop of the axis at this place, as an Unsqueeze does. False if none was dropped there."""
        axis = self.axes[place - 1] + 1 if 0 < place <= len(self.axes) else 0
        if axis not in self.dropped or place > len(self.axes):
            return False
        self.axes.insert(place, axis)
        return True

    def _narrow(self, axis: int, window: _Window) -> bool:
        both = _composed(self.shape[axis], self.windows[axis], window) if axis in self.windows else window
        if both is not None:
            self.windows[axis] = both
        return both is not None and window.step != 0


def _composed(size: Dim, first: _Window, second: _Window) -> _Window | None:
    """One window that takes what the second takes from the first, whatever a dynamic size turns out to be."""
    if isinstance(size, int):
        taken = range(size)
        for start, end, step in (first, second):
            if step == 0 or not taken or (step < 0 and end >= TO_THE_END):  # see `disputed` for the last
                return None
            places = range(len(taken))[start:end:step] if step > 0 else backward_range(len(taken), start, end, step)
            taken = range(taken[0] + places.start * taken.step, taken[0] + places.stop * taken.step, taken.step * step)
        if not taken:
            return None
        end = taken[-1] + (1 if taken.step > 0 else -1)
        return _Window(
            taken[0], end if end >= 0 else -OPEN_END, taken.step if len(taken) > 1 else taken.step // abs(taken.step)
        )
    if first.step != 1 or second.step < 1 or min(first.start, second.start) < 0:
        return None
    start = min(first.start + second.start, OPEN_END)
    if second.end >= TO_THE_END:
        return _Window(start, first.end, second.step)
    if second.end >= 0:
        return _Window(start, min(first.end, first.start + second.end), second.step) if first.end >= 0 else None
    if first.end >= TO_THE_END or first.end < 0:
        return _Window(start, max(second.end + min(first.end, 0), -OPEN_END), second.step)
    return None


def _can_go(tensor: Tensor) -> bool:
    """Whether an op is left unread once its readers are fused: it has one, or they all slice its other axes.

    Slices of the same axis are not merged, since the rotary rule needs them to recognise a partial rotation.
    """
    if tensor.use_count == 1:
        return True
    if tensor.use_count > _LONGEST or not (own := _sliced_axes(tensor)):
        return False
    return tensor.use_count == sum(bool(axes) and not axes & own for axes in map(_sliced_axes, tensor.readers))


def _sliced_axes(tensor: Tensor) -> set[int]:
    axes = tensor.param("axes") if plain_op(tensor) == "Slice" else None
    return {axis % tensor.rank for axis in axes} if isinstance(axes, list) and tensor.rank else set()


def _longest_crop(result: Tensor) -> _Crop | None:
    """The longest crop that ends at `result`, if it saves an op."""
    chain, source = list[Tensor](), result
    while plain_op(source) in _OPS and len(chain) < _LONGEST and (not chain or _can_go(source)):
        chain.insert(0, source)
        source = source.inputs[0]
    for first in range(len(chain) - 1):
        if (shape := (source := chain[first].inputs[0]).shape) is not None:
            crop = _Crop(source, shape, list(range(len(shape))))
            if all(crop.follow(tensor) for tensor in chain[first:]):
                return crop if crop.gain > 0 else None
    return None


@rule(op[" ".join(_OPS)](...))
def crop(match: Match, build: Builder) -> Replacement | None:
    """Fuse a run of Slices and single-index Gathers into one Slice.

    `y = x[a:b, i, c:d]`, with one Squeeze after it for the axes that Gathers drop. Bounds and indices are constants,
    and what lies between the ops is read only by the next one, or by Slices of other axes. Two windows on one
    dynamic axis merge only where that is right for every size.
    """
    y = match.root
    if y.is_constant or y.content is not None or (found := _longest_crop(y)) is None:
        return None
    reader = only_reader(y)
    if reader is not None and (longer := _longest_crop(reader)) is not None and found.chain[0] in longer.chain:
        return None
    match.take(*found.chain, shared=True)
    axes = sorted(found.windows)
    starts, ends, steps = (list(column) for column in zip(*(found.windows[axis] for axis in axes), strict=True))
    match.detail = f"[{', '.join(_spelled(found, axis) for axis in range(max(axes + found.dropped) + 1))}]"
    result = build.op.Slice(
        found.source, starts=starts, ends=ends, axes=axes, steps=steps if set(steps) != {1} else None
    )
    return build.op.Squeeze(result, axes=found.dropped) if found.dropped else result


def _spelled(found: _Crop, axis: int) -> str:
    start, end, step = found.windows.get(axis, _Window(0, OPEN_END))
    if axis in found.dropped:
        return str(start)
    return f"{start or ''}:{end if abs(end) < TO_THE_END else ''}" + (f":{step}" if step != 1 else "")

"""Find the fewest Reshapes and Transposes that give a tensor a layout, and write them."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from surgery.graph import Dim, Dims, sizes
from surgery.rewrite import Builder, Tensor
from surgery.rewrite.axes import Factor, Layout, upstream
from surgery.rules.recognise.queries import plain_op

_LONGEST = 8


class LayoutOp(NamedTuple):
    """One Reshape, Transpose, Squeeze, Unsqueeze or Flatten that is yet to be written."""

    op_type: str
    params: dict[str, object]


def fixed_target(source: Sequence[Dim], result: Sequence[Dim]) -> list[int] | None:
    """A constant with which Reshape turns one shape into the other for every dynamic size."""
    target = []
    for axis, dim in enumerate(result):
        if isinstance(dim, int) and dim > 0:
            target.append(dim)
        else:
            target.append(0 if axis < len(source) and source[axis] == dim else -1)
    # Beside a size that may be 0, -1 has no single meaning.
    others = [dim for dim, entry in zip(result, target, strict=True) if entry != -1]
    if -1 in target and (target.count(-1) > 1 or any(sizes.least(dim) < 1 for dim in others)):
        return None
    return target


def chains_to(result: Tensor) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Each tensor that two or more layout ops, outside any fused block, turn into this one; the nearest first."""
    for source, chain in upstream(result):
        if len(chain) > _LONGEST or (chain and not plain_op(chain[0])):
            return
        if len(chain) > 1:
            yield source, chain


def arranged(build: Builder, x: Tensor, steps: Sequence[LayoutOp]) -> Tensor:
    """Write these ops after `x`, and return the last result."""
    for op_type, params in steps:
        make: Callable[..., Tensor] = getattr(build.op, op_type)
        x = make(x, **params)
    return x


def steps_to(shape: Dims, layout: Layout, last: Tensor | None = None) -> list[LayoutOp] | None:
    """The fewest ops that give a tensor of this shape a layout, or None if none are right for every dynamic size.

    `last` is a tensor that has the layout already. If a Reshape makes it, its computed target may be reused.
    """
    result = layout.shape if last is None else last.shape
    if 0 in shape or any(factor.stride == 0 for factor in layout.factors):
        return None
    if layout.keeps_order and (steps := reshape_steps(shape, result, last)) is not None:
        return steps
    ways = []
    for middle, order in _transposes(shape, layout):
        before = reshape_steps(shape, middle, None)
        after = reshape_steps(tuple(middle[axis] for axis in order), result, last)
        if before is not None and after is not None:
            ways.append([*before, *transpose_steps(order), *after])
    return min(ways, key=len, default=None)


def transpose_steps(order: list[int]) -> list[LayoutOp]:
    """One Transpose, or nothing if the axes are in order."""
    return [] if order == sorted(order) else [LayoutOp("Transpose", {"perm": order})]


def _transposes(shape: Dims, layout: Layout) -> Iterator[tuple[Dims, list[int]]]:
    """Shapes of the source, each with the order of its axes that puts the elements as the layout has them."""
    own = Layout.of(shape)
    if (order := _order_of_axes(own, layout)) is not None:
        yield shape, order
    whole_axes = [axis[0] if axis else None for axis in layout.axes] if all(len(a) <= 1 for a in layout.axes) else []
    for factors in (whole_axes, list(layout.factors)):
        if factors and (places := _by_stride(factors)) is not None:
            middle = tuple(1 if (factor := factors[place]) is None else factor.size for place in places)
            yield middle, [places.index(place) for place in range(len(factors))]


def _order_of_axes(own: Layout, layout: Layout) -> list[int] | None:
    """The permutation of the source's own axes that orders the elements as `layout` does, if there is one.

    Axes of size 1 go where the layout has them if the ranks agree, and otherwise to the front.
    """
    units = [axis for axis, factors in enumerate(own.axes) if not factors]
    by_stride = {factors[0].stride: axis for axis, factors in enumerate(own.axes) if factors}
    if len(own.axes) == len(layout.axes) and all(axis in own.axes for axis in layout.axes):
        return [by_stride[axis[0].stride] if axis else units.pop(0) for axis in layout.axes]
    order: list[int] = []
    for size, stride in layout.factors[::-1]:
        end = size * stride
        while stride != end:
            if (axis := by_stride.pop(stride, None)) is None:
                return None
            order.append(axis)
            stride = stride * own.axes[axis][0].size
    return [*units, *order[::-1]]


def _by_stride(factors: Sequence[Factor | None]) -> list[int] | None:
    """The factors' indices in the order that the source has them. None stands for an axis of size 1."""
    left = {factor.stride: index for index, factor in enumerate(factors) if factor is not None}
    places: list[int] = []
    stride: Dim = 1
    while stride in left:
        places.insert(0, left.pop(stride))
        factor = factors[places[0]]
        assert factor is not None
        stride = stride * factor.size
    for index in (index for index, factor in enumerate(factors) if factor is None):
        places.insert(index, index)
    return None if left else places


def reshape_steps(source: Dims | None, result: Dims | None, last: Tensor | None) -> list[LayoutOp] | None:
    """At most one op that changes `source` to `result` and keeps the order of the elements. See `steps_to`."""
    if source is not None and result is not None:
        if source == result:
            return []
        if (axes := _added_units(source, result)) is not None:
            return [LayoutOp("Unsqueeze", {"axes": axes})]
        if (axes := _added_units(result, source)) is not None:
            return [LayoutOp("Squeeze", {"axes": axes})]
    if result is not None and (target := fixed_target(source or (), result)) is not None:
        return [LayoutOp("Reshape", {"shape": target})]
    if source is not None and result is not None and len(result) == 2:
        for axis in range(len(source) + 1):
            if (sizes.product(source[:axis]), sizes.product(source[axis:])) == result:
                return [LayoutOp("Flatten", {"axis": axis})]
    if last is not None and last.op == "Reshape" and len(last.inputs) == 2:
        entries = last.inputs[1].content
        copies_none = entries is not None and all(dim == -1 or sizes.least(dim) >= 1 for dim in entries.tolist())
        if copies_none or last.param("allowzero"):
            return [LayoutOp("Reshape", {"shape": last.inputs[1], "allowzero": last.param("allowzero") or None})]
    return None


def _added_units(short: Dims, long: Dims) -> list[int] | None:
    """Where `long` has extra axes of size 1. None if the shapes differ in any other way."""
    axes, left = [], list(short)
    for axis, dim in enumerate(long):
        if left and left[0] == dim:
            left.pop(0)
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return None if left else axes

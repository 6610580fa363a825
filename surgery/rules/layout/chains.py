"""Chains of ops that only move elements around."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from surgery.graph import Dim, Dims, sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import LAYOUT_OPS, Factor, Layout, layout_after, upstream
from surgery.rules.recognise.queries import plain_op

OPEN_END = 2**63 - 1
_LONGEST = 8
_FEW_READERS = 8


class Step(NamedTuple):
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


@rule(op[" ".join(LAYOUT_OPS - {"Identity"})](...), title="Chains of layout ops", grouped=True)
def layout_chain(match: Match, build: Builder) -> Replacement | None:
    """Shorten a chain of Reshape, Transpose, Squeeze, Unsqueeze and Flatten.

    The chain is followed by what it does to each axis, and becomes the shortest of nothing, one of these ops, a
    Transpose with a Reshape on one side, or one with a Reshape on each, that is the same for every dynamic size.
    """
    best: tuple[int, Tensor, list[Step]] | None = None
    for source, chain in chains_to(match.root):
        freed = _freed(chain)
        if (steps := _shortest(source, chain)) is None:
            continue
        # Bypassing a shared op gains nothing at once, and frees it when each of its readers has done so.
        gain = freed - len(steps)
        if (gain > 0 or (freed == len(steps) == 1 and _all_bypass(chain))) and (best is None or gain >= best[0]):
            best = gain, source, steps
    if best is None:
        return None
    return arranged(build, *best[1:])


def arranged(build: Builder, x: Tensor, steps: Sequence[Step]) -> Tensor:
    for op_type, params in steps:
        make: Callable[..., Tensor] = getattr(build.op, op_type)
        x = make(x, **params)
    return x


def _freed(chain: Sequence[Tensor]) -> int:
    """How many ops at the end of a chain serve only its result."""
    count = 1
    while count < len(chain) and chain[-1 - count].use_count == 1:
        count += 1
    return count


def _all_bypass(chain: Sequence[Tensor]) -> bool:
    shared = chain[0]
    if len(chain) != 2 or shared.use_count > _FEW_READERS or shared.use_count != len(shared.readers):
        return False
    for reader in shared.readers:
        steps = _shortest(shared.inputs[0], [shared, reader]) if plain_op(reader) in LAYOUT_OPS else None
        if steps is None or len(steps) > 1 or reader.inputs[0] != shared:
            return False
    return True


def _shortest(source: Tensor, chain: list[Tensor]) -> list[Step] | None:
    last, transposes = chain[-1], [tensor for tensor in chain if tensor.op == "Transpose"]
    if len(transposes) == len(chain) and all(tensor.param("perm") for tensor in chain):
        order = chain[0].param("perm")
        for tensor in chain[1:]:
            order = [order[axis] for axis in tensor.param("perm")]
        return _transpose(order)
    if not transposes:
        return _reshape(source.shape, last.shape, last)
    layout = layout_after(source, chain)
    return None if layout is None or source.shape is None else steps_to(source.shape, layout, last)


def steps_to(shape: Dims, layout: Layout, last: Tensor | None = None) -> list[Step] | None:
    """The fewest ops that give a tensor of this shape a layout. They may use the target of `last`, which has it."""
    result = layout.shape if last is None else last.shape
    if 0 in shape or any(factor.stride == 0 for factor in layout.factors):
        return None
    if layout.keeps_order and (steps := _reshape(shape, result, last)) is not None:
        return steps
    ways = []
    for middle, order in _transposes(shape, layout):
        before = _reshape(shape, middle, None)
        after = _reshape(tuple(middle[axis] for axis in order), result, last)
        if before is not None and after is not None:
            ways.append([*before, *_transpose(order), *after])
    return min(ways, key=len, default=None)


def _transpose(order: list[int]) -> list[Step]:
    return [] if order == sorted(order) else [Step("Transpose", {"perm": order})]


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
    """The Transpose of the source as it is. Its axes of size 1 go where the layout has such, as far as it can."""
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


def _reshape(source: Dims | None, result: Dims | None, last: Tensor | None) -> list[Step] | None:
    """At most one op that keeps the order of the elements. It may use the target of `last`, which gives `result`."""
    if source is not None and result is not None:
        if source == result:
            return []
        if (axes := _added_units(source, result)) is not None:
            return [Step("Unsqueeze", {"axes": axes})]
        if (axes := _added_units(result, source)) is not None:
            return [Step("Squeeze", {"axes": axes})]
    if result is not None and (target := fixed_target(source or (), result)) is not None:
        return [Step("Reshape", {"shape": target})]
    if source is not None and result is not None and len(result) == 2:
        for axis in range(len(source) + 1):
            if (sizes.product(source[:axis]), sizes.product(source[axis:])) == result:
                return [Step("Flatten", {"axis": axis})]
    if last is not None and last.op == "Reshape" and len(last.inputs) == 2:
        entries = last.inputs[1].content
        copies_none = entries is not None and all(dim == -1 or sizes.least(dim) >= 1 for dim in entries.tolist())
        if copies_none or last.param("allowzero"):
            return [Step("Reshape", {"shape": last.inputs[1], "allowzero": last.param("allowzero") or None})]
    return None


def _added_units(short: Dims, long: Dims) -> list[int] | None:
    """The axes of size 1 that one shape has more than the other, if that is all that they differ in."""
    axes, left = [], list(short)
    for axis, dim in enumerate(long):
        if left and left[0] == dim:
            left.pop(0)
        elif dim == 1:
            axes.append(axis)
        else:
            return None
    return None if left else axes

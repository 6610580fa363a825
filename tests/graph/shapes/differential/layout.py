"""Generators for operators that move, select and count elements."""

import math

from tests.graph.shapes.differential.case import generates

_BOUNDS = (-(2**63), -(2**63) + 1, -(2**31), -9, -3, -2, -1, 0, 0, 1, 2, 3, 9, 2**31 - 1, 2**31, 2**63 - 1)


def data(c, shape):
    return c.tensor(*shape, dtype=c.number_type())


def zeros(c, *shape):
    return c.tensor(*shape, dtype="i8", low=0, high=0)


@generates("Reshape")
def reshape(c):
    shape = c.shape(0, empty=True)
    target = c.random.sample(shape, len(shape)) if c.chance() else list(shape)
    if len(target) > 1 and c.chance():
        target[-2:] = [c.derived(lambda *sizes: math.prod(sizes), *target[-2:])]
    if c.chance(0.3):
        target.insert(c.between(0, len(target)), c.pick(1, 1, 2))
    for special in (0, -1):
        if target and c.chance(0.4):
            target[c.between(0, len(target) - 1)] = special
    c.op(data(c, shape), shape=target, allowzero=c.pick(None, 0, 1))


@generates("Flatten")
def flatten(c):
    shape = c.shape(empty=True)
    c.op(data(c, shape), axis=c.pick(None, len(shape), c.axis(len(shape))))


@generates("Transpose")
def transpose(c):
    shape = c.shape(empty=True)
    c.op(data(c, shape), perm=c.maybe(c.random.sample(range(len(shape)), len(shape))))


@generates("Squeeze")
def squeeze(c):
    shape = c.shape(empty=True)
    axes = c.axes(len(shape), least=0)
    for axis in (*axes, c.axis(len(shape))):
        shape[axis] = c.pick(1, c.derived(lambda _: 1, shape[axis]))
    c.op(data(c, shape), axes=c.pick(axes, axes, None))


@generates("Unsqueeze")
def unsqueeze(c):
    shape, count = c.shape(0, empty=True), c.between(1, 2)
    c.op(data(c, shape), axes=c.axes(len(shape) + count, least=count)[:count])


@generates("Concat")
def concat(c):
    unchecked = c.chance(0.3)  # the runtime does not look at an empty part's other sizes
    shape, dtype, parts = c.shape(empty=not unchecked), c.number_type(), []
    axis = c.axis(len(shape))
    for _ in range(c.between(1, 3)):
        part = [c.pick(size, c.derived(lambda n: n, size)) for size in shape]
        part[axis] = c.pick(c.size(), c.size(), 0)
        if part[axis] == 0 and unchecked:
            part = [size and c.size() for size in part]
        parts.append(c.tensor(*part, dtype=dtype))
    c.op(*parts, axis=axis)


@generates("Split")
def split(c):
    shape, count = c.shape(), c.between(1, 4)
    axis, parts = c.axis(len(shape)), c.maybe([c.pick(0, c.size(), c.size()) for _ in range(count)])
    shape[axis] = c.derived(lambda *sizes: sum(sizes), *parts) if parts else c.size(c.pick(1, count))
    c.op(data(c, shape), outputs=count, axis=axis, split=parts, num_outputs=None if parts else count)


@generates("Slice")
def slicing(c):
    shape = c.shape(empty=True)
    axes = c.axes(len(shape))
    starts, ends = ([c.pick(*_BOUNDS, *shape, c.size()) for _ in axes] for _ in range(2))
    steps = c.maybe([c.pick(1, 2, 3, -1, -1, -2) for _ in axes])
    c.op(data(c, shape), starts=starts, ends=ends, axes=c.pick(axes, axes, None), steps=steps)


@generates("Gather")
def gather(c):
    shape = c.shape()
    indices = c.tensor(*c.shape(0, 2, empty=True), dtype=c.pick("i8", "i4"), low=c.pick(0, -1), high=1.2)
    c.op(data(c, shape), indices, axis=c.maybe(c.axis(len(shape))))


@generates("GatherElements ScatterElements Scatter")
def by_element(c):
    shape = c.shape()
    chosen = [c.pick(size, 1) for size in shape]
    c.op(data(c, shape), zeros(c, *chosen), updates=data(c, chosen), axis=c.axis(len(shape)))


@generates("GatherND ScatterND")
def by_tuple(c):
    batch = c.shape(0, 1) if c.op_type == "GatherND" and c.opset >= 12 else []
    shape, outer = c.shape(1, 3), c.shape(0, 2)
    depth = c.between(1, len(shape))
    indices, updates = zeros(c, *batch, *outer, depth), data(c, [*outer, *shape[depth:]])
    c.op(data(c, [*batch, *shape]), indices, updates=updates, batch_dims=len(batch))


@generates("Expand")
def expand(c):
    shape = c.shape(0, empty=True)
    c.op(data(c, c.broadcastable(shape)), shape=c.broadcastable(shape))


@generates("Tile")
def tile(c):
    shape = c.shape(1, 3, empty=True)
    c.op(data(c, shape), repeats=[c.pick(0, 1, 2, c.size()) for _ in shape])


@generates("Pad")
def pad(c):
    shape = c.shape(empty=True)
    axes = c.maybe(c.axes(len(shape))) if c.opset >= 18 else None
    pads = [c.pick(0, 0, 1, 2, -1, -2, c.size()) for _ in range(2 * len(axes or shape))]
    c.op(data(c, shape), pads=pads, axes=axes, mode=c.pick(None, None, "edge", "reflect"))


@generates("Shape Size NonZero")
def measuring(c):
    shape = c.shape(0, empty=True) if not c.known else [c.dynamic(), 3, c.dynamic()]
    c.op(c.tensor(*shape), start=c.maybe(c.between(-6, 6)), end=c.maybe(c.between(-6, 6)))


@generates("Trilu EyeLike")
def matrix(c):
    c.op(c.tensor(*c.shape(2, 2 if c.op_type == "EyeLike" else 4)), k=c.maybe(c.between(-2, 2)))


@generates("DepthToSpace SpaceToDepth")
def blocks(c):
    block = c.between(1, 3)
    channels, side = (block * block, 1) if c.op_type == "DepthToSpace" else (1, block)
    c.op(c.tensor(c.size(), c.size(channels), c.size(side), c.size(side)), blocksize=block)


@generates("OneHot")
def one_hot(c):
    shape = c.shape(0, 3)
    depth = c.constant(c.pick(3, [4], 2.75), c.pick("i8", "f4"))
    c.op(zeros(c, *shape), depth, c.constant([0, 1], "f4"), axis=c.maybe(c.axis(len(shape) + 1)))


@generates("Compress")
def compress(c):
    shape = c.shape()
    c.op(data(c, shape), c.tensor(c.size(), dtype="?", low=0, high=0.25), axis=c.maybe(c.axis(len(shape))))


@generates("Unique")
def unique(c):
    shape = c.shape()
    c.op(data(c, shape), outputs=c.between(1, 4), axis=c.maybe(c.axis(len(shape))))


@generates("ReverseSequence")
def reverse(c):
    batch = c.size()
    c.op(c.tensor(c.size(), batch, *c.shape(0, 2)), c.tensor(batch, dtype="i8", low=1, high=1))


@generates("CenterCropPad")
def centre(c):
    shape = c.shape()
    axes = c.maybe(c.axes(len(shape)))
    c.op(data(c, shape), shape=[c.size() for _ in axes or shape], axes=axes)


@generates("TensorScatter")
def cache_update(c):
    batch, width = c.shape(2, 2)
    c.op(c.tensor(batch, c.size(), width), c.tensor(batch, 1, width), c.maybe(zeros(c, batch)))


@generates("SequenceLength SequenceAt ConcatFromSequence")
def from_sequence(c):
    shape = c.shape()
    items = c.node("SequenceConstruct", data(c, shape), data(c, [c.pick(shape[0], c.size()), *shape[1:]]))
    c.op(items, position=c.between(-2, 1), axis=0, new_axis=c.between(0, 1))

"""Channel and pixel shuffles, which exporters write as Reshape, Transpose and Reshape."""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from surgery.graph import Dim, Dims, sizes
from surgery.rewrite import Builder, Match, Replacement, Tensor, op, rule
from surgery.rewrite.axes import Layout, layout_after
from surgery.rules.recognise.rearranging import chains_to

_WITH_KERNELS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE)


def _rearrangements(result: Tensor) -> Iterator[tuple[Tensor, Dims, list[Tensor], Layout]]:
    """Each chain of layout ops to `result` that keeps the rank and the batch, and reorders the elements."""
    shape = result.shape
    for x, chain in chains_to(result) if shape is not None and len(shape) >= 3 else ():
        if x.shape is not None and shape is not None and len(x.shape) == len(shape) and x.shape[0] == shape[0]:
            layout = layout_after(x, chain) if isinstance(x.shape[1], int) and len(chain) >= 3 else None
            if layout is not None and not layout.keeps_order:
                yield x, x.shape, chain, layout


def _shuffled(shape: Dims, split: Sequence[Dim], order: Sequence[int], result: Dims) -> Layout | None:
    layout = Layout.of(shape).reshaped(split)
    return None if layout is None else layout.transposed(order).reshaped(result)


@rule(op.Reshape(...))
def channel_shuffle(match: Match, build: Builder) -> Replacement | None:
    """Fuse ShuffleNet's channel shuffle into one node.

    `y[:, k * groups + g] = x[:, g * (C / groups) + k]`, as the function `ChannelShuffle`, which holds one Gather.
    The number of channels is fixed, and the layout ops move nothing else.
    """
    for x, shape, chain, layout in _rearrangements(match.root):
        batch, channels, *rest = shape
        if layout.shape != shape or len(layout.axes[1]) != 2:
            continue
        each, groups = (factor.size for factor in layout.axes[1])
        order = [0, 2, 1, *range(3, len(shape) + 1)]
        if layout == _shuffled(shape, [batch, groups, each, *rest], order, shape):
            assert isinstance(channels, int) and isinstance(groups, int)
            match.take(*chain)
            match.detail = f"{channels} channels in {groups} groups"
            if not build.has("Gather"):
                return build.fuse("ChannelShuffle", x=x)
            sources = build.weight(np.arange(channels, dtype=np.int64).reshape(groups, -1).T.reshape(-1), name="order")
            return build.fuse("ChannelShuffle", build.op.Gather(x, sources, axis=1), x=x, order=sources)
    return None


@rule(op.Reshape(...))
def pixel_shuffle(match: Match, build: Builder) -> Replacement | None:
    """Fuse a pixel shuffle into DepthToSpace, or its inverse into SpaceToDepth.

    `[N, C * r * r, H, W]` becomes `[N, C, H * r, W * r]`, with the channels in PyTorch's order (CRD, from opset 11)
    or in TensorFlow's (DCR). SpaceToDepth has only TensorFlow's order. The tensor is a float image.
    """
    for x, shape, chain, layout in _rearrangements(match.root):
        if len(shape) != 4 or x.dtype not in _WITH_KERNELS:
            continue
        result = layout.shape
        (batch, channels, height, width), (_, new_channels, new_height, new_width) = shape, result
        if isinstance(r := sizes.exact_quotient(new_height, height), int) and r > 1 and build.has("DepthToSpace"):
            for mode, split, order in (
                ("DCR", (r, r, new_channels), (0, 3, 4, 1, 5, 2)),
                ("CRD", (new_channels, r, r), (0, 1, 4, 2, 5, 3)),
            ):
                if layout == _shuffled(shape, (batch, *split, height, width), order, result) and new_width == width * r:
                    match.take(*chain)
                    match.detail = f"{r} times larger"
                    return build.op.DepthToSpace(x, blocksize=r, mode=None if mode == "DCR" else mode)
        if isinstance(r := sizes.exact_quotient(height, new_height), int) and r > 1 and build.has("SpaceToDepth"):
            blocks = (batch, channels, new_height, r, new_width, r)
            match.detail = f"{r} times smaller"
            if layout == _shuffled(shape, blocks, (0, 3, 5, 1, 2, 4), result):
                match.take(*chain)
                return build.op.SpaceToDepth(x, blocksize=r)
            if layout == _shuffled(shape, blocks, (0, 1, 3, 5, 2, 4), result):
                match.take(*chain)
                match.refuse("the channels come out in PyTorch's order, and SpaceToDepth has another", match.root)
    return None

"""A convolution of an enlarged picture, computed on the small one."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from surgery.graph import Array, sizes
from surgery.rewrite import Builder, Match, Tensor, op, rule
from surgery.rules.recognise.queries import attributes_of, plain_op
from surgery.text import in_bytes

_SCATTER_COST = 48  # what ConvTranspose spends on adding one product to its output, in multiply-adds


@rule(op.Conv(...), title="Convolution of an upsampled input")
def upsampled_conv(match: Match, build: Builder) -> Tensor:
    """Replace a nearest-neighbour Resize and the Conv after it by one ConvTranspose, which multiplies far less.

    The taps that fall on copies of one pixel are summed beforehand: a 3 x 3 kernel after a scale of 4 takes a quarter
    of the work. The enlarged tensor may be one of several that a Concat joins, as in a feature pyramid. The Conv has
    stride 1, one group and constant weights, and the Resize has whole scales.
    """
    y = match.root
    match.expect(plain_op(y) == "Conv" and y.is_float and y.inputs[1].is_constant and y.inputs[0].use_count == 1)
    x, weight, *bias = y.inputs
    kernel = list(weight.data.shape.numpy()[2:])
    pads = y.param("pads") or [0] * 2 * len(kernel)
    plain = y.param("group") == 1 and y.param("auto_pad") == "NOTSET"
    match.expect(plain and set(y.param("strides", []) + y.param("dilations", [])) <= {1} and math.prod(kernel) > 1)
    match.expect(all(pad < size for pad, size in zip(pads, kernel * 2, strict=True)))
    joined = plain_op(x) == "Concat" and x.param("axis") in (1, -1 - len(kernel))
    parts = x.inputs if joined else [x]
    widths = [match.given(p.shape[1] if p.shape and isinstance(p.shape[1], int) else None) for p in parts]
    ends = list(itertools.accumulate(widths))
    channels = [np.arange(end - width, end) for width, end in zip(widths, ends, strict=True)]
    scales = [_worthwhile_scales(part, width, kernel) for part, width in zip(parts, widths, strict=True)]
    match.expect(any(scales))
    match.take(x, *(part for part, found in zip(parts, scales, strict=True) if found))
    match.detail = ", ".join(f"scale {' x '.join(map(str, found))}" for found in scales if found)
    data, count, terms, growth = weight.data, weight.data.shape.numpy()[0], [], 0
    if rest := [index for index, found in enumerate(scales) if not found]:
        kept = np.concatenate([channels[index] for index in rest])
        narrow = build.weight(lambda: data.numpy()[:, kept], y.dtype, (count, len(kept), *kernel))
        source = parts[rest[0]] if len(rest) == 1 else build.op.Concat(*(parts[index] for index in rest), axis=1)
        terms.append(build.op.Conv(source, narrow, *bias, **attributes_of(y.node)))
    for part, own, found in zip(parts, channels, scales, strict=True):
        if found:
            window = [size + scale - 1 for size, scale in zip(kernel, found, strict=True)]
            summed = build.weight(functools.partial(_summed, data, own, found), y.dtype, (len(own), count, *window))
            crop = [size - 1 - pad for pad, size in zip(pads, kernel * 2, strict=True)]
            extra = [] if terms else bias
            terms.append(build.op.ConvTranspose(part.inputs[0], summed, *extra, strides=found, pads=crop))
            growth += summed.data.nbytes - data.nbytes * len(own) // ends[-1]
    match.require(growth <= 4 * match.workspace.allowed_growth, f"the summed kernels would add {in_bytes(growth)}")
    total = terms[0]
    for term in terms[1:]:
        total = build.op.Add(total, term)
    return total


def _summed(weight: ir.TensorProtocol, channels: Array, scales: Sequence[int]) -> Array:
    """The flipped kernel, convolved with a box as wide as the scale."""
    taps = weight.numpy()[:, channels].swapaxes(0, 1).astype(np.float64)
    for axis, scale in enumerate(scales, 2):
        flipped, none = np.flip(taps, axis), [(0, 0)] * taps.ndim
        shifts = ([*none[:axis], (at, scale - 1 - at), *none[axis + 1 :]] for at in range(scale))
        taps = np.sum([np.pad(flipped, shift) for shift in shifts], axis=0)
    return taps


def _worthwhile_scales(part: Tensor, channels: int, kernel: Sequence[int]) -> list[int] | None:
    if part.use_count != 1 or (scales := _repeats(part)) is None or scales[:2] != [1, 1]:
        return None
    taps = math.prod((size + scale - 1) / scale for size, scale in zip(kernel, scales[2:], strict=True))
    return scales[2:] if (channels + _SCATTER_COST) * taps < channels * math.prod(kernel) else None


def _repeats(result: Tensor) -> list[int] | None:
    """How often each axis's elements are repeated, if that is all that a Resize does."""
    if plain_op(result) not in ("Resize", "Upsample") or result.param("mode") != "nearest" or result.param("axes"):
        return None
    grid, rounding = result.param("coordinate_transformation_mode", "asymmetric"), result.param("nearest_mode", "floor")
    centred = grid in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
    before, after = result.inputs[0].shape, result.shape
    if (not centred and (grid, rounding) != ("asymmetric", "floor")) or before is None or after is None:
        return None
    ratios = [sizes.exact_quotient(new, old) for new, old in zip(after, before, strict=True)]
    whole = [ratio for ratio in ratios if isinstance(ratio, int) and ratio > 0]
    return whole if whole == ratios and result.param("scales") in (None, [], whole) else None

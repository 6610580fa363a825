"""Upsample and Resize from one version to another."""

import numpy as np
import onnx_ir as ir

from surgery.graph.facts import FLOATS, dims
from surgery.graph.opsets.changes import (
    CannotWriteError,
    Results,
    down_from,
    fixed,
    operand,
    ranked,
    set_attributes,
    set_operand,
    static,
    up_to,
)
from surgery.graph.schema import UNKNOWN, param
from surgery.graph.weights import Array
from surgery.graph.write import NodeWriter, set_inputs

_ONLY_ENLARGES = "surgery.only_enlarges"  # in the meta of a Resize that was an Upsample
_COORDINATES = "coordinate_transformation_mode"
_FLOAT = ir.DataType.FLOAT


@up_to(9, "Upsample")
def _scales_as_input(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    set_operand(node, 1, write.constant(node.attributes.pop("scales").value, _FLOAT))


@up_to(10, "Upsample")
def _upsample_as_resize(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    node.op_type, node.meta[_ONLY_ENLARGES] = "Resize", True


@down_from(10, "Resize")
def _resize_as_upsample(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if min(fixed(node, "scales", write.opset)) < 1:
        raise CannotWriteError(node, "shrinks its input, which came with opset 10")
    node.op_type = "Upsample"


@up_to(11, "Resize")
def _stated_rounding(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    """At opset 10, ONNX Runtime rounds down on an axis that grows, and up on one that shrinks."""
    scales, known, rounding = node.inputs[1], param(node, "scales"), "floor"
    roi = write.constant([], _FLOAT)
    if not node.meta.pop(_ONLY_ENLARGES, False) and param(node, "mode") == "nearest":
        if known is UNKNOWN or min(known) < 1 < max(known):
            shrinking, scales = (
                write.op(op_type, scales, 1) if known is UNKNOWN else write.constant(bound(known, 1), _FLOAT)
                for op_type, bound in (("Min", np.minimum), ("Max", np.maximum))
            )
            x = write.op("Resize", x, roi, shrinking, nearest_mode="ceil", coordinate_transformation_mode="asymmetric")
        elif min(known) < 1:
            rounding = "ceil"
    set_inputs(node, [x, roi, scales])
    set_attributes(node, coordinate_transformation_mode="asymmetric")
    if param(node, "mode") == "nearest":
        set_attributes(node, nearest_mode=rounding)


@up_to(13, "Resize")
def _omitted_inputs(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    if operand(node, 3) is not None and dims(node.inputs[2]) == (0,):
        set_operand(node, 2, None)


@down_from(19, "Resize")
def _symmetric(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if param(node, _COORDINATES) != "half_pixel_symmetric":
        return None
    scales = param(node, "scales")
    if scales is not UNKNOWN and all(scale.is_integer() for scale in scales or [0.5]):  # no size is rounded
        set_attributes(node, coordinate_transformation_mode="half_pixel")
        return None
    return [_by_gathering(write, node, x)]


@down_from(18, "Resize")
def _all_axes(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    if operand(node, 3) is None:
        set_attributes(node, keep_aspect_ratio_policy=None)
    if param(node, "keep_aspect_ratio_policy") != "stretch":
        return [_by_gathering(write, node, x)]
    if (axes := param(node, "axes")) is None:
        return None
    rank = len(ranked(node, x, write.opset))
    axes = [axis % rank for axis in axes]
    for index, name in enumerate(("roi", "scales", "sizes"), 1):
        if (given := operand(node, index)) is None or dims(given) == (0,):
            continue
        places = [*axes, *(axis + rank for axis in axes)] if name == "roi" else axes
        others = np.repeat([0, 1], rank) if name == "roi" else np.ones(rank)
        if name != "sizes" and (known := param(node, name)) is not UNKNOWN:
            full = others.astype(float)
            full[places] = known
            set_operand(node, index, write.constant(full, given.dtype))
        else:
            rest = write.op("Shape", x) if name == "sizes" else write.constant(others, given.dtype)
            set_operand(node, index, write.op("ScatterElements", rest, write.constant(places), given))
    set_attributes(node, axes=None)
    return None


@down_from(13, "Resize")
def _required_inputs(write: NodeWriter, node: ir.Node, x: ir.Value) -> None:
    for index in (1, 2):
        set_operand(node, index, operand(node, index) or write.constant([], _FLOAT))


@down_from(11, "Resize")
def _only_scales(write: NodeWriter, node: ir.Node, x: ir.Value) -> Results:
    mode, coordinates, rounding = (param(node, name) for name in ("mode", _COORDINATES, "nearest_mode"))
    if mode == "linear" and coordinates == "asymmetric" and operand(node, 3) is None:
        return [write.op("Resize", x, node.inputs[2], mode=mode)]
    scales = fixed(node, "scales", write.opset)
    if operand(node, 3) is not None:
        lengths, sizes, scales = _geometry(write, node, x)
        if not np.array_equal(np.floor(np.float32(lengths) * scales), sizes):
            return [_by_gathering(write, node, x)]
    if mode == "nearest" and coordinates == "asymmetric":
        same = (rounding == "floor" and min(scales) >= 1) or (rounding == "ceil" and max(scales) <= 1)
    elif mode == "nearest":  # with whole scales, each pixel is repeated
        centred = coordinates in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
        same = centred and all(float(scale).is_integer() for scale in scales)
    else:
        same = mode == "linear" and coordinates == "asymmetric"
    return [write.op("Resize", x, write.constant(scales, _FLOAT), mode=mode) if same else _by_gathering(write, node, x)]


def _geometry(write: NodeWriter, node: ir.Node, x: ir.Value) -> tuple[Array, Array, Array]:
    """For each axis: the length before, the length after, and the scale. One that is left alone counts as 1 long."""
    rank = len(ranked(node, x, write.opset))
    axes = param(node, "axes") or range(rank)
    lengths, sizes, scales = np.ones(rank, np.int64), np.ones(rank, np.int64), np.ones(rank, np.float32)
    if given := fixed(node, "scales", write.opset):
        for axis, scale in zip(axes, given, strict=True):
            if scale != 1:
                lengths[axis], scales[axis] = static(node, x, axis, write.opset), scale
        return lengths, (np.float32(lengths) * scales).astype(np.int64), scales
    before, after = ranked(node, x, write.opset), ranked(node, node.outputs[0], write.opset)
    policy = param(node, "keep_aspect_ratio_policy", "stretch")
    if policy == "stretch" and param(node, "sizes") is UNKNOWN:
        for axis in (axis for axis in axes if before[axis] != after[axis]):
            lengths[axis], sizes[axis] = (static(node, each, axis, write.opset) for each in (x, node.outputs[0]))
    else:
        lengths[axes], sizes[axes] = [static(node, x, a, write.opset) for a in axes], fixed(node, "sizes", write.opset)
    scales[:] = sizes / lengths
    if policy != "stretch":
        scales[axes] = min(scales[axes]) if policy == "not_larger" else max(scales[axes])
        sizes = np.floor(np.float32(lengths) * scales + 0.5).astype(np.int64)
    return lengths, sizes, scales


def _by_gathering(write: NodeWriter, node: ir.Node, x: ir.Value) -> ir.Value:
    """Resize fixed sizes one axis at a time: gather the nearest pixel, or weigh the two nearest."""
    mode, coordinates = param(node, "mode"), param(node, _COORDINATES)
    blends = mode == "linear" and x.dtype in FLOATS and not param(node, "antialias")
    if not (mode == "nearest" or blends) or coordinates == "tf_crop_and_resize":
        raise CannotWriteError(node, f"has no form at opset {write.opset} for mode {mode} with these settings")
    lengths, sizes, scales = _geometry(write, node, x)
    if np.array_equal(lengths, sizes):  # ONNX Runtime then copies, whatever the scales
        return x
    for axis in np.flatnonzero(scales != 1).tolist():
        last = lengths[axis] - 1
        places = _source_places(coordinates, int(lengths[axis]), int(sizes[axis]), scales[axis])
        if not blends:
            nearest = _rounded(places, param(node, "nearest_mode"))
            x = write.op("Gather", x, write.constant(nearest.clip(0, last)), axis=axis)
            continue
        below = np.floor(places := places.clip(0, last))
        share = (places - below).reshape(-1, *[1] * (len(sizes) - axis - 1))
        parts = [
            write.op("Mul", write.op("Gather", x, write.constant(at), axis=axis), write.constant(weight, x.dtype))
            for at, weight in ((below, 1 - share), (np.minimum(below + 1, last), share))
        ]
        x = write.op("Add", *parts)
    return x


def _source_places(coordinates: str, length: int, size: int, scale: np.float32) -> Array:
    """Where each new pixel lies among the old ones. It is float32, as in ONNX Runtime, since that decides ties."""
    places = np.arange(size, dtype=np.float32)
    if coordinates == "asymmetric":
        return places / scale
    if size == 1 and coordinates in ("align_corners", "pytorch_half_pixel"):
        return places
    if coordinates == "align_corners":
        return places * (length - 1) / (size - 1)
    centres: Array = (places + 0.5) / scale
    if coordinates == "half_pixel_symmetric":
        offset = np.float32(length / 2) * (1 - np.float32(size) / (scale * length))
        return np.asarray(float(offset) + (places.astype(float) + 0.5) / float(scale) - 0.5, np.float32)
    return centres if coordinates == "tf_half_pixel_for_nn" else centres - 0.5


def _rounded(places: Array, rounding: str) -> Array:
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
    result: Array = (np.ceil if rounding in ("ceil", "round_prefer_floor") else np.floor)(places.astype(float) + shift)
    return result

"""Write the ops that fit a picture of any size to a model's input."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery.edits.building.fitting import Fitting
from surgery.graph.write import NodeWriter

FLOAT, INT64 = ir.DataType.FLOAT, ir.DataType.INT64
_ANTIALIAS_OPSET = 18


@dataclass(frozen=True)
class Placement:
    """Each is a height and a width, in float32."""

    given: ir.Value  # the size of the caller's picture
    resized: ir.Value
    start: ir.Value  # of the resized picture in the model's input, and so negative for a crop


def write_placement(write: NodeWriter, picture: ir.Value, height_axis: int, fitting: Fitting) -> Placement:
    axes = write.constant([height_axis, height_axis + 1])
    given = write.op("Cast", write.op("Gather", write.op("Shape", picture), axes), to=FLOAT)
    frame = write.constant(fitting.frame, FLOAT)
    if fitting.mode == "stretch":
        return Placement(given, frame, write.constant([0, 0], FLOAT))
    # Each side as it would be if the other one met the frame.
    stretched = write.op("Mul", given, write.constant(fitting.frame[::-1], FLOAT))
    in_proportion = write.op("Div", stretched, write.op("Gather", given, write.constant([1, 0])))
    size = write.constant(fitting.size, FLOAT)
    if fitting.mode == "letterbox":
        resized = write.op("Max", write.op("Min", write.op("Round", in_proportion), frame), 1.0)
    else:
        resized = write.op("Max", write.op("Floor", in_proportion), frame)
    half = write.op("Mul", write.op("Sub", size, resized), 0.5)
    return Placement(given, resized, write.op("Floor" if fitting.mode == "letterbox" else "Ceil", half))


def write_resize(write: NodeWriter, pictures: ir.Value, channels: int, fitting: Fitting, *, smooths: bool) -> ir.Value:
    """Fit float32 pictures in NCHW order. `smooths` says whether the target's Resize takes `antialias`."""
    place = write_placement(write, pictures, 2, fitting)
    if fitting.antialias and not (smooths and write.opset >= _ANTIALIAS_OPSET):
        return _by_matrices(write, pictures, place, fitting)
    batch = write.op("Gather", write.op("Shape", pictures), write.constant([0]))
    whole = write.op("Concat", batch, write.constant([channels, *fitting.size]), axis=0)
    if fitting.mode == "stretch":
        return _resize(write, pictures, whole, fitting)
    resized, start = (write.op("Cast", value, to=INT64) for value in (place.resized, place.start))
    result = _resize(write, pictures, write.op("Concat", batch, write.constant([channels]), resized, axis=0), fitting)
    size, none = write.constant(fitting.size), write.constant([0, 0])
    if fitting.mode == "letterbox":
        after = write.op("Sub", write.op("Sub", size, resized), start)
        result = write.op("Pad", result, write.op("Concat", none, start, none, after, axis=0), fitting.fill)
    else:
        first = write.op("Sub", none, start)
        result = write.op("Slice", result, first, write.op("Add", first, size), write.constant([2, 3]))
    return write.op("Reshape", result, whole)  # so that the rest of the model keeps its proven shapes


def _resize(write: NodeWriter, pictures: ir.Value, sizes: ir.Value, fitting: Fitting) -> ir.Value:
    unused = write.constant([], FLOAT) if write.opset < 13 else None
    smoothing = {"antialias": 1, "exclude_outside": 1} if fitting.antialias else {}
    return write.op("Resize", pictures, unused, unused, sizes, mode="linear", **smoothing)


def _by_matrices(write: NodeWriter, pictures: ir.Value, place: Placement, fitting: Fitting) -> ir.Value:
    """Where Resize cannot smooth, each axis is multiplied by a matrix of filter weights."""
    rows, inside_rows = _filter(write, place, 0, fitting)
    columns, inside_columns = _filter(write, place, 1, fitting)
    result = write.op("MatMul", write.op("MatMul", rows, pictures), columns)
    if inside_rows is None or inside_columns is None:
        return result
    border = write.op("Sub", 1.0, write.op("Mul", inside_rows, inside_columns))
    return write.op("Add", result, write.op("Mul", border, fitting.fill))


def _filter(write: NodeWriter, place: Placement, axis: int, fitting: Fitting) -> tuple[ir.Value, ir.Value | None]:
    """The weights of the old lines in the new ones, and for a letterbox which new lines are not border.

    The matrix for the height multiplies from the left, and that for the width from the right.
    """
    index = write.constant(axis)
    given, resized, start = (write.op("Gather", value, index) for value in (place.given, place.resized, place.start))
    old = write.op("Unsqueeze", write.op("Range", 0.5, given, 1.0), axes=[axis])
    new = write.constant(np.expand_dims(np.arange(fitting.size[axis]) + 0.5, 1 - axis), FLOAT)
    new = new if fitting.mode == "stretch" else write.op("Sub", new, start)
    step = write.op("Div", given, resized)
    distance = write.op("Abs", write.op("Sub", old, write.op("Mul", new, step)))
    weights = write.op("Relu", write.op("Sub", write.op("Max", step, 1.0), distance))
    total = write.op("ReduceSum", weights, axes=[1 - axis])
    if fitting.mode != "letterbox":
        return write.op("Div", weights, total), None
    inside = write.op("Cast", write.op("And", write.op("Greater", new, 0.0), write.op("Less", new, resized)), to=FLOAT)
    return write.op("Mul", weights, write.op("Div", inside, write.op("Max", total, 0.25))), inside

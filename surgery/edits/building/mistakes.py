"""Warnings for arguments that are valid but seldom meant. Parity cannot tell, since its reference follows them too."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.graph import Array, ops

_MAKE_MAPS = ops.names("Conv ConvTranspose DepthToSpace")


def odd_pixel_range(scale: Array, mean: Array, std: Array) -> Iterator[str]:
    """A mean and a deviation for one range of 8-bit pixels, with the scale for another."""
    if (abs(scale) > abs(std)).any() or (mean > 255 * abs(scale)).any():
        ends = np.array([(pixel * scale - mean) / std for pixel in (0, 255)])
        yield (
            f"Values from 0 to 255 reach the model as {ends.min():.4g} to {ends.max():.4g}. `mean` and `std` apply "
            "after `scale`: with a mean such as 0.485 give scale=1 / 255, and with one such as 123.7 give no scale."
        )


def second_softmax(output: ir.Value) -> Iterator[str]:
    if _maker(output, ops.COPYING | {"Cast"}) == "Softmax":
        yield f"{output.name!r} comes from a Softmax already, and a second one flattens the probabilities."


def axis_of_a_map(output: ir.Value) -> Iterator[str]:
    """The default axis on a feature map, whose channels come first."""
    if len(graph.dims(output) or ()) == 4 and _maker(output, ops.ELEMENTWISE | {"Resize", "Upsample"}) in _MAKE_MAPS:
        yield f"The last axis of {output.name!r} is its width. For its channels, give axis=1."


def ids_as_mask(mask: ir.Value) -> Iterator[str]:
    if (rows := _rows_indexed(mask)) > 2:
        yield f"{mask.name!r} indexes a table of {rows:,}, and its ids would weigh the tokens. Give a mask of 0 and 1."


def too_narrow_for_ids(port: ir.Value, dtype: ir.DataType) -> Iterator[str]:
    rows = _rows_indexed(port)
    with np.errstate(all="ignore"):
        last = np.arange(max(rows - 2, 0), rows)
        if (last.astype(dtype.numpy()).astype(np.int64) != last).any():
            yield (
                f"{port.name!r} holds indices into a table of {rows:,}, and {dtype.numpy().name} cannot hold them all. "
                "int32 does."
            )


def _maker(value: ir.Value, through: frozenset[str]) -> str:
    """The type of the nearest op before a tensor that is none of these."""
    while (node := value.producer()) is not None:
        sources = [each for each in node.inputs if each is not None and graph.constant(each) is None]
        if node.op_type not in through or not sources:
            return node.op_type
        value = sources[0]
    return ""


def _rows_indexed(value: ir.Value) -> int:
    """The length of the longest stored table in which a tensor's values are looked up, or 0."""
    lengths = [0]
    for node, position in value.uses():
        if position == 0 and node.op_type in ops.RESHAPES | {"Cast"}:
            lengths.append(_rows_indexed(node.outputs[0]))
        elif (node.op_type, position) == ("Gather", 1) and (table := graph.constant(node.inputs[0])) is not None:
            lengths.append(table.shape.numpy()[graph.param(node, "axis")])
    return max(lengths)

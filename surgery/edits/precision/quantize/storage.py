"""Put rounded weights into a model: each once, however many ops read it."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numpy as np
import onnx_ir as ir

from surgery.edits.precision.quantize.layers import Site
from surgery.edits.precision.quantize.rounding import Rounded, packed
from surgery.graph import Array
from surgery.graph.names import unused
from surgery.graph.write import NodeWriter


class Storage:
    """The new initializers lie in the main graph, which every branch can read."""

    def __init__(self, model: ir.Model, taken: set[str]) -> None:
        self.model, self.taken = model, taken
        self._stored: dict[Hashable, ir.Value] = {}
        self._layouts: dict[Rounded, int] = {}

    def add(self, name: str, data: Array | ir.TensorProtocol) -> ir.Value:
        tensor = ir.Tensor(np.asarray(data, order="C")) if isinstance(data, np.ndarray | np.generic) else data
        self.taken.add(name := unused(name, self.taken))
        kind, shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        value = ir.Value(name=name, type=kind, shape=shape, const_value=tensor)
        self.model.graph.initializers.add(value)
        return value

    def once(self, key: Hashable, name: str, make: Callable[[], Array | ir.TensorProtocol]) -> ir.Value:
        if key not in self._stored:
            self._stored[key] = self.add(name, make())
        return self._stored[key]

    def by_channel(self, write: NodeWriter, rounded: Rounded, axis: int) -> ir.Value:
        """A weight that was rounded by channel, with its channels along `axis`."""
        stored = self._layouts.setdefault(rounded, axis)
        value = self.once(
            rounded, f"{write.stem}/{rounded.values.dtype}", lambda: np.moveaxis(rounded.values, 0, stored)
        )
        if stored == axis:
            return value
        order = [each for each in range(rounded.values.ndim) if each != stored]
        order.insert(axis, stored)
        return write.op("Transpose", value, perm=order)

    def scales(self, write: NodeWriter, rounded: Rounded, trailing: int = 0) -> ir.Value:
        """Its scales, with that many axes of size 1 after the channels."""
        shape = (-1, *[1] * trailing)
        return self.once((rounded, trailing), f"{write.stem}/scale", lambda: rounded.scales.reshape(shape))

    def dequantized(self, write: NodeWriter, rounded: Rounded, axis: int) -> ir.Value:
        zeros = self.once(("zeros", len(rounded.scales)), "zero_points", lambda: np.zeros_like(rounded.scales, np.int8))
        integers = self.by_channel(write, rounded, axis)
        return write.op("DequantizeLinear", integers, self.scales(write, rounded), zeros, axis=axis)

    def scaled(self, write: NodeWriter, rounded: Rounded, axis: int) -> ir.Value:
        """The same numbers through Cast and Mul. ONNX Runtime folds these on loading, and DequantizeLinear not."""
        real = write.op("Cast", self.by_channel(write, rounded, axis), to=int(ir.DataType.FLOAT))
        if not rounded.scales.size:
            return real
        return write.op("Mul", real, self.scales(write, rounded, rounded.values.ndim - 1 - axis))

    def blocks(self, write: NodeWriter, rounded: Rounded, bits: int) -> list[ir.Value]:
        """The values, scales and any zero points as ONNX Runtime's block kernels take them: unsigned, and packed."""

        def unsigned(values: Array) -> Array:
            shifted = values.view(np.uint8) + np.uint8(2 ** (bits - 1))
            return packed(shifted) if bits == 4 else shifted

        values = self.once(rounded, f"{write.stem}/int{bits}", lambda: unsigned(rounded.values))
        scales = self.once((rounded, "scales"), f"{write.stem}/scale", lambda: rounded.scales)
        if (points := rounded.zero_points) is None:
            return [values, scales]
        return [values, scales, self.once((rounded, "points"), f"{write.stem}/zero_point", lambda: unsigned(points))]

    def dequantized_blocks(self, write: NodeWriter, site: Site, rounded: Rounded, bits: int) -> ir.Value:
        """A matrix of [inputs, outputs] in the standard's blocks."""
        dtype = ir.DataType.INT4 if bits == 4 else ir.DataType.INT8

        def matrix() -> ir.TensorProtocol:
            rows = rounded.values.reshape(len(rounded.values), -1)[:, : site.weight.shape[1]]
            return ir.Tensor(np.ascontiguousarray(rows.T).astype(dtype.numpy()), dtype)

        values = self.once(rounded, f"{write.stem}/int{bits}", matrix)
        scales = self.once((rounded, "scales"), f"{write.stem}/scale", lambda: rounded.scales.T)
        return write.op("DequantizeLinear", values, scales, axis=0, block_size=rounded.values.shape[2])

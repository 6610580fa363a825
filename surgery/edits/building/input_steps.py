"""The steps from a caller's input to the model's own: as ops, in NumPy, and inputs that try them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, shown
from surgery.edits.building.fitting import Fitting
from surgery.edits.building.ports import cast
from surgery.edits.building.resize import write_resize
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.graph.names import unused
from surgery.graph.write import NodeWriter
from surgery.rewrite.stage import Probe


@dataclass(frozen=True)
class InputSteps:
    """A layout has a letter for each axis: N, C, H and W, or digits where the axis is none of these."""

    dtype: ir.DataType
    layout: str
    own_type: ir.DataType
    own_layout: str
    order: list[int] | None  # for each of the model's channels, the caller's
    scale: Array
    mean: Array
    std: Array
    fitting: Fitting | None = None

    def __str__(self) -> str:
        parts = [f"{self.layout} → {self.own_layout}"] if self.layout != self.own_layout else []
        if self.fitting is not None:
            parts.append("{} to {} x {}".format(self.fitting.mode, *self.fitting.size))
        if self.order is not None:
            parts.append("channels swapped")
        if self.normalises:
            parts.append("normalised")
        return ", ".join(parts or [f"cast to {self.own_type.numpy().name}"])

    @property
    def normalises(self) -> bool:
        return bool(self.mean.any() or (self.scale != self.std).any())

    def check(self, name: str, shape: Stated) -> None:
        if not (self.scale.all() and self.std.all()):
            raise SurgeryError("A scale or std of 0 would leave nothing of the input. Leave it out, or give another.")
        if (self.normalises or self.fitting) and not self.own_type.is_floating_point():
            raise SurgeryError(
                f"{name!r} is {self.own_type.numpy().name}, which cannot hold resized or normalised values. "
                f"Call set_type({name!r}, 'float32') first if they may be cut to whole numbers."
            )
        if "N" in self.own_layout and "N" not in self.layout and isinstance(shape[0], int) and shape[0] != 1:
            raise SurgeryError(f"{name!r} takes {shape[0]} pictures at once. Give a layout with N, such as 'NHWC'.")
        if "N" in self.layout and "N" not in self.own_layout:
            raise SurgeryError(f"{name!r} is {shown(shape)}, which has no batch. Give the layout 'CHW' or 'HWC'.")

    def own_size(self, shape: Stated) -> Stated:
        return [shape[self.own_layout.index(letter)] for letter in "HW"]

    def given_shape(self, draft: Draft, shape: Stated) -> Stated:
        sizes = dict(zip(self.own_layout, shape, strict=True))
        if self.fitting is not None:
            names = {str(dim) for value in draft.graph.inputs for dim in graph.dims(value) or ()}
            names -= {str(dim) for dim in self.own_size(shape)}
            sizes |= {"H": unused("height", names), "W": unused("width", names)}
        return [sizes[letter] for letter in self.layout]

    # The graph

    def write(self, write: NodeWriter, x: ir.Value, channels: int, *, smooths: bool) -> ir.Value:
        """The Cast comes first, as TensorRT asks of uint8. The shift comes before all that a padded Conv can absorb."""
        wide = self.own_type == ir.DataType.DOUBLE and self.fitting is None
        working = ir.DataType.DOUBLE if wide else ir.DataType.FLOAT
        x, layout = cast(write, x, working if self.normalises or self.fitting else self.own_type), self.layout
        if self.fitting is not None:
            x = write_resize(write, _rearranged(write, x, layout, "NCHW"), channels, self.fitting, smooths=smooths)
            layout = "NCHW"
        x = _rearranged(write, x, layout, self.own_layout)
        for op, numbers, neutral in (("Sub", self.mean / self.scale, 0), ("Mul", self.scale / self.std, 1)):
            if (numbers != neutral).any():
                numbers = numbers[self.order] if numbers.ndim and self.order else numbers
                x = write.op(op, x, write.constant(self._along_channels(numbers), working))
        if self.order is not None:
            x = write.op("Gather", x, write.constant(self.order), axis=self.own_layout.index("C"))
        return cast(write, x, self.own_type)

    def _along_channels(self, numbers: Array) -> Array:
        return numbers.reshape([-1 if axis == "C" else 1 for axis in self.own_layout]) if numbers.ndim else numbers

    # The same in NumPy

    def reference(self, given: Array) -> list[Array]:
        x, layout = given.astype(np.float64) if self.normalises or self.fitting else given, self.layout
        if self.fitting is not None:
            x, layout = self.fitting.apply(_as_layout(x, layout, "NCHW")), "NCHW"
        x = _as_layout(x, layout, self.own_layout)
        if self.order is not None:
            x = np.take(x, self.order, self.own_layout.index("C"))
        if self.normalises:
            scale, mean, std = map(self._along_channels, (self.scale, self.mean, self.std))
            x = (x * scale - mean) / std
        return [np.ascontiguousarray(x, self.own_type.numpy())]

    def inverse(self, made: Array) -> Array:
        scale, mean, std = map(self._along_channels, (self.scale, self.mean, self.std))
        x = (made * std + mean) / scale if self.normalises else made
        if self.order is not None:
            x = np.take(x, self.order, self.own_layout.index("C"))
        if self.dtype.is_integer():
            x = np.clip(np.rint(x), self.dtype.min, self.dtype.max)
        return np.ascontiguousarray(_as_layout(x, self.own_layout, self.layout), self.dtype.numpy())

    def probes(self, rng: np.random.Generator, values: Sequence[Array]) -> list[Probe]:
        """Noise of sizes that shrink and grow each axis, and flat colours, in which a resize rounds nothing."""
        sizes = dict(zip(self.layout, values[0].shape, strict=True))
        top = min(255, self.dtype.max) if self.dtype.is_integer() else 1 / np.abs(self.scale).max()

        def picture(varying: str, **changed: int) -> list[Array]:
            shape = [changed.get(axis, sizes[axis]) for axis in self.layout]
            drawn = [size if axis in varying else 1 for axis, size in zip(self.layout, shape, strict=True)]
            return [np.broadcast_to(rng.uniform(0, top, drawn), shape).astype(self.dtype.numpy(), order="C")]

        if self.fitting is None:
            return [Probe("the whole range of values", picture(self.layout))]
        high, wide = (min(size, 256) for size in self.fitting.size)
        shapes = {
            "a wide picture": (high + 7, 2 * wide + 9),
            "a tall picture": (2 * high + 3, wide // 2 + 2),
            "a small picture": (high // 5 + 2, wide // 3 + 1),
            "a large picture": tuple(size + size // 4 + axis for axis, size in enumerate(self.fitting.size)),
        }
        noise = [Probe(aim, picture(self.layout, H=h, W=w)) for aim, (h, w) in shapes.items()]
        limit = 1e-5 if self.own_type.bitwidth > 16 else None
        return [*noise, *(Probe("a flat colour", picture("C", H=9, W=14), limit) for _ in range(2))]


def _rearranged(write: NodeWriter, x: ir.Value, layout: str, wanted: str) -> ir.Value:
    if len(layout) < len(wanted):
        x, layout = write.op("Unsqueeze", x, axes=[0]), f"N{layout}"
    elif len(layout) > len(wanted):
        x, layout = write.op("Squeeze", x, axes=[0]), layout[1:]
    return x if layout == wanted else write.op("Transpose", x, perm=[layout.index(axis) for axis in wanted])


def _as_layout(x: Array, layout: str, wanted: str) -> Array:
    if len(layout) != len(wanted):
        x, layout = (x[None], f"N{layout}") if len(layout) < len(wanted) else (x[0], layout[1:])
    return x.transpose([layout.index(axis) for axis in wanted])

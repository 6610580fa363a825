"""Have a model take its input as the caller has it: in another type, layout, channel order, size and range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.edits.annotations import Stated, shown
from surgery.edits.arguments import FLAG, TENSOR
from surgery.edits.building.arguments import DTYPE, NUMBER, NUMBERS, SHARE, SIZE, element_type, one_of
from surgery.edits.building.fitting import FITTING, Fitting
from surgery.edits.building.nms import MAKES_BOXES
from surgery.edits.building.ports import cast, feed_from, replace_input, type_and_shape, writer_at_start
from surgery.edits.building.resize import write_resize
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.graph.names import unused
from surgery.graph.write import NodeWriter
from surgery.rewrite.stage import Probe, Stage
from surgery.text import counted

Numbers = float | Sequence[float]
RESIZE_LIMIT = 2e-4  # positions in float32 are off by up to 1e-4 of a pixel, where neighbours may be black and white
_GREY = 114.0  # the border that YOLO models are trained with
_MOST_CHANNELS = 4


@edit(
    "Preprocess",
    local=True,
    since=2,
    input=TENSOR,
    dtype=DTYPE.or_none(),
    layout=one_of("NCHW", "NHWC", "CHW", "HWC").or_none(),
    swap_channels=FLAG,
    resize=one_of("stretch", "letterbox", "crop").or_none(),
    size=SIZE.or_none(),
    scale=NUMBERS.or_none(),
    mean=NUMBERS.or_none(),
    std=NUMBERS.or_none(),
    crop_fraction=SHARE.or_none(),
    fill=NUMBER.or_none(),
    antialias=FLAG,
)
def preprocess(
    draft: Draft,
    input: str,
    dtype: str | None = None,
    layout: str | None = None,
    swap_channels: bool = False,
    resize: str | None = None,
    size: Sequence[int] | None = None,
    scale: Numbers | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    crop_fraction: float | None = None,
    fill: float | None = None,
    antialias: bool = True,
) -> None:
    old = draft.input(input)
    own_type, shape = type_and_shape(old)
    numbers = {"scale": 1.0 if scale is None else scale, "mean": mean or 0.0, "std": 1.0 if std is None else std}
    lists = [len(each) for each in numbers.values() if isinstance(each, Sequence)]
    own_layout = _layout_of(old, shape, lists, pictures=bool(layout or resize or swap_channels))
    channels = _channel_count(input, shape, own_layout, numbers, needed=bool(resize or swap_channels))
    steps = _Steps(
        own_type if dtype is None else element_type(dtype),
        layout or own_layout,
        own_type,
        own_layout,
        _swapped(input, channels) if swap_channels else None,
        np.asarray(numbers["scale"]),
        np.asarray(numbers["mean"]),
        np.asarray(numbers["std"]),
    )
    _refuse_idle_options(resize, size=size, crop_fraction=crop_fraction, fill=fill, antialias=None if antialias else 0)
    if resize is not None:
        _check_resize(draft, old, crop_fraction)
        target = _target_size(input, steps.own_size(shape), size)
        border = _border(steps, fill) if resize == "letterbox" else 0.0
        fitting = Fitting(resize, target, steps.layout.index("H"), crop_fraction or 1.0, border, antialias)
        steps = replace(steps, fitting=fitting)
    steps.check(input, shape)

    new = replace_input(draft, old, steps.dtype, given_shape := steps.given_shape(draft, shape))
    if (known := steps.fitting or new.meta.get(FITTING)) is not None and "H" in steps.layout:
        new.meta[FITTING] = replace(known, height_axis=steps.layout.index("H"))
    write = writer_at_start(draft, new, *(("Resizing", 11) if resize else ("Preprocessing", 7)))
    if (result := steps.write(write, new, channels or 0)) is new:
        raise SurgeryError(f"That is how {input!r} is already. Give a dtype, layout, resize, scale, mean or std.")
    made = feed_from(draft, old, result, f"{input}/preprocessed")
    draft.touched += write.written
    draft.stage = Stage(
        True,
        (input,),
        (made,),
        steps.reference,
        {made: input},
        steps.probes,
        RESIZE_LIMIT if resize else None,
        inverse=steps.inverse,
    )
    draft.subject, draft.detail = input, f"{input} {steps.dtype.numpy().name} {shown(given_shape)}: {steps}"


@dataclass(frozen=True)
class _Steps:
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

    def write(self, write: NodeWriter, x: ir.Value, channels: int) -> ir.Value:
        """The Cast comes first, as TensorRT asks of uint8. The shift comes before all that a padded Conv can absorb."""
        wide = self.own_type == ir.DataType.DOUBLE and self.fitting is None
        working = ir.DataType.DOUBLE if wide else ir.DataType.FLOAT
        x, layout = cast(write, x, working if self.normalises or self.fitting else self.own_type), self.layout
        if self.fitting is not None:
            x, layout = write_resize(write, _rearranged(write, x, layout, "NCHW"), channels, self.fitting), "NCHW"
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


def _layout_of(port: ir.Value, shape: Stated, lists: Sequence[int], *, pictures: bool) -> str:
    """The layout in which the model takes this input, as far as the steps need to know it."""
    rank = len(shape)
    plain = "".join(chr(ord("0") + axis) for axis in range(rank))
    if not pictures and not lists:
        return plain
    if (known := port.meta.get(FITTING)) is not None:
        return ("NCHW" if known.height_axis == rank - 2 else "NHWC")[-rank:]
    if not pictures and rank != 4:
        if len(axes := [axis for axis, size in enumerate(shape) if size == lists[0] and (axis or rank == 1)]) > 1:
            raise SurgeryError(f"Several axes of {port.name!r} have {lists[0]} elements. Use `insert` with an array.")
        if axes or (rank == 3 and shape[0] == lists[0]):
            return plain.replace(plain[axes[0] if axes else 0], "C")
        raise SurgeryError(f"{port.name!r} is {shown(shape)}, with no axis for {lists[0]} numbers. Give one for each.")
    if rank not in (3, 4):
        raise SurgeryError(f"{port.name!r} is {shown(shape)}, not a picture. Give only a dtype, scale, mean and std.")
    first, last = (isinstance(size, int) and (size in lists or size <= _MOST_CHANNELS) for size in shape[-3::2])
    if first == last:
        first = _is_read_channels_first(port)
    return ("NCHW" if first else "NHWC")[-rank:]


def _is_read_channels_first(port: ir.Value) -> bool:
    value, rank = port, len(graph.dims(port) or ())
    while readers := [node for node in value.consumers() if node.op_type != "Shape"]:
        if readers[0].op_type == "Conv" and rank == 4:
            return True
        if readers[0].op_type == "Transpose" and graph.param(readers[0], "perm") == [0, 3, 1, 2]:
            return False
        if readers[0].op_type not in ("Cast", "Add", "Sub", "Mul", "Div", "Identity", "Pad"):
            break
        value = readers[0].outputs[0]
    return True  # ONNX's own order


def _channel_count(name: str, shape: Stated, layout: str, numbers: dict[str, Numbers], *, needed: bool) -> int | None:
    size = shape[layout.index("C")] if "C" in layout else None
    count = size if isinstance(size, int) else None
    for key, given in numbers.items():
        if isinstance(given, Sequence) and len(given) != (count := count or len(given)):
            raise SurgeryError(
                f"The {key} has {len(given)} numbers, and {name!r} has {counted(count or 0, 'channel')}. "
                "Give one number, or one for each channel."
            )
    if needed and count is None:
        raise SurgeryError(f"{name!r} is {shown(shape)}, with any number of channels. Fix it with `set_shape` first.")
    return count


def _swapped(name: str, channels: int | None) -> list[int]:
    if channels not in (3, 4):
        raise SurgeryError(f"{name!r} has {counted(channels or 0, 'channel')}, so it has no red and blue to swap.")
    return [2, 1, 0, 3][:channels]


def _refuse_idle_options(resize: str | None, **given: object) -> None:
    only_with = {"crop_fraction": "crop", "fill": "letterbox"}
    for key, value in given.items():
        if value is not None and (resize is None or only_with.get(key, resize) != resize):
            needed = f"resize={only_with[key]!r}" if key in only_with else "`resize`"
            raise SurgeryError(f"`{key}` has no effect without {needed}. Give that too, or leave it out.")


def _check_resize(draft: Draft, port: ir.Value, crop_fraction: float | None) -> None:
    if crop_fraction is not None and crop_fraction < 0.1:
        raise SurgeryError("crop_fraction is the share of the shorter side that is kept, such as 0.875 for 224 of 256.")
    if port.meta.get(FITTING) is not None:
        raise SurgeryError(f"{port.name!r} is resized already. Undo that step to resize it in another way.")
    if any(node.meta.get(MAKES_BOXES) for node in draft.graph):
        raise SurgeryError(
            "The boxes would not follow the resize, since NMS was added first. Undo that, and call `preprocess` first."
        )


def _target_size(name: str, own: Stated, size: Sequence[int] | None) -> tuple[int, int]:
    height, width = size or own
    if not isinstance(height, int) or not isinstance(width, int):
        raise SurgeryError(f"{name!r} takes any size, so say which to resize to, as in size=(640, 640).")
    if any(isinstance(fixed, int) and fixed != wanted for fixed, wanted in zip(own, (height, width), strict=True)):
        raise SurgeryError(f"{name!r} takes {own[0]} x {own[1]}, not {height} x {width}. Use `set_shape` first.")
    return height, width


def _border(steps: _Steps, fill: float | None) -> float:
    if fill is not None:
        return fill
    if steps.dtype == ir.DataType.UINT8 or all(math.isclose(each, 1 / 255, rel_tol=1e-3) for each in steps.scale.flat):
        return _GREY
    raise SurgeryError(
        "Give the letterbox's border as `fill`, in the range of your pictures: 114 / 255 is usual for 0 to 1."
    )

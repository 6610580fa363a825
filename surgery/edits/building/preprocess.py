"""Have a model take its input as the caller has it: in another type, layout, channel order, size and range."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from surgery import graph, targets
from surgery.edits.annotations import Stated, shown
from surgery.edits.arguments import FLAG, TENSOR
from surgery.edits.building.arguments import DTYPE, NUMBER, NUMBERS, SHARE, SIZE, element_type, one_of
from surgery.edits.building.fitting import FITTING, Fitting
from surgery.edits.building.input_steps import InputSteps
from surgery.edits.building.mistakes import odd_pixel_range
from surgery.edits.building.nms import MAKES_BOXES
from surgery.edits.building.ports import feed_from, replace_input, type_and_shape, writer_at_start
from surgery.edits.definition import edit
from surgery.edits.draft import Draft
from surgery.errors import SurgeryError
from surgery.rewrite.stage import Stage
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
    steps = InputSteps(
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
    if steps.dtype == ir.DataType.UINT8 and scale != 1:  # a scale of 1 says that the range is meant
        draft.warnings += odd_pixel_range(steps.scale, steps.mean, steps.std)

    new = replace_input(draft, old, steps.dtype, given_shape := steps.given_shape(draft, shape))
    if (known := steps.fitting or new.meta.get(FITTING)) is not None and "H" in steps.layout:
        new.meta[FITTING] = replace(known, height_axis=steps.layout.index("H"))
    write = writer_at_start(draft, new, *(("Resizing", 11) if resize else ("Preprocessing", 7)))
    if (result := steps.write(write, new, channels or 0, smooths=targets.load(draft.target).antialias)) is new:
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


def _border(steps: InputSteps, fill: float | None) -> float:
    if fill is not None:
        return fill
    if steps.dtype == ir.DataType.UINT8 or all(math.isclose(each, 1 / 255, rel_tol=1e-3) for each in steps.scale.flat):
        return _GREY
    raise SurgeryError(
        "Give the letterbox's border as `fill`, in the range of your pictures: 114 / 255 is usual for 0 to 1."
    )

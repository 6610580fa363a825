"""`surgery.pictures`: the steps of `preprocess`, done to the user's pictures instead of being built into the model."""

from __future__ import annotations

import reprlib
import warnings
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from surgery.edits.arguments import FLAG
from surgery.edits.building.arguments import NUMBERS, SHARE, SIZE, one_of
from surgery.edits.building.fitting import Fitting
from surgery.edits.building.mistakes import odd_pixel_range
from surgery.errors import SurgeryError
from surgery.run.inputs.pictures import Pictures, Size
from surgery.run.inputs.sources import repeatable

if TYPE_CHECKING:
    from PIL.Image import Image

_KINDS = {
    "resize": one_of("stretch", "letterbox", "crop"),
    "size": SIZE,
    "crop_fraction": SHARE,
    "scale": NUMBERS,
    "mean": NUMBERS,
    "std": NUMBERS,
    "swap_channels": FLAG,
}
_GREY = 114  # the border that YOLO models are trained with


def pictures(
    source: Any,
    *,
    resize: str | None = None,
    size: int | Sequence[int] | str | None = None,
    crop_fraction: float | str | None = None,
    scale: float | Sequence[float] | str | None = None,
    mean: float | Sequence[float] | str | None = None,
    std: float | Sequence[float] | str | None = None,
    swap_channels: bool = False,
) -> Pictures:
    """Pictures to pass as `inputs`, for a model that takes them resized or normalised. The model stays as it is.

    `source` is a picture, a folder, or any iterable of paths or Pillow images. Each is fitted by `resize` ("stretch",
    "letterbox" or "crop") to the input's size or to `size`, and becomes `(pixel * scale - mean) / std`. Channels are
    RGB, or BGR with `swap_channels`, and `mean` and `std` are in that order.
    """
    values = (resize, size, crop_fraction, scale, mean, std, swap_channels or None)
    said = {key: _read(key, value) for key, value in zip(_KINDS, values, strict=True) if value is not None}
    if "size" in said and "resize" not in said:
        raise SurgeryError("`size` has no effect without `resize`. Give that too, or leave it out.")
    if "crop_fraction" in said and (said.get("resize") != "crop" or said["crop_fraction"] < 0.1):
        raise SurgeryError(
            "`crop_fraction` is the share that resize='crop' keeps, such as 0.875. Give both, or neither."
        )
    times, minus, over = (np.float32(said.get(key, none)) for key, none in (("scale", 1), ("mean", 0), ("std", 1)))
    if not (times.all() and over.all()):
        raise SurgeryError("A scale or std of 0 would leave nothing of a picture. Leave it out, or give another.")
    if "scale" not in said and "std" in said and np.max(over) < 1:
        raise SurgeryError(
            "That std is for pixels from 0 to 1, and a picture's go up to 255. Give scale=1 / 255 as well (--scale), "
            "or scale=1 if you mean it."
        )
    if len({each.size for each in (times, minus, over)} - {1}) < 2 and said.get("scale") != 1:
        for warning in odd_pixel_range(*map(np.asarray, (times, minus, over))):
            warnings.warn(warning, stacklevel=2)
    return Pictures(
        repeatable(source),
        partial(_fitted, said["resize"], said.get("crop_fraction", 1.0)) if "resize" in said else None,
        (said["size"][0], said["size"][1]) if "size" in said else None,
        (np.asarray(times), np.asarray(minus), np.asarray(over)) if said.keys() & {"scale", "mean", "std"} else None,
        "swap_channels" in said,
        tuple(_flag(key, value) for key, value in said.items()),
    )


def _read(key: str, value: object) -> Any:
    try:
        return _KINDS[key].read(value)
    except ValueError as error:
        raise SurgeryError(f"The `{key}` of pictures must be {error}, not {reprlib.repr(value)}.") from None


def _flag(key: str, value: object) -> str:
    name = f"--{key.replace('_', '-')}"
    return name if value is True else f"{name}={','.join(map(str, value)) if isinstance(value, list) else value}"


def _fitted(mode: str, crop_fraction: float, picture: Image, size: Size) -> Image:
    from PIL import Image

    (height, width), (top, left) = Fitting(mode, size, 0, crop_fraction).placement(picture.height, picture.width)
    frame = Image.new(picture.mode, size[::-1], (_GREY,) * len(picture.getbands()))
    frame.paste(picture.resize((width, height), Image.Resampling.BILINEAR), (left, top))
    return frame

"""Turn a picture into the value of an input. What a float input should get is never guessed."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.run.inputs.ports import Port, signature
from surgery.run.inputs.stream import Cell, blank
from surgery.run.measure import Array

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = frozenset({
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tga", ".tif", ".tiff", ".webp",
})  # fmt: skip
Size = tuple[int, int]  # height and width


class UnpreparedPictureError(SurgeryError):
    """A picture for a float input, with no word on how to normalise it. `preprocess` may yet give that."""


@dataclass(frozen=True, eq=False)
class Pictures:
    """Pictures, with the way from their pixels to a model's input. Made by `surgery.pictures`."""

    source: Any = field(repr=False)
    fit: Callable[[Image, Size], Image] | None = field(default=None, repr=False)
    size: Size | None = None
    numbers: tuple[Array, Array, Array] | None = None  # scale, mean and std
    swap_channels: bool = False
    flags: tuple[str, ...] = field(default=(), repr=False)  # that say the same on the command line


def is_picture(value: object) -> bool:
    """Whether it is a picture's path, or a Pillow image."""
    if isinstance(value, Path):
        return value.suffix.lower() in SUFFIXES
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def picture_cell(port: Port, get: Callable[[], Path | Image], name: str, how: Pictures) -> Cell:
    own = size_of(get(), name)
    last, channels, wanted = _form(port, name)
    _check_values(port, name, channels, how)
    size = _final_size(port, name, own, wanted, how)
    assert port.dims is not None
    batch = [] if len(port.dims) == 3 else [port.dims[0] if isinstance(port.dims[0], int) else 1]
    shape = (*batch, *size, channels) if last else (*batch, channels, *size)

    def read() -> Array:
        picture = upright(get(), name).convert("RGB" if channels == 3 else "L")
        pixels = np.atleast_3d(np.asarray(how.fit(picture, size) if how.fit else picture))
        pixels = pixels[..., ::-1] if how.swap_channels else pixels
        if how.numbers is not None:
            scale, mean, std = how.numbers
            pixels = (pixels * scale - mean) / std
        pixels = pixels if last else pixels.transpose(2, 0, 1)
        return np.broadcast_to(pixels, shape).astype(port.dtype.numpy(), order="C")

    return Cell(read, blank(shape, port.dtype.numpy()))


def _form(port: Port, name: str) -> tuple[bool, int, list[int | str]]:
    """Whether the input has its channels last, how many it has, and its height and width."""
    dims = port.dims or []
    if len(dims) in (3, 4) and not port.wrappers:
        for channels in (3, 1):
            if channels in (dims[-3], dims[-1]):
                last = dims[-3] != channels
                return last, channels, dims[-3:-1] if last else dims[-2:]
    raise SurgeryError(
        f"{name} is a picture, and the input {port.name!r} is {signature(port)}, with no height, width and 1 or 3 "
        "channels. Pass arrays, or fix its channels with `set_shape`."
    )


def _final_size(port: Port, name: str, own: Size, wanted: list[int | str], how: Pictures) -> Size:
    height, width = how.size or (wanted if how.fit else own)
    if not isinstance(height, int) or not isinstance(width, int):
        raise SurgeryError(f"{port.name!r} takes any size, so say which to resize to, as in size=(640, 640) (--size).")
    if any(isinstance(fixed, int) and fixed != size for fixed, size in zip(wanted, (height, width), strict=True)):
        if how.size:
            raise SurgeryError(f"{port.name!r} is {signature(port)}, not {height} x {width}. Leave the size out.")
        raise SurgeryError(
            f"{name} is {height} high and {width} wide, and the input {port.name!r} is {signature(port)}. "
            "Say how to fit it with surgery.pictures(path, resize=) (--resize): stretch, letterbox or crop."
        )
    return height, width


def _check_values(port: Port, name: str, channels: int, how: Pictures) -> None:
    takes = f"the input {port.name!r} is {signature(port)}"
    if port.dtype.is_floating_point():
        if how.numbers is None:
            raise UnpreparedPictureError(
                f"{name} holds pixels from 0 to 255, and {takes}. Say how to normalise them, with surgery.pictures("
                "path, scale=1 / 255, mean=, std=) (--scale, --mean, --std), or build that in with `preprocess` "
                "and the dtype uint8."
            )
        if wrong := next((each.size for each in how.numbers if each.size not in (1, channels)), None):
            raise SurgeryError(f"A scale, mean or std has {wrong} numbers, and {takes}. Give one for each channel.")
    elif port.dtype != ir.DataType.UINT8:
        raise SurgeryError(f"{name} is a picture, and {takes}. Pass arrays, or make it uint8 with `set_type`.")
    elif how.numbers is not None:
        raise SurgeryError(f"A scale, mean or std makes floats of {name}, and {takes}. Leave them out.")


def size_of(picture: Path | Image, name: str) -> Size:
    """The upright size of a picture that has been decoded to its end. A file is decoded for this only once."""
    if not isinstance(picture, Path):
        return upright(picture, name).size[::-1]
    with _reading(name):
        status = picture.stat()
    return _size_of_file(picture, name, (status.st_ino, status.st_mtime_ns, status.st_size))


@functools.lru_cache(2**16)
def _size_of_file(path: Path, name: str, _version: object) -> Size:
    return upright(path, name).size[::-1]


def upright(picture: Path | Image, name: str) -> Image:
    """In RGB, and turned as its EXIF data says. Alpha is dropped, and an animation gives its first frame."""
    from PIL import Image, ImageOps

    with _reading(name), contextlib.ExitStack() as stack:
        opened = stack.enter_context(Image.open(picture)) if isinstance(picture, os.PathLike) else picture
        turned = ImageOps.exif_transpose(opened) or opened
        if turned.mode[0] in "IF":  # Pillow would clip these at 255
            values = np.asarray(turned)
            if turned.mode == "F" or values.min() < 0 or values.max() >= 2**16:
                raise SurgeryError(f"{name} has 32-bit pixels, whose range is not known. Pass it as an array.")
            turned = Image.fromarray(np.rint(values / 257).astype(np.uint8))
        return (turned.convert("RGBA") if turned.mode in ("P", "PA") else turned).convert("RGB")


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    from PIL import Image, UnidentifiedImageError

    try:
        yield
    except FileNotFoundError as error:
        raise SurgeryError(f"Cannot read the picture {name}: {error.strerror}. Check the path.") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is in no format that Pillow knows" if unknown else getattr(error, "strerror", None) or error
        raise SurgeryError(
            f"Cannot read the picture {name}: {str(cause).rstrip('.')}. Remove it, or save it again as PNG or JPEG."
        ) from error

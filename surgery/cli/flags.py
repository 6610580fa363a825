"""The flags that several commands share, and how their text is read."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

import surgery
from surgery.errors import SurgeryError
from surgery.shape_text import TIMES, fixed_shape

Command = Callable[..., int]
Shape = list[int]
_SIZES = rf"scalar|\[[^\]:]*\]|\([^):]*\)|[0-9](?:[0-9.,xX*{TIMES} ]*[0-9])?"
_ENTRY = re.compile(rf"\s*(.+?)\s*:\s*({_SIZES})\s*(?:,|\Z)", re.DOTALL)
_RANGE_FLAGS = ("--min-shapes", "--opt-shapes", "--max-shapes")
_PICTURE_FLAGS = ("resize", "size", "crop_fraction", "scale", "mean", "std", "swap_channels")


def parse_shapes(flag: str, texts: Iterable[str]) -> dict[str, Shape]:
    """Read `x:1x3x640x640,mask:1x128`, as trtexec does, or `x:1,3,8,8`. A name may hold colons, and may be quoted."""
    shapes: dict[str, Shape] = {}
    for text in texts:
        position = 0
        while position == 0 or text[position:].strip():
            if (entry := _ENTRY.match(text, position)) is None:
                raise SurgeryError(
                    f"{flag} cannot read {text[position:]!r}. Write an input's name and its sizes, as in x:1x3x640x640."
                )
            name, sizes = re.sub(r"\A(['\"])(.+)\1\Z", r"\2", entry[1]), entry[2].lower()
            if name in shapes:
                raise SurgeryError(f"{flag} names the input {name!r} twice. Give it once.")
            shapes[name] = fixed_shape(name, sizes)
            position = entry.end()
    return shapes


def shapes_from(single: Sequence[str], ranges: Sequence[Sequence[str]]) -> dict[str, Any] | None:
    """Each input's one shape, or its `[min, opt, max]`."""
    shapes: dict[str, Any] = parse_shapes("--shapes", single)
    points = [parse_shapes(flag, texts) for flag, texts in zip(_RANGE_FLAGS, ranges, strict=True)]
    for name in dict.fromkeys(name for point in points for name in point):
        if name in shapes:
            raise SurgeryError(f"The input {name!r} has both --shapes and a range. Give one or the other.")
        if missing := [flag for flag, point in zip(_RANGE_FLAGS, points, strict=True) if name not in point]:
            raise SurgeryError(f"The range of the input {name!r} lacks {' and '.join(missing)}. Give all three.")
        shapes[name] = [point[name] for point in points]
    return shapes or None


def names(texts: Iterable[str]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def _with(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def model_flags(command: Command) -> Command:
    """The flags that decide what is proposed."""
    return _with(
        command,
        click.option("--opset", type=int, metavar="N", help="Convert to this opset first; a higher one has more ops."),
        click.option(
            "--target",
            metavar="T",
            help="onnx (default), onnxruntime[-cuda], tensorrt, openvino, ncnn or a .toml file.",
        ),
        click.option("--strategy", metavar="S", help="patterns (default), or groups to add fusion groups."),
    )


def input_flags(command: Command) -> Command:
    """The flags that say what to run a model on. The command gets `shapes` and `inputs` as the library takes them."""

    @functools.wraps(command)
    def reading(inputs: Sequence[str], shapes: Sequence[str], **rest: Any) -> int:
        ranges = [rest.pop(f"{point}_shapes") for point in ("min", "opt", "max")]
        files = inputs[0] if len(inputs) == 1 else list(inputs) or None
        how = {key: value for key in _PICTURE_FLAGS if (value := rest.pop(key))}
        if how and files is None:
            raise SurgeryError(f"--{next(iter(how)).replace('_', '-')} prepares pictures. Name them with --inputs.")
        prepared = surgery.pictures(files, **how) if how else files
        return command(shapes=shapes_from(shapes, ranges), inputs=prepared, **rest)

    sizes = functools.partial(click.option, multiple=True, metavar="NAME:SIZES")
    return _with(
        reading,
        click.option(
            "--inputs", multiple=True, metavar="PATH", help="Run on an .npz, .npy, picture or folder. Repeat for more."
        ),
        click.option("--resize", metavar="HOW", help="Fit pictures to the input: stretch, letterbox or crop."),
        click.option("--size", metavar="HxW", help="Resize to this, for an input that takes any size."),
        click.option("--crop-fraction", metavar="F", help="The share that --resize crop keeps, such as 0.875."),
        click.option("--scale", metavar="X", help="Pictures become (pixel * scale - mean) / std; often 1/255."),
        click.option("--mean", metavar="R,G,B", help="One number, or one for each channel."),
        click.option("--std", metavar="R,G,B", help="One number, or one for each channel."),
        click.option("--swap-channels", is_flag=True, help="Feed pictures as BGR."),
        sizes("--shapes", help="Run at these sizes, as in x:1x3x640x640."),
        sizes("--min-shapes", help="With the next two: run at three points of a range."),
        sizes("--opt-shapes", help="The usual sizes."),
        sizes("--max-shapes", help="The largest sizes."),
    )


def parity_flags(command: Command) -> Command:
    return _with(
        command,
        click.option(
            "--tolerance", type=float, metavar="T", help="Relative error to allow, in place of the model's own."
        ),
        click.option("--seed", type=int, default=0, metavar="N", help="Seed of the generated inputs."),
    )

"""Read a shape as people type it. Forms, Python calls and the command line all come here."""

import re
from collections.abc import Mapping
from typing import Any

from surgery.errors import SurgeryError

Size = int | str | None
TIMES = "\N{MULTIPLICATION SIGN}"
_BRACKETED = re.compile(r"(?:torch\.Size\()?\s*(?:\w*\s*\[(.*)\]|\((.*)\)|⟨(.*)⟩)\s*\)?", re.DOTALL)
_COMMA = re.compile(r",(?![^()]*\))")  # exporters write sizes such as `Min(512, length)`
_X_BETWEEN_SIZES = re.compile(r"(?<=[\dA-Z?])\s*x\s*(?=[\dA-Z?-])|(?<=\d)\s*[X*]\s*(?=\d)|\s+x\s+")
_X_BESIDE_A_NUMBER = re.compile(r"(?<=^\d)x|(?<=^\d\d)x|(?<=^\d\d\d)x|(?<=^\d{4})x|x(?=\d+$)")
_NUMBER = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?")


def read_shape(text: str) -> list[Size]:
    """The sizes in `1x3x8x8`, `[batch, 3, ?, ?]`, `1 3 8 8` or an edge's label. None stands for an unnamed one.

    Raises a `ValueError` that names the part which is no size.
    """
    text = text.strip()
    if brackets := _BRACKETED.fullmatch(text):
        text = "".join(filter(None, brackets.groups())).strip()
    if text.lower() in ("", "scalar"):
        return []
    return [read_size(part.strip().strip("'\"")) for part in _parts(text)]


def _parts(text: str) -> list[str]:
    if len(parts := _COMMA.split(text)) > 1:
        return parts if parts[-1].strip() else parts[:-1]
    if TIMES in text:
        return text.split(TIMES)
    # Names hold an x too, so one beside a name separates only where the text is plainly a shape.
    if len(parts := _X_BETWEEN_SIZES.split(text)) > 1 or re.match(r"\d+x", text):
        return [size for part in parts for size in _X_BESIDE_A_NUMBER.split(part)]
    words = text.split()
    is_list = any(_NUMBER.fullmatch(word) for word in words) and not re.search(r"[+*/(]|- ", text)
    return words if is_list else [text]


def read_size(text: str) -> Size:
    """A whole number, a dynamic size's name, or None for `?`, `None` and -1."""
    text = text.strip()
    if text in ("?", "None", "-1"):
        return None
    if re.fullmatch(r"[0-9]{1,18}", text):
        return int(text)
    if not text:
        raise ValueError("a size is missing")
    is_name = re.search(r"[^\W\d]", text) and TIMES not in text and not re.fullmatch(r"\d+([xX]\d*)+", text)
    if _NUMBER.fullmatch(text) or not is_name:
        raise ValueError(f"{text!r} is neither a whole number nor a name")
    return text


def fixed_shape(name: str, text: str) -> list[int]:
    """The shape to run the input `name` at, which has only numbers."""
    advice = "Write whole numbers, as in 1x3x640x640."
    try:
        sizes = read_shape(text)
    except ValueError as error:
        raise SurgeryError(f"{text!r} is not a shape for {name}: {error}. {advice}") from None
    if not all(isinstance(size, int) for size in sizes):
        raise SurgeryError(f"{text!r} is not a shape for {name}. {advice}")
    return [size for size in sizes if isinstance(size, int)]


def with_texts_read(shapes: Any) -> Any:
    """A user's `shapes`, with a list for each shape that was given as text. Anything else is left as it is."""

    def read(name: str, given: Any) -> Any:
        if isinstance(given, str):
            return fixed_shape(name, given)
        is_range = isinstance(given, list | tuple) and len(given) == 3
        if is_range and all(isinstance(point, str) and not point.isdecimal() for point in given):
            return [fixed_shape(name, point) for point in given]
        return given

    if not isinstance(shapes, Mapping):
        return shapes
    changed = {name: found for name, given in shapes.items() if (found := read(name, given)) is not given}
    return {**shapes, **changed} if changed else shapes

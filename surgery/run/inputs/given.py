"""Check the inputs and shapes that a user gives by name, type and shape, before anything runs."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.run.inputs.array_files import UNNAMED, ArrayFiles
from surgery.run.inputs.pictures import Pictures, is_picture, picture_cell
from surgery.run.inputs.ports import Port, ports_of, signature
from surgery.run.inputs.samples import LARGEST_FEED
from surgery.run.inputs.sources import is_array, items_of, names_files, plain
from surgery.run.inputs.stream import Cell, Entry, Feeds
from surgery.run.program import Program
from surgery.shape_text import with_texts_read
from surgery.text import listing

Inputs = Mapping[str, Any] | Iterable[Any] | Pictures | str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
Point = dict[str, tuple[int, ...]]
POINTS = ("min", "opt", "max")
_Column = list[tuple[str, Cell]]  # one input's values in several feeds, each with the name of where it came from


def checked_feeds(program: Program, inputs: Inputs | None) -> Feeds:
    """The user's feeds, each complete: inputs with a default get it. All are checked now, and read again when used."""
    if inputs is None:
        return Feeds()
    if isinstance(inputs, np.ndarray):
        raise SurgeryError("inputs is one array, which may be one feed or many. Pass a dict of arrays, or a list.")
    reader, entries, items = _Reader(program), list[Entry](), list(items_of(inputs))
    for item, how in items:
        place = f"feed {len(entries) + 1}" if len(items) > 1 else ""
        for origin, cells in reader.feeds(item, how, place):
            entries.append(Entry(len(entries), origin or f"feed {len(entries) + 1}", cells))
    if not entries:
        raise SurgeryError("inputs is empty. Pass at least one feed, or leave it out to have inputs generated.")
    return Feeds(entries)


class _Reader:
    """Turns one dict, array, file or picture into feeds."""

    def __init__(self, program: Program) -> None:
        self.program, self.files = program, ArrayFiles()
        self.ports = {port.name: port for port in ports_of(program)}
        self.unsaid = {name: Cell.of(partial(_default, program, name), supplied=False) for name in self._optional()}

    def _optional(self) -> Iterator[str]:
        for name, port in self.ports.items():
            if name in self.program.weights or port.wrappers[:1] == ("optional",):
                yield name

    def feeds(self, item: Any, how: Pictures, place: str) -> Iterator[tuple[str, dict[str, Cell]]]:
        place = str(item) if isinstance(item, Path) else place
        columns = self._columns(item, how, place)
        if lacking := [port for name, port in self.ports.items() if name not in columns and name not in self.unsaid]:
            raise _at(place, f"The inputs lack {lacking[0].name!r}. Add it, as {signature(lacking[0])}.")
        counts = {name: len(column) for name, column in columns.items() if len(column) != 1}
        if len(set(counts.values())) > 1:
            held = ", ".join(f"{count:,} of {name!r}" for name, count in counts.items())
            raise _at(place, f"The inputs hold {held}. Give as many samples of each, or one for all feeds.")
        for index in range(max(counts.values(), default=1)):
            row = {name: column[index if name in counts else 0] for name, column in columns.items()}
            origin = row[next(iter(counts or row))][0] if row else place
            yield origin, {name: row[name][1] if name in row else self.unsaid[name] for name in self.ports}

    def _columns(self, item: Any, how: Pictures, place: str) -> dict[str, _Column]:
        if isinstance(item, Mapping):
            _known(list(self.ports.values()), item, "inputs", place)
            return {name: self._named(self.ports[name], value, place) for name, value in item.items()}
        if isinstance(item, Path) and not is_picture(item) and (names := self.files.names(item)) != [UNNAMED]:
            _known(list(self.ports.values()), names, "inputs", place)
            return {name: _samples(self.ports[name], partial(self.files.array, item, name), place) for name in names}
        if not (isinstance(item, Path) or is_picture(value := plain(item)) or is_array(value)):
            pairs = " From pairs with labels, take the inputs: (x for x, _ in loader)."
            raise _at(
                place,
                "inputs must be a dict of arrays, a file, a folder or an iterable of them, "
                f"not a {type(value).__name__}.{pairs if isinstance(value, list | tuple) else ''}",
            )
        needed = [name for name in self.ports if name not in self.unsaid] or list(self.ports)
        if len(needed) != 1:
            raise SurgeryError(
                f"{place or 'It'} is for one input, and the model takes {listing(needed) or 'none'}. "
                "Pass a dict from each input's name to its array, file or folder, or an .npz with those names."
            )
        return {needed[0]: self._column(self.ports[needed[0]], item, how, place)}

    def _named(self, port: Port, value: Any, place: str) -> _Column:
        if port.dtype == ir.DataType.STRING or not (names_files(value) or is_picture(plain(value))):
            return [(place, _cell(port, partial(plain, value), place))]
        return [cell for item, how in items_of(value) for cell in self._column(port, item, how, place)]

    def _column(self, port: Port, item: Any, how: Pictures, place: str) -> _Column:
        place = str(item) if isinstance(item, Path) else place
        if is_picture(plain(item)):
            return [(place, picture_cell(port, partial(plain, item), place or "The image", how))]
        if not isinstance(item, Path):
            return _samples(port, partial(plain, item), place)
        name = UNNAMED if self.files.names(item) == [UNNAMED] else port.name
        return _samples(port, partial(self.files.array, item, name), place)


def _default(program: Program, name: str) -> Any:
    return program.weights[name].numpy() if name in program.weights else None


def _at(place: str, message: str) -> SurgeryError:
    return SurgeryError(f"In {place}, {message[0].lower()}{message[1:]}" if place else message)


def _cell(port: Port, get: Callable[[], Any], place: str) -> Cell:
    def read() -> Any:
        value = get()
        try:
            return _value(port, value, port.wrappers)
        except SurgeryError as error:
            raise _at(place, str(error)) from error.__cause__

    return Cell.of(read)


def _samples(port: Port, get: Callable[[], Any], place: str) -> _Column:
    """An array that fits is one value. Otherwise it may lack its batch axis, or hold many along its first axis."""
    shape, dims = tuple(np.shape(get())), port.dims

    def part(index: Any) -> Any:
        return np.asarray(get())[index]

    parts: list[Any] = []
    if dims is not None and not port.wrappers and shape and not _fits(dims, shape):
        if _fits(dims, shape[1:]):
            parts = [(index, ...) for index in range(shape[0])]
        elif dims and isinstance(step := dims[0], int) and step and _fits(dims[1:], shape[1:]) and not shape[0] % step:
            parts = [slice(start, start + step) for start in range(0, shape[0], step)]
        elif _fits(dims, (1, *shape)):
            return [(place, _cell(port, partial(part, None), place))]
    if not parts:
        return [(place, _cell(port, get, place))]
    first = _cell(port, partial(part, parts[0]), place)
    readers = (partial(lambda index: _value(port, part(index), ()), index) for index in parts)
    return [(f"{place}[{number}]" if place else "", first._replace(read=read)) for number, read in enumerate(readers)]


def _fits(dims: Sequence[int | str], shape: Sequence[int]) -> bool:
    return len(shape) == len(dims) and all(d == s for d, s in zip(dims, shape, strict=True) if isinstance(d, int))


def checked_points(program: Program, shapes: Shapes | None) -> dict[str, Point]:
    """The shapes to run at, by label: one point, or the min, opt and max of a profile."""
    if shapes is None:
        return {}
    if not isinstance(shapes, Mapping):
        raise SurgeryError("shapes must map an input's name to a shape, or to [min, opt, max] shapes.")
    ports = ports_of(program)
    _known(ports, shapes, "shapes")
    profiles = {name: _profile(name, given) for name, given in with_texts_read(shapes).items()}
    labels = POINTS if any(len(set(profile)) > 1 for profile in profiles.values()) else ("given",)
    points = {label: {name: profile[i] for name, profile in profiles.items()} for i, label in enumerate(labels)}
    for point in points.values():
        sizes: dict[str, tuple[int, str]] = {}
        for port in ports:
            if port.name in point:
                _fit(port, point[port.name], sizes)
        if (count := sum(map(math.prod, point.values()))) > LARGEST_FEED:
            raise SurgeryError(
                f"The shapes {point} come to {count:,} elements, and generated inputs are limited to "
                f"{LARGEST_FEED:,}. Give smaller shapes, or your own inputs."
            )
    return points if shapes else {}


def _profile(name: str, given: Any) -> list[tuple[int, ...]]:
    def shape(dims: Any) -> tuple[int, ...] | None:
        if not isinstance(dims, list | tuple | np.ndarray) or getattr(dims, "ndim", 1) == 0:
            return None
        whole = all(isinstance(dim, int | np.integer) and not isinstance(dim, bool) and dim >= 0 for dim in dims)
        return tuple(map(int, dims)) if whole else None

    if (one := shape(given)) is not None:
        return [one] * 3
    three = [found for dims in given if (found := shape(dims)) is not None] if isinstance(given, list | tuple) else []
    if len(three) != 3 or len(given) != 3 or len(set(map(len, three))) != 1:
        raise SurgeryError(
            f"The shape of {name!r} is {given!r}. Give sizes such as [1, 3, 640, 640], or three shapes [min, opt, max]."
        )
    for axis, (low, middle, high) in enumerate(zip(*three, strict=True)):
        if not low <= middle <= high:
            raise SurgeryError(
                f"Axis {axis} of {name!r} has min {low}, opt {middle} and max {high}. They must not decrease."
            )
    return three


def _known(ports: Sequence[Port], names: Iterable[str], what: str, place: str = "") -> None:
    known = [port.name for port in ports]
    for name in names:
        if name not in known:
            raise _at(place, f"The {what} name {name!r}, which is not an input. The inputs are {known[:20]}.")


def _value(port: Port, value: Any, wrappers: Sequence[str]) -> Any:
    if wrappers:
        if wrappers[0] == "optional":
            return None if value is None else _value(port, value, wrappers[1:])
        if wrappers[0] == "map" and isinstance(value, Mapping):
            return dict(value)
        if wrappers[0] == "sequence" and isinstance(value, list | tuple):
            return [_value(port, plain(item), wrappers[1:]) for item in value]
        raise SurgeryError(f"The input {port.name!r} is a {type(value).__name__}. Pass {signature(port)}.")
    text, wanted = port.dtype == ir.DataType.STRING, port.dtype.numpy()
    try:
        array = np.array(np.asarray(value))  # a copy: the caller may change theirs later
    except (ValueError, TypeError, RuntimeError) as error:
        raise SurgeryError(f"The input {port.name!r} is not an array ({error}). Pass {signature(port)}.") from error
    if text and (array.dtype.kind == "U" or all(isinstance(item, str) for item in array.flat)):
        array = array.astype(object)
    elif not text and not hasattr(value, "dtype") and np.can_cast(array.dtype, wanted, "same_kind"):
        array = array.astype(wanted)  # plain Python numbers have no width of their own
    elif text or array.dtype != wanted:
        raise SurgeryError(
            f"The input {port.name!r} is {array.dtype.name}, and the model takes {signature(port)}. "
            "Convert it with astype."
        )
    _fit(port, array.shape, None)  # exporters reuse a name for different sizes, so the run decides
    return array


def _fit(port: Port, shape: tuple[int, ...], sizes: dict[str, tuple[int, str]] | None) -> None:
    if port.dims is None:
        return
    if not _fits(port.dims, shape):
        raise SurgeryError(
            f"The input {port.name!r} cannot have the shape {list(shape)}: it is {signature(port)}. "
            "Give that shape, or change the model's with `set_shape`."
        )
    for dim, size in zip(port.dims, shape, strict=True):
        if (
            sizes is not None
            and isinstance(dim, str)
            and (other := sizes.setdefault(dim, (size, port.name)))[0] != size
        ):
            raise SurgeryError(
                f"The dimension {dim!r} is {other[0]} in {other[1]!r} and {size} in {port.name!r}. Make them agree."
            )

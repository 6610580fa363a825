"""Check the inputs and shapes that a user gives by name, type and shape, before anything runs."""

from __future__ import annotations

import math
import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.run.inputs.ports import Port, ports_of
from surgery.run.inputs.samples import LARGEST_FEED
from surgery.run.program import Program
from surgery.shape_text import with_texts_read

Inputs = Mapping[str, Any] | Sequence[Mapping[str, Any] | str | os.PathLike[str]] | str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int] | Sequence[Sequence[int]]]
Point = dict[str, tuple[int, ...]]
POINTS = ("min", "opt", "max")


def checked_feeds(program: Program, inputs: Inputs | None) -> list[dict[str, Any]]:
    """The user's feeds, each complete: inputs with a default get it."""
    if inputs is None:
        return []
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not items:
        raise SurgeryError("inputs is empty. Pass at least one feed, or leave it out to have inputs generated.")
    ports, feeds = ports_of(program), []
    for item in items:
        given = read_npz(item) if isinstance(item, str | os.PathLike) else item
        if not isinstance(given, Mapping):
            raise SurgeryError(
                f"inputs must be a dict of arrays, a list of such dicts or an .npz path, not a {type(item).__name__}."
            )
        _known(ports, given, "inputs")
        feed: dict[str, Any] = {}
        for port in ports:
            if port.name in given:
                feed[port.name] = _value(port, given[port.name], port.wrappers)
            elif port.name in program.weights:
                feed[port.name] = program.weights[port.name].numpy()
            elif port.wrappers[:1] == ("optional",):
                feed[port.name] = None
            else:
                raise SurgeryError(f"The inputs lack {port.name!r}. Add it, as {signature(port)}.")
        feeds.append(feed)
    return feeds


def read_npz(source: str | os.PathLike[str]) -> dict[str, Any]:
    path = Path(source).expanduser()
    advice = "Save the inputs with numpy.savez(path, name=array, ...)"
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise SurgeryError(f"{source} is not an .npz file. {advice}.")
            file.seek(0)
            with np.load(file, allow_pickle=False) as archive:
                return {name: archive[name] for name in archive.files}
    except OSError as error:
        raise SurgeryError(f"Cannot read the inputs in {source}: {error.strerror or error}. Check the path.") from error
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = "holds pickled objects, which are never loaded" if "pickle" in str(error) else f"is damaged ({error})"
        raise SurgeryError(f"{source} {cause}. {advice}, with plain arrays.") from error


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


def _known(ports: Sequence[Port], names: Iterable[str], what: str) -> None:
    known = [port.name for port in ports]
    for name in names:
        if name not in known:
            raise SurgeryError(f"The {what} name {name!r}, which is not an input. The inputs are {known[:20]}.")


def _value(port: Port, value: Any, wrappers: Sequence[str]) -> Any:
    if wrappers:
        if wrappers[0] == "optional":
            return None if value is None else _value(port, value, wrappers[1:])
        if wrappers[0] == "map" and isinstance(value, Mapping):
            return dict(value)
        if wrappers[0] == "sequence" and isinstance(value, list | tuple):
            return [_value(port, item, wrappers[1:]) for item in value]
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
    if len(shape) != len(port.dims) or any(
        isinstance(d, int) and d != s for d, s in zip(port.dims, shape, strict=True)
    ):
        raise SurgeryError(f"The input {port.name!r} cannot have the shape {list(shape)}: it is {signature(port)}.")
    for dim, size in zip(port.dims, shape, strict=True):
        if (
            sizes is not None
            and isinstance(dim, str)
            and (other := sizes.setdefault(dim, (size, port.name)))[0] != size
        ):
            raise SurgeryError(
                f"The dimension {dim!r} is {other[0]} in {other[1]!r} and {size} in {port.name!r}. Make them agree."
            )


def signature(port: Port) -> str:
    dims = "" if port.dims is None else f"[{', '.join(map(dim_text, port.dims))}]"
    dtype = "string" if port.dtype == ir.DataType.STRING else port.dtype.numpy().name
    return "".join(f"{wrapper} of " for wrapper in port.wrappers) + dtype + dims


def dim_text(dim: int | str) -> str:
    return "?" if isinstance(dim, str) and dim.startswith("_d") and dim[2:].isdigit() else str(dim).strip("{}")

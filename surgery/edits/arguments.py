"""The kinds of argument that hand edits take. A call and a recipe go through the same checks."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import onnx_ir as ir

from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.shape_text import read_shape, read_size

Space = Literal["tensor", "node"]
Shape = list[int | str | None]
LARGEST_SIZE = 2**31 - 1


@dataclass(frozen=True)
class Kind:
    """`read` gives the value in its one stored form, or raises `ValueError` with what was expected."""

    read: Callable[[Any], Any]
    space: Space | None = None  # what the text in it names
    space_from: str | None = None  # the other argument that says so instead
    new_name: bool = False  # the edit gives this name to something
    reads_files: bool = False  # text stands for the path of a file
    measured: bool = False  # the edit's own measurement fills it in, so a script leaves it out
    since: int = 1  # the first version of the recipe format that has it

    def or_none(self) -> "Kind":
        return replace(self, read=lambda value: None if value is None else self.read(value))


def _text(value: Any) -> str:
    if not isinstance(value, str) or re.search("[\ud800-\udfff]", value):
        raise ValueError("text")
    return str(value)


def _name(value: Any) -> str:
    value = value.name if isinstance(value, ir.Node | ir.Value) else value
    if not isinstance(value, str) or not value or re.search("[\0\ud800-\udfff]", value):
        raise ValueError("a name")
    return str(value)


def _items(value: Any, expected: str) -> list[Any]:
    if isinstance(value, Mapping | bytes | str) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        raise ValueError(expected)
    return sorted(value, key=str) if isinstance(value, set | frozenset) else list(value)


def _names(value: Any) -> list[str]:
    try:
        return [_name(item) for item in ([value] if isinstance(value, str | ir.Node) else _items(value, ""))]
    except ValueError:
        raise ValueError("a list of names") from None


def _flag(value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError("true or false")
    return bool(value)


def _index(value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 0:
        raise ValueError("a whole number from 0 up")
    return int(value)


def _budget(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.floating) or not 0 < value < 1e6:
        raise ValueError("a relative error above 0, such as 0.01")
    return float(value)


def _size(item: Any) -> int | str | None:
    if isinstance(item, str):
        item = read_size(_name(item))
    if item is None or isinstance(item, str):
        return item
    if isinstance(item, bool) or not isinstance(item, int | np.integer) or not -1 <= item <= LARGEST_SIZE:
        raise ValueError
    return None if item == -1 else int(item)


def _shape(value: Any) -> Shape:
    try:
        return [_size(item) for item in (read_shape(value) if isinstance(value, str) else _items(value, ""))]
    except ValueError:
        raise ValueError("whole numbers and names, such as 1x3x224x224 or ['batch', 3, 224, 224]") from None


def _shapes(value: Any) -> dict[str, Shape]:
    if not isinstance(value, Mapping) or not value:
        raise ValueError("a dict from each tensor's name to its shape")
    return {_name(name): _shape(shape) for name, shape in value.items()}


def _array(value: Any) -> Array:
    if isinstance(value, os.PathLike | str):
        return _load(value)
    try:
        array = np.array(value, order="C")
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        ir.DataType.from_numpy(array.dtype)
    except (ValueError, TypeError, RuntimeError):
        array = None
    if array is None or array.dtype.kind in "OUS":
        raise ValueError("an array of numbers, or the path of an .npy file")
    array.flags.writeable = False
    return array


def _load(path: os.PathLike[str] | str) -> Array:
    try:
        loaded = np.load(os.path.expanduser(path), allow_pickle=False)  # noqa: PTH111
    except OSError as error:
        raise SurgeryError(f"Cannot read {os.fspath(path)}: {error.strerror or error}. Check the path.") from error
    except (ValueError, EOFError) as error:
        raise SurgeryError(f"{os.fspath(path)} is not an .npy file of numbers. Write it with numpy.save.") from error
    if not isinstance(loaded, np.ndarray):
        loaded.close()
        raise SurgeryError(f"{os.fspath(path)} holds several arrays. Pass one of them, or an .npy file.")
    return _array(loaded)


def _operands(value: Any) -> list[str | Array | None]:
    expected = "a list of tensors' names, numbers and arrays"
    try:
        items = [value] if isinstance(value, str) else _items(value, "")
        items = [None if isinstance(x, str) and not x else x for x in items]  # ONNX's way to leave an input out
        return [None if x is None else _name(x) if isinstance(x, str | ir.Value) else _array(x) for x in items]
    except ValueError:
        raise ValueError(expected) from None


def _setting(value: Any) -> Any:
    """An attribute's value. The operator's schema says later what it has to be."""
    if value is None or isinstance(value, str):
        return value and _text(value)
    if isinstance(value, np.generic | ir.DataType):
        value = value.item() if isinstance(value, np.generic) else int(value)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, list | tuple) and all(isinstance(item, str | int | float | np.generic) for item in value):
        items = [_setting(item) for item in value]
        if not any(isinstance(item, np.ndarray) for item in items):
            return items
    try:
        return _array(value)
    except ValueError:
        raise ValueError("a number, a text, a list of these or an array") from None


def _settings(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a dict from each attribute's name to its value")
    return {_name(name): _setting(item) for name, item in value.items()}


def _node_flags(value: Any) -> bool | dict[str, bool]:
    try:
        return (
            {_name(node): _flag(flag) for node, flag in value.items()} if isinstance(value, Mapping) else _flag(value)
        )
    except ValueError:
        raise ValueError("true, false, or a dict from nodes' names to one of these") from None


TEXT, NAME, FLAG, INDEX, BUDGET = Kind(_text), Kind(_name), Kind(_flag), Kind(_index), Kind(_budget)
TENSOR, TENSORS, SHAPES = Kind(_name, "tensor"), Kind(_names, "tensor"), Kind(_shapes, "tensor")
NODE, NODES, NODE_FLAGS = Kind(_name, "node"), Kind(_names, "node"), Kind(_node_flags, "node", since=2)
OLD_NAME, NEW_NAME = Kind(_name, space_from="kind"), Kind(_name, space_from="kind", new_name=True)
ARRAY, OPERANDS = Kind(_array, reads_files=True), Kind(_operands, "tensor")
SETTING, SETTINGS = Kind(_setting), Kind(_settings)

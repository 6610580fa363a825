"""The kinds of argument that the building edits add. Each also reads what a person types into a form."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from surgery import graph
from surgery.edits.arguments import NAME, NODE, NODES, SHAPES, TENSORS, Kind

_TYPES = {dtype.numpy().name: dtype for dtype in ir.DataType if dtype.name not in ("UNDEFINED", "STRING")}
_OTHER_NAMES = {"float": "float32", "fp32": "float32", "half": "float16", "fp16": "float16", "double": "float64"}


def element_type(name: str) -> ir.DataType:
    """The type that a stored `DTYPE` stands for."""
    return _TYPES[name]


def _dtype(value: Any) -> str:
    try:
        if isinstance(value, str):
            name = value.strip().lower().rpartition(".")[2]
        elif isinstance(value, int) and not isinstance(value, bool):  # as in onnx.TensorProto.FLOAT
            name = ir.DataType(value).numpy().name
        else:
            name = "" if value is None else np.dtype(value).name
    except (TypeError, ValueError):
        name = ""
    if (name := _OTHER_NAMES.get(name, name)) not in _TYPES:
        raise ValueError("an element type, such as 'float32', 'int32' or 'uint8'")
    return name


def one_of(*words: str) -> Kind:
    """One of these words, in any case and with any hyphens."""
    plain = {re.sub(r"[-_ ]", "", word).lower(): word for word in words}

    def read(value: Any) -> str:
        if not isinstance(value, str) or (key := re.sub(r"[-_ ]", "", value).lower()) not in plain:
            raise ValueError(f"one of {', '.join(map(repr, words))}")
        return plain[key]

    return Kind(read)


def _numbers(value: Any) -> float | list[float]:
    try:
        if isinstance(value, str):
            words = re.split(r"[,\s]+", re.sub(r"\s*/\s*", "/", value.strip().strip("[]() ")))
            value = [
                float(math.prod(Fraction(x) ** (-1 if i else 1) for i, x in enumerate(w.split("/")))) for w in words
            ]
        array = np.squeeze(np.asarray(value))
        if array.dtype.kind not in "iuf" or array.ndim > 1 or not array.size or not np.isfinite(array).all():
            raise ValueError
    except (ValueError, TypeError, ArithmeticError):
        raise ValueError("a number, or one for each channel") from None
    return [float(item) for item in array] if array.ndim else float(array)


def _one_number(value: Any, expected: str, low: float, high: float, *, whole: bool = False) -> float:
    try:
        number = _numbers(value)
    except ValueError:
        raise ValueError(expected) from None
    if isinstance(number, list) or not low <= number <= high or (whole and not number.is_integer()):
        raise ValueError(expected)
    return int(number) if whole else number


def _size(value: Any) -> list[int]:
    expected = "one size, or a height and a width, such as (480, 640)"
    try:
        sizes = _numbers(re.sub("[x\N{MULTIPLICATION SIGN}]", ",", value) if isinstance(value, str) else value)
    except ValueError:
        raise ValueError(expected) from None
    if len(pair := sizes if isinstance(sizes, list) else [sizes, sizes]) != 2:
        raise ValueError(expected)
    return [int(_one_number(size, expected, 1, 2**15, whole=True)) for size in pair]


def _node_or_nodes(value: Any) -> str | list[str]:
    names: list[str] = NODES.read(value)
    return NODE.read(names[0]) if len(names) == 1 else names


def _links(value: Any) -> dict[str, str | list[str]]:
    try:
        if not isinstance(value, Mapping) or not value:
            raise ValueError
        return {NAME.read(name): to if isinstance(to, str) else TENSORS.read(to) for name, to in value.items()}
    except ValueError:
        raise ValueError(
            "a dict from each output of the first model to the input of the second that it feeds"
        ) from None


def _model(value: Any) -> graph.Array:
    """A whole model as the bytes of its file, so that a recipe can hold it."""
    if isinstance(value, str | os.PathLike | bytes | onnx.ModelProto):
        value = np.frombuffer(graph.to_proto(graph.load(value)).SerializeToString(), np.uint8)
    if not isinstance(value, np.ndarray) or value.dtype != np.uint8 or value.ndim != 1:
        raise ValueError("an Editor, a path, bytes or an onnx.ModelProto")
    return value


def _shape(value: Any) -> Sequence[int | str | None]:
    shape: Sequence[int | str | None] = SHAPES.read({"input": value})["input"]
    return shape


DTYPE, NUMBERS, SIZE, SHAPE = Kind(_dtype), Kind(_numbers), Kind(_size), Kind(_shape)
NUMBER = Kind(lambda value: _one_number(value, "a number", -3e38, 3e38))
SHARE = Kind(lambda value: _one_number(value, "a number from 0 to 1", 0, 1))
COUNT = Kind(lambda value: _one_number(value, "a whole number from 1 up", 1, 2**31, whole=True))
AXIS = Kind(lambda value: _one_number(value, "the number of an axis, such as 1 or -1", -64, 64, whole=True))
NODE_OR_NODES = Kind(_node_or_nodes, "node")
NEW_TENSOR, NEW_TENSORS = Kind(NAME.read, "tensor", new_name=True), Kind(TENSORS.read, "tensor", new_name=True)
LINKS, MODEL = Kind(_links, "tensor"), Kind(_model, reads_files=True)

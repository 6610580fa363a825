"""The recipe's file format. Reading one builds data and runs nothing."""

import base64
import binascii
import contextlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

import numpy as np
import onnx_ir as ir

from surgery import targets
from surgery.edits import HandEdit
from surgery.edits.functions import check_function_name
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.history.approval import Approval
from surgery.history.options import Options
from surgery.history.proposal import EVERYWHERE
from surgery.rules.taught.block import Block
from surgery.stored import Format
from surgery.text import choose

FORMAT = Format("surgery-recipe", 2, "is not a recipe", "Pass a .recipe.json from an export.")
OPTIONS = ("opset", "target", "strategy")
_LISTED = 64  # elements; a larger array is written in base64
_NOTES = ("note", "comment")  # keys for people, allowed anywhere

Source = str | os.PathLike[str] | Mapping[str, Any]


class _Options(TypedDict, total=False):
    opset: int | None
    target: str | dict[str, Any] | None
    strategy: str | None


class _Places(TypedDict, total=False):
    tensors: dict[str, str] | None
    nodes: dict[str, str] | None


class _File(TypedDict):
    format: str
    version: float
    model: NotRequired[Any]
    options: NotRequired[_Options | None]
    blocks: NotRequired[list[Any] | None]
    steps: list[Any]
    places: NotRequired[_Places | None]


@dataclass(frozen=True)
class Rejection:
    proposal: str


Entry = Approval | Rejection | HandEdit
_TARGETS_OF_VERSION_1 = ("onnx", "onnxruntime", "tensorrt", "openvino", "ncnn")


@dataclass(frozen=True)
class Recipe:
    model: str
    options: Mapping[str, Any]
    entries: list[Entry]
    places: Mapping[str, Mapping[str, str]]  # for "tensor" and "node", each name's place
    blocks: Sequence[Block] = ()

    def to_json(self) -> dict[str, Any]:
        options = {name: targets.as_data(value) if name == "target" else value for name, value in self.options.items()}
        return {
            "format": FORMAT.name,
            "version": self._version(),
            "model": self.model,
            "options": options,
            **({"blocks": [block.to_json() for block in self.blocks]} if self.blocks else {}),
            "steps": [_entry_to_json(entry) for entry in self.entries],
            "places": {f"{space}s": dict(places) for space, places in self.places.items() if places},
        }

    def _version(self) -> int:
        """The lowest that can hold it, so that earlier releases read it if they can."""
        for_target = 1 if self.options.get("target", "onnx") in _TARGETS_OF_VERSION_1 else 2
        return max([for_target, 2 if self.blocks else 1, *map(_lowest_version, self.entries)])


def _lowest_version(entry: Entry) -> int:
    if isinstance(entry, HandEdit):
        return entry.recipe_version
    return 2 if isinstance(entry, Approval) and entry.spared else 1


def _entry_to_json(entry: Entry) -> dict[str, Any]:
    if isinstance(entry, HandEdit):
        note = {"note": entry.remark} if entry.remark else {}
        return {"edit": entry.name, **{key: _written(value) for key, value in entry.arguments.items()}, **note}
    if isinstance(entry, Rejection):
        return {"reject": entry.proposal}
    return {"approve": entry.proposal, "except": list(entry.spared)} if entry.spared else {"approve": entry.proposal}


def _written(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        header = {"dtype": value.dtype.name, "shape": list(value.shape)}
        if value.size <= _LISTED and value.dtype.kind in "biuf" and np.isfinite(value).all():
            return header | {"values": value.ravel().tolist()}
        return header | {"base64": base64.b64encode(value.tobytes()).decode()}
    if isinstance(value, Mapping):
        return {key: _written(item) for key, item in value.items()}
    return [_written(item) for item in value] if isinstance(value, list) else value


def read(source: Source) -> Recipe:
    if isinstance(source, Mapping):
        origin, data = "The recipe", FORMAT.checked(source, "The recipe")
    elif isinstance(source, str | os.PathLike):
        origin, data = os.fspath(source), FORMAT.read(source)
    else:
        raise SurgeryError(f"A recipe is a path or a dict, not {type(source).__name__}.")
    with FORMAT.naming(origin):
        return _recipe(data)


def _recipe(data: Mapping[str, Any]) -> Recipe:
    _refuse_unknown_keys(data, _File, "at the top")
    _refuse_unknown_keys(data.get("options"), _Options, '"options"')
    _refuse_unknown_keys(data.get("places"), _Places, '"places"')
    file = FORMAT.convert(data, _File)
    options: dict[str, Any] = {key: value for key, value in (file.get("options") or {}).items() if value is not None}
    with _at('"options"'):
        if isinstance(target := options.get("target"), str):  # a recipe names no file for us to read
            options["target"] = choose("target", target.casefold(), targets.NAMES)
        checked = Options(**options)
        options = {name: getattr(checked, name) for name in options}
    entries = []
    for number, step in enumerate(file["steps"], 1):
        with _at(f"step {number}"):
            entries.append(_entry(step))
    tables = file.get("places") or {}
    places = {"tensor": tables.get("tensors") or {}, "node": tables.get("nodes") or {}}
    with _at('"blocks"'):
        blocks = [Block.from_json(block) for block in file.get("blocks") or ()]
        for block in blocks:
            check_function_name(block.name)
    return Recipe(str(file.get("model", "")), options, entries, places, blocks)


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except SurgeryError as error:
        raise SurgeryError(f"{place}: {error}") from None


def _refuse_unknown_keys(data: object, declared: type, place: str) -> None:
    """Recipes are edited by hand, where an unknown key is a misspelt one."""
    with _at(place):
        for key in data if isinstance(data, Mapping) else ():
            if key not in _NOTES:
                choose("key", key, list(declared.__annotations__))


def _entry(step: Any) -> Entry:
    verbs = [verb for verb in ("approve", "reject", "edit") if isinstance(step, Mapping) and verb in step]
    if len(verbs) != 1:
        raise SurgeryError('A step is an object with one of the keys "approve", "reject" and "edit".')
    rest = {key: value for key, value in step.items() if key != verbs[0] and key not in _NOTES}
    if verbs == ["edit"]:
        arguments = {key: _read(value) for key, value in rest.items()}
        return HandEdit.from_recipe(step["edit"], arguments, step.get("note"))
    proposal = step[verbs[0]]
    spared = rest.pop("except", []) if verbs == ["approve"] else []
    if rest:
        raise SurgeryError(f"{next(iter(rest))!r} does not belong beside {verbs[0]!r}. Remove it.")
    if not isinstance(proposal, str) or not all(proposal.partition("@")):
        raise SurgeryError(f"{proposal!r} is not a proposal's id, such as 'gelu@output'.")
    if not isinstance(spared, list | tuple) or not all(isinstance(name, str) for name in spared):
        raise SurgeryError('"except" must be a list of tensors\' names, such as ["output"].')
    if spared and proposal.partition("@")[2] != EVERYWHERE:
        raise SurgeryError(f'"except" belongs only beside an id that ends in @{EVERYWHERE}. Remove it.')
    return Approval(proposal, tuple(spared)) if verbs == ["approve"] else Rejection(proposal)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _read(value: Any) -> Any:
    if isinstance(value, Mapping):
        if value.keys() in ({"dtype", "shape", "values"}, {"dtype", "shape", "base64"}):
            return _array(value)
        return {key: _read(item) for key, item in value.items()}
    return [_read(item) for item in value] if isinstance(value, list) else value


def _array(entry: Mapping[str, Any]) -> Array:
    numeric = (dtype.numpy() for dtype in ir.DataType if dtype not in (ir.DataType.UNDEFINED, ir.DataType.STRING))
    dtypes = {dtype.name: dtype for dtype in numeric}
    dtype, shape = dtypes[choose("dtype", entry["dtype"], list(dtypes))], entry["shape"]
    try:
        if "base64" in entry:
            flat = np.frombuffer(base64.b64decode(entry["base64"], validate=True), dtype)
        else:
            with np.errstate(all="ignore"):
                flat = np.array(entry["values"], dtype)
            rounding = 1e-2 if dtype.kind == "f" else 0  # a float type may round a number, but no type may change it
            if not np.allclose(flat.astype(float), np.array(entry["values"], float), rounding, 1e-7):
                raise ValueError
        if flat.size != math.prod(shape := [_whole(size) for size in shape]):
            raise ValueError
        return flat.reshape(shape)
    except (ValueError, TypeError, OverflowError, binascii.Error):
        raise SurgeryError(
            f"An array does not hold the {dtype.name} numbers of its shape, {str(shape)[:60]}."
        ) from None

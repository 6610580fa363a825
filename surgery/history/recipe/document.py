"""The recipe's file format. Reading one builds data and runs nothing."""

import base64
import binascii
import codecs
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from surgery.edits import HandEdit
from surgery.errors import SurgeryError
from surgery.graph import Array
from surgery.history.decisions import Approval
from surgery.history.options import Options
from surgery.text import choose

FORMAT, VERSION = "surgery-recipe", 1
OPTIONS = ("opset", "target", "strategy")
_LISTED = 64  # elements; a larger array is written in base64
_NOTES = ("note", "comment")  # keys for people, allowed anywhere

Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Rejection:
    proposal: str


Entry = Approval | Rejection | HandEdit


@dataclass(frozen=True)
class Recipe:
    model: str
    options: Mapping[str, Any]
    entries: list[Entry]
    places: Mapping[str, Mapping[str, str]]  # for "tensor" and "node", each name's place

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "model": self.model,
            "options": dict(self.options),
            "steps": [_entry_to_json(entry) for entry in self.entries],
            "places": {f"{space}s": dict(places) for space, places in self.places.items() if places},
        }


def _entry_to_json(entry: Entry) -> dict[str, Any]:
    if isinstance(entry, HandEdit):
        note = {"note": entry.remark} if entry.remark else {}
        return {"edit": entry.name, **{key: _written(value) for key, value in entry.arguments.items()}, **note}
    return {"approve" if isinstance(entry, Approval) else "reject": entry.proposal}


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
        name, data = "The recipe", source
    elif isinstance(source, str | os.PathLike):
        name, data = os.fspath(source), _parse(os.fspath(source))
    else:
        raise SurgeryError(f"A recipe is a path or a dict, not {type(source).__name__}.")
    if not isinstance(data, Mapping) or data.get("format") != FORMAT:
        raise SurgeryError(
            f'{name} is not a recipe: it lacks "format": "{FORMAT}". Pass a .recipe.json from an export.'
        )
    version = data.get("version")
    if isinstance(version, bool) or not isinstance(version, int | float) or not version >= 1:
        raise SurgeryError(f'{name}: "version" must be a number such as {VERSION}, not {version!r}.')
    if version > VERSION:
        raise SurgeryError(f"{name} has version {version}, and this surgery reads up to {VERSION}. Upgrade surgery.")
    try:
        return _recipe(data)
    except SurgeryError as error:
        raise SurgeryError(f"{name}, {error}") from None
    except RecursionError:
        raise SurgeryError(f"{name} is nested too deeply to be a recipe. Export it again.") from None


def _parse(name: str) -> Any:
    try:
        raw = Path(name).expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SurgeryError(f"Cannot read the recipe {name[:200]}: {reason}. Check the path.") from None
    if not raw.removeprefix(codecs.BOM_UTF8).strip():
        raise SurgeryError(f"{name} is empty. Export the model again to get its recipe.")
    try:
        text = raw.decode(encoding := json.detect_encoding(raw))
    except UnicodeError as error:
        if not encoding.startswith("utf-8") or not raw.lstrip().startswith(b"{"):
            raise SurgeryError(f"{name} is not a text file. Pass a .recipe.json from an export.") from None
        line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise SurgeryError(f"{name}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    try:
        return json.loads(text.lstrip("\ufeff"), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        place = f"{name}, line {error.lineno}, column {error.colno}"
        raise SurgeryError(f"{place}: {_cause(error)}") from None
    except (RecursionError, ValueError) as error:
        raise SurgeryError(f"{name} is not a recipe: {str(error)[:200]}.") from None


def _cause(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not rest or error.msg.startswith("Unterminated"):
        return "the file is cut off. Copy it again."
    if (before.endswith(",") and rest[0] in "]}") or "trailing comma" in error.msg:
        return "JSON allows no comma before a closing bracket. Remove it."
    if rest.startswith(("//", "/*", "#")):
        return 'JSON has no comments. Use a "note" key.'
    if rest[0] in "'\u2018\u2019\u201c\u201d":
        return 'JSON needs plain double quotes (").'
    return f"this is not JSON ({error.msg.lower()}). Mend it there."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"the key {key!r} stands twice in one object, so remove one")
    return found


def _recipe(data: Mapping[str, Any]) -> Recipe:
    _fields(data, "at the top", ("format", "version", "model", "options", "steps", "places"))
    options = _fields(data.get("options"), '"options"', OPTIONS)
    options = {key: _whole(value) for key, value in options.items() if value is not None}
    try:
        Options(**options)
        if type(options.get("opset", 0)) is not int:
            raise SurgeryError(f"The opset must be a number, not {options['opset']!r}.")
    except SurgeryError as error:
        raise SurgeryError(f'"options": {error}') from None
    if not isinstance(steps := data.get("steps"), list):
        raise SurgeryError('"steps": this must be a list.')
    entries = []
    for number, step in enumerate(steps, 1):
        try:
            entries.append(_entry(step))
        except SurgeryError as error:
            raise SurgeryError(f"step {number}: {error}") from None
    tables = _fields(data.get("places"), '"places"', ("tensors", "nodes"))
    places = {space: tables.get(f"{space}s") or {} for space in ("tensor", "node")}
    for space, table in places.items():
        if not isinstance(table, Mapping) or not all(isinstance(x, str) for pair in table.items() for x in pair):
            raise SurgeryError(f'"places": "{space}s" must give a text for each name. Take it from the exported file.')
    return Recipe(str(data.get("model", "")), options, entries, places)


def _fields(data: Any, place: str, known: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(data := {} if data is None else data, Mapping):
        raise SurgeryError(f"{place}: this must be an object with the keys {', '.join(known)}.")
    try:
        return {choose("key", key, known): value for key, value in data.items() if key not in _NOTES}
    except SurgeryError as error:
        raise SurgeryError(f"{place}: {error}") from None


def _entry(step: Any) -> Entry:
    verbs = [verb for verb in ("approve", "reject", "edit") if isinstance(step, Mapping) and verb in step]
    if len(verbs) != 1:
        raise SurgeryError('A step is an object with one of the keys "approve", "reject" and "edit".')
    rest = {key: value for key, value in step.items() if key != verbs[0] and key not in _NOTES}
    if verbs == ["edit"]:
        arguments = {key: _read(value) for key, value in rest.items()}
        if isinstance(arguments.get("value"), str) and step["edit"] in ("set_weight", "freeze"):
            raise SurgeryError("A recipe holds its numbers itself, and names no file. Give the `value` as a list.")
        edit = HandEdit.of(step["edit"], arguments)
        note = step.get("note")
        return HandEdit(edit.name, edit.arguments, note if isinstance(note, str) and edit.get("measured") else "")
    proposal = step[verbs[0]]
    if rest:
        raise SurgeryError(f"{next(iter(rest))!r} does not belong beside {verbs[0]!r}. Remove it.")
    if not isinstance(proposal, str) or not all(proposal.partition("@")):
        raise SurgeryError(f"{proposal!r} is not a proposal's id, such as 'gelu@output'.")
    return Approval(proposal) if verbs == ["approve"] else Rejection(proposal)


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
            if not np.allclose(flat.astype(float), np.array(entry["values"], float), 1e-2 * (dtype.kind == "f"), 1e-7):
                raise ValueError
        if flat.size != math.prod(shape := [_whole(size) for size in shape]):
            raise ValueError
        return flat.reshape(shape)
    except (ValueError, TypeError, OverflowError, binascii.Error):
        raise SurgeryError(
            f"An array does not hold the {dtype.name} numbers of its shape, {str(shape)[:60]}."
        ) from None

"""`surgery.Target`: what a user's own chip or runtime takes, as plain data."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from surgery.errors import SurgeryError
from surgery.graph.opsets.convert import OLDEST_OPSET
from surgery.graph.schema import DOMAIN, standard_ops
from surgery.rewrite.plugins import plain_name
from surgery.text import choose, did_you_mean, sentences

_VENDOR_OP = re.compile(r"[A-Za-z_][\w.-]*::[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Target:
    """A chip or runtime of your own, for `target=`. A limit that is left out does not apply.

    `ops` lists the operators that it runs, those of another domain as `domain::Type`. `max_rank`, `opset` and
    `ir_version` are the highest that it takes, and `static` asks for fixed shapes. `plugins` maps a block's name to
    the op that it is exported as: `"vendor::se_block"`, or `{"op": "vendor::se_block", "attributes": {...}}`.
    """

    name: str
    ops: tuple[str, ...] | None
    max_rank: int | None
    opset: int | None
    ir_version: int | None
    static: bool
    plugins: Mapping[str, Any]

    def __init__(
        self,
        name: str,
        ops: Iterable[str] | None = None,
        max_rank: int | None = None,
        opset: int | None = None,
        ir_version: int | None = None,
        static: bool = False,
        plugins: Mapping[str, str | Mapping[str, Any]] | None = None,
    ) -> None:
        if not isinstance(name, str) or len(name.strip().splitlines()) != 1:
            raise SurgeryError(f"A target's name is a line of text, such as 'npu', not {name!r}.")
        if not isinstance(static, bool):
            raise SurgeryError(f"static is true or false, without quotes, not {static!r}.")
        vars(self).update(
            name=name.strip(),
            ops=None if ops is None else _ops(ops),
            max_rank=_whole("max_rank", max_rank, 1),
            opset=_whole("opset", opset, OLDEST_OPSET),
            ir_version=_whole("ir_version", ir_version, 3),
            static=static,
            plugins=_plugins({} if plugins is None else plugins),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and as_data(self) == as_data(other)

    def __hash__(self) -> int:
        return hash((self.name, self.ops))

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        name, *limits = as_data(self).items()
        return f"surgery.Target({', '.join([repr(name[1]), *(f'{key}={value!r}' for key, value in limits)])})"


def as_data(target: Target) -> dict[str, Any]:
    """The arguments that make this target, as JSON data, without those that have their default."""
    given: dict[str, Any] = json.loads(json.dumps(vars(target)))
    return {key: value for key, value in given.items() if value or value == []}


def from_data(data: Mapping[str, Any]) -> Target:
    keys = [field.name for field in fields(Target)]
    given = {choose("key", str(key).lower().replace("-", "_"), keys): value for key, value in data.items()}
    if "name" not in given or len(given) < len(data):
        raise SurgeryError("A target needs a name, and may give each key once.")
    return Target(**given)


def from_file(path: str | os.PathLike[str]) -> Target:
    """The target in a TOML file, whose keys are `Target`'s arguments. Its name is the file's unless it gives one."""
    origin = os.fspath(path)
    try:
        data = tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except UnicodeError:
        raise SurgeryError(f"{origin} is not UTF-8 text, as TOML has to be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = 'Write key = value on each line, and text in plain quotes, as in ops = ["Conv", "Relu"].'
        raise SurgeryError(f"{origin} is not TOML: {error}. {hint}") from None
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SurgeryError(f"Cannot read the target {origin}: {reason}. Check the path.") from None
    if list(data) == ["target"] and isinstance(data["target"], dict):
        data = data["target"]
    if not data:
        raise SurgeryError(f'{origin} states nothing. Give its limits, as in ops = ["Conv", "Relu"].')
    try:
        return from_data(data if "name" in map(str.lower, data) else {"name": Path(path).stem, **data})
    except SurgeryError as error:
        raise SurgeryError(f"{origin}: {error}") from None


def _whole(key: str, value: object, least: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Real) or float(value) % 1 or not float(value) >= least:
        raise SurgeryError(f"{key} is a whole number from {least}, not {value!r}.")
    return int(float(value))


def _ops(given: object) -> tuple[str, ...]:
    """The ops as ONNX spells them, in order. A data sheet's ReLU is its Relu."""
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    known, found = {name.casefold(): name for name in sorted(standard_ops())}, set()
    for text in texts:
        if not isinstance(text, str):
            raise SurgeryError(f'ops is a list of names, such as ["Conv", "Relu"]; {text!r} is not a name.')
        for word in text.replace(",", " ").split():
            name = word.removeprefix("ai.onnx::")
            if name.casefold() not in known and not _VENDOR_OP.fullmatch(name):
                hint = did_you_mean(name.casefold(), known, known.__getitem__)
                way_out = "An op of another domain is written as domain::Type."
                raise SurgeryError(sentences(f"ONNX has no op {name!r}.", hint, way_out))
            found.add(known.get(name.casefold(), name))
    return tuple(sorted(found))


def _plugins(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not all(isinstance(block, str) for block in given):
        raise SurgeryError(f'plugins maps blocks to ops, as SqueezeExcitation to "vendor::se_block", not {given!r}.')
    if len({plain_name(block) for block in given}) < len(given):
        raise SurgeryError(f"plugins names one block twice, among {', '.join(given)}. Keep one.")
    return {block: _plugin(block, entry) for block, entry in given.items()}


def _plugin(block: str, entry: object) -> str | dict[str, Any]:
    if block in (field.name for field in fields(Target)):
        raise SurgeryError(f"{block} stands among the plugins. In a TOML file, move it above the [plugins] line.")
    table = dict(entry) if isinstance(entry, Mapping) else {"op": entry}
    for key in table:
        choose(f"key of the plugin {block} named", key, ["op", "attributes"])
    op, attributes = table.get("op"), table.get("attributes")
    op = op.strip() if isinstance(op, str) else op
    if not isinstance(op, str) or not _VENDOR_OP.fullmatch(op) or op.partition("::")[0] in ("ai.onnx", DOMAIN):
        raise SurgeryError(f'The plugin {block} needs the vendor\'s domain and op, as "vendor::se_block", not {op!r}.')
    if attributes is None:
        return op
    if not isinstance(attributes, Mapping):
        raise SurgeryError(f"The attributes of the plugin {block} map names to values, unlike {attributes!r}.")
    return {"op": op, "attributes": {str(key): _attribute(block, key, value) for key, value in attributes.items()}}


def _attribute(block: str, key: object, value: Any) -> Any:
    is_list = isinstance(value, list | tuple)
    items = list(value) if is_list else [value]
    for kind, plain in ((Integral, int), (Real, float), (str, str)):
        if items and all(isinstance(item, kind) for item in items):
            return list(map(plain, items)) if is_list else plain(value)
    raise SurgeryError(f"The attribute {key} of the plugin {block} is a number, a text or a list of either: {value!r}.")

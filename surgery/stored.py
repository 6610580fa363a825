"""Read the JSON files that users keep: the text, the format's name and version, and the types of the fields.

Every error names the file, the place in it, the cause and the way out.
"""

import codecs
import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from surgery.errors import SurgeryError

T = TypeVar("T")


@dataclass(frozen=True)
class Format:
    name: str  # under the key "format"
    version: int  # the latest
    refusal: str  # follows the name of a file that is something else, as in "is not a recipe"
    remedy: str  # a sentence that says where to get a good file

    @property
    def header(self) -> dict[str, Any]:
        """The keys with which a file starts."""
        return {"format": self.name, "version": self.version}

    def read(self, path: str | os.PathLike[str]) -> Mapping[str, Any]:
        """The object in a file, which is of this format and of a version that we read."""
        if not isinstance(path, str | os.PathLike):
            raise SurgeryError(f"A path is needed, not {type(path).__name__}. {self.remedy}")
        origin = os.fspath(path)
        try:
            data = json.loads(self._text(origin), object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            raise SurgeryError(f"{origin}, line {error.lineno}, column {error.colno}: {_cause(error)}") from None
        except (RecursionError, ValueError) as error:
            raise SurgeryError(f"{origin} {self.refusal}: {str(error)[:200]}.") from None
        return self.checked(data, origin)

    def checked(self, data: object, origin: str) -> Mapping[str, Any]:
        """Return `data` if it is of this format and of a version that we read. `origin` names it in errors."""
        if not isinstance(data, Mapping) or data.get("format") != self.name:
            raise SurgeryError(f'{origin} {self.refusal}: it lacks "format": "{self.name}". {self.remedy}')
        version = data.get("version")
        if isinstance(version, bool) or not isinstance(version, int | float) or not version >= 1:
            raise SurgeryError(f'{origin}: "version" must be a number such as {self.version}, not {version!r}.')
        if version > self.version:
            raise SurgeryError(
                f"{origin} has version {version}, and this surgery reads up to {self.version}. Upgrade surgery."
            )
        return data

    def convert(self, data: object, kind: type[T], place: str = "") -> T:
        """Return `data` as a `kind`, passing over unknown keys. `place` is where in the file it stands.

        A whole number may be spelt 1.0 or "1", as other programs save it. Use this inside `naming`.
        """
        try:
            return msgspec.convert(data, kind, strict=False)
        except (msgspec.ValidationError, UnicodeError) as error:
            cause, _, inner = str(error).partition(" - at ")
            where = (place + inner.partition("$")[2].rstrip("`")).lstrip(".") or "the top"
            raise SurgeryError(f"at {where}: {cause[0].lower()}{cause[1:]}. Mend it there. {self.remedy}") from None

    @contextlib.contextmanager
    def naming(self, origin: str | os.PathLike[str]) -> Iterator[None]:
        """Put the file's name before each error that is raised inside, which starts with its place in the file."""
        try:
            yield
        except SurgeryError as error:
            raise SurgeryError(f"{origin}, {error}") from None
        except RecursionError:
            raise SurgeryError(f"{origin} {self.refusal}: it is nested too deeply. {self.remedy}") from None

    def _text(self, path: str) -> str:
        try:
            raw = Path(path).expanduser().read_bytes()
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise SurgeryError(f"Cannot read {path[:200]}: {reason}. Check the path.") from None
        if not raw.removeprefix(codecs.BOM_UTF8).strip():
            raise SurgeryError(f"{path} is empty. {self.remedy}")
        encoding = json.detect_encoding(raw)
        try:
            return raw.decode(encoding).lstrip("\ufeff")
        except UnicodeError as error:
            if not encoding.startswith("utf-8") or not raw.lstrip().startswith(b"{"):
                raise SurgeryError(f"{path} is not a text file. {self.remedy}") from None
            line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise SurgeryError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None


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
        if key in found and found[key] != value:
            raise ValueError(f"the key {key!r} stands twice in one object, so remove one")
        found[key] = value
    return found

"""The reviews of one model that are saved in the user's state folder. Only `discard` removes another writer's."""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import json
import os
import uuid
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.graph.io.encode import stored_tensors
from surgery.history.options import Options
from surgery.text import counted

_SUFFIX = ".recipe.json"
_SMALL = 2**14  # bytes; the biases tell two training runs apart, without reading gigabytes
_NOUNS = {"approve": "approval", "reject": "rejection", "edit": "hand edit"}  # by a step's key in the recipe


def state_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("SURGERY_STATE_DIR") or platformdirs.user_state_path("surgery", False)) / "reviews"


def review_id(recipe: Mapping[str, Any]) -> str:
    """The same for recipes that make the same decisions, whatever the model's file was called."""
    decisions = json.dumps([recipe.get("options"), recipe["steps"], *recipe.get("blocks", ())], sort_keys=True)
    return hashlib.sha256(decisions.encode()).hexdigest()[:24]


def contents_of(recipe: Mapping[str, Any]) -> list[str]:
    """What a recipe decides, as in ["12 approvals", "1 rejection", "opset 17"]."""
    kinds = Counter(key for step in recipe["steps"] for key in _NOUNS if key in step)
    counts = [counted(kinds[key], noun) for key, noun in _NOUNS.items() if kinds[key]]
    named = recipe.get("options", {}).items()
    options = [(name, value["name"] if isinstance(value, Mapping) else value) for name, value in named]
    counts += [f"the block {block['name']}" for block in recipe.get("blocks", ())]
    return counts + [f"{name} {value}" for name, value in options if value != getattr(Options, name, None)]


@dataclass(frozen=True)
class SavedReview:
    id: str
    saved: datetime.datetime
    decisions: int
    contents: str
    recipe: Mapping[str, Any] = field(repr=False)

    @classmethod
    def read(cls, file: Path) -> SavedReview | None:
        """The review in a file. None if the file is damaged, of a newer version, or holds no decision."""
        from surgery.history.recipe import document

        try:
            recipe = document.FORMAT.read(file)
            saved = datetime.datetime.fromtimestamp(file.stat().st_mtime)
            contents = contents_of(recipe)
        except (SurgeryError, OSError, LookupError, TypeError, AttributeError):
            return None
        if not contents:
            return None
        return cls(review_id(recipe), saved, len(recipe["steps"]) or len(contents), ", ".join(contents), recipe)


class SavedReviews:
    """Each instance writes one file of its own, so that no kernel overwrites another's."""

    def __init__(self, model: ir.Model) -> None:
        self.folder = state_folder() / _identity(model)
        self.own_file = self._unused_name()
        self._single_file = self.folder.with_suffix(_SUFFIX)  # where version 0.1 keeps a model's only review
        self._parsed: dict[tuple[Path, int, int], SavedReview | None] = {}  # by file, time and size

    def write(self, recipe: Mapping[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        staged = self.own_file.with_suffix(".part")
        staged.write_text(json.dumps(recipe), encoding="utf-8")
        staged.replace(self.own_file)

    def others(self) -> list[SavedReview]:
        """The reviews in all files but our own, newest first, and equal ones once."""
        oldest_first = sorted(self._read_others().values(), key=lambda review: review.saved)
        distinct = {review.id: review for review in oldest_first}
        return sorted(distinct.values(), key=lambda review: review.saved, reverse=True)

    def discard(self, name: str) -> None:
        """Delete every other file that holds the review with this id."""
        for file, review in self._read_others().items():
            if review.id == name:
                file.unlink(missing_ok=True)

    def merge_equal(self) -> None:
        """Replace files that hold equal reviews by one that is named after its content, and that nobody writes."""
        copies = defaultdict(list)
        for file, review in sorted(self._read_others().items(), key=lambda entry: entry[1].saved):
            copies[review.id].append(file)
        for file in (file for files in copies.values() if len(files) > 1 for file in files):
            with contextlib.suppress(OSError):  # another kernel has merged it, or the folder is read-only
                # Its writer may have saved again since, so it is moved out of reach before it is read for its name.
                moved = file.replace(self._unused_name())
                if (latest := SavedReview.read(moved)) is not None:
                    moved.replace(self.folder / f"{latest.id}{_SUFFIX}")

    def _unused_name(self) -> Path:
        return self.folder / f"{uuid.uuid4().hex}{_SUFFIX}"

    def _read_others(self) -> dict[Path, SavedReview]:
        parsed = {}
        for file in {self._single_file, *self.folder.glob(f"*{_SUFFIX}")} - {self.own_file}:
            with contextlib.suppress(OSError):
                status = file.stat()
                key = file, status.st_mtime_ns, status.st_size
                parsed[key] = self._parsed[key] if key in self._parsed else SavedReview.read(file)
        self._parsed = parsed
        return {file: review for (file, _, _), review in parsed.items() if review is not None}


def _identity(model: ir.Model) -> str:
    """The same for a copy of the file, wherever it lies."""
    names = [(node.op_type, [value.name for value in node.outputs]) for node in graph.all_nodes(model.graph)]
    digest = hashlib.sha256(ascii(names).encode())
    for tensor in stored_tensors(model):
        small = tensor.dtype != ir.DataType.STRING and tensor.nbytes <= _SMALL
        digest.update(tensor.tobytes() if small else str(tensor.shape).encode())
    return digest.hexdigest()[:24]

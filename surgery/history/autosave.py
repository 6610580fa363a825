"""Keep an Editor's decisions in the user's state folder, so that they outlive the kernel."""

from __future__ import annotations

import contextlib
import datetime
import hashlib
import json
import os
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_ir as ir

from surgery import graph
from surgery.errors import SurgeryError
from surgery.graph.io.encode import stored_tensors

if TYPE_CHECKING:
    from surgery.editor import Editor
    from surgery.history.recipe.replay import Replay

_MOST_MODELS = 200
_SMALL = 2**14  # bytes; the biases tell two training runs apart, without reading gigabytes


def state_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("SURGERY_STATE_DIR") or platformdirs.user_state_path("surgery", False)) / "reviews"


class Autosave:
    """Saves after every change. What an earlier session left is on offer until it is restored or discarded."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self.path = state_folder() / f"{_identity(editor._original)}.recipe.json"
        self._earlier: dict[str, Any] | None = None
        self.offer: str | None = None
        self.problem: str | None = None  # why the last save failed
        if editor.can_undo:
            self._save()
        else:
            self._read()
        self._stop = editor._observe(self._save)

    def prepare(self) -> None:
        """Index the model now, which the first save would otherwise have to wait for."""
        from surgery.history.recipe.places import Index

        Index.of(self._editor._original)

    def restore(self) -> Replay:
        """Make the earlier decisions again, as far as they still apply."""
        if self._earlier is None:
            raise SurgeryError("No earlier decisions about this model are saved.")
        result = self._editor.replay(self._earlier, partial=True)
        self._earlier = self.offer = None
        return result

    def discard(self) -> None:
        self._earlier = self.offer = None
        self._save()

    def close(self) -> None:
        self._stop()

    def _read(self) -> None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # a damaged file is as good as none
            saved = json.loads(self.path.read_bytes())
            when = datetime.datetime.fromtimestamp(self.path.stat().st_mtime)
            if count := len(saved["steps"]):
                self._earlier = saved
                self.offer = f"You made {count} decision{'s' * (count != 1)} about this model on {when:%d %B at %H:%M}."

    def _save(self) -> None:
        try:
            if self._editor.can_undo:
                self._write(self._editor.recipe())
            elif self._earlier is not None:
                self._write(self._earlier)
            else:
                self.path.unlink(missing_ok=True)
            self.problem = None
        except OSError as error:
            first, folder = self.problem is None, self.path.parent
            self.problem = f"Decisions cannot be saved in {folder}: {error.strerror}. Set SURGERY_STATE_DIR."
            if first:
                warnings.warn(self.problem, stacklevel=2)

    def _write(self, recipe: dict[str, Any]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        new = not self.path.exists()
        with tempfile.TemporaryDirectory(dir=self.path.parent) as staging:
            staged = Path(staging, "recipe")
            staged.write_text(json.dumps(recipe), encoding="utf-8")
            staged.replace(self.path)
        if new:
            by_age = sorted(self.path.parent.glob("*.recipe.json"), key=lambda file: file.stat().st_mtime)
            for old in by_age[:-_MOST_MODELS]:
                old.unlink(missing_ok=True)


def _identity(model: ir.Model) -> str:
    """The same for a copy of the file, wherever it lies."""
    names = [(node.op_type, [value.name for value in node.outputs]) for node in graph.all_nodes(model.graph)]
    digest = hashlib.sha256(ascii(names).encode())
    for tensor in stored_tensors(model):
        small = tensor.dtype != ir.DataType.STRING and tensor.nbytes <= _SMALL
        digest.update(tensor.tobytes() if small else str(tensor.shape).encode())
    return digest.hexdigest()[:24]

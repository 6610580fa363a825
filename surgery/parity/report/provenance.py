"""What a report says about where it came from: files, hashes, versions and the command that repeats it."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import os
import platform
import shlex
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
import onnx_ir as ir

from surgery import graph
from surgery.version import __version__

if TYPE_CHECKING:
    from surgery.run.inputs.given import Inputs, Shapes
    from surgery.run.settings import Settings


@dataclass(frozen=True)
class FileInfo:
    name: str
    bytes: int
    sha256: str


@dataclass(frozen=True)
class ModelInfo:
    path: str | None
    files: tuple[FileInfo, ...]  # the model's own, then its external data; none for a model in memory
    opset: int
    ops: int
    op_counts: dict[str, int]
    weight_bytes: int

    @staticmethod
    def of(model: ir.Model, files: Sequence[Path] | None = None, path: Path | None = None) -> ModelInfo:
        """`files` are by default those that the model came from, and `path` is where the first will end up."""
        files = graph.source_files(model) if files is None else files
        counts = Counter(node.op_type for node in graph.all_nodes(model.graph) if node.op_type != "Constant")
        return ModelInfo(
            _short(path or files[0]) if files else None,
            tuple(filter(None, map(_hashed, files))),
            model.opset_imports.get("", 0),
            counts.total(),
            dict(counts.most_common()),
            graph.weight_bytes(model),
        )


def _hashed(path: Path) -> FileInfo | None:
    try:
        with path.open("rb") as file:
            return FileInfo(path.name, path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())
    except OSError:  # a source that was moved after it was opened
        return None


def _short(path: Path) -> str:
    with contextlib.suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)


def runnable_file(model: ir.Model) -> Path | None:
    """The file that the model came from, if ONNX Runtime can read it."""
    files = graph.source_files(model)
    form = onnx.serialization.registry.get_format_from_file_extension(files[0].suffix.lower()) if files else "text"
    return files[0] if form in (None, "protobuf") else None


def versions() -> dict[str, str]:
    found = {"surgery": __version__, "onnx": onnx.__version__, "numpy": np.__version__}
    for name in ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-directml"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
            break
    return found | {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}


def repeating(
    before: ModelInfo, after: ModelInfo, shapes: Shapes | None, inputs: Inputs | None, settings: Settings
) -> str:
    """The command that checks the two files again. Upper-case names stand for what was only in memory."""
    paths = [before.path or "ORIGINAL.onnx", after.path or "EDITED.onnx"]
    words = ["surgery", "compare", *(os.curdir + os.sep + path if path.startswith("-") else path for path in paths)]
    for item in inputs if isinstance(inputs, list | tuple) else [] if inputs is None else [inputs]:
        words += _input_flags(item, words)
    for name, given in (shapes or {}).items():
        flags = ("--min-shapes", "--opt-shapes", "--max-shapes") if np.ndim(given) == 2 else ("--shapes",)
        for flag, shape in zip(flags, np.atleast_2d(given), strict=True):
            words += [flag, f"{name}:{'x'.join(map(str, shape))}"]
    if settings.tolerance is not None:
        words += ["--tolerance", repr(settings.tolerance)]
    if settings.seed:
        words += ["--seed", str(settings.seed)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _input_flags(item: object, said: Sequence[str]) -> list[str]:
    """All that was only in memory shares one name."""
    from surgery.run.inputs.pictures import Pictures

    if isinstance(item, Pictures):
        source = os.fspath(item.source) if isinstance(item.source, str | os.PathLike) else "PICTURES"
        return ["--inputs", source, *(flag for flag in item.flags if flag not in said)]
    if isinstance(item, str | os.PathLike):
        return ["--inputs", os.fspath(item)]
    return [] if "INPUTS.npz" in said else ["--inputs", "INPUTS.npz"]

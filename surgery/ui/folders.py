"""What the Open screen shows of a folder on the server, and which files a model needs beside it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from surgery.errors import SurgeryError

MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")
MOST_ENTRIES = 500


def typed_path(text: str, folder: str) -> Path:
    """A path as people paste it: with spaces or quotes around it, starting with ~, or relative to `folder`."""
    path = os.path.expanduser(text.strip().strip("\"'"))  # noqa: PTH111  (Path's raises for an unknown user)
    return Path(os.path.abspath(Path(folder, path)))  # noqa: PTH100  (it drops "..", and follows no link)


def listing(folder: Path) -> dict[str, Any]:
    """A folder's models and subfolders, without hidden ones, and the folders that lead to it."""
    try:
        paths = sorted(folder.iterdir(), key=lambda path: path.name.casefold())
    except (OSError, ValueError) as error:
        raise SurgeryError(f"Cannot list {folder}: {getattr(error, 'strerror', error)}. Check the path.") from error
    models, folders = [], []
    for path in paths:
        if path.name.startswith(".") or not path.name.isprintable():
            continue
        try:
            if path.is_dir():
                folders.append({"name": path.name, "path": str(path), "size": None})
            elif path.suffix.lower() in MODEL_SUFFIXES:
                models.append({"name": path.name, "path": str(path), "size": path.stat().st_size})
        except OSError:
            continue  # a broken link, or one into a folder that we may not read
    entries = [*models, *folders]
    return {
        "trail": [[path.name or str(path), str(path)] for path in (*reversed(folder.parents), folder)],
        "entries": entries[:MOST_ENTRIES],
        "more": len(entries[MOST_ENTRIES:]),
    }


def missing_weights(model: Path) -> list[str]:
    """The external data files that a model names and that are not there, as paths inside its folder."""
    try:
        loaded = ir.serde.deserialize_model(onnx.ModelProto.FromString(model.read_bytes()))
    except (OSError, DecodeError, ir.serde.SerdeError):
        return []
    graphs = [*loaded.graphs(), *(function.graph for function in loaded.functions.values())]
    tensors = [value.const_value for graph in graphs for value in graph.initializers.values()]
    tensors += [attribute.value for graph in graphs for node in graph for attribute in node.attributes.values()]
    locations = {Path(tensor.location) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    inside = (path for path in locations if not path.anchor and ".." not in path.parts)
    return sorted(path.as_posix() for path in inside if not (model.parent / path).exists())

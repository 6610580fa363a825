"""What each runtime accepts and prefers. A target's code is loaded when it is chosen."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surgery.targets.target import Target

__all__ = ["NAMES", "load"]

NAMES = ("onnx", "onnxruntime", "onnxruntime-cuda", "tensorrt", "openvino", "ncnn")


def load(name: str) -> Target:
    """The target with one of `NAMES`."""
    target: Target = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").TARGET
    return target

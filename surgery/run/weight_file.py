"""The file from which ONNX Runtime maps large weights, so that all the sessions of a check share one copy."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import onnx
import onnx_ir as ir

PAGE = 2**16  # runtimes can map what starts on this boundary, on any system
_LARGEST = 2**32  # bytes, past which the file starts afresh


class WeightFile:
    """Each tensor is written once, however many models use it. Those models must lie in the same folder."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "weights"
        self._places: dict[tuple[int, int], tuple[int, int]] = {}
        self._tensors: list[ir.TensorProtocol] = []  # held, so that no other object takes their ids
        self._size = 0

    def release(self) -> None:
        """Say that no model which refers to the file is in use any longer."""
        if self._size > _LARGEST:
            self.path.unlink()
            self._places, self._tensors, self._size = {}, [], 0

    def place(self, into: onnx.TensorProto, tensor: ir.TensorProtocol, content: Callable[[], bytes]) -> None:
        """Point `into` at the tensor's `content`, which is in the element type that `into` states."""
        if (key := (id(tensor), into.data_type)) not in self._places:
            data, offset = content(), self._size + -self._size % PAGE
            with self.path.open("r+b" if self._size else "wb") as file:
                file.seek(offset)
                file.write(data)
            self._places[key], self._size = (offset, len(data)), offset + len(data)
            self._tensors.append(tensor)
        offset, length = self._places[key]
        into.data_location = onnx.TensorProto.EXTERNAL
        for name, value in {"location": self.path.name, "offset": offset, "length": length}.items():
            into.external_data.add(key=name, value=str(value))

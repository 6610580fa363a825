"""Tensors that are read or computed only when someone needs their numbers."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir

from surgery.errors import SurgeryError

Array = npt.NDArray[Any]
_CACHED_ELEMENTS = 4096


def derived(compute: Callable[[], npt.ArrayLike], dtype: ir.DataType, shape: Sequence[int]) -> ir.TensorProtocol:
    """A tensor that `compute` makes on demand, rounded to `dtype`. Only small results are kept."""

    def make() -> ir.TensorProtocol:
        array = np.asarray(compute()).astype(dtype.numpy(), copy=False).reshape(shape)
        return ir.Tensor(array, dtype)

    return ir.LazyTensor(make, dtype, ir.Shape(shape), cache=math.prod(shape) <= _CACHED_ELEMENTS)


class FileWeight(ir.LazyTensor):
    """A tensor in an external data file. It holds no file open, and notices when the file has changed."""

    __slots__ = ("_header", "_offset", "_stamp", "path")

    def __init__(self, proto: onnx.TensorProto, folders: Sequence[Path]) -> None:
        super().__init__(
            self._read,
            ir.DataType(proto.data_type),
            ir.Shape(proto.dims),
            cache=math.prod(proto.dims) <= _CACHED_ELEMENTS,
            name=proto.name,
            doc_string=proto.doc_string or None,
            metadata_props={entry.key: entry.value for entry in proto.metadata_props},
        )
        entries = {entry.key: entry.value for entry in proto.external_data}
        self.path = _locate(entries.get("location", ""), folders)
        self._header = onnx.TensorProto(dims=proto.dims, data_type=proto.data_type)
        offset = entries.get("offset") or "0"
        if not offset.isdecimal():
            raise SurgeryError(f"The weight {proto.name!r} has the offset {offset!r}. Export the model again.")
        self._offset = int(offset)
        status = self.path.stat()
        self._stamp = _stamp(status)
        if (end := self._offset + self.nbytes) > status.st_size:
            raise SurgeryError(
                f"{self.path} is cut off: the weight {proto.name!r} ends at byte {end:,}, and the file has "
                f"{status.st_size:,}. Copy or download it again."
            )

    def tobytes(self) -> bytes:
        return self.part(0, self.nbytes)

    def part(self, start: int, count: int) -> bytes:
        """Some of the tensor's bytes, without reading the rest."""
        try:
            with self.path.open("rb") as file:
                file.seek(self._offset + start)
                data = file.read(min(count, self.nbytes - start))
                unchanged = _stamp(os.fstat(file.fileno())) == self._stamp
        except OSError as error:
            raise SurgeryError(f"Cannot read the weights in {self.path}: {error.strerror}. Restore it.") from error
        if not unchanged:
            raise SurgeryError(f"{self.path} has changed since the model was opened. Open the model again.")
        return data

    def _read(self) -> ir.TensorProtocol:
        if self.dtype.bitwidth % 8 == 0:
            array = np.frombuffer(self.tobytes(), self.dtype.numpy()).reshape(self.shape.numpy())
            return ir.Tensor(array, self.dtype)
        packed = onnx.TensorProto(raw_data=self.tobytes())
        packed.MergeFrom(self._header)
        return ir.serde.TensorProtoTensor(packed)


class SparseWeight(ir.LazyTensor):
    """A sparse tensor, which reads as a dense one and is saved as it came."""

    __slots__ = ("sparse",)

    def __init__(self, sparse: onnx.SparseTensorProto) -> None:
        super().__init__(self._densify, ir.DataType(sparse.values.data_type), ir.Shape(sparse.dims))
        self.sparse = onnx.SparseTensorProto()
        self.sparse.CopyFrom(sparse)

    def _densify(self) -> ir.TensorProtocol:
        values, indices = (onnx.numpy_helper.to_array(part) for part in (self.sparse.values, self.sparse.indices))
        dense = np.zeros(self.sparse.dims, values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return ir.Tensor(dense, self.dtype)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ino


def _locate(location: str, folders: Sequence[Path]) -> Path:
    """Find a data file in the model's folder, or in the folder that a linked model really lives in."""
    if not folders:
        raise SurgeryError(
            f"The model keeps its weights in {location!r}, and a model in memory does not say where that is. "
            "Pass the path of the .onnx file instead."
        )
    if "\0" in location:
        raise SurgeryError(f"The model names an impossible weights file, {location!r}. Export it again.")
    for folder in folders:
        real = Path(os.path.realpath(folder / location))
        if not any(real.is_relative_to(allowed) for allowed in folders):
            raise SurgeryError(
                f"The model's weights file {location!r} lies outside its folder, {folders[0]}, so it is not read. "
                "Put a copy of the file beside the model."
            )
        if os.path.isfile(real):  # noqa: PTH113  (unlike Path.is_file, it does not raise on an overlong name)
            return real
    raise SurgeryError(f"The model's weights file {location!r} is missing. Put it beside the model, in {folders[0]}.")

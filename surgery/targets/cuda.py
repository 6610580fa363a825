"""Memory on the first GPU, through the CUDA driver, which every machine with an NVIDIA GPU has."""

import ctypes
import functools
import os
from typing import Any

import numpy as np


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise OSError(f"{function} ended with CUDA error {status}")


def has_device() -> bool:
    count = ctypes.c_int()
    try:
        _call("cuInit", 0)
        _call("cuDeviceGetCount", ctypes.byref(count))
    except OSError:
        return False
    return count.value > 0


class Memory:
    """Allocations that are freed together, at the end of a `with` block."""

    def __init__(self) -> None:
        self._addresses: list[int] = []

    def __enter__(self) -> "Memory":
        device, context = ctypes.c_int(), ctypes.c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", ctypes.byref(device), 0)
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)  # the context that TensorRT works in
        _call("cuCtxSetCurrent", context)
        return self

    def __exit__(self, *_: object) -> None:
        while self._addresses:
            _call("cuMemFree_v2", ctypes.c_uint64(self._addresses.pop()))

    def allocate(self, size: int) -> int:
        address = ctypes.c_uint64()
        _call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(max(size, 1)))
        self._addresses.append(address.value)
        return address.value

    def upload(self, array: np.ndarray[Any, Any]) -> int:
        """The address of a copy of a contiguous array."""
        address = self.allocate(array.nbytes)
        _call("cuMemcpyHtoD_v2", ctypes.c_uint64(address), *_extent(array))
        return address

    def download(self, address: int, into: np.ndarray[Any, Any]) -> None:
        """Wait for the GPU, and fill a contiguous array from an address."""
        _call("cuCtxSynchronize")
        if into.size:
            start, size = _extent(into)
            _call("cuMemcpyDtoH_v2", start, ctypes.c_uint64(address), size)


def _extent(array: np.ndarray[Any, Any]) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
    return ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)

"""How each runtime loads and runs a model. These objects are sent to the worker process and opened there."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from surgery.graph.runtime import session
from surgery.targets import cuda

Feed = Mapping[str, Any]
Run = Callable[[Feed], dict[str, Any]]


@dataclass(frozen=True)
class OnnxRuntime:
    title: ClassVar[str] = "ONNX Runtime"
    file: Path
    threads: int = 1
    optimize: bool = True
    remark: str = ""  # for the report, where this run stands in for another provider's

    def open(self) -> Run:
        # A session that spins while it waits would take time from the one that it is compared with.
        entries = {"session.force_spinning_stop": "1"}
        loaded = session(self.file, self.optimize, self.threads, entries)
        names = [output.name for output in loaded.get_outputs()]
        return lambda feed: dict(zip(names, loaded.run(None, feed), strict=True))


def import_openvino() -> Any:
    """Import OpenVINO without its converter, the part that reports usage as soon as it is imported."""
    os.environ["CI"] = "true"  # OpenVINO's switch against telemetry, in case another of its parts sends any
    for name in ("openvino.tools.ovc", "openvino_telemetry"):
        sys.modules.setdefault(name, None)  # type: ignore[arg-type]
    import openvino

    return openvino


@dataclass(frozen=True)
class OpenVino:
    title: ClassVar[str] = "OpenVINO"
    file: Path
    outputs: tuple[str, ...]
    threads: int = 1

    def open(self) -> Run:
        # Left alone, it computes in bfloat16 or float16 on processors that have them.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": self.threads, "NUM_STREAMS": 1}
        compiled = import_openvino().Core().compile_model(self.file, "CPU", settings | {"ENABLE_CPU_PINNING": False})
        request = compiled.create_infer_request()
        taken = {name for port in compiled.inputs for name in port.get_names()}

        def run(feed: Feed) -> dict[str, Any]:
            results = request.infer({name: value for name, value in feed.items() if name in taken})
            return dict(zip(self.outputs, results.to_tuple(), strict=True))

        return run


@dataclass(frozen=True)
class Ncnn:
    title: ClassVar[str] = "ncnn"
    file: Path  # the .param, with the .bin beside it
    inputs: Mapping[str, dict[str, int]]  # in the order of in0, in1, ...: each name, with its batch axis as a keyword
    outputs: Mapping[str, dict[str, int]]
    threads: int = 1

    def open(self) -> Run:
        import ncnn

        net = ncnn.Net()
        net.opt.num_threads = self.threads
        for option in ("vulkan_compute", "fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
            setattr(net.opt, f"use_{option}", False)
        if net.load_param(str(self.file)) or net.load_model(str(self.file.with_suffix(".bin"))):
            lines = self.file.read_text(encoding="utf-8", errors="replace").splitlines()[2:]
            unknown = [kind for kind in dict.fromkeys(line.split()[0] for line in lines) if not _is_layer(ncnn, kind)]
            raise ValueError(f"pnnx left {', '.join(unknown)} unconverted" if unknown else "its files do not load")

        def run(feed: Feed) -> dict[str, Any]:
            results = {}
            with net.create_extractor() as extractor:
                for index, (name, batch) in enumerate(self.inputs.items()):
                    narrow = np.ascontiguousarray(feed[name], np.float32 if feed[name].dtype.kind == "f" else np.int32)
                    extractor.input(f"in{index}", ncnn.Mat(narrow, **batch).clone())
                for index, (name, batch) in enumerate(self.outputs.items()):
                    status, result = extractor.extract(f"out{index}")
                    if status:
                        raise ValueError(f"computing {name} ended with status {status}")
                    results[name] = np.array(result.numpy(**batch))
            return results

        return run


def _is_layer(ncnn: Any, kind: str) -> bool:
    return bool(ncnn.layer_to_index(kind) >= 0)


@dataclass(frozen=True)
class TensorRt:
    """An engine on the first GPU. Written from TensorRT's documentation, and not yet run on one."""

    title: ClassVar[str] = "TensorRT"
    file: Path
    module: str  # the one that built it
    threads: int = 1

    def open(self) -> Run:
        trt = importlib.import_module(self.module)
        runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
        engine = runtime.deserialize_cuda_engine(self.file.read_bytes())
        context = None if engine is None else engine.create_execution_context()
        if context is None:
            raise ValueError("its engine does not load on this GPU")
        owners = runtime, engine, context  # each must outlive the next
        return lambda feed: _run_engine(trt, *owners[1:], feed)


def _run_engine(trt: Any, engine: Any, context: Any, feed: Feed) -> dict[str, Any]:
    addresses, shapes = dict[str, int](), dict[str, tuple[int, ...]]()

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc]
        """An output's size may depend on the data, so TensorRT asks for its memory during the run."""

        def reallocate_output(self, name: str, address: int, size: int, alignment: int, stream: int = 0) -> int:
            addresses[name] = memory.allocate(size)
            return addresses[name]

        reallocate_output_async = reallocate_output

        def notify_shape(self, name: str, shape: Any) -> None:
            shapes[name] = tuple(shape)

    names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
    dtypes = {name: trt.nptype(engine.get_tensor_dtype(name)) for name in names}
    outputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT]
    inputs = {name: np.asarray(feed[name], dtypes[name], order="C") for name in names if name not in outputs}
    allocator = Allocator()
    with cuda.Memory() as memory:
        for name, array in inputs.items():
            if not context.set_input_shape(name, array.shape):
                raise ValueError(f"{name} of shape {list(array.shape)} is outside the engine's profile")
            on_host = engine.get_tensor_location(name) == trt.TensorLocation.HOST
            context.set_tensor_address(name, array.ctypes.data if on_host else memory.upload(array))
        for name in outputs:
            context.set_output_allocator(name, allocator)
        if not context.execute_async_v3(0):
            raise ValueError("its engine stopped with an error")
        results = {name: np.empty(shapes[name], dtypes[name]) for name in outputs}
        for name, array in results.items():
            memory.download(addresses.get(name, 0), array)
    return results


Runtime = OnnxRuntime | OpenVino | Ncnn | TensorRt

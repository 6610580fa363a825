"""Sessions of ONNX Runtime, which is imported only when something has to run, and its limits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from surgery import installed
from surgery.errors import debugging
from surgery.installed import Kernels as Kernels
from surgery.installed import kernels as kernels

NEWEST_OPSET = min(installed.newest_opset(), onnx.defs.onnx_opset_version())
LAST_OPSET = {"Swish": 24}  # operators that it fails to load at later opsets
if installed.release() < (1, 25):
    LAST_OPSET["LpNormalization"] = 21
if installed.release() < (1, 24):
    LAST_OPSET["RotaryEmbedding"] = 22  # it refuses a partial rotation of split heads


def session(
    model: bytes | Path,
    optimize: bool = False,
    threads: int = 1,
    entries: Mapping[str, str] | None = None,
    thrifty: bool = False,
    **settings: Any,
) -> Any:
    """An `onnxruntime.InferenceSession` on the CPU, silent unless debugging. `settings` are session options.

    `entries` are configuration entries, and `thrifty` keeps the peak of memory low.
    """
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 2 if debugging() else 4
    ort.set_default_logger_severity(options.log_severity_level)
    options.add_session_config_entry("session.load_model_format", "ONNX")  # whatever the file's name ends in
    if thrifty:
        # In its default order the runtime may derive every weight before it uses any, and a memory pattern would
        # reserve that much again. This order follows the file.
        options.execution_order, options.enable_mem_pattern = ort.ExecutionOrder.PRIORITY_BASED, False
    for name, value in settings.items():
        setattr(options, name, value)
    for key, text in (entries or {}).items():
        options.add_session_config_entry(key, text)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)

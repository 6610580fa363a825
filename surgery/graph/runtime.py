"""The one door to ONNX Runtime, which is loaded only when something has to run."""

import os
from pathlib import Path
from typing import Any

NEWEST_OPSET = 28  # that the oldest ONNX Runtime which we support can run


def debugging() -> bool:
    return os.environ.get("SURGERY_DEBUG", "") not in ("", "0")


def session(model: bytes | Path, optimize: bool = False, threads: int = 1, **settings: Any) -> Any:
    """An `onnxruntime.InferenceSession` on the CPU, silent unless debugging. `settings` are session options."""
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    levels = ort.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.log_severity_level = 2 if debugging() else 4
    ort.set_default_logger_severity(options.log_severity_level)
    for name, value in settings.items():
        setattr(options, name, value)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)

"""Convert to ncnn's files with the program inside pnnx's wheel, which needs no PyTorch."""

import contextlib
import importlib.util
import os
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from surgery import graph
from surgery.run.scratch import temporary_folder
from surgery.targets.runtimes import Ncnn
from surgery.targets.target import CannotRunError, Feed, Job

_LONGEST_SECONDS = 1800


def convert(job: Job) -> Ncnn:
    """Write `NAME.param` and `NAME.bin` in float32 to the job's folder. Sizes that differ between feeds stay free."""
    names = [value.name or "" for value in job.model.graph.inputs if not value.is_initializer()]
    if not all(
        isinstance(job.feeds[0][name], np.ndarray) and job.feeds[0][name].dtype.kind in "fiub" for name in names
    ):
        raise CannotRunError("it takes numeric tensors only")
    param = job.folder / f"{job.file.name.removesuffix('.onnx')}.param"
    # pnnx writes many files beside the model, and builds Python names from the model's.
    with temporary_folder() as folder:
        graph.save(job.model, folder / "m.onnx", external=False)
        arguments = ["m.onnx", "fp16=0"]
        for key, feed in zip(("input", "input2"), _farthest_apart(job.feeds, names), strict=False):
            files = [f"{key}_{index}.npy" for index in range(len(names))]
            for file, input_name in zip(files, names, strict=True):
                np.save(folder / file, feed[input_name])
            arguments.append(f"{key}={','.join(files)}")
        _run(arguments, folder, job.check)
        script = (folder / "m_ncnn.py").read_text(encoding="utf-8", errors="replace")
        shutil.move(folder / "m.ncnn.param", param)
        shutil.move(folder / "m.ncnn.bin", param.with_suffix(".bin"))
    inputs = {name: _batch_axis(script, rf'ex\.input\("in{index}"') for index, name in enumerate(names)}
    outputs = {v.name or "": _batch_axis(script, rf"\(out{i}\.numpy") for i, v in enumerate(job.model.graph.outputs)}
    return Ncnn(param, inputs, outputs, job.threads)


def layers(param: Path) -> Counter[str]:
    lines = param.read_text(encoding="utf-8", errors="replace").splitlines()[2:]
    return Counter(line.split()[0] for line in lines if line.strip())


def one_at_a_time(model: ir.Model, feeds: Sequence[Feed]) -> list[Feed]:
    """The feeds with a dynamic batch cut down to its first item, which is how ncnn models are run."""
    shapes = {value.name or "": graph.dims(value) for value in model.graph.inputs}
    batched = [name for name, shape in shapes.items() if shape and len(shape) > 1 and not isinstance(shape[0], int)]
    batches = {(shapes[name] or ())[0] for name in batched}
    windows = {
        name: tuple(slice(1 if dim in batches else None) for dim in shape) for name, shape in shapes.items() if shape
    }
    return [{name: value[windows[name]] if name in windows else value for name, value in f.items()} for f in feeds]


def _farthest_apart(feeds: Sequence[Feed], names: Sequence[str]) -> list[Feed]:
    def distance(feed: Feed) -> int:
        return sum(a != b for name in names for a, b in zip(feed[name].shape, feeds[0][name].shape, strict=False))

    other = max(feeds, key=distance)
    return [feeds[0], other] if distance(other) else [feeds[0]]


def _batch_axis(script: str, start: str) -> dict[str, int]:
    """The axis that pnnx took for the batch, as a keyword. It states this only in the example script that it writes."""
    found = re.search(start + r".*batch_index=(\d+)", script)
    return {"batch_index": int(found[1])} if found else {}


def _run(arguments: Sequence[str], folder: Path, check: Callable[[], None]) -> None:
    spec = importlib.util.find_spec("pnnx")  # importing it would import torch
    assert spec is not None and spec.origin is not None
    program = Path(spec.origin).with_name("pnnx.exe" if os.name == "nt" else "pnnx")
    deadline = time.monotonic() + _LONGEST_SECONDS
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen([program, *arguments], cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        while process.poll() is None and time.monotonic() < deadline:
            check()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
    finally:
        process.kill()
        process.wait()
    if process.returncode or not (folder / "m_ncnn.py").exists():
        last = " ".join((folder / "log").read_text(encoding="utf-8", errors="replace").splitlines()[-2:])
        raise CannotRunError(f"pnnx stopped with status {process.returncode}: {last[:300]}")

"""Compare `to_fp16` with ONNX Runtime's converter: `python -m benchmarks.half_precision [NAME ...]`.

Errors are max |difference| / max |result| on the feeds of `tests.corpus.feeds`, which `to_fp16` never sees. The first
is as ONNX Runtime's CPU kernels compute it, and the second with a rounding to float16 after every op.
"""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

import surgery
from surgery import graph
from surgery.run.measure import difference
from surgery.run.reading import read
from surgery.run.runner import Runner
from surgery.run.settings import Settings
from tests import corpus
from tests.corpus.feeds import FEEDS, Feed
from tests.corpus.score import score


def theirs(editor: surgery.Editor) -> onnx.ModelProto:
    with warnings.catch_warnings(action="ignore"):
        model = convert_float_to_float16(editor.to_proto(), keep_io_types=True)
    return surgery.open(model).to_proto()  # it leaves its Casts out of order, which ONNX's checker refuses


def ours(editor: surgery.Editor, *, weights_only: bool = False) -> onnx.ModelProto:
    editor.to_fp16(weights_only=weights_only)
    return editor.to_proto()


Converter = Callable[[surgery.Editor], onnx.ModelProto]
WAYS: dict[str, tuple[bool, Converter]] = {
    "ONNX Runtime's converter": (False, theirs),
    "ONNX Runtime's, after `approve_all`": (True, theirs),
    "`approve_all`, `to_fp16()`": (True, ours),
    "the same with `weights_only`": (True, lambda editor: ours(editor, weights_only=True)),
}


def rounded_error(source: Path, file: Path, feeds: list[Feed]) -> float:
    with Runner(Settings()) as runner:
        wanted, got = (runner.run(read(graph.load(path)), feeds) for path in (source, file))
    return max(difference(a[name], b[name]).error for a, b in zip(wanted, got, strict=True) for name in a)


def row(name: str, way: str, folder: Path) -> str:
    source, file = corpus.path(name), folder / "half.onnx"
    fused, convert = WAYS[way]
    editor = surgery.open(source)
    if fused:
        editor.approve_all()
    if fused and convert is theirs:  # it does not look into functions
        editor.export(folder / "flat.onnx", inline=True, parity=False)
        editor = surgery.open(folder / "flat.onnx")
    onnx.save(convert(editor), file)
    scored = score(name, file, FEEDS[name])
    errors = (scored.get("error"), rounded_error(source, file, FEEDS[name](np.random.default_rng(0))))
    cells = ["fails" if error is None else f"{error:.2g}" for error in errors]
    size = file.stat().st_size / source.stat().st_size
    return f"| {name} | {way} | {size:.2f} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| Model | Conversion | Size | Error on CPU | Error with rounding |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for model_name in sys.argv[1:] or ["ppocr_v3_det", "minilm"]:
            for each in WAYS:
                print(row(model_name, each, Path(scratch)), flush=True)

"""Compare `quantize` with ONNX Runtime's quantisers and NNCF: `python -m benchmarks.quantize [--only WAY] [ROW ...]`.

Each quantiser gets the calibration samples, in a process of its own, and `tests.corpus.tasks` scores its file on the
test samples. The peers get the model fused and inlined where that helps them. See docs/quantizing.md for the set-up.
"""

import argparse
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil

import surgery
from tests import corpus
from tests.corpus import tasks

STATIC = ("ORT static", "ORT static, per channel", "NNCF")
PRODUCTS = ("ORT dynamic", "ORT 8-bit blocks", "ORT 4-bit blocks")
ROWS = {  # the model, our scheme, the budget, and the peers
    "rec": ("ppocr_v3_rec", "auto", 0.04, STATIC[:2]),
    "rec-int8": ("ppocr_v3_rec", "int8", 0.055, STATIC[2:]),
    "det": ("ppocr_v3_det", "auto", 0.02, STATIC),
    "resnet50": ("resnet50", "auto", 0.10, STATIC),
    "minilm": ("minilm", "auto", 0.006, PRODUCTS),
    "smollm2-tight": ("smollm2", "auto", 0.01, PRODUCTS),
    "smollm2-small": ("smollm2", "auto", 0.12, ()),
}
PEER_FEEDS, MOST_CPU_SECONDS = 32, 1200


def ours(name, scheme, budget, file):
    editor = surgery.open(corpus.path(name), target="onnxruntime", inputs=tasks.feeds(name, "calibration"))
    editor.approve_all()

    def task(want, got):
        first = next(iter(want))
        return tasks.TASKS[name].loss(want[first], got[first])

    step = editor.quantize(scheme, budget, task, time_limit=None)
    editor.export(file, parity=False)
    work = {layer.precision: 0.0 for layer in step.layers}
    for layer in step.layers:
        work[layer.precision] += layer.work
    return ", ".join(f"{share:.0%} {precision}" for precision, share in sorted(work.items()) if share >= 0.005)


def fused(name, folder):
    """The peers skip functions, and need opset 13 for a scale on each channel."""
    editor = surgery.open(corpus.path(name), opset=13)
    editor.approve_all()
    editor.export(folder / "fused.onnx", inline=True, parity=False)
    return folder / "fused.onnx"


def ort_static(name, file, *, per_channel):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(tasks.feeds(name, "calibration")[:PEER_FEEDS])

        def get_next(self):
            return next(self.feeds, None)

    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8} if per_channel else {}
    quantization.quantize_static(fused(name, file.parent), file, Reader(), **options)


def ort_dynamic(name, file):
    from onnxruntime import quantization

    quantization.quantize_dynamic(corpus.path(name), file, per_channel=True)


def ort_blocks(name, file, bits):
    from onnxruntime.quantization import matmul_nbits_quantizer as blocks

    config = blocks.DefaultWeightOnlyQuantConfig(block_size=32, is_symmetric=True, accuracy_level=4, bits=bits)
    quantizer = blocks.MatMulNBitsQuantizer(onnx.load(corpus.path(name)), bits=bits, algo_config=config)
    quantizer.process()
    quantizer.model.save_model_to_file(str(file))


def with_nncf(name, budget, file):
    import nncf

    source, feeds = fused(name, file.parent), tasks.feeds(name, "calibration")[:PEER_FEEDS]
    original = tasks.session(source, "on")
    pairs = [(feed, original.run(None, feed)[0]) for feed in feeds]
    loaded = [None, None]

    def accuracy(model, items):
        if loaded[0] is not model:
            loaded[:] = model, tasks.session(model.SerializeToString(), "on")
        return 1 - np.mean([tasks.TASKS[name].loss(want, loaded[1].run(None, feed)[0]) for feed, want in items]).item()

    data = nncf.Dataset(pairs, lambda pair: pair[0])
    onnx.save(nncf.quantize_with_accuracy_control(onnx.load(source), data, data, accuracy, max_drop=budget), file)


def quantize(row, way, file):
    """Write one quantiser's file. Ours also returns how its multiplications are shared among the precisions."""
    name, scheme, budget, _ = ROWS[row]
    return {
        "surgery": lambda: ours(name, scheme, budget, file),
        "ORT static": lambda: ort_static(name, file, per_channel=False),
        "ORT static, per channel": lambda: ort_static(name, file, per_channel=True),
        "ORT dynamic": lambda: ort_dynamic(name, file),
        "ORT 8-bit blocks": lambda: ort_blocks(name, file, 8),
        "ORT 4-bit blocks": lambda: ort_blocks(name, file, 4),
        "NNCF": lambda: with_nncf(name, budget, file),
    }[way]()


def watched(command):
    """Run a command. Returns its status, and the CPU seconds and the peak bytes of it and its children together."""
    environment = os.environ | {"NNCF_CI": "1", "CI": "true", "OMP_NUM_THREADS": "1"}  # NNCF would report its use
    process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    seconds, peak, turns = {}, 0, itertools.count()
    while process.poll() is None:
        try:
            if next(turns) % 10 == 0:  # looking for children reads every process of the machine
                family = [process, *process.children(recursive=True)]
            seconds |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
            peak = max(peak, sum(each.memory_info().rss for each in family))
        except psutil.NoSuchProcess:
            turns = itertools.count()
        if sum(seconds.values()) > MOST_CPU_SECONDS:
            process.kill()
        time.sleep(0.25)
    return process.returncode, sum(seconds.values()), peak


def line(row, way):
    if way == "NNCF" and not importlib.util.find_spec("nncf"):
        return f"| {row} | {way} | not installed | | | | | |"
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "quantized.onnx")
        command = [sys.executable, "-m", "benchmarks.quantize", row, "--only", way, "--write", file]
        status, seconds, peak = watched(command)
        cost = f"{seconds:.0f} | {peak / 1e9:.1f}"
        if status:
            return f"| {row} | {way} | {'stopped' if seconds > MOST_CPU_SECONDS else 'fails'} | | | {cost} | |"
        found, mix = tasks.score(ROWS[row][0], file), json.loads(file.with_suffix(".json").read_text())
        return (
            f"| {row} | {way} | {found['loss']:g} | {found['size']:.2f} | {found['time']:.2f} | {cost} | {mix or ''} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--only", action="append", choices=["surgery", *STATIC, *PRODUCTS], metavar="WAY")
    parser.add_argument("--write", type=Path, help="only write one quantiser's file for one row")
    arguments = parser.parse_args()
    if arguments.write:
        shares = quantize(arguments.rows[0], arguments.only[0], arguments.write)
        arguments.write.with_suffix(".json").write_text(json.dumps(shares))
        sys.exit()
    print("| Row | Quantiser | Loss | Size | Time | CPU s | GB | Multiplications |\n|---|---|--:|--:|--:|--:|--:|---|")
    for each_row in arguments.rows or ROWS:
        for each_way in ("surgery", *ROWS[each_row][3]):
            if each_way in (arguments.only or [each_way]):
                print(line(each_row, each_way), flush=True)
